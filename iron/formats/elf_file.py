"""Any 32-bit ELF file as plain data: its sections, symbols, relocations and notes.

pyelftools does the parsing. It trusts its input, so this module holds it to time and memory in proportion to the
file, and turns whatever it raises into a `FormatError`.
"""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, NamedTuple

from iron.formats.txn import FormatError

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile

MAGIC = b"\x7fELF"
_LITTLE_ENDIAN_32 = MAGIC + bytes([1, 1])
_READS_OF_EACH_BYTE = 24
_LONGEST_NAME = 1024
_WRITABLE_FLAG, _EXECUTABLE_FLAG = 1, 4


class Symbol(NamedTuple):
    """An entry of a symbol table."""

    name: str
    value: int
    size: int
    is_function: bool
    section: int
    """The number of the section that defines it; 0 if none does."""
    is_global: bool


class Relocation(NamedTuple):
    """A place in a section that takes the address of `symbol`, plus `addend`."""

    offset: int
    kind: int
    symbol: Symbol
    addend: int


class Section(NamedTuple):
    """A section, with its table already read if it holds symbols, relocations or notes."""

    name: str
    kind: str
    """As the standard spells it, such as `SHT_PROGBITS`."""
    executable: bool
    writable: bool
    address: int
    size: int
    """In memory. A section of zeros has no data in the file."""
    alignment: int
    info: int
    data: bytes
    symbols: list[Symbol]
    relocations: list[Relocation]
    notes: list[tuple[int, bytes]]
    """The type and the value of each."""


class ElfFile(NamedTuple):
    """A whole file, read into plain data."""

    machine: int
    flags: int
    is_relocatable: bool
    sections: list[Section]
    """In the file's order, so that a section's number is its index."""

    def symbols(self) -> list[Symbol]:
        """The static symbol table, which a stripped file lacks."""
        return next((section.symbols for section in self.sections if section.kind == "SHT_SYMTAB"), [])


class _RationedStream(io.BytesIO):
    """A damaged file can point at the same bytes again and again. This stream stops a reader that follows it."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._left = _READS_OF_EACH_BYTE * len(data)

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self._left -= len(data)
        if self._left < 0:
            raise FormatError("the tables of the ELF file overlap")
        return data


def read(data: bytes) -> ElfFile:
    """Parse a whole file at once, so that no damage comes to light later."""
    from elftools.elf.elffile import ELFFile

    if not data.startswith(_LITTLE_ENDIAN_32):
        raise FormatError("not a 32-bit little-endian ELF file")
    try:
        file = ELFFile(_RationedStream(data))
        # pyelftools gives a name in place of each machine number that it knows.
        machine = int.from_bytes(data[18:20], "little")
        return ElfFile(machine, file["e_flags"], file["e_type"] == "ET_REL", _sections(file, data))
    except FormatError:
        raise
    except Exception as error:  # Besides its own errors, it lets through those of Python's arithmetic and streams.
        raise FormatError(f"the ELF file is damaged: {_printable(str(error))[:120]}") from None


def _sections(file: ELFFile, data: bytes) -> list[Section]:
    from elftools.elf.relocation import RelocationSection
    from elftools.elf.sections import NoteSection, SymbolTableSection

    parsed = list(file.iter_sections())
    sizes = [0 if each["sh_type"] in ("SHT_NULL", "SHT_NOBITS") else each["sh_size"] for each in parsed]
    if any(size and each["sh_offset"] + size > len(data) for each, size in zip(parsed, sizes, strict=True)):
        raise FormatError("cut off: a section runs past the end of the ELF file")
    if sum(sizes) > len(data):
        raise FormatError("the sections of the ELF file overlap")

    sections = []
    for each, size in zip(parsed, sizes, strict=True):
        section = Section(
            name=_printable(each.name),
            kind=str(each["sh_type"]),
            executable=bool(each["sh_flags"] & _EXECUTABLE_FLAG),
            writable=bool(each["sh_flags"] & _WRITABLE_FLAG),
            address=each["sh_addr"],
            size=each["sh_size"],
            alignment=each["sh_addralign"],
            info=each["sh_info"],
            data=data[each["sh_offset"] : each["sh_offset"] + size],
            symbols=[],
            relocations=[],
            notes=[],
        )
        if isinstance(each, SymbolTableSection):
            for symbol in each.iter_symbols():
                home = symbol["st_shndx"] if isinstance(symbol["st_shndx"], int) else 0
                is_function = symbol["st_info"]["type"] == "STT_FUNC"
                is_global = symbol["st_info"]["bind"] != "STB_LOCAL"
                section.symbols.append(
                    Symbol(_printable(symbol.name), symbol["st_value"], symbol["st_size"], is_function, home, is_global)
                )
        elif isinstance(each, NoteSection):
            for note in each.iter_notes():
                # Likewise for a note's type, which is the third word of its header.
                at = note["n_offset"] + 8
                section.notes.append((int.from_bytes(data[at : at + 4], "little"), note["n_descdata"]))
        sections.append(section)

    for each, section in zip(parsed, sections, strict=True):
        if isinstance(each, RelocationSection) and each.is_RELA():
            symbols = sections[each["sh_link"]].symbols
            section.relocations.extend(
                Relocation(entry["r_offset"], entry["r_info_type"], symbols[entry["r_info_sym"]], entry["r_addend"])
                for entry in each.iter_relocations()
            )
    return sections


def _printable(text: str) -> str:
    """Control characters are escaped, since names are printed."""
    return repr(text[:_LONGEST_NAME])[1:-1]
