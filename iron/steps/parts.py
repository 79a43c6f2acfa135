"""Parts: the distinct designs of a model, each lowered once, in a form that leaves the array at rest."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import groupby

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from iron.check.launch import LiveLaunch, shaping_parameters
from iron.ir.diagnostics import DesignError, FitError, Loc
from iron.ir.graph import Graph, TensorDecl
from iron.ir.kernel import Kernel
from iron.ir.sequence import transfers_in
from iron.lowering.graph.receipts import confirm_ends
from iron.lowering.pipeline import Lowered, Options, lower
from iron.steps.constants import send_constants
from iron.steps.rest import inputs_not_shown_taken, only_trailing, runs_ahead


class Part(Struct, frozen=True, eq=False):
    """A design that fits the array by itself."""

    name: str
    """Its design's, numbered if several have the same."""
    lowered: Lowered
    given_tensors: int
    """How many tensors the design declares. The compiler's own follow them."""
    reporting: Set[str]
    """The cores that send the host a receipt when they have finished."""
    trailing: Set[str]
    """Those that have no channel for a receipt, and may still be taking the end of a broadcast."""
    shaping: Mapping[str, Sequence[str]]
    """For each runtime sequence, the variables that its control code is derived from."""
    moved: Mapping[str, Set[int]]
    """For each runtime sequence, the tensors that it transfers. The host only reads the others, as indices."""

    @property
    def added_tensors(self) -> dict[int, TensorDecl]:
        """Its constant FIFOs and its receipts, by number."""
        return dict(list(enumerate(self.lowered.design.graph.tensors))[self.given_tensors :])

    def require_rest(self, live: LiveLaunch) -> None:
        """For a launch with other sizes than those that it was lowered for."""
        excused = self.reporting | (self.trailing & only_trailing(self.lowered.design, live))
        if busy := sorted(inputs_not_shown_taken(live).keys() - excused):
            raise DesignError(
                f"with {live.launch.shape.describe()}, no output shows that core {busy[0]!r} has taken all its inputs",
                live.network.graph.cores[busy[0]].loc,
                hint="have the core produce its last object after it has taken the last of each input",
            )


Orders = Sequence[Sequence[Part]]
"""For each runtime sequence, the part of each step."""


def by_weight(orders: Orders) -> list[Part]:
    """Those that are switched to most often first."""
    switches = Counter(part for order in orders for part, _ in groupby(order))
    return [part for part, _ in switches.most_common()]


def lower_part(name: str, graph: Graph, options: Options) -> Part:
    """Lower a design, and again with receipts if its outputs do not show that all its cores are done."""
    _require_linked_code(graph)
    given_tensors = len(graph.tensors)
    moved = {each.name: {stmt.tensor for stmt in transfers_in(each.body)} for each in graph.sequences}
    graph = send_constants(name, graph, options.optimize)
    graph = graph.with_kernels(lambda core: replace(core.kernel, is_gated=runs_ahead(core.kernel)))
    graph = replace(graph, cores={each: replace(core, loops=True) for each, core in graph.cores.items()})
    lowered = lower(graph, options)
    _require_no_state(lowered)
    lowered, reporting, trailing = _with_receipts(graph, lowered)
    graph = lowered.design.graph
    shaping = {each: shaping_parameters(graph, live.launch.shape.sequence) for each, live in lowered.launches.items()}
    return Part(name, lowered, given_tensors, reporting, trailing, shaping, moved)


def _with_receipts(graph: Graph, lowered: Lowered) -> tuple[Lowered, set[str], set[str]]:
    """Also gives the cores that send one, and those that go without."""
    busy, stuck = set[str](), set[str]()
    for live in lowered.extremes:
        cores = inputs_not_shown_taken(live).keys()
        busy |= cores
        stuck |= cores - only_trailing(lowered.design, live)
    for reporting in (busy, stuck) if stuck != busy else (busy,):
        with suppress(FitError):
            # A relay is not in the design as it was given. The receipt of the core that it serves speaks for it.
            senders = sorted({lowered.design.graph.cores[name].relays_for or name for name in reporting})
            confirmed = lower(confirm_ends(graph, senders), lowered.options) if reporting else lowered
            if all(_is_at_rest(confirmed, live, reporting) for live in confirmed.extremes):
                return confirmed, reporting, busy - reporting
    name = min(stuck or busy)
    raise FitError(
        f"design {graph.name!r} cannot be a step: no output shows that core {name!r} has taken all its inputs, "
        "and no channel is left for it to say so",
        graph.cores[name].loc,
        hint="have the core produce its last object after it has taken the last of each input",
    )


def _is_at_rest(lowered: Lowered, live: LiveLaunch, reporting: Set[str]) -> bool:
    return inputs_not_shown_taken(live).keys() <= reporting | only_trailing(lowered.design, live)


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
