"""Whole designs: one operator each, spread over the array, from host memory to host memory."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import prod

import iron
from iron import Design, Tensor, Tile
from iron.library import kernels
from iron.library.choice import Hardware
from iron.library.long_softmax import in_pieces, long_softmax
from iron.library.padding import Padded, padded_input, padded_output
from iron.library.rows import Reduction, map_rows, reduce_all
from iron.library.sizes import (
    SHORTEST_RUN,
    WORD,
    DType,
    deal,
    itemsize,
    largest_divisor,
    per_word,
    require_counts,
    rounded_up,
    wide,
)
from iron.library.streams import Stream

_LANES = 32
"""Of a vector."""
_MOST_TRANSPOSING = 8
_LONGEST_ROW_BYTES = 8192
_ROW_CYCLES = 3
"""About what a softmax or a norm takes for each element."""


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
    if length % per_word(dtype) and length * itemsize(dtype) > _LONGEST_ROW_BYTES:
        # A core has no room for the several rows that would make whole words.
        with Design("rms_norm", device=device) as design:
            row = Padded.of(length, per_word(dtype))
            x, gain = padded_input("x", dtype, rows, row), padded_input("gain", dtype, row)
            map_rows(partial(kernels.rms_norm, eps=eps, length=length), [x, gain], padded_output("y", dtype, rows, row))
        return design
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
        map_rows(
            lambda x, *whole: function(x, *(each[:length] for each in whole)),
            [x, *others],
            y,
            columns=_columns(x, 1, _ROW_CYCLES),
        )
    return design


def _columns(x: Tensor, inputs: int, cycles: float) -> int:
    """The columns that are worth starting, for a function that takes so many cycles for each element of `x`."""
    design = Design.current()
    return Hardware(design.device).useful_streams(x.size * itemsize(x.dtype), inputs + 1, x.size * cycles / design.rows)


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
            map_rows(
                partial(_turned, interleaved=interleaved),
                [x[:, some], angles],
                y[:, some],
                columns=_columns(x[:, some], 2, 0.5),
            )
    return design


def _turned(x: Tile, table: Tile, interleaved: bool) -> Tile:
    return kernels.rope(x, table[:, :1], table[:, 1:], interleaved)


def transpose(rows: int, columns: int, *, dtype: DType, device: str = "npu2") -> Design:
    """`y = x.T`. A memory tile holds a block whose rows and columns are both long runs of host memory."""
    with Design("transpose", device=device) as design:
        down, across = (Padded.of(size, per_word(dtype)) for size in (rows, columns))
        x, y = padded_input("x", dtype, down, across), padded_output("y", dtype, across, down)
        piece = min(across.stored, _LANES if itemsize(dtype) < WORD else _LANES // 2)
        height, width = _block_side(down.stored, per_word(dtype), dtype), _block_side(across.stored, piece, dtype)
        lanes = min(2 * design.columns, _MOST_TRANSPOSING, Hardware(device).useful_streams(x.size * itemsize(dtype), 2))
        bands = deal(down.stored, height, lanes)
        for band, strip in product(bands, deal(across.stored, width, lanes // len(bands))):
            regions = list(product(band, strip))
            blocks = Stream.load([x[i, j].tiles((height, width)) for i, j in regions], (height, width))
            if itemsize(dtype) < WORD:
                pieces = blocks.fifo.forward(view=lambda block: block.tiles((height, piece)), shape=(height, piece))
                blocks = Stream(pieces, blocks.count * (width // piece))
            blocks.transpose().store([y[j, i].tiles((width, height)).transpose(1, 0, 2, 3) for i, j in regions])
    return design


def _block_side(size: int, unit: int, dtype: DType) -> int:
    """A multiple of `unit` that is a long run if it can be, and covers the size with little overlap."""
    run = SHORTEST_RUN // itemsize(dtype)
    sides = range(rounded_up(run, unit), min(size, run + run // 2) + 1, max(unit, _LANES // 4))
    return min(sides, key=lambda side: (rounded_up(size, side), side % _LANES), default=size - size % unit)
