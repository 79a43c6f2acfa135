"""Finding the loops over single elements whose trips NumPy can make all at once.

A trip costs Python some tenths of a microsecond for each operation, and NumPy a hundredth of that. The loop's variable
then holds an array of trips, and every index and scalar in the body follows it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from iron.ir.dtypes import Array
from iron.ir.kernel import (
    Apply,
    Expr,
    IndexValue,
    Kernel,
    Let,
    Load,
    Loop,
    MatMul,
    Reduce,
    Ref,
    Scalar,
    Store,
    nodes,
    reads,
    writes,
)

_FEWEST_TRIPS = 16
_TRIPS_AT_ONCE = 1 << 14


class Accumulation(NamedTuple):
    """`dest += addend`, trip after trip, where several trips may add to one element."""

    dest: Ref
    addend: Expr


def batches(trips: int) -> Iterator[Array]:
    """The values that the variable of such a loop takes."""
    for first in range(0, trips, _TRIPS_AT_ONCE):
        yield np.arange(first, min(trips, first + _TRIPS_AT_ONCE), dtype=np.int64)


def whole_body(loop: Loop, kernel: Kernel) -> list[Let | Store | Accumulation] | None:
    """The body for many trips at once, or None if a trip may depend on another."""
    body = [stmt for stmt in loop.body if isinstance(stmt, Let | Store) and _is_on_elements(stmt, kernel)]
    if len(body) < len(loop.body) or (not loop.trips.terms and loop.trips.const < _FEWEST_TRIPS):
        return None

    accesses = Counter(kernel.memory_of(ref) for stmt in body for ref in (*reads(stmt), *writes(stmt)))
    lets = {stmt.name: stmt.value for stmt in body if isinstance(stmt, Let)}
    uses = Counter(name for stmt in body for name in _names_used(stmt))
    single = {name: value for name, value in lets.items() if uses[name] == 1}
    whole: list[Let | Store | Accumulation] = []
    for stmt in body:
        if isinstance(stmt, Let) or (
            accesses[kernel.memory_of(stmt.dest)] == 1 and _moves_on(stmt.dest, loop.variable, lets)
        ):
            whole.append(stmt)
        elif accesses[kernel.memory_of(stmt.dest)] == 2 and (accumulation := _accumulation(stmt, single)):
            whole.append(accumulation)
        else:
            return None
    return whole


def _is_on_elements(stmt: Let | Store, kernel: Kernel) -> bool:
    refs = (*reads(stmt), *writes(stmt))
    if any(ref.shape or kernel.buffers[ref.buffer].layout or ref.buffer in kernel.unproven for ref in refs):
        return False
    return not isinstance(stmt.value, Reduce | MatMul)


def _names_used(stmt: Let | Store) -> Iterator[str]:
    """Each as often as it stands there."""
    for node in nodes(stmt.value):
        if isinstance(node, Scalar):
            yield node.name
        elif isinstance(node, IndexValue):
            yield from node.index.variables()
    for ref in (*reads(stmt), *writes(stmt)):
        yield from ref.offset.variables()


def _moves_on(dest: Ref, variable: str, lets: Mapping[str, Expr]) -> bool:
    """Whether every trip writes another element."""
    offset = dest.offset
    is_linear = variable not in offset.nonlinear_variables() and offset.variables().isdisjoint(lets)
    return is_linear and offset.coefficient(variable) != 0


def _accumulation(store: Store, single: Mapping[str, Expr]) -> Accumulation | None:
    """`single` has the values that are used once. Only through those may the old element come to the sum."""

    def value_of(expr: Expr) -> Expr:
        while isinstance(expr, Scalar) and expr.name in single:
            expr = single[expr.name]
        return expr

    total = value_of(store.value)
    if isinstance(total, Apply) and total.op == "add":
        for old, addend in (total.args, total.args[::-1]):
            if value_of(old) == Load(store.dest, total.dtype):
                return Accumulation(store.dest, addend)
    return None
