"""Types that describe a core's registers: their files, how they overlap, and how operands name them in bits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct, field


class RegisterFile(Struct, frozen=True):
    """A row of equal parts, which are the smallest pieces that an instruction can write by themselves."""

    part_bits: int
    by_size: Mapping[int, Sequence[str]]
    """For each size in parts, the registers in order: register n starts at part n * size. Size 1 names the parts."""

    @property
    def parts(self) -> Sequence[str]:
        return self.by_size[1]

    @property
    def part_bytes(self) -> int:
        return (self.part_bits + 7) // 8


class RegisterClass(Struct, frozen=True, eq=False, dict=True):
    """The registers that one kind of operand can name, each with its code. A register's code differs by class."""

    codes: Mapping[str, int]

    @cached_property
    def _names(self) -> dict[int, str]:
        return {code: name for name, code in self.codes.items()}

    def encode(self, value: str | int, bits: int) -> int | None:
        return self.codes.get(value) if isinstance(value, str) else None

    def decode(self, code: int, bits: int) -> str | None:
        return self._names.get(code)


class Immediate(Struct, frozen=True):
    """A constant operand, which is a multiple of `scale`."""

    scale: int = 1
    sign: Literal["signed", "unsigned", "negative"] = "signed"

    def values(self, bits: int) -> range:
        """All that a field of this many bits can hold."""
        count = 1 << bits
        lowest = {"signed": -count // 2, "unsigned": 0, "negative": -count}[self.sign]
        return range(lowest * self.scale, (lowest + count) * self.scale, self.scale)

    def encode(self, value: str | int, bits: int) -> int | None:
        if isinstance(value, str) or int(value) not in self.values(bits):
            return None
        return value // self.scale % (1 << bits)

    def decode(self, code: int, bits: int) -> int:
        values = self.values(bits)
        return values[(code - values.start // self.scale) % (1 << bits)]


OperandClass = RegisterClass | Immediate


class RegisterSet(Struct, frozen=True, eq=False, dict=True):
    """All the registers of one generation, and the paths that lead to them."""

    files: Mapping[str, RegisterFile]
    classes: Mapping[str, OperandClass]
    """By the names that the rows' syntax uses."""
    bypasses: Mapping[str, frozenset[str]]
    """The registers that each bypass carries."""
    ports: Mapping[str, Mapping[str, Sequence[str]]]
    """Names for units that depend on an operand: for each, the operand's file to the units."""
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Registers that are made of others, lowest first. These may be of several files, as those of a 2-D walk are."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """How assembly writes a register, where that is not its name here."""

    @cached_property
    def parts(self) -> dict[str, tuple[str, ...]]:
        """Each register's parts, lowest first. Two registers overlap where they share one."""
        parts = {
            name: tuple(file.parts[n * size : (n + 1) * size])
            for file in self.files.values()
            for size, names in file.by_size.items()
            for n, name in enumerate(names)
        }
        for name, members in self.groups.items():
            parts[name] = tuple(part for member in members for part in parts[member])
        return parts

    @cached_property
    def file_of(self) -> dict[str, str]:
        """Each register's file. A group counts as in that of its first part."""
        homes = {part: name for name, file in self.files.items() for part in file.parts}
        return {name: homes[parts[0]] for name, parts in self.parts.items()}

    def bits(self, register: str) -> int:
        return sum(self.files[self.file_of[part]].part_bits for part in self.parts[register])

    def counters(self, walk: str) -> list[str]:
        """The parts that a step changes in the register of a 2-D or 3-D walk, innermost first."""
        return [part for part in self.parts[walk] if self.file_of[part] == "dc"]


def numbered(prefix: str, count: int) -> list[str]:
    """Register names such as r0, r1 and r2."""
    return [f"{prefix}{n}" for n in range(count)]


def coded(names: Iterable[str], step: int = 1, first: int = 0) -> dict[str, int]:
    """Codes that start at `first` and rise by `step`."""
    return {name: first + n * step for n, name in enumerate(names)}
