"""From a statement of a core to a vector function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod

from msgspec.structs import replace

from iron.codegen.expansions import LONG
from iron.codegen.fixed_point import in_fixed_point
from iron.codegen.terms import UINT8, span_of_type
from iron.codegen.vector.axes import Axis, in_storage_order, whole_blocks_first
from iron.codegen.vector.frame import Frame
from iron.codegen.vector.idioms import choose_mode, with_short_functions
from iron.codegen.vector.integers import holds
from iron.codegen.vector.lifting import accumulation
from iron.codegen.vector.multipliers import BlockFloatMultiplier
from iron.codegen.vector.nests import FOLDED, KEPT, Nest, NestWriter
from iron.codegen.vector.products import Blocking, choose_blocking, write_product
from iron.device.tiles import NPU1, NPU2, Generation
from iron.ir import program as ir
from iron.ir.affine import Affine
from iron.ir.dtypes import BOOL, INT32, INT64, DType, is_float
from iron.ir.kernel import Apply, Buffer, Expr, Load, MatMul, Reduce, Ref, Store, nodes
from iron.ir.program import CHUNK, REGISTER, Invocation, Target, Unsupported

TARGETS: Mapping[Generation, Target] = {
    NPU1: Target(NPU1.multiply_shapes, float_lanes=16, alignment=CHUNK, blocking=(4, 2)),
    NPU2: Target(NPU2.multiply_shapes, float_lanes=32, alignment=REGISTER, blocking=(2, 2)),
}
FEWEST_ELEMENTS = 4
_MOST_INSTRUCTIONS = 1500
"""About half of a core's program memory."""
_ROWS_TOGETHER = 4


def vectorise(
    store: Store,
    buffers: Sequence[Buffer],
    target: Target,
    trips: Mapping[str, int] | None = None,
    compact: bool = False,
) -> Invocation:
    """Raises `Unsupported` if scalar code is the only way, or the better one.

    `trips` has the trip counts of those loops around the statement that have a constant one.
    `compact` asks for the shortest code in place of the fastest.
    """
    floats = any(is_float(node.dtype) and not isinstance(node, Load) for node in nodes(store.value))
    candidates, refusal = [], Unsupported("it has too few elements")
    if compact:
        target = target._replace(blocking=(1, 1))
    for write in _Statement(store, buffers, target, trips or {}, compact).ways():
        try:
            frame = write()
            invocation = frame.finish()
            if frame.memory.piecemeal and not floats:
                raise Unsupported("its elements are too scattered")
            if size(invocation.function) > _MOST_INSTRUCTIONS:
                raise Unsupported("its vector code would be too long")
        except Unsupported as error:
            refusal = error
        else:
            candidates.append(invocation)
    if not candidates:
        raise refusal
    return min(candidates, key=lambda each: size(each.function) if compact else work(each.function.body))


def size(function: ir.Function) -> int:
    return sum(not ir.is_renaming(step) for step in ir.walk(function.body))


def work(body: Sequence[ir.Instruction]) -> int:
    """How many instructions are executed."""
    total = 0
    for step in body:
        if isinstance(step, ir.Loop):
            assert isinstance(step.trips, int)
            total += step.trips * work(step.body)
        elif not ir.is_renaming(step):
            total += 1
    return total


def _cast(expr: Expr, dtype: DType) -> Expr:
    return expr if expr.dtype == dtype else Apply("cast", (expr,), dtype)


class _Statement:
    def __init__(
        self, store: Store, buffers: Sequence[Buffer], target: Target, trips: Mapping[str, int], compact: bool
    ) -> None:
        self.store, self.buffers, self.target, self.trips, self.compact = store, buffers, target, trips, compact
        self.mode = choose_mode([store.value])

    def ways(self) -> Iterator[Callable[[], Frame]]:
        dest, value = self.store.dest, self.store.value
        if isinstance(value, MatMul):
            yield from self._products(value)
        elif isinstance(value, Reduce):
            kept = iter(dest.strides)
            strides = tuple(0 if axis in value.axes else next(kept) for axis in range(len(value.shape)))
            spread = replace(dest, shape=value.shape, strides=strides)
            yield from self._nests(spread, value.axes, _summand(value), value.op, None)
        elif fold := accumulation(self.store):
            folded = [axis for axis, stride in enumerate(dest.strides) if not stride]
            yield from self._nests(dest, folded, fold[1], fold[0], Load(dest, value.dtype))
        else:
            yield from self._nests(dest, (), value, None, None)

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
        a, b, *acc = (_cast(load, matmul.wide) for load in loads)
        yield from self._nests(dest, (1,), Apply("multiply", (a, b), matmul.wide), "add", acc[0] if acc else None)

    def _frame(self, refs: Sequence[Ref], offsets: Sequence[Affine], lanes: int) -> Frame:
        stored = [replace(ref, offset=offset) for ref, offset in zip(refs, offsets, strict=True)]
        return Frame(self.target, lanes, self.mode, stored, self.buffers, self.compact)

    def _blocked(self, refs: Sequence[Ref], matmul: MatMul, blocking: Blocking) -> Frame:
        axes, ((_, shape), before, after), (rows, depth, columns) = [], blocking, refs[0].shape
        sizes = rows, before + depth + after, columns
        refs = [replace(ref, offset=ref.offset - before * ref.strides[1]) for ref in refs]
        for n, role in enumerate("MKN"):
            outer, inner = Axis(role, sizes[n], tuple(ref.strides[n] for ref in refs)).split(shape[n])
            axes += [outer, inner._replace(role=role.lower())]
        held = [self.buffers[ref.buffer] for ref in refs]
        axes, offsets = in_storage_order(axes, held, [ref.offset for ref in refs], self.trips)
        frame = self._frame(refs, offsets, shape[0] * shape[2])
        write_product(frame, axes, matmul, blocking)
        return frame

    def _nests(
        self, dest: Ref, folded: Sequence[int], term: Expr, op: str | None, initial: Expr | None
    ) -> Iterator[Callable[[], Frame]]:
        term = with_short_functions(term)
        everything = [node for expr in (term, initial) if expr for node in nodes(expr)]
        refs = list(dict.fromkeys([dest, *(node.ref for node in everything if isinstance(node, Load))]))
        axes = [
            Axis(FOLDED if n in folded else KEPT, extent, tuple(ref.strides[n] for ref in refs))
            for n, extent in enumerate(dest.shape)
        ]
        applied = [node for node in everything if isinstance(node, Apply)]
        long = [node for node in applied if node.op in LONG]
        is_long, is_fixed = bool(long), any(in_fixed_point(node.op, node.dtype) for node in long)
        is_short = len(applied) <= 3 and all(n.dtype.itemsize <= 2 for n in nodes(term) if isinstance(n, Load))
        copies = _ROWS_TOGETHER * self.target.float_lanes // 32 if op and is_short and not self.compact else 1
        if prod(dest.shape) < (2 if is_long else FEWEST_ELEMENTS):
            return

        def write(along: bool, lanes: int) -> Frame:
            held, numbers = [self.buffers[ref.buffer] for ref in refs], {ref: n for n, ref in enumerate(refs)}
            pieces = [
                in_storage_order(part, held, [ref.offset + at for ref, at in zip(refs, start, strict=True)], self.trips)
                for part, start in whole_blocks_first(axes, held, KEPT)
            ]
            frame = self._frame(refs, pieces[0][1], lanes)
            for stored, offsets in pieces:
                frame.origin = tuple(offset - first for offset, first in zip(offsets, pieces[0][1], strict=True))
                if any(distance.terms for distance in frame.origin):
                    raise Unsupported("a window straddles the blocks of a tiled buffer")
                writer = NestWriter(frame, Nest(stored, numbers, term, op, initial, self.store.value.dtype))
                if along:
                    writer.along()
                else:
                    writer.across(copies)
            return frame

        def write_compactly(along: bool) -> Frame:
            """A long body takes half the program memory at 16 lanes, where the float unit has no more."""
            try:
                return write(along, self.target.float_lanes if is_long and not is_fixed else 32)
            except Unsupported:
                return write(along, 32)

        if prod(axis.size for axis in axes if axis.role == KEPT) > 1:
            yield partial(write_compactly, False)
        if prod(axis.size for axis in axes if axis.role == FOLDED) > 1:
            yield partial(write_compactly, True)


def _summand(reduce: Reduce) -> Expr:
    """The term of a reduction, in the cheapest type that gives the same result."""
    arg = reduce.arg
    if arg.dtype == BOOL:
        return _cast(arg, UINT8)
    if arg.dtype == INT64 and isinstance(arg, Apply) and arg.op == "cast" and not is_float(arg.args[0].dtype):
        count, (low, high) = prod(reduce.shape[axis] for axis in reduce.axes), span_of_type(arg.args[0].dtype)
        if holds(INT32, (low * count, high * count)):
            return _cast(arg.args[0], INT32)
    return arg
