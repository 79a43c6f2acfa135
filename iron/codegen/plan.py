"""Choosing a function for each statement on tiles: vector code wherever that is possible, and else scalar loops."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod

from msgspec.structs import replace

from iron.codegen.scalar.elements import outline
from iron.codegen.sharing import with_constants_as_arguments
from iron.codegen.vector.cache import vectorised
from iron.codegen.vector.lifting import as_one_statement
from iron.codegen.vector.multipliers import method_for
from iron.codegen.vector.nests import FEWEST_ELEMENTS
from iron.codegen.vector.products import choose_blocking
from iron.ir.kernel import (
    Call,
    Kernel,
    Loop,
    MatMul,
    Reduce,
    Ref,
    Stmt,
    Store,
    When,
    has_traffic,
    reads,
    uses_block_floats,
    walk,
)
from iron.ir.program import Function, Invocation, Plan, Unsupported, VectorUnit

_ANY_SHAPE_DIVIDES = 64
Objection = Callable[[Function], str | None]
"""Gives the reason, if there is one, why a core cannot use a vector function."""


@lru_cache(maxsize=256)
def plan(kernel: Kernel, target: VectorUnit, compact: bool = False, objection: Objection | None = None) -> Plan:
    """`compact` asks for the shortest code in place of the fastest."""
    calls: dict[Stmt, Invocation] = {}
    scalar: dict[Stmt, str] = {}
    remarks: dict[Stmt, str] = {}
    stores = [stmt for stmt in walk(kernel.body) if isinstance(stmt, Store)]
    general = with_constants_as_arguments(stores) if compact else {}

    def as_vector_code(store: Store, trips: Mapping[str, int]) -> Invocation:
        invocation = vectorised(store, kernel.buffers, target, trips, compact)
        # Scalar code has no block floats, so it would give another result.
        if objection and not uses_block_floats(store) and (reason := objection(invocation.function)):
            raise Unsupported(reason)
        return invocation

    def assign(store: Store, trips: Mapping[str, int]) -> None:
        for form in dict.fromkeys([general.get(store, store), store]):
            try:
                calls[store] = as_vector_code(form, trips)
            except Unsupported as refusal:
                reason = str(refusal)
                continue
            if isinstance(store.value, MatMul) and not choose_blocking(target, store.value, kernel.buffers):
                remarks[store] = f"{store.loc}: misses the matrix unit: {_misfit(store.value, target)}"
            return
        calls[store], scalar[store] = outline(general.get(store, store), kernel.buffers), reason
        if max(prod(ref.shape) for ref in (store.dest, *reads(store))) >= FEWEST_ELEMENTS:
            remarks[store] = f"{store.loc}: not vectorised: {reason}"

    def lift(loop: Loop, trips: Mapping[str, int]) -> bool:
        try:
            calls[loop] = as_vector_code(as_one_statement(loop, kernel.buffers, trips), trips)
        except Unsupported as refusal:
            if _goes_by_elements(loop):
                remarks[loop] = f"{loop.loc}: not vectorised: {refusal}"
        return loop in calls

    def visit(body: Sequence[Stmt], trips: Mapping[str, int]) -> None:
        for stmt in body:
            if isinstance(stmt, Store) and not is_one_element(stmt):
                assign(stmt, trips)
            elif isinstance(stmt, When):
                visit(stmt.body, trips)
            elif isinstance(stmt, Loop) and (has_traffic(stmt) or not lift(stmt, trips)):
                visit(stmt.body, trips if stmt.trips.terms else {**trips, stmt.variable: stmt.trips.const})

    visit(kernel.body, {})
    return Plan(calls, scalar, remarks)


def _goes_by_elements(loop: Loop) -> bool:
    """Whether an innermost loop assigns single elements only, and enough of them to fill a vector."""
    inner = [stmt for stmt in walk(loop.body) if isinstance(stmt, Store | Loop | Call)]
    is_long = bool(loop.trips.terms) or loop.trips.const >= FEWEST_ELEMENTS
    return is_long and bool(inner) and all(isinstance(stmt, Store) and is_one_element(stmt) for stmt in inner)


def _misfit(product: MatMul, target: VectorUnit) -> str:
    """Why a product goes lane by lane."""
    a, b = product.a, product.b
    whole = Ref.whole(a.ref.buffer, (_ANY_SHAPE_DIVIDES, _ANY_SHAPE_DIVIDES))
    if not (method := method_for(target, replace(product, a=replace(a, ref=whole), b=replace(b, ref=whole)))):
        return f"it cannot multiply {a.dtype} by {b.dtype} into {product.wide}"
    sizes, shape = (" x ".join(map(str, each)) for each in ((*a.ref.shape, b.ref.shape[1]), method.shape))
    return f"it takes multiples of {shape}, and this product is {sizes}"


def is_one_element(store: Store) -> bool:
    """Whether an assignment needs no loop, so that it stays in the main function."""
    return prod(store.dest.shape) == 1 and not isinstance(store.value, Reduce | MatMul)
