"""A matrix product as a part in a chain of streams."""

from typing import TypeVar, overload

import numpy as np

import iron
from iron import Design, ObjectFifo, Tensor, Tile, core, runtime_sequence
from iron.library.epilogue import Activation, check_bias, receive_bias, send_bias
from iron.library.sizes import (
    SHORTEST_RUN,
    DType,
    itemsize,
    largest_divisor,
    per_word,
    require_axes,
    require_counts,
    wide,
)
from iron.library.streams import Stream

T = TypeVar("T", bound=np.generic)
U = TypeVar("U", bound=np.generic)
Matrix = tuple[int, int]
_BLOCK_BYTES = 8192
"""The most in a block of weights, and in the sums that it adds to."""


@overload
def linear(
    x: Stream[T, Matrix],
    weight: Tensor[T, Matrix],
    bias: Tensor[np.generic, tuple[int]] | None = None,
    *,
    activation: Activation | None = None,
    transposed: bool = False,
    width: int | None = None,
) -> Stream[T, Matrix]: ...
@overload
def linear(
    x: Stream[T, Matrix],
    weight: Tensor[T, Matrix],
    bias: Tensor[np.generic, tuple[int]] | None = None,
    *,
    activation: Activation | None = None,
    transposed: bool = False,
    width: int | None = None,
    out_dtype: type[U],
) -> Stream[U, Matrix]: ...
def linear(
    x: Stream[T, Matrix],
    weight: Tensor[T, Matrix],
    bias: Tensor[np.generic, tuple[int]] | None = None,
    *,
    activation: Activation | None = None,
    transposed: bool = False,
    width: int | None = None,
    out_dtype: DType | None = None,
) -> object:
    """`activation(x @ weight + bias)` on one core, which gets the weights again for each band of rows.

    `x` brings the tiles of a matrix in row-major order, and so does the result, in tiles of the same height and
    `width` columns: by default, whole rows. With `transposed`, the weights are stored (outputs, inputs).
    """
    require_axes("each object of the stream", x.shape, "rows", "inputs")
    axes = ("outputs", "inputs") if transposed else ("inputs", "outputs")
    require_axes(f"weight {weight.name!r}", weight.shape, *axes)
    design, (height, depth) = Design.current(), x.shape
    k, n = (weight.T if transposed else weight).shape
    width = n if width is None else width
    require_counts(width=width)
    if n % width:
        raise design.error(f"a width of {width} does not divide the {n} outputs of {weight.name!r}")
    if k % depth or (isinstance(x.count, int) and x.count % (k // depth)):
        raise design.error(f"{x.count} tiles of {x.shape} are not whole rows of the {k} inputs of {weight.name!r}")
    check_bias(bias, n, x.dtype)
    # The weights come in blocks of tk x tn, each of which lies within one tile of the input and of the result.
    elements, unit = _BLOCK_BYTES // itemsize(x.dtype), per_word(x.dtype)
    run, widest = SHORTEST_RUN // itemsize(x.dtype), _BLOCK_BYTES // (itemsize(wide(x.dtype)) * height)
    tn = _block(width, min(widest, elements // run if transposed else run), 1 if transposed else unit)
    tk = _block(depth, elements // tn, unit if transposed else 1)
    bands, pieces, sum_type = x.count // (k // depth), k // depth, wide(x.dtype)
    weights = ObjectFifo(weight.name, (tn, tk) if transposed else (tk, tn), weight.dtype)
    results = ObjectFifo(f"times {weight.name}", (height, width), out_dtype or x.dtype)
    # A core keeps either the band's inputs or its sums, whichever is smaller, and the other passes through.
    keeps_sums = pieces > 1 and n * itemsize(sum_type) < k * itemsize(x.dtype)

    def add_product(total: Tile, inputs: Tile) -> None:
        for p in iron.range(0, inputs.shape[1], tk):
            with weights.consume() as w:
                total[:] = iron.matmul(inputs[:, p : p + tk], w.T if transposed else w, acc=total)

    def emit(starts: Tile | None, inputs: Tile | None, sums: Tile | None) -> None:
        for first in iron.range(0, n, width):
            with results.produce() as y:
                for j in iron.range(0, width, tn):
                    columns = slice(first + j, first + j + tn)
                    if sums is not None:
                        total = sums[:, columns]
                    elif inputs is not None:
                        total = iron.local((height, tn), sum_type, 0 if starts is None else starts[columns])
                        add_product(total, inputs)
                    y[:, j : j + tn] = activation(total) if activation else total

    @core(name=results.name)
    def multiply() -> None:
        starts = None if bias is None else receive_bias(weights, n, bias.dtype)
        for _ in iron.range(bands):
            if keeps_sums:
                sums = iron.local((height, n), sum_type, 0 if starts is None else starts)
                for _ in iron.range(pieces):
                    with x.consume() as piece:
                        for j in iron.range(0, n, tn):
                            add_product(sums[:, j : j + tn], piece)
                emit(starts, None, sums)
            elif pieces == 1:
                with x.consume() as piece:
                    emit(starts, piece, None)
            else:
                inputs = iron.local((height, k), x.dtype)
                for p in iron.range(0, k, depth):
                    with x.consume() as piece:
                        inputs[:, p : p + depth] = piece
                emit(starts, inputs, None)

    # Axes: piece of the input, block along the outputs, block within the piece, and then the block as it is stored.
    span = depth if keeps_sums else k
    blocks = (weight.T if transposed else weight).reshape(k // span, span // tk, tk, n // tn, tn)
    with runtime_sequence():
        if bias is not None:
            send_bias(weights, bias)
        for _ in iron.range(bands):
            weights.fill(blocks.transpose(0, 3, 1, *((4, 2) if transposed else (2, 4))))
    return Stream(results, bands * (n // width))


def _block(size: int, most: int, unit: int) -> int:
    """A divisor that suits the hardware multiply if there is one."""
    return largest_divisor(size, most, 8 if size % 8 == 0 else unit)
