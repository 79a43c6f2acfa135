"""The configuration as a CDO, which bootgen can pack into a device image. Core programs are not in it."""

from iron.device.registers import register_address
from iron.emit.configuration import configuration_ops
from iron.formats import cdo
from iron.formats.txn import Write
from iron.ir.physical import PhysicalDesign


def configuration_cdo(design: PhysicalDesign) -> bytes:
    """aiecc's TXN form sets an enable bit that no channel has. Its CDO does not, so neither does ours."""
    channels = [program.channel for program in design.programs]
    controls = {register_address(tile, f"{way.name.lower()}_control", number) for tile, way, number in channels}
    return cdo.encode(op for op in configuration_ops(design) if not (isinstance(op, Write) and op.address in controls))
