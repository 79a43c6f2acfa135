"""Tracing one core: its buffers, its ports, and which FIFO objects it holds."""

from __future__ import annotations

from msgspec import Struct, field

from iron.dsl.arguments import refuse
from iron.dsl.declarations import Declarations, range_of_type
from iron.dsl.tracer import Block, Tracer, active
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import DesignError, Loc, here
from iron.ir.dtypes import is_integer
from iron.ir.graph import Fifo
from iron.ir.kernel import Acquire, Buffer, Expr, Kernel, Let, Loop, Release, Role, Scalar, variables, walk


class Lease(Struct, eq=False):
    """A core's hold on one object."""

    port: Port
    position: int
    """How many older objects are held."""
    block: Block
    released: Loc | None = None
    last_use: Loc | None = None
    used_in: set[Block] = field(default_factory=set)


class Port(Struct, eq=False):
    number: int
    fifo: Fifo
    produces: bool
    loc: Loc
    leases: list[Lease] = field(default_factory=list)
    entered: list[Block] = field(default_factory=list)
    """The block of each `with` that holds an object, or whose release waits for an outer one."""
    nesting: int = 0


class CoreTracer(Tracer):
    def __init__(self, design: Declarations) -> None:
        super().__init__(design, "core")
        self.buffers: list[Buffer] = []
        self.ports: dict[tuple[str, bool], Port] = {}
        self._tables: dict[tuple[object, ...], int] = {}

    def can_defer(self, index: Affine) -> bool:
        return bool(index.terms)

    def add_buffer(self, buffer: Buffer) -> int:
        number = len(self.buffers)
        if buffer.role is Role.CONSTANT:
            number = self._tables.setdefault((buffer.init, buffer.shape, buffer.dtype), number)
        if number == len(self.buffers):
            self.buffers.append(buffer)
        return number

    def let(self, value: Expr) -> Scalar:
        name = self.fresh("v")
        self.emit(Let(name, value, here()))
        if is_integer(value.dtype):
            self.scalars[name] = range_of_type(value.dtype)
        return Scalar(name, value.dtype)

    def port(self, fifo: Fifo, produces: bool) -> Port:
        return self.ports.setdefault((fifo.name, produces), Port(len(self.ports), fifo, produces, here()))

    def acquire(self, port: Port, count: int, newest: int) -> list[tuple[int, Lease]]:
        """Hold `count` objects, and give buffers that stand for the `newest` of them."""
        loc, fifo = here(), port.fifo
        leases = [Lease(port, position, self.block) for position in range(count - newest, count)]
        buffers = [self.add_buffer(Buffer(Role.OBJECT, fifo.shape, fifo.dtype, loc, port.number)) for _ in leases]
        port.leases += leases
        self.emit(Acquire(port.number, count, tuple(buffers), loc))
        return list(zip(buffers, leases, strict=True))

    def release(self, port: Port, count: int, loc: Loc) -> None:
        self.emit(Release(port.number, count, loc))
        for lease in port.leases:
            lease.position -= count
            # After a release that runs some number of times, no name says which object it means.
            if lease.position < 0 or lease.block in self.blocks[:-1]:
                lease.released = loc
                loops = [block for block in self.blocks[lease.block.depth + 1 :] if block.what == "iron.range"]
                if lease.used_in.intersection(loops):
                    raise _released(lease, lease.last_use, " on the next trip")
        port.leases = [lease for lease in port.leases if not lease.released]

    def use(self, lease: Lease) -> None:
        if lease.released:
            raise _released(lease, here())
        if lease.block is not self.block:
            lease.last_use = here()
            lease.used_in.update(self.blocks)

    def finish(self) -> Kernel:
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


def in_core(what: str) -> CoreTracer:
    tracer = active(what)
    if not isinstance(tracer, CoreTracer):
        raise refuse(f"{what} belongs inside a @core function")
    return tracer
