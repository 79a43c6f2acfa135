"""Finding a form of a checked design that fits the array, and still cannot hang."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product

from msgspec.structs import replace

from iron.check.deadlock import Deadlock
from iron.check.launch import Launch, LiveLaunch, make_live, recount, with_more_room
from iron.ir.diagnostics import DesignError, FitError, listed
from iron.ir.graph import Graph
from iron.ir.physical import PhysicalDesign
from iron.lowering.fit.allocate import allocate
from iron.lowering.fit.netlist import Netlist
from iron.lowering.fit.place import placements
from iron.lowering.graph import links
from iron.lowering.graph.layouts import choose_layouts
from iron.lowering.graph.sharing import Strategy, share_connections

_MOST_STRATEGIES = 16


def make_all_live(graph: Graph, launches: Sequence[Launch]) -> tuple[Graph, list[LiveLaunch]]:
    """Depths that suit every launch."""
    lives = []
    for launch in launches:
        lives.append(make_live(graph, recount(graph, launch), may_grow=True))
        graph = lives[-1].network.graph
    for live in lives:
        live.network.graph = graph
    return graph, lives


def with_needed_links(graph: Graph, launches: Sequence[Launch], deadlock: Deadlock) -> tuple[Graph, list[LiveLaunch]]:
    """The links that layouts and shared channels need are real buffers too, and may break a cycle."""
    with suppress(DesignError):
        staged = links.convert_layouts(choose_layouts(graph, for_fifos=True))
        staged = share_connections(staged, [recount(staged, launch) for launch in launches], Strategy(True, True))
        if len(staged.links) > len(graph.links):
            return make_all_live(replace(staged, bundles=()), launches)
    raise deadlock


def fit(
    graph: Graph, launches: Sequence[Launch], checked: tuple[Graph, list[LiveLaunch]], loop_cores: bool
) -> tuple[PhysicalDesign, list[LiveLaunch]]:
    """Try ways to put a graph on the array, from the best to the least demanding."""
    tried, failures = [], []
    for tiled in (True, False):
        laid_out = links.convert_layouts(choose_layouts(graph, for_fifos=tiled))
        recounted = [recount(laid_out, launch) for launch in launches]
        strategies = [Strategy(neighbours, own_order) for own_order, neighbours in product((True, False), repeat=2)]
        for strategy in strategies:
            shared = None
            try:
                shared = share_connections(laid_out, recounted, strategy)
                if (structure := _structure(shared)) not in tried:
                    tried.append(structure)
                    final, lives = _recheck(shared, launches, *checked)
                    return _place_and_route(final, loop_cores), lives
            except FitError as error:
                # A retry's error would be about pairings that were never the first choice.
                if not strategy.apart:
                    failures.append(error)
                if shared and len(strategies) < _MOST_STRATEGIES and (bad := _ill_matched(shared, launches)):
                    strategies.append(strategy._replace(apart=strategy.apart | bad))
    raise failures[-1]


def _ill_matched(graph: Graph, launches: Sequence[Launch]) -> set[frozenset[str]]:
    """FIFOs that stall each other by taking turns, unless they get deeper."""
    try:
        for launch in launches if graph.bundles else ():
            make_live(graph, recount(graph, launch), may_grow=False)
    except Deadlock as deadlock:
        cycles = [cycle for cycle in (deadlock, *deadlock.others) if isinstance(cycle, Deadlock)]
        return {frozenset(graph.fifos[name].origin for name in b.order) for cycle in cycles for b in cycle.bundles}
    return set()


def _structure(graph: Graph) -> object:
    return graph.fifos, graph.ends, graph.depths, graph.bundles


def _recheck(
    graph: Graph, launches: Sequence[Launch], checked: Graph, lives: list[LiveLaunch]
) -> tuple[Graph, list[LiveLaunch]]:
    """Added links only add room, but taking turns on a channel adds waits."""
    if _structure(graph) == _structure(checked):
        return graph, lives
    if not graph.bundles and graph.sequences is checked.sequences and graph.depths.items() >= checked.depths.items():
        return graph, [with_more_room(graph, live) for live in lives]
    try:
        return make_all_live(graph, launches)
    except Deadlock as error:
        shared = listed(dict.fromkeys(graph.fifos[name].origin for bundle in graph.bundles for name in bundle.order))
        message = f"FIFOs {shared} must share DMA channels, and no order was found for them that cannot hang"
        raise FitError(message, error.at, error.notes, "use fewer FIFOs at one tile, or a wider device") from None


def _place_and_route(graph: Graph, loop_cores: bool) -> PhysicalDesign:
    netlist, failures = Netlist(graph), []
    for places in placements(netlist):
        try:
            return allocate(netlist, places, loop_cores)
        except FitError as error:
            failures.append(error)
    raise failures[0]
