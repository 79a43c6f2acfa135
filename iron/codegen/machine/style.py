"""The choices that a caller of the back end has about the code."""

from typing import NamedTuple


class Style(NamedTuple):
    """The choices that trade the speed of machine code against its size, or against what it relies on."""

    interleave: bool = True
    """Whether the code before and after a pipelined loop fills the gaps in its prologue and its epilogue."""
    hardware_loops: bool = True
    """Without them, every loop ends with a conditional branch."""
    compact: bool = False
    """Asks for the smallest code: the trips of a loop do not overlap, so it has no prologue and no epilogue."""
