"""Noticing that a network stands where it stood before, so that what happened in between can happen again.

The engine hands in snapshots, and learns how many times it may repeat the stretch since an earlier one by
arithmetic. That makes its cost follow the structure of a launch and not the trip counts.

Without a clock the answer is exact. Any order of events will do there, so semaphores may fill or drain from
one period to the next, for as long as none runs dry. With a clock, they must have the same values. Timers need
only agree to within a small part of the period, because parts whose periods are nearly equal drift for a long
time; that part bounds the error.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

_TOLERANCE = 1 / 512
_KEPT_PER_OCTAVE = 4
"""Earlier snapshots that are kept for each doubling of their age."""
_MOST_STATES = 4096


class Timers(NamedTuple):
    """What a snapshot adds when there is a clock. Sequences have an entry for each process."""

    turns: Sequence[int]
    """How often it has run."""
    remaining: Sequence[int]
    """The cycles until its present step ends."""
    scheduled: Sequence[int]
    """The processes that wait for nothing but time."""
    served: float
    owed: Mapping[int, float]
    """These two are host memory's."""
    spent: Sequence[int]
    """The cycles in each account of the record."""


class StateSnapshot(NamedTuple):
    """Where a run stood at one moment, kept so that a return there is noticed."""

    state: Hashable
    """All that must be equal for a repetition, such as the position of each process."""
    time: int
    left: Sequence[int]
    """For each loop counter, the trips that remain."""
    entries: Sequence[int]
    """For each loop counter, how often it has begun."""
    values: Sequence[int]
    """For each semaphore, its value."""
    taken: Sequence[int]
    """For each semaphore, all that has been taken from it."""
    timers: Timers | None


class Recurrence(NamedTuple):
    """The steps since a snapshot, which can be repeated so many times by arithmetic."""

    since: StateSnapshot
    times: int


class PeriodFinder:
    """Remembers snapshots, more thinly the older they are, so that a period of any length is found."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, list[tuple[int, StateSnapshot]]] = defaultdict(list)
        self._loop_in_the_way = self._process_in_the_way = 0
        """What ruled out the last repetition. It mostly rules out the next too, and so is looked at first."""

    def find(self, now: StateSnapshot) -> Recurrence | None:
        """The way to skip furthest, if there is any."""
        if len(self._seen) > _MOST_STATES:
            self._seen.clear()
        earlier = self._seen[now.state]
        found = [Recurrence(then, times) for _, then in earlier if (times := self._repetitions(then, now))]
        serial = earlier[-1][0] + 1 if earlier else 1
        earlier[:] = [(number, then) for number, then in earlier if serial - number <= _lifetime(number)]
        earlier.append((serial, now))
        return max(found, key=lambda each: each.times * (now.time - each.since.time), default=None)

    def _repetitions(self, then: StateSnapshot, now: StateSnapshot) -> int:
        """How many more times the stretch between two snapshots of one state can happen."""
        period = now.time - then.time
        times = self._allowed_by_loops(then, now) if period else 0
        if not times:
            return 0
        if then.timers and now.timers:
            return self._allowed_by_timers(then.timers, now.timers, period, times)
        return _allowed_by_semaphores(then, now, times)

    def _allowed_by_loops(self, then: StateSnapshot, now: StateSnapshot) -> int:
        bounds, lefts, befores = [], now.left, then.left
        for loop in _starting_with(self._loop_in_the_way, len(lefts)):
            if (left := lefts[loop]) != befores[loop]:
                # A loop that was left and entered again must be on the same trip. Any other runs down.
                used = befores[loop] - left
                if now.entries[loop] != then.entries[loop] or left <= used:
                    self._loop_in_the_way = loop
                    return 0
                bounds.append((left - 1) // used)
        return min(bounds, default=0)

    def _allowed_by_timers(self, then: Timers, now: Timers, period: int, times: int) -> int:
        slack = period * _TOLERANCE
        for process in _starting_with(self._process_in_the_way, len(now.turns)):
            has_run = now.turns[process] != then.turns[process]
            if has_run and abs(now.remaining[process] - then.remaining[process]) > slack:
                self._process_in_the_way = process
                return 0
        # A process that has not run in between is in one long step, whose end ends the repetition.
        for process in now.scheduled:
            if now.turns[process] == then.turns[process]:
                times = min(times, now.remaining[process] // period)
        for process, owed in now.owed.items():
            if now.turns[process] == then.turns[process]:
                times = min(times, int(owed / (now.served - then.served)))
            elif abs(owed - then.owed[process]) * len(now.owed) > slack:
                return 0
        return max(0, times)


@lru_cache(maxsize=1024)
def _starting_with(first: int, count: int) -> Sequence[int]:
    """The numbers below `count`, round from one of them."""
    return (*range(first, count), *range(first))


def _lifetime(serial: int) -> int:
    """Every second snapshot is kept twice as long, every fourth four times, and so on."""
    largest_power_of_two = serial & -serial
    return 2 * _KEPT_PER_OCTAVE * largest_power_of_two


def _allowed_by_semaphores(then: StateSnapshot, now: StateSnapshot, times: int) -> int:
    for semaphore, (value, before) in enumerate(zip(now.values, then.values, strict=True)):
        if value < before:
            # It must start each period with all that the period takes, whatever is given meanwhile.
            taken = now.taken[semaphore] - then.taken[semaphore]
            if value < taken:
                return 0
            times = min(times, (value - taken) // (before - value) + 1)
    return times
