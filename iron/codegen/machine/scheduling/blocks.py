"""List scheduling of straight-line code, by itself or into the gaps that other operations leave."""

from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import Literal

from iron.codegen.machine.dependences import Distances, Operation, Place, within

Booked = set[tuple[str, int]]
"""(unit, cycle) pairs that are taken."""
Direction = Literal[1, -1]
"""From the top down, or from the bottom up."""


def bookings(placed: Iterable[tuple[Operation, Place]], shift: int = 0) -> Booked:
    """Each unit that some placed operations use, with the cycle in which they use it."""
    return {(unit, at.cycle + shift + cycle) for op, at in placed for unit, cycle in op.choices[at.choice].units}


def shifted(places: Sequence[Place], cycles: int) -> list[Place]:
    """The same schedule, so many cycles later."""
    return [Place(at.cycle + cycles, at.choice) for at in places]


def _book(op: Operation, cycle: int, direction: Direction, booked: Booked) -> Place:
    """Take the first free place from `cycle` on."""
    while True:
        for number, way in enumerate(op.choices):
            for unit, offset in way.units:
                if (unit, cycle + offset) in booked:
                    break
            else:
                booked.update([(unit, cycle + offset) for unit, offset in way.units])
                return Place(cycle, number)
        cycle += direction


def list_schedule(
    ops: Sequence[Operation], distances: Distances, limits: Sequence[int], booked: Booked, direction: Direction
) -> list[Place]:
    """Each operation as near to its limit as may be: at or after it going down, at or before it going up.

    The longest chain still to be placed goes first. `booked` gains the new operations.
    """
    followers: list[list[tuple[int, int]]] = [[] for _ in ops]
    waiting = [0] * len(ops)
    for pair, distance in distances.items():
        leader, follower = pair[::direction]
        followers[leader].append((follower, distance))
        waiting[follower] += 1
    heights = [op.settles if direction == 1 else op.opening for op in ops]
    for i in range(len(ops))[::-direction]:
        for follower, distance in followers[i]:
            heights[i] = max(heights[i], heights[follower] + distance)

    # Counted along the direction, so that a larger number is always further from the limit.
    nearest = [limit * direction for limit in limits]

    def urgency(i: int) -> tuple[bool, int, int, int, int]:
        """Going up, a branch is first, since only one cycle will do for it."""
        return not ops[i].delay_slots, -heights[i], len(ops[i].choices), i * direction, i

    ready = [urgency(i) for i in range(len(ops)) if not waiting[i]]
    heapify(ready)
    places = [Place(0, 0)] * len(ops)
    while ready:
        i = heappop(ready)[-1]
        places[i] = at = _book(ops[i], nearest[i] * direction, direction, booked)
        for follower, distance in followers[i]:
            nearest[follower] = max(nearest[follower], at.cycle * direction + distance)
            waiting[follower] -= 1
            if not waiting[follower]:
                heappush(ready, urgency(follower))
    return places


def schedule_block(ops: Sequence[Operation], distances: Distances) -> tuple[list[Place], int]:
    """A block and its length, which lets every result land. A branch comes last, and others fill its delay slots."""
    places = list_schedule(ops, distances, [-op.settles for op in ops], set(), -1)
    length = max((op.opening - at.cycle for op, at in zip(ops, places, strict=True)), default=0)
    return shifted(places, length), length


def close_block(ops: Sequence[Operation], limits: Sequence[int], booked: Booked, least: int) -> tuple[list[Place], int]:
    """As `schedule_block`, for a block of at least `least` cycles that starts with others' operations in flight."""
    distances = within(ops)
    count = len(ops) - 1 if ops and ops[-1].delay_slots else len(ops)
    before_branch = {pair: distance for pair, distance in distances.items() if pair[1] < count}
    places = list_schedule(ops[:count], before_branch, limits[:count], booked, 1)
    length = max([least, *(at.cycle + op.settles for op, at in zip(ops, places, strict=False))])
    if count == len(ops):
        return places, length
    branch = ops[-1]
    needs = [places[earlier].cycle + distance for (earlier, later), distance in distances.items() if later == count]
    places.append(_book(branch, max(limits[-1], length - branch.settles, *needs), 1, booked))
    return places, places[-1].cycle + branch.settles
