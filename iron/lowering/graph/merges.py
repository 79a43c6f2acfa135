"""The ways in which two connections can come to use one channel."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from iron.device.switch import RULES_PER_SLAVE
from iron.device.tiles import CORE, MEM, SHIM
from iron.ir.connection import Connection, Terminal, connections, link_groups
from iron.ir.graph import End, Graph
from iron.lowering.graph.interleaving import Turns

Group = tuple[str, ...]


class Use(NamedTuple):
    """A channel, and the connection that it is an end of."""

    connection: Connection
    terminal: Terminal

    @property
    def far(self) -> list[Terminal]:
        return [terminal for terminal in self.connection.terminals if terminal is not self.terminal]

    @property
    def far_owners(self) -> tuple[str, ...]:
        return tuple(sorted({end.owner for terminal in self.far for end in terminal.ends}))


class Merge(NamedTuple):
    links: int
    """How many links it ties to one memory tile."""
    packets: bool
    order: tuple[str, ...]
    staged: tuple[End, ...]
    """Ends that first move behind a link, so that both connections have the same far side."""
    touches: frozenset[object]
    """The connections and groups of links that it changes."""

    @property
    def cost(self) -> tuple[int, ...]:
        return self.links, self.packets, len(self.order), len(self.staged)


class Merges:
    def __init__(self, graph: Graph, turns: Turns, apart: Iterable[frozenset[str]]) -> None:
        self.graph, self.turns, self.apart = graph, turns, apart
        self.uses = [
            Use(connection, terminal) for connection in connections(graph) for terminal in connection.terminals
        ]
        self.groups = link_groups(graph, (use.terminal for use in self.uses))
        self.by_group: dict[tuple[Group, bool], list[Use]] = defaultdict(list)
        for use in (use for use in self.uses if use.terminal.kind is MEM):
            self.by_group[self.groups[use.terminal.order[0].owner], use.terminal.sends].append(use)

    def of(self, a: Use, b: Use) -> Merge | None:
        """One connection if both have the same ends; else packets from one sender; else a link in between."""
        both = a.connection, b.connection
        ends = [end for connection in both for terminal in connection.terminals for end in terminal.ends]
        if any(end.channel is not None for end in ends) or a.terminal.fifos == b.terminal.fifos:
            return None
        together = {self.graph.fifos[name].origin for use in (a, b) for name in use.terminal.fifos}
        if any(names <= together for names in self.apart):
            return None
        packets = any(connection.bundle.packets for connection in both)
        same_source = _one_place([end for end in ends if end.produces])
        steerable = all(c.bundle.packets or len(c.fifos) == 1 for c in both)
        steerable &= sum(len(c.fifos) for c in both) <= RULES_PER_SLAVE and (packets or a.terminal.kind is not SHIM)
        if same_source and not packets and _same_sinks(*both):
            return self._plan(a, b, [], packets=False)
        if a.terminal.sends and same_source and steerable:
            return self._plan(a, b, [], packets=True)
        shared_broadcast = any(len(c.fifos) > 1 and len(c.sinks) > 1 and not c.bundle.packets for c in both)
        if a.terminal.kind is MEM or shared_broadcast or not _one_place([*a.terminal.ends, *b.terminal.ends]):
            return None
        # A connection whose far side is already a link needs no second one, if there is room beside it.
        fewest = [use for use in (a, b) if [t.kind for t in use.far] != [MEM] or use.connection.bundle.packets]
        return self._plan(a, b, fewest, packets=False) or self._plan(a, b, [a, b], packets=False)

    def _plan(self, a: Use, b: Use, staged: Sequence[Use], packets: bool) -> Merge | None:
        """The merge, if the links that it ties together can fit a memory tile and there is an order for it."""
        kept = [use.connection for use in (a, b) if use not in staged]
        links, touches = 0, set[object]((a.connection, b.connection))
        for sends in (True,) if packets else (True, False):
            shared = [t for c in kept for t in c.terminals if t.kind is MEM and t.sends == sends]
            added = staged if a.terminal.sends != sends else []
            groups = {self.groups[terminal.order[0].owner] for terminal in shared}
            # Later merges can leave one channel for each place that the links exchange data with.
            for side in (sends, not sends):
                places = {use.far_owners for group in groups for use in self.by_group[group, side]}
                if len(places) + len(added) - (side == sends and (packets or bool(added))) > MEM.channels:
                    return None
            if len({self.graph.links[name].tile for group in groups for name in group} - {None}) > 1:
                return None
            links += sum(map(len, groups)) + sum(len(use.terminal.ends) for use in added)
            touches |= groups
        ends = [end for use in (a, b) for terminal in use.connection.terminals for end in terminal.ends]
        if not (order := self.turns.order(sorted([*a.terminal.fifos, *b.terminal.fifos]), ends)):
            return None
        return Merge(
            links, packets, order, tuple(end for use in staged for end in use.terminal.ends), frozenset(touches)
        )


def _one_place(ends: Sequence[End]) -> bool:
    """Whether the ends are of one kind, and nothing keeps them on different tiles."""
    places = {end.owner if end.kind is CORE else end.tile for end in ends} - {None}
    return len({end.kind for end in ends}) == 1 and len(places) <= 1


def _same_sinks(a: Connection, b: Connection) -> bool:
    if len(a.sinks) == len(b.sinks) == 1:
        return _one_place([*a.sinks[0].ends, *b.sinks[0].ends])
    cores = [{sink.order[0].owner if sink.kind is CORE else None for sink in c.sinks} for c in (a, b)]
    return cores[0] == cores[1] and None not in cores[0]
