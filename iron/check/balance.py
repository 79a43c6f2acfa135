"""In every launch, each FIFO's consumers take exactly what its producer gives."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

from iron.check.traffic import Traffic
from iron.device.tiles import CORE, MEM, SHIM, WORD
from iron.ir.diagnostics import DesignError, Loc, plural, raise_together
from iron.ir.graph import End, Graph
from iron.ir.runs import Run

Counts = dict[str, int | None]
"""Objects per launch in each FIFO; None where that is not decided before the launch."""


def count_objects(graph: Graph, traffic: Mapping[str, Traffic], streams: Mapping[int, Sequence[Run]]) -> Counts:
    """Count each FIFO's objects from the cores' traffic and the host's runs, and refuse ends that disagree."""
    errors: list[DesignError] = []
    given: Counts = {}

    def loc_of(end: End) -> Loc | None:
        return streams[end.port][0].loc if end.kind is SHIM and streams.get(end.port) else end.loc

    def objects_at(end: End) -> int | None:
        fifo = graph.fifos[end.fifo]
        if end.kind is CORE:
            return traffic[end.owner].objects(end.port)
        if end.kind is MEM:
            return through_link(end.owner) if end.produces else None
        elements = sum(run.words for run in streams.get(end.port, ())) * WORD // fifo.dtype.itemsize
        count, left = divmod(elements, fifo.size)
        if left:
            verb = "sends" if end.produces else "collects"
            errors.append(
                DesignError(
                    f"the host {verb} {elements} elements through FIFO {fifo.name!r}, whose objects hold "
                    f"{fifo.size}: that is {plural(count, 'object')} and {left} left over",
                    loc_of(end),
                    [(fifo.loc, "the FIFO is declared here")],
                    f"move {elements - left or fifo.size} or {elements - left + fifo.size} elements, "
                    "or choose an object size that divides the total",
                )
            )
        return None if left else count

    def through_link(name: str) -> int | None:
        link, parts = graph.links[name], {end.fifo: given[end.fifo] for end in graph.inputs(name)}
        counts = {count for count in parts.values() if count is not None}
        if len(counts) > 1:
            detail = ", ".join(f"{fifo!r} brings {count}" for fifo, count in parts.items())
            errors.append(DesignError(f"the {name} needs equally many objects from each FIFO, but {detail}", link.loc))
        return counts.pop() * link.repeat if len(counts) == 1 else None

    for name in in_link_order(graph):
        producer = graph.producer(name)
        given[name] = count = objects_at(producer)
        for consumer in graph.consumers(name):
            taken = objects_at(consumer)
            if count is None or taken is None or taken == count:
                continue
            outcome = (
                f"{count - taken} would be left over" if count > taken else f"it would wait for {taken - count} more"
            )
            errors.append(
                DesignError(
                    f"FIFO {name!r} gets {plural(count, 'object')} from {producer.describe()} in a launch, "
                    f"but {consumer.describe()} takes {taken}: {outcome}",
                    loc_of(consumer),
                    [
                        (
                            loc_of(producer),
                            f"{producer.describe()} produces {count} of {graph.fifos[name].size} elements each",
                        )
                    ],
                    "make the loop counts and the sizes of the transfers agree",
                )
            )
    raise_together(errors)
    return _spread_doubt(graph, traffic, given)


def in_link_order(graph: Graph) -> list[str]:
    """The FIFOs, each link's inputs before its outputs."""
    feeding: dict[str, list[str]] = {}
    for name in graph.fifos:
        producer = graph.producer(name)
        feeding[name] = [end.fifo for end in graph.inputs(producer.owner)] if producer.kind is MEM else []
    return list(TopologicalSorter(feeding).static_order())


def _spread_doubt(graph: Graph, traffic: Mapping[str, Traffic], counts: Counts) -> Counts:
    """An undecided end makes its FIFO undecided, and with it all that share a link with it."""
    pending = [end.fifo for end in graph.ends if end.kind is CORE and end.port in traffic[end.owner].undecided]
    doubtful: set[str] = set()
    while pending:
        if (name := pending.pop()) not in doubtful:
            doubtful.add(name)
            links = [end.owner for end in (graph.producer(name), *graph.consumers(name)) if end.kind is MEM]
            pending += [end.fifo for link in links for end in graph.ends_of(link)]
    return counts | dict.fromkeys(doubtful)
