"""Bounds on the integers of a core, whatever data it is given.

Tracing bounds each scalar as it is made. It cannot bound a tile, which may be written again later. With the whole
kernel at hand, the elements of a buffer lie within the bounds of all that is ever stored in it. That proves
`table[x >> 8]` for a tile `x`, a table of indices, and a position that is kept in an `iron.local`.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from iron.ir.affine import PARAMETER, Affine, Ranges
from iron.ir.arithmetic import value_of
from iron.ir.dtypes import BOOL, DType, is_float, is_integer, limits_of
from iron.ir.graph import ParameterDecl
from iron.ir.intervals import Interval, result_interval, spanning, within
from iron.ir.kernel import (
    Apply,
    Const,
    Expr,
    IndexValue,
    Kernel,
    Let,
    Load,
    Loop,
    Reduce,
    Require,
    Role,
    Scalar,
    Stmt,
    Store,
    walk,
    writes,
)

_OWN_STORAGE = (Role.LOCAL, Role.CONSTANT, Role.TEMPORARY)
"""The buffers that nothing but the kernel writes."""


class ValueRanges:
    """Bounds on each integer scalar and buffer of a kernel, which hold at all times."""

    def __init__(self, kernel: Kernel, parameters: Mapping[str, ParameterDecl]) -> None:
        self._kernel = kernel
        self._variables: dict[str, Interval] = {}
        for name, parameter in parameters.items():
            if is_integer(parameter.dtype):
                self._variables[PARAMETER + name] = parameter.bounds or limits_of(parameter.dtype)
        self._buffers: dict[int, Interval] = {}
        # A buffer is bounded only after its last store. The second pass brings that to the reads before the store.
        self._narrow()
        self._narrow()

    def proves(self, require: Require) -> bool:
        """Whether a requirement is sure to be met."""
        lowest = self._of_index(require.first)[0]
        end = self._of_index(require.first + require.length)[1]
        return lowest >= 0 and end <= require.size

    def _narrow(self) -> None:
        statements = list(walk(self._kernel.body))
        last_store = {ref.buffer: stmt for stmt in statements for ref in writes(stmt)}
        stored: dict[int, list[int]] = {}
        for number, buffer in enumerate(self._kernel.buffers):
            if buffer.role not in _OWN_STORAGE or is_float(buffer.dtype):
                continue
            stored[number] = []
            if buffer.init is not None:
                contents = np.frombuffer(buffer.init, buffer.dtype)
                stored[number] += [int(contents.min()), int(contents.max())]
                if number not in last_store:
                    self._buffers[number] = spanning(stored[number])
        for stmt in statements:
            self._note_variable(stmt)
            for number in (ref.buffer for ref in writes(stmt) if ref.buffer in stored):
                dtype = self._kernel.buffers[number].dtype
                stored[number] += self._of(stmt.value) if isinstance(stmt, Store) else _of_type(dtype)
                if stmt is last_store[number]:
                    self._buffers[number] = spanning(stored[number])

    def _note_variable(self, stmt: Stmt) -> None:
        if isinstance(stmt, Loop):
            self._variables[stmt.variable] = 0, max(self._of_index(stmt.trips)[1] - 1, 0)
        elif isinstance(stmt, Let) and not is_float(stmt.value.dtype):
            low, high = self._of(stmt.value)
            if stmt.bounds and within(stmt.bounds, (low, high)):
                low, high = stmt.bounds
            self._variables[stmt.name] = low, high

    def _of_index(self, index: Affine) -> Interval:
        ranges: Ranges = {}
        for name in sorted(index.variables()):
            low, high = self._variables[name]
            ranges[name] = Affine(low), Affine(high)
        return index.bounds(ranges)

    def _of(self, expr: Expr) -> Interval:
        """Bounds on an integer or boolean expression. Where it may wrap, they are those of its type."""
        exact, whole = self._before_wrapping(expr), _of_type(expr.dtype)
        return exact if exact and within(exact, whole) else whole

    def _before_wrapping(self, expr: Expr) -> Interval | None:
        match expr:
            case Const():
                number = int(value_of(expr).item())
                return number, number
            case Scalar(name):
                return self._variables.get(name)
            case IndexValue(index):
                return self._of_index(index)
            case Load(ref):
                return self._buffers.get(ref.buffer)
            case Reduce("minimum" | "maximum", arg):
                return self._of(arg)
            case Reduce("add", arg, shape, axes):
                low, high = self._of(arg)
                terms = prod(shape[axis] for axis in axes)
                return low * terms, high * terms
            case Apply("look_up", (table, _)):
                return self._of(table)
            case Apply("where", (_, first, second)):
                return result_interval("where", self._of(first), self._of(second))
            case Apply(op, args, dtype) if dtype != BOOL and not any(is_float(arg.dtype) for arg in args):
                return result_interval(op, *map(self._of, args))
            case _:
                return None


def _of_type(dtype: DType) -> Interval:
    return (0, 1) if dtype == BOOL else limits_of(dtype)
