"""Subscripts with arrays in them, which NumPy calls advanced indexing: `x[rows, columns]` and `x[mask] = 0`."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from iron.dsl.arguments import refuse
from iron.dsl.functions import where
from iron.dsl.shaping import checked_positions
from iron.dsl.tile import AnyTile, as_tile
from iron.dsl.traced import NUMPY_FUNCTIONS, Traced, implements
from iron.dsl.values import is_index_array
from iron.dsl.window import along
from iron.ir.dtypes import is_integer


@implements("ndarray.__getitem__")
def _gathered(x: AnyTile, items: tuple[Any, ...]) -> AnyTile:
    """`x[items]`, where at least one item is an array of indices."""
    basic = [slice(None) if is_index_array(item) else item for item in items]
    view = x[tuple(basic)]
    axes, indices, axis = [], [], 0
    for item, plain in zip(items, basic, strict=True):
        if is_index_array(item):
            axes.append(axis)
            indices.append(item)
        if plain is ...:
            axis += view.ndim - sum(map(_gives_an_axis, basic))
        elif _gives_an_axis(plain):
            axis += 1
    # The shape of the indices takes their place if they stand side by side, integers included. Else it comes first.
    places = [place for place, item in enumerate(items) if not (item is ... or _gives_an_axis(item))]
    first = axes[0] if places[-1] - places[0] < len(places) else 0
    last = first + len(axes)
    view = NUMPY_FUNCTIONS["moveaxis"](view, axes, range(first, last))
    positions = indices[0] if len(indices) == 1 else _flat_positions(view, first, indices)
    merged = view.reshape((*view.shape[:first], prod(view.shape[first:last]), *view.shape[last:]))
    result: AnyTile = NUMPY_FUNCTIONS["take"](merged, positions, first)
    return result


def _gives_an_axis(item: object) -> bool:
    return item is None or isinstance(item, slice)


def _flat_positions(x: AnyTile, first: int, indices: list[Any]) -> Any:
    """One index for those of several neighbouring axes. Each is first held to its own axis."""
    checked = [_checked(x, axis, each) for axis, each in enumerate(indices, first)]
    try:
        np.broadcast_shapes(*(each.shape for each in checked))
    except ValueError:
        shapes = " and ".join(str(each.shape) for each in checked)
        raise refuse(f"indices of shapes {shapes} do not broadcast together") from None
    positions = checked[0]
    for size, each in zip(x.shape[first + 1 :], checked[1:], strict=False):
        positions = positions * size + each
    return positions


def _checked(x: AnyTile, axis: int, indices: Any) -> Any:
    """As int32."""
    if not isinstance(indices, Traced):
        return checked_positions(indices, axis, x.shape[axis])
    tile = as_tile(indices)
    if not is_integer(np.dtype(tile.dtype)):
        raise refuse(f"indices must be integers, not {np.dtype(tile.dtype)}", "convert them with .astype(np.int32)")
    for extreme in (tile.min(), tile.max()):
        x[along(axis, extreme)]  # Taking the view is what checks the index.
    return tile.astype(np.int32)


@implements("ndarray.__setitem__")
def _assign_where(x: AnyTile, items: tuple[Any, ...], value: Any) -> None:
    """`x[mask] = value`, where the value does not depend on how many elements the mask picks."""
    mask = as_tile(items[0]) if len(items) == 1 else None
    if mask is None or mask.dtype is not np.bool_:
        hint = "assign one element at a time in an iron.range(), as in x[ids[i]] = v[i]"
        raise refuse("a core cannot assign through an array of indices", hint)
    if mask.shape != x.shape[: mask.ndim]:
        raise refuse(f"a mask of shape {mask.shape} does not match the first axes of shape {x.shape}")
    if np.ndim(value) > x.ndim - mask.ndim:
        message = "a core cannot assign through a mask a value for each element that it picks"
        raise refuse(message, "write x[:] = np.where(mask, values, x), with values of the shape of x")
    # The assignment casts as NumPy's does. Its temporary is fused away.
    new = NUMPY_FUNCTIONS["full_like"](x, value)
    x[...] = where(mask[(..., *[None] * (x.ndim - mask.ndim))], new, x)
