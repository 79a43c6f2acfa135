"""Routes as processes: the descriptors at all ends of a stream, taken together."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import cycle, pairwise
from typing import NamedTuple

from iron.check.balance import Counts
from iron.dataflow.script import Activity, Give, Node, PortBinding, Ports, Script, Take, Transmit, repeated
from iron.device.tiles import SHIM, WORD, Channel, Direction
from iron.ir.connection import Connection, connections
from iron.ir.diagnostics import listed
from iron.ir.physical import PhysicalDesign, Route, Step
from iron.sim.timing.costs import Costs
from iron.sim.timing.parts import Part


class TimedRoute(NamedTuple):
    part: Part
    cycles: float
    """What all that it carries in the launch takes at its full rate."""


def timed_routes(design: PhysicalDesign, counts: Counts, costs: Costs) -> Iterator[TimedRoute]:
    """One for each route whose number of objects is known."""
    graph = design.graph
    by_fifos = {tuple(connection.fifos): connection for connection in connections(graph)}
    programs = {program.channel: cycle(program.steps) for program in design.programs}
    for route in design.routes:
        connection = by_fifos[route.fifos]
        order = connection.bundle.order
        if any(counts[name] is None for name in order):
            continue
        latency = round(costs.dma_start + costs.hop * _distance(route))
        rounds = (counts[order[0]] or 0) // order.count(order[0])
        ports = Ports[Hashable]()
        body: list[Node] = []
        for name in order:
            body += _one_object(name, graph.fifos[name].words, _ends(name, connection, route), programs, latency, ports)
        script = Script(repeated(rounds, body))
        part = Part(script, ports.bindings(), "stream", listed(route.fifos), (route.source, *route.sinks))
        at_host = any(channel.tile.kind is SHIM for channel in part.channels)
        per_word = costs.cycles_per_host_word if at_host else WORD / costs.stream
        yield TimedRoute(part, rounds * sum(graph.fifos[name].words for name in order) * per_word)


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
    programs: Mapping[Channel, Iterator[Step]],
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
        waiting, position = Activity(verb, repr(fifo), busy=False), 0
        while position < words:
            step = next(programs[channel])
            locks = (step.acquire.tile, step.acquire.number), (step.release.tile, step.release.number)
            port = ports.number(PortBinding(*locks, waiting))
            takes[position].append(Take(port, step.units))
            position += step.length
            gives[position].append(Give(port, step.units))
    for start, stop in pairwise(sorted(takes.keys() | gives.keys())):
        yield from takes[start]
        yield Transmit(stop - start, latency, shim, Activity("move", repr(fifo)))
        yield from gives[stop]
