"""Parts: the distinct designs of a model, each lowered once, in a form that leaves the array at rest.

The array can change hands only when no word is left in a stream, since nothing but a reset of the whole array would
remove it. So the host's last wait of a step must prove that every core has been sent all its inputs, and no core may
start on the next launch before its inputs come.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set
from itertools import groupby

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from iron.check.causality import Causality
from iron.check.launch import LiveLaunch, shaping_parameters
from iron.check.network import Meaning
from iron.check.static import in_context
from iron.ir.diagnostics import DesignError, Loc
from iron.ir.graph import Graph, TensorDecl
from iron.ir.kernel import Acquire, Kernel, Loop, Release, externals
from iron.ir.sequence import Transfer, walk_host
from iron.lowering.graph.receipts import confirm_ends
from iron.lowering.pipeline import Lowered, Options, lower
from iron.steps.constants import send_constants


class Part(Struct, frozen=True, eq=False):
    """A design that fits the array by itself."""

    name: str
    """Its design's, numbered if several have the same."""
    lowered: Lowered
    given_tensors: int
    """How many tensors the design declares. The compiler's own follow them."""
    reporting: Set[str]
    """The cores that send the host a receipt when they have finished."""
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
        if busy := sorted(_cores_not_shown_done(live) - self.reporting):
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
    moved = {
        each.name: {stmt.tensor for stmt in walk_host(each.body) if isinstance(stmt, Transfer)}
        for each in graph.sequences
    }
    graph = send_constants(name, graph, options.optimize)
    graph = graph.with_kernels(lambda core: replace(core.kernel, is_gated=_runs_ahead(core.kernel)))
    graph = replace(graph, cores={each: replace(core, loops=True) for each, core in graph.cores.items()})
    lowered = lower(graph, options)
    _require_no_state(lowered)
    busy = {core for live in lowered.extremes for core in _cores_not_shown_done(live)}
    if busy:
        lowered = lower(confirm_ends(graph, sorted(busy)), options)
    graph = lowered.design.graph
    shaping = {each: shaping_parameters(graph, live.launch.shape.sequence) for each, live in lowered.launches.items()}
    return Part(name, lowered, given_tensors, busy, shaping, moved)


def _require_linked_code(graph: Graph) -> None:
    for function in (function for core in graph.cores.values() for function in externals(core.kernel)):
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


def _runs_ahead(kernel: Kernel) -> bool:
    """Whether a core may send an object before it has had to wait for one."""
    for stmt, context in in_context(kernel.body):
        if isinstance(stmt, Release) and kernel.produces[stmt.port]:
            return True
        is_certain = all(isinstance(outer, Loop) and not outer.trips.terms for outer in context)
        if isinstance(stmt, Acquire) and not kernel.produces[stmt.port] and is_certain:
            return False
    return False


def _cores_not_shown_done(live: LiveLaunch) -> set[str]:
    """Those that may still have an object to take when the host has received everything."""
    network, graph = live.network, live.network.graph
    drains = {host.ready: host.words for host in network.host_channels if host.terminal and not host.terminal.sends}
    proved = Causality(network, data_only=True).closure(drains, {})
    undecided = [name for name, count in live.launch.counts.items() if count is None]
    busy = {end.owner for name in undecided for end in graph.consumers(name)}
    for number, (process, port) in network.givers.items():
        semaphore = network.semaphores[number]
        is_input = semaphore.meaning is Meaning.FULL and semaphore.end and not semaphore.end.produces
        if is_input and semaphore.end and proved.get(number, 0) < network.processes[process].script.given[port]:
            busy.add(semaphore.end.owner)
    return busy & graph.cores.keys()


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
