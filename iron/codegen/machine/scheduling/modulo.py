"""A loop body's lower bounds, and Rau's iterative modulo scheduling."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from iron.codegen.machine.scheduling.blocks import shifted
from iron.codegen.machine.scheduling.dependences import Distances, Operation, Place, across, within

Matrix = NDArray[np.int32]
UNRELATED = -(1 << 20)
_PLACEMENTS_PER_OPERATION = 5


def longest_paths(size: int, *edges: Distances) -> Matrix | None:
    """The least distance that the edges imply between every two operations, or None if they contradict each other."""
    paths = np.full((size, size), UNRELATED, np.int32)
    np.fill_diagonal(paths, 0)
    for distances in filter(None, edges):
        index = tuple(np.array(list(distances)).T)
        paths[index] = np.maximum(paths[index], list(distances.values()))
    for k in range(size):
        if paths[k, k] > 0:
            return None
        np.maximum(paths, paths[:, k, None] + paths[k], out=paths)
    return None if (paths.diagonal() > 0).any() else paths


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
        bounds.append(Bound(-(-uses // len(units)), f"{uses} on {' and '.join(sorted(units))}"))
    if ops and ops[-1].delay_slots:
        bounds.append(Bound(ops[-1].settles, "its branch and the delay slots"))
    return max(bounds, key=lambda bound: bound.ii, default=Bound(1, "an empty body"))


class Body:
    """The operations of one iteration, in program order, and their dependences.

    The registers in `renamed` do not tie one iteration to the next, as if each iteration had its own.
    """

    def __init__(self, ops: Sequence[Operation], renamed: Collection[Hashable] = ()) -> None:
        self.ops = ops
        self.inside = within(ops)
        if renamed:
            ops = [replace(op, writes=tuple(a for a in op.writes if a.register not in renamed)) for op in ops]
        self.carried = across(ops)

    @cached_property
    def alone(self) -> Matrix:
        """The least distances within one iteration."""
        paths = longest_paths(len(self.ops), self.inside)
        assert paths is not None
        return paths

    def edges(self, ii: int) -> Distances:
        edges = dict(self.inside)
        for pair, distance in self.carried.items():
            edges[pair] = max(distance - ii, edges.get(pair, UNRELATED))
        return edges

    def paths(self, ii: int) -> Matrix | None:
        return longest_paths(len(self.ops), self.edges(ii))

    @cached_property
    def resource_bound(self) -> Bound:
        return resource_bound(self.ops)

    @cached_property
    def bound(self) -> Bound:
        low = self.resource_bound.ii
        if self.paths(low) is not None:
            return self.resource_bound
        high = next(low << k for k in count(1) if self.paths(low << k) is not None)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.paths(middle) is None else (low, middle)
        return Bound(high, "a dependence between iterations")


class ModuloTable:
    """Which operation holds each unit in each cycle of the kernel. Cycles are counted along `direction`."""

    def __init__(self, ops: Sequence[Operation], ii: int, direction: int) -> None:
        self.ops, self.ii, self.direction = ops, ii, direction
        self.holders: dict[tuple[str, int], int] = {}
        self.places: dict[int, Place] = {}

    def _cells(self, i: int, at: Place) -> list[tuple[str, int]]:
        issue = at.cycle * self.direction
        return [(unit, (issue + cycle) % self.ii) for unit, cycle in self.ops[i].choices[at.choice].units]

    def rivals(self, i: int, at: Place) -> set[int]:
        return {self.holders[cell] for cell in self._cells(i, at) if cell in self.holders}

    def first_free(self, i: int, cycles: range) -> Place | None:
        ways = range(len(self.ops[i].choices))
        return next((at for cycle in cycles for way in ways if not self.rivals(i, at := Place(cycle, way))), None)

    def add(self, i: int, at: Place) -> None:
        self.places[i] = at
        self.holders.update(dict.fromkeys(self._cells(i, at), i))

    def remove(self, i: int) -> Place:
        at = self.places.pop(i)
        for cell in self._cells(i, at):
            del self.holders[cell]
        return at


def fits_itself(op: Operation, ii: int) -> bool:
    """An operation that holds a unit twice can collide with its own next iteration."""
    return all(len({(unit, cycle % ii) for unit, cycle in way.units}) == len(way.units) for way in op.choices)


def heights(paths: Matrix, shake: float = 0, seed: int = 0) -> list[float]:
    """The usual priorities: the longest path from each operation. Each is raised at random by up to `shake`."""
    random = Random(seed)
    return [height + random.uniform(0, shake) for height in paths.max(axis=1).tolist()]


def iterative_schedule(
    ops: Sequence[Operation], ii: int, paths: Matrix, priorities: Sequence[float], direction: Literal[1, -1] = 1
) -> list[Place] | None:
    """By priority, each operation takes its first free cycle, or else takes one by force and evicts its rivals.

    A `direction` of -1 schedules from the bottom up. The first operation of the result is in cycle 0.
    """
    size, paths = len(ops), paths if direction == 1 else paths.T
    entries = [(-priority, i * direction, i) for i, priority in enumerate(priorities)]
    table, pending = ModuloTable(ops, ii, direction), sorted(entries)
    cycles = np.full(size, UNRELATED, np.int32)
    depth, tried = paths.max(axis=0), [-1] * size
    for _ in range(_PLACEMENTS_PER_OPERATION * size):
        if not pending:
            break
        i = heappop(pending)[-1]
        earliest = max(int(depth[i]), int((cycles + paths[:, i]).max()))
        at = table.first_free(i, range(earliest, earliest + ii))
        if at is None:
            forced = (Place(max(earliest, tried[i] + 1), way) for way in range(len(ops[i].choices)))
            at = min(forced, key=lambda place: len(table.rivals(i, place)))
        (too_early,) = ((cycles >= 0) & (cycles < at.cycle + paths[i])).nonzero()
        for j in table.rivals(i, at).union(too_early.tolist()):
            table.remove(j)
            heappush(pending, entries[j])
            cycles[j] = UNRELATED
        table.add(i, at)
        cycles[i] = tried[i] = at.cycle
    if pending:
        return None
    return from_zero([Place(at.cycle * direction, at.choice) for _, at in sorted(table.places.items())])


def from_zero(places: Sequence[Place]) -> list[Place]:
    return shifted(places, -min((at.cycle for at in places), default=0))


def span(places: Sequence[Place]) -> int:
    """The cycles from 0 to the last operation."""
    return max((at.cycle + 1 for at in places), default=0)
