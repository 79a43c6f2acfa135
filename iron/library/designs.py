"""Whole designs: one operator each, spread over the array, from host memory to host memory."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import iron
from iron import Design, Tensor, Tile
from iron.library import kernels
from iron.library.long_softmax import long_softmax
from iron.library.rows import Reduction, map_rows, reduce_all
from iron.library.sizes import DType, deal, itemsize, require_words, wide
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
        operands = _vectors(inputs, shape, dtype)
        map_rows(function, operands, design.output("y", _as_shape(shape), out_dtype or dtype).reshape(-1))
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
        operands = _vectors(inputs, shape, dtype)
        total = dtype if itemsize(dtype) == 4 else wide(operands[0].dtype)
        reduce_all(kind, function, operands, design.output("y", (1,), out_dtype or total))
    return design


def _vectors(names: Sequence[str], shape: int | Sequence[int], dtype: DType) -> list[Tensor]:
    design = Design.current()
    if not names:
        raise design.error("inputs must name at least one tensor")
    return [design.input(name, _as_shape(shape), dtype).reshape(-1) for name in names]


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


def swiglu(shape: int | Sequence[int], *, dtype: DType = iron.bfloat16, device: str = "npu2") -> Design:
    """`y = silu(gate) * up`."""
    return elementwise(kernels.swiglu, shape, dtype=dtype, inputs=("gate", "up"), device=device)


def softmax(rows: int, length: int, *, dtype: DType = iron.bfloat16, device: str = "npu2") -> Design:
    """`y` is the softmax of each row of `x`."""
    with Design("softmax", device=device) as design:
        x, y = design.input("x", (rows, length), dtype), design.output("y", (rows, length), dtype)
        if length * itemsize(x.dtype) <= _LONGEST_ROW_BYTES:
            map_rows(kernels.softmax, [x], y)
        else:
            long_softmax(x, y)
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
        operands = [design.input("x", shape, dtype), *(design.input(each, shape[1:], dtype) for each in vectors)]
        map_rows(function, operands, design.output("y", shape, dtype))
    return design


def rope(
    tokens: int, heads: int, size: int, *, dtype: DType = iron.bfloat16, interleaved: bool = False, device: str = "npu2"
) -> Design:
    """`y` is `x`, of shape (tokens, heads, size), turned by `angles`: (tokens, 2, size // 2) cosines and sines."""
    with Design("rope", device=device) as design:
        x = design.input("x", (tokens, heads, size), dtype)
        angles = design.input("angles", (tokens, 2, max(1, size // 2)), dtype)
        y = design.output("y", x.shape, dtype)
        map_rows(lambda x, table: kernels.rope(x, table[:, :1], table[:, 1:], interleaved), [x, angles], y)
    return design


def transpose(rows: int, columns: int, *, dtype: DType, device: str = "npu2") -> Design:
    """`y = x.T`, block by block on every channel from the host."""
    with Design("transpose", device=device) as design:
        x, y = design.input("x", (rows, columns), dtype), design.output("y", (columns, rows), dtype)
        for tensor in (x, y):
            require_words(f"each row of {tensor.name!r}", tensor.shape[1], tensor.dtype)
        height = min(rows, 32)
        width = min(columns, _BLOCK_BYTES // (32 * itemsize(dtype)))
        bands = deal(rows, height, 2 * design.columns)
        for band, strip in product(bands, deal(columns, width, 2 * design.columns // len(bands))):
            regions = list(product(band, strip))
            blocks = Stream.load([x[down, across].tiles((height, width)) for down, across in regions], (height, width))
            blocks.transpose().store(
                [y[across, down].tiles((width, height)).transpose(1, 0, 2, 3) for down, across in regions]
            )
    return design
