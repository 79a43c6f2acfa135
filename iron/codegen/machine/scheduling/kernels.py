"""The search for a loop's kernel: the lowest initiation interval at which its body has a usable schedule.

This is the one scheduler of loops. It sees only operations, so it serves both the compiler, whose bodies have virtual
registers, and loops whose registers are fixed.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from iron.codegen.machine.scheduling.blocks import Direction, schedule_block, shifted
from iron.codegen.machine.scheduling.dependences import Operation, Place
from iron.codegen.machine.scheduling.modulo import (
    Body,
    Bound,
    fits_itself,
    from_zero,
    heights,
    iterative_schedule,
    span,
)
from iron.codegen.machine.scheduling.search import Search

_COPIED_INSTRUCTIONS = 400
"""About how many instructions prologue and epilogue may add, out of 16 KiB of program memory."""
_SHORT_BODY = 64
"""In instructions. A short body is worth several tries."""
_SEARCH_STEPS = 400
_SPARE_CYCLES = 4


class Version(NamedTuple):
    """One way to write a loop's body."""

    body: Body
    accepts: Callable[[int, Sequence[Place]], bool] | None = None
    """Whether the registers suffice for a schedule at an interval. None if they are fixed already."""
    failure: str = "the gaps that slots, ports and latencies leave"
    """What to blame if it has no schedule."""


class Kernel(NamedTuple):
    ii: int
    rotations: Sequence[Sequence[Place]]
    """One schedule, cut into stages in each way worth trying."""
    bound: Bound
    limit: str
    """What kept the interval from being lower."""

    @property
    def stages(self) -> int:
        return max(1, -(-span(self.rotations[0]) // self.ii))


def serial_kernel(ops: Sequence[Operation], bound: Bound, limit: str) -> Kernel:
    """A kernel in which each trip is over before the next starts."""
    places, length = schedule_block(ops)
    return Kernel(max(length, 1), [places], bound, limit)


def find_kernel(versions: Callable[[int], Sequence[Version]], bound: Bound, size: int, trips: int) -> Kernel:
    """`versions` gives the bodies to try at an interval, the best first. The last one that was asked has the kernel.

    The body has `size` instructions, and runs at least `trips` times.
    """
    most_stages = min(trips, 2 + _COPIED_INSTRUCTIONS // max(size, 1))
    limit = bound.reason
    for ii in _intervals(bound.ii, size):
        candidates = versions(ii)
        reason = candidates[0].failure
        for number, (body, accepts, failure) in enumerate(candidates):
            if body.alone.max(initial=0) >= most_stages * ii:
                if not number:
                    reason = f"its latency, over at most {most_stages} stages"
                    break
                continue
            thorough = size <= _SHORT_BODY and ii <= bound.ii + 2 and (accepts is not None or not number)
            if accepts and reason != "the number of registers":
                reason = failure
            for rotations in _schedules(body, ii, most_stages, thorough):
                if accepts is None or accepts(ii, rotations[0]):
                    return Kernel(ii, rotations, bound, limit)
                reason = "the number of registers"
        limit = reason
    raise AssertionError("the intervals never end")


def _intervals(first: int, instructions: int) -> Iterator[int]:
    """For a short body, every interval at first, and then ever longer strides."""
    ii = first
    while True:
        yield ii
        ii += 1 + (min(ii // 10, (ii - first) // 2) if instructions <= _SHORT_BODY else ii * instructions // 1200)


def _schedules(body: Body, ii: int, most_stages: int, thorough: bool) -> Iterator[list[list[Place]]]:
    paths = body.paths(ii) if ii >= body.resource_bound.ii else None
    if paths is None or paths.max() >= most_stages * ii or not all(fits_itself(op, ii) for op in body.ops):
        return
    # From the bottom up, values are made just in time; and in program order they are known to fit the registers.
    ways: list[tuple[Sequence[float], Direction]] = [(range(len(body.ops)), -1)]
    if len(body.ops) <= _SHORT_BODY:
        ways.insert(0, (heights(paths.T), -1))
    if thorough:
        ways += [(heights(paths), 1), (heights(paths.T, ii / 2), -1)]
    found = False
    for priorities, direction in ways:
        places = iterative_schedule(body.ops, ii, paths, priorities, direction)
        if places and (rotations := _rotations(body.ops, ii, places, most_stages)):
            found = True
            yield rotations
    if thorough and not found:
        horizon = min(most_stages * ii, int(paths.max()) + 2 * ii + _SPARE_CYCLES)
        places = Search(body.ops, 0, ii, paths, horizon).solve([range(horizon)] * len(body.ops), _SEARCH_STEPS)
        if places and (rotations := _rotations(body.ops, ii, from_zero(places), most_stages)):
            yield rotations


def _rotations(ops: Sequence[Operation], ii: int, places: Sequence[Place], most_stages: int) -> list[list[Place]]:
    """The schedule with its spare cycles all in the prologue, where they are left out, and all in the epilogue.

    A branch has to go where its delay slots end the kernel. A store of part of a word must not be in the last bundle,
    from which silicon has been seen to drop it.
    """
    shifts = [-span(places) % ii, 0]
    if ops[-1].delay_slots:
        shifts = [(-ops[-1].settles - places[-1].cycle) % ii]
    part_words = [i for i, op in enumerate(ops) if op.memory and op.memory.last > op.memory.first]
    rotations = []
    for shift in dict.fromkeys(shifts):
        rotated = shifted(places, shift)
        if span(rotated) <= most_stages * ii and all(rotated[i].cycle % ii != ii - 1 for i in part_words):
            rotations.append(rotated)
    return rotations
