"""Integer expressions: offsets, indices and trip counts.

An `Affine` means exact integer arithmetic, as in Python: nothing in it wraps, and division rounds down. Its variables
are loop counters and typed scalars (a `Let` or a parameter), whose own arithmetic has already wrapped as NumPy's does.
The tracer refuses an index unless `fits` shows that 64 bits hold every step of it, so int64 arrays evaluate it exactly.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from msgspec import Struct

NonlinearOp = Literal["mul", "floordiv", "mod", "min", "max"]
_ON_INTEGERS: dict[str, Callable[[Any, Any], Any]] = {
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
}
_ON_ARRAYS: dict[str, Callable[[Any, Any], Any]] = {**_ON_INTEGERS, "min": np.minimum, "max": np.maximum}
PARAMETER = "$"
"""Starts the variable name of a launch parameter. Other variables are named by the tracer."""


class Nonlinear(Struct, frozen=True):
    """A term that analyses treat as a variable of its own. Divisors are positive.

    They are constants too, except in the size of a host view whose step is a parameter.
    """

    op: NonlinearOp
    left: Affine
    right: Affine


class Affine(Struct, frozen=True):
    """`const + sum(coefficient * term)`, with terms in a canonical order."""

    const: int = 0
    terms: tuple[tuple[str | Nonlinear, int], ...] = ()

    @staticmethod
    def of(term: str | Nonlinear) -> Affine:
        """One variable or nonlinear term by itself."""
        return Affine(0, ((term, 1),))

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.const + other, self.terms)
        if not (self.terms and other.terms):
            return Affine(self.const + other.const, self.terms or other.terms)
        sums = dict(self.terms)
        for term, coefficient in other.terms:
            sums[term] = sums.get(term, 0) + coefficient
        terms = sorted(((term, c) for term, c in sums.items() if c), key=lambda item: str(item[0]))
        return Affine(self.const + other.const, tuple(terms))

    def __sub__(self, other: Affine | int) -> Affine:
        if isinstance(other, Affine) and not other.terms:
            return Affine(self.const - other.const, self.terms)
        return self + other * -1

    def __mul__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            if not self.terms:
                return Affine(self.const * other)
            return Affine(self.const * other, tuple((t, c * other) for t, c in self.terms if other))
        if not other.terms:
            return self * other.const
        return self.apply("mul", other) if self.terms else other * self.const

    def __floordiv__(self, divisor: int) -> Affine:
        if all(c % divisor == 0 for _, c in self.terms):
            return Affine(self.const // divisor, tuple((t, c // divisor) for t, c in self.terms))
        return self.apply("floordiv", Affine(divisor))

    def __mod__(self, divisor: int) -> Affine:
        if all(c % divisor == 0 for _, c in self.terms):
            return Affine(self.const % divisor)
        # Multiples of the divisor change nothing, and smaller numbers may fit narrower arithmetic.
        terms = [(term, c if abs(c) < divisor else c % divisor) for term, c in self.terms]
        const = self.const if abs(self.const) < divisor else self.const % divisor
        return Affine(const, tuple((term, c) for term, c in terms if c)).apply("mod", Affine(divisor))

    def apply(self, op: NonlinearOp, other: Affine) -> Affine:
        """A nonlinear operation, which is worked out now if both sides are constants."""
        if self.terms or other.terms:
            return Affine.of(Nonlinear(op, self, other))
        return Affine(_ON_INTEGERS[op](self.const, other.const))

    def coefficient(self, variable: str) -> int:
        """The factor of a variable outside any nonlinear term, or 0."""
        return next((c for term, c in self.terms if term == variable), 0)

    def variables(self) -> set[str]:
        """The names of all its variables."""
        names = set()
        for term, _ in self.terms:
            if isinstance(term, str):
                names.add(term)
            else:
                names |= term.left.variables() | term.right.variables()
        return names

    def nonlinear_variables(self) -> set[str]:
        """The names of the variables inside its nonlinear terms."""
        inner = [term for term, _ in self.terms if isinstance(term, Nonlinear)]
        return {name for term in inner for name in term.left.variables() | term.right.variables()}

    def substitute(self, values: Mapping[str, Affine | int]) -> Affine:
        """The expression with some variables replaced, simplified again."""
        if not self.terms:
            return self
        result = Affine(self.const)
        for term, coefficient in self.terms:
            if isinstance(term, str):
                result += values.get(term, Affine.of(term)) * coefficient
                continue
            left, right = term.left.substitute(values), term.right.substitute(values)
            result += (left * right if term.op == "mul" else left.apply(term.op, right)) * coefficient
        return result

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The value, where variables are integers or arrays of them that broadcast together."""
        total = self.const
        for term, coefficient in self.terms:
            if isinstance(term, str):
                value = values[term]
                if not isinstance(value, int):
                    value = value.astype(np.int64, copy=False)
            else:
                left, right = term.left.evaluate(values), term.right.evaluate(values)
                operations = _ON_INTEGERS if isinstance(left, int) and isinstance(right, int) else _ON_ARRAYS
                value = operations[term.op](left, right)
            total = total + coefficient * value
        return total

    @property
    def size(self) -> int:
        """How many terms it has, at all depths."""
        return sum(1 if isinstance(term, str) else 1 + term.left.size + term.right.size for term, _ in self.terms)

    @property
    def has_run_time_divisor(self) -> bool:
        return any(isinstance(term, Nonlinear) and term.op == "floordiv" and term.right.terms for term, _ in self.terms)

    def bounds(self, ranges: Ranges) -> tuple[int, int]:
        """Inclusive bounds: exact for linear expressions, and otherwise never too narrow."""
        if not self.terms:
            return self.const, self.const
        inner: dict[Nonlinear, tuple[int, int]] = {}
        return -(self * -1)._upper(ranges, inner), self._upper(ranges, inner)

    def fits(self, ranges: Ranges, bits: int) -> bool:
        """Whether signed integers of that width hold every step of the evaluation, in whatever order terms add up."""
        limit = 1 << bits - 1
        least, greatest = min(self.const, 0), max(self.const, 0)
        for term, coefficient in self.terms:
            if isinstance(term, Nonlinear) and not (term.left.fits(ranges, bits) and term.right.fits(ranges, bits)):
                return False
            low, high = Affine.of(term).bounds(ranges)
            if not all(-limit <= number < limit for number in (low, high, coefficient)):
                return False
            least += min(0, low * coefficient, high * coefficient)
            greatest += max(0, low * coefficient, high * coefficient)
        return -limit <= least and greatest < limit

    def _upper(self, ranges: Ranges, inner: dict[Nonlinear, tuple[int, int]]) -> int:
        """Replace each variable by its bound, innermost first. `inner` remembers the bounds of nonlinear terms."""
        bound, others = self, []
        for name in reversed(ranges):
            if not bound.terms:
                break
            if coefficient := bound.coefficient(name):
                # In `p + 2 * ((17 - p) // 2)` the two uses of p cancel, which bounding each alone would miss.
                if (linear := bound._without_quotients_of(name)) is not None:
                    others.append(linear._upper(ranges, inner))
                least, greatest = ranges[name]
                bound += ((greatest if coefficient > 0 else least) - Affine.of(name)) * coefficient
        total = bound.const
        for term, coefficient in bound.terms:
            assert isinstance(term, Nonlinear)
            inner[term] = inner.get(term) or _nonlinear_bounds(term, ranges)
            low, high = inner[term]
            total += max(coefficient * low, coefficient * high)
        return min([total, *others])

    def _without_quotients_of(self, variable: str) -> Affine | None:
        """An expression that is never less, with `d * (a // d)` replaced by a bound in terms of `a`, if it has one."""
        if self.has_run_time_divisor:
            return None
        result = self
        for term, coefficient in self.terms:
            if isinstance(term, Nonlinear) and term.op == "floordiv" and term.left.coefficient(variable):
                times, rest = divmod(coefficient, term.right.const)
                if rest == 0:
                    multiple = term.left if times > 0 else term.left - (term.right.const - 1)
                    result += multiple * times - Affine.of(term) * coefficient
        return None if result is self else result


Ranges = dict[str, tuple[Affine, Affine]]
"""Inclusive bounds of variables, each in terms of earlier ones."""


def _nonlinear_bounds(term: Nonlinear, ranges: Ranges) -> tuple[int, int]:
    left, right = term.left.bounds(ranges), term.right.bounds(ranges)
    if term.op == "mod" and left[0] // right[0] != left[1] // right[0]:
        return 0, right[0] - 1
    corners = [_ON_INTEGERS[term.op](a, b) for a in left for b in right]
    return min(corners), max(corners)
