"""Connection reuse: where there are more FIFOs than DMA channels, several take turns on one.

Every FIFO keeps its own buffers and locks, so a wrong order of turns could stall but never mix up data.
The deadlock check runs again on the result.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from iron.check.launch import Launch
from iron.device.tiles import CORE, MEM, SHIM
from iron.ir.connection import may_share_memory
from iron.ir.diagnostics import FitError, listed
from iron.ir.graph import Bundle, Graph
from iron.lowering.graph.interleaving import LONGEST_ORDER, Turns
from iron.lowering.graph.links import stage
from iron.lowering.graph.merges import Merge, Merges, Use

_NEAREST = 8
"""How many other connections each is tried with."""
_MOST_NAMED = 12


class Shortage(NamedTuple):
    """Some FIFOs have too few channels, and no two of them can share one."""

    fifos: Sequence[str]
    error: FitError


class Strategy(NamedTuple):
    shared_memory: bool
    """Count on FIFOs between two cores going through shared memory."""
    own_order: bool
    apart: frozenset[frozenset[str]] = frozenset()
    """Sets of the user's FIFOs that must not all be on one channel."""


class _Pool(NamedTuple):
    """Channels that are too few for their users."""

    who: str
    uses: list[Use]
    capacity: int
    target: int
    """How many users it is worth coming down to."""


def share_connections(graph: Graph, launches: Sequence[Launch], strategy: Strategy) -> Graph | Shortage:
    turns = Turns(graph, launches, strategy.own_order)
    while True:
        merges, chosen = Merges(graph, turns, strategy.apart), list[Merge]()
        for pool in _shortages(merges, strategy.shared_memory):
            if not (best := _cheapest(merges, pool, chosen)) and not chosen:
                return _shortage(graph, turns, pool)
            chosen += best
        if not chosen:
            return graph
        for merge in chosen:
            graph = _apply(graph, turns, merge)


def _shortages(merges: Merges, shared_memory: bool) -> Iterator[_Pool]:
    """The first kind there is of: sides of cores; groups of links; all shims; all memory tiles."""
    graph, device = merges.graph, merges.graph.device
    sides = defaultdict(list)
    for use in merges.uses:
        terminal, alone = use.terminal, use.far_owners == (use.terminal.order[0].owner,)
        if not (may_share_memory(graph, use.connection) and (shared_memory or alone)):
            sides[terminal.kind, terminal.order[0].owner if terminal.kind is CORE else "", terminal.sends].append(use)
    pools: dict[object, list[_Pool]] = {CORE: [], "groups": [], SHIM: [], MEM: []}
    for (kind, core, _), uses in sides.items():
        capacity = kind.channels * (1 if core else device.columns)
        who = f"core {core!r}" if core else f"the {kind.name}s of {device.name}"
        # Links must also be packed into tiles, which is easy only if like parts of a design are merged alike.
        pools[kind].append(_Pool(who, uses, capacity, 0 if kind is MEM else capacity))
    for (group, _), uses in merges.by_group.items():
        pools["groups"].append(_Pool(f"the memory tile of the {group[0]}", uses, MEM.channels, 0))
    return iter(next(filter(None, ([p for p in kind if len(p.uses) > p.capacity] for kind in pools.values())), ()))


def _cheapest(merges: Merges, pool: _Pool, others: Sequence[Merge]) -> list[Merge]:
    """The cheapest merges, as many as help and leave each other alone."""
    uses = sorted(pool.uses, key=lambda use: (use.far_owners, use.connection.fifos))
    pairs = [(a, b) for i, a in enumerate(uses) for b in uses[i + 1 : i + 1 + _NEAREST]]
    alike = [(a, b) for a, b in pairs if a.far_owners == b.far_owners and a.far[0].kind is CORE]
    options = [merge for a, b in alike if (merge := merges.of(a, b))]
    target = pool.target if options else pool.capacity
    options = options or [merge for a, b in pairs if (merge := merges.of(a, b))]
    least, chosen = min((merge.cost for merge in options), default=None), list[Merge]()
    touched = {thing for merge in others for thing in merge.touches}
    for merge in options:
        if merge.cost == least and touched.isdisjoint(merge.touches) and len(uses) - len(chosen) > target:
            chosen.append(merge)
            touched |= merge.touches
    return chosen


def _apply(graph: Graph, turns: Turns, merge: Merge) -> Graph:
    names: dict[str, str] = {}
    for end in merge.staged:
        graph, names[end.fifo] = stage(graph, end)
        turns.counts[names[end.fifo]] = turns.counts[end.fifo]
    bundle = Bundle(tuple(names.get(name, name) for name in merge.order), merge.packets)
    kept = [other for other in graph.bundles if not set(other.order) & set(bundle.order)]
    return replace(graph, bundles=(*kept, bundle))


def _shortage(graph: Graph, turns: Turns, pool: _Pool) -> Shortage:
    first = pool.uses[0].terminal.order[0]
    core = graph.cores.get(first.owner)
    names = list(dict.fromkeys(name for use in pool.uses for name in use.terminal.fifos))
    side = (("input", "output") if core else ("receiving", "sending"))[first.produces]
    shown = {graph.fifos[name].origin: turns.counts[name] for name in names[:_MOST_NAMED]}
    more = f" among {len(names)}" * (len(names) > _MOST_NAMED)
    counts = {name: "an undecided number of" if None in each else each[0] for name, each in shown.items()}
    error = FitError(
        f"{pool.who} would need {len(pool.uses)} {side} DMA channels of {pool.capacity}, "
        f"for FIFOs {listed(shown)}{more}",
        core.loc if core else graph.loc,
        [(graph.fifos[name].loc, f"{name!r} moves {count} objects in a launch") for name, count in counts.items()],
        f"FIFOs share a channel if they take turns in a fixed order of at most {LONGEST_ORDER} objects; "
        "pack some into one FIFO, bring one from a neighbouring core, or use a wider device",
    )
    return Shortage(names, error)
