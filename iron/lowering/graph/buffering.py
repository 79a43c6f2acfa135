"""Moving depth that the compiler chose, and that has no room where it is, into memory tiles."""

from collections.abc import Mapping

from msgspec.structs import replace

from iron.check.structure import widest_windows
from iron.device.tiles import CORE, LOCK_MAX, MEM
from iron.ir.diagnostics import FitError
from iron.ir.graph import Depth, End, Graph, RingId
from iron.lowering.fit.budget import memory_bytes
from iron.lowering.graph.links import stage
from iron.lowering.graph.stack_guess import guessed_stack

_LARGE_OBJECT = MEM.memory // 8


def tighten_windows(graph: Graph) -> Graph:
    """A window with a free depth has a spare buffer for the DMA to fill, unless the core has no room for it."""
    depths = dict(graph.depths)
    for core in graph.cores.values():
        windows = {port: stmt.count for port, stmt in widest_windows(core.kernel).items() if stmt.count > 1}
        if windows and memory_bytes(graph, core, guessed_stack(core), private=False) > CORE.memory:
            for end in (end for end in graph.ends_of(core.name) if end.port in windows and not depths[end.ring].pinned):
                depths[end.ring] = Depth(max(windows[end.port], len(graph.fifos[end.fifo].init)))
    return replace(graph, depths=depths)


def fit_depths(graph: Graph, least: Mapping[RingId, Depth]) -> Graph:
    """`least` are the depths before any grew to cure a deadlock."""
    for core in list(graph.cores.values()):
        grown = [end for end in graph.ends_of(core.name) if graph.depths[end.ring] != least[end.ring]]
        for end in sorted(grown, key=lambda end: -graph.depths[end.ring].count * graph.ring_bytes(end)):
            if graph.depths[end.ring].count > LOCK_MAX or memory_bytes(graph, core, guessed_stack(core)) > CORE.memory:
                graph = _offload(graph, end, graph.depths[end.ring].count, least[end.ring].count)
    for name in [name for name in graph.links if (name, 0) in least]:
        # The new links go on a side where each object is a whole buffer, and any one part may be the one that waits.
        ends, inputs, need = graph.part_ends(name), graph.inputs(name), graph.depths[name, 0]
        if len(ends) == len(inputs) == 1 and graph.objects_per_buffer(inputs[0]) == 1:
            ends = inputs
        if need != least[name, 0] and need.count > (most := _most(graph, ends[0])):
            for end in ends:
                graph = _offload(graph, end, need.count, max(most, least[name, 0].count))
    return graph


def single_buffered(graph: Graph) -> Graph:
    """Give each link with large objects and a free depth as few buffers as it can start with."""
    depths = dict(graph.depths)
    for name, link in graph.links.items():
        if link.nbytes >= _LARGE_OBJECT and not depths[name, 0].pinned:
            depths[name, 0] = Depth(graph.least_link_depth(name))
    return replace(graph, depths=depths)


def _most(graph: Graph, end: End) -> int:
    return max(1, min(LOCK_MAX, MEM.memory // graph.ring_bytes(end)))


def _offload(graph: Graph, end: End, need: int, keep: int) -> Graph:
    """Leave `keep` buffers at an end, and chain links before it for the rest."""
    most, fifo = _most(graph, end), graph.fifos[end.fifo]
    links = graph.device.columns * MEM.channels
    if (need - keep) * fifo.nbytes > graph.device.columns * MEM.memory or need - keep > links * most:
        raise FitError(
            f"to avoid a deadlock, FIFO {fifo.name!r} needs depth {need} at {end.describe()}: "
            f"{need * fifo.nbytes} bytes, more than the memory tiles of {graph.device.name} can queue",
            end.loc,
            [(fifo.loc, "the FIFO is declared here")],
            "send the data from the host a second time, on a FIFO of its own",
        )
    graph = replace(graph, depths={**graph.depths, end.ring: Depth(keep)})
    for left in range(need - keep, 0, -most):
        graph, name = stage(graph, end, min(left, most))
        end = replace(end, fifo=name)
    return graph
