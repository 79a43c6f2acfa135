"""NumPy's functions that reduce or scan a tile along its axes."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from iron.dsl import reductions
from iron.dsl.arguments import as_int, refuse
from iron.dsl.functions import sqrt, where
from iron.dsl.reductions import Axis
from iron.dsl.shaping import empty, flattened_unless
from iron.dsl.tile import AnyTile, Tile, as_tile
from iron.dsl.traced import implements
from iron.dsl.window import along
from iron.ir.dtypes import F32, is_float


@implements("sum")
def _sum(a: object, axis: Axis = None, dtype: object = None, *, keepdims: bool = False) -> Tile[Any, Any]:
    return Tile(reductions.total(as_tile(a)._value, axis, dtype, keepdims))


@implements("max", "amax")
def _max(a: object, axis: Axis = None, *, keepdims: bool = False) -> AnyTile:
    value = as_tile(a)._value
    return Tile(reductions.reduce("maximum", value, axis, value.dtype, keepdims))


@implements("min", "amin")
def _min(a: object, axis: Axis = None, *, keepdims: bool = False) -> AnyTile:
    value = as_tile(a)._value
    return Tile(reductions.reduce("minimum", value, axis, value.dtype, keepdims))


@implements("ptp")
def _ptp(a: object, axis: Axis = None, *, keepdims: bool = False) -> AnyTile:
    return _max(a, axis, keepdims=keepdims) - _min(a, axis, keepdims=keepdims)


@implements("any")
def _any(a: object, axis: Axis = None, *, keepdims: bool = False) -> AnyTile:
    return _max(as_tile(a) != 0, axis, keepdims=keepdims)


@implements("all")
def _all(a: object, axis: Axis = None, *, keepdims: bool = False) -> AnyTile:
    return _min(as_tile(a) != 0, axis, keepdims=keepdims)


@implements("count_nonzero")
def _count_nonzero(a: object, axis: Axis = None, *, keepdims: bool = False) -> AnyTile:
    return _sum(as_tile(a) != 0, axis, keepdims=keepdims)


@implements("mean")
def _mean(a: object, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> AnyTile:
    x = as_tile(a)
    total: AnyTile = _sum(x, axis, F32, keepdims=keepdims)
    mean = total / (x.size // total.size)
    return mean if dtype is None else mean.astype(dtype)


@implements("var")
def _var(a: object, axis: Axis = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> AnyTile:
    x: AnyTile = as_tile(a).astype(np.float32)
    deviation = x - _mean(x, axis, keepdims=True)
    total: AnyTile = _sum(deviation * deviation, axis, keepdims=keepdims)
    variance = total / max(x.size // total.size - ddof, 0)
    return variance if dtype is None else variance.astype(dtype)


@implements("std")
def _std(a: object, axis: Axis = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> AnyTile:
    return sqrt(_var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements("argmax")
def _argmax(a: object, axis: int | None = None, *, keepdims: bool = False) -> AnyTile:
    x = as_tile(a)
    return _position_of(x, _max(x, axis, keepdims=axis is not None), axis, keepdims)


@implements("argmin")
def _argmin(a: object, axis: int | None = None, *, keepdims: bool = False) -> AnyTile:
    x = as_tile(a)
    return _position_of(x, _min(x, axis, keepdims=axis is not None), axis, keepdims)


def _position_of(x: AnyTile, extreme: AnyTile, axis: int | None, keepdims: bool) -> AnyTile:
    """Where the extreme first occurs along an axis, or in row-major order. As in NumPy, a NaN is the extreme."""
    if axis is None:
        shape = list(x.shape)
    else:
        chosen = as_int(axis, "an axis") % x.ndim
        shape = [size if each == chosen else 1 for each, size in enumerate(x.shape)]
    last = prod(shape) - 1
    positions = np.arange(last + 1, dtype=np.int16 if last <= np.iinfo(np.int16).max else np.int32).reshape(shape)
    found = (x == extreme) | (x != x) if is_float(x._value.dtype) else x == extreme
    return _min(where(found, positions, last), axis, keepdims=keepdims).astype(np.int64)


@implements("cumsum")
def _cumsum(a: object, axis: int | None = None, dtype: object = None) -> AnyTile:
    """Each pass adds to every element the one `reach` before it, and doubles the reach, so all of it is vector code."""
    x, axis = flattened_unless(as_tile(a), axis)
    result = reductions.sum_type(x._value.dtype, dtype)
    sums: AnyTile = x.astype(np.float32 if is_float(result) else result.type)
    reach = 1
    while reach < x.shape[axis]:
        before, sums = sums, empty(sums.shape, sums._value.dtype)
        head, tail = along(axis, slice(None, reach)), along(axis, slice(reach, None))
        sums[head] = before[head]
        sums[tail] = before[tail] + before[along(axis, slice(None, -reach))]
        reach *= 2
    return sums if sums._value.dtype == result else sums.astype(result.type)


@implements("diff")
def _diff(a: object, n: int = 1, axis: int = -1) -> AnyTile:
    x, axis = flattened_unless(as_tile(a), axis)
    if as_int(n, "n", least=0) >= x.shape[axis]:
        raise refuse(f"axis {axis} has size {x.shape[axis]}, so {n} differences would leave it empty")
    for _ in range(n):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(None, -1))]
        x = later != earlier if x.dtype is np.bool_ else later - earlier
    return x
