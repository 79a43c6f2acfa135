"""In every launch, each FIFO's consumers take exactly what its producer gives."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from graphlib import TopologicalSorter

from iron.check.traffic import Traffic
from iron.device.tiles import CORE, MEM, SHIM
from iron.ir.diagnostics import DesignError, Loc, plural, raise_together
from iron.ir.graph import End, Graph
from iron.ir.runs import Run
from iron.ir.units import per_word

Counts = dict[str, int | None]
"""Objects per launch in each FIFO; None where that is not decided before the launch."""


def count_objects(graph: Graph, traffic: Mapping[str, Traffic], streams: Mapping[int, Sequence[Run]]) -> Counts:
    """Count each FIFO's objects from the cores' traffic and the host's runs, and refuse ends that disagree."""
    counter = _ObjectCounter(graph, traffic, streams)
    for name in in_link_order(graph):
        counter.count(name)
    raise_together(counter.errors)
    return _spread_doubt(graph, traffic, counter.given)


class _ObjectCounter:
    def __init__(self, graph: Graph, traffic: Mapping[str, Traffic], streams: Mapping[int, Sequence[Run]]) -> None:
        self.graph, self.traffic, self.streams = graph, traffic, streams
        self.given: Counts = {}
        self.errors: list[DesignError] = []

    def count(self, name: str) -> None:
        """The inputs of a link must be counted before its outputs."""
        producer = self.graph.producer(name)
        if producer.kind is MEM:
            buffers = self._buffers(producer.owner)
            count = None if buffers is None else buffers * self.graph.objects_per_buffer(producer)
        else:
            count = self._objects_at(producer)
        self.given[name] = count
        for consumer in self.graph.consumers(name):
            taken = None if consumer.kind is MEM else self._objects_at(consumer)
            if count is not None and taken is not None and taken != count:
                self.errors.append(self._mismatch(producer, count, consumer, taken))

    def _loc(self, end: End) -> Loc | None:
        return self.streams[end.port][0].loc if end.kind is SHIM and self.streams.get(end.port) else end.loc

    def _objects_at(self, end: End) -> int | None:
        """What a core or the host moves."""
        if end.kind is CORE:
            return self.traffic[end.owner].objects(end.port)
        fifo = self.graph.fifos[end.fifo]
        elements = sum(run.words for run in self.streams.get(end.port, ())) * per_word(fifo.dtype)
        count, left = divmod(elements, fifo.size)
        if not left:
            return count
        verb = "sends" if end.produces else "collects"
        self.errors.append(
            DesignError(
                f"the host {verb} {elements} elements through FIFO {fifo.name!r}, whose objects hold "
                f"{fifo.size}: that is {plural(count, 'object')} and {left} left over",
                self._loc(end),
                [(fifo.loc, "the FIFO is declared here")],
                f"move {elements - left or fifo.size} or {elements - left + fifo.size} elements, "
                "or choose an object size that divides the total",
            )
        )
        return None

    def _buffers(self, name: str) -> int | None:
        """How many buffers pass through a link."""
        link, inputs = self.graph.links[name], self.graph.inputs(name)
        if link.contents:
            return self._passes_over_contents(name)
        parts = {end.fifo: self.given[end.fifo] for end in inputs}
        counts = {count for count in parts.values() if count is not None}
        if len(counts) > 1:
            detail = ", ".join(f"{fifo!r} brings {count}" for fifo, count in parts.items())
            message = f"the {name} needs equally many objects from each FIFO, but {detail}"
            self.errors.append(DesignError(message, link.loc))
        if len(counts) != 1:
            return None
        count, gathered = counts.pop(), self.graph.objects_per_buffer(inputs[0])
        if count % gathered:
            fifo = self.graph.fifos[inputs[0].fifo]
            message = (
                f"the {name} gathers {gathered * fifo.size} elements into each object, but a launch brings it "
                f"{count * fifo.size}: {count % gathered * fifo.size} would be left over"
            )
            self.errors.append(DesignError(message, link.loc, hint="choose a shape whose size divides the total"))
            return None
        return count // gathered

    def _passes_over_contents(self, name: str) -> int | None:
        """A link that has no inputs sends as much as is taken. Every launch must begin at its first object."""
        link, wanted = self.graph.links[name], self._buffers_wanted(name)
        if wanted is None or wanted % len(link.contents) == 0:
            return None if wanted is None else int(wanted)
        output = self.graph.outputs(name)[0]
        each = self.graph.objects_per_buffer(output)
        message = (
            f"the {name} sends its contents as {plural(len(link.contents) * each, 'object')}, "
            f"but a launch takes {wanted * each}"
        )
        self.errors.append(DesignError(message, link.loc, hint="take all of them, any number of times"))
        return None

    def _buffers_wanted(self, link: str) -> Fraction | None:
        """What the first core or drain after a link takes, in that link's buffers."""
        graph = self.graph
        for output in graph.outputs(link):
            for consumer in graph.consumers(output.fifo):
                if consumer.kind is not MEM:
                    wanted = self._objects_at(consumer)
                    objects = None if wanted is None else Fraction(wanted)
                else:
                    buffers = self._buffers_wanted(consumer.owner)
                    objects = None if buffers is None else buffers * graph.objects_per_buffer(consumer)
                if objects is not None:
                    return objects / graph.objects_per_buffer(output)
        return None

    def _mismatch(self, producer: End, count: int, consumer: End, taken: int) -> DesignError:
        fifo = self.graph.fifos[producer.fifo]
        outcome = f"{count - taken} would be left over" if count > taken else f"it would wait for {taken - count} more"
        return DesignError(
            f"FIFO {fifo.name!r} gets {plural(count, 'object')} from {producer.describe()} in a launch, "
            f"but {consumer.describe()} takes {taken}: {outcome}",
            self._loc(consumer),
            [(self._loc(producer), f"{producer.describe()} produces {count} of {fifo.size} elements each")],
            "make the loop counts and the sizes of the transfers agree",
        )


def in_link_order(graph: Graph) -> list[str]:
    """The FIFOs, each link's inputs before its outputs."""
    feeding: dict[str, list[str]] = {}
    for name in graph.fifos:
        producer = graph.producer(name)
        feeding[name] = [end.fifo for end in graph.inputs(producer.owner)] if producer.kind is MEM else []
    return list(TopologicalSorter(feeding).static_order())


def _spread_doubt(graph: Graph, traffic: Mapping[str, Traffic], counts: Counts) -> Counts:
    """An undecided end makes its FIFO undecided, and with it all that share a link with it."""
    undecided = [end.fifo for end in graph.ends if end.kind is CORE and end.port in traffic[end.owner].undecided]
    return counts | dict.fromkeys(graph.linked_fifos(undecided))
