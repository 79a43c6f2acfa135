"""The control code of one step, before its tensors have their places. Steps that differ only in those share it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import groupby, islice, takewhile

from msgspec import Struct
from msgspec.structs import replace

from iron.check.launch import Launch, LiveLaunch
from iron.device.registers import BANKS, LOCK, register_address, split_address
from iron.device.tiles import SHIM, WORD
from iron.formats import txn
from iron.ir import limits, pattern
from iron.ir.affine import PARAMETER, Affine
from iron.ir.composition import moving_through, through
from iron.ir.control import ControlProgram, Patch
from iron.ir.diagnostics import DesignError
from iron.ir.graph import Graph
from iron.ir.physical import PhysicalDesign
from iron.ir.runs import Run
from iron.ir.sequence import IndexElement
from iron.lowering.control.operations import control_program
from iron.lowering.control.tasks import ChannelTasks, plan_tasks
from iron.lowering.control.waits import schedule
from iron.lowering.pipeline import Lowered

_DESCRIPTOR = BANKS[SHIM]["bd"]


class StepCode(Struct, frozen=True, eq=False):
    """The control code of one design at one size, before it is moved onto a step's views."""

    lowered: Lowered
    """With each strided tensor as large as its view reaches."""
    live: LiveLaunch
    program: ControlProgram
    patches: Mapping[int, Sequence[Patch]]
    """The program's, by operation."""
    descriptors: Set[int]
    """The addresses of the shim descriptors that it uses."""
    tail: int
    """The number of the first of the waits that it ends with."""

    def ahead_of(self, running: Set[int]) -> frozenset[int]:
        """The operations that can be done while another step still has these descriptors: writing its first ones."""
        opening = takewhile(lambda op: not isinstance(op, txn.Sync), self.program.ops)
        numbers, free = set(), set[int]()
        for number, op in enumerate(opening):
            if (written := _descriptors_of(op)) and written.isdisjoint(running):
                free |= written
                numbers.add(number)
            elif isinstance(op, txn.AddressPatch) and op.address - op.address % _DESCRIPTOR.stride in free:
                numbers.add(number)
        return frozenset(numbers)


def step_code(lowered: Lowered, live: LiveLaunch, strided: Mapping[int, pattern.Dims], from_top: bool) -> StepCode:
    """`strided` has the dimensions, in elements, of each tensor's view if that is not contiguous.

    Every other step takes its descriptors `from_top`, so that they can be written while the step before runs.
    """
    graph, options = lowered.design.graph, lowered.options
    if strided:
        streams = {
            placeholder: [piece for run in runs for piece in _on_view(graph, run, strided.get(run.tensor))]
            for placeholder, runs in live.launch.streams.items()
        }
        tensors = list(graph.tensors)
        for number, dims in strided.items():
            low, high = pattern.extent(dims)
            tensors[number] = replace(tensors[number], shape=(high - low + 1,))
        live = replace(live, launch=replace(live.launch, streams=streams))
        lowered = replace(lowered, design=replace(lowered.design, graph=replace(graph, tensors=tuple(tensors))))
    shims = plan_tasks(lowered.design, live, options.optimize, options.repeat_chains)
    if from_top:
        shims = list(_moved_to_top(shims))
    events = schedule(live, shims, reuse=options.optimize)
    program = control_program(lowered.design, lowered.plan, live.launch.shape.sequence, shims, events, options.optimize)
    waits = sum(1 for _ in takewhile(lambda op: isinstance(op, txn.Sync), reversed(program.ops)))
    tail = len(program.ops) - waits
    program = replace(program, ops=(*program.ops, *_polls(lowered.design, live.launch)))
    descriptors = {address for op in program.ops for address in _descriptors_of(op)}
    patches = defaultdict(list)
    for patch in program.patches:
        patches[patch.op].append(patch)
    return StepCode(lowered, live, program, dict(patches), descriptors, tail)


def _polls(design: PhysicalDesign, launch: Launch) -> Iterator[txn.Op]:
    """Wait for each core that signals its end, and clear its lock for the next time."""
    for name, core in design.cores.items():
        if core.done and (name in launch.gated or not core.gate):
            address = register_address(core.done.tile, "lock", core.done.number)
            yield txn.MaskPoll(address, 1, LOCK["value"].mask)
            yield txn.Write(address, 0)


def _moved_to_top(shims: list[ChannelTasks]) -> Iterator[ChannelTasks]:
    for _, group in groupby(shims, lambda shim: shim.channel.tile):
        channels = list(group)
        spare = SHIM.bds - max(channel.bds.stop for channel in channels)
        for channel in channels:
            yield replace(channel, bds=range(channel.bds.start + spare, channel.bds.stop + spare))


def _descriptors_of(op: txn.Op) -> set[int]:
    if isinstance(op, txn.BlockWrite) and split_address(op.address)[0].kind is SHIM:
        return set(range(op.address, op.address + len(op.data) * WORD, _DESCRIPTOR.stride))
    return set()


def _on_view(graph: Graph, run: Run, dims: pattern.Dims | None) -> list[Run]:
    """A run over a tensor, as runs over the memory of its view, counted from the lowest address of that."""
    if dims is None:
        return [run]
    tensor = graph.tensors[run.tensor]
    view = pattern.in_words(dims, WORD // tensor.dtype.itemsize)
    assert view is not None
    lowest = pattern.extent(view)[0]
    if not run.shift.terms:
        pieces = list(islice(through(run.offset, run.dims, view), limits.TRANSFERS + 1))
        if len(pieces) <= limits.TRANSFERS:
            return [run.at(offset - lowest, each) for offset, each in pieces]
    elif all(step % WORD == 0 for _, step in run.shift.terms) and not lowest:
        bounded = {PARAMETER + name: decl.bounds for name, decl in graph.parameters.items() if decl.bounds}
        bounded |= {term: (0, term.length - 1) for term, _ in run.shift.terms if isinstance(term, IndexElement)}
        ranges = {name: (Affine(low), Affine(high)) for name, (low, high) in bounded.items()}
        moved = moving_through(run.shift // WORD + run.offset, run.dims, view, ranges)
        if moved and len(moved[0].terms) == len(run.shift.terms):
            return [replace(run.at(moved[0].const, moved[1]), shift=Affine(0, moved[0].terms) * WORD)]
    raise DesignError(
        f"this transfer cuts across the rows of the strided view that {tensor.name!r} is bound to",
        run.loc,
        hint="bind it to a contiguous view; a run-time offset also rules out one that is reversed or broadcast",
    )
