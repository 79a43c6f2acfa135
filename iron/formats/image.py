"""One reader for everything that configures an array: a TXN stream, a CDO, a PDI, an xclbin or a full ELF.

The containers nest. An xclbin or a full ELF holds PDIs, a PDI holds a CDO, and the CDO holds register writes, of which
the core programs are some. `read` unwraps whichever it is given, from any compiler.
"""

import struct
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from iron.device.registers import PROGRAM_MEMORY, split_address
from iron.device.tiles import CORE, KIND_OF_ROW, NPU1, NPU2, PROGRAM_BYTES, WORD, Coord, Generation
from iron.formats import cdo, elf, elf_file, pdi, txn, xclbin
from iron.formats.cdo import Commands
from iron.formats.txn import FormatError

GENERATIONS = {generation.code: generation for generation in (NPU1, NPU2)}
"""By the code in a TXN header."""


class Image(NamedTuple):
    """What a container holds."""

    kind: str
    """`TXN`, `CDO`, `PDI`, `xclbin` or `ELF`."""
    configurations: Mapping[int, Commands]
    """In a full ELF, by the id that `load_pdi` names. The other containers count theirs from 0, and mostly hold one."""
    columns: int
    """As the container states them. A bare CDO or PDI states none, and has those that its writes reach."""
    generation: Generation | None
    """None where the container does not say. Control code always does."""
    codes: tuple[elf.CodeSection, ...] = ()
    """An ELF file's control code. Its address patches are in the stream, as in a bare one."""


def read(data: bytes) -> Image:
    """Unwrap a container, which its first bytes identify. A damaged one raises `FormatError`."""
    if data.startswith(elf_file.MAGIC):
        return of_elf(elf_file.read(data))
    if data.startswith(xclbin.MAGIC):
        partition = xclbin.decode(data)
        configurations = {number: _pdi_commands(each) for number, each in enumerate(partition.pdis)}
        return Image("xclbin", configurations, partition.columns, _generation_with(partition.columns))
    if data.startswith(pdi.MAGIC):
        return _bare("PDI", _pdi_commands(data))
    if data.startswith(cdo.MAGIC):
        return _bare("CDO", cdo.decode(data))
    stream = txn.decode(data)
    return Image("TXN", {0: Commands(stream.ops, stream.offsets)}, stream.columns, GENERATIONS.get(stream.generation))


def of_elf(file: elf_file.ElfFile) -> Image:
    """A full ELF; or an instruction ELF, which has control code and no configuration."""
    codes, pdis, columns = elf.decode(file)
    stream = txn.decode(codes[0].data)
    configurations = {number: _pdi_commands(each) for number, each in pdis.items()}
    return Image("ELF", configurations, columns or stream.columns, GENERATIONS.get(stream.generation), tuple(codes))


def _pdi_commands(data: bytes) -> Commands:
    """Offsets count from the start of the first CDO, as if the others followed it."""
    ops: list[txn.Op] = []
    offsets: list[int] = []
    start = 0
    for partition in pdi.decode(data):
        commands = cdo.decode(partition)
        ops += commands.ops
        offsets += (start + offset for offset in commands.offsets)
        start += len(partition)
    return Commands(tuple(ops), tuple(offsets))


def _bare(kind: str, commands: Commands) -> Image:
    writes = (op for op in commands.ops if isinstance(op, txn.Write | txn.BlockWrite | txn.MaskWrite))
    columns = 1 + max((split_address(op.address)[0].col for op in writes), default=0)
    return Image(kind, {0: commands}, columns, _generation_with(columns))


def _generation_with(columns: int) -> Generation | None:
    """Only npu2 has more than five columns. (npu1 has a fifth, without a shim, which some of AMD's images use.)"""
    return NPU2 if columns > NPU1.columns + 1 else None


def program_place(op: txn.Op) -> tuple[Coord, int] | None:
    """The core, and the byte of its program memory, at which an operation writes. None if it writes elsewhere."""
    if not isinstance(op, txn.Write | txn.BlockWrite):
        return None
    tile, offset = split_address(op.address)
    is_core = tile.row < len(KIND_OF_ROW) and tile.kind is CORE
    return (tile, offset - PROGRAM_MEMORY) if is_core and 0 <= offset - PROGRAM_MEMORY < PROGRAM_BYTES else None


def core_programs(ops: Iterable[txn.Op]) -> dict[Coord, bytes]:
    """What some writes leave in each core's program memory, from address 0 to the last byte written."""
    programs: dict[Coord, bytearray] = {}
    for op in ops:
        if not isinstance(op, txn.Write | txn.BlockWrite) or not (place := program_place(op)):
            continue
        tile, start = place
        words = op.data if isinstance(op, txn.BlockWrite) else (op.value,)
        end = start + WORD * len(words)
        if end > PROGRAM_BYTES:
            raise FormatError(f"the program of core {tile} ends at byte {end}, and a core holds {PROGRAM_BYTES}")
        program = programs.setdefault(tile, bytearray())
        program += bytes(max(0, end - len(program)))
        struct.pack_into(f"<{len(words)}I", program, start, *words)
    return {tile: bytes(program) for tile, program in sorted(programs.items())}
