"""The passes, in order."""

from collections.abc import Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from iron.check.coverage import check_coverage
from iron.check.deadlock import Deadlock
from iron.check.indices import check_indices
from iron.check.launch import Launch, LiveLaunch, Shape, balance, extreme_launches, make_live
from iron.check.structure import check_ends, least_depths
from iron.ir.control import ControlProgram, Flow, ParameterPlan
from iron.ir.diagnostics import DesignError, raise_together
from iron.ir.graph import CoreNode, Graph
from iron.ir.kernel import Kernel
from iron.ir.physical import PhysicalDesign
from iron.lowering.control.flows import default_flow
from iron.lowering.control.operations import control_program
from iron.lowering.control.tasks import plan_tasks
from iron.lowering.control.waits import schedule, unconfirmed_cores
from iron.lowering.fit.budget import check_program_size
from iron.lowering.fit.fitting import fit, make_all_live, with_needed_links
from iron.lowering.graph import links
from iron.lowering.graph.buffering import fit_depths, tighten_windows
from iron.lowering.graph.carriers import carry_rarest
from iron.lowering.graph.fusion import fuse
from iron.lowering.graph.parameters import add_receipts, plan_parameters, read_parameters
from iron.lowering.graph.sharing import ChannelShortage


class Options(Struct, frozen=True):
    loop_cores: bool = True
    flow: Flow | None = None
    optimize: bool = True
    repeat_chains: bool = False


class Lowered(Struct, frozen=True):
    source: Graph
    """The design as written, with the depths that were chosen for it."""
    design: PhysicalDesign
    plan: ParameterPlan
    options: Options
    launches: Mapping[str, LiveLaunch]
    """The largest launch of each runtime sequence."""

    def control(self, live: LiveLaunch) -> ControlProgram:
        optimize = self.options.optimize
        lanes = plan_tasks(self.design, live, optimize, self.options.repeat_chains)
        events = schedule(live, lanes, reuse=optimize)
        return control_program(self.design, self.plan, live.launch.shape.sequence, lanes, events, optimize)

    def check(self, shape: Shape) -> LiveLaunch:
        """Check a launch with other sizes against the configuration as it stands."""
        graph = self.design.graph
        live = make_live(graph, balance(graph, shape, self.options.optimize), may_grow=False)
        if late := unconfirmed_cores(live):
            raise DesignError(
                f"with {shape.describe()}, no output shows that core {late[0]!r} has read its parameters",
                graph.cores[late[0]].loc,
                hint="have the core produce something for the host in every launch",
            )
        return live


def lower(graph: Graph, options: Options) -> Lowered:
    graph, launches = _check(graph, options.optimize)
    flow = options.flow or default_flow(graph)
    plan = plan_parameters(graph, scratchpad=flow == "elf" and graph.device.generation.has_scratchpad)

    graph = tighten_windows(links.lighten_repeats(links.isolate_host(graph)))
    least = graph.depths
    try:
        graph, lives = make_all_live(graph, launches)
    except Deadlock as deadlock:
        graph, lives = with_needed_links(graph, launches, deadlock)
    source = graph
    if late := sorted({name for live in lives for name in unconfirmed_cores(live)}):
        graph = add_receipts(graph, late)
        launches = _launches(graph, options)
    graph = graph.with_kernels(lambda core: read_parameters(core.kernel, plan, graph.parameters))
    graph = links.spread_repeats(links.narrow_fans(fit_depths(graph, {**graph.depths, **least})))

    while True:
        try:
            design, lives = fit(graph, launches, (source, lives), options.loop_cores)
        except ChannelShortage as shortage:
            if not (carried := carry_rarest(graph, launches, shortage.fifos)):
                raise
            graph, launches = carried, _launches(carried, options)
        else:
            largest = {live.launch.shape.sequence.name: live for live in reversed(lives)}
            return Lowered(source, design, plan, replace(options, flow=flow), largest)


def _launches(graph: Graph, options: Options) -> list[Launch]:
    return [launch for sequence in graph.sequences for launch in extreme_launches(graph, sequence, options.optimize)]


def _check(graph: Graph, optimize: bool) -> tuple[Graph, list[Launch]]:
    """The checks that need no depths. They are independent, so their errors are reported together."""
    check_ends(graph)
    errors, launches = [], []

    def check_kernel(core: CoreNode) -> Kernel:
        kernel = check_indices(core.kernel, graph.parameters)
        kernel = fuse(check_coverage(kernel, graph.parameters, [end.fifo for end in graph.ends_of(core.name)]))
        check_program_size(replace(core, kernel=kernel))
        return kernel

    steps: list[Callable[[Graph], Graph]] = [lambda graph: graph.with_kernels(check_kernel), least_depths]
    for step in steps:
        try:
            graph = step(graph)
        except DesignError as error:
            errors.append(error)
    for sequence in graph.sequences:
        try:
            launches += extreme_launches(graph, sequence, optimize)
        except DesignError as error:
            errors.append(error)
    raise_together(errors)
    return graph, launches
