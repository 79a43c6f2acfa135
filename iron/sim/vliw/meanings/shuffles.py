"""Instructions that rearrange the bytes of one or two vectors."""

from typing import NamedTuple

import numpy as np

from iron.ir.dtypes import Array
from iron.sim.vliw.errors import NotModelled
from iron.sim.vliw.meanings.table import meaning
from iron.sim.vliw.meanings.vectors import broadcast, broadcast_element
from iron.sim.vliw.native.lanes import Lanes, concatenate, where
from iron.sim.vliw.operation import TracedInstruction

_VECTOR_BYTES = 64


class _Transpose(NamedTuple):
    """Of each matrix in the two vectors together, of which the result is one half."""

    bits: int
    rows: int
    columns: int
    half: int = 0

    def order(self, nbytes: int) -> Array:
        matrices = np.arange(2 * nbytes).reshape(-1, self.rows, self.columns, self.bits // 8)
        return matrices.transpose(0, 2, 1, 3).reshape(2, nbytes)[self.half, :]


class _Flip(NamedTuple):
    """Reverses each row of the first vector."""

    bits: int
    columns: int

    def order(self, nbytes: int) -> Array:
        return np.arange(nbytes).reshape(-1, self.columns, self.bits // 8)[:, ::-1].reshape(-1)


def _halves(*shapes: tuple[int, int, int]) -> list[_Transpose]:
    return [_Transpose(*shape, half) for shape in shapes for half in (0, 1)]


def _whole(*shapes: tuple[int, int, int]) -> list[_Transpose]:
    return [_Transpose(*shape) for shape in shapes]


_AIE2_MODES: list[_Transpose | _Flip] = [
    *_halves((8, 64, 2), (16, 32, 2), (32, 16, 2), (64, 8, 2), (128, 4, 2), (256, 2, 2)),
    *_halves((128, 2, 4), (64, 2, 8), (32, 2, 16), (16, 2, 32), (8, 2, 64), (512, 1, 2), (16, 16, 4), (16, 4, 16)),
    *_whole((16, 8, 4), (16, 4, 8)),
    *_halves((32, 8, 4), (32, 4, 8)),
    *_whole((32, 4, 4), (8, 8, 8), (8, 16, 4), (8, 4, 16)),
    _Flip(16, 2),
    *_whole((16, 4, 4), (16, 4, 2), (16, 2, 4), (16, 8, 2), (16, 2, 8), (16, 16, 2), (16, 2, 16), (8, 8, 4), (8, 4, 8)),
]
MODES: dict[str, list[_Transpose | _Flip]] = {
    "aie2": _AIE2_MODES,
    "aie2p": [
        *_AIE2_MODES,
        *_whole((32, 8, 2), (32, 2, 8), (64, 4, 2), (64, 2, 4)),
        *_halves((16, 8, 8)),
        _Flip(32, 16),
        _Flip(8, 4),
    ],
}
"""By their numbers. Peano's name for the first, of bytes in 64 rows and 2 columns, is T8_64x2_lo."""
_EXPONENT_MODES = _halves((64, 1, 2), (32, 2, 2), (16, 4, 2), (8, 8, 2), (16, 2, 4), (8, 2, 8))
"""For the 8 exponents that follow the 64 bytes of a block-float register. Their number starts at bit 8."""


@meaning(r"vshuffle")
def shuffle(op: TracedInstruction, a: Lanes, b: Lanes, word: Lanes) -> Lanes:
    """Rearrange the bytes of two vectors, in the mode that a word selects."""
    modes = MODES[op.architecture]

    def rearrange(a: Lanes, b: Lanes, *, mode: int, exponent_mode: int) -> Lanes:
        if mode >= len(modes) or exponent_mode >= len(_EXPONENT_MODES):
            raise NotModelled(f"shuffle mode {exponent_mode << 8 | mode}")
        result = concatenate([a[:_VECTOR_BYTES], b[:_VECTOR_BYTES]])[modes[mode].order(_VECTOR_BYTES)]
        if len(a) == _VECTOR_BYTES:
            return result
        exponents = concatenate([a[_VECTOR_BYTES:], b[_VECTOR_BYTES:]])
        return concatenate([result, exponents[_EXPONENT_MODES[exponent_mode].order(len(exponents) // 2)]])

    exponent_mode = word >> 8 & 15 if len(a) > _VECTOR_BYTES else op.constant(0)
    return op.specialise(rearrange, len(a), a, b, mode=word & 63, exponent_mode=exponent_mode)


@meaning(r"vbcstshfl\.(?P<lane>\d+)")
def broadcast_and_shuffle(op: TracedInstruction, value: Lanes, word: Lanes, *, lane: str) -> Lanes:
    """Put a scalar in every lane, and shuffle that vector with zeros."""
    return shuffle(op, broadcast(op, value, lane=lane), op.zeros(_VECTOR_BYTES), word)


@meaning(r"vextbcstshfl\.(?P<lane>\d+)")
def broadcast_element_and_shuffle(
    op: TracedInstruction, vector: Lanes, index: Lanes, word: Lanes, *, lane: str
) -> Lanes:
    """Put one element of a vector in every lane, and shuffle that with zeros."""
    return shuffle(op, broadcast_element(op, vector, index, lane=lane), op.zeros(_VECTOR_BYTES), word)


@meaning(r"vshift")
def shift(op: TracedInstruction, low: Lanes, high: Lanes, start: Lanes) -> Lanes:
    """The 64 bytes from `start` of the two vectors together, with zeros after them."""
    return concatenate([low, high, op.zeros(_VECTOR_BYTES)]).window(start & 127, _VECTOR_BYTES)


@meaning(r"vshift\.align")
def shift_and_align(op: TracedInstruction, low: Lanes, step: Lanes, high: Lanes, start: Lanes) -> Lanes:
    """A step from 1 to 4 shifts the first vector by 4, 8, 16 or 32 bytes of its own, in place of `start`."""
    step = step & 7
    own = shift(op, low, op.zeros(_VECTOR_BYTES), where((step >= 1) & (step <= 4), op.constant(2) << step, start))
    from_high = start.constant(np.arange(_VECTOR_BYTES)) + (start & 127) >= _VECTOR_BYTES
    return where(from_high, shift(op, low, high, start), own)
