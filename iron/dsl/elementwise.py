"""Recording element-wise operations and assignments, with NumPy's promotion and broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from iron.dsl import integers
from iron.dsl.arguments import as_value_dtype, refuse
from iron.dsl.core_tracer import in_core
from iron.dsl.spellings import ONE_OF_THE_LIST, NotATile
from iron.dsl.traced import Integer, TracedInteger, innermost
from iron.dsl.values import RegisterScalar, Shape, Stored, TracedValue, Value, define, named, table
from iron.ir.affine import Affine
from iron.ir.arithmetic import OPERATIONS, Elementwise, Gives, Takes, folded
from iron.ir.diagnostics import here
from iron.ir.dtypes import BF16, BOOL, COMPUTED, F32, INT32, INT64, DType, bits_of, is_float, is_integer, limits_of
from iron.ir.intervals import Interval, result_interval, within
from iron.ir.kernel import Apply, Const, Expr, IndexValue, Load, Role, Store, nodes

Operand: TypeAlias = Stored | RegisterScalar | Integer | float
"""A value with a type, or a Python number or traced integer, which takes the type of the values that it meets."""
_FOR_FLOATS = {"floor_divide": "write np.floor(a / b)", "remainder": "write a - b * np.floor(a / b)"}


def as_operand(given: object) -> Operand:
    """Whatever the user wrote on one side of an operator."""
    if isinstance(given, TracedValue):
        return given._value
    if isinstance(given, Stored | RegisterScalar | Integer | int | float):
        return given
    if isinstance(given, TracedInteger):
        scalar = given._scalar()
        return named(scalar) if scalar else given._integer()
    if isinstance(given, NotATile):
        raise given._not_a_tile()
    if not isinstance(given, np.ndarray | np.generic | list | tuple):
        raise refuse(f"{given!r} is not a tile, a number or a NumPy array")
    _refuse_list_of_tiles(given)
    array = np.asarray(given)
    if array.ndim:
        return table(array)
    if array.dtype == np.float64:
        return float(array)
    dtype = as_value_dtype(array.dtype)
    integer = Integer(Affine(int(array)), None, dtype) if is_integer(dtype) else None
    return RegisterScalar(dtype, Const(bits_of(array, dtype), dtype), None, integer)


def _refuse_list_of_tiles(given: object) -> None:
    if isinstance(given, list | tuple) and any(isinstance(item, TracedValue) for item in given):
        raise refuse(
            "this is a list of tiles, such as acquire() returns, and not a tile",
            ONE_OF_THE_LIST,
        )


def as_value(given: object) -> Value:
    """An operand with a type: int32 or float32 for a number that has none."""
    operand = as_operand(given)
    if isinstance(operand, Stored | RegisterScalar):
        return operand
    dtype = promote([operand])
    integer = _integer(operand) if is_integer(dtype) else None
    block = integer.block if integer else None
    return RegisterScalar(dtype, expr_of(operand, dtype, ()), block, integer and replace(integer, dtype=dtype))


def promote(operands: Sequence[Operand]) -> DType:
    """The type that an operation brings its operands to."""
    typed = [operand.dtype for operand in operands if isinstance(operand, Stored | RegisterScalar)]
    has_float = any(isinstance(operand, float) for operand in operands)
    if all(dtype == BOOL for dtype in typed):
        whole = [each for each in operands if isinstance(each, Integer | int) and not isinstance(each, bool)]
        if has_float:
            return F32
        return integers.type_for(*map(_interval, whole)) if whole else BOOL
    # NumPy has no rule for bfloat16 with integers; ml_dtypes treats it as it does float16.
    parts: list[DType | float] = [np.dtype(np.float16) if dtype == BF16 else dtype for dtype in typed]
    dtype: DType = np.result_type(*parts, 0.0) if has_float else np.result_type(*parts)
    dtype = BF16 if dtype == np.float16 else dtype
    if dtype not in COMPUTED:
        mix = " with ".join(dict.fromkeys(map(str, [*typed, "a Python float"] if has_float else typed)))
        raise refuse(f"{mix} gives {dtype} in NumPy, which a core lacks", "cast with .astype(np.float32) first")
    return dtype


def common_shape(operands: Sequence[Operand]) -> Shape:
    """The shape that the operands broadcast to."""
    shapes = list(dict.fromkeys(operand.shape for operand in operands if isinstance(operand, Stored | RegisterScalar)))
    try:
        return shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise refuse(f"shapes {' and '.join(map(str, shapes))} do not broadcast together") from None


def cast(expr: Expr, dtype: DType) -> Expr:
    """An expression converted as by `.astype`."""
    return expr if expr.dtype == dtype else folded(Apply("cast", (expr,), dtype))


def expr_of(operand: Operand, dtype: DType, shape: Shape) -> Expr:
    """The expression for an operand, of that type, in a statement of that shape.

    As in NumPy, a value with a type is cast, and an integer without one must fit.
    """
    if isinstance(operand, Stored | RegisterScalar):
        return cast(operand.expr(shape), dtype)
    hint = "widen the other side with .astype() first"
    if isinstance(operand, Integer):
        exact = integers.expr_in(operand, integers.type_for(_interval(operand)))
        if is_integer(dtype):
            hint += f", or let the index wrap with .astype(np.{dtype})"
            in_core("an index").require_within(operand.affine, *limits_of(dtype), f"does not fit {dtype}", hint)
        return cast(exact, dtype)
    try:
        with np.errstate(over="ignore"):
            return Const(bits_of(operand, dtype), dtype)
    except (OverflowError, ValueError):
        raise refuse(f"{operand} does not fit {dtype}", hint) from None


def apply(op: str, *given: object) -> Value:
    """An operation of `iron.ir.arithmetic` whose operands are brought to one type."""
    operation = OPERATIONS[op]
    in_core("a comparison" if operation.gives is Gives.BOOLEAN else "tile arithmetic")
    operands = [as_operand(each) for each in given]
    dtype, shape = _operand_type(operation, operands), common_shape(operands)
    args = tuple(expr_of(operand, dtype, shape) for operand in operands)
    return _result(Apply(op, args, BOOL if operation.gives is Gives.BOOLEAN else dtype), shape, op, operands)


def _operand_type(operation: Elementwise, operands: Sequence[Operand]) -> DType:
    dtype = promote(operands)
    untyped = [operand for operand in operands if not isinstance(operand, Stored | RegisterScalar)]
    if operation.takes is Takes.FLOATS and len(untyped) == len(operands):
        return F32
    # NumPy compares with the true value of a Python int, whether or not it fits.
    if operation.gives is Gives.BOOLEAN and is_integer(dtype):
        return dtype if all(within(_interval(operand), limits_of(dtype)) for operand in untyped) else INT64
    if operation.takes.allows(dtype):
        return dtype
    if operation.takes is Takes.FLOATS:
        hint = "cast with .astype(np.float32) first"
        if operation.name == "divide":
            hint += ", or divide with //"
        raise refuse(f"{operation.name} of {dtype} gives a float type that a core lacks", hint)
    if is_float(dtype):
        hint = _FOR_FLOATS.get(operation.name, "convert with .astype(), or take the bits with .view()")
        raise refuse(f"{operation.name} needs integers, not {dtype}", hint)
    raise refuse(f"{operation.name} needs numbers, not booleans", "use & | ~, or cast with .astype()")


def select(condition: object, a: object, b: object) -> Value:
    """`np.where(condition, a, b)`."""
    test, *choices = operands = [as_operand(each) for each in (condition, a, b)]
    dtype, shape = promote(choices), common_shape(operands)
    args = (expr_of(test, BOOL, shape), *(expr_of(choice, dtype, shape) for choice in choices))
    return _result(Apply("where", args, dtype), shape, "where", choices)


def convert(value: Value, dtype: DType) -> Value:
    """`value.astype(dtype)`, which is always a copy."""
    return _result(cast(value.expr(value.shape), dtype), value.shape, "cast", [value])


def _result(expr: Expr, shape: Shape, op: str, operands: Sequence[Operand]) -> Value:
    """Evaluate an operation. An integer scalar also gets the best form that is known of it, for use as an index."""
    if shape or not is_integer(expr.dtype):
        return define(expr, shape)
    forms = [form for form in map(_integer, operands) if form is not None]
    if len(forms) < len(operands):
        return define(expr, ())
    tracer, dtype = in_core("tile arithmetic"), expr.dtype
    affine = _symbolic(op, [form.affine for form in forms])
    bounds = tracer.bounds(affine) if affine else result_interval(op, *map(_interval, operands))
    if bounds and within(bounds, limits_of(dtype)):
        result = define(expr, (), bounds)
        if affine and tracer.is_exact(affine):
            return replace(result, integer=Integer(affine, tracer.block, dtype))
        return result
    result = define(expr, ())
    assert isinstance(result, RegisterScalar) and result.integer
    if op not in ("add", "subtract", "multiply", "left_shift"):
        return result
    # These wrap alike whether or not their operands have wrapped. The count of a shift is not such an operand.
    parts = [form.unwrapped if form.unwrapped and form.dtype == dtype else form.affine for form in forms]
    unwrapped = _symbolic(op, [parts[0], forms[1].affine] if op == "left_shift" else parts)
    return replace(result, integer=replace(result.integer, unwrapped=unwrapped))


def _symbolic(op: str, forms: Sequence[Affine]) -> Affine | None:
    if op == "cast":
        return forms[0]
    if op == "negative":
        return forms[0] * -1
    # A core has one instruction for each bitwise operation, which is cheaper than its form as sums and quotients.
    if len(forms) != 2 or OPERATIONS[op].takes is Takes.BITS:
        return None
    return integers.symbolic(op, *forms)


def _integer(operand: Operand) -> Integer | None:
    if isinstance(operand, RegisterScalar):
        return operand.integer
    if isinstance(operand, int):
        return Integer(Affine(int(operand)))
    return operand if isinstance(operand, Integer) else None


def _interval(operand: Operand) -> Interval:
    integer = _integer(operand)
    assert integer is not None
    return in_core("tile arithmetic").bounds(integer.affine)


def with_numpy_integer(op: str, left: object, right: object) -> Value:
    """An operation between an index and a NumPy integer, whose type the result has."""
    a, b = operands = [as_operand(left), as_operand(right)]
    dtype, first, second = promote(operands), _integer(a), _integer(b)
    if first and second and dtype in (INT32, INT64) and (affine := integers.symbolic(op, first.affine, second.affine)):
        tracer, block = in_core("tile arithmetic"), innermost(first.block, second.block)
        # Sizes often come from NumPy. Where nothing wraps, the result stays an expression that the checker follows.
        intervals = [_interval(a), _interval(b), tracer.bounds(affine)]
        if all(within(interval, limits_of(dtype)) for interval in intervals) and tracer.is_exact(affine):
            return RegisterScalar(dtype, IndexValue(affine, dtype), block, Integer(affine, block, dtype))
    return apply(op, a, b)


def assign(target: Stored, given: object) -> None:
    """`target[...] = given`, which casts as NumPy's assignment does."""
    tracer = in_core("assignment")
    operand, dest = _assigned(given, target), target.ref()
    buffer = tracer.buffers[dest.buffer]
    if buffer.role is Role.CONSTANT:
        raise refuse("a constant table cannot be written", "use iron.local(shape, dtype, init=values)")
    if target.snapshot:
        raise refuse(
            "a .view() of another width cannot be written, since the write would not reach its source",
            "view the new value instead, as in y[:] = value.view(y.dtype), or write to a .copy()",
        )
    if any(size > 1 and stride == 0 for size, stride in dest.dims):
        raise refuse("a broadcast view cannot be written")
    if target.overlaps:
        raise refuse("a view of sliding windows cannot be written", "write to the tile that they are taken from")
    expr = expr_of(operand, target.dtype, dest.shape)
    if expr == target.expr(dest.shape):
        return
    if target.dtype != buffer.dtype:
        expr = folded(Apply("bitcast", (expr,), buffer.dtype))
    if any(isinstance(node, Load) and tracer.may_alias(node.ref.buffer, dest.buffer) for node in nodes(expr)):
        expr = define(expr, dest.shape).expr(dest.shape)
    tracer.emit(Store(dest, expr, here()))


def _assigned(given: object, target: Stored) -> Operand:
    """The right-hand side of an assignment, in a shape that broadcasts to the target's."""
    _refuse_list_of_tiles(given)
    if isinstance(given, np.ndarray | list | tuple):
        try:
            given = np.asarray(given, target.dtype)
        except (OverflowError, TypeError, ValueError) as error:
            raise refuse(f"these are not values of {target.dtype}: {error}") from None
    operand = as_operand(given)
    if isinstance(operand, Stored):
        while len(operand.shape) > len(target.shape) and operand.shape[0] == 1:
            operand = operand.view(operand.window[0])
        if common_shape([operand, target]) != target.shape:
            raise refuse(f"cannot assign shape {operand.shape} to shape {target.shape}")
    return operand
