"""Floating point as the accumulators do it, which is not as IEEE 754 has it.

A sum aligns all its terms to the largest exponent, rounds each to 23 bits below that, adds them exactly and rounds
once more. Subnormal inputs count, and subnormal results become zero. xdna-emu found this on AIE2 silicon. No source
gives the bits for AIE2P, which is taken to do the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add, or_
from typing import NamedTuple

import numpy as np

from iron.ir.dtypes import Array
from iron.sim.vliw.meanings.rounding import shift_right
from iron.sim.vliw.native.lanes import Lanes, maximum, minimum, where

INFINITY = 0x7F800000
_SIGN = -(1 << 31)
_FRACTION_BITS = 23
_FRACTION = (1 << _FRACTION_BITS) - 1
_UNIT = 255
"""The exponent of a term that is 1, with 23 bits after its point."""


class Term(NamedTuple):
    """Lanes that are each `mantissa * 2 ** (exponent - 255 - 23)`, in int32. A zero has the exponent 0."""

    mantissa: Lanes
    exponent: Lanes
    infinite: Lanes
    nan: Lanes

    def negated(self) -> Term:
        return self._replace(mantissa=-self.mantissa)

    def at(self, index: Array) -> Term:
        return Term(*(field[index] for field in self))


def from_bfloat16(data: Lanes) -> Lanes:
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


def term(data: Lanes) -> Term:
    """Of float32 lanes."""
    bits = data.view(np.int32)
    magnitude = bits & ~_SIGN
    field = magnitude >> _FRACTION_BITS
    mantissa = where(field.equals(0), magnitude, magnitude & _FRACTION | 1 << _FRACTION_BITS)
    exponent = where(magnitude.equals(0), 0, maximum(field, 1) + (_UNIT - 127))
    return Term(where(bits < 0, -mantissa, mantissa), exponent, magnitude.equals(INFINITY), magnitude > INFINITY)


def product(a: Term, b: Term) -> Term:
    """Of terms that were bfloat16. It is exact."""
    zero = a.exponent.equals(0) | b.exponent.equals(0)
    infinite = a.infinite | b.infinite
    mantissa = (a.mantissa >> 16) * (b.mantissa >> 16) << 9
    return Term(mantissa, where(zero, 0, a.exponent + b.exponent - _UNIT), infinite, a.nan | b.nan | infinite & zero)


def block_product(mantissa: Lanes, exponents: Lanes) -> Term:
    """Of a sum of products of block floats, and the sum of their two exponents. A mantissa of 64 is 1."""
    never = mantissa.differs(mantissa)
    return Term(mantissa << 11, where(mantissa.equals(0), 0, exponents + (_UNIT - 2 * 127)), never, never)


def total(terms: Sequence[Term]) -> Lanes:
    """The bits of their sum as float32. A NaN or an infinity is added like a number, and then marks the result."""
    top = reduce(maximum, (each.exponent for each in terms))
    exact = reduce(add, (_aligned(each.mantissa, minimum(top - each.exponent, 30)) for each in terms))
    rounded = exact.astype(np.float32).view(np.int32)
    field = where(exact.equals(0), 0, (rounded >> _FRACTION_BITS & 0xFF) + top - (_UNIT + _FRACTION_BITS))
    fraction = where((field > 0) & (field < 0xFF), rounded & _FRACTION, 0)
    positive = reduce(or_, (each.infinite & (each.mantissa > 0) for each in terms))
    negative = reduce(or_, (each.infinite & (each.mantissa < 0) for each in terms))
    nan = reduce(or_, (each.nan for each in terms), positive & negative)
    finite = rounded & _SIGN | minimum(maximum(field, 0), 0xFF) << _FRACTION_BITS | fraction
    infinity = where(negative, rounded.constant(_SIGN | INFINITY), INFINITY)
    return where(nan, rounded & _SIGN | INFINITY | fraction | 1, where(positive | negative, infinity, finite))


def _aligned(mantissa: Lanes, distance: Lanes) -> Lanes:
    """Shifted right, with ties to even."""
    odd = mantissa >> distance & 1
    return (mantissa << 1) + (distance.constant(1) << distance) - 1 + odd >> distance + 1
