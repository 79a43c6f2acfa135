"""NumPy's operations on floats, from a float32 adder, a bfloat16 multiplier and integer instructions."""

from collections.abc import Sequence
from typing import Any

from iron.codegen import float_bits
from iron.codegen.float_bits import WHOLE, WHOLE_BITS, magnitude
from iron.codegen.terms import FORMATS, UINT16, Term
from iron.codegen.vector.integers import Integers
from iron.ir.dtypes import BF16, BOOL, F32, INT32, UINT32, DType, is_float
from iron.ir.program import Operand, OpName, Value

_HALFWAY = 1 << 22


class Floats:
    """NumPy's operations on vectors of floats."""

    def __init__(self, integers: Integers, float_lanes: int) -> None:
        self.integers, self.builder, self.float_lanes = integers, integers.builder, float_lanes
        self._short: dict[Value, Value] = {}
        """The bfloat16 that a float32 was made from."""

    def _term(self, x: Value) -> Term:
        return Term(self.integers.arithmetic, x, x.dtype)

    def _each(self, name: OpName, dtype: DType, x: Value, y: Operand) -> Value:
        builder, pieces = self.builder, self.builder.pieces(x, self.float_lanes)
        others: Sequence[Operand] = [y] * len(pieces) if isinstance(y, int) else builder.pieces(y, self.float_lanes)
        return builder.join(*(builder.op(name, dtype, a.lanes, a, b) for a, b in zip(pieces, others, strict=True)))

    def as_bfloat16(self, x: Value) -> Value | None:
        """The same numbers, if bfloat16 is known to hold them."""
        if x.dtype == F32 and isinstance(bits := self.builder.splatted(x), int) and not bits & 0xFFFF:
            return self.integers.splat(bits >> 16, BF16)
        return x if x.dtype == BF16 else self._short.get(x)

    def power_of_two(self, x: Value) -> int | None:
        """n, if every lane is the constant 2**n and its reciprocal is a normal number too."""
        bits, form = self.builder.splatted(x), FORMATS[x.dtype]
        fits = isinstance(bits, int) and 0 < bits < 2 * form.one and not bits & form.fraction
        return bits - form.one >> form.width if fits and isinstance(bits, int) else None

    def is_short_product(self, a: Value, b: Value) -> bool:
        """Whether it needs no product of whole significands."""
        is_scaling = any(self.power_of_two(factor) is not None for factor in (a, b))
        return is_scaling or all(map(self.as_bfloat16, (a, b)))

    def multiply_add(self, acc: Value | None, a: Value, b: Value, subtracts: bool = False) -> Value:
        builder = self.builder
        lefts, rights = builder.pieces(a, self.float_lanes), builder.pieces(b, self.float_lanes)
        totals = builder.pieces(acc, self.float_lanes) if acc and builder.splatted(acc) != 0 else [None] * len(lefts)
        rows = zip(lefts, rights, totals, strict=True)
        return builder.join(*(builder.multiply((F32, x.lanes), x, y, total, None, subtracts) for x, y, total in rows))

    def apply(self, op: str, args: Sequence[Any], source: DType, result: DType) -> Any:
        if op == "where":
            return self.integers.select(*args)
        if op in ("multiply_add", "multiply_subtract"):
            return self.multiply_add(args[0], args[1], args[2], op == "multiply_subtract")
        if op == "cast" and is_float(source) and is_float(result):
            return self._convert(args[0], result)
        a, b = (Term(self.integers.arithmetic, x, source) for x in (args[0], args[-1]))
        if op in ("add", "subtract"):
            name: OpName = "add" if op == "add" else "subtract"
            return self._convert(self._each(name, F32, a.astype(F32).value, b.astype(F32).value), result)
        return self._derive(op, a, b, result).value

    def _convert(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if dtype == BF16:
            return self._short.get(x) or self._each("narrow", BF16, x, 0)
        self._short[wide := self._each("widen", F32, x, 0)] = x
        return wide

    def _derive(self, op: str, a: Term, b: Term, result: DType) -> Term:
        if op == "cast":
            return self._to_integer(a, result) if is_float(a.dtype) else self._from_integer(a).astype(result)
        if op == "multiply":
            x, y = self.as_bfloat16(a.value), self.as_bfloat16(b.value)
            if x and y:
                return self._term(self.multiply_add(None, x, y)).astype(result)
            for other, factor in ((a, b), (b, a)):
                if (power := self.power_of_two(factor.value)) is not None:
                    return _scale(other, power)
            return self._multiply(a, b)
        if op == "maximum" and any(self.integers.span(x.bits.value)[0] >= 0 for x in (a, b)):
            return float_bits.maximum(a, b, both_negative=False)
        return float_bits.apply(op, a, b)

    def _from_integer(self, x: Term) -> Term:
        if x.dtype == BOOL:
            return x.like(0, F32).unless(x, 1)
        low, high = self.integers.span(x.value)
        if x.dtype.itemsize == 1:
            # The multiplier adds the constant where the widened bytes already are.
            factors = (x.like(factor, UINT16) for factor in (WHOLE_BITS + _HALFWAY >> 15, 1 << 15))
            return x.astype(INT32).apply("multiply_add", *factors).view(F32) - (WHOLE + _HALFWAY)
        if low >= -_HALFWAY and high < _HALFWAY:
            return (x.astype(INT32) + (WHOLE_BITS + _HALFWAY)).view(F32) - (WHOLE + _HALFWAY)
        # Both halves are exact and of one sign, so their sum is rounded once.
        size = x.apply("absolute").value
        lower = self._pair(self.integers.half(size, upper=False), WHOLE_BITS >> 16).view(F32) - WHOLE
        upper = self._pair(self.integers.half(size, upper=True), 0x5300).view(F32) - WHOLE * 65536
        total = upper + lower
        return (total.bits | x & -(1 << 31)).view(F32) if x.dtype == INT32 else total

    def _pair(self, low: Value | int, high: Value | int) -> Term:
        """32-bit lanes from their halves."""
        halves = (self.integers.splat(x, UINT16) if isinstance(x, int) else x for x in (low, high))
        return self._term(self.builder.view(self.builder.zip(*halves), INT32))

    def _to_integer(self, x: Term, dtype: DType) -> Term:
        """Towards zero. As in C, a number that the type cannot hold gives anything."""
        if dtype == BOOL:
            return magnitude(x) > 0
        x = x.astype(F32)
        size = magnitude(x)
        rest, upper = size, None
        if dtype.itemsize == 4:
            # From 2 ** 16 up, whole multiples of it; each step is exact.
            scaled = (size.maximum(0x4700_0000) - (16 << 23)).view(F32)
            upper = _floor(scaled)
            taken = ((upper + WHOLE_BITS + (16 << 23)).view(F32) - WHOLE * 65536).bits
            rest = (size.view(F32) - taken.view(F32)).bits
        whole = _floor(rest.view(F32))
        whole = whole if upper is None else whole + (upper << 16)
        return whole.unless(x.bits < 0, -whole).astype(dtype)

    def _multiply(self, a: Term, b: Term) -> Term:
        """Correctly rounded, from the 48-bit integer product of the significands."""
        integers, form = self.integers, FORMATS[BF16]
        (a_low, a_high), (b_low, b_high) = (
            [self._term(integers.half(x.value, upper)) for upper in (False, True)] for x in (a.bits, b.bits)
        )
        a_top, b_top = (x & form.fraction | 1 << form.width for x in (a_high, b_high))
        least = integers.product(a_low.value, b_low.value)
        total = self._pair(integers.half(least, upper=True), (a_top * b_top).value).value
        total = integers.product(a_low.value, b_top.value, integers.product(a_top.value, b_low.value, total))
        leading = self._term(total) | (self._term(least) & 0xFFFF).minimum(1)
        carries = leading < 0
        normal = self._term(self.builder.lanewise("add", leading.value, leading.value)).unless(carries, leading)
        significand = self._term(integers.shift_round_saturate(normal.unsigned.value, 8, UINT32))

        first, second = a_high & form.infinity, b_high & form.infinity
        exponent = (first + second).unless(carries, first + second + (1 << form.width))
        has_zero, has_infinity = first.minimum(second) < 1, first.maximum(second) >= form.infinity
        a_size, b_size = (high & form.magnitude | low.minimum(1) for low, high in ((a_low, a_high), (b_low, b_high)))
        is_nan = has_zero & has_infinity | (a_size.maximum(b_size) > form.infinity)
        # The significand's leading bit adds one to the exponent.
        bias = form.one + (1 << form.width)
        is_zero, is_infinite = has_zero | (exponent < bias), has_infinity | (exponent >= form.one + form.infinity)
        high = (exponent - bias).unless(is_zero, 0).unless(is_infinite, form.infinity).unless(is_nan, form.nan)
        signs = (a_high & form.sign) + (b_high & form.sign)
        return (significand.unless(is_zero | is_infinite, 0).bits + self._pair(0, (high | signs).value)).view(F32)


def _scale(x: Term, power: int) -> Term:
    """float32 times 2**power."""
    form, size, step = FORMATS[F32], magnitude(x), power << FORMATS[F32].width
    scaled = size + step if power < 0 else size.minimum(form.infinity - step) + step
    scaled = scaled.unless(size <= form.fraction - min(step, 0), 0).unless(size >= form.infinity, size)
    return (scaled | x.bits & form.sign).view(F32)


def _floor(size: Term) -> Term:
    """Of a float from 0 to 2 ** 23, as int32."""
    shifted = size + WHOLE
    nearest = shifted.bits - WHOLE_BITS
    return nearest.unless((shifted - WHOLE).bits > size.bits, nearest - 1)
