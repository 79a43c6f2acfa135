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
_ROUNDER = 512.0
"""Adding it to a positive float32 that is smaller leaves that number in the low bits, in Q14."""
_BIAS = 127 / (round(_LOG2_E * 2**15) / 2**15)
"""The argument whose logarithm, as it is computed here, is the bias of an exponent."""
_SIGMOID_REACH, _GELU_REACH = 100, 10.5
"""From these sizes on, a gate is open or shut."""

# Minimax polynomials, lowest power first, each with its greatest error.
_POWER_BEND = (0.30458, 0.07827)
"""(1 + f - 2**f) / (f * (1 - f)) for a fraction f: 1e-4."""
_LOG_BEND = (0.43873, -0.23906, 0.08213)
"""(log2(1 + f) - f) / (f * (1 - f)): 1.1e-4."""
_SIGMOID_LOSS = (1.00012, -1.45409, -0.10464, 1.84688, -1.20513)
"""Its fourth power is -log2(sigmoid(8 * t)), for t up to 1: 4.8e-4."""
_GELU_LOSS = (0.99995, -0.286645, -0.013252, 0.006636)
"""Its fourth power is -log2(gelu(x) / x), for x up to 3.5: 1.9e-4."""
_TANH = (0.48206, -0.41083, 0.27189, -0.11571, -0.00382, 0.15484, -0.2245, 0.00571, 0.10824)
"""tanh(x) / x in terms of x / 2 - 1, for x up to 3.5: 1.5e-4 of its value."""
_INVERSE_ROOT = (0.8165, -0.13609, 0.03389, -0.00937, 0.00314, -0.00098)
"""1 / sqrt(1 + f) in terms of 2 * f - 1: 2.2e-5."""
_RECIPROCAL = (0.99826, -0.94275, 0.66544, -0.22181)
"""1 / (1 + f): 1.7e-3 of its value."""


def _constant(like: Term, number: float, point: int) -> Term:
    scaled = round(number * 2**point)
    return like.like(scaled, INT16 if scaled < 1 << 15 else UINT16)


def _product(a: Term, b: Term, plus: Term | None = None) -> Term:
    return (a.like(0, INT32) if plus is None else plus).plus_product(a, b)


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
    return logarithm.less_product(*_bend(_rounded(logarithm, 7, UINT16), _POWER_BEND))


def _fixed(size: Term, limit: float, point: int) -> Term:
    """The bits of a positive bfloat16, held to a limit, as a uint16 with so many bits after its point."""
    held = size.minimum(bits_of(limit, BF16)).view(BF16)
    return _rounded((held.astype(F32) + 2.0 ** (16 - point)).bits, 7, UINT16)


def _biased(x: Term) -> tuple[Term, Term]:
    """A float plus what will become the bias of an exponent: the sum in Q7, and what that leaves out in Q14."""
    fixed = (x.astype(F32) + (_ROUNDER + _BIAS)).bits
    high = _rounded(fixed, 7, UINT16)
    return high, _rounded(fixed.less_product(high, _constant(x, 1, 7)), 0)


def _exponential(high: Term, low: Term) -> Term:
    """The bits of a float32, for an argument from -88 to 90. They pass those of infinity where it overflows."""
    whole = _product(high + high, _constant(high, _LOG2_E, 15))
    return _power_of_two(_product(low, _constant(low, _LOG2_E, 9), whole))


def _underflows(x: Term) -> Term:
    """Whether a bfloat16 is so far below zero that its exponential is subnormal. False for a NaN."""
    first, last = bits_of(-87.5, BF16) + 1, _FORM.sign + _FORM.infinity
    return x.unsigned - first <= last - first


def _flushed(bits: Term) -> Term:
    return bits.unless(bits <= _FORM.fraction, 0)


def exp(x: Term) -> Term:
    """As bfloat16, of either type of float."""
    bits = _rounded(_exponential(*_biased(x)), 16, UINT16).minimum(_FORM.infinity).bits
    short = x.astype(BF16)
    size = magnitude(short)
    bits = bits.unless(size > bits_of(89, BF16), size.unsigned.maximum(_FORM.infinity).bits)
    return bits.unless((bits <= _FORM.fraction) | _underflows(short), 0).view(BF16)


def rough_exp(x: Term) -> Term:
    """Of a float32, as a float32 of which 10 bits are right. What should be infinite may be a NaN."""
    short, (high, low) = x.astype(BF16), _biased(x)
    high = high.unless(magnitude(short) > bits_of(89, BF16), round((_BIAS + 89.25) * 2**7))
    return _exponential(high.unless(_underflows(short), 1), low).view(F32)


def _is_negative(x: Term) -> Term:
    """False for a NaN of either sign."""
    return x.bits <= _FORM.sign + _FORM.infinity


def _log2_gate(x: Term, size: Term, slope: Term, loss_variable: Term, loss: Sequence[float]) -> Term:
    """log2(sigmoid(x * slope)), given the size of x. sigmoid(-u) is exp(-u) * sigmoid(u).

    The loss, -log2(sigmoid(u)), falls so steeply that its fourth root needs a far shorter polynomial than itself.
    """
    root = _horner(loss_variable, 12, [coefficient / 2**1.25 for coefficient in loss])
    square = _rounded(_product(root, root), 16)
    falling = slope.like(0).unless(_is_negative(x), slope)
    return x.like(0, INT32).less_product(size, falling).less_product(square, square)


def _log2_sigmoid(x: Term) -> Term:
    size = _fixed(magnitude(x), _SIGMOID_REACH, 9)
    return _log2_gate(x, size, _constant(x, _LOG2_E, 14), size.minimum(8 << 9), _SIGMOID_LOSS)


def sigmoid(x: Term) -> Term:
    """1 / (1 + exp(-x)), through its logarithm."""
    bits = _flushed(_rounded(_power_of_two(_log2_sigmoid(x)), 16) + _FORM.one)
    return bits.unless(magnitude(x) > _FORM.infinity, x.bits).view(BF16)


def _gated_size(x: Term, reach: float, log2_gate: Term) -> tuple[Term, Term]:
    """The size of x times a gate of at most 1, which is shut below `-reach`, as two terms of its bits.

    The first is in the scale of a bfloat16, and the second in that of a float32. A NaN goes through an open gate.
    """
    size = magnitude(x)
    size = size.unless(_is_negative(x), size.minimum(bits_of(reach, BF16)))
    fraction = size.unsigned << 9
    logarithm = _product(*_bend(fraction, _LOG_BEND), log2_gate)
    # The bits of x, which are most of its logarithm, are added 16 at a time.
    return size, logarithm.less_product(*_bend(_rounded(logarithm, 7, UINT16) + fraction, _POWER_BEND))


def _sign(x: Term) -> Term:
    return x.bits - magnitude(x)


def _gated(x: Term, reach: float, log2_gate: Term) -> Term:
    sign, (size, power) = _sign(x), _gated_size(x, reach, log2_gate)
    return (_flushed(_rounded(power, 16) + size) | sign).view(BF16)


def swiglu(x: Term, up: Term) -> Term:
    """silu(x) * up, rounded once. The SiLU is taken as the sum of two bfloat16."""
    factor = (up.bits + _sign(x)).view(BF16)
    size, power = _gated_size(x, _SIGMOID_REACH, _log2_sigmoid(x))
    whole = _product((size + size).unsigned, _constant(x, 1, 15), power).view(F32)
    bits = _rounded(power, 16) + size
    high = _flushed(bits).view(BF16)
    low = (whole - high.astype(F32)).astype(BF16).unless(bits <= _FORM.fraction, 0)
    rough = x.like(0, F32).apply("multiply_add", high, factor)
    result = rough.apply("multiply_add", low, factor).astype(BF16)
    # An infinity has no low part.
    return result.unless(magnitude(result) > _FORM.infinity, rough.astype(BF16))


def silu(x: Term) -> Term:
    """x * sigmoid(x)."""
    return _gated(x, _SIGMOID_REACH, _log2_sigmoid(x))


def gelu(x: Term) -> Term:
    """The gate is sigmoid(x * slope), where the slope grows with the square of x."""
    size = _fixed(magnitude(x), _GELU_REACH, 12)
    square = _rounded(_product(size, size), 15, UINT16)  # Q9
    growth = _product(square, _constant(x, _LOG2_E * GELU_SLOPE * GELU_CUBIC, 18))
    slope = _rounded(growth, 16, UINT16) + _constant(x, _LOG2_E * GELU_SLOPE, 11).unsigned
    return _gated(x, _GELU_REACH, _log2_gate(x, size, slope, size.minimum(7 << 11), _GELU_LOSS))


def tanh(x: Term) -> Term:
    """x times a polynomial in its size, with no exponential."""
    size = _fixed(magnitude(x), 3.5, 14)
    ratio = _rounded(_polynomial(size.bits + (1 << 15), _TANH), 15, UINT16)
    result = _rounded(_product(ratio, size), 15)  # Q14
    shifted = _product(result, x.like(1, INT16), x.like(_ROUNDER, F32).bits).view(F32)
    bits = (shifted - _ROUNDER).astype(BF16).bits | x.bits & _FORM.sign
    # Below 1 / 16, x is within a third of a unit of its tanh. It is also kept if it is a NaN.
    first = bits_of(1 / 16, BF16)
    return x.bits.unless(magnitude(x).unsigned - first <= _FORM.infinity - first, bits).view(BF16)


def quotient(a: Term, b: Term) -> Term:
    """The bits of the quotient of two significands: an estimate of the reciprocal, and one Newton step."""
    one = 1 << _FORM.width
    dividend, divisor = (x.bits & _FORM.fraction | one for x in (a, b))
    estimate = _horner(b.bits & _FORM.fraction, 7, _RECIPROCAL)
    excess = _rounded(_product(divisor, estimate), 4)  # Q18. The whole part falls off the top.
    is_less = dividend < divisor
    dividend = dividend.unless(is_less, dividend + dividend)
    rough = _product(dividend + dividend, estimate)  # Q23
    bits = _rounded(rough.less_product(_rounded(rough, 18), excess), 16)
    return bits + bits.like(_FORM.one - one).unless(is_less, _FORM.one - 2 * one)


def inverse_root(x: Term) -> Term:
    """The bits of 1 / sqrt(x), for a positive normal number."""
    unit = 1 << _FORM.width
    root = _horner((x.bits & _FORM.fraction) - unit // 2, _FORM.width - 1, _INVERSE_ROOT).unsigned
    exponent = x.bits - _FORM.one
    scale = _constant(x, 1, 15).unless((exponent & unit) > 0, round(2**14.5))
    return _rounded(_product(root, scale), 22) - ((exponent & -2 * unit) >> 1) + (_FORM.one - 2 * unit)


FUNCTIONS: dict[str, Callable[..., Term]] = {f.__name__: f for f in (sigmoid, silu, swiglu, gelu, rough_exp)}
"""Those that take only one type of float."""
FUNCTIONS["short_exp"] = exp


def in_fixed_point(op: str, dtype: DType) -> bool:
    """Whether an operation is computed here."""
    return op in FUNCTIONS or (dtype == BF16 and op in ("exp", "tanh", "rsqrt", "divide"))
