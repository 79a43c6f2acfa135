"""The build report, and the explanation of the control code."""

from collections import Counter
from collections.abc import Mapping
from types import SimpleNamespace as Row

from iron.device.tiles import SHIM
from iron.emit.control_code import ControlCode
from iron.emit.text import render
from iron.ir.arguments import RECEIPTS
from iron.ir.diagnostics import listed
from iron.ir.kernel import Require, externals, walk
from iron.ir.trace import tiles_named
from iron.lowering.pipeline import Lowered


def unchecked(lowered: Lowered) -> list[str]:
    """What the compiler could not prove, each with its line and with what happens if it does not hold."""
    graph, notes = lowered.design.graph, []
    for live in lowered.launches.values():
        for name, traffic in live.launch.traffic.items():
            for port, loc in traffic.undecided.items():
                notes.append(
                    f"{loc}: how often core {name!r} uses FIFO {graph.ends_of(name)[port].fifo!r} depends on data "
                    "or follows no short period, "
                    "so its balance and deadlocks through it are undecided; the simulator checks each launch"
                )
        if not live.proved:
            notes.append(
                f"{live.launch.shape.sequence.loc}: the dataflow has no short period, so the deadlock check gave up; "
                "the simulator checks each launch"
            )
    for kernel in dict.fromkeys(core.kernel for core in graph.cores.values()):
        for stmt in (stmt for stmt in walk(kernel.body) if isinstance(stmt, Require)):
            notes.append(
                f"{stmt.loc}: this {'index' if stmt.lowest is None else 'value'} could not be proved to be in range, "
                "so the core tests it; if it is not, the core stops there and the launch fails"
            )
        for number in sorted(kernel.unproven):
            notes.append(f"{kernel.buffers[number].loc}: only the simulator checks that this object is written whole")
    for compiled in dict.fromkeys(lowered.cores.values()):
        for function in (function for function in externals(compiled.signature.kernel) if function.stack is None):
            silent = f"kernel {function.name!r} does not state its need"
            if not compiled.code.objects:
                notes.append(f"{function.loc}: the stack was not checked, since {silent}")
            elif doubt := compiled.code.stack_of(function.name).doubt:
                notes.append(f"{function.loc}: the stack was not checked, since {doubt}, and {silent}")
    if lowered.state and not lowered.state.marked:
        notes.append(
            f"{lowered.state.holders[0][0]}: this is kept between launches, but no channel is left for the mark "
            "that shows whether an NPU still holds it; it is lost after 5 s idle, or if another program runs"
        )
    return list(dict.fromkeys(notes))


def build_report(lowered: Lowered, codes: Mapping[str, ControlCode]) -> str:
    """The text of `Program.report`: tiles, FIFOs, arguments, control code, and what was not proved."""
    design, graph = lowered.design, lowered.design.graph
    memory = Counter({core.tile: core.stack for core in design.cores.values()})
    locks = Counter(lock.tile for lock in design.locks)
    bds = Counter(program.channel.tile for program in design.programs for _ in program.steps)
    for storage in design.storage:
        memory[storage.tile] += storage.nbytes
    owners = [(core.tile, f"core {name!r}") for name, core in design.cores.items()]
    owners += [(tile, name) for name, tile in design.links.items()]
    streamed = {name for route in design.routes for name in route.fifos}
    return render(
        "report.txt.j2",
        name=graph.name,
        device=graph.device.name,
        flow=lowered.options.flow,
        tiles=[
            Row(
                tile=tile,
                memory=memory[tile],
                locks=locks[tile],
                bds=bds[tile],
                owners=[n for t, n in owners if t == tile],
            )
            for tile in sorted(memory)
        ],
        fifos=[
            Row(
                name=name,
                way=fifo.via or ("dma" if name in streamed else "shared memory"),
                layout=fifo.layout,
                ends=[
                    (end.describe(), None if end.kind is SHIM else graph.depths[end.ring].count)
                    for end in graph.ends_on(name)
                ],
            )
            for name, fifo in graph.fifos.items()
        ],
        bundles=[(listed(dict.fromkeys(bundle.order)), bundle.packets) for bundle in graph.bundles],
        arguments=graph.arguments,
        marked=lowered.state is not None and lowered.state.marked,
        has_receipts=any(tensor.name == RECEIPTS for tensor in graph.tensors),
        trace=design.trace,
        tiles_named=tiles_named,
        sequences=[_totals(name, code) for name, code in codes.items()],
        unchecked=unchecked(lowered),
    )


def _totals(name: str, code: ControlCode) -> Row:
    channels = code.program.channels
    return Row(
        name=name,
        bytes=len(code.data),
        descriptors=sum(channel.descriptors for channel in channels),
        pushes=sum(channel.pushes for channel in channels),
        waits=sum(channel.waits for channel in channels),
        channels=channels,
    )


def explanation(codes: Mapping[str, ControlCode], notes: list[str]) -> str:
    """What was folded on each host channel, followed by some notes."""
    sequences = [_totals(name, code) for name, code in codes.items()]
    return render("explain.txt.j2", sequences=sequences, notes=notes, listed=listed)
