"""Working out by algebra where the conditions inside a long loop repeat, so that one period stands for many trips.

Sums, quotients and remainders of a loop variable are periodic apart from a constant slope, and a comparison of
such terms changes its answer in one short stretch only.
"""

from collections.abc import Mapping, Sequence
from math import gcd, lcm

import numpy as np

from iron.check.static import Scalars
from iron.ir.affine import Affine
from iron.ir.arithmetic import COMPARISONS, value_of
from iron.ir.dtypes import is_integer
from iron.ir.kernel import Apply, Const, Expr, IndexValue, Loop, Scalar, When, expressions
from iron.ir.repetition import Repetition

_LONGEST_PERIOD = 1 << 16


Steered = tuple[Loop | When, dict[str, int]]
"""A loop or a branch, with values for the variables of some inner loops."""


class _Irregular(Exception):
    pass


def periodic_stretches(
    scalars: Scalars, controls: Sequence[Steered], variable: str, values: Mapping[str, int], trips: int
) -> list[Repetition]:
    """Cover the trips of the loop over `variable` with stretches in which all the `controls` are periodic."""
    period, flips = 1, []

    def visit(expr: Expr, known: Mapping[str, int]) -> None:
        nonlocal period
        compared = _difference_compared(expr)
        if index := compared or (expr.index if isinstance(expr, IndexValue) else None):
            index = index.substitute(known)
            own, slope = _growth(index, variable)
            period = lcm(period, own)
            if period > _LONGEST_PERIOD or (slope and not compared):
                raise _Irregular
            if slope:
                zeros = -index.evaluate({variable: np.arange(own)}) // slope
                flips.append(((int(zeros.min()) - 1) * own, (int(zeros.max()) + 2) * own))
        elif isinstance(expr, Scalar) and variable in scalars.roots([expr.name]):
            visit(scalars.lets[expr.name].value, known)
        elif isinstance(expr, Apply):
            for arg in expr.args:
                visit(arg, known)

    try:
        for control, inner in controls:
            visit(expressions(control)[0], {**values, **inner})
    except _Irregular:
        return [Repetition(0, trips, 1)]
    stretches, done = [], 0
    for start, stop in (*sorted(flips), (trips, trips)):
        times = max(0, min(start, trips) - done) // period
        rest = max(0, min(stop, trips) - done - times * period)
        stretches += [Repetition(done, period, times), Repetition(done + times * period, rest, 1)]
        done += times * period + rest
    return [stretch for stretch in stretches if stretch.period and stretch.times]


def _difference_compared(expr: Expr) -> Affine | None:
    """`a - b`, if this compares two index expressions `a` and `b`."""
    if not (isinstance(expr, Apply) and expr.op in COMPARISONS):
        return None
    left, right = map(_as_index, expr.args)
    return left - right if left and right else None


def _as_index(expr: Expr) -> Affine | None:
    if isinstance(expr, Const) and is_integer(expr.dtype):
        return Affine(int(value_of(expr).item()))
    if isinstance(expr, Apply) and expr.op == "cast" and np.can_cast(expr.args[0].dtype, expr.dtype):
        return _as_index(expr.args[0]) if is_integer(expr.dtype) else None
    return expr.index if isinstance(expr, IndexValue) else None


def _growth(index: Affine, variable: str) -> tuple[int, int]:
    """(period, slope), such that adding the period to the variable adds the slope to the index."""
    period, slope = 1, 0
    for term, coefficient in index.terms:
        if term == variable:
            own, gain = 1, 1
        elif isinstance(term, str) or term.op not in ("floordiv", "mod"):
            raise _Irregular
        else:
            own, gain = _growth(term.left, variable)
            rounds = term.right.const // gcd(gain, term.right.const)
            own *= rounds
            gain = gain * rounds // term.right.const if term.op == "floordiv" else 0
        both = lcm(period, own)
        period, slope = both, slope * (both // period) + coefficient * gain * (both // own)
    return period, slope
