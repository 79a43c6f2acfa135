"""Routes as processes: the descriptors at all ends of a stream, taken together."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import cycle, groupby, pairwise
from math import gcd, lcm
from typing import NamedTuple

from iron.check.balance import Counts
from iron.dataflow.script import Activity, Give, Node, PortBinding, Ports, Script, Take, Transmit, repeated
from iron.device.tiles import SHIM, WORD, Channel, Direction
from iron.ir.connection import Connection, connections, turns_of
from iron.ir.diagnostics import listed
from iron.ir.graph import Graph
from iron.ir.physical import DmaStep, PhysicalDesign, Route
from iron.sim.timing.costs import Costs
from iron.sim.timing.parts import TimedPart


class TimedRoute(NamedTuple):
    """A stream as a process."""

    part: TimedPart
    cycles: float
    """What all that it carries in the launch takes at its full rate."""


class _Descriptors:
    """Where a channel stands in its ring of descriptors."""

    def __init__(self, steps: Sequence[DmaStep]) -> None:
        self.words = sum(step.length for step in steps)
        self.following = cycle(steps)
        self.step = steps[0]
        self.left = 0
        """The words that the current descriptor has still to move."""


def timed_routes(design: PhysicalDesign, counts: Counts, costs: Costs) -> Iterator[TimedRoute]:
    """One for each route whose number of objects is known."""
    graph = design.graph
    by_fifos = {tuple(connection.fifos): connection for connection in connections(graph)}
    programs = {program.channel: _Descriptors(program.steps) for program in design.programs}
    for route in design.routes:
        connection = by_fifos[route.fifos]
        order = connection.bundle.order
        if any(counts[name] is None for name in order):
            continue
        latency = round(costs.dma_start + costs.hop * _distance(route))
        rounds, turns = turns_of(connection.bundle, {name: counts[name] or 0 for name in order})
        ports = Ports[Hashable]()
        ends = {name: _ends(name, connection, route) for name in order}
        words = {name: graph.fifos[name].words for name in order}
        period = _period(graph, connection, route, programs)
        bodies = []
        for _ in range(period):
            one_round: list[Node] = []
            for name, objects in turns:
                one_round += repeated(objects, _one_object(name, words[name], ends[name], programs, latency, ports))
            bodies.append(one_round)
        body = [node for nodes, equal in groupby(bodies) for node in repeated(sum(1 for _ in equal), nodes)]
        script = Script(repeated(rounds // period, body))
        part = TimedPart(script, ports.bindings(), "stream", listed(route.fifos), route.channels)
        at_host = any(channel.tile.kind is SHIM for channel in part.channels)
        per_word = costs.cycles_per_host_word if at_host else WORD / costs.stream
        yield TimedRoute(part, rounds * sum(objects * words[name] for name, objects in turns) * per_word)


def _period(graph: Graph, connection: Connection, route: Route, programs: Mapping[Channel, _Descriptors]) -> int:
    """After how many rounds of a connection's order every end does the same again. A link may hold many objects."""
    period = 1
    for terminal, channel in zip(connection.terminals, route.channels, strict=True):
        for end in terminal.ends:
            objects = graph.objects_per_buffer(end)
            if objects > 1 and len(terminal.order) == 1:
                # The ring of descriptors may come round sooner than the buffer does.
                ring = programs[channel].words
                objects = gcd(objects, ring // gcd(ring, graph.fifos[end.fifo].words))
            period = lcm(period, objects // gcd(objects, connection.bundle.order.count(end.fifo)))
    return period


def _distance(route: Route) -> int:
    """Switches on the way to the furthest receiver."""
    source = route.source.tile
    return 1 + max(abs(sink.tile.col - source.col) + abs(sink.tile.row - source.row) for sink in route.sinks)


def _ends(fifo: str, connection: Connection, route: Route) -> list[Channel]:
    sinks = zip(connection.sinks, route.sinks, strict=True)
    return [route.source, *(channel for terminal, channel in sinks if fifo in terminal.fifos)]


def _one_object(
    fifo: str,
    words: int,
    ends: list[Channel],
    programs: Mapping[Channel, _Descriptors],
    latency: int,
    ports: Ports[Hashable],
) -> Iterator[Node]:
    """One object, cut wherever a descriptor at any end begins. A broadcast waits for all its receivers."""
    takes, gives = defaultdict[int, list[Node]](list), defaultdict[int, list[Node]](list)
    shim = None
    for channel in ends:
        if channel.tile.kind is SHIM:
            shim = channel
            continue
        verb = "wait for data of" if channel.direction is Direction.MM2S else "wait for room in"
        program, waiting, position = programs[channel], Activity(verb, repr(fifo), busy=False), 0
        while position < words:
            starts = not program.left
            if starts:
                program.step = next(program.following)
                program.left = program.step.length
            step, moved = program.step, min(program.left, words - position)
            port = ports.number(PortBinding(step.acquire.key, step.release.key, waiting))
            if starts:
                takes[position].append(Take(port, step.units))
            position += moved
            program.left -= moved
            if not program.left:
                gives[position].append(Give(port, step.units))
    for start, stop in pairwise(sorted({0, words, *takes, *gives})):
        yield from takes[start]
        yield Transmit(stop - start, latency, shim, Activity("move", repr(fifo)))
        yield from gives[stop]
