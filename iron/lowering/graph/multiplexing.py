"""The last resort for inputs whose turns never repeat: one FIFO of words carries them, and the core copies each out.

A DMA's ring of descriptors can only follow a short period. The host can send in any order, and the core's
program knows which FIFO it wants next, so the two need no period at all.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import gcd

from msgspec.structs import replace

from iron.check.launch import Launch, shaping_parameters
from iron.device.tiles import SHIM, WORD
from iron.ir import limits
from iron.ir.affine import Affine
from iron.ir.diagnostics import Loc
from iron.ir.dtypes import UINT32
from iron.ir.graph import Depth, End, Fifo, Graph, unique
from iron.ir.kernel import (
    Acquire,
    Apply,
    Buffer,
    Const,
    Expr,
    Kernel,
    Load,
    Loop,
    Ref,
    Release,
    Role,
    Stmt,
    Store,
    When,
    map_refs,
    reinterpret,
    walk,
)
from iron.ir.runs import Cursor
from iron.ir.sequence import HostLoop, HostStmt, Transfer, Wait, walk_host


def multiplex_rarest(graph: Graph, launches: Sequence[Launch], crowded: Collection[str]) -> Graph | None:
    """Merge the two of the crowded FIFOs that go from the host to one core and move least. None if there are none."""
    if any(shaping_parameters(graph, sequence) for sequence in graph.sequences):
        return None
    for core in graph.cores:
        ends = [end for end in graph.inputs(core) if end.fifo in crowded and _can_carry(graph, launches, end)]
        if len(ends) >= 2:
            ends.sort(key=lambda end: sum(launch.counts[end.fifo] or 0 for launch in launches))
            return _carry(graph, launches, sorted(ends[:2], key=lambda end: end.port))
    return None


def _can_carry(graph: Graph, launches: Sequence[Launch], end: End) -> bool:
    """Its fills will move to the start of the sequence, so nothing may be ordered with them."""
    source, fifo = graph.producer(end.fifo), graph.fifos[end.fifo]
    stmts = [stmt for sequence in graph.sequences for stmt in walk_host(sequence.body)]
    fills = [stmt for stmt in stmts if isinstance(stmt, Transfer) and stmt.placeholder == source.port]
    awaited = {stmt.transfer for stmt in stmts if isinstance(stmt, Wait)}
    counts = [launch.counts[end.fifo] for launch in launches]
    return (
        source.kind is SHIM
        and len(graph.consumers(end.fifo)) == 1
        and not (fifo.init or fifo.via or source.tile)
        and (source.channel, end.channel, end.address) == (None, None, None)
        and all(count is not None and count <= limits.STATEMENTS for count in counts)
        and all(graph.tensors[fill.tensor].role == "input" and fill.id not in awaited for fill in fills)
        and _one_at_a_time(graph.cores[end.owner].kernel.body, end.port)
    )


def _one_at_a_time(body: Sequence[Stmt], port: int) -> bool:
    held = False
    for stmt in body:
        if isinstance(stmt, Acquire | Release) and stmt.port == port:
            if stmt.count != 1 or held == isinstance(stmt, Acquire):
                return False
            held = not held
        elif isinstance(stmt, Loop | When):
            uses = any(isinstance(inner, Acquire | Release) and inner.port == port for inner in walk(stmt.body))
            if uses and (held or not _one_at_a_time(stmt.body, port)):
                return False
    return not held


def _carry(graph: Graph, launches: Sequence[Launch], members: Sequence[End]) -> Graph:
    """The carrier takes over the first member's port and placeholder."""
    (kept, dropped), fifos = members, {end.port: graph.fifos[end.fifo] for end in members}
    name = unique("+".join(fifo.name for fifo in fifos.values()), graph.fifos)
    carrier = Fifo(name, (gcd(*(fifo.words for fifo in fifos.values())),), UINT32, kept.loc)
    core, sources = graph.cores[kept.owner], {end.port: graph.producer(end.fifo).port for end in members}

    def moved(end: End) -> End:
        end = replace(end, fifo=name) if end.fifo == kept.fifo else end
        return replace(end, port=end.port - 1) if end.owner == core.name and end.port > dropped.port else end

    ends = {end: moved(end) for end in graph.ends if end.fifo != dropped.fifo}
    depths = {new.ring: graph.depths[old.ring] for old, new in ends.items() if old.kind is not SHIM}
    sequences = []
    for launch in launches:
        sends = _interleaved(graph, launch, core.name, fifos, sources, sources[kept.port])
        sequence = launch.shape.sequence
        sequences.append(replace(sequence, body=(*sends, *_without(sequence.body, sources.values()))))
    return replace(
        graph,
        fifos={n: fifo for n, fifo in graph.fifos.items() if fifo not in fifos.values()} | {name: carrier},
        cores={**graph.cores, core.name: replace(core, kernel=_copying(core.kernel, fifos, carrier))},
        ends=tuple(ends.values()),
        depths=depths | {kept.ring: Depth()},
        sequences=tuple(sequences),
    )


def _interleaved(
    graph: Graph, launch: Launch, core: str, fifos: Mapping[int, Fifo], sources: Mapping[int, int], placeholder: int
) -> Iterator[Transfer]:
    cursors = {port: Cursor(launch.streams.get(source, ())) for port, source in sources.items()}
    for take in launch.traffic[core].script.only(takes=fifos).exchanges():
        for run in cursors[take.port].take(fifos[take.port].words):
            itemsize = graph.tensors[run.tensor].dtype.itemsize
            dims = [*((size, step * WORD // itemsize) for size, step in run.dims), (WORD // itemsize, 1)]
            sizes, strides = tuple(Affine(size) for size, _ in dims), tuple(step for _, step in dims)
            offset = (run.shift + run.offset * WORD) // itemsize
            yield Transfer(-1, placeholder, run.tensor, offset, sizes, strides, run.loc or graph.loc)


def _without(body: Sequence[HostStmt], placeholders: Collection[int]) -> tuple[HostStmt, ...]:
    return tuple(
        replace(stmt, body=_without(stmt.body, placeholders)) if isinstance(stmt, HostLoop) else stmt
        for stmt in body
        if not (isinstance(stmt, Transfer) and stmt.placeholder in placeholders)
    )


def _copying(kernel: Kernel, fifos: Mapping[int, Fifo], carrier: Fifo) -> Kernel:
    kept, dropped = fifos

    def renumbered(port: int | None) -> int | None:
        return None if port is None or port in fifos else port - (port > dropped)

    buffers = [
        replace(b, port=renumbered(b.port), role=Role.LOCAL if b.port in fifos else b.role) for b in kernel.buffers
    ]
    copies = {buffer.port: number for number, buffer in enumerate(kernel.buffers) if buffer.port in fifos}
    buffers.append(Buffer(Role.OBJECT, carrier.shape, UINT32, carrier.loc, kept))

    def copy_out(port: int, loc: Loc) -> Loop:
        piece, fifo = f"piece{len(buffers)}", fifos[port]
        words, lanes = Load(Ref.whole(len(buffers) - 1, carrier.shape), UINT32), WORD // fifo.dtype.itemsize
        starts = (Affine.of(piece) * (carrier.size * lanes) + lane for lane in range(lanes))
        stores = [
            Store(Ref(copies[port], start, carrier.shape, (lanes,)), _lane(words, lane, fifo), loc)
            for lane, start in enumerate(starts)
        ]
        body: tuple[Stmt, ...] = (Acquire(kept, 1, (len(buffers) - 1,), loc), *stores, Release(kept, 1, loc))
        return Loop(piece, Affine(fifo.words // carrier.size), body, loc)

    def block(body: Sequence[Stmt]) -> Iterator[Stmt]:
        for stmt in body:
            if isinstance(stmt, Loop | When):
                yield replace(stmt, body=tuple(block(stmt.body)))
            elif not isinstance(stmt, Acquire | Release):
                yield stmt
            elif stmt.port not in fifos:
                yield replace(stmt, port=stmt.port - (stmt.port > dropped))
            elif isinstance(stmt, Acquire):
                yield copy_out(stmt.port, stmt.loc)

    body = map_refs(
        kernel.body, lambda ref: replace(ref, buffer=copies.get(kernel.buffers[ref.buffer].port, ref.buffer))
    )
    produces = tuple(produces for port, produces in enumerate(kernel.produces) if port != dropped)
    return replace(kernel, buffers=tuple(buffers), body=tuple(block(body)), produces=produces)


def _lane(words: Expr, lane: int, fifo: Fifo) -> Expr:
    shift = Const(8 * fifo.dtype.itemsize * lane, UINT32)
    return reinterpret(Apply("right_shift", (words, shift), UINT32) if lane else words, fifo.dtype)
