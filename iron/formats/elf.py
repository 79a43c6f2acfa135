"""ELF files that hold control code, with a relocation by which XRT fills in each host address.

An instruction ELF holds one TXN stream, and is loaded beside an xclbin. A full ELF also holds the device images (PDIs)
and may have several streams. Both are written as AMD's assembler, aiebu, writes them.
"""

import hashlib
import re
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from iron.device.registers import BD
from iron.device.tiles import SHIM, WORD
from iron.formats import elf_layout, txn
from iron.formats.elf_file import ElfFile, Section
from iron.formats.elf_layout import ALLOCATED, CODE, FIRST_SECTION, NewSection, lay_out, string_table
from iron.formats.txn import FormatError

SHIM_ADDRESS = 5
"""The relocation that adds a buffer's address, the addend and `DDR_WINDOW` to a shim descriptor's 48 bits."""
ADDRESS_64 = 8
"""The relocation that stores the address of a PDI, or of the scratchpad."""
FIRST_BUFFER = 3
"""Beside an xclbin, the kernel's first arguments are an opcode, the control code and its size."""

_SCRATCHPAD = "scratch-pad-ctrl"
_ADDRESS_IN_OPERATION = 8
"""The byte at which `load_pdi` and `create_scratchpad` hold an address."""
_INSTRUCTION_ABI, _FULL_ABI = 0x02, 0x10
_SYMBOL, _RELOCATION, _PAIR = struct.Struct("<3I2BH"), struct.Struct("<3I"), struct.Struct("<2I")
_GLOBAL_OBJECT, _WEAK_OBJECT, _WEAK_FUNCTION = 0x11, 0x21, 0x22
_DT_RELA, _DT_RELASZ = 7, 8
_NOTE_UID, _NOTE_COLUMNS = 4, 6
_CODE_SECTIONS = (".ctrltext", ".preempt_save", ".preempt_restore")


class AddressSite(NamedTuple):
    """A place in control code where XRT writes an address: that of the argument or the PDI that `symbol` names."""

    offset: int
    kind: int
    symbol: str
    size: int
    addend: int


class CodeSection(NamedTuple):
    """A section that holds a TXN stream."""

    name: str
    data: bytes
    relocations: list[AddressSite]
    sequence: str | None = None
    """In a full ELF, the name by which XRT finds the stream: `kernel:sequence`."""


class ElfContents(NamedTuple):
    """What an ELF file holds. An instruction ELF has no PDIs, and does not give its columns."""

    codes: list[CodeSection]
    pdis: dict[int, bytes]
    """By the id that `load_pdi` names."""
    columns: int | None


class _Symbol(NamedTuple):
    name: str
    size: int
    kind: int
    section: int


def _relocations(control_code: bytes, first_buffer: int) -> Iterator[AddressSite]:
    stream, descriptor = txn.decode(control_code), BD[SHIM]
    written: dict[int, tuple[int, int]] = {}
    for op, start in zip(stream.ops, stream.offsets, strict=True):
        match op:
            case txn.BlockWrite(address, data):
                for word in range(0, len(data), descriptor.words):
                    written[address + word * WORD] = start + (txn.layout_of(op).words + word) * WORD, data[word]
            case txn.AddressPatch(address, argument, addend):
                offset, length = written[address - descriptor["address"].word * WORD]
                # XRT does not use the size of a buffer's symbol, which aiebu lets wrap.
                yield AddressSite(offset, SHIM_ADDRESS, str(first_buffer + argument), length * WORD % (1 << 32), addend)
            case txn.LoadPdi(number):
                yield AddressSite(start + _ADDRESS_IN_OPERATION, ADDRESS_64, f".pdi.{number}", 0, 0)
            case txn.CreateScratchpad(size):
                yield AddressSite(start + _ADDRESS_IN_OPERATION, ADDRESS_64, _SCRATCHPAD, size, 0)


def _symbol_table(symbols: list[_Symbol]) -> tuple[bytes, bytes]:
    """The names, and the table. Symbols are numbered from 1."""
    strings, starts = string_table([symbol.name for symbol in symbols])
    entries = (_SYMBOL.pack(at, 0, s.size, s.kind, 0, s.section) for at, s in zip(starts, symbols, strict=True))
    return strings, bytes(_SYMBOL.size) + b"".join(entries)


def _dynamic_sections(relocations: Mapping[int, list[AddressSite]], first: int) -> list[NewSection]:
    """For the relocations of each code section, four sections, of which the first will have the number `first`."""
    numbers: dict[_Symbol, int] = {}
    table = bytearray()
    for section, entries in relocations.items():
        for offset, kind, name, size, addend in entries:
            number = numbers.setdefault(_Symbol(name, size, _GLOBAL_OBJECT, section), len(numbers) + 1)
            table += _RELOCATION.pack(offset, number << 8 | kind, addend)
    strings, symbols = _symbol_table(list(numbers))
    strings_at, symbols_at, table_at = range(first, first + 3)
    dynamic = _PAIR.pack(_DT_RELA, table_at) + _PAIR.pack(_DT_RELASZ, len(table))
    return [
        NewSection(".dynstr", elf_layout.STRTAB, strings),
        NewSection(".dynsym", elf_layout.DYNSYM, symbols, ALLOCATED, strings_at, 1, 8, _SYMBOL.size),
        NewSection(".rela.dyn", elf_layout.RELA, bytes(table), ALLOCATED, symbols_at, 0, 8, _RELOCATION.size),
        NewSection(".dynamic", elf_layout.DYNAMIC, dynamic, ALLOCATED, strings_at, 0, 8, _PAIR.size),
    ]


def _code_section(name: str, data: bytes) -> NewSection:
    return NewSection(name, elf_layout.PROGBITS, data, CODE, alignment=16)


def _note(name: str, kind: int, value: bytes) -> NewSection:
    owner = b"XRT\0"
    data = struct.pack("<3I", len(owner), len(value), kind) + owner + value
    return NewSection(f".note.xrt.{name}", elf_layout.NOTE, data, alignment=1)


def encode(control_code: bytes) -> bytes:
    """An instruction ELF of our control code for the xclbin flow."""
    sections = [_code_section(".ctrltext", control_code)]
    if relocations := list(_relocations(control_code, FIRST_BUFFER)):
        sections += _dynamic_sections({FIRST_SECTION: relocations}, FIRST_SECTION + 1)
    uid = hashlib.md5(control_code, usedforsecurity=False).hexdigest().encode()
    return lay_out([*sections, _note("UID", _NOTE_UID, uid)], _INSTRUCTION_ABI, table_alignment=WORD)


def encode_full(kernel: str, arguments: int, codes: Mapping[str, bytes], pdis: Mapping[int, bytes]) -> bytes:
    """A full ELF of one kernel, which takes so many buffers. XRT finds each control code as `kernel:name`.

    The PDIs are given by the ids that the codes' `load_pdi` operations name.
    """
    # A kernel's symbol is mangled as in C++, and each sequence's has the kernel's symbol in place of a section.
    function = _Symbol(f"_Z{len(kernel)}{kernel}{'Pc' * arguments}", 0, _WEAK_FUNCTION, 0)
    function_number, first_sequence = 1, 2
    strings, symbols = _symbol_table([function, *(_Symbol(name, 0, _WEAK_OBJECT, function_number) for name in codes)])
    strings_at, symbols_at = FIRST_SECTION, FIRST_SECTION + 1
    sections = [
        NewSection(".strtab", elf_layout.STRTAB, strings),
        NewSection(".symtab", elf_layout.SYMTAB, symbols, 0, strings_at, 1, WORD, _SYMBOL.size),
        *(_code_section(f".pdi.{number}", pdi) for number, pdi in pdis.items()),
    ]
    relocations, groups = {}, []
    for index, code in enumerate(codes.values()):
        number = FIRST_SECTION + len(sections)
        sections.append(_code_section(f".ctrltext.{index}", code))
        relocations[number] = list(_relocations(code, first_buffer=0))
        members, sequence = _PAIR.pack(1, number), first_sequence + index
        groups.append(NewSection(f".group.{index}", elf_layout.GROUP, members, ALLOCATED, symbols_at, sequence, 16, 4))
    *tables, dynamic = _dynamic_sections(relocations, FIRST_SECTION + len(sections))
    columns = max(txn.decode(code).columns for code in codes.values())
    uid = hashlib.md5(b"".join([*pdis.values(), *codes.values()]), usedforsecurity=False).digest()
    notes = [_note("configuration", _NOTE_COLUMNS, struct.pack("<I", columns)), _note("UID", _NOTE_UID, uid)]
    return lay_out([*sections, *tables, *groups, dynamic, *notes], _FULL_ABI, table_alignment=16)


def decode(file: ElfFile) -> ElfContents:
    """The control code and the device images in an instruction ELF or a full ELF."""
    names = _sequence_names(file)
    codes = {
        number: CodeSection(section.name, section.data, [], names.get(number))
        for number, section in enumerate(file.sections)
        if section.name.startswith(_CODE_SECTIONS)
    }
    if not codes:
        raise FormatError("the ELF file has no .ctrltext section, so it holds no control code")
    for table in file.sections:
        for offset, kind, symbol, addend in table.relocations:
            if symbol.section in codes:
                codes[symbol.section].relocations.append(
                    AddressSite(offset, kind, symbol.name, symbol.size, addend % (1 << 32))
                )
    return ElfContents(list(codes.values()), _pdis(file.sections), _columns(file.sections))


def _pdis(sections: list[Section]) -> dict[int, bytes]:
    """aiebu repeats every PDI for each kernel."""
    pdis: dict[int, bytes] = {}
    for section in sections:
        named = re.fullmatch(r"\.pdi\.(\d{1,5})", section.name)
        if named and pdis.setdefault(int(named[1]), section.data) != section.data:
            raise FormatError(f"the ELF file has two different sections named {section.name}")
    return pdis


def _columns(sections: list[Section]) -> int | None:
    for section in sections:
        for kind, value in section.notes:
            if section.name == ".note.xrt.configuration" and kind == _NOTE_COLUMNS:
                return int.from_bytes(value[:WORD], "little")
    return None


def _sequence_names(file: ElfFile) -> dict[int, str]:
    """`kernel:sequence`, by the number of a code section.

    A group lists the sections of one sequence. The sequence's symbol has its kernel's symbol in place of a section.
    """
    symbols, names = file.symbols(), {}
    for group in file.sections:
        if group.kind != "SHT_GROUP":
            continue
        if group.info >= len(symbols) or symbols[group.info].section >= len(symbols) or len(group.data) % WORD:
            raise FormatError("a group of sections in the ELF file names no kernel")
        sequence = symbols[group.info]
        name = f"{_demangled(symbols[sequence.section].name)}:{sequence.name}"
        for (member,) in struct.iter_unpack("<I", group.data[WORD:]):
            names[member] = name
    return names


def _demangled(symbol: str) -> str:
    """`add_two`, of `_Z7add_twoPc`."""
    mangled = re.fullmatch(r"_Z(\d{1,4})(.*)", symbol)
    return mangled[2][: int(mangled[1])] if mangled else symbol
