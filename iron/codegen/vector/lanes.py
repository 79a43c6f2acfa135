"""Element-wise arithmetic on one vector of every type."""

from collections.abc import Sequence
from itertools import chain, product
from typing import Any
from weakref import proxy

import numpy as np

from iron.codegen import elementary, fixed_point
from iron.codegen.expansions import EXPANSIONS
from iron.codegen.terms import Term
from iron.codegen.vector import longs, shuffles
from iron.codegen.vector.builder import Builder
from iron.codegen.vector.floats import Floats
from iron.codegen.vector.integers import Integers, Mask
from iron.codegen.vector.longs import Long
from iron.ir import arithmetic
from iron.ir.dtypes import BF16, BOOL, F32, INT32, INT64, UINT32, DType, bits_of, is_float
from iron.ir.kernel import Const
from iron.ir.program import REGISTER, Function, Mode, Unsupported, Value, VectorUnit

Lanes = Value | Mask | Long


class VectorArithmetic:
    """The `Arithmetic` of vector code, which hands each operation to the code for its type."""

    def __init__(self, builder: Builder, target: VectorUnit, lanes: int, mode: Mode, shares: bool = False) -> None:
        """With `shares`, the longest operations become calls of the routines that `shared_routine` makes."""
        self.builder, self.target, self.shares = builder, target, shares
        # With no cycle, a way of writing a statement that is not chosen is freed at once.
        self.integers = Integers(builder, lanes, mode, proxy(self))
        self.floats = Floats(self.integers, target.float_lanes)

    def constant(self, bits: int, dtype: DType) -> Lanes:
        if dtype == BOOL:
            return Mask((-bits,))
        if dtype == INT64:
            return Long(self.integers.splat(bits, UINT32), self.integers.splat(bits >> 32, INT32))
        return self.integers.splat(bits, dtype)

    def _number(self, x: Lanes) -> np.generic | None:
        if not isinstance(x, Value) or not isinstance(bits := self.builder.splatted(x), int):
            return None
        return arithmetic.value_of(Const(bits % (1 << 8 * x.dtype.itemsize), x.dtype))

    def _is_shared(self, op: str, args: Sequence[Any], dtype: DType) -> bool:
        return (op, dtype) in SHARED and not (op == "multiply" and self.floats.is_short_product(*args))

    def apply(self, op: str, args: Sequence[Any], source: DType, result: DType) -> Any:
        if op in ("cast", "bitcast") and source == result:
            return args[0]
        if op == "bitcast":
            return self.builder.view(args[0], result)
        if op == "where" and args[0].parts in ((0,), (-1,)):
            return args[1 if bool(args[0].parts[0]) != args[0].inverted else 2]
        numbers = [self._number(arg) for arg in args]
        if all(number is not None for number in numbers) and op in arithmetic.OPERATIONS:
            with np.errstate(all="ignore"):
                return self.constant(bits_of(arithmetic.function_of(op, result)(*numbers), result), result)
        if op == "divide" and (power := self.floats.power_of_two(args[1])) is not None:
            return (Term(self, args[0], source) * 2.0**-power).value
        if self.shares and self._is_shared(op, args, source):
            if lanes_for(op, source, self.target) > self.integers.lanes:
                raise Unsupported("integer products need 32 lanes")
            pieces = zip(*(self.builder.pieces(arg, lanes_for(op, source, self.target)) for arg in args), strict=True)
            return self.builder.join(*(self.builder.call(shared_name(op, source), each, each[0]) for each in pieces))
        if op == "join_bits" and result != INT64:
            run = shuffles.interleave(self.builder, args, self.integers.lanes)
            return self.builder.assemble([self.builder.view(register, result) for register in run], self.integers.lanes)
        if op in EXPANSIONS:
            return EXPANSIONS[op](*(Term(self, arg, source) for arg in args)).value
        if INT64 in (source, result):
            return longs.apply(self.integers, op, args, source, result)
        if is_float(source) or is_float(result):
            return self.floats.apply(op, args, source, result)
        return self.integers.apply(op, args, source, result)


FLOAT_MODE = Mode("half_even", saturates=False)
SHARED = (
    *product(elementary.FUNCTIONS, (BF16, F32)),
    *product(("sigmoid", "silu", "swiglu", "gelu"), (BF16,)),
    *product(("rough_exp", "multiply"), (F32,)),
)
"""The operations and types for which there is a shared routine."""


def lanes_for(op: str, dtype: DType, target: VectorUnit) -> int:
    """How many lanes the unit has that does most of a long operation."""
    return fixed_point.LANES if op == "multiply" or fixed_point.in_fixed_point(op, dtype) else target.float_lanes


def shared_name(op: str, dtype: DType) -> str:
    """The name of the routine for an operation that statements share."""
    return f"{op}_{dtype}_lanes"


def shared_routine(op: str, dtype: DType, target: VectorUnit) -> Function:
    """An elementary function, or a float32 product, on one vector."""
    builder, lanes, per_register = Builder(), lanes_for(op, dtype, target), REGISTER // dtype.itemsize
    parameters = [
        [builder.fresh(dtype, per_register) for _ in range(0, lanes, per_register)]
        for _ in range(2 if op in ("multiply", "divide", "swiglu") else 1)
    ]
    operands = [builder.assemble(registers, lanes) for registers in parameters]
    value = VectorArithmetic(builder, target, lanes, FLOAT_MODE).apply(op, operands, dtype, dtype)
    arguments, results = tuple(chain.from_iterable(parameters)), tuple(builder.registers(value))
    return Function(0, arguments, FLOAT_MODE, builder.finish(results), ordered=False, results=results)
