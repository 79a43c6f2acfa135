"""Parts: the distinct designs of a model, each lowered once, in a form that leaves the array at rest."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set
from itertools import groupby

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from iron.check.launch import shaping_parameters
from iron.ir.diagnostics import DesignError, FitError, Loc
from iron.ir.graph import Graph, TensorDecl
from iron.ir.kernel import Kernel
from iron.ir.sequence import transfers_in
from iron.lowering.graph.receipts import confirm_ends
from iron.lowering.pipeline import Lowered, Options, lower
from iron.steps.constants import send_constants
from iron.steps.rest import inputs_not_shown_taken, require_rest, runs_ahead


class Part(Struct, frozen=True, eq=False):
    """A design that fits the array by itself."""

    name: str
    """Its design's, numbered if several have the same."""
    lowered: Lowered
    given_tensors: int
    """How many tensors the design declares. The compiler's own follow them."""
    reporting: Set[str]
    """The cores that no output shows to have finished. Each sends a receipt, or else is polled."""
    shaping: Mapping[str, Sequence[str]]
    """For each runtime sequence, the variables that its control code is derived from."""
    moved: Mapping[str, Set[int]]
    """For each runtime sequence, the tensors that it transfers. The host only reads the others, as indices."""

    @property
    def added_tensors(self) -> dict[int, TensorDecl]:
        """Its constant FIFOs and its receipts, by number."""
        return dict(list(enumerate(self.lowered.design.graph.tensors))[self.given_tensors :])

    @property
    def is_polled(self) -> bool:
        """Whether its reporting cores release a lock, for want of channels for their receipts."""
        return any(core.done for core in self.lowered.design.cores.values())


Orders = Sequence[Sequence[Part]]
"""For each runtime sequence, the part of each step."""


def by_weight(orders: Orders) -> list[Part]:
    """Those that are switched to most often first."""
    switches = Counter(part for order in orders for part, _ in groupby(order))
    return [part for part, _ in switches.most_common()]


def lower_part(name: str, graph: Graph, options: Options) -> Part:
    """Lower a design, and again with reports from the cores that its outputs do not show to be done."""
    _require_linked_code(graph)
    given_tensors = len(graph.tensors)
    moved = {each.name: {stmt.tensor for stmt in transfers_in(each.body)} for each in graph.sequences}
    graph = send_constants(name, graph, options.optimize)
    graph = graph.with_kernels(lambda core: replace(core.kernel, is_gated=runs_ahead(core.kernel)))
    graph = replace(graph, cores={each: replace(core, loops=True) for each, core in graph.cores.items()})
    lowered = lower(graph, options)
    _require_no_state(lowered)
    if reporting := _not_shown_finished(lowered):
        lowered = _lower_reporting(graph, reporting, options)
    graph = lowered.design.graph
    shaping = {each: shaping_parameters(graph, live.launch.shape.sequence) for each, live in lowered.launches.items()}
    return Part(name, lowered, given_tensors, reporting, shaping, moved)


def _not_shown_finished(lowered: Lowered) -> set[str]:
    return {core for live in lowered.extremes for core in inputs_not_shown_taken(live)}


def _lower_reporting(graph: Graph, reporting: Set[str], options: Options) -> Lowered:
    """A receipt needs a channel. A lock to poll needs none, but mlir-aie has no operation for that."""
    try:
        lowered = lower(confirm_ends(graph, sorted(reporting)), options)
    except FitError:
        lowered = lower(_signalling(graph, reporting), options)
    for live in lowered.extremes:
        require_rest(live, reporting)
    return lowered


def _signalling(graph: Graph, names: Set[str]) -> Graph:
    """With these cores releasing a lock when they end. Those that shared a kernel still do."""
    kernels = {graph.cores[name].kernel for name in names}
    changed = {kernel: replace(kernel, signals_end=True) for kernel in kernels}
    cores = {name: replace(graph.cores[name], kernel=changed[graph.cores[name].kernel]) for name in names}
    return replace(graph, cores={**graph.cores, **cores})


def _require_linked_code(graph: Graph) -> None:
    for function in graph.externals:
        if not function.object_file:
            raise DesignError(
                f"design {graph.name!r} cannot be a step, because iron could not link its C++ kernel {function.name!r}",
                function.loc,
                hint="the control code holds every core's machine code; `iron doctor` shows whether Peano is there",
            )


def _require_no_state(lowered: Lowered) -> None:
    if lowered.state:
        raise DesignError(
            f"design {lowered.design.graph.name!r} cannot be a step, because it keeps state on the array, "
            "which other steps overwrite",
            lowered.state.holders[0][0],
            lowered.state.holders,
            "keep what changes in a design.scratch(), and what does not in a design.constant()",
        )


def fingerprint(graph: Graph) -> Hashable:
    """Equal for designs that differ only in the lines that made them, and in the values of their constants."""
    kernels: dict[Kernel, int] = {}

    def plain(thing: object) -> Hashable:
        match thing:
            case str() | int() | bytes() | None:
                return thing
            case Loc():
                return None
            case Kernel():
                return kernels.setdefault(thing, len(kernels))
            case Struct():
                return type(thing), *map(plain, astuple(thing))
            case Mapping():
                return plain(tuple(thing.items()))
            case tuple() | list():
                return tuple(map(plain, thing))
            case float() | np.generic():
                return repr(thing)  # Which tells 0.0 from -0.0.
        return thing

    outline = plain(replace(graph, tensors=tuple(replace(tensor, contents=None) for tensor in graph.tensors)))
    return outline, *(plain(astuple(kernel)) for kernel in kernels)
