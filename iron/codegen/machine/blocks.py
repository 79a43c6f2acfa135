"""List scheduling of straight-line code into the gaps that other operations leave."""

from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Literal

from iron.codegen.machine.timing import Operation, Place, within

Booked = set[tuple[str, int]]
"""(unit, cycle) pairs that are taken."""


def bookings(placed: Iterable[tuple[Operation, Place]], shift: int = 0) -> Booked:
    return {(unit, at.cycle + shift + cycle) for op, at in placed for unit, cycle in op.choices[at.choice].units}


def list_schedule(
    ops: Sequence[Operation], limits: Sequence[int], booked: Booked, direction: Literal[1, -1]
) -> list[Place]:
    """Each operation as near to its limit as may be: at or after it going forwards, at or before it going backwards.

    The longest chain still to be placed goes first. `booked` gains the new operations.
    """
    followers: list[list[tuple[int, int]]] = [[] for _ in ops]
    waiting = [0] * len(ops)
    for pair, distance in within(ops).items():
        leader, follower = pair[::direction]
        followers[leader].append((follower, distance))
        waiting[follower] += 1
    height = [op.settles if direction == 1 else 0 for op in ops]
    for i in range(len(ops))[::-direction]:
        height[i] = max([height[i], *(height[j] + distance for j, distance in followers[i])])

    # Counted along the direction, so that a larger number is always further from the limit.
    nearest = [limit * direction for limit in limits]

    def entry(i: int) -> tuple[int, int, int, int]:
        return -height[i], len(ops[i].choices), i * direction, i

    ready = [entry(i) for i in range(len(ops)) if not waiting[i]]
    heapify(ready)
    places: dict[int, Place] = {}
    while ready:
        i = heappop(ready)[-1]
        places[i] = at = next(
            Place(cycle, number)
            for cycle in count(nearest[i] * direction, direction)
            for number, way in enumerate(ops[i].choices)
            if not any((unit, cycle + offset) in booked for unit, offset in way.units)
        )
        booked |= bookings([(ops[i], at)])
        for j, distance in followers[i]:
            nearest[j] = max(nearest[j], at.cycle * direction + distance)
            waiting[j] -= 1
            if not waiting[j]:
                heappush(ready, entry(j))
    return [places[i] for i in range(len(ops))]


def close_block(ops: Sequence[Operation], limits: Sequence[int], booked: Booked, least: int) -> tuple[list[Place], int]:
    """A block and its length, which is at least `least` and lets every result land.

    A branch, which must be last in program order, goes where its delay slots end the block.
    """
    if not (ops and ops[-1].delay_slots):
        places = list_schedule(ops, limits, booked, 1)
        return places, max([least, *(at.cycle + op.settles for op, at in zip(ops, places, strict=True))])
    *rest, branch = ops
    places, length = close_block(rest, limits[:-1], booked, least)
    needs = (places[i].cycle + distance for (i, j), distance in within(ops).items() if j == len(rest))
    places += list_schedule([branch], [max(limits[-1], length - branch.settles, *needs)], booked, 1)
    return places, places[-1].cycle + branch.settles
