"""The loops of a statement, cut and merged until every reference steps evenly through its storage."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from iron.ir.affine import Affine
from iron.ir.kernel import Buffer, Ref
from iron.ir.pattern import addresses
from iron.ir.program import Unsupported

_LONG_LOOP = 4
_ALIGNED_ROWS = 32


class LoopAxis(NamedTuple):
    """One loop over a statement's elements, with the stride that each reference takes along it."""

    role: str
    size: int
    strides: tuple[int, ...]
    """Of each reference, in elements."""

    def split(self, inner: int) -> tuple["LoopAxis", "LoopAxis"]:
        outer = LoopAxis(self.role, self.size // inner, tuple(stride * inner for stride in self.strides))
        return outer, self._replace(size=inner)


def _cut_all(axes: Sequence[LoopAxis], buffers: Sequence[Buffer]) -> list[LoopAxis]:
    axes = [axis for axis in axes if axis.size > 1]
    for n, boundary in _jumps(buffers):
        axes = [part for axis in axes for part in _cut(axis, axis.strides[n], boundary)]
    return axes


def _jumps(buffers: Sequence[Buffer]) -> list[tuple[int, int]]:
    return [(n, boundary) for n, buffer in enumerate(buffers) if buffer.layout for boundary in _boundaries(buffer)]


def whole_blocks_first(
    axes: Sequence[LoopAxis], buffers: Sequence[Buffer], role: str
) -> list[tuple[list[LoopAxis], tuple[int, ...]]]:
    """(axes, start) of the loops, in two pieces if an axis with that role ends inside a block of a tiled buffer."""
    axes, origin = _cut_all(axes, buffers), (0,) * len(buffers)
    for (n, boundary), (at, axis) in product(_jumps(buffers), enumerate(axes)):
        inner = _steps(axis.strides[n], boundary)
        if axis.role == role and axis.size > inner and (rest := axis.size % inner):
            whole, last = ([*axes[:at], axis._replace(size=size), *axes[at + 1 :]] for size in (axis.size - rest, rest))
            return [(whole, origin), (last, tuple(stride * (axis.size - rest) for stride in axis.strides))]
    return [(axes, origin)]


def in_storage_order(
    axes: Sequence[LoopAxis], buffers: Sequence[Buffer], offsets: Sequence[Affine], trips: Mapping[str, int]
) -> tuple[list[LoopAxis], list[Affine]]:
    """Strides and offsets that count stored positions. `trips` bounds the loop variables that have a bound."""
    axes, offsets = _cut_all(axes, buffers), list(offsets)
    for n, buffer in ((n, buffer) for n, buffer in enumerate(buffers) if buffer.layout):
        *boundaries, period = _boundaries(buffer)
        unit = period
        if period < buffer.size:
            boundaries.append(period)
        else:
            # The blocks are as high as the buffer, so a row matters only for its alignment.
            period, unit = _ALIGNED_ROWS * boundaries[1], _ALIGNED_ROWS * boundaries[0]
        starts = _residues(offsets[n], period, trips)
        for boundary in boundaries:
            reach = sum((axis.size - 1) * (axis.strides[n] % boundary) for axis in axes)
            if (starts % boundary).max() + reach >= boundary:
                raise Unsupported("a window straddles the blocks of a tiled buffer")
        axes = [a._replace(strides=(*a.strides[:n], _stored(buffer, a.strides[n]), *a.strides[n + 1 :])) for a in axes]
        # Saying what the offset is a multiple of lets accesses stay aligned.
        places = _stored(buffer, starts)
        unit = gcd(unit, *(places - places[0]).tolist())
        offsets[n] = _stored(buffer, offsets[n]) // unit * unit + int(places[0]) % unit
    return axes, offsets


def stays_in_blocks(ref: Ref, buffer: Buffer, run: int) -> bool:
    """Whether `run` elements from each one of a reference on are sure to be stored side by side."""
    if not buffer.layout:
        return True
    steps = [*(stride for size, stride in ref.dims if size > 1), *(factor for _, factor in ref.offset.terms)]
    return gcd(buffer.layout.cols, ref.offset.const, *steps) >= run


def _boundaries(buffer: Buffer) -> tuple[int, int, int]:
    """The row-major distances after which the stored position jumps."""
    assert buffer.layout
    return buffer.layout.cols, buffer.shape[-1], buffer.layout.rows * buffer.shape[-1]


def _stored(buffer: Buffer, position: Any) -> Any:
    assert buffer.layout
    total = position * 0
    (_, band), *digits = buffer.layout.logical_order(buffer.shape)
    if buffer.layout.rows * buffer.shape[-1] == buffer.size:
        row, column, cols = position // buffer.shape[-1], position % buffer.shape[-1], buffer.layout.cols
        return (column // cols * buffer.layout.rows + row) * cols + column % cols
    for size, stride in reversed(digits):
        total, position = total + position % size * stride, position // size
    return total + position * band


def _steps(stride: int, boundary: int) -> int:
    return boundary // stride if stride > 0 and boundary % stride == 0 else 1


def _cut(axis: LoopAxis, stride: int, boundary: int) -> Sequence[LoopAxis]:
    inner = _steps(stride, boundary)
    return axis.split(inner) if 1 < inner < axis.size and axis.size % inner == 0 else [axis]


def _residues(offset: Affine, modulus: int, trips: Mapping[str, int]) -> Any:
    """Every value that the offset may have."""
    values = {offset.const % modulus}
    for term, coefficient in offset.terms:
        count = min(trips.get(str(term), modulus), modulus // gcd(modulus, coefficient))
        values = {(value + coefficient * trip) % modulus for value in values for trip in range(max(count, 1))}
    return np.array(sorted(values))


def merged(axes: Sequence[LoopAxis], by: int) -> list[LoopAxis]:
    """As few axes as can be, in the storage order of one reference."""
    result: list[LoopAxis] = []
    for axis in sorted(axes, key=lambda axis: -abs(axis.strides[by]) if axis.strides[by] else -(1 << 32)):
        if result and result[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            axis = axis._replace(size=axis.size * result.pop().size)
        result.append(axis)
    return result


def pattern(axes: Sequence[LoopAxis], reference: int) -> list[int]:
    """Where each point of some axes lies."""
    offsets: list[int] = addresses(tuple((axis.size, axis.strides[reference]) for axis in axes)).tolist()
    return offsets


class Sweep(NamedTuple):
    """Loops, the axes that fill a vector inside them, and how far along an axis they start."""

    loop: LoopAxis | None
    lanes: tuple[LoopAxis, ...]
    start: tuple[int, ...] | None


def sweeps(axes: Sequence[LoopAxis], lanes: int, lead: int = 0) -> tuple[list[LoopAxis], list[Sweep]]:
    """The outer loops, and inside them a loop over whole vectors and then a tail.

    On a long axis, `lead` elements are done first so that the loop's stores are aligned.
    """
    if lead and axes[-1].size >= _LONG_LOOP * lanes:
        *rest, last = axes
        head = Sweep(None, (last._replace(size=lead),), None)
        return rest, [head, *strips(last, lead, lanes, ())]
    outer, inner, width = list(axes), tuple[LoopAxis, ...](), 1
    while outer and width * outer[-1].size <= lanes:
        inner = (outer.pop(), *inner)
        width *= inner[0].size
    if not outer or 2 * width > lanes:
        return outer, [Sweep(None, inner, None)]
    return outer[:-1], list(strips(outer[-1], 0, lanes // width, inner))


def strips(axis: LoopAxis, first: int, step: int, inner: tuple[LoopAxis, ...]) -> Iterator[Sweep]:
    """An axis from `first` on as a loop over strips of `step` elements, and then whatever is left."""
    loop, within = axis._replace(size=axis.size - first).split(step)
    yield Sweep(loop, (within, *inner), tuple(stride * first for stride in axis.strides))
    if tail := (axis.size - first) % step:
        start = tuple(stride * (axis.size - tail) for stride in axis.strides)
        yield Sweep(None, (axis._replace(size=tail), *inner), start)
