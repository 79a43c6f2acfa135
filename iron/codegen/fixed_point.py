"""The functions of bfloat16 that networks spend their time in, computed in fixed point.

Both generations multiply 32 pairs of 16-bit integers in a cycle, and one more instruction rounds the products back to
16 bits. That is enough for a result of 8 bits, and far cheaper than float32. A comment such as Q15 says how many bits
of an integer come after its point.

Most of these functions work out the base-2 logarithm of their result, in Q23. But for the bias, that is nearly the bits
of the result as a float32, and `_power_of_two` makes up the difference.
"""

import math
from collections.abc import Callable, Sequence

from iron.codegen.float_bits import magnitude
from iron.codegen.terms import FORMATS, INT16, UINT16, Term
from iron.ir.arithmetic import GELU_CUBIC, GELU_SLOPE
from iron.ir.dtypes import BF16, F32, INT32, DType, bits_of

LANES = 32
"""Of the integer multiplier."""
_FORM = FORMATS[BF16]
_LOG2_E = math.log2(math.e)
_ROUNDER = 768.0
"""Adding it to a float32 below 256 leaves that number in the low bits, in Q14."""

# Minimax polynomials, lowest power first, each with its greatest error.
_POWER_BEND = (0.30458, 0.07827)
"""(1 + f - 2**f) / (f * (1 - f)) for a fraction f: 1e-4."""
_LOG_BEND = (0.43873, -0.23906, 0.08213)
"""(log2(1 + f) - f) / (f * (1 - f)): 1.1e-4."""
_SIGMOID_LOSS = (0.02656, -0.10502, 0.19126, -0.24734, 0.30677, -0.2173, -0.02394, 0.06991)
"""-log2(sigmoid(x)) in terms of x / 4 - 1, for x up to 8: 4.1e-4."""
_GELU_LOSS = (0.03303, -0.15859, 0.33223, -0.37019, 0.15245, 0.04621)
"""-log2(gelu(x) / x) in terms of x / 2 - 1, for x up to 3.25: 2.7e-4."""
_TANH = (0.48206, -0.41083, 0.27189, -0.11571, -0.00382, 0.15484, -0.2245, 0.00571, 0.10824)
"""tanh(x) / x in terms of x / 2 - 1, for x up to 3.5: 1.5e-4 of its value."""
_RECIPROCAL = (0.99826, -0.94275, 0.66544, -0.22181)
"""1 / (1 + f): 1.7e-3 of its value."""


def _constant(like: Term, number: float, point: int) -> Term:
    scaled = round(number * 2**point)
    return like.like(scaled, INT16 if scaled < 1 << 15 else UINT16)


def _product(a: Term, b: Term, plus: Term | None = None) -> Term:
    return (a.like(0, INT32) if plus is None else plus).apply("multiply_add", a, b)


def _less_product(total: Term, a: Term, b: Term) -> Term:
    return total.apply("multiply_subtract", a, b)


def _rounded(wide: Term, places: int, dtype: DType = INT16) -> Term:
    """The low 16 bits of an int32 that is shifted right and rounded."""
    return wide.apply("rescale", places, dtype=dtype)


def _horner(t: Term, point: int, coefficients: Sequence[float]) -> Term:
    """A polynomial in Q15, of a variable with so many bits after its point."""
    *lower, highest = (t.like(round(coefficient * 2**15), INT16) for coefficient in coefficients)
    total = highest
    for coefficient in reversed(lower):
        total = _rounded(_product(total, t), point) + coefficient
    return total


def _polynomial(t: Term, coefficients: Sequence[float]) -> Term:
    """From Q15 to Q30. The even and the odd powers do not wait for each other."""
    square = _rounded(_product(t, t), 15, UINT16)
    even, odd = (_horner(square, 15, coefficients[first::2]) for first in (0, 1))
    return _product(odd, t, _product(even, _constant(t, 1, 15)))


def _bend(fraction: Term, coefficients: Sequence[float]) -> tuple[Term, Term]:
    """For f in Q16, two factors of f * (1 - f) * polynomial(f) in Q23."""
    scaled = [coefficient / 2**4 for coefficient in coefficients]
    return _rounded(_product(fraction, -fraction), 20), _horner(fraction, 16, scaled)


def _power_of_two(logarithm: Term) -> Term:
    """The bits of a float32, without the bias of its exponent."""
    return _less_product(logarithm, *_bend(_rounded(logarithm, 7, UINT16), _POWER_BEND))


def _fixed(x: Term) -> Term:
    """An int32 whose low 22 bits are a float in Q14."""
    return (x.astype(F32) + _ROUNDER).bits


def _times_log2_e(x: Term) -> Term:
    """In Q23, for a float below 127 in size."""
    fixed = _fixed(x)
    high = _rounded(fixed, 6)
    low = _rounded(_less_product(fixed, high, _constant(x, 1, 6)), 0)
    return _product(low, _constant(x, _LOG2_E, 9), _product(high, _constant(x, _LOG2_E, 15)))


def _clamped(x: Term, low: float, high: float) -> Term:
    """Positive floats order as signed integers do, and negative ones the other way round as unsigned ones."""
    return x.bits.minimum(bits_of(high, x.dtype)).unsigned.minimum(bits_of(low, x.dtype)).view(x.dtype)


def _size_up_to(x: Term, limit: float) -> Term:
    return _fixed(magnitude(x).minimum(bits_of(limit, BF16)).view(BF16))


def _centred(size: Term, places: int) -> Term:
    """From -1 to 1 in Q15, as a fixed number goes from 0 to 2**(2 + places)."""
    return _rounded(size, places) + (1 << 15)


def _finished(bits: Term, x: Term) -> Term:
    """Zero in place of what is too small, and a NaN where x is one."""
    return _unless_nan(bits.unless(bits <= _FORM.fraction, 0), x)


def _unless_nan(bits: Term, x: Term) -> Term:
    return bits.unless(magnitude(x) > _FORM.infinity, x.bits).view(BF16)


def exp(x: Term) -> Term:
    """As bfloat16, of either type of float."""
    bits = _rounded(_power_of_two(_times_log2_e(_clamped(x, -89, 89))), 16)
    return _finished(bits.minimum(_FORM.infinity - _FORM.one) + _FORM.one, x.astype(BF16))


def rough_exp(x: Term) -> Term:
    """Of a float32, as a float32 of which 10 bits are right."""
    form = FORMATS[F32]
    bits = _power_of_two(_times_log2_e(_clamped(x, -89, 89))).minimum(form.infinity - form.one) + form.one
    is_nan = magnitude(x.astype(BF16)) > _FORM.infinity
    return bits.unless(bits <= form.fraction, 0).unless(is_nan, form.nan).view(F32)


def _less_loss(logarithm: Term, loss: Term) -> Term:
    """A loss is in Q14."""
    return _less_product(logarithm, loss, _constant(loss, 1, 9))


def _log2_sigmoid(x: Term) -> Term:
    """sigmoid(-x) is exp(-x) * sigmoid(x)."""
    loss = _rounded(_polynomial(_centred(_size_up_to(x, 7.96875), 1), _SIGMOID_LOSS), 16)
    return _less_loss(_times_log2_e(_clamped(x, -100, 0)), loss)


def sigmoid(x: Term) -> Term:
    return _finished(_rounded(_power_of_two(_log2_sigmoid(x)), 16) + _FORM.one, x)


def _gated(x: Term, least: float, log2_gate: Term) -> Term:
    """x times a gate of at most 1, which shuts below `least`."""
    size = magnitude(x.unsigned.minimum(bits_of(least, BF16)).view(BF16))
    fraction = size.unsigned << 9
    logarithm = _product(*_bend(fraction, _LOG_BEND), log2_gate)
    # The bits of x, which are most of its logarithm, are added 16 at a time.
    power = _less_product(logarithm, *_bend(_rounded(logarithm, 7, UINT16) + fraction, _POWER_BEND))
    bits = _rounded(power, 16) + size
    return _unless_nan(bits.unless(bits <= _FORM.fraction, 0) | x.bits & _FORM.sign, x)


def silu(x: Term) -> Term:
    return _gated(x, -100, _log2_sigmoid(x))


def gelu(x: Term) -> Term:
    """The gate is sigmoid(x * slope), where the slope grows with the square of x."""
    least = -10.5
    below = _rounded(_fixed(_clamped(x, least, 0)), 3)  # Q11
    square = _rounded(_product(below, below), 13, UINT16)  # Q9
    growth = _rounded(_product(square, _constant(x, _LOG2_E * GELU_SLOPE * GELU_CUBIC, 19)), 16, UINT16)
    slope = growth + _constant(x, _LOG2_E * GELU_SLOPE, 12).unsigned
    loss = _rounded(_polynomial(_centred(_size_up_to(x, 3.25), 0), _GELU_LOSS), 16)
    return _gated(x, least, _less_loss(_product(below, slope), loss))


def tanh(x: Term) -> Term:
    size = _size_up_to(x, 3.5)
    ratio = _rounded(_polynomial(_centred(size, 0), _TANH), 15, UINT16)
    result = _rounded(_product(ratio, _rounded(size, 0, UINT16)), 15)  # Q14
    shifted = _product(result, x.like(1, INT16), x.like(_ROUNDER, F32).bits).view(F32)
    bits = (shifted - _ROUNDER).astype(BF16).bits | x.bits & _FORM.sign
    # Below 1 / 16, x is within a third of a unit of its tanh.
    return _unless_nan(bits.unless(magnitude(x) < bits_of(1 / 16, BF16), x.bits), x)


def quotient(a: Term, b: Term) -> Term:
    """The bits of the quotient of two significands: an estimate of the reciprocal, and one Newton step."""
    one = 1 << _FORM.width
    dividend, divisor = (x.bits & _FORM.fraction | one for x in (a, b))
    estimate = _horner(b.bits & _FORM.fraction, 7, _RECIPROCAL)
    excess = _rounded(_product(divisor, estimate), 4)  # Q18. The whole part falls off the top.
    is_less = dividend < divisor
    dividend = dividend.unless(is_less, dividend + dividend)
    rough = _product(dividend + dividend, estimate)  # Q23
    bits = _rounded(_less_product(rough, _rounded(rough, 18), excess), 16)
    return bits + bits.like(_FORM.one - one).unless(is_less, _FORM.one - 2 * one)


FUNCTIONS: dict[str, Callable[..., Term]] = {f.__name__: f for f in (sigmoid, silu, gelu, rough_exp)}
"""Those that take only one type of float."""
FUNCTIONS["short_exp"] = exp


def in_fixed_point(op: str, dtype: DType) -> bool:
    """Whether an operation is computed here."""
    return op in FUNCTIONS or (dtype == BF16 and op in ("exp", "tanh", "divide"))
