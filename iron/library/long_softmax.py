"""The softmax of rows that are too long to be one object of a FIFO."""

from functools import partial

import numpy as np

import iron
from iron import Design, ObjectFifo, Tensor, Tile, runtime_sequence
from iron.library.padding import Padded
from iron.library.replicas import Fifo, Replicas, joined
from iron.library.sizes import Cover, DType, deal, divided_up, itemsize, largest_divisor, rounded_up

_LANES = 32
_PIECE_BYTES = 3968
"""A descriptor counts fewer than 1024 words in a dimension."""
_KEPT_BYTES = 40 * 1024
"""The longest row that a core keeps, beside its pieces."""
_LOWEST = float(np.finfo(np.float32).min)


def in_pieces(length: int, dtype: DType) -> tuple[Padded, int]:
    """A row, and the length of the pieces that it is cut into. One with no convenient divisor is padded."""
    longest = _PIECE_BYTES // itemsize(dtype)
    piece = largest_divisor(length, longest, _LANES)
    if longest // 4 <= piece <= longest:
        return Padded(length, length), piece
    count = divided_up(length, longest)
    piece = rounded_up(divided_up(length, count), _LANES)
    return Padded(length, rounded_up(length, piece)), piece


def long_softmax(x: Tensor, y: Tensor, length: int, piece: int) -> None:
    """A core takes a row, of which `length` elements count. The cores of a column share a stream each way.

    A row that the core cannot keep streams past twice: first for its maximum and its sum, and then to be scaled.
    """
    is_kept = x.shape[1] * itemsize(x.dtype) <= _KEPT_BYTES
    program = _from_one_pass if is_kept else _from_two_passes
    design, cores = Design.current(), Replicas("softmax")
    team = min(design.rows, divided_up(len(x), design.columns))
    for runs in deal(len(x), team, design.columns):
        pieces = ObjectFifo(x.name, (team, piece), x.dtype)
        parts = [ObjectFifo(y.name, (1, piece), y.dtype) for _ in range(team)]
        steps = sum(run.stop - run.start for run in runs) // team
        for own, out in zip(pieces.split(team) if team > 1 else [pieces], parts, strict=True):
            cores.add(steps, partial(program, rows=steps, length=length), [own, out])
        results = joined(parts, y.name)
        with runtime_sequence():
            for run in runs:
                for first in iron.range(run.start, run.stop, team):
                    for _ in iron.range(1 if is_kept else 2):
                        pieces.fill(x[first : first + team].tiles(pieces.shape))
                    results.drain(y[first : first + team].tiles(pieces.shape))


def _less(values: Tile, amount: Tile) -> Tile:
    return values.astype(np.float32) - amount


def _from_one_pass(pieces: Fifo, results: Fifo, rows: int, length: int) -> None:
    width = pieces.shape[1]
    kept = iron.local((divided_up(length, width), width), pieces.dtype)
    for _ in iron.range(rows):
        for n in iron.range(len(kept)):
            with pieces.consume() as piece:
                kept[n] = piece[0]
        values = kept.reshape(-1)[:length]
        peak = iron.local((1,), np.float32, values.max())
        total = iron.local((1,), np.float32, iron.exp(_less(values, peak), rough=kept.dtype is iron.bfloat16).sum())
        total[:] = iron.log(total)
        for n in iron.range(len(kept)):
            with results.produce() as result:
                result[0] = iron.exp(_less(kept[n], peak) - total)


def _from_two_passes(pieces: Fifo, results: Fifo, rows: int, length: int) -> None:
    parts, is_short = Cover(length, pieces.shape[1]).parts, pieces.dtype is iron.bfloat16
    for _ in iron.range(rows):
        peak, total = iron.local((1,), np.float32, _LOWEST), iron.local((1,), np.float32)
        for count, width in parts:
            for _ in iron.range(count):
                with pieces.consume() as piece:
                    values = piece[0, :width]
                    higher = iron.maximum(peak, values.max())
                    added = iron.exp(_less(values, higher), rough=is_short).sum()
                    total[:] = total * iron.exp(peak - higher) + added
                    peak[:] = higher
        total[:] = iron.log(total)
        for _ in iron.range(sum(count for count, _ in parts)):
            with pieces.consume() as piece, results.produce() as result:
                result[:] = iron.exp(_less(piece, peak) - total)
