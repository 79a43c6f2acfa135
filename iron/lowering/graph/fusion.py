"""Removing the temporaries that tracing makes, and letting the rest share memory."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from iron.ir.kernel import (
    Apply,
    Call,
    Expr,
    Kernel,
    Load,
    Loop,
    MatMul,
    Reduce,
    Ref,
    Release,
    Role,
    Stmt,
    Store,
    When,
    map_loads,
    map_refs,
    nodes,
    reads,
    walk,
    writes,
)

_MOST_NODES = 64
_LOOKBACK = 256


def fuse(kernel: Kernel) -> Kernel:
    """Put the value of each temporary that is used once into the statement that uses it."""
    stmts = list(walk(kernel.body))
    read = Counter(ref.buffer for stmt in stmts for ref in reads(stmt))
    written = Counter(ref.buffer for stmt in stmts for ref in writes(stmt))
    temporaries = {n for n, buffer in enumerate(kernel.buffers) if buffer.role is Role.TEMPORARY}

    def place(buffer: int) -> tuple[str, int]:
        """Objects of one port may be the same memory."""
        port = kernel.buffers[buffer].port
        return ("buffer", buffer) if port is None else ("port", port)

    def disturbs(stmt: Stmt, places: set[tuple[str, int]]) -> bool:
        changed = {place(ref.buffer) for inner in walk([stmt]) for ref in writes(inner)}
        changed |= {("port", inner.port) for inner in walk([stmt]) if isinstance(inner, Release)}
        return not changed.isdisjoint(places)

    def absorb(user: Stmt, source: Stmt, between: Sequence[Stmt]) -> Store | None:
        if not (isinstance(user, Store) and isinstance(source, Store)):
            return None
        value = _substitute(user.value, Load(source.dest, source.value.dtype), source.value)
        if value is None or any(disturbs(stmt, {place(ref.buffer) for ref in reads(source)}) for stmt in between):
            return None
        # The new statement may read its destination only at the element that it is writing.
        aligned = _read_in_step(value)
        for load in (node for node in nodes(value) if isinstance(node, Load)):
            harmless = load.ref == user.dest and any(load is other for other in aligned)
            if place(load.ref.buffer) == place(user.dest.buffer) and not harmless:
                return None
        return replace(user, value=value)

    def block(body: Sequence[Stmt]) -> tuple[Stmt, ...]:
        done: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, Loop | When):
                stmt = replace(stmt, body=block(stmt.body))
            if isinstance(stmt, Store) and stmt.dest.buffer in temporaries and not read[stmt.dest.buffer]:
                continue
            for ref in reads(stmt) if isinstance(stmt, Store) else ():
                if ref.buffer in temporaries and read[ref.buffer] == written[ref.buffer] == 1:
                    recent = range(len(done) - 1, max(len(done) - _LOOKBACK, 0) - 1, -1)
                    at = next((at for at in recent if writes(done[at]) == [ref]), None)
                    if at is not None and (merged := absorb(stmt, done[at], done[at + 1 :])):
                        stmt = merged
                        del done[at]
            done.append(stmt)
        return tuple(done)

    # A second round sees `c += a @ b` once the sum has been stored straight into c.
    return _share_temporaries(replace(kernel, body=block(block(kernel.body))))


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
    if isinstance(value, MatMul) and isinstance(user, Apply) and use in user.args:
        other = next((arg for arg in user.args if arg != use), None)
        if user.op == "add" and value.acc is None and isinstance(other, Load) and value.dtype == value.wide:
            return replace(value, acc=other)
    if isinstance(value, MatMul | Reduce) or isinstance(user, MatMul):
        return None
    merged = map_loads(user, lambda load: value if load == use else load)
    return merged if sum(1 for _ in nodes(merged)) <= _MOST_NODES else None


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
