"""Giving every ring of a placed design its locks, and cores those by which they start and end a launch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from iron.check.launch import needs_gate
from iron.device.tiles import MEM, Coord
from iron.ir.graph import End, RingId
from iron.ir.physical import Lock
from iron.lowering.fit.budget import Claim, over_budget
from iron.lowering.fit.loads import lock_rounds, uses_relay
from iron.lowering.fit.netlist import Placed


class RingLocks(NamedTuple):
    """The locks that count a ring's full buffers and its free ones."""

    full: Lock
    free: Lock
    """For the contents of a link, which are never freed, this is `full` again."""


class Locks:
    """All the locks of a placed design. Making it raises `FitError` if a tile has too few."""

    def __init__(self, placed: Placed) -> None:
        self._placed, self._graph = placed, placed.graph
        self._by_tile: dict[Coord, list[Lock]] = defaultdict(list)
        self.rings: dict[tuple[RingId, int], RingLocks] = {}
        """For each part of each ring. A cascade has none."""
        self.relays: dict[End, Lock] = {}
        graph = placed.graph
        # Locks that only one tile can hold come first.
        for end in graph.rings.values():
            if end.kind is MEM:
                self._add_link(end.owner)
            elif end.fifo not in placed.in_shared_memory and graph.fifos[end.fifo].via != "cascade":
                self._add_port(end)
        for fifo in placed.in_shared_memory:
            self._add_shared(fifo)
        kernels = {name: core.kernel for name, core in graph.cores.items()}
        self.gates = {name: self._own(name, "launch") for name, kernel in kernels.items() if needs_gate(graph, kernel)}
        self.done = {name: self._own(name, "done") for name, kernel in kernels.items() if kernel.signals_end}

    def all(self) -> tuple[Lock, ...]:
        return tuple(lock for tile in sorted(self._by_tile) for lock in self._by_tile[tile])

    def _add_link(self, name: str) -> None:
        graph, tiles = self._graph, [self._placed.tile_of(name)]
        depth, rounds = graph.depths[name, 0].count, lock_rounds(graph, name)
        for part in range(graph.part_count(name)):
            if graph.links[name].contents:
                (full,) = self._new(name, tiles, {f"{name}.{part}.full": 1})
                self.rings[(name, 0), part] = RingLocks(full, full)
            else:
                held = graph.initial_buffers(name, part)
                self.rings[(name, 0), part] = self._pair(f"{name}.{part}", name, tiles, held * rounds, depth * rounds)
        for end in graph.ends_of(name):
            if uses_relay(graph, end):
                (self.relays[end],) = self._new(name, tiles, {f"{name}.{end.fifo}.relay": 0})

    def _add_port(self, end: End) -> None:
        held = 0 if end.produces else len(self._graph.fifos[end.fifo].init)
        tiles, depth = [self._placed.tile_of(end.owner)], self._graph.depths[end.ring].count
        self.rings[end.ring, 0] = self._pair(f"{end.owner}.{end.fifo}", end.owner, tiles, held, depth)

    def _add_shared(self, fifo: str) -> None:
        graph = self._graph
        source, sink = graph.ends_on(fifo)
        depth = graph.depths[source.ring].count + graph.depths[sink.ring].count
        tiles = self._placed.common_memories(fifo, near=source.owner)
        locks = self._pair(fifo, sink.owner, tiles, len(graph.fifos[fifo].init), depth)
        self.rings[source.ring, 0] = self.rings[sink.ring, 0] = locks

    def _own(self, core: str, purpose: str) -> Lock:
        return self._new(core, self._graph.device.memories(self._placed.tile_of(core)), {f"{core}.{purpose}": 0})[0]

    def _pair(self, name: str, owner: str, tiles: Sequence[Coord], full: int, total: int) -> RingLocks:
        return RingLocks(*self._new(owner, tiles, {f"{name}.full": full, f"{name}.free": total - full}))

    def _new(self, owner: str, tiles: Sequence[Coord], values: Mapping[str, int]) -> list[Lock]:
        """Locks with some names and initial values, on the first of some tiles that has enough left."""
        tile = next((t for t in tiles if len(self._by_tile[t]) + len(values) <= t.kind.locks), tiles[0])
        locks = self._by_tile[tile]
        for name, value in values.items():
            locks.append(Lock(name, tile, len(locks), value))
        if len(locks) > tile.kind.locks:
            claims = [Claim(repr(lock.name), 1) for lock in locks]
            at, hint = (self._graph.cores.get(owner) or self._graph.links[owner]).loc, "each FIFO takes two; use fewer"
            raise over_budget(f"tile {tile} of {owner!r}", "locks", claims, tile.kind.locks, at, hint)
        return locks[-len(values) :]
