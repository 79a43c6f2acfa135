"""Sizes: checking them, and covering an axis with tiles that need not divide it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

import iron
from iron import Design, DesignError, Index

WORD = 4
"""Bytes in the unit that a DMA moves."""
SHORTEST_RUN = 256
"""A run of fewer bytes than this in host memory takes about as long as one of this many."""
BLOCK = 8
"""Every shape of the hardware multiply divides 8 x 8 x 8."""
DType = type[np.generic]


def itemsize(dtype: DType) -> int:
    """The bytes of one element."""
    return np.dtype(dtype).itemsize


def per_word(*dtypes: DType) -> int:
    """The fewest elements that are whole words in each of the types."""
    return max(WORD // itemsize(dtype) for dtype in dtypes)


def wide(dtype: DType) -> DType:
    """The type in which sums of products are kept."""
    return np.float32 if dtype in (iron.bfloat16, np.float32) else np.int32


def refusal(message: str, hint: str | None = None) -> DesignError:
    """An error at the line that called into the library, whether or not a design is open."""
    return Design("library").error(message, hint)


def require_words(what: str, length: int, dtype: DType) -> None:
    """Refuse a length that is not whole words."""
    if length % (unit := per_word(dtype)):
        raise Design.current().error(
            f"{what} is {length * itemsize(dtype)} bytes, but a DMA moves whole {WORD}-byte words",
            f"pad its {length} elements to {rounded_up(length, unit)}",
        )


def require_axes(what: str, shape: tuple[int, ...], *axes: str) -> None:
    """Refuse a shape that does not have as many axes as are named."""
    if len(shape) != len(axes):
        raise Design.current().error(f"{what} must have the axes ({', '.join(axes)}), not shape {shape}")


def require_counts(**counts: int) -> None:
    """Refuse any that is not a whole number of at least 1."""
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise refusal(f"{name} must be a whole number of at least 1, not {count!r}")


class Cover(NamedTuple):
    """An axis taken in steps, each of `lanes` tiles side by side.

    A last step that would stick out moves back instead, and so does some of the work again. If it is the only one,
    its last lane is cut short.
    """

    size: int
    tile: int
    lanes: int = 1

    @staticmethod
    def spread(size: int, tile: int, most: int) -> "Cover":
        """The fewest steps on up to `most` lanes, and then the fewest lanes."""
        steps = Cover(size, tile, most).steps
        return Cover(size, tile, divided_up(size, tile * steps))

    @property
    def step(self) -> int:
        return self.tile * self.lanes

    @property
    def steps(self) -> int:
        return divided_up(self.size, self.step)

    @property
    def tiles(self) -> int:
        return self.steps * self.lanes

    @property
    def overlap(self) -> int:
        """By how many elements the steps are longer than the axis."""
        return -self.size % self.step

    @property
    def spans(self) -> list[tuple[int, int, int]]:
        """Where the steps start, as arguments of `range`: the whole ones, and then any that moved back."""
        last = max(0, self.size - self.step)
        whole = (0, last + 1, self.step)
        return [whole, (last, last + 1, self.step)] if last % self.step else [whole]

    @property
    def parts(self) -> list[tuple[int, int]]:
        """The axis as (how many, how long): whole steps, and then what is left."""
        whole, left = divmod(self.size, self.step)
        return [(count, length) for count, length in ((whole, self.step), (1, left)) if count and length]

    @property
    def widths(self) -> list[int]:
        """How many elements each lane has in a step."""
        return [min(self.tile, self.size - lane * self.tile) for lane in range(self.lanes)]

    def runs(self, first: int, stop: int) -> list[slice]:
        """The elements of some tiles, where each tile that would stick out moves back by itself."""
        whole = min(stop, self.size // self.tile)
        runs = [slice(first * self.tile, whole * self.tile)] if whole > first else []
        return runs + [slice(self.size - self.tile, self.size) for _ in range(max(first, whole), stop)]

    def in_units_of(self, unit: int) -> "Cover":
        """The same cover, counted in groups of so many elements."""
        return Cover(self.size // unit, self.tile // unit, self.lanes)

    def lane(self, start: iron.Index | int, lane: int = 0) -> slice:
        """A lane's part of the step that begins at `start`."""
        first = start + lane * self.tile
        return slice(first, first + self.widths[lane])

    def read(self, start: iron.Index | int, lane: int = 0) -> slice:
        """The whole tile that ends where that part does."""
        stop = self.lane(start, lane).stop
        return slice(stop - self.tile, stop)


def deal(size: int, block: int, lanes: int) -> list[list[slice]]:
    """An axis as runs of whole blocks, for each lane that gets any. A last block that would stick out moves back."""
    blocks = divided_up(size, block)
    lanes = min(lanes, blocks)
    edges = [min(blocks * lane // lanes, size // block) * block for lane in range(lanes + 1)]
    runs = [[slice(start, stop)] if stop > start else [] for start, stop in pairwise(edges)]
    if size % block:
        runs[-1].append(slice(size - block, size))
    return runs


def largest_divisor(size: int, most: int, unit: int = 1) -> int:
    """The largest multiple of `unit` that divides `size` and is at most `most`; failing that, `size`."""
    divisors = [part for part in range(unit, min(size, max(most, unit)) + 1, unit) if size % part == 0]
    return divisors[-1] if divisors else size


def output_length(padded: int, kernel: int, stride: int) -> int:
    """How many windows fit along one side of a padded image."""
    require_counts(kernel=kernel, stride=stride)
    if (least := padded.bounds[0] if isinstance(padded, Index) else padded) < kernel:
        raise refusal(f"a kernel of {kernel} is larger than the padded image's {least}")
    return (padded - kernel) // stride + 1


def divided_up(size: int, unit: int) -> int:
    """How many units it takes to cover a size."""
    return -(-size // unit)


def rounded_up(size: int, unit: int) -> int:
    """The least multiple of `unit` that is at least `size`."""
    return size + -size % unit


def divisors(size: int, unit: int = 1) -> list[int]:
    """Those that are multiples of `unit`, and `size` itself."""
    return [part for part in range(unit, size // 2 + 1, unit) if size % part == 0] + [size]
