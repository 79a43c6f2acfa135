"""A loop body's lower bounds, and Rau's iterative modulo scheduling."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from heapq import heappop, heappush
from random import Random
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from iron.codegen.machine.dependences import Distances, Operation, Place, across, within
from iron.codegen.machine.scheduling.blocks import Direction, shifted
from iron.ir.whole_numbers import divided_up

Matrix = NDArray[np.int16]
"""The least distance from each operation to each other."""
UNRELATED = -16000
"""Far below any real distance, yet two of them add up within 16 bits."""
_PLACEMENTS_PER_OPERATION = 5


class Bound(NamedTuple):
    """No initiation interval is below `ii`, because of `reason`."""

    ii: int
    reason: str


def resource_bound(ops: Sequence[Operation]) -> Bound:
    """From the set of units, such as both load slots, that is asked for most often."""
    needs: Counter[frozenset[str]] = Counter()
    for choices, times in Counter(op.choices for op in ops).items():
        common = set.intersection(*({unit for unit, _ in way.units} for way in choices))
        for unit, _ in choices[0].units:
            if unit in common:
                needs[frozenset([unit])] += times
        slots = frozenset(way.units[0][0] for way in choices)
        if not common & slots:
            needs[slots] += times
    bounds = []
    for units in needs:
        uses = sum(times for subset, times in needs.items() if subset <= units)
        bounds.append(Bound(divided_up(uses, len(units)), f"{uses} on {' and '.join(sorted(units))}"))
    if ops and ops[-1].delay_slots:
        bounds.append(Bound(ops[-1].settles, "its branch and the delay slots"))
    return max(bounds, key=lambda bound: bound.ii, default=Bound(1, "an empty body"))


class Body:
    """The operations of one iteration, in program order, and their dependences."""

    def __init__(self, ops: Sequence[Operation]) -> None:
        self.ops = ops
        self.inside = within(ops)
        self._paths: dict[int, Matrix | None] = {}

    @cached_property
    def carried(self) -> Distances:
        """From one iteration to the next."""
        return across(self.ops)

    @cached_property
    def alone(self) -> Matrix:
        """The least distances within one iteration."""
        size = len(self.ops)
        paths = np.full((size, size), UNRELATED, np.int16)
        np.fill_diagonal(paths, 0)
        for (earlier, later), distance in sorted(self.inside.items(), reverse=True):
            np.maximum(paths[earlier], paths[later] + distance, out=paths[earlier])
        return paths

    @cached_property
    def resource_bound(self) -> Bound:
        return resource_bound(self.ops)

    def paths(self, ii: int) -> Matrix | None:
        """The least distances when an iteration starts every `ii` cycles, or None if they contradict each other."""
        if ii not in self._paths:
            self._paths[ii] = _close(self.alone, self.carried, ii)
        return self._paths[ii]

    def bound(self, renamed: Collection[Hashable] = ()) -> Bound:
        """The registers in `renamed` do not tie one iteration to the next, as if each iteration had its own."""
        carried = self.carried
        if renamed:
            lasting = [tuple(write for write in op.writes if write.register not in renamed) for op in self.ops]
            carried = across([replace(op, writes=writes) for op, writes in zip(self.ops, lasting, strict=True)])
        # Cycles of dependences that span one iteration give the bound, but for the rare one that spans more.
        ii = max([0, *(distance + int(self.alone[later, earlier]) for (earlier, later), distance in carried.items())])
        ii = max(ii, self.resource_bound.ii)
        while _close(self.alone, carried, ii) is None:
            ii += 1
        return self.resource_bound if ii == self.resource_bound.ii else Bound(ii, "a dependence between iterations")


def _close(alone: Matrix, carried: Distances, ii: int) -> Matrix | None:
    """Floyd and Warshall's algorithm. A path leaves an iteration only by a carried edge, so only their ends matter."""
    edges = [(earlier, later, distance - ii) for (earlier, later), distance in carried.items()]
    if any(distance + alone.item(later, earlier) > 0 for earlier, later, distance in edges):
        return None
    edges = [(earlier, later, distance) for earlier, later, distance in edges if distance > alone.item(earlier, later)]
    # Transposed, the distances to an operation lie side by side.
    within_one = np.ascontiguousarray(alone.T)
    to = within_one.copy()
    for earlier, later, distance in edges:
        row = to[later]
        if distance > row.item(earlier):
            np.maximum(row, within_one[earlier] + distance, out=row)
    for pivot in sorted({later for _, later, _ in edges}):
        if to.item(pivot, pivot) > 0:
            return None
        np.maximum(to, to[:, pivot, None] + to[pivot], out=to)
    return None if (to.diagonal() > 0).any() else to.T


class _ReservationTable:
    """Which operation holds each unit in each cycle of the kernel. Cycles are counted along `direction`."""

    def __init__(self, ops: Sequence[Operation], ii: int, direction: Direction) -> None:
        self.ops, self.ii, self.direction = ops, ii, direction
        self.holders: dict[str, dict[int, int]] = defaultdict(dict)
        self.taken: dict[str, int] = defaultdict(int)
        """For each unit, its cycles as the bits of an integer. They are there twice, so that a shift rotates them."""
        self.places: dict[int, tuple[int, int]] = {}
        """The cycle and the choice of each operation."""
        self._twice = 1 | 1 << ii

    def rivals(self, i: int, cycle: int, choice: int) -> set[int]:
        """The operations that are in the way of one."""
        found = set()
        for unit, offset in self.ops[i].choices[choice].units:
            if (holder := self.holders[unit].get((cycle + offset * self.direction) % self.ii)) is not None:
                found.add(holder)
        return found

    def first_free(self, i: int, earliest: int) -> tuple[int, int] | None:
        """A cycle and a choice."""
        least_delay, best = self.ii, None
        for number, way in enumerate(self.ops[i].choices):
            blocked = 0
            for unit, offset in way.units:
                blocked |= self.taken[unit] >> (earliest + offset * self.direction) % self.ii
            if not blocked & 1:
                return earliest, number
            delay = (blocked ^ blocked + 1).bit_length() - 1
            if delay < least_delay:
                least_delay, best = delay, (earliest + delay, number)
        return best

    def add(self, i: int, cycle: int, choice: int) -> None:
        self.places[i] = cycle, choice
        for unit, offset in self.ops[i].choices[choice].units:
            row = (cycle + offset * self.direction) % self.ii
            self.holders[unit][row] = i
            self.taken[unit] |= self._twice << row

    def remove(self, i: int) -> None:
        cycle, choice = self.places.pop(i)
        for unit, offset in self.ops[i].choices[choice].units:
            row = (cycle + offset * self.direction) % self.ii
            del self.holders[unit][row]
            self.taken[unit] ^= self._twice << row


def fits_itself(op: Operation, ii: int) -> bool:
    """An operation that holds a unit twice can collide with its own next iteration."""
    return all(len({(unit, cycle % ii) for unit, cycle in way.units}) == len(way.units) for way in op.choices)


def heights(paths: Matrix) -> list[int]:
    """The usual priorities: the longest path from each operation."""
    longest: list[int] = paths.max(axis=1).tolist()
    return longest


def shaken(priorities: Sequence[float], most: float) -> list[float]:
    """Each raised at random by up to `most`."""
    random = Random(0)
    return [priority + random.uniform(0, most) for priority in priorities]


def iterative_schedule(
    ops: Sequence[Operation], ii: int, paths: Matrix, priorities: Sequence[float], direction: Direction
) -> list[Place] | None:
    """By priority, each operation takes its first free cycle, or else takes one by force and evicts its rivals.

    The first operation of the result is in cycle 0.
    """
    size = len(ops)
    distances = (paths if direction == 1 else paths.T).astype(np.int32)
    leaving, arriving = list(distances), list(np.ascontiguousarray(distances.T))
    entries = [(-priority, i * direction, i) for i, priority in enumerate(priorities)]
    table, pending = _ReservationTable(ops, ii, direction), sorted(entries)
    # An operation that has no place holds none back, and is never too early.
    cycles_or_low = np.full(size, UNRELATED, np.int32)
    cycles_or_high = np.full(size, -4 * UNRELATED, np.int32)
    depths, tried = distances.max(axis=0).tolist(), [-1] * size
    for _ in range(_PLACEMENTS_PER_OPERATION * size):
        if not pending:
            break
        i = heappop(pending)[-1]
        bounds = cycles_or_low + arriving[i]
        earliest = max(depths[i], bounds.item(bounds.argmax()))
        evicted: set[int] = set()
        if free := table.first_free(i, earliest):
            cycle, choice = free
        else:
            cycle = max(earliest, tried[i] + 1)
            rivals = [table.rivals(i, cycle, choice) for choice in range(len(ops[i].choices))]
            evicted = min(rivals, key=len)
            choice = rivals.index(evicted)
        # The distances are those of whole paths, so at its earliest an operation is in time for all that follow it.
        if cycle > earliest:
            latest = cycles_or_high - leaving[i]
            if latest.item(latest.argmin()) < cycle:
                evicted.update((latest < cycle).nonzero()[0].tolist())
        for j in evicted:
            table.remove(j)
            heappush(pending, entries[j])
            cycles_or_low[j], cycles_or_high[j] = UNRELATED, -4 * UNRELATED
        table.add(i, cycle, choice)
        cycles_or_low[i] = cycles_or_high[i] = tried[i] = cycle
    if pending:
        return None
    return from_zero([Place(cycle * direction, choice) for _, (cycle, choice) in sorted(table.places.items())])


def from_zero(places: Sequence[Place]) -> list[Place]:
    """The same schedule, moved so that it starts in cycle 0."""
    return shifted(places, -min((at.cycle for at in places), default=0))


def span(places: Sequence[Place]) -> int:
    """The cycles from 0 to the last operation."""
    return max((at.cycle + 1 for at in places), default=0)
