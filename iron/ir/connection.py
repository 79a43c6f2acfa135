"""Connections: the DMA channels and the route that one or more FIFOs use."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import cached_property
from math import ceil, gcd
from typing import NamedTuple

from msgspec import Struct

from iron.device.tiles import CORE, MEM, TileKind
from iron.ir.graph import End, FifoBundle, Graph


class Terminal(Struct, frozen=True, eq=False, dict=True):
    """One DMA channel. At a shim it is a placeholder that each transfer fills; elsewhere it runs for ever."""

    order: tuple[End, ...]
    """The end that each object in turn belongs to."""

    @property
    def kind(self) -> TileKind:
        return self.order[0].kind

    @property
    def sends(self) -> bool:
        return self.order[0].produces

    @cached_property
    def ends(self) -> list[End]:
        return list({end.fifo: end for end in self.order}.values())

    @cached_property
    def fifos(self) -> list[str]:
        return list(dict.fromkeys(end.fifo for end in self.order))


class Connection(Struct, frozen=True, eq=False, dict=True):
    """One sending channel, and the channels that receive from it."""

    bundle: FifoBundle
    source: Terminal
    sinks: tuple[Terminal, ...]

    @property
    def terminals(self) -> tuple[Terminal, ...]:
        return (self.source, *self.sinks)

    @cached_property
    def ends(self) -> list[End]:
        return [end for terminal in self.terminals for end in terminal.ends]

    @property
    def fifos(self) -> list[str]:
        return self.source.fifos


class Turn(NamedTuple):
    """Objects of one FIFO that pass over a connection one after another."""

    fifo: str
    objects: int


def turns_of(bundle: FifoBundle, counts: Mapping[str, int]) -> tuple[int, list[Turn]]:
    """How many rounds move so many objects of each FIFO, and the turns of one round."""
    if not bundle.paced_by_host:
        first = bundle.order[0]
        return counts[first] // bundle.order.count(first), [Turn(name, 1) for name in bundle.order]
    rounds = gcd(*counts.values())
    shares = {name: count // rounds for name, count in counts.items() if count}
    if not shares:
        return 0, [Turn(name, 1) for name in bundle.order]
    # The objects of the rarer FIFOs are spread evenly, and the busiest fills the gaps between them.
    *rarer, busiest = sorted(shares, key=shares.__getitem__)
    times = sorted((Fraction(nth, shares[name]), name) for name in rarer for nth in range(shares[name]))
    turns, sent = [], 0
    for time, name in times:
        due = ceil(time * shares[busiest])
        turns += [Turn(busiest, due - sent), Turn(name, 1)]
        sent = due
    turns.append(Turn(busiest, shares[busiest] - sent))
    return rounds, [turn for turn in turns if turn.objects]


def connections(graph: Graph) -> list[Connection]:
    """One for each bundle, and one for every other FIFO that is not a cascade."""
    bundled = {name for bundle in graph.bundles for name in bundle.order}
    singles = [
        FifoBundle((name,), packets=fifo.via == "packet")
        for name, fifo in graph.fifos.items()
        if name not in bundled and fifo.via != "cascade"
    ]
    return [connect(graph, bundle) for bundle in (*singles, *graph.bundles)]


def connect(graph: Graph, bundle: FifoBundle) -> Connection:
    """The channels of a bundle. Without packets, its FIFOs also share the receiving channel of each consumer."""
    source = Terminal(tuple(graph.producer(name) for name in bundle.order))
    if bundle.packets or len(bundle.order) == 1:
        sinks = [Terminal((end,)) for name in source.fifos for end in graph.consumers(name)]
        return Connection(bundle, source, tuple(sinks))
    orders = defaultdict(list)
    for name in bundle.order:
        for end in graph.consumers(name):
            orders[end.owner if end.kind is CORE else end.kind].append(end)
    return Connection(bundle, source, tuple(Terminal(tuple(order)) for order in orders.values()))


def may_share_memory(graph: Graph, connection: Connection) -> bool:
    """Whether two adjacent cores could do without this connection."""
    ends = connection.ends
    if len(ends) != 2 or graph.fifos[ends[0].fifo].via is not None:
        return False
    return all(end.kind is CORE and end.channel is None for end in ends)


def shareable_fifos(graph: Graph) -> set[str]:
    """The FIFOs that need no DMA if their two cores are placed side by side."""
    return {connection.fifos[0] for connection in connections(graph) if may_share_memory(graph, connection)}


def link_groups(graph: Graph, terminals: Iterable[Terminal]) -> dict[str, tuple[str, ...]]:
    """For each link, all those that must be on its memory tile because they share channels."""
    groups: dict[str, tuple[str, ...]] = {name: (name,) for name in graph.links}
    for terminal in (terminal for terminal in terminals if terminal.kind is MEM and len(terminal.order) > 1):
        merged = tuple(dict.fromkeys(name for end in terminal.ends for name in groups[end.owner]))
        groups |= dict.fromkeys(merged, merged)
    return groups
