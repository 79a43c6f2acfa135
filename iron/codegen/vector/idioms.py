"""Finding the shift, round and saturate that `>>`, `round_shift`, `saturate` and casts add up to."""

from collections.abc import Iterable
from typing import NamedTuple

from iron.codegen.terms import span_of_type
from iron.ir.arithmetic import value_of
from iron.ir.dtypes import UINT32, is_float, is_integer
from iron.ir.kernel import Apply, Const, Expr, nodes
from iron.ir.program import Mode


class Rescale(NamedTuple):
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


def choose_mode(exprs: Iterable[Expr]) -> Mode:
    """Anything can be computed in any mode but floats. This one makes the outermost rescale a single instruction."""
    everything = [node for expr in exprs for node in nodes(expr)]
    if any(is_float(node.dtype) for node in everything):
        return Mode("half_even", False)
    found = [rescale for node in everything if (rescale := match_rescale(node))]
    rounds = next((rescale.rounds for rescale in found if rescale.shift), False)
    return Mode("half_up" if rounds else "floor", bool(found and found[0].saturates))
