"""A fitted design and its cores' machine code as what an NPU loads: a CDO, in a PDI, in an xclbin.

`programs` gives, by a core's tile, the bytes of its program memory from address 0. The same inputs always give the
same bytes.
"""

import struct
from collections.abc import Iterator, Mapping

from iron.device import registers
from iron.device.registers import PROGRAM_MEMORY, address_of, channel_register, register_address
from iron.device.tiles import CORE, PROGRAM_BYTES, TRANSLATED_ARGUMENTS, WORD, Channel, Coord, Device, Direction
from iron.emit.configuration import configuration_ops
from iron.formats import cdo, elf, pdi, txn, xclbin
from iron.formats.txn import BlockWrite, MaskWrite, Op, Write
from iron.ir.physical import PhysicalDesign

ELF_KERNEL = "main"
_LEAST_ELF_ARGUMENTS = 3
PROGRAM_LINE = 16
"""Program memory is written in whole lines of this many bytes."""


def image_cdo(design: PhysicalDesign, programs: Mapping[Coord, bytes]) -> bytes:
    """The writes that load each program, configure the array and start the cores."""
    loads = [op for tile, program in sorted(programs.items()) for op in _load_program(tile, program)]
    # aiecc's TXN form sets an enable bit that no channel has. Its CDO does not, so neither does ours.
    controls = {channel_register(program.channel, "control") for program in design.programs}
    configuration = [op for op in configuration_ops(design) if not (isinstance(op, Write) and op.address in controls)]
    return cdo.encode(loads + configuration)


def image_pdi(design: PhysicalDesign, programs: Mapping[Coord, bytes]) -> bytes:
    """The device image, which the Linux driver takes."""
    return pdi.encode(image_cdo(design, programs))


def xclbin_of(device: Device, device_image: bytes) -> bytes:
    """The file that XRT takes. As aiecc's does, its kernel has five arguments, however many are used."""
    start_columns = range(device.generation.columns - device.columns + 1)
    return xclbin.encode(device_image, device.columns, start_columns, TRANSLATED_ARGUMENTS)


def image_xclbin(design: PhysicalDesign, programs: Mapping[Coord, bytes]) -> bytes:
    """The device image of a design, in that file."""
    return xclbin_of(design.graph.device, image_pdi(design, programs))


def full_elf(
    design: PhysicalDesign, device_image: bytes, codes: Mapping[str, bytes], kernel: str = ELF_KERNEL
) -> bytes:
    """A PDI together with control code of the ELF flow, by the symbol of its sequence. The arguments are aiecc's."""
    arguments = max(_LEAST_ELF_ARGUMENTS, len(design.graph.arguments.sizes))
    loaded = {op.id for code in codes.values() for op in txn.decode(code).ops if isinstance(op, txn.LoadPdi)}
    return elf.encode_full(kernel, arguments, codes, dict.fromkeys(loaded, device_image))


def _load_program(tile: Coord, program: bytes) -> Iterator[Op]:
    """As aie-rt does it: stop the core, and hold its tile's DMA channels in reset while the program is written."""
    assert len(program) <= PROGRAM_BYTES, "a core that does not fit is refused when its code is made"
    padded = program + bytes(-len(program) % PROGRAM_LINE)
    reset = registers.CHANNEL_CONTROL["reset"].mask
    channels = [
        channel_register(Channel(tile, direction, number), "control")
        for direction in (Direction.MM2S, Direction.S2MM)
        for number in range(CORE.channels)
    ]
    yield MaskWrite(register_address(tile, "core_control"), 0, registers.CORE_CONTROL["enable"].mask)
    yield from (MaskWrite(channel, reset, reset) for channel in channels)
    yield BlockWrite(address_of(tile, PROGRAM_MEMORY), struct.unpack(f"<{len(padded) // WORD}I", padded))
    yield from (MaskWrite(channel, 0, reset) for channel in channels)
