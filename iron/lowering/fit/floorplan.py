"""A placement in the making: where each node is, what that costs, and which limits it breaks.

Costs are roughly in steps along a column. A broken limit costs `FAULT`, which is more than any wiring. Nodes that
have no place yet are hoped well of, so that the cost of a partial placement can guide the rest.
"""

from collections import defaultdict
from collections.abc import Iterable

from iron.device.switch import wires
from iron.device.tiles import CORE, MEM, Coord, cascades_to
from iron.ir.connection import Terminal
from iron.ir.diagnostics import FitError, listed
from iron.lowering.fit.budget import Claim, over_budget
from iron.lowering.fit.netlist import RESOURCES, Demand, Net, Netlist, Node, capacity, total

Placement = dict[Node, Coord]

FAULT = 1000.0
_COLUMN = 2.0
"""A step across the columns."""
_SPILL = 20.0
"""A memory tile that must put buffers in its neighbours."""
_HOMELESS = 10
"""Times `_SPILL`, for each tile's worth of buffers that the neighbours have no room for."""
_CROWDING = 3.0
"""A stream that must go round by another column."""
_COMPANY = 0.01
"""Times the square of the nodes on a tile. It spreads them when nothing else decides."""
_SECOND_CORE = 4
"""Faults for two cores on one tile, so that no search gains by it."""
_HARD_LIMITS = ("receiving", "sending", "descriptors", "locks")
"""Memory is not among them, since buffers can spill into other tiles."""
_WIRES_DOWN = wires(CORE, "South")


class Floorplan:
    """Nodes are put on tiles and taken off again, and it says what that costs."""

    def __init__(self, netlist: Netlist) -> None:
        self.netlist = netlist
        self.places: Placement = {}
        self.occupants: dict[Coord, list[Node]] = defaultdict(list)
        self._streams_from_cores = {
            node: sum(net.nodes[0].kind is CORE for net in node.nets) for node in netlist.nodes if node.kind is not CORE
        }
        self._pinned_channels = {
            node: [(end.produces, end.channel) for t in node.terminals for end in t.ends if end.channel is not None]
            for node in netlist.nodes
        }
        self._crowded = {node for node in netlist.nodes if _excess(node.demand, capacity(node.kind))}
        """Nodes that break a limit even alone. A core among them needs FIFOs in shared memory."""
        self._links_may_spill = sum(node.demand.memory for node in netlist.nodes if node.kind is MEM) > MEM.memory
        self._known_faults: dict[tuple[Node, tuple[Net, ...]], int] = {}

    def take(self, node: Node) -> None:
        if node in self.places:
            self.occupants[self.places.pop(node)].remove(node)

    def put(self, node: Node, tile: Coord) -> None:
        self.take(node)
        self.places[node] = tile
        self.occupants[tile].append(node)

    # Costs.

    def cost(self, nodes: Iterable[Node], tiles: Iterable[Coord]) -> float:
        """The part of the total that moving some nodes between some tiles can change."""
        nets = dict.fromkeys(net for node in nodes for net in node.nets)
        partners = [self.places[n] for net in nets if net.shareable for n in net.nodes if n in self.places]
        around = dict.fromkeys([*tiles, *partners])
        columns = {tile.col for tile in around if tile.kind is not CORE}
        cost = sum(map(self.net_cost, nets)) + sum(map(self.tile_cost, around)) + sum(map(self._crowding, columns))
        if self._links_may_spill:
            memories = self.netlist.graph.device.memories
            cost += sum(map(self._spilling, {near for t in around if t.kind is MEM for near in memories(t)}))
        return cost

    def net_cost(self, net: Net) -> float:
        tiles = [self.places[node] for node in net.nodes if node in self.places]
        if not tiles:
            return 0
        cols, rows = zip(*tiles, strict=True)
        span: float = _COLUMN * (max(cols) - min(cols)) + max(rows) - min(rows)
        if net.connection is None:
            return FAULT + span if len(tiles) == 2 and not cascades_to(*tiles) else 0
        source = net.nodes[0]
        if source.kind is MEM and source in self.places and tiles.count(tiles[0]) > 2:
            # A switch feeds its own DMA's stream back to one channel only.
            return FAULT + span
        if net.shareable and self.netlist.shares_memory(net, self.places):
            return 0
        return span + 1

    def tile_cost(self, tile: Coord) -> float:
        nodes, kind = self.occupants[tile], tile.kind
        if not nodes:
            return 0
        if kind is CORE:
            return FAULT * (sum(map(self._core_faults, nodes)) + _SECOND_CORE * (len(nodes) - 1))
        load = self._load(tile)
        faults = _excess(load, capacity(kind))
        if len(nodes) > 1:
            pins = [pin for node in nodes for pin in self._pinned_channels[node]]
            faults += len(pins) - len(set(pins))
        if load.memory > kind.memory and load.memory > kind.memory * len(self.netlist.graph.device.memories(tile)):
            faults += 1
        return FAULT * faults + _COMPANY * len(nodes) ** 2

    def _spilling(self, tile: Coord) -> float:
        """The cost of a memory tile that is overfull. It grows with what its neighbours cannot take."""
        own, *beside = (
            sum(node.demand.memory for node in self.occupants[each]) / MEM.memory
            for each in self.netlist.graph.device.memories(tile)
        )
        if own <= 1:
            return 0
        room = sum(max(0, 1 - used) for used in beside)
        return _SPILL * (1 + 4 * own + sum(beside) + _HOMELESS * max(0, own - 1 - room))

    def _crowding(self, col: int) -> float:
        """The cost of streams from cores to the foot of a column, beyond what its own wires carry."""
        foot = self.occupants[Coord(col, 0)] + self.occupants[Coord(col, 1)]
        return _CROWDING * max(0, sum(self._streams_from_cores[node] for node in foot) - _WIRES_DOWN)

    def _load(self, tile: Coord) -> Demand:
        if tile.kind is not CORE:
            return total(node.demand for node in self.occupants[tile])
        terminals = [terminal for node in self.occupants[tile] for terminal in self._dma_terminals(node)]
        return total(map(self.netlist.terminal_demand, terminals))

    def _core_faults(self, core: Node) -> int:
        if core not in self._crowded:
            return 0
        situation = core, self._spared_nets(core)
        if situation not in self._known_faults:
            load = total(map(self.netlist.terminal_demand, self._dma_terminals(core)))
            self._known_faults[situation] = _excess(load, capacity(CORE))
        return self._known_faults[situation]

    def _spared_nets(self, core: Node) -> tuple[Net, ...]:
        """Those of a core's nets that lie in shared memory, or still may."""
        spared = []
        for net in core.nets:
            if net.shareable:
                undecided = net.nodes[0] not in self.places or net.nodes[1] not in self.places
                if undecided or self.netlist.shares_memory(net, self.places):
                    spared.append(net)
        return tuple(spared)

    def _dma_terminals(self, core: Node) -> list[Terminal]:
        spared = [t for net in self._spared_nets(core) if net.connection for t in net.connection.terminals]
        return [terminal for terminal in core.terminals if terminal not in spared]

    # Faults.

    def culprits(self) -> list[Node]:
        """The nodes whose moving might mend a broken limit. A legal placement has none."""
        nodes: list[Node] = []
        for tile in self._faulty_tiles():
            for node in self.occupants[tile]:
                nodes.append(node)
                nodes += [partner for net in node.nets if net.shareable for partner in net.nodes]
        nodes += [node for net in self._faulty_nets() for node in net.nodes]
        return list(dict.fromkeys(nodes))

    def _faulty_tiles(self) -> list[Coord]:
        return [tile for tile in list(self.occupants) if self.tile_cost(tile) >= FAULT]

    def _faulty_nets(self) -> list[Net]:
        suspects = (net for net in self.netlist.nets if net.connection is None or len(net.nodes) > 2)
        return [net for net in suspects if self.net_cost(net) >= FAULT]

    def explain(self) -> FitError:
        """The worst fault of a placement that is not legal."""
        if nets := self._faulty_nets():
            return self._net_fault(nets[0])
        tile = max(self._faulty_tiles(), key=self.tile_cost)
        nodes, load = self.occupants[tile], self._load(tile)
        if tile.kind is not CORE or len(nodes) == 1:
            who = nodes[0].label if tile.kind is CORE else f"{tile.kind.name} {tile}"
            reach = len(self.netlist.graph.device.memories(tile))
            limits = capacity(tile.kind)._replace(memory=tile.kind.memory * reach)
            for resource, words in RESOURCES.items():
                if getattr(load, resource) > (most := getattr(limits, resource)):
                    hint = "free a pinned tile, use smaller depths or fewer FIFOs there, or use a wider device"
                    return over_budget(who, words, self._claims(nodes, resource), most, nodes[0].loc, hint)
        what = f"tile {tile}" if tile.kind is CORE else f"one channel of {tile.kind.name} {tile}"
        notes = [(node.loc, f"{node.label} wants it") for node in nodes]
        return FitError(f"{what} is pinned more than once", nodes[-1].loc, notes, "pin them apart, or free one")

    def _net_fault(self, net: Net) -> FitError:
        if net.connection:
            return FitError(
                f"{listed(net.connection.fifos)} would come back to two channels of the memory tile that sends it",
                net.connection.source.order[0].loc,
                hint="pin the links to different tiles, or use a wider device",
            )
        source, sink = net.nodes
        return FitError(
            f"a cascade runs one tile east or south, but {sink.label} cannot be placed so from {source.label}",
            sink.loc,
            [(source.loc, f"{source.label} is at {self.places[source]}, and {sink.label} at {self.places[sink]}")],
            "free or change the tiles, or use a FIFO without via='cascade'",
        )

    def _claims(self, nodes: list[Node], resource: str) -> list[Claim]:
        if nodes[0].kind is CORE:
            claims = [
                Claim(listed(t.fifos), getattr(self.netlist.terminal_demand(t), resource), t.order[0].loc)
                for t in self._dma_terminals(nodes[0])
            ]
        else:
            claims = [Claim(node.label, getattr(node.demand, resource), node.loc) for node in nodes]
        return [claim for claim in claims if claim.amount]


def _excess(load: Demand, limits: Demand) -> int:
    """How many channels, descriptors and locks too many."""
    return sum(max(0, getattr(load, resource) - getattr(limits, resource)) for resource in _HARD_LIMITS)
