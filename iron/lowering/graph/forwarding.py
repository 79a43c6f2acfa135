"""Two rewrites that let the vectoriser see whole what the user wrote in pieces, and what they ask of a statement."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from msgspec.structs import replace

from iron.ir import pattern
from iron.ir.dtypes import BOOL, is_float
from iron.ir.interleaving import MOST_PARTS, as_one, is_element_wise, phases_of
from iron.ir.kernel import (
    Apply,
    Expr,
    Kernel,
    Load,
    Loop,
    MatMul,
    Memory,
    Ref,
    Release,
    Role,
    Stmt,
    Store,
    When,
    map_loads,
    reads,
    walk,
    writes,
)

_LOOKBACK = 64
_MOST_PLANES = 4


def memories_read(kernel: Kernel, stmt: Stmt) -> set[Memory]:
    """What a statement reads, its body included."""
    return {kernel.memory_of(ref) for inner in walk([stmt]) for ref in reads(inner)}


def memories_changed(kernel: Kernel, stmt: Stmt) -> set[Memory]:
    """What a statement writes or releases, its body included."""
    changed = {kernel.memory_of(ref) for inner in walk([stmt]) for ref in writes(inner)}
    return changed | {("port", inner.port) for inner in walk([stmt]) if isinstance(inner, Release)}


def forward_casts(kernel: Kernel) -> Kernel:
    """Have each reader of a widened copy read the original, through whatever view it takes.

    Widening is free on the way from memory, and a product of narrow factors is far cheaper than one of wide ones.
    """
    written = Counter(ref.buffer for stmt in walk(kernel.body) for ref in writes(stmt))

    # A view that is harmless on a row-major copy may straddle the blocks of a tiled original.
    products = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Store) and isinstance(stmt.value, MatMul)]
    tiled = {kernel.memory_of(ref) for stmt in products for ref in (stmt.dest, *reads(stmt))}

    def original(stmt: Stmt) -> Load | None:
        match stmt:
            case Store(dest, Apply("cast", (Load(_, narrow) as load,), wide)) if written[dest.buffer] == 1:
                buffer = kernel.buffers[dest.buffer]
                widens = narrow != BOOL and narrow.itemsize < wide.itemsize and is_float(narrow) == is_float(wide)
                is_copy = buffer.role is Role.TEMPORARY and dest.covers(buffer)
                return load if widens and is_copy and kernel.memory_of(load.ref) not in tiled else None
        return None

    def block(body: Sequence[Stmt], originals: dict[int, Load]) -> tuple[Stmt, ...]:
        def forwarded(load: Load) -> Expr:
            source = originals.get(load.ref.buffer)
            ref = source and _through(load.ref, source.ref)
            return Apply("cast", (Load(ref, source.dtype),), load.dtype) if source and ref else load

        done = []
        for stmt in body:
            if originals:
                changed = memories_changed(kernel, stmt)
                originals = {n: x for n, x in originals.items() if kernel.memory_of(x.ref) not in changed}
            if load := original(stmt):
                originals = originals | {writes(stmt)[0].buffer: load}
            if isinstance(stmt, Loop | When):
                stmt = replace(stmt, body=block(stmt.body, originals))
            elif originals and isinstance(stmt, Store) and not isinstance(stmt.value, MatMul):
                stmt = replace(stmt, value=map_loads(stmt.value, forwarded))
            done.append(stmt)
        return tuple(done)

    return replace(kernel, body=block(kernel.body, {}))


def _through(view: Ref, source: Ref) -> Ref | None:
    """A view of a row-major copy of `source`, as a view of its own buffer, if strides can say that."""
    if len(dims := pattern.normalise(source.dims)) == 1:
        ((_, step),) = dims
        return Ref(source.buffer, source.offset + view.offset * step, view.shape, tuple(s * step for s in view.strides))
    if view.offset.terms:
        return None
    moving = tuple((size if stride else 1, stride) for size, stride in view.dims)
    found = pattern.addresses(source.dims)[pattern.addresses(moving, view.offset.const)]
    grid, first = found.reshape([size for size, _ in moving]), int(found[0])
    strides = tuple(int(grid.take(min(1, size - 1), axis).flat[0]) - first for axis, size in enumerate(grid.shape))
    if not np.array_equal(found, pattern.addresses(tuple(zip(grid.shape, strides, strict=True)), first)):
        return None
    return Ref(source.buffer, source.offset + first, view.shape, strides)


def merge_turns(kernel: Kernel) -> Kernel:
    """Make one assignment of those that take turns. It stands where the last of them stood."""

    def block(body: Sequence[Stmt]) -> tuple[Stmt, ...]:
        done: list[Stmt] = []
        # Going backwards, the last of a group comes first and finds all the others.
        pending = list(body)
        while pending:
            stmt = pending.pop()
            if isinstance(stmt, Loop | When):
                stmt = replace(stmt, body=block(stmt.body))
            elif isinstance(stmt, Store) and is_element_wise(stmt):
                stmt = _with_partners(kernel, stmt, pending)
            done.append(stmt)
        return tuple(reversed(done))

    return replace(kernel, body=block(kernel.body))


def _with_partners(kernel: Kernel, last: Store, before: list[Stmt]) -> Store:
    """An assignment joined with earlier ones, which are taken out of `before`; or else as it is."""
    turns, woven = phases_of(last.dest), _woven_sources(last)
    if turns == 1 and not woven:
        return last
    found = _movable(kernel, last, before)
    if turns > 1:
        counts = [turns - 1] if len(found) >= turns - 1 else []
    else:
        found = list(takewhile(lambda entry: woven & _woven_sources(entry[1]), found))
        counts = list(range(min(len(found), _MOST_PLANES - 1), 0, -1))
    for count in counts:
        if merged := as_one([*(store for _, store in reversed(found[:count])), last]):
            for at, _ in found[:count]:
                del before[at]
            return merged
    return last


def _woven_sources(store: Store) -> set[int]:
    return {ref.buffer for ref in reads(store) if phases_of(ref) > 1}


def _movable(kernel: Kernel, last: Store, before: Sequence[Stmt]) -> list[tuple[int, Store]]:
    """The nearest assignments to the same buffer with their positions, as far back as they can wait until `last`."""
    target, changed, found = kernel.memory_of(last.dest), set[Memory](), list[tuple[int, Store]]()
    if target in memories_read(kernel, last):
        return []
    for at in range(len(before) - 1, max(len(before) - _LOOKBACK, 0) - 1, -1):
        stmt, read = before[at], memories_read(kernel, before[at])
        if target in read or len(found) == MOST_PARTS - 1:
            break
        if isinstance(stmt, Store) and stmt.dest.buffer == last.dest.buffer and changed.isdisjoint(read):
            found.append((at, stmt))
        elif target in (changed := changed | memories_changed(kernel, stmt)):
            break
    return found
