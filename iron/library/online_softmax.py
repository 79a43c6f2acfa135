"""A softmax whose scores come a block at a time, with the weighted sums of values that go with it.

Scores are in units of log 2, and each query's peak is a whole number. So a weight is little more than the bits of its
score in fixed point, and a higher peak lowers only the exponents of the sums so far.
"""

import math

import numpy as np

import iron
from iron import Tile, bfloat16
from iron.library import kernels
from iron.library.sizes import DType

HIDDEN = -4e6
"""The score of a key that a query does not see."""
_TO_WHOLE, _TO_FIXED = np.float32(1.5 * 2**23), np.float32(1.5 * 2**16)
"""Adding one leaves a float32 in its low bits: as a whole number, or with the 7 places of a bfloat16's fraction."""
_ONE = int(np.array(1, bfloat16).view(np.int16))
_EXPONENT, _PLACES = 0x7F800000, 23
"""The bits of a float32's exponent, and how many follow them."""


def in_score_units(queries: Tile, size: int) -> Tile:
    """Queries whose products with the keys are the scores."""
    factor = math.log2(math.e) / math.sqrt(size)
    high = float(bfloat16(factor))
    return queries.astype(np.float32) * high + queries.astype(np.float32) * float(bfloat16(factor - high))


class OnlineSoftmax:
    """In a core. `scores` are (keys, queries), and `sums` (size, queries) start as zeros.

    `block` is that in which products store the `weights`. What belongs to each query is kept in so many equal rows,
    stored alike, so that it meets the other tiles lane by lane.
    """

    def __init__(self, scores: Tile, weights: Tile, sums: Tile, block: tuple[int, int] | None = None) -> None:
        self.shape, self.layout = (block[0] if block else 1, scores.shape[1]), block and iron.tiled(*block)
        self.scores, self.weights, self.sums = (each.reshape(-1, *self.shape) for each in (scores, weights, sums))
        self.peak = self._for_queries(np.int32, int((_TO_WHOLE + np.float32(HIDDEN)).view(np.int32)))
        """As the bits of its sum with `_TO_WHOLE`."""
        self.totals = self._for_queries(np.float32, 0)
        """Each row has the sum of some of the weights."""

    def _for_queries(self, dtype: DType, values: Tile | int) -> Tile:
        return iron.local(self.shape, dtype, values, layout=self.layout)

    def take_scores(self) -> None:
        """Set the weights from the scores. The caller then adds their products with the values to the sums."""
        higher = self._for_queries(np.int32, (self.scores + _TO_WHOLE).view(np.int32).max(0))
        if len(higher) > 1:
            higher[:] = higher.max(0)
        rise = iron.clip(higher - self.peak, 0, _EXPONENT >> _PLACES)
        drop = self._for_queries(np.int32, rise << _PLACES)
        self.peak[:] = iron.maximum(self.peak, higher)
        offset = self._for_queries(np.float32, _TO_FIXED - (self.peak.view(np.float32) - _TO_WHOLE))
        _set_to_powers(self.weights, self.scores + offset)
        added = self._for_queries(np.float32, self.weights.sum(0))
        self.totals[:] = _lowered(self.totals, drop) + added
        self.sums[:] = _lowered(self.sums, drop)

    def finish(self, results: Tile) -> None:
        """`results` have the shape of the sums."""
        factors = self._for_queries(np.float32, 1 / self.totals.sum(0))
        results.reshape(self.sums.shape)[:] = kernels.scaled(self.sums, factors)


def _set_to_powers(weights: Tile, fixed: Tile) -> None:
    """`weights = 2 ** (fixed - _TO_FIXED)`, to 0.7%."""
    bits = weights.view(np.int16)
    bits[:] = iron.maximum(fixed.view(np.int32), int(_TO_FIXED.view(np.int32)) - _ONE).astype(np.int16) + _ONE
    # That is 1 + f for a fraction f, which is more than 2 ** f by about 11/32 * f * (1 - f).
    excess = (bits & 127).astype(np.int32) * (11 * 128 - 11 * (bits & 127)).astype(np.int32)
    bits[:] = ((bits.astype(np.int32) * 4096 + 2048 - excess) >> 12).astype(np.int16)


def _lowered(x: Tile, drop: Tile) -> Tile:
    """Floats with so much taken from their exponents."""
    bits = x.view(np.int32)
    lowered: Tile = iron.where((bits & _EXPONENT) > drop, bits - drop, 0)
    return lowered.view(np.float32)
