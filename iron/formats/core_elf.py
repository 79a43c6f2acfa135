"""A core's program as Peano leaves it: an object file, or a linked ELF file."""

from typing import NamedTuple

from iron.device.tiles import Architecture
from iron.formats.elf_file import ElfFile, Symbol
from iron.formats.txn import FormatError

MACHINE = 0x108
"""AI Engine."""
_ARCHITECTURES: dict[int, Architecture] = {2: "aie2", 3: "aie2p"}
"""By the low bits of the header's flags."""
_ARCHITECTURE_BITS = 0x7


class Text(NamedTuple):
    """A section of machine code. In an object file each starts at address 0."""

    name: str
    address: int
    code: bytes
    functions: list[Symbol]
    """In order of address. One with no size is another name for one that has."""


def architecture(file: ElfFile) -> Architecture:
    """Which cores a file was compiled for, by its flags."""
    if (flags := file.flags & _ARCHITECTURE_BITS) not in _ARCHITECTURES:
        raise FormatError(f"the ELF file is for AI Engine architecture {flags}, which is neither AIE2 nor AIE2P")
    return _ARCHITECTURES[flags]


def texts(file: ElfFile) -> list[Text]:
    """The sections that hold code, each with its functions."""
    found = {
        number: Text(section.name, section.address, section.data, [])
        for number, section in enumerate(file.sections)
        if section.executable and section.data
    }
    for symbol in sorted(file.symbols(), key=lambda symbol: symbol.value):
        if symbol.is_function and symbol.section in found:
            found[symbol.section].functions.append(symbol)
    return list(found.values())
