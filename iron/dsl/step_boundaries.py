"""From what a design has declared to a `Model`: its calls, and between them its own cores and FIFOs as steps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from iron.device.tiles import CORE, Device
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import DesignError, Loc
from iron.ir.graph import HOST, CoreNode, Graph
from iron.ir.kernel import Require
from iron.ir.model import Model, Step, Steps, Value, whole_view
from iron.ir.sequence import HostStmt, RuntimeSequence, Wait, map_host, transfers_in


class StepBoundary(NamedTuple):
    """A point in a runtime sequence at which the array changes hands."""

    position: int
    """How many statements of the sequence come before it."""
    called: Steps
    """What runs there. At the edges of a `design.step()`, nothing does."""
    loc: Loc


def single_steps(graph: Graph) -> Model:
    """An ordinary design as a model, in which each runtime sequence is one step."""
    sequences = {each.name: Steps((_own_step(graph, each, each.loc),)) for each in graph.sequences}
    return Model(_host_of(graph), sequences)


def split_into_steps(graph: Graph, boundaries: Mapping[str, Sequence[StepBoundary]]) -> Model:
    """The statements between two boundaries are a step, with all the cores and links that their FIFOs lead to."""
    groups = _connected_fifos(graph)
    sequences = {each.name: _steps_of(graph, each, boundaries.get(each.name, ()), groups) for each in graph.sequences}
    used = {fifo for each in graph.sequences for fifo in _fifos_of(graph, each.body, groups)}
    for name, core in graph.cores.items():
        if not any(end.fifo in used for end in graph.ends_of(name)):
            hint = "fill or drain one of its FIFOs in a runtime sequence"
            raise DesignError(f"core {name!r} is in no step, since no transfer leads to it", core.loc, hint=hint)
    return Model(_host_of(graph), sequences)


def _steps_of(
    graph: Graph, sequence: RuntimeSequence, boundaries: Sequence[StepBoundary], groups: Mapping[str, set[str]]
) -> Steps:
    steps: list[Step] = []
    requirements: list[Require] = []
    start, has_calls = 0, any(boundary.called.steps for boundary in boundaries)
    for boundary in (*boundaries, StepBoundary(len(sequence.body), Steps(()), sequence.loc)):
        body = sequence.body[start : boundary.position]
        fifos = _fifos_of(graph, body, groups)
        if fifos and (unfinished := fifos & _fifos_of(graph, sequence.body[boundary.position :], groups)):
            if not boundary.called.steps:
                continue  # The parts on both sides of this edge must share the array.
            raise _spans_a_call(graph, body, unfinished, boundary.loc)
        if fifos:
            own = replace(sequence, body=_without_earlier_waits(body))
            loc = transfers_in(body)[0].loc
            steps.append(_own_step(_subgraph(graph, fifos, own, has_calls), own, loc))
        else:
            requirements += [stmt for stmt in body if isinstance(stmt, Require)]
        steps += boundary.called.steps
        requirements += boundary.called.requirements
        start = boundary.position
    return Steps(tuple(steps), tuple(requirements))


def _without_earlier_waits(body: Sequence[HostStmt]) -> tuple[HostStmt, ...]:
    """The transfers of earlier steps are over."""
    own = {transfer.id for transfer in transfers_in(body)}
    return map_host(body, lambda stmt: None if isinstance(stmt, Wait) and stmt.transfer not in own else stmt)


def _own_step(graph: Graph, sequence: RuntimeSequence, loc: Loc) -> Step:
    used = {number for transfer in transfers_in(sequence.body) for number in transfer.tensors}
    views = {number: whole_view(graph.tensors[number]) for number in sorted(used)}
    values: dict[str, Value] = {name: Affine.of(PARAMETER + name) for name in graph.given_parameters}
    return Step(graph, sequence.name, views, values, loc)


def _connected_fifos(graph: Graph) -> dict[str, set[str]]:
    """For each FIFO, all that cores and links join it to."""
    groups = {name: {name} for name in graph.fifos}
    for owner in (*graph.cores, *graph.links):
        joined = set[str]().union(*(groups[end.fifo] for end in graph.ends_of(owner)))
        groups.update(dict.fromkeys(joined, joined))
    return groups


def _fifos_of(graph: Graph, body: Sequence[HostStmt], groups: Mapping[str, set[str]]) -> set[str]:
    placeholders = {transfer.placeholder for transfer in transfers_in(body)}
    return set[str]().union(*(groups[end.fifo] for end in graph.ends_of(HOST) if end.port in placeholders))


def _subgraph(graph: Graph, fifos: set[str], sequence: RuntimeSequence, is_among_calls: bool) -> Graph:
    ends = tuple(end for end in graph.ends if end.fifo in fifos)
    owners = {end.owner for end in ends}
    cores = {name: core for name, core in graph.cores.items() if name in owners}
    if excess := list(cores.values())[len(graph.device.tiles(CORE)) :]:
        raise too_many_cores(excess[0], graph.device)
    return replace(
        graph,
        name=graph.name if len(fifos) == len(graph.fifos) and not is_among_calls else next(iter(cores), "copy"),
        fifos={name: fifo for name, fifo in graph.fifos.items() if name in fifos},
        cores=cores,
        links={name: link for name, link in graph.links.items() if name in owners},
        ends=ends,
        depths={ring: depth for ring, depth in graph.depths.items() if ring[0] in owners},
        sequences=(sequence,),
    )


def _host_of(graph: Graph) -> Graph:
    parameters = graph.given_parameters
    sequences = tuple(replace(sequence, body=()) for sequence in graph.sequences)
    return replace(graph, parameters=parameters, fifos={}, cores={}, links={}, ends=(), depths={}, sequences=sequences)


def too_many_cores(core: CoreNode, device: Device) -> DesignError:
    """The error for the first core that has no tile left."""
    return DesignError(
        f"core {core.name!r} is one more than the {len(device.tiles(CORE))} that {device.name} has",
        core.loc,
        hint="use a wider device, do more work in each core, or have parts take turns with design.step()",
    )


def _spans_a_call(graph: Graph, body: Sequence[HostStmt], unfinished: set[str], call: Loc) -> DesignError:
    fifos = {end.port: end.fifo for end in graph.ends_of(HOST)}
    first = next(transfer for transfer in transfers_in(body) if fifos[transfer.placeholder] in unfinished)
    return DesignError(
        f"this call needs the whole array, but the part that FIFO {fifos[first.placeholder]!r} belongs to "
        "has transfers both before and after it",
        call,
        [(first.loc, "that part starts here")],
        "move the call before or after all of those transfers, or make the part a design of its own, and call it",
    )
