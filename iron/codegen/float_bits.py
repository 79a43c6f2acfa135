"""The float operations that are done on the bits, since a core's own treat NaN differently or do not exist."""

from iron.codegen.terms import FORMATS, Term
from iron.ir.arithmetic import COMPARISONS
from iron.ir.dtypes import F32, DType

WHOLE = 2.0**23
"""From here on floats are integers, so adding it rounds, and leaves the integer in the fraction."""
WHOLE_BITS = 0x4B00_0000
OPERATIONS = (*COMPARISONS, "negative", "absolute", "minimum", "maximum")


def magnitude(x: Term) -> Term:
    """The bits of a float without its sign. They order as the sizes do."""
    return x.bits & FORMATS[x.dtype].magnitude


def copysign(x: Term, y: Term) -> Term:
    """The size of x, with the sign of y."""
    return (magnitude(x) | y.bits & FORMATS[x.dtype].sign).view(x.dtype)


def rint(x: Term) -> Term:
    """The nearest whole number. Halves go to even."""
    size = magnitude(x.astype(F32))
    whole = (size.view(F32) + WHOLE - WHOLE).bits.unless(size >= WHOLE_BITS, size)
    return (whole.view(F32).astype(x.dtype).bits | x.bits & FORMATS[x.dtype].sign).view(x.dtype)


def _rank(x: Term) -> Term:
    """Integers in the order of the floats, with both zeros alike."""
    return x.bits.unless(x.bits < 0, -magnitude(x))


def _ordered(bits: Term, dtype: DType) -> Term:
    """Between the bits of floats and integers in their order, in either direction."""
    return bits.unless(bits < 0, FORMATS[dtype].magnitude - bits)


def _turn(op: str, dtype: DType) -> int:
    """It wraps the NaNs at the losing end of that order round to the winning end."""
    return FORMATS[dtype].fraction if op == "minimum" else -FORMATS[dtype].fraction


def to_key(x: Term, op: str) -> Term:
    """An integer whose "minimum" or "maximum" with others stands for that of the floats."""
    return _ordered(x.bits, x.dtype) + _turn(op, x.dtype)


def from_key(key: Term, op: str, dtype: DType) -> Term:
    """The float that `to_key` made an integer of."""
    return _ordered(key - _turn(op, dtype), dtype).view(dtype)


def maximum(a: Term, b: Term, both_negative: bool = True) -> Term:
    """Floats order as signed integers do, except that two negative ones swap. A NaN wins."""
    form, high, top = FORMATS[a.dtype], a.bits.maximum(b.bits), a.unsigned.maximum(b.unsigned)
    high = high.unless(high < 0, a.bits.minimum(b.bits)) if both_negative else high
    return high.unless(top > form.sign + form.infinity, top.bits).view(a.dtype)


def apply(op: str, a: Term, b: Term) -> Term:
    """One of `OPERATIONS`. Those with one operand ignore the second."""
    form = FORMATS[a.dtype]
    match op:
        case "negative":
            return (a.bits + form.sign).view(a.dtype)
        case "absolute":
            return magnitude(a).view(a.dtype)
        case "maximum":
            return maximum(a, b)
        case "minimum":
            low, high, top = a.bits.minimum(b.bits), a.bits.maximum(b.bits), a.unsigned.maximum(b.unsigned)
            return low.unless(low < 0, top.bits).unless(high > form.infinity, high).view(a.dtype)
    numbers, ordered = magnitude(a).maximum(magnitude(b)) <= form.infinity, _rank(a).apply(op, _rank(b))
    return ordered | ~numbers if op == "not_equal" else ordered & numbers
