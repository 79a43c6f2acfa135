"""Matrix products: the loops over blocks of results, each of which is held in accumulators while it is summed."""

from collections.abc import Callable, Sequence
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from iron.codegen.vector.axes import Axis
from iron.codegen.vector.frame import Frame, Place, moved
from iron.codegen.vector.multipliers import (
    ACC,
    DEST,
    A,
    B,
    BlockFloatMultiplier,
    MatrixMultiplier,
    Method,
    Multiplier,
    is_contiguous,
    method_for,
)
from iron.ir.affine import Affine
from iron.ir.dtypes import INT32, is_float
from iron.ir.kernel import Buffer, MatMul, Ref
from iron.ir.program import CHUNK, REGISTER, Target, Unsupported, Value

_LONGEST_SIDE = 4
"""Of a block. A longer one would need more registers for its factors than a pipelined loop can spare."""
_LONGEST_STREAMED = 330
"""The most loads and multiplies of a block that are written out. They take about 3 KiB of program memory."""


class Blocking(NamedTuple):
    method: Method
    before: int
    after: int
    """How many steps along K the first and the last multiply take outside the operands. Those count as zero."""


def _position_along(ref: Ref, axis: int, buffer: Buffer, step: int) -> int | None:
    """Where in a run of `step` a window starts along an axis, if all of those runs lie in its buffer."""
    if not buffer.layout or ref.offset.terms or ref.strides[axis] not in (1, buffer.shape[-1]):
        return None
    extent = buffer.shape[-1 if ref.strides[axis] == 1 else -2]
    return None if extent % step else ref.offset.const // ref.strides[axis] % step


def choose_blocking(target: Target, matmul: MatMul, buffers: Sequence[Buffer]) -> Blocking | None:
    if not (method := method_for(target, matmul)):
        return None
    a, b, depth, step = matmul.a, matmul.b, matmul.a.ref.shape[1], method.shape[1]
    starts = {_position_along(x.ref, axis, buffers[x.ref.buffer], step) for x, axis in ((a, 1), (b, 0))}
    if len(starts) > 1 or (before := starts.pop()) is None:
        return None if depth % step else Blocking(method, 0, 0)
    after = -(before + depth) % step
    if a.dtype.itemsize == 1 and (before | after) % 2:  # Masks have a bit for each 16 bits.
        return None
    if before and method.multiplier is BlockFloatMultiplier:  # Blocks are counted from the start of the sum.
        return None
    return Blocking(method, before, after)


def _largest_divisor(size: int, most: int) -> int:
    return next(n for n in range(most, 0, -1) if size % n == 0)


def _largest_block(most: tuple[int, int], down: int, across: int) -> tuple[int, int]:
    """Its height and width in multiply shapes, which divide those of the result. The nearest to `most` is preferred."""
    cells = prod(most)
    heights = [height for height in range(1, min(cells, _LONGEST_SIDE) + 1) if down % height == 0]
    blocks = [(height, _largest_divisor(across, min(cells // height, _LONGEST_SIDE))) for height in heights]
    return max(blocks, key=lambda block: (prod(block), -abs(block[0] - most[0])))


def _streamed_block(
    target: Target, matmul: MatMul, shape: tuple[int, int, int], down: int, depth: int, across: int
) -> tuple[int, int] | None:
    """The block for a product that has no loop along K, if that is short enough.

    The innermost loop then goes from block to block, and the back end overlaps one block's stores and the next one's
    loads with multiplies. For that, a block takes only half of the accumulators.
    """
    rows, columns = target.blocking
    if not is_float(matmul.wide):  # A float result takes half an accumulator anyway.
        columns //= 2
    if not columns or shape[0] * shape[1] * matmul.a.dtype.itemsize < CHUNK:
        return None
    height, width = _largest_block((rows, columns), down, across)
    loads = (height * shape[0] + width * shape[2]) * shape[1] * matmul.a.dtype.itemsize // target.alignment
    is_full = height * width == rows * columns and down * across > height * width and min(down, across) > 1
    return (height, width) if is_full and depth * (loads + height * width) <= _LONGEST_STREAMED else None


def _can_stream(multiplier: Multiplier) -> bool:
    """Whether each tile is a plain load or store, with at most one shuffle."""
    factors = ((A, "mk"), (B, "kn"))
    return (
        isinstance(multiplier, MatrixMultiplier)
        and is_contiguous(multiplier.offsets(DEST, "mn"))
        and all(is_contiguous(multiplier.offsets(*each)) or multiplier.is_turned(*each) for each in factors)
    )


def write_product(frame: Frame, axes: Sequence[Axis], matmul: MatMul, blocking: Blocking) -> None:
    """The axes of one step have the roles m, k and n, and those that go from step to step M, K and N."""
    method, before, after = blocking
    shape, multiplier = method.shape, method.multiplier(frame, axes, matmul, method.shape)
    builder, wide, lanes, tile = frame.builder, matmul.wide, shape[0] * shape[2], multiplier.within("mn")

    def outer(role: str) -> Axis:
        if len(found := multiplier.within(role)) > 1:
            raise Unsupported("a layout does not suit the multiply shape")
        return found[0] if found else Axis(role, 1, (0,) * len(frame.origin))

    down, depth, across = outer("M"), outer("K"), outer("N")
    streamed = None
    if _can_stream(multiplier) and not (before or after):
        streamed = _streamed_block(frame.target, matmul, shape, down.size, depth.size, across.size)
    height, width = streamed or _largest_block(frame.target.blocking, down.size, across.size)
    # Enough multiplies along K go into one trip for every load to keep its alignment.
    steps = CHUNK // gcd(CHUNK, *(depth.strides[n] * matmul.a.dtype.itemsize for n in (A, B)))
    # The multiplies at a ragged end are done outside the loop.
    last = depth.size - 1
    ends = {
        n: range(before * (n == 0), shape[1] - after * (n == last)) for n, cut in ((0, before), (last, after)) if cut
    }
    inside = depth._replace(size=depth.size - len(ends))
    steps = inside.size if streamed else gcd(min(steps, 4), inside.size)
    # Neighbours make longer rows for a destination that is not stored in blocks.
    has_long_rows = is_contiguous(multiplier.offsets(DEST, "mn")) or shape[2] * matmul.dtype.itemsize >= REGISTER
    together = 1 if has_long_rows else gcd(width, 4)
    cells = list(product(range(height), range(width)))

    def cell(place: Place, row: int, column: int) -> Place:
        return moved(moved(place, down.strides, row), across.strides, column)

    def multiply(at: Place, totals: Sequence[Value], kept: range) -> Sequence[Value]:
        rows, columns = [cell(at, row, 0) for row in range(height)], [cell(at, 0, column) for column in range(width)]
        return multiplier.step(rows, columns, totals, kept)

    def accumulate(place: Place, totals: Sequence[Value]) -> Sequence[Value]:
        for step in range(steps):
            totals = multiply(moved(place, depth.strides, step), totals, range(shape[1]))
        return totals

    def first(place: Place) -> Value:
        if not matmul.acc:
            return builder.splat(0, wide, lanes)
        value: Value = frame.load(ACC, place, tile, lanes).astype(wide).value
        return value

    def block(place: Place, _: Sequence[Value]) -> Sequence[Value]:
        places = [cell(place, *position) for position in cells]
        start = moved(place, depth.strides, int(before > 0))
        totals = frame.loops([inside.split(steps)[0]], start, accumulate, [first(at) for at in places])
        for n, kept in ends.items():
            totals = multiply(moved(place, depth.strides, n), totals, kept)
        results = [frame.term(total, wide).astype(matmul.dtype) for total in totals]
        for n in range(0, len(cells), together):
            row = frame.term(builder.join(*(result.value for result in results[n : n + together])), matmul.dtype)
            frame.store(row, places[n], [across._replace(size=together), *tile])
        return ()

    nest = [down.split(height)[0], across.split(width)[0]]
    if streamed:
        _flat_loop(frame, nest[0], nest[1], block)
    else:
        frame.loops(nest, frame.origin, block)


def _flat_loop(frame: Frame, slow: Axis, fast: Axis, body: Callable[[Place, Sequence[Value]], object]) -> None:
    """One loop in place of a nest of two, so that a pipeline never drains between their trips."""
    builder = frame.builder

    def trip(counter: Affine, carried: Sequence[Value]) -> Sequence[Value]:
        (row,) = carried
        column = counter - Affine.of(row.name) * fast.size
        body(moved(moved(frame.origin, slow.strides, Affine.of(row.name)), fast.strides, column), ())
        ends_row = builder.op("is_equal", INT32, 1, builder.index(column), fast.size - 1)
        return [builder.op("add", INT32, 1, row, ends_row)]

    builder.loop(slow.size * fast.size, trip, [builder.op("constant", INT32, 1, 0)])
