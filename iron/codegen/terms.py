"""Operators over any back end's values, so that an algorithm is written once for scalars and for vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from iron.ir.arithmetic import COMPARISONS
from iron.ir.dtypes import BF16, BOOL, F32, DType, bits_of, is_integer

INT16, UINT16, UINT8 = np.dtype(np.int16), np.dtype(np.uint16), np.dtype(np.uint8)


class Arithmetic(Protocol):
    """What writes the instructions behind a `Term`: there is one for scalars, and one for vectors."""

    def constant(self, bits: int, dtype: DType) -> Any: ...

    def apply(self, op: str, args: Sequence[Any], source: DType, result: DType) -> Any:
        """An operation of `iron.ir.arithmetic`; or one of three that only vectors have.

        `multiply_add` and `multiply_subtract` take a float32 and two bfloat16, or an int32 and two 16-bit integers.
        `rescale` shifts an int32 right by a constant, rounds it to the nearest, and keeps 16 bits.
        `source` is the type of the last operand.
        """


def signed(dtype: DType) -> DType:
    """The signed integer type of the same size."""
    return np.dtype(f"i{dtype.itemsize}")


def unsigned(dtype: DType) -> DType:
    """The unsigned integer type of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


class Span(NamedTuple):
    """Inclusive bounds."""

    low: int
    high: int

    def holds(self, other: Span) -> bool:
        return self.low <= other.low and other.high <= self.high

    def union(self, other: Span) -> Span:
        return Span(min(self.low, other.low), max(self.high, other.high))


def span_of_type(dtype: DType) -> Span:
    """The least and the greatest value of an integer type or of bool."""
    return Span(0, 1) if dtype == BOOL else Span(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class FloatFormat(NamedTuple):
    """The fields of a float type, as masks on its bits."""

    width: int
    """Of the fraction."""
    fraction: int
    one: int
    infinity: int
    """Also the mask of the exponent."""
    nan: int
    magnitude: int
    sign: int


FORMATS = {
    dtype: FloatFormat(n, (1 << n) - 1, 127 << n, 255 << n, 511 << n - 1, (256 << n) - 1, 256 << n)
    for dtype, n in ((F32, 23), (BF16, 7))
}


def _operator(op: str) -> Callable[[Term, Term | float], Term]:
    return lambda a, b: a.apply(op, b)


class Term:
    """A number that meets a term takes its type. Integer constants wrap."""

    def __init__(self, arithmetic: Arithmetic, value: Any, dtype: DType) -> None:
        self.arithmetic, self.value, self.dtype = arithmetic, value, dtype

    def like(self, number: Term | float, dtype: DType | None = None) -> Term:
        if isinstance(number, Term):
            return number
        dtype = self.dtype if dtype is None else dtype
        bits = int(number) % (1 << 8 * dtype.itemsize) if is_integer(dtype) else bits_of(number, dtype)
        return Term(self.arithmetic, self.arithmetic.constant(bits, dtype), dtype)

    def apply(self, op: str, *others: Term | float, dtype: DType | None = None) -> Term:
        args = [self, *map(self.like, others)]
        result = self.dtype if dtype is None else dtype
        if op in COMPARISONS:
            result = BOOL
        return Term(self.arithmetic, self.arithmetic.apply(op, [a.value for a in args], args[-1].dtype, result), result)

    def astype(self, dtype: DType) -> Term:
        return self if dtype == self.dtype else self.apply("cast", dtype=dtype)

    def view(self, dtype: DType) -> Term:
        return self if dtype == self.dtype else self.apply("bitcast", dtype=dtype)

    @property
    def bits(self) -> Term:
        return self.view(signed(self.dtype))

    @property
    def unsigned(self) -> Term:
        return self.view(unsigned(self.dtype))

    def unless(self, condition: Term, other: Term | float) -> Term:
        return condition.apply("where", self.like(other), self, dtype=self.dtype)

    def plus_product(self, a: Term, b: Term) -> Term:
        return self.apply("multiply_add", a, b)

    def less_product(self, a: Term, b: Term) -> Term:
        return self.apply("multiply_subtract", a, b)

    def __neg__(self) -> Term:
        return self.apply("negative")

    def __invert__(self) -> Term:
        return self.apply("invert")

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    __add__, __sub__, __mul__ = _operator("add"), _operator("subtract"), _operator("multiply")
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    equals, minimum, maximum = _operator("equal"), _operator("minimum"), _operator("maximum")
