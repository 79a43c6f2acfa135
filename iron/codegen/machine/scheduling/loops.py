"""Pipelining a loop of machine code: modulo scheduling first, and then registers for the values within one trip.

There are no rotating registers, so a value must be read before the next trip writes it again. One that is needed for
longer than the interval is handed on through copies, which are called relays here.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from iron.codegen.machine.allocation.colouring import Colouring, LiveRange, hardest_first
from iron.codegen.machine.allocation.liveness import Liveness, bits
from iron.codegen.machine.code import Code, Operand, Register, RegisterPart, Repeat, Slice, codes
from iron.codegen.machine.dependences import Operation, Place
from iron.codegen.machine.scheduling.kernels import ModuloKernel, Version, find_kernel, serial_kernel
from iron.codegen.machine.scheduling.modulo import Body, Bound
from iron.codegen.machine.style import Style
from iron.codegen.machine.target import Target

_LONGEST_BODY = 420
"""In instructions. To overlap the trips of a longer body would take too much time and program memory."""
_RECOLOURINGS = 6
_LONGEST_LIFE, _USABLE_LIFE = 0.8, 0.7
"""Of the interval: the life from which a value gets relays, and that of each relay. The scheduler adds its delays."""


def pipeline_loop(
    loop: Repeat, live: Liveness, places: dict[Register, int], target: Target, style: Style
) -> ModuloKernel:
    """Find the loop's kernel, and change its code and the places of its registers to suit.

    `places` is right for the body in program order, and is kept for whatever lives beyond one trip.
    """
    body = codes(loop.body)
    if not isinstance(loop.trips, int):
        obstacle = "its number of trips, which may be 1"
    elif style.compact:
        obstacle = "program memory"
    elif len(body) > _LONGEST_BODY:
        obstacle = "its length"
    elif not body:
        obstacle = "an empty body"
    else:
        obstacle = None
    fixed = Body([target.operation(code, places) for code in body])
    if obstacle:
        kernel = serial_kernel(fixed, fixed.resource_bound, f"{obstacle}: trips are not overlapped")
    else:
        assert isinstance(loop.trips, int)
        renaming = _Renaming(loop, live, places, target)
        kernel, renamed = find_kernel(fixed, loop.trips, renaming if renaming.local else None)
        if renamed:
            loop.body[:] = renamed.body
            places |= renamed.places
    _finish_setup(loop, kernel, places, target)
    return kernel


def _finish_setup(loop: Repeat, kernel: ModuloKernel, places: dict[Register, int], target: Target) -> None:
    """Take the trips of the prologue off the count, and make the zeros that the body relies on."""
    assert loop.count
    # A loop's own branch looks at the counter in some stage of a trip, and the hardware at the end of the last.
    stage = kernel.stages - 1 if loop.hardware else kernel.rotations[0][-1].cycle // kernel.ii
    loop.count.change([*loop.count.operands[:-1], -stage])
    read = {piece.register for code in codes(loop.body) for piece in code.reads}
    for name in sorted({target.name(register.whole, places[register]) for register in read if register.zero_top}):
        assert loop.zero
        loop.setup.append(target.code("vbcst.32", name, *loop.zero.operands))


class _Renamed(NamedTuple):
    body: list[Code]
    places: dict[Register, int]


class _Renaming:
    """The versions of one body, in which the values within a trip have no places yet."""

    def __init__(self, loop: Repeat, live: Liveness, places: dict[Register, int], target: Target) -> None:
        self.body, self.target = codes(loop.body), target
        lasting = set(live.lasting[loop])
        named = {piece.register for code in self.body for piece in (*code.writes, *code.reads)}
        # After coalescing, a register that is dead around the loop may still hold other values elsewhere.
        self.local = {register for register in named - lasting if live.is_confined(register, loop)}
        self.outer = {register: places[register] for register in (named | lasting) - self.local}
        """The places of all else that is live in the loop."""
        self._operations: dict[Code, Operation] = {}
        self.plain = self._graph(self.body)

    def _graph(self, body: Sequence[Code]) -> Body:
        return Body([self._operation(code) for code in body])

    def _operation(self, code: Code) -> Operation:
        if code not in self._operations:
            self._operations[code] = self.target.operation(code, self.outer)
        return self._operations[code]

    def bound(self) -> Bound:
        """As it would be with any number of registers for the values within a trip."""
        return self.plain.bound(renamed={part for register in self.local for part in register.parts})

    def versions(self, ii: int) -> Iterator[Version[_Renamed]]:
        yield Version(self.plain, partial(self._assign, self.body, self.plain.ops))
        if max(self.ages.values(), default=0) > _LONGEST_LIFE * ii:
            relayed = self._with_relays(ii)
            graph = self._graph(relayed)
            yield Version(graph, partial(self._assign, relayed, graph.ops), "values that outlive the interval")

    @cached_property
    def ages(self) -> dict[tuple[int, Slice], int]:
        """For each read of a local value, how many cycles at least have passed since it was written."""
        paths, ops = self.plain.alone, self.plain.ops
        writers: dict[RegisterPart, int] = {}
        ages = {}
        for j, code in enumerate(self.body):
            for read in code.reads:
                if read.register in self.local and not read.register.carried:
                    sources = {writers[part] for part in read.parts if part in writers}
                    since = (
                        int(paths[i, self._needed_at(j)]) - max(access.cycle for access in ops[i].writes)
                        for i in sources
                    )
                    ages[j, read] = max(since, default=0) + 1
            writers.update((part, j) for written in code.writes for part in written.parts)
        return ages

    def _needed_at(self, j: int) -> int:
        """A pointer steps in place and can have no relays. So the move that starts it waits for its first use."""
        if self.body[j].family.name != "mov" or (written := self.body[j].writes[0]).register.file != "p":
            return j
        return next((k for k in range(j + 1, len(self.body)) if written in self.body[k].reads), j)

    def _with_relays(self, ii: int) -> list[Code]:
        chains: dict[Slice, list[Slice]] = {}
        result: list[Code] = []
        usable = max(_USABLE_LIFE * ii, 2)
        for j, code in enumerate(self.body):
            operands: list[Operand] = []
            for operand in code.operands:
                if isinstance(operand, Slice) and (age := self.ages.get((j, operand), 0)) > _LONGEST_LIFE * ii:
                    chain, hops = chains.setdefault(operand, [operand]), int(age / usable)
                    while len(chain) <= hops:
                        result += self._relay(chain)
                    operand = chain[hops]
                operands.append(operand)
            result.append(code if tuple(operands) == code.operands else code.with_operands(operands))
        return result

    def _relay(self, chain: list[Slice]) -> list[Code]:
        """Add one more copy of a value to its chain."""
        value, source = chain[0], chain[-1]
        starts = value.register.starts if value.is_whole else None
        to = Register(value.register.file, value.size, starts, has_exponents=value.register.has_exponents).whole
        chain.append(to)
        if value.register.file == "r":  # Of a pair that holds a mask, only the lower half counts.
            to, source = to.part(0), source.part(0)
        return self.target.narrowed(self.target.move(to, source))

    def _assign(
        self, body: list[Code], ops: Sequence[Operation], ii: int, schedule: Sequence[Place]
    ) -> _Renamed | None:
        """Registers for the local values, if they can all have some."""
        arcs, always = _arcs(ops, ii, schedule), bits(0, ii)
        by_file = defaultdict(list)
        for register in dict.fromkeys(piece.register for code in body for piece in code.writes):
            if register not in self.outer:
                values = [arcs.get(part, 0) for part in register.parts]
                by_file[register.file].append(LiveRange(register, values, (0, always) if register.zero_top else ()))
        places: dict[Register, int] = {}
        for file, demands in by_file.items():
            found = self._colour(file, demands, always)
            if found is None:
                return None
            places |= found
        return _Renamed(body, places)

    def _colour(self, file: str, demands: Sequence[LiveRange], always: int) -> dict[Register, int] | None:
        """Whatever finds no place goes first the next time."""
        order = hardest_first(demands, lasting=1)
        for _ in range(_RECOLOURINGS):
            colouring = Colouring(self.target, file)
            for register, start in self.outer.items():
                if register.file == file:
                    colouring.put(LiveRange(register, [always] * register.size), start)
            stuck = next((demand for demand in order if not colouring.place(demand, spread=False)), None)
            if stuck is None:
                return colouring.places
            order.remove(stuck)
            order.insert(0, stuck)
        return None


def _arcs(ops: Sequence[Operation], ii: int, schedule: Sequence[Place]) -> dict[Hashable, int]:
    """The cycles of the kernel that each value occupies: from that in which it lands, to the last in which none may."""
    firsts: dict[Hashable, int] = {}
    lasts: dict[Hashable, int] = {}
    for op, at in zip(ops, schedule, strict=True):
        for register, cycle, _ in op.writes:
            firsts[register] = min(firsts.get(register, at.cycle + cycle), at.cycle + cycle)
            lasts[register] = max(lasts.get(register, 0), at.cycle + cycle)
        for register, cycle, bypass in op.reads:
            if register in lasts:
                # A write in the cycle of the read would be seen, but only over a bypass.
                lasts[register] = max(lasts[register], at.cycle + cycle if bypass else at.cycle + cycle - 1)
    arcs = {}
    for register, first in firsts.items():
        unrolled = bits(0, min(lasts[register] - first + 1, ii)) << first % ii
        arcs[register] = (unrolled | unrolled >> ii) & bits(0, ii)
    return arcs
