"""Linking C++ kernels: from Peano's object files to one routine, and one buffer of static data.

Only the sections that the called functions reach are kept. What is left open is what our own routines leave open:
places in the code, the address of the data, and functions of the C run-time library, which we supply.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from iron.codegen.machine.routine import Routine
from iron.codegen.machine.symbols import Fixup, LinkValue
from iron.codegen.scalar.c_runtime import C_RUNTIME
from iron.device.isa import Instruction, instruction_set
from iron.device.isa.bundles import WIDEST, DecodeError
from iron.device.tiles import CORE, WORD, Architecture
from iron.formats import core_elf, elf_file
from iron.formats.txn import FormatError
from iron.ir.kernel import External
from iron.ir.program import REGISTER

STATICS = "statics"
"""The symbol of the buffer that holds the kernels' tables and static variables."""

_ADDRESS_BITS = 20
_IN_INSTRUCTIONS = {"aie2": {*range(9), *range(41, 50)}, "aie2p": {*range(8), *range(41, 49)}}
"""The kinds of relocation for a jump and for a long constant, one for each place in each format of bundle."""
_IN_DATA = {"aie2": {50: 20, 51: 32, 52: 20, 53: 32}, "aie2p": {62: 20, 63: 32, 64: 20, 65: 32}}
"""The kinds for the low bits of a word, with their number."""
_CONSTRUCTORS = (".init_array", ".preinit_array", ".ctors")
_LEAST_TABLE = 256
"""In bytes. AMD's kernels leave `const` off their look-up tables, so those are told from variables by their size."""


class NotLinkable(Exception):
    """A kernel needs more than this linker does. `reason` goes on from "since"."""

    def __init__(self, function: External, reason: str) -> None:
        self.function, self.reason = function, reason


class LinkedObjects(Struct, frozen=True, eq=False):
    """The C++ kernels of one core."""

    routine: Routine
    """All their code. Each kernel starts at the label of its name."""
    functions: tuple[elf_file.Symbol, ...]
    """Every function in that code, at its offset."""
    data: bytes
    data_relocations: tuple[Fixup, ...]
    has_variables: bool
    """Whether some of the data may change from one call to the next."""
    runtime: tuple[str, ...]
    """The functions of the C run-time library that they call."""


class _Piece(NamedTuple):
    """A section of one of the objects."""

    file: int
    section: int


@lru_cache(maxsize=32)
def read_object(data: bytes) -> elf_file.ElfFile:
    """Raises `FormatError` unless it is an object file for AIE2 or AIE2P."""
    file = elf_file.read(data)
    if file.machine != core_elf.MACHINE or not file.is_relocatable:
        raise FormatError("it is not an object file for an AI Engine")
    core_elf.architecture(file)
    return file


def definition(file: elf_file.ElfFile, name: str) -> elf_file.Symbol | None:
    """The symbol by which other files reach something in this one."""
    return next((each for each in file.symbols() if each.name == name and each.is_global and each.section), None)


@lru_cache(maxsize=64)
def link_objects(kernels: tuple[External, ...]) -> LinkedObjects:
    """Each kernel must have an object that defines it. Raises `NotLinkable`."""
    return _Linker(kernels).link()


class _Linker:
    def __init__(self, kernels: Sequence[External]) -> None:
        by_object = {kernel.object_file: kernel for kernel in kernels if kernel.object_file}
        self.kernels, self.owners = kernels, list(by_object.values())
        self.numbers = {data: number for number, data in enumerate(by_object)}
        self.files = [read_object(data) for data in by_object]
        self.architecture: Architecture = core_elf.architecture(self.files[0])
        self.isa = instruction_set(self.architecture)
        self.code, self.data = bytearray(), bytearray()
        self.offsets: dict[_Piece, int] = {}
        """Where each section that is kept starts, in the code or in the data."""
        self.pending: list[_Piece] = []
        self.labels: dict[str, int] = {}
        self.runtime: dict[str, None] = {}

    def link(self) -> LinkedObjects:
        for file, owner in zip(self.files, self.owners, strict=True):
            if any(section.name.startswith(_CONSTRUCTORS) and section.size for section in file.sections):
                raise NotLinkable(owner, "its object has static variables with constructors")
        for kernel in self.kernels:
            number = self.numbers[kernel.object_file or b""]
            entry = definition(self.files[number], kernel.name)
            assert entry
            if not self._section(piece := _Piece(number, entry.section)).executable:
                raise NotLinkable(kernel, "its function lies in a section that holds no code")
            self.labels[kernel.name] = self._place_within(piece, entry.value)
        in_code: list[Fixup] = []
        in_data: list[Fixup] = []
        while self.pending:
            piece = self.pending.pop(0)
            (in_code if self._section(piece).executable else in_data).extend(self._relocations(piece))
        routine = Routine(self.architecture, bytes(self.code), tuple(in_code), self.labels, (), (), (), 0, 0, 0)
        variables = any(self._holds_variables(piece) for piece in self.offsets)
        functions = tuple(self._functions())
        return LinkedObjects(routine, functions, bytes(self.data), tuple(in_data), variables, tuple(self.runtime))

    def _section(self, piece: _Piece) -> elf_file.Section:
        sections = self.files[piece.file].sections
        if piece.section >= len(sections):
            raise NotLinkable(self.owners[piece.file], "a symbol of its object lies in no section")
        return sections[piece.section]

    def _place(self, piece: _Piece) -> int:
        """The offset of a section, which is given one when it is first reached."""
        if piece not in self.offsets:
            section = self._section(piece)
            if section.alignment > (WIDEST if section.executable else REGISTER) or section.size > CORE.memory:
                reason = f"its section {section.name} has {section.size} bytes, aligned to {section.alignment}"
                raise NotLinkable(self.owners[piece.file], reason)
            self.offsets[piece] = self._add_code(section) if section.executable else self._add_data(section)
            self.pending.append(piece)
        return self.offsets[piece]

    def _place_within(self, piece: _Piece, offset: int) -> int:
        """The offset of a place in a section. The constant part of an address in data may lie outside it."""
        section = self._section(piece)
        margin = 0 if section.executable else CORE.memory
        if not -margin <= offset < section.size + margin:
            raise NotLinkable(self.owners[piece.file], f"its object points to byte {offset} of section {section.name}")
        return self._place(piece) + offset

    def _add_code(self, section: elf_file.Section) -> int:
        start = len(self.code)
        nop = self.isa.encode(self.isa.filled([], min(self.isa.sizes([]))))
        self.code += section.data + nop * (-len(section.data) % WIDEST // len(nop))
        return start

    def _add_data(self, section: elf_file.Section) -> int:
        self.data += bytes(-len(self.data) % max(section.alignment, WORD))
        start = len(self.data)
        self.data += section.data.ljust(section.size, b"\0")
        return start

    def _holds_variables(self, piece: _Piece) -> bool:
        section = self._section(piece)
        if not section.writable:
            return False
        symbols = [each for each in self.files[piece.file].symbols() if each.section == piece.section and each.size]
        for symbol in symbols:
            if symbol.size < _LEAST_TABLE or not any(section.data[symbol.value : symbol.value + symbol.size]):
                return True
        return not symbols

    def _functions(self) -> Iterator[elf_file.Symbol]:
        for number, file in enumerate(self.files):
            for symbol in file.symbols():
                if symbol.is_function and (piece := _Piece(number, symbol.section)) in self.offsets:
                    yield symbol._replace(value=self.offsets[piece] + symbol.value)

    def _relocations(self, piece: _Piece) -> Iterator[Fixup]:
        section, start, owner = self._section(piece), self.offsets[piece], self.owners[piece.file]
        kinds_in_data = _IN_DATA[self.architecture]
        tables = (table for table in self.files[piece.file].sections if table.info == piece.section)
        for offset, kind, symbol, addend in (each for table in tables for each in table.relocations):
            target = self._target(piece.file, symbol, addend)
            if section.executable and kind in _IN_INSTRUCTIONS[self.architecture]:
                size, slot, runs = self._long_operand(section.data, offset, owner)
                yield Fixup(target, start + offset, size, slot, runs)
            elif kind in kinds_in_data and offset + WORD <= section.size:
                yield Fixup(target, start + offset, WORD, "", ((0, kinds_in_data[kind]),))
            else:
                raise NotLinkable(owner, f"its section {section.name} has a relocation of kind {kind} at {offset:#x}")

    def _target(self, file: int, symbol: elf_file.Symbol, addend: int) -> LinkValue:
        """An object's own definition comes first, so that two builds of one source do not mix."""
        candidates = [(file, symbol if symbol.section else None)]
        candidates += [(number, definition(other, symbol.name)) for number, other in enumerate(self.files)]
        for number, found in candidates:
            if found:
                piece = _Piece(number, found.section)
                offset = self._place_within(piece, found.value + addend)
                if not self._section(piece).executable:
                    return LinkValue("buffer", STATICS, offset)
                self.labels[f"{offset:#x}"] = offset
                return LinkValue("label", f"{offset:#x}")
        if symbol.name not in C_RUNTIME or addend:
            raise NotLinkable(self.owners[file], f"it uses {symbol.name}, which is in none of the core's objects")
        self.runtime[symbol.name] = None
        return LinkValue("function", symbol.name)

    def _long_operand(self, code: bytes, offset: int, owner: External) -> tuple[int, str, tuple[tuple[int, int], ...]]:
        """The size of a bundle, and the slot and the bits of its one operand that is wide enough for an address."""
        try:
            format = self.isa.format_at(code, offset)
            instructions: Sequence[Instruction] = self.isa.bundle_at(code, offset).instructions
        except DecodeError:
            instructions = ()
        for opcode, _ in instructions:
            for field in opcode.fields:
                if sum(length for _, length in field.runs) >= _ADDRESS_BITS:
                    runs = tuple((format.starts[opcode.slot] + start, length) for start, length in field.runs)
                    return format.size, opcode.slot, runs
        raise NotLinkable(owner, f"its object has a relocation at {offset:#x}, where no instruction takes an address")
