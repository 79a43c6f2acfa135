"""AIE2P's block floats, in which 8 or 16 mantissas of a byte each share one exponent.

A register holds 64 mantissas and then 8 exponents, one for each 8 mantissas. A mantissa of 64 stands for 1 in a float
of that exponent. The bits follow mlir-aie's host reference and Peano's interpreter, which both round down. No source
gives them for the other modes, in which a mantissa that rounds up to 128 is taken to stay at 127.
"""

from functools import reduce

import numpy as np

from iron.sim.vliw.meanings.rounding import shift_right
from iron.sim.vliw.meanings.table import meaning
from iron.sim.vliw.native.lanes import Lanes, concatenate, maximum, minimum, where
from iron.sim.vliw.operation import TracedInstruction

MANTISSAS = 64
REGISTER_BYTES = 72
_ROW = 8
_DROPPED_BITS = 17
"""Of the 24 bits of a float32's significand, in the largest number of a block."""


@meaning(r"vconv\.bfp16ebs(?P<block>8|16)\.(?P<source>fp32|ebs8)")
def to_blocks(op: TracedInstruction, data: Lanes, *, block: str, source: str) -> Lanes:
    """Convert to block floats, from float32 or from other block floats."""

    def convert(data: Lanes, *, rounding: int) -> Lanes:
        significands, exponents = _of_floats(data) if source == "fp32" else _of_blocks(data)
        lanes = np.arange(MANTISSAS)
        members = (exponents[lanes - lanes % int(block) + member] for member in range(int(block)))
        shared = reduce(maximum, members)
        mantissas = shift_right(significands, minimum(shared - exponents + _DROPPED_BITS, 30), rounding)
        return concatenate([minimum(mantissas, 127).astype(np.uint8), shared[::_ROW].astype(np.uint8)])

    return op.specialise(convert, REGISTER_BYTES, data, rounding=op.read("crrnd") & 15)


def _of_floats(data: Lanes) -> tuple[Lanes, Lanes]:
    """Each lane's signed significand, with 23 bits after its point, and its biased exponent."""
    bits = data.view(np.int32)
    exponents, fractions = bits >> 23 & 0xFF, bits & 0x7FFFFF
    magnitudes = where(exponents.equals(0), fractions, fractions | 1 << 23)
    return where(bits < 0, -magnitudes, magnitudes), exponents


def _of_blocks(data: Lanes) -> tuple[Lanes, Lanes]:
    exponents = data[MANTISSAS:].astype(np.int32)[np.arange(MANTISSAS) // _ROW]
    return data[:MANTISSAS].signed().astype(np.int32) << _DROPPED_BITS, exponents


def memory_order(block: int) -> list[int]:
    """For each byte in memory, where a register has it. In memory, each block starts with its exponent."""
    order = []
    for first in range(0, MANTISSAS, block):
        order += [MANTISSAS + first // _ROW, *range(first, first + block)]
    return order


def register_order(block: int) -> list[int]:
    """For each byte of a register, where memory has it."""
    mantissas = [lane + lane // block + 1 for lane in range(MANTISSAS)]
    return mantissas + [first // block * (block + 1) for first in range(0, MANTISSAS, _ROW)]
