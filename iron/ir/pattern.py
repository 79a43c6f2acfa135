"""Access patterns. The meaning of one is its ordered list of addresses; every rewrite here keeps that."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod

import numpy as np

from iron.ir.dtypes import Array

Dims = tuple[tuple[int, int], ...]
"""(size, stride) of each dimension, outermost first."""

_OVERLAP_WORK = 100_000
_ENUMERATED = 1 << 24


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a contiguous array, in elements."""
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def count(dims: Dims) -> int:
    """How many addresses a pattern has."""
    total = 1
    for size, _ in dims:
        total *= size
    return total


def extent(dims: Dims) -> tuple[int, int]:
    """The lowest and the highest address, relative to the first."""
    reaches = [(size - 1) * stride for size, stride in dims]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)


def normalise(dims: Iterable[tuple[int, int]]) -> Dims:
    """The fewest dimensions that give the same addresses."""
    merged: list[tuple[int, int]] = []
    for size, stride in dims:
        if size == 1:
            continue
        if merged and merged[-1][1] == size * stride:
            size *= merged.pop()[0]
        merged.append((size, stride))
    return tuple(merged)


def in_words(dims: Dims, per_word: int) -> Dims | None:
    """A pattern of narrow elements as one of words. None if it would split a word."""
    dims = normalise(dims)
    if per_word == 1:
        return dims
    if not dims or dims[-1][1] != 1 or dims[-1][0] % per_word or any(s % per_word for _, s in dims[:-1]):
        return None
    return normalise([*((n, s // per_word) for n, s in dims[:-1]), (dims[-1][0] // per_word, 1)])


def addresses(dims: Dims, offset: int = 0) -> Array:
    """Every address of a pattern, in order."""
    result = np.array([offset], np.int64)
    for size, stride in dims:
        result = (result[:, None] + stride * np.arange(size)).ravel()
    return result


def cut(dims: Dims, start: int, length: int) -> Iterator[tuple[int, Dims]]:
    """Positions `start` to `start + length` of a pattern, as a few (offset, dims) patterns."""
    if not dims:
        yield 0, ()
        return
    stride, inner = dims[0][1], dims[1:]
    block = count(inner)
    while length:
        index, within = divmod(start, block)
        if within or length < block:
            taken = min(length, block - within)
            yield from ((index * stride + offset, part) for offset, part in cut(inner, within, taken))
        else:
            taken = length - length % block
            yield index * stride, ((taken // block, stride), *inner)
        start, length = start + taken, length - taken


def reshape(dims: Dims, shape: Sequence[int]) -> tuple[int, ...] | None:
    """Strides that walk the same addresses in another shape. None if there are none."""
    pending, strides = list(normalise(dims)), []
    for size in reversed(shape):
        have, stride = pending.pop() if pending else (1, 1)
        if have % size:
            return None
        strides.append(stride)
        if have > size:
            pending.append((have // size, stride * size))
    return tuple(reversed(strides))


def is_injective(dims: Dims) -> bool:
    """Whether no address occurs twice. Interleaved patterns too large to enumerate count as overlapping."""
    reach = 0
    for size, stride in sorted(normalise(dims), key=lambda dim: abs(dim[1])):
        if abs(stride) <= reach:
            total = count(dims)
            return stride != 0 and total <= _ENUMERATED and len(np.unique(addresses(dims))) == total
        reach += (size - 1) * abs(stride)
    return True


def overlaps(first: Dims, second: Dims, distance: int) -> bool:
    """Whether two patterns that start `distance` apart share an address. When in doubt, they do."""
    # NumPy solves this bounded Diophantine equation for arrays, without reading their memory.
    terms = [dim for dim in (*first, *((n, -s) for n, s in second)) if dim[0] > 1 and dim[1]]
    low, high = extent(tuple(terms))
    if not low <= distance <= high:
        return False
    origin = np.zeros(1, np.uint8)

    def phantom(dims: Dims) -> Array:
        moving = [dim for dim in dims if dim[1]]
        return np.lib.stride_tricks.as_strided(origin, [n for n, _ in moving], [s for _, s in moving])

    try:
        shifted = phantom(((2, distance), *second))[1, ...] if distance else phantom(second)
        return bool(np.shares_memory(phantom(first), shifted, max_work=_OVERLAP_WORK))  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True
