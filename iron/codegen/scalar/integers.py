"""NumPy's integer operations on words and pairs.

A value of at most 32 bits is held in a word, extended as its type's sign says, and a bool is 0 or 1.
"""

from collections.abc import Sequence
from typing import TypeVar

from iron.codegen.scalar.pairs import Pair, high_product
from iron.codegen.scalar.routines import routine
from iron.codegen.scalar.words import ANY_WORD, Word
from iron.codegen.terms import Span, span_of_type
from iron.ir.dtypes import BOOL, INT64, DType
from iron.ir.whole_numbers import divided_up

Integer = TypeVar("Integer", Word, Pair)


def low_word(x: Word | Pair) -> Word:
    """The low 32 bits."""
    return x.low if isinstance(x, Pair) else x


def wrap(word: Word, dtype: DType) -> Word:
    """The low bits of a word, as a value of an integer type."""
    if dtype == BOOL:
        return word.differs(0)
    spare = 32 - 8 * dtype.itemsize
    if not spare or span_of_type(dtype).holds(word.span):
        return word
    return word << spare >> spare if dtype.kind == "i" else word & span_of_type(dtype).high


def cast(value: Word | Pair, source: DType, target: DType) -> Word | Pair:
    """NumPy's `astype` between integer types and bool."""
    if target == BOOL:
        return value.differs(0)
    if target == INT64:
        return value if isinstance(value, Pair) else Pair.of(value, source.kind == "i")
    return wrap(low_word(value), target)


def apply(op: str, args: Sequence[Integer], dtype: DType) -> Word | Pair:
    """An operation on operands of one type. Those with one operand have it as both the first and the last."""
    a, b, signed = args[0], args[-1], dtype.kind == "i"
    less = type(a).less if signed else type(a).below
    match op:
        case "equal":
            return a.equals(b)
        case "not_equal":
            return a.differs(b)
        case "less":
            return less(a, b)
        case "greater":
            return less(b, a)
        case "less_equal":
            return less(b, a) ^ 1
        case "greater_equal":
            return less(a, b) ^ 1
        case "minimum":
            return a.minimum(b) if signed or dtype.itemsize < 4 else a.unless(less(b, a), b)
        case "maximum":
            return a.maximum(b) if signed or dtype.itemsize < 4 else a.unless(less(a, b), b)
        case "invert" if dtype == BOOL:
            return a ^ 1
    result = _unwrapped(op, a, b, signed)
    return wrap(result, dtype) if isinstance(result, Word) else result


def _unwrapped(op: str, a: Integer, b: Integer, signed: bool) -> Integer:
    match op:
        case "add":
            return a + b
        case "subtract":
            return a - b
        case "multiply":
            return a * b
        case "bitwise_and":
            return a & b
        case "bitwise_or":
            return a | b
        case "bitwise_xor":
            return a ^ b
        case "invert":
            return a ^ -1
        case "negative":
            return -a
        case "absolute":
            return magnitude(a) if signed else a
        case "left_shift":
            return shift_left(a, b)
        case "right_shift":
            return shift_right(a, b, signed)
        case "floor_divide":
            return divide(a, b, signed)[0]
        case "remainder":
            return divide(a, b, signed)[1]
    raise AssertionError(f"no scalar code for {op}")


def magnitude(x: Integer) -> Integer:
    """As an unsigned number, which holds that of the most negative one too."""
    return x.unless(x.less(0), -x)


def shift_left(x: Integer, count: Word | Pair) -> Integer:
    """As in NumPy, a count that is negative or too large shifts everything out."""
    return x.like(0).unless(count.below(x.BITS), x << (low_word(count) & x.BITS - 1))


def shift_right(x: Integer, count: Word | Pair, signed: bool) -> Integer:
    """NumPy's `>>`, where a count past the width leaves only the sign."""
    fits, places = count.below(x.BITS), low_word(count) & x.BITS - 1
    if signed:
        return x >> places.like(x.BITS - 1).unless(fits, places)
    return x.like(0).unless(fits, x.logical_right(places))


def divide(a: Integer, b: Integer, signed: bool) -> tuple[Integer, Integer]:
    """The quotient, rounded down, and the remainder. As in NumPy, a divisor of 0 gives 0 for both."""
    divisor = b.constant
    if divisor is not None and divisor > 0:
        return _divide_by_constant(a, divisor, signed)
    if signed:
        quotient = _quotient(magnitude(a), magnitude(b))
        opposed = (a ^ b).less(0)
        quotient = quotient.unless(opposed, -quotient)
        quotient = quotient.unless(opposed & (quotient * b).differs(a), quotient - 1)
    else:
        quotient = _quotient(a, b)
    by_zero = b.equals(0)
    return quotient.unless(by_zero, 0), (a - quotient * b).unless(by_zero, 0)


def _divide_by_constant(a: Integer, divisor: int, signed: bool) -> tuple[Integer, Integer]:
    if divisor & (divisor - 1) == 0:
        places = divisor.bit_length() - 1
        return a >> places if signed else a.logical_right(places), a & divisor - 1
    # Inverting a negative dividend, and then its quotient, rounds down.
    flip = a >> a.BITS - 1 if signed else a.like(0)
    natural = a ^ flip
    if isinstance(natural, Pair):
        quotient = _quotient(natural, natural.like(divisor)) ^ flip
        return quotient, a - quotient * divisor
    if signed:
        natural = natural.within(Span(0, max(a.span.high, ~a.span.low)))
    quotient = _times_reciprocal(natural, divisor) ^ flip
    return quotient, (a - quotient * divisor).within(Span(0, divisor - 1))


def _times_reciprocal(x: Word, divisor: int) -> Word:
    """An unsigned word over a constant, by Granlund and Montgomery's multiplication."""
    largest = x.span.high if x.span.low >= 0 else 2**32 - 1
    for places in range(32):
        factor = divided_up(1 << places, divisor)
        is_exact = (factor * divisor - (1 << places)) * largest < 1 << places
        if is_exact and factor * largest <= ANY_WORD.high:
            return x * factor >> places
    places = divisor.bit_length()
    estimate = high_product(x, x.like((2**32 * (2**places - divisor)) // divisor + 1))
    quotient = (estimate + (x - estimate).logical_right(1)).logical_right(places - 1)
    return quotient.within(Span(0, largest // divisor))


def _quotient(a: Integer, b: Integer) -> Integer:
    if isinstance(a, Pair):
        return Pair(*_divide_pairs(a.low, a.high, b.low, b.high))
    return _divide_words(a, b)[0]


def _division_step(bits: Integer, remainder: Integer, divisor: Integer) -> tuple[Integer, Integer]:
    """Brings down the dividend's top bit. The quotient's next bit takes the place that the shift frees."""
    overflows = remainder.less(0)
    remainder = remainder << 1 | bits.logical_right(bits.BITS - 1)
    goes = overflows | remainder.below(divisor) ^ 1
    return (bits << 1).unless(goes, bits << 1 | 1), remainder.unless(goes, remainder - divisor)


@routine()
def _divide_words(dividend: Word, divisor: Word) -> Sequence[Word]:
    def step(_: Word, carried: Sequence[Word]) -> Sequence[Word]:
        return _division_step(carried[0], carried[1], divisor)

    return dividend.writer.loop(Word.BITS, step, [dividend, dividend.like(0)])[:1]


@routine(results=2)
def _divide_pairs(low: Word, high: Word, divisor_low: Word, divisor_high: Word) -> Sequence[Word]:
    def step(_: Word, carried: Sequence[Word]) -> Sequence[Word]:
        bits, remainder = _division_step(Pair(*carried[:2]), Pair(*carried[2:]), Pair(divisor_low, divisor_high))
        return bits.low, bits.high, remainder.low, remainder.high

    return low.writer.loop(Pair.BITS, step, [low, high, low.like(0), low.like(0)])[:2]
