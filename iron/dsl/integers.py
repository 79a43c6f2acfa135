"""Arithmetic on traced integers with the meaning of Python's int, which never wraps.

What can be an `Affine` stays one, so that the checker follows it and a runtime sequence can use it. The rest is
computed by the core, in a type that its bounds show to be wide enough.
"""

import numpy as np

from iron.dsl.arguments import refuse
from iron.dsl.core_tracer import CoreTracer
from iron.dsl.traced import Integer, innermost
from iron.dsl.tracer import active, current
from iron.dsl.values import table
from iron.ir import limits
from iron.ir.affine import Affine
from iron.ir.arithmetic import OPERATIONS
from iron.ir.dtypes import INT32, INT64, DType, bits_of, limits_of
from iron.ir.intervals import Interval, result_interval, within
from iron.ir.kernel import Apply, Const, Expr, IndexValue, Load, Ref

_MAGNITUDE_BITS = 63
_NARROW = "narrow the loop or the bounds, or guard it with iron.when()"


def symbolic(op: str, a: Affine, b: Affine) -> Affine | None:
    """The exact result of an operation as an `Affine`, where it can be one."""
    if a.size + b.size >= limits.INDEX_TERMS:
        return None
    match op:
        case "add":
            return a + b
        case "subtract":
            return a - b
        case "multiply":
            return a * b
        case "minimum":
            return a.apply("min", b)
        case "maximum":
            return a.apply("max", b)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor" if not a.terms:
            return _with_constant(op, b, a.const)
        case _:
            return None if b.terms else _with_constant(op, a, b.const)


def _with_constant(op: str, a: Affine, number: int) -> Affine | None:
    match op:
        case "floor_divide" if number:
            return a // number if number > 0 else (a * -1) // -number
        case "remainder" if number:
            return a % number if number > 0 else (a * -1) % -number * -1
        case "left_shift" if 0 <= number <= _MAGNITUDE_BITS:
            return a * (1 << number)
        case "right_shift" if 0 <= number < _MAGNITUDE_BITS:
            return a // (1 << number)
        case "bitwise_and":
            return _masked(a, number)
        case "bitwise_or" if shared := _masked(a, number):
            return a + number - shared
        case "bitwise_xor" if shared := _masked(a, number):
            return a + number - shared * 2
        case _:
            return None


def _masked(a: Affine, mask: int) -> Affine | None:
    """`a & mask`, if the ones of the mask, or its zeros, stand side by side."""
    if mask < 0:
        cleared = _masked(a, ~mask)
        return cleared and a - cleared
    if mask == 0:
        return Affine()
    lowest = mask & -mask
    values = mask // lowest + 1
    return a // lowest % values * lowest if values.bit_count() == 1 else None


def combine(op: str, a: Integer, b: Integer) -> Integer:
    """An operation of `iron.ir.arithmetic` on two integers."""
    if (affine := symbolic(op, a.affine, b.affine)) is not None:
        return Integer(affine, innermost(a.block, b.block))
    if not b.affine.terms and b.affine.const == 0 and op in ("floor_divide", "remainder"):
        raise refuse("this divides by zero")
    tracer = _core_for(f"`{OPERATIONS[op].symbol or op}`")
    left, right = tracer.bounds(a.affine), tracer.bounds(b.affine)
    if op in ("floor_divide", "remainder") and right[0] <= 0 <= right[1]:
        is_nonzero = absolute(b).affine.apply("min", Affine(1))
        tracer.require_within(is_nonzero, 1, 1, "cannot be a divisor", _NARROW)
    if op in ("left_shift", "right_shift"):
        room = _MAGNITUDE_BITS - max(abs(end).bit_length() for end in left)
        most = max(room if op == "left_shift" else right[1], 0)
        tracer.require_within(b.affine, 0, most, f"is not a shift of 0 to {most} places", _NARROW)
        right = min(max(right[0], 0), most), max(min(right[1], most), 0)
    result = result_interval(op, left, right)
    assert result is not None
    dtype = type_for(left, right, result)
    scalar = tracer.let(Apply(op, (expr_in(a, dtype), expr_in(b, dtype)), dtype), result)
    return Integer(Affine.of(scalar.name), tracer.block)


def absolute(a: Integer) -> Integer:
    """`abs(a)`."""
    low, high = active("abs()").bounds(a.affine)
    if low >= 0:
        return a
    negated = Integer(a.affine * -1, a.block)
    if high <= 0:
        return negated
    # The second maximum changes no value, but lets the bounds show that none is negative.
    return combine("maximum", combine("maximum", a, negated), Integer(Affine()))


def power(base: Integer, exponent: Integer) -> Integer:
    """`base ** exponent`, of which one must be a constant. The exponent cannot be negative."""
    if not exponent.affine.terms:
        if exponent.affine.const < 0:
            raise refuse("a negative power of an integer is a float", "write 1 / i**n")
        result = Integer(Affine(1))
        for bit in f"{exponent.affine.const:b}":
            result = combine("multiply", result, result)
            result = combine("multiply", result, base) if bit == "1" else result
        return result
    if base.affine.terms:
        raise refuse("either the base or the exponent of `**` must be known while the design is built")
    number = base.affine.const
    if number in (1, -1):
        return Integer(exponent.affine % 2 * (number - 1) + 1, exponent.block)
    if number > 0 and number.bit_count() == 1:
        places = Integer(exponent.affine * (number.bit_length() - 1), exponent.block)
        return combine("left_shift", Integer(Affine(1)), places)
    return _power_from_table(number, exponent)


def _power_from_table(base: int, exponent: Integer) -> Integer:
    tracer = _core_for("`**`")
    wanted = range(min(max(tracer.bounds(exponent.affine)[1], 0), _MAGNITUDE_BITS) + 1)
    powers = [base**n for n in wanted if (base**n).bit_length() <= _MAGNITUDE_BITS]
    fault = f"is not an exponent of 0 to {len(powers) - 1}"
    tracer.require_within(exponent.affine, 0, len(powers) - 1, fault, _NARROW)
    bounds = min(powers), max(powers)
    values = table(np.array(powers, type_for(bounds)))
    scalar = tracer.let(Load(Ref(values.buffer, exponent.affine, (), ()), values.dtype), bounds)
    return Integer(Affine.of(scalar.name), tracer.block)


def _core_for(operator: str) -> CoreTracer:
    tracer = current()
    if not isinstance(tracer, CoreTracer):
        raise refuse(
            f"only a core can work out this {operator} of traced integers",
            f"outside one they have + - *, and // % << >> by a constant, in up to {limits.INDEX_TERMS} terms; "
            "for anything else loop with Python's range()",
        )
    return tracer


def type_for(*intervals: Interval) -> DType:
    """The narrower of int32 and int64 that holds all these values."""
    for dtype in (INT32, INT64):
        if all(within(interval, limits_of(dtype)) for interval in intervals):
            return dtype
    raise refuse(
        "this integer may not fit 64 bits, the most that a core computes with",
        "take a remainder sooner, or, to wrap as NumPy does, compute with a scalar such as i.astype(np.uint32)",
    )


def expr_in(a: Integer, dtype: DType) -> Expr:
    """The expression for an integer, as an int32 or an int64 that is known to hold it."""
    if not a.affine.terms:
        return Const(bits_of(a.affine.const, dtype), dtype)
    active("an index").require_exact(a.affine)
    return IndexValue(a.affine, dtype)
