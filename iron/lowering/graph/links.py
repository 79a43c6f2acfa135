"""Adding and reshaping links, until a memory tile's DMA can do what each one asks."""

from collections.abc import Sequence

from msgspec.structs import replace

from iron.device.tiles import CORE, LOCK_MAX, MEM, SHIM
from iron.ir.diagnostics import DesignError
from iron.ir.graph import DEFAULT_DEPTH, Depth, End, Fifo, Graph, Link, unique
from iron.lowering.fit.budget import Claim, over_budget

_FAN = 4
_CHEAP_REPEAT = 12
"""A ring of several buffers needs a descriptor for every copy of an object; a single buffer needs one."""


def stage(graph: Graph, end: End, depth: int = DEFAULT_DEPTH, repeat: int = 1) -> tuple[Graph, str]:
    """Put a link between an end and its FIFO. The end moves to a new FIFO, whose name is returned."""
    old = graph.fifos[end.fifo]
    new = replace(old, name=unique(f"{old.name}.staged", graph.fifos), init=(), via=None, stands_for=old.origin)
    link = Link(unique(f"staging of {old.name}", graph.links.keys() | graph.cores.keys()), old.loc, repeat)
    inner, outer = (new, old) if end.produces else (old, new)
    ends = [replace(each, fifo=new.name) if each == end else each for each in graph.ends]
    ends += [End(inner.name, False, MEM, link.name, 0, end.loc), End(outer.name, True, MEM, link.name, 0, end.loc)]
    return _with_link(graph, link, new, ends, max(depth, len(inner.init))), new.name


def _with_link(graph: Graph, link: Link, fifo: Fifo, ends: list[End], depth: int) -> Graph:
    on_cores = {end.fifo for end in ends if end.kind is CORE}
    fifos = {**graph.fifos, fifo.name: fifo}
    return replace(
        graph,
        fifos={name: f if name in on_cores or not f.layout else replace(f, layout=None) for name, f in fifos.items()},
        links={**graph.links, link.name: link},
        ends=tuple(ends),
        depths={**graph.depths, (link.name, 0): Depth(depth)},
    )


def isolate_host(graph: Graph) -> Graph:
    """A drain gets a FIFO of its own, if the host also fills it, cores read it too, or it starts full."""
    drains = [
        end
        for end in graph.ends
        if end.kind is SHIM and not end.produces
        if graph.producer(end.fifo).kind is SHIM or graph.fifos[end.fifo].init or len(graph.consumers(end.fifo)) > 1
    ]
    _check_link_count(graph, drains)
    for end in drains:
        graph, _ = stage(graph, end)
    return graph


def _check_link_count(graph: Graph, drains: Sequence[End]) -> None:
    """Every end of a link takes a descriptor, whatever shares its channel. The rest of lowering is not for more."""
    claims = [Claim(f"the {name}", len(graph.ends_of(name)), link.loc) for name, link in graph.links.items()]
    claims += [Claim(f"the way of {end.fifo!r} to the host", 2, end.loc) for end in drains]
    if sum(claim.amount for claim in claims) > (capacity := MEM.bds * graph.device.columns):
        who, hint = f"on {graph.device.name}, the design", "send more of the data through each FIFO, and use fewer"
        raise over_budget(who, "memory-tile buffer descriptors", claims, capacity, claims[-1].loc, hint)


def convert_layouts(graph: Graph) -> Graph:
    """Only a memory tile has the four dimensions that tiling takes, and then none to spare."""
    on_cores = {end.fifo for end in graph.ends if end.kind is CORE}
    graph = replace(graph, fifos={n: f if n in on_cores else replace(f, layout=None) for n, f in graph.fifos.items()})
    for end in list(graph.ends):
        fifo = graph.fifos[end.fifo]
        if not fifo.layout or end.kind is CORE:
            continue
        if end.kind is MEM:
            link, block_row = graph.links[end.owner], fifo.layout.rows * fifo.shape[-1] * fifo.words // fifo.size
            busy = end.produces and (link.pad or link.axes)
            if not busy and all(words % block_row == 0 for _, words in graph.parts_at(end)):
                continue
        graph, _ = stage(graph, end)
    return graph


def narrow_fans(graph: Graph) -> Graph:
    """A split or join with more parts than a memory tile has channels becomes a tree."""
    for name in list(graph.links):
        while len(parts := max(graph.inputs(name), graph.outputs(name), key=len)) > MEM.channels:
            for port, first in enumerate(range(0, len(parts), _FAN)):
                graph = _group_parts(graph, parts[first : first + _FAN], port)
    return graph


def _group_parts(graph: Graph, parts: list[End], port: int) -> Graph:
    first, fifos = parts[0], [graph.fifos[end.fifo] for end in parts]
    if len(parts) == 1:
        return replace(graph, ends=tuple(replace(end, port=port) if end == first else end for end in graph.ends))
    shape = (sum(fifo.shape[0] for fifo in fifos), *fifos[0].shape[1:])
    group = Fifo(unique(f"{fifos[0].name}.group", graph.fifos), shape, fifos[0].dtype, first.loc)
    link = Link(unique(first.owner, graph.links), first.loc)
    ends = [replace(end, owner=link.name, port=parts.index(end)) if end in parts else end for end in graph.ends]
    ends += [End(group.name, first.produces, MEM, first.owner, port, first.loc)]
    ends += [End(group.name, not first.produces, MEM, link.name, 0, first.loc)]
    return _with_link(graph, link, group, ends, graph.depths[first.ring].count)


def lighten_repeats(graph: Graph) -> Graph:
    """Where the depth is free, a link that repeats many times starts with one buffer."""
    light = {
        (name, 0): Depth(max(1, len(graph.fifos[graph.inputs(name)[0].fifo].init)))
        for name, link in graph.links.items()
        if link.repeat > _CHEAP_REPEAT and not graph.depths[name, 0].pinned
    }
    return replace(graph, depths={**graph.depths, **light})


def spread_repeats(graph: Graph) -> Graph:
    """Move repeats that a link's locks cannot count to single-buffer links after it."""
    for name, link in list(graph.links.items()):
        depth = graph.depths[name, 0].count
        if link.repeat == 1 or (depth * link.repeat <= LOCK_MAX and (depth == 1 or link.repeat <= _CHEAP_REPEAT)):
            continue
        factors = _factors(link)
        kept = factors.pop() if depth == 1 else 1
        graph = replace(graph, links={**graph.links, name: replace(link, repeat=kept)})
        for factor in factors:
            graph, _ = stage(graph, graph.outputs(name)[0], depth=1, repeat=factor)
    return graph


def _factors(link: Link) -> list[int]:
    factors, rest = [], link.repeat
    while rest > 1:
        factors.append(next(f for f in range(LOCK_MAX, 0, -1) if rest % f == 0))
        if factors[-1] == 1:
            raise DesignError(
                f"repeat={link.repeat} has a prime factor over {LOCK_MAX}, the most that a lock can count",
                link.loc,
                hint="choose another count, or repeat on the host with view.broadcast_to()",
            )
        rest //= factors[-1]
    return factors
