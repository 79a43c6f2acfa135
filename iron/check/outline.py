"""From the loops and branches of a core's program to a script, in which every loop has a constant trip count.

The input is an outline: the program with all left out that the caller does not care about. The checker keeps
acquires and releases; the timing model also keeps the time between them. Branches are decided for the given
parameter values, and trips that behave alike stay rolled up, so the work does not follow the trip counts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, assert_never

import numpy as np
from msgspec import Struct

from iron.check.conditions import Steered, periodic_stretches
from iron.check.static import Scalars
from iron.dataflow.script import Give, Node, Script, Spend, Take, repeated
from iron.ir import limits
from iron.ir.diagnostics import Loc
from iron.ir.kernel import Acquire, Loop, Release, When
from iron.ir.repetition import repetitions

_SHORT_LOOP = 64
"""Inner loops of up to so many trips in all are looked at trip by trip."""
_LONGEST_PERIOD = 64
"""In runs of like trips, where a period has to be found by looking."""


class Control(Struct, frozen=True, eq=False, dict=True):
    """A loop or a branch of an outline."""

    stmt: Loop | When
    """Only its trips or its condition are read, and not its body."""
    roots: frozenset[str]
    """The loop variables and parameters that those depend on."""
    body: Outline

    @cached_property
    def all_roots(self) -> frozenset[str]:
        """With those of every loop and branch inside it."""
        return self.roots.union(*(item.all_roots for item in self.body if isinstance(item, Control)))


Item = Control | Acquire | Release | Spend
Outline = Sequence[Item]


class TooIrregular(Exception):
    """A loop has too many trips that differ, and no period."""

    def __init__(self, loop: Control) -> None:
        self.loop = loop


class ReleasedTooMany(Exception):
    """A core releases more objects than it holds."""

    def __init__(self, release: Release, held: int) -> None:
        self.release, self.held = release, held


def items_of(outline: Outline) -> Iterator[Item]:
    """Every item, at any depth."""
    for item in outline:
        yield item
        if isinstance(item, Control):
            yield from items_of(item.body)


class _Written(Struct, frozen=True):
    """A loop's part of the script, what it leaves the core holding, and what it takes of the budget."""

    nodes: Sequence[Node]
    held: Mapping[int, int]
    acquired_at: Mapping[int, Loc]
    cost: int


class ScriptWriter:
    """Follows one outline through one launch. An acquire takes only as many objects as the core does not hold."""

    def __init__(self, scalars: Scalars) -> None:
        self._scalars, self._budget = scalars, 4 * limits.STATEMENTS
        self.held: dict[int, int] = {}
        """The objects that the core holds, for each port where there are any."""
        self.acquired_at: dict[int, Loc] = {}
        self._written: dict[object, _Written] = {}

    def script(self, outline: Outline, values: Mapping[str, float]) -> Script:
        """`values` must have every parameter that the outline depends on."""
        return Script(self._block(outline, dict(values)))

    def _block(self, outline: Outline, values: dict[str, Any]) -> list[Node]:
        nodes: list[Node] = []
        self._budget -= len(outline)
        for item in outline:
            match item:
                case Acquire():
                    nodes += self._acquire(item)
                case Release():
                    nodes.append(self._release(item))
                case Spend():
                    nodes.append(item)
                case Control(stmt=Loop() as loop):
                    nodes += self._remembered_loop(item, loop, values)
                case Control():
                    if self._scalars.value(item.stmt, values):
                        nodes += self._block(item.body, values)
                case _:
                    assert_never(item)
        return nodes

    def _acquire(self, stmt: Acquire) -> list[Node]:
        self.acquired_at[stmt.port] = stmt.loc
        missing = stmt.count - self.held.get(stmt.port, 0)
        if missing <= 0:
            return []
        self.held[stmt.port] = stmt.count
        return [Take(stmt.port, missing, stmt.loc)]

    def _release(self, stmt: Release) -> Node:
        held = self.held.pop(stmt.port, 0)
        if stmt.count > held:
            raise ReleasedTooMany(stmt, held)
        if held > stmt.count:
            self.held[stmt.port] = held - stmt.count
        return Give(stmt.port, stmt.count, stmt.loc)

    def _repeat(self, trips: int, once: Callable[[], list[Node]]) -> list[Node]:
        """Peel trips until one leaves as much held as it found; the rest are like that one."""
        nodes: list[Node] = []
        for left in range(trips, 0, -1):
            held_before = dict(self.held)
            body = once()
            if self.held == held_before:
                return nodes + repeated(left, body)
            nodes += body
        return nodes

    def _remembered_loop(self, control: Control, loop: Loop, values: dict[str, Any]) -> Sequence[Node]:
        """An inner loop is met on many trips of the outer ones, and seldom depends on them all."""
        key = control, frozenset(self.held.items()), *(values.get(root) for root in control.all_roots)
        if key not in self._written:
            budget, acquired_at = self._budget, self.acquired_at
            self.acquired_at = {}
            nodes = self._loop(control, loop, values)
            self._written[key] = _Written(nodes, self.held, self.acquired_at, budget - self._budget)
            self._budget, self.acquired_at = budget, acquired_at
        written = self._written[key]
        self.held = dict(written.held)
        self.acquired_at |= written.acquired_at
        self._budget -= written.cost
        return written.nodes

    def _loop(self, control: Control, loop: Loop, values: dict[str, Any]) -> list[Node]:
        trips = int(self._scalars.value(loop, values))
        steered = list(_steered_by(loop.variable, control.body, {}, _SHORT_LOOP))
        if not steered or trips <= 0:
            return self._repeat(trips, partial(self._block, control.body, values))
        statements: list[Steered] = [(inner.stmt, case) for inner, case in steered]
        nodes: list[Node] = []
        for first, period, times in periodic_stretches(self._scalars, statements, loop.variable, values, trips):
            if period > limits.POINTS:
                raise TooIrregular(control)
            every_trip = values | {loop.variable: np.arange(first, first + period)}
            outcomes = [self._outcomes(inner, every_trip | case, loop.variable) for inner, case in steered]
            nodes += self._repeat(times, partial(self._trips, control, loop.variable, values, first, outcomes))
        return nodes

    def _outcomes(self, control: Control, values: dict[str, Any], variable: str) -> Any:
        """A condition or a trip count on each trip. If it needs the variable of a long inner loop, all differ."""
        return self._scalars.value(control.stmt, values) if control.roots <= values.keys() else values[variable]

    def _trips(
        self, loop: Control, variable: str, values: dict[str, Any], base: int, outcomes: Sequence[Any]
    ) -> list[Node]:
        """The trips from `base` on. Those in which every inner control has the same outcome behave alike."""
        changes = np.logical_or.reduce([outcome[1:] != outcome[:-1] for outcome in outcomes])
        starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
        lengths = np.diff(starts, append=len(outcomes[0]))

        def runs_of_like_trips(first: int, count: int) -> list[Node]:
            nodes: list[Node] = []
            for start, length in zip(starts[first : first + count], lengths[first : first + count], strict=True):
                if self._budget < 0:
                    raise TooIrregular(loop)
                trip = partial(self._block, loop.body, values | {variable: base + int(start)})
                nodes += self._repeat(int(length), trip)
            return nodes

        # One string of bytes for each run, which is equal for runs that are alike.
        table = np.stack([lengths, *(outcome[starts] for outcome in outcomes)], axis=1)
        signatures = table.view(np.dtype((np.void, table[0].nbytes))).ravel().tolist()
        nodes: list[Node] = []
        for first, period, times in repetitions(signatures, _LONGEST_PERIOD):
            nodes += self._repeat(times, partial(runs_of_like_trips, first, period))
        return nodes


def _steered_by(
    variable: str, outline: Outline, inner: dict[str, int], room: int
) -> Iterator[tuple[Control, dict[str, int]]]:
    """The controls that depend on a variable, once for each trip of the short loops that they also depend on."""
    for control in outline:
        if not isinstance(control, Control):
            continue
        if variable in control.roots:
            yield control, inner
        cases, stmt = [inner], control.stmt
        if isinstance(stmt, Loop) and not stmt.trips.terms and 0 < stmt.trips.const <= room:
            both = {variable, stmt.variable}
            if any(isinstance(item, Control) and both <= item.roots for item in items_of(control.body)):
                cases = [inner | {stmt.variable: trip} for trip in range(stmt.trips.const)]
        for case in cases:
            yield from _steered_by(variable, control.body, case, room // len(cases))
