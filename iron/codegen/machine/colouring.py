"""Giving registers their places, so that no two values are in one part at one time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_

from msgspec import Struct

from iron.codegen.machine.code import AIE2, Register


class Demand(Struct, frozen=True, eq=False, dict=True):
    """For each part, the times at which it holds a value, and those at which it must stay zero."""

    register: Register
    values: Sequence[int]
    zeros: Sequence[int] = (0, 0, 0, 0)

    @cached_property
    def times(self) -> int:
        return reduce(or_, self.values)


class Colouring:
    def __init__(self, hints: Mapping[Register, Sequence[Register]] | None = None) -> None:
        self.hints = hints or {}
        self.places: dict[Register, int] = {}
        self.values: dict[tuple[str, int], int] = defaultdict(int)
        self.zeros: dict[tuple[str, int], int] = defaultdict(int)

    def put(self, demand: Demand, start: int) -> None:
        self.places[demand.register] = start
        for n, times in enumerate(demand.values):
            self.values[demand.register.bank, start + n] |= times
            self.zeros[demand.register.bank, start + n] |= demand.zeros[n]

    def remove(self, demand: Demand, others: Iterable[Demand]) -> None:
        start = self.places.pop(demand.register)
        for n, times in enumerate(demand.values):
            self.values[demand.register.bank, start + n] &= ~times
            self.zeros[demand.register.bank, start + n] &= ~demand.zeros[n]
        for other in others:  # They may have shared its zeros.
            if other.register.zero_top and other.register in self.places:
                self.put(other, self.places[other.register])

    def _fits(self, demand: Demand, start: int) -> bool:
        for n, times in enumerate(demand.values):
            part = demand.register.bank, start + n
            if (times | demand.zeros[n]) & self.values[part] or times & self.zeros[part]:
                return False
        return True

    def place(self, demand: Demand, spread: bool) -> bool:
        """In the first free place; or, to leave the scheduler more freedom, in the one that has been free longest."""
        register = demand.register
        hinted = {self.places.get(other) for other in self.hints.get(register, ())}
        earlier = (demand.times & -demand.times) - 1

        def cost(start: int) -> tuple[int, ...]:
            parts = [(register.bank, start + n) for n in range(register.size)]
            unsaved = (
                AIE2.registers.files[register.bank].parts[start] in AIE2.convention.preserved
                and not self.values[parts[0]]
            )
            shares_zeros = register.zero_top and self.zeros[parts[1]] & demand.zeros[1]
            last_use = max(self.values[part] & earlier for part in parts).bit_length() if spread else 0
            return start not in hinted, unsaved, not shares_zeros, last_use

        start = min((start for start in register.choices if self._fits(demand, start)), key=cost, default=None)
        if start is not None:
            self.put(demand, start)
        return start is not None


def hardest_first(demands: Iterable[Demand], lasting: int = 0) -> list[Demand]:
    """Those live at the times in `lasting` go early too, so that they are packed together."""

    def ease(demand: Demand) -> tuple[int, ...]:
        register, times = demand.register, demand.times
        room = len(register.starts) if register.starts else 99
        return room, not times & lasting, not register.zero_top, -register.size, (times & -times).bit_length()

    return sorted(demands, key=ease)
