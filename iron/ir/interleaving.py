"""Assignments that take turns along an axis, such as those to `y[0::2]` and `y[1::2]`, as one.

They then store whole vectors. Those that write planes from the same pixels are joined alike, to take them apart once.
Its value is the operation "interleave", and its shape has one more axis: the last, which says whose turn it is.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from iron.ir.kernel import Apply, Expr, Load, MatMul, Reduce, Ref, Store, map_loads
from iron.ir.pattern import is_injective

MOST_PARTS = 8


def is_interleaving(value: Expr) -> bool:
    """Whether a `Store` value is that of several assignments."""
    return isinstance(value, Apply) and value.op == "interleave"


def is_element_wise(store: Store) -> bool:
    """Whether an assignment computes each element by itself, and has not been merged with others."""
    return not (isinstance(store.value, Reduce | MatMul) or is_interleaving(store.value))


def phases_of(ref: Ref) -> int:
    """How many references like this one would fill the gaps between its elements, if that is a few; or else 1."""
    step = min((abs(stride) for size, stride in ref.dims if size > 1 and stride), default=1)
    return step if step <= MOST_PARTS else 1


def as_one(stores: Sequence[Store]) -> Store | None:
    """The one assignment that does what these do, if their destinations are alike, evenly spaced and apart.

    None of them may read what another writes.
    """
    ordered = sorted(stores, key=lambda store: store.dest.offset.const)
    first, count = ordered[0].dest, len(stores)
    spacing = ordered[1].dest.offset.const - first.offset.const
    for turn, store in enumerate(ordered):
        if not is_element_wise(store) or store.dest != replace(first, offset=first.offset + turn * spacing):
            return None
    if count > MOST_PARTS or not is_injective((*first.dims, (count, spacing))):
        return None
    shape = (*first.shape, count)

    def widen(load: Load) -> Load:
        return Load(replace(load.ref, shape=shape, strides=(*load.ref.strides, 0)), load.dtype)

    parts = tuple(map_loads(store.value, widen) for store in ordered)
    dest = replace(first, shape=shape, strides=(*first.strides, spacing))
    return Store(dest, Apply("interleave", parts, parts[0].dtype), stores[0].loc)


def apart(store: Store) -> list[Store]:
    """The assignments that `as_one` made into this one. There are none for any other."""
    if not (isinstance(store.value, Apply) and is_interleaving(store.value)):
        return []

    def narrow(ref: Ref, turn: int = 0) -> Ref:
        return Ref(ref.buffer, ref.offset + turn * ref.strides[-1], ref.shape[:-1], ref.strides[:-1])

    values = (map_loads(part, lambda load: Load(narrow(load.ref), load.dtype)) for part in store.value.args)
    return [Store(narrow(store.dest, turn), value, store.loc) for turn, value in enumerate(values)]
