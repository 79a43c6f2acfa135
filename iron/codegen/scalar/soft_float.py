"""IEEE float32 arithmetic on words, since a core has no scalar float unit.

The results are NumPy's to the bit, subnormal numbers included, except that every NaN is the same one. No routine
branches, so each takes a fixed number of cycles. A float is held as its bits, and a bfloat16 in the low half.
"""

from collections.abc import Sequence

from iron.codegen.scalar import integers
from iron.codegen.scalar.pairs import Pair
from iron.codegen.scalar.routines import routine
from iron.codegen.scalar.words import Word
from iron.codegen.terms import FORMATS, Span
from iron.ir.dtypes import F32

_FORM = FORMATS[F32]
_BIAS = 127
_TOP = 30
"""The bit of a significand's leading one while it is rounded, which leaves seven bits below those that are kept."""
_QUOTIENT_BITS = 27


def _shift_right_sticky(x: Word, places: Word) -> Word:
    """The lowest bit of the result says whether anything was lost. `x` is not negative."""
    places = places.minimum(31).within(Span(0, 31))
    kept = x.logical_right(places)
    return kept | (kept << places).differs(x)


@routine()
def _float_round(sign: Word, exponent: Word, significand: Word) -> Sequence[Word]:
    """The float nearest to `significand * 2**(exponent - _BIAS - _TOP)`, with ties to even."""
    places = (significand.leading_zeros() - 1).within(Span(0, 31))
    exponent = exponent - places
    aligned = _shift_right_sticky(significand << places, (1 - exponent).maximum(0))
    rounded = (aligned + 0x3F + (aligned >> 7 & 1)).logical_right(7)
    # The leading one adds itself to the exponent. So does a carry out of the rounding.
    bits = (exponent.maximum(1) - 1 << _FORM.width) + rounded
    bits = bits.unless(exponent.like(2 * _BIAS).less(exponent), _FORM.infinity)
    return [bits.unless(significand.equals(0), 0) | sign]


def _fields(size: Word) -> tuple[Word, Word]:
    """The exponent and the significand of a magnitude."""
    exponent = (size >> _FORM.width).maximum(1)
    return exponent, (size - (exponent - 1 << _FORM.width)).within(Span(0, 2 * _FORM.fraction + 1))


def _normalised(size: Word) -> tuple[Word, Word]:
    """The same, with the leading one of a subnormal number where that of any other is."""
    exponent, significand = _fields(size)
    places = significand.leading_zeros() - (31 - _FORM.width)
    return exponent - places, (significand << places).within(Span(0, 2 * _FORM.fraction + 1))


def _is_nan(size: Word) -> Word:
    return size.like(_FORM.infinity).less(size)


@routine()
def float_add(a: Word, b: Word) -> Sequence[Word]:
    """The sum of two float32 values, as bits."""
    swapped = (a & _FORM.magnitude).less(b & _FORM.magnitude)
    large, small = a.unless(swapped, b), b.unless(swapped, a)
    size = large & _FORM.magnitude
    exponent, significand = _fields(size)
    small_exponent, small_significand = _fields(small & _FORM.magnitude)
    headroom = _TOP - _FORM.width - 1
    term = _shift_right_sticky(small_significand << headroom, exponent - small_exponent)
    total = (significand << headroom) + term.unless((a ^ b).less(0), -term)
    sign = large.unless(total.equals(0), a & b) & _FORM.sign
    (result,) = _float_round(sign, exponent + 1, total)
    is_infinite = size.equals(_FORM.infinity)
    is_nan = _is_nan(size) | is_infinite & (a ^ b).equals(_FORM.sign)
    return [result.unless(is_infinite, large).unless(is_nan, _FORM.nan)]


@routine()
def float_multiply(a: Word, b: Word) -> Sequence[Word]:
    """The product of two float32 values, as bits."""
    sign, a_size, b_size = (a ^ b) & _FORM.sign, a & _FORM.magnitude, b & _FORM.magnitude
    (a_exponent, x), (b_exponent, y) = _normalised(a_size), _normalised(b_size)
    # The top 30 of the product's 48 bits, from halves of 12.
    low = (x & 0xFFF) * (y & 0xFFF)
    middle = (x >> 12) * (y & 0xFFF) + (x & 0xFFF) * (y >> 12) + (low >> 12)
    product = ((x >> 12) * (y >> 12) << 6) + (middle >> 6) | (middle & 0x3F | low & 0xFFF).differs(0)
    (result,) = _float_round(sign, a_exponent + b_exponent - (_BIAS - 2), product)
    largest = a_size.maximum(b_size)
    is_infinite = largest.equals(_FORM.infinity)
    is_nan = _is_nan(largest) | is_infinite & product.equals(0)
    return [result.unless(is_infinite, sign | _FORM.infinity).unless(is_nan, _FORM.nan)]


@routine()
def float_divide(a: Word, b: Word) -> Sequence[Word]:
    """The quotient of two float32 values, as bits."""
    sign, a_size, b_size = (a ^ b) & _FORM.sign, a & _FORM.magnitude, b & _FORM.magnitude
    (a_exponent, dividend), (b_exponent, divisor) = _normalised(a_size), _normalised(b_size)

    def step(_: Word, carried: Sequence[Word]) -> Sequence[Word]:
        quotient, remainder = carried
        is_short = remainder.less(divisor)
        return quotient << 1 | is_short ^ 1, (remainder - divisor).unless(is_short, remainder) << 1

    quotient, remainder = a.writer.loop(_QUOTIENT_BITS, step, [a.like(0), dividend])
    exponent = a_exponent - b_exponent + (_BIAS + _TOP - _QUOTIENT_BITS)
    (result,) = _float_round(sign, exponent, quotient << 1 | remainder.differs(0))
    is_zero = a_size.equals(0) | b_size.equals(_FORM.infinity)
    is_infinite = b_size.equals(0) | a_size.equals(_FORM.infinity)
    is_nan = _is_nan(a_size.maximum(b_size)) | is_zero & is_infinite
    return [result.unless(is_zero, sign).unless(is_infinite, sign | _FORM.infinity).unless(is_nan, _FORM.nan)]


@routine()
def _float_from_pair(low: Word, high: Word) -> Sequence[Word]:
    size = integers.magnitude(Pair(low, high))
    places = (Pair.BITS - _TOP - 1 - size.leading_zeros()).maximum(0)
    kept = size.logical_right(places)
    return _float_round(high & _FORM.sign, places + (_BIAS + _TOP), kept.low | (kept << places).differs(size))


def from_integer(x: Word | Pair, signed: bool) -> Word:
    """The bits of the float32 that is nearest to an integer."""
    if isinstance(x, Word) and x.span.low > -(2**31) and (signed or x.span.low >= 0):
        return _float_round(x & _FORM.sign, x.like(_BIAS + _TOP), integers.magnitude(x))[0]
    pair = x if isinstance(x, Pair) else Pair.of(x, signed)
    return _float_from_pair(pair.low, pair.high)[0]


@routine(results=2)
def float_to_pair(x: Word) -> Sequence[Word]:
    """Rounds towards zero. What does not fit is undefined, as in NumPy."""
    exponent, significand = _fields(x & _FORM.magnitude)
    places = exponent - (_BIAS + _FORM.width)
    fraction_dropped = integers.shift_right(significand, -places, signed=False)
    size = integers.shift_left(Pair.of(significand, signed=False), places)
    size = size.unless(places.less(0), Pair.of(fraction_dropped, signed=False))
    whole = size.unless(x.less(0), -size)
    return whole.low, whole.high


def to_bfloat16(x: Word) -> Word:
    """To nearest, with ties to even."""
    rounded = x + 0x7FFF + (x.logical_right(16) & 1)
    return rounded.unless(_is_nan(x & _FORM.magnitude), x | _FORM.nan).logical_right(16)
