"""The whole back end for one function: selection, allocation, scheduling and encoding, one after another."""

from collections import defaultdict

from iron.codegen.llvm.pressure import stack_needed
from iron.codegen.machine.allocation.coalescing import coalesce
from iron.codegen.machine.allocation.frame import StackFrame
from iron.codegen.machine.allocation.registers import allocate
from iron.codegen.machine.code import pipelined_loops
from iron.codegen.machine.cycles import total_cycles
from iron.codegen.machine.layout import Cycle, bundle_addresses, encode
from iron.codegen.machine.routine import LoopReport, Routine
from iron.codegen.machine.scheduling.loops import pipeline_loop
from iron.codegen.machine.selection.function import select
from iron.codegen.machine.style import Style
from iron.codegen.machine.target import target_of
from iron.codegen.machine.writer import BundleWriter, WrittenLoop
from iron.device.tiles import Architecture
from iron.ir.program import Function

_MULTIPLYING = ("vmul", "vnegmul", "vmac", "vmsc")


def compile_routine(function: Function, architecture: Architecture, style: Style, is_main: bool) -> Routine:
    """The routine's `stack` and `cycles` leave out the functions that it calls."""
    target = target_of(architecture)
    items = select(function, target, style, is_main)
    coalesce(items, target)
    places, live = allocate(items, target)
    frame = StackFrame(items, target)
    frame.place_spills()
    kernels = {loop: pipeline_loop(loop, live, places, target, style) for loop in pipelined_loops(items)}
    if is_main:
        frame.add_start_up()
    else:
        frame.add_entry_and_exit(places)
    writer = BundleWriter(kernels, places, target, style)
    timeline = writer.write(items)
    addresses = bundle_addresses(writer.cycles, target)
    code, relocations = encode(writer.cycles, addresses, target)
    placed = list(zip(addresses, writer.cycles, strict=False))
    return Routine(
        architecture=architecture,
        code=code,
        relocations=tuple(relocations),
        labels={label: address for address, cycle in placed for label in cycle.labels},
        sources=tuple((address, step.source) for address, cycle in placed for step in cycle.steps),
        loops=tuple(_report(written, writer.cycles, addresses) for written in writer.loops),
        timeline=timeline,
        frame=frame.size,
        stack=frame.size,
        cycles=total_cycles(timeline, defaultdict(int)),
        peano_frame=stack_needed(function),
    )


def _report(written: WrittenLoop, cycles: list[Cycle], addresses: list[int]) -> LoopReport:
    loop, kernel, schedule, entries, first = written
    mnemonics = [each.opcode.mnemonic for cycle in cycles[first : first + kernel.ii] for each in cycle.instructions]
    return LoopReport(
        trips=loop.trips,
        entries=entries,
        ii=kernel.ii,
        bound=kernel.bound.ii,
        limit=kernel.limit,
        stages=schedule.entry.stages,
        entry_cycles=schedule.entry.cycles,
        exit_cycles=schedule.exit_cycles,
        multiplies=sum(mnemonic.startswith(_MULTIPLYING) for mnemonic in mnemonics),
        start=addresses[first],
    )
