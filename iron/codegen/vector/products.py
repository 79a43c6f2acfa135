"""Matrix products: the loops over blocks of results, each of which is held in accumulators while it is summed."""

from collections.abc import Callable, Sequence
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from iron.codegen.vector.axes import LoopAxis
from iron.codegen.vector.blocks import AccumulatorBlock, Sizes, TileAccesses, fastest_block, largest_block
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
    PairMultiplier,
    is_contiguous,
    method_for,
)
from iron.ir.affine import Affine
from iron.ir.dtypes import INT32, DType, is_float
from iron.ir.kernel import Buffer, MatMul, Ref
from iron.ir.program import CHUNK, REGISTER, Unsupported, Value, VectorUnit


class Blocking(NamedTuple):
    """How a product is cut into the multiplier's shapes."""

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


def choose_blocking(target: VectorUnit, matmul: MatMul, buffers: Sequence[Buffer]) -> Blocking | None:
    """None if the multiplier cannot take a product as matrices."""
    if not (method := method_for(target, matmul)):
        return None
    a, b, depth, step = matmul.a, matmul.b, matmul.a.ref.shape[1], method.shape[1]
    starts = {_position_along(x.ref, axis, buffers[x.ref.buffer], step) for x, axis in ((a, 1), (b, 0))}
    if len(starts) > 1 or (before := starts.pop()) is None:
        return None if depth % step else Blocking(method, 0, 0)
    after = -(before + depth) % step
    goes_in_pairs = a.dtype.itemsize == 1 or method.multiplier is PairMultiplier  # A mask has a bit for two bytes.
    if goes_in_pairs and (before | after) % 2:
        return None
    if before and method.multiplier is BlockFloatMultiplier:  # Blocks are counted from the start of the sum.
        return None
    return Blocking(method, before, after)


def _choose_block(multiplier: Multiplier, matmul: MatMul, sizes: Sizes, is_ragged: bool) -> AccumulatorBlock:
    frame, target = multiplier.frame, multiplier.frame.target
    factors = (A, "mk"), (B, "kn")
    is_plain = all(is_contiguous(multiplier.offsets(*each)) or multiplier.is_turned(*each) for each in factors)
    if not (isinstance(multiplier, MatrixMultiplier) and is_plain):
        return largest_block(sizes, target.blocking)

    def accesses(reference: int, roles: str, dtype: DType) -> float:
        nbytes = len(set(multiplier.offsets(reference, roles))) * dtype.itemsize
        offset = frame.address(reference, frame.origin).offset
        if offset % target.alignment == Affine():
            return max(nbytes / target.alignment, 1)
        return nbytes / CHUNK + int(offset % CHUNK != Affine())

    addend = accesses(ACC, "mn", matmul.acc.dtype) if matmul.acc else 0
    left, right = accesses(A, "mk", matmul.a.dtype), accesses(B, "kn", matmul.b.dtype)
    traffic = TileAccesses(left, right, addend, accesses(DEST, "mn", matmul.dtype))
    looped = prod(target.blocking)
    streamed = looped if is_float(matmul.wide) else looped // 2  # A float result takes half an accumulator anyway.
    fills_chunks = len(multiplier.offsets(A, "mk")) * matmul.a.dtype.itemsize >= CHUNK
    if is_ragged or not fills_chunks or not is_contiguous(multiplier.offsets(DEST, "mn")):
        streamed = 0
    is_in_place = (
        matmul.acc is not None
        and matmul.gives_its_sums
        and frame.address(ACC, frame.origin) == frame.address(DEST, frame.origin)
    )
    return fastest_block(sizes, traffic, looped, streamed, is_in_place)


def write_product(frame: Frame, axes: Sequence[LoopAxis], matmul: MatMul, blocking: Blocking) -> None:
    """The axes of one step have the roles m, k and n, and those that go from step to step M, K and N."""
    method, before, after = blocking
    shape, multiplier = method.shape, method.multiplier(frame, axes, matmul, method.shape)
    builder, tile = frame.builder, multiplier.within("mn")

    def outer(role: str) -> LoopAxis:
        if len(found := multiplier.within(role)) > 1:
            raise Unsupported("a layout does not suit the multiply shape")
        return found[0] if found else LoopAxis(role, 1, (0,) * len(frame.origin))

    down, depth, across = outer("M"), outer("K"), outer("N")
    height, width, streamed, paired = _choose_block(
        multiplier, matmul, Sizes(down.size, depth.size, across.size), is_ragged=bool(before or after)
    )
    if streamed:
        passes, depth = depth.split(streamed)
    # Enough multiplies along K go into one trip for every load to keep its alignment.
    steps = CHUNK // gcd(CHUNK, *(depth.strides[n] * matmul.a.dtype.itemsize for n in (A, B)))
    # The multiplies at a ragged end are done outside the loop.
    last = depth.size - 1
    ends: dict[int, range] = {}
    for n, cut in ((0, before), (last, after)):
        if cut:
            ends[n] = range(before if n == 0 else 0, shape[1] - after if n == last else shape[1])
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

    def block(place: Place, _: Sequence[Value]) -> Sequence[Value]:
        places = [cell(place, *position) for position in cells]
        start = moved(place, depth.strides, int(before > 0))
        totals = frame.loops([inside.split(steps)[0]], start, accumulate, [multiplier.first(at) for at in places])
        for n, kept in ends.items():
            totals = multiply(moved(place, depth.strides, n), totals, kept)
        sums = [multiplier.last(*each) for each in zip(places, totals, strict=True)]
        results = [frame.evaluate_on(matmul.result, each) for each in sums]
        for n in range(0, len(cells), together):
            row = frame.term(builder.join(*(result.value for result in results[n : n + together])), matmul.dtype)
            frame.store(row, places[n], [across._replace(size=together), *tile])
        return ()

    def blocks(place: Place, _: Sequence[Value]) -> Sequence[Value]:
        for row, column in product(*map(range, paired)):
            block(cell(place, row * height, column * width), ())
        return ()

    def one_pass(place: Place, _: Sequence[Value]) -> Sequence[Value]:
        _flat_loop(frame, place, nest[0], nest[1], blocks)
        return ()

    nest = [down.split(height * paired[0])[0], across.split(width * paired[1])[0]]
    if streamed:
        frame.loops([passes], frame.origin, one_pass)
    else:
        frame.loops(nest, frame.origin, block)


def _flat_loop(
    frame: Frame,
    start: Place,
    slow: LoopAxis,
    fast: LoopAxis,
    body: Callable[[Place, Sequence[Value]], Sequence[Value]],
) -> None:
    """One loop in place of a nest of two, so that a pipeline never drains between their trips."""
    builder = frame.builder

    def trip(counter: Affine, carried: Sequence[Value]) -> Sequence[Value]:
        (row,) = carried
        column = counter - Affine.of(row.name) * fast.size
        body(moved(moved(start, slow.strides, Affine.of(row.name)), fast.strides, column), ())
        ends_row = builder.op("is_equal", INT32, 1, builder.index(column), fast.size - 1)
        return [builder.op("add", INT32, 1, row, ends_row)]

    builder.loop(slow.size * fast.size, trip, [builder.op("constant", INT32, 1, 0)])
