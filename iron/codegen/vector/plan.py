"""Which statements of a core become vector functions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from iron.codegen.vector.lifting import as_one_statement
from iron.codegen.vector.vectorise import vectorise
from iron.ir.kernel import Kernel, Loop, Stmt, Store, When, has_traffic
from iron.ir.program import Invocation, Target, Unsupported


class Plan(NamedTuple):
    calls: dict[Stmt, Invocation]
    """For stores, and for whole loops whose bodies then need no code."""
    scalar: dict[Store, str]
    """Why each of the other stores is left."""


@lru_cache(maxsize=64)
def plan(kernel: Kernel, target: Target, stack: int | None = None) -> Plan:
    """Given the size of the core's stack, leaves out functions that might overrun it."""
    result = Plan({}, {})

    def invocation(store: Store, trips: Mapping[str, int]) -> Invocation:
        return vectorise(store, kernel.buffers, target, trips, stack)

    def visit(body: Sequence[Stmt], trips: Mapping[str, int]) -> None:
        for stmt in body:
            if isinstance(stmt, Store):
                try:
                    result.calls[stmt] = invocation(stmt, trips)
                except Unsupported as reason:
                    result.scalar[stmt] = str(reason)
            elif isinstance(stmt, When):
                visit(stmt.body, trips)
            elif isinstance(stmt, Loop):
                if not has_traffic(stmt):
                    with suppress(Unsupported):
                        result.calls[stmt] = invocation(as_one_statement(stmt, kernel.buffers), trips)
                        continue
                visit(stmt.body, trips if stmt.trips.terms else {**trips, stmt.variable: stmt.trips.const})

    visit(kernel.body, {})
    return result
