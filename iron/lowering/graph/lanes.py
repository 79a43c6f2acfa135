"""Giving tensors that take turns on one host channel a channel each.

A shim's descriptor walks one tensor, so a loop that alternates two costs control code on every trip. With a channel for
each, the loop is one descriptor on each, and a memory tile takes the turns with its endless ring.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle, groupby
from math import prod

from msgspec.structs import replace

from iron.check.launch import Launch
from iron.device.tiles import MEM, SHIM, WORD
from iron.ir.access import Access
from iron.ir.affine import PARAMETER, Affine, Ranges
from iron.ir.connection import connections
from iron.ir.graph import HOST, Depth, End, Fifo, Graph, Link, unique
from iron.ir.repetition import whole_periods
from iron.ir.sequence import HostLoop, HostStmt, HostTransfer, Wait, map_host
from iron.lowering.graph.links import link_name, stage

_MANY_TURNS = 64
"""Fewer take so little control code that channels and links are not worth it."""
_LARGEST_ROUND = MEM.memory // 8
"""In bytes."""

Round = tuple[tuple[int, int], ...]
"""The tensor and the bytes of each turn."""


def part_shared_channels(graph: Graph, launches: Sequence[Launch]) -> Graph:
    """FIFOs that must share a core's channel come to it from a memory tile, and not from one channel of the host."""
    for connection in connections(graph):
        for terminal in (terminal for terminal in connection.terminals if terminal.kind is SHIM):
            runs = [run for launch in launches for end in terminal.ends for run in launch.streams.get(end.port, ())]
            turns = max(sum(launch.counts[name] or 0 for name in terminal.fifos) for launch in launches)
            if (
                turns >= _MANY_TURNS
                and len({run.tensor for run in runs}) > 1
                and 1 < len(terminal.ends) <= 1 + _idle_channels(graph, terminal.sends)
                and not (connection.bundle.packets or any(end.tile for end in terminal.ends))
                and not any(end.kind is MEM for end in connection.ends)
            ):
                for end in terminal.ends:
                    graph, _ = stage(graph, end)
    return graph


def _idle_channels(graph: Graph, sending: bool) -> int:
    leaders = {name: bundle.order[0] for bundle in graph.bundles for name in bundle.order}
    used = {leaders.get(end.fifo, end.fifo) for end in graph.ends_of(HOST) if end.produces == sending}
    return SHIM.channels * graph.device.columns - len(used)


def part_alternating_transfers(graph: Graph) -> Graph:
    """A FIFO whose transfers go round several tensors is joined from, or split into, a FIFO for each turn."""
    for end in graph.ends_of(HOST):
        blocks = [block for sequence in graph.sequences for block in _blocks(graph, sequence.body, end.port)]
        if sum(len(turns) * times for turns, times in blocks) < _MANY_TURNS:
            continue
        if graph.fifos[end.fifo].init or graph.fifos[end.fifo].via or end.tile or end.channel is not None:
            continue
        rounds = {_shortest_round(turns) for turns, _ in blocks}
        if len(rounds) == 1 and _is_worth_lanes(graph, end, turns := rounds.pop()):
            graph = _with_lanes(graph, end, turns)
    return graph


def _blocks(graph: Graph, body: Sequence[HostStmt], placeholder: int) -> Iterator[tuple[Round, int]]:
    """Each unbroken run of a placeholder's transfers, and how often it runs at most. A run-time size counts as 0."""

    def visit(body: Sequence[HostStmt], ranges: Ranges, times: int) -> Iterator[tuple[Round, int]]:
        for is_break, stmts in groupby(body, key=lambda stmt: isinstance(stmt, HostLoop | Wait)):
            turns = []
            for stmt in stmts:
                if is_break and isinstance(stmt, HostLoop):
                    inner = ranges | {stmt.variable: (Affine(), stmt.trips - 1)}
                    yield from visit(stmt.body, inner, times * stmt.trips.bounds(ranges)[1])
                elif isinstance(stmt, HostTransfer) and stmt.placeholder == placeholder:
                    elements = prod(0 if size.terms else size.const for size in stmt.sizes)
                    turns.append((stmt.tensor, elements * graph.tensors[stmt.tensor].dtype.itemsize))
            if turns:
                yield tuple(turns), times

    bounded = {name: decl.bounds for name, decl in graph.parameters.items() if decl.bounds}
    return visit(body, {PARAMETER + name: (Affine(low), Affine(high)) for name, (low, high) in bounded.items()}, 1)


def _shortest_round(turns: Round) -> Round:
    return turns[: next(whole_periods(turns), len(turns))]


def _is_worth_lanes(graph: Graph, end: End, turns: Round) -> bool:
    sizes = [nbytes for _, nbytes in turns]
    return (
        len({tensor for tensor, _ in turns}) > 1
        and len(turns) <= min(MEM.channels, 1 + _idle_channels(graph, end.produces))
        and all(nbytes and nbytes % WORD == 0 for nbytes in sizes)
        and sum(sizes) <= _LARGEST_ROUND
        and sum(sizes) % graph.fifos[end.fifo].nbytes == 0
    )


def _with_lanes(graph: Graph, end: End, turns: Round) -> Graph:
    """One link joins or splits the turns of a round, and another passes between whole rounds and the FIFO's objects."""
    fifo, fills = graph.fifos[end.fifo], end.produces
    shapes = [(nbytes // fifo.dtype.itemsize,) for _, nbytes in turns]
    size = sum(length for (length,) in shapes)
    fifos = dict(graph.fifos)

    def add_fifo(suffix: str, shape: tuple[int]) -> str:
        name = unique(f"{fifo.name}.{suffix}", fifos)
        fifos[name] = Fifo(name, shape, fifo.dtype, fifo.loc, stands_for=fifo.origin)
        return name

    fan = Link(link_name(graph, f"lanes of {fifo.name}"), end.loc, (size,), fifo.dtype)
    cut = Link(link_name(graph, f"rounds of {fifo.name}"), end.loc, (size,), fifo.dtype)
    rounds, whole = add_fifo("rounds", (size,)), Access.whole(size)
    ends = [each for each in graph.ends if each != end]
    ends += [fan.end(rounds, fills, whole), cut.end(rounds, not fills, whole), cut.end(fifo.name, fills, whole)]
    first_free = graph.ends_of(HOST)[-1].port + 1
    placeholders = range(first_free, first_free + len(turns))
    for part, (shape, box) in enumerate(zip(shapes, Access.boxes(shapes, 0), strict=True)):
        lane = add_fifo(f"lane{part}", shape)
        ends += [replace(end, fifo=lane, port=placeholders[part]), fan.end(lane, not fills, box, part)]
    lanes = cycle(placeholders)
    return replace(
        graph,
        fifos=fifos,
        links={**graph.links, fan.name: fan, cut.name: cut},
        ends=tuple(ends),
        depths={**graph.depths, (fan.name, 0): Depth(), (cut.name, 0): Depth()},
        sequences=tuple(replace(each, body=_dealt(each.body, end.port, lanes)) for each in graph.sequences),
    )


def _dealt(body: Sequence[HostStmt], placeholder: int, lanes: Iterator[int]) -> tuple[HostStmt, ...]:
    def deal(stmt: HostStmt) -> HostStmt:
        if isinstance(stmt, HostTransfer) and stmt.placeholder == placeholder:
            return replace(stmt, placeholder=next(lanes))
        return stmt

    return map_host(body, deal)
