"""What becomes of control code that is right only if the DMAs are quick enough.

The simulated array moves only while the control code waits. iron's own output must be right even then, so for it
any such race is an error. Other compilers rely on a board's timing. For their binaries the array gets the time
to catch up, and a warning says what was relied on.
"""

import warnings
from collections.abc import Callable

from iron.ir.diagnostics import SimulationError

Condition = Callable[[], object]


class RaceWarning(UserWarning):
    """A replayed binary gives its result only if some DMA is quick enough, as it usually is on a board."""


class Races:
    """The strict rule."""

    tolerated = False

    def report(self, fault: str, over: Condition) -> None:
        """The control code has done something that is safe only once `over` holds, which it does not yet."""
        raise SimulationError(fault)

    def catch_up(self, done: Condition) -> None:
        """Give the array the time that it would have had on a board, if that may be relied on."""


class ToleratedRaces(Races):
    """The rule for other compilers' binaries."""

    tolerated = True

    def __init__(self, run_until: Callable[[Condition], object]) -> None:
        """`run_until` runs the array until a condition holds or nothing can move."""
        self._run_until = run_until
        self._reported: set[str] = set()

    def catch_up(self, done: Condition) -> None:
        self._run_until(done)

    def report(self, fault: str, over: Condition) -> None:
        self.catch_up(over)
        if fault not in self._reported:
            self._reported.add(fault)
            warnings.warn(f"{fault}; a board gets this right only if it is quick enough", RaceWarning, stacklevel=1)
