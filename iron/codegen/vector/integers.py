"""NumPy's operations on integers of up to 32 bits, and on booleans, as vector instructions."""

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from iron.codegen.terms import INT16, UINT16, Arithmetic, Term, signed, span_of_type, unsigned
from iron.codegen.vector.builder import Builder, Definition
from iron.ir.arithmetic import COMPARISONS
from iron.ir.dtypes import BOOL, INT32, INT64, UINT32, DType, as_int32, is_float
from iron.ir.program import Mode, Multiply, Op, Operand, OpName, Unsupported, Value
from iron.ir.whole_numbers import divided_up

_DIRECT: dict[str, OpName] = {"bitwise_and": "and", "bitwise_or": "or", "minimum": "minimum", "maximum": "maximum"}
Span = tuple[int, int]


class Mask(NamedTuple):
    """Booleans: one scalar for all lanes, or one for each 16."""

    parts: tuple[Operand, ...]
    inverted: bool = False


def holds(dtype: DType, span: Span) -> bool:
    """Whether a type holds every value of a span."""
    low, high = span_of_type(dtype)
    return low <= span[0] and span[1] <= high


class Integers:
    """NumPy's operations on vectors of integers."""

    def __init__(self, builder: Builder, lanes: int, mode: Mode, arithmetic: Arithmetic) -> None:
        """What is not one instruction is written in terms of `arithmetic`."""
        self.builder, self.lanes, self.mode, self.arithmetic = builder, lanes, mode, arithmetic
        self.spans: dict[Value, Span] = {}
        self.unpacks_nibbles = False
        """If so, bytes are widened another way, since npu2 would have to change a mode between the two."""

    def splat(self, scalar: Operand, dtype: DType) -> Value:
        if dtype.itemsize == 1 and self.lanes < 32:
            raise Unsupported("bytes need 32 lanes")
        return self.builder.splat(scalar, dtype, self.lanes)

    def literal(self, numbers: Sequence[int], dtype: DType) -> Value:
        """Constants for the first lanes. There is no memory for them, so they are put together a bit at a time."""
        least = min(numbers)
        unit = gcd(*(number - least for number in numbers)) or 1
        steps, total = [(number - least) // unit for number in numbers], self.splat(least, dtype)
        for bit in range(max(steps).bit_length()):
            lanes = Mask((as_int32(sum(1 << lane for lane, step in enumerate(steps) if step >> bit & 1)),))
            total = self.select(lanes, self.builder.lanewise("add", total, self.splat(unit << bit, dtype)), total)
        return total

    def span(self, x: Value) -> Span:
        """Inclusive bounds on every lane."""
        if isinstance(bits := self.builder.splatted(x), int):
            return (number := int(np.array(bits).astype(x.dtype))), number
        return self.spans.get(x) or span_of_type(x.dtype)

    def _bounded(self, x: Value, *corners: int) -> Value:
        if holds(x.dtype, span := (min(corners), max(corners))):
            self.spans[x] = span
        return x

    def _term(self, x: Value) -> Term:
        return Term(self.arithmetic, x, x.dtype)

    def apply(self, op: str, args: Sequence[Any], source: DType, result: DType) -> Any:
        if source == BOOL:
            return self._logic(op, args, result)
        a, b = args[0], args[-1]
        if op in COMPARISONS:
            return self._compare(op, a, b)
        if op in _DIRECT:
            value, spans = self.builder.lanewise(_DIRECT[op], a, b), (self.span(a), self.span(b))
            if op in ("minimum", "maximum"):
                return self._bounded(value, *map(min if op == "minimum" else max, *spans))
            limits = [high for low, high in spans if low >= 0 and op == "bitwise_and"]
            return self._bounded(value, 0, min(limits)) if limits else value
        match op:
            case "where":
                return self.select(*args)
            case "cast":
                return self._compare("not_equal", a, self.splat(0, source)) if result == BOOL else self.cast(a, result)
            case "add" | "subtract":
                (low, high), (least, most) = self.span(a), self.span(b)
                corners = (low + least, high + most) if op == "add" else (low - most, high - least)
                return self._bounded(self._add(a, b, op == "subtract"), *corners)
            case "multiply":
                return self._bounded(self._multiply(a, b), *(x * y for x in self.span(a) for y in self.span(b)))
            case "multiply_add" | "multiply_subtract":
                total = None if self.builder.splatted(a) == 0 else a
                return self.product(args[1], b, total, op == "multiply_subtract")
            case "rescale":
                return self.narrow(a, result, self.span(b)[0])
            case "left_shift" | "right_shift":
                return self._shift(op == "left_shift", a, b)
        return self._derive(op, self._term(a), self._term(b)).value

    def _derive(self, op: str, a: Term, b: Term) -> Term:
        match op:
            case "negative":
                return 0 - a
            case "invert":
                return -1 - a
            case "absolute":
                return a.maximum(-a) if a.dtype.kind == "i" else a
            case "bitwise_xor":
                return (a | b) - (a & b)
        quotient = self._divide(a, *self.span(b.value))
        return quotient if op == "floor_divide" else a - quotient * b

    # Booleans.

    def _parts(self, mask: Mask, count: int) -> tuple[Operand, ...]:
        scalar, low, high = self.builder.scalar, mask.parts[0], mask.parts[-1]
        if len(mask.parts) == count:
            return mask.parts
        if count == 2:
            return low, scalar("shift_right", low, 16)
        return (scalar("or", scalar("and", low, 0xFFFF), scalar("shift_left", high, 16)),)

    def _compare(self, op: str, a: Value, b: Value) -> Mask:
        builder = self.builder
        if op in ("equal", "not_equal"):
            difference = a if builder.splatted(b) == 0 else builder.lanewise("subtract", a, b)
            a, b = self.splat(0, unsigned(a.dtype)), builder.view(difference, unsigned(a.dtype))
        elif op in ("greater", "less_equal"):
            a, b = b, a
        pairs = zip(builder.registers(a), builder.registers(b), strict=True)
        inverted = op in ("equal", "less_equal", "greater_equal")
        return Mask(tuple(builder.op("less", INT32, 1, x, y) for x, y in pairs), inverted)

    def select(self, mask: Mask, a: Value, b: Value) -> Value:
        builder, dtype = self.builder, a.dtype
        sides = [builder.registers(builder.view(x, signed(dtype))) for x in ((b, a) if mask.inverted else (a, b))]
        rows = zip(self._parts(mask, len(sides[0])), *sides, strict=True)
        chosen = [builder.op("select", x.dtype, x.lanes, part, x, y) for part, x, y in rows]
        return builder.view(builder.assemble(chosen, a.lanes), dtype)

    def _logic(self, op: str, args: Sequence[Mask], result: DType) -> Any:
        scalar, a, b = self.builder.scalar, args[0], args[-1]
        if op == "cast":
            return self._bounded(self.select(a, self.splat(1, result), self.splat(0, result)), 0, 1)
        if op == "invert":
            return Mask(a.parts, not a.inverted)
        if op in ("bitwise_and", "bitwise_or", "bitwise_xor", "equal", "not_equal"):
            count = min(len(a.parts), len(b.parts))
            pairs = list(zip(self._parts(a, count), self._parts(b, count), strict=True))
            if op not in _DIRECT:
                return Mask(tuple(scalar("xor", x, y) for x, y in pairs), a.inverted ^ b.inverted ^ (op == "equal"))
            name: OpName = "and" if (op == "bitwise_and") != a.inverted else "or"
            flip = -(a.inverted != b.inverted)
            return Mask(tuple(scalar(name, x, scalar("xor", y, flip)) for x, y in pairs), a.inverted)
        x, y = (Term(self.arithmetic, mask, BOOL) for mask in (a, b))
        if op == "where":
            return (x & Term(self.arithmetic, args[1], BOOL) | ~x & y).value
        x, y = (y, x) if op.startswith("greater") else (x, y)
        return (~x | y if op.endswith("equal") else ~x & y).value

    # Changing width.

    def widen(self, x: Value, shift: Operand = 0) -> Value:
        """To int32, or from 32 bits to int64."""
        builder, (dtype, lanes) = self.builder, (INT32, 32) if x.dtype.itemsize < 4 else (INT64, 16)
        return builder.join(*(builder.op("widen", dtype, part.lanes, part, shift) for part in builder.pieces(x, lanes)))

    def narrow(self, x: Value, dtype: DType, shift: Operand = 0) -> Value:
        parts = self.builder.pieces(x, 16 if x.dtype == INT64 else 32)
        if dtype.itemsize == 1 and x.lanes < 32:
            raise Unsupported("bytes need 32 lanes")
        return self.builder.join(*(self.builder.op("narrow", dtype, part.lanes, part, shift) for part in parts))

    def _definition(self, x: Value) -> Definition | None:
        """None for the bits of a float, whose widening and products are not those of integers."""
        step = self.builder.definition(x)
        return None if step and is_float(step.result.dtype) else step

    def _widened(self, x: Value) -> Value | None:
        step = self._definition(x)
        unshifted = isinstance(step, Op) and step.name == "widen" and step.args[1] == 0
        return self.builder.made_by(step.result, "widen")[0] if step and unshifted else None

    def half(self, x: Value, upper: bool) -> Value:
        """The lower or upper bits of each lane, unsigned."""
        dtype = np.dtype(f"u{x.dtype.itemsize // 2}")
        if isinstance(scalar := self.builder.splatted(x), int | Value):
            return self.splat(self.builder.scalar("shift_right", scalar, 8 * dtype.itemsize * upper), dtype)
        if dtype.itemsize == 1 and x.lanes < 32:
            raise Unsupported("bytes need 32 lanes")
        return self.builder.unzip(self.builder.view(x, dtype), int(upper))

    def cast(self, x: Value, dtype: DType) -> Value:
        builder, span = self.builder, self.span(x)
        if dtype.itemsize == x.dtype.itemsize:
            value = builder.view(x, dtype)
        elif (source := self._widened(x)) and (x.dtype.kind == "i" or dtype.itemsize < x.dtype.itemsize):
            value = self.cast(source, dtype)
        elif dtype.itemsize == 2 > x.dtype.itemsize and self.unpacks_nibbles:
            value = builder.view(self.narrow(self.widen(x), np.dtype(f"{x.dtype.kind}2")), dtype)
        elif dtype.itemsize > x.dtype.itemsize:
            wide = self.widen(x) if dtype.itemsize == 4 else builder.op("widen", INT16, x.lanes, x, 0)
            value = builder.view(wide, dtype)
        elif isinstance(builder.definition(x), Multiply) and (holds(dtype, span) or not self.mode.saturates):
            value = self.narrow(builder.view(x, INT32), dtype)
        else:
            value = self.cast(self.half(x, upper=False), dtype)
        return self._bounded(value, *span)

    # Sums and products.

    def product(self, a: Value, b: Value, acc: Value | None = None, subtracts: bool = False) -> Value:
        """Of 8- or 16-bit factors, in int32."""
        if self.lanes < 32:
            raise Unsupported("integer products need 32 lanes")
        a, b = (self.cast(x, INT16) if x.dtype.itemsize == 1 else x for x in (a, b))
        return self.builder.multiply((INT32, 32), a, b, acc and self.builder.view(acc, INT32), None, subtracts)

    def _add(self, a: Value, b: Value, subtracts: bool) -> Value:
        """A product or a widened value is in an accumulator already, so the multiplier adds it."""
        builder = self.builder
        orders = [(a, b)] if subtracts else [(a, b), (b, a)]
        for total, term in orders if a.nbytes == 128 else ():
            step, source = self._definition(term), self._widened(term)
            if isinstance(step, Multiply) and not (step.acc or step.shape):
                return builder.view(self.product(step.a, step.b, total, subtracts), a.dtype)
            if source:
                return builder.view(self.product(source, self.splat(1, INT16), total, subtracts), a.dtype)
        return builder.lanewise("subtract" if subtracts else "add", a, b)

    def _digits(self, x: Value) -> tuple[Value, Value | None]:
        """x as low + 65536 * high."""
        if x.dtype.itemsize < 4:
            return x, None
        for dtype in (INT16, UINT16):
            if holds(dtype, self.span(x)):
                return self.cast(x, dtype), None
        return self.half(x, upper=False), self.half(x, upper=True)

    def _multiply(self, a: Value, b: Value) -> Value:
        (a_low, a_high), (b_low, b_high) = self._digits(a), self._digits(b)
        cross = None
        for high, low in ((a_high, b_low), (b_high, a_low)):
            cross = self.product(high, low, cross) if high else cross
        return self.cast(self.product(a_low, b_low, cross and self.widen(self.cast(cross, INT16), 16)), a.dtype)

    def _divide(self, x: Term, divisor: int, most: int) -> Term:
        if divisor != most or divisor < 1:
            raise Unsupported("an integer divisor must be a positive constant")
        if divisor.bit_count() == 1:
            return x >> divisor.bit_length() - 1
        low, high = self.span(x.value)
        if low < 0:
            # -1 - x mirrors the negative numbers so that their quotients round the right way.
            mirrored = self._bounded(x.maximum(~x).value, 0, max(high, -1 - low))
            quotient = self._divide(self._term(mirrored), divisor, divisor)
            return quotient.unless(x < 0, ~quotient)
        if high >= 1 << 16:
            raise Unsupported("a dividend must fit 16 bits, unless the divisor is a power of two")
        # Granlund and Montgomery's reciprocal has 17 bits, of which the first is added separately.
        shift, wide = (divisor - 1).bit_length(), x.astype(UINT32)
        estimate = self.half((wide * (divided_up(1 << 16 + shift, divisor) - (1 << 16))).value, upper=True)
        return (wide + self._term(estimate).astype(UINT32) >> shift).astype(x.dtype)

    # Shifts.

    def _shift(self, left: bool, x: Value, counts: Value) -> Value:
        """NumPy shifts everything out when the count is negative or too large."""
        bits, amount = 8 * x.dtype.itemsize, self._term(counts).unsigned
        low, high = self.span(amount.value)
        clamped = amount.minimum(bits - 1)
        if low == high:
            result = self._term(self._shift_all(left, x, min(low, bits - 1)))
        elif self.builder.splatted(counts) is not None:
            count = self.builder.op("first", INT32, 1, self.builder.registers(clamped.value)[0])
            result = self._term(self._shift_all(left, x, count))
        else:
            result = self._term(x)
            for step in (1 << n for n in range(bits.bit_length() - 1)):
                result = result.unless((clamped & step) > 0, self._term(self._shift_all(left, result.value, step)))
        empties = high >= bits and (left or x.dtype.kind == "u")
        value: Value = (result.unless(amount >= bits, 0) if empties else result).value
        return value

    def _shift_all(self, left: bool, x: Value, count: Operand) -> Value:
        """The bits that fall off are cleared first wherever the mode would let them matter."""
        builder, scalar, dtype, span = self.builder, self.builder.scalar, x.dtype, self.span(x)
        if count == 0:
            return x
        if left and self.mode.saturates:
            kept = scalar("add", scalar("shift_left", 2, scalar("subtract", 8 * dtype.itemsize - 1, count)), -1)
            x = builder.view(builder.lanewise("and", x, self.splat(kept, dtype)), unsigned(dtype))
        elif left:
            x = builder.view(x, signed(dtype))
        elif self.mode.rounding != "floor":
            x = builder.lanewise("and", x, self.splat(scalar("shift_left", -1, count), dtype))
        shifts = (count, 0) if left else (0, count)
        result = builder.view(self.narrow(self.widen(x, shifts[0]), x.dtype, shifts[1]), dtype)
        if not isinstance(count, int):
            return result
        return self._bounded(result, *(bound << count if left else bound >> count for bound in span))

    def shift_round_saturate(self, x: Value, count: int, dtype: DType) -> Value:
        """One instruction, in the function's own mode."""
        in_accumulator = x.dtype == INT32 and dtype.itemsize < 4
        wide = x if in_accumulator else self.widen(x)
        return self.narrow(wide, dtype, count)
