"""The forms of a design that are worth trying on the array, from the fastest to the least demanding.

A `Candidate` is a set of choices, and `CANDIDATES` lists them all. Most designs fit as the first. Choices that make
no difference to a design give a form that has been seen already, which is not offered again.
"""

from collections.abc import Iterator
from typing import NamedTuple

from iron.check.deadlock import Deadlock
from iron.ir.diagnostics import FitError, listed
from iron.ir.graph import Graph
from iron.lowering.checking import carry_over, prove_live, rebalance, with_links
from iron.lowering.graph import links
from iron.lowering.graph.layouts import choose_layouts
from iron.lowering.graph.multiplexing import multiplex_rarest
from iron.lowering.graph.sharing import Shortage, Strategy, share_connections
from iron.lowering.stages import Balanced, Form, Live, Prepared


class Candidate(NamedTuple):
    multiplex: bool
    """Where FIFOs cannot share a channel, one FIFO carries several and the core copies them out."""
    tiled: bool
    """FIFOs hold the operands of matrix products in the multiplier's blocks, which takes memory tiles."""
    separations: int
    """How many times FIFOs that stall each other on one channel are parted, and paired with others."""
    own_order: bool
    """A shared channel follows the order in which the core uses its FIFOs. Even spacing takes fewer descriptors."""
    shared_memory: bool
    """FIFOs between two cores are counted on to need no DMA channel."""


CANDIDATES = tuple(
    Candidate(multiplex, tiled, separations, own_order, shared_memory)
    for multiplex in (False, True)
    for tiled in (True, False)
    for separations in range(5)
    for own_order in (True, False)
    for shared_memory in (True, False)
)


def forms(prepared: Prepared, optimize: bool) -> Iterator[tuple[Candidate, Form | FitError]]:
    """Each distinct form of a design, made only when it is asked for, or the reason why a candidate has none."""
    sharer = _Sharer(prepared.design, optimize)
    seen: list[object] = []
    for candidate in CANDIDATES:
        shared = sharer.share(candidate).outcome
        if isinstance(shared, Shortage):
            yield candidate, shared.error
        elif (structure := _structure(shared.graph)) not in seen:
            seen.append(structure)
            yield candidate, _prove(shared, prepared.proof)


class _Sharing(NamedTuple):
    """What went into sharing out the channels, and what came of it."""

    design: Balanced
    apart: frozenset[frozenset[str]]
    outcome: Balanced | Shortage


class _Sharer:
    """Shares channels for each candidate. A later candidate starts from the result of the one that it relaxes."""

    def __init__(self, design: Balanced, optimize: bool) -> None:
        self.design, self.optimize = design, optimize
        self.done: dict[Candidate, _Sharing] = {}

    def share(self, candidate: Candidate) -> _Sharing:
        if candidate.separations:
            sharing = self._separate(self.done[candidate._replace(separations=candidate.separations - 1)], candidate)
        elif candidate.multiplex:
            sharing = self._multiplex(self.done[candidate._replace(multiplex=False)], candidate)
        else:
            sharing = _share(self.design, candidate, apart=frozenset())
        self.done[candidate] = sharing
        return sharing

    def _separate(self, before: _Sharing, candidate: Candidate) -> _Sharing:
        if isinstance(before.outcome, Shortage) or not (stalling := _stalling_fifos(before.outcome)):
            return before
        return _share(before.design, candidate, before.apart | stalling)

    def _multiplex(self, sharing: _Sharing, candidate: Candidate) -> _Sharing:
        """Each round leaves one FIFO fewer."""
        while isinstance(sharing.outcome, Shortage):
            graph = multiplex_rarest(sharing.design.graph, sharing.design.launches, sharing.outcome.fifos)
            if graph is None:
                break
            sharing = _share(rebalance(graph, self.optimize), candidate, apart=frozenset())
        return sharing


def _share(design: Balanced, candidate: Candidate, apart: frozenset[frozenset[str]]) -> _Sharing:
    laid_out = with_links(design, links.convert_layouts(choose_layouts(design.graph, for_fifos=candidate.tiled)))
    strategy = Strategy(candidate.shared_memory, candidate.own_order, apart)
    shared = share_connections(laid_out.graph, laid_out.launches, strategy)
    return _Sharing(design, apart, shared if isinstance(shared, Shortage) else with_links(laid_out, shared))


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


def _prove(design: Balanced, proof: Live) -> Form | FitError:
    """Added links only add room, so the first proof still holds. Sharing a channel adds waits, and needs a new one."""
    graph = design.graph
    if _structure(graph) == _structure(proof.graph):
        return Form(graph, proof.launches)
    same_launches = graph.sequences is proof.graph.sequences
    if same_launches and not graph.bundles and graph.depths.items() >= proof.graph.depths.items():
        return Form(graph, carry_over(proof.launches, graph))
    live = prove_live(design, may_grow=True)
    if isinstance(live, Live):
        return Form(live.graph, live.launches)
    shared = dict.fromkeys(graph.fifos[name].origin for bundle in graph.bundles for name in bundle.order)
    return FitError(
        f"FIFOs {listed(shared)} must share DMA channels, and no order was found for them that cannot hang",
        live.at,
        live.notes,
        "use fewer FIFOs at one tile, or a wider device",
    )
