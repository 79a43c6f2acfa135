"""The program of one core.

A kernel names its FIFOs by port number, so the cores of a grid share one `Kernel` and passes visit it once.
Every tile value lives in a buffer; only scalars are bound to names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import lru_cache
from math import prod
from typing import Literal, assert_never, cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from iron.ir.affine import Affine
from iron.ir.diagnostics import Loc
from iron.ir.dtypes import F32, INT32, INT64, DType, is_float
from iron.ir.layout import Tiled
from iron.ir.pattern import Dims, normalise, row_major


class Role(Enum):
    """What a buffer is for. The values are the words that messages use."""

    OBJECT = "object"
    """Stands for whichever buffer of a FIFO an `Acquire` gave."""
    LOCAL = "local"
    CONSTANT = "table"
    TEMPORARY = "intermediate value"
    PARAMETER = "parameter"
    """Written by the control code."""


class Buffer(Struct, frozen=True):
    """An array in a core's memory."""

    role: Role
    shape: tuple[int, ...]
    dtype: DType
    loc: Loc
    port: int | None = None
    """The port of an object."""
    init: bytes | None = None
    """Row-major contents that the configuration loads."""
    layout: Tiled | None = None
    address: int | None = None
    parameter: str | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Ref(Struct, frozen=True):
    """A strided window on a buffer, in elements of its row-major order whatever its layout."""

    buffer: int
    offset: Affine
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def whole(buffer: int, shape: tuple[int, ...]) -> Ref:
        """All of a buffer, in row-major order."""
        return Ref(buffer, Affine(), shape, row_major(shape))

    @property
    def dims(self) -> Dims:
        return tuple(zip(self.shape, self.strides, strict=True))

    def covers(self, buffer: Buffer) -> bool:
        """Whether this walks the whole buffer in row-major order."""
        return self.offset == Affine() and normalise(self.dims) == normalise([(buffer.size, 1)])


class Const(Struct, frozen=True):
    """A number, as the unsigned bit pattern of its type."""

    bits: int
    dtype: DType


class Scalar(Struct, frozen=True):
    """The value of a `Let`, or of a parameter."""

    name: str
    dtype: DType


class IndexValue(Struct, frozen=True):
    """An index as a value, in a type that is known to hold it."""

    index: Affine
    dtype: DType = INT32


class Load(Struct, frozen=True):
    """Has the shape of the expression it is in: broadcasting is a stride of 0."""

    ref: Ref
    dtype: DType


class Apply(Struct, frozen=True):
    """An element-wise operation of `iron.ir.arithmetic`. Operands are already of one type."""

    op: str
    args: tuple[Expr, ...]
    dtype: DType


class Reduce(Struct, frozen=True):
    """Folds the `axes` of an element-wise expression of the given shape. Only ever a whole `Store` value."""

    op: Literal["add", "maximum", "minimum"]
    arg: Expr
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dtype: DType


Precision = Literal["exact", "block"]
SUMS = Ref(-1, Affine(), (), ())
"""Stands for the sums of a product, which are in no buffer."""


class MatMul(Struct, frozen=True):
    """`a @ b + acc` on matrices, summed in `wide` and then cast. Only ever a whole `Store` value."""

    a: Load
    b: Load
    acc: Load | None
    dtype: DType
    precision: Precision = "exact"
    """With "block", the factors may be rounded to block floats. Once layouts are chosen, it says that they are."""
    epilogue: Expr | None = None
    """Takes the place of the cast. It is made of constants and of a load of `SUMS`, and `nodes` leaves it out."""

    @property
    def gives_its_sums(self) -> bool:
        return self.dtype == self.wide and self.epilogue is None

    @property
    def result(self) -> Expr:
        """As a function of a load of `SUMS`."""
        sums = Load(SUMS, self.wide)
        return self.epilogue or (sums if self.gives_its_sums else Apply("cast", (sums,), self.dtype))

    @property
    def wide(self) -> DType:
        if is_float(self.a.dtype):
            return F32
        return INT64 if self.dtype == INT64 else INT32


Expr = Const | Scalar | IndexValue | Load | Apply | Reduce | MatMul


class Let(Struct, frozen=True):
    """Evaluate a scalar here, and give it a name."""

    name: str
    value: Expr
    loc: Loc
    bounds: tuple[int, int] | None = None
    """Of an integer, where the tracer has proved narrower ones than its type's."""


class Store(Struct, frozen=True):
    """Reads the destination's buffer, if at all, only at the element being written."""

    dest: Ref
    value: Expr
    loc: Loc


class Require(Struct, frozen=True):
    """Elements `first` to `first + length` must lie in an axis, and tracing could not prove it.

    `first + length` may not fit 64 bits, so compare `first` with `size - length`.
    """

    first: Affine
    length: Affine
    size: int
    axis: str
    loc: Loc
    lowest: int | None = None
    """If given, this is about the value `first + lowest`, not an index, and `axis` says what would be wrong with it."""
    hint: str = "narrow the loop or the bounds, or guard it with iron.when()"

    @property
    def general_complaint(self) -> str:
        """For machine code, which stops without saying what the index was."""
        if self.lowest is not None:
            return f"a value {self.axis}"
        return f"an index is out of bounds for {self.axis}, which has size {self.size}"

    def complaint(self, first: int, end: int) -> str:
        """The message for elements `first` to `end`, which break the requirement."""
        if self.lowest is not None:
            return f"{first + self.lowest} {self.axis}"
        reach = f"index {end - 1}" if self.length == Affine(1) else f"a slice that ends at {end}"
        culprit = f"index {first}" if first < 0 else reach
        return f"{culprit} is out of bounds for {self.axis}, which has size {self.size}"


class Acquire(Struct, frozen=True):
    """Top the port up to `count` held objects, and let `objects` stand for the newest of those."""

    port: int
    count: int
    objects: tuple[int, ...]
    loc: Loc


class Release(Struct, frozen=True):
    """Let go of the oldest `count` objects of a port."""

    port: int
    count: int
    loc: Loc


class External(Struct, frozen=True):
    """A function compiled elsewhere."""

    name: str
    source: str
    flags: tuple[str, ...]
    stack: int | None
    twin: Callable[..., object] | None
    loc: Loc
    text: str | None = None
    """The C++, if it was given as a string. `source` is then the file that it is taken to be."""
    object_file: bytes | None = None
    """What Peano made of it, once it is known that our own linker takes it."""
    obstacle: str | None = None
    """Otherwise, why not."""


class Operand(Struct, frozen=True):
    """A whole buffer passed to an external function."""

    ref: Ref
    dtype: DType
    reads: bool
    writes: bool


class Call(Struct, frozen=True):
    """Call a C++ function."""

    function: External
    args: tuple[Operand | Expr, ...]
    loc: Loc


class Loop(Struct, frozen=True):
    """`variable` counts from 0. A negative number of trips is none."""

    variable: str
    trips: Affine
    body: tuple[Stmt, ...]
    loc: Loc


class When(Struct, frozen=True):
    """Run the body if the condition holds."""

    condition: Expr
    body: tuple[Stmt, ...]
    loc: Loc


Stmt = Let | Store | Require | Acquire | Release | Call | Loop | When
Memory = tuple[Literal["buffer", "port"], int]
"""A buffer of the core's own, or all the objects of one port, which may be the same memory."""


class Kernel(Struct, frozen=True, eq=False):
    """Compared by identity: tracing gives equal programs the same object."""

    buffers: tuple[Buffer, ...]
    body: tuple[Stmt, ...]
    produces: tuple[bool, ...]
    """For each port, whether the core is its producer."""
    parameters: tuple[Scalar, ...]
    unproven: frozenset[int] = frozenset()
    """Produced objects that the checker could not prove fully written; the simulator watches them."""
    statics: int | None = None
    """The buffer that holds the tables and static variables of the C++ kernels that are linked in."""
    is_gated: bool = False
    """Whether it must wait for each launch even if it has no parameters."""
    signals_end: bool = False
    """Whether it releases a lock after its body, for the control code to poll."""

    def memory_of(self, ref: Ref) -> Memory:
        """Two references can touch the same element only if this is equal."""
        port = self.buffers[ref.buffer].port
        return ("buffer", ref.buffer) if port is None else ("port", port)


def walk(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, in source order."""
    for stmt in body:
        yield stmt
        if isinstance(stmt, (Loop, When)):
            yield from walk(stmt.body)


def has_traffic(stmt: Stmt) -> bool:
    """Whether a statement, or one inside it, acquires or releases objects."""
    return any(isinstance(inner, Acquire | Release) for inner in walk([stmt]))


def uses_block_floats(stmt: Stmt) -> bool:
    """Whether a statement is a product that may be rounded to block floats."""
    return isinstance(stmt, Store) and isinstance(stmt.value, MatMul) and stmt.value.precision == "block"


def nodes(expr: Expr) -> Iterator[Expr]:
    """Every node of an expression, the root first."""
    pending = [expr]
    while pending:
        yield (node := pending.pop())
        match node:
            case Load() | Const() | Scalar() | IndexValue():
                pass
            case Apply():
                pending += reversed(node.args)
            case Reduce():
                pending.append(node.arg)
            case MatMul(a, b, acc):
                pending += (acc, b, a) if acc else (b, a)
            case _:
                assert_never(node)


def expressions(stmt: Stmt) -> list[Expr]:
    """What a statement itself evaluates, leaving out its body."""
    match stmt:
        case Let(value=value) | Store(value=value) | When(condition=value):
            return [value]
        case Require(first, length):
            return [IndexValue(first), IndexValue(length)]
        case Loop(trips=trips):
            return [IndexValue(trips)]
        case Call(args=args):
            values = [arg for arg in args if not isinstance(arg, Operand)]
            return values + [Load(a.ref, a.dtype) for a in args if isinstance(a, Operand) and a.reads]
        case Acquire() | Release():
            return []
        case _:
            assert_never(stmt)


def reads(stmt: Stmt) -> list[Ref]:
    """The elements that a statement itself reads, leaving out its body."""
    return [node.ref for expr in expressions(stmt) for node in nodes(expr) if isinstance(node, Load)]


def writes(stmt: Stmt) -> list[Ref]:
    """The elements that a statement itself writes, leaving out its body."""
    if isinstance(stmt, Call):
        return [arg.ref for arg in stmt.args if isinstance(arg, Operand) and arg.writes]
    return [stmt.dest] if isinstance(stmt, Store) else []


def variables(stmt: Stmt) -> set[str]:
    """The scalars, loop variables and parameters that a statement itself uses."""
    names: set[str] = set()
    for node in (node for expr in expressions(stmt) for node in nodes(expr)):
        if isinstance(node, Scalar):
            names.add(node.name)
        elif isinstance(node, IndexValue):
            names |= node.index.variables()
    return names.union(*(ref.offset.variables() for ref in (*reads(stmt), *writes(stmt))))


def reinterpret(word: Expr, dtype: DType) -> Expr:
    """The low bits of a uint32, as a value of another type."""
    bits_type = np.dtype(f"u{dtype.itemsize}") if is_float(dtype) else dtype
    bits = word if bits_type == word.dtype else Apply("cast", (word,), bits_type)
    return Apply("bitcast", (bits,), dtype) if is_float(dtype) else bits


def map_loads(expr: Expr, change: Callable[[Load], Expr]) -> Expr:
    """Rebuild an expression with each load replaced. A matrix product's operands must stay loads."""
    match expr:
        case Load():
            return change(expr)
        case Apply(op, args, dtype):
            return Apply(op, tuple(map_loads(arg, change) for arg in args), dtype)
        case Reduce(arg=arg):
            return replace(expr, arg=map_loads(arg, change))
        case MatMul(a, b, acc):
            a, b, acc = (cast(Load, load and change(load)) for load in (a, b, acc))
            return replace(expr, a=a, b=b, acc=acc)
        case Const() | Scalar() | IndexValue():
            return expr
        case _:
            assert_never(expr)


def map_statements(body: Iterable[Stmt], change: Callable[[Stmt], Stmt | None]) -> tuple[Stmt, ...]:
    """The same loops and branches, with every other statement replaced. With None it is left out."""
    kept: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, Loop | When):
            kept.append(replace(stmt, body=map_statements(stmt.body, change)))
        elif (changed := change(stmt)) is not None:
            kept.append(changed)
    return tuple(kept)


def merge_stores(body: Iterable[Stmt], merge: Callable[[Store, list[Stmt]], Stmt]) -> tuple[Stmt, ...]:
    """Replace each assignment by `merge(store, earlier)`, which takes out of `earlier` those whose work it takes over.

    `earlier` is what stands before it in its own block.
    """
    earlier: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, Loop | When):
            stmt = replace(stmt, body=merge_stores(stmt.body, merge))
        elif isinstance(stmt, Store):
            stmt = merge(stmt, earlier)
        earlier.append(stmt)
    return tuple(earlier)


def map_loaded_refs(expr: Expr, change: Callable[[Ref], Ref]) -> Expr:
    """Rebuild an expression with the reference of every load replaced."""
    return map_loads(expr, lambda load: Load(change(load.ref), load.dtype))


def map_refs(body: Iterable[Stmt], change: Callable[[Ref], Ref]) -> tuple[Stmt, ...]:
    """Rebuild statements with every reference replaced."""

    def in_stmt(stmt: Stmt) -> Stmt:
        match stmt:
            case Store(dest, value, loc):
                return Store(change(dest), map_loaded_refs(value, change), loc)
            case Let(value=value):
                return replace(stmt, value=map_loaded_refs(value, change))
            case Call(function, args, loc):
                changed = (
                    replace(a, ref=change(a.ref)) if isinstance(a, Operand) else map_loaded_refs(a, change)
                    for a in args
                )
                return Call(function, tuple(changed), loc)
            case Require() | Acquire() | Release() | Loop() | When():
                return stmt
            case _:
                assert_never(stmt)

    return map_statements(body, in_stmt)


@lru_cache(maxsize=256)
def own_buffers(kernel: Kernel) -> list[int]:
    """The buffers in use that need storage of their own, which a FIFO's objects do not."""
    used = {ref.buffer for stmt in walk(kernel.body) for ref in (*reads(stmt), *writes(stmt))}
    if kernel.statics is not None:
        used.add(kernel.statics)
    return sorted(number for number in used if kernel.buffers[number].role is not Role.OBJECT)


@lru_cache(maxsize=256)
def externals(kernel: Kernel) -> list[External]:
    """The C++ functions that a kernel calls."""
    return list(dict.fromkeys(stmt.function for stmt in walk(kernel.body) if isinstance(stmt, Call)))
