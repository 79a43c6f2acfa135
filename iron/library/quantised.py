"""Weights of 4 or 8 bits with a scale for each group along the sum, and how they are packed for the array.

A block holds one group of 32 consecutive rows: their weights column by column, and then their 32 scales. So a core
gets all that it needs from one long run of host memory, and has a row in each lane of its vectors.
"""

from typing import Literal, NamedTuple

import numpy as np
import numpy.typing as npt

import iron
from iron import Tile, bfloat16
from iron.library.sizes import itemsize, refusal, require_counts, rounded_up

Bits = Literal[4, 8]
PANEL = 32
"""The rows in a block."""
_LARGEST_GROUP = 256


class Packing(NamedTuple):
    """The format of a packed matrix."""

    bits: Bits
    group: int

    @property
    def weight_bytes(self) -> int:
        return self.group * PANEL * self.bits // 8

    @property
    def block_bytes(self) -> int:
        return self.weight_bytes + PANEL * itemsize(bfloat16)

    def shape(self, m: int, k: int) -> tuple[int, int, int]:
        """Of the int8 tensor that holds an (m, k) matrix."""
        return rounded_up(m, PANEL) // PANEL, k // self.group, self.block_bytes

    def check(self, k: int) -> None:
        """Refuse what cannot be packed."""
        require_counts(group=self.group)
        if fault := _fault(self.bits, self.group, k):
            raise refusal(fault)

    def unpack(self, blocks: Tile) -> tuple[Tile, Tile]:
        """In a core: the integers (blocks, group, rows) and the scales (blocks, rows)."""
        weights: Tile = blocks[:, : self.weight_bytes]
        if self.bits == 4:
            weights = weights.view(iron.int4)
        return weights.reshape(len(blocks), self.group, PANEL), blocks[:, self.weight_bytes :].view(bfloat16)


def _fault(bits: int, group: int, k: int) -> str | None:
    if bits not in (4, 8):
        return f"weights have 4 or 8 bits, not {bits!r}"
    if not 0 < group <= _LARGEST_GROUP or group % 2 or k % group:
        return f"a group must be even, at most {_LARGEST_GROUP} and divide k = {k}, so it cannot be {group}"
    return None


def quantize(
    weights: npt.ArrayLike, bits: Bits = 4, group: int = 32
) -> tuple[npt.NDArray[np.int8], npt.NDArray[np.generic]]:
    """Integers (..., m, k) and bfloat16 scales (..., m, k // group) whose products are near `weights`.

    In each group, the weight that is furthest from zero becomes the most negative integer.
    """
    values = np.atleast_2d(np.asarray(weights, np.float32))
    if fault := _fault(bits, group, values.shape[-1]):
        raise refusal(fault)
    groups, least = values.reshape(*values.shape[:-1], -1, group), -(1 << (bits - 1))
    furthest = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    scales = (furthest / least).astype(bfloat16)
    quotients = np.divide(groups, scales.astype(np.float32), out=np.zeros_like(groups), where=scales != 0)
    integers = np.rint(quotients).clip(least, -least - 1).astype(np.int8)
    return integers.reshape(values.shape), scales[..., 0]


def pack_weights(integers: npt.ArrayLike, scales: npt.ArrayLike, bits: Bits = 4) -> npt.NDArray[np.int8]:
    """The tensor that `matvec` takes, from signed integers (..., m, k) and scales (..., m, groups)."""
    q, s = np.asarray(integers), np.asarray(scales).astype(bfloat16)
    if q.ndim < 2 or not s.size or q.shape[:-1] != s.shape[:-1] or q.shape[-1] % s.shape[-1]:
        raise refusal(f"scales of shape {s.shape} are not one for each group of weights of shape {q.shape}")
    (*stack, m, k), groups = q.shape, s.shape[-1]
    if fault := _fault(bits, k // groups, k):
        raise refusal(fault)
    least = -(1 << (bits - 1))
    if q.dtype.kind not in "iu" or q.min() < least or q.max() >= -least:
        found = f"{q.dtype} from {q.min()} to {q.max()}"
        raise refusal(f"weights of {bits} bits are integers from {least} to {-least - 1}, not {found}")

    def in_panels(matrix: npt.NDArray[np.generic]) -> npt.NDArray[np.generic]:
        """(..., panel, group, the group's elements column by column)."""
        padded = np.pad(matrix, [*[(0, 0)] * len(stack), (0, -m % PANEL), (0, 0)])
        panels = padded.reshape(*stack, -1, PANEL, matrix.shape[-1]).swapaxes(-1, -2)
        return np.ascontiguousarray(panels).reshape(*panels.shape[:-2], groups, -1)

    weights = in_panels(q.astype(np.int8)).view(np.int8)
    if bits == 4:
        weights = (weights[..., 0::2] & 15) | (weights[..., 1::2] << 4)
    return np.concatenate([weights, in_panels(s).view(np.int8)], -1)
