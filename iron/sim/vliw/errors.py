"""What a core raises."""


class Fault(Exception):
    """The code did what the hardware would not do as meant, or what the simulator does not know."""


class NotModelled(Exception):
    """Raised by a meaning, with the name of a mode or a form that it does not know."""
