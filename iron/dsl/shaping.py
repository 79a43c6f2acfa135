"""NumPy's functions that view, join or rearrange the elements of tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, SupportsIndex, TypeAlias, TypeVar, overload

import numpy as np
from msgspec.structs import replace

from iron.dsl.arguments import as_int, as_shape, as_value_dtype, refuse
from iron.dsl.elementwise import promote
from iron.dsl.index import Index
from iron.dsl.look_ups import look_up
from iron.dsl.reductions import Axis
from iron.dsl.tile import AnyTile, Tile, Unranked, as_tile
from iron.dsl.traced import Traced, implements
from iron.dsl.values import Shape, allocate, stored
from iron.dsl.window import along, as_axes, listed_axes
from iron.ir.dtypes import Array, DType, is_integer
from iron.ir.kernel import Role

T = TypeVar("T", bound=np.generic)
S = TypeVar("S", bound=tuple[int, ...])
Widths: TypeAlias = int | Sequence[int] | Sequence[Sequence[int]]
_MOST_SLICES = 16
"""Constant indices that fall into more evenly spaced runs than this are looked up."""


def empty(shape: Shape, dtype: DType) -> AnyTile:
    """An intermediate value that is yet to be written."""
    return Tile(allocate(Role.TEMPORARY, shape, dtype))


def flattened_unless(x: AnyTile, axis: int | None) -> tuple[AnyTile, int]:
    """A tile and the axis to work along. As in NumPy, no axis means that of the flattened tile."""
    return (x.reshape(-1), 0) if axis is None else (x, as_axes([axis], x.ndim)[0])


def _each_axis(axis: Axis | Sequence[int], rank: int) -> tuple[int, ...]:
    return as_axes(listed_axes(axis, rank), rank)


# Views.


for _name in ("shape", "ndim"):
    implements(_name)(lambda a, name=_name: getattr(as_tile(a), name))


@implements("size")
def _size(a: object, axis: int | None = None) -> int:
    x, axis = flattened_unless(as_tile(a), axis)
    return x.shape[axis]


@implements("reshape")
def _reshape(a: object, shape: int | Sequence[int]) -> AnyTile:
    return as_tile(a).reshape(shape)


@implements("ravel")
def _ravel(a: object) -> AnyTile:
    return as_tile(a).ravel()


@implements("broadcast_to")
def _broadcast_to(array: object, shape: Sequence[int]) -> AnyTile:
    return as_tile(array).broadcast_to(shape)


@implements("transpose")
def _transpose(a: object, axes: Sequence[int] | None = None) -> AnyTile:
    return as_tile(a).T if axes is None else as_tile(a).transpose(axes)


@implements("swapaxes")
def _swapaxes(a: AnyTile, axis1: int, axis2: int) -> AnyTile:
    (first,), (second,) = as_axes([axis1], a.ndim), as_axes([axis2], a.ndim)
    order = list(range(a.ndim))
    order[first], order[second] = second, first
    return a.transpose(order)


@implements("moveaxis")
def _moveaxis(a: AnyTile, source: int | Sequence[int], destination: int | Sequence[int]) -> AnyTile:
    sources, destinations = _each_axis(source, a.ndim), _each_axis(destination, a.ndim)
    if len(sources) != len(destinations):
        raise refuse(f"np.moveaxis got {len(sources)} axes to move, and {len(destinations)} places for them")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in sources)
    return a.transpose([moved[place] if place in moved else next(others) for place in range(a.ndim)])


@implements("expand_dims")
def _expand_dims(a: object, axis: int | Sequence[int]) -> AnyTile:
    x = as_tile(a)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    added = _each_axis(axis, rank)
    return x[tuple(None if each in added else slice(None) for each in range(rank))]


@implements("squeeze")
def _squeeze(a: AnyTile, axis: Axis = None) -> AnyTile:
    dropped = [each for each in _each_axis(axis, a.ndim) if a.shape[each] == 1 or axis is not None]
    return a.reshape([size for each, size in enumerate(a.shape) if each not in dropped])


@implements("flip")
def _flip(m: AnyTile, axis: Axis = None) -> AnyTile:
    flipped = _each_axis(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in flipped else None) for each in range(m.ndim))]


@implements("split")
def _split(ary: AnyTile, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[AnyTile]:
    x, axis = flattened_unless(ary, axis)
    size = x.shape[axis]
    if isinstance(indices_or_sections, Sequence | np.ndarray):
        cuts = [0, *indices_or_sections, size]
    elif size % as_int(indices_or_sections, "the number of parts", least=1):
        raise refuse(f"axis {axis} has size {size}, which does not split into {indices_or_sections} equal parts")
    else:
        cuts = list(range(0, size + 1, size // indices_or_sections))
    return [x[along(axis, slice(start, stop))] for start, stop in pairwise(cuts)]


@implements("lib.stride_tricks.sliding_window_view")
def _sliding_window_view(x: AnyTile, window_shape: int | Sequence[int], axis: Axis = None) -> AnyTile:
    source, lengths = stored(x._value), as_shape(window_shape, "a window")
    axes = listed_axes(axis, x.ndim)
    if len(lengths) != len(axes):
        raise refuse(f"a window of {lengths} needs {len(lengths)} axes to slide along, not {len(axes)}")
    shape, strides = list(x.shape), list(source.window.strides)
    for length, given in zip(lengths, axes, strict=True):
        (each,) = as_axes([given], x.ndim)
        if length > shape[each]:
            raise refuse(f"a window of {length} is longer than axis {each}, which has size {shape[each]}")
        shape[each] -= length - 1
        shape.append(length)
        strides.append(strides[each])
    return Tile(replace(source, window=source.window.with_axes(shape, strides), overlaps=True))


# Copies.


@implements("copy")
def _copy(a: object) -> AnyTile:
    return as_tile(a).copy()


@implements("astype")
def _astype(x: object, dtype: type[np.generic]) -> AnyTile:
    return as_tile(x).astype(dtype)


@implements("full_like")
def _full_like(a: object, fill_value: Any, dtype: object = None) -> AnyTile:
    x = as_tile(a)
    result = empty(x.shape, x._value.dtype if dtype is None else as_value_dtype(dtype))
    result[...] = fill_value
    return result


@implements("zeros_like", "empty_like")
def _zeros_like(a: object, dtype: object = None) -> AnyTile:
    return _full_like(a, 0, dtype)


@implements("ones_like")
def ones_like(a: object, dtype: object = None) -> AnyTile:
    """A tile of ones with the shape of another."""
    return _full_like(a, 1, dtype)


# Joining.


@implements("concatenate")
def concatenate(tiles: Sequence[Tile[T, S]], axis: int = 0) -> Tile[T, S]:
    """The tiles one after another along an axis that they have."""
    flattened = [flattened_unless(part, axis) for part in as_tiles(tiles)]
    parts, axis = [part for part, _ in flattened], flattened[0][1]
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    for part in parts:
        if (part.ndim, part.shape[:axis], part.shape[axis + 1 :]) != (parts[0].ndim, before, after):
            raise refuse(f"cannot join shapes {parts[0].shape} and {part.shape}: they may differ only in axis {axis}")
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    result, start = empty(shape, promote([part._value for part in parts])), 0
    for part in parts:
        result[along(axis, slice(start, start + part.shape[axis]))] = part
        start += part.shape[axis]
    return Tile(result._value)


@overload
def stack(tiles: Sequence[Tile[T, tuple[()]]], axis: int = 0) -> Tile[T, tuple[int]]: ...
@overload
def stack(tiles: Sequence[Tile[T, tuple[int]]], axis: int = 0) -> Tile[T, tuple[int, int]]: ...
@overload
def stack(tiles: Sequence[Tile[T, tuple[int, int]]], axis: int = 0) -> Tile[T, tuple[int, int, int]]: ...
@overload
def stack(tiles: Sequence[Tile[T]], axis: int = 0) -> Unranked[T]: ...
@implements("stack")
def stack(tiles: Sequence[Any], axis: int = 0) -> object:
    """The tiles side by side along a new axis."""
    parts = as_tiles(tiles)
    if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
        raise refuse(f"cannot stack tiles of different shapes, {' and '.join(map(str, shapes))}")
    (axis,) = as_axes([axis], parts[0].ndim + 1)
    shape = (*parts[0].shape[:axis], len(parts), *parts[0].shape[axis:])
    result = empty(shape, promote([part._value for part in parts]))
    for position, part in enumerate(parts):
        result[along(axis, position)] = part
    return result


def as_tiles(tiles: Sequence[object]) -> list[AnyTile]:
    """The tiles in a list. As in NumPy, one tile stands for the list of its rows."""
    if not isinstance(tiles, Sequence | Tile) or len(tiles) == 0:
        raise refuse(f"this needs a list of one or more tiles, not {tiles!r}")
    return [as_tile(tile) for tile in tiles]


# Rearranging.


@implements("take")
def _take(a: object, indices: Any, axis: int | None = None) -> AnyTile:
    """A copy of the elements at some indices along an axis. It is also what `x[indices]` does."""
    x, axis = flattened_unless(as_tile(a), axis)
    if isinstance(indices, Traced):
        return look_up(x, as_tile(indices), axis)
    size = x.shape[axis]
    positions = checked_positions(indices, axis, size)
    flat = positions.ravel()
    runs = list(_runs(flat))
    if len(runs) > _MOST_SLICES:
        result = look_up(x, as_tile(flat.astype(np.min_scalar_type(size))), axis)
    else:
        result = concatenate([_run_of(x, axis, *run) for run in runs], axis)
    return result.reshape((*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]))


def checked_positions(indices: Any, axis: int, size: int) -> Array:
    """Constant indices, or a constant mask, as positions from the start of an axis of that size."""
    positions = np.asarray(indices)
    if positions.dtype == np.bool_ and positions.shape == (size,):
        positions = np.flatnonzero(positions)
    if not is_integer(positions.dtype) or not positions.size:
        raise refuse(f"indices must be one or more integers, not {positions.dtype} {positions.shape}")
    if (outside := positions[(positions < -size) | (positions >= size)]).size:
        raise refuse(f"index {outside[0]} is out of bounds for axis {axis}, which has size {size}")
    return positions.astype(np.int32) % size


def _runs(positions: Array) -> Iterator[tuple[int, int, int]]:
    """(first, step, count) for each stretch of evenly spaced positions."""
    values, start = positions.tolist(), 0
    while start < len(values):
        stop = min(start + 2, len(values))
        step = values[stop - 1] - values[start]
        while stop < len(values) and values[stop] - values[stop - 1] == step:
            stop += 1
        yield values[start], step, stop - start
        start = stop


def _run_of(x: AnyTile, axis: int, first: int, step: int, count: int) -> AnyTile:
    if step == 0:
        return x[along(axis, slice(first, first + 1))].broadcast_to((*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return x[along(axis, slice(first, None, step))][along(axis, slice(count))]


@implements("roll")
def roll(a: Tile[T, S], shift: SupportsIndex | Sequence[SupportsIndex], axis: Axis = None) -> Tile[T, S]:
    """The elements moved along an axis, with those that leave at one end coming back at the other."""
    return Tile(_rolled(as_tile(a), shift, axis)._value)


def _rolled(a: AnyTile, shift: Any, axis: Axis) -> AnyTile:
    if axis is None:
        return _rolled(a.reshape(-1), sum(shift) if isinstance(shift, Sequence) else shift, 0).reshape(a.shape)
    axes = list(listed_axes(axis, a.ndim))
    shifts = list(shift) if isinstance(shift, Sequence) else [shift] * len(axes)
    if len(axes) == 1:
        axes *= len(shifts)
    if not axes or len(shifts) != len(axes):
        raise refuse(f"np.roll got {len(shifts)} shifts for {len(axes)} axes")
    for places, each in zip(shifts, axes, strict=True):
        a, each = flattened_unless(a, each)
        size = a.shape[each]
        if isinstance(places, Traced):
            first = size - Index(places._integer()) % size
            a = concatenate([a, a], each)[along(each, slice(first, first + size))]
        else:
            start = -as_int(places, "a shift") % size
            later = a[along(each, slice(start, None))]
            a = concatenate([later, a[along(each, slice(start))]] if start else [later], each)
    return a


@implements("pad")
def pad(array: Tile[T, S], pad_width: Widths, mode: str = "constant", *, constant_values: object = 0) -> Tile[T, S]:
    """The tile with more elements before and after each axis, as `np.pad` gives them."""
    return Tile(_padded(as_tile(array), pad_width, mode, constant_values)._value)


def _padded(array: AnyTile, pad_width: Any, mode: str, constant_values: Any) -> AnyTile:
    if mode not in (modes := ("constant", "edge", "reflect", "symmetric", "wrap")):
        raise refuse(f"a core cannot pad with mode {mode!r}", f"use one of {', '.join(modes)}")
    try:
        widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
        if isinstance(constant_values, Traced):
            fills: list[list[Any]] = [[constant_values] * 2] * array.ndim
        else:
            fills = np.broadcast_to(constant_values, (array.ndim, 2)).tolist()
    except (TypeError, ValueError, OverflowError):
        raise refuse(f"pad_width={pad_width!r} or constant_values do not suit shape {array.shape}") from None
    widths = [[as_int(width, "a width of padding", least=0) for width in pair] for pair in widths]
    if not any(map(any, widths)):
        return array.copy()
    if mode != "constant":
        for axis, width in enumerate(widths):
            if any(width):
                array = _take(array, np.pad(np.arange(array.shape[axis]), width, mode), axis)  # type: ignore[call-overload]
        return array
    inside = tuple(slice(before, before + size) for (before, _), size in zip(widths, array.shape, strict=True))
    shape = tuple(part.stop + after for part, (_, after) in zip(inside, widths, strict=True))
    result = empty(shape, array._value.dtype)
    if isinstance(constant_values, Traced) or np.ndim(constant_values) == 0:
        # Filling it all is quicker than filling its columns.
        result[...], widths = constant_values, []
    for axis, (before, after) in enumerate(widths):
        if before:
            result[along(axis, slice(before))] = fills[axis][0]
        if after:
            result[along(axis, slice(-after, None))] = fills[axis][1]
    result[inside] = array
    return result


@implements("repeat")
def _repeat(a: object, repeats: int, axis: int | None = None) -> AnyTile:
    x, axis = flattened_unless(as_tile(a), axis)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    times = as_int(repeats, "the number of repeats", least=1)
    repeated = x[along(axis + 1, None)].broadcast_to((*before, size, times, *after))
    return repeated.copy().reshape((*before, size * times, *after))


@implements("tile")
def _tile(A: object, reps: int | Sequence[int]) -> AnyTile:
    x, times = as_tile(A), as_shape(reps, "the repeats")
    rank = max(x.ndim, len(times))
    pairs = list(zip((1,) * (rank - len(times)) + times, (1,) * (rank - x.ndim) + x.shape, strict=True))
    spread = x.reshape([each for _, size in pairs for each in (1, size)])
    repeated = spread.broadcast_to([each for pair in pairs for each in pair])
    return repeated.copy().reshape([count * size for count, size in pairs])
