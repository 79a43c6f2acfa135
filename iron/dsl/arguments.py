"""Checks of the plain Python values that declarations take."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from iron.device.tiles import CORE, KIND_OF_ROW, ROWS, Coord, Device, TileKind
from iron.ir.diagnostics import DesignError, here
from iron.ir.dtypes import COMPUTED, STREAMED, DType, int4, uint4
from iron.ir.layout import Tiled


def refuse(message: str, hint: str | None = None) -> DesignError:
    """An error at the user's running line."""
    return DesignError(message, here(), hint=hint)


def as_int(value: Any, what: str, least: int | None = None) -> int:
    """A Python or NumPy integer as an int. `what` names it in the error, as for the functions below."""
    try:
        number = operator.index(value)
    except TypeError:
        raise refuse(f"{what} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise refuse(f"{what} must be at least {least}, not {number}")
    return number


def as_name(value: object, what: str) -> str:
    """A name that is not empty."""
    if not isinstance(value, str) or not value:
        raise refuse(f"{what} needs a name as its first argument, not {value!r}")
    return value


def as_shape(value: object, what: str) -> tuple[int, ...]:
    """A shape of positive sizes. One number stands for one axis."""
    sizes = value if isinstance(value, Iterable) else (value,)
    return tuple(as_int(size, f"each size in the shape of {what}", least=1) for size in sizes)


def as_dtype(value: Any, what: str, allowed: Sequence[DType] = STREAMED) -> DType:
    """An element type out of those allowed: by default, those that a FIFO can carry."""
    try:
        dtype: DType = np.dtype(value)
    except TypeError:
        raise refuse(f"{value!r} is not an element type") from None
    if dtype.type in (int4, uint4):
        raise refuse(f"{what} cannot be {dtype}", f"keep two in each byte, and unpack them with .view(iron.{dtype})")
    if dtype not in allowed:
        raise refuse(f"{what} cannot be {dtype}", f"use one of {', '.join(map(str, allowed))}")
    return dtype


def as_value_dtype(value: object) -> DType:
    """An element type that a core can compute with."""
    return as_dtype(value, "a value in a core", COMPUTED)


def as_coord(value: Sequence[int] | None, kind: TileKind, device: Device) -> Coord | None:
    """The (column, row) of a tile of that kind on the device. None leaves the choice to the compiler."""
    if value is None:
        return None
    if not isinstance(value, Sequence) or len(value) != 2:
        raise refuse(f"a tile is (column, row), not {value!r}")
    tile = Coord(as_int(value[0], "a column"), as_int(value[1], "a row"))
    if not device.has(tile) or tile.kind is not kind:
        first = KIND_OF_ROW.index(kind)
        rows = f"rows {first} to {ROWS - 1}" if kind is CORE else f"row {first}"
        raise refuse(
            f"tile {tile} is not a {kind.name} of {device.name}",
            f"its {kind.name}s are in columns 0 to {device.columns - 1}, {rows}",
        )
    return tile


def check_layout(layout: object, shape: tuple[int, ...]) -> None:
    """Refuse what is not a layout for objects of that shape."""
    if not isinstance(layout, Tiled):
        raise refuse(f"a layout is made by iron.tiled(), not {layout!r}")
    if not layout.divides(shape):
        raise refuse(f"blocks of {layout.rows} x {layout.cols} do not divide objects of {shape}")
