"""Whole designs: one operator each, spread over the array, from host memory to host memory."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import prod

import iron
from iron import Design, Tensor, Tile
from iron.library import kernels
from iron.library.long_softmax import in_pieces, long_softmax
from iron.library.padding import Padded, padded_input, padded_output
from iron.library.rows import Reduction, map_rows, reduce_all
from iron.library.sizes import DType, deal, itemsize, largest_divisor, per_word, require_counts, rounded_up, wide
from iron.library.streams import Stream

_BLOCK_BYTES = 8192
"""Of a block that is transposed."""
_LONGEST_ROW_BYTES = 8192


def elementwise(
    function: Callable[..., Tile],
    shape: int | Sequence[int],
    *,
    dtype: DType,
    out_dtype: DType | None = None,
    inputs: Sequence[str] = ("x",),
    device: str = "npu2",
) -> Design:
    """`y = function(*inputs)`, where the function treats each element by itself."""
    with Design("elementwise", device=device) as design:
        sizes, result = _as_shape(shape), out_dtype or dtype
        room = _room(sizes, dtype, result)
        operands = _vectors(inputs, sizes, room, dtype)
        map_rows(function, operands, design.output("y", sizes, result, pad_to=room).reshape(-1))
    return design


def reduce(
    kind: Reduction,
    shape: int | Sequence[int],
    *,
    dtype: DType,
    out_dtype: DType | None = None,
    function: Callable[..., Tile] = lambda x: x,
    inputs: Sequence[str] = ("x",),
    device: str = "npu2",
) -> Design:
    """`y`, of shape (1,), is the sum, maximum or minimum of `function(*inputs)`, in 32 bits."""
    with Design(kind, device=device) as design:
        sizes = _as_shape(shape)
        operands = _vectors(inputs, sizes, _room(sizes, dtype), dtype)
        total = dtype if itemsize(dtype) == 4 else wide(operands[0].dtype)
        reduce_all(kind, function, operands, design.output("y", (1,), out_dtype or total), prod(sizes))
    return design


def _room(shape: tuple[int, ...], *dtypes: DType) -> tuple[int, ...]:
    """The shape, or one axis that fills up the last word."""
    for size in shape:
        require_counts(**{"each size": size})
    stored = rounded_up(prod(shape), per_word(*dtypes))
    return shape if stored == prod(shape) else (stored,)


def _vectors(names: Sequence[str], shape: tuple[int, ...], room: tuple[int, ...], dtype: DType) -> list[Tensor]:
    design = Design.current()
    if not names:
        raise design.error("inputs must name at least one tensor")
    return [design.input(name, shape, dtype, pad_to=room).reshape(-1) for name in names]


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


def swiglu(shape: int | Sequence[int], *, dtype: DType = iron.bfloat16, device: str = "npu2") -> Design:
    """`y = silu(gate) * up`."""
    return elementwise(kernels.swiglu, shape, dtype=dtype, inputs=("gate", "up"), device=device)


def softmax(rows: int, length: int, *, dtype: DType = iron.bfloat16, device: str = "npu2") -> Design:
    """`y` is the softmax of each row of `x`."""
    if length * itemsize(dtype) <= _LONGEST_ROW_BYTES:
        return _by_rows("softmax", kernels.softmax, (rows, length), (), dtype, device)
    with Design("softmax", device=device) as design:
        row, piece = in_pieces(length, dtype)
        long_softmax(padded_input("x", dtype, rows, row), padded_output("y", dtype, rows, row), length, piece)
    return design


def rms_norm(
    rows: int, length: int, *, dtype: DType = iron.bfloat16, eps: float = 1e-6, device: str = "npu2"
) -> Design:
    """`y` is each row of `x` divided by its root mean square, times `gain`."""
    return _by_rows("rms_norm", partial(kernels.rms_norm, eps=eps), (rows, length), ("gain",), dtype, device)


def layer_norm(
    rows: int, length: int, *, dtype: DType = iron.bfloat16, eps: float = 1e-5, device: str = "npu2"
) -> Design:
    """`y` is each row of `x` brought to mean 0 and variance 1, times `gain`, plus `bias`."""
    function = partial(kernels.layer_norm, eps=eps)
    return _by_rows("layer_norm", function, (rows, length), ("gain", "bias"), dtype, device)


def _by_rows(
    name: str, function: Callable[..., Tile], shape: tuple[int, int], vectors: Sequence[str], dtype: DType, device: str
) -> Design:
    with Design(name, device=device) as design:
        (rows, length), unit = shape, per_word(dtype)
        # Rows need not be whole words, as long as the tensors are.
        height = rows if rows * length % unit == 0 else Padded.of(rows, unit)
        x, others = padded_input("x", dtype, height, length), []
        for each in vectors:
            others.append(padded_input(each, dtype, Padded.of(length, unit)))
        y = padded_output("y", dtype, height, length)
        map_rows(lambda x, *whole: function(x, *(each[:length] for each in whole)), [x, *others], y)
    return design


def rope(
    tokens: int, heads: int, size: int, *, dtype: DType = iron.bfloat16, interleaved: bool = False, device: str = "npu2"
) -> Design:
    """`y` is `x`, of shape (tokens, heads, size), turned by `angles`: (tokens, 2, size // 2) cosines and sines."""
    with Design("rope", device=device) as design:
        x = design.input("x", (tokens, heads, size), dtype)
        angles = design.input("angles", (tokens, 2, max(1, size // 2)), dtype)
        y = design.output("y", x.shape, dtype)
        most = largest_divisor(heads, max(1, _LONGEST_ROW_BYTES // (size * itemsize(dtype))))
        for first in range(0, heads, most):
            some = slice(first, first + most)
            map_rows(partial(_turned, interleaved=interleaved), [x[:, some], angles], y[:, some])
    return design


def _turned(x: Tile, table: Tile, interleaved: bool) -> Tile:
    return kernels.rope(x, table[:, :1], table[:, 1:], interleaved)


def transpose(rows: int, columns: int, *, dtype: DType, device: str = "npu2") -> Design:
    """`y = x.T`, block by block on every channel from the host."""
    with Design("transpose", device=device) as design:
        down, across = (Padded.of(size, per_word(dtype)) for size in (rows, columns))
        x, y = padded_input("x", dtype, down, across), padded_output("y", dtype, across, down)
        rows, columns = x.shape
        height = min(rows, 32)
        width = min(columns, _BLOCK_BYTES // (32 * itemsize(dtype)))
        bands = deal(rows, height, 2 * design.columns)
        for band, strip in product(bands, deal(columns, width, 2 * design.columns // len(bands))):
            regions = list(product(band, strip))
            blocks = Stream.load([x[i, j].tiles((height, width)) for i, j in regions], (height, width))
            blocks.transpose().store([y[j, i].tiles((width, height)).transpose(1, 0, 2, 3) for i, j in regions])
    return design
