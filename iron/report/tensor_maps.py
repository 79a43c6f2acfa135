"""What each FIFO reads or writes, drawn on its tensor."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil, isqrt, prod
from types import SimpleNamespace as Row

import numpy as np

from iron.check.launch import Launch
from iron.device.tiles import WORD
from iron.ir import pattern, units
from iron.ir.diagnostics import plural
from iron.ir.dtypes import Array
from iron.ir.graph import Fifo, Graph, TensorDecl
from iron.ir.pattern import Dims
from iron.ir.runs import Cursor, Run
from iron.report.colours import tensor_colour

SIDE = 192
_CELLS, _LEVELS = 64, 12
_SAMPLES = 1 << 18
_FOLLOWED = 12
"""Objects whose order is drawn as a line."""


def access_patterns(graph: Graph, launch: Launch) -> Iterator[Row]:
    """A picture for each FIFO and each tensor that it moves. Offsets given at launch are left out."""
    ends = graph.placeholders
    groups = defaultdict(list)
    for placeholder, runs in launch.streams.items():
        for run in runs:
            groups[run.tensor, placeholder].append(run)
    for (number, placeholder), runs in sorted(groups.items()):
        tensor, fifo = graph.tensors[number], graph.fifos[ends[placeholder].fifo]
        sheet, words = Sheet(tensor), sum(run.words for run in runs)
        boxes = [sheet.box(pieces) for pieces in _first_objects(runs, fifo, words)]
        yield Row(
            fifo=fifo.name,
            verb="reads" if ends[placeholder].produces else "writes",
            tensor=tensor,
            colour=tensor_colour(number),
            size=(sheet.width, sheet.height),
            paths=sheet.shading(runs),
            first=boxes[0],
            line=" ".join(f"{x + width / 2:.1f},{y + height / 2:.1f}" for x, y, width, height in boxes),
            amount=f"{words * WORD // tensor.dtype.itemsize} elements in {plural(len(runs), 'pattern')}",
            dims=_describe(runs[0], tensor),
        )


def _first_objects(runs: Sequence[Run], fifo: Fifo, words: int) -> list[list[Run]]:
    cursor = Cursor(runs)
    return [list(cursor.take(min(fifo.words, words))) for _ in range(min(_FOLLOWED, max(1, words // fifo.words)))]


def _describe(run: Run, tensor: TensorDecl) -> str:
    per_word = units.per_word(tensor.dtype)
    dims = pattern.normalise([*((size, stride * per_word) for size, stride in run.dims), (per_word, 1)])
    moves = " + a parameter" if run.shift.terms else ""
    return f"offset {run.offset * per_word}{moves}, sizes {[n for n, _ in dims]}, strides {[s for _, s in dims]}"


class Sheet:
    """A tensor as rows and columns of words, under a grid of cells. A vector is wrapped into rows."""

    def __init__(self, tensor: TensorDecl) -> None:
        words = ceil(tensor.nbytes / WORD)
        row_bytes = tensor.shape[-1] * tensor.dtype.itemsize if tensor.shape else tensor.nbytes
        matrix = row_bytes % WORD == 0 and row_bytes < tensor.nbytes
        self.columns = row_bytes // WORD if matrix else 1 << isqrt(words - 1).bit_length()
        self.rows = ceil(words / self.columns)
        self.cell = ceil(self.rows / _CELLS), ceil(self.columns / _CELLS)
        aspect = self.rows * tensor.dtype.itemsize / (self.columns * WORD) if matrix else 0.5
        self.width, self.height = (round(SIDE * min(1, max(0.25, ratio))) for ratio in (1 / aspect, aspect))

    def box(self, runs: Sequence[Run]) -> tuple[float, ...]:
        """Left, top, width and height of what some runs touch."""
        rows, columns = np.divmod(self._samples(runs)[0], self.columns)
        x, y = self.width / self.columns, self.height / self.rows
        box = columns.min() * x, rows.min() * y, (np.ptp(columns) + 1) * x, (np.ptp(rows) + 1) * y
        return tuple(round(float(each), 1) for each in box)

    def first_visits(self, runs: Sequence[Run]) -> Array:
        """For each cell, the position on the stream of a word that first touches it; infinity if none does."""
        addresses, positions = self._samples(runs)
        rows, columns = np.divmod(addresses, self.columns)
        visits = np.full((ceil(self.rows / self.cell[0]), ceil(self.columns / self.cell[1])), np.inf)
        np.minimum.at(visits, (rows // self.cell[0], columns // self.cell[1]), positions.astype(float))
        return visits

    def shading(self, runs: Sequence[Run]) -> list[tuple[float, str]]:
        """(opacity, path): cells are darker the earlier they are first touched."""
        visits = self.first_visits(runs)
        touched = np.isfinite(visits)
        order = np.unique(visits[touched])
        levels = np.where(touched, np.searchsorted(order, visits) * _LEVELS // len(order), -1)
        x, y = self.width * self.cell[1] / self.columns, self.height * self.cell[0] / self.rows
        paths, top = defaultdict[int, str](str), 0
        for row, alike in groupby(levels.tolist()):
            left, height = 0, len(list(alike))
            for level, cells in groupby(row):
                width = len(list(cells))
                paths[level] += f"M{left * x:.4g} {top * y:.4g}h{width * x:.4g}v{height * y:.4g}h{-width * x:.4g}z"
                left += width
            top += height
        return [(round(1 - 0.75 * level / _LEVELS, 2), path) for level, path in paths.items() if level >= 0]

    def _samples(self, runs: Sequence[Run]) -> tuple[Array, Array]:
        """Addresses and stream positions of enough words to touch every cell that the runs do."""
        starts, position = defaultdict[Dims, list[tuple[int, int]]](list), 0
        for run in runs:
            starts[run.dims].append((run.offset, position))
            position += run.words
        parts = [self._spread(dims, np.array(firsts), _SAMPLES // len(starts)) for dims, firsts in starts.items()]
        addresses, positions = np.concatenate(parts).T
        return addresses.clip(0, self.rows * self.columns - 1), positions

    def _spread(self, dims: Dims, firsts: Array, most: int) -> Array:
        firsts = firsts[np.unique(firsts[:, 0], return_index=True)[1]]
        counts = [self._needed(size, abs(stride)) for size, stride in dims]
        while len(firsts) * prod(counts) > most and max(counts, default=0) > 2:
            counts[counts.index(max(counts))] = (max(counts) + 1) // 2
        places = pattern.row_major([size for size, _ in dims])
        for (size, stride), place, count in zip(dims, places, counts, strict=True):
            steps = np.linspace(0, size - 1, count).round().astype(np.int64)
            firsts = (firsts[:, None] + steps[:, None] * (stride, place)).reshape(-1, 2)
        return firsts

    def _needed(self, size: int, stride: int) -> int:
        """Points along one dimension that leave out no cell."""
        if not stride:
            return 1
        if stride % self.columns == 0:
            step = self.cell[0] * self.columns // stride
        elif size * stride > self.columns:
            # It runs on into further rows, so it must also meet the last cell of each, which may be narrower.
            step = (self.columns % self.cell[1] or self.cell[1]) // stride
        else:
            step = self.cell[1] // stride
        return min(size, ceil((size - 1) / max(1, step)) + 1)
