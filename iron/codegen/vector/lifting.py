"""Loops that users write over elements or rows, as single statements on whole tiles."""

from collections.abc import Mapping, Sequence
from functools import reduce

from msgspec.structs import replace

from iron.ir.affine import Affine, Nonlinear, Ranges
from iron.ir.diagnostics import Loc
from iron.ir.dtypes import INT32, INT64, DType, is_float, limits_of
from iron.ir.interleaving import as_one
from iron.ir.intervals import within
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
    Role,
    Scalar,
    Store,
    map_loads,
    nodes,
    walk,
)
from iron.ir.pattern import is_injective
from iron.ir.program import Unsupported

_MOST_NODES = 200
COUNTING = Buffer(Role.CONSTANT, (1 << 31,), INT32, Loc("", 0))
"""A buffer that is nowhere, and whose nth element is n. It is put after the kernel's, and has the number -1.

A loop variable is read from it, so that it is cut and merged with the loops as any other operand is.
"""
_NONLINEAR = {"mul": "multiply", "floordiv": "floor_divide", "mod": "remainder", "min": "minimum", "max": "maximum"}


def as_one_statement(loop: Loop, buffers: Sequence[Buffer], trips: Mapping[str, int] | None = None) -> Store:
    """The destination has a stride of 0 along any loop that accumulates into it; see `accumulation`.

    `trips` has the trip counts of those loops around this one that have a constant one.
    """
    loops, assignments = _nest(loop, {})
    lifter = _Lifter(loops, trips or {})
    lifted = [lifter.store(assignment) for assignment in assignments]
    if not (store := lifted[0] if len(lifted) == 1 else as_one(lifted)):
        raise Unsupported("its body is more than one assignment")
    requirements(loop)
    buffers = [*buffers, COUNTING]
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


def _nest(loop: Loop, lets: Mapping[str, Expr]) -> tuple[dict[str, int], list[Store]]:
    """The trips of each loop from this one inwards, and the innermost one's assignments."""
    if loop.trips.terms or loop.trips.const < 1:
        raise Unsupported("its number of trips is not a constant")
    lets, own, assignments = dict(lets), {loop.variable: loop.trips.const}, list[Store]()
    for stmt in loop.body:
        if isinstance(stmt, Let):
            lets[stmt.name] = _inline(stmt.value, lets, ())
        elif isinstance(stmt, Store):
            value = _inline(stmt.value, lets, stmt.dest.shape)
            assignments.append(Store(_checked(stmt.dest, lets), value, stmt.loc))
        elif isinstance(stmt, Loop) and stmt is loop.body[-1] and not assignments:
            inner, assignments = _nest(stmt, lets)
            read = {node.ref.buffer for value in lets.values() for node in nodes(value) if isinstance(node, Load)}
            if any(assignment.dest.buffer in read for assignment in assignments):
                raise Unsupported("an element is read before the loop that changes it")
            own |= inner
        elif not isinstance(stmt, Require):
            raise Unsupported("its body is more than one assignment")
    if not assignments:
        raise Unsupported("it assigns nothing")
    return own, assignments


class _Lifter:
    """Gives an assignment a leading axis for each loop around it."""

    def __init__(self, loops: Mapping[str, int], outer: Mapping[str, int]) -> None:
        self.loops = loops
        self.ranges: Ranges = {name: (Affine(), Affine(trips - 1)) for name, trips in {**outer, **loops}.items()}

    def store(self, store: Store) -> Store:
        return Store(self._ref(store.dest), self._expr(store.value, store.dest.shape), store.loc)

    def _ref(self, ref: Ref) -> Ref:
        if not ref.offset.nonlinear_variables().isdisjoint(self.loops):
            raise Unsupported("an index is not linear")
        strides = map(ref.offset.coefficient, self.loops)
        offset = ref.offset.substitute(dict.fromkeys(self.loops, 0))
        return Ref(ref.buffer, offset, (*self.loops.values(), *ref.shape), (*strides, *ref.strides))

    def _expr(self, expr: Expr, shape: tuple[int, ...]) -> Expr:
        match expr:
            case Load(ref, dtype):
                return Load(self._ref(ref), dtype)
            case Apply(op, args, dtype):
                return Apply(op, tuple(self._expr(arg, shape) for arg in args), dtype)
            case IndexValue(index, dtype) if not index.variables().isdisjoint(self.loops):
                wide = INT32 if dtype.itemsize <= 4 and not is_float(dtype) and self._fits_inside(index) else INT64
                return cast(self._index(index, wide, shape), dtype)
        return expr

    def _fits(self, index: Affine) -> bool:
        return index.variables() <= self.ranges.keys() and within(index.bounds(self.ranges), limits_of(INT32))

    def _fits_inside(self, index: Affine) -> bool:
        """Whether 32 bits hold each operand that must not wrap."""
        terms = [term for term, _ in index.terms if isinstance(term, Nonlinear)]
        sides = [(term.op, side) for term in terms for side in (term.left, term.right)]
        return all(self._fits_inside(side) and (op == "mul" or self._fits(side)) for op, side in sides)

    def _index(self, index: Affine, dtype: DType, shape: tuple[int, ...]) -> Expr:
        """Arithmetic for an index, which wraps in `dtype`."""
        moving = [
            (term, factor) for term, factor in index.terms if not Affine.of(term).variables().isdisjoint(self.loops)
        ]
        rest = index - Affine(0, tuple(moving))
        parts: list[Expr] = []
        if rest.terms:
            parts.append(IndexValue(rest, dtype))
        elif rest.const or not moving:
            parts.append(_wrapped(rest.const, dtype))
        for term, factor in moving:
            if isinstance(term, Nonlinear):
                sides = tuple(self._index(side, dtype, shape) for side in (term.left, term.right))
                value: Expr = Apply(_NONLINEAR[term.op], sides, dtype)
            else:
                value = cast(Load(self._ref(Ref(-1, Affine.of(term), shape, (0,) * len(shape))), INT32), dtype)
            parts.append(value if factor == 1 else Apply("multiply", (value, _wrapped(factor, dtype)), dtype))
        return reduce(lambda total, part: Apply("add", (total, part), dtype), parts)


def _wrapped(number: int, dtype: DType) -> Const:
    return Const(number % (1 << 8 * dtype.itemsize), dtype)


def cast(expr: Expr, dtype: DType) -> Expr:
    """An expression in a type, with no cast if it has that type already."""
    return expr if expr.dtype == dtype else Apply("cast", (expr,), dtype)


def _checked(ref: Ref, lets: Mapping[str, Expr]) -> Ref:
    if not ref.offset.variables().isdisjoint(lets):
        raise Unsupported("an index comes from data; a look-up is vectorised if it is written as table[tile]")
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
