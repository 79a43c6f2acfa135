"""When each part of each register holds a value, as the bits of an integer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from iron.codegen.machine.code import Code, Item, Register, RegisterPart, Repeat, codes
from iron.codegen.machine.cycles import Called

_LOOP_WEIGHT = 8


def bits(first: int, stop: int) -> int:
    """The set of the numbers from `first` up to `stop`."""
    return (1 << stop) - (1 << first)


class Liveness:
    """Points are numbered in program order: there is one after each instruction, and one at the head of each loop."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.masks: dict[RegisterPart, int] = defaultdict(int)
        self.heads: dict[Repeat, int] = {}
        """The first point of each pipelined loop."""
        self.bodies: dict[Repeat, int] = {}
        """All its points, from its head on."""
        self.lasting: dict[Repeat, list[Register]] = {}
        """The registers that are live at its head or after it."""
        self.calls = 0
        """The points at which another function runs."""
        self.loop_of: dict[Register, Repeat] = {}
        """For registers with `zero_top`."""
        self.uses: dict[Register, int] = defaultdict(int)
        """Weighted by the depth of loops."""
        # A part that nothing writes is padding: reading it keeps nothing alive.
        self._written = {part: s.register for code in codes(items) for s in code.writes for part in s.parts}
        self._point = _count_points(items)
        self._live: dict[RegisterPart, int] = {}
        """Each live part, and the point at which it no longer is."""
        self._walk(items, None, 1)

    def of(self, register: Register) -> list[int]:
        """The points at which each of its parts is live."""
        return [self.masks[part] for part in register.parts]

    def is_confined(self, register: Register, loop: Repeat) -> bool:
        """Whether it holds no value outside the body of a pipelined loop."""
        return not any(points & ~self.bodies[loop] for points in self.of(register))

    def _keep(self, parts: Iterable[RegisterPart], stop: int) -> None:
        for part in parts:
            if part in self._written:
                self._live.setdefault(part, stop)

    def _walk(self, items: Sequence[Item], loop: Repeat | None, weight: int) -> None:
        for item in reversed(items):
            if isinstance(item, Code):
                self._instruction(item, loop, weight)
            elif isinstance(item, Repeat):
                stop = self._point + 1
                self._keep(_read_before_written(item), stop)
                if item.pipelined:
                    self.lasting[item] = list(dict.fromkeys(self._written[part] for part in self._live))
                self._walk(item.body, item, weight * _LOOP_WEIGHT)
                if item.pipelined:
                    self.heads[item], self.bodies[item] = 1 << self._point, bits(self._point, stop)
                self._point -= 1
                self._walk(item.setup, loop, weight)
            else:
                needed_after = list(self._live)
                self._walk(item.body, loop, weight)
                self._keep(needed_after, self._point + 1)

    def _instruction(self, code: Code, loop: Repeat | None, weight: int) -> None:
        point, live = self._point, self._live
        for piece in code.writes:
            for part in piece.parts:
                self.masks[part] |= bits(point, live.pop(part, point + 1))
        for piece in code.reads:
            self._keep(piece.parts, point)
        for register, _, _ in code.writes + code.reads:
            self.uses[register] += weight
            if register.zero_top and loop:
                self.loop_of[register] = loop
        if isinstance(code.step, Called):
            self.calls |= 1 << point
        self._point -= 1


def _count_points(items: Sequence[Item]) -> int:
    total = 0
    for item in items:
        if isinstance(item, Code):
            total += 1
        elif isinstance(item, Repeat):
            total += 1 + len(item.setup) + _count_points(item.body)
        else:
            total += _count_points(item.body)
    return total


def _read_before_written(loop: Repeat) -> list[RegisterPart]:
    """What a trip takes from before it. A value that outlives a conditional is always written before it too."""
    written: set[RegisterPart] = set()
    found = []
    for code in codes(loop.body):
        for piece in code.reads:
            if not written.issuperset(piece.parts):
                found += [part for part in piece.parts if part not in written]
        for piece in code.writes:
            written.update(piece.parts)
    return found
