"""The functions of tile arithmetic that `iron` exports, and a core's own storage."""

# An int is a float to a type checker, which `where` tells apart.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias, overload

import numpy as np
import numpy.typing as npt
from typing_extensions import TypeVar

from iron.device.tiles import CORE
from iron.dsl import elementwise, reductions
from iron.dsl.arguments import as_int, as_shape, as_value_dtype, check_layout, refuse
from iron.dsl.bytecode import result_is_dropped
from iron.dsl.elementwise import apply, as_value
from iron.dsl.index import Index, combine
from iron.dsl.tile import AnyTile, Matrix, Operand, Tile, Unranked, Weak, as_tile
from iron.dsl.traced import IndexLike, implements
from iron.dsl.values import allocate, table
from iron.ir.arithmetic import UFUNCS
from iron.ir.diagnostics import caller_frame
from iron.ir.dtypes import is_float, is_integer, limits_of
from iron.ir.kernel import Precision, Role
from iron.ir.layout import Tiled

T = TypeVar("T", bound=np.generic)
S = TypeVar("S", bound=tuple[int, ...])
Factor: TypeAlias = "AnyTile | npt.NDArray[np.generic]"


def local(
    shape: S,
    dtype: type[T],
    init: Operand | Sequence[float] | None = 0,
    persistent: bool = False,
    *,
    layout: Tiled | None = None,
    address: int | None = None,
) -> Tile[T, S]:
    """Storage in the core. It is set to `init` where it is declared, or only once if it is persistent."""
    sizes, element = as_shape(shape, "a local"), as_value_dtype(dtype)
    pin = None if address is None else as_int(address, "an address", least=0)
    if (size := math.prod(sizes) * element.itemsize) > CORE.memory:
        message = f"a local of {element} {sizes} takes {size} bytes, and a core has {CORE.memory}"
        raise refuse(message, "work on smaller tiles, or spread them over more cores")
    if layout is not None:
        check_layout(layout, sizes)
    init = 0 if init is None else init
    if not persistent:
        storage = allocate(Role.LOCAL, sizes, element, address=pin, layout=layout)
        elementwise.assign(storage, init)
        return Tile(storage)
    try:
        contents = np.broadcast_to(np.array(init, element), sizes).tobytes()
    except (ValueError, OverflowError) as error:
        raise refuse(f"init does not suit a local of {element} {sizes}: {error}") from None
    return Tile(allocate(Role.LOCAL, sizes, element, init=contents, address=pin, layout=layout))


def constant(values: np.ndarray[S, np.dtype[T]]) -> Tile[T, S]:
    """A read-only table, loaded with the configuration. Unlike a NumPy array it takes traced indices."""
    return Tile(table(np.asarray(values)))


def _unary(op: str, x: object) -> Tile[Any, Any]:
    return Tile(apply(op, x))


for _name in UFUNCS:
    implements(_name)(partial(combine if getattr(np, _name).nin == 2 else _unary, _name))


def exp(x: Tile[T, S], *, rough: bool = False) -> Tile[T, S]:
    """e to the power of each float.

    With `rough`, a float32 result comes far sooner, but has only 10 good bits, and may be a NaN where it overflows.
    """
    return _unary("rough_exp" if rough and as_tile(x).dtype is np.float32 else "exp", x)


def log(x: Tile[T, S]) -> Tile[T, S]:
    """The natural logarithm of each float."""
    return _unary("log", x)


def tanh(x: Tile[T, S]) -> Tile[T, S]:
    """The hyperbolic tangent of each float."""
    return _unary("tanh", x)


def sqrt(x: Tile[T, S]) -> Tile[T, S]:
    """The square root of each float."""
    return _unary("sqrt", x)


def rsqrt(x: Tile[T, S]) -> Tile[T, S]:
    """`1 / sqrt(x)` for each float, which costs less than either half alone."""
    return _unary("rsqrt", x)


def rint(x: Tile[T, S]) -> Tile[T, S]:
    """The nearest whole number to each float, with halves going to the even one."""
    return _unary("rint", x)


@overload
def minimum(a: Tile[T, tuple[int]], b: Matrix[T]) -> Matrix[T]: ...
@overload
def minimum(a: Tile[T, S], b: Operand) -> Tile[T, S]: ...
@overload
def minimum(a: Weak, b: Tile[T, S]) -> Tile[T, S]: ...
@overload
def minimum(a: IndexLike, b: IndexLike) -> Index: ...
def minimum(a: Operand, b: Operand) -> AnyTile | Index:
    """The lesser of each pair of elements, or of two indices."""
    return combine("minimum", a, b)


@overload
def maximum(a: Tile[T, tuple[int]], b: Matrix[T]) -> Matrix[T]: ...
@overload
def maximum(a: Tile[T, S], b: Operand) -> Tile[T, S]: ...
@overload
def maximum(a: Weak, b: Tile[T, S]) -> Tile[T, S]: ...
@overload
def maximum(a: IndexLike, b: IndexLike) -> Index: ...
def maximum(a: Operand, b: Operand) -> AnyTile | Index:
    """The greater of each pair of elements, or of two indices."""
    return combine("maximum", a, b)


@overload
def clip(x: Tile[T, S], low: Operand | None, high: Operand | None) -> Tile[T, S]: ...
@overload
def clip(x: IndexLike, low: IndexLike | None, high: IndexLike | None) -> Index: ...
def clip(x: Any, low: Any, high: Any) -> object:
    """The values, limited to a range. A limit of None is none, and so is a Python int beyond the values' type."""
    if isinstance(x, Tile) and is_integer(x._value.dtype):
        least, greatest = limits_of(x._value.dtype)
        low = None if isinstance(low, int) and low < least else low
        high = None if isinstance(high, int) and high > greatest else high
    if low is None and high is None:
        return +x
    raised = x if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


@overload
def where(
    condition: Tile[np.generic, S], a: Tile[T, S | tuple[()]], b: Tile[T, S | tuple[()]] | Weak
) -> Tile[T, S]: ...
@overload
def where(condition: Tile[np.generic, S], a: Weak, b: Tile[T, S]) -> Tile[T, S]: ...
@overload
def where(condition: Tile[np.generic, S], a: int, b: int) -> Tile[np.int32, S]: ...
@overload
def where(condition: Tile[np.generic, S], a: float, b: float) -> Tile[np.float32, S]: ...
@overload
def where(condition: Operand, a: Tile[T], b: Tile[T] | Weak) -> Unranked[T]: ...
@overload
def where(condition: Operand, a: Operand, b: Operand) -> AnyTile: ...
@implements("where")
def where(condition: Operand, a: Operand, b: Operand) -> AnyTile:
    """The elements of `a` where the condition holds, and those of `b` elsewhere."""
    return Tile(elementwise.select(condition, a, b))


def saturate(x: Tile[np.generic, S], dtype: type[T]) -> Tile[T, S]:
    """The nearest value of an integer type. Floats round to nearest even."""
    x, target = as_tile(x), as_value_dtype(dtype)
    source = x._value.dtype
    if not is_integer(target) or (is_float(source) and target.itemsize > 2):
        raise refuse(f"cannot saturate {source} to {target}", "floats saturate to 8 or 16 bits")
    low, high = limits_of(target)
    if is_float(source):
        return clip(rint(x.astype(np.float32)), low, high).astype(dtype)
    if not is_integer(source):
        return x.astype(dtype)
    least, greatest = limits_of(source)
    return clip(x, max(low, least), min(high, greatest)).astype(dtype)


def round_shift(x: Tile[T, S], bits: int | AnyTile | Index) -> Tile[T, S]:
    """`x / 2**bits` to the nearest integer, halves going up. It cannot overflow."""
    if isinstance(bits, int) and as_int(bits, "a shift", least=0) == 0:
        return x.copy()
    shift: Any = bits if isinstance(bits, int) else as_tile(bits).astype(x.dtype)
    rounded: Tile[T, S] = (x >> shift) + ((x >> shift - 1) & 1)
    return rounded if isinstance(bits, int) else where(shift > 0, rounded, x)


@overload
def matmul(a: Factor, b: Factor, acc: Tile[T, S], *, precision: Precision = ...) -> Tile[T, S]: ...
@overload
def matmul(
    a: Tile[np.generic, S], b: Matrix[np.generic], *, dtype: type[T], precision: Precision = ...
) -> Tile[T, S]: ...
@overload
def matmul(a: Tile[np.integer, S], b: Matrix[np.integer], *, precision: Precision = ...) -> Tile[np.int32, S]: ...
@overload
def matmul(a: Tile[np.floating, S], b: Matrix[np.floating], *, precision: Precision = ...) -> Tile[np.float32, S]: ...
@overload
def matmul(a: Matrix[np.integer], b: Tile[np.integer, S], *, precision: Precision = ...) -> Tile[np.int32, S]: ...
@overload
def matmul(a: Matrix[np.floating], b: Tile[np.floating, S], *, precision: Precision = ...) -> Tile[np.float32, S]: ...
@overload
def matmul(a: Factor, b: Factor, *, dtype: type[T], precision: Precision = ...) -> Unranked[T]: ...
@overload
def matmul(a: Factor, b: Factor, *, precision: Precision = ...) -> AnyTile: ...
def matmul(
    a: object, b: object, acc: object = None, *, dtype: object = None, precision: Precision = "exact"
) -> AnyTile:
    """`a @ b + acc`, summed in int32 or float32 unless `dtype` or `acc` has another type.

    On a line of its own, it updates `acc`. As in NumPy, an operand may be a vector or a stack of matrices.
    `precision="block"` lets npu2 round bfloat16 factors to block floats, which it multiplies about four times as fast.
    """
    addend = None if acc is None else as_value(acc)
    asked = None if dtype is None else as_value_dtype(dtype)
    product = reductions.matmul(as_value(a), as_value(b), addend, asked, precision)
    if addend is not None and result_is_dropped(caller_frame()):
        Tile(addend)[...] = Tile(product)
    return Tile(product)


@implements("matmul")
def _matmul_operator(a: object, b: object) -> AnyTile:
    return Tile(reductions.matmul_operator(a, b))


@implements("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> object:
    return clip(a, min if a_min is None else a_min, max if a_max is None else a_max)
