"""Joining a pipelined loop to the code around it: the pre-header fills gaps in the prologue, the exit in the epilogue.

Time is counted as Peano's tests count it. Operation k of iteration i issues at
`entry - (stages - 1) * ii + i * ii + body[k].cycle`, and exit cycles count from the first bundle after the kernel.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from iron.codegen.machine.dependences import Operation, Place, between, within
from iron.codegen.machine.scheduling.blocks import Booked, bookings, close_block, list_schedule, shifted
from iron.codegen.machine.scheduling.kernels import ModuloKernel
from iron.codegen.machine.scheduling.modulo import span
from iron.ir.whole_numbers import divided_up

LOOP_REGISTERS = ("lc", "ls", "le")
_SLACK = 4
"""No distance from an operation, not even that to a lock, exceeds its `settles` by more."""


class LoopBlocks(Struct, frozen=True):
    """The body of a loop, with the straight code before and after it."""

    preheader: Sequence[Operation]
    body: Sequence[Operation]
    exit: Sequence[Operation]
    least_trips: int
    setup_distance: int
    """In bundles, from each write of a loop register."""
    setup_ends_at: Literal["loop_start", "loop_end"] = "loop_end"
    """With Peano's older rule, that many bundles lie between the write and the kernel."""

    def deadlines(self, ii: int) -> list[int]:
        """The last cycle for each pre-header operation, counted from the kernel's first."""
        counted = ii if self.setup_ends_at == "loop_end" else 0
        setup = min(-1, counted - 1 - self.setup_distance)
        return [setup if any(a.register in LOOP_REGISTERS for a in op.writes) else -1 for op in self.preheader]


class LoopEntry(Struct, frozen=True):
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
    """Where the code before and after a pipelined loop goes."""

    entry: LoopEntry
    exit: Sequence[Place]
    exit_cycles: int

    def cycles(self, trips: int) -> int:
        return self.entry.cycles + (trips - self.entry.stages + 1) * self.entry.ii + self.exit_cycles


def join(loop: LoopBlocks, kernel: ModuloKernel, interleave: bool) -> Schedule:
    """The shortest way into the kernel and out of it. Without `interleave`, prologue and epilogue stand alone."""
    joiner = _Joiner(loop, kernel)
    # Greedy merging could lose by a cycle, so the plain schedule stays in the running.
    schedules = [
        joiner.exit(joiner.entry(rotation, merges), merges)
        for merges in dict.fromkeys([interleave, False])
        for rotation in kernel.rotations
    ]
    return min(schedules, key=lambda schedule: (schedule.cycles(loop.least_trips), schedule.entry.cycles))


def _reach(ops: Sequence[Operation]) -> int:
    """How long after its issue any of these may still hold a unit."""
    return max((cycle for op in ops for way in op.choices for _, cycle in way.units), default=0)


class _Joiner:
    def __init__(self, loop: LoopBlocks, kernel: ModuloKernel) -> None:
        self.loop, self.ii = loop, kernel.ii
        self.in_preheader = within(loop.preheader)
        # The middle of a long kernel is too far from both neighbours to concern them.
        latency = max((op.settles for op in (*loop.preheader, *loop.body)), default=0) + _SLACK
        cycles = [[rotation[k].cycle for rotation in kernel.rotations] for k in range(len(loop.body))]
        prologue = (kernel.stages - 1) * kernel.ii
        early = [k for k, each in enumerate(cycles) if min(each) < prologue + latency]
        late = [k for k, each in enumerate(cycles) if max(each) >= kernel.ii - latency]
        to_early = between(loop.preheader, [loop.body[k] for k in early], kernel="later")
        self.preheader_to_body = {(i, early[k]): distance for (i, k), distance in to_early.items()}
        self.preheader_to_exit = between(loop.preheader, loop.exit)
        from_late = between([loop.body[k] for k in late], loop.exit, kernel="earlier")
        self.body_to_exit = {(late[k], i): distance for (k, i), distance in from_late.items()}
        self.reach = _reach([*loop.preheader, *loop.body])

    def _iterations(self, body: Sequence[Place], starts: range, window: range) -> Booked:
        """The units that the iterations which start in those cycles hold in the cycles of `window`."""
        booked: Booked = set()
        for start in starts:
            issues = range(window.start - start - self.reach, window.stop - start)
            placed = [(op, at) for op, at in zip(self.loop.body, body, strict=True) if at.cycle in issues]
            booked |= bookings(placed, start)
        return booked

    def entry(self, body: Sequence[Place], interleave: bool) -> LoopEntry:
        """Pin the prologue, and fill its gaps with the pre-header from the bottom up."""
        loop, ii = self.loop, self.ii
        stages = max(1, divided_up(span(body), ii))
        origin = -(stages - 1) * ii
        top = min([0, *(origin + at.cycle for at in body)])
        limits = [limit if interleave else min(limit, top - 1) for limit in loop.deadlines(ii)]
        for (i, k), distance in self.preheader_to_body.items():
            limits[i] = min(limits[i], origin + body[k].cycle - distance)
        booked = self._iterations(body, range(origin, self.reach, ii), range(origin, self.reach))
        places = list_schedule(loop.preheader, self.in_preheader, limits, booked, -1)
        cycles = -min([top, *(at.cycle - op.opening for op, at in zip(loop.preheader, places, strict=True))])
        return LoopEntry(ii, stages, cycles, shifted(places, cycles), body)

    def exit(self, entry: LoopEntry, interleave: bool) -> Schedule:
        """Pin the epilogue, and fill its gaps with the exit block from the top down.

        The distances hold even after one pass of the kernel, when the end of the pre-header may still be in flight.
        """
        loop, ii = self.loop, self.ii
        shortest = entry.cycles + ii
        preheader, body = shifted(entry.preheader, -shortest), shifted(entry.body, -ii)
        limits = [max(0 if interleave else entry.epilogue_cycles, op.opening - shortest) for op in loop.exit]
        for places, distances in (preheader, self.preheader_to_exit), (body, self.body_to_exit):
            for (i, k), distance in distances.items():
                limits[k] = max(limits[k], places[i].cycle + distance)
        booked = self._iterations(entry.body, range(-ii, -span(entry.body) - self.reach - ii, -ii), range(span(body)))
        for longer in range(0, self.reach - ii, ii):
            booked |= bookings(zip(loop.preheader, preheader, strict=True), -longer)
        before = zip([*loop.preheader, *loop.body], [*preheader, *body], strict=True)
        settled = max([0, *(at.cycle + op.settles for op, at in before)])
        return Schedule(entry, *close_block(loop.exit, limits, booked, settled))
