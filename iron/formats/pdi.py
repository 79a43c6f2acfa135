"""Programmable device images (PDIs): a CDO behind the headers that the NPU's firmware expects.

This is what the driver loads. `encode` gives the bytes that AMD's bootgen makes of the same CDO. The names of the
fields are bootgen's, from `imageheadertable-versal.h` and `partitionheadertable-versal.h`.
"""

import struct

from iron.device.fields import Field, Layout
from iron.device.tiles import WORD
from iron.formats import cdo
from iron.formats.txn import FormatError

MAGIC = struct.pack("<4I", 0xDD, 0x11223344, 0x55667788, 0x99AABBCC)
"""The pattern by which a boot device finds the width of its bus."""
_ALIGNMENT = 16


def _header(words: int, **fields: int) -> Layout:
    """A header of whole words, each given by its index. The last word is a checksum."""
    return Layout(*(Field(name, word, 31, 0) for name, word in fields.items()), words=words)


# Offsets and lengths count words.
_TABLE = _header(
    32,
    version=0,
    images=1,
    first_image=2,
    partitions=3,
    first_partition=4,
    id_code=6,
    identification=10,
    header_sizes=11,
    headers_length=12,
    extended_id_code=17,
)
_IMAGE = _header(16, first_partition=0, partitions=1, name0=4, name1=5, name2=6, id=8)
_PARTITION = _header(
    32, stored_length=0, length=1, total_length=2, next=3, load_low=6, load_high=7, data=8, attributes=9, sections=10
)
_TABLE_AT = len(MAGIC) // WORD
_IMAGE_AT = _TABLE_AT + _TABLE.words
_PARTITION_AT = _IMAGE_AT + _IMAGE.words
_DATA_AT = _PARTITION_AT + _PARTITION.words


def _pack(layout: Layout, **values: int) -> bytes:
    words = layout.pack(values)[:-1]
    return struct.pack(f"<{layout.words}I", *words, cdo.checksum(words))


def encode(commands: bytes) -> bytes:
    """The PDI that holds one CDO."""
    padded = commands + bytes(-len(commands) % _ALIGNMENT)
    table = _pack(
        _TABLE,
        version=0x40000,
        images=1,
        first_image=_IMAGE_AT,
        partitions=1,
        first_partition=_PARTITION_AT,
        id_code=0x14CA8093,
        identification=int.from_bytes(b"PPDI", "big"),  # A partial PDI: it has no boot header.
        header_sizes=_PARTITION.words << 16 | _IMAGE.words << 8 | _TABLE.words,
        headers_length=_IMAGE.words + _PARTITION.words,
        extended_id_code=1,
    )
    name0, name1, name2 = struct.unpack("<3I", b"aie_image\0\0\0")
    image = _pack(
        _IMAGE, first_partition=_PARTITION_AT, partitions=1, name0=name0, name1=name1, name2=name2, id=0x1C000000
    )
    partition = _pack(
        _PARTITION,
        stored_length=len(padded) // WORD,
        length=len(commands) // WORD,
        total_length=len(padded) // WORD,
        load_low=0xFFFF_FFFF,
        load_high=0xFFFF_FFFF,
        data=_DATA_AT,
        attributes=0x0200_0006,  # A CDO, for exception level 3.
        sections=1,
    )
    return MAGIC + table + image + partition + padded


def _unpack(layout: Layout, data: bytes, word: int, what: str) -> dict[str, int]:
    if (word + layout.words) * WORD > len(data):
        raise FormatError(f"cut off: the {what} of the PDI lies past the end of its {len(data)} bytes")
    *words, stated = struct.unpack_from(f"<{layout.words}I", data, word * WORD)
    if stated != cdo.checksum(words):
        raise FormatError(f"the checksum of the PDI's {what} is {stated:#x}, and should be {cdo.checksum(words):#x}")
    return layout.unpack(words)


def decode(data: bytes) -> list[bytes]:
    """The CDO of each partition, in the order in which they are loaded. The tools of today write one."""
    if not data.startswith(MAGIC):
        raise FormatError("not a PDI: it does not start with a PDI header")
    table = _unpack(_TABLE, data, _TABLE_AT, "image header table")
    partitions, at, room = [], table["first_partition"], len(data)
    for _ in range(table["partitions"]):
        header = _unpack(_PARTITION, data, at, "partition header")
        start, size = header["data"] * WORD, header["length"] * WORD
        if start + size > len(data):
            raise FormatError(f"cut off: the PDI's CDO ends at byte {start + size}, and there are {len(data)}")
        room -= size + _PARTITION.words * WORD
        if room < 0:
            raise FormatError("the partitions of the PDI overlap")
        partitions.append(data[start : start + size])
        at = header["next"]
    return partitions
