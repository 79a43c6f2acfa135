"""int64, which sums and requantising produce, as pairs of 32-bit vectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from iron.codegen.terms import Term, span_of_type
from iron.codegen.vector.integers import Integers
from iron.ir.arithmetic import COMPARISONS
from iron.ir.dtypes import BOOL, INT32, UINT32, DType, is_float
from iron.ir.program import Unsupported, Value


class Long(NamedTuple):
    """A vector of int64, as one of its low words and one of its high words."""

    low: Value
    """uint32."""
    high: Value
    """int32."""


Pair = tuple[Term, Term]


def apply(integers: Integers, op: str, args: Sequence[Any], source: DType, result: DType) -> Any:
    """An operation that takes or gives int64, in terms of operations on words."""

    def terms(x: Long) -> Pair:
        return Term(integers.arithmetic, x.low, UINT32), Term(integers.arithmetic, x.high, INT32)

    if is_float(source) or is_float(result):
        raise Unsupported("int64 converts to and from floats one element at a time")
    outcome: Pair | Term
    if op == "where":
        outcome = _choose(Term(integers.arithmetic, args[0], BOOL), terms(args[1]), terms(args[2]))
    elif op == "cast" and source != result and source.itemsize < 8:
        x = Term(integers.arithmetic, args[0], source)
        wide = x.astype(INT32)
        outcome = wide.unsigned, wide.like(0).unless(wide < 0, -1) if span_of_type(source)[0] else wide.like(0)
    elif op in ("left_shift", "right_shift"):
        outcome = _shift(integers, op == "left_shift", terms(args[0]), terms(args[1]))
    else:
        outcome = _compute(op, terms(args[0]), terms(args[-1]), result)
    return outcome.value if isinstance(outcome, Term) else Long(outcome[0].value, outcome[1].value)


def _choose(condition: Term, a: Pair, b: Pair) -> Pair:
    return b[0].unless(condition, a[0]), b[1].unless(condition, a[1])


def _less(a: Pair, b: Pair) -> Term:
    return (a[1] < b[1]) | (a[1] <= b[1]) & (a[0] < b[0])


def _subtract(a: Pair, b: Pair) -> Pair:
    high = a[1] - b[1]
    return a[0] - b[0], high.unless(a[0] < b[0], high - 1)


def _compute(op: str, a: Pair, b: Pair, result: DType) -> Pair | Term:
    zero = a[0].like(0), a[1].like(0)
    if op in ("equal", "not_equal"):
        return (a[0] - b[0] | (a[1] - b[1]).unsigned).apply(op, 0)
    if op in COMPARISONS:
        less = _less(a, b) if op in ("less", "greater_equal") else _less(b, a)
        return ~less if op.endswith("equal") else less
    match op:
        case "cast":
            return (a[0] | a[1].unsigned) > 0 if result == BOOL else a[0].astype(result)
        case "add":
            low, high = a[0] + b[0], a[1] + b[1]
            return low, high.unless(low < b[0], high + 1)
        case "subtract":
            return _subtract(a, b)
        case "negative":
            return _subtract(zero, a)
        case "absolute":
            return _choose(a[1] < 0, _subtract(zero, a), a)
        case "minimum" | "maximum":
            return _choose(_less(a, b), *((a, b) if op == "minimum" else (b, a)))
        case "invert":
            return ~a[0], ~a[1]
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            return a[0].apply(op, b[0]), a[1].apply(op, b[1])
        case "multiply":
            return a[0] * b[0], _upper_product(a[0], b[0]).bits + a[0].bits * b[1] + a[1] * b[0].bits
    raise Unsupported("int64 divides one element at a time")


def _upper_product(a: Term, b: Term) -> Term:
    a_low, a_high, b_low, b_high = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    first = a_high * b_low + (a_low * b_low >> 16)
    second = a_low * b_high + (first & 0xFFFF)
    return a_high * b_high + (first >> 16) + (second >> 16)


def _shift(integers: Integers, left: bool, x: Pair, counts: Pair) -> Pair:
    """A 32-bit shift by a negative or large count empties its lane, which leaves only the right terms."""
    low, high = x
    n = counts[0].minimum(64).unless(counts[1].unsigned > 0, 64)
    if integers.builder.splatted(counts[0].value) is None:
        raise Unsupported("int64 shifts by one count for all elements")

    def by(count: Term) -> Term:
        scalar = integers.builder.splatted(count.value)
        first = integers.builder.op("first", INT32, 1, integers.builder.registers(count.value)[0])
        return Term(integers.arithmetic, integers.splat(first if scalar is None else scalar, UINT32), UINT32)

    near, back, far = by(n), by(32 - n), by(n - 32)
    if left:
        return low << near, (high.unsigned << near | low >> back).unless(n >= 32, low << far).bits
    return (low >> near | high.unsigned << back).unless(n >= 32, (high >> far.bits).unsigned), high >> near.bits
