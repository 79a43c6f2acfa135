"""Object files like Peano's, made from assembly, so that linking is tested where there is no Peano."""

import re
import struct

from assembling import assemble

from iron.formats import elf_layout
from iron.formats.elf_layout import NewSection

_JUMP, _LONG_CONSTANT, _WORD = 0, 41, {"aie2": 51, "aie2p": 63}
_FUNCTION, _OBJECT, _UNDEFINED = 0x12, 0x11, 0x10
_WRITABLE = 3


def object_file(architecture, functions, data=None):
    """Each function is a list of bundles, where `@name` or `@name+16` is a symbol.

    Each entry of `data` is a list of words, which are numbers or such symbols.
    """
    data = data or {}
    contents, uses = {}, {}
    for name, lines in functions.items():
        contents[name] = assemble([re.sub(r"@[\w+]+", "#0", line) for line in lines], architecture)
        symbols = [(at, line, found) for at, line in enumerate(lines) if (found := re.search(r"@[\w+]+", line))]
        uses[name] = [(16 * at, _LONG_CONSTANT if "movxm" in line else _JUMP, found[0]) for at, line, found in symbols]
    for name, words in data.items():
        contents[name] = b"".join(struct.pack("<i", 0 if isinstance(word, str) else word) for word in words)
        uses[name] = [(4 * at, _WORD[architecture], word) for at, word in enumerate(words) if isinstance(word, str)]

    targets = [symbol[1:].partition("+")[0] for entries in uses.values() for _, _, symbol in entries]
    names = list(dict.fromkeys([*contents, *targets]))
    numbers = {name: elf_layout.FIRST_SECTION + 2 + at for at, name in enumerate(contents)}
    strings, starts = elf_layout.string_table(names)
    table = bytes(16)
    for name, start in zip(names, starts, strict=True):
        kind = _FUNCTION if name in functions else _OBJECT if name in data else _UNDEFINED
        table += struct.pack("<3I2BH", start, 0, len(contents.get(name, b"")), kind, 0, numbers.get(name, 0))
    sections = [
        NewSection(".strtab", elf_layout.STRTAB, strings),
        NewSection(".symtab", elf_layout.SYMTAB, table, link=2, info=1, alignment=4, entry=16),
    ]
    for name, code in contents.items():
        section, flags = (".text", elf_layout.CODE) if name in functions else (".data", _WRITABLE)
        sections.append(NewSection(f"{section}.{name}", elf_layout.PROGBITS, code, flags, alignment=16))
    for name, entries in uses.items():
        table = b""
        for offset, kind, symbol in entries:
            target, _, addend = symbol[1:].partition("+")
            table += struct.pack("<3I", offset, (names.index(target) + 1) << 8 | kind, int(addend or 0))
        sections.append(NewSection(f".rela.{name}", elf_layout.RELA, table, 0, 3, numbers[name], 4, 12))
    file = bytearray(elf_layout.lay_out(sections, 0, 4))
    struct.pack_into("<2H", file, 16, 1, 0x108)
    struct.pack_into("<I", file, 36, {"aie2": 2, "aie2p": 3}[architecture])
    return bytes(file)


def spaced(*lines):
    """The lines, each with time to finish before the next."""
    return [bundle for line in lines for bundle in (line, *[""] * 8)]


def function(architecture, *lines, frame=64):
    """A function that may call others. It may use p6, p7 and the word at [sp, #-16]."""
    step = {"aie2": "paddb", "aie2p": "paddxm"}[architecture]
    saved = {"lr": -4, "p6": -8, "p7": -12}
    return spaced(
        f"{step} [sp], #{frame}",
        *(f"st {register}, [sp, #{offset}]" for register, offset in saved.items()),
        *lines,
        *(f"lda {register}, [sp, #{offset}]" for register, offset in saved.items()),
        f"{step} [sp], #{-frame}",
        "ret lr",
    )
