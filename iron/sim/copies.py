"""Strided pieces of memory as NumPy views, and the cheapest ways to copy between them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from iron.device.tiles import WORD
from iron.ir import pattern
from iron.ir.dtypes import Array
from iron.sim.scheduler import Action

_MOST_COPIES = 256
"""Kept for one payload. Objects whose sizes have no common factor meet at many positions."""
_SHORTEST_SERIES = 8
"""With fewer objects in a payload, preparing to copy many does not pay."""
_WIDEST_ELEMENT = 16
"""In words."""
_WIDE = [np.dtype((np.void, words * WORD)) for words in range(_WIDEST_ELEMENT + 1)]
_is_injective = lru_cache(maxsize=1024)(pattern.is_injective)


class Payload:
    """The words of one run of a descriptor, in the order that they have on the stream."""

    __slots__ = (
        "_copies",
        "_objects",
        "_overlapping",
        "_series",
        "_whole",
        "dims",
        "length",
        "memory",
        "offset",
        "refill",
    )

    def __init__(self, memory: Array, offset: int, dims: pattern.Dims, length: int, written: bool = False) -> None:
        self.memory, self.offset, self.dims, self.length = memory, offset, dims, length
        self.refill: Action | None = None
        """Copies the data into `memory`, where that is a padded copy."""
        self._overlapping = written and not _is_injective(dims)
        self._whole: list[Array] | None = None
        self._objects: dict[int, _Objects | None] = {}
        self._copies: dict[tuple[int, Payload, int, int], Action] = {}
        self._series: dict[tuple[Payload, int, int], _Series | None] = {}

    def copy(self, start: int, target: Payload, target_start: int, length: int) -> Action:
        """The action that copies some words into another payload. On the chip, the same is asked again and again."""
        key = start, target, target_start, length
        if (action := self._copies.get(key)) is None:
            action = copying(target.pieces(target_start, length), self.pieces(start, length))
            if len(self._copies) < _MOST_COPIES:
                self._copies[key] = action
        return action

    def exchange(self, start: int, other: Payload, other_start: int, length: int, reads: bool) -> Action:
        """Like `copy`, for a payload in host memory, which meets the same few buffers at ever new positions.

        It is the source if it `reads`, and otherwise the target.
        """
        number, within = divmod(start, length)
        if not within and self.length >= _SHORTEST_SERIES * length:
            key = other, other_start, length
            if key not in self._series and len(self._series) < _MOST_COPIES:
                self._series[key] = _series(self._objects_of(length), other.pieces(other_start, length))
            if series := self._series.get(key):
                objects, counts, piece = series
                index = _index(number, counts) if counts else number
                return (piece.__setitem__, (..., objects[index])) if reads else (objects.__setitem__, (index, piece))
        own, others = self.pieces(start, length), other.pieces(other_start, length)
        return copying(others, own) if reads else copying(own, others)

    def pieces(self, start: int, length: int) -> list[Array]:
        """Views that hold `length` words from position `start` on, in order."""
        if length == self.length:
            self._whole = self._whole or self._cut(start, length)
            return self._whole
        if len(self.dims) == 1:
            step = self.dims[0][1]
            return [self.memory[self.offset + start * step : self.offset + (start + length) * step : step]]
        if length and start % length == 0 and (objects := self._objects_of(length)):
            return [objects.view[_index(start // length, objects.counts)]]
        return self._cut(start, length)

    def _objects_of(self, length: int) -> _Objects | None:
        if length not in self._objects:
            self._objects[length] = None if self._overlapping else self._as_objects(length)
        return self._objects[length]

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
                outer = pattern.normalise((*self.dims[:axis], (size // rows, rows * stride))) or ((1, 1),)
                own = pattern.normalise(((rows, stride), *inner)) or ((1, 1),)
                return _Objects(strided(self.memory, self.offset, outer + own), [n for n, _ in reversed(outer[1:])])
        return None


class _Objects(NamedTuple):
    """A view whose first axes count objects."""

    view: Array
    counts: list[int]
    """The sizes of those axes but the first, innermost first."""


def _index(number: int, counts: Sequence[int]) -> tuple[int, ...]:
    """Of an object, among the first axes of a view."""
    index: tuple[int, ...] = ()
    for count in counts:
        number, position = divmod(number, count)
        index = (position, *index)
    return (number, *index)


class _Series(NamedTuple):
    """Objects, and one piece of another memory, in such shapes that one assignment copies between them."""

    objects: Array
    counts: list[int]
    piece: Array


def _series(objects: _Objects | None, pieces: Sequence[Array]) -> _Series | None:
    if objects is None or len(pieces) > 1:
        return None
    view, piece, axes = objects.view, pieces[0], 1 + len(objects.counts)
    if piece.ndim == 1 or piece.shape == view.shape[axes:]:
        piece = piece.reshape(view.shape[axes:])
    elif view.ndim == axes + 1:
        view = view.reshape(*view.shape[:axes], *piece.shape)
    else:
        return None
    piece, view = _widened(piece, view)
    return _Series(view, objects.counts, piece)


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
    target, source = _widened(target, source)
    return target.__setitem__, (..., source)


def _widened(first: Array, second: Array) -> tuple[Array, Array]:
    """NumPy pays for each innermost run, so short contiguous runs go as single wide elements."""
    if first.ndim > 1 and first.shape[-1] <= _WIDEST_ELEMENT and first.strides[-1] == second.strides[-1] == WORD:
        wide = _WIDE[first.shape[-1]]
        return first.view(wide)[..., 0], second.view(wide)[..., 0]
    return first, second


def _reshaped(target: Array, source: Array) -> None:
    target[...] = source.reshape(target.shape)


def _scatter(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    words = np.concatenate([source.reshape(-1) for source in sources])
    for target in targets:
        target[...], words = words[: target.size].reshape(target.shape), words[target.size :]
