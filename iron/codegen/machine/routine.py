"""The whole back end: a vector function in, a scheduled and encoded routine out."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct

from iron.codegen.machine.allocation import allocate, coalesce
from iron.codegen.machine.blocks import close_block
from iron.codegen.machine.code import AIE2, Code, Item, Label, Register, Repeat, codes, hardware_loops
from iron.codegen.machine.frame import SAVED_BYTES, WORD, assign_slots, stack_access
from iron.codegen.machine.layout import Bundle, Cycle, lay_out
from iron.codegen.machine.liveness import Liveness
from iron.codegen.machine.loops import Kernel, schedule_loop
from iron.codegen.machine.modulo import Bound, shifted, span
from iron.codegen.machine.pipelining import Loop, merge_exit, merge_preheader
from iron.codegen.machine.selection import select
from iron.codegen.machine.timing import Place
from iron.ir.program import Function


class LoopReport(NamedTuple):
    trips: int
    entries: int
    """How often one call starts the loop."""
    ii: int
    bound: Bound
    limit: str
    stages: int
    entry_cycles: int
    exit_cycles: int
    kernel: range
    """Its bundles in the routine."""


class Routine(Struct, frozen=True, dict=True):
    """Called as Peano calls: the buffers from p0 on; and from r0 on, an offset into each and then the scalars."""

    bundles: Sequence[Bundle]
    loops: Sequence[LoopReport]
    cycles: int
    """Of one call, without stalls."""
    stack: int

    @cached_property
    def code(self) -> bytes:
        """As it runs at address 0."""
        return b"".join(bundle.code for bundle in self.bundles)

    def multiplies(self, loop: LoopReport) -> int:
        """How many of a kernel's cycles issue a multiplication."""
        mnemonics = (i.opcode.mnemonic for n in loop.kernel for i in self.bundles[n].instructions)
        return sum(mnemonic.startswith(("vmul", "vmac", "vmsc")) for mnemonic in mnemonics)


class _Allocated(NamedTuple):
    items: list[Item]
    kernels: dict[Repeat, Kernel]
    places: dict[Register, int]
    stack: int


@lru_cache(maxsize=256)
def compile_function(function: Function, interleave: bool = True) -> Routine:
    """`interleave` merges each pre-header with its prologue, and each epilogue with what follows.

    Raises `Unsupported` if the function is beyond this back end.
    """
    allocated = _allocated(function)
    writer = _Writer(allocated, interleave)
    writer.sequence(allocated.items, 1)
    return Routine(lay_out(writer.cycles), writer.loops, writer.executed, allocated.stack)


@lru_cache(maxsize=16)
def _allocated(function: Function) -> _Allocated:
    items = select(function)
    coalesce(items)
    places = allocate(items)
    stack = assign_slots(items)
    live = Liveness(items)
    kernels = {loop: schedule_loop(loop, live, places) for loop in hardware_loops(items)}
    for loop, kernel in kernels.items():
        places |= kernel.places
        loop.body[:] = kernel.body
        named = (s.register for code in kernel.body for s in code.reads)
        for name in sorted({register.whole.name(places[register]) for register in named if register.zero_top}):
            assert loop.zero
            loop.setup.append(Code("vbcst.32", [name, loop.zero]))
    items, stack = _with_entry_and_return(items, places, stack)
    return _Allocated(items, kernels, places, stack)


def _with_entry_and_return(items: list[Item], places: dict[Register, int], stack: int) -> tuple[list[Item], int]:
    """What the caller expects back is kept in an idle register, or else on the stack."""
    slices = (s for code in codes(items) for s in (*code.writes, *code.reads))
    used = {part for s in slices for part in AIE2.registers.parts[s.name(places[s.register])]}
    idle = [
        name
        for name in AIE2.registers.files["r"].by_size[1]
        if name not in used and name not in AIE2.convention.preserved
    ]
    saves, restores = [], []
    for name in (name for name in AIE2.convention.preserved if name in used):
        if idle:
            saves.append(Code("mov", [idle[-1], name]))
            restores.append(Code("mov", [name, idle.pop()]))
        else:
            offset, stack = -WORD * (1 + AIE2.convention.preserved.index(name)), max(stack, SAVED_BYTES)
            saves.append(stack_access("store", name, offset))
            restores.append(stack_access("load", name, offset))
    if stack:
        saves.insert(0, Code("padd+", ["sp", stack]))
        restores.append(Code("padd+", ["sp", -stack]))
    return [*saves, *items, *restores, Code("ret", ["lr"])], stack


class _Writer:
    def __init__(self, allocated: _Allocated, interleave: bool) -> None:
        self.kernels, self.places, self.interleave = allocated.kernels, allocated.places, interleave
        self.cycles: list[Cycle] = []
        self.loops: list[LoopReport] = []
        self.executed = 0

    def sequence(self, items: Sequence[Item], entries: int) -> None:
        """The code between two loops is the first one's exit, except for the second one's own set-up."""
        runs: list[list[Item]] = [[]]
        for item in items:
            if isinstance(item, Repeat):
                runs.append([])
            else:
                runs[-1].append(item)
        loops = [item for item in items if isinstance(item, Repeat)]
        pending = runs[0]
        for loop, following in zip(loops, runs[1:], strict=True):
            if loop.hardware:
                self._pipelined(loop, self._needed([*pending, *loop.setup]), self._needed(following), entries)
                pending = []
            else:
                self._straight(self._needed([*pending, *loop.setup]), entries)
                top = len(self.cycles)
                self.sequence(loop.body, entries * loop.trips)
                self.cycles[top].labels.append(loop.label)
                pending = following
        self._straight(self._needed(pending), entries)

    def _needed(self, items: Sequence[Item]) -> list[Code]:
        """Without the copies whose ends were put in one register."""
        return [c for c in codes(items) if not (c.copy and len(set(c.forms(self.places)[0].operands)) == 1)]

    def _grow(self, cycles: int) -> int:
        self.cycles += [Cycle() for _ in range(cycles)]
        return len(self.cycles) - cycles

    def _put(self, block: Sequence[Code], places: Sequence[Place], start: int) -> None:
        for code, at in zip(block, places, strict=True):
            cycle, instruction = self.cycles[start + at.cycle], code.forms(self.places)[at.choice]
            cycle.instructions.append(instruction)
            if isinstance(label := code.operands[-1], Label):
                cycle.targets[instruction.opcode.slot] = label.name

    def _straight(self, block: Sequence[Code], entries: int) -> None:
        places, length = close_block([code.operation(self.places) for code in block], [0] * len(block), set(), 0)
        self._put(block, places, self._grow(length))
        self.executed += entries * length

    def _pipelined(self, loop: Repeat, before: Sequence[Code], after: Sequence[Code], entries: int) -> None:
        kernel = self.kernels[loop]
        ii, stages = kernel.ii, max(1, -(-span(kernel.turns[0]) // kernel.ii))
        start, end = loop.label, f"{loop.label}_end"
        counts = [Code("mov", ["lc", loop.trips - stages + 1]), Code("mov", ["ls", Label(start)])]
        before = [*counts, Code("mov", ["le", Label(end)]), *before]
        operations = ([code.operation(self.places) for code in part] for part in (before, kernel.body, after))
        problem = Loop(next(operations), next(operations), next(operations), loop.trips)
        # Greedy merging could lose by a cycle, so the plain schedule stays in the running.
        schedules = (
            merge_exit(problem, merge_preheader(problem, ii, turn, merges), merges)
            for merges in dict.fromkeys([self.interleave, False])
            for turn in kernel.turns
        )
        schedule = min(schedules, key=lambda schedule: schedule.cycles(loop.trips))
        entry = schedule.entry
        top = self._grow(entry.cycles + ii + schedule.exit_cycles)
        first = top + entry.cycles
        self._put(before, entry.preheader, top)
        # Written out, a run with one pass of the kernel is prologue, kernel and epilogue.
        for iteration in range(stages):
            self._put(kernel.body, shifted(entry.body, iteration * ii), top + entry.origin)
        self._put(after, schedule.exit, first + ii)
        self.cycles[first].labels.append(start)
        self.cycles[first + ii - 1].labels.append(end)
        self.cycles[first + ii - 1].ends_loop = True
        self.executed += entries * schedule.cycles(loop.trips)
        shape = (ii, kernel.bound, kernel.limit, stages, entry.cycles, schedule.exit_cycles)
        self.loops.append(LoopReport(loop.trips, entries, *shape, range(first, first + ii)))
