"""Choosing the block of results that a matrix product holds in accumulators, from an estimate of its cycles.

A block is summed in one of two ways. With a loop along K it can take nearly all the accumulators, but nothing is
multiplied while they are loaded and stored. A streamed block has K written out, and takes only half of them. The
innermost loop then goes from block to block, and one block's stores and the next one's loads overlap with multiplies.
"""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from iron.ir.whole_numbers import divisors

_LONGEST_SIDE = 4
"""Of a block. A longer one would need more registers for its factors than a pipelined loop can spare."""
_LONGEST_STREAMED = 330
"""The most loads and multiplies that are written out. They take about 3 KiB of program memory."""
_MOST_SHARED = 8
"""Registers of one factor that can wait for a second block."""
_LATENCY = 14
"""The cycles for a pipeline to fill and to drain."""
_PASS = 50
"""The same for a whole streamed loop, with its set-up."""
_LOAD_SLOTS = 1.8
"""There are two, but a schedule that fills both in every cycle is seldom found."""


class Sizes(NamedTuple):
    """Of a product, in steps of its multiplier."""

    down: int
    depth: int
    across: int


class TileAccesses(NamedTuple):
    """The accesses to memory for one tile of each."""

    left: float
    right: float
    addend: float
    result: float


class AccumulatorBlock(NamedTuple):
    """The multiply shapes of a product's result that are summed in accumulators at one time."""

    height: int
    width: int
    streamed_depth: int = 0
    """The steps along K that are written out, or 0 for a loop along K."""
    together: tuple[int, int] = (1, 1)
    """How many streamed blocks, down and across, go in one trip. They share the loads of a factor."""


def largest_block(sizes: Sizes, most: tuple[int, int]) -> AccumulatorBlock:
    """For a loop along K. The nearest to `most` is preferred."""
    blocks = (AccumulatorBlock(*sides) for sides in _sides(sizes, prod(most)))
    return max(blocks, key=lambda block: (block.height * block.width, -abs(block.height - most[0])))


def fastest_block(
    sizes: Sizes, traffic: TileAccesses, looped: int, streamed: int, is_in_place: bool
) -> AccumulatorBlock:
    """With at most so many accumulators in a block of each kind. A sum `is_in_place` if K may be done in passes."""
    blocks = [AccumulatorBlock(*sides) for sides in _sides(sizes, looped)]
    depths = divisors(sizes.depth) if is_in_place else [sizes.depth]
    for sides, depth, together in product(_sides(sizes, streamed), depths, [(1, 1), (2, 1), (1, 2)]):
        if _can_stream(block := AccumulatorBlock(*sides, depth, together), sizes, traffic):
            blocks.append(block)

    def cost(block: AccumulatorBlock) -> tuple[float, ...]:
        """Of equals, a single row is best, since its results lie one after another; and then the tallest."""
        loads = traffic.left / block.width + traffic.right / block.height
        return _cycles(block, sizes, traffic), prod(block.together), loads, block.height > 1, -block.height

    return min(blocks, key=cost)


def _sides(sizes: Sizes, cells: int) -> Iterator[tuple[int, int]]:
    for height, width in product(divisors(sizes.down, _LONGEST_SIDE), divisors(sizes.across, _LONGEST_SIDE)):
        if height * width <= cells:
            yield height, width


def _can_stream(block: AccumulatorBlock, sizes: Sizes, traffic: TileAccesses) -> bool:
    (down, across), depth = block.together, block.streamed_depth
    height, width = block.height * down, block.width * across
    shared = 0
    if down > 1:
        shared = block.width
    elif across > 1:
        shared = block.height
    return (
        block.height * block.width > 1
        and sizes.down % height == sizes.across % width == 0
        and sizes.down * sizes.across > height * width
        and min(sizes.down, sizes.across) > 1
        and depth * shared <= _MOST_SHARED
        and depth * (height * traffic.left + width * traffic.right + height * width) <= _LONGEST_STREAMED
    )


def _cycles(block: AccumulatorBlock, sizes: Sizes, traffic: TileAccesses) -> float:
    """Of the whole product. A buffer can be accessed once in a cycle."""
    height, width = block.height * block.together[0], block.width * block.together[1]
    cells, depth = height * width, block.streamed_depth or sizes.depth
    left, right = depth * height * traffic.left, depth * width * traffic.right
    sums, trips = cells * (traffic.addend + traffic.result), sizes.down * sizes.across // cells
    if not block.streamed_depth:
        return trips * (max(depth * cells, left, right, (left + right) / 2) + sums + _LATENCY)
    interval = max(depth * cells, left, right, sums, (left + right + cells * traffic.addend) / _LOAD_SLOTS)
    return sizes.depth // depth * (trips * interval + _PASS)
