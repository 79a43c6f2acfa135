"""Configuration data objects (CDOs): the register writes, core programs among them, that a device image holds.

We write the commands that bootgen leaves in an image, and also read the wider ones that aiecc hands to bootgen.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from iron.device.tiles import WORD
from iron.formats.txn import BlockWrite, FormatError, MaskPoll, MaskWrite, Op, Other, Write

MAGIC = struct.pack("<2I", 4, 0x004F4443)
_VERSION = 0x200
_HEADER_WORDS = 5
_LONG = 255
"""A command that gives this as its length has its true length in the next word."""
_PAYLOAD_ALIGNMENT = 4
"""In words. No-ops put the data of each block write on such a boundary."""

_MASK_WRITE, _WRITE, _BLOCK_WRITE, _NOOP = 0x102, 0x103, 0x105, 0x111
_SHAPES: dict[int, tuple[type[Op], int, int]] = {
    0x101: (MaskPoll, 1, 3),
    _MASK_WRITE: (MaskWrite, 1, 2),
    _WRITE: (Write, 1, 1),
    _BLOCK_WRITE: (BlockWrite, 2, 0),
    0x106: (MaskPoll, 2, 3),
    0x107: (MaskWrite, 2, 2),
    0x108: (Write, 2, 1),
}
"""(operation, words of address, least words after it) by command id."""


class Commands(NamedTuple):
    """A decoded CDO: its operations, and the byte at which each starts."""

    ops: tuple[Op, ...]
    """Without the no-ops."""
    offsets: tuple[int, ...]


def checksum(words: Sequence[int]) -> int:
    """The last word of a CDO's header, and of each header of a PDI."""
    return ~sum(words) & 0xFFFF_FFFF


def _command(number: int, *payload: int) -> list[int]:
    head = [len(payload) << 16 | number] if len(payload) < _LONG else [_LONG << 16 | number, len(payload)]
    return [*head, *payload]


def encode(ops: Iterable[Op]) -> bytes:
    """A CDO that bootgen would pass on unchanged."""
    # bootgen refuses an empty CDO.
    body = _command(_NOOP)
    for op in ops:
        match op:
            case Write(address, value) | BlockWrite(address, [value]):
                body += _command(_WRITE, address, value)
            case MaskWrite(address, value, mask):
                body += _command(_MASK_WRITE, address, mask, value)
            case BlockWrite(address, data):
                command = _command(_BLOCK_WRITE, 0, address, *data)
                if gap := -(_HEADER_WORDS + len(body) + len(command) - len(data)) % _PAYLOAD_ALIGNMENT:
                    body += _command(_NOOP, *[0] * (gap - 1))
                body += command
            case _:
                raise FormatError(f"a CDO holds register writes only, not {type(op).__name__}")
    header = [*struct.unpack("<2I", MAGIC), _VERSION, len(body)]
    return struct.pack(f"<{_HEADER_WORDS + len(body)}I", *header, checksum(header), *body)


def decode(data: bytes) -> Commands:
    """The commands of any compiler's CDO. One that is no register access becomes an `Other`."""
    if not data.startswith(MAGIC):
        raise FormatError("not a CDO: it does not start with a CDO header")
    if len(data) < _HEADER_WORDS * WORD:
        raise FormatError(f"cut off: {len(data)} bytes are less than a CDO header of {_HEADER_WORDS * WORD}")
    words = struct.unpack_from(f"<{len(data) // WORD}I", data)
    *header, stated = words[:_HEADER_WORDS]
    if stated != checksum(header):
        raise FormatError(f"the CDO header's checksum is {stated:#x}, and should be {checksum(header):#x}")
    if (size := (_HEADER_WORDS + header[-1]) * WORD) != len(data):
        fault = "cut off" if len(data) < size else "wrong length"
        raise FormatError(f"{fault}: the CDO header gives {size} bytes, and there are {len(data)}")
    ops, offsets, at = [], [], _HEADER_WORDS
    while at < len(words):
        number, length, start = words[at] & 0xFFFF, words[at] >> 16 & 0xFF, at + 1
        if length == _LONG and start < len(words):
            length, start = words[start], start + 1
        if start + length > len(words):
            raise FormatError(f"cut off: the command at byte {at * WORD} runs past the end")
        if number != _NOOP:
            ops.append(_decode_command(number, words[start : start + length], at))
            offsets.append(at * WORD)
        at = start + length
    return Commands(tuple(ops), tuple(offsets))


def _decode_command(number: int, payload: tuple[int, ...], at: int) -> Op:
    if number not in _SHAPES:
        return Other(f"command {number:#x}", payload)
    kind, width, least = _SHAPES[number]
    if len(payload) < width + least:
        raise FormatError(f"command {number:#x} at byte {at * WORD} has {len(payload)} words of {width + least}")
    address, rest = payload[width - 1], payload[width:]
    if kind is BlockWrite:
        return BlockWrite(address, rest)
    return Write(address, rest[0]) if kind is Write else kind(address, rest[1], rest[0])  # type: ignore[call-arg,arg-type]
