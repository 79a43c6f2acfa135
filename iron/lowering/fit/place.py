"""Placement: giving each node of a netlist a tile.

A placement is grown greedily along the nets, which is enough for most designs. If it breaks a limit, the nodes
at fault are moved about until it does not. If the caller cannot use it, simulated annealing finds another.
"""

import random
from collections.abc import Iterator
from math import exp, inf

from iron.device.switch import STEPS, neighbour
from iron.device.tiles import CORE, MEM, SHIM, Coord
from iron.ir.diagnostics import FitError
from iron.lowering.effort import Effort
from iron.lowering.fit.floorplan import FAULT, Floorplan, Placement
from iron.lowering.fit.netlist import Netlist, Node, Placed

_ATTEMPTS = 12
_REPAIR_MOVES_PER_NODE = 150
_REPAIR_TEMPERATURE = FAULT / 4
_ANNEALING_MOVES_PER_NODE = 20
_HOT, _COLD = 4.0, 0.2
"""Temperatures, in the units of cost."""
_CASCADE_PULL = 100
"""A cascade ties its cores this much more than a stream does."""
_HEAD_START = 0.001


def placements(netlist: Netlist, effort: Effort) -> Iterator[Placed]:
    """Different legal placements, for as long as the caller asks and the effort lasts. Raises if there is none."""
    placer = _Placer(netlist, effort)
    if hopeless := placer.hopeless_core():
        raise hopeless
    placer.grow()
    seen: list[Placement] = []
    for _ in range(_ATTEMPTS):
        if placer.plan.culprits():
            if not placer.repair():
                break
            placer.anneal(_COLD)
        if placer.plan.places not in seen:
            seen.append(dict(placer.plan.places))
            yield Placed(netlist, seen[-1])
        if effort.exhausted:
            break
        placer.anneal(_HOT)
    if not seen:
        raise placer.plan.explain()


class _Placer:
    def __init__(self, netlist: Netlist, effort: Effort) -> None:
        self.netlist, self.effort = netlist, effort
        self.plan = Floorplan(netlist)
        self.sites = {kind: netlist.graph.device.tiles(kind) for kind in (CORE, MEM, SHIM)}
        self.movable = [node for node in netlist.nodes if not node.pin]
        self.random = random.Random(0)

    def hopeless_core(self) -> FitError | None:
        """The fault of a core that breaks a limit even if all its partners could be its neighbours."""
        tile = self.sites[CORE][0]
        for name in self.netlist.graph.cores:
            node = self.netlist.by_owner[name]
            self.plan.put(node, tile)
            if self.plan.tile_cost(tile) >= FAULT:
                return self.plan.explain()
            self.plan.take(node)
        return None

    # Growing.

    def grow(self) -> None:
        """Place next whatever is most tied to what is placed: pinned nodes first, and the host's channels last."""
        pull = dict.fromkeys(self.netlist.nodes, 0.0)
        for net in self.netlist.nets:
            if net.connection is None:
                # A cascade can only run east and south, so start at its head.
                pull[net.nodes[0]] += _HEAD_START
                pull[net.nodes[1]] -= _HEAD_START
        while pull:
            node = max(pull, key=lambda n: (n.pin is not None, n.kind is not SHIM, pull[n], n.kind is CORE))
            del pull[node]
            self.plan.put(node, node.pin or self._best_site(node))
            for net in node.nets:
                strength = (1 if net.connection else _CASCADE_PULL) / (len(net.nodes) - 1)
                for other in net.nodes:
                    if other in pull:
                        pull[other] += strength

    def _best_site(self, node: Node) -> Coord:
        plan = self.plan
        heads_cascade = any(net.connection is None and net.nodes[0] is node for net in node.nets)
        wiring = {}
        for tile in sorted(self.sites[node.kind], key=lambda t: (t.col, -t.row if heads_cascade else t.row)):
            if node.kind is not CORE or not plan.occupants[tile]:
                plan.put(node, tile)
                wiring[tile] = sum(map(plan.net_cost, node.nets))
        plan.take(node)
        self.effort.spend(len(wiring) / 2)
        best, least = min(wiring, key=wiring.__getitem__), inf
        # The wiring is a lower bound on a site's cost, so the sites are tried in its order.
        for tile in sorted(wiring, key=wiring.__getitem__):
            if wiring[tile] >= least:
                break
            before = plan.cost([], [tile])
            plan.put(node, tile)
            if (cost := plan.cost([node], [tile]) - before) < least:
                best, least = tile, cost
            plan.take(node)
        return best

    # Moving.

    def repair(self) -> bool:
        """Move the nodes that break limits until none does. False if that was not reached."""
        moves_left = _REPAIR_MOVES_PER_NODE * len(self.movable)
        while culprits := self.plan.culprits():
            movable = [node for node in culprits if not node.pin]
            if not movable or moves_left <= 0 or self.effort.exhausted:
                return False
            self.effort.spend(len(self.plan.occupants) / 8)
            # The culprits stay the same until a move changes the number of faults.
            for _ in range(4 * len(movable)):
                moves_left -= 1
                if abs(self._try_move(self.random.choice(movable), _REPAIR_TEMPERATURE)) > FAULT / 2:
                    break
        return True

    def anneal(self, start: float) -> None:
        """Shorten the wiring. It is too cold for a move that breaks a limit to be taken."""
        moves = min(_ANNEALING_MOVES_PER_NODE * len(self.movable), int(self.effort.left / 2))
        for move in range(moves):
            temperature = start * (_COLD / start) ** (move / moves)
            self._try_move(self.random.choice(self.movable), temperature)

    def _try_move(self, node: Node, temperature: float) -> float:
        """Move a node, or swap it with another, by the Metropolis rule. Returns by how much the cost rose."""
        plan, here, there = self.plan, self.plan.places[node], self._propose(node)
        others = [other for other in plan.occupants[there] if not other.pin]
        swapped = []
        if others and (node.kind is CORE or self.random.random() < 0.5):
            swapped = [self.random.choice(others)]
        if here == there or (node.kind is CORE and len(swapped) < len(plan.occupants[there])):
            self.effort.spend(0.1)
            return 0
        moving = [node, *swapped]
        self.effort.spend(0.5 + sum(len(each.nets) for each in moving) / 4)
        before = plan.cost(moving, [here, there])
        self._exchange(node, there, swapped, here)
        rise = plan.cost(moving, [here, there]) - before
        if rise > 0 and self.random.random() > exp(-rise / temperature):
            self._exchange(node, here, swapped, there)
            return 0
        return rise

    def _propose(self, node: Node) -> Coord:
        """Any site, but for a core often one beside a core that it could share memory or a cascade with."""
        partners = [other for net in node.nets if net.shareable or not net.connection for other in net.nodes]
        if partners and self.random.random() < 0.5:
            tile = neighbour(self.plan.places[self.random.choice(partners)], self.random.choice(list(STEPS)))
            if tile in self.sites[CORE]:
                return tile
        return self.random.choice(self.sites[node.kind])

    def _exchange(self, node: Node, tile: Coord, others: list[Node], other_tile: Coord) -> None:
        self.plan.put(node, tile)
        for other in others:
            self.plan.put(other, other_tile)
