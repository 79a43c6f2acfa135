"""The products that the multiplier can make, by the mode bits of its configuration word."""

from typing import NamedTuple

import numpy as np

from iron.ir.dtypes import Array


class Shape(NamedTuple):
    """Lane j of the result is the sum over k of `a[left[k, j]] * b[right[k, j]]`. The factors' widths are in bits."""

    left_bits: int
    right_bits: int
    left: Array
    right: Array
    negated_by: Array | None = None
    """For each term, the bit of the word's mask that negates it. None where the mask is not modelled."""


def matrix(left_bits: int, right_bits: int, rows: int, inner: int, columns: int, channels: int = 1) -> Shape:
    """All three matrices are in row-major order. With several channels, those of an element are adjacent."""
    k, row, column, channel = np.indices((inner, rows, columns, channels)).reshape(4, inner, -1)
    left, right = row * inner + k, k * columns + column
    return Shape(left_bits, right_bits, left * channels + channel, right * channels + channel)


def lanewise(left_bits: int, right_bits: int, lanes: int, terms: int = 1) -> Shape:
    """The shape of a product lane by lane, in which each result sums so many terms."""
    index = np.arange(terms * lanes).reshape(terms, lanes)
    return Shape(left_bits, right_bits, index, index)


def complex_lanewise(left_bits: int, right_bits: int, lanes: int, terms: int = 1) -> Shape:
    """A real part lies before its imaginary part. The mask gives the signs, which for a plain product are 0x0A."""
    term, left_part, lane, result_part = np.indices((terms, 2, lanes, 2)).reshape(4, 2 * terms, -1)
    real = 2 * (term * lanes + lane)
    negated_by = 4 * result_part + 2 * term + left_part
    return Shape(left_bits, right_bits, real + left_part, real + (left_part ^ result_part), negated_by)


def convolution(left_bits: int, right_bits: int, outputs: int, taps: int, channels: int = 1) -> Shape:
    """Each channel has its own filter, and the channels of a sample are adjacent."""
    tap, output, channel = np.indices((taps, outputs, channels)).reshape(3, taps, -1)
    return Shape(left_bits, right_bits, (output + tap) * channels + channel, tap * channels + channel)


ACC32, ACC64, FLOAT = range(3)

SHAPES: dict[str, dict[tuple[int, int, int], Shape]] = {
    "aie2": {
        (ACC32, 0, 0): matrix(8, 4, 4, 16, 8),
        (ACC32, 1, 0): matrix(8, 8, 4, 8, 8),
        (ACC32, 1, 1): lanewise(8, 8, 32, terms=2),
        (ACC32, 1, 2): convolution(8, 8, 4, 4, channels=8),
        (ACC32, 1, 3): convolution(8, 8, 8, 8, channels=4),
        (ACC32, 1, 4): convolution(8, 8, 32, 8),
        (ACC32, 2, 0): matrix(16, 8, 4, 4, 8),
        (ACC32, 2, 1): matrix(16, 8, 4, 4, 4, channels=2),
        (ACC32, 3, 0): matrix(16, 16, 4, 2, 8),
        (ACC32, 3, 1): lanewise(16, 16, 32),
        (ACC64, 0, 0): matrix(32, 16, 4, 2, 4),
        (ACC64, 0, 1): complex_lanewise(32, 16, 8),
        (ACC64, 2, 0): matrix(16, 8, 2, 8, 8),
        (ACC64, 2, 1): matrix(16, 8, 4, 8, 4),
        (ACC64, 3, 0): matrix(16, 16, 2, 4, 8),
        (ACC64, 3, 1): matrix(16, 16, 4, 4, 4),
        (ACC64, 3, 2): lanewise(16, 16, 16, terms=2),
        (ACC64, 3, 3): convolution(16, 16, 16, 4),
        (ACC64, 3, 4): complex_lanewise(16, 16, 8, terms=2),
        (FLOAT, 3, 0): matrix(16, 16, 4, 8, 4),
        (FLOAT, 3, 1): lanewise(16, 16, 16, terms=2),
    },
    "aie2p": {
        (ACC32, 1, 0): matrix(8, 8, 8, 8, 8),
        (ACC32, 1, 1): lanewise(8, 8, 64, terms=2),
        (ACC32, 1, 2): convolution(8, 8, 8, 8, channels=8),
        (ACC32, 2, 0): matrix(16, 8, 8, 4, 8),
        (ACC32, 3, 0): matrix(16, 16, 8, 2, 8),
        (ACC32, 3, 1): lanewise(16, 16, 64),
        (ACC64, 0, 0): matrix(32, 16, 4, 2, 8),
        (ACC64, 2, 0): matrix(16, 8, 4, 8, 8),
        (ACC64, 3, 0): matrix(16, 16, 4, 4, 8),
        (ACC64, 3, 1): convolution(16, 16, 4, 4, channels=8),
        (ACC64, 3, 2): lanewise(16, 16, 32, terms=2),
        (ACC64, 3, 3): convolution(16, 16, 32, 4),
        (FLOAT, 3, 1): lanewise(16, 16, 64),
        # aie_api has these shapes. Their numbers are those of the like shapes in the generations before and after.
        (ACC32, 0, 0): matrix(8, 4, 4, 16, 16),
        (ACC32, 1, 4): convolution(8, 8, 64, 8),
        (ACC64, 0, 1): complex_lanewise(32, 16, 16),
        (ACC64, 3, 4): complex_lanewise(16, 16, 16, terms=2),
    },
}
"""For each architecture, by the fields that Peano's headers call amode, bmode and variant."""
