"""The array, with what is placed on each tile and the wires that each stream takes."""

from collections import defaultdict
from collections.abc import Mapping
from types import SimpleNamespace as Row

from iron.device import switch
from iron.device.switch import OPPOSITE, STEPS, Port
from iron.device.tiles import CORE, MEM, ROWS, SHIM, Coord
from iron.ir.diagnostics import listed, plural
from iron.ir.physical import Hop, PhysicalDesign, Route
from iron.report.colours import fifo_colours
from iron.report.markup import markup
from iron.report.quantities import percent, shortened

_CELL = 142, 84
_GAP, _MARGIN, _LANE = 6, 6, 4
_FIRST_LANE = {"North": 94, "South": 119, "East": 45, "West": 61}
"""Where the wires that leave in each direction lie in a cell. Its labels take the top left."""
_CLASSES = {SHIM: "shim", MEM: "memory", CORE: "core"}
_NAME = 13

_Point = tuple[int, int]


def placement_svg(design: PhysicalDesign, busy: Mapping[str, float] | None = None) -> str:
    """`busy` is the estimated share of each core."""
    graph, colours = design.graph, fifo_colours(design.graph)
    owners = defaultdict(list)
    for name, tile in (*((name, core.tile) for name, core in design.cores.items()), *design.links.items()):
        owners[tile].append(name)
    used = set(design.tiles)
    columns = min(graph.device.columns, max([4, *(tile.col + 1 for tile in used)]))
    streamed = {name for route in design.routes for name in route.fifos}
    return markup(
        "placement.svg.j2",
        name=graph.name,
        device=graph.device.name,
        width=columns * _CELL[0] + 2 * _MARGIN - _GAP,
        height=ROWS * _CELL[1] + 2 * _MARGIN - _GAP,
        size=(_CELL[0] - _GAP, _CELL[1] - _GAP),
        tiles=[
            _tile(tile, owners[tile], tile in used, busy or {})
            for tile in (Coord(col, row) for col in range(columns) for row in range(ROWS))
        ],
        routes=[_route(route, colours[route.fifos[0]]) for route in design.routes],
        neighbours=[_neighbours(design, name, colours[name]) for name in graph.fifos if name not in streamed],
    )


def _corner(tile: Coord) -> _Point:
    return _MARGIN + tile.col * _CELL[0], _MARGIN + (ROWS - 1 - tile.row) * _CELL[1]


def _tile(tile: Coord, owners: list[str], used: bool, busy: Mapping[str, float]) -> Row:
    share = busy.get(owners[0]) if owners and tile.kind is CORE else None
    label = {SHIM: "shim", MEM: plural(len(owners), "link") if owners else "memory", CORE: "".join(owners)}[tile.kind]
    return Row(
        at=_corner(tile),
        kind=_CLASSES[tile.kind] if owners or (used and tile.kind is not CORE) else "free",
        coord=tile,
        label=shortened(label, _NAME),
        about=f"{tile.kind.name} {tile}" + (f": {listed(owners)}" if owners else ""),
        busy=None if share is None else Row(width=round(36 * share, 1), text=f"~{percent(share)}"),
    )


def _lane(port: Port) -> int:
    return _FIRST_LANE[port.bundle] + _LANE * port.number


def _wires(hop: Hop) -> list[Port]:
    """The masters that lead to another switch. South of a shim is its own DMA."""
    return [p for p in hop.masters if p.bundle in STEPS and switch.neighbour(hop.tile, p.bundle).row >= 0]


def _junction(hop: Hop) -> _Point:
    """Where a stream's wires meet in a tile: on the lane that it came by, if it can be."""
    arrives = hop.slave.bundle in STEPS and switch.neighbour(hop.tile, hop.slave.bundle).row >= 0
    wires = [Port(OPPOSITE[hop.slave.bundle], hop.slave.number)] if arrives else []
    wires += _wires(hop)
    x = next((_lane(port) for port in wires if port.bundle in ("North", "South")), 70 + 2 * _LANE * hop.slave.number)
    y = next((_lane(port) for port in wires if port.bundle in ("East", "West")), 30 + 6 * (x // _LANE % 2))
    if hop.tile.kind is MEM and len(wires) == 1:
        # Streams that end or begin here keep to their side, since two of them can have the same lane.
        y += 22 if (wires[0].bundle == "North") == arrives else -4
    left, top = _corner(hop.tile)
    return left + x, top + y


def _route(route: Route, colour: str) -> Row:
    points, path = {hop.tile: _junction(hop) for hop in route.hops}, []
    for hop in route.hops:
        (left, top), (x, y) = _corner(hop.tile), points[hop.tile]
        for port in _wires(hop):
            to_x, to_y = points[switch.neighbour(hop.tile, port.bundle)]
            vertical = port.bundle in ("North", "South")
            way = f"H{left + _lane(port)}V{to_y}H{to_x}" if vertical else f"V{top + _lane(port)}H{to_x}V{to_y}"
            path.append(f"M{x} {y}{way}")
    manner = ", as packets" if any(hop.arbiter is not None for hop in route.hops) else ""
    return Row(
        colour=colour,
        about=f"{listed(route.fifos)}{manner}: {route.source} to {', '.join(map(str, route.sinks))}",
        path="".join(path),
        source=points[route.source.tile],
        sinks=[points[sink.tile] for sink in route.sinks],
    )


def _neighbours(design: PhysicalDesign, fifo: str, colour: str) -> Row:
    """A FIFO between nearby cores that needs no stream. It crosses the edges at which they face each other."""
    producer, consumer = design.graph.producer(fifo), design.graph.consumers(fifo)[0]
    source, sink = (design.cores[end.owner].tile for end in (producer, consumer))
    first_lane = 3 if source < sink else 0
    shift = 7 * (first_lane + producer.port % 3)

    def facing(tile: Coord, other: Coord) -> _Point:
        left, top = _corner(tile)
        x = y = 36 + shift
        if tile.col != other.col:
            x = 130 if tile.col < other.col else 24
        if tile.row != other.row:
            y = 54 if tile.row > other.row else 1
        return left + x, top + y

    way = "cascade" if design.graph.fifos[fifo].via == "cascade" else "shared memory"
    return Row(colour=colour, about=f"{fifo!r}, by {way}", source=facing(source, sink), sink=facing(sink, source))
