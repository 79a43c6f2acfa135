"""Changing the type of a value by its bits: `.view()`, and rounding down to bfloat16."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from iron.dsl.arguments import as_value_dtype, refuse
from iron.dsl.core_tracer import in_core
from iron.dsl.elementwise import apply, assign, convert, select
from iron.dsl.values import Stored, Value, allocate, define, temporary
from iron.ir.dtypes import BF16, BOOL, INT64, UINT32, DType, int4, uint4
from iron.ir.kernel import Apply, Role

_INT8, _UINT8, _UINT16 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.uint16)
_BITS: dict[int, DType] = {1: _UINT8, 2: _UINT16, 4: UINT32, 8: INT64}
"""The type in which an element of so many bytes is taken apart or put together."""


def view(x: Value, asked: object) -> Value:
    """`x.view(asked)`.

    A type of the same width shares the memory of `x`. One of another width needs a copy, so the tracer refuses
    whatever would tell that copy from a view: writing to it, or using it after `x` was written.
    """
    nibbles = asked is int4 or asked is uint4
    byte = _INT8 if asked is int4 else _UINT8
    dtype = byte if nibbles else as_value_dtype(asked)
    old, new = x.dtype.itemsize, dtype.itemsize
    if BOOL in (dtype, x.dtype):
        raise refuse(f"cannot view {x.dtype} as {dtype}: both must be numbers", "convert with .astype()")
    if old == new and not nibbles:
        return _same_width(x, dtype)
    if not isinstance(x, Stored) or not x.shape or x.shape[-1] * old % new:
        raise refuse(f"cannot view {x.dtype} {x.shape} as {dtype}: the last axis must hold whole elements of it")
    if old == new:
        copy = replace(x, dtype=dtype)
    elif old < new:
        copy = _joined(x, dtype)
    else:
        copy = _split(x, dtype)
    if nibbles:
        copy = _nibbles(copy)
    return replace(copy, snapshot=x.snapshot or in_core(".view()").snapshot(x.ref()))


def _same_width(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if isinstance(x, Stored):
        return replace(x, dtype=dtype)
    return define(Apply("bitcast", (x.expr(()),), dtype), ())


def _every(x: Stored, first: int, step: int) -> Stored:
    """`x[..., first::step]`."""
    return x.view(x.window[..., first::step])


def _joined(x: Stored, dtype: DType) -> Stored:
    old, new = x.dtype.itemsize, dtype.itemsize
    shape = (*x.shape[:-1], x.shape[-1] * old // new)
    parts = tuple(_same_width(_every(x, i, new // old), _BITS[old]).expr(shape) for i in range(new // old))
    return replace(temporary(Apply("join_bits", parts, _BITS[new]), shape), dtype=dtype)


def _split(x: Stored, dtype: DType) -> Stored:
    old, new = x.dtype.itemsize, dtype.itemsize
    result = allocate(Role.TEMPORARY, (*x.shape[:-1], x.shape[-1] * old // new), dtype)
    for i in range(old // new):
        piece = convert(apply("right_shift", _same_width(x, _BITS[old]), 8 * new * i), _BITS[new])
        assign(_every(result, i, old // new), _same_width(piece, dtype))
    return result


def _nibbles(x: Stored) -> Stored:
    """Both halves of each byte, the low one first, extended as the sign of the bytes' type says."""
    result = allocate(Role.TEMPORARY, (*x.shape[:-1], x.shape[-1] * 2), x.dtype)
    low = apply("right_shift", apply("left_shift", x, 4), 4) if x.dtype == _INT8 else apply("bitwise_and", x, 15)
    assign(_every(result, 0, 2), low)
    assign(_every(result, 1, 2), apply("right_shift", x, 4))
    return result


def floor_to_bfloat16(x: Value) -> Value:
    """The greatest bfloat16 that is not above a float32."""
    bits = _same_width(x, UINT32)
    # Dropping the low half rounds towards zero, so a negative number first moves away from it. A NaN must stay one.
    upwards = select(apply("not_equal", x, x), apply("bitwise_or", bits, 0x400000), bits)
    moved = select(apply("less", x, 0), apply("add", bits, 0xFFFF), upwards)
    high = convert(apply("right_shift", moved, 16), _UINT16)
    return define(Apply("bitcast", (high.expr(x.shape),), BF16), x.shape)
