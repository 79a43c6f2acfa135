"""Lane-wise arithmetic on vector registers, and moves between lanes and scalars.

A comparison gives a mask with a bit for each lane, the first lane lowest.
"""

import numpy as np

from iron.sim.vliw.meanings.table import as_lanes, bits_of, meaning
from iron.sim.vliw.native.lanes import Lanes, concatenate, where
from iron.sim.vliw.operation import TracedInstruction

_WIDTH = r"(?P<lane>8|16|32)"
_TYPE = r"(?P<lane>[sd]?(?:8|16|32)|bf16)"
_ELEMENT = r"(?P<lane>[sd]?(?:8|16|32|64|128))"
_VECTOR_BYTES = 64


def _holds(op: TracedInstruction, a: Lanes, relation: str, b: Lanes, lane: str) -> Lanes:
    """`relation` is lt or ge. Floats order by sign and magnitude, so -0 is below 0, and nothing holds of a NaN."""
    top = 1 << a.bits - 1
    if lane == "bf16":
        x, y = (where(each.bit(15), ~each, each | top) for each in (a, b))
        ordered = (a & 0x7FFF <= 0x7F80) & (b & 0x7FFF <= 0x7F80)
        return (x < y if relation == "lt" else x >= y) & ordered
    bias = where(op.is_signed(lane), a.constant(top), 0)
    return a ^ bias < b ^ bias if relation == "lt" else a ^ bias >= b ^ bias


def _zeros(like: Lanes) -> Lanes:
    return like.constant(np.zeros(len(like)))


@meaning(rf"v(?P<action>add|sub)\.{_WIDTH}")
def add(op: TracedInstruction, a: Lanes, b: Lanes, *, action: str, lane: str) -> Lanes:
    """The sum or the difference, lane by lane."""
    x, y = as_lanes(a, lane), as_lanes(b, lane)
    return x + y if action == "add" else x - y


@meaning(rf"vaddsub\.{_WIDTH}")
def add_or_subtract(op: TracedInstruction, a: Lanes, b: Lanes, mask: Lanes, *, lane: str) -> Lanes:
    """The difference in the lanes that a mask has set, and the sum in the others."""
    x, y = as_lanes(a, lane), as_lanes(b, lane)
    return where(mask.unpackbits(len(x)), x - y, x + y)


@meaning(r"vband|vbor")
def logic(op: TracedInstruction, a: Lanes, b: Lanes) -> Lanes:
    """The `and` or the `or` of all bits."""
    return a & b if op.name == "vband" else a | b


@meaning(rf"vsel\.{_WIDTH}")
def select(op: TracedInstruction, a: Lanes, b: Lanes, mask: Lanes, *, lane: str) -> Lanes:
    """The second vector in the lanes that a mask has set, and the first in the others."""
    x, y = as_lanes(a, lane), as_lanes(b, lane)
    return where(mask.unpackbits(len(x)), y, x)


@meaning(rf"v(?P<relation>lt|ge)\.{_TYPE}")
def compare(op: TracedInstruction, a: Lanes, b: Lanes, *, relation: str, lane: str) -> Lanes:
    """A mask of the lanes in which a relation holds."""
    return _holds(op, as_lanes(a, lane), relation, as_lanes(b, lane), lane).packbits()


@meaning(rf"veqz\.{_WIDTH}")
def is_zero(op: TracedInstruction, a: Lanes, *, lane: str) -> Lanes:
    """A mask of the lanes that are zero."""
    return as_lanes(a, lane).equals(0).packbits()


@meaning(rf"v(?P<action>min|max|sub|maxdiff)_(?P<relation>lt|ge)\.{_TYPE}")
def compute_and_compare(
    op: TracedInstruction, a: Lanes, b: Lanes, *, action: str, relation: str, lane: str
) -> tuple[Lanes, Lanes]:
    """An operation lane by lane, such as a minimum, with the mask of a comparison."""
    x, y = as_lanes(a, lane), as_lanes(b, lane)
    holds = _holds(op, x, relation, y, lane)
    if action == "sub":
        return x - y, holds.packbits()
    if action == "maxdiff":
        return where(holds, 0, x - y), holds.packbits()
    return where(holds, y, x), holds.packbits()


@meaning(rf"vabs_gtz\.{_TYPE}")
def absolute(op: TracedInstruction, a: Lanes, *, lane: str) -> tuple[Lanes, Lanes]:
    """The magnitude of each lane, with a mask of those that were positive."""
    x = as_lanes(a, lane)
    negative, positive = _holds(op, x, "lt", _zeros(x), lane), _holds(op, _zeros(x), "lt", x, lane)
    return where(negative, -x, x), positive.packbits()


@meaning(rf"vneg_gtz\.?s?{_WIDTH}")
def negate(op: TracedInstruction, a: Lanes, *, lane: str) -> tuple[Lanes, Lanes]:
    """The negative of each lane, with a mask of those that were positive."""
    x = as_lanes(a, lane).signed()
    return -x, (x > 0).packbits()


@meaning(rf"vbneg_ltz\.s?{_WIDTH}")
def complement(op: TracedInstruction, a: Lanes, *, lane: str) -> tuple[Lanes, Lanes]:
    """Every bit inverted, with a mask of the lanes that were negative."""
    x = as_lanes(a, lane).signed()
    return ~x, (x < 0).packbits()


def _element(vector: Lanes, index: Lanes, lane: str) -> Lanes:
    """As bytes. The index wraps."""
    nbytes = bits_of(lane) // 8
    return vector.window(index * nbytes % len(vector), nbytes)


@meaning(rf"vbcst\.{_ELEMENT}")
def broadcast(op: TracedInstruction, value: Lanes, *, lane: str) -> Lanes:
    """A scalar in every lane."""
    return value.resized(bits_of(lane) // 8).view(np.uint8).tile(_VECTOR_BYTES)


@meaning(rf"vextbcst\.{_ELEMENT}")
def broadcast_element(op: TracedInstruction, vector: Lanes, index: Lanes, *, lane: str) -> Lanes:
    """One element of a vector in every lane."""
    return _element(vector, index, lane).tile(_VECTOR_BYTES)


@meaning(rf"vextract\.{_ELEMENT}")
def extract(op: TracedInstruction, vector: Lanes, index: Lanes, *, lane: str) -> Lanes:
    """One element of a vector, as a scalar."""
    element = _element(vector, index, lane)
    if element.nbytes >= 4:
        return element
    element = as_lanes(element, lane)
    return where(op.is_signed(lane), element.signed().astype(np.uint32), element.astype(np.uint32))


@meaning(rf"vinsert\.{_ELEMENT}")
def insert(op: TracedInstruction, vector: Lanes, *index_and_value: Lanes, lane: str) -> Lanes:
    """A form without an index writes the first lane."""
    *given, value = index_and_value
    x = as_lanes(vector, lane)
    index = (given[0] if given else op.constant(0)) % len(x)
    chosen = index.constant(np.arange(len(x))).equals(index)
    return where(chosen, as_lanes(value.resized(x.dtype.itemsize), lane), x)


@meaning(rf"vpush\.hi\.{_ELEMENT}")
def push_high(op: TracedInstruction, vector: Lanes, value: Lanes, *, lane: str) -> Lanes:
    """Move every lane down by one, and put a scalar in the highest."""
    nbytes = bits_of(lane) // 8
    return concatenate([vector[nbytes:], value.resized(nbytes).view(np.uint8)])


@meaning(rf"vpush\.lo\.{_ELEMENT}")
def push_low(op: TracedInstruction, first: Lanes, second: Lanes, *, lane: str) -> Lanes:
    """Move every lane up by one, and put a scalar in the lowest."""
    value, vector = sorted([first, second], key=lambda operand: operand.nbytes)
    nbytes = bits_of(lane) // 8
    return concatenate([value.resized(nbytes).view(np.uint8), vector[:-nbytes]])
