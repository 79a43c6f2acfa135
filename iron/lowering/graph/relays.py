"""Borrowing the DMA channels of idle cores, for a core with more FIFOs than its own channels can take in turn.

A relay is a core beside the crowded one. It moves some of those FIFOs with its own DMA, and hands their objects over
in the memory that the two share. Its program is the crowded core's loops and branches with only copies inside, so it
follows any order that is known before the launch, whatever the counts and the run-time sizes.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from iron.check.launch import Launch
from iron.device.tiles import CORE
from iron.ir.affine import Affine
from iron.ir.graph import CoreNode, Depth, End, Graph, unique
from iron.ir.kernel import (
    Acquire,
    Buffer,
    Kernel,
    Let,
    Load,
    Loop,
    Ref,
    Release,
    Role,
    Stmt,
    Store,
    When,
    map_refs,
    variables,
)
from iron.lowering.graph.multiplexing import one_at_a_time
from iron.lowering.graph.sharing import Crowd


def add_relays(graph: Graph, launches: Sequence[Launch], crowds: Iterable[Crowd]) -> Graph | None:
    """Give each crowded core one more relay. None if there are too few idle cores, or nothing to hand over."""
    before = graph
    for crowd in crowds:
        by_port = {(end.owner, end.port): end for end in graph.ends if end.kind is CORE}
        channels = [[by_port[port] for port in ports] for ports in crowd.channels]
        channels = [ends for ends in channels if all(_can_be_relayed(graph, launches, end) for end in ends)]
        # The busiest FIFOs stay, since a relay adds a copy to their way.
        channels.sort(key=lambda ends: sum(_bytes_moved(before, launches, end) for end in ends))
        if ends := [end for ends in channels[: min(crowd.excess, CORE.channels)] for end in ends]:
            graph = _with_relay(graph, ends)
    return graph if len(before.cores) < len(graph.cores) <= len(graph.device.tiles(CORE)) else None


def _can_be_relayed(graph: Graph, launches: Sequence[Launch], end: End) -> bool:
    is_decided = all(launch.traffic[end.owner].objects(end.port) is not None for launch in launches)
    return is_decided and end.channel is None and not graph.cores[end.owner].relays_for


def _bytes_moved(graph: Graph, launches: Sequence[Launch], end: End) -> int:
    return graph.fifos[end.fifo].nbytes * sum(launch.traffic[end.owner].objects(end.port) or 0 for launch in launches)


def _with_relay(graph: Graph, ends: Sequence[End]) -> Graph:
    """The relay takes the place of a core at some of its FIFOs, and each gets a new FIFO between the two."""
    core = graph.cores[ends[0].owner]
    name = unique(f"{core.name}.relay", graph.cores.keys() | graph.links.keys())
    fifos, depths, all_ends = dict(graph.fifos), dict(graph.depths), list(graph.ends)
    objects = []
    for number, end in enumerate(ends):
        old = fifos[end.fifo]
        new = replace(old, name=unique(f"{old.name}.relayed", fifos), init=(), via=None, stands_for=old.origin)
        fifos[new.name] = new
        source, target = _ports(number)
        outer = End(old.name, end.produces, CORE, name, target if end.produces else source, end.loc)
        inner = End(new.name, not end.produces, CORE, name, source if end.produces else target, end.loc)
        all_ends[all_ends.index(end)] = replace(end, fifo=new.name)
        all_ends += [outer, inner]
        depths[outer.ring] = Depth(max(1, len(old.init)))
        depths[inner.ring] = Depth(1)
        objects.append(Buffer(Role.OBJECT, old.shape, old.dtype, core.loc, end.port))
    relay = CoreNode(name, _relay_kernel(core.kernel, tuple(objects)), core.loc, loops=core.loops, relays_for=core.name)
    return replace(graph, fifos=fifos, cores={**graph.cores, name: relay}, ends=tuple(all_ends), depths=depths)


def _ports(number: int) -> tuple[int, int]:
    """The input and the output of a relay for one of its FIFOs. Their objects are the buffers with the same numbers."""
    return 2 * number, 2 * number + 1


@lru_cache(maxsize=64)
def _relay_kernel(kernel: Kernel, objects: tuple[Buffer, ...]) -> Kernel:
    """The program that passes on what a kernel moves through the ports of `objects`."""
    buffers = [replace(each, port=port) for number, each in enumerate(objects) for port in _ports(number)]
    copies = {each.port: _copy(*_ports(number), each) for number, each in enumerate(objects)}
    # An input is passed on where the core asks for it. A window asks for varying numbers, so its releases count.
    markers = {
        port: Acquire if not produces and one_at_a_time(kernel.body, port) else Release
        for port, produces in enumerate(kernel.produces)
        if port in copies
    }
    needed: set[str] = set()

    def renumbered(ref: Ref) -> Ref:
        if (buffer := kernel.buffers[ref.buffer]) not in buffers:
            buffers.append(buffer)
        return replace(ref, buffer=buffers.index(buffer))

    def outline(body: Sequence[Stmt]) -> tuple[Stmt, ...]:
        """Backwards, so that it is known which scalars the loops and branches that stay need."""
        kept: list[Stmt] = []
        for stmt in reversed(body):
            if isinstance(stmt, Acquire | Release) and markers.get(stmt.port) is type(stmt):
                kept.append(Loop(f"relayed{stmt.port}", Affine(stmt.count), copies[stmt.port], stmt.loc))
            elif isinstance(stmt, Loop | When) and (inner := outline(stmt.body)):
                kept.append(replace(stmt, body=inner))
                needed.update(variables(stmt))
            elif isinstance(stmt, Let) and stmt.name in needed:
                kept += map_refs([stmt], renumbered)
                needed.update(variables(stmt))
        return tuple(reversed(kept))

    body = outline(kernel.body)
    parameters = tuple(scalar for scalar in kernel.parameters if scalar.name in needed)
    return Kernel(tuple(buffers), body, (False, True) * len(objects), parameters)


def _copy(source: int, target: int, like: Buffer) -> tuple[Stmt, ...]:
    loc, value = like.loc, Load(Ref.whole(source, like.shape), like.dtype)
    return (
        Acquire(source, 1, (source,), loc),
        Acquire(target, 1, (target,), loc),
        Store(Ref.whole(target, like.shape), value, loc),
        Release(source, 1, loc),
        Release(target, 1, loc),
    )
