"""Routing streams through the switches, by negotiating for congested wires (PathFinder)."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from iron.device import switch
from iron.device.switch import OPPOSITE, STEPS, Port
from iron.device.tiles import MEM, ROWS, SHIM, Channel, Coord, Device
from iron.ir.connection import Connection, Terminal
from iron.ir.diagnostics import FitError, listed
from iron.ir.physical import Hop, Route

Wire = tuple[Coord, str]
"""The bundle of wires that leaves a tile in one direction."""
Tree = dict[Coord, Wire | None]
"""The wire by which a stream comes to each tile."""

_ROUNDS = 40
_TOKEN_ARBITER = switch.ARBITERS - 1


@cache
def _exits(device: Device) -> dict[Coord, list[tuple[Wire, Coord, int]]]:
    tiles = [Coord(col, row) for col in range(device.columns) for row in range(ROWS)]
    return {
        tile: [
            ((tile, bundle), other, switch.wires(tile.kind, bundle))
            for bundle in STEPS
            if device.has(other := switch.neighbour(tile, bundle)) and switch.wires(tile.kind, bundle)
        ]
        for tile in tiles
    }


def route(device: Device, connections: Sequence[Connection], channels: Mapping[Terminal, Channel]) -> tuple[Route, ...]:
    trees = _negotiate(device, connections, channels)
    numbers = _number_wires(trees)
    arbiters: Counter[Coord] = Counter()
    return tuple(_route(c, tree, channels, numbers[c], arbiters) for c, tree in trees.items())


def token_hop(shim: Coord) -> Hop:
    """The way from a shim's DMA to the command processor, for task-completion tokens."""
    return Hop(shim, switch.TOKEN_SLAVE, (switch.TOKEN_MASTER,), _TOKEN_ARBITER, ((switch.TOKEN_PACKET_ID,),))


def _negotiate(
    device: Device, connections: Sequence[Connection], channels: Mapping[Terminal, Channel]
) -> dict[Connection, Tree]:
    exits = _exits(device)
    capacity = {wire: count for wires in exits.values() for wire, _, count in wires}
    used, history = dict.fromkeys(capacity, 0), dict.fromkeys(capacity, 0.0)
    trees: dict[Connection, Tree] = {connection: {} for connection in connections}

    def extend(tree: Tree, goal: Coord, pressure: float) -> None:
        """A* from everything that the stream already reaches."""
        frontier = [(float(abs(goal.col - t.col) + abs(goal.row - t.row)), -0.0, t, tree[t]) for t in tree]
        heapq.heapify(frontier)
        came: Tree = {}
        while goal not in came:
            _, spent, tile, by = heapq.heappop(frontier)
            if tile not in came:
                came[tile] = by
                for wire, other, count in exits[tile]:
                    if other not in came and other not in tree:
                        cost = 1 + history[wire] + pressure * max(0, used[wire] + 1 - count) - spent
                        heapq.heappush(
                            frontier, (cost + abs(goal.col - other.col) + abs(goal.row - other.row), -cost, other, wire)
                        )
        while goal not in tree and (last := came[goal]):
            tree[goal], goal = last, last[0]
            used[last] += 1

    pending = list(connections)
    for attempt in range(_ROUNDS):
        for connection in pending:
            for wire in filter(None, trees[connection].values()):
                used[wire] -= 1
            source = channels[connection.source].tile
            tree = trees[connection] = {source: None}
            for goal in sorted(
                (channels[s].tile for s in connection.sinks), key=lambda t: (abs(t.col - source.col), t.row)
            ):
                extend(tree, goal, 4.0 + 2 * attempt)
        full = [wire for wire in used if used[wire] > capacity[wire]]
        if not full:
            return trees
        for wire in full:
            history[wire] += 1 + attempt / 4
        pending = [c for c in connections if attempt % 4 == 3 or not set(full).isdisjoint(trees[c].values())]
    wire = max(full, key=lambda wire: (used[wire] - capacity[wire], -wire[0].row))
    users = [connection for connection, tree in trees.items() if wire in tree.values()]
    raise FitError(
        f"{len(users)} streams must cross from tile {wire[0]} to {switch.neighbour(*wire)}, a link that carries "
        f"{capacity[wire]}: FIFOs {listed(name for connection in users for name in connection.fifos)}",
        users[0].source.order[0].loc,
        hint="use a device with more columns, so that some can go round; free pinned tiles; or merge FIFOs",
    )


def _number_wires(trees: Mapping[Connection, Tree]) -> dict[Connection, dict[Wire, int]]:
    """A stream keeps its number through a memory tile, so those that pass one are numbered first."""
    users: dict[Wire, list[tuple[bool, int, Connection]]] = defaultdict(list)
    for order, (connection, tree) in enumerate(trees.items()):
        wires = {wire for wire in tree.values() if wire}
        for wire in wires:
            tile, bundle = wire
            beyond = switch.neighbour(tile, bundle)
            passes = tree[tile] is not None if tile.kind is MEM else beyond.kind is MEM and (beyond, bundle) in wires
            users[wire].append((not passes, order, connection))
    numbers: dict[Connection, dict[Wire, int]] = defaultdict(dict)
    for wire, streams in users.items():
        for number, (_, _, connection) in enumerate(sorted(streams)):
            numbers[connection][wire] = number
    return numbers


def _route(
    connection: Connection,
    tree: Tree,
    channels: Mapping[Terminal, Channel],
    numbers: Mapping[Wire, int],
    arbiters: Counter[Coord],
) -> Route:
    """A packet connection has one sender and arbiters of its own, so its packets cannot block others."""
    source, fifos = channels[connection.source], connection.fifos
    masters: dict[Coord, dict[Port, set[int]]] = defaultdict(lambda: defaultdict(set))
    for sink in connection.sinks:
        tile, port, packet = channels[sink].tile, switch.dma_port(channels[sink]), fifos.index(sink.fifos[0])
        masters[tile][port].add(packet)
        while wire := tree[tile]:
            tile = wire[0]
            masters[tile][Port(wire[1], numbers[wire])].add(packet)
    hops = []
    for tile, wire in tree.items():
        slave = Port(OPPOSITE[wire[1]], numbers[wire]) if wire else switch.dma_port(source)
        ports = tuple(sorted(masters[tile]))
        if not all(switch.can_connect(tile.kind, slave, port) for port in ports):
            message = f"{listed(fifos)} would come back to two channels of the {tile.kind.name} that sends it"
            raise FitError(message, connection.source.order[0].loc, hint="pin the links to different tiles")
        if not connection.bundle.packets:
            hops.append(Hop(tile, slave, ports))
            continue
        if arbiters[tile] == _TOKEN_ARBITER:
            message = f"{_TOKEN_ARBITER} packet streams cross tile {tile}, leaving no arbiter for {listed(fifos)}"
            raise FitError(message, connection.source.order[0].loc, hint="use via='packet' on fewer FIFOs")
        last = tuple(p for p in ports if p.bundle == ("South" if tile.kind is SHIM else "DMA"))
        hops.append(
            Hop(tile, slave, ports, arbiters[tile], tuple(tuple(sorted(masters[tile][p])) for p in ports), last)
        )
        arbiters[tile] += 1
    return Route(tuple(fifos), source, tuple(channels[sink] for sink in connection.sinks), tuple(hops))
