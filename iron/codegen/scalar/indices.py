"""Index expressions as scalar code.

An index means exact integer arithmetic, as in Python. Sums and products may wrap on the way, since their low bits
come out right all the same. Quotients, remainders, minima and maxima need exact operands, which are computed in 32
bits where their bounds prove that enough, and else in 64. The checker has refused an index that needs more.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from iron.codegen.scalar import integers
from iron.codegen.scalar.arithmetic import Element, ScalarArithmetic
from iron.codegen.scalar.pairs import Pair
from iron.codegen.scalar.words import ANY_WORD, Word, WordWriter
from iron.codegen.terms import Span, span_of_type
from iron.ir.affine import Affine, Nonlinear
from iron.ir.dtypes import INT32, INT64, UINT32, DType


class Variable(NamedTuple):
    """A loop counter, a parameter or another scalar of a kernel."""

    element: Element
    dtype: DType
    proved: tuple[int, int] | None = None
    """Bounds that the tracer has found."""

    @property
    def bounds(self) -> Span:
        span = Span(*self.proved) if self.proved else span_of_type(self.dtype)
        if isinstance(self.element, Word) and span_of_type(self.dtype).holds(self.element.span):
            return Span(max(span.low, self.element.span.low), min(span.high, self.element.span.high))
        return span


class IndexWriter:
    """Computes indices exactly, in one word where their bounds allow it and otherwise in more."""

    def __init__(self, writer: WordWriter, variables: Mapping[str, Variable]) -> None:
        """`variables` has those that are in scope at the moment."""
        self.writer, self.variables = writer, variables

    def bounds(self, index: Affine) -> Span:
        return _bounds(index, tuple((name, self.variables[name].bounds) for name in sorted(index.variables())))

    def is_within(self, index: Affine, allowed: Span) -> Word:
        """1 or 0. Only the ends that the index might pass are compared."""
        span = self.bounds(index)
        if allowed.high < max(span.low, allowed.low) or span.high < allowed.low:
            return self.writer.word(0)
        value, dtype = self.exact(index)
        if allowed.low == 0 and allowed.high < ANY_WORD.high:
            return value.below(allowed.high + 1)
        arithmetic, inside = ScalarArithmetic(self.writer), self.writer.word(1)
        for op, end, may_pass in (
            ("greater_equal", allowed.low, span.low < allowed.low),
            ("less_equal", allowed.high, span.high > allowed.high),
        ):
            if may_pass:
                inside &= arithmetic.compare(op, value, value.like(end), dtype)
        return inside

    def exact(self, index: Affine) -> tuple[Element, DType]:
        """The value, in the narrowest of int32, uint32 and int64 that surely holds it."""
        span = self.bounds(index)
        if ANY_WORD.holds(span):
            return self.low_word(index).within(span), INT32
        if span_of_type(UINT32).holds(span):
            return self.low_word(index), UINT32
        return self.pair(index), INT64

    def low_word(self, index: Affine) -> Word:
        """The low 32 bits of the value."""
        total = self.writer.word(0)
        for term, coefficient in index.terms:
            total += self.low_word_of_term(term) * coefficient
        return total + index.const

    def low_word_of_term(self, term: str | Nonlinear) -> Word:
        if isinstance(term, Nonlinear) and term.op == "mul":
            return self.low_word(term.left) * self.low_word(term.right)
        return integers.low_word(self._exact_term(term)[0])

    def pair(self, index: Affine) -> Pair:
        total = Pair.of(self.writer.word(0), signed=False).like(index.const)
        for term, coefficient in index.terms:
            if isinstance(term, Nonlinear) and term.op == "mul":
                value = self.pair(term.left) * self.pair(term.right)
            else:
                value = _widened(*self._exact_term(term))
            total += value * coefficient
        return total

    def _exact_term(self, term: str | Nonlinear) -> tuple[Element, DType]:
        if isinstance(term, str):
            element, dtype, _ = variable = self.variables[term]
            if ANY_WORD.holds(variable.bounds):
                return integers.low_word(element).within(variable.bounds), INT32
            return element, dtype
        operands = [self.exact(term.left), self.exact(term.right)]
        span = self.bounds(term.left).union(self.bounds(term.right))
        dtype = next((narrow for narrow in (INT32, UINT32) if span_of_type(narrow).holds(span)), INT64)
        op = _OPERATIONS[term.op]
        if dtype == INT64:
            return integers.apply(op, [_widened(*operand) for operand in operands], dtype), dtype
        return integers.apply(op, [integers.low_word(element) for element, _ in operands], dtype), dtype


_OPERATIONS = {"floordiv": "floor_divide", "mod": "remainder", "min": "minimum", "max": "maximum"}


@lru_cache(maxsize=1024)
def _bounds(index: Affine, spans: tuple[tuple[str, Span], ...]) -> Span:
    return Span(*index.bounds({name: (Affine(low), Affine(high)) for name, (low, high) in spans}))


def _widened(element: Element, dtype: DType) -> Pair:
    return element if isinstance(element, Pair) else Pair.of(element, dtype.kind == "i")
