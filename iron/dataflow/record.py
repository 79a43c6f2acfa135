"""Where each process's cycles went in a run with a clock: totals for each activity, and a timeline of spans."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from iron.dataflow.script import Activity, Process
from iron.ir.dtypes import Array


class Account(NamedTuple):
    """One activity of one process. The record knows accounts by number."""

    process: Process[Any]
    activity: Activity


class Skip(NamedTuple):
    """A stretch that repeats what came just before it, and has no spans of its own."""

    start: int
    end: int
    periods: int
    spent: Sequence[int]


class Record:
    """The engine fills it in, and reports read it."""

    def __init__(self, accounts: Sequence[Account]) -> None:
        self.accounts, self.cycles = accounts, 0
        self.spent = [0] * len(accounts)
        self.spans = array("q")
        """Account, start and end of each span in turn, in the order of their ends."""
        self.skips: list[Skip] = []

    def skip(self, start: int, cycles: int, periods: int, spent: Sequence[int]) -> None:
        self.skips.append(Skip(start, start + cycles, periods, spent))
        self.spent[:] = [a + b for a, b in zip(self.spent, spent, strict=True)]

    @cached_property
    def _by_process(self) -> Mapping[Process[Any], dict[int, Activity]]:
        accounts = defaultdict[Process[Any], dict[int, Activity]](dict)
        for number, (process, activity) in enumerate(self.accounts):
            accounts[process][number] = activity
        return accounts

    def accounts_of(self, process: Process[Any]) -> Mapping[int, Activity]:
        return self._by_process[process]

    def activities(self, process: Process[Any], skip: Skip | None = None) -> dict[Activity, int]:
        """Cycles by activity, in the whole launch or in one skipped stretch."""
        spent = skip.spent if skip else self.spent
        return {activity: spent[number] for number, activity in self._by_process[process].items() if spent[number]}

    def busy(self, process: Process[Any], skip: Skip | None = None) -> int:
        return sum(cycles for activity, cycles in self.activities(process, skip).items() if activity.busy)

    def spans_of(self, process: Process[Any]) -> Array:
        """Rows of account, start and end, in order."""
        rows = np.frombuffer(self.spans, np.int64).reshape(-1, 3)
        own: Array = rows[np.array([account.process is process for account in self.accounts])[rows[:, 0]]]
        return own

    def busy_shares(self, process: Process[Any], bins: int) -> Array:
        """The busy share of each of so many equal parts of the launch. Skipped stretches are spread evenly."""
        account, start, end = self.spans_of(process).T
        is_busy = np.array([each.activity.busy for each in self.accounts])
        busy = np.where(is_busy[account], end - start, 0)
        ends = np.concatenate([[0], end, [skip.end for skip in self.skips]])
        gains = np.concatenate([[0], busy, [self.busy(process, skip) for skip in self.skips]])
        order, edges = np.argsort(ends), np.linspace(0, max(1, self.cycles), bins + 1)
        shares: Array = np.diff(np.interp(edges, ends[order], np.cumsum(gains[order]))) / edges[1]
        return shares
