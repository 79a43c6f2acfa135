"""AIE2's sparse second factors. Of every four adjacent numbers in a column, at most two are kept.

A register holds 64 bytes of kept numbers, as a matrix of half the height in row-major order, and then a mask. The mask
has a bit for each byte of the whole matrix, in column-major order.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from iron.sim.vliw.meanings.shapes import ACC32, ACC64, FLOAT, Shape, matrix
from iron.sim.vliw.native.lanes import Lanes, where

_KEPT_BYTES = 64
_WHOLE_BYTES = 2 * _KEPT_BYTES
_GROUP = 4
REGISTER_BYTES = _KEPT_BYTES + _WHOLE_BYTES // 8


class Sparse(NamedTuple):
    """A product of whole matrices, with the arguments of `matrix`."""

    left_bits: int
    right_bits: int
    rows: int
    inner: int
    columns: int

    @property
    def shape(self) -> Shape:
        return matrix(*self)

    def expanded(self, register: Lanes) -> Lanes:
        """The bytes of the whole second factor. Two nibbles that share a byte are kept or dropped together."""
        item = max(1, self.right_bits // 8)
        columns = _WHOLE_BYTES // item // self.inner
        kept = register[:_KEPT_BYTES].view(f"u{item}")
        flags = register[_KEPT_BYTES:].unpackbits(_WHOLE_BYTES).astype(np.uint8)
        present = flags[0::2] | flags[1::2] if item == 2 else flags

        row, column = np.indices((self.inner, columns)).reshape(2, -1)
        group, place = np.divmod(row, _GROUP)
        members = [present[column * self.inner + group * _GROUP + n] for n in range(_GROUP)]
        count = reduce(add, members)
        above = reduce(add, (member & (place > n) for n, member in enumerate(members)))
        # A number that is alone in its group is the first of the two kept if it is in the upper half.
        is_second = where(count.equals(1), count.constant(place >= _GROUP // 2), above).bit(0)
        value = where(is_second, kept[(2 * group + 1) * columns + column], kept[2 * group * columns + column])
        return where(present[column * self.inner + row].bit(0) & (count <= 2), value, 0).view(np.uint8)


MODES: dict[str, dict[tuple[int, int, int], Sparse]] = {
    "aie2": {
        (ACC32, 0, 1): Sparse(8, 4, 4, 32, 8),
        (ACC32, 1, 5): Sparse(8, 8, 4, 16, 8),
        (ACC64, 2, 2): Sparse(16, 8, 2, 16, 8),
        (ACC64, 3, 5): Sparse(16, 16, 2, 8, 8),
        (FLOAT, 3, 2): Sparse(16, 16, 4, 16, 4),
    },
    "aie2p": {},
}
"""By the same fields as `SHAPES`."""
