"""From the host transfers of a launch to its control program: tasks, their waits, and register writes."""
