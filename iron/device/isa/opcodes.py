"""Types that describe one instruction: its syntax, its bits, and what it reads, writes and holds in which cycle.

A table is made of rows. A row's syntax is Peano's, with `{letter:class}` for each operand, and its bits are written
highest first, with that letter for each bit of the operand. The letter gives the operand's role:

    d, e    is written
    u, v, w is read and then written
    p       is the pointer of an access. It is also written if the access steps it
    i       is an immediate, or what follows a pointer: its offset, its step, or the register of its 2-D or 3-D walk
    others  are read

An operand with no bits has a class of one register. One that is printed again is `{letter}` there.
A bit written as - is ignored, and encoded as 0. Cycle 1 is the cycle of issue.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from string import Formatter
from typing import Literal, NamedTuple

from msgspec import Struct, field

from iron.device.isa.registers import OperandClass, RegisterSet

Addressing = Literal["offset", "step", "2d", "3d"]
"""With "offset" the access is at the pointer plus its offset. The others access at the pointer, and then move it."""
Control = Literal["jump", "call", "return", "acquire", "release", "done", "stream", "event"]
"""What an instruction does besides changing registers and memory. A "stream" waits on a stream or the cascade."""
Operand = str | int
"""A register's name, or an immediate."""

MEMORY_SLOTS = ("lda", "ldb", "st")


class Timing(Struct, frozen=True):
    """When an instruction uses what. Operands are read in cycle 1, and a pointer's step is written in cycle 1."""

    write: int = 1
    """The cycle in which results are written."""
    units: str = ""
    """The ports and other units that it holds, each as unit@cycle.

    A name in `RegisterSet.ports` stands for those of the first operand's file, or with name:letter of that operand's.
    """
    late: Mapping[str, int] = field(default_factory=dict)
    """By letter, the operands that are read after cycle 1."""
    bypass: str | None = None
    """The bypass that its operands are on, if that carries their registers."""
    memory: Literal["load", "store"] | None = None
    memory_cycles: tuple[int, int] = (5, 5)
    """The first and the last cycle in which it touches memory."""
    reads: Mapping[str, int] = field(default_factory=dict)
    """The registers that it reads without naming them, each with its cycle."""
    writes: Mapping[str, int] = field(default_factory=dict)
    """The registers that it writes without naming them, each with its cycle."""
    written: Mapping[str, int] = field(default_factory=dict)
    """By letter, the results that are written in another cycle than `write`."""
    off_bypass: str = ""
    """The letters of operands that do not use the bypass."""
    also_on_bypass: tuple[str, ...] = ()
    """The registers that the bypass carries for this instruction, though not for others."""
    no_lock: tuple[int, int] | None = None
    """The first and the last cycle of a stream access in which no instruction may hold the unit LOCK."""


class Row(Struct, frozen=True, eq=False):
    """One line of an instruction table."""

    slot: str
    syntax: str
    bits: str
    timing: Timing = Timing()
    alias: str = ""
    """Rows that share one do the same with the same operands, so that a scheduler may choose among them."""
    size: int = 0
    """The bytes that a load or a store moves."""
    control: Control | None = None
    name: str = ""
    """What it computes, where the mnemonic does not say it all."""


class OperandField(NamedTuple):
    """One operand of an opcode."""

    letter: str
    kind: OperandClass
    width: int
    runs: tuple[tuple[int, int], ...]
    """The stretches of bits that hold it, lowest first, each as (start, length)."""

    @property
    def positions(self) -> tuple[int, ...]:
        return tuple(start + n for start, length in self.runs for n in range(length))

    def encode(self, value: Operand) -> int | None:
        """Its bits in their places, or None if it cannot hold the value."""
        code = self.kind.encode(value, self.width)
        if code is None:
            return None
        word = 0
        for start, length in self.runs:
            code, piece = divmod(code, 1 << length)
            word |= piece << start
        return word

    def decode(self, word: int) -> Operand | None:
        """None if its bits name no register."""
        code = 0
        for start, length in reversed(self.runs):
            code = code << length | (word >> start) % (1 << length)
        return self.kind.decode(code, self.width)


class Opcode(Row, frozen=True, eq=False, dict=True, kw_only=True):
    """A row that belongs to an instruction set, and so knows its operands' classes."""

    registers: RegisterSet

    def __repr__(self) -> str:
        return f"<{self.slot}: {self.syntax}>"

    @cached_property
    def mnemonic(self) -> str:
        return self.syntax.split()[0]

    @cached_property
    def operation(self) -> str:
        """What it computes, whichever way it addresses memory: its name, or its mnemonic without .2d or .3d."""
        return self.name or re.sub(r"\.[23]d\b", "", self.mnemonic)

    @cached_property
    def addressing(self) -> Addressing | None:
        """None if it has no pointer."""
        if "{p:" not in self.syntax:
            return None
        suffixes = self.mnemonic.split(".")
        if "2d" in suffixes:
            return "2d"
        if "3d" in suffixes:
            return "3d"
        return "step" if "], " in self.syntax else "offset"

    @cached_property
    def steps(self) -> bool:
        """Whether it moves its pointer."""
        return self.addressing not in (None, "offset")

    @cached_property
    def family(self) -> str:
        """Its alias or else its operation, followed by + if it steps its pointer, or by .2d or .3d if it walks."""
        endings = {"step": "+", "2d": ".2d", "3d": ".3d"}
        return (self.alias or self.operation) + endings.get(self.addressing or "", "")

    @property
    def branches(self) -> bool:
        return self.control in ("jump", "call", "return")

    @property
    def locks(self) -> bool:
        return self.control in ("acquire", "release")

    @cached_property
    def _lowest_first(self) -> str:
        return self.bits.replace(" ", "")[::-1]

    @cached_property
    def fields(self) -> tuple[OperandField, ...]:
        """In the order of the syntax."""
        fields = []
        for _, letter, kind, _ in Formatter().parse(self.syntax):
            if letter and kind:
                runs = tuple((run.start(), len(run[0])) for run in re.finditer(f"{letter}+", self._lowest_first))
                fields.append(
                    OperandField(letter, self.registers.classes[kind], self._lowest_first.count(letter), runs)
                )
        return tuple(fields)

    @cached_property
    def fixed(self) -> tuple[int, int]:
        """A mask of the bits that belong to no operand, and their value."""
        bits = self.bits.replace(" ", "")
        mask = re.sub("[^1]", "0", bits.replace("0", "1"))
        return int(mask, 2), int(re.sub("[^1]", "0", bits), 2)

    def reads(self, letter: str) -> bool:
        return letter not in "de"

    def writes(self, letter: str) -> bool:
        return letter in "deuvw" or (letter == "p" and self.steps)

    def bypass(self, register: str, letter: str) -> str | None:
        """The bypass that an operand is on when it names this register."""
        name = self.timing.bypass
        if not name or letter in self.timing.off_bypass:
            return None
        return name if register in self.registers.bypasses[name] or register in self.timing.also_on_bypass else None


class OperandTiming(NamedTuple):
    """A read or a write of a register. A write can be read a cycle later, or in its own cycle over the same bypass."""

    register: str
    cycle: int
    bypass: str | None = None
    operand: int | None = None
    """The position of the operand that names it or, for a walk's counter, holds it. None if there is none."""


class Effects(NamedTuple):
    """All that one instruction uses. Named operands come first, in the order of the syntax."""

    reads: tuple[OperandTiming, ...]
    writes: tuple[OperandTiming, ...]
    units: tuple[tuple[str, int], ...]
    """Besides its slot, each with its cycle. No two instructions may hold one unit in one cycle."""


class Instruction(NamedTuple):
    """An opcode with its operands."""

    opcode: Opcode
    operands: tuple[Operand, ...] = ()

    def word(self) -> int | None:
        """Its bits within its slot, or None if an operand does not fit."""
        return _word(self)

    def text(self, label: str | None = None) -> str:
        """In Peano's syntax, with `label` for the immediate."""
        spellings = self.opcode.registers.spellings
        printed = {
            spec.letter: spellings.get(operand, operand) if isinstance(operand, str) else f"#{label or operand}"
            for spec, operand in zip(self.opcode.fields, self.operands, strict=True)
        }
        pieces = Formatter().parse(self.opcode.syntax)
        return "".join(literal + (printed[letter] if letter else "") for literal, letter, _, _ in pieces)

    def operand(self, letter: str) -> Operand:
        return self.operands[[spec.letter for spec in self.opcode.fields].index(letter)]

    @property
    def effects(self) -> Effects:
        return _effects(self)


@lru_cache(maxsize=1 << 12)
def _word(instruction: Instruction) -> int | None:
    word = instruction.opcode.fixed[1]
    for spec, operand in zip(instruction.opcode.fields, instruction.operands, strict=True):
        if (bits := spec.encode(operand)) is None:
            return None
        word |= bits
    return word


@lru_cache(maxsize=1 << 14)
def _effects(instruction: Instruction) -> Effects:
    opcode, timing = instruction.opcode, instruction.opcode.timing
    reads: list[OperandTiming] = []
    writes: list[OperandTiming] = []
    for position, (spec, register) in enumerate(zip(opcode.fields, instruction.operands, strict=True)):
        if not isinstance(register, str):
            continue
        letter, bypass = spec.letter, opcode.bypass(register, spec.letter)
        if opcode.reads(letter):
            reads.append(OperandTiming(register, timing.late.get(letter, 1), bypass, position))
        if opcode.writes(letter):
            cycle = timing.written.get(letter, 1 if letter == "p" else timing.write)
            writes.append(OperandTiming(register, cycle, bypass, position))
        if letter == "i":
            writes += [OperandTiming(counter, 1, None, position) for counter in opcode.registers.counters(register)]
    reads += [OperandTiming(register, cycle) for register, cycle in timing.reads.items()]
    writes += [OperandTiming(register, cycle) for register, cycle in timing.writes.items()]
    return Effects(tuple(reads), tuple(writes), _units(instruction))


def _units(instruction: Instruction) -> tuple[tuple[str, int], ...]:
    opcode, timing, registers = instruction.opcode, instruction.opcode.timing, instruction.opcode.registers
    held: list[tuple[str, int]] = []
    for unit, cycle in (entry.split("@") for entry in timing.units.split()):
        name, _, letter = unit.partition(":")
        if name in registers.ports:
            register = instruction.operand(letter) if letter else instruction.operands[0]
            held += [(port, int(cycle)) for port in registers.ports[name][registers.file_of[str(register)]]]
        else:
            held.append((unit, int(cycle)))
    first, last = timing.memory_cycles
    if last > first:  # It reads a word, changes part of it and writes it back, while all other accesses wait.
        held += [(f"{slot} access", cycle) for slot in MEMORY_SLOTS for cycle in range(first, last + 1)]
    elif timing.memory:
        held.append((f"{opcode.slot} access", first))
    return tuple(dict.fromkeys(held))
