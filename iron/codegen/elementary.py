"""exp, log, tanh, sqrt, rsqrt and division, from bfloat16 products, float32 sums and integer operations.

A core has no maths library and no float32 multiplier, so a product is summed from bfloat16 pieces of its
factors, as many as its weight in the result asks for. Its adder has no guard bits, so wherever digits cancel
both sides are kept short enough for the sum to be exact. Subnormal numbers count as zero.
Most functions of bfloat16 are quicker in integers: see `iron.codegen.fixed_point`.
"""

from collections.abc import Callable, Sequence
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from iron.codegen import fixed_point
from iron.codegen.terms import FORMATS, Term, signed
from iron.ir.dtypes import BF16, F32, bits_of

_ROUNDER = 1.5 * 2**23
"""Adding it rounds a small number to an integer, and leaves that integer in the low bits."""
_LOAN = 2.0**-5
_LN2 = float(np.log(2))
_EXPM1 = (0.49999998, 0.166665358, 0.0416672338, 0.00836756123, 0.00138823209)
"""(exp(r) - 1 - r) / r**2 for |r| < 0.35, lowest power first."""
Pieces = Sequence[Term]


class Precision(NamedTuple):
    """How much work a function needs for a result of one type."""

    pieces: int
    """Of 8 bits each, in a factor."""
    digits: int
    """Steps of a long division or square root, of about 7 bits each."""
    bits: int
    """That a polynomial must keep."""
    log1p: tuple[float, ...]
    """(log(1 + f) - f) / f**2 for 1 + f between sqrt(0.5) and sqrt(2)."""


_PRECISIONS = {
    BF16: Precision(1, 2, 9, (-0.501838183, 0.350791668, -0.225116213)),
    F32: Precision(
        3,
        4,
        24,
        (-0.499999916, 0.333339502, -0.25001755, 0.199620713, -0.165705141, 0.149179888, -0.14307483, 0.0873475048),
    ),
}


def _split(x: Term, count: int) -> list[Term]:
    """bfloat16 numbers, largest first, whose sum is close to x."""
    pieces = [x.astype(BF16)]
    while len(pieces) < count and x.dtype == F32:
        # Cutting bits off, unlike rounding, never leaves a piece larger than what it is taken from.
        head = (x.bits & -65536).view(F32)
        x = x - head
        pieces[-1:] = head.astype(BF16), x.astype(BF16)
    return pieces


def _split_constant(like: Term, number: float, count: int) -> list[Term]:
    pieces: list[Term] = []
    while number and len(pieces) < count:
        pieces.append(like.like(number, BF16))
        number -= float(np.array(number, BF16))
    return pieces


def _product(a: Pieces, b: Pieces, count: int, plus: Term | float = 0) -> Term:
    """The terms of the `count` highest weights, summed from the smallest."""
    pairs = [(x, b[weight - i]) for weight in range(count) for i, x in enumerate(a) if 0 <= weight - i < len(b)]
    addend = a[0].like(plus, F32)
    total = addend if len(pairs) == 1 else addend.like(0)
    for x, y in reversed(pairs):
        total = total.plus_product(x, y)
    return total if len(pairs) == 1 or plus == 0 else total + addend


def _series(x: Term, coefficients: Sequence[float], reach: float, precision: Precision) -> Term:
    """x + x**2 * polynomial(x), for |x| up to `reach`."""

    def count(power: int) -> int:
        weight = abs(coefficients[max(power, 0)]) * reach ** (max(power, 0) + 1)
        return min(max(ceil((precision.bits + log2(weight)) / 8), 1), precision.pieces)

    pieces, top = _split(x, precision.pieces), len(coefficients) - 1
    factor = _split_constant(x, coefficients[top], count(top))
    for power in range(top, -1, -1):
        total = _product(factor, pieces, count(power), coefficients[power - 1] if power else 0)
        factor = _split(total, count(power - 1))
    return _product(factor, pieces, count(0), x)


def _halves(x: Term) -> tuple[Term, Term | None]:
    """A float32 of at most 16 significant bits, and the rest."""
    if x.dtype == BF16:
        return x.astype(F32), None
    head = (x.bits & -256).view(F32)
    return head, x - head


def _exponential(x: Term, precision: Precision) -> tuple[Term, Term]:
    """n, and q with exp(x) = 2**n * (1 + q). Needs |x| < 90."""
    rounded = _product(_split(x, 2), _split_constant(x, 1 / _LN2, 2), 2, _ROUNDER)
    n, (reduced, rest) = (rounded - _ROUNDER).astype(BF16), _halves(x)
    for number, piece in enumerate(_split_constant(x, _LN2, precision.pieces + 1)):
        reduced = reduced.less_product(n, piece)
        reduced = reduced + rest if rest and number == 1 else reduced
    return rounded.bits - bits_of(_ROUNDER, F32), _series(reduced, _EXPM1, 0.35, precision)


def _digits_sum(digits: Pieces, near_one: bool) -> Term:
    total = digits[-1].astype(F32)
    for digit in reversed(digits[1:-1]):
        total = total + digit.astype(F32)
    first = digits[0].astype(F32)
    # A first digit that overshoots into the next power of two would cost the result its last bit.
    return (first - _LOAN) + (total + _LOAN) if near_one and len(digits) > 2 else first + total


def _next_digit(remainder: Term, reciprocal: Term) -> Term:
    return remainder.astype(BF16) * reciprocal


def _quotient(a: Term, b: Term, precision: Precision, estimate: Term | None = None) -> Pieces:
    """The digits of a long division, by a positive divisor of moderate size. `estimate` is 1 / b in bfloat16."""
    divisor = _split(b, max(precision.pieces, 2))
    if estimate is None:
        estimate = (0x7EF3 - divisor[0].bits).view(BF16)
        for _ in range(2):
            error = a.like(1, F32).less_product(divisor[0], estimate)
            estimate = estimate.astype(F32).plus_product(estimate, error.astype(BF16)).astype(BF16)
    remainder, rest = _halves(a) if precision.pieces > 1 else (a.astype(F32), None)
    digits = [_next_digit(a, estimate)]
    while len(digits) < precision.digits:
        for piece in divisor:
            remainder = remainder.less_product(digits[-1], piece)
        remainder = remainder + rest if rest and len(digits) == 1 else remainder
        digits.append(_next_digit(remainder, estimate))
    return digits


def _root(x: Term) -> tuple[Term, Term, Term]:
    """sqrt(m), an estimate of its reciprocal, and h, where x = m * 4**h with h in the place of an exponent."""
    form, precision = FORMATS[x.dtype], _PRECISIONS[x.dtype]
    bits = x.bits & 2 * form.fraction + 1 | form.one - (1 << form.width)
    scaled = bits.view(x.dtype)
    short = scaled.astype(BF16)
    estimate = (0x5F37 - (short.bits >> 1)).view(BF16)
    for _ in range(2):
        halved = (estimate.bits - 128).view(BF16)
        error = x.like(1, F32).less_product(short * estimate, estimate)
        estimate = estimate.astype(F32).plus_product(halved, error.astype(BF16)).astype(BF16)
    halved = (estimate.bits - 128).view(BF16)
    (remainder, rest), digits = _halves(scaled), [short * estimate]
    while len(digits) < precision.digits:
        for earlier in digits[:-1]:
            remainder = remainder.less_product(earlier, digits[-1] * 2)
        remainder = remainder.less_product(digits[-1], digits[-1])
        remainder = remainder + rest if rest and len(digits) == 1 else remainder
        digits.append(_next_digit(remainder, halved))
    return _digits_sum(digits, near_one=True), estimate, x.bits - bits >> 1


def _positive_only(x: Term, bits: Term, at_zero: Term | int, at_infinity: int) -> Term:
    form = FORMATS[x.dtype]
    bits = bits.unless(x.bits.equals(form.infinity), at_infinity).unless(x.unsigned > form.infinity, form.nan)
    return bits.unless((x.bits & form.infinity) < 1, at_zero).view(x.dtype)


def exp(x: Term) -> Term:
    """2**n times a series in what remains of x. Results that would be subnormal are 0."""
    if x.dtype == BF16:
        return fixed_point.exp(x)
    form, size = FORMATS[x.dtype], x.bits & FORMATS[x.dtype].magnitude
    clamped = size.minimum(bits_of(89, x.dtype)) | x.bits & form.sign
    n, q = _exponential(clamped.view(x.dtype), _PRECISIONS[x.dtype])
    bits = (q + 1).astype(x.dtype).bits + (n.astype(signed(x.dtype)) << form.width)
    bits = bits.minimum(form.infinity).unless(bits <= form.fraction, 0)
    return bits.unless(size > form.infinity, form.nan).view(x.dtype)


def tanh(x: Term) -> Term:
    """-e / (2 + e), where e = exp(-2|x|) - 1."""
    if x.dtype == BF16:
        return fixed_point.tanh(x)
    form, precision, size = FORMATS[x.dtype], _PRECISIONS[x.dtype], x.bits & FORMATS[x.dtype].magnitude
    doubled = size.minimum(bits_of(10, x.dtype)) + (form.sign + (1 << form.width))
    n, q = _exponential(doubled.view(x.dtype), precision)
    e = q.unless(n < 0, ((q + 1).bits + (n << 23)).view(F32) - 0.5 - 0.5)
    quotient = _digits_sum(_quotient(-e, e + 1 + 1, precision), near_one=False).astype(x.dtype).bits.minimum(form.one)
    unchanged = (size < bits_of(2.0**-13, x.dtype)) | (size > form.infinity)
    return (quotient | x.bits & form.sign).unless(unchanged, x.bits).view(x.dtype)


def log(x: Term) -> Term:
    """n * log(2) plus a series in the significand."""
    form, precision, bits = FORMATS[x.dtype], _PRECISIONS[x.dtype], x.astype(F32).bits
    power = bits - bits_of(0.5**0.5, F32) & -(1 << 23)
    # Taking 1 away at once would round a number just below it.
    total = _series((bits - power).view(F32) - 0.5 - 0.5, precision.log1p, 0.42, precision)
    n = ((power >> 23) + bits_of(_ROUNDER, F32)).view(F32) - _ROUNDER
    first, *others = _split_constant(x, _LN2, precision.pieces + 1)
    total = total + _product([n.astype(BF16)], others, len(others))
    total = total + _product([n.astype(BF16)], [first], 1)
    return _positive_only(x, total.astype(x.dtype).bits, form.sign + form.infinity, form.infinity)


def sqrt(x: Term) -> Term:
    """The root of the significand digit by digit, with half the exponent."""
    form, (root, _, power) = FORMATS[x.dtype], _root(x)
    return _positive_only(x, root.astype(x.dtype).bits + power, x.bits & form.sign, form.infinity)


def rsqrt(x: Term) -> Term:
    """1 / sqrt(x), as a long division by the root."""
    form = FORMATS[x.dtype]
    if x.dtype == BF16:
        bits = fixed_point.inverse_root(x)
    else:
        root, estimate, power = _root(x)
        inverse = _digits_sum(_quotient(estimate.like(1), root, _PRECISIONS[F32], estimate), near_one=True)
        bits = inverse.bits - power
    return _positive_only(x, bits, x.bits & form.sign | form.infinity, 0)


def divide(a: Term, b: Term) -> Term:
    """The quotient of the significands, with the difference of the exponents."""
    form = FORMATS[a.dtype]
    if a.dtype == BF16:
        quotient = fixed_point.quotient(a, b)
    else:
        dividend, divisor = ((x.bits & form.fraction | form.one).view(F32) for x in (a, b))
        quotient = _digits_sum(_quotient(dividend, divisor, _PRECISIONS[F32]), near_one=True).bits
    above, below = a.bits & form.infinity, b.bits & form.infinity
    bits = (quotient + (above - below)).unsigned.minimum(form.infinity).bits
    is_zero, is_infinite = (above < 1) | (below >= form.infinity), (below < 1) | (above >= form.infinity)
    is_nan = is_zero & is_infinite | ((a.bits & form.magnitude).maximum(b.bits & form.magnitude) > form.infinity)
    bits = bits.unless(is_zero | (above - below <= form.fraction - quotient), 0).unless(is_infinite, form.infinity)
    return (bits.unless(is_nan, form.nan) | (a.bits & form.sign) + (b.bits & form.sign)).view(a.dtype)


FUNCTIONS: dict[str, Callable[..., Term]] = {f.__name__: f for f in (exp, log, tanh, sqrt, rsqrt, divide)}
