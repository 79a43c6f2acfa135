"""Checking one launch: a runtime sequence, with values for the parameters that shape it.

This is the way into the checks on traffic. `balance` counts the objects of every FIFO and gives a `Launch`.
`make_live` then orders the host's transfers and proves that nothing hangs, which gives a `LiveLaunch`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from iron.check.balance import Counts, count_objects
from iron.check.causality import Causality
from iron.check.deadlock import find_depths
from iron.check.hazards import Unordered, coarsen, find_dependences
from iron.check.network import Network
from iron.check.network_building import network_of
from iron.check.traffic import Traffic, TrafficModel
from iron.check.transfers import Expansion, Move, Step, shaping_variables
from iron.dataflow.engine import TooLong
from iron.ir.affine import PARAMETER
from iron.ir.diagnostics import DesignError, raise_together
from iron.ir.graph import SEQUENCE_NUMBER, Graph, ParameterDecl
from iron.ir.kernel import Kernel, walk, writes
from iron.ir.runs import Dependence, Run
from iron.ir.sequence import RuntimeSequence, SendParameters
from iron.ir.whole_numbers import divisors

_MOST_CORNER_PARAMETERS = 3
_NEXT_SIZES = 8
_MOST_SIZES_TRIED = 128


class LaunchShape(Struct, frozen=True):
    """Which sequence runs, and the values of the parameters that set its sizes and trip counts."""

    sequence: RuntimeSequence
    values: Mapping[str, int]
    """By variable name."""

    def describe(self) -> str:
        """The values as the user would write them, for a message."""
        named = {n.removeprefix(PARAMETER): v for n, v in self.values.items() if n != PARAMETER + SEQUENCE_NUMBER}
        return ", ".join(f"{name} = {value}" for name, value in named.items())


class Launch(Struct, frozen=True):
    """A launch whose FIFOs balance."""

    shape: LaunchShape
    traffic: Mapping[str, Traffic]
    steps: Sequence[Step]
    streams: Mapping[int, Sequence[Run]]
    counts: Counts
    gated: Sequence[str]
    """The cores that this launch must start by sending parameters."""

    @property
    def sends_first(self) -> bool:
        return not any(isinstance(step, SendParameters) for step in self.steps)


class LiveLaunch(Struct, frozen=True):
    """A launch that finishes, with the host's transfers ordered as in its network."""

    launch: Launch
    dependences: Sequence[Dependence]
    network: Network
    proved: bool
    """False if the deadlock check ran out of steps."""


@lru_cache(maxsize=256)
def _model(kernel: Kernel, parameters: tuple[ParameterDecl, ...]) -> TrafficModel:
    return TrafficModel(kernel, {decl.name: decl for decl in parameters})


def model_of(graph: Graph, kernel: Kernel) -> TrafficModel:
    """The traffic model of a kernel, made once for all the cores and launches that use it."""
    return _model(kernel, tuple(graph.parameters[p.name.removeprefix(PARAMETER)] for p in kernel.parameters))


def needs_gate(graph: Graph, kernel: Kernel) -> bool:
    """Whether a core must wait for each launch: it has parameters to read, or nothing else holds it back."""
    return kernel.is_gated or bool(kernel.parameters) or not model_of(graph, kernel).always_blocks


def shaping_parameters(graph: Graph, sequence: RuntimeSequence) -> list[str]:
    """Variables that the caller's values must be known for, before a launch can be checked."""
    names = shaping_variables(sequence.body)
    for core in graph.cores.values():
        names |= model_of(graph, core.kernel).parameters
    return sorted(name for name in names if name.startswith(PARAMETER) and name != PARAMETER + SEQUENCE_NUMBER)


def shape_of(sequence: RuntimeSequence, values: Mapping[str, int]) -> LaunchShape:
    """The shape of a launch of one sequence with these parameters, by variable name."""
    return LaunchShape(sequence, {**values, PARAMETER + SEQUENCE_NUMBER: sequence.number})


def extreme_launches(graph: Graph, sequence: RuntimeSequence, subsume: bool) -> list[Launch]:
    """The launches at the bounds of the shaping parameters, largest first.

    Where the sequence's sizes depend on a parameter, only some values may suit it, such as multiples of an
    object. The others are refused when they are launched, and one that suits is enough here. If the upper bounds do
    not suit, the largest launch is looked for below them.
    """
    names = shaping_parameters(graph, sequence)
    bounds = [sorted(set(graph.parameters[n.removeprefix(PARAMETER)].bounds or ()), reverse=True) for n in names]
    if len(names) <= _MOST_CORNER_PARAMETERS:
        corners = list(product(*bounds))
    else:
        corners = [tuple(map(max, bounds)), tuple(map(min, bounds))]
    sized = bool(shaping_variables(sequence.body).intersection(names))
    launches, errors = [], []
    for corner in corners:
        try:
            launches.append(balance(graph, shape_of(sequence, dict(zip(names, corner, strict=True))), subsume))
        except DesignError as error:
            errors.append(error)
    upper = {name: bound[0] for name, bound in zip(names, bounds, strict=True)}
    if sized and not (launches and launches[0].shape == shape_of(sequence, upper)):
        known = launches[0].shape.values if launches else dict(zip(names, corners[-1], strict=True))
        for values in _just_below(graph, upper, known):
            with suppress(DesignError):
                return [balance(graph, shape_of(sequence, values), subsume), *launches]
    if errors and not (sized and launches):
        raise errors[0]
    return launches


def _just_below(graph: Graph, upper: Mapping[str, int], known: Mapping[str, int]) -> list[dict[str, int]]:
    """Sizes to try where the upper bounds do not suit a sequence, largest first, down to `known` ones.

    A size mostly has to make whole objects or whole words, so these are the next few below each bound, and each bound
    rounded down to the divisors of the objects' sizes. One parameter is lowered at a time, or all by the same rule.
    """
    objects = {fifo.size for fifo in graph.fifos.values()}
    units = {divisor for size in objects for divisor in divisors(size)}
    lower = {name: min(graph.parameters[name.removeprefix(PARAMETER)].bounds or ()) for name in upper}
    choices = [{name: high - less for name, high in upper.items()} for less in range(1, _NEXT_SIZES + 1)]
    for divisor in units:
        choices.append({name: high - high % divisor for name, high in upper.items()})
        choices.append({name: high - (high - lower[name]) % divisor for name, high in upper.items()})
    choices += [{**upper, name: choice[name]} for choice in choices for name in upper]
    least, most = tuple(known[name] for name in upper), tuple(upper.values())
    points = {tuple(max(choice[name], lower[name]) for name in upper) for choice in choices}
    ranked = sorted((point for point in points if least < point < most), reverse=True)
    return [dict(zip(upper, point, strict=True)) for point in ranked[:_MOST_SIZES_TRIED]]


def balance(graph: Graph, shape: LaunchShape, subsume: bool) -> Launch:
    """Count what the cores and the host move, and refuse FIFOs whose ends disagree.

    With `subsume`, a loop of transfers becomes a dimension of one transfer where it can.
    """
    try:
        traffic = _traffic(graph, shape)
        steps = Expansion(graph, subsume=subsume).steps(shape.sequence, shape.values)
        streams = defaultdict(list)
        for step in steps:
            if isinstance(step, Move):
                streams[step.placeholder].append(step.run)
        counts = count_objects(graph, traffic, streams)
    except DesignError as error:
        raise _in_launch(error, graph, shape) from None
    gated = [
        name
        for name, core in graph.cores.items()
        if needs_gate(graph, core.kernel) and not _idle(core.kernel, traffic[name])
    ]
    return Launch(shape, traffic, steps, dict(streams), counts, gated)


def recount(graph: Graph, launch: Launch) -> Launch:
    """The same launch on a graph that has gained links."""
    if launch.counts.keys() == graph.fifos.keys():
        return launch
    return replace(launch, counts=count_objects(graph, launch.traffic, launch.streams))


def _in_launch(error: DesignError, graph: Graph, shape: LaunchShape) -> DesignError:
    if values := shape.describe():
        error.notes += ((None, f"this is with {values}"),)
    if len(graph.sequences) > 1:
        error.notes += ((shape.sequence.loc, f"this is in runtime sequence {shape.sequence.name!r}"),)
    return error


def _traffic(graph: Graph, shape: LaunchShape) -> dict[str, Traffic]:
    by_kernel: dict[Kernel, Traffic] = {}
    errors = []
    first_cores: dict[Kernel, str] = {}
    for name, core in graph.cores.items():
        first_cores.setdefault(core.kernel, name)
    for kernel, name in first_cores.items():
        try:
            fifos = [end.fifo for end in graph.ends_of(name)]
            by_kernel[kernel] = model_of(graph, kernel).traffic(shape.values, name, fifos)
        except DesignError as error:
            errors.append(error)
    raise_together(errors)
    return {name: by_kernel[core.kernel] for name, core in graph.cores.items()}


def _idle(kernel: Kernel, traffic: Traffic) -> bool:
    """Whether nobody could tell that the core sat this launch out."""
    if traffic.script.nodes or traffic.undecided:
        return False
    lasting = any(kernel.buffers[ref.buffer].init for stmt in walk(kernel.body) for ref in writes(stmt))
    return not (lasting and kernel.produces)


def _orderings(graph: Graph, launch: Launch) -> Iterator[Sequence[Dependence]]:
    """Ways to order the host's transfers, from the fewest waits to the most freedom."""

    @cache
    def causality() -> Causality:
        return Causality(network_of(replace(graph, bundles=()), launch.traffic, launch.counts), data_only=True)

    def lead(fill: int, read: int, drain: int, written: int, words: int, word_by_word: bool) -> bool:
        return causality().lead(fill, read, drain, written, words, word_by_word)

    steps, unrolled = launch.steps, Counter[int]()
    while True:
        try:
            found = find_dependences(graph, steps, lead)
        except Unordered as overlap:
            unrolled[overlap.tensor] += 1
        else:
            exact = [dependence for _, dependence in found]
            if (coarse := coarsen(steps, found)) != exact:
                yield coarse
            yield exact
            # Unrolling the loops that write host memory lets their transfers wait for less.
            in_loops = {step.run.tensor for step in steps if isinstance(step, Move) and step.loop}
            written = {tensor for tensor in in_loops if not graph.tensors[tensor].is_read_only}
            if not written or all(dependence.explicit for dependence in exact):
                return
            unrolled.update(written)
        steps = Expansion(graph, unrolled).steps(launch.shape.sequence, launch.shape.values)


def make_live(graph: Graph, launch: Launch, may_grow: bool) -> LiveLaunch:
    """Order the host's transfers so that the launch finishes. The network's graph has the depths for that.

    With `may_grow`, depths that the user left free are raised where needed. Raises `Deadlock` if nothing helps.
    """
    try:
        for dependences in _orderings(graph, launch):
            network = network_of(graph, launch.traffic, launch.counts, dependences, launch.gated)
            if not network.stalls(graph.depths):
                return LiveLaunch(launch, dependences, network, proved=True)
        network = network.with_depths(find_depths(network, may_grow))
    except TooLong:
        return LiveLaunch(launch, dependences, network, proved=False)
    except DesignError as error:
        raise _in_launch(error, graph, launch.shape) from None
    return LiveLaunch(launch, dependences, network, proved=True)


def with_more_room(graph: Graph, live: LiveLaunch) -> LiveLaunch:
    """The same launch on a graph that has only gained buffers, which cannot cause a deadlock."""
    launch = recount(graph, live.launch)
    network = network_of(graph, launch.traffic, launch.counts, live.dependences, launch.gated)
    return replace(live, launch=launch, network=network)
