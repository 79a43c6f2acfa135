"""Correct code in which annotations cannot follow a tile's type or rank. mypy accepts it, with iron's plugin."""

from typing import assert_type

import numpy as np

from iron import Tile

Row = Tile[np.int16, tuple[int]]
Block = Tile[np.float32, tuple[int, int]]


def filtered(x: Row) -> Row:
    return sum(x[k : k + 8] * k for k in range(3))


def softmax(x: Block) -> Block:
    powers = np.exp(x - np.max(x, axis=1, keepdims=True))
    return powers / np.sum(powers, axis=1, keepdims=True)


def rearranged(x: Row) -> Row:
    first, second = np.split(np.pad(np.maximum(x, 0), 1), 2)
    return np.concatenate([np.roll(second, 1), np.where(first > 0, first, np.add.reduce(np.stack((first, second))))])


def of_unknown_rank(x: Block, v: Tile[np.float32, tuple[int]]) -> Tile[np.float32, tuple[int]]:
    return x @ v + x.tiles((2, 2)).max(axis=(0, 1, 2)) + x[[1, 0]][:1].squeeze(0)


def array_first(x: Row) -> Row:
    return np.arange(8, dtype=np.int16) + x


def arrays_and_numbers_keep_their_types(x: Row) -> None:
    assert_type(sum([1, 2]) + np.ndim(x), int)
    assert_type(np.zeros((2,), np.int8).dtype, np.dtype[np.int8])
