"""AIE2's loads of sparse vectors, in the format that aie_api describes.

Memory holds records, each at a multiple of four bytes: a mask with a bit for each of 64 bytes, and then the bytes whose
bits are set. A load gives half a sparse register, with the mask and two places for every group of four numbers.

As with AIE2P's FIFOs, only what a program sees is modelled. The register dp is the address of the next record, the
pointer stays where it was, and a missing fill goes unnoticed.
"""

from functools import reduce
from operator import add

import numpy as np

from iron.sim.vliw.meanings.table import meaning
from iron.sim.vliw.native.lanes import concatenate, where
from iron.sim.vliw.operation import TracedInstruction

_LINE = 32
_MASK_BYTES = 8
_GROUP = 4


@meaning(r"vldb\.sparse\.reset\.\d+", by_hand=True)
def reset(op: TracedInstruction) -> None:
    """Start reading sparse data at an address."""
    op.write("dp", op.read("u"))


@meaning(r"vldb\.sparse\.fill\.\d+", by_hand=True)
def fill(op: TracedInstruction) -> None:
    """There is no buffer to fill."""


@meaning(r"vldb\.sparse\.(?P<action>pop|peek)\.(?P<width>\d+)", by_hand=True)
def pop(op: TracedInstruction, *, action: str, width: str) -> None:
    """Two nibbles that share a byte are one number here."""
    address, item = op.read("dp"), max(1, int(width) // 8)
    lines = concatenate([op.load_when_known(address + start, _LINE) for start in range(0, 4 * _LINE, _LINE)])
    record = lines.window(address % _LINE, 3 * _LINE)
    flags = record[:_MASK_BYTES].unpackbits(8 * _MASK_BYTES).astype(np.uint32)
    present = flags[0::2] | flags[1::2] if item == 2 else flags
    members = [present[place::_GROUP] for place in range(_GROUP)]
    counts = reduce(add, members)

    position, pairs = address.constant(_MASK_BYTES), []
    for group in range(len(counts)):
        pairs.append(record.window(position, 2 * item).view(f"u{item}"))
        position += counts[group] * item
    first, second = (concatenate([pair[place] for pair in pairs]) for place in (0, 1))
    # A number that is alone in its group takes the first place if it is in the lower half, and otherwise the second.
    is_pair, has_low, has_high = counts > 1, (members[0] | members[1]).bit(0), (members[2] | members[3]).bit(0)
    places = [where(is_pair | has_low, first, 0), where(is_pair, second, where(has_high, first, 0))]
    interleaved = concatenate(places)[np.arange(2 * len(counts)).reshape(2, -1).T]
    op.write("d", concatenate([interleaved.view(np.uint8), record[:_MASK_BYTES]]))
    if action == "pop":
        op.write("dp", address + position + 3 & -4)
