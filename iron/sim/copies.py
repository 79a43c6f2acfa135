"""Strided pieces of memory as NumPy views, and the cheapest ways to copy between them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from iron.device.tiles import WORD
from iron.ir import pattern
from iron.ir.dtypes import Array
from iron.sim.scheduler import Action


class Payload:
    """The words of one run of a descriptor."""

    __slots__ = ("actions", "dims", "length", "memory", "offset", "overlapping", "refill", "whole")

    def __init__(self, memory: Array, offset: int, dims: pattern.Dims, length: int, written: bool = False) -> None:
        self.memory, self.offset, self.dims, self.length = memory, offset, dims, length
        self.overlapping = written and not pattern.is_injective(dims)
        self.refill: Action | None = None
        """Copies the data into `memory`, where that is a padded copy."""
        self.whole: list[Array] | None = None
        self.actions: dict[Payload, Action] = {}
        """How to copy all of this into each block of the same length that has taken it."""

    def pieces(self, start: int, length: int) -> list[Array]:
        if length == self.length and self.whole:
            return self.whole
        if len(self.dims) == 1 and length < self.length:
            step = self.dims[0][1]
            return [self.memory[self.offset + start * step : self.offset + (start + length) * step : step]]
        parts = [(self.offset + at, pattern.normalise(dims)) for at, dims in pattern.cut(self.dims, start, length)]
        if self.overlapping:
            # NumPy does not say which of two writes to one address wins, so write a row at a time.
            parts = [(int(at), dims[-1:]) for first, dims in parts for at in pattern.addresses(dims[:-1], first)]
        pieces = [strided(self.memory, at, dims) for at, dims in parts]
        if length == self.length:
            self.whole = pieces
        return pieces


def strided(memory: Array, offset: int, dims: pattern.Dims) -> Array:
    if len(dims) <= 1:
        size, step = dims[0] if dims else (1, 1)
        if step > 0:
            return memory[offset : offset + size * step : step]
    item = memory.itemsize
    return np.ndarray(
        [n for n, _ in dims], memory.dtype, memory.view(np.uint8).data, offset * item, [s * item for _, s in dims]
    )


def copying(targets: Sequence[Array], sources: Sequence[Array]) -> Action:
    """The cheapest action that moves the words of some pieces, in order, into others."""
    if len(targets) == len(sources) == 1:
        (target,), (source,) = targets, sources
        if source.ndim == target.ndim == 1:
            return target.__setitem__, (..., source)
        if source.ndim == 1 or source.shape == target.shape:
            return _assignment(target, source.reshape(target.shape))
        if target.ndim == 1:
            return _assignment(target.reshape(source.shape), source)
    return _scatter, (targets, sources)


def _assignment(target: Array, source: Array) -> Action:
    # NumPy pays for each innermost run, so short contiguous runs go as single wide elements.
    if target.ndim > 1 and target.shape[-1] <= 16 and target.strides[-1] == source.strides[-1] == WORD:
        wide = np.dtype((np.void, target.shape[-1] * WORD))
        target, source = target.view(wide)[..., 0], source.view(wide)[..., 0]
    return target.__setitem__, (..., source)


def _scatter(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    words = np.concatenate([source.reshape(-1) for source in sources])
    for target in targets:
        target[...], words = words[: target.size].reshape(target.shape), words[target.size :]
