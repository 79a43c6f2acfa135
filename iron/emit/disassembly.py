"""TXN streams, CDOs and instruction ELFs as text, with the names of registers and fields."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple, assert_never

from iron.device import registers, switch
from iron.device.fields import Layout
from iron.device.registers import Register, registers_of, split_address
from iron.device.tiles import NPU1, NPU2, ROWS, WORD, Direction, TileKind
from iron.emit.text import render
from iron.formats import cdo, elf, elf_file, txn

_WORDS_PER_LINE = 8


class Line(NamedTuple):
    offset: int
    name: str
    details: list[str]


def disassemble(data: bytes) -> str:
    """The first bytes tell the formats apart."""
    if data.startswith(elf_file.MAGIC):
        return "\n".join(
            _stream(code.data, f"{code.name}: ", code.relocations) for code in elf.decode(elf_file.read(data)).codes
        )
    if data.startswith(cdo.MAGIC):
        return listing(f"CDO, {len(data)} bytes", *cdo.decode(data))
    return _stream(data)


def _stream(data: bytes, prefix: str = "", relocations: Sequence[elf.Relocation] = ()) -> str:
    stream = txn.decode(data)
    generations = {generation.code: generation.name for generation in (NPU1, NPU2)}
    device = generations.get(stream.generation, f"device generation {stream.generation}")
    title = f"TXN {stream.version[0]}.{stream.version[1]}, {device}, {stream.columns} columns, {len(data)} bytes"
    return listing(prefix + title, stream.ops, stream.offsets, relocations)


def listing(
    title: str, ops: Sequence[txn.Op], offsets: Sequence[int], relocations: Sequence[elf.Relocation] = ()
) -> str:
    lines = [Line(offset, *_describe(op)) for op, offset in zip(ops, offsets, strict=True)]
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
        case txn.BlockWrite(address, data):
            return "blockwrite", list(_words(address, data)) or [_place(address)]
        case txn.MaskWrite(address, value, mask):
            return "maskwrite", list(_words(address, [value], mask))
        case txn.MaskPoll(address, value, mask):
            return "maskpoll", list(_words(address, [value], mask))
        case txn.Sync(col, row, direction, channel, columns, rows):
            name = Direction(direction).name if direction in (0, 1) else f"direction {direction}"
            return "sync", [
                f"({col}, {row}) {name} {channel}" + f", {columns} columns x {rows} rows" * (columns * rows != 1)
            ]
        case txn.AddressPatch(address, argument, offset):
            return "address_patch", [f"{_place(address)} = argument {argument} + {offset:#x}"]
        case txn.LoadPdi(number):
            return "load_pdi", [f"id={number}"]
        case txn.CreateScratchpad(size):
            return "create_scratchpad", [f"{size} bytes"]
        case txn.UpdateFromScratchpad(address, slot, function, operand):
            return "update", [
                f"{_place(address)} += scratchpad[{slot}] {dict(enumerate('*+-')).get(function, '?')} {operand}"
            ]
        case txn.Other(name, words):
            return name, [" ".join(f"{word:08x}" for word in words)]
        case _:
            assert_never(op)


def _register_at(address: int) -> Register | None:
    tile, offset = split_address(address & 0xFFFF_FFFF)
    return registers_of(tile.kind).get(offset) if tile.row < ROWS else None


def _place(address: int) -> str:
    tile, offset = split_address(address & 0xFFFF_FFFF)
    if not (register := _register_at(address)):
        return f"{tile} {'memory' if tile.row < ROWS and offset < tile.kind.memory else 'register'} {offset:#x}"
    bank, number, _ = register
    ports = {"master": switch.MASTERS, "slave": switch.SLAVES}.get(bank.name)
    if bank.name == "rule":
        slave, rule = divmod(number, switch.RULES_PER_SLAVE)
        return f"{tile} rule[{switch.SLAVES[tile.kind][slave]}][{rule}]"
    return f"{tile} {bank.name}" + f"[{ports[tile.kind][number] if ports else number}]" * (bank.size > 1)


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
            yield f"{_place(here)} {' '.join(f'{word:08x}' for word in taken)}" + f" mask {mask:#x}" * (mask >= 0)
        at += len(taken)


def _fields(kind: TileKind, register: Register, words: Sequence[int], mask: int) -> str:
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
