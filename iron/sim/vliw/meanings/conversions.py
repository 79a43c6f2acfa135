"""Conversions between vectors and accumulators, and between widths. Loads and stores that convert share them.

On AIE2 the mnemonic names the types. On AIE2P it names only their ratio, and control registers give the rest.
"""

import numpy as np

from iron.sim.vliw.meanings import floats
from iron.sim.vliw.meanings.rounding import saturate, shift_right
from iron.sim.vliw.meanings.table import bits_of, meaning
from iron.sim.vliw.native.lanes import Lanes, concatenate, maximum, minimum, where
from iron.sim.vliw.operation import TracedInstruction


def integers(data: Lanes, bits: int, signed: bool) -> Lanes:
    """Bytes as lanes. Nibbles become bytes, the low one first."""
    if bits >= 8:
        return data.view(f"{'i' if signed else 'u'}{bits // 8}")
    data = integers(data, 8, signed)
    return concatenate([data << 4 >> 4, data >> 4])[np.arange(2 * len(data)).reshape(2, -1).T]


def _as_bytes(lanes: Lanes, bits: int) -> Lanes:
    """The low bits of each lane, packed."""
    if bits >= 8:
        return lanes.astype(f"u{bits // 8}")
    narrow = lanes.astype(np.uint8)
    return narrow[0::2] & 15 | narrow[1::2] << 4


def _accumulator_bits(op: TracedInstruction, wide: str | None, mode: str) -> Lanes:
    return op.constant(bits_of(wide)) if wide else op.constant(32) << (op.read(mode) & 1)


def _vector_bits(op: TracedInstruction, narrow: str | None, mode: str) -> Lanes:
    return op.constant(bits_of(narrow)) if narrow else op.constant(4) << (op.read(mode) & 1)


@meaning(r"v(?:lda\.)?ups\.(?:(?P<wide>s\d+)\.(?P<narrow>[sd]\d+)|[24]x\.[sd])")
def upshift(op: TracedInstruction, data: Lanes, shift: Lanes, *, wide: str | None, narrow: str | None) -> Lanes:
    """Widen the lanes of a vector into an accumulator, and shift them left."""
    ratio = op.result_bytes // data.nbytes

    def widen(data: Lanes, shift: Lanes, *, bits: int, signed: int, saturation: int) -> Lanes:
        lanes = integers(data, bits // ratio, bool(signed)).astype(np.int64)
        amount = (shift & 63).astype(np.int64)
        shifted = lanes << amount
        if saturation & 1:
            lost = (shifted >> amount).differs(lanes)
            limit = np.iinfo(np.int64)
            shifted = where(lost, where(lanes < 0, lanes.constant(limit.min), limit.max), shifted)
        return _as_bytes(saturate(shifted, bits, True, saturation), bits)

    bits, signed = _accumulator_bits(op, wide, "crupsmode"), op.is_signed(narrow or "d")
    return op.specialise(widen, op.result_bytes, data, shift, bits=bits, signed=signed, saturation=op.read("crsat") & 3)


@meaning(r"v(?:st\.)?srsm?\.(?:(?P<narrow>[sd]\d+)\.(?P<wide>s\d+)|[24]x\.[sd])")
def shift_round_saturate(
    op: TracedInstruction, data: Lanes, shift: Lanes, *, narrow: str | None, wide: str | None
) -> Lanes:
    """Narrow an accumulator's lanes into a vector, as the core's modes say."""
    ratio = data.nbytes // op.result_bytes

    def shorten(data: Lanes, shift: Lanes, *, bits: int, signed: int, saturation: int, rounding: int) -> Lanes:
        lanes = integers(data, bits, True).astype(np.int64)
        # The six bits stand for -4 to 59, and a negative shift is to the left.
        amount = ((shift + 4 & 63) - 4).astype(np.int32).astype(np.int64)
        if saturation and bits == 64:
            lanes = where(amount < 0, saturate(lanes, 59, True, saturation), lanes)
        rounded = shift_right(lanes << maximum(-amount, 0), maximum(amount, 0), rounding)
        return _as_bytes(saturate(rounded, bits // ratio, bool(signed), saturation), bits // ratio)

    return op.specialise(
        shorten,
        op.result_bytes,
        data,
        shift,
        bits=_accumulator_bits(op, wide, "crsrsmode"),
        signed=op.is_signed(narrow or "d"),
        saturation=op.read("crsat") & 3,
        rounding=op.read("crrnd") & 15,
    )


@meaning(r"v(?:ldb\.)?unpack(?:\.[sd]\d+\.(?P<narrow>[sd]\d+)|\.[sd])")
def unpack(op: TracedInstruction, data: Lanes, *, narrow: str | None) -> Lanes:
    """Double the width of each lane."""

    def widen(data: Lanes, *, bits: int, signed: int) -> Lanes:
        return _as_bytes(integers(data, bits, bool(signed)), 2 * bits)

    bits = _vector_bits(op, narrow, "crunpacksize")
    return op.specialise(widen, op.result_bytes, data, bits=bits, signed=op.is_signed(narrow or "d"))


@meaning(r"v(?:st\.)?pack(?:\.(?P<narrow>[sd]\d+)\.[sd]\d+|\.[sd])")
def pack(op: TracedInstruction, data: Lanes, *, narrow: str | None) -> Lanes:
    """Halve the width of each lane, saturating as the core's mode says."""

    def shorten(data: Lanes, *, bits: int, signed: int, saturation: int) -> Lanes:
        return _as_bytes(saturate(integers(data, 2 * bits, bool(signed)), bits, bool(signed), saturation), bits)

    bits, signed = _vector_bits(op, narrow, "crpacksize"), op.is_signed(narrow or "d")
    return op.specialise(shorten, op.result_bytes, data, bits=bits, signed=signed, saturation=op.read("crsat") & 3)


@meaning(r"v(?:lda\.)?conv\.fp32\.bf16")
def from_bfloat16(op: TracedInstruction, data: Lanes) -> Lanes:
    """Widen bfloat16 to float32, which is exact."""
    return floats.from_bfloat16(data)


@meaning(r"v(?:st\.)?conv\.bf16\.fp32")
def to_bfloat16(op: TracedInstruction, data: Lanes) -> Lanes:
    """Narrow float32 to bfloat16, rounding as the core's mode says."""
    return op.specialise(floats.to_bfloat16, op.result_bytes, data, rounding=op.read("crrnd") & 15)


@meaning(r"vfloor\.s32\.bf16(\.(?P<half>[01]))?")
def floor(op: TracedInstruction, data: Lanes, shift: Lanes, *, half: str | None) -> Lanes:
    """Times 2 to the signed 6 bits of `shift`. It saturates, and a NaN gives the highest number."""
    if half:
        data = data[32:] if half == "1" else data[:32]
    values = floats.from_bfloat16(data).view(np.float32).astype(np.float64)
    scaled = values * floats.scale(shift)
    limit = np.iinfo(np.int32)
    clamped = maximum(minimum(scaled.apply("floor"), float(limit.max)), float(limit.min))
    return clamped.astype(np.int32)
