"""Removing the temporaries that tracing makes, and letting the rest share memory."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from iron.ir import pattern
from iron.ir.dtypes import INT64, is_integer
from iron.ir.interleaving import is_interleaving
from iron.ir.kernel import (
    Apply,
    Call,
    Expr,
    Kernel,
    Let,
    Load,
    Loop,
    MatMul,
    Reduce,
    Ref,
    Role,
    Stmt,
    Store,
    When,
    map_loads,
    map_refs,
    merge_stores,
    nodes,
    reads,
    variables,
    walk,
    writes,
)
from iron.lowering.graph.epilogues import fold_epilogues
from iron.lowering.graph.forwarding import forward_casts, memories_changed, memories_read, merge_turns

_MOST_NODES, _MOST_NODES_OF_FILTER = 64, 176
_MOST_REPEATS = 2.5
"""The simulator and scalar code compute a value again wherever it occurs."""
_OF_FILTERS = {"add", "subtract", "multiply", "cast", "right_shift", "bitwise_and", "minimum", "maximum"}
_LOOKBACK = 256


def fuse(kernel: Kernel) -> Kernel:
    """Put the value of each temporary that is used once into the statement that uses it."""
    kernel = _without_unused(forward_casts(kernel))
    # A second round sees `c += a @ b` once the sum has been stored straight into c, and a third sees a whole stack.
    kernel = _absorb_temporaries(_absorb_temporaries(kernel))
    merged = merge_turns(kernel)
    return _share_temporaries(fold_epilogues(kernel if merged.body == kernel.body else _absorb_temporaries(merged)))


def _without_unused(kernel: Kernel) -> Kernel:
    """Without the scalars and the temporaries that nothing reads."""
    stmts = list(walk(kernel.body))
    read = Counter(ref.buffer for stmt in stmts for ref in reads(stmt))
    named = Counter(name for stmt in stmts for name in variables(stmt))

    def is_unused(stmt: Stmt) -> bool:
        if isinstance(stmt, Store):
            return kernel.buffers[stmt.dest.buffer].role is Role.TEMPORARY and not read[stmt.dest.buffer]
        return isinstance(stmt, Let) and not named[stmt.name]

    def block(body: Sequence[Stmt]) -> tuple[Stmt, ...]:
        kept: list[Stmt] = []
        for stmt in reversed(body):
            if is_unused(stmt):
                read.subtract(ref.buffer for ref in reads(stmt))
                named.subtract(variables(stmt))
            else:
                kept.append(replace(stmt, body=block(stmt.body)) if isinstance(stmt, Loop | When) else stmt)
        return tuple(reversed(kept))

    return replace(kernel, body=block(kernel.body))


def _absorb_temporaries(kernel: Kernel) -> Kernel:
    stmts = list(walk(kernel.body))
    read = Counter(ref.buffer for stmt in stmts for ref in set(reads(stmt)))
    written = Counter(ref.buffer for stmt in stmts for ref in writes(stmt))
    temporaries = {n for n, buffer in enumerate(kernel.buffers) if buffer.role is Role.TEMPORARY}

    def absorb(user: Store, use: Ref, source: Stmt, between: Sequence[Stmt]) -> Store | None:
        if not isinstance(source, Store):
            return None
        if use != source.dest:
            buffer = kernel.buffers[use.buffer]
            is_whole = use.covers(buffer) and source.dest.covers(buffer) and is_interleaving(source.value)
            if not (is_whole and (reshaped := _reshaped(user, source.dest.shape))):
                return None
            user, use = reshaped, reads(reshaped)[0]
        value = _substitute(user.value, Load(use, source.value.dtype), source.value)
        if value and is_interleaving(value) and user.dest.strides[-1] < 1:
            return None
        sources = memories_read(kernel, source)
        if value is None or any(sources & memories_changed(kernel, stmt) for stmt in between):
            return None
        # The new statement may read its destination only at the element that it is writing.
        aligned = _read_in_step(value)
        for load in (node for node in nodes(value) if isinstance(node, Load)):
            harmless = load.ref == user.dest and any(load is other for other in aligned)
            if kernel.memory_of(load.ref) == kernel.memory_of(user.dest) and not harmless:
                return None
        return replace(user, value=value)

    def with_sources(user: Store, done: list[Stmt]) -> Store:
        for ref in dict.fromkeys(reads(user)):
            if ref.buffer in temporaries and read[ref.buffer] == written[ref.buffer] == 1:
                recent = range(len(done) - 1, max(len(done) - _LOOKBACK, 0) - 1, -1)
                at = next((at for at in recent if [w.buffer for w in writes(done[at])] == [ref.buffer]), None)
                if at is not None and (merged := absorb(user, ref, done[at], done[at + 1 :])):
                    user = merged
                    del done[at]
        return user

    return replace(kernel, body=merge_stores(kernel.body, with_sources))


def _reshaped(store: Store, shape: tuple[int, ...]) -> Store | None:
    """An element-wise function of one tile, over the same elements in another shape."""
    if isinstance(store.value, Reduce | MatMul) or is_interleaving(store.value) or len(set(reads(store))) > 1:
        return None
    dest, source = (pattern.reshape(ref.dims, shape) for ref in (store.dest, reads(store)[0]))
    if dest is None or source is None:
        return None
    value = map_loads(store.value, lambda load: Load(replace(load.ref, shape=shape, strides=source), load.dtype))
    return Store(replace(store.dest, shape=shape, strides=dest), value, store.loc)


def _read_in_step(value: Expr) -> list[Expr]:
    """The nodes of a value that are read at the very element that is being written."""
    if isinstance(value, Reduce):
        return []
    if isinstance(value, MatMul):
        return [value.acc] if value.acc else []
    return list(nodes(value))


def _substitute(user: Expr, use: Load, value: Expr) -> Expr | None:
    """An expression with a value in place of the load that reads it, if one statement can say that."""
    if user == use:
        return value
    if isinstance(value, Apply) and is_interleaving(value):
        is_alone = {node for node in nodes(user) if isinstance(node, Load)} == {use}
        if not (is_alone and isinstance(user, Apply)) or is_interleaving(user):
            return None
        parts = [_substitute(user, use, part) for part in value.args]
        return Apply(value.op, tuple(filter(None, parts)), user.dtype) if all(parts) else None
    if isinstance(value, MatMul) and isinstance(user, Apply) and use in user.args:
        other = next((arg for arg in user.args if arg != use), None)
        if user.op == "add" and value.acc is None and isinstance(other, Load) and value.gives_its_sums:
            return replace(value, acc=other)
    if isinstance(value, MatMul | Reduce) or isinstance(user, MatMul):
        return None
    merged = map_loads(user, lambda load: value if load == use else load)
    return merged if _is_short(merged) else None


def _is_short(expr: Expr) -> bool:
    """Whether one loop should compute it. An integer filter gains from length, since its taps share their loads."""
    found = list(nodes(expr))
    if len(found) <= _MOST_NODES:
        return True
    distinct = set(found)
    is_filter = all(
        is_integer(node.dtype) and node.dtype != INT64 and (not isinstance(node, Apply) or node.op in _OF_FILTERS)
        for node in distinct
    )
    most = _MOST_NODES_OF_FILTER if is_filter else _MOST_NODES
    return len(distinct) <= most and len(found) <= _MOST_REPEATS * most


def _share_temporaries(kernel: Kernel) -> Kernel:
    """Temporaries of one type that are never live together become one buffer."""
    spans: dict[int, list[int]] = {}
    position = 0

    def visit(body: Sequence[Stmt]) -> set[int]:
        nonlocal position
        touched: set[int] = set()
        for stmt in body:
            start = position = position + 1
            own = {ref.buffer for ref in (*reads(stmt), *writes(stmt))}
            inner = visit(stmt.body) if isinstance(stmt, Loop | When) else set()
            for number in own | inner:
                span = spans.setdefault(number, [position, position])
                # One that was made before a loop is needed on all its trips.
                if span[0] <= start:
                    span[1] = position
            touched |= own | inner
        return touched

    visit(kernel.body)
    # An external function is declared with the exact size of what it is passed.
    calls = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Call)]
    passed = {ref.buffer for call in calls for ref in (*reads(call), *writes(call))}
    buffers, homes, busy_until = list(kernel.buffers), {}, dict[int, int]()
    for number, (first, last) in spans.items():
        buffer = buffers[number]
        if buffer.role is Role.TEMPORARY and number not in passed:
            idle = (n for n, until in busy_until.items() if until < first and buffers[n].dtype == buffer.dtype)
            home = homes[number] = min(idle, key=lambda n: abs(buffers[n].size - buffer.size), default=number)
            busy_until[home] = last
            if buffer.size > buffers[home].size:
                buffers[home] = buffer
    body = map_refs(kernel.body, lambda r: Ref(homes.get(r.buffer, r.buffer), r.offset, r.shape, r.strides))
    return replace(kernel, buffers=tuple(buffers), body=body)
