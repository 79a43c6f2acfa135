"""Instructions and bundles, to and from bytes and text."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from string import Formatter
from typing import NamedTuple

from iron.codegen.machine.isa import FILLERS, OPCODES, SLOT_BITS, Opcode


class Instruction(NamedTuple):
    opcode: Opcode
    operands: tuple[str | int, ...] = ()

    def word(self) -> int | None:
        """Its bits within its slot, or None if an operand does not fit."""
        word = self.opcode.fixed[1]
        for field, operand in zip(self.opcode.fields, self.operands, strict=True):
            if (bits := field.encode(operand)) is None:
                return None
            word |= bits
        return word

    def text(self, label: str | None = None) -> str:
        """In Peano's syntax, with `label` for the immediate."""
        operands = (f"#{label or operand}" if isinstance(operand, int) else operand for operand in self.operands)
        pieces = Formatter().parse(self.opcode.syntax)
        return "".join(literal + (next(operands) if letter else "") for literal, letter, _, _ in pieces)


class Format(NamedTuple):
    """A bundle's size in bytes, its bits that belong to no slot, and where each slot starts."""

    size: int
    tag: int
    starts: dict[str, int]


_LAYOUTS = {
    2: "1",
    4: "9 vec:6, 19 lda:6, 8000019 st:6, 10000019 alu:7, 18000019 mv:5, 38000019 ldb:11",
    6: """15 lng:6, 5 ldb:27 mv:5, 80000000005 ldb:27 st:6, 100000000005 ldb:27 alu:7, d lda:27 mv:5,
        35 lda:27 st:6, 1d lda:27 alu:7, 3d st:27 alu:7, 7d lda:27 ldb:11""",
    8: """3 st:43 mv:12, 843 alu:34 mv:12, 23 ldb:43 vec:6, 400000023 lda:43 vec:6, 100000023 alu:34 vec:6,
        200000023 st:43 vec:6, 600000023 mv:37 vec:6,
        13 lda:43 ldb:27 alu:7, 53 st:43 ldb:27 alu:7, 33 lda:43 ldb:27 st:6""",
    10: """1b lng:33 vec:6, 3b ldb:59 lng:12, bb lda:59 lng:12, 13b st:59 lng:12,
        10000000b st:59 ldb:43 vec:6, 20000000b lda:59 mv:37 vec:6, 40000000b st:59 mv:37 vec:6,
        60000000b ldb:59 mv:37 vec:6, 90000000b lda:59 st:38 vec:6, 1d0000000b lda:59 ldb:43 vec:6,
        10000001b alu:55 mv:33 vec:6, 2b lda:59 alu:34 vec:6, 10000002b st:59 alu:34 vec:6,
        20000002b ldb:59 alu:34 vec:6, 2bb lda:59 st:38 mv:12, 6bb st:59 ldb:43 mv:12, 83b ldb:59 alu:34 mv:12,
        8bb lda:59 alu:34 mv:12, 93b st:59 alu:34 mv:12, ebb lda:59 ldb:43 mv:12, 7b lda:59 st:38 alu:7""",
    12: """7 lda:75 lng:33 vec:6, 17 st:75 lng:33 vec:6, a00000027 ldb:80 lng:37 vec:6, 37 st:75 ldb:59 lng:12,
        77 lda:75 st:54 lng:12, b7 lda:75 ldb:59 lng:12,
        100000007 lda:75 alu:55 mv:33 vec:6, 100000017 st:75 alu:55 mv:33 vec:6, 27 lda:75 st:54 alu:34 vec:6,
        100000027 st:75 ldb:59 alu:34 vec:6, 200000027 lda:75 ldb:59 mv:37 vec:6, 600000027 st:75 ldb:59 mv:37 vec:6,
        e00000027 lda:75 ldb:59 st:38 vec:6, 1a00000027 ldb:80 alu:59 mv:37 vec:6, 300000027 lda:75 ldb:59 alu:34 vec:6,
        f7 lda:75 ldb:59 st:38 mv:12, 137 lda:75 ldb:59 alu:34 st:13, 837 st:75 ldb:59 alu:34 mv:12,
        877 lda:75 st:54 alu:34 mv:12, 8b7 lda:75 ldb:59 alu:34 mv:12""",
    14: """f lda:91 ldb:75 lng:33 vec:6, 1f st:91 ldb:75 lng:33 vec:6, 7f lda:91 ldb:75 lng:33 st:11,
        4000000000002f lda:91 st:70 mv:32 vec:6, 10000000f lda:91 ldb:75 alu:55 mv:33 vec:6,
        10000001f st:91 ldb:75 alu:55 mv:33 vec:6, 2f lda:91 ldb:75 alu:55 st:32 vec:6,
        10000007f lda:91 ldb:75 alu:55 mv:33 st:11""",
    16: "0 ldb:112 lda:91 st:70 lng:28 vec:1, 8000000 ldb:112 lda:91 st:70 alu:50 mv:28 vec:1",
}
FORMATS = [
    Format(size, int(tag, 16), {slot: int(start) for slot, start in (entry.split(":") for entry in slots)})
    for size, layouts in _LAYOUTS.items()
    for tag, *slots in map(str.split, layouts.split(","))
]
WIDEST = 16


@cache
def _formats(slots: frozenset[str]) -> dict[int, Format]:
    return {format.size: format for format in reversed(FORMATS) if slots <= format.starts.keys()}


def sizes(instructions: Collection[Instruction]) -> list[int]:
    """The sizes in bytes that a bundle of these can have, smallest first."""
    return sorted(_formats(frozenset(instruction.opcode.slot for instruction in instructions)))


def filled(instructions: Collection[Instruction], size: int) -> list[Instruction]:
    """With fillers, so that there is one instruction for each slot of a format of that size."""
    given = {instruction.opcode.slot: instruction for instruction in instructions}
    assert len(given) == len(instructions), "one instruction to a slot"
    return [given.get(slot) or Instruction(FILLERS[slot]) for slot in _formats(frozenset(given))[size].starts]


@cache
def _by_slots() -> dict[frozenset[str], Format]:
    return {frozenset(format.starts): format for format in FORMATS}


def size_of(bundle: Sequence[Instruction]) -> int:
    return _by_slots()[frozenset(instruction.opcode.slot for instruction in bundle)].size


def encode(bundle: Sequence[Instruction]) -> bytes:
    """A bundle that fills its format."""
    format = _by_slots()[frozenset(instruction.opcode.slot for instruction in bundle)]
    bits = format.tag
    for instruction in bundle:
        word = instruction.word()
        assert word is not None, f"the operands of {instruction.text()} do not fit"
        bits |= word << format.starts[instruction.opcode.slot]
    return bits.to_bytes(format.size, "little")


@cache
def _instruction(slot: str, word: int) -> Instruction:
    for opcode in (FILLERS[slot], *OPCODES):
        if opcode.slot == slot and word & opcode.fixed[0] == opcode.fixed[1]:
            operands = [operand for field in opcode.fields if (operand := field.decode(word)) is not None]
            if len(operands) == len(opcode.fields):
                return Instruction(opcode, tuple(operands))
    raise ValueError(f"{word:#x} in the {slot} slot is no instruction that this compiler knows")


@cache
def _tag_masks() -> list[tuple[int, Format]]:
    def slot_bits(format: Format) -> int:
        return sum((1 << SLOT_BITS[slot]) - 1 << start for slot, start in format.starts.items())

    return [((1 << 8 * format.size) - 1 ^ slot_bits(format), format) for format in FORMATS]


def decode(code: bytes) -> Iterator[tuple[int, list[Instruction]]]:
    """Each bundle with its address. ValueError where the bytes are none."""
    address = 0
    while address < len(code):
        bits = int.from_bytes(code[address : address + WIDEST], "little")
        format = next((format for mask, format in _tag_masks() if bits & mask == format.tag), None)
        if format is None or address + format.size > len(code):
            raise ValueError(f"the bytes at {address:#x} are no bundle")
        words = {slot: bits >> start & (1 << SLOT_BITS[slot]) - 1 for slot, start in format.starts.items()}
        yield address, [_instruction(slot, word) for slot, word in words.items()]
        address += format.size
