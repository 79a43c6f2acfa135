"""AIE2P's loads and stores through a FIFO, which move vectors and block floats at any byte address.

Only what a program sees of them is modelled. The pointer is the address of the next byte that the program takes or
gives, as aie_api's streams assume, and the data moves straight between there and the register. So a FIFO's own
register is left alone, and a missing fill or flush goes unnoticed. The count changes as the University of Jena saw it.

The forms with an x serve a window that slides: they take its older bytes from the load before, and so save an access.
Wherever that gives a defined result, it is the bytes at the pointer.
"""

import numpy as np

from iron.sim.vliw import memory
from iron.sim.vliw.meanings import block_floats
from iron.sim.vliw.meanings.table import meaning
from iron.sim.vliw.native.lanes import Lanes, concatenate, where
from iron.sim.vliw.operation import TracedInstruction

_LINE = 64
_BLOCKS = {"544": 16, "576": 8}
"""By the bits that move, the mantissas that share an exponent."""


def _lines(address: Lanes, nbytes: int) -> list[Lanes]:
    """An address in each line of memory that the bytes can reach. Where they reach fewer, the last is repeated."""
    return [address + min(start, nbytes - 1) for start in range(0, nbytes + _LINE - 1, _LINE)]


def _advance(op: TracedInstruction, nbytes: int, count: Lanes) -> None:
    """A further step starts another run of bytes, with the FIFO empty."""
    op.write("w", op.read("w") + op.step() + nbytes & memory.ADDRESS_MASK)
    op.write("v", op.constant(0) if op.has("i") else count)


@meaning(r"vld[ab]\.fillx?\.512", by_hand=True)
def fill(op: TracedInstruction) -> None:
    """Count one more line into the buffer of unaligned loads."""
    op.write("v", op.read("v") + _LINE)


@meaning(r"vld[ab]\.popx?\.(?P<bits>512|544|576)", by_hand=True)
def pop(op: TracedInstruction, *, bits: str) -> None:
    """Load a vector from an address that need not be aligned."""
    address, nbytes = op.read("w"), int(bits) // 8
    lines = [op.load(line, _LINE, aligned=False, counts=n == 0) for n, line in enumerate(_lines(address, nbytes))]
    data = concatenate(lines).window(address % _LINE, nbytes)
    op.write("d", data[np.array(block_floats.register_order(_BLOCKS[bits]))] if bits in _BLOCKS else data)
    _advance(op, nbytes, op.read("v") + (_LINE - nbytes))


@meaning(r"vst\.push\.(?P<bits>512|544|576)(\.conv\.bfp16ebs\d+\.(?P<source>fp32|ebs8))?", by_hand=True)
def push(op: TracedInstruction, *, bits: str, source: str | None) -> None:
    """Store a vector at an address that need not be aligned."""
    address, data = op.read("w"), op.read("a")
    if source:
        data = block_floats.to_blocks(op, data, block=str(_BLOCKS[bits]), source=source)
    if bits in _BLOCKS:
        data = data[np.array(block_floats.memory_order(_BLOCKS[bits]))]
    padded = concatenate([op.zeros(_LINE), data, op.zeros(_LINE)])
    for n, line in enumerate(_lines(address, data.nbytes)):
        # For each byte of the line, which byte of the data it takes, counted from a line before the data.
        first = (line & -_LINE) - address + _LINE
        positions = first + np.arange(_LINE)
        inside = (positions >= _LINE) & (positions < _LINE + data.nbytes)
        old = op.load(line, _LINE, aligned=False, counts=False)
        op.store(line, where(inside, padded.window(first, _LINE), old), aligned=False, counts=n == 0)
    _advance(op, data.nbytes, (address + data.nbytes) % _LINE)


@meaning(r"vst\.flush\.512(\.conv)?", by_hand=True)
def flush(op: TracedInstruction) -> None:
    """Finish a series of unaligned stores."""
    _advance(op, 0, op.constant(0))
