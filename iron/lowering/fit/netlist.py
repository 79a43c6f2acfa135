"""What there is to place: nodes with their demands, and the nets between them.

Building a netlist counts first. It refuses a graph whose demands no placement could meet, before any search.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, field

from iron.device.tiles import CORE, LOCK_MAX, MEM, SHIM, Coord, TileKind
from iron.ir.connection import Connection, Terminal, connections, link_groups, may_share_memory
from iron.ir.diagnostics import FitError, Loc, listed, raise_together
from iron.ir.graph import Graph
from iron.lowering.fit.budget import (
    LOCKS_PER_RING,
    Claim,
    aligned,
    core_memory_error,
    memory_bytes,
    over_budget,
)
from iron.lowering.fit.loads import MEMORY_REACH, uses_relay
from iron.lowering.fit.rings import RingProgram, ring_program


class Demand(NamedTuple):
    """Amounts of what a tile has."""

    receiving: int = 0
    sending: int = 0
    descriptors: int = 0
    locks: int = 0
    memory: int = 0


RESOURCES = {
    "receiving": "receiving DMA channels",
    "sending": "sending DMA channels",
    "descriptors": "buffer descriptors",
    "locks": "locks",
    "memory": "bytes of memory",
}
"""What messages call each field of a `Demand`."""


def capacity(kind: TileKind) -> Demand:
    """All that a tile of one kind has."""
    return Demand(kind.channels, kind.channels, kind.bds, kind.locks, kind.memory)


def total(demands: Iterable[Demand]) -> Demand:
    """The sum of some demands."""
    return Demand(*map(sum, zip(*demands, strict=True)))


class Node(Struct, eq=False):
    """A core, links that must share a memory tile, or one channel of the host."""

    kind: TileKind
    owners: Sequence[str]
    label: str
    loc: Loc
    pin: Coord | None
    terminals: list[Terminal] = field(default_factory=list)
    nets: list[Net] = field(default_factory=list)
    demand: Demand = Demand()
    """If none of its FIFOs lies in shared memory."""


class Net(Struct, eq=False):
    """The nodes that a connection or a cascade joins."""

    nodes: tuple[Node, ...]
    """The source first."""
    connection: Connection | None
    """None for a cascade."""
    shareable: bool = False
    """Whether it needs no DMA if its two cores are neighbours."""
    sharing_offsets: Set[tuple[int, int]] = frozenset()
    """The (columns, rows) from its source to its sink at which that is so."""


class Netlist:
    """The nodes and nets of a graph. Making it raises `FitError` if no placement could hold them."""

    def __init__(self, graph: Graph, stacks: Mapping[str, int]) -> None:
        """`stacks` are the bytes to set aside in each core."""
        self.graph, self.connections = graph, connections(graph)
        self.stacks = stacks
        _check_rings(graph)
        terminals = [terminal for connection in self.connections for terminal in connection.terminals]
        self.programs: dict[Terminal, RingProgram] = {
            terminal: ring_program(graph, terminal) for terminal in terminals if terminal.kind is not SHIM
        }
        self.by_owner = _on_chip_nodes(graph, terminals)
        self.by_terminal: dict[Terminal, Node] = {}
        for terminal in terminals:
            node = _host_node(terminal) if terminal.kind is SHIM else self.by_owner[terminal.order[0].owner]
            node.terminals.append(terminal)
            self.by_terminal[terminal] = node
        self.nets = list(self._nets())
        for net in self.nets:
            for node in dict.fromkeys(net.nodes):
                node.nets.append(net)
        self.nodes = list(dict.fromkeys([*self.by_owner.values(), *self.by_terminal.values()]))
        for node in self.nodes:
            node.demand = self._demand(node)
        for net in self.nets:
            if net.shareable:
                net.sharing_offsets = self._sharing_offsets(net)
        raise_together([*self._oversized_cores(), *self._oversized_links()])

    def _nets(self) -> Iterator[Net]:
        graph = self.graph
        for connection in self.connections:
            nodes = tuple(self.by_terminal[terminal] for terminal in connection.terminals)
            yield Net(nodes, connection, may_share_memory(graph, connection))
        for name, fifo in graph.fifos.items():
            if fifo.via == "cascade":
                yield Net(tuple(self.by_owner[end.owner] for end in graph.ends_on(name)), None)

    # Demands.

    def terminal_demand(self, terminal: Terminal) -> Demand:
        """What a DMA channel takes of its tile. At a core, that includes the locks of its rings."""
        descriptors = 0 if terminal.kind is SHIM else len(self.programs[terminal].folded)
        locks = LOCKS_PER_RING * len(terminal.ends) if terminal.kind is CORE else 0
        if terminal.sends:
            return Demand(sending=1, descriptors=descriptors, locks=locks)
        return Demand(receiving=1, descriptors=descriptors, locks=locks)

    def _demand(self, node: Node) -> Demand:
        own = Demand()
        if node.kind is CORE:
            (name,) = node.owners
            own = Demand(memory=memory_bytes(self.graph, self.graph.cores[name], self.stacks[name]))
        elif node.kind is MEM:
            locks = sum(LOCKS_PER_RING * self.graph.part_count(link) for link in node.owners)
            locks += sum(uses_relay(self.graph, end) for link in node.owners for end in self.graph.ends_of(link))
            own = Demand(locks=locks, memory=sum(claim.amount for claim in self.link_claims(node)))
        return total([own, *map(self.terminal_demand, node.terminals)])

    def link_claims(self, node: Node) -> list[Claim]:
        """The memory of each link of a node."""
        claims = []
        for link in node.owners:
            depth, nbytes = self.graph.depths[link, 0].count, self.graph.links[link].nbytes
            claims.append(Claim(f"the {link}: {depth} x {nbytes}", depth * nbytes, self.graph.links[link].loc))
        return claims

    def ring_bytes(self, net: Net, node: Node) -> int:
        """The bytes of a core's own buffers for a FIFO between two cores."""
        assert net.connection
        end = net.connection.terminals[net.nodes.index(node)].order[0]
        return self.graph.depths[end.ring].count * aligned(self.graph.ring_bytes(end))

    # Shared memory.

    def shares_memory(self, net: Net, places: Mapping[Node, Coord]) -> bool:
        """Whether a net needs no DMA. Its ring then has the buffers of both ends."""
        source, sink = places.get(net.nodes[0]), places.get(net.nodes[-1])
        if source is None or sink is None:
            return False
        return (sink.col - source.col, sink.row - source.row) in net.sharing_offsets

    def _sharing_offsets(self, net: Net) -> set[tuple[int, int]]:
        assert net.connection
        (source, sink), ends = net.nodes, net.connection.ends
        if source is sink:
            return {(0, 0)}
        if sum(self.graph.depths[end.ring].count for end in ends) > LOCK_MAX:
            return set()
        offsets = {(0, 0), (0, 1), (0, -1)}
        if any(end.address is not None for end in ends):
            return offsets
        # A core cannot reach its east neighbour's memory, so side by side everything goes in the west tile.
        for west, east, offset in ((source, sink, (1, 0)), (sink, source, (-1, 0))):
            moved = sum(self.ring_bytes(other, east) for other in east.nets if other.shareable and west in other.nodes)
            if west.demand.memory + moved <= CORE.memory:
                offsets.add(offset)
        return offsets

    # What no placement can help.

    def _oversized_cores(self) -> Iterator[FitError]:
        for name, core in self.graph.cores.items():
            node, stack = self.by_owner[name], self.stacks[name]
            if node.demand.memory <= CORE.memory:
                continue
            elsewhere = sum(self.ring_bytes(net, node) for net in node.nets if net.shareable)
            if memory_bytes(self.graph, core, stack, private=False) - elsewhere > CORE.memory:
                yield core_memory_error(self.graph, core, stack)

    def _oversized_links(self) -> Iterator[FitError]:
        """The first resource of memory tiles that one node, or the whole design, needs too much of."""
        device, links = self.graph.device, [node for node in self.nodes if node.kind is MEM]
        for resource, words in RESOURCES.items():
            per_tile = getattr(capacity(MEM), resource)
            # A link's buffers may spill into the tiles on both sides.
            reach = min(MEMORY_REACH, device.columns) if resource == "memory" else 1
            crowds = [([node], node.label, per_tile * reach) for node in links]
            crowds.append((links, f"on {device.name}, the design", per_tile * device.columns))
            for nodes, who, limit in crowds:
                claims = [Claim(node.label, getattr(node.demand, resource), node.loc) for node in nodes]
                if sum(claim.amount for claim in claims) > limit:
                    hint = "use smaller objects or depths, fewer parts, or a wider device"
                    yield over_budget(who, f"memory-tile {words}", claims, limit, nodes[0].loc, hint)
                    return


class Placed(Struct, frozen=True, dict=True):
    """A netlist whose nodes each have a tile, within the limits on channels, descriptors and locks."""

    netlist: Netlist
    places: Mapping[Node, Coord]

    @property
    def graph(self) -> Graph:
        return self.netlist.graph

    def tile_of(self, owner: str) -> Coord:
        """The tile of a core or a link."""
        return self.places[self.netlist.by_owner[owner]]

    @cached_property
    def in_shared_memory(self) -> Set[str]:
        """The FIFOs that need no DMA, in the order of the nets."""
        shared = [net.connection for net in self.netlist.nets if self.netlist.shares_memory(net, self.places)]
        return dict.fromkeys(connection.fifos[0] for connection in shared if connection).keys()

    @cached_property
    def streams(self) -> list[Connection]:
        """The connections that do need one."""
        return [each for each in self.netlist.connections if each.fifos[0] not in self.in_shared_memory]

    def common_memories(self, fifo: str, near: str) -> list[Coord]:
        """The tiles that both cores of a FIFO reach, in the order that one of them prefers."""
        reaches = [self.graph.device.memories(self.tile_of(end.owner)) for end in self.graph.ends_on(fifo)]
        return [tile for tile in self.graph.device.memories(self.tile_of(near)) if all(tile in r for r in reaches)]


def _check_rings(graph: Graph) -> None:
    for end in graph.ends:
        if end.kind is SHIM:
            continue
        fifo, depth = graph.fifos[end.fifo], graph.depths[end.ring].count
        if depth > LOCK_MAX:
            message = f"FIFO {fifo.name!r} has depth {depth} at {end.describe()}, but a lock counts to {LOCK_MAX}"
            raise FitError(message, fifo.loc, hint="use larger objects, or chain forward() links")


def _on_chip_nodes(graph: Graph, terminals: Sequence[Terminal]) -> dict[str, Node]:
    """The node of each core and each link."""
    nodes = {name: Node(CORE, [name], f"core {name!r}", core.loc, core.tile) for name, core in graph.cores.items()}
    for group in dict.fromkeys(link_groups(graph, terminals).values()):
        links = [graph.links[name] for name in group]
        label = f"the {group[0]}"
        if len(group) > 1:
            label += f" (with {len(group) - 1} more that share its channels)"
        node = Node(MEM, group, label, links[0].loc, _one_pin([(link.tile, link.loc) for link in links]))
        nodes |= dict.fromkeys(group, node)
    return nodes


def _host_node(terminal: Terminal) -> Node:
    pin = _one_pin([(end.tile, end.loc) for end in terminal.ends])
    return Node(SHIM, [], f"the host's end of {listed(terminal.fifos)}", terminal.order[0].loc, pin)


def _one_pin(pins: Sequence[tuple[Coord | None, Loc]]) -> Coord | None:
    distinct = {tile: loc for tile, loc in pins if tile}
    if len(distinct) > 1:
        notes = [(loc, f"this is pinned to {tile}") for tile, loc in distinct.items()]
        raise FitError("FIFOs that must share a channel are pinned to different tiles", notes[0][0], notes)
    return next(iter(distinct), None)
