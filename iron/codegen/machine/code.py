"""Machine code before it is scheduled: instructions on virtual registers, in nested loops and conditionals."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field

from iron.codegen.machine.cycles import BlockingOperation, Called, Region
from iron.codegen.machine.symbols import LinkValue
from iron.device.isa import Opcode

VECTOR, ACCUMULATOR = "vector", "accumulator"
WIDE_FILES = (VECTOR, ACCUMULATOR)
WORD = 4


class RegisterPart:
    """One scalar of a virtual register, or one chunk of 32 bytes. Liveness and dependences are tracked by parts."""

    __slots__ = ()


class Register(Struct, eq=False):
    """A virtual register: `size` consecutive parts of a file, which start at a multiple of their number."""

    file: str
    size: int = 1
    starts: Sequence[int] | None = None
    """Where it may be put, if not anywhere."""
    undecided: bool = False
    """Loaded and not yet read, so that it may still become an accumulator in place of a vector."""
    merged: Slice | None = None
    """Where it went, if it is now part of another."""
    carried: bool = False
    """Written more than once."""
    zero_top: bool = False
    """Its upper half is zero throughout its loop, and never written there."""
    padded: bool = False
    """Made just before a loop, with zeros in its upper half, and read only in that loop."""
    spillable: bool = True
    has_exponents: bool = False
    """A vector of block floats, which goes together with the register of exponents that has its number."""
    parts: tuple[RegisterPart, ...] = ()

    def __post_init__(self) -> None:
        self.parts = tuple([RegisterPart() for _ in range(self.size)])

    @property
    def whole(self) -> Slice:
        return Slice(self, 0, self.size)

    @property
    def pinned(self) -> bool:
        """Whether only one place will do, as for an argument."""
        return self.starts is not None and len(self.starts) == 1


class Slice(NamedTuple):
    """Some consecutive parts of a virtual register, as an operand."""

    register: Register
    start: int
    size: int

    def resolved(self) -> Slice:
        """The same parts, in the register that they have been merged into."""
        piece = self
        while home := piece.register.merged:
            piece = Slice(home.register, home.start + piece.start, piece.size)
        return piece

    def part(self, start: int, size: int = 1) -> Slice:
        return Slice(self.register, self.start + start, size)

    @property
    def parts(self) -> tuple[RegisterPart, ...]:
        register, start, size = self
        return register.parts[start : start + size]

    @property
    def is_whole(self) -> bool:
        return self.size == self.register.size


class StackSlot(Struct, eq=False):
    """Room on the stack for one spilled register, or for one argument."""

    nbytes: int
    role: Literal["spill", "incoming", "outgoing"] = "spill"
    position: int = 0
    """Of an argument, among those that are passed on the stack."""


class StackOffset(Struct, frozen=True):
    """Stands for an offset from sp until the frame is laid out."""

    slot: StackSlot
    offset: int = 0


class Extent(NamedTuple):
    """What an access touches: the bytes `extent` from an address that is the same wherever `base` is."""

    object: str
    """Accesses to different objects never alias."""
    bank: str
    region: Region
    base: Hashable = None
    extent: range | None = None
    ordered: bool = True


Operand = Slice | LinkValue | StackOffset | str | int
"""A string is a physical register."""
Assignment = Mapping[Register, int]
"""The first part of its file that each register is given."""


class OpcodeFamily(Struct, eq=False):
    """Opcodes that do the same with the same operands, in different slots or with different ranges."""

    name: str
    opcodes: Sequence[Opcode]
    written: Sequence[int]
    read: Sequence[int]
    """The positions of the operands that are read, as `written` has those that are written."""


_ANY_POSITION = range(32)
DEFINE = OpcodeFamily("define", (), _ANY_POSITION, ())
"""No instruction: its operands have values from here on, as arguments and the results of a call do."""
USE = OpcodeFamily("use", (), (), _ANY_POSITION)
"""No instruction: its operands must hold their values up to here, as for a call or a return."""


class Code:
    """One instruction, of whichever opcode in its family the scheduler will pick."""

    __slots__ = ("family", "modes", "operands", "reads", "step", "touches", "writes")

    def __init__(self, family: OpcodeFamily, operands: Sequence[Operand], touches: Extent | None = None) -> None:
        self.touches = touches
        self.modes: Mapping[str, int] | None = None
        """The values that it needs in control registers."""
        self.step: BlockingOperation | Called | None = None
        """What it is in a timeline."""
        self.change(operands, family)

    def change(self, operands: Sequence[Operand], family: OpcodeFamily | None = None) -> None:
        """Every change of the operands goes through here, so that `reads` and `writes` follow."""
        self.family: OpcodeFamily = family or self.family
        self.operands = tuple(operands)
        self.writes: list[Slice] = []
        self.reads: list[Slice] = []
        for position, operand in enumerate(operands):
            if isinstance(operand, Slice):
                if position in self.family.written:
                    self.writes.append(operand)
                if position in self.family.read:
                    self.reads.append(operand)

    def with_operands(self, operands: Sequence[Operand]) -> Code:
        code = Code(self.family, operands, self.touches)
        code.modes, code.step = self.modes, self.step
        return code

    @property
    def copy(self) -> tuple[Slice, Slice] | None:
        """(to, from), if that is all it does, within one file."""
        if self.family.name in ("mov", "vmov") and self.writes and self.reads:
            to, source = self.writes[0], self.reads[0]
            if to.register.file == source.register.file:
                return to, source
        return None

    @property
    def branches(self) -> bool:
        return bool(self.family.opcodes) and self.family.opcodes[0].branches

    def __repr__(self) -> str:
        return f"Code({self.family.name}, {self.operands})"


class Repeat(Struct, eq=False):
    """A loop that runs at least once. Unless the hardware counts its trips, its body ends with its branch."""

    label: str
    trips: int | Literal["run time", "forever"]
    pipelined: bool = False
    """Whether its body is straight-line code, whose trips may overlap."""
    hardware: bool = False
    source: int | None = None
    setup: list[Item] = field(default_factory=list)
    body: list[Item] = field(default_factory=list)
    count: Code | None = None
    """In the set-up: adds an immediate to the number of trips, to start the counter. Pipelining lowers it."""
    zero: Code | None = None
    """At the end of the set-up: holds a scalar 0 ready, to clear the registers that have `zero_top`."""


class Skippable(Struct, eq=False):
    """Code that the instruction before it may jump over, to `label`."""

    label: str
    source: int | None = None
    body: list[Item] = field(default_factory=list)


Item = Code | Repeat | Skippable


def blocks(items: list[Item]) -> Iterator[list[Item]]:
    """This list and every one within it, which the caller may change in place."""
    yield items
    for item in items:
        if isinstance(item, Repeat):
            yield item.setup
        if not isinstance(item, Code):
            yield from blocks(item.body)


def codes(items: Sequence[Item]) -> list[Code]:
    """Every instruction, in program order."""
    found = []
    for item in items:
        if isinstance(item, Code):
            found.append(item)
        elif isinstance(item, Repeat):
            found += codes(item.setup) + codes(item.body)
        else:
            found += codes(item.body)
    return found


def pipelined_loops(items: list[Item]) -> list[Repeat]:
    """The loops, at any depth, whose trips are to overlap."""
    return [item for block in blocks(items) for item in block if isinstance(item, Repeat) and item.pipelined]


def remove(items: list[Item], unwanted: set[Code]) -> None:
    """Take some instructions out, at any depth."""
    for block in blocks(items):
        block[:] = [item for item in block if item not in unwanted]


def resolve_merges(items: list[Item]) -> None:
    """Have every operand name the register that its own has been merged into."""
    for code in codes(items):
        for operand in code.operands:
            if isinstance(operand, Slice) and operand.register.merged:
                code.change([each.resolved() if isinstance(each, Slice) else each for each in code.operands])
                break
