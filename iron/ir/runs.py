"""Runs: strided words of host memory, in the order that one channel moves them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from iron.device.tiles import WORD
from iron.ir import pattern
from iron.ir.affine import Affine
from iron.ir.diagnostics import Loc
from iron.ir.pattern import Dims

PARAMETER_SENDER = -1
"""Handing parameters to the cores is ordered like a placeholder that moves one word."""


class Run(Struct, frozen=True, eq=False):
    """Equal runs may come from different lines."""

    tensor: int
    offset: int
    dims: Dims
    """Normalised, in words."""
    shift: Affine = Affine()
    """Bytes added to the offset at launch. It has no constant part."""
    packet: int | None = None
    loc: Loc | None = None

    @property
    def _key(self) -> object:
        return self.tensor, self.offset, self.dims, self.shift, self.packet

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def words(self) -> int:
        return pattern.count(self.dims)

    def at(self, offset: int, dims: Dims) -> Run:
        """Other words of the same tensor, with the same shift."""
        return Run(self.tensor, offset, pattern.normalise(dims), self.shift, self.packet, self.loc)

    def like(self, other: Run) -> bool:
        """Whether one descriptor could cover parts of both."""
        return self.tensor == other.tensor and self.packet == other.packet and self.shift == other.shift

    def with_value(self, variable: str, value: int) -> Run:
        """The run once a variable of its shift has a value."""
        step = self.shift.coefficient(variable)
        shift = self.shift - Affine.of(variable) * step
        return Run(self.tensor, self.offset + step * value // WORD, self.dims, shift, self.packet, self.loc)


class Dependence(NamedTuple):
    """Word `start` of one placeholder may not move until `until` words of another have."""

    waiter: int
    start: int
    other: int
    until: int
    loc: Loc | None
    """The waiting transfer."""
    cause: Loc | None
    """The `wait()`, or the transfer that touches the same memory."""
    explicit: bool


class Cursor:
    """Reads a list of runs off in pieces of any length."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs, self._index, self._used = runs, 0, 0

    def take(self, words: int) -> Iterator[Run]:
        """The next so many words, as whole runs or parts of them."""
        while words:
            run = self._runs[self._index]
            start, size = self._used, run.words
            taken = min(words, size - start)
            words -= taken
            self._used += taken
            if self._used == size:
                self._index, self._used = self._index + 1, 0
            if taken == size:
                yield run
            else:
                yield from (run.at(run.offset + at, dims) for at, dims in pattern.cut(run.dims, start, taken))
