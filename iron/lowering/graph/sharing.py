"""Connection reuse: where there are more FIFOs than DMA channels or wires, several take turns on one.

Every FIFO keeps its own buffers and locks, so a wrong order of objects could stall but never mix up data.
The deadlock check runs again on the result.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from iron.check.launch import Launch
from iron.device.switch import STEPS, neighbour, wires
from iron.device.tiles import CORE, MEM, SHIM, Coord, TileKind
from iron.ir.connection import Connection, may_share_memory, shareable_fifos
from iron.ir.diagnostics import FitError, Loc, listed, plural
from iron.ir.graph import Fifo, FifoBundle, Graph, RingId
from iron.lowering.effort import Effort
from iron.lowering.fit.budget import LOCKS_PER_RING, Claim, over_budget
from iron.lowering.graph.interleaving import LONGEST_ORDER, CoreOrders, Interleaver
from iron.lowering.graph.links import stage
from iron.lowering.graph.merges import Merges, Pairing, Use

_NEAREST = 8
"""How many other connections each is tried with."""
_MOST_NAMED = 12


class Strategy(NamedTuple):
    """What may be done when a tile has more FIFOs than channels."""

    shared_memory: bool
    """Count on FIFOs between two cores going through shared memory."""
    own_order: bool
    """Follow the order in which a core uses its FIFOs."""
    apart: frozenset[frozenset[str]] = frozenset()
    """Sets of the user's FIFOs that must not all be on one channel."""
    at_cores: CoreOrders = CoreOrders.ANY
    host_packets: bool = False
    """Where the shims lack channels, the host sends packets, which need no fixed order."""


class Crowd(NamedTuple):
    """FIFOs that compete for something, by the user's names, and how many too many they are."""

    fifos: frozenset[str]
    excess: int
    channels: Sequence[Sequence[RingId]] = ()
    """If they compete for the channels or the locks of a core: its ports that would be on each."""


class Shortage(NamedTuple):
    """Why sharing channels is not enough for a design."""

    crowds: Sequence[Crowd]
    error: FitError


class _Pool(NamedTuple):
    """Channels or wires, and the connections that need one each."""

    need: str
    """The two numbers, in a sentence."""
    loc: Loc
    uses: list[Use]
    capacity: int
    merge_all_alike: bool = False
    """Links must also be packed into tiles, which is easy only if like parts of a design are merged alike."""
    keep_parts_apart: bool = False
    """The parts of one split or join are there to move side by side, so they do not take turns to save a wire."""
    of_a_core: bool = False


def _channel_pool(who: str, side: str, loc: Loc, uses: list[Use], capacity: int) -> _Pool:
    need = f"{who} would need {len(uses)} {side} DMA channels of {capacity}"
    kind = uses[0].terminal.kind
    return _Pool(need, loc, uses, capacity, merge_all_alike=kind is MEM, of_a_core=kind is CORE)


class _Ordered(NamedTuple):
    merge: Pairing
    order: tuple[str, ...]
    length: int
    """The turns of a period, or of a whole launch if the host paces them."""


def share_connections(graph: Graph, launches: Sequence[Launch], strategy: Strategy, effort: Effort) -> Graph | Shortage:
    """Merge connections, the cheapest first, until no pool of channels or wires has too many users."""
    if shortage := _lock_shortage(graph):
        return shortage
    interleaver = Interleaver(graph, launches, strategy.own_order, strategy.at_cores)
    while True:
        merges = Merges(graph, strategy.apart, strategy.host_packets)
        effort.spend(len(graph.ends) / 3)
        if not (pools := _overfull_pools(merges, strategy.shared_memory)):
            return graph
        chosen: list[_Ordered] = []
        for pool in pools:
            chosen += _choose(merges, interleaver, pool, chosen, effort)
        if not chosen:
            return _channel_shortage(graph, interleaver, pools)
        for ordered in chosen:
            graph = _apply(graph, interleaver, ordered)


# Counting.


def _overfull_pools(merges: Merges, shared_memory: bool) -> list[_Pool]:
    """Those of the first kind that has any: cores, groups of links, all shims, all memory tiles, wires."""
    uses = [use for use in merges.uses if _needs_channel(merges.graph, use, shared_memory)]
    kinds = (
        _core_pools(merges.graph, uses),
        _group_pools(merges),
        _row_pools(merges.graph, uses, SHIM),
        _row_pools(merges.graph, uses, MEM),
        _wire_pools(merges.graph, uses),
    )
    for pools in kinds:
        if overfull := [pool for pool in pools if len(pool.uses) > pool.capacity]:
            return overfull
    return []


def _needs_channel(graph: Graph, use: Use, shared_memory: bool) -> bool:
    if not may_share_memory(graph, use.connection):
        return True
    to_itself = use.far_owners == (use.terminal.order[0].owner,)
    cores = [graph.cores[end.owner] for end in use.connection.ends]
    to_relay = any(core.relays_for == other.name for core in cores for other in cores)
    return not (shared_memory or to_itself or to_relay)


def _core_pools(graph: Graph, uses: Sequence[Use]) -> Iterator[_Pool]:
    sides = defaultdict(list)
    for use in uses:
        if use.terminal.kind is CORE:
            sides[use.terminal.order[0].owner, use.terminal.sends].append(use)
    for (core, sends), own in sides.items():
        yield _channel_pool(f"core {core!r}", "output" if sends else "input", graph.cores[core].loc, own, CORE.channels)


def _side(sends: bool) -> str:
    return "sending" if sends else "receiving"


def _group_pools(merges: Merges) -> Iterator[_Pool]:
    for (group, sends), uses in merges.by_group.items():
        if uses:
            who = f"the memory tile of the {group[0]}"
            yield _channel_pool(who, _side(sends), merges.graph.loc, uses, MEM.channels)


def _row_pools(graph: Graph, uses: Sequence[Use], kind: TileKind) -> Iterator[_Pool]:
    sides = defaultdict(list)
    for use in uses:
        if use.terminal.kind is kind:
            sides[use.terminal.sends].append(use)
    who, capacity = f"the {kind.name}s of {graph.device.name}", kind.channels * graph.device.columns
    for sends, own in sides.items():
        yield _channel_pool(who, _side(sends), graph.loc, own, capacity)


def _wire_pools(graph: Graph, uses: Sequence[Use]) -> Iterator[_Pool]:
    """Every stream between the cores and the rest crosses between the same two rows, wherever things are placed."""
    down: dict[Connection, Use] = {}
    up: dict[Connection, Use] = {}
    for use in uses:
        if use.terminal.kind is not CORE:
            continue
        if use.terminal.sends and any(terminal.kind is not CORE for terminal in use.far):
            down[use.connection] = use
        elif use.connection.source.kind is not CORE:
            up.setdefault(use.connection, use)
    columns = graph.device.columns
    for crossing, start, direction in ((down, Coord(0, 2), "South"), (up, Coord(0, 1), "North")):
        stop, capacity = neighbour(start, direction), wires(start.kind, direction) * columns
        if len(crossing) > capacity:
            where = f"row {start.row} to row {stop.row}, whose links carry"
            if columns == 1:
                where = f"tile {start} to {stop}, a link that carries"
            need = f"{len(crossing)} streams must cross from {where} {capacity}"
            first = next(iter(crossing)).source.order[0]
            yield _Pool(need, first.loc, list(crossing.values()), capacity, keep_parts_apart=True)


def _lock_shortage(graph: Graph) -> Shortage | None:
    """A FIFO keeps its locks when it shares a channel, and a DMA reaches only those of its own tile."""
    crowds, errors = [], []
    most = CORE.locks // LOCKS_PER_RING
    busy = [core for core in graph.cores.values() if len(graph.ends_of(core.name)) > most]
    shareable = shareable_fifos(graph) if busy else set()
    for core in busy:
        fifos = _fewest_dma_fifos(graph, core.name, shareable)
        if len(fifos) > most:
            ports = [[end.ring] for end in graph.ends_of(core.name) if graph.fifos[end.fifo] in fifos]
            crowds.append(Crowd(frozenset(fifo.origin for fifo in fifos), len(fifos) - most, ports))
            claims = [Claim(f"FIFO {fifo.origin!r}", LOCKS_PER_RING, fifo.loc) for fifo in fifos]
            hint = f"a core has locks for {most} FIFOs that a DMA moves; pack some into one, or use more cores"
            errors.append(over_budget(f"core {core.name!r}", "locks", claims, CORE.locks, core.loc, hint))
    return Shortage(crowds, errors[0]) if errors else None


def _fewest_dma_fifos(graph: Graph, core: str, shareable: Set[str]) -> list[Fifo]:
    """Those of a core's FIFOs that need a DMA, even if the cores that it exchanges most with are its neighbours."""
    by_partner = defaultdict(list)
    fifos = []
    for end in graph.ends_of(core):
        if end.fifo in shareable:
            partner = next((other.owner for other in graph.ends_on(end.fifo) if other.owner != core), core)
            by_partner[partner].append(graph.fifos[end.fifo])
        elif graph.fifos[end.fifo].via != "cascade":
            fifos.append(graph.fifos[end.fifo])
    by_partner.pop(core, None)
    distant = sorted(by_partner.values(), key=len, reverse=True)[len(STEPS) :]
    return fifos + [fifo for shared in distant for fifo in shared]


def _channel_shortage(graph: Graph, interleaver: Interleaver, pools: Sequence[_Pool]) -> Shortage:
    crowds = []
    for pool in pools:
        origins = frozenset(graph.fifos[name].origin for use in pool.uses for name in use.terminal.fifos)
        ports = [[end.ring for end in use.terminal.ends] for use in pool.uses] if pool.of_a_core else []
        crowds.append(Crowd(origins, len(pool.uses) - pool.capacity, ports))
    pool = pools[0]
    names = list(dict.fromkeys(name for use in pool.uses for name in use.terminal.fifos))
    shown = {graph.fifos[name].origin: interleaver.counts[name] for name in names[:_MOST_NAMED]}
    message = f"{pool.need}, for FIFOs {listed(shown)}"
    if len(names) > _MOST_NAMED:
        message += f" among {len(names)}"
    notes = []
    for name, counts in shown.items():
        count = "an undecided number of objects" if None in counts else plural(counts[0] or 0, "object")
        notes.append((graph.fifos[name].loc, f"{name!r} moves {count} in a launch"))
    hint = (
        f"FIFOs share a channel if they take turns in a fixed order of at most {LONGEST_ORDER} objects, and an idle "
        "core can lend its own for any fixed order; pack some into one FIFO, leave cores idle, or use a wider device"
    )
    return Shortage(crowds, FitError(message, pool.loc, notes, hint))


# Merging.


def _choose(
    merges: Merges, interleaver: Interleaver, pool: _Pool, others: Sequence[_Ordered], effort: Effort
) -> list[_Ordered]:
    """The cheapest merges in a pool, as many as help and leave each other and the `others` alone."""
    uses = sorted(pool.uses, key=lambda use: (use.far_owners, use.connection.fifos))
    pairs = [(a, b) for i, a in enumerate(uses) for b in uses[i + 1 : i + 1 + _NEAREST]]
    if pool.keep_parts_apart:
        pairs = [(a, b) for a, b in pairs if not (a.far_owners == b.far_owners and a.far[0].kind is MEM)]
    alike = [(a, b) for a, b in pairs if a.far_owners == b.far_owners and a.far[0].kind is CORE]
    wanted = len(uses) - pool.capacity
    if options := _cheapest(merges, interleaver, alike, effort):
        wanted = len(uses) if pool.merge_all_alike else wanted
    else:
        options = _cheapest(merges, interleaver, pairs, effort)
    chosen: list[_Ordered] = []
    touched = {thing for other in others for thing in other.merge.touches}
    for option in options:
        if len(chosen) < wanted and touched.isdisjoint(option.merge.touches):
            chosen.append(option)
            touched |= option.merge.touches
    return chosen


def _cheapest(
    merges: Merges, interleaver: Interleaver, pairs: Sequence[tuple[Use, Use]], effort: Effort
) -> list[_Ordered]:
    """Those that tie fewest links together, then avoid packets, then have the shortest order, then add fewest links."""

    def ties(merge: Pairing) -> tuple[int, bool]:
        return merge.links, merge.packets

    def length(ordered: _Ordered) -> tuple[int, int]:
        return ordered.length, len(ordered.merge.staged)

    effort.spend(len(pairs) / 2)
    possible = [merge for a, b in pairs if (merge := merges.of(a, b))]
    for _, equals in groupby(sorted(possible, key=ties), key=ties):
        options = []
        for merge in equals:
            effort.spend(0.3)
            names = sorted(name for use in merge.uses for name in use.terminal.fifos)
            if merge.paced_by_host:
                if (turns := interleaver.turns_of_the_host(names)) is not None:
                    options.append(_Ordered(merge, tuple(names), turns))
            elif order := interleaver.order(names, [end for use in merge.uses for end in use.connection.ends]):
                options.append(_Ordered(merge, order, len(order)))
        if options:
            least = min(map(length, options))
            return [option for option in options if length(option) == least]
    return []


def _apply(graph: Graph, interleaver: Interleaver, ordered: _Ordered) -> Graph:
    renamed: dict[str, str] = {}
    for end in ordered.merge.staged:
        graph, renamed[end.fifo] = stage(graph, end)
        interleaver.counts[renamed[end.fifo]] = interleaver.counts[end.fifo]
    order = tuple(renamed.get(name, name) for name in ordered.order)
    bundle = FifoBundle(order, ordered.merge.packets, ordered.merge.paced_by_host)
    kept = [other for other in graph.bundles if set(other.order).isdisjoint(bundle.order)]
    return replace(graph, bundles=(*kept, bundle))
