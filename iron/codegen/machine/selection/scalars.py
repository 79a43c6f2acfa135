"""Selection of scalar operations, which both generations have alike."""

from collections.abc import Sequence

from iron.codegen.machine.code import Slice
from iron.codegen.machine.selection.builder import CodeBuilder, Scalar
from iron.ir.dtypes import as_int32

_FAMILIES = {
    "subtract": "sub",
    "multiply": "mul",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "shift_left": "lshl",
    "leading_zeros": "clz",
    "is_equal": "eq",
    "is_unequal": "ne",
    "is_less": "lt",
    "is_below": "ltu",
}
_AGAINST_ZERO = {"is_equal": "eqz", "is_unequal": "nez"}
_RIGHT_SHIFTS = {"shift_right": "ashl", "shift_right_logical": "lshl"}
"""The core shifts right by shifting left a negative number of places."""
_CONDITION = "r27"


def select_scalar(builder: CodeBuilder, name: str, args: Sequence[Scalar]) -> Scalar:
    """The result of the operation that `iron.ir.program.OpName` calls `name`."""
    if name == "constant":
        return args[0]
    if name == "choose":
        return choose(builder, *args)
    if name == "add":
        return builder.add(*args)
    if name == "subtract" and isinstance(args[1], int):
        return builder.add(args[0], negated(builder, args[1]))
    if name in _RIGHT_SHIFTS:
        return builder.arithmetic(_RIGHT_SHIFTS[name], args[0], negated(builder, args[1]))
    if name in _AGAINST_ZERO and 0 in args:
        return builder.arithmetic(_AGAINST_ZERO[name], args[1] if args[0] == 0 else args[0])
    return builder.arithmetic(_FAMILIES[name], *args)


def negated(builder: CodeBuilder, value: Scalar) -> Scalar:
    """The negative of a scalar, which for a constant takes no instruction."""
    return as_int32(-value) if isinstance(value, int) else builder.arithmetic("sub", 0, value)


def choose(builder: CodeBuilder, condition: Scalar, if_set: Scalar, if_zero: Scalar) -> Scalar:
    """One of two scalars, by whether a condition is zero."""
    if isinstance(condition, int):
        return if_set if condition else if_zero

    def make(builder: CodeBuilder) -> Slice:
        options = builder.scalar(if_set), builder.scalar(if_zero)
        flag = builder.pinned(_CONDITION)
        builder.move(flag, condition)
        return builder.make("sel.nez", "r", 1, *options, flag)

    inputs = (condition, if_set, if_zero)
    return builder.once(("choose", inputs), inputs, make)


def pick(builder: CodeBuilder, index: Scalar, options: Sequence[Scalar]) -> Scalar:
    """`options[index]`."""
    if isinstance(index, int):
        return options[index]
    result = options[-1]
    for number, option in enumerate(options[:-1]):
        result = choose(builder, builder.add(index, -number), result, option)
    return result
