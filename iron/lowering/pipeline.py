"""The stages of the compiler, in order. `stages.py` has the type that each one gives."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from iron.check.launch import LaunchShape, LiveLaunch, balance, make_live
from iron.codegen.cores import CoreOptions, Kernels
from iron.codegen.machine.core import Style
from iron.ir.control import ControlProgram, Flow, ParameterPlan
from iron.ir.diagnostics import DesignError, FitError
from iron.ir.graph import Graph
from iron.ir.physical import PhysicalDesign
from iron.lowering.candidates import forms, prove
from iron.lowering.checking import check_design, rebalance, with_links
from iron.lowering.control.flows import default_flow
from iron.lowering.control.operations import control_program
from iron.lowering.control.tasks import plan_tasks
from iron.lowering.control.tracing import traced
from iron.lowering.control.waits import schedule, unconfirmed_cores
from iron.lowering.core_programs import core_programs, least_stacks
from iron.lowering.effort import Effort
from iron.lowering.fit.allocate import allocate
from iron.lowering.fit.netlist import Netlist
from iron.lowering.fit.tracing import add_trace
from iron.lowering.fit.wiring import place_and_wire
from iron.lowering.graph.formulas import name_formulas
from iron.lowering.graph.interleaving import CoreOrders
from iron.lowering.graph.lanes import part_alternating_transfers, part_shared_channels
from iron.lowering.graph.parameters import plan_parameters
from iron.lowering.graph.state import OnChipState, find_state, marked_graphs
from iron.lowering.preparing import prepare
from iron.lowering.stages import Balanced, CorePrograms, Fitted, Form, Prepared

_PASSES = 2
_SHARE_OF_A_FORM = 0.4
"""Of the effort that is left."""


class Options(Struct, frozen=True):
    """The choices that `iron.compile` leaves to the user."""

    loop_cores: bool = True
    flow: Flow | None = None
    optimize: bool = True
    repeat_chains: bool = False
    kernels: Kernels = "aie2"
    style: Style = Style()
    trace: int = 0
    """The bytes of the hardware trace's buffer, if there is to be one."""

    @property
    def wants_lanes(self) -> bool:
        """Repeated chains alternate tensors by themselves."""
        return self.optimize and not self.repeat_chains


class Lowered(Struct, frozen=True):
    """A design that fits the array, and all that is needed to make the control code of any launch."""

    design: PhysicalDesign
    cores: CorePrograms
    plan: ParameterPlan
    options: Options
    launches: Mapping[str, LiveLaunch]
    """The largest launch of each runtime sequence."""
    state: OnChipState | None = None
    extremes: tuple[LiveLaunch, ...] = ()
    """All the launches that were checked, at the bounds of the parameters."""

    def control(self, live: LiveLaunch) -> ControlProgram:
        """The control program of a checked launch."""
        optimize = self.options.optimize
        shims = plan_tasks(self.design, live, optimize, self.options.repeat_chains)
        events = schedule(live, shims, reuse=optimize)
        program = control_program(self.design, self.plan, live.launch.shape.sequence, shims, events, optimize)
        return traced(program, self.design, self.design.trace) if self.design.trace else program

    def check(self, shape: LaunchShape) -> LiveLaunch:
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
    """Check a design and put it on the array, with lanes for tensors that alternate if there is room for them."""
    graph = name_formulas(graph)
    if options.wants_lanes and (with_lanes := part_alternating_transfers(graph)) is not graph:
        with suppress(DesignError):
            return _lower_graph(with_lanes, options)
    return _lower_graph(graph, options)


def _lower_graph(graph: Graph, options: Options) -> Lowered:
    """In the first of its forms that fits, and with a mark if it keeps state."""
    balanced = check_design(graph, options.optimize)
    options = _settled(options, balanced.graph)
    state = find_state(balanced.graph, options.loop_cores)
    if state is None:
        return _lower_balanced(balanced, options)
    unmarked = None
    for marked in marked_graphs(balanced.graph):
        with suppress(DesignError):
            lowered = _lower_balanced(rebalance(marked, options.optimize), options)
            return replace(lowered, state=replace(state, marked=True))
        # If the design is at fault and not the mark, this says so in the user's own terms.
        unmarked = unmarked or _lower_balanced(balanced, options)
    return replace(unmarked or _lower_balanced(balanced, options), state=state)


def _lower_balanced(balanced: Balanced, options: Options) -> Lowered:
    graph = balanced.graph
    plan = plan_parameters(graph, scratchpad=options.flow == "elf" and graph.device.generation.has_scratchpad)
    prepared = prepare(balanced, plan, options.optimize)
    form, cores, design = _first_fit(prepared, options)
    if options.trace:
        design = add_trace(design, options.trace)
    largest = {live.launch.shape.sequence.name: live for live in reversed(form.launches)}
    return Lowered(design, cores, plan, options, largest, extremes=form.launches)


def _settled(options: Options, graph: Graph) -> Options:
    """aiecc links the C++ that we cannot, and our own image is an xclbin unless the user asks for another."""
    linked = all(function.object_file for function in graph.externals)
    kernels = options.kernels if linked else "peano"
    flow = options.flow or ("xclbin" if kernels == "aie2" else default_flow(graph))
    return replace(options, kernels=kernels, flow=flow)


def _first_fit(prepared: Prepared, options: Options) -> Fitted:
    """If no form fits, the error is that of the least demanding one."""
    effort = Effort()
    misfits: list[FitError] = []
    for candidate, form in forms(prepared, options.optimize, effort):
        if isinstance(form, FitError):
            misfit = form
        elif isinstance(fitted := _fit(form, options, effort.share(_SHARE_OF_A_FORM)), FitError):
            misfit = fitted
        else:
            return _with_host_lanes(fitted, prepared, options)
        # Otherwise the error would be about a way of sharing that was never the first choice, or about added cores.
        is_first_choice = not candidate.separations and candidate.at_cores is CoreOrders.ANY
        if is_first_choice and (isinstance(form, FitError) or not candidate.relays):
            misfits.append(misfit)
    raise misfits[-1]


def _with_host_lanes(fitted: Fitted, prepared: Prepared, options: Options) -> Fitted:
    """The same form with a host channel for each FIFO that takes many turns on one, if that fits too."""
    graph, launches = fitted.form.graph, tuple(live.launch for live in fitted.form.launches)
    if not options.wants_lanes or (parted := part_shared_channels(graph, launches)) is graph:
        return fitted
    form = prove(with_links(Balanced(graph, launches), parted), prepared.proof)
    better = form if isinstance(form, FitError) else _fit(form, options, Effort().share(_SHARE_OF_A_FORM))
    return fitted if isinstance(better, FitError) else better


def _fit(form: Form, options: Options, effort: Effort) -> Fitted | FitError:
    """Place and wire a form, compile its cores, and allocate memory; or say why the form does not fit.

    A core's code depends on which of its FIFOs lie in shared memory, and the placer needs the code's stack. So the
    first pass places with the least stacks that there can be. Only if the real ones do not fit is there a second.
    """
    backend = CoreOptions(form.graph.device.generation, options.kernels, options.style)
    stacks = least_stacks(form, backend)
    for _ in range(_PASSES):
        try:
            wired = place_and_wire(Netlist(form.graph, stacks), effort)
        except FitError as misfit:
            return misfit
        programs = core_programs(form, wired.placed.in_shared_memory, options.loop_cores, backend)
        stacks = {name: program.stack for name, program in programs.items()}
        try:
            return Fitted(form, programs, allocate(wired, programs))
        except FitError as misfit:
            last = misfit
    return last
