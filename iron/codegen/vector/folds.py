"""A statement in the one form that loop nests take, and the other ways to write it that may be quicker."""

from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from iron.codegen.terms import UINT8, span_of_type
from iron.codegen.vector.idioms import with_short_functions
from iron.codegen.vector.integers import holds
from iron.codegen.vector.lifting import accumulation, cast
from iron.ir.dtypes import BOOL, INT32, INT64, is_float
from iron.ir.interleaving import MOST_PARTS, apart
from iron.ir.kernel import Apply, Expr, Load, Reduce, Ref, Store, map_loaded_refs, nodes

_MOST_UNROLLED_NODES = 200


class Fold(NamedTuple):
    """`dest = fold(op, terms, initial)` over the `folded` axes, along which the destination has a stride of 0.

    Without an `op`, the first term goes to the destination, and each other one `spacing` elements further.
    """

    dest: Ref
    terms: tuple[Expr, ...]
    folded: tuple[int, ...] = ()
    op: str | None = None
    initial: Expr | None = None
    spacing: int = 1

    @property
    def nodes(self) -> list[Expr]:
        return [node for expr in (*self.terms, self.initial) if expr for node in nodes(expr)]

    @property
    def dests(self) -> list[Ref]:
        """Of each term that is stored by itself. Those that lie side by side are stored as one run."""
        count = 1 if self.op or self.spacing == 1 else len(self.terms)
        return [replace(self.dest, offset=self.dest.offset + turn * self.spacing) for turn in range(count)]

    @property
    def refs(self) -> list[Ref]:
        """Each once, and the destinations first."""
        return list(dict.fromkeys([*self.dests, *(node.ref for node in self.nodes if isinstance(node, Load))]))

    def map_refs(self, change: Callable[[Ref], Ref]) -> "Fold":
        initial = self.initial and map_loaded_refs(self.initial, change)
        terms = tuple(map_loaded_refs(term, change) for term in self.terms)
        return self._replace(dest=change(self.dest), terms=terms, initial=initial)


def fold_of(store: Store) -> Fold:
    """For any statement but a matrix product."""
    dest, value = store.dest, store.value
    if isinstance(value, Reduce):
        kept = iter(dest.strides)
        strides = tuple(0 if axis in value.axes else next(kept) for axis in range(len(value.shape)))
        fold = Fold(replace(dest, shape=value.shape, strides=strides), (_summand(value),), value.axes, value.op)
    elif found := accumulation(store):
        folded = tuple(axis for axis, stride in enumerate(dest.strides) if not stride)
        fold = Fold(dest, (found[1],), folded, found[0], Load(dest, value.dtype))
    elif parts := apart(store):
        fold = Fold(parts[0].dest, tuple(part.value for part in parts), spacing=dest.strides[-1])
    else:
        fold = Fold(dest, (value,))
    return _forwards(fold._replace(terms=tuple(map(with_short_functions, fold.terms))))


def _summand(reduce: Reduce) -> Expr:
    """The term of a reduction, in the cheapest type that gives the same result."""
    arg = reduce.arg
    if arg.dtype == BOOL:
        return cast(arg, UINT8)
    if arg.dtype == INT64 and isinstance(arg, Apply) and arg.op == "cast" and not is_float(arg.args[0].dtype):
        count, (low, high) = prod(reduce.shape[axis] for axis in reduce.axes), span_of_type(arg.args[0].dtype)
        if holds(INT32, (low * count, high * count)):
            return cast(arg.args[0], INT32)
    return arg


def _with_axis(ref: Ref, axis: int, first: int, size: int, step: int) -> Ref:
    """The elements `first`, `first + step` and so on along one axis."""
    shape, strides = list(ref.shape), list(ref.strides)
    shape[axis], strides[axis] = size, ref.strides[axis] * step
    return Ref(ref.buffer, ref.offset + first * ref.strides[axis], tuple(shape), tuple(strides))


def _every(fold: Fold, axis: int, step: int, first: int) -> Fold:
    return fold.map_refs(lambda ref: _with_axis(ref, axis, first, ref.shape[axis] // step, step))


def _backwards(fold: Fold, axis: int) -> Fold:
    return fold.map_refs(lambda ref: _with_axis(ref, axis, ref.shape[axis] - 1, ref.shape[axis], -1))


def _forwards(fold: Fold) -> Fold:
    """With every axis in the direction of the destination's storage; or, if it is folded, of most loads'."""
    for axis in range(len(fold.dest.shape)):
        strides = [ref.strides[axis] for ref in fold.refs]
        if strides[0] < 0 or (axis in fold.folded and min(strides) < 0 and max(strides) == 0):
            fold = _backwards(fold, axis)
    return fold


def unrolled_forms(fold: Fold) -> Iterator[Fold]:
    """With a term for each of a few neighbours along an axis, so that they can be loaded or stored together."""
    for axis, size in enumerate(fold.dest.shape):
        for count in _neighbours(fold, axis):
            if size % count == 0 and count * len(fold.nodes) <= _MOST_UNROLLED_NODES:
                terms = tuple(term for first in range(count) for term in _every(fold, axis, count, first).terms)
                yield _every(fold, axis, count, 0)._replace(terms=terms, spacing=fold.dest.strides[axis])


def _neighbours(fold: Fold, axis: int) -> set[int]:
    size = fold.dest.shape[axis]
    if axis not in fold.folded:
        is_short = not fold.op and len(fold.terms) == 1 and 1 < size <= MOST_PARTS and size < prod(fold.dest.shape)
        return {size} if is_short and any(_is_woven(ref, axis) for ref in fold.refs) else set()
    # A load that steps by n from one result to the next has n terms of a result side by side.
    kept = [other for other, extent in enumerate(fold.dest.shape) if other not in fold.folded and extent > 1]
    steps = {abs(ref.strides[other]) for ref in fold.refs if abs(ref.strides[axis]) == 1 for other in kept}
    return {min(step, size) for step in steps if 1 < step <= MOST_PARTS and size > 1}


def _is_woven(ref: Ref, axis: int) -> bool:
    """Whether the elements along an axis lie side by side, between those that another axis steps to."""
    return abs(ref.strides[axis]) == 1 and any(size > 1 and 1 < abs(stride) <= MOST_PARTS for size, stride in ref.dims)
