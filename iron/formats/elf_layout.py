"""Laying sections out as an ELF file of control code, in the order and with the padding of AMD's assembler, aiebu."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from iron.formats.elf_file import MAGIC

PROGBITS, SYMTAB, STRTAB, RELA, DYNAMIC, NOTE, DYNSYM, GROUP = 1, 2, 3, 4, 6, 7, 11, 17
"""Kinds of section."""
ALLOCATED, CODE = 2, 6
"""Flags of a section."""
FIRST_SECTION = 2
"""The number of the first section that `lay_out` is given. The null section and the sections' names precede it."""

_IDENTITY = MAGIC + bytes([1, 1, 1, 0x45])
"""32-bit, little-endian, version 1 and the AIE2 ABI."""
_HEADER, _SEGMENT, _SECTION = struct.Struct("<16s2H5I6H"), struct.Struct("<8I"), struct.Struct("<10I")
_EXECUTABLE, _MACHINE, _NAMES_SECTION = 2, 1, 1
_PT_LOAD, _PT_DYNAMIC, _PT_PHDR = 1, 2, 6
_READ, _READ_EXECUTE, _READ_WRITE = 4, 5, 6
_SEGMENTS = {PROGBITS: (_PT_LOAD, _READ_EXECUTE), DYNAMIC: (_PT_DYNAMIC, _READ_WRITE)}
"""Each section of these kinds has a segment of its own."""


class NewSection(NamedTuple):
    """A section to write, with the fields of its header."""

    name: str
    kind: int
    data: bytes
    flags: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 0
    entry: int = 0


def string_table(names: Sequence[str]) -> tuple[bytes, list[int]]:
    """The table, and the offset of each name in it."""
    entries = [name.encode() + b"\0" for name in names]
    return b"\0" + b"".join(entries), list(accumulate(map(len, entries), initial=1))[:-1]


def lay_out(sections: Sequence[NewSection], abi_version: int, table_alignment: int) -> bytes:
    """The headers, the sections that have segments, the other sections, and last the table of sections."""
    names, name_offsets = string_table([".shstrtab", *(section.name for section in sections)])
    sections = [NewSection(".shstrtab", STRTAB, names, alignment=1), *sections]
    loaded = [number for number, section in enumerate(sections) if section.kind in _SEGMENTS]
    segment_count = 1 + len(loaded)
    segments_size = segment_count * _SEGMENT.size

    file, places = bytearray(_HEADER.size + segments_size), {}
    for number in dict.fromkeys([*loaded, *range(len(sections))]):
        file += bytes(-len(file) % (sections[number].alignment or 1))
        places[number] = len(file), len(sections[number].data)
        file += sections[number].data
    file += bytes(-len(file) % table_alignment)

    identity = _IDENTITY + bytes([abi_version])
    sizes = _HEADER.size, _SEGMENT.size, segment_count, _SECTION.size, 1 + len(sections)
    head = _HEADER.pack(identity, _EXECUTABLE, _MACHINE, 1, 0, _HEADER.size, len(file), 0, *sizes, _NAMES_SECTION)
    head += _SEGMENT.pack(_PT_PHDR, _HEADER.size, 0, 0, segments_size, segments_size, _READ, 0)
    for number in loaded:
        (kind, permissions), (offset, size) = _SEGMENTS[sections[number].kind], places[number]
        head += _SEGMENT.pack(kind, offset, 0, 0, size, size, permissions, sections[number].alignment)
    file[: len(head)] = head

    file += bytes(_SECTION.size)
    for number, (name, each) in enumerate(zip(name_offsets, sections, strict=True)):
        tail = each.link, each.info, each.alignment, each.entry
        file += _SECTION.pack(name, each.kind, each.flags, 0, *places[number], *tail)
    return bytes(file)
