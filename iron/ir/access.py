"""How one end of a link walks the link's buffer: which elements it moves, in which order, and with what padding.

A stride of 0 moves the same elements again. Everything that a link does is said this way: a split gives each output
a box of the buffer, a transpose permutes the axes, and a repeat is an outermost axis of stride 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from msgspec import Struct

from iron.ir import pattern
from iron.ir.layout import Tiled


class Axis(NamedTuple):
    """One dimension of a walk over a buffer."""

    size: int
    stride: int
    before: int = 0
    """Steps of padding that are sent before the first real one."""
    after: int = 0

    @property
    def padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def steps(self) -> int:
        return self.before + self.size + self.after


class Access(Struct, frozen=True):
    """In the graph it counts elements. `in_words` gives the one that a DMA follows."""

    offset: int
    axes: tuple[Axis, ...]
    """Outermost first, and as few as can be."""

    @staticmethod
    def of(offset: int, axes: Iterable[Axis]) -> Access:
        """Neighbouring axes that are one run are merged, and axes of one step dropped."""
        merged: list[Axis] = []
        for axis in axes:
            if axis.steps == 1:
                continue
            if merged and not (axis.padded or merged[-1].padded) and merged[-1].stride == axis.size * axis.stride:
                axis = Axis(merged.pop().size * axis.size, axis.stride)
            merged.append(axis)
        return Access(offset, tuple(merged))

    @staticmethod
    def whole(size: int) -> Access:
        """A buffer from its start to its end."""
        return Access.of(0, [Axis(size, 1)])

    @staticmethod
    def boxes(shapes: Sequence[Sequence[int]], axis: int) -> list[Access]:
        """The place of each of some arrays in their concatenation along an axis."""
        strides = pattern.row_major(concatenated(shapes, axis))
        boxes, start = [], 0
        for shape in shapes:
            boxes.append(Access.of(start * strides[axis], map(Axis, shape, strides)))
            start += shape[axis]
        return boxes

    @property
    def length(self) -> int:
        """What passes over the stream, padding included."""
        return prod(axis.steps for axis in self.axes)

    @property
    def padded(self) -> bool:
        return any(axis.padded for axis in self.axes)

    @property
    def dims(self) -> pattern.Dims:
        """Without the padding."""
        return tuple((axis.size, axis.stride) for axis in self.axes)

    @property
    def stop(self) -> int:
        """One past the highest address."""
        return self.offset + pattern.extent(self.dims)[1] + 1

    def repeated(self, times: int) -> Access:
        """The same walk, so many times over."""
        return Access.of(self.offset, [Axis(times, 0), *self.axes])

    def without_repeat(self) -> tuple[int, Access]:
        """How often the outermost axis repeats the rest, and that rest."""
        if self.axes and self.axes[0].stride == 0 and not self.axes[0].padded:
            return self.axes[0].size, Access(self.offset, self.axes[1:])
        return 1, self

    def in_words(self, per_word: int) -> Access | None:
        """The same walk over words of `per_word` elements. None if it would split a word."""
        if per_word == 1:
            return self
        if not self.axes or self.axes[-1].stride != 1:
            return None
        *outer, (size, _, before, after) = self.axes
        if any(amount % per_word for amount in (self.offset, size, before, after, *(axis.stride for axis in outer))):
            return None
        axes = [axis._replace(stride=axis.stride // per_word) for axis in outer]
        axes.append(Axis(size // per_word, 1, before // per_word, after // per_word))
        return Access.of(self.offset // per_word, axes)

    def tiled(self, layout: Tiled, width: int) -> Access | None:
        """Take what passes as rows of `width` elements, and send those in blocks. None if no strides do that."""
        if self.padded:
            return None
        rest, groups = list(self.axes), []
        for length in (layout.cols, width // layout.cols, layout.rows):
            if (group := _take_inner(rest, length)) is None:
                return None
            groups.append(group)
        in_row, across, down = groups
        return Access.of(self.offset, [*rest, *across, *down, *in_row])


def _take_inner(axes: list[Axis], length: int) -> list[Axis] | None:
    """Remove the innermost `length` steps from some axes, cutting one in two if need be, and return them."""
    taken: list[Axis] = []
    while length > 1:
        size, stride = axes.pop()[:2]
        if size % length == 0:
            axes.append(Axis(size // length, stride * length))
            size = length
        elif length % size:
            return None
        taken.insert(0, Axis(size, stride))
        length //= size
    return taken


def concatenated(shapes: Sequence[Sequence[int]], axis: int) -> tuple[int, ...]:
    """The shape of some arrays, joined along an axis."""
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
