"""An instruction set, and its bundles to and from bytes and text.

A bundle is what issues in one cycle: at most one instruction for each slot. Its format says which slots it has and
where their bits lie. A slot of the format that has nothing to do holds a filler.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec.structs import astuple

from iron.device.isa.matching import Matcher, Pattern
from iron.device.isa.opcodes import Instruction, Opcode, Row
from iron.device.isa.registers import RegisterSet

WIDEST = 16
"""Bytes in the widest bundle. Branch targets and the ends of hardware loops are at multiples of it."""
DELAY_SLOTS = 5
"""The bundles after a branch that run whether it is taken or not."""


class DecodeError(ValueError):
    """Bytes that are no bundle of the instruction set."""


class Slot(NamedTuple):
    """The place in a bundle for the instruction of one functional unit."""

    bits: int
    filler: str
    """The mnemonic of the instruction that does nothing."""
    filler_word: int = 0
    replaces: tuple[str, ...] = ()
    """The slots that a bundle cannot have together with this one."""


class Format(NamedTuple):
    """A bundle's size in bytes, its bits that belong to no slot, and the bit at which each slot starts."""

    size: int
    tag: int
    starts: Mapping[str, int]


def formats(layouts: Mapping[int, str]) -> list[Format]:
    """From each size to its formats, with commas between. A format is its tag in hexadecimal, and each slot:start."""
    return [
        Format(size, int(tag, 16), {slot: int(start) for slot, start in (entry.split(":") for entry in slots)})
        for size, listed in layouts.items()
        for tag, *slots in map(str.split, listed.split(","))
    ]


class Convention(NamedTuple):
    """How Peano's functions call each other."""

    pointer_arguments: Sequence[str]
    scalar_arguments: Sequence[str]
    preserved: Sequence[str]
    """What a function must leave as it found it, besides lr and sp."""
    stack_alignment: int


class Bundle(NamedTuple):
    """A bundle as it lies in a program, with its fillers."""

    address: int
    size: int
    instructions: tuple[Instruction, ...]

    def text(self) -> str:
        """In Peano's syntax."""
        return "; ".join(instruction.text() for instruction in self.instructions) or "nop"


class InstructionSet:
    """The instructions, registers and bundle formats of one generation of core."""

    def __init__(
        self,
        name: str,
        registers: RegisterSet,
        slots: Mapping[str, Slot],
        formats: Sequence[Format],
        rows: Iterable[Row],
        convention: Convention,
    ) -> None:
        self.name = name
        self.registers = registers
        self.slots = slots
        self.formats = formats
        self.convention = convention
        self.opcodes = tuple(Opcode(*astuple(row), registers=registers) for row in rows)
        self.fillers = {
            name: Opcode(name, slot.filler, f"{slot.filler_word:0{slot.bits}b}", registers=registers)
            for name, slot in slots.items()
        }
        self._by_slots = {frozenset(format.starts): format for format in formats}
        self._holding = lru_cache(maxsize=None)(self._find_holding)
        self._instruction = lru_cache(maxsize=1 << 16)(self._find_instruction)

    def __repr__(self) -> str:
        return f"instruction_set({self.name!r})"

    @cached_property
    def families(self) -> dict[str, list[Opcode]]:
        """The opcodes by `Opcode.family`, in the table's order."""
        families = defaultdict(list)
        for opcode in self.opcodes:
            families[opcode.family].append(opcode)
        return dict(families)

    def is_filler(self, instruction: Instruction) -> bool:
        return instruction.opcode is self.fillers[instruction.opcode.slot]

    def sizes(self, instructions: Collection[Instruction]) -> list[int]:
        """The sizes in bytes that a bundle of these can have, smallest first."""
        return sorted(self._holding(_slots_of(instructions)))

    def filled(self, instructions: Collection[Instruction], size: int) -> list[Instruction]:
        """With fillers, so that there is one instruction for each slot of a format of that size."""
        given = {instruction.opcode.slot: instruction for instruction in instructions}
        assert len(given) == len(instructions), "one instruction to a slot"
        format = self._holding(frozenset(given))[size]
        return [given.get(slot) or Instruction(self.fillers[slot]) for slot in format.starts]

    def format_of(self, instructions: Collection[Instruction]) -> Format:
        """The format that these fill."""
        return self._by_slots[_slots_of(instructions)]

    def encode(self, instructions: Collection[Instruction]) -> bytes:
        """The bytes of a bundle that fills its format."""
        format = self.format_of(instructions)
        bits = format.tag
        for instruction in instructions:
            word = instruction.word()
            assert word is not None, f"the operands of {instruction.text()} do not fit"
            bits |= word << format.starts[instruction.opcode.slot]
        return bits.to_bytes(format.size, "little")

    def format_at(self, code: bytes, address: int) -> Format:
        """The format of the bundle that starts at an offset of `code`, whether or not its instructions are known."""
        found = self._format_matcher.matches(int.from_bytes(code[address : address + WIDEST], "little"))
        if not found or address + found[0].size > len(code):
            raise DecodeError(f"the bytes at {address:#x} are no bundle of {self.name.upper()}")
        return found[0]

    def bundle_at(self, code: bytes, address: int) -> Bundle:
        """The bundle that starts at an offset of `code`. DecodeError if the bytes are none."""
        format = self.format_at(code, address)
        bits = int.from_bytes(code[address : address + format.size], "little")
        instructions = []
        for slot, start in format.starts.items():
            word = (bits >> start) % (1 << self.slots[slot].bits)
            if (instruction := self._instruction(slot, word)) is None:
                raise DecodeError(
                    f"at {address:#x}, {word:#x} in the {slot} slot is no known instruction of {self.name.upper()}"
                )
            instructions.append(instruction)
        return Bundle(address, format.size, tuple(instructions))

    def decode(self, code: bytes) -> Iterator[Bundle]:
        """Each bundle of a program that starts at address 0."""
        address = 0
        while address < len(code):
            bundle = self.bundle_at(code, address)
            yield bundle
            address += bundle.size

    def _find_holding(self, slots: frozenset[str]) -> dict[int, Format]:
        """For each size, the first format that has all these slots."""
        return {format.size: format for format in reversed(self.formats) if slots <= format.starts.keys()}

    def _find_instruction(self, slot: str, word: int) -> Instruction | None:
        """Rows may share their fixed bits, and differ only in the registers that their fields can name."""
        for opcode in self._opcode_matchers[slot].matches(word):
            operands = [operand for field in opcode.fields if (operand := field.decode(word)) is not None]
            if len(operands) == len(opcode.fields):
                return Instruction(opcode, tuple(operands))
        return None

    @cached_property
    def _opcode_matchers(self) -> dict[str, Matcher[Opcode]]:
        opcodes = (*self.fillers.values(), *self.opcodes)
        return {slot: Matcher([Pattern(*o.fixed, o) for o in opcodes if o.slot == slot]) for slot in self.slots}

    @cached_property
    def _format_matcher(self) -> Matcher[Format]:
        def tag_mask(format: Format) -> int:
            in_slots = sum(((1 << self.slots[slot].bits) - 1) << start for slot, start in format.starts.items())
            return (1 << 8 * format.size) - 1 - in_slots

        return Matcher([Pattern(tag_mask(format), format.tag, format) for format in self.formats])


def _slots_of(instructions: Iterable[Instruction]) -> frozenset[str]:
    return frozenset(instruction.opcode.slot for instruction in instructions)
