"""When each part of each register holds a value, as the bits of an integer."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from iron.codegen.machine.code import Code, Item, Part, Register, Repeat, codes

_LOOP_WEIGHT = 8


def bits(first: int, stop: int) -> int:
    return (1 << stop) - (1 << first)


class Liveness:
    """In program order. Point 0 is the function's entry; every instruction and loop head has the point after it."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.masks: dict[Part, int] = defaultdict(int)
        self.heads: dict[Repeat, int] = {}
        self.bodies: dict[Repeat, int] = {}
        """The points of each loop, from its head on."""
        self.loop_of: dict[Register, Repeat] = {}
        """For registers with `zero_top`."""
        self.uses: Counter[Register] = Counter()
        """Weighted by the depth of loops."""
        self._effects = {
            code: ([p for s in code.writes for p in s.parts], [p for s in code.reads for p in s.parts])
            for code in codes(items)
        }
        # A part that nothing writes is padding: reading it keeps nothing alive.
        self._written = {part for writes, _ in self._effects.values() for part in writes}
        self._point = self._count(items)
        self._live: dict[Part, int] = {}
        """Each live part, and the point at which it no longer is."""
        self._walk(items, None, 1)
        for part, stop in self._live.items():
            self.masks[part] |= bits(0, stop)

    def _count(self, items: Sequence[Item]) -> int:
        return sum(1 if isinstance(i, Code) else 1 + self._count(i.setup) + self._count(i.body) for i in items)

    def _read(self, parts: Sequence[Part], stop: int) -> None:
        for part in parts:
            if part in self._written or part[0].argument:
                self._live.setdefault(part, stop)

    def _walk(self, items: Sequence[Item], loop: Repeat | None, weight: int) -> None:
        for item in reversed(items):
            if isinstance(item, Repeat):
                stop = self._point + 1
                self._read(self._carried_in(item), stop)
                self._walk(item.body, item, weight * _LOOP_WEIGHT)
                self.heads[item], self.bodies[item] = 1 << self._point, bits(self._point, stop)
                self._read(item.zero.resolved().parts if item.zero else [], self._point + 1)
                self._point -= 1
                self._walk(item.setup, loop, weight)
                continue
            writes, reads = self._effects[item]
            for part in writes:
                self.masks[part] |= bits(self._point, self._live.pop(part, self._point + 1))
            self._read(reads, self._point)
            for register in dict.fromkeys(register for register, _ in (*writes, *reads)):
                self.uses[register] += weight
                if register.zero_top and loop:
                    self.loop_of[register] = loop
            self._point -= 1

    def _carried_in(self, loop: Repeat) -> list[Part]:
        written: set[Part] = set()
        found = []
        for code in codes(loop.body):
            writes, reads = self._effects[code]
            found += [part for part in reads if part not in written]
            written.update(writes)
        return found

    def of(self, register: Register) -> list[int]:
        return [self.masks.get((register, n), 0) for n in range(register.size)]
