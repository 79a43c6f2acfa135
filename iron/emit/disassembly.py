"""Any compiler's control code, image or core ELF as text.

Register writes are shown with the names of registers and fields, and the programs among them as assembly.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, assert_never

from iron.device import registers, switch
from iron.device.fields import Layout
from iron.device.registers import TileRegister, split_address
from iron.device.tiles import ROWS, WORD, Direction, Generation, TileKind
from iron.emit.core_listing import core_listing, likely_architecture
from iron.emit.text import render
from iron.formats import core_elf, elf, elf_file, image, txn
from iron.ir.diagnostics import plural

_WORDS_PER_LINE = 8
_UPDATES: dict[int, str] = {txn.Update.MULTIPLY: "*", txn.Update.ADD: "+", txn.Update.SUBTRACT: "-"}


class OperationLine(NamedTuple):
    """One operation of a listing, at its byte offset."""

    offset: int
    name: str
    details: list[str]


def disassemble(data: bytes) -> str:
    """The first bytes tell the formats apart. A damaged file raises `FormatError`."""
    if data.startswith(elf_file.MAGIC):
        file = elf_file.read(data)
        parts = _core_elf(file) if file.machine == core_elf.MACHINE else _image(image.of_elf(file), data)
    else:
        parts = _image(image.read(data), data)
    return "\n".join(parts)


def _core_elf(file: elf_file.ElfFile) -> Iterator[str]:
    architecture, texts = core_elf.architecture(file), core_elf.texts(file)
    if not texts:
        raise txn.FormatError("the ELF file is for a core, but has no section of code")
    for name, address, code, functions in texts:
        yield core_listing(name, architecture, code, address, functions)


def _image(contents: image.Image, data: bytes) -> Iterator[str]:
    for code in contents.codes:
        stream = txn.decode(code.data)
        name = f"{code.name} ({code.sequence})" if code.sequence else code.name
        yield listing(f"{name}: {_stream_title(stream, code.data)}", stream.ops, stream.offsets, code.relocations)
    for number, commands in contents.configurations.items():
        match contents.kind:
            case "TXN":
                title = _stream_title(txn.decode(data), data)
            case "ELF":
                title = f".pdi.{number}: PDI"
            case "xclbin":
                title = f"xclbin, {plural(contents.columns, 'column')}, {len(data)} bytes, PDI {number}"
            case _:
                title = f"{contents.kind}, {len(data)} bytes"
        yield listing(title, *commands)
        yield from _programs(commands.ops, contents.generation)


def _stream_title(stream: txn.Transaction, data: bytes) -> str:
    generation = image.GENERATIONS.get(stream.generation)
    device = generation.name if generation else f"device generation {stream.generation}"
    return f"TXN {stream.version[0]}.{stream.version[1]}, {device}, {stream.columns} columns, {len(data)} bytes"


def _programs(ops: Sequence[txn.Op], generation: Generation | None) -> Iterator[str]:
    """A program that several cores share is listed once."""
    cores = defaultdict(list)
    for tile, code in image.core_programs(ops).items():
        cores[code].append(str(tile))
    for code, tiles in cores.items():
        architecture = generation.architecture if generation else likely_architecture(code)
        yield core_listing(f"program of {', '.join(tiles)}", architecture, code)


def listing(
    title: str, ops: Sequence[txn.Op], offsets: Sequence[int], relocations: Sequence[elf.AddressSite] = ()
) -> str:
    """One entry for each operation, at its byte offset, with the relocations that fall in it."""
    lines = [OperationLine(offset, *_describe(op)) for op, offset in zip(ops, offsets, strict=True)]
    for at, kind, symbol, size, addend in relocations:
        if not (following := bisect_right(offsets, at)):
            raise txn.FormatError(f"the relocation at byte {at} is in no operation")
        note = f"relocation at {at:#x}: type {kind}, symbol {symbol} + {addend:#x}, {size} bytes"
        lines[following - 1].details.append(note)
    return render("disassembly.txt.j2", title=title, lines=lines)


def _describe(op: txn.Op) -> tuple[str, list[str]]:
    match op:
        case txn.Write(address, value):
            return "write32", list(_words(address, [value]))
        case txn.BlockWrite(_, data) if place := image.program_place(op):
            return "blockwrite", [f"{place[0]} program {place[1]:#x}, {len(data) * WORD} bytes"]
        case txn.BlockWrite(address, data):
            return "blockwrite", list(_words(address, data)) or [_place(address)]
        case txn.MaskWrite(address, value, mask):
            return "maskwrite", list(_words(address, [value], mask))
        case txn.MaskPoll(address, value, mask):
            return "maskpoll", list(_words(address, [value], mask))
        case txn.Sync(col, row, direction, channel, columns, rows):
            name = Direction(direction).name if direction in (0, 1) else f"direction {direction}"
            extent = "" if columns * rows == 1 else f", {columns} columns x {rows} rows"
            return "sync", [f"({col}, {row}) {name} {channel}{extent}"]
        case txn.AddressPatch(address, argument, offset):
            return "address_patch", [f"{_place(address)} = argument {argument} + {offset:#x}"]
        case txn.LoadPdi(number):
            return "load_pdi", [f"id={number}"]
        case txn.CreateScratchpad(size):
            return "create_scratchpad", [f"{size} bytes"]
        case txn.UpdateFromScratchpad(address, slot, function, operand):
            return "update", [f"{_place(address)} += scratchpad[{slot}] {_UPDATES.get(function, '?')} {operand}"]
        case txn.Other(name, words):
            return name, [" ".join(f"{word:08x}" for word in words)]
        case _:
            assert_never(op)


def _register_at(address: int) -> TileRegister | None:
    return registers.register_at(address & 0xFFFF_FFFF)


def _place(address: int) -> str:
    tile, offset = split_address(address & 0xFFFF_FFFF)
    if not (register := _register_at(address)):
        return f"{tile} {'memory' if tile.row < ROWS and offset < tile.kind.memory else 'register'} {offset:#x}"
    bank, number, _ = register
    ports = {"master": switch.MASTERS, "slave": switch.SLAVES}.get(bank.name)
    if bank.name == "rule":
        slave, rule = divmod(number, switch.RULES_PER_SLAVE)
        return f"{tile} rule[{switch.SLAVES[tile.kind][slave]}][{rule}]"
    if bank.size == 1:
        return f"{tile} {bank.name}"
    return f"{tile} {bank.name}[{ports[tile.kind][number] if ports else number}]"


def _words(address: int, words: Sequence[int], mask: int = -1) -> Iterator[str]:
    at = 0
    while at < len(words):
        here, register = address + at * WORD, _register_at(address + at * WORD)
        if register:
            taken = words[at : at + register.bank.layout.words - register.word]
            yield f"{_place(here)} {_fields(split_address(here & 0xFFFF_FFFF)[0].kind, register, taken, mask)}"
        else:
            limit = min(_WORDS_PER_LINE, len(words) - at)
            taken = words[at : at + next((n for n in range(1, limit) if _register_at(here + n * WORD)), limit)]
            masked = f" mask {mask:#x}" if mask >= 0 else ""
            yield f"{_place(here)} {' '.join(f'{word:08x}' for word in taken)}{masked}"
        at += len(taken)


def _fields(kind: TileKind, register: TileRegister, words: Sequence[int], mask: int) -> str:
    """Descriptors list only the fields that are not zero bits."""
    layout: Layout = register.bank.layout
    if layout is registers.CIRCUIT_MASTER and layout["packet"].decode(words[0]):
        layout = registers.PACKET_MASTER
    shown = []
    for field in layout.fields.values():
        if 0 <= (at := field.word - register.word) < len(words) and field.mask & mask:
            value: object = field.decode(words[at])
            if field.name == "slave" and isinstance(value, int) and value < len(switch.SLAVES[kind]):
                value = f"{switch.SLAVES[kind][value]}".replace(" ", ":")
            if layout.words == 1 or words[at] & field.mask:
                shown.append(
                    f"{field.name}={value:#x}" if field.name.startswith("address") else f"{field.name}={value}"
                )
    return " ".join(shown)
