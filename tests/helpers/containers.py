"""Programs to make containers of, and other people's containers, which `IRON_BINARIES` points to."""

import os
import struct
from pathlib import Path

import pytest
from random_designs import random_design

import iron
from iron.device.isa import Instruction, instruction_set
from iron.formats import elf_layout

BINARIES = Path(os.environ.get("IRON_BINARIES", "absent"))
needs_binaries = pytest.mark.skipif(not BINARIES.is_dir(), reason="IRON_BINARIES names no folder of real binaries")
ROUNDS = int(os.environ.get("IRON_FUZZ", 150))


def real(pattern):
    """The real files whose paths match, of which there must be some."""
    paths = sorted(BINARIES.rglob(pattern))
    assert paths
    return paths


def programs(count, **options):
    for seed in range(count):
        try:
            yield iron.compile(random_design(seed, **options).design)
        except iron.DesignError:
            continue


def assembled(architecture, *lines):
    """One bundle for each (syntax, operands...), where the syntax need only be the start of an opcode's."""
    isa, code = instruction_set(architecture), b""
    for syntax, *operands in lines:
        instruction = Instruction(next(o for o in isa.opcodes if o.syntax.startswith(syntax)), tuple(operands))
        code += isa.encode(isa.filled([instruction], isa.sizes([instruction])[0]))
    return code


def padded(architecture, code, size):
    """With the shortest bundle, which does nothing."""
    nop = {"aie2": b"\1\0", "aie2p": b"\0\0"}[architecture]
    return code + nop * ((size - len(code)) // 2)


def start_up(architecture):
    """32 bytes that begin as every compiler's do."""
    return padded(architecture, assembled(architecture, ("jl {i", 32), ("movxm", "sp", 0x70000)), 32)


def linked_core(architecture, functions):
    """An ELF file like those of Peano's linker, with the code of each function in turn."""
    strings, starts = elf_layout.string_table(list(functions))
    text, symbols = b"", bytes(16)
    for start, code in zip(starts, functions.values(), strict=True):
        symbols += struct.pack("<3I2BH", start, len(text), len(code), 0x12, 0, 2)
        text += code
    sections = [
        elf_layout.NewSection(".text", elf_layout.PROGBITS, text, elf_layout.CODE, alignment=16),
        elf_layout.NewSection(".strtab", elf_layout.STRTAB, strings),
        elf_layout.NewSection(".symtab", elf_layout.SYMTAB, symbols, link=3, info=1, alignment=4, entry=16),
    ]
    file = bytearray(elf_layout.lay_out(sections, 0, 4))
    struct.pack_into("<H", file, 18, 0x108)
    struct.pack_into("<I", file, 36, {"aie2": 2, "aie2p": 3}[architecture])
    return bytes(file)
