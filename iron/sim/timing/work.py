"""The arithmetic in a statement, for the roofline, and the one estimate of time that is not read from machine code."""

from collections.abc import Iterable
from math import ceil, prod
from typing import NamedTuple

from iron.ir.dtypes import DType
from iron.ir.kernel import Apply, Call, Expr, MatMul, Operand, Reduce, Store, nodes
from iron.sim.timing.costs import Costs

_CONVERSIONS = ("cast", "bitcast")
_LOAD_PORTS = 2
_PARTIAL_PRODUCTS = 4
"""The 16-bit products that one of 32 bits takes."""


class Work(NamedTuple):
    """An amount of arithmetic."""

    operations: float = 0
    """A multiply and its add are two."""
    at_peak: float = 0
    """The cycles that they would take if the vector unit did nothing else."""

    def times(self, count: float) -> "Work":
        return Work(count * self.operations, count * self.at_peak)


def total(works: Iterable[Work]) -> Work:
    """The arithmetic of several statements together."""
    return Work(*map(sum, zip(*works, strict=True)))


def work_of(stmt: Store, costs: Costs) -> Work:
    """The operations of one assignment as the user wrote it, however many instructions they become."""
    value = stmt.value
    if isinstance(value, MatMul):
        macs = prod(value.a.ref.shape) * value.b.ref.shape[-1]
        if value.precision == "block":  # Their mantissas are bytes.
            return Work(2 * macs, macs / costs.macs_int8)
        return Work(2 * macs, macs / min(_mac_rate(value.a.dtype, costs), _mac_rate(value.b.dtype, costs)))
    elements = prod(value.shape if isinstance(value, Reduce) else stmt.dest.shape)
    operations = [node for node in set(nodes(value)) if _is_operation(node)]
    vectors = sum(ceil(elements * node.dtype.itemsize / costs.vector) for node in operations)
    return Work(elements * len(operations), vectors)


def _is_operation(node: Expr) -> bool:
    return isinstance(node, Reduce) or (isinstance(node, Apply) and node.op not in _CONVERSIONS)


def _mac_rate(dtype: DType, costs: Costs) -> float:
    rates = {"int8": costs.macs_int8, "int16": costs.macs_int16, "bfloat16": costs.macs_bfloat16}
    return rates.get(dtype.name.removeprefix("u"), costs.macs_int16 / _PARTIAL_PRODUCTS)


def cycles_at_peak_rates(call: Call, costs: Costs) -> int:
    """For C++ that has not been compiled: one pass over its arguments, at the rate of the memory ports."""
    loaded = stored = 0
    for operand in call.args:
        if isinstance(operand, Operand):
            nbytes = prod(operand.ref.shape) * operand.dtype.itemsize
            if operand.reads:
                loaded += nbytes
            if operand.writes:
                stored += nbytes
    return ceil(costs.call + max(loaded / _LOAD_PORTS, stored) / costs.memory_port)
