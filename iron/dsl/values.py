"""The values of a core as the tracer handles them: elements of a buffer, or a scalar in a register.

These are plain records. `Tile` wraps one to give it NumPy's interface.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from iron.dsl.arguments import refuse
from iron.dsl.core_tracer import Lease, Snapshot, in_core
from iron.dsl.traced import Integer, Traced
from iron.dsl.tracer import Block
from iron.dsl.window import Window
from iron.ir.affine import Affine
from iron.ir.diagnostics import here
from iron.ir.dtypes import COMPUTED, Array, DType, is_integer
from iron.ir.kernel import Apply, Buffer, Expr, Load, Ref, Role, Scalar, Store

Shape: TypeAlias = tuple[int, ...]


class Stored(Struct, frozen=True):
    """Elements of a buffer."""

    dtype: DType
    """After `.view()` this differs from the buffer's type, though not in width."""
    buffer: int
    window: Window
    lease: Lease | None = None
    snapshot: Snapshot | None = None
    overlaps: bool = False
    """Whether it is a view of sliding windows, which NumPy makes read-only."""

    @property
    def shape(self) -> Shape:
        return self.window.shape

    def view(self, window: Window) -> Stored:
        """Other elements of the same buffer."""
        if any(size.terms for size in window.sizes):
            raise refuse(
                "a slice in a core must have a length that is known while the design is built",
                "write it as x[i : i + n], or mask with iron.where()",
            )
        return replace(self, window=window)

    def ref(self, shape: Shape | None = None) -> Ref:
        """The elements, for use now, broadcast to a shape."""
        tracer = in_core("a tile")
        for grant in (self.lease, self.snapshot):
            if grant:
                tracer.use(grant)
        tracer.require_in_scope(self.window.block)
        window = self.window if shape in (None, self.shape) else self.window.broadcast_to(shape)
        return Ref(self.buffer, window.offset, window.shape, window.strides)

    def expr(self, shape: Shape) -> Expr:
        """The expression that reads the elements, in a statement of that shape."""
        tracer = in_core("tile arithmetic")
        load: Expr = Load(self.ref(shape if self.shape else None), tracer.buffers[self.buffer].dtype)
        if load.dtype != self.dtype:
            load = Apply("bitcast", (load,), self.dtype)
        return tracer.let(load) if shape and not self.shape else load


class RegisterScalar(Struct, frozen=True):
    """A scalar in a register."""

    dtype: DType
    value: Expr
    block: Block | None = None
    integer: Integer | None = None
    """For an integer: the same number in a form that can index."""

    @property
    def shape(self) -> Shape:
        return ()

    def expr(self, shape: Shape) -> Expr:
        """The expression for the scalar, which suits a statement of any shape."""
        in_core("tile arithmetic").require_in_scope(self.block)
        return self.value


Value: TypeAlias = Stored | RegisterScalar


class TracedValue(Traced):
    """The base of `Tile`, for the modules beneath it."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self._value = value


def named(scalar: Scalar, block: Block | None = None) -> RegisterScalar:
    """The value of a `Let` or of a parameter."""
    integer = Integer(Affine.of(scalar.name), block, scalar.dtype) if is_integer(scalar.dtype) else None
    return RegisterScalar(scalar.dtype, scalar, block, integer)


def allocate(role: Role, shape: Shape, dtype: DType, **details: Any) -> Stored:
    """All of a new buffer. `details` are further fields of its `Buffer`."""
    tracer = in_core(f"a {role.value}")
    buffer = tracer.add_buffer(Buffer(role, shape, dtype, here(), **details))
    block = tracer.blocks[0] if details.get("init") is not None else tracer.block
    return Stored(dtype, buffer, Window.whole(f"the {role.value}", shape, block))


def table(values: Array) -> Stored:
    """A read-only buffer with these contents."""
    if values.dtype not in COMPUTED or not values.size:
        raise refuse(
            f"a core cannot hold an array of {values.dtype} with shape {values.shape}",
            "give it an element type such as np.float32 or np.int32",
        )
    return allocate(Role.CONSTANT, values.shape, values.dtype, init=values.tobytes())


def temporary(expr: Expr, shape: Shape) -> Stored:
    """A new buffer that holds an expression's value. Fusion later removes most of these."""
    result = allocate(Role.TEMPORARY, shape, expr.dtype)
    in_core("tile arithmetic").emit(Store(result.ref(), expr, here()))
    return result


def define(expr: Expr, shape: Shape, bounds: tuple[int, int] | None = None) -> Value:
    """Evaluate an expression now, as NumPy would. An integer scalar may come with bounds on its value."""
    if shape:
        return temporary(expr, shape)
    tracer = in_core("tile arithmetic")
    return named(expr if isinstance(expr, Scalar) else tracer.let(expr, bounds), tracer.block)


def stored(value: Value) -> Stored:
    """The value in memory, where a scalar must be put before it can be viewed."""
    return value if isinstance(value, Stored) else temporary(value.expr(()), ())


def integer_of(value: Value) -> Integer:
    """An integer scalar as an index."""
    if value.shape or not is_integer(value.dtype):
        raise refuse(f"an index or a trip count must be an integer scalar, not {value.dtype} {value.shape}")
    scalar = define(value.expr(()), ()) if isinstance(value, Stored) else value
    assert isinstance(scalar, RegisterScalar) and scalar.integer
    in_core("a traced index").require_in_scope(scalar.block)
    return scalar.integer


def is_index_array(item: object) -> bool:
    """Whether part of a subscript is a sequence, an array or a tile of indices, which makes NumPy copy."""
    if isinstance(item, TracedValue):
        return bool(item._value.shape)
    return isinstance(item, list | tuple | range) or (isinstance(item, np.ndarray) and item.ndim > 0)
