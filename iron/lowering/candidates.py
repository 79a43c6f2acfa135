"""The forms of a design that are worth trying on the array, from the fastest to the least demanding.

A `Candidate` is a set of choices, and `CANDIDATES` lists them all. Most designs fit as the first. Choices that make
no difference to a design give a form that has been seen already, which is not offered again.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from iron.check.deadlock import Deadlock
from iron.ir.connection import shareable_fifos
from iron.ir.diagnostics import FitError, listed
from iron.ir.graph import Graph
from iron.lowering.checking import carry_over, prove_live, rebalance, with_links
from iron.lowering.control.waits import unconfirmed_cores
from iron.lowering.effort import STEPS, Effort
from iron.lowering.graph import patterns
from iron.lowering.graph.buffering import single_buffered
from iron.lowering.graph.interleaving import CoreOrders
from iron.lowering.graph.layouts import choose_layouts
from iron.lowering.graph.multiplexing import Eligible, Members, eligible_fifos, more_members, multiplex
from iron.lowering.graph.precision import settle_precision
from iron.lowering.graph.receipts import confirm_ends
from iron.lowering.graph.relays import add_relays
from iron.lowering.graph.sharing import Shortage, Strategy, share_connections
from iron.lowering.stages import Balanced, Form, Live, Prepared

_RESERVE = STEPS / 4
_STEPS_PER_END = 4
"""The effort of proving a form and counting its demands."""


class Candidate(NamedTuple):
    """The choices that make one form of a design."""

    at_cores: CoreOrders
    """The fewer orders a core's channel may be shared in, the more is left to the remedies below."""
    host_packets: bool
    """Where the shims lack channels, the host sends packets."""
    relays: bool
    """Where a core still lacks channels, idle cores beside it lend theirs."""
    multiplex: bool
    """Where FIFOs cannot share a channel, one FIFO carries several and the core copies them out."""
    tiled: bool
    """FIFOs hold the operands of matrix products in the multiplier's blocks, which takes memory tiles."""
    double_buffered: bool
    """Links with large objects fill one buffer while they send another."""
    separations: int
    """How many times FIFOs that stall each other on one channel are parted, and paired with others."""
    own_order: bool
    """A shared channel follows the order in which the core uses its FIFOs. Even spacing takes fewer descriptors."""
    shared_memory: bool
    """FIFOs between two cores are counted on to need no DMA channel."""


_REMEDIES = (
    # at_cores, host_packets, relays, multiplex
    (CoreOrders.ANY, False, False, False),
    (CoreOrders.ANY, False, False, True),
    (CoreOrders.ANY, True, True, True),
    (CoreOrders.EVEN, True, True, True),
    (CoreOrders.NONE, True, True, True),
)
CANDIDATES = tuple(
    Candidate(*remedies, tiled, double_buffered, separations, own_order, shared_memory)
    for remedies in _REMEDIES
    for tiled in (True, False)
    for double_buffered in (True, False)
    for separations in range(5)
    for own_order in (True, False)
    for shared_memory in (True, False)
)


def forms(prepared: Prepared, optimize: bool, effort: Effort) -> Iterator[tuple[Candidate, Form | FitError]]:
    """Each distinct form of a design, made only when it is asked for, or the reason why a candidate has none."""
    sharer = _Sharer(prepared, optimize, effort)
    seen: list[object] = []
    for candidate in CANDIDATES:
        # Separations seldom help, so they leave some of the effort to the candidates after them.
        if candidate.separations and effort.left < _RESERVE:
            continue
        shared = sharer.share(candidate).outcome
        if isinstance(shared, Shortage):
            yield candidate, shared.error
        elif (structure := _structure(shared.graph)) not in seen:
            seen.append(structure)
            effort.spend(_STEPS_PER_END * len(shared.graph.ends))
            yield candidate, prove(shared, prepared.proof)
        if effort.exhausted:
            return


class _Sharing(NamedTuple):
    """What went into sharing out the channels, and what came of it."""

    design: Balanced
    apart: frozenset[frozenset[str]]
    outcome: Balanced | Shortage


class _Sharer:
    """Shares channels for each candidate. A later candidate starts from the result of the one that it relaxes."""

    def __init__(self, prepared: Prepared, optimize: bool, effort: Effort) -> None:
        self.design, self.proof, self.optimize, self.effort = prepared.design, prepared.proof, optimize, effort
        self.done: dict[Candidate, _Sharing] = {}
        self._known_stalls: list[tuple[object, set[frozenset[str]]]] = []

    def share(self, candidate: Candidate) -> _Sharing:
        if self.done:
            candidate = self._simplest(candidate)
        if candidate in self.done:
            return self.done[candidate]
        if candidate.separations:
            sharing = self._separate(candidate)
        elif candidate.relays:
            sharing = self._relay(self.share(candidate._replace(relays=False)), candidate)
        elif candidate.multiplex:
            sharing = self._multiplex(candidate)
        else:
            sharing = self._share(self.design, candidate, apart=frozenset())
        self.done[candidate] = sharing
        return sharing

    def _simplest(self, candidate: Candidate) -> Candidate:
        """The earliest candidate that means the same for this design."""
        changes: dict[str, Any] = dict.fromkeys(self._choices_without_effect, True)
        return candidate._replace(**changes)

    @cached_property
    def _choices_without_effect(self) -> list[str]:
        graph = self.design.graph
        has_effect = {
            "tiled": choose_layouts(graph, for_fifos=True).fifos != graph.fifos,
            "double_buffered": single_buffered(graph).depths != graph.depths,
            "own_order": bool(graph.cores),
            "shared_memory": bool(shareable_fifos(graph)),
        }
        return [choice for choice, matters in has_effect.items() if not matters]

    def _share(self, design: Balanced, candidate: Candidate, apart: frozenset[frozenset[str]]) -> _Sharing:
        graph = design.graph if candidate.double_buffered else single_buffered(design.graph)
        graph = settle_precision(choose_layouts(graph, for_fifos=candidate.tiled))
        laid_out = with_links(design, patterns.convert_layouts(graph))
        strategy = Strategy(
            candidate.shared_memory, candidate.own_order, apart, candidate.at_cores, candidate.host_packets
        )
        shared = share_connections(laid_out.graph, laid_out.launches, strategy, self.effort)
        return _Sharing(design, apart, shared if isinstance(shared, Shortage) else with_links(laid_out, shared))

    def _separate(self, candidate: Candidate) -> _Sharing:
        before = self.share(candidate._replace(separations=candidate.separations - 1))
        nothing_stalled = candidate.separations > 1 and before is self.share(candidate._replace(separations=0))
        if nothing_stalled or isinstance(before.outcome, Shortage):
            return before
        if not (stalling := self._stalling(before.outcome)):
            return before
        parted = self._share(before.design, candidate, before.apart | stalling)
        return self._relay(parted, candidate) if candidate.relays else parted

    def _stalling(self, design: Balanced) -> set[frozenset[str]]:
        """Many candidates come to the same form, and finding its stalls takes many runs of the deadlock check."""
        structure = _structure(design.graph)
        for known, stalling in self._known_stalls:
            if known == structure:
                return stalling
        self.effort.spend(_STEPS_PER_END * len(design.graph.ends) / 2)
        self._known_stalls.append((structure, _stalling_fifos(design)))
        return self._known_stalls[-1][1]

    def _multiplex(self, candidate: Candidate) -> _Sharing:
        """Multiplex more and more FIFOs, until the rest can share channels."""
        sharing = self.share(candidate._replace(multiplex=False))
        members: Members = {}
        while isinstance(sharing.outcome, Shortage) and not self.effort.exhausted:
            more = more_members(members, self._eligible, sharing.outcome.crowds)
            if more == members:
                break
            members = more
            graph = multiplex(self.design.graph, self.design.launches, members, self._eligible)
            if graph is None:
                break
            transfers = sum(len(sequence.body) for sequence in graph.sequences)
            self.effort.spend(transfers / 2 + _STEPS_PER_END * len(self.design.graph.ends))
            sharing = self._share(rebalance(graph, self.optimize), candidate, apart=frozenset())
        return sharing

    def _relay(self, sharing: _Sharing, candidate: Candidate) -> _Sharing:
        """Add relays, until every core has channels enough or none is idle."""
        while isinstance(sharing.outcome, Shortage) and not self.effort.exhausted:
            graph = add_relays(sharing.design.graph, sharing.design.launches, sharing.outcome.crowds)
            if graph is None:
                break
            self.effort.spend(_STEPS_PER_END * len(graph.ends))
            sharing = self._share(self._confirmed(rebalance(graph, self.optimize)), candidate, sharing.apart)
        return sharing

    def _confirmed(self, design: Balanced) -> Balanced:
        """A relay that waits for each launch must be known to have started, like any core, so it may need a receipt."""
        if not any(design.graph.cores[name].relays_for for launch in design.launches for name in launch.gated):
            return design
        live = prove_live(design, may_grow=True)
        late = (
            {name for launch in live.launches for name in unconfirmed_cores(launch)} if isinstance(live, Live) else ()
        )
        return rebalance(confirm_ends(design.graph, sorted(late)), self.optimize) if late else design

    @cached_property
    def _eligible(self) -> dict[str, Eligible]:
        dependences = [dependence for live in self.proof.launches for dependence in live.dependences]
        ordered = {placeholder for each in dependences for placeholder in (each.waiter, each.other)}
        return eligible_fifos(self.design.graph, self.design.launches, ordered)


def _stalling_fifos(design: Balanced) -> set[frozenset[str]]:
    """The sets of the user's FIFOs that stall each other by sharing a channel, unless they get deeper."""
    if not design.graph.bundles:
        return set()
    deadlock = prove_live(design, may_grow=False)
    if isinstance(deadlock, Live):
        return set()
    cycles = [cycle for cycle in (deadlock, *deadlock.others) if isinstance(cycle, Deadlock)]
    bundles = [bundle for cycle in cycles for bundle in cycle.bundles]
    return {frozenset(design.graph.fifos[name].origin for name in bundle.order) for bundle in bundles}


def _structure(graph: Graph) -> object:
    """All that tells one form of a design from another."""
    return graph.fifos, graph.ends, graph.depths, graph.bundles


def prove(design: Balanced, proof: Live) -> Form | FitError:
    """Added links only add room, so the first proof still holds. Sharing a channel adds waits, and needs a new one."""
    graph = design.graph
    if _structure(graph) == _structure(proof.graph):
        return Form(graph, proof.launches)
    same_launches = graph.sequences is proof.graph.sequences and graph.cores.keys() == proof.graph.cores.keys()
    if same_launches and not graph.bundles and graph.depths.items() >= proof.graph.depths.items():
        return Form(graph, carry_over(proof.launches, graph))
    live = prove_live(design, may_grow=True)
    if isinstance(live, Live):
        if late := [graph.cores[name] for launch in live.launches for name in unconfirmed_cores(launch)]:
            return FitError(f"no output shows that core {late[0].name!r} has read its parameters", late[0].loc)
        return Form(live.graph, live.launches)
    shared = dict.fromkeys(graph.fifos[name].origin for bundle in graph.bundles for name in bundle.order)
    return FitError(
        f"FIFOs {listed(shared)} must share DMA channels, and no order was found for them that cannot hang",
        live.at,
        live.notes,
        "use fewer FIFOs at one tile, or a wider device",
    )
