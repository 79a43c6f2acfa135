"""Choosing a function for each statement on tiles: vector code wherever that is possible, and else scalar loops."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from math import prod

from iron.codegen.scalar.elements import outline
from iron.codegen.sharing import with_constants_as_arguments
from iron.codegen.vector.lifting import as_one_statement
from iron.codegen.vector.vectorise import vectorise
from iron.ir.kernel import Kernel, Loop, MatMul, Reduce, Stmt, Store, When, has_traffic, uses_block_floats, walk
from iron.ir.program import Function, Invocation, Plan, Target, Unsupported

Objection = Callable[[Function], str | None]
"""Gives the reason, if there is one, why a core cannot use a vector function."""


@lru_cache(maxsize=256)
def plan(kernel: Kernel, target: Target, compact: bool = False, objection: Objection | None = None) -> Plan:
    """`compact` asks for the shortest code in place of the fastest."""
    calls: dict[Stmt, Invocation] = {}
    scalar: dict[Stmt, str] = {}
    stores = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Store)]
    general = with_constants_as_arguments(stores) if compact else {}

    def as_vector_code(store: Store, trips: Mapping[str, int]) -> Invocation:
        invocation = vectorise(store, kernel.buffers, target, trips, compact)
        # Scalar code has no block floats, so it would give another result.
        if objection and not uses_block_floats(store) and (reason := objection(invocation.function)):
            raise Unsupported(reason)
        return invocation

    def assign(store: Store, trips: Mapping[str, int]) -> None:
        for form in dict.fromkeys([general.get(store, store), store]):
            try:
                calls[store] = as_vector_code(form, trips)
                return
            except Unsupported as refusal:
                reason = str(refusal)
        calls[store], scalar[store] = outline(general.get(store, store), kernel.buffers), reason

    def visit(body: Sequence[Stmt], trips: Mapping[str, int]) -> None:
        for stmt in body:
            if isinstance(stmt, Store) and not is_one_element(stmt):
                assign(stmt, trips)
            elif isinstance(stmt, When):
                visit(stmt.body, trips)
            elif isinstance(stmt, Loop):
                if not has_traffic(stmt):
                    with suppress(Unsupported):
                        calls[stmt] = as_vector_code(as_one_statement(stmt, kernel.buffers), trips)
                        continue
                visit(stmt.body, trips if stmt.trips.terms else {**trips, stmt.variable: stmt.trips.const})

    visit(kernel.body, {})
    return Plan(calls, scalar)


def is_one_element(store: Store) -> bool:
    """Whether an assignment needs no loop, so that it stays in the main function."""
    return prod(store.dest.shape) == 1 and not isinstance(store.value, Reduce | MatMul)
