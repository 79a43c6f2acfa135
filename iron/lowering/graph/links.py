"""Adding links to a graph, and changing them. `stage` and `divide` are what the other passes build on."""

from collections.abc import Sequence
from math import ceil, gcd, prod

from msgspec.structs import replace

from iron.device.tiles import CORE, MEM, SHIM
from iron.ir.access import Access, concatenated
from iron.ir.graph import DEFAULT_DEPTH, Depth, End, Fifo, Graph, Link, unique
from iron.lowering.fit.budget import Claim, over_budget

_FAN = 4
"""The parts that each link keeps in a tree of splits or joins: as many as there are wires down from a column."""


def stage(graph: Graph, end: End, depth: int = DEFAULT_DEPTH) -> tuple[Graph, str]:
    """Put a link between an end and its FIFO. The end moves to a new FIFO, whose name is returned."""
    old = graph.fifos[end.fifo]
    new = replace(old, name=unique(f"{old.name}.staged", graph.fifos), init=(), via=None, stands_for=old.origin)
    link = Link(link_name(graph, f"staging of {old.name}"), old.loc, (old.padded_size,), old.dtype)
    inner, outer = (new, old) if end.produces else (old, new)
    whole = Access.whole(link.size)
    ends = [replace(each, fifo=new.name) if each == end else each for each in graph.ends]
    ends += [link.end(inner.name, False, whole, loc=end.loc), link.end(outer.name, True, whole, loc=end.loc)]
    return _with_link(graph, link, new, ends, Depth(max(depth, len(inner.init)))), new.name


def divide(graph: Graph, output: End, first: Access, size: int, held: int, second: Access, depth: int) -> Graph:
    """Do the work of a link's output in two steps.

    The link now sends `first`, as objects of `size` elements. A new link holds `held` elements, and sends `second`.
    """
    old, before = graph.fifos[output.fifo], graph.links[output.owner]
    name = unique(f"{old.name}.staged", graph.fifos)
    fifo = Fifo(name, (size,), old.dtype, old.loc, stands_for=old.origin)
    link = Link(link_name(graph, before.name), before.loc, (held,), old.dtype, pad_word=before.pad_word)
    if held == before.size:
        link = replace(link, segment_words=before.segment_words)
    ends = [replace(end, fifo=name, access=first) if end == output else end for end in graph.ends]
    ends += [link.end(name, False, Access.whole(held)), link.end(old.name, True, second)]
    return _with_link(graph, link, fifo, ends, Depth(depth))


def link_name(graph: Graph, name: str) -> str:
    """A name for a new link, which no link and no core has."""
    return unique(name, graph.links.keys() | graph.cores.keys())


def _with_link(graph: Graph, link: Link, fifo: Fifo, ends: Sequence[End], depth: Depth) -> Graph:
    graph = replace(
        graph,
        fifos={**graph.fifos, fifo.name: fifo},
        links={**graph.links, link.name: link},
        ends=tuple(ends),
        depths={**graph.depths, (link.name, 0): depth},
    )
    return without_idle_layouts(graph)


def without_idle_layouts(graph: Graph) -> Graph:
    """A layout is the order in a core, so a FIFO that no core uses needs none."""
    on_cores = {end.fifo for end in graph.ends if end.kind is CORE}
    idle = {name: replace(f, layout=None) for name, f in graph.fifos.items() if f.layout and name not in on_cores}
    return replace(graph, fifos={**graph.fifos, **idle}) if idle else graph


# What the user wrote, as links that each move whole objects.


def is_constant(graph: Graph, fifo: Fifo) -> bool:
    """Whether a FIFO has initial objects and no producer, and only links consume it."""
    consumers = graph.consumers(fifo.name)
    return (
        bool(fifo.init and consumers) and not graph.producers(fifo.name) and all(end.kind is MEM for end in consumers)
    )


def hold_constants(graph: Graph) -> Graph:
    """Each constant FIFO becomes the contents of a link."""
    for name, fifo in list(graph.fifos.items()):
        consumers = graph.consumers(name)
        if not is_constant(graph, fifo):
            continue
        depth = Depth(len(fifo.init), pinned=True)
        if any(len(graph.inputs(end.owner)) > 1 for end in consumers):
            # A join's buffers also hold what changes, so the constant needs a link of its own.
            link = Link(link_name(graph, f"store of {name}"), fifo.loc, fifo.shape, fifo.dtype, contents=fifo.init)
            ends = [*graph.ends, link.end(name, True, Access.whole(fifo.size))]
            graph = _with_link(graph, link, replace(fifo, init=()), ends, depth)
            continue
        addresses = {end.owner: end.address for end in consumers if end.address is not None}
        ends = [replace(e, address=addresses.get(e.owner, e.address)) for e in graph.ends if e.fifo != name]
        graph = replace(
            graph,
            fifos={other: each for other, each in graph.fifos.items() if other != name},
            links={**graph.links, **{e.owner: replace(graph.links[e.owner], contents=fifo.init) for e in consumers}},
            ends=tuple(ends),
            depths={**graph.depths, **{end.ring: depth for end in consumers}},
        )
    return graph


def gather_objects(graph: Graph) -> Graph:
    """Where a link sends less than whole objects for each that it takes, have a buffer gather them."""
    for name in list(graph.links):
        output, inputs = graph.outputs(name)[0], graph.inputs(name)
        link, access, fifo = graph.links[name], graph.access(output), graph.fifos[output.fifo]
        if access.length % fifo.padded_size == 0:
            continue
        whole = Access.whole(fifo.size)
        unchanged = access == Access.whole(link.size) and inputs and not graph.fifos[inputs[0].fifo].init
        if unchanged and fifo.size % link.size == 0:
            ends = tuple(replace(end, access=whole) if end.owner == name else end for end in graph.ends)
            graph = replace(graph, links={**graph.links, name: replace(link, shape=fifo.shape)}, ends=ends)
        else:
            graph = divide(graph, output, access, gcd(access.length, fifo.size), fifo.size, whole, DEFAULT_DEPTH)
    return graph


def fuse_gathers(graph: Graph) -> Graph:
    """Where one link gathers a large object only for another to send on, the second gathers it itself."""
    for name in list(graph.links):
        if not _only_feeds_a_link(graph, name):
            continue
        (source,), (output,) = graph.inputs(name), graph.outputs(name)
        (second,) = graph.consumers(output.fifo)
        ends = [replace(e, owner=second.owner) if e == source else e for e in graph.ends if e.fifo != output.fifo]
        graph = replace(
            graph,
            fifos={other: fifo for other, fifo in graph.fifos.items() if other != output.fifo},
            links={other: link for other, link in graph.links.items() if other != name},
            ends=tuple(ends),
            depths={ring: depth for ring, depth in graph.depths.items() if ring != source.ring},
        )
    return graph


def _only_feeds_a_link(graph: Graph, name: str) -> bool:
    """Whether a link does nothing but gather, between one FIFO and a forward, and the user has pinned none of that."""
    inputs, output, link = graph.inputs(name), graph.outputs(name)[0], graph.links[name]
    if len(inputs) != 1 or graph.objects_per_buffer(inputs[0]) == 1 or graph.access(output) != Access.whole(link.size):
        return False
    second, *others = graph.consumers(output.fifo)
    if others or len(graph.consumers(inputs[0].fifo)) > 1 or second.kind is not MEM:
        return False
    pins = [link.tile, *(pin for end in (inputs[0], output, second) for pin in (end.channel, end.address))]
    return (
        graph.part_count(second.owner) == graph.objects_per_buffer(second) == graph.objects_per_buffer(output) == 1
        and all(pin is None for pin in pins)
        and not (graph.depths[output.ring].pinned or graph.depths[second.ring].pinned)
    )


def isolate_host(graph: Graph) -> Graph:
    """A drain gets a FIFO of its own, if the host also fills it, cores read it too, or it starts full."""
    drains = []
    for end in graph.ends:
        if end.kind is SHIM and not end.produces:
            shared = len(graph.consumers(end.fifo)) > 1
            if shared or graph.producer(end.fifo).kind is SHIM or graph.fifos[end.fifo].init:
                drains.append(end)
    _check_link_count(graph, drains)
    for end in drains:
        graph, _ = stage(graph, end)
    return graph


def _check_link_count(graph: Graph, drains: Sequence[End]) -> None:
    """Every end of a link takes a descriptor, whatever shares its channel. This keeps the later searches small."""
    claims = [Claim(f"the {name}", len(graph.ends_of(name)), link.loc) for name, link in graph.links.items()]
    claims += [Claim(f"the way of {end.fifo!r} to the host", 2, end.loc) for end in drains]
    if sum(claim.amount for claim in claims) > (capacity := MEM.bds * graph.device.columns):
        who, hint = f"on {graph.device.name}, the design", "send more of the data through each FIFO, and use fewer"
        raise over_budget(who, "memory-tile buffer descriptors", claims, capacity, claims[-1].loc, hint)


def narrow_fans(graph: Graph) -> Graph:
    """A split or join with more parts than a memory tile has channels becomes a tree.

    Each link keeps a column's worth of the parts and hands the rest to two more, so that one for each column is enough.
    """
    pending = list(graph.links)
    for name in pending:
        if len(parts := graph.part_ends(name)) <= MEM.channels:
            continue
        before, middle = set(graph.links), _FAN + _FAN * ceil((len(parts) - _FAN) / (2 * _FAN))
        groups = [*([part] for part in parts[:_FAN]), *filter(None, (parts[_FAN:middle], parts[middle:]))]
        axis = graph.links[name].axis
        shapes = [concatenated([graph.fifos[end.fifo].shape for end in group], axis) for group in groups]
        for port, (group, box) in enumerate(zip(groups, Access.boxes(shapes, axis), strict=True)):
            graph = _group_parts(graph, group, port, box)
        pending += [other for other in graph.links if other not in before]
    return graph


def _group_parts(graph: Graph, parts: Sequence[End], port: int, box: Access) -> Graph:
    """Move some parts to a link of their own, which becomes one part of the link that they had."""
    first, parent = parts[0], graph.links[parts[0].owner]
    if len(parts) == 1:
        return replace(graph, ends=tuple(replace(end, port=port) if end == first else end for end in graph.ends))
    shapes = [graph.fifos[end.fifo].shape for end in parts]
    shape = concatenated(shapes, parent.axis)
    group = Fifo(unique(f"{first.fifo}.group", graph.fifos), shape, parent.dtype, first.loc)
    link = Link(link_name(graph, parent.name), first.loc, shape, parent.dtype, parent.axis)
    moved = {
        end: replace(end, owner=link.name, port=number, access=access)
        for number, (end, access) in enumerate(zip(parts, Access.boxes(shapes, parent.axis), strict=True))
    }
    ends = [moved.get(end, end) for end in graph.ends]
    ends.append(parent.end(group.name, first.produces, box, port))
    ends.append(link.end(group.name, not first.produces, Access.whole(prod(shape))))
    depth = DEFAULT_DEPTH if parent.contents else graph.depths[first.ring].count
    return _with_link(graph, link, group, ends, Depth(depth))
