"""A decision tree that finds which of many bit patterns a word matches, in a few dictionary look-ups."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Pattern(NamedTuple, Generic[T]):
    """A word has this `meaning` if its bits under `mask` equal `value`."""

    mask: int
    value: int
    meaning: T


class Matcher(Generic[T]):
    """Each node tests some bits that its parents have not. A branch is built when a word first takes it."""

    def __init__(self, patterns: Sequence[Pattern[T]], tested: int = 0) -> None:
        self._patterns = patterns
        untested = [mask for pattern in patterns if (mask := pattern.mask & ~tested)]
        # The bits that all patterns fix tell the most. If there are none, any pattern's will do.
        self._mask = (reduce(and_, untested) or untested[0]) if untested else 0
        self._tested = tested | self._mask
        self._branches: dict[int, Matcher[T]] = {}

    def matches(self, word: int) -> list[T]:
        """The meanings of all the patterns that the word matches, in the order in which they were given."""
        if not self._mask:
            return [pattern.meaning for pattern in self._patterns]
        key = word & self._mask
        if key not in self._branches:
            agreeing = [pattern for pattern in self._patterns if not (pattern.value ^ key) & pattern.mask & self._mask]
            self._branches[key] = Matcher(agreeing, self._tested)
        return self._branches[key].matches(word)
