"""From a statement of a core to a vector function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from math import prod

from msgspec.structs import replace

from iron.codegen.expansions import LONG
from iron.codegen.fixed_point import in_fixed_point
from iron.codegen.vector import maps, reductions
from iron.codegen.vector.axes import LoopAxis, in_storage_order, stays_in_blocks, whole_blocks_first
from iron.codegen.vector.estimate import estimated_cycles
from iron.codegen.vector.folds import Fold, fold_of, unrolled_forms
from iron.codegen.vector.frame import Frame
from iron.codegen.vector.idioms import choose_mode
from iron.codegen.vector.lifting import COUNTING, cast
from iron.codegen.vector.multipliers import BlockFloatMultiplier
from iron.codegen.vector.nests import FEWEST_ELEMENTS, FOLDED, KEPT, Nest, Order
from iron.codegen.vector.products import Blocking, choose_blocking, write_product
from iron.device.tiles import NPU1, NPU2, Generation
from iron.ir import program as ir
from iron.ir.affine import Affine
from iron.ir.dtypes import is_float
from iron.ir.kernel import Apply, Buffer, Load, MatMul, Ref, Store, nodes
from iron.ir.program import CHUNK, REGISTER, Invocation, Unsupported, VectorUnit

TARGETS: Mapping[Generation, VectorUnit] = {
    NPU1: VectorUnit(NPU1.multiply_shapes, float_lanes=16, alignment=CHUNK, blocking=(4, 2), flips=False),
    NPU2: VectorUnit(NPU2.multiply_shapes, float_lanes=32, alignment=REGISTER, blocking=(2, 2), flips=True),
}
_MOST_INSTRUCTIONS = 1500
"""About half of a core's program memory."""


def vectorise(
    store: Store,
    buffers: Sequence[Buffer],
    target: VectorUnit,
    trips: Mapping[str, int] | None = None,
    compact: bool = False,
) -> Invocation:
    """Raises `Unsupported` if scalar code is the only way, or the better one.

    `trips` has the trip counts of those loops around the statement that have a constant one.
    `compact` asks for the shortest code in place of the fastest.
    """
    candidates, refusals = [], []
    if compact:
        target = target._replace(blocking=(1, 1))
    for write in _Statement(store, [*buffers, COUNTING], target, trips or {}, compact).ways():
        try:
            invocation = write().finish()
            if size(invocation.function) > _MOST_INSTRUCTIONS:
                raise Unsupported("its vector code would be too long")
        except Unsupported as error:
            refusals.append(str(error))
        else:
            candidates.append(invocation)
    if not candidates:
        raise Unsupported(refusals[0] if refusals else "it has too few elements")
    return min(candidates, key=lambda each: size(each.function) if compact else estimated_cycles(each.function.body))


@lru_cache(maxsize=1024)
def size(function: ir.Function) -> int:
    """The instructions of a function, leaving out those that only rename registers."""
    return sum(not ir.is_renaming(step) for step in ir.walk(function.body))


class _Statement:
    def __init__(
        self, store: Store, buffers: Sequence[Buffer], target: VectorUnit, trips: Mapping[str, int], compact: bool
    ) -> None:
        self.store, self.buffers, self.target, self.trips, self.compact = store, buffers, target, trips, compact
        self.epilogue = store.value.epilogue if isinstance(store.value, MatMul) else None
        self.mode = choose_mode([self.epilogue or store.value])
        self.has_floats = any(is_float(node.dtype) and not isinstance(node, Load) for node in nodes(store.value))
        """Scalar code for them is so slow that vectors are worth gathering an element at a time."""

    def ways(self) -> Iterator[Callable[[], Frame]]:
        if isinstance(self.store.value, MatMul):
            yield from self._products(self.store.value)
        else:
            yield from self._folds(fold_of(self.store))

    def _products(self, matmul: MatMul) -> Iterator[Callable[[], Frame]]:
        sizes = (*matmul.a.ref.shape, matmul.b.ref.shape[1])

        def spread(ref: Ref, missing: int) -> Ref:
            return replace(ref, shape=sizes, strides=(*ref.strides[:missing], 0, *ref.strides[missing:]))

        dest = spread(self.store.dest, 1)
        operands = ((matmul.a, 2), (matmul.b, 0), (matmul.acc, 1))
        loads = [Load(spread(load.ref, missing), load.dtype) for load, missing in operands if load]
        if blocking := choose_blocking(self.target, matmul, self.buffers):
            yield partial(self._blocked, [dest, *(load.ref for load in loads)], matmul, blocking)
            is_tiled = all(self.buffers[load.ref.buffer].layout for load in loads[:2])
            if is_tiled or blocking.method.multiplier is BlockFloatMultiplier:
                return
        a, b, *acc = (cast(load, matmul.wide) for load in loads)
        term = Apply("multiply", (a, b), matmul.wide)
        yield from self._nests(Fold(dest, (term,), (1,), "add", acc[0] if acc else None))

    def _frame(self, refs: Sequence[Ref], offsets: Sequence[Affine], lanes: int) -> Frame:
        stored = [replace(ref, offset=offset) for ref, offset in zip(refs, offsets, strict=True)]
        return Frame(self.target, lanes, self.mode, stored, self.buffers, self.compact, self.has_floats)

    def _blocked(self, refs: Sequence[Ref], matmul: MatMul, blocking: Blocking) -> Frame:
        axes, ((_, shape), before, after), (rows, depth, columns) = [], blocking, refs[0].shape
        sizes = rows, before + depth + after, columns
        refs = [replace(ref, offset=ref.offset - before * ref.strides[1]) for ref in refs]
        for n, role in enumerate("MKN"):
            outer, inner = LoopAxis(role, sizes[n], tuple(ref.strides[n] for ref in refs)).split(shape[n])
            axes += [outer, inner._replace(role=role.lower())]
        held = [self.buffers[ref.buffer] for ref in refs]
        axes, offsets = in_storage_order(axes, held, [ref.offset for ref in refs], self.trips)
        frame = self._frame(refs, offsets, shape[0] * shape[2])
        write_product(frame, axes, matmul, blocking)
        return frame

    def _folds(self, fold: Fold) -> Iterator[Callable[[], Frame]]:
        yield from self._nests(fold)
        for form in unrolled_forms(fold):
            yield from self._nests(form)

    def _nests(self, fold: Fold) -> Iterator[Callable[[], Frame]]:
        long = [node for node in fold.nodes if isinstance(node, Apply) and node.op in LONG]
        if prod(fold.dest.shape) * len(fold.terms) < (2 if long else FEWEST_ELEMENTS):
            return
        # A long body takes half the program memory at 16 lanes, where the float unit has no more.
        is_narrow = bool(long) and not any(in_fixed_point(node.op, node.dtype) for node in long)

        def write(order: Order) -> Frame:
            if is_narrow:
                with suppress(Unsupported):
                    return self._nest(fold, order, self.target.float_lanes)
            return self._nest(fold, order, 32)

        orders = reductions.orders(fold, self.target, self.compact) if fold.op else maps.orders(fold, self.compact)
        for order in orders:
            yield partial(write, order)

    def _nest(self, fold: Fold, order: Order, lanes: int) -> Frame:
        refs = fold.refs
        held = [self.buffers[ref.buffer] for ref in refs]
        if not fold.op and fold.spacing == 1 and not stays_in_blocks(fold.dest, held[0], len(fold.terms)):
            raise Unsupported("a window straddles the blocks of a tiled buffer")
        axes = [
            LoopAxis(FOLDED if n in fold.folded else KEPT, extent, tuple(ref.strides[n] for ref in refs))
            for n, extent in enumerate(fold.dest.shape)
        ]
        pieces = [
            in_storage_order(part, held, [ref.offset + at for ref, at in zip(refs, start, strict=True)], self.trips)
            for part, start in whole_blocks_first(axes, held, KEPT)
        ]
        frame = self._frame(refs, pieces[0][1], lanes)
        for stored, offsets in pieces:
            frame.origin = tuple(offset - first for offset, first in zip(offsets, pieces[0][1], strict=True))
            if any(distance.terms for distance in frame.origin):
                raise Unsupported("a window straddles the blocks of a tiled buffer")
            order(Nest(frame, fold, stored, self.store.value.dtype, self.epilogue))
        return frame
