"""xclbins: a PDI, with the description of its kernel's arguments and of its columns that XRT needs to launch it.

The structures are those of XRT's `xclbin.h`, and the sections those that aiecc has xclbinutil write. The JSON copy
of the headers that xclbinutil appends is left out, since XRT never reads it.
"""

import hashlib
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from iron.formats.txn import FormatError

MAGIC = b"xclbin2\0"
KERNEL, INSTANCE, KERNEL_ID = "MLIR_AIE", "MLIRAIE", 0x901
OPERATIONS_PER_CYCLE = 2048
"""What aiecc states of every design. The driver uses it only to choose a clock for a stated quality of service."""

_ALIGNMENT = 8
_UNSIGNED = b"\xff" * 288
_VERSION = (0, 2, 18)
"""Patch, major and minor of the oldest xclbinutil whose files have this form."""
_HEADER = struct.Struct("<8s288s3Q8xH2B84x16s16xI4x")
"""Magic, signature, unique id, length, time, version, uuid and the number of sections."""
_SECTION = struct.Struct("<I16s4x2Q")
"""Kind, name, offset and size."""
# In the AIE partition section, an array is a count and an offset from the start of the section.
_PARTITION = struct.Struct("<4x2I4x2QH6x2I72x3I52x")
"""Name, operations a cycle, two fingerprints, columns, the start columns, the PDI records and a commit id."""
_PDI = struct.Struct("<16s4I64x")
"""A uuid, the image's bytes and its groups."""
_GROUP = struct.Struct("<IB3xQ4I64x")
"""Name, type, PDI id, the kernel ids and the groups that go first."""
_HOST_BANK, _SRAM_BANK = 0, 1


class Kind(IntEnum):
    """The sections of an NPU's xclbin."""

    METADATA = 2
    MEMORY_TOPOLOGY = 6
    CONNECTIVITY = 7
    IP_LAYOUT = 8
    GROUP_TOPOLOGY = 26
    GROUP_CONNECTIVITY = 27
    AIE_PARTITION = 32


class Argument(NamedTuple):
    """An argument of the kernel. One that is a buffer has a memory bank."""

    name: str
    type: str
    size: int
    bank: int | None = None


_LEADING_ARGUMENTS = (
    Argument("opcode", "uint64_t", 8),
    Argument("instr", "char *", 8, _SRAM_BANK),
    Argument("ninstr", "uint32_t", 4),
)


class Partition(NamedTuple):
    """The part of the array that an xclbin asks for, and the images that configure it."""

    columns: int
    start_columns: tuple[int, ...]
    """The columns of the device at which it may start."""
    pdis: tuple[bytes, ...]


def encode(pdi: bytes, columns: int, start_columns: Sequence[int], buffers: int) -> bytes:
    """The xclbin of one kernel that takes an opcode, the control code, its length, and then `buffers` buffers.

    Its ids are digests of its contents, so that equal inputs give equal bytes and XRT tells different ones apart.
    """
    arguments = [*_LEADING_ARGUMENTS, *(Argument(f"bo{number}", "void*", 8, _HOST_BANK) for number in range(buffers))]
    connections = [(number, each.bank) for number, each in enumerate(arguments) if each.bank is not None]
    contents = {
        Kind.MEMORY_TOPOLOGY: _memory_topology(),
        Kind.AIE_PARTITION: _partition(pdi, columns, start_columns),
        Kind.METADATA: _metadata(arguments),
        Kind.IP_LAYOUT: _ip_layout(),
        Kind.CONNECTIVITY: _connectivity(connections),
        Kind.GROUP_CONNECTIVITY: _connectivity(connections + connections),
        Kind.GROUP_TOPOLOGY: _memory_topology(),
    }
    file = bytearray(_HEADER.size + len(contents) * _SECTION.size)
    for number, (kind, data) in enumerate(contents.items()):
        _SECTION.pack_into(file, _HEADER.size + number * _SECTION.size, kind, b"", _append(file, data), len(data))
    uuid = _uuid(file)
    unique_id = int.from_bytes(uuid[:8], "little")
    _HEADER.pack_into(file, 0, MAGIC, _UNSIGNED, unique_id, len(file), 0, *_VERSION, uuid, len(contents))
    return bytes(file)


def _uuid(data: bytes | bytearray) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def _append(heap: bytearray, data: bytes) -> int:
    """Add an item at the next aligned offset, and give that offset."""
    heap += bytes(-len(heap) % _ALIGNMENT)
    offset = len(heap)
    heap += data
    return offset


def _memory_topology() -> bytes:
    dram, used, base = 2, 1, 0x400_0000
    kibibytes = {b"HOST": 0x10000, b"SRAM": 0xC000}
    banks = (struct.pack("<2B6x2Q16s", dram, used, size, base, tag) for tag, size in kibibytes.items())
    return struct.pack("<I4x", len(kibibytes)) + b"".join(banks)


def _ip_layout() -> bytes:
    count, ps_kernel, dpu, no_address = 1, 7, 1, (1 << 64) - 1
    return struct.pack("<I4xI2HQ64s", count, ps_kernel, dpu, KERNEL_ID, no_address, f"{KERNEL}:{INSTANCE}".encode())


def _connectivity(connections: Sequence[tuple[int, int]]) -> bytes:
    entries = (struct.pack("<3I", argument, 0, bank) for argument, bank in connections)
    return struct.pack("<I", len(connections)) + b"".join(entries)


def _metadata(arguments: Sequence[Argument]) -> bytes:
    from xml.etree import ElementTree

    project = parent = ElementTree.Element("project")
    for tag in ("platform", "device", "core"):
        parent = ElementTree.SubElement(parent, tag)
    kernel = ElementTree.SubElement(parent, "kernel", name=KERNEL, language="c", type="dpu")
    ElementTree.SubElement(kernel, "extended-data", subtype="1", functional="0", dpu_kernel_id=hex(KERNEL_ID))
    offset = 0
    for number, argument in enumerate(arguments):
        ElementTree.SubElement(
            kernel,
            "arg",
            name=argument.name,
            addressQualifier="0" if argument.bank is None else "1",
            id=str(number),
            size=hex(argument.size),
            offset=hex(offset),
            hostOffset="0x0",
            hostSize=hex(argument.size),
            type=argument.type,
        )
        offset += argument.size
    ElementTree.SubElement(kernel, "instance", name=INSTANCE)
    ElementTree.indent(project)
    return bytes(ElementTree.tostring(project, "utf-8", xml_declaration=True))


def _partition(pdi: bytes, columns: int, start_columns: Sequence[int]) -> bytes:
    section = bytearray(_PARTITION.size)
    name, commit = _append(section, b"\0"), _append(section, b"\0")
    starts = len(start_columns), _append(section, struct.pack(f"<{len(start_columns)}H", *start_columns))
    image = len(pdi), _append(section, pdi)
    group_name = _append(section, b"DPU\0")
    kernel_ids = 1, _append(section, struct.pack("<Q", KERNEL_ID))
    first_groups = 1, _append(section, struct.pack("<Q", 0xC1))
    primary, pdi_id = 1, 1
    groups = 1, _append(section, _GROUP.pack(group_name, primary, pdi_id, *kernel_ids, *first_groups))
    pdis = 1, _append(section, _PDI.pack(_uuid(pdi), *image, *groups))
    fingerprints = 23423, 12345  # aiecc's placeholders.
    _PARTITION.pack_into(section, 0, name, OPERATIONS_PER_CYCLE, *fingerprints, columns, *starts, *pdis, commit)
    return bytes(section)


def _slice(data: bytes, offset: int, size: int, what: str) -> bytes:
    if offset + size > len(data):
        raise FormatError(f"cut off: {what} of the xclbin ends at byte {offset + size} of {len(data)}")
    return data[offset : offset + size]


def sections(data: bytes) -> dict[int, bytes]:
    """The first section of each kind."""
    if not data.startswith(MAGIC):
        raise FormatError("not an xclbin: it does not start with an xclbin header")
    *_, count = _HEADER.unpack(_slice(data, 0, _HEADER.size, "the header"))
    table = list(_SECTION.iter_unpack(_slice(data, _HEADER.size, count * _SECTION.size, "the table of sections")))
    found: dict[int, bytes] = {}
    room = len(data)
    for kind, _, offset, size in table:
        found.setdefault(kind, _slice(data, offset, size, "a section"))
        room -= size
        if room < 0:
            raise FormatError("the sections of the xclbin overlap")
    return found


def decode(data: bytes) -> Partition:
    """The columns and the PDIs of any compiler's xclbin."""
    section = sections(data).get(Kind.AIE_PARTITION)
    if section is None:
        raise FormatError("the xclbin has no AIE partition, so it is not for an NPU")
    head = _PARTITION.unpack(_slice(section, 0, _PARTITION.size, "the AIE partition"))
    *_, columns, start_count, starts_at, pdi_count, pdis_at, _ = head
    starts = struct.iter_unpack("<H", _slice(section, starts_at, 2 * start_count, "the list of start columns"))
    records = list(_PDI.iter_unpack(_slice(section, pdis_at, pdi_count * _PDI.size, "the list of PDIs")))
    if not records:
        raise FormatError("the xclbin holds no PDI")
    if sum(size for _, size, *_ in records) > len(section):
        raise FormatError(f"the PDIs of the xclbin do not fit in its AIE partition of {len(section)} bytes")
    pdis = tuple(_slice(section, offset, size, "a PDI") for _, size, offset, *_ in records)
    return Partition(columns, tuple(start for (start,) in starts), pdis)
