"""A software-pipelined hardware loop, with its pre-header merged into the prologue and its exit into the epilogue.

Time is counted as Peano's tests count it. Operation k of iteration i issues at
`entry - (stages - 1) * ii + i * ii + body[k].cycle`, and exit cycles count from the first bundle after the kernel.
"""

from collections.abc import Sequence
from itertools import count
from typing import Literal

from msgspec import Struct

from iron.codegen.machine.blocks import Booked, bookings, close_block, list_schedule
from iron.codegen.machine.modulo import (
    Body,
    fits_itself,
    from_zero,
    heights,
    iterative_schedule,
    longest_paths,
    shifted,
    span,
)
from iron.codegen.machine.search import Search
from iron.codegen.machine.timing import Operation, Place, between, within

LOOP_REGISTERS = ("lc", "ls", "le")
SETUP_DISTANCE = 7
_GREEDY_TRIES = 4
_SPARE_CYCLES = 4


class Loop(Struct, frozen=True):
    preheader: Sequence[Operation]
    body: Sequence[Operation]
    exit: Sequence[Operation]
    least_trips: int
    rule: Literal["loop_start", "loop_end"] = "loop_end"
    """What the loop's set-up keeps its distance from."""

    def deadlines(self, ii: int) -> list[int]:
        """The last cycle for each pre-header operation, counted from the kernel's first."""
        setup = min(-1, (ii if self.rule == "loop_end" else 0) - 1 - SETUP_DISTANCE)
        return [setup if any(a.register in LOOP_REGISTERS for a in op.writes) else -1 for op in self.preheader]


class Entry(Struct, frozen=True):
    """Everything up to the end of the kernel."""

    ii: int
    stages: int
    cycles: int
    preheader: Sequence[Place]
    body: Sequence[Place]

    @property
    def origin(self) -> int:
        """Where cycle 0 of the first iteration falls in the pre-header's block."""
        return self.cycles - (self.stages - 1) * self.ii

    @property
    def epilogue_cycles(self) -> int:
        return max(0, span(self.body) - self.ii)


class Schedule(Struct, frozen=True):
    entry: Entry
    exit: Sequence[Place]
    exit_cycles: int

    def cycles(self, trips: int) -> int:
        return self.entry.cycles + (trips - self.entry.stages + 1) * self.entry.ii + self.exit_cycles


def pipeline(loop: Loop, interleave: bool = True, steps: int = 14000) -> Schedule:
    """The lowest initiation interval that can be found, then the shortest entry, then the shortest epilogue.

    `steps` is what the search may spend on one interval.
    """
    body = Body(loop.body)
    ii, kernel = find_kernel(body, loop.least_trips, steps)
    entries = [merge_preheader(loop, ii, turned, interleave) for turned in rotations(kernel, ii)]
    entry = min(entries, key=lambda entry: (entry.cycles, entry.epilogue_cycles))
    if interleave and loop.body:
        # An interval at its bound has cost no failed search, which leaves more for this one.
        entry = _tighten(loop, body, entry, steps // (2 if ii == body.bound.ii else 6))
    return merge_exit(loop, entry, interleave)


def find_kernel(body: Body, most_stages: int, steps: int) -> tuple[int, list[Place]]:
    """Iterative modulo scheduling finds an interval that works; the search then lowers it while it can."""
    if not body.ops:
        return 1, []
    ii, kernel = next((ii, found) for ii in count(body.bound.ii) if (found := _greedy(body, ii, most_stages)))
    misses = 0
    for lower in range(ii - 1, body.bound.ii - 1, -1):
        if found := searched_kernel(body, lower, most_stages, steps // (1 + 6 * misses)):
            ii, kernel, misses = lower, found, 0
        elif (misses := misses + 1) == 2:
            break
    return ii, kernel


def _greedy(body: Body, ii: int, most_stages: int) -> list[Place] | None:
    paths = body.paths(ii)
    if paths is None or not all(fits_itself(op, ii) for op in body.ops):
        return None
    tries = (iterative_schedule(body.ops, ii, paths, heights(paths, ii / 2 * bool(n), n)) for n in range(_GREEDY_TRIES))
    return min((found for found in tries if found and span(found) <= most_stages * ii), key=span, default=None)


def searched_kernel(body: Body, ii: int, most_stages: int, steps: int) -> list[Place] | None:
    paths = body.paths(ii)
    if paths is None or not all(fits_itself(op, ii) for op in body.ops):
        return None
    horizon = min(most_stages * ii, int(paths.max()) + 2 * ii + _SPARE_CYCLES)
    found = Search(body.ops, 0, ii, paths, horizon).solve([range(horizon)] * len(body.ops), steps)
    return found and from_zero(found)


def rotations(kernel: Sequence[Place], ii: int) -> list[list[Place]]:
    """The schedule with its spare cycles all in the epilogue, and all in the prologue, where they are left out."""
    return [shifted(kernel, cycles) for cycles in dict.fromkeys([-span(kernel) % ii, 0])]


def _iterations(loop: Loop, body: Sequence[Place], starts: range) -> Booked:
    return set().union(*(bookings(zip(loop.body, body, strict=True), start) for start in starts))


def _reach(ops: Sequence[Operation]) -> int:
    """How long after its issue any of these may still hold a unit."""
    return max((cycle for op in ops for way in op.choices for _, cycle in way.units), default=0)


def merge_preheader(loop: Loop, ii: int, body: Sequence[Place], interleave: bool) -> Entry:
    """Pin the prologue, and fill its gaps with the pre-header from the bottom up."""
    stages = max(1, -(-span(body) // ii))
    origin = -(stages - 1) * ii
    top = min([0, *(origin + at.cycle for at in body)])
    limits = [limit if interleave else min(limit, top - 1) for limit in loop.deadlines(ii)]
    for (i, k), distance in between(loop.preheader, loop.body).items():
        limits[i] = min(limits[i], origin + body[k].cycle - distance)
    booked = _iterations(loop, body, range(origin, _reach(loop.preheader), ii))
    places = list_schedule(loop.preheader, limits, booked, -1)
    cycles = -min([top, *(at.cycle for at in places)])
    return Entry(ii, stages, cycles, shifted(places, cycles), body)


def _tighten(loop: Loop, body: Body, entry: Entry, steps: int) -> Entry:
    """Search pre-header and body together, so that the prologue makes room too."""
    ii, once = entry.ii, len(loop.preheader)
    paths = longest_paths(
        once + len(loop.body),
        within(loop.preheader),
        {(i, once + k): distance for (i, k), distance in between(loop.preheader, loop.body).items()},
        {(once + i, once + k): distance for (i, k), distance in body.edges(ii).items()},
    )
    assert paths is not None, "the body has a schedule at this interval"
    search = Search([*loop.preheader, *loop.body], once, ii, paths, entry.cycles + ii)

    def attempt(cycles: int, most_stages: int, tail: int, steps: int) -> Entry | None:
        """With that many cycles before the kernel, and the first iteration over `tail` cycles into it."""
        windows = [range(cycles + deadline + 1) for deadline in loop.deadlines(ii)]
        windows += [range(cycles - (most_stages - 1) * ii, cycles + tail)] * len(loop.body)
        found = search.solve(windows, steps, [*entry.preheader, *shifted(entry.body, entry.origin)])
        if found is None:
            return None
        kernel = shifted(found[once:], -cycles)
        kernel = shifted(kernel, -(min(at.cycle for at in kernel) // ii) * ii)
        return Entry(ii, -(-span(kernel) // ii), cycles, found[:once], kernel)

    # Another stage lengthens the epilogue, so it is the second resort.
    for most_stages in dict.fromkeys([entry.stages, loop.least_trips]):
        while entry.cycles and (better := attempt(entry.cycles - 1, most_stages, ii, steps // 2)):
            entry = better
    while entry.epilogue_cycles:
        stages, tail = divmod(span(entry.body) - 2, ii)
        if not (better := attempt(entry.cycles, stages + 1, tail + 1, steps // 4)):
            break
        entry = better
    return entry


def merge_exit(loop: Loop, entry: Entry, interleave: bool) -> Schedule:
    """Pin the epilogue, and fill its gaps with the exit block from the top down.

    After a short run, the end of the pre-header may still be in flight.
    """
    ii = entry.ii
    shortest = entry.cycles + (max(loop.least_trips, entry.stages) - entry.stages + 1) * ii
    before = [*loop.preheader, *loop.body]
    places = [*shifted(entry.preheader, -shortest), *shifted(entry.body, -ii)]
    limits = [0 if interleave else entry.epilogue_cycles] * len(loop.exit)
    for (i, k), distance in between(before, loop.exit).items():
        limits[k] = max(limits[k], places[i].cycle + distance)
    reach = _reach(before)
    booked = _iterations(loop, entry.body, range(-ii, -span(entry.body) - reach - ii, -ii))
    for longer in range(0, reach, ii):
        booked |= bookings(zip(loop.preheader, entry.preheader, strict=True), -shortest - longer)
    settled = max([0, *(at.cycle + op.settles for op, at in zip(before, places, strict=True))])
    return Schedule(entry, *close_block(loop.exit, limits, booked, settled))
