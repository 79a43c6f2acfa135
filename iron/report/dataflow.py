"""The design graph, drawn in layers from its inputs to its outputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, count, pairwise
from statistics import fmean
from types import SimpleNamespace as Row
from typing import NamedTuple

from msgspec import Struct, field

from iron.device.tiles import SHIM
from iron.ir.graph import End, Graph
from iron.report.colours import GREY, fifo_colours, host_ends, tensor_colour
from iron.report.markup import markup
from iron.report.quantities import shortened

_HEIGHT, _PITCH, _LETTER, _MARGIN = 20, 28, 6.6, 16
_LINE, _NAME = 11, 24
_LABELLED = 24
"""With more FIFOs than this, their names show only under the pointer."""
_SWEEPS = 3


class _Node(Struct, eq=False):
    kind: str
    """A "bend" only carries an edge across a layer."""
    label: str = ""
    about: str = ""
    colour: str = GREY
    layer: int = 0
    x: float = 0
    y: float = 0
    width: float = 0
    before: list["_Node"] = field(default_factory=list)
    after: list["_Node"] = field(default_factory=list)


class _Edge(NamedTuple):
    fifo: str
    source: _Node
    sink: _Node


def dataflow_svg(graph: Graph) -> str:
    """Tensors, links and cores as boxes, and FIFOs as arrows between them."""
    nodes, edges = _nodes_and_edges(graph)
    _assign_layers(nodes, edges)
    ways = [_through_layers(edge, nodes) for edge in edges]
    labelled = len(graph.fifos) <= _LABELLED
    longest_name = min(max(map(len, graph.fifos), default=0), _NAME)
    gap = max(70, 40 + _LETTER * longest_name) if labelled else 130
    width, height = _place(nodes, gap)
    colours, paths = fifo_colours(graph), defaultdict(list)
    for edge, way in zip(edges, ways, strict=True):
        paths[edge.fifo].append(way)
    taken: list[tuple[float, float]] = []
    has_back_edge = any(edge.sink.layer <= edge.source.layer for edge in edges)
    return markup(
        "dataflow.svg.j2",
        name=graph.name,
        width=width + _MARGIN,
        height=height + _PITCH if has_back_edge else height,
        node_height=_HEIGHT,
        nodes=[node for node in nodes if node.kind != "bend"],
        fifos=[
            Row(
                label=shortened(name, _NAME) if labelled else "",
                about=_about(graph, name),
                colour=colours[name],
                paths=[_path(way, height) for way in ways],
                at=_label_place(ways[0], height, taken) if labelled else None,
            )
            for name, ways in paths.items()
        ],
    )


def _about(graph: Graph, name: str) -> str:
    fifo, ends = graph.fifos[name], graph.ends_on(name)
    depths = sorted({graph.depths[end.ring].count for end in ends if end.ring in graph.depths})
    facts = [f"FIFO {name!r}: {fifo.dtype} {fifo.shape}"]
    if depths:
        facts.append(f"depth {' and '.join(map(str, depths))}")
    if fifo.via:
        facts.append(f"by {fifo.via}")
    return ", ".join(facts)


def _nodes_and_edges(graph: Graph) -> tuple[list[_Node], list[_Edge]]:
    """A tensor that is both read and written appears twice."""
    tensors: dict[tuple[int, bool], _Node] = {}
    at_host = defaultdict(list)
    for end, number in host_ends(graph):
        tensor = graph.tensors[number]
        about = f"{tensor.role} {tensor.name!r}: {tensor.dtype} {tensor.shape}"
        node = _Node("tensor", tensor.name, about, tensor_colour(number))
        at_host[end].append(tensors.setdefault((number, end.produces), node))
    owners = {name: _Node("core", name, f"core {name!r}") for name in graph.cores}
    owners |= {name: _Node("link", name.split()[0], f"the {name}") for name in graph.links}

    def nodes_at(ends: Sequence[End]) -> list[_Node]:
        return [node for end in ends for node in (at_host[end] if end.kind is SHIM else [owners[end.owner]])]

    edges = [
        _Edge(name, source, sink)
        for name in graph.fifos
        for source in nodes_at(graph.producers(name))
        for sink in nodes_at(graph.consumers(name))
    ]
    return [*tensors.values(), *owners.values()], edges


def _assign_layers(nodes: Sequence[_Node], edges: Sequence[_Edge]) -> None:
    """By the longest path, leaving out the edges that close a cycle."""
    following = defaultdict(list)
    for edge in edges:
        following[edge.source].append(edge.sink)
    seen, finished = set[_Node](), list[_Node]()

    def visit(node: _Node) -> None:
        if node not in seen:
            seen.add(node)
            for other in following[node]:
                visit(other)
            finished.append(node)

    for node in nodes:
        visit(node)
    rank = {node: i for i, node in enumerate(finished)}
    for node in reversed(finished):
        for other in (other for other in following[node] if rank[other] < rank[node]):
            other.layer = max(other.layer, node.layer + 1)
    # What feeds only later layers moves up to them, which shortens its edges.
    for node in finished:
        if later := [other.layer for other in following[node] if rank[other] < rank[node]]:
            node.layer = min(later) - 1


def _through_layers(edge: _Edge, nodes: list[_Node]) -> list[_Node]:
    bends = [_Node("bend", layer=layer) for layer in range(edge.source.layer + 1, edge.sink.layer)]
    nodes += bends
    way = [edge.source, *bends, edge.sink]
    for source, sink in pairwise(way if edge.sink.layer > edge.source.layer else ()):
        source.after.append(sink)
        sink.before.append(source)
    return way


def _place(nodes: Sequence[_Node], gap: float) -> tuple[float, float]:
    """Order each layer by where its neighbours are, and spread it over the whole height."""
    layers: list[list[_Node]] = [[] for _ in range(1 + max((node.layer for node in nodes), default=0))]
    for node in nodes:
        node.label = shortened(node.label, _NAME)
        layers[node.layer].append(node)
    height = _MARGIN + max(sum(_room(layer)) for layer in layers)
    for sweep in range(2 * _SWEEPS):
        backwards = sweep % 2 == 1
        for layer in reversed(layers) if backwards else layers:
            # The first sweep only gives every node a height.
            if sweep > 0:
                layer.sort(key=partial(_barycentre, backwards=backwards))
            room = _room(layer)
            for node, own, end in zip(layer, room, accumulate(room), strict=True):
                node.y = round(_MARGIN / 2 + (end - own / 2) * (height - _MARGIN) / sum(room))
    x = float(_MARGIN)
    for layer in layers:
        width = round(max((20 + _LETTER * len(node.label) for node in layer), default=0))
        for node in layer:
            node.x, node.width = round(x), width
        x += width + gap
    return round(x - gap + _MARGIN), height


def _barycentre(node: _Node, backwards: bool) -> float:
    neighbours = node.after if backwards else node.after + node.before
    return fmean(other.y for other in neighbours) if neighbours else node.y


def _room(layer: Sequence[_Node]) -> list[int]:
    return [_PITCH // 2 if node.kind == "bend" else _PITCH for node in layer]


def _path(way: Sequence[_Node], bottom: float) -> str:
    return " ".join(_segments(way, bottom))


def _segments(way: Sequence[_Node], bottom: float) -> Iterator[str]:
    yield f"M{way[0].x + way[0].width} {way[0].y}"
    for source, sink in pairwise(way):
        start, end = source.x + source.width, sink.x - 6
        if sink.layer > source.layer:
            yield f"C{(start + end) / 2:g} {source.y} {(start + end) / 2:g} {sink.y} {end} {sink.y}"
        else:
            yield f"h12 V{bottom + 6} H{end - 8} V{sink.y} H{end}"
        yield f"h{sink.width + 6}" if sink.kind == "bend" else "h5 m-5 -3 l5 3 l-5 3"


def _label_place(way: Sequence[_Node], bottom: float, taken: list[tuple[float, float]]) -> tuple[float, float]:
    """Above the last stretch of an edge, or as near to that as other labels allow."""
    source, sink = way[-2:]
    x = (source.x + source.width + sink.x) / 2
    wanted = (source.y + sink.y) / 2 - 5 if sink.layer > source.layer else bottom + 2
    heights = (wanted + step * sign for step in count() for sign in (-1, 1))
    y = next(y for y in heights if y >= _LINE and all(x != x2 or abs(y - y2) >= _LINE for x2, y2 in taken))
    taken.append((x, y))
    return x, y
