"""Two-dimensional convolution, on images stored (height, width, channels)."""

from contextlib import nullcontext
from typing import TypeVar, cast

import numpy as np

import iron
from iron import Design, ObjectFifo, Tensor, core
from iron.library.epilogue import Activation, check_bias
from iron.library.sizes import (
    deal,
    itemsize,
    largest_divisor,
    per_word,
    require_axes,
    require_counts,
    require_words,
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
    if inputs != channels or uneven:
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


def output_length(padded: int, kernel: int, stride: int) -> int:
    require_counts(stride=stride)
    if padded < kernel:
        raise Design.current().error(f"a kernel of {kernel} is larger than the padded image's {padded}")
    return (padded - kernel) // stride + 1


def convolve_on_array(
    x: Tensor, w: Tensor, y: Tensor, bias: Tensor | None, activation: Activation | None, stride: int, padding: int
) -> None:
    """Columns take bands of rows. The cores of a column take groups of output channels, in as many passes as needed."""
    design, (height, width, channels), (kh, kw, _, outputs) = Design.current(), x.shape, w.shape
    out_height, out_width = y.shape[:2]
    require_words("each row of the image", width * channels, x.dtype)
    require_words("each row of the result", out_width * outputs, y.dtype)
    check_bias(bias, outputs, x.dtype)
    fixed = (kh * (width + 2 * padding) + 2 * width) * channels * itemsize(x.dtype) + 4 * _SUM_BYTES
    each = kh * kw * channels * itemsize(w.dtype) + 2 * out_width * itemsize(y.dtype) + 8
    unit = per_word(w.dtype, y.dtype, *([] if bias is None else [bias.dtype]))
    group = largest_divisor(outputs, min((design.core_memory - fixed) // each, max(8, outputs // design.rows)), unit)
    cores = largest_divisor(outputs // group, design.rows)
    passes = outputs // (group * cores)
    require_words("each group of weights", kh * kw * channels * group, w.dtype)

    def by_core(tensor: Tensor, shape: S) -> list[Stream[np.generic, S]]:
        grouped = tensor.reshape(-1, passes, cores, group).transpose(2, 1, 0, 3)
        if cores <= design.columns:
            return [Stream.load(own, shape, depth=1) for own in grouped]
        # The image takes one channel from the host in each column, which leaves too few for a stream to each core.
        stacked = cast(S, (cores * shape[0], *shape[1:]))
        return Stream.load(grouped.transpose(1, 0, 2, 3), stacked, depth=1).split(cores, depth=1)

    weights = by_core(w, (kh, kw, channels, group))
    biases = [None] * cores if bias is None else by_core(bias, (group,))
    for (band,) in deal(out_height, 1, design.columns):
        first, end = band.start * stride - padding, (band.stop - 1) * stride + kh - padding
        view = x[max(first, 0) : min(end, height)]
        rows = Stream.load(view.broadcast_to((passes, *view.shape)), (width, channels))
        margins = max(-first, 0), max(end - height, 0), padding
        parts = [
            convolve(rows, *own, out_dtype=y.dtype, activation=activation, stride=stride, padding=margins)
            for own in zip(weights, biases, strict=True)
        ]
        Stream.join(parts).store(y[band].reshape(-1, out_width, passes, cores, group).transpose(2, 0, 3, 1, 4))
