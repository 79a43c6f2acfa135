"""Letting statements that differ only in their constants share one function, for a core that is short of space.

Python's `range` copies a statement for every trip, often with another constant in each copy. A constant that is
written as a computation on no tile is left to the caller, so it becomes an argument of the function.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from iron.ir.affine import Affine
from iron.ir.kernel import Apply, Const, Expr, Load, Reduce, Ref, Store, map_loads, nodes


def with_constants_as_arguments(stores: Sequence[Store]) -> dict[Store, Store]:
    """For each statement that has a like one with other constants, a form that leaves those to the caller."""
    groups: dict[Expr, list[Store]] = defaultdict(list)
    for store in stores:
        groups[_outline(store.value)].append(store)
    general: dict[Store, Store] = {}
    for group in groups.values():
        columns = zip(*([node for node in nodes(s.value) if isinstance(node, Const)] for s in group), strict=True)
        differs = [len(set(column)) > 1 for column in columns]
        if any(differs):
            general |= {store: replace(store, value=_generalised(store.value, differs)) for store in group}
    return general


def _outline(expr: Expr) -> Expr:
    """What like statements have in common."""
    anywhere = map_loads(expr, lambda load: Load(Ref(0, Affine(), load.ref.shape, load.ref.strides), load.dtype))
    return _map_constants(anywhere, lambda const: Const(0, const.dtype))


def _generalised(expr: Expr, differs: Sequence[bool]) -> Expr:
    flags = iter(differs)
    return _map_constants(expr, lambda const: Apply("bitcast", (const,), const.dtype) if next(flags) else const)


def _map_constants(expr: Expr, change: Callable[[Const], Expr]) -> Expr:
    """Visits them in the order of `nodes`."""
    match expr:
        case Const():
            return change(expr)
        case Apply(args=args):
            return replace(expr, args=tuple(_map_constants(arg, change) for arg in args))
        case Reduce(arg=arg):
            return replace(expr, arg=_map_constants(arg, change))
        case _:
            return expr
