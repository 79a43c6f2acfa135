"""Recording the operations that add up or compare many elements: reductions and matrix products."""

from __future__ import annotations

from contextlib import ExitStack
from math import prod
from typing import Literal, TypeAlias, get_args

import numpy as np
from msgspec.structs import replace

from iron.dsl.arguments import as_value_dtype, refuse
from iron.dsl.core_tracer import in_core
from iron.dsl.elementwise import as_value, cast, convert, promote
from iron.dsl.values import Shape, Stored, Value, allocate, define, stored, temporary
from iron.dsl.window import as_axes, listed_axes
from iron.ir.diagnostics import here
from iron.ir.dtypes import BOOL, F32, INT32, INT64, DType, is_float, is_integer, limits_of
from iron.ir.intervals import within
from iron.ir.kernel import Load, MatMul, Precision, Reduce, Role, Store

Axis: TypeAlias = "int | tuple[int, ...] | None"


def reduce(op: Literal["add", "maximum", "minimum"], x: Value, axis: Axis, dtype: DType, keepdims: bool) -> Value:
    """Fold some axes, or all of them, in `dtype`."""
    axes = tuple(sorted(as_axes(listed_axes(axis, len(x.shape)), len(x.shape))))
    if not axes:
        return convert(x, dtype)
    kept = tuple(size for a, size in enumerate(x.shape) if a not in axes)
    result = temporary(Reduce(op, cast(x.expr(x.shape), dtype), x.shape, axes, dtype), kept)
    if keepdims:
        return reshape(result, tuple(1 if a in axes else size for a, size in enumerate(x.shape)))
    if kept:
        return result
    if op == "add" and is_integer(dtype) and not is_float(x.dtype):
        low, high = (0, 1) if x.dtype == BOOL else limits_of(x.dtype)
        bounds = low * prod(x.shape), high * prod(x.shape)
        return define(result.expr(()), (), bounds if within(bounds, limits_of(dtype)) else None)
    return define(result.expr(()), ())


def sum_type(operand: DType, asked: object) -> DType:
    """The type of a sum: the one asked for, or else float32 or int64."""
    if asked is None:
        return F32 if is_float(operand) else INT64
    if (dtype := as_value_dtype(asked)) == BOOL:
        raise refuse("a sum cannot be a boolean", "use .any()")
    return dtype


def total(x: Value, axis: Axis, dtype: object, keepdims: bool) -> Value:
    """`x.sum(...)`. Floats are added up in float32, whatever the type of the result."""
    result = sum_type(x.dtype, dtype)
    wide = reduce("add", x, axis, F32 if is_float(result) else result, keepdims)
    return wide if wide.dtype == result else convert(wide, result)


def reshape(x: Value, shape: Shape) -> Stored:
    """The elements in another shape: a view where NumPy gives one, and otherwise a copy."""
    source = stored(x)
    if window := source.window.reshape(shape):
        return source.view(window)
    return reshape(convert(source, source.dtype), shape)


def matmul_operator(a: object, b: object) -> Value:
    """`a @ b`."""
    left, right = as_value(a), as_value(b)
    dtype = promote([left, right])
    if is_integer(dtype) and dtype.itemsize < 4:
        raise refuse(f"`@` on {dtype} would wrap its sums to {dtype}", "use iron.matmul(a, b), which sums in int32")
    return matmul(left, right, None, F32 if is_float(dtype) else dtype)


def matmul(
    left: Value, right: Value, addend: Value | None, dtype: DType | None, precision: Precision = "exact"
) -> Value:
    """`left @ right + addend`, with NumPy's rules for vectors and for stacks of matrices."""
    if precision not in get_args(Precision):
        raise refuse(f"precision is {precision!r}, but must be 'exact' or 'block'")
    misfit = f"cannot multiply matrices of shapes {left.shape} and {right.shape}"
    if not (isinstance(left, Stored) and isinstance(right, Stored) and left.shape and right.shape):
        raise refuse(misfit)
    rows = left if len(left.shape) > 1 else left.view(left.window[None])
    columns = right if len(right.shape) > 1 else right.view(right.window[:, None])
    try:
        batch = np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    except ValueError:
        raise refuse(misfit) from None
    if rows.shape[-1] != columns.shape[-2]:
        raise refuse(misfit)
    result = _product_type(left, right, addend, dtype)
    shape = (*batch, *left.shape[-2:-1], *(right.shape[-1:] if len(right.shape) > 1 else ()))
    # A stack times one matrix is a single, taller product.
    if batch and len(columns.shape) == 2 and (tall := rows.window.reshape((prod(rows.shape[:-1]), rows.shape[-1]))):
        rows, batch = rows.view(tall), ()
    stack = (*batch, rows.shape[-2], columns.shape[-1])
    operands = [_loadable(rows), _loadable(columns)]
    if addend is not None:
        initial = _loadable(stored(addend))
        operands.append(reshape(initial.view(initial.window.broadcast_to(shape)), stack))
    product = allocate(Role.TEMPORARY, stack, result)
    _multiply_each(product, operands, batch, precision)
    return reshape(product, shape) if shape else define(reshape(product, ()).expr(()), ())


def _product_type(left: Value, right: Value, addend: Value | None, asked: DType | None) -> DType:
    floats = is_float(left.dtype)
    if floats != is_float(right.dtype) or BOOL in (left.dtype, right.dtype):
        raise refuse(f"cannot multiply {left.dtype} by {right.dtype}", "cast one with .astype()")
    sums = [dtype for dtype in (asked, addend.dtype if addend else None) if dtype is not None]
    for dtype in sums:
        if is_float(dtype) != floats or dtype == BOOL:
            raise refuse(f"a product of {left.dtype} cannot accumulate in {dtype}")
    if sums:
        return sums[0]
    return F32 if floats else INT32


def _loadable(x: Stored) -> Stored:
    """The elements in a buffer of their own type, which those of a `.view()` are not."""
    if in_core("iron.matmul").buffers[x.buffer].dtype == x.dtype:
        return x
    return temporary(x.expr(x.shape), x.shape)


def _multiply_each(product: Stored, operands: list[Stored], batch: Shape, precision: Precision) -> None:
    """Multiply, and add if there is a third operand, in a loop for each axis of the batch."""
    tracer = in_core("iron.matmul")
    refs = [x.ref((*batch, *x.shape[-2:])) for x in (product, *operands)]
    with ExitStack() as loops:
        for size in batch:
            counter = loops.enter_context(tracer.loop(size))
            refs = [
                replace(ref, offset=ref.offset + counter * ref.strides[0], shape=ref.shape[1:], strides=ref.strides[1:])
                for ref in refs
            ]
        a, b, *addend = (Load(ref, x.dtype) for ref, x in zip(refs[1:], operands, strict=True))
        tracer.emit(Store(refs[0], MatMul(a, b, addend[0] if addend else None, product.dtype, precision), here()))
