"""The instruction sets of the cores, as data. The back end, the interpreter and the disassembler all read them.

`registers` has the types that describe register files and operands, `opcodes` those that describe one instruction,
and `bundles` the `InstructionSet`, which encodes and decodes. Each generation's tables are in a package of its name.
"""

from functools import cache
from importlib import import_module

from iron.device.isa.bundles import InstructionSet
from iron.device.isa.opcodes import Instruction, Opcode, OperandTiming
from iron.device.tiles import Architecture

__all__ = ["Instruction", "InstructionSet", "Opcode", "OperandTiming", "instruction_set"]


@cache
def instruction_set(architecture: Architecture) -> InstructionSet:
    """The one instance for a generation's cores. Its tables are imported and built when it is first asked for."""
    built: InstructionSet = import_module(f"{__name__}.{architecture}").build()
    return built
