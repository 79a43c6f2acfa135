"""The rewrites that every form of a design needs: from a balanced design to one that is ready to be fitted."""

from msgspec.structs import replace

from iron.check.deadlock import Deadlock
from iron.ir.control import ParameterPlan
from iron.lowering.checking import prove_live, rebalance, with_links
from iron.lowering.control.waits import unconfirmed_cores
from iron.lowering.effort import Effort
from iron.lowering.graph import links, patterns
from iron.lowering.graph.buffering import fit_depths, tighten_windows
from iron.lowering.graph.layouts import choose_layouts
from iron.lowering.graph.parameters import read_parameters
from iron.lowering.graph.receipts import confirm_parameters
from iron.lowering.graph.sharing import Shortage, Strategy, share_connections
from iron.lowering.stages import Balanced, Live, Prepared


def prepare(design: Balanced, plan: ParameterPlan, optimize: bool) -> Prepared:
    """Choose depths at which no launch hangs, find room for them, and give the cores their parameters."""
    graph = links.isolate_host(design.graph)
    graph = links.fuse_gathers(graph)
    graph = patterns.cut_large_objects(graph)
    graph = patterns.split_broadcasts(graph)
    graph = patterns.lighten_rings(graph)
    graph = tighten_windows(graph)
    least_depths = graph.depths

    live = _choose_depths(with_links(design, graph))
    design = live.balanced
    if unconfirmed := sorted({name for launch in live.launches for name in unconfirmed_cores(launch)}):
        design = rebalance(confirm_parameters(design.graph, unconfirmed), optimize)

    parameters = design.graph.parameters
    graph = design.graph.with_kernels(lambda core: read_parameters(core.kernel, plan, parameters))
    graph = fit_depths(graph, {**graph.depths, **least_depths})
    graph = links.narrow_fans(graph)
    graph = patterns.spread_patterns(graph)
    patterns.check_descriptors(graph)
    return Prepared(with_links(design, graph), live)


def _choose_depths(design: Balanced) -> Live:
    as_written = prove_live(design, may_grow=True)
    if isinstance(as_written, Live):
        return as_written
    # The links that layouts and shared channels will need are real buffers too, and may break the cycle.
    if linked := _with_needed_links(design):
        relieved = prove_live(linked, may_grow=True)
        if not isinstance(relieved, Deadlock):
            return relieved
    raise as_written


def _with_needed_links(design: Balanced) -> Balanced | None:
    laid_out = with_links(design, patterns.convert_layouts(choose_layouts(design.graph, for_fifos=True)))
    strategy = Strategy(shared_memory=True, own_order=True)
    shared = share_connections(laid_out.graph, laid_out.launches, strategy, Effort())
    if isinstance(shared, Shortage) or len(shared.links) == len(design.graph.links):
        return None
    return with_links(design, replace(shared, bundles=()))
