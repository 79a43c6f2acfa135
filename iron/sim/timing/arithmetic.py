"""The cycles of one statement of a core: from its schedule where iron has one, and otherwise from rates."""

from collections.abc import Iterable
from math import ceil, prod
from typing import NamedTuple

from iron.codegen.machine.core import Style, compile_function
from iron.codegen.plan import plan
from iron.codegen.vector.lifting import as_one_statement
from iron.codegen.vector.vectorise import TARGETS
from iron.device.tiles import NPU1, Generation
from iron.ir import program as vector
from iron.ir.arithmetic import FLOAT_ONLY
from iron.ir.dtypes import DType, is_float
from iron.ir.kernel import Apply, Call, Expr, Kernel, Let, Load, Loop, MatMul, Operand, Reduce, Ref, Stmt, Store, nodes
from iron.ir.pattern import normalise
from iron.sim.timing.costs import Costs

_FUNCTIONS = {*FLOAT_ONLY, "rsqrt", "floor_divide", "remainder"} - {"rint"}
_CONVERSIONS = {"cast", "bitcast"}
_LOAD_PORTS = 2
_LONGEST_SCHEDULED = 100
"""Instructions of a vector function. Scheduling a longer one can take many seconds."""


class Work(NamedTuple):
    cycles: float = 0
    operations: float = 0
    """A multiply and its add are two."""
    at_peak: float = 0
    """The cycles that the arithmetic alone needs."""

    def times(self, count: float) -> "Work":
        return Work(*(count * each for each in self))


def total(works: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*works, strict=True)))


class Arithmetic:
    """Costs the statements of one kernel, and remembers on what basis."""

    def __init__(self, kernel: Kernel, generation: Generation, costs: Costs, schedules: bool) -> None:
        self._kernel, self._costs, self._schedules = kernel, costs, schedules and generation is NPU1
        self._scalar = plan(kernel, TARGETS[generation]).scalar
        self.vectorised = plan(kernel, TARGETS[generation]).calls
        """Stores, and loops that become one vector function."""
        self.bases: set[str] = set()
        self.assumptions: list[str] = []

    def work(self, stmt: Let | Store | Call | Loop) -> Work:
        """A loop must be one that is vectorised."""
        if isinstance(stmt, Let):
            return Work(sum(isinstance(node, Apply | Load) for node in nodes(stmt.value)))
        single = as_one_statement(stmt, self._kernel.buffers) if isinstance(stmt, Loop) else stmt
        work = _at_peak_rates(single, self._costs)
        if isinstance(single, Call):
            name, loc = single.function.name, single.function.loc
            self.assumptions.append(f"{loc}: external kernel {name!r} only reads and writes its arguments, once")
        elif stmt not in self.vectorised or stmt in self._scalar:
            self.bases.add("scalar rates")
            return work._replace(cycles=_scalar_cycles(single, self._costs))
        elif cycles := self._scheduled(stmt):
            self.bases.add("schedules")
            return work._replace(cycles=cycles)
        elif not isinstance(single.value, MatMul):
            issued = _vector_operations(self.vectorised[stmt].function.body)
            work = work._replace(cycles=max(work.cycles, self._costs.statement + issued))
        self.bases.add("peak rates")
        return work

    def _scheduled(self, stmt: Stmt) -> int | None:
        if not self._schedules or len(list(vector.walk(self.vectorised[stmt].function.body))) > _LONGEST_SCHEDULED:
            return None
        return compile_function(self.vectorised[stmt].function, NPU1, Style()).cycles


def _vector_operations(body: Iterable[vector.Instruction]) -> int:
    """As executed. A core starts one in each cycle."""
    return sum(
        each.trips * _vector_operations(each.body)
        if isinstance(each, vector.Loop)
        else isinstance(each, vector.Op | vector.Multiply)
        for each in body
    )


def _scalar_cycles(stmt: Store, costs: Costs) -> float:
    """Every load, operation and store of every element, one after another. A core has no scalar float unit."""
    value = stmt.value
    if isinstance(value, MatMul):
        return 2 * _macs(value) * costs.scalar * (costs.function if is_float(value.dtype) else 1)
    steps = 1.0
    for node in (node for node in set(nodes(value)) if isinstance(node, Load) or _is_operation(node)):
        emulated = isinstance(node, Apply | Reduce) and (is_float(node.dtype) or node.op in _FUNCTIONS)
        steps += costs.function if emulated else 1
    return _elements(stmt) * steps * costs.scalar


def _macs(product: MatMul) -> int:
    return prod(product.a.ref.shape) * product.b.ref.shape[-1]


def _elements(stmt: Store) -> int:
    return prod(stmt.value.shape if isinstance(stmt.value, Reduce) else stmt.dest.shape)


def _at_peak_rates(stmt: Store | Call, costs: Costs) -> Work:
    if isinstance(stmt, Call):
        operands = [arg for arg in stmt.args if isinstance(arg, Operand)]
        loads = sum(_access(arg.ref, arg.dtype, costs) for arg in operands if arg.reads) / _LOAD_PORTS
        stores = sum(_access(arg.ref, arg.dtype, costs) for arg in operands if arg.writes)
        return Work(costs.statement + max(loads, stores))
    value, stores = stmt.value, _access(stmt.dest, stmt.value.dtype, costs)
    if isinstance(value, MatMul):
        # Accumulators are loaded before their multiplies and stored after them, with no overlap.
        macs = _macs(value)
        at_peak = macs / _mac_rate(max(value.a.dtype, value.b.dtype, key=lambda dtype: dtype.itemsize), costs)
        loads = _access(value.acc.ref, value.acc.dtype, costs) if value.acc else 0
        return Work(costs.statement + at_peak + loads + stores, 2 * macs, at_peak)
    elements = _elements(stmt)
    operations = [node for node in dict.fromkeys(nodes(value)) if _is_operation(node)]
    at_peak = sum(ceil(elements * node.dtype.itemsize / costs.vector) * _weight(node, costs) for node in operations)
    loads = sum(_access(node.ref, node.dtype, costs) for node in set(nodes(value)) if isinstance(node, Load))
    return Work(costs.statement + max(at_peak, loads / _LOAD_PORTS, stores), elements * len(operations), at_peak)


def _is_operation(node: Expr) -> bool:
    return isinstance(node, Reduce) or (isinstance(node, Apply) and node.op not in _CONVERSIONS)


def _weight(node: Expr, costs: Costs) -> float:
    if isinstance(node, Apply) and node.op in _FUNCTIONS:
        return costs.function
    # A product of operands that were only just widened is one narrow multiply.
    if isinstance(node, Apply) and node.op == "multiply" and any(_width(arg) > 2 for arg in node.args):
        return costs.wide_multiply
    return 1


def _width(expr: Expr) -> int:
    narrower = expr.args if isinstance(expr, Apply) and expr.op == "cast" else ()
    return min(each.dtype.itemsize for each in (expr, *narrower))


def _mac_rate(dtype: DType, costs: Costs) -> float:
    rates = {"int8": costs.macs_int8, "int16": costs.macs_int16, "bfloat16": costs.macs_bfloat16}
    return rates.get(dtype.name.removeprefix("u"), costs.vector / dtype.itemsize / costs.wide_multiply)


def _access(ref: Ref, dtype: DType, costs: Costs) -> float:
    """Cycles of one memory port. Each run of adjacent elements takes at least one."""
    dims = normalise(sorted((dim for dim in ref.dims if dim[1]), key=lambda dim: -abs(dim[1])))
    run = dims[-1][0] if dims and dims[-1][1] == 1 else 1
    return prod(size for size, _ in dims) // run * ceil(run * dtype.itemsize / costs.memory_port)
