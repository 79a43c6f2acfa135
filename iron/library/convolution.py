"""A convolution as a part in a chain of streams, on images stored (height, width, channels)."""

from contextlib import nullcontext
from typing import TypeVar

import numpy as np

import iron
from iron import Design, ObjectFifo, core
from iron.library.epilogue import Activation, check_bias
from iron.library.sizes import (
    largest_divisor,
    output_length,
    require_axes,
    wide,
)
from iron.library.streams import Stream

T = TypeVar("T", bound=np.generic)
U = TypeVar("U", bound=np.generic)
B = TypeVar("B", bound=np.generic)
S = TypeVar("S", bound=tuple[int, ...])
Matrix = tuple[int, int]
_SUM_BYTES = 4096


def convolve(
    rows: Stream[T, Matrix],
    weights: Stream[T, tuple[int, int, int, int]],
    bias: Stream[B, tuple[int]] | None = None,
    *,
    out_dtype: type[U],
    activation: Activation | None = None,
    stride: int = 1,
    padding: int | tuple[int, int, int] = 0,
) -> Stream[U, Matrix]:
    """Convolve on one core. `rows` brings an image row by row, once for each object of `weights` and of `bias`.

    Weights are (height, width, input channels, output channels). `padding` is the zeros on every side, or
    (above, below, at either side).
    """
    require_axes("each object of the image", rows.shape, "width", "channels")
    require_axes("each object of the weights", weights.shape, "height", "width", "input channels", "output channels")
    design, (width, channels), (kh, kw, inputs, outputs) = Design.current(), rows.shape, weights.shape
    above, below, side = padding if isinstance(padding, tuple) else (padding,) * 3
    if min(above, below, side) < 0:
        raise design.error(f"padding cannot be negative, as in {padding}")
    height, uneven = divmod(rows.count, weights.count)
    if inputs != channels or (isinstance(uneven, int) and uneven):
        raise design.error(f"{weights!r} cannot be applied to {rows!r}", "they must agree in their input channels")
    check_bias(None if bias is None else bias.fifo, outputs, rows.dtype)
    out_height = output_length(height + above + below, kh, stride)
    out_width = output_length(width + 2 * side, kw, stride)
    group = largest_divisor(outputs, max(8, _SUM_BYTES // (4 * out_width)), 8)
    results = ObjectFifo(f"{weights.fifo.name} applied", (out_width, outputs), out_dtype)

    def one_image(w: iron.Tile, starts: iron.Tile | None) -> None:
        lines = iron.local((kh, width + 2 * side, channels), rows.dtype)

        def take(first: iron.Index | int, count: int) -> None:
            """Rows of the padded image go round a ring of `kh` lines."""
            for r in iron.range(first, first + count):
                lines[r % kh] = 0
                with iron.when((r >= above) & (r < above + height)), rows.consume() as row:
                    lines[r % kh, side : side + width] = row

        take(0, kh - stride)
        for top in iron.range(0, out_height * stride, stride):
            take(top + kh - stride, stride)
            with results.produce() as y:
                for o in iron.range(0, outputs, group):
                    total = iron.local(
                        (out_width, group), wide(rows.dtype), 0 if starts is None else starts[o : o + group]
                    )
                    for dy in iron.range(kh):
                        for dx in iron.range(kw):
                            taps = lines[(top + dy) % kh, dx : dx + (out_width - 1) * stride + 1 : stride]
                            total[:] = iron.matmul(taps, w[dy, dx, :, o : o + group], acc=total)
                    y[:, o : o + group] = activation(total) if activation else total
        for _ in iron.range(above + height - ((out_height - 1) * stride + kh)):
            with rows.consume():
                pass

    @core(name=results.name)
    def apply() -> None:
        for _ in iron.range(weights.count):
            with weights.consume() as w, nullcontext() if bias is None else bias.consume() as starts:
                one_image(w, starts)

    return Stream(results, weights.count * out_height)
