"""Scheduling a whole function, block by block, into one list of cycles and its timeline.

A block ends at a branch or a label, and all its results have landed by then. Only a pipelined loop shares cycles with
its neighbours.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from iron.codegen.machine.code import Assignment, Code, Item, Repeat
from iron.codegen.machine.cycles import (
    BlockingOperation,
    Called,
    Conditional,
    Meeting,
    Region,
    Repeated,
    Step,
    StraightLine,
)
from iron.codegen.machine.dependences import EARLIEST_ACCESS, Operation, Place, within
from iron.codegen.machine.layout import Cycle
from iron.codegen.machine.scheduling.blocks import schedule_block, shifted
from iron.codegen.machine.scheduling.kernels import ModuloKernel
from iron.codegen.machine.scheduling.pipelining import LoopBlocks, Schedule, join
from iron.codegen.machine.style import Style
from iron.codegen.machine.symbols import LinkValue
from iron.codegen.machine.target import Target


class WrittenLoop(NamedTuple):
    """A pipelined loop, with the schedules that it was written by."""

    loop: Repeat
    kernel: ModuloKernel
    schedule: Schedule
    entries: int
    """How often one call starts the loop."""
    first: int
    """The number of the kernel's first cycle."""


class BundleWriter:
    """Schedules a function whose registers are allocated, and lists what issues in each cycle."""

    def __init__(
        self, kernels: Mapping[Repeat, ModuloKernel], places: Assignment, target: Target, style: Style
    ) -> None:
        self.kernels, self.places, self.target, self.style = kernels, places, target, style
        self.cycles: list[Cycle] = []
        self.loops: list[WrittenLoop] = []
        self._block: list[Code] = []
        """The instructions that are still to be scheduled."""
        self._open_loop: tuple[Repeat, list[Code]] | None = None
        """A pipelined loop and its pre-header, whose exit is `_block`."""
        self._labels: list[str] = []
        """For the next cycle."""
        self._timeline: list[Step] = []
        self._entries = 1

    def write(self, items: Sequence[Item], times: int = 1) -> tuple[Step, ...]:
        """Add code that runs so many times for each time that the code around it does. Gives its timeline."""
        outer = self._timeline, self._entries
        self._timeline, self._entries = [], self._entries * times
        for item in items:
            if isinstance(item, Code):
                self._add(item)
            elif isinstance(item, Repeat):
                self._repeat(item)
            else:
                self._timeline.append(Conditional(self.write(item.body), item.source))
                self._labels.append(item.label)
        self._end_block()
        timeline = tuple(self._timeline)
        self._timeline, self._entries = outer
        return timeline

    def _add(self, code: Code) -> None:
        if not code.family.opcodes:
            return
        if copy := code.copy:
            to, source = (self.target.name(piece, self.places[piece.register]) for piece in copy)
            if to == source:
                return
        self._block.append(code)
        if code.branches:
            self._end_block()
        if isinstance(code.step, Called):
            self._timeline.append(code.step)
            self._labels.append(f"return{len(self.cycles)}")

    def _repeat(self, loop: Repeat) -> None:
        if loop.pipelined and self._open_loop:  # The code between two loops is the first one's exit.
            self._end_block()
        for code in loop.setup:
            assert isinstance(code, Code)
            self._add(code)
        if loop.pipelined:
            self._open_loop, self._block = (loop, self._block), []
            return
        self._end_block()
        self._labels.append(loop.label)
        body = self.write(loop.body, loop.trips if isinstance(loop.trips, int) else 1)
        self._timeline.append(Repeated(body, loop.trips, source=loop.source))

    def _end_block(self) -> None:
        block, self._block = self._block, []
        if self._open_loop:
            self._write_loop(*self._open_loop, block)
            self._open_loop = None
        elif block:
            ops = self._operations(block)
            places, length = schedule_block(ops, within(ops))
            start = self._grow(length)
            self._put(block, places, start)
            self._timeline += _steps(self.cycles[start:])

    def _operations(self, block: Iterable[Code]) -> list[Operation]:
        return [self.target.operation(code, self.places) for code in block]

    def _grow(self, length: int) -> int:
        """Add empty cycles, and give the number of the first."""
        start = len(self.cycles)
        self.cycles += [Cycle() for _ in range(length)]
        self.cycles[start].labels, self._labels = self._labels, []
        return start

    def _put(self, block: Sequence[Code], places: Sequence[Place], start: int) -> None:
        for code, at in zip(block, places, strict=True):
            instruction = self.target.form(code, self.places, at.choice)
            cycle = self.cycles[start + at.cycle]
            cycle.instructions.append(instruction)
            for position, operand in enumerate(code.operands):
                if isinstance(operand, LinkValue):
                    cycle.symbols.append((instruction.opcode.slot, position, operand))
            if code.step:
                cycle.steps.append(code.step)
            if code.touches:
                lateness = instruction.opcode.timing.memory_cycles[0] - EARLIEST_ACCESS
                self.cycles[start + at.cycle + lateness].regions.append(code.touches.region)

    def _write_loop(self, loop: Repeat, before: Sequence[Code], after: Sequence[Code]) -> None:
        kernel, body = self.kernels[loop], [code for code in loop.body if isinstance(code, Code)]
        ops = self._operations(body)
        if not loop.hardware:  # Its branch is only in the kernel, so nothing after that waits for the delay slots.
            ops[-1] = replace(ops[-1], delay_slots=0)
        trips = loop.trips if isinstance(loop.trips, int) else 1
        problem = LoopBlocks(
            self._operations(before), ops, self._operations(after), trips, self.target.rules.setup_bundles
        )
        schedule = join(problem, kernel, self.style.interleave)
        entry, ii = schedule.entry, kernel.ii
        start = self._grow(entry.cycles + ii + schedule.exit_cycles)
        first = start + entry.cycles
        self._put(before, entry.preheader, start)
        repeated = len(body) if loop.hardware else len(body) - 1
        # Written out, a run with one pass of the kernel is prologue, kernel and epilogue.
        for iteration in range(entry.stages):
            self._put(body[:repeated], shifted(entry.body[:repeated], iteration * ii), start + entry.origin)
        self._put(after, schedule.exit, first + ii)
        self.cycles[first].labels.append(loop.label)
        if loop.hardware:
            self.cycles[first + ii - 1].labels.append(f"{loop.label}_end")
            self.cycles[first + ii - 1].ends_loop = True
        else:
            self._put(body[-1:], [Place(entry.body[-1].cycle % ii, entry.body[-1].choice)], first)

        regions: list[list[Region]] = [[] for _ in range(ii)]
        for code, op, at in zip(body, ops, entry.body, strict=True):
            if code.touches and op.memory:
                regions[(at.cycle + op.memory.first - EARLIEST_ACCESS) % ii].append(code.touches.region)
        for offset, steady in enumerate(regions):
            self.cycles[first + offset].regions = steady
        self._timeline += _steps(self.cycles[start:first])
        one_pass = tuple(_steps(self.cycles[first : first + ii]))
        self._timeline.append(Repeated(one_pass, loop.trips, entry.stages - 1, loop.source))
        self._timeline += _steps(self.cycles[first + ii :])
        self.loops.append(WrittenLoop(loop, kernel, schedule, self._entries, first))


def _steps(cycles: Sequence[Cycle]) -> list[Step]:
    """Consecutive cycles as runs, with the waits between them."""
    steps: list[Step] = []
    start = 0
    for number, cycle in enumerate(cycles):
        if waits := [step for step in cycle.steps if isinstance(step, BlockingOperation)]:
            steps += [*_run(cycles[start:number]), *waits]
            start = number
    return steps + _run(cycles[start:])


def _run(cycles: Sequence[Cycle]) -> list[Step]:
    if not cycles:
        return []
    meetings = Counter(tuple(sorted(cycle.regions, key=str)) for cycle in cycles if len(cycle.regions) > 1)
    return [StraightLine(len(cycles), tuple(Meeting(regions, count) for regions, count in meetings.items()))]
