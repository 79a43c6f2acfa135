"""What there is to place: nodes with their demands, and the nets between them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field

from iron.device.descriptor import LIMITS
from iron.device.tiles import CORE, LOCK_MAX, MEM, SHIM, Coord, TileKind
from iron.ir.connection import Connection, Terminal, connections, link_groups, may_share_memory
from iron.ir.diagnostics import DesignError, FitError, Loc, listed, raise_together
from iron.ir.graph import Graph
from iron.lowering.fit.budget import Claim, aligned, memory_bytes, memory_claims, over_budget
from iron.lowering.fit.rings import RingProgram, ring_program
from iron.lowering.stages import CorePrograms

RESOURCES = ("receiving DMA channels", "sending DMA channels", "buffer descriptors", "locks", "bytes of memory")
Demand = tuple[int, ...]
"""An amount of each of `RESOURCES`."""


def capacity(kind: TileKind) -> Demand:
    return kind.channels, kind.channels, kind.bds, kind.locks, kind.memory


class Node(Struct, eq=False):
    """A core, links that must share a memory tile, or one channel of the host."""

    kind: TileKind
    owners: list[str]
    label: str
    loc: Loc
    pin: Coord | None
    terminals: list[Terminal] = field(default_factory=list)
    nets: list["Net"] = field(default_factory=list)
    demand: Demand = ()


class Net(Struct, eq=False):
    nodes: tuple[Node, ...]
    """The source first."""
    connection: Connection | None
    """None for a cascade."""
    shareable: bool = False


class Netlist:
    def __init__(self, graph: Graph, cores: CorePrograms) -> None:
        self.stacks = {name: program.stack for name, program in cores.items()}
        self.graph, self.connections = graph, connections(graph)
        terminals = [terminal for connection in self.connections for terminal in connection.terminals]
        self._check_counts()
        self.programs: dict[Terminal, RingProgram] = {
            t: ring_program(graph, t) for t in terminals if t.kind is not SHIM
        }
        self.by_owner = {n: Node(CORE, [n], f"core {n!r}", core.loc, core.tile) for n, core in graph.cores.items()}
        for group in dict.fromkeys(link_groups(graph, terminals).values()):
            links = [graph.links[name] for name in group]
            pin = _one_pin([(link.tile, link.loc) for link in links])
            self.by_owner |= dict.fromkeys(
                group,
                Node(
                    MEM,
                    list(group),
                    f"the {group[0]}" + f" (with {len(group) - 1} more that share its channels)" * (len(group) > 1),
                    links[0].loc,
                    pin,
                ),
            )
        self.by_terminal: dict[Terminal, Node] = {}
        for terminal in terminals:
            first = terminal.order[0]
            if terminal.kind is SHIM:
                pin = _one_pin([(end.tile, end.loc) for end in terminal.ends])
                self.by_terminal[terminal] = Node(
                    SHIM, [], f"the host's end of {listed(terminal.fifos)}", first.loc, pin
                )
            self.by_terminal.setdefault(terminal, self.by_owner.get(first.owner)).terminals.append(terminal)  # type: ignore[arg-type]
        self.nets = [
            Net(tuple(self.by_terminal[t] for t in c.terminals), c, may_share_memory(graph, c))
            for c in self.connections
        ]
        for name in (name for name, fifo in graph.fifos.items() if fifo.via == "cascade"):
            self.nets.append(
                Net(tuple(self.by_owner[e.owner] for e in (graph.producer(name), *graph.consumers(name))), None)
            )
        for net in self.nets:
            for node in dict.fromkeys(net.nodes):
                node.nets.append(net)
        self.nodes = list(dict.fromkeys([*self.by_owner.values(), *self.by_terminal.values()]))
        for node in self.nodes:
            node.demand = self._demand(node)
        raise_together(self._oversized())

    def _check_counts(self) -> None:
        for end in (end for end in self.graph.ends if end.kind is not SHIM):
            fifo, depth = self.graph.fifos[end.fifo], self.graph.depths[end.ring].count
            if depth > LOCK_MAX:
                message = f"FIFO {fifo.name!r} has depth {depth} at {end.describe()}, but a lock counts to {LOCK_MAX}"
                raise FitError(message, fifo.loc, hint="use larger objects, or chain forward() links")
            if end.kind is MEM and (words := max(w for _, w in self.graph.parts_at(end))) > LIMITS[MEM].length:
                message = f"objects of {fifo.name!r} are {words} words, over a memory tile's {LIMITS[MEM].length}"
                raise DesignError(message, fifo.loc, hint="use smaller objects")

    def _demand(self, node: Node) -> Demand:
        graph, sides = self.graph, Counter(terminal.sends for terminal in node.terminals)
        bds = sum(len(self.programs[t].folded) for t in node.terminals if t.kind is not SHIM)
        if node.kind is CORE:
            return (
                sides[False],
                sides[True],
                bds,
                0,
                memory_bytes(graph, graph.cores[node.owners[0]], self.stacks[node.owners[0]]),
            )
        locks = sum(2 * len(graph.parts(link)) for link in node.owners)
        return sides[False], sides[True], bds, locks, sum(claim.amount for claim in self.link_claims(node))

    def link_claims(self, node: Node) -> list[Claim]:
        sizes = [
            (link, self.graph.depths[link, 0].count, self.graph.ring_bytes(self.graph.ends_of(link)[0]))
            for link in node.owners
        ]
        return [Claim(f"the {link}: {n} x {size}", n * size, self.graph.links[link].loc) for link, n, size in sizes]

    def _oversized(self) -> Iterator[FitError]:
        """Nodes that no placement can help."""
        graph = self.graph
        for node in (node for node in self.nodes if node.kind is CORE):
            core = graph.cores[node.owners[0]]
            shareable = sum(self.half(net, node) for net in node.nets if net.shareable)
            if (
                node.demand[-1] > CORE.memory
                and memory_bytes(graph, core, self.stacks[core.name], private=False) - shareable > CORE.memory
            ):
                yield core_memory_error(graph, core.name, self.stacks[core.name])
        links = [node for node in self.nodes if node.kind is MEM]
        for index, (resource, most) in enumerate(zip(RESOURCES, capacity(MEM), strict=True)):
            reach = min(3, graph.device.columns) if resource == RESOURCES[-1] else 1
            crowds = [([node], node.label, most * reach) for node in links]
            for nodes, who, limit in (
                *crowds,
                (links, f"on {graph.device.name}, the design", most * graph.device.columns),
            ):
                if sum(node.demand[index] for node in nodes) > limit:
                    claims = [Claim(node.label, node.demand[index], node.loc) for node in nodes]
                    hint = "use smaller objects or depths, fewer parts, or a wider device"
                    yield over_budget(who, f"memory-tile {resource}", claims, limit, nodes[0].loc, hint)
                    return

    def half(self, net: Net, node: Node) -> int:
        """The bytes of a core's own buffers for a FIFO between two cores."""
        assert net.connection
        end = net.connection.terminals[net.nodes.index(node)].order[0]
        return self.graph.depths[end.ring].count * aligned(self.graph.ring_bytes(end))

    def in_shared_memory(self, places: Mapping[Node, Coord]) -> set[str]:
        """The FIFOs that need no DMA in a placement."""
        return {net.connection.fifos[0] for net in self.nets if net.connection and self.shares_memory(net, places)}

    def shares_memory(self, net: Net, places: Mapping[Node, Coord]) -> bool:
        """Whether a net needs no DMA. Its ring then has the buffers of both ends."""
        if not net.shareable or not all(node in places for node in net.nodes):
            return False
        assert net.connection
        west, east = sorted(net.nodes, key=places.__getitem__)
        apart = places[east].col - places[west].col, places[east].row - places[west].row
        ends = [terminal.order[0] for terminal in net.connection.terminals]
        if sum(self.graph.depths[end.ring].count for end in ends) > LOCK_MAX and west is not east:
            return False
        if apart == (1, 0):
            # A core cannot reach its east neighbour's memory, so everything goes in the west tile.
            moved = sum(self.half(n, east) for n in east.nets if n.shareable and west in n.nodes)
            return west.demand[-1] + moved <= CORE.memory and all(end.address is None for end in ends)
        return apart in ((0, 0), (0, 1))


def core_memory_error(graph: Graph, name: str, stack: int) -> FitError:
    core = graph.cores[name]
    hint = "use smaller objects or a smaller depth, or spread the work over more cores"
    return over_budget(
        f"core {name!r}", "bytes of memory", memory_claims(graph, core, stack), CORE.memory, core.loc, hint
    )


def _one_pin(pins: Sequence[tuple[Coord | None, Loc]]) -> Coord | None:
    distinct = {tile: loc for tile, loc in pins if tile}
    if len(distinct) > 1:
        notes = [(loc, f"this is pinned to {tile}") for tile, loc in distinct.items()]
        raise FitError("FIFOs that must share a channel are pinned to different tiles", notes[0][0], notes)
    return next(iter(distinct), None)
