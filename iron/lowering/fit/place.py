"""Placement: greedy growth along the nets, then annealing if that breaks a limit or does not route."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import exp, inf
from operator import gt

from iron.device.switch import wires
from iron.device.tiles import CORE, MEM, SHIM, Coord, cascades_to
from iron.ir.diagnostics import FitError, listed
from iron.lowering.fit.budget import Claim, over_budget
from iron.lowering.fit.netlist import RESOURCES, Net, Netlist, Node, capacity

Placement = dict[Node, Coord]

_FAULT = 1000.0
_SPILL = 20.0
_COLUMN = 2.0
"""The cost of a step across, beside 1 for a step along a column."""
_CROWDING = 3.0
_ATTEMPTS = 6
_MOVES_PER_NODE = 250


def placements(netlist: Netlist) -> Iterator[Placement]:
    """Legal placements, each different, until the caller finds one that routes. Raises if there are none."""
    placer, seen = _Placer(netlist), list[Placement]()
    placer.refuse_hopeless_cores()
    placer.grow()
    for attempt in range(_ATTEMPTS if placer.movable else 1):
        if attempt:
            placer.anneal(random.Random(attempt), until_legal=not seen)
        if placer.is_legal() and placer.places not in seen:
            seen.append(dict(placer.places))
            yield seen[-1]
    if not seen:
        raise placer.explain()


class _Placer:
    def __init__(self, netlist: Netlist) -> None:
        self.netlist, self.device = netlist, netlist.graph.device
        self.places: Placement = {}
        self.occupants: dict[Coord, list[Node]] = defaultdict(list)
        self.sites = {kind: self.device.tiles(kind) for kind in (CORE, MEM, SHIM)}
        self.movable = [node for node in netlist.nodes if not node.pin]
        self.descending = {
            node: sum(net.nodes[0].kind is CORE for net in node.nets) for node in netlist.nodes if node.kind is not CORE
        }
        self.pinned_channels = {
            node: [(t.sends, end.channel) for t in node.terminals for end in t.ends if end.channel is not None]
            for node in netlist.nodes
        }

    def take(self, node: Node) -> None:
        if node in self.places:
            self.occupants[self.places.pop(node)].remove(node)

    def put(self, node: Node, tile: Coord) -> None:
        self.take(node)
        self.places[node] = tile
        self.occupants[tile].append(node)

    # Costs. Nodes that have no place yet are hoped well of.

    def net_cost(self, net: Net) -> float:
        tiles = [self.places[node] for node in net.nodes if node in self.places]
        if not tiles:
            return 0
        cols, rows = zip(*tiles, strict=True)
        span: float = _COLUMN * (max(cols) - min(cols)) + max(rows) - min(rows)
        if net.connection is None:
            return (_FAULT + span) * (len(tiles) == 2 and not cascades_to(*tiles))
        if net.nodes[0].kind is MEM and net.nodes[0] in self.places and tiles.count(tiles[0]) > 2:
            # A switch feeds its own DMA's stream back to one channel only.
            return _FAULT / 2 + span
        return 0 if net.shareable and self.netlist.shares_memory(net, self.places) else span + 1

    def load(self, tile: Coord) -> list[int]:
        load = [sum(amounts) for amounts in zip(*(node.demand for node in self.occupants[tile]), strict=True)]
        for node in self.occupants[tile] if tile.kind is CORE else ():
            for net in (net for net in node.nets if net.shareable):
                hopeful = not all(other in self.places for other in net.nodes)
                if net.connection and (hopeful or self.netlist.shares_memory(net, self.places)):
                    for other, terminal in zip(net.nodes, net.connection.terminals, strict=True):
                        load[terminal.sends] -= other is node
                        load[2] -= len(self.netlist.programs[terminal].folded) * (other is node)
        return load

    def tile_cost(self, tile: Coord) -> float:
        nodes = self.occupants[tile]
        if not nodes:
            return 0
        *counts, memory = self.load(tile)
        faults = sum(max(0, used - most) for used, most in zip(counts, capacity(tile.kind), strict=False))
        if tile.kind is CORE:
            return _FAULT * (faults + 4 * (len(nodes) - 1))
        pins = [pin for node in nodes for pin in self.pinned_channels[node]]
        cost = _FAULT * (faults + (len(pins) - len(set(pins))) * (len(nodes) > 1)) + 0.01 * len(nodes) ** 2
        if tile.kind is MEM and memory > MEM.memory:
            cost += _SPILL * (1 + 4 * memory / MEM.memory)
        return cost

    def crowding(self, col: int) -> float:
        """Streams from cores to the foot of a column, beyond what its own wires carry."""
        streams = sum(self.descending[node] for row in (0, 1) for node in self.occupants[Coord(col, row)])
        return _CROWDING * max(0, streams - wires(CORE, "South"))

    def cost(self, nodes: Iterable[Node], tiles: Iterable[Coord]) -> float:
        """The part of the total that moving some nodes between some tiles can change."""
        nets = dict.fromkeys(net for node in nodes for net in node.nets)
        partners = [self.places[n] for net in nets if net.shareable for n in net.nodes if n in self.places]
        around = dict.fromkeys([*tiles, *partners])
        columns = {tile.col for tile in around if tile.kind is not CORE}
        return sum(map(self.net_cost, nets)) + sum(map(self.tile_cost, around)) + sum(map(self.crowding, columns))

    def is_legal(self) -> bool:
        return all(self.tile_cost(tile) < _FAULT for tile in list(self.occupants)) and all(
            self.net_cost(net) < _FAULT for net in self.netlist.nets if net.connection is None
        )

    # Search.

    def refuse_hopeless_cores(self) -> None:
        """Alone on the array, a core is credited with all that neighbours might save it."""
        tile = self.sites[CORE][0]
        crowded = (node for node in self.netlist.nodes if any(map(gt, node.demand[:-1], capacity(node.kind))))
        for node in (node for node in crowded if node.kind is CORE):
            self.put(node, tile)
            if self.tile_cost(tile) >= _FAULT:
                raise self.explain()
            self.take(node)

    def grow(self) -> None:
        """Place next whatever is most tied to what is placed, and the host's channels last."""
        pull = dict.fromkeys(self.netlist.nodes, 0.0)
        for node in (node for node in pull if node.kind is CORE):
            # A cascade can only run east and south, so start at its head.
            pull[node] = 0.001 * sum(1 if net.nodes[0] is node else -1 for net in node.nets if not net.connection)
        while pull:
            node = max(pull, key=lambda n: (n.pin is not None, n.kind is not SHIM, pull[n], n.kind is CORE))
            del pull[node]
            self.put(node, node.pin or self._best_site(node))
            for net in node.nets:
                for other in (other for other in net.nodes if other in pull):
                    pull[other] += (1 if net.connection else 100) / (len(net.nodes) - 1)

    def _best_site(self, node: Node) -> Coord:
        heads_cascade = any(net.connection is None and net.nodes[0] is node for net in node.nets)
        wiring = {}
        for tile in sorted(self.sites[node.kind], key=lambda t: (t.col, -t.row if heads_cascade else t.row)):
            if node.kind is not CORE or not self.occupants[tile]:
                self.places[node] = tile
                wiring[tile] = sum(map(self.net_cost, node.nets))
        del self.places[node]
        best, least = min(wiring, key=wiring.__getitem__), inf
        for tile in sorted(wiring, key=wiring.__getitem__):
            if wiring[tile] >= least:
                break
            before = 0 if node.kind is CORE else self.tile_cost(tile) + self.crowding(tile.col)
            self.put(node, tile)
            if (cost := self.cost([node], [tile]) - before) < least:
                best, least = tile, cost
            self.take(node)
        return best

    def anneal(self, rng: random.Random, until_legal: bool) -> None:
        moves = _MOVES_PER_NODE * len(self.movable)
        start = _FAULT / 3 if until_legal else 3.0
        for move in range(moves):
            node = rng.choice(self.movable)
            here, there = self.places[node], rng.choice(self.sites[node.kind])
            others = [other for other in self.occupants[there] if not other.pin]
            swapped = [rng.choice(others)] if others and (node.kind is CORE or rng.random() < 0.5) else []
            if here == there or (node.kind is CORE and len(swapped) < len(self.occupants[there])):
                continue
            before = self.cost([node, *swapped], [here, there])
            self._exchange(node, there, swapped, here)
            rise = self.cost([node, *swapped], [here, there]) - before
            if rise > 0 and rng.random() > exp(-rise / (start * (0.1 / start) ** (move / moves))):
                self._exchange(node, here, swapped, there)

    def _exchange(self, node: Node, tile: Coord, others: list[Node], other_tile: Coord) -> None:
        self.put(node, tile)
        for other in others:
            self.put(other, other_tile)

    def explain(self) -> FitError:
        for net in (net for net in self.netlist.nets if not net.connection and self.net_cost(net) >= _FAULT):
            source, sink = net.nodes
            return FitError(
                f"a cascade runs one tile east or south, but {sink.label} cannot be placed so from {source.label}",
                sink.loc,
                [(source.loc, f"{source.label} is at {self.places[source]}, and {sink.label} at {self.places[sink]}")],
                "free or change the tiles, or use a FIFO without via='cascade'",
            )
        tile = max(list(self.occupants), key=self.tile_cost)
        nodes = self.occupants[tile]
        who = nodes[0].label if tile.kind is CORE else f"{tile.kind.name} {tile}"
        for index, (used, most) in enumerate(zip(self.load(tile)[:-1], capacity(tile.kind), strict=False)):
            if used > most and (tile.kind is not CORE or len(nodes) == 1):
                claims = self._claims(nodes, index)
                hint = "free a pinned tile, use smaller depths or fewer FIFOs there, or use a wider device"
                return over_budget(who, RESOURCES[index], claims, most, nodes[0].loc, hint)
        what = f"tile {tile}" if tile.kind is CORE else f"one channel of {tile.kind.name} {tile}"
        notes = [(node.loc, f"{node.label} wants it") for node in nodes]
        return FitError(f"{what} is pinned more than once", nodes[-1].loc, notes, "pin them apart, or free one")

    def _claims(self, nodes: list[Node], index: int) -> list[Claim]:
        if nodes[0].kind is not CORE:
            return [Claim(node.label, node.demand[index], node.loc) for node in nodes if node.demand[index]]
        shared = [net.connection for net in nodes[0].nets if self.netlist.shares_memory(net, self.places)]
        terminals = [t for t in nodes[0].terminals if not any(c and t in c.terminals for c in shared)]
        amounts = [len(self.netlist.programs[t].folded) if index == 2 else int(t.sends == index) for t in terminals]
        return [Claim(listed(t.fifos), n, t.order[0].loc) for t, n in zip(terminals, amounts, strict=True) if n]
