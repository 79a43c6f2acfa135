"""Instructions that move bits without changing them, between registers or to and from memory."""

import numpy as np

from iron.device.tiles import NPU1, NPU2
from iron.sim.vliw.meanings.table import meaning
from iron.sim.vliw.memory import ADDRESS_MASK
from iron.sim.vliw.native.lanes import Lanes, concatenate
from iron.sim.vliw.operation import TracedInstruction

_LINE_BYTES: dict[str, int] = {generation.architecture: generation.bank_line for generation in (NPU1, NPU2)}


@meaning(r"mov(a|x|xm|s|\.d[1-6])?|vmov(\.d)?|lda|vld[ab](\.128)?|st(\.s8|\.s16)?|vst(\.128)?")
def move(op: TracedInstruction, value: Lanes) -> Lanes:
    """Copy a value unchanged."""
    return value


@meaning(r"padd(a|b|s|xm)")
def step_pointer(op: TracedInstruction) -> None:
    """It is all in the addressing."""


@meaning(r"vclr")
def clear(op: TracedInstruction) -> Lanes:
    """Set a register to zeros."""
    return op.zeros(op.result_bytes)


@meaning(r"vldb\.4x(?P<width>16|32|64)\.(?P<half>lo|hi)")
def gather(op: TracedInstruction, addresses: Lanes, *, width: str, half: str) -> Lanes:
    """Four look-ups of 8 bytes, in a table that has each line twice over.

    The odd look-ups read the second copy. An address counts both copies, so within a line it is halved.
    """
    size = _LINE_BYTES[op.architecture]
    chosen = addresses.view(np.uint32)[:4] if half == "lo" else addresses.view(np.uint32)[4:8]
    lines = chosen & ADDRESS_MASK & -2 * size | np.array([0, size, 0, size])
    starts = (chosen & 2 * size - 1 & -(int(width) // 4)) >> 1
    pieces = []
    for n in range(4):
        line = op.load(lines[n], size, aligned=False, counts=n == 0)
        pieces.append(line.tile(2 * size).window(starts[n], 8))
    return concatenate(pieces)
