"""Tracing one core: its buffers, its ports, and which FIFO objects it holds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct, field

from iron.dsl.arguments import refuse
from iron.dsl.declarations import Declarations, range_of_type
from iron.dsl.sequence import SequenceTracer
from iron.dsl.tracer import Block, Tracer, active
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import DesignError, Loc, here
from iron.ir.dtypes import is_integer
from iron.ir.graph import Fifo
from iron.ir.kernel import (
    Acquire,
    Buffer,
    Expr,
    Kernel,
    Let,
    Loop,
    Ref,
    Release,
    Require,
    Role,
    Scalar,
    When,
    variables,
    walk,
    writes,
)


class Lease(Struct, eq=False):
    """A core's hold on one object."""

    port: CorePort
    position: int
    """How many older objects are held."""
    block: Block
    released: Loc | None = None
    last_use: Loc | None = None
    used_in: set[Block] = field(default_factory=set)


class CorePort(Struct, eq=False):
    """A core's end of one FIFO, and the objects that it holds there."""

    number: int
    fifo: Fifo
    produces: bool
    loc: Loc
    leases: list[Lease] = field(default_factory=list)
    entered: list[Block] = field(default_factory=list)
    """The block of each `with` that holds an object, or whose release waits for an outer one."""
    nesting: int = 0


class Snapshot(Struct, eq=False):
    """A copy that stands in for what NumPy would make a view. It is right only until its source is written."""

    source: int
    """A buffer, of which it copies elements from `first` to `last`."""
    first: int
    last: int
    block: Block
    loc: Loc
    outdated: Loc | None = None
    last_use: Loc | None = None
    used_in: set[Block] = field(default_factory=set)


class CoreTracer(Tracer):
    """Collects the statements, buffers and ports of one core, and makes a `Kernel` of them."""

    def __init__(self, design: Declarations) -> None:
        super().__init__(design, "core")
        self.buffers: list[Buffer] = []
        self.ports: dict[tuple[str, bool], CorePort] = {}
        self._tables: dict[tuple[object, ...], int] = {}
        self.written: set[int] = set()
        """The buffers that some statement writes."""
        self._snapshots: list[Snapshot] = []
        self._recent: dict[tuple[Block, Expr], Scalar] = {}
        """The integers that were named since memory last changed."""

    def can_defer(self, index: Affine) -> bool:
        """The checker decides any traced index, trip by trip."""
        return bool(index.terms)

    def emit(self, stmt: Any) -> None:
        """Add a statement, and forget what its writes make stale."""
        super().emit(stmt)
        if not isinstance(stmt, Let | Require):
            self._recent.clear()
        for ref in writes(stmt):
            self.written.add(ref.buffer)
            if self._snapshots:
                self._outdate_snapshots(ref)

    def add_buffer(self, buffer: Buffer) -> int:
        """The number of a new buffer, or of an earlier table with the same contents."""
        number = len(self.buffers)
        if buffer.role is Role.CONSTANT:
            number = self._tables.setdefault((buffer.init, buffer.shape, buffer.dtype), number)
        if number == len(self.buffers):
            self.buffers.append(buffer)
        return number

    def let(self, value: Expr, bounds: tuple[int, int] | None = None) -> Scalar:
        """Name a scalar's value at this point. An integer may come with bounds that are narrower than its type's.

        An integer that is written twice gets one name, so that `x[k % 4 : k % 4 + 2]` is seen to have two elements.
        """
        if known := self._recent.get((self.block, value)):
            return known
        scalar = Scalar(self.fresh("v"), value.dtype)
        self.emit(Let(scalar.name, value, here(), bounds))
        if is_integer(value.dtype):
            self.scalars[scalar.name] = (Affine(bounds[0]), Affine(bounds[1])) if bounds else range_of_type(value.dtype)
            self._recent[self.block, value] = scalar
        return scalar

    @contextmanager
    def loop(self, trips: int) -> Iterator[Affine]:
        """A loop inside one of the language's own operations. It gives its counter."""
        variable, block = self.fresh("i"), self.open("iron.range")
        self.loops[variable] = Affine(), Affine(trips - 1)
        yield Affine.of(variable)
        del self.loops[variable]
        self.emit(Loop(variable, Affine(trips), self.close(block), block.loc))

    @contextmanager
    def branch(self, condition: Expr) -> Iterator[None]:
        """A branch inside one of the language's own operations."""
        block = self.open("iron.when")
        yield
        self.emit(When(condition, self.close(block), block.loc))

    def port(self, fifo: Fifo, produces: bool) -> CorePort:
        """The core's end of a FIFO, which is made on its first use."""
        return self.ports.setdefault((fifo.name, produces), CorePort(len(self.ports), fifo, produces, here()))

    def acquire(self, port: CorePort, count: int, newest: int) -> list[tuple[int, Lease]]:
        """Hold `count` objects, and give buffers that stand for the `newest` of them."""
        loc, fifo = here(), port.fifo
        leases = [Lease(port, position, self.block) for position in range(count - newest, count)]
        buffers = [self.add_buffer(Buffer(Role.OBJECT, fifo.shape, fifo.dtype, loc, port.number)) for _ in leases]
        port.leases += leases
        self.emit(Acquire(port.number, count, tuple(buffers), loc))
        return list(zip(buffers, leases, strict=True))

    def release(self, port: CorePort, count: int, loc: Loc) -> None:
        """Let go of the oldest `count` objects, whose tiles can then no longer be used."""
        self.emit(Release(port.number, count, loc))
        for lease in port.leases:
            lease.position -= count
            # After a release that runs some number of times, no name says which object it means.
            if lease.position < 0 or lease.block in self.blocks[:-1]:
                lease.released = loc
                if self._is_used_again(lease):
                    raise _released(lease, lease.last_use, " on the next trip")
        port.leases = [lease for lease in port.leases if not lease.released]

    def use(self, grant: Lease | Snapshot) -> None:
        """Note that an object or a snapshot is used here, and refuse one that is no longer good."""
        if isinstance(grant, Lease) and grant.released:
            raise _released(grant, here())
        if isinstance(grant, Snapshot) and grant.outdated:
            raise _outdated(grant, here())
        if grant.block is not self.block:
            grant.last_use = here()
            grant.used_in.update(self.blocks)

    def _is_used_again(self, grant: Lease | Snapshot) -> bool:
        """Whether the next trip of an open loop would come back to a use that was traced earlier."""
        inner = self.blocks[grant.block.depth + 1 :]
        return any(block.what == "iron.range" and block in grant.used_in for block in inner)

    def snapshot(self, source: Ref) -> Snapshot:
        """Start watching for writes to elements that have just been copied."""
        self._snapshots.append(Snapshot(source.buffer, *self._extent(source), self.block, here()))
        return self._snapshots[-1]

    def _outdate_snapshots(self, written: Ref) -> None:
        first, last = self._extent(written)
        for snapshot in self._snapshots:
            if self.may_alias(snapshot.source, written.buffer) and first <= snapshot.last and snapshot.first <= last:
                snapshot.outdated = here()
                if self._is_used_again(snapshot):
                    raise _outdated(snapshot, snapshot.last_use, " on the next trip")
        self._snapshots = [each for each in self._snapshots if not each.outdated and each.block in self.blocks]

    def _extent(self, ref: Ref) -> tuple[int, int]:
        """Bounds on the elements of its buffer that a reference reaches."""
        low, high = self.bounds(ref.offset)
        reaches = [(size - 1) * stride for size, stride in ref.dims]
        return low + sum(min(reach, 0) for reach in reaches), high + sum(max(reach, 0) for reach in reaches)

    def may_alias(self, a: int, b: int) -> bool:
        """Whether two buffers may be the same memory, as two objects of one port may."""
        port = self.buffers[a].port
        return a == b or (port is not None and port == self.buffers[b].port)

    def finish(self) -> Kernel:
        """The program, once the core's function has returned."""
        body = self.close(self.blocks[0])
        names = sorted({name for stmt in walk(body) for name in variables(stmt) if name.startswith(PARAMETER)})
        for loop in (stmt for stmt in walk(body) if isinstance(stmt, Loop)):
            self.design.require_bounds(loop.trips, "a trip count", loop.loc)
        parameters = tuple(Scalar(name, self.design.parameter(name).dtype) for name in names)
        return Kernel(tuple(self.buffers), body, tuple(p.produces for p in self.ports.values()), parameters)


def _released(lease: Lease, use: Loc | None, when: str = "") -> DesignError:
    return DesignError(
        f"this uses an object of {lease.port.fifo.name!r} after it was released{when}",
        use,
        [(lease.released, "it is released here")],
        "use it while it is held, acquire it again, or copy it to an iron.local()",
    )


def _outdated(snapshot: Snapshot, use: Loc | None, when: str = "") -> DesignError:
    return DesignError(
        f"this uses a .view() of another width after its source was written{when}, and it would miss that write",
        use,
        [(snapshot.loc, "the view is made here"), (snapshot.outdated, "its source is written here")],
        "call .view() again after the write, or keep the old values with .view(dtype).copy()",
    )


def in_core(what: str) -> CoreTracer:
    """The core being traced. `what` names the operation that needs one, for the error anywhere else."""
    tracer = active(what)
    if isinstance(tracer, SequenceTracer) and what in ("iron.when", "a comparison"):
        raise refuse(
            f"{what} belongs inside a @core function: a runtime sequence has no branches",
            "use Python's `if` with Python's range(); for a parameter n that is 0 or 1, `for _ in iron.range(n):`; "
            "or give each case a runtime_sequence(name) of its own",
        )
    if not isinstance(tracer, CoreTracer):
        raise refuse(f"{what} belongs inside a @core function")
    return tracer
