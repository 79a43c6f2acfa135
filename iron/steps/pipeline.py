"""The stages that put a model on the array, in order."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from iron.formats.txn import Op
from iron.ir import pattern
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import DesignError
from iron.ir.graph import Graph, ParameterDecl, unique
from iron.ir.model import Model, Step
from iron.ir.physical import PhysicalDesign
from iron.lowering.pipeline import Lowered, Options
from iron.steps.columns import spread_over_columns
from iron.steps.islands import Island, Setup, relocated, setup_of
from iron.steps.parts import Orders, Part, fingerprint, lower_part
from iron.steps.residency import place_routines, spread_descriptors
from iron.steps.slots import SlotTable, Sum
from iron.steps.temporaries import HostLayout, lay_out
from iron.steps.tours import Plans, Tours, plan_switches

Watcher = Callable[[Sequence[Step]], Iterable[Step]]
"""Is given the first step of each distinct design, and hands them out to be lowered, as a progress bar does."""


class BoundStep(Struct, frozen=True, eq=False):
    """A step with its part, and with the places of its tensors and parameters in the model."""

    step: Step
    part: Part
    setup: Setup
    starts: Mapping[int, tuple[int, Sum]]
    """For each tensor of the part, the tensor of the launch that holds it and the byte of its lowest address."""
    words: tuple[Sum, ...]
    """For each slot of the part."""
    sizes: Mapping[str, ParameterDecl | int]
    """For each variable that shapes the part's launch, its value or the model's parameter that has it."""


class LoweredModel(Struct, frozen=True):
    """All that is needed to make the image, and the control code of any launch."""

    model: Model
    host: Lowered
    """What the host sees: the tensors of a launch and the slots of its parameters. It has nothing on the array."""
    steps: Mapping[str, Sequence[BoundStep]]
    setups: Mapping[Part, Setup]
    loading: Sequence[Op]
    """What the image writes."""
    switches: Plans
    """Of launches on the loaded array."""

    @property
    def tours(self) -> Tours:
        return _tours(self.steps)


def lower_model(model: Model, options: Options, watcher: Watcher = iter) -> LoweredModel:
    """Lower each distinct design once, share out host memory and the array, and plan the switches."""
    options = _settled(options, model.host)
    orders = _lower_parts(model, options, watcher)
    moved = spread_over_columns(list(orders.values()), model.host.device)
    orders = {name: [moved[part] for part in order] for name, order in orders.items()}
    layout = lay_out(model, orders)
    setups = _setups(list(orders.values()))
    slots = SlotTable(model.host)
    steps = {
        name: [
            _bind(step, part, setups[part], layout, slots) for step, part in zip(each.steps, orders[name], strict=True)
        ]
        for name, each in model.sequences.items()
    }
    loading, switches = plan_switches(_tours(steps))
    graph = replace(model.host, tensors=layout.tensors, parameters=slots.parameters)
    host = Lowered(PhysicalDesign(graph, (), (), (), (), (), {}, {}, {}, {}), {}, slots.plan, options, {})
    return LoweredModel(model, host, steps, setups, loading, switches)


def _settled(options: Options, host: Graph) -> Options:
    if options.kernels != "aie2" or options.flow == "elf":
        option = "flow='elf'" if options.flow == "elf" else f"kernels={options.kernels!r}"
        raise DesignError(
            f"design {host.name!r} runs in steps, so it cannot be compiled with {option}",
            host.loc,
            hint="leave that out: its control code holds iron's own machine code, and pairs with an xclbin",
        )
    if options.trace:
        message = f"design {host.name!r} runs in steps, so no wires stay free for the hardware's trace"
        raise DesignError(message, host.loc, hint="trace each design that it calls by itself")
    return replace(options, flow="xclbin", loop_cores=True)


@contextmanager
def in_step(step: Step) -> Iterator[None]:
    """Add the step's line to an error about its design."""
    try:
        yield
    except DesignError as error:
        if error.at != step.loc:
            error.notes += ((step.loc, f"this is in the step that runs {step.graph.name!r}"),)
        raise


def _lower_parts(model: Model, options: Options, watcher: Watcher) -> dict[str, list[Part]]:
    """The part of each step of each sequence."""
    distinct: dict[Hashable, Step] = {}
    first_like: dict[int, Step] = {}
    for step in (step for each in model.sequences.values() for step in each.steps):
        if id(step.graph) not in first_like:
            first_like[id(step.graph)] = distinct.setdefault(fingerprint(step.graph), step)
    parts: dict[int, Part] = {}
    for step in watcher(list(distinct.values())):
        with in_step(step):
            name = unique(step.graph.name, [part.name for part in parts.values()])
            parts[id(step)] = lower_part(name, step.graph, options)
    return {
        name: [parts[id(first_like[id(step.graph)])] for step in each.steps] for name, each in model.sequences.items()
    }


def _setups(orders: Orders) -> dict[Part, Setup]:
    addresses, setups = place_routines(orders), {}
    islands: dict[Hashable, Island] = {}
    for part, design in spread_descriptors(orders).items():
        own = {core.tile: addresses[part, core.tile] for core in design.cores.values()}
        setups[part] = setup_of(design, relocated(design, part.lowered.cores, own), islands)
    return setups


def _bind(step: Step, part: Part, setup: Setup, layout: HostLayout, slots: SlotTable) -> BoundStep:
    graph, starts = part.lowered.design.graph, {}
    for number, view in step.views.items():
        home, start = layout.homes[view.tensor]
        lowest = (view.offset + pattern.extent(view.dims)[0]) * graph.tensors[number].dtype.itemsize
        if number in part.moved[step.sequence]:
            starts[number] = home, slots.of_offset(lowest + start, layout.tensors[home].nbytes, step.loc)
        else:
            starts[number] = home, Sum(lowest.const + start)
    for number, tensor in part.added_tensors.items():
        starts[number] = layout.homes[tensor.name][0], Sum(0)
    sizes: dict[str, ParameterDecl | int] = {}
    for variable in part.shaping[step.sequence]:
        value = step.value_of(graph.parameters[variable.removeprefix(PARAMETER)])
        assert isinstance(value, Affine)
        sizes[variable] = slots.parameter_for(value, step.loc) if value.terms else value.const
    return BoundStep(step, part, setup, starts, slots.of_step(step, part.lowered.plan), sizes)


def _tours(steps: Mapping[str, Sequence[BoundStep]]) -> Tours:
    return {name: [bound.setup for bound in each] for name, each in steps.items()}
