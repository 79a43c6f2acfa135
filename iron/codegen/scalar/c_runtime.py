"""The functions of the C run-time library that Peano calls for arithmetic that a core has no instruction for.

They have the names and the meanings that GCC and LLVM give them, and are made of our own scalar operations.
"""

from collections.abc import Callable, Sequence
from functools import partial

from iron.codegen.scalar import integers, routines
from iron.codegen.scalar.arithmetic import ScalarArithmetic
from iron.codegen.scalar.elements import words_of
from iron.codegen.scalar.pairs import Pair
from iron.codegen.scalar.words import Word
from iron.ir.dtypes import F32, INT32, INT64, UINT32, DType


def _operation(op: str, dtype: DType, a: Word, b: Word) -> Sequence[Word]:
    return words_of(ScalarArithmetic(a.writer).apply(op, [a, b], dtype, dtype))


def _conversion(source: DType, target: DType, x: Word) -> Sequence[Word]:
    return words_of(ScalarArithmetic(x.writer).cast(x, source, target))


def _comparison(op: str, if_so: int, otherwise: int, a: Word, b: Word) -> Sequence[Word]:
    """The caller compares the result with 0, in the way that it wanted to compare the floats."""
    return [a.like(otherwise).unless(ScalarArithmetic(a.writer).compare(op, a, b, F32), if_so)]


def _unordered(a: Word, b: Word) -> Sequence[Word]:
    arithmetic = ScalarArithmetic(a.writer)
    return [arithmetic.compare("not_equal", a, a, F32) | arithmetic.compare("not_equal", b, b, F32)]


def _quotient(a: Word, b: Word) -> Sequence[Word]:
    """C rounds towards zero."""
    (size,) = words_of(integers.divide(integers.magnitude(a), integers.magnitude(b), signed=False)[0])
    return [size.unless((a ^ b).less(0), -size)]


def _remainder(a: Word, b: Word) -> Sequence[Word]:
    return [a - _quotient(a, b)[0] * b]


def _long_product(a_low: Word, a_high: Word, b_low: Word, b_high: Word) -> Sequence[Word]:
    return words_of(integers.apply("multiply", [Pair(a_low, a_high), Pair(b_low, b_high)], INT64))


C_RUNTIME: dict[str, Callable[..., Sequence[Word]]] = {
    "__addsf3": partial(_operation, "add", F32),
    "__subsf3": partial(_operation, "subtract", F32),
    "__mulsf3": partial(_operation, "multiply", F32),
    "__divsf3": partial(_operation, "divide", F32),
    "__floatsisf": partial(_conversion, INT32, F32),
    "__floatunsisf": partial(_conversion, UINT32, F32),
    "__fixsfsi": partial(_conversion, F32, INT32),
    "__fixunssfsi": partial(_conversion, F32, UINT32),
    "__eqsf2": partial(_comparison, "equal", 0, 1),
    "__nesf2": partial(_comparison, "equal", 0, 1),
    "__ltsf2": partial(_comparison, "less", -1, 1),
    "__lesf2": partial(_comparison, "less_equal", 0, 1),
    "__gtsf2": partial(_comparison, "greater", 1, -1),
    "__gesf2": partial(_comparison, "greater_equal", 0, -1),
    "__unordsf2": _unordered,
    "__udivsi3": partial(_operation, "floor_divide", UINT32),
    "__umodsi3": partial(_operation, "remainder", UINT32),
    "__divsi3": _quotient,
    "__modsi3": _remainder,
    "__muldi3": _long_product,
}

for _name, _definition in C_RUNTIME.items():
    routines.define(_name, _definition)
