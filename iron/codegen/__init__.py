"""Back ends for the program of a core."""
