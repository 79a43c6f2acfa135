"""Keeping LLVM's optimiser from making scalar operations that Peano cannot compile.

The optimiser recognises three-way comparisons, byte swaps, bit reversals and population counts in plain integer
code, and Peano's legaliser has no rule for any of them. Each such idiom runs through one of a few operations. Their
results get an exclusive or with a zero that the optimiser cannot see, which costs one instruction.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from iron.ir.dtypes import INT32
from iron.ir.program import Call, Forever, Function, If, Instruction, Loop, Op, Operand, Value, definitions, walk

ZERO_NAME = "zero"
_ZERO = Value("zero", INT32, 1)
ZERO = Function(0, (), None, (Op(_ZERO, "constant", (0,)),), ordered=False, results=(_ZERO,))
"""It is never inlined, and its definition may be replaced at link time, so the optimiser assumes nothing of it."""


def shielded(function: Function) -> Function:
    """A function with vector code is left alone, since its scalars are only offsets and masks."""
    steps = list(walk(function.body))
    if any(isinstance(step, Op) and value.lanes > 1 for step in steps for value in definitions(step)):
        return function
    ops = [step for step in steps if isinstance(step, Op)]
    users: dict[Operand, list[Op]] = defaultdict(list)
    for op in ops:
        for arg in op.args[1:] if op.name == "choose" else op.args:
            users[arg].append(op)
    exposed = {op.result for op in ops if _starts_an_idiom(op, users[op.result])}
    if not exposed:
        return function
    return replace(function, body=(Call((_ZERO,), ZERO_NAME, (), ()), *_hide(function.body, exposed)))


def _constants(op: Op) -> list[int]:
    return [arg for arg in op.args if isinstance(arg, int)]


def _starts_an_idiom(op: Op, users: Sequence[Op]) -> bool:
    """`users` compute with the result, and do not just take it as a condition."""
    constants = _constants(op)
    match op.name:
        case "shift_left":
            return True
        case "multiply":
            return any(number & (number - 1) == 0 for number in constants)
        case "add" | "subtract":
            is_masked = any(user.name in ("and", "or", "xor") and not _constants(user) for user in users)
            return is_masked and any(abs(number) <= 1 for number in constants)
        case "choose":
            return bool(users and constants)
        case "shift_right" | "shift_right_logical":
            return constants == [31]
        case "is_equal" | "is_unequal" | "is_less" | "is_below":
            return bool(users)
        case _:
            return False


def _hide(body: Sequence[Instruction], exposed: set[Value]) -> tuple[Instruction, ...]:
    result: list[Instruction] = []
    for step in body:
        if isinstance(step, Loop | Forever | If):
            result.append(replace(step, body=_hide(step.body, exposed)))
        elif isinstance(step, Op) and step.result in exposed:
            plain = step.result._replace(name=f"{step.result.name}_plain")
            result += [replace(step, result=plain), Op(step.result, "xor", (plain, _ZERO))]
        else:
            result.append(step)
    return tuple(result)
