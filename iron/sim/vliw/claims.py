"""What instructions hold in each cycle, and the check that they keep out of each other's way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from iron.device.isa import Instruction, InstructionSet
from iron.device.isa.bundles import DELAY_SLOTS

BRANCH = "the branch unit"
_MEMORY_FENCE, _STREAM_FENCE = "memory", "a stream"
_FENCED_CYCLES = {"aie2": range(2, 9), "aie2p": range(4, 7)}
"""The cycles of a lock operation in which none of Peano's programs accesses memory."""

Claim = tuple[str, int]
"""A thing, and a cycle."""


class Claims(NamedTuple):
    """Of one instruction or one bundle, with cycle 1 as that of issue."""

    held: tuple[Claim, ...] = ()
    """Ports, units and the registers that are being written, which no other may hold."""
    fenced: tuple[Claim, ...] = ()
    """What a lock operation keeps others from using."""
    used: tuple[Claim, ...] = ()
    """What must not be fenced."""

    @staticmethod
    def joined(all_claims: Iterable[Claims]) -> Claims:
        return Claims(*(sum(field, ()) for field in zip(*all_claims, strict=True)))


def claims_of(isa: InstructionSet, instruction: Instruction, strict: bool) -> Claims:
    """Even where code is not held to a compiler's rules, a branch must not be in another's delay slots."""
    opcode, timing = instruction.opcode, instruction.opcode.timing
    held = [(BRANCH, cycle) for cycle in range(1, DELAY_SLOTS + 2) if opcode.branches]
    if not strict:
        return Claims(tuple(held))
    effects = instruction.effects
    # Several instructions may set a status register in one cycle.
    writes = (write for write in effects.writes if not write.register.startswith("sr"))
    held += effects.units
    held += dict.fromkeys((part, write.cycle) for write in writes for part in isa.registers.parts[write.register])
    fenced: list[Claim] = []
    used: list[Claim] = []
    if opcode.locks:
        fenced += [(_MEMORY_FENCE, cycle) for cycle in _FENCED_CYCLES[isa.name]]
        fenced += [(_STREAM_FENCE, cycle) for unit, cycle in effects.units if unit == "LOCK"]
    if timing.memory:
        used += [(_MEMORY_FENCE, cycle) for cycle in range(timing.memory_cycles[0], timing.memory_cycles[1] + 1)]
    if timing.no_lock:
        used += [(_STREAM_FENCE, cycle) for cycle in range(timing.no_lock[0], timing.no_lock[1] + 1)]
    return Claims(tuple(held), tuple(fenced), tuple(used))


class Reservations:
    """What the bundles so far claim, by the cycles of a block."""

    def __init__(self) -> None:
        self.held: set[Claim] = set()
        self._fenced: set[Claim] = set()
        self._used: set[Claim] = set()

    def add(self, claims: Claims, issue: int) -> str | None:
        """None if there is no conflict. Otherwise nothing is reserved, and this says what is wrong."""
        if not any(claims):
            return None
        held, fenced, used = ([(thing, issue + cycle) for thing, cycle in field] for field in claims)
        if not self.held.isdisjoint(held) or len(set(held)) < len(held):
            thing, _ = next(claim for claim in held if claim in self.held or held.count(claim) > 1)
            return "is a branch in a delay slot" if thing == BRANCH else f"finds {thing} in use"
        if clashes := self._fenced.intersection(used) or (fenced and self._used.union(used).intersection(fenced)):
            return f"brings a lock operation and an access to {min(clashes)[0]} too close together"
        self.held.update(held)
        self._fenced.update(fenced)
        self._used.update(used)
        return None
