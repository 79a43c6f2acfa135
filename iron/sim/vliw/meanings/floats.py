"""Floating point as the accumulators do it, which is not as IEEE 754 has it.

A sum aligns all its terms to the largest exponent, rounds each to 23 bits below that, adds them exactly and rounds
once more. Subnormal inputs count, and subnormal results become zero. xdna-emu found this on AIE2 silicon. No source
gives the bits for AIE2P, which is taken to do the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from iron.ir.dtypes import Array
from iron.sim.vliw.meanings.rounding import shift_right
from iron.sim.vliw.native.lanes import Lanes, maximum, minimum, where

INFINITY = 0x7F800000
_SIGN = -(1 << 31)
_FRACTION_BITS = 23
_FRACTION = (1 << _FRACTION_BITS) - 1
_BIAS = 127
_ZERO_EXPONENT = -1000
_NEGLIGIBLE = 64
"""The exponent field of a factor that takes any mantissa to nothing, but not to a subnormal, which is slow."""


class Addend(NamedTuple):
    """Lanes that are each `mantissa * 2 ** exponent`, where the exponent is the one that the hardware aligns by."""

    mantissa: Lanes
    """As float32. A NaN or an infinity has the mantissa and the exponent that its bits would have as a number."""
    exponent: Lanes
    """As int32. That of a zero is below all others."""
    outline: Lanes
    """As float32: a NaN or an infinity is itself, and any other lane is small, with the right sign or zero."""

    def negated(self) -> Addend:
        return Addend(-self.mantissa, self.exponent, -self.outline)

    def at(self, index: Array) -> Addend:
        return Addend(*(field[index] for field in self))


def from_bfloat16(data: Lanes) -> Lanes:
    """The bits of the same numbers as float32."""
    return data.view(np.uint16).astype(np.uint32) << 16


def to_bfloat16(data: Lanes, *, rounding: int) -> Lanes:
    """A NaN is cut short, and kept from becoming an infinity."""
    bits = data.view(np.int32)
    magnitude = bits & ~_SIGN
    rounded = shift_right(where(bits < 0, -magnitude, magnitude), bits.constant(16), rounding)
    short = where(magnitude > INFINITY, maximum(magnitude >> 16, (INFINITY >> 16) + 1), maximum(rounded, -rounded))
    return (short | bits >> 16 & 0x8000).astype(np.uint16)


def power_of_two(exponent: Lanes) -> Lanes:
    """As float64."""
    return (exponent.astype(np.int64) + 1023 << 52).view(np.float64)


def scale(shift: Lanes) -> Lanes:
    """2 to the signed 6 bits of a shift register, as float64."""
    return power_of_two((shift << 26).signed() >> 26)


def term(data: Lanes) -> Addend:
    """Of float32 lanes."""
    bits = data.view(np.int32)
    magnitude = bits & ~_SIGN
    field = magnitude >> _FRACTION_BITS
    whole = where(field.equals(0), magnitude, magnitude & _FRACTION | 1 << _FRACTION_BITS)
    mantissa = where(bits < 0, -whole, whole).astype(np.float32) * 2.0**-_FRACTION_BITS
    exponent = where(magnitude.equals(0), _ZERO_EXPONENT, maximum(field, 1) - _BIAS)
    return Addend(mantissa, exponent, where(field.equals(0xFF), data.view(np.float32), mantissa))


def product(a: Addend, b: Addend) -> Addend:
    """Of terms that were bfloat16. It is exact."""
    return Addend(a.mantissa * b.mantissa, a.exponent + b.exponent, a.outline * b.outline)


def block_product(sums: Lanes, exponents: Lanes) -> Addend:
    """Of sums of products of block floats, and the sums of their two exponents. A mantissa of 64 is 1."""
    mantissa = sums.astype(np.float32) * (1 / 64**2)
    return Addend(mantissa, where(sums.equals(0), _ZERO_EXPONENT, exponents - 2 * _BIAS), mantissa)


def total(terms: Sequence[Addend]) -> Lanes:
    """The bits of their sum as float32. A NaN or an infinity is added like a number, and then marks the result."""
    top = reduce(maximum, (each.exponent for each in terms))
    exact = reduce(add, (_aligned(each, top) for each in terms))
    rounded = exact.astype(np.float32).view(np.int32)
    field = where(exact.equals(0), 0, (rounded >> _FRACTION_BITS & 0xFF) + top - _FRACTION_BITS)
    fraction = where((field > 0) & (field < 0xFF), rounded & _FRACTION, 0)
    finite = rounded & _SIGN | minimum(maximum(field, 0), 0xFF) << _FRACTION_BITS | fraction
    outline = reduce(add, (each.outline for each in terms)).view(np.int32)
    nan, infinite = outline & ~_SIGN > INFINITY, (outline & ~_SIGN).equals(INFINITY)
    return where(nan, rounded & _SIGN | INFINITY | fraction | 1, where(infinite, outline, finite))


def _aligned(term: Addend, top: Lanes) -> Lanes:
    """The nearest whole number of units, where the unit lies 23 bits below the exponent `top`."""
    field = maximum(term.exponent - top + (_FRACTION_BITS + _BIAS), _NEGLIGIBLE)
    return (term.mantissa * (field << _FRACTION_BITS).view(np.float32)).nearest_integers()
