"""TXN streams, the straight-line programs of the command processor: their operations and codec."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec import Struct

from iron.device.fields import Field, Layout
from iron.device.tiles import ROWS, WORD, Device


class FormatError(Exception):
    """Bytes that are not what they claim to be."""


class Write(Struct, frozen=True):
    """Writes one register."""

    address: int
    value: int


class BlockWrite(Struct, frozen=True):
    """Writes consecutive registers."""

    address: int
    data: tuple[int, ...]


class MaskWrite(Struct, frozen=True):
    """Writes the bits of a register that are set in `mask`."""

    address: int
    value: int
    mask: int


class MaskPoll(Struct, frozen=True):
    """Waits until the bits of a register under `mask` equal `value`."""

    address: int
    value: int
    mask: int


class Sync(Struct, frozen=True):
    """Take one task-completion token from the same channel of each tile in a rectangle."""

    col: int
    row: int
    direction: int
    channel: int
    columns: int = 1
    rows: int = 1


class AddressPatch(Struct, frozen=True):
    """Write a kernel argument's address, plus a byte offset, into a shim descriptor."""

    address: int
    argument: int
    offset: int


class LoadPdi(Struct, frozen=True):
    """Configures the array from one of a full ELF's images."""

    id: int


class CreateScratchpad(Struct, frozen=True):
    """Makes `size` bytes of the host's parameters known to the firmware."""

    size: int


class Update(IntEnum):
    """How a value from the scratchpad is combined with an operand."""

    MULTIPLY = 0
    ADD = 1
    SUBTRACT = 2


class UpdateFromScratchpad(Struct, frozen=True):
    """Add `function(scratchpad[slot], operand)` to the 48-bit number at an address."""

    address: int
    slot: int
    function: int
    operand: int


class Other(Struct, frozen=True):
    """An operation that iron reads but neither writes nor interprets."""

    name: str
    words: tuple[int, ...]


Op = (
    Write
    | BlockWrite
    | MaskWrite
    | MaskPoll
    | Sync
    | AddressPatch
    | LoadPdi
    | CreateScratchpad
    | UpdateFromScratchpad
    | Other
)


def _word(name: str, word: int) -> Field:
    return Field(name, word, 31, 0)


def _byte(name: str, word: int, byte: int) -> Field:
    return Field(name, word, 8 * byte + 7, 8 * byte)


def _op(*fields: Field, words: int = 1) -> Layout:
    return Layout(_byte("code", 0, 0), *fields, words=words)


HEADER = Layout(
    *(_byte(name, 0, byte) for byte, name in enumerate(("major", "minor", "generation", "rows"))),
    _byte("columns", 1, 0),
    _byte("memory_rows", 1, 1),
    _word("ops", 2),
    _word("bytes", 3),
)

# A field named "bytes" holds the size of the whole operation. Bits in no field are padding, which
# aie-rt leaves dirty.
_MASKED = (_word("address", 2), _word("value", 4), _word("mask", 5), _word("bytes", 6))
_FORMATS: dict[int, tuple[type[Op] | str, Layout]] = {
    0: (Write, _op(_word("address", 2), _word("value", 4), _word("bytes", 5))),
    1: (BlockWrite, _op(_word("address", 2), _word("bytes", 3))),
    3: (MaskWrite, _op(*_MASKED)),
    4: (MaskPoll, _op(*_MASKED, words=8)),
    5: ("noop", _op()),
    6: ("preempt", _op()),
    7: (MaskPoll, _op(*_MASKED, words=8)),
    8: (LoadPdi, _op(Field("id", 0, 31, 16), words=4)),
    9: ("load_pm_start", _op(words=2)),
    10: (CreateScratchpad, _op(_word("size", 1), words=4)),
    11: ("update_state_table", _op(words=2)),
    12: (
        UpdateFromScratchpad,
        _op(_byte("slot", 0, 1), _byte("function", 0, 2), _word("operand", 1), _word("address", 2)),
    ),
    128: (
        Sync,
        _op(
            _word("bytes", 1),
            *(_byte(name, 2, byte) for byte, name in enumerate(("direction", "row", "col"))),
            *(_byte(name, 3, byte) for byte, name in enumerate(("rows", "columns", "channel"), 1)),
        ),
    ),
    129: (
        AddressPatch,
        _op(_word("bytes", 1), _word("address", 6), _word("argument", 8), _word("offset", 10), words=12),
    ),
    130: ("read_regs", _op(_word("bytes", 1))),
    131: ("record_timer", _op(_word("bytes", 1))),
    132: ("merge_sync", _op(_word("bytes", 1))),
}
_COMPACT_MASKED = _op(_word("address", 1), _word("value", 2), _word("mask", 3))
_VERSIONS = {
    (0, 1): _FORMATS,
    (1, 0): {
        **_FORMATS,
        0: (Write, _op(_word("address", 1), _word("value", 2))),
        1: (BlockWrite, _op(_word("address", 1), _word("bytes", 2))),
        3: (MaskWrite, _COMPACT_MASKED),
        4: (MaskPoll, _COMPACT_MASKED),
        7: (MaskPoll, _COMPACT_MASKED),
    },
}
_CODES = {kind: code for code, (kind, _) in reversed(_FORMATS.items())}


class Transaction(NamedTuple):
    """A decoded TXN stream: its header and its operations."""

    version: tuple[int, int]
    generation: int
    columns: int
    ops: tuple[Op, ...]
    offsets: tuple[int, ...]
    """The byte at which each operation starts."""


def layout_of(op: Op) -> Layout:
    """The fields of an operation's fixed words."""
    return _FORMATS[_CODES[type(op)]][1]


def op_words(op: Op) -> list[int]:
    """The words that encode an operation."""
    if isinstance(op, Other):
        return list(op.words)
    layout = layout_of(op)
    data = op.data if isinstance(op, BlockWrite) else ()
    framing = {"code": _CODES[type(op)], "bytes": (layout.words + len(data)) * WORD}
    values = {name: framing[name] if name in framing else getattr(op, name) for name in layout.fields}
    return [*layout.pack(values), *data]


@lru_cache(maxsize=1 << 15)
def op_bytes(op: Op) -> bytes:
    """The same as bytes. A model's control code has the same operations many times."""
    words = op_words(op)
    return struct.pack(f"<{len(words)}I", *words)


def encode(device: Device, ops: Iterable[Op]) -> bytes:
    """The bytes of a TXN stream for a device."""
    encoded = list(map(op_bytes, ops))
    header = HEADER.pack(
        {
            "minor": 1,
            "generation": device.generation.code,
            "rows": ROWS,
            "columns": device.columns,
            "memory_rows": 1,
            "ops": len(encoded),
            "bytes": HEADER.words * WORD + sum(map(len, encoded)),
        }
    )
    return b"".join([struct.pack(f"<{len(header)}I", *header), *encoded])


def decode(data: bytes) -> Transaction:
    """The stream in some bytes. Raises `FormatError` if they are damaged."""
    if len(data) < HEADER.words * WORD:
        raise FormatError(f"cut off: {len(data)} bytes are less than a TXN header of {HEADER.words * WORD}")
    words = struct.unpack_from(f"<{len(data) // WORD}I", data)
    header = HEADER.unpack(words)
    version = header["major"], header["minor"]
    if version not in _VERSIONS:
        raise FormatError(f"not a TXN stream: its header gives version {version[0]}.{version[1]}")
    if header["bytes"] != len(data) or len(data) % WORD:
        fault = "cut off" if len(data) < header["bytes"] else "wrong length"
        raise FormatError(f"{fault}: the TXN header gives {header['bytes']} bytes, and there are {len(data)}")
    ops, offsets, at, readers = [], [], HEADER.words, _readers(version)
    while at < len(words):
        op, size = _decode_op(words, at, readers)
        ops.append(op)
        offsets.append(at * WORD)
        at += size
    if len(ops) != header["ops"]:
        raise FormatError(f"the TXN header gives {header['ops']} operations, and there are {len(ops)}")
    return Transaction(version, header["generation"], header["columns"], tuple(ops), tuple(offsets))


class _Reader(NamedTuple):
    """How to take one kind of operation apart. A model's control code has hundreds of thousands."""

    kind: type[Op] | str
    words: int
    size_word: int | None
    """The one that gives the size of the whole operation."""
    operands: Callable[[Sequence[int]], Any]
    """From its fixed words, the arguments of `kind`; or for a block write, the address."""


@cache
def _readers(version: tuple[int, int]) -> dict[int, _Reader]:
    return {code: _reader(kind, layout) for code, (kind, layout) in _VERSIONS[version].items()}


def _reader(kind: type[Op] | str, layout: Layout) -> _Reader:
    size_word = layout["bytes"].word if "bytes" in layout.fields else None
    names = () if isinstance(kind, str) else kind.__struct_fields__
    fields = [layout[name] for name in names if name in layout.fields]
    if kind in (Write, BlockWrite, MaskWrite, AddressPatch):
        return _Reader(kind, layout.words, size_word, itemgetter(*(field.word for field in fields)))
    return _Reader(kind, layout.words, size_word, lambda words: [field.decode(words[field.word]) for field in fields])


def _decode_op(words: tuple[int, ...], at: int, readers: Mapping[int, _Reader]) -> tuple[Op, int]:
    if (reader := readers.get(words[at] & 0xFF)) is None:
        raise FormatError(f"unknown TXN operation {words[at] & 0xFF} at byte {at * WORD}")
    kind, size, size_word, operands = reader
    fixed = words[at : at + size]
    if len(fixed) < size:
        raise FormatError(f"cut off: the operation at byte {at * WORD} runs past the end")
    if size_word and fixed[size_word] != size * WORD:
        size, ragged = divmod(fixed[size_word], WORD)
        if ragged or not len(fixed) <= size <= len(words) - at:
            raise FormatError(f"the operation at byte {at * WORD} gives its size as {fixed[size_word]} bytes")
    if isinstance(kind, str):
        return Other(kind, words[at : at + size]), size
    if kind is BlockWrite:
        return BlockWrite(operands(fixed), words[at + len(fixed) : at + size]), size
    return kind(*operands(fixed)), size
