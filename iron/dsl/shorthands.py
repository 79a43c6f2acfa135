"""NumPy's functions that are short for others, each written as the call that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from iron.dsl.arguments import as_int, refuse
from iron.dsl.functions import where
from iron.dsl.shaping import as_tiles, concatenate
from iron.dsl.tile import AnyTile, as_tile
from iron.dsl.traced import NUMPY_FUNCTIONS, Traced, implements
from iron.dsl.window import along, as_axes


def _call(name: str, *args: object, **options: object) -> Any:
    return NUMPY_FUNCTIONS[name](*args, **options)


# Views.

implements("flipud")(lambda m: _call("flip", m, 0))
implements("fliplr")(lambda m: _call("flip", m, 1))
implements("matrix_transpose", "linalg.matrix_transpose")(lambda x: x.mT)
implements("real")(lambda val: val)
implements("vsplit")(lambda ary, indices_or_sections: _call("split", ary, indices_or_sections, 0))
implements("hsplit")(lambda ary, indices_or_sections: _call("split", ary, indices_or_sections, min(ary.ndim - 1, 1)))


@implements("array_split")
def _array_split(ary: AnyTile, indices_or_sections: int | Sequence[int], axis: int = 0) -> object:
    if isinstance(indices_or_sections, Sequence | np.ndarray):
        return _call("split", ary, indices_or_sections, axis)
    (axis,) = as_axes([axis], ary.ndim)
    parts = np.array_split(range(ary.shape[axis]), as_int(indices_or_sections, "the number of parts", least=1))
    return _call("split", ary, np.cumsum([len(part) for part in parts[:-1]]), axis)


@implements("unstack")
def _unstack(x: AnyTile, *, axis: int = 0) -> tuple[AnyTile, ...]:
    (axis,) = as_axes([axis], x.ndim)
    return tuple(x[along(axis, position)] for position in range(x.shape[axis]))


@implements("rot90")
def _rot90(m: AnyTile, k: int = 1, axes: Sequence[int] = (0, 1)) -> AnyTile:
    first, second = as_axes(axes, m.ndim)
    for _ in range(as_int(k, "the number of turns") % 4):
        m = _call("flip", m, second).swapaxes(first, second)
    return m


@implements("atleast_1d")
def _atleast_1d(ary: object) -> AnyTile:
    x = as_tile(ary)
    return x if x.ndim else x[None]


@implements("atleast_2d")
def _atleast_2d(ary: object) -> AnyTile:
    x = _atleast_1d(ary)
    return x if x.ndim > 1 else x[None]


# Copies.


@implements("copyto")
def _copyto(dst: Any, src: object) -> None:
    if not isinstance(dst, Traced):
        raise refuse("np.copyto cannot put a tile into a NumPy array", "keep it in an iron.local(shape, dtype)")
    as_tile(dst)[...] = as_tile(src)


@implements("hstack")
def _hstack(tup: Sequence[object]) -> AnyTile:
    parts = [_atleast_1d(part) for part in as_tiles(tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements("vstack")
def _vstack(tup: Sequence[object]) -> AnyTile:
    return concatenate([_atleast_2d(part) for part in as_tiles(tup)])


@implements("column_stack")
def _column_stack(tup: Sequence[object]) -> AnyTile:
    return concatenate([part if part.ndim > 1 else _atleast_2d(part).T for part in as_tiles(tup)], 1)


@implements("dstack")
def _dstack(tup: Sequence[object]) -> AnyTile:
    return concatenate([part if part.ndim > 2 else _atleast_2d(part)[..., None] for part in as_tiles(tup)], 2)


@implements("tril")
def _tril(m: AnyTile, k: int = 0) -> AnyTile:
    return where(_is_in_lower_triangle(m, k), m, m.dtype(0))


@implements("triu")
def _triu(m: AnyTile, k: int = 0) -> AnyTile:
    return where(_is_in_lower_triangle(m, as_int(k, "a diagonal") - 1), m.dtype(0), m)


def _is_in_lower_triangle(m: AnyTile, diagonal: int) -> np.ndarray[Any, np.dtype[np.bool_]]:
    rows, columns = m.shape[-2:] if m.ndim > 1 else (m.size, m.size)
    return np.tri(rows, columns, as_int(diagonal, "a diagonal"), np.bool_)


# Reductions and products.


@implements("add.reduce")
def _add_reduce(array: object, axis: Any = 0, dtype: object = None, *, keepdims: bool = False) -> object:
    return _call("sum", array, axis, dtype, keepdims=keepdims)


def _reduces_as(ufunc: str, function: str) -> None:
    """A ufunc's `reduce` is that function, but along the first axis unless it is told."""
    implements(f"{ufunc}.reduce")(lambda array, axis=0, keepdims=False: _call(function, array, axis, keepdims=keepdims))


_reduces_as("maximum", "max")
_reduces_as("minimum", "min")
_reduces_as("logical_or", "any")
_reduces_as("logical_and", "all")
implements("add.accumulate")(lambda array, axis=0, dtype=None: _call("cumsum", array, axis, dtype))
implements("cumulative_sum")(lambda x, axis=None, dtype=None: _call("cumsum", x, axis, dtype))
implements("average")(lambda a, axis=None, *, keepdims=False: _call("mean", a, axis, keepdims=keepdims))


@implements("outer")
def _outer(a: object, b: object) -> AnyTile:
    column: AnyTile = as_tile(a).reshape(-1, 1)
    return column * as_tile(b).reshape(1, -1)


@implements("dot")
def _dot(a: object, b: object) -> AnyTile:
    left, right = as_tile(a), as_tile(b)
    if right.ndim > 2:
        raise refuse("np.dot does not multiply stacks of matrices pair by pair", "use `@` or iron.matmul()")
    product: AnyTile = left @ right if left.ndim and right.ndim else _call("multiply", left, right)
    return product


@implements("inner")
def _inner(a: object, b: object) -> AnyTile:
    return _dot(a, as_tile(b).T)


@implements("result_type")
def _result_type(*arrays_and_dtypes: Any) -> object:
    return np.result_type(*(as_tile(each).dtype if isinstance(each, Traced) else each for each in arrays_and_dtypes))
