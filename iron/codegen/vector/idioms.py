"""Finding the expressions that have a shorter way than one operation at a time.

Chief among them is the shift, round and saturate that `>>`, `round_shift`, `saturate` and casts add up to.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from iron.codegen.terms import span_of_type
from iron.ir.arithmetic import value_of
from iron.ir.dtypes import BF16, INT64, UINT32, is_float, is_integer
from iron.ir.kernel import Apply, Const, Expr, Load, nodes
from iron.ir.program import Mode


class Rescale(NamedTuple):
    """An integer that is shifted right into a narrower type, which one instruction can do."""

    source: Expr
    shift: int
    rounds: bool
    saturates: bool | None
    """None if the result fits anyway."""

    def suits(self, mode: Mode) -> bool:
        rounding = not self.shift or mode.rounding == ("half_up" if self.rounds else "floor")
        return rounding and self.saturates in (None, mode.saturates)


def _with_constant(expr: Expr, op: str) -> tuple[Expr, int] | None:
    if isinstance(expr, Apply) and expr.op == op and isinstance(number := expr.args[1], Const):
        return expr.args[0], int(value_of(number).item())
    return None


def _shift(expr: Expr) -> tuple[Expr, int, bool]:
    """(source, shift, whether it rounds)."""
    rounds = isinstance(expr, Apply) and expr.op == "add"
    shifted = _with_constant(expr.args[0] if rounds and isinstance(expr, Apply) else expr, "right_shift")
    if not shifted or not 0 < shifted[1] < 8 * expr.dtype.itemsize:
        return expr, 0, False
    if rounds and isinstance(expr, Apply):
        bit = _with_constant(expr.args[1], "bitwise_and")
        if not bit or bit[1] != 1 or _with_constant(bit[0], "right_shift") != (shifted[0], shifted[1] - 1):
            return expr, 0, False
    return *shifted, rounds


def match_rescale(expr: Expr) -> Rescale | None:
    """The `Rescale` that an expression spells out, if it is one."""
    inner = expr.args[0] if isinstance(expr, Apply) and expr.op == "cast" else expr
    if not (is_integer(inner.dtype) and is_integer(expr.dtype) and expr.dtype.itemsize <= inner.dtype.itemsize <= 4):
        return None
    if inner is expr:
        source, shift, rounds = _shift(expr)
        return Rescale(source, shift, True, None) if rounds else None
    if UINT32 in (inner.dtype, expr.dtype):
        return None
    upper = _with_constant(inner, "minimum")
    lower = upper and _with_constant(upper[0], "maximum")
    (low, high), (least, most) = span_of_type(expr.dtype), span_of_type(inner.dtype)
    if upper and lower and (lower[1], upper[1]) == (max(low, least), min(high, most)):
        return Rescale(*_shift(lower[0]), True)
    source, shift, rounds = _shift(inner)
    return Rescale(source, shift, rounds, False) if shift else None


def with_short_functions(expr: Expr) -> Expr:
    """The expression with one operation wherever it spells out a function whose result is a bfloat16.

    The result is then rounded once, so it is closer to the true value than NumPy's.
    """
    if not isinstance(expr, Apply) or not any(isinstance(node, Load) for node in nodes(expr)):
        return expr
    inner = expr.args[0] if expr.op == "cast" else expr
    if expr.dtype == BF16 and isinstance(inner, Apply):
        if inner is not expr and inner.op == "exp":
            expr = Apply("short_exp", inner.args, BF16)
        elif inner.op == "divide":
            expr = _as_activation(*inner.args) or expr
        elif inner is not expr and inner.op == "multiply":
            expr = _as_swiglu(*inner.args) or _as_swiglu(*inner.args[::-1]) or expr
    return Apply(expr.op, tuple(map(with_short_functions, expr.args)), expr.dtype)


def _is_one(expr: Expr) -> bool:
    return isinstance(expr, Const) and bool(value_of(expr) == 1)


def _as_activation(dividend: Expr, divisor: Expr) -> Apply | None:
    """For `1 / (1 + exp(-x))` and `x / (1 + exp(-x))`, where x is a bfloat16 or was just cast from one."""
    match divisor:
        case Apply("add", (one, Apply("exp", (Apply("negative", (x,)),)))) if _is_one(one):
            pass
        case Apply("add", (Apply("exp", (Apply("negative", (x,)),)), one)) if _is_one(one):
            pass
        case _:
            return None
    short = x.args[0] if isinstance(x, Apply) and x.op == "cast" and x.dtype != BF16 else x
    if short.dtype != BF16 or not (dividend == x or _is_one(dividend)):
        return None
    return Apply("silu" if dividend == x else "sigmoid", (short,), BF16)


def _as_swiglu(gate: Expr, up: Expr) -> Apply | None:
    """For a float32 SiLU of one bfloat16, times another."""
    match gate, up:
        case Apply("divide", (dividend, divisor)), Apply("cast", (short,)) if short.dtype == BF16:
            activation = _as_activation(dividend, divisor)
            if activation and activation.op == "silu":
                return Apply("swiglu", (*activation.args, short), BF16)
    return None


def choose_mode(exprs: Iterable[Expr]) -> Mode:
    """Anything can be computed in any mode but floats. This one makes the outermost rescale a single instruction."""
    everything = [node for expr in exprs for node in nodes(expr)]
    if any(map(_computes_with_floats, everything)):
        return Mode("half_even", False)
    found = [rescale for node in everything if (rescale := match_rescale(node))]
    rounds = next((rescale.rounds for rescale in found if rescale.shift), False)
    return Mode("half_up" if rounds else "floor", bool(found and found[0].saturates))


class Pieces(NamedTuple):
    """Several terms are one function, `term`, of the parts of `source` in turn. `first` is the lowest part in it."""

    source: Expr
    first: Expr
    term: Expr

    @property
    def are_nibbles(self) -> bool:
        return self.first.dtype.itemsize == self.source.dtype.itemsize


def match_pieces(terms: Sequence[Expr]) -> Pieces | None:
    """For what `.view()` makes of a narrower type, or users write in its place."""
    for first in nodes(terms[0]):
        source, parts = _parts_like(first)
        if [replaced(terms[0], first, part) for part in parts] == list(terms):
            rest = replaced(terms[0], first, Const(0, first.dtype))
            if not any(isinstance(node, Load) for node in nodes(rest)):
                return Pieces(source, first, terms[0])
    return None


def _parts_like(first: Expr) -> tuple[Expr, list[Expr]]:
    """If this is the lowest part of some integer: that integer, and all its parts."""

    def shifted(x: Expr, places: int) -> Expr:
        return Apply("right_shift", (x, Const(places, x.dtype)), x.dtype)

    match first:
        case Apply("right_shift", (Apply("left_shift", (x, Const(4))), Const(4))) if x.dtype == np.int8:
            return x, [first, shifted(x, 4)]
        case Apply("bitwise_and", (x, Const(15))) if x.dtype == np.uint8:
            return x, [first, shifted(x, 4)]
        case Apply("cast", (Apply("right_shift", (x, Const(0))),), dtype) if is_integer(dtype) and x.dtype != INT64:
            width = 8 * dtype.itemsize
            return x, [Apply("cast", (shifted(x, at),), dtype) for at in range(0, 8 * x.dtype.itemsize, width)]
    return first, []


def replaced(expr: Expr, old: Expr, new: Expr) -> Expr:
    """An expression with `new` wherever `old` stood in it."""
    if expr == old:
        return new
    if not isinstance(expr, Apply):
        return expr
    return Apply(expr.op, tuple(replaced(arg, old, new) for arg in expr.args), expr.dtype)


def _computes_with_floats(node: Expr) -> bool:
    """Loading a float, or taking its bits, does not round."""
    if isinstance(node, Load) or (isinstance(node, Apply) and node.op == "bitcast"):
        return False
    operands = node.args if isinstance(node, Apply) else nodes(node)
    return any(is_float(each.dtype) for each in (node, *operands))
