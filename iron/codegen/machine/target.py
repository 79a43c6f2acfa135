"""A generation of core as the back end sees it: its instruction set, and the rules that we keep to on it.

This is also where an instruction on virtual registers meets the tables. `forms` gives the opcodes that can hold its
operands, and `operation` what the scheduler must know of it.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from iron.codegen.machine.code import (
    VECTOR,
    WIDE_FILES,
    Assignment,
    Code,
    Extent,
    OpcodeFamily,
    Operand,
    Register,
    Slice,
    StackOffset,
)
from iron.codegen.machine.dependences import EARLIEST_ACCESS, Choice, MemoryUse, Operation, RegisterUse, choice
from iron.codegen.machine.rules import DONE_TO_BRANCH, LOAD_TO_LOCK, RULES
from iron.codegen.machine.symbols import LinkValue
from iron.device import isa
from iron.device.isa import Instruction, Opcode
from iron.device.isa.bundles import DELAY_SLOTS, Format
from iron.device.tiles import Architecture
from iron.ir.program import CHUNK

STACK_BASE = 0x70000
"""The start of a core's own data memory, as the core sees it."""

_REMEMBERED = 1 << 12
_FAR_ADDRESS = 1 << 19
_HIGHEST_LOCK = 63
_NEAR_OFFSET = -64
_CASCADE = MemoryUse("the cascade", True, EARLIEST_ACCESS, EARLIEST_ACCESS)
"""Moves over the cascade keep their order, and their distance from locks, as stores to one object do."""


class _Use(NamedTuple):
    """A read or a write of the operand at some position, or of a register that the instruction does not name."""

    operand: int | str
    cycle: int
    bypass: str | None


class _Template(NamedTuple):
    """What all instructions share that have the same opcodes, and operands of the same kinds."""

    choices: tuple[Choice, ...]
    writes: tuple[_Use, ...]
    reads: tuple[_Use, ...]


class Target:
    """Get one from `target_of`. It remembers what it has looked up."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture, self.rules = architecture, RULES[architecture]
        self.isa = isa.instruction_set(architecture)
        self.convention = self.isa.convention
        registers = self.isa.registers
        self._grains = {file: registers.files[file].part_bytes // CHUNK for file in WIDE_FILES}
        self._names = {
            (name, size * self.grain(name)): names
            for name, file in registers.files.items()
            for size, names in file.by_size.items()
        }
        self._kinds: dict[str | int, Hashable] = {
            name: (file, *(name in carried for carried in registers.bypasses.values()))
            for name, file in registers.file_of.items()
        }
        unseen = [set(slots.split()) for slots in self.rules.unseen_formats.split(",")]
        self.formats = [format for format in self.isa.formats if set(format.starts) not in unseen]
        self._holding: dict[frozenset[str], dict[int, Format]] = {}
        self._families: dict[tuple[str, int], OpcodeFamily] = {}
        self._accepting: dict[tuple[OpcodeFamily, int, str | int], frozenset[Opcode]] = {}
        self._opcodes: dict[Hashable, tuple[Opcode, ...]] = {}
        self._fitting = lru_cache(_REMEMBERED)(self._find_fitting)
        self._physical = lru_cache(_REMEMBERED)(self._find_physical)
        self._templates: dict[Hashable, _Template] = {}

    def grain(self, file: str) -> int:
        """How many parts of a virtual register make up the smallest piece of that file that has a name."""
        return self._grains.get(file, 1)

    def capacity(self, file: str) -> int:
        """The size of a file, in parts."""
        return len(self.isa.registers.files[file].parts) * self.grain(file)

    def starts(self, register: Register) -> Sequence[int]:
        """Where a register may be put."""
        return register.starts or range(0, self.capacity(register.file), register.size)

    def place_of(self, name: str) -> tuple[str, int]:
        """The file and the first part of a physical register other than an accumulator."""
        file = self.isa.registers.file_of[name]
        return file, self._names[file, 1].index(self.isa.registers.parts[name][0])

    def preserved(self, file: str) -> set[int]:
        """The parts of a file that a function must leave as it found them."""
        return {start for home, start in map(self.place_of, self.convention.preserved) if home == file}

    def name(self, piece: Slice, start: int) -> str:
        """The physical register that a slice is when its register is put at `start`."""
        name = self._names[piece.register.file, piece.size][(start + piece.start) // piece.size]
        return f"e{name}" if piece.register.has_exponents else name

    def formats_for(self, instructions: Sequence[Instruction]) -> Mapping[int, Format]:
        """The formats that a bundle of these can have, by their sizes in bytes."""
        slots = frozenset([instruction.opcode.slot for instruction in instructions])
        assert len(slots) == len(instructions), "one instruction to a slot"
        if slots not in self._holding:
            holding = [format for format in self.formats if slots <= format.starts.keys()]
            self._holding[slots] = {format.size: format for format in reversed(holding)}
        return self._holding[slots]

    def family(self, name: str, operands: int) -> OpcodeFamily:
        """The opcodes of that family that take so many operands. There may be none."""
        if (name, operands) not in self._families:
            opcodes = [opcode for opcode in self.isa.families.get(name, ()) if len(opcode.fields) == operands]
            fields = list(enumerate(opcodes[0].fields)) if opcodes else []
            written = [position for position, field in fields if opcodes[0].writes(field.letter)]
            read = [position for position, field in fields if opcodes[0].reads(field.letter)]
            self._families[name, operands] = OpcodeFamily(name, opcodes, written, read)
        return self._families[name, operands]

    def code(self, family: str, *operands: Operand, touches: Extent | None = None) -> Code:
        found = self.family(family, len(operands))
        assert found.opcodes, f"{self.isa.name} has no {family} with {len(operands)} operands"
        return Code(found, operands, touches)

    def move(self, to: Slice, source: Slice) -> Code:
        """A copy of any size. `narrowed` cuts it into instructions that exist."""
        return self.code("vmov" if to.register.file in WIDE_FILES else "mov", to, source)

    def narrowed(self, code: Code) -> list[Code]:
        """The instruction itself; or, for a copy that is too wide for one instruction, the copies of its pieces."""
        if code.family.name != "vmov" or self.slots("vmov", *code.operands):
            return [code]
        (to,), (source,) = code.writes, code.reads
        half = to.size // 2
        assert half, f"{self.isa.name} cannot move a chunk from {source.register.file} to {to.register.file}"
        low, high = (self.move(to.part(start, half), source.part(start, half)) for start in (0, half))
        return self.narrowed(low) + self.narrowed(high)

    def slots(self, family: str, *operands: Operand) -> set[str]:
        """The slots that have such an instruction. There are none if an operand does not fit."""
        for operand in operands:
            if isinstance(operand, Slice) and (operand.register.file, operand.size) not in self._names:
                return set()
        opcodes = self._fitting(self.family(family, len(operands)), self._concrete(operands, {}))
        return {opcode.slot for opcode in opcodes}

    def form(self, code: Code, assignment: Assignment, choice: int) -> Instruction:
        """The instruction for one of the choices of `operation`, with a stand-in for any symbol."""
        operands = self._concrete(code.operands, assignment)
        return Instruction(self._fitting(code.family, operands)[choice], operands)

    def operation(self, code: Code, assignment: Assignment) -> Operation:
        """For the scheduler. A register that has no place yet is taken to share its parts with no other."""
        names = self._concrete(code.operands, assignment)
        opcodes = self._fitting(code.family, names)
        assert opcodes, f"no opcode of {code.family.name} takes {names}"
        place = code.touches
        key = (opcodes, place and place.bank, *map(self._kinds.get, names))
        if not (template := self._templates.get(key)):
            template = self._templates[key] = self._template(opcodes, names, place)
        writes = self._accesses(template.writes, code, names, assignment)
        reads = self._accesses(template.reads, code, names, assignment)
        opcode, memory = opcodes[0], None
        if place:
            first, last = opcode.timing.memory_cycles
            stores = opcode.timing.memory == "store"
            memory = MemoryUse(place.object, stores, first, last, place.ordered, place.base, place.extent)
        if opcode.timing.memory == "load":
            return Operation(template.choices, writes, reads, memory, bars_locks=LOAD_TO_LOCK + 1)
        if opcode.control is None:
            return Operation(template.choices, writes, reads, memory)
        if opcode.branches:
            return Operation(template.choices, writes, reads, delay_slots=DELAY_SLOTS)
        if opcode.control == "stream":
            _, bars_locks = opcode.timing.no_lock or (0, 0)
            writes += (RegisterUse(_CASCADE.object, opcode.timing.write),)  # A get takes effect later than a put.
            return Operation(template.choices, writes, reads, _CASCADE, clears_branches=1, bars_locks=bars_locks)
        distance = DONE_TO_BRANCH if opcode.control == "done" else 1
        return Operation(template.choices, writes, reads, clears_branches=distance, fence=self.rules.lock_distance)

    def _concrete(self, operands: Sequence[Operand], assignment: Assignment) -> tuple[str | int, ...]:
        """A register without a place is taken to be in the first that it could have, and a symbol to be large."""
        names: list[str | int] = []
        for operand in operands:
            if isinstance(operand, Slice):
                register = operand.register
                start = assignment.get(register)
                if start is None:
                    start = register.starts[0] if register.starts else 0
                names.append(self.name(operand, start))
            elif isinstance(operand, (str, int)):
                names.append(operand)
            elif isinstance(operand, LinkValue):
                names.append(_HIGHEST_LOCK if operand.kind == "lock" else _FAR_ADDRESS)
            else:
                assert isinstance(operand, StackOffset)
                names.append(_NEAR_OFFSET)
        return tuple(names)

    def _find_fitting(self, family: OpcodeFamily, operands: tuple[str | int, ...]) -> tuple[Opcode, ...]:
        """One opcode for each slot in which these operands fit."""
        accepting = []
        for position, operand in enumerate(operands):
            found = self._accepting.get((family, position, operand))
            if found is None:
                found = frozenset(o for o in family.opcodes if o.fields[position].encode(operand) is not None)
                self._accepting[family, position, operand] = found
            accepting.append(found)
        key = (family, *accepting)
        if key not in self._opcodes:
            by_slot: dict[str, Opcode] = {}
            for opcode in family.opcodes:
                if all(opcode in found for found in accepting):
                    by_slot.setdefault(opcode.slot, opcode)
            if "alu" in by_slot or "mv" in by_slot:
                by_slot.pop("lng", None)  # It would take both of those.
            self._opcodes[key] = tuple(by_slot.values())
        return self._opcodes[key]

    def _template(self, opcodes: Sequence[Opcode], names: tuple[str | int, ...], place: Extent | None) -> _Template:
        """Its reads and writes are those of all the opcodes, since the choice among them comes later."""
        choices, writes, reads = [], [], []
        for opcode in opcodes:
            effects = Instruction(opcode, names).effects
            units = list(effects.units)
            if place:  # One buffer is most likely in one bank. Whether two buffers share one is not known here.
                units.append((f"the bank of {place.bank}", opcode.timing.memory_cycles[0]))
            choices.append(choice(opcode.slot, units))
            writes += self._uses(effects.writes)
            reads += self._uses(effects.reads)
            # A mode is held from the cycle of issue on, in case the hardware looks at it before the table says.
            reads += [use._replace(cycle=1) for use in self._uses(effects.reads) if isinstance(use.operand, str)]
        return _Template(tuple(choices), tuple(dict.fromkeys(writes)), tuple(dict.fromkeys(reads)))

    def _uses(self, accesses: Sequence[isa.OperandTiming]) -> list[_Use]:
        """Without the status registers, whose flags our code never looks at."""
        return [
            _Use(access.register if access.operand is None else access.operand, access.cycle, access.bypass)
            for access in accesses
            if self.isa.registers.file_of[access.register] != "status"
        ]

    def _accesses(
        self, uses: Sequence[_Use], code: Code, names: Sequence[str | int], assignment: Assignment
    ) -> tuple[RegisterUse, ...]:
        accesses: list[RegisterUse] = []
        for position, cycle, bypass in uses:
            if isinstance(position, str):
                accesses += self._physical(position, cycle, bypass)
            elif isinstance(operand := code.operands[position], Slice) and operand.register not in assignment:
                if bypass and operand.register.size == 1 and operand.register.file == VECTOR:
                    accesses.append(
                        RegisterUse(operand.parts[0], cycle)
                    )  # It may yet be put in a half that has no bypass.
                for part in operand.parts:
                    accesses.append(RegisterUse(part, cycle, bypass))
            else:
                accesses += self._physical(names[position], cycle, bypass)
        return tuple(accesses)

    def _find_physical(self, register: str, cycle: int, bypass: str | None) -> tuple[RegisterUse, ...]:
        """An access to each part of a physical register."""
        return tuple(RegisterUse(part, cycle, bypass) for part in self.isa.registers.parts[register])


@cache
def target_of(architecture: Architecture) -> Target:
    """What the back end knows of one architecture."""
    return Target(architecture)
