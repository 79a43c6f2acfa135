"""The ways in which two connections can come to use one channel.

If both have the same ends they become one connection. If they only have the same sender, packet headers steer each
object to its own receivers. Otherwise a link is put between, after which they do have the same ends.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from iron.device.switch import RULES_PER_SLAVE
from iron.device.tiles import CORE, MEM, SHIM
from iron.ir.connection import Connection, Terminal, connections, link_groups
from iron.ir.graph import End, Graph
from iron.lowering.fit.loads import moves_by_object

Group = tuple[str, ...]
"""Links that must be on one memory tile, because they share channels."""


class Use(Struct, eq=False, dict=True):
    """A channel, and the connection that it is an end of."""

    connection: Connection
    terminal: Terminal

    @cached_property
    def far(self) -> list[Terminal]:
        """The connection's other channels."""
        return [terminal for terminal in self.connection.terminals if terminal is not self.terminal]

    @cached_property
    def far_owners(self) -> tuple[str, ...]:
        return tuple(sorted({end.owner for terminal in self.far for end in terminal.ends}))


class Pairing(NamedTuple):
    """A way to put two uses on one channel, which still needs an order for their objects."""

    uses: tuple[Use, Use]
    links: int
    """How many links it ties to one memory tile."""
    packets: bool
    staged: tuple[End, ...]
    """Ends that first move behind a link, so that both connections have the same far side."""
    touches: frozenset[Connection | Group]
    """What it changes."""
    paced_by_host: bool = False


class Merges:
    """The uses of channels in a graph, and how any two of them could be merged."""

    def __init__(self, graph: Graph, apart: Iterable[frozenset[str]], host_packets: bool) -> None:
        self.graph, self.apart, self.host_packets = graph, apart, host_packets
        self.uses = [Use(each, terminal) for each in connections(graph) for terminal in each.terminals]
        self.groups = link_groups(graph, (use.terminal for use in self.uses))
        self._by_object: dict[Connection, bool] = {}
        self.by_group: dict[tuple[Group, bool], list[Use]] = defaultdict(list)
        """The receiving and the sending channels of each group."""
        for use in self.uses:
            if use.terminal.kind is MEM:
                self.by_group[self._group(use.terminal), use.terminal.sends].append(use)

    def _group(self, terminal: Terminal) -> Group:
        return self.groups[terminal.order[0].owner]

    def of(self, a: Use, b: Use) -> Pairing | None:
        """The simplest merge of two uses of one kind of channel, if there is any."""
        both = a.connection, b.connection
        if a.terminal.fifos == b.terminal.fifos or any(end.channel is not None for c in both for end in c.ends):
            return None
        if self.apart:
            together = {self.graph.fifos[name].origin for use in (a, b) for name in use.terminal.fifos}
            if any(names <= together for names in self.apart):
                return None
        if self.host_packets and a.terminal.kind is SHIM and self._host_can_pace(a, b):
            return Pairing((a, b), links=0, packets=True, staged=(), touches=frozenset(both), paced_by_host=True)
        if _one_place(a.connection.source, b.connection.source) and all(map(self._moves_by_object, both)):
            if not any(connection.bundle.packets for connection in both) and _same_sinks(*both):
                return self._plan(a, b, staged=[], packets=False)
            # The host sends packets in a fixed order only if it is asked to.
            may_use_packets = a.terminal.kind is not SHIM or any(connection.bundle.packets for connection in both)
            if a.terminal.sends and may_use_packets and _can_steer(*both):
                return self._plan(a, b, staged=[], packets=True)
        if a.terminal.kind is MEM or any(map(_is_shared_broadcast, both)) or not _one_place(a.terminal, b.terminal):
            return None
        # A connection whose far side is already a link needs no second one, if there is room beside it.
        fewest = [use for use in (a, b) if [t.kind for t in use.far] != [MEM] or use.connection.bundle.packets]
        return self._plan(a, b, fewest, packets=False) or self._plan(a, b, [a, b], packets=False)

    def _host_can_pace(self, a: Use, b: Use) -> bool:
        ends = [*a.connection.ends, *b.connection.ends]
        return (
            a.terminal.sends
            and _one_place(a.terminal, b.terminal)
            and _can_steer(a.connection, b.connection)
            and all(self.graph.objects_per_buffer(end) == 1 for end in ends)
        )

    def _plan(self, a: Use, b: Use, staged: Sequence[Use], packets: bool) -> Pairing | None:
        """The merge, if the links that it ties together can fit a memory tile."""
        direct = [use.connection for use in (a, b) if use not in staged]
        if not all(map(self._moves_by_object, direct)):
            return None
        kept = [terminal for connection in direct for terminal in connection.terminals if terminal.kind is MEM]
        links = 0
        touches: set[Connection | Group] = {a.connection, b.connection}
        # Packets share only the sending channel. A circuit shares the receiving one too.
        for sends in (True,) if packets else (True, False):
            groups = {self._group(terminal) for terminal in kept if terminal.sends == sends}
            added = staged if a.terminal.sends != sends else []
            saved = 1 if packets or added else 0
            on_this_side = self._places(groups, sends) + len(added) - saved
            on_the_other = self._places(groups, not sends) + len(added)
            pins = {self.graph.links[name].tile for group in groups for name in group} - {None}
            if max(on_this_side, on_the_other) > MEM.channels or len(pins) > 1:
                return None
            links += sum(map(len, groups)) + sum(len(use.terminal.ends) for use in added)
            touches |= groups
        ends = tuple(end for use in staged for end in use.terminal.ends)
        return Pairing((a, b), links, packets, ends, frozenset(touches))

    def _moves_by_object(self, connection: Connection) -> bool:
        """A link that moves several objects with one descriptor cannot stop between them for another FIFO."""
        if connection not in self._by_object:
            self._by_object[connection] = all(moves_by_object(self.graph, end) for end in connection.ends)
        return self._by_object[connection]

    def _places(self, groups: Iterable[Group], sends: bool) -> int:
        """Later merges can leave one channel for each place that some links exchange data with."""
        return len({use.far_owners for group in groups for use in self.by_group[group, sends]})


def _one_place(a: Terminal, b: Terminal) -> bool:
    """Whether two channels are of one kind, and nothing keeps them on different tiles."""
    if a.kind is not b.kind:
        return False
    if a.kind is CORE:
        return a.order[0].owner == b.order[0].owner
    return len({end.tile for end in (*a.ends, *b.ends) if end.tile}) <= 1


def _same_sinks(a: Connection, b: Connection) -> bool:
    if len(a.sinks) == len(b.sinks) == 1:
        return _one_place(a.sinks[0], b.sinks[0])
    if any(sink.kind is not CORE for sink in (*a.sinks, *b.sinks)):
        return False
    return {sink.order[0].owner for sink in a.sinks} == {sink.order[0].owner for sink in b.sinks}


def _can_steer(a: Connection, b: Connection) -> bool:
    """Whether packet headers could tell all their FIFOs apart."""
    if any(len(c.fifos) > 1 and not c.bundle.packets for c in (a, b)):
        return False
    return len(a.fifos) + len(b.fifos) <= RULES_PER_SLAVE


def _is_shared_broadcast(connection: Connection) -> bool:
    return len(connection.fifos) > 1 and len(connection.sinks) > 1 and not connection.bundle.packets
