"""The table of a core's element-wise operations.

A row gives an operation its names, the types that it takes and gives, and its meaning as a NumPy function. The
tracer, the simulator and constant folding all read it, and `Apply.op` is always the name of a row. So a new operation
is one row here and its lowering in `iron.codegen.expansions`. One that users could write with
today's operations needs neither: see `iron.dsl.elementary`.
"""

from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from iron.ir.dtypes import BOOL, F32, Array, DType, bits_of, is_float, is_integer
from iron.ir.kernel import Apply, Const, Expr, IndexValue, Scalar
from iron.ir.look_ups import look_up


class Takes(Enum):
    """The element types that an operation works on. Its operands have been promoted to one type."""

    ANY = "any values"
    NUMBERS = "numbers"
    INTEGERS = "integers"
    BITS = "integers or booleans"
    FLOATS = "floats"

    def allows(self, dtype: DType) -> bool:
        """Whether a type is among these."""
        if is_float(dtype):
            return self in (Takes.ANY, Takes.NUMBERS, Takes.FLOATS)
        if is_integer(dtype):
            return self is not Takes.FLOATS
        return self in (Takes.ANY, Takes.BITS)


class Gives(Enum):
    """The element type of an operation's result."""

    SAME = "that of its operands"
    BOOLEAN = "bool"
    CHOSEN = "the one that the user names, which its function takes as `dtype`"


class Elementwise(NamedTuple):
    """One row of the table: all that the tracer, the checker and the simulator know of an operation."""

    name: str
    """NumPy's name for it, where NumPy has one."""
    function: Callable[..., Any]
    """What it computes, on NumPy arrays or scalars."""
    takes: Takes
    gives: Gives = Gives.SAME
    symbol: str | None = None
    """The Python operator that stands between its two operands."""


def _rsqrt(x: Array) -> Array:
    result: Array = np.reciprocal(np.sqrt(x.astype(F32))).astype(x.dtype)
    return result


GELU_SLOPE, GELU_CUBIC = (8 / np.pi) ** 0.5, 0.044715
"""By the tanh formula, gelu(x) is x * sigmoid(slope * (x + cubic * x**3))."""


def _sigmoid(x: Array) -> Array:
    result: Array = (1 / (1 + np.exp(-x.astype(np.float64)))).astype(x.dtype)
    return result


def _gated(x: Array, slope: float, cubic: float) -> Array:
    """Far below zero the result is zero, and so it is for minus infinity."""
    wide = np.maximum(x.astype(np.float64), -200)
    inner = np.minimum(wide, 200)
    result: Array = (wide * _sigmoid(slope * (inner + cubic * inner**3))).astype(x.dtype)
    return result


def _interleave(*parts: Array) -> Array:
    turns, result = np.arange(len(parts)), parts[0]
    for turn, part in enumerate(parts):
        result = np.where(turns == turn, part, result)
    return result


def _join_bits(*parts: Array, dtype: DType) -> Array:
    joined: Array = np.stack(np.broadcast_arrays(*parts), axis=-1).view(dtype)[..., 0]
    return joined


_ROWS = (
    Elementwise("less", np.less, Takes.ANY, Gives.BOOLEAN, "<"),
    Elementwise("less_equal", np.less_equal, Takes.ANY, Gives.BOOLEAN, "<="),
    Elementwise("greater", np.greater, Takes.ANY, Gives.BOOLEAN, ">"),
    Elementwise("greater_equal", np.greater_equal, Takes.ANY, Gives.BOOLEAN, ">="),
    Elementwise("equal", np.equal, Takes.ANY, Gives.BOOLEAN, "=="),
    Elementwise("not_equal", np.not_equal, Takes.ANY, Gives.BOOLEAN, "!="),
    Elementwise("bitwise_and", np.bitwise_and, Takes.BITS, symbol="&"),
    Elementwise("bitwise_or", np.bitwise_or, Takes.BITS, symbol="|"),
    Elementwise("bitwise_xor", np.bitwise_xor, Takes.BITS, symbol="^"),
    Elementwise("invert", np.invert, Takes.BITS),
    Elementwise("floor_divide", np.floor_divide, Takes.INTEGERS, symbol="//"),
    Elementwise("remainder", np.remainder, Takes.INTEGERS, symbol="%"),
    Elementwise("left_shift", np.left_shift, Takes.INTEGERS, symbol="<<"),
    Elementwise("right_shift", np.right_shift, Takes.INTEGERS, symbol=">>"),
    Elementwise("divide", np.divide, Takes.FLOATS, symbol="/"),
    Elementwise("exp", np.exp, Takes.FLOATS),
    Elementwise("log", np.log, Takes.FLOATS),
    Elementwise("tanh", np.tanh, Takes.FLOATS),
    Elementwise("sqrt", np.sqrt, Takes.FLOATS),
    Elementwise("rint", np.rint, Takes.FLOATS),
    Elementwise("copysign", np.copysign, Takes.FLOATS),
    Elementwise("rsqrt", _rsqrt, Takes.FLOATS),
    # Only of float32, and the next three only of bfloat16.
    Elementwise("rough_exp", lambda x: np.exp(x), Takes.FLOATS),
    Elementwise("sigmoid", _sigmoid, Takes.FLOATS),
    Elementwise("silu", partial(_gated, slope=1, cubic=0), Takes.FLOATS),
    Elementwise("gelu", partial(_gated, slope=GELU_SLOPE, cubic=GELU_CUBIC), Takes.FLOATS),
    Elementwise("add", np.add, Takes.NUMBERS, symbol="+"),
    Elementwise("subtract", np.subtract, Takes.NUMBERS, symbol="-"),
    Elementwise("multiply", np.multiply, Takes.NUMBERS, symbol="*"),
    Elementwise("negative", np.negative, Takes.NUMBERS),
    Elementwise("absolute", np.absolute, Takes.NUMBERS),
    Elementwise("minimum", np.minimum, Takes.NUMBERS),
    Elementwise("maximum", np.maximum, Takes.NUMBERS),
    Elementwise("where", np.where, Takes.ANY),  # Its first operand is a boolean, whatever the other two are.
    Elementwise("cast", lambda x, dtype: x.astype(dtype), Takes.ANY, Gives.CHOSEN),
    Elementwise("bitcast", lambda x, dtype: x.view(dtype), Takes.NUMBERS, Gives.CHOSEN),
    Elementwise("join_bits", _join_bits, Takes.INTEGERS, Gives.CHOSEN),  # Of unsigned parts, the lowest first.
    Elementwise("look_up", look_up, Takes.ANY),  # See `iron.ir.look_ups`.
    Elementwise("interleave", _interleave, Takes.ANY),  # Only ever a whole `Store` value: see `iron.ir.interleaving`.
)
OPERATIONS: Mapping[str, Elementwise] = {row.name: row for row in _ROWS}

UFUNCS = tuple(row.name for row in _ROWS if isinstance(row.function, np.ufunc))
"""The operations that are NumPy's universal function of the same name."""
COMPARISONS = tuple(row.name for row in _ROWS if row.gives is Gives.BOOLEAN)


def function_of(op: str, dtype: DType) -> Callable[..., Any]:
    """The operation with a result of `dtype`, as a function of its operands alone."""
    row = OPERATIONS[op]
    return partial(row.function, dtype=dtype) if row.gives is Gives.CHOSEN else row.function


def identity(op: str, dtype: DType) -> float:
    """What a reduction by "add", "minimum" or "maximum" starts from."""
    if op == "add":
        return 0
    if is_float(dtype):
        return np.inf if op == "minimum" else -np.inf
    if dtype == BOOL:
        return 1 if op == "minimum" else 0
    return int(np.iinfo(dtype).max if op == "minimum" else np.iinfo(dtype).min)


def value_of(const: Const) -> np.generic:
    """A constant as a NumPy scalar."""
    scalar: np.generic = np.frombuffer(const.bits.to_bytes(const.dtype.itemsize, "little"), const.dtype)[0]
    return scalar


def evaluate(expr: Expr, values: Mapping[str, Any]) -> Any:
    """A scalar expression, with variables that may be arrays. KeyError if it needs memory or another name."""
    with np.errstate(all="ignore"):
        return _evaluate(expr, values)


def _evaluate(expr: Expr, values: Mapping[str, Any]) -> Any:
    match expr:
        case Apply():
            return function_of(expr.op, expr.dtype)(*[_evaluate(arg, values) for arg in expr.args])
        case Const():
            return value_of(expr)
        case Scalar():
            return np.asarray(values[expr.name]).astype(expr.dtype)
        case IndexValue():
            return np.asarray(expr.index.evaluate(values)).astype(expr.dtype)
        case _:
            raise KeyError(expr)


def folded(expr: Apply) -> Apply | Const:
    """The constant that an operation on constants gives. Any other operation is returned as it is."""
    if all(isinstance(arg, Const) for arg in expr.args):
        return Const(bits_of(evaluate(expr, {}), expr.dtype), expr.dtype)
    return expr
