"""Operations as a scheduler sees them, and the least distances between them.

The pipeline is exposed: nothing waits for a result, so these distances are all that keeps a program right.
Cycle 1 is the cycle of issue. A distance may be negative.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

EARLIEST_ACCESS = 5
"""No operation touches memory before this cycle."""
_STALL_CYCLE, _RESUME_CYCLE = 2, 8
"""Of a lock operation. Earlier accesses must be over by the first, and later ones must start after the second."""
_MOST_ACCESSES_COMPARED = 96
"""After so many accesses to one object a store waits for them all, so that long blocks take linear time."""


class RegisterUse(NamedTuple):
    """When one indivisible register is read or written, and over which bypass."""

    register: Hashable
    cycle: int
    bypass: str | None = None


class MemoryUse(NamedTuple):
    """Accesses to different objects never alias."""

    object: str
    stores: bool
    first: int
    last: int
    """The cycles in which it touches memory."""
    ordered: bool = True
    """False where no iteration of a loop touches what an earlier one stored."""
    base: Hashable = None
    extent: range | None = None
    """The bytes touched, counted from an address that is the same wherever `base` is."""

    def may_overlap(self, other: MemoryUse) -> bool:
        """Within one iteration."""
        if self.extent and other.extent and self.base == other.base:
            return self.extent.start < other.extent.stop and other.extent.start < self.extent.stop
        return True


class Choice(NamedTuple):
    """One way to issue an operation. `units` holds (unit, cycle) for its slots, ports and banks."""

    slot: str
    units: tuple[tuple[str, int], ...]


def choice(slot: str, units: Sequence[tuple[str, int]]) -> Choice:
    """Issuing in one slot, with the units that this takes. A long instruction takes two slots."""
    slots = ("alu", "mv") if slot == "lng" else (slot,)
    return Choice(slot, (*((name, 1) for name in slots), *dict.fromkeys(units)))


class Operation(Struct, frozen=True, eq=False, dict=True):
    """An instruction as a scheduler sees it: the ways to issue it, and what it reads and writes."""

    choices: tuple[Choice, ...]
    writes: tuple[RegisterUse, ...]
    reads: tuple[RegisterUse, ...]
    memory: MemoryUse | None = None
    delay_slots: int = 0
    clears_branches: int = 0
    """If it can stall the core for any length of time, it stays out of delay slots: a branch comes so much later."""
    fence: int = 0
    """For a lock operation, which no access may cross: the least distance to the next one."""
    bars_locks: int = 0
    """The last cycle in which a lock must not stall it, if that is after its access."""

    @property
    def busy_until(self) -> int:
        return max(self.memory.last, self.bars_locks) if self.memory else 0

    @cached_property
    def settles(self) -> int:
        """The distance after which any block of code may follow."""
        distance = 1 + self.delay_slots
        if self.memory:
            distance = max(distance, self.busy_until - EARLIEST_ACCESS + 1)
        if self.fence:
            distance = max(distance, _RESUME_CYCLE - EARLIEST_ACCESS + 1, self.fence - self.opening)
        for access in (*self.writes, *self.reads):
            distance = max(distance, access.cycle)
        return distance

    @property
    def opening(self) -> int:
        """Its first possible cycle in a block, since the block before may end with an access."""
        return EARLIEST_ACCESS - _STALL_CYCLE if self.fence else 0


class Place(NamedTuple):
    """The cycle in which an operation issues, and which of its choices it takes."""

    cycle: int
    choice: int


Distances = dict[tuple[int, int], int]
"""(earlier, later) to the least number of cycles from the issue of one to that of the other.

Those that follow from others are mostly left out.
"""
Side = Literal["earlier", "later"]


class _History:
    """The operations so far that a later one may have to keep its distance from."""

    def __init__(self, forgets: bool = True) -> None:
        self.forgets = forgets
        self.writes: dict[Hashable, list[tuple[int, RegisterUse]]] = {}
        """For each register, by the last operation that wrote it."""
        self.reads: dict[Hashable, list[tuple[int, RegisterUse]]] = defaultdict(list)
        """For each register, since it was last written."""
        self.loads: dict[str, list[tuple[int, MemoryUse]]] = defaultdict(list)
        self.stores: dict[str, list[tuple[int, MemoryUse]]] = defaultdict(list)
        self.unfenced: list[tuple[int, Operation]] = []
        self.fence: tuple[int, Operation] | None = None
        self.waits: list[tuple[int, int]] = []
        """Each with the distance that a branch keeps from it."""

    def register_hazards(self, op: Operation) -> list[tuple[int, int]]:
        """Earlier operations, each with a distance from it."""
        hazards = []
        for register, cycle, bypass in op.reads:
            for earlier, write in self.writes.get(register, ()):
                delay = 0 if bypass and bypass == write.bypass else 1
                hazards.append((earlier, write.cycle - cycle + delay))
        for register, cycle, bypass in op.writes:
            for earlier, read in self.reads.get(register, ()):
                delay = 1 if bypass and bypass == read.bypass else 0
                hazards.append((earlier, read.cycle - cycle + delay))
            for earlier, write in self.writes.get(register, ()):
                hazards.append((earlier, write.cycle - cycle + 1))
        return hazards

    def memory_hazards(self, op: Operation, overlapping_only: bool = True) -> list[tuple[int, int]]:
        hazards = []
        if memory := op.memory:
            rivals = self.stores[memory.object]
            if memory.stores:
                rivals = rivals + self.loads[memory.object]
            for earlier, other in rivals:
                if not overlapping_only or other.may_overlap(memory):
                    hazards.append((earlier, other.last - memory.first + 1))
            if self.fence:
                hazards.append((self.fence[0], _RESUME_CYCLE - memory.first + 1))
        if op.fence:
            hazards += [(earlier, other.busy_until - _STALL_CYCLE + 1) for earlier, other in self.unfenced]
            if self.fence:
                hazards.append((self.fence[0], self.fence[1].fence))
        if op.delay_slots:
            hazards += self.waits
        return hazards

    def forget_registers(self, op: Operation) -> None:
        """Whatever follows a write keeps its distance from that, and so from all before it."""
        for write in op.writes:
            self.writes.pop(write.register, None)
            self.reads.pop(write.register, None)

    def add_registers(self, number: int, op: Operation) -> None:
        if self.forgets:
            self.forget_registers(op)
        for write in op.writes:
            self.writes.setdefault(write.register, []).append((number, write))
        for read in op.reads:
            self.reads[read.register].append((number, read))

    def add(self, number: int, op: Operation) -> list[tuple[int, int]]:
        """Append an operation, and give its hazards."""
        memory = op.memory
        crowded = False
        if memory and memory.stores and self.forgets:
            crowded = len(self.loads[memory.object]) + len(self.stores[memory.object]) > _MOST_ACCESSES_COMPARED
        hazards = self.register_hazards(op) + self.memory_hazards(op, overlapping_only=not crowded)
        self.add_registers(number, op)
        if memory:
            if crowded:
                self.loads[memory.object], self.stores[memory.object] = [], []
                memory = memory._replace(extent=None)
            (self.stores if memory.stores else self.loads)[memory.object].append((number, memory))
            self.unfenced.append((number, op))
        if op.fence:
            self.fence, self.unfenced = (number, op), []
            self.loads.clear()
            self.stores.clear()
        if op.clears_branches:
            self.waits.append((number, op.clears_branches))
        return hazards


def _note(distances: Distances, hazards: Sequence[tuple[int, int]], later: int) -> None:
    for earlier, distance in hazards:
        if distances.get((earlier, later), distance) <= distance:
            distances[earlier, later] = distance


def within(ops: Sequence[Operation]) -> Distances:
    """Between operations in program order."""
    history = _History()
    distances: Distances = {}
    for number, op in enumerate(ops):
        _note(distances, history.add(number, op), number)
    return distances


def between(earlier: Sequence[Operation], later: Sequence[Operation], kernel: Side | None = None) -> Distances:
    """When all of `earlier` comes first in the program.

    A block keeps the distances `within` it, so only its last or first uses of a register count. Of the side that is a
    `kernel` all uses count: its values got their registers after it was scheduled, and take turns in any order.
    """
    history = _History(forgets=kernel != "earlier")
    for number, op in enumerate(earlier):
        history.add(number, op)
    distances: Distances = {}
    for number, op in enumerate(later):
        _note(distances, history.register_hazards(op) + history.memory_hazards(op), number)
        if kernel != "later":
            history.forget_registers(op)
    return distances


def across(ops: Sequence[Operation]) -> Distances:
    """From one iteration of a loop to the next. Addresses move between them, so extents tell nothing."""
    history = _History()
    objects: dict[str, list[tuple[int, MemoryUse]]] = defaultdict(list)
    for number, op in enumerate(ops):
        history.add_registers(number, op)
        if op.memory:
            objects[op.memory.object].append((number, op.memory))
    distances: Distances = {}
    for number, op in enumerate(ops):
        hazards = history.register_hazards(op)
        history.forget_registers(op)
        if memory := op.memory:
            for earlier, other in objects[memory.object]:
                if (other.stores and other.ordered) or (memory.stores and not other.stores):
                    hazards.append((earlier, other.last - memory.first + 1))
        _note(distances, hazards, number)
    return distances
