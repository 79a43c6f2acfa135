"""Making each link's access patterns something that a memory tile's DMA can follow, with few descriptors.

A pattern that is too much for one link is divided between two. That only adds room, so it cannot cause a deadlock.
"""

from collections.abc import Iterator
from math import inf, prod

from msgspec.structs import replace

from iron.device.tiles import CORE, LOCK_MAX, MEM
from iron.ir.access import Access
from iron.ir.diagnostics import DesignError, raise_together
from iron.ir.graph import DEFAULT_DEPTH, Depth, End, Graph
from iron.ir.units import per_word
from iron.ir.whole_numbers import divisors
from iron.lowering.fit.loads import CHANNEL_DESCRIPTORS, TOO_MANY_DESCRIPTORS, Obstacle, segment_sizes, split_words
from iron.lowering.fit.rings import descriptor_count, refusal
from iron.lowering.graph.links import divide, gather_objects, stage, without_idle_layouts

_CHEAP = CHANNEL_DESCRIPTORS // 2
"""Descriptors that one end may take before another link is worth its channels and its memory."""


def check_whole_words(graph: Graph) -> None:
    """Refuse a link that would take words apart. No other link could do that for it."""
    errors = []
    for name, link in graph.links.items():
        for end in graph.ends_of(name):
            if graph.access(end).in_words(per_word(link.dtype)) is None:
                errors.append(refusal(graph, end, split_words(per_word(link.dtype))))
    raise_together(errors)


def check_descriptors(graph: Graph) -> None:
    """Refuse a link that is still too much for a DMA. Layouts do not count, since they can get a link of their own."""
    errors = []
    for name in graph.links:
        # A depth that no lock can count has an error of its own.
        for end in graph.ends_of(name) if graph.depths[name, 0].count <= LOCK_MAX else ():
            count = descriptor_count(_alone(graph, end), end)
            if isinstance(count, Obstacle):
                errors.append(refusal(graph, end, count))
            elif count > CHANNEL_DESCRIPTORS:
                errors.append(refusal(graph, end, TOO_MANY_DESCRIPTORS))
    raise_together(errors)


def _alone(graph: Graph, end: End, depth: int | None = None) -> Graph:
    """Just the link of an end, without layouts and perhaps at another depth, for working out its descriptors."""
    ends = tuple(graph.ends_of(end.owner))
    return replace(
        graph,
        fifos={each.fifo: replace(graph.fifos[each.fifo], layout=None) for each in ends},
        ends=ends,
        depths={end.ring: Depth(depth) if depth else graph.depths[end.ring]},
    )


def _cost(graph: Graph, end: End) -> float:
    count = descriptor_count(graph, end)
    return inf if isinstance(count, Obstacle) else count


def _cost_at(graph: Graph, end: End, depth: int) -> float:
    return _cost(_alone(graph, end, depth), end)


def _forwards(graph: Graph) -> Iterator[str]:
    """The links whose one output does more than send the buffer as it is."""
    for name, link in graph.links.items():
        if graph.part_count(name) == 1 and graph.access(graph.outputs(name)[0]) != Access.whole(link.size):
            yield name


def cut_large_objects(graph: Graph) -> Graph:
    """A buffer that spans memory tiles is cut into the first size of piece that is cheap, or else the cheapest."""
    for name, link in list(graph.links.items()):
        sizes = segment_sizes(graph, name)
        if options := [replace(graph, links={**graph.links, name: replace(link, segment_words=n)}) for n in sizes]:
            costs = [max(_CHEAP, *(_cost_at(option, end, 1) for end in graph.ends_of(name))) for option in options]
            graph = options[costs.index(min(costs))]
    return graph


def split_broadcasts(graph: Graph) -> Graph:
    """An inner axis of stride 0 takes a descriptor for each copy. A second link repeats that block with one."""
    for name in list(_forwards(graph)):
        while True:
            (output,) = graph.outputs(name)
            access = graph.access(output)
            broadcasts = [at for at, axis in enumerate(access.axes) if axis.stride == 0 and at > 0]
            if not broadcasts or access.padded or _cost_at(graph, output, 1) <= _CHEAP:
                break
            at = broadcasts[-1]
            block = prod(axis.size for axis in access.axes[at + 1 :])
            once = Access.of(access.offset, access.axes[:at] + access.axes[at + 1 :])
            copies = Access.whole(block).repeated(access.axes[at].size)
            graph = gather_objects(divide(graph, output, once, block, block, copies, DEFAULT_DEPTH))
    return graph


def lighten_rings(graph: Graph) -> Graph:
    """Where the depth is free, a link starts with one buffer if each further one would take many descriptors."""
    depths = dict(graph.depths)
    for name in _forwards(graph):
        (output,), depth = graph.outputs(name), graph.depths[name, 0]
        if not depth.pinned and _cost_at(graph, output, depth.count) > _CHEAP:
            depths[name, 0] = Depth(graph.least_link_depth(name))
    return replace(graph, depths=depths)


def spread_patterns(graph: Graph) -> Graph:
    """Move a pattern that is still dear to a later link with one buffer, leaving a factor of its repeat behind."""
    pending = list(_forwards(graph))
    for name in pending:
        (output,), size = graph.outputs(name), graph.links[name].size
        if (factor := _repeat_to_keep(graph, output)) is None:
            continue
        repeat, once = graph.access(output).without_repeat()
        first, second = Access.whole(size).repeated(factor), once.repeated(repeat // factor)
        before = set(graph.links)
        graph = gather_objects(divide(graph, output, first, size, size, second, depth=1))
        pending += [other for other in _forwards(graph) if other not in before]
    return graph


def _repeat_to_keep(graph: Graph, output: End) -> int | None:
    """How often a link should send its buffer to a second one that takes over its pattern. None if that is no gain."""
    depth = graph.depths[output.ring].count
    if depth > LOCK_MAX or (cost := _cost_at(graph, output, depth)) <= _CHEAP:
        return None
    if depth > 1:
        gains = cost > CHANNEL_DESCRIPTORS or _cost_at(graph, output, 1) <= _CHEAP
        return 1 if gains else None
    repeat, _ = graph.access(output).without_repeat()
    factor = max(divisors(repeat, LOCK_MAX))
    if factor == 1 and repeat > 1:
        raise DesignError(
            f"repeat={repeat} has a prime factor over {LOCK_MAX}, the most that a lock can count",
            graph.links[output.owner].loc,
            hint="choose another count, or repeat on the host with view.broadcast_to()",
        )
    return factor if factor > 1 else None


def convert_layouts(graph: Graph) -> Graph:
    """Only a memory tile has the four dimensions that tiling takes. An end that cannot spare them gets a link."""
    graph = without_idle_layouts(graph)
    for end in list(graph.ends):
        if end.kind is CORE or not graph.fifos[end.fifo].layout:
            continue
        if end.kind is MEM and _cost(graph, end) <= max(_CHEAP, _cost(_alone(graph, end), end)):
            continue
        graph, _ = stage(graph, end)
    return graph
