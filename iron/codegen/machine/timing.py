"""Operations as a scheduler sees them, and the least distances between them.

The pipeline is exposed: nothing waits for a result, so these distances are all that keeps a program right.
Cycle 1 is the cycle of issue. A distance may be negative.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

EARLIEST_ACCESS = 5
"""No operation touches memory before this cycle."""


class Access(NamedTuple):
    """When one indivisible register is read or written, and over which bypass."""

    register: str
    cycle: int
    bypass: str | None = None


class Memory(NamedTuple):
    """Accesses to different objects never alias."""

    object: str
    stores: bool
    first: int
    last: int
    ordered: bool = True
    """False where no iteration of a loop touches what an earlier one stored."""
    base: Hashable = None
    extent: range | None = None
    """The bytes touched, counted from an address that is the same wherever `base` is."""

    def must_precede(self, later: Memory, across: bool) -> bool:
        if across:
            return self.ordered if self.stores else later.stores
        if self.extent and later.extent and self.base == later.base:
            apart = self.extent.stop <= later.extent.start or later.extent.stop <= self.extent.start
            return (self.stores or later.stores) and not apart
        return self.stores or later.stores


class Choice(NamedTuple):
    """One way to issue an operation. `units` holds (unit, cycle) for its slots, ports and banks."""

    slot: str
    units: tuple[tuple[str, int], ...]


def choice(slot: str, units: Sequence[tuple[str, int]]) -> Choice:
    slots = ("alu", "mv") if slot == "lng" else (slot,)
    return Choice(slot, (*((name, 1) for name in slots), *dict.fromkeys(units)))


class Operation(Struct, frozen=True, eq=False, dict=True):
    choices: tuple[Choice, ...]
    writes: tuple[Access, ...]
    reads: tuple[Access, ...]
    memory: Memory | None = None
    delay_slots: int = 0

    @cached_property
    def settles(self) -> int:
        """The distance after which any operation at all may follow."""
        access = self.memory.last - EARLIEST_ACCESS + 1 if self.memory else 1
        return max(access, 1 + self.delay_slots, *(a.cycle for a in (*self.writes, *self.reads)))


class Place(NamedTuple):
    cycle: int
    choice: int


Distances = dict[tuple[int, int], int]
"""(earlier, later) to the least number of cycles from the issue of one to that of the other."""


def _bypassed(write: Access, read: Access) -> bool:
    return write.bypass is not None and write.bypass == read.bypass


def _hazards(earlier: Sequence[Operation], later: Sequence[Operation], across: bool) -> Iterator[tuple[int, int, int]]:
    writers: dict[str, list[tuple[int, Access]]] = defaultdict(list)
    readers: dict[str, list[tuple[int, Access]]] = defaultdict(list)
    objects: dict[str, list[tuple[int, Memory]]] = defaultdict(list)
    for i, op in enumerate(earlier):
        for access in op.writes:
            writers[access.register].append((i, access))
        for access in op.reads:
            readers[access.register].append((i, access))
        if op.memory:
            objects[op.memory.object].append((i, op.memory))
    for j, op in enumerate(later):
        for read in op.reads:
            for i, write in writers[read.register]:
                yield i, j, write.cycle - read.cycle + 1 - _bypassed(write, read)
        for write in op.writes:
            for i, read in readers[write.register]:
                yield i, j, read.cycle - write.cycle + _bypassed(write, read)
            for i, first in writers[write.register]:
                yield i, j, first.cycle - write.cycle + 1
        if op.memory:
            for i, memory in objects[op.memory.object]:
                if memory.must_precede(op.memory, across):
                    yield i, j, memory.last - op.memory.first + 1


def between(earlier: Sequence[Operation], later: Sequence[Operation], across: bool = False) -> Distances:
    """When all of `earlier` comes first in the program. `across` says that the two are iterations of one loop."""
    distances: Distances = {}
    for i, j, distance in _hazards(earlier, later, across):
        if distances.get((i, j), distance) <= distance:
            distances[i, j] = distance
    return distances


def within(ops: Sequence[Operation]) -> Distances:
    """Between operations in program order."""
    return {(i, j): distance for (i, j), distance in between(ops, ops).items() if i < j}
