"""Giving registers their places, so that no two values are in one part at one time."""

from collections.abc import Iterable, Mapping, Sequence

from iron.codegen.machine.code import Register
from iron.codegen.machine.target import Target


class LiveRange:
    """What a register needs. Sets of times are the bits of an integer."""

    __slots__ = ("register", "times", "values", "zeros")

    def __init__(self, register: Register, values: Sequence[int], zeros: Sequence[int] = ()) -> None:
        self.register = register
        self.values = values
        """For each part, the times at which it holds a value."""
        self.zeros = zeros
        """For each part of a register with `zero_top`, the times at which it must stay zero. Others may share these."""
        self.times = 0
        for times in values:
            self.times |= times

    @property
    def begins(self) -> int:
        return (self.times & -self.times).bit_length()


class Colouring:
    """The places given so far in one file. At the times in `calls`, only the preserved registers are free."""

    def __init__(
        self, target: Target, file: str, calls: int = 0, hints: Mapping[Register, Sequence[Register]] | None = None
    ) -> None:
        self.target = target
        self.hints = hints or {}
        """For each register, those that it is copied to or from."""
        self.places: dict[Register, int] = {}
        self.preserved = target.preserved(file)
        self.values = [0 if start in self.preserved else calls for start in range(target.capacity(file))]
        self.zeros = [0] * len(self.values)

    def put(self, demand: LiveRange, start: int) -> None:
        self.places[demand.register] = start
        for part, times in enumerate(demand.values, start):
            self.values[part] |= times
        for part, times in enumerate(demand.zeros, start):
            self.zeros[part] |= times

    def remove(self, demand: LiveRange, others: Iterable[LiveRange]) -> None:
        start = self.places.pop(demand.register)
        for part, times in enumerate(demand.values, start):
            self.values[part] &= ~times
        for part, times in enumerate(demand.zeros, start):
            self.zeros[part] &= ~times
        for other in others if demand.zeros else ():  # They may have shared its zeros.
            if other.zeros and other.register in self.places:
                self.put(other, self.places[other.register])

    def fits(self, demand: LiveRange, start: int) -> bool:
        for part, times in enumerate(demand.values, start):
            if times & self.values[part] or times & self.zeros[part]:
                return False
        for part, times in enumerate(demand.zeros, start):  # noqa: SIM110
            if times & self.values[part]:
                return False
        return True

    def place(self, demand: LiveRange, spread: bool) -> bool:
        """In the first free place; or, to leave the scheduler more freedom, in the one that has been free longest."""
        start = self._best_start(demand, spread)
        if start is not None:
            self.put(demand, start)
        return start is not None

    def _best_start(self, demand: LiveRange, spread: bool) -> int | None:
        register = demand.register
        starts = self.target.starts(register)
        for other in self.hints.get(register, ()):
            start = self.places.get(other)
            if start is not None and start in starts and self.fits(demand, start):
                return start
        earlier = (demand.times & -demand.times) - 1
        best, least = None, None
        for start in starts:
            if not self.fits(demand, start):
                continue
            must_be_saved = start in self.preserved and not self.values[start]
            needs_new_zeros = bool(demand.zeros) and not self.zeros[start + 1] & demand.zeros[1]
            last_use = 0
            if spread:
                for part in range(start, start + register.size):
                    last_use = max(last_use, (self.values[part] & earlier).bit_length())
            cost = (must_be_saved, needs_new_zeros, last_use)
            if not any(cost):
                return start
            if least is None or cost < least:
                best, least = start, cost
        return best


def hardest_first(demands: Iterable[LiveRange], lasting: int = 0) -> list[LiveRange]:
    """Those live at the times in `lasting` go early too, so that they are packed together."""

    def ease(demand: LiveRange) -> tuple[float, ...]:
        register = demand.register
        room = len(register.starts) if register.starts else float("inf")
        return room, not demand.times & lasting, not register.zero_top, -register.size, demand.begins

    return sorted(demands, key=ease)
