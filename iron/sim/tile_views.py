"""NumPy views of a core's buffers, and the arithmetic that is more than one NumPy call."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from iron.ir import pattern
from iron.ir.arithmetic import evaluate
from iron.ir.block_floats import to_block_floats
from iron.ir.dtypes import BF16, F32, INT64, Array, DType, is_float
from iron.ir.kernel import MatMul, Reduce, Scalar, map_loads
from iron.ir.layout import Tiled
from iron.sim.copies import strided

_MOST_PARTS = 256
"""Of one view, whose rows are remembered."""
_positions = lru_cache(maxsize=64)(pattern.addresses)


class BufferView(NamedTuple):
    """How the code looks at a buffer. With no offset, the view has a leading axis for every possible one."""

    offset: int | None
    dims: pattern.Dims
    shape: tuple[int, ...]
    layout: Tiled | None

    @property
    def lowest(self) -> int:
        return pattern.extent(self.dims)[0]

    def of(self, flat: Array) -> "Array | Blocked":
        return Blocked(self, flat) if self.layout else self._window(flat)

    def _window(self, flat: Array) -> Array:
        if self.offset is not None:
            return strided(flat, self.offset, self.dims).reshape([size for size, _ in self.dims])
        low, high = pattern.extent(self.dims)
        return strided(flat, -low, ((len(flat) - (high - low), 1), *self.dims))


class Blocked:
    """A view of a buffer that is stored in blocks. Reading gives a row-major copy.

    Wherever it can, each row of a block moves as one wide element, which NumPy does several times faster.
    """

    def __init__(self, view: BufferView, flat: Array) -> None:
        assert view.layout
        order, self.flat, self.width = view.layout.logical_order(view.shape), flat, view.layout.cols
        self.shape = tuple(size for size, _ in view.dims)
        self.whole = view.offset == 0 and pattern.normalise(view.dims) == ((prod(view.shape), 1),)
        self.wide = np.dtype((np.void, self.width * flat.itemsize))
        if self.whole:
            self.rows = strided(flat, 0, order).view(self.wide)[..., 0]
        else:
            self.positions = view._window(_positions(order))
            self.rows = flat[: prod(view.shape)].view(self.wide)
            self._row_numbers: dict[object, Array | None] = {}

    def __getitem__(self, key: Any) -> Any:
        if self.whole:
            return self.rows.copy().view(self.flat.dtype).reshape(self.shape)
        if (numbers := self._rows_at(key)) is not None:
            return self.rows.take(numbers).view(self.flat.dtype)
        return self.flat[self.positions[key]]

    def __setitem__(self, key: Any, value: Array) -> None:
        if not self.whole:
            self.flat[self.positions[key]] = value
        elif value.ndim:
            self.rows[...] = np.ascontiguousarray(value).reshape(-1).view(self.wide).reshape(self.rows.shape)
        else:
            self.flat[...] = value

    def _rows_at(self, key: Any) -> Array | None:
        """The numbers of the blocks' rows that make up a part, if it has only whole ones."""
        if not self.shape or self.shape[-1] % self.width:
            return None
        if key not in self._row_numbers and len(self._row_numbers) < _MOST_PARTS:
            positions = self.positions[key].reshape(*self.shape[:-1], -1, self.width)
            numbers = positions[..., 0] // self.width
            is_whole = np.array_equal(positions, numbers[..., None] * self.width + np.arange(self.width))
            self._row_numbers[key] = numbers if is_whole else None
        return self._row_numbers.get(key)

    def __iadd__(self, value: Array) -> Self:
        value += self[...]
        self[...] = value
        return self


def multiplier(product: MatMul) -> Callable[[Any, Any], Array]:
    """`a @ b` in the product's wide type. Integers go through BLAS wherever floats hold every sum exactly."""
    if product.precision == "block":
        return _multiply_block_floats
    wide = product.wide
    work: DType = F32
    if not is_float(wide):
        most = [max(-int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max)) for x in (product.a, product.b)]
        largest = product.a.ref.shape[1] * most[0] * most[1]
        if largest > 1 << 53:
            work = wide
        elif largest > 1 << 24:
            work = np.dtype(np.float64)

    def multiply(a: Any, b: Any) -> Array:
        result: Array = a[...].astype(work, copy=False) @ b[...].astype(work, copy=False)
        if work == wide:
            return result
        return (result if work == F32 else result.astype(INT64)).astype(wide)

    return multiply


def _multiply_block_floats(a: Any, b: Any) -> Array:
    result: Array = to_block_floats(a[...]) @ to_block_floats(b[...].T).T
    return result


def finisher(product: MatMul) -> Callable[[Array], Array]:
    """From a product's sums to its result."""
    result = map_loads(product.result, lambda load: Scalar("sums", load.dtype))
    return lambda sums: sums if product.gives_its_sums else evaluate(result, {"sums": sums})


def reducer(reduce: Reduce) -> Callable[[Array], Array]:
    """The NumPy function that carries a reduction out."""
    function, shape, axes, dtype = getattr(np, reduce.op).reduce, reduce.shape, reduce.axes, reduce.dtype

    def whole(x: Array) -> Array:
        return x if x.shape == shape else np.broadcast_to(x, shape)

    if dtype == BF16 and reduce.op != "add":
        # The least and the greatest are the same in float32, where NumPy finds them many times faster.
        return lambda x: function(whole(x).astype(F32), axes).astype(dtype)
    return lambda x: function(whole(x), axes, dtype)
