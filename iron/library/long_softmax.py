"""The softmax of rows that do not fit in a core."""

from functools import partial

import numpy as np

import iron
from iron import Design, ObjectFifo, Tensor, Tile, runtime_sequence
from iron.library.padding import Padded
from iron.library.replicas import Fifo, Replicas, joined
from iron.library.sizes import Cover, DType, divided_up, largest_divisor, per_word, rounded_up

_LONGEST_PIECE, _SHORTEST_PIECE, _LANES = 2048, 256, 32
_LOWEST = float(np.finfo(np.float32).min)


def in_pieces(length: int, dtype: DType) -> tuple[Padded, int]:
    """A row, and the length of the pieces that it is cut into. One with no convenient divisor is padded."""
    piece = largest_divisor(length, _LONGEST_PIECE, per_word(dtype))
    if _SHORTEST_PIECE <= piece <= _LONGEST_PIECE:
        return Padded(length, length), piece
    count = divided_up(length, _LONGEST_PIECE)
    piece = rounded_up(divided_up(length, count), _LANES)
    return Padded(length, rounded_up(length, piece)), piece


def long_softmax(x: Tensor, y: Tensor, length: int, piece: int) -> None:
    """Each row streams past twice: first for its maximum and its sum together, and then to be scaled.

    A core takes a row, of which `length` elements count. The cores of a column share a stream each way.
    """
    design, cores = Design.current(), Replicas("softmax")
    team = min(design.rows, divided_up(len(x), design.columns))
    cover = Cover.spread(len(x), team, design.columns)
    for lane in range(cover.lanes):
        height = cover.widths[lane]
        pieces = ObjectFifo(x.name, (height, piece), x.dtype)
        parts = [ObjectFifo(y.name, (1, piece), y.dtype) for _ in range(height)]
        for own, out in zip(pieces.split(height) if height > 1 else [pieces], parts, strict=True):
            cores.add(None, partial(_softmax, rows=cover.steps, length=length), [own, out])
        results = joined(parts, y.name)
        with runtime_sequence():
            for span in cover.spans:
                for first in iron.range(*span):
                    rows = cover.lane(first, lane)
                    for _ in iron.range(2):
                        pieces.fill(x[rows].tiles(pieces.shape))
                    results.drain(y[rows].tiles(pieces.shape))


def _softmax(pieces: Fifo, results: Fifo, rows: int, length: int) -> None:
    """The program of a core."""
    parts, is_short = Cover(length, pieces.shape[1]).parts, pieces.dtype is iron.bfloat16

    def less(values: Tile, amount: Tile) -> Tile:
        return values.astype(np.float32) - amount

    for _ in iron.range(rows):
        peak, total = iron.local((1,), np.float32, _LOWEST), iron.local((1,), np.float32)
        for count, width in parts:
            for _ in iron.range(count):
                with pieces.consume() as piece:
                    values = piece[0, :width]
                    higher = iron.maximum(peak, values.max())
                    added = iron.exp(less(values, higher), rough=is_short).sum()
                    total[:] = total * iron.exp(peak - higher) + added
                    peak[:] = higher
        total[:] = iron.log(total)
        for _ in iron.range(sum(count for count, _ in parts)):
            with pieces.consume() as piece, results.produce() as result:
                result[:] = iron.exp(less(piece, peak) - total)
