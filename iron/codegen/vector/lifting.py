"""Loops that users write over elements or rows, as single statements on whole tiles."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from iron.ir.affine import Affine
from iron.ir.dtypes import is_float
from iron.ir.kernel import (
    Apply,
    Buffer,
    Const,
    Expr,
    IndexValue,
    Let,
    Load,
    Loop,
    Ref,
    Require,
    Scalar,
    Stmt,
    Store,
    map_loads,
    nodes,
    walk,
)
from iron.ir.pattern import is_injective
from iron.ir.program import Unsupported

_MOST_NODES = 200


def as_one_statement(loop: Loop, buffers: Sequence[Buffer]) -> Store:
    """The destination has a stride of 0 along any loop that accumulates into it; see `accumulation`."""
    store = _lift(loop, {})
    requirements(loop)
    dest, fold = store.dest, accumulation(store)
    if not is_injective(tuple(dim for dim in dest.dims if dim[1] or not fold)):
        raise Unsupported("its trips write the same elements")
    for load in (node for node in nodes(fold[1] if fold else store.value) if isinstance(node, Load)):
        port = buffers[load.ref.buffer].port
        shared = load.ref.buffer == dest.buffer or (port is not None and port == buffers[dest.buffer].port)
        if shared and (fold or load.ref != dest):
            raise Unsupported("a trip may read what another wrote")
    return store


def requirements(loop: Loop) -> list[tuple[Require, Require]]:
    """Each unproven index in a loop that is one statement, with a check before the loop that covers all its trips."""
    loops = [stmt for stmt in walk([loop]) if isinstance(stmt, Loop)]
    inner_scalars = {stmt.name for stmt in walk([loop]) if isinstance(stmt, Let)}

    def extreme(index: Affine, sign: int) -> Affine:
        nonlinear = index.nonlinear_variables()
        if not inner_scalars.isdisjoint(index.variables()) or any(each.variable in nonlinear for each in loops):
            raise Unsupported("an index is computed in the loop")
        grows = {each.variable: index.coefficient(each.variable) * sign > 0 for each in loops}
        return index.substitute({each.variable: each.trips - 1 if grows[each.variable] else 0 for each in loops})

    def covering(require: Require) -> Require:
        first = extreme(require.first, -1)
        return replace(require, first=first, length=extreme(require.first + require.length, 1) - first)

    return [(stmt, covering(stmt)) for stmt in walk([loop]) if isinstance(stmt, Require)]


def accumulation(store: Store) -> tuple[str, Expr] | None:
    """(op, term) if terms are folded into the destination in a way that their order cannot change."""
    value, own = store.value, Load(store.dest, store.value.dtype)
    if all(stride or size == 1 for size, stride in store.dest.dims) or not isinstance(value, Apply):
        return None
    if own in value.args and (value.op in ("minimum", "maximum") or (value.op == "add" and not is_float(value.dtype))):
        return value.op, value.args[value.args[0] == own]
    return None


def _lift(stmt: Stmt, lets: Mapping[str, Expr]) -> Store:
    if isinstance(stmt, Store):
        return replace(stmt, dest=_checked(stmt.dest, lets), value=_inline(stmt.value, lets, stmt.dest.shape))
    if not isinstance(stmt, Loop) or stmt.trips.terms or stmt.trips.const < 1 or not stmt.body:
        raise Unsupported("it is not a nest of loops with constant trip counts")
    lets = dict(lets)
    for let in (inner for inner in stmt.body[:-1] if not isinstance(inner, Require)):
        if not isinstance(let, Let):
            raise Unsupported("its body is more than one assignment")
        lets[let.name] = _inline(let.value, lets, ())
    store = _lift(stmt.body[-1], lets)

    def widen(ref: Ref) -> Ref:
        if stmt.variable in ref.offset.nonlinear_variables():
            raise Unsupported("an index is not linear")
        stride = ref.offset.coefficient(stmt.variable)
        offset = ref.offset - Affine.of(stmt.variable) * stride
        return Ref(ref.buffer, offset, (stmt.trips.const, *ref.shape), (stride, *ref.strides))

    if any(isinstance(node, IndexValue) and stmt.variable in node.index.variables() for node in nodes(store.value)):
        raise Unsupported("it computes with the loop variable")
    return Store(widen(store.dest), map_loads(store.value, lambda load: Load(widen(load.ref), load.dtype)), store.loc)


def _checked(ref: Ref, lets: Mapping[str, Expr]) -> Ref:
    if not ref.offset.variables().isdisjoint(lets):
        raise Unsupported("an index is computed in the loop")
    return ref


def _inline(expr: Expr, lets: Mapping[str, Expr], shape: tuple[int, ...]) -> Expr:
    """The expression with the loop's own scalars replaced by their values."""
    match expr:
        case Scalar(name) if name in lets:
            zeros = (0,) * len(shape)
            return map_loads(lets[name], lambda x: Load(replace(x.ref, shape=shape, strides=zeros), x.dtype))
        case Load(ref):
            return Load(_checked(ref, lets), expr.dtype)
        case Apply(op, args, dtype):
            inlined = Apply(op, tuple(_inline(arg, lets, shape) for arg in args), dtype)
            if sum(1 for _ in nodes(inlined)) <= _MOST_NODES:
                return inlined
        case Const() | Scalar():
            return expr
        case IndexValue(index) if index.variables().isdisjoint(lets):
            return expr
    raise Unsupported("its body is not a short element-wise expression")
