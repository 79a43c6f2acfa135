"""Every FIFO has its ends, and every window fits its ring."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from iron.device.tiles import CORE, SHIM
from iron.ir.diagnostics import DesignError, plural, raise_together
from iron.ir.graph import DEFAULT_DEPTH, Depth, End, Graph
from iron.ir.kernel import Acquire, Kernel, walk, writes


def check_ends(graph: Graph) -> None:
    """Refuse a FIFO that lacks an end, a cascade that no hardware could make, and a design with no host traffic."""
    raise_together(_faults(graph))
    if not any(end.kind is SHIM for end in graph.ends):
        raise DesignError(
            f"design {graph.name!r} moves nothing to or from the host",
            graph.loc,
            hint="fill and drain its FIFOs inside `with runtime_sequence():`",
        )


def _faults(graph: Graph) -> Iterator[DesignError]:
    cascades: dict[tuple[str, bool], End] = {}
    for name, fifo in graph.fifos.items():
        producers, consumers = graph.producers(name), graph.consumers(name)
        notes = [(end.loc, f"{end.describe()} uses it here") for end in (*producers, *consumers)[:1]]
        if not producers:
            lack = "producer" if consumers else "producer and no consumer"
            hint = "fill() it in the runtime sequence, or produce() it in a core"
            if any(_writes_to_objects(graph, end) for end in consumers):
                hint = "acquire() and consume() are for a consumer; a producer writes `with fifo.produce() as y:`"
            elif fifo.init:
                hint += "; to keep its initial objects for good, let only forward(), split() or join() take it"
            yield DesignError(f"FIFO {name!r} has no {lack}", fifo.loc, notes, hint)
        elif not consumers:
            hint = "drain() it in the runtime sequence, or consume() it in a core"
            yield DesignError(f"FIFO {name!r} has no consumer", fifo.loc, notes, hint)
        elif fifo.via == "cascade":
            ends = [*producers, *consumers]
            if len({end.owner for end in ends if end.kind is CORE}) != 2 or len(ends) != 2:
                yield DesignError(f"cascade {name!r} must join one core to one other core", fifo.loc)
            for end in ends:
                if (other := cascades.setdefault((end.owner, end.produces), end)) is not end:
                    side = "output" if end.produces else "input"
                    message = f"{end.describe()} has one cascade {side}, not both {other.fifo!r} and {name!r}"
                    yield DesignError(message, end.loc)


def _writes_to_objects(graph: Graph, end: End) -> bool:
    if end.kind is not CORE:
        return False
    kernel = graph.cores[end.owner].kernel
    return any(kernel.buffers[ref.buffer].port == end.port for stmt in walk(kernel.body) for ref in writes(stmt))


@lru_cache(maxsize=256)
def widest_windows(kernel: Kernel) -> dict[int, Acquire]:
    """For each port, the statement that holds the most objects."""
    acquires = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Acquire)]
    return {stmt.port: stmt for stmt in sorted(acquires, key=lambda stmt: (stmt.count, -stmt.loc.line))}


def least_depths(graph: Graph) -> Graph:
    """Give each free depth room for its window and its initial objects; refuse a pinned one without."""
    depths, errors = dict(graph.depths), []
    for end in (end for end in graph.ends if end.kind is not SHIM):
        fifo, depth = graph.fifos[end.fifo], depths[end.ring]
        window = widest_windows(graph.cores[end.owner].kernel).get(end.port) if end.kind is CORE else None
        held = window.count if window else 1
        initial = 0 if end.produces else len(fifo.init)
        if fifo.via == "cascade":
            depths[end.ring] = Depth(1, pinned=True)
        elif not depth.pinned:
            depths[end.ring] = Depth(max(depth.count, DEFAULT_DEPTH, held + 1, initial))
        elif depth.count < max(held, initial):
            need = f"a window of {held}" if held > initial else plural(initial, "initial object")
            errors.append(
                DesignError(
                    f"{end.describe()} holds {need} of FIFO {fifo.name!r}, which has depth {depth.count} there",
                    window.loc if window and held > initial else fifo.loc,
                    [(fifo.loc, "the FIFO is declared here")],
                    f"raise the depth to {max(held, initial)}, or leave it to the compiler",
                )
            )
    raise_together(errors)
    return replace(graph, depths=depths)
