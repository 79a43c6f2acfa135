"""Routing streams through the switches, by negotiating for congested wires (PathFinder).

Every connection takes its cheapest tree. Whatever is then overused gets dearer, and its users choose again. The
things that can be overused are the wires between two tiles, and the arbiters of a switch.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from iron.device import switch
from iron.device.switch import OPPOSITE, STEPS, Port
from iron.device.tiles import MEM, ROWS, SHIM, Channel, Coord, Device
from iron.ir.connection import Connection, Terminal
from iron.ir.diagnostics import FitError, listed
from iron.ir.physical import Hop, Route
from iron.lowering.effort import Effort


class Wires(NamedTuple):
    """The bundle of wires that leaves a tile in one direction."""

    tile: Coord
    direction: str


class Arbiters(NamedTuple):
    """Those of one switch. A packet connection takes one of its own, so that its packets cannot block others."""

    tile: Coord


Resource = Wires | Arbiters
Tree = dict[Coord, Wires | None]
"""The wires by which a stream comes to each tile. Its source has none."""

_ROUNDS = 40
_LEAST_ROUNDS = 6
"""These are tried even when the effort has run out."""
_EVERYONE = 4
"""In every round of this number, connections that overuse nothing choose again too, to make way."""
_TOKEN_ARBITER = switch.ARBITERS - 1


def route(
    device: Device, connections: Sequence[Connection], channels: Mapping[Terminal, Channel], effort: Effort
) -> tuple[Route, ...]:
    """The way of each connection from its sending channel to its receiving ones."""
    trees = _Negotiation(device, channels, effort).run(connections)
    numbers = _number_wires(trees)
    arbiters: Counter[Coord] = Counter()
    return tuple(_route(c, tree, channels, numbers[c], arbiters) for c, tree in trees.items())


def token_hop(shim: Coord) -> Hop:
    """The way from a shim's DMA to the command processor, for task-completion tokens."""
    return Hop(shim, switch.TOKEN_SLAVE, (switch.TOKEN_MASTER,), _TOKEN_ARBITER, ((switch.TOKEN_PACKET_ID,),))


@cache
def _exits(device: Device) -> dict[Coord, list[tuple[Wires, Coord]]]:
    """For each tile, the wires that leave it and the tile that they reach."""
    exits = defaultdict(list)
    for tile in (Coord(col, row) for col in range(device.columns) for row in range(ROWS)):
        for direction in STEPS:
            other = switch.neighbour(tile, direction)
            if device.has(other) and switch.wires(tile.kind, direction):
                exits[tile].append((Wires(tile, direction), other))
    return dict(exits)


def _distance(a: Coord, b: Coord) -> int:
    return abs(a.col - b.col) + abs(a.row - b.row)


class _Negotiation:
    def __init__(self, device: Device, channels: Mapping[Terminal, Channel], effort: Effort) -> None:
        self.exits, self.channels, self.effort = _exits(device), channels, effort
        self.capacity: dict[Resource, int] = {}
        for tile, exits in self.exits.items():
            self.capacity |= {wires: switch.wires(tile.kind, wires.direction) for wires, _ in exits}
            self.capacity[Arbiters(tile)] = _TOKEN_ARBITER
        self.used = dict.fromkeys(self.capacity, 0)
        self.history = dict.fromkeys(self.capacity, 0.0)
        """What overuse in earlier rounds has added to each price."""
        self.penalty = 0.0
        """The price of each user too many."""
        self.trees: dict[Connection, Tree] = {}
        self.held: dict[Connection, list[Resource]] = defaultdict(list)

    def run(self, connections: Sequence[Connection]) -> dict[Connection, Tree]:
        pending = connections
        for done in range(_ROUNDS):
            self.penalty = 4.0 + 2 * done
            for connection in pending:
                self._reroute(connection)
            overused = [resource for resource, users in self.used.items() if users > self.capacity[resource]]
            if not overused:
                return self.trees
            if done >= _LEAST_ROUNDS and self.effort.exhausted:
                break
            for resource in overused:
                self.history[resource] += 1 + done / 4
            pending = connections
            if (done + 1) % _EVERYONE:
                pending = [c for c in connections if not set(overused).isdisjoint(self.held[c])]
        raise self._refusal(max(overused, key=lambda r: (self.used[r] - self.capacity[r], -r.tile.row)))

    def _reroute(self, connection: Connection) -> None:
        for resource in self.held[connection]:
            self.used[resource] -= 1
        source = self.channels[connection.source].tile
        goals = [self.channels[sink].tile for sink in connection.sinks]
        tree: Tree = {source: None}
        for goal in sorted(goals, key=lambda tile: (abs(tile.col - source.col), tile.row)):
            self._extend(tree, goal, connection.bundle.packets)
        held: list[Resource] = [wires for wires in tree.values() if wires]
        if connection.bundle.packets:
            held += map(Arbiters, tree)
        for resource in held:
            self.used[resource] += 1
        self.trees[connection], self.held[connection] = tree, held

    def _price(self, resource: Resource) -> float:
        return self.history[resource] + self.penalty * max(0, self.used[resource] + 1 - self.capacity[resource])

    def _extend(self, tree: Tree, goal: Coord, packets: bool) -> None:
        """Add the cheapest way to a goal, by A* from everything that the tree already reaches."""
        # Entries are (estimated total, negated cost so far, tile, last wires): ties go to the way that is furthest on.
        frontier = [(float(_distance(tile, goal)), -0.0, tile, wires) for tile, wires in tree.items()]
        heapq.heapify(frontier)
        came: Tree = {}
        while goal not in came:
            _, negated_cost, tile, by = heapq.heappop(frontier)
            if tile in came:
                continue
            came[tile] = by
            for wires, other in self.exits[tile]:
                if other not in came and other not in tree:
                    cost = 1 + self._price(wires) - negated_cost
                    if packets:
                        cost += self._price(Arbiters(other))
                    heapq.heappush(frontier, (cost + _distance(other, goal), -cost, other, wires))
        self.effort.spend(len(came) / 10)
        while goal not in tree and (last := came[goal]):
            tree[goal] = last
            goal = last.tile

    def _refusal(self, resource: Resource) -> FitError:
        users = [connection for connection, held in self.held.items() if resource in held]
        fifos = listed(name for connection in users for name in connection.fifos)
        at, most = users[0].source.order[0].loc, self.capacity[resource]
        if isinstance(resource, Arbiters):
            message = f"{len(users)} packet streams must cross tile {resource.tile}, which has arbiters for {most}"
            return FitError(f"{message}: FIFOs {fifos}", at, hint="use via='packet' on fewer FIFOs")
        return FitError(
            f"{len(users)} streams must cross from tile {resource.tile} to {switch.neighbour(*resource)}, "
            f"a link that carries {most}: FIFOs {fifos}",
            at,
            hint="use a device with more columns, so that some can go round; free pinned tiles; or merge FIFOs",
        )


def _number_wires(trees: Mapping[Connection, Tree]) -> dict[Connection, dict[Wires, int]]:
    """Which wire of each bundle a connection has.

    A stream keeps its number through a memory tile, so those that pass one are numbered first.
    """
    passing: dict[Wires, list[Connection]] = defaultdict(list)
    others: dict[Wires, list[Connection]] = defaultdict(list)
    for connection, tree in trees.items():
        own = {wires for wires in tree.values() if wires}
        for wires in own:
            if wires.tile.kind is MEM:
                passes = tree[wires.tile] is not None
            else:
                beyond = switch.neighbour(*wires)
                passes = beyond.kind is MEM and Wires(beyond, wires.direction) in own
            (passing if passes else others)[wires].append(connection)
    numbers: dict[Connection, dict[Wires, int]] = defaultdict(dict)
    for wires in passing.keys() | others.keys():
        for number, connection in enumerate(passing[wires] + others[wires]):
            numbers[connection][wires] = number
    return numbers


def _route(
    connection: Connection,
    tree: Tree,
    channels: Mapping[Terminal, Channel],
    numbers: Mapping[Wires, int],
    arbiters: Counter[Coord],
) -> Route:
    """The switch settings along a tree. `arbiters` counts those that each switch has given out."""
    source, fifos = channels[connection.source], connection.fifos
    packets: dict[Coord, dict[Port, set[int]]] = defaultdict(lambda: defaultdict(set))
    for sink in connection.sinks:
        tile, packet = channels[sink].tile, fifos.index(sink.fifos[0])
        packets[tile][switch.dma_port(channels[sink])].add(packet)
        while wires := tree[tile]:
            tile = wires.tile
            packets[tile][Port(wires.direction, numbers[wires])].add(packet)
    hops = []
    for tile, wires in tree.items():
        slave = Port(OPPOSITE[wires.direction], numbers[wires]) if wires else switch.dma_port(source)
        masters = tuple(sorted(packets[tile]))
        assert all(switch.can_connect(tile.kind, slave, master) for master in masters)
        if not connection.bundle.packets:
            hops.append(Hop(tile, slave, masters))
            continue
        to_dma = "South" if tile.kind is SHIM else "DMA"
        ids = tuple(tuple(sorted(packets[tile][master])) for master in masters)
        drops = tuple(master for master in masters if master.bundle == to_dma)
        hops.append(Hop(tile, slave, masters, arbiters[tile], ids, drops))
        arbiters[tile] += 1
    return Route(tuple(fifos), source, tuple(channels[sink] for sink in connection.sinks), tuple(hops))
