"""Strided pieces of memory as NumPy views, and the cheapest ways to copy between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from iron.device.tiles import WORD
from iron.ir import pattern
from iron.ir.dtypes import Array
from iron.sim.scheduler import Action

_MOST_COPIES = 256
"""Kept for one payload. Objects whose sizes have no common factor meet at many positions."""
_WIDEST_ELEMENT = 16
"""In words."""
_WIDE = [np.dtype((np.void, words * WORD)) for words in range(_WIDEST_ELEMENT + 1)]


class Payload:
    """The words of one run of a descriptor, in the order that they have on the stream."""

    __slots__ = ("_copies", "_objects", "_overlapping", "_whole", "dims", "length", "memory", "offset", "refill")

    def __init__(self, memory: Array, offset: int, dims: pattern.Dims, length: int, written: bool = False) -> None:
        self.memory, self.offset, self.dims, self.length = memory, offset, dims, length
        self.refill: Action | None = None
        """Copies the data into `memory`, where that is a padded copy."""
        self._overlapping = written and not pattern.is_injective(dims)
        self._whole: list[Array] | None = None
        self._objects: dict[int, _Objects | None] = {}
        self._copies: dict[tuple[int, Payload, int, int], Action] = {}

    def copy(self, start: int, target: Payload, target_start: int, length: int, keep: bool) -> Action:
        """The action that copies some words into another payload. `keep` it if the same may well be asked again."""
        if not keep:
            return copying(target.pieces(target_start, length), self.pieces(start, length))
        key = start, target, target_start, length
        if (action := self._copies.get(key)) is None:
            action = copying(target.pieces(target_start, length), self.pieces(start, length))
            if len(self._copies) < _MOST_COPIES:
                self._copies[key] = action
        return action

    def pieces(self, start: int, length: int) -> list[Array]:
        """Views that hold `length` words from position `start` on, in order."""
        if length == self.length:
            self._whole = self._whole or self._cut(start, length)
            return self._whole
        if len(self.dims) == 1:
            step = self.dims[0][1]
            return [self.memory[self.offset + start * step : self.offset + (start + length) * step : step]]
        if length and start % length == 0 and not self._overlapping:
            if length not in self._objects:
                self._objects[length] = self._as_objects(length)
            if objects := self._objects[length]:
                return [objects.view_of(start // length)]
        return self._cut(start, length)

    def _cut(self, start: int, length: int) -> list[Array]:
        parts = [(self.offset + at, pattern.normalise(dims)) for at, dims in pattern.cut(self.dims, start, length)]
        if self._overlapping:
            # NumPy does not say which of two writes to one address wins, so write a row at a time.
            parts = [(int(at), dims[-1:]) for first, dims in parts for at in pattern.addresses(dims[:-1], first)]
        return [strided(self.memory, at, dims) for at, dims in parts]

    def _as_objects(self, length: int) -> _Objects | None:
        """The pattern as objects of `length` words, if they all have one shape."""
        if pattern.count(self.dims) != self.length:
            return None
        for axis, (size, stride) in enumerate(self.dims):
            inner = self.dims[axis + 1 :]
            rows, rest = divmod(length, pattern.count(inner))
            if rest == 0 and size % rows == 0:
                outer = (*self.dims[:axis], (size // rows, rows * stride))
                own = pattern.normalise(((rows, stride), *inner)) or ((1, 1),)
                return _Objects(strided(self.memory, self.offset, outer + own), [n for n, _ in reversed(outer)])
        return None


class _Objects(NamedTuple):
    """A view whose first axes count objects."""

    view: Array
    counts: list[int]
    """The sizes of those axes, innermost first."""

    def view_of(self, number: int) -> Array:
        index = []
        for count in self.counts:
            number, position = divmod(number, count)
            index.append(position)
        own: Array = self.view[tuple(reversed(index))]
        return own


def strided(memory: Array, offset: int, dims: pattern.Dims) -> Array:
    """A view of a flat array through an access pattern, which counts elements."""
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
        return _reshaped, (target, source)
    return _scatter, (targets, sources)


def _assignment(target: Array, source: Array) -> Action:
    # NumPy pays for each innermost run, so short contiguous runs go as single wide elements.
    if target.ndim > 1 and target.shape[-1] <= _WIDEST_ELEMENT and target.strides[-1] == source.strides[-1] == WORD:
        wide = _WIDE[target.shape[-1]]
        target, source = target.view(wide)[..., 0], source.view(wide)[..., 0]
    return target.__setitem__, (..., source)


def _reshaped(target: Array, source: Array) -> None:
    target[...] = source.reshape(target.shape)


def _scatter(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    words = np.concatenate([source.reshape(-1) for source in sources])
    for target in targets:
        target[...], words = words[: target.size].reshape(target.shape), words[target.size :]
