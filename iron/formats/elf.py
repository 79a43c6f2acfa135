"""ELF files that hold control code, with a relocation by which XRT fills in each host address.

An instruction ELF holds one TXN stream, and is loaded beside an xclbin. A full ELF also holds the device images (PDIs)
and may have several streams. We write the first kind and read both.
"""

import hashlib
import re
import struct
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from iron.device.registers import BD
from iron.device.tiles import DDR_WINDOW, SHIM, WORD
from iron.formats import txn
from iron.formats.elf_file import MAGIC, ElfFile, Section
from iron.formats.txn import FormatError

SHIM_ADDRESS = 5
"""The relocation that adds a buffer's address, the addend and `DDR_WINDOW` to a shim descriptor's 48 bits."""
FIRST_BUFFER = 3
"""Beside an xclbin, the kernel's first arguments are an opcode, the control code and its size."""

_IDENTITY = MAGIC + bytes([1, 1, 1, 0x45, 2])
"""32-bit, little-endian, version 1, the AIE2 ABI and its version."""
_HEADER = struct.Struct("<16s2H5I6H")
_SEGMENT, _SECTION = struct.Struct("<8I"), struct.Struct("<10I")
_SYMBOL, _RELOCATION, _PAIR = struct.Struct("<3I2BH"), struct.Struct("<3I"), struct.Struct("<2I")
_EXECUTABLE, _MACHINE = 2, 1
_PROGBITS, _STRTAB, _RELA, _DYNAMIC, _NOTE, _DYNSYM = 1, 3, 4, 6, 7, 11
_PT_LOAD, _PT_DYNAMIC, _PT_PHDR = 1, 2, 6
_ALLOCATED, _CODE, _GLOBAL_OBJECT = 2, 6, 0x11
_DT_RELA, _DT_RELASZ, _NOTE_UID = 7, 8, 4
_NAMES, _TEXT, _STRINGS, _SYMBOLS, _RELOCATIONS, _DYNAMICS = range(1, 7)
"""The number of each section that we write."""
_CODE_SECTIONS = (".ctrltext", ".preempt_save", ".preempt_restore")
_NOTE_COLUMNS = 6


class Relocation(NamedTuple):
    """A place in control code where XRT writes an address: that of the argument or the PDI that `symbol` names."""

    offset: int
    kind: int
    symbol: str
    size: int
    addend: int


class Code(NamedTuple):
    """A section that holds a TXN stream."""

    name: str
    data: bytes
    relocations: list[Relocation]
    sequence: str | None = None
    """In a full ELF, the name by which XRT finds the stream: `kernel:sequence`."""


class Contents(NamedTuple):
    """What an ELF file holds. An instruction ELF has no PDIs, and does not give its columns."""

    codes: list[Code]
    pdis: dict[int, bytes]
    """By the id that `load_pdi` names."""
    columns: int | None


class _Section(NamedTuple):
    name: str
    kind: int
    data: bytes
    flags: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 0
    entry: int = 0


def _relocations(control_code: bytes, window_from: int | None) -> Iterator[Relocation]:
    stream, descriptor = txn.decode(control_code), BD[SHIM]
    written: dict[int, tuple[int, int]] = {}
    for op, start in zip(stream.ops, stream.offsets, strict=True):
        if isinstance(op, txn.BlockWrite):
            for word in range(0, len(op.data), descriptor.words):
                written[op.address + word * WORD] = start + (txn.layout_of(op).words + word) * WORD, op.data[word]
        elif isinstance(op, txn.AddressPatch):
            offset, length = written[op.address - descriptor["address"].word * WORD]
            has_window = window_from is not None and op.argument >= window_from
            addend = op.offset - DDR_WINDOW if has_window else op.offset
            yield Relocation(offset, SHIM_ADDRESS, str(op.argument + FIRST_BUFFER), length * WORD % (1 << 32), addend)


def _string_table(names: list[str]) -> tuple[bytes, list[int]]:
    entries = [name.encode() + b"\0" for name in names]
    return b"\0" + b"".join(entries), list(accumulate(map(len, entries), initial=1))


def _dynamic_sections(relocations: list[Relocation]) -> list[_Section]:
    numbers = {key: number for number, key in enumerate(dict.fromkeys((r.symbol, r.size) for r in relocations), 1)}
    strings, starts = _string_table([name for name, _ in numbers])
    symbols = bytes(_SYMBOL.size) + b"".join(
        _SYMBOL.pack(start, 0, size, _GLOBAL_OBJECT, 0, _TEXT)
        for start, (_, size) in zip(starts, numbers, strict=False)
    )
    table = b"".join(_RELOCATION.pack(r.offset, numbers[r.symbol, r.size] << 8 | r.kind, r.addend) for r in relocations)
    dynamic = _PAIR.pack(_DT_RELA, _RELOCATIONS) + _PAIR.pack(_DT_RELASZ, len(table))
    return [
        _Section(".dynstr", _STRTAB, strings),
        _Section(".dynsym", _DYNSYM, symbols, _ALLOCATED, _STRINGS, 1, 8, _SYMBOL.size),
        _Section(".rela.dyn", _RELA, table, _ALLOCATED, _SYMBOLS, 0, 8, _RELOCATION.size),
        _Section(".dynamic", _DYNAMIC, dynamic, _ALLOCATED, _STRINGS, 0, 8, _PAIR.size),
    ]


def encode(control_code: bytes, window_from: int | None = None) -> bytes:
    """Wrap our control code for the xclbin flow.

    From argument `window_from` on, its patches add `DDR_WINDOW`. XRT adds that to every relocation, so the
    addends leave it out.
    """
    relocations = list(_relocations(control_code, window_from))
    uid = hashlib.md5(control_code, usedforsecurity=False).hexdigest().encode()
    sections = [
        _Section(".ctrltext", _PROGBITS, control_code, _CODE, alignment=16),
        *(_dynamic_sections(relocations) if relocations else ()),
        _Section(".note.xrt.UID", _NOTE, struct.pack("<3I4s", 4, len(uid), _NOTE_UID, b"XRT") + uid, alignment=1),
    ]
    names, starts = _string_table([".shstrtab", *(section.name for section in sections)])
    numbered = dict(enumerate([_Section(".shstrtab", _STRTAB, names, alignment=1), *sections], _NAMES))
    segments = {_TEXT: (_PT_LOAD, 5)} | ({_DYNAMICS: (_PT_DYNAMIC, 6)} if relocations else {})
    table_size = (1 + len(segments)) * _SEGMENT.size

    image, places = bytearray(_HEADER.size + table_size), {}
    for number in dict.fromkeys([*segments, *numbered]):
        image += bytes(-len(image) % (numbered[number].alignment or 1))
        places[number] = len(image), len(numbered[number].data)
        image += numbered[number].data
    image += bytes(-len(image) % WORD)
    sizes = _HEADER.size, _SEGMENT.size, 1 + len(segments), _SECTION.size, 1 + len(numbered), _NAMES
    head = _HEADER.pack(_IDENTITY, _EXECUTABLE, _MACHINE, 1, 0, _HEADER.size, len(image), 0, *sizes)
    head += _SEGMENT.pack(_PT_PHDR, _HEADER.size, 0, 0, table_size, table_size, 4, 0)
    for number, (kind, permissions) in segments.items():
        offset, size = places[number]
        head += _SEGMENT.pack(kind, offset, 0, 0, size, size, permissions, numbered[number].alignment)
    image[: len(head)] = head
    image += bytes(_SECTION.size)
    for start, (number, s) in zip(starts, numbered.items(), strict=False):
        image += _SECTION.pack(start, s.kind, s.flags, 0, *places[number], s.link, s.info, s.alignment, s.entry)
    return bytes(image)


def decode(file: ElfFile) -> Contents:
    """The control code and the device images in an instruction ELF or a full ELF."""
    names = _sequence_names(file)
    codes = {
        number: Code(section.name, section.data, [], names.get(number))
        for number, section in enumerate(file.sections)
        if section.name.startswith(_CODE_SECTIONS)
    }
    if not codes:
        raise FormatError("the ELF file has no .ctrltext section, so it holds no control code")
    for table in file.sections:
        for offset, kind, symbol, addend in table.relocations:
            if symbol.section in codes:
                codes[symbol.section].relocations.append(
                    Relocation(offset, kind, symbol.name, symbol.size, addend % (1 << 32))
                )
    return Contents(list(codes.values()), _pdis(file.sections), _columns(file.sections))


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
