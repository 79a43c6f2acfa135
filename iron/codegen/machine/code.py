"""Machine code before it is scheduled: instructions on virtual registers, in nested loops."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec import Struct, field

from iron.codegen.machine.timing import Access, Memory, Operation, choice
from iron.device.isa import Instruction, instruction_set
from iron.device.isa.bundles import DELAY_SLOTS

AIE2 = instruction_set("aie2")
PART = AIE2.registers.files["vector"].part_bytes
_FAR = 1 << 19
"""Stands for an address until it is known, and fits no short immediate."""
_MODES_HELD = 8
"""The last cycle in which an instruction may read crsat or crrnd."""


class Register(Struct, eq=False):
    """`size` consecutive parts of a file, which start at a multiple of their number."""

    file: str | None
    """None for a load that nothing has read yet, which can go to a vector or an accumulator."""
    size: int = 1
    starts: Sequence[int] | None = None
    """Where it may be put, if not anywhere."""
    merged: Slice | None = None
    """Where it went, if it is now part of another."""
    carried: bool = False
    """Written more than once."""
    argument: bool = False
    zero_top: bool = False
    """Its upper half is zero throughout its loop, and never written there."""
    padded: bool = False
    """Made just before a loop, with zeros in its upper half, and read only in that loop."""
    spillable: bool = True

    @property
    def whole(self) -> Slice:
        return Slice(self, 0, self.size)

    @property
    def bank(self) -> str:
        return self.file or "vector"

    @property
    def choices(self) -> Sequence[int]:
        return self.starts or range(0, len(AIE2.registers.files[self.bank].by_size[1]), self.size)


class Slice(NamedTuple):
    register: Register
    start: int
    size: int

    def resolved(self) -> Slice:
        home = self.register.merged
        return Slice(home.register, home.start + self.start, self.size).resolved() if home else self

    def part(self, start: int, size: int = 1) -> Slice:
        return Slice(self.register, self.start + start, size)

    @property
    def parts(self) -> list[Part]:
        return [(self.register, n) for n in range(self.start, self.start + self.size)]

    def name(self, start: int) -> str:
        """With its register put at `start`."""
        return AIE2.registers.files[self.register.bank].by_size[self.size][(start + self.start) // self.size]


class Label(NamedTuple):
    name: str


class Extent(NamedTuple):
    """What an access touches: `extent` in bytes from an address that is the same wherever `base` is."""

    object: str
    bank: str
    base: Hashable = None
    extent: range | None = None
    ordered: bool = True


Part = tuple[Register, int]
Operand = Slice | Label | str | int
"""A string is a physical register."""
Assignment = Mapping[Register, int]


class Code(Struct, eq=False):
    """One instruction of any opcode in a family that takes its operands."""

    family: str
    operands: list[Operand]
    touches: Extent | None = None

    def _slices(self, positions: Sequence[int]) -> list[Slice]:
        return [operand.resolved() for n in positions if isinstance(operand := self.operands[n], Slice)]

    @property
    def writes(self) -> list[Slice]:
        return self._slices(_roles(self.family)[0])

    @property
    def reads(self) -> list[Slice]:
        return self._slices(_roles(self.family)[1])

    @property
    def copy(self) -> tuple[Slice, Slice] | None:
        """(to, from), if that is all it does, within one file."""
        if self.family in ("mov", "vmov") and self.writes and self.reads:
            (to,), (source,) = self.writes, self.reads
            if to.register.bank == source.register.bank:
                return to, source
        return None

    def forms(self, assignment: Assignment) -> tuple[Instruction, ...]:
        """A register that has no place yet is taken to be in the first that it could have."""

        def concrete(operand: Operand) -> str | int:
            if isinstance(operand, Slice):
                operand = operand.resolved()
                return operand.name(assignment.get(operand.register, operand.register.choices[0]))
            return _FAR if isinstance(operand, Label) else operand

        return _forms(self.family, tuple(map(concrete, self.operands)))

    def operation(self, assignment: Assignment) -> Operation:
        forms = self.forms(assignment)
        assert forms, f"no opcode of {self.family} takes {self.operands}"
        opcode, names = forms[0]
        writes, reads = [], []
        for spec, operand, name in zip(opcode.fields, self.operands, names, strict=True):
            if isinstance(name, int):
                continue
            parts, bypasses = AIE2.registers.parts[name], {opcode.bypass(name, spec.letter)}
            if isinstance(operand, Slice) and (virtual := operand.resolved()).register not in assignment:
                parts = tuple(map(part_name, virtual.parts))
                if name.startswith("w") and virtual.register.size == 1:
                    bypasses.add(None)  # It may yet be put in either half.
            for part in parts:
                if spec.letter in "de":
                    writes += [Access(part, opcode.timing.write, bypass) for bypass in bypasses]
                else:
                    reads += [Access(part, opcode.timing.late.get(spec.letter, 1), bypass) for bypass in bypasses]
                if spec.letter == "p" and opcode.steps:
                    writes.append(Access(part, 1))
        if "crrnd" in opcode.timing.reads:
            reads += [Access(mode, cycle) for mode in ("crsat", "crrnd") for cycle in (1, _MODES_HELD)]
        memory, banks = None, []
        if place := self.touches:
            first, last = opcode.timing.memory_cycles
            stores = opcode.timing.memory == "store"
            memory = Memory(place.object, stores, first, last, place.ordered, place.base, place.extent)
            # One buffer is most likely in one bank. Whether two buffers share one is not known here.
            banks = [(f"the bank of {place.bank}", first)]
        choices = tuple(choice(form.opcode.slot, [*form.effects.units, *banks]) for form in forms)
        return Operation(choices, tuple(writes), tuple(reads), memory, DELAY_SLOTS * opcode.branches)


def part_name(part: Part) -> str:
    return f"{id(part[0])}.{part[1]}"


@cache
def _roles(family: str) -> tuple[list[int], list[int]]:
    """Which operands are written, and which are read."""
    opcode = AIE2.families[family][0]
    letters = list(enumerate(field.letter for field in opcode.fields))
    written = "dep" if opcode.steps else "de"
    return [n for n, letter in letters if letter in written], [n for n, letter in letters if letter not in "de"]


@cache
def _forms(family: str, operands: tuple[str | int, ...]) -> tuple[Instruction, ...]:
    forms = (Instruction(opcode, operands) for opcode in AIE2.families[family])
    return tuple(form for form in forms if form.word() is not None)


class Repeat(Struct, eq=False):
    """A loop that runs at least once. One without loops inside is a hardware loop; any other ends with its branch."""

    label: str
    trips: int
    hardware: bool
    setup: list[Item] = field(default_factory=list)
    body: list[Item] = field(default_factory=list)
    zero: Slice | None = None
    """A scalar 0 at the end of the set-up, for the registers with `zero_top`."""


Item = Code | Repeat


def codes(items: Sequence[Item]) -> Iterator[Code]:
    for item in items:
        if isinstance(item, Code):
            yield item
        else:
            yield from codes([*item.setup, *item.body])


def blocks(items: list[Item]) -> Iterator[list[Item]]:
    """This list and every one within it, which the caller may change in place."""
    yield items
    for item in items:
        if isinstance(item, Repeat):
            yield from (*blocks(item.setup), *blocks(item.body))


def hardware_loops(items: list[Item]) -> list[Repeat]:
    return [item for block in blocks(items) for item in block if isinstance(item, Repeat) and item.hardware]


def move(to: Slice, source: Slice) -> Code:
    return Code("vmov" if to.register.bank in ("vector", "accumulator") else "mov", [to, source])
