"""TXN streams, the straight-line programs of the command processor: their operations and codec."""

import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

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


class Stream(NamedTuple):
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


def encode(device: Device, ops: Iterable[Op]) -> bytes:
    """The bytes of a TXN stream for a device."""
    encoded = [op_words(op) for op in ops]
    body = [word for words in encoded for word in words]
    header = HEADER.pack(
        {
            "minor": 1,
            "generation": device.generation.code,
            "rows": ROWS,
            "columns": device.columns,
            "memory_rows": 1,
            "ops": len(encoded),
            "bytes": (HEADER.words + len(body)) * WORD,
        }
    )
    return struct.pack(f"<{len(header) + len(body)}I", *header, *body)


def decode(data: bytes) -> Stream:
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
    ops, offsets, at = [], [], HEADER.words
    while at < len(words):
        op, size = _decode_op(words, at, _VERSIONS[version])
        ops.append(op)
        offsets.append(at * WORD)
        at += size
    if len(ops) != header["ops"]:
        raise FormatError(f"the TXN header gives {header['ops']} operations, and there are {len(ops)}")
    return Stream(version, header["generation"], header["columns"], tuple(ops), tuple(offsets))


def _decode_op(words: Sequence[int], at: int, formats: dict[int, tuple[type[Op] | str, Layout]]) -> tuple[Op, int]:
    code = words[at] & 0xFF
    if code not in formats:
        raise FormatError(f"unknown TXN operation {code} at byte {at * WORD}")
    kind, layout = formats[code]
    if at + layout.words > len(words):
        raise FormatError(f"cut off: the operation at byte {at * WORD} runs past the end")
    fields = layout.unpack(words[at : at + layout.words])
    del fields["code"]
    size, ragged = divmod(fields.pop("bytes", layout.words * WORD), WORD)
    if ragged or not layout.words <= size <= len(words) - at:
        raise FormatError(f"the operation at byte {at * WORD} gives its size as {size * WORD + ragged} bytes")
    if isinstance(kind, str):
        return Other(kind, tuple(words[at : at + size])), size
    if kind is BlockWrite:
        return BlockWrite(fields["address"], tuple(words[at + layout.words : at + size])), size
    return kind(**fields), size  # type: ignore[arg-type]
