"""Finding loops in a flat sequence: stretches in which a few items come again and again.

The checker rolls up the trips of a core's loops with it, the timing model the steps of the control code, and
lowering the descriptors that one iterating descriptor can stand for.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from iron.ir.whole_numbers import divisors


class Repetition(NamedTuple):
    """The `period` items from `first` on, `times` over."""

    first: int
    period: int
    times: int = 1

    @property
    def end(self) -> int:
        return self.first + self.period * self.times

    @property
    def saved(self) -> int:
        """The items that need not be written out."""
        return self.period * (self.times - 1)


def times_equal(items: Sequence[object], first: int, period: int) -> int:
    """How many times in a row the `period` items from `first` occur, counting themselves."""
    if first + 2 * period > len(items) or items[first] != items[first + period]:
        return 1
    # Comparing slices is quick, so gallop: double the step while they agree, then halve it.
    times, step = 1, 1
    while step:
        start, size = first + times * period, step * period
        if items[start : start + size] == items[start - period : start - period + size] and start + size <= len(items):
            times += step
            step *= 2
        else:
            step //= 2
    return times


def times_evenly_spaced(values: Sequence[int], first: int, period: int = 1, most: int | None = None) -> int:
    """How many of `values[first::period]`, from the start, are an arithmetic progression."""
    places = range(first, len(values), period)[:most]
    for times, place in enumerate(places[2:], start=2):
        if values[place] - values[place - period] != values[first + period] - values[first]:
            return times
    return len(places)


def best_repetition(first: int, periods: Iterable[int], times: Callable[[int, int], int]) -> Repetition:
    """The loop from `first` that saves most, by `times(first, period)`. With none, the one item alone."""
    best = Repetition(first, 1)
    for period in periods:
        if (found := times(first, period)) > 1 and period * (found - 1) > best.saved:
            best = Repetition(first, period, found)
    return best


def repetitions(items: Sequence[object], longest_period: int) -> Iterator[Repetition]:
    """Cover a sequence from its start with loops of equal items, taking the best one at each point."""
    first = 0
    while first < len(items):
        periods = range(1, min(longest_period, (len(items) - first) // 2) + 1)
        hopeful = [period for period in periods if items[first + period] == items[first]]
        loop = best_repetition(first, hopeful, lambda first, period: times_equal(items, first, period))
        yield loop
        first = loop.end


def whole_periods(items: Sequence[object]) -> Iterator[int]:
    """The periods by which a whole sequence is one loop of two trips or more, shortest first."""
    for period in divisors(len(items), len(items) // 2):
        if times_equal(items, 0, period) * period == len(items):
            yield period
