"""From a design and the traffic of one launch to its `Network`.

Each ring of buffers becomes a pair of semaphores. Each core, connection and channel of the host becomes a script.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from iron.check.balance import Counts
from iron.check.network import HostChannel, HostWait, Meaning, Network, Participant, Semaphore
from iron.check.traffic import Traffic
from iron.dataflow.cascade import with_handshakes
from iron.dataflow.script import Give, Node, PortBinding, Ports, Script, Take, repeated
from iron.device.tiles import MEM, SHIM
from iron.ir.connection import Connection, Terminal, Turn, connections, turns_of
from iron.ir.diagnostics import DesignError, listed
from iron.ir.graph import End, FifoBundle, Graph, RingId
from iron.ir.runs import PARAMETER_SENDER, Dependence


def network_of(
    graph: Graph,
    traffic: Mapping[str, Traffic],
    counts: Counts,
    dependences: Sequence[Dependence] = (),
    gated: Collection[str] = (),
) -> Network:
    """`gated` cores start only once the host has sent them the launch's parameters."""
    builder = _NetworkBuilder(graph, counts, gated)
    for name in graph.cores:
        builder.add_core(name, traffic[name])
    for connection in connections(graph):
        builder.add_connection(connection)
    builder.add_host(dependences)
    return Network(graph, counts, builder.semaphores, builder.processes, builder.channels, builder.gates)


def _units_per_buffer(graph: Graph, link: str) -> int:
    """A link's semaphores count the objects that it sends, or if it only gathers, those that it receives."""
    sent = graph.objects_per_buffer(graph.outputs(link)[0])
    return sent if sent > 1 else graph.objects_per_buffer(graph.inputs(link)[0])


def _gathers_and_cuts(graph: Graph, end: End) -> bool:
    """Whether an end fills each buffer with several objects, of which its link sends several others.

    It is then the only consumer of its FIFO, which has a channel to itself.
    """
    if end.produces or graph.objects_per_buffer(end) == 1:
        return False
    return graph.objects_per_buffer(graph.outputs(end.owner)[0]) > 1


class _HostStop(NamedTuple):
    """What a host channel does between two of its words: it gives to some semaphores, then takes from some."""

    gives: list[tuple[int, int]]
    takes: list[tuple[int, int, Dependence]]


class _NetworkBuilder:
    def __init__(self, graph: Graph, counts: Counts, gated: Collection[str]) -> None:
        self.graph, self.counts = graph, counts
        self.semaphores: list[Semaphore] = []
        self.processes: list[Participant] = []
        self.channels: dict[int, HostChannel] = {}
        self.gates = {name: self._add(Semaphore(Meaning.GATE)) for name in gated}
        self._rings: dict[tuple[RingId, int], tuple[int, int]] = {}
        self._scripts: dict[object, Script] = {}
        """Processes that do the same share a script, and with it all that is worked out about it."""

    def _add(self, semaphore: Semaphore) -> int:
        self.semaphores.append(semaphore)
        return len(self.semaphores) - 1

    def _ring(self, end: End, part: int) -> tuple[int, int]:
        """The full and the free semaphore of one part of a ring. A cascade is a ring with no room."""
        graph = self.graph
        cascade = graph.fifos[end.fifo].via == "cascade"
        key = (graph.producer(end.fifo).ring if cascade else end.ring, part)
        if key not in self._rings:
            if end.kind is MEM:
                objects, scale = graph.initial_buffers(end.owner, part), _units_per_buffer(graph, end.owner)
            else:
                objects, scale = 0 if end.produces else len(graph.fifos[end.fifo].init), 1
            ring = None if cascade else end.ring
            full = self._add(Semaphore(Meaning.FULL, end, scale, objects, ring))
            free = self._add(Semaphore(Meaning.FREE, end, scale, objects, ring))
            self._rings[key] = full, free
        return self._rings[key]

    def _ring_port(self, end: End, part: int, fills: bool) -> PortBinding[int]:
        full, free = self._ring(end, part)
        return PortBinding(free, full) if fills else PortBinding(full, free)

    def add_core(self, name: str, traffic: Traffic) -> None:
        ends, gate = self.graph.ends_of(name), self.gates.get(name)
        ports = [self._ring_port(end, 0, fills=end.produces) for end in ends]
        cascades = {end.port: end.produces for end in ends if self.graph.fifos[end.fifo].via == "cascade"}
        decided = frozenset(end.port for end in ends if self.counts[end.fifo] is not None)
        key = (traffic.script, decided, tuple(cascades.items()), gate is None)
        if key not in self._scripts:
            script = with_handshakes(traffic.script.only(decided, decided), cascades)
            if gate is not None:
                script = Script([Take(len(ports), 1, self.graph.cores[name].loc), *script.nodes])
            self._scripts[key] = script
        if gate is not None:
            ports.append(PortBinding(takes=gate))
        self.processes.append(Participant(self._scripts[key], ports, name))

    def add_connection(self, connection: Connection) -> None:
        decided = all(self.counts[name] is not None for name in connection.fifos)
        rounds, turns = self._turns(connection.bundle, decided)
        hosts: dict[str, HostChannel] = {}
        for terminal in connection.terminals:
            if terminal.kind is SHIM:
                channel = self._host_channel(terminal, turns, rounds)
                for end in terminal.ends:
                    self.channels[end.port] = hosts[end.fifo] = channel
        if not decided:
            return
        ports = Ports[int]()
        objects = {name: tuple(self._one_object(name, hosts.get(name), ports)) for name in dict(turns)}
        body = tuple(node for name, count in turns for node in repeated(count, objects[name]))
        if _gathers_and_cuts(self.graph, sink := connection.sinks[0].order[0]):
            gathered, units = self.graph.objects_per_buffer(sink), _units_per_buffer(self.graph, sink.owner)
            port = ports.number(self._ring_port(sink, 0, fills=True))
            body = (Take(port, units), *repeated(gathered, body), Give(port, units))
            rounds //= gathered
        if (rounds, body) not in self._scripts:
            self._scripts[rounds, body] = Script(repeated(rounds, body))
        self.processes.append(Participant(self._scripts[rounds, body], ports.bindings(), connection))

    def _host_channel(self, terminal: Terminal, turns: Sequence[Turn], rounds: int) -> HostChannel:
        offered = self._add(Semaphore(Meaning.OFFERED, terminal.order[0]))
        ready = self._add(Semaphore(Meaning.READY, terminal.order[0]))
        ports = {end.fifo: end.port for end in terminal.ends}
        order = [(ports[name], objects * self.graph.fifos[name].words) for name, objects in turns if name in ports]
        return HostChannel(terminal, offered, ready, order, rounds)

    def _one_object(self, fifo: str, host: HostChannel | None, ports: Ports[int]) -> list[Node]:
        """Each on-chip end takes before a part of the object moves, and gives after. Positions count words."""
        graph = self.graph
        takes, gives = defaultdict[int, list[Node]](list), defaultdict[int, list[Node]](list)
        for end in graph.ends_on(fifo):
            # The contents of a link are always ready, like the host's memory.
            if end.kind is SHIM or (end.kind is MEM and graph.links[end.owner].contents):
                continue
            if _gathers_and_cuts(graph, end):
                continue
            units = _units_per_buffer(graph, end.owner) // graph.objects_per_buffer(end) if end.kind is MEM else 1
            for span in graph.spans(end):
                port = ports.number(self._ring_port(end, span.part, fills=not end.produces))
                takes[span.start].append(Take(port, units))
                gives[span.stop].append(Give(port, units))
        nodes: list[Node] = []
        for start, stop in pairwise(sorted({0, graph.fifos[fifo].words, *takes, *gives})):
            nodes += takes[start]
            if host:
                port = ports.number(PortBinding(host.offered, host.ready))
                nodes += [Give(port, stop - start), Take(port, stop - start)]
            nodes += gives[stop]
        return nodes

    def _turns(self, bundle: FifoBundle, decided: bool) -> tuple[int, list[Turn]]:
        """The rounds of a connection in this launch, and the turns of each. An undecided one has no rounds."""
        order, shares = bundle.order, Counter(bundle.order)
        counts = {name: (self.counts[name] or 0) if decided else 0 for name in shares}
        rounds, turns = turns_of(bundle, counts)
        if not bundle.paced_by_host and any(count != rounds * shares[name] for name, count in counts.items()):
            raise DesignError(
                f"FIFOs {listed(shares)} share a DMA channel in the ratio {':'.join(map(str, shares.values()))}, "
                f"but this launch moves {', '.join(map(str, counts.values()))} objects",
                self.graph.fifos[order[0]].loc,
                hint="keep their counts in proportion, or use a wider device so that they need not share",
            )
        return rounds, turns

    def add_host(self, dependences: Sequence[Dependence]) -> None:
        if self.gates:
            self.channels[PARAMETER_SENDER] = HostChannel(None, -1, -1, [(PARAMETER_SENDER, 1)], rounds=1)
        for dependence in dependences:
            if waiter := self.channels.get(dependence.waiter):
                other = self.channels[dependence.other]
                start = waiter.position(dependence.waiter, dependence.start)
                until = other.position(dependence.other, dependence.until - 1) + 1
                if other is not waiter or until > start:
                    waiter.waits.append(HostWait(start, other, until, dependence))
        channels = list(dict.fromkeys(self.channels.values()))
        for channel in channels:
            channel.waits.sort(key=lambda wait: wait.start)
        moving = [channel for channel in channels if channel.words]
        stops = self._stops(moving)
        for channel in moving:
            self._add_host_process(channel, stops[channel])

    def _stops(self, channels: Sequence[HostChannel]) -> dict[HostChannel, dict[int, _HostStop]]:
        """For each channel, by position: where it tells others how far it is, and where it waits for them."""
        stops = {channel: defaultdict[int, _HostStop](lambda: _HostStop([], [])) for channel in channels}
        for waiter in channels:
            semaphores: dict[HostChannel, int] = {}
            awaited: Counter[HostChannel] = Counter()
            for start, other, until, dependence in waiter.waits:
                if other.words and until > awaited[other]:
                    if other not in semaphores:
                        semaphores[other] = self._add(Semaphore(Meaning.ORDER))
                    stops[other][until].gives.append((semaphores[other], until - awaited[other]))
                    stops[waiter][start].takes.append((semaphores[other], until - awaited[other], dependence))
                    awaited[other] = until
        return dict(stops)

    def _add_host_process(self, channel: HostChannel, stops: Mapping[int, _HostStop]) -> None:
        ports, position = Ports[int](), 0
        nodes: list[Node] = []
        for stop in sorted(stops.keys() | {channel.words}):
            if stop > position and channel.terminal:
                port = ports.number(PortBinding(channel.ready, channel.offered))
                nodes += [Give(port, stop - position), Take(port, stop - position)]
            elif stop > position:
                nodes += [Give(ports.number(PortBinding(gives=gate))) for gate in self.gates.values()]
            position = stop
            for semaphore, words in stops[stop].gives:
                nodes.append(Give(ports.number(PortBinding(gives=semaphore)), words))
            for semaphore, words, dependence in stops[stop].takes:
                nodes.append(Take(ports.number(PortBinding(takes=semaphore)), words, dependence.loc))
        self.processes.append(Participant(Script(nodes), ports.bindings(), channel))
