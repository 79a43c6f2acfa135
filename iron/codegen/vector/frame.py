"""One vector function while it is written: its arguments, its places in memory, and its expressions."""

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any

import numpy as np

from iron.codegen.terms import INT16, UINT8, UINT16, Term, span_of_type
from iron.codegen.vector.axes import LoopAxis, pattern
from iron.codegen.vector.builder import Builder
from iron.codegen.vector.idioms import match_rescale
from iron.codegen.vector.integers import Mask, holds
from iron.codegen.vector.lanes import Lanes, VectorArithmetic
from iron.codegen.vector.lifting import COUNTING
from iron.codegen.vector.longs import Long
from iron.codegen.vector.memory import VectorMemory
from iron.ir.affine import Affine
from iron.ir.dtypes import BF16, BOOL, INT32, INT64, UINT32, DType, is_integer
from iron.ir.kernel import Apply, Buffer, Const, Expr, IndexValue, Load, Ref, Role, nodes
from iron.ir.look_ups import as_look_up
from iron.ir.pattern import extent
from iron.ir.program import (
    CHUNK,
    REGISTER,
    Address,
    Function,
    Invocation,
    Mode,
    Pointer,
    Unsupported,
    Value,
    VectorUnit,
)

Place = tuple[Affine, ...]
"""How many elements each reference has moved from its start."""


_NO_POINTER = -1


def moved(place: Place, strides: Sequence[int] | None, steps: Affine | int = 1) -> Place:
    """A place after so many steps along an axis."""
    steps = Affine(steps) if isinstance(steps, int) else steps
    return tuple(at + steps * stride for at, stride in zip(place, strides, strict=True)) if strides else place


def _span_of_constants(buffer: Buffer) -> tuple[int, int] | None:
    """Those of 16 bits take one multiply, whatever their type. Tables that differ within that still share code."""
    if buffer.role is not Role.CONSTANT or not buffer.init or buffer.dtype not in (INT32, UINT32):
        return None
    contents = np.frombuffer(buffer.init, buffer.dtype)
    span = int(contents.min()), int(contents.max())
    return next((span_of_type(dtype) for dtype in (UINT16, INT16) if holds(dtype, span)), None)


class Frame:
    """What all the code of one statement shares: its builder, its arguments and its accesses to memory."""

    def __init__(
        self,
        target: VectorUnit,
        lanes: int,
        mode: Mode,
        refs: Sequence[Ref],
        buffers: Sequence[Buffer],
        compact: bool,
        allows_piecemeal: bool,
    ) -> None:
        """The first reference is the destination. Offsets count stored positions."""
        self.target, self.lanes, self.mode = target, lanes, mode
        self.builder = Builder()
        self.memory = VectorMemory(self.builder, target, allows_piecemeal)
        self.arithmetic = VectorArithmetic(self.builder, target, lanes, mode, shares=compact)
        self._pointers: list[Pointer] = []
        self._scalars: dict[Expr, Value] = {}
        self.dtypes = [buffers[ref.buffer].dtype for ref in refs]
        self._buffers = buffers
        self._spans = [_span_of_constants(buffers[ref.buffer]) for ref in refs]
        self._counts = {n: ref for n, ref in enumerate(refs) if buffers[ref.buffer] is COUNTING}
        self._starts = [self._start(ref, dtype) for ref, dtype in zip(refs, self.dtypes, strict=True)]
        self.origin: Place = (Affine(),) * len(refs)
        """Where the loops now being written start."""

    def finish(self) -> Invocation:
        body, scalars = self.builder.finish(), tuple(self._scalars.values())
        function = Function(len(self._pointers), scalars, self.mode, body, self.memory.ordered)
        return Invocation(function, tuple(self._pointers), tuple(self._scalars))

    def _argument(self, expr: Expr) -> Value:
        if expr not in self._scalars:
            self._scalars[expr] = self.builder.fresh(INT32, 1)
        return self._scalars[expr]

    def _start(self, ref: Ref, dtype: DType) -> Address:
        """The caller adds what keeps the pointer aligned, and passes the rest as a scalar."""
        offset = ref.offset * dtype.itemsize
        if self._buffers[ref.buffer] is COUNTING:
            return Address(_NO_POINTER, offset)
        firm = tuple(term for term in offset.terms if term[1] % REGISTER == 0)
        shared = (n for n, p in enumerate(self._pointers) if (p.buffer, p.offset.terms) == (ref.buffer, firm))
        if (number := next(shared, len(self._pointers))) == len(self._pointers):
            self._pointers.append(Pointer(ref.buffer, Affine(offset.const - offset.const % REGISTER, firm)))
        rest = offset - self._pointers[number].offset
        if unit := gcd(*(coefficient for _, coefficient in rest.terms)):
            scalar = self._argument(IndexValue((rest - rest.const) // unit))
            rest = Affine.of(scalar.name) * unit + rest.const
        return Address(number, rest)

    def address(self, reference: int, place: Place) -> Address:
        start = self._starts[reference]
        return Address(start.pointer, start.offset + place[reference] * self.dtypes[reference].itemsize)

    def lead(self, axes: Sequence[LoopAxis]) -> int:
        """How many elements of the destination come before a chunk's start, if that is the same in every row."""
        offset, size = self.address(0, self.origin).offset, self.dtypes[0].itemsize
        steps = [*(step for _, step in offset.terms), *(axis.strides[0] * size for axis in axes[:-1])]
        return -offset.const % CHUNK // size if axes[-1].strides[0] == 1 and gcd(CHUNK, *steps) == CHUNK else 0

    def at_next_chunk(self, place: Place, strides: Sequence[int]) -> Place:
        """The first place along an axis at which the destination starts a chunk, for one that varies at run time."""
        builder, size, offset = self.builder, self.dtypes[0].itemsize, self.address(0, place).offset
        loose = Affine(offset.const % CHUNK, tuple(term for term in offset.terms if term[1] % CHUNK))
        if not loose.terms:
            raise Unsupported("its alignment is known")
        chunk = builder.scalar("shift_right", builder.index(loose + (CHUNK - 1)), CHUNK.bit_length() - 1)
        assert isinstance(chunk, Value)
        steps = Affine.of(chunk.name) * (CHUNK // size) - loose // size
        return moved(place, strides, steps)

    def loops(
        self,
        axes: Sequence[LoopAxis],
        place: Place,
        body: Callable[[Place, Sequence[Value]], Sequence[Value]],
        carried: Sequence[Value] = (),
        unrolled: bool = False,
    ) -> Sequence[Value]:
        if not axes:
            return body(place, carried)
        if unrolled:
            for trip in range(axes[0].size):
                carried = self.loops(axes[1:], moved(place, axes[0].strides, trip), body, carried, unrolled)
            return carried

        def inner(counter: Affine, values: Sequence[Value]) -> Sequence[Value]:
            return self.loops(axes[1:], moved(place, axes[0].strides, counter), body, values)

        return self.builder.loop(axes[0].size, inner, carried)

    # Memory, for every type.

    def term(self, value: Lanes, dtype: DType) -> Term:
        return Term(self.arithmetic, value, dtype)

    def load(self, reference: int, place: Place, within: Sequence[LoopAxis], lanes: int | None = None) -> Term:
        dtype, address, offsets = self.dtypes[reference], self.address(reference, place), pattern(within, reference)
        builder, lanes = self.builder, lanes or self.lanes
        if dtype.itemsize == 1 and lanes < 32:
            raise Unsupported("bytes need 32 lanes")
        if self.is_counting(reference):
            return self._count(self._counts[reference], place[reference], offsets)
        if dtype == INT64:
            words = self.memory.gather(address, [2 * at + n for at in offsets for n in (0, 1)], UINT32, 2 * lanes)
            return self.term(Long(builder.unzip(words, 0), builder.view(builder.unzip(words, 1), INT32)), dtype)
        stored = UINT8 if dtype == BOOL else dtype
        value = self.memory.gather(address, offsets, stored, lanes, self._neighbours(reference, place, within))
        if span := self._spans[reference]:
            self.arithmetic.integers.spans[value] = span
        return self.term(value, stored).astype(dtype)

    def is_counting(self, reference: int) -> bool:
        return reference in self._counts

    def _count(self, ref: Ref, distance: Affine, offsets: Sequence[int]) -> Term:
        """What a reference to `COUNTING` reads: its own positions."""
        integers, (low, high) = self.arithmetic.integers, extent(ref.dims)
        span = low + ref.offset.const, high + ref.offset.const
        dtype = INT16 if holds(INT16, span) else INT32
        first = self.term(integers.splat(self.builder.index(ref.offset + distance), dtype), dtype)
        count = first + self.term(integers.literal(offsets, dtype), dtype)
        integers.spans[count.value] = span
        return count.astype(INT32)

    def _look_up(self, table: Ref, index: Term) -> Term:
        builder, buffer = self.builder, self._buffers[table.buffer]
        pointer = next(n for n, each in enumerate(self._pointers) if each.buffer == table.buffer)
        size, start = buffer.dtype.itemsize, builder.op("address", INT32, 1, pointer)
        starts = self.term(self.arithmetic.integers.splat(start, INT32), INT32)
        # The lanes past a tail hold anything, and are looked up too.
        index = index.minimum(buffer.size // 2 - 1)
        addresses = starts.apply("multiply_add", index, index.like(2 * size))
        line, registers = buffer.shape[-1] * size, []
        for chunk in builder.pieces(addresses.value, CHUNK // INT32.itemsize):
            halves = (builder.op("gather", INT32, chunk.lanes, chunk, half, line, pointer) for half in (0, 1))
            registers.append(builder.join(*halves))
        # Each entry is at the start of 8 bytes.
        words = builder.unzip(builder.join(*registers), 0)
        entries = builder.unzip(builder.view(words, UINT16), 0)
        return self.term(builder.view(entries, buffer.dtype), buffer.dtype)

    def _neighbours(self, reference: int, place: Place, within: Sequence[LoopAxis]) -> list[int]:
        """How many elements away from a reference the others are that step through the same memory alike."""
        own, distances = self.address(reference, place), []
        for other in range(len(self._starts)):
            address = self.address(other, place)
            is_alike = all(axis.strides[other] == axis.strides[reference] for axis in within)
            if is_alike and (address.pointer, address.offset.terms) == (own.pointer, own.offset.terms):
                distances.append((address.offset.const - own.offset.const) // self.dtypes[reference].itemsize)
        return distances

    def store(self, term: Term, place: Place, within: Sequence[LoopAxis]) -> None:
        self.store_in_turns([term], place, within)

    def store_in_turns(
        self, terms: Sequence[Term], place: Place, within: Sequence[LoopAxis], reference: int = 0
    ) -> None:
        """The first term goes to a destination, and each of the others to the elements after the one before."""
        values = [(term.astype(UINT8) if term.dtype == BOOL else term).value for term in terms]
        address, offsets = self.address(reference, place), pattern(within, reference)
        if address.pointer:
            raise Unsupported("its destinations move apart")
        if reference:  # Two destinations may share a chunk, unless each vector is one run and they are aligned alike.
            distance = (address.offset - self.address(0, place).offset).const
            self.memory.ordered |= distance % CHUNK != 0 or offsets != list(range(len(offsets)))
        if terms[0].dtype == INT64:
            values = [word for value in values for word in (value.low, self.builder.view(value.high, UINT32))]
            offsets = [2 * at for at in offsets]
        if len(values) == 1:
            self.memory.scatter(values[0], address, offsets)
        else:
            self.memory.scatter_in_turns(values, address, offsets)

    # Expressions.

    def evaluate(self, expr: Expr, load: Callable[[Ref], Term]) -> Term:
        if isinstance(expr, Load):
            return load(expr.ref)
        if isinstance(expr, Const):
            return self.term(self.arithmetic.constant(expr.bits, expr.dtype), expr.dtype)
        if found := as_look_up(expr):
            return self._look_up(found[0], self.evaluate(found[1], load))
        is_cast = isinstance(expr, Apply) and expr.op == "cast"
        source = expr.args[0].dtype if is_cast and isinstance(expr, Apply) else expr.dtype
        # A float32 that is known to be a bfloat16 multiplies far more cheaply.
        if not any(isinstance(node, Load) for node in nodes(expr)) and not (is_cast and source == BF16):
            return self.term(self._uniform(expr, source), expr.dtype)
        if (rescale := match_rescale(expr)) and rescale.suits(self.mode):
            wide = self.evaluate(rescale.source, load).value
            return self.term(self.arithmetic.integers.shift_round_saturate(wide, rescale.shift, expr.dtype), expr.dtype)
        assert isinstance(expr, Apply)
        first, *others = (self.evaluate(arg, load) for arg in expr.args)
        return first.apply(expr.op, *others, dtype=expr.dtype)

    def evaluate_on(self, expr: Expr, operand: Term) -> Term:
        """An expression whose loads all stand for one value."""
        return self.evaluate(expr, lambda _: operand)

    def _uniform(self, expr: Expr, source: DType) -> Any:
        """The caller computes what is the same for every element."""
        integers = self.arithmetic.integers
        if expr.dtype == BOOL:
            return Mask((self.builder.scalar("subtract", 0, self._argument(expr)),))
        if expr.dtype == INT64:
            upper = Apply("right_shift", (expr, Const(32, INT64)), INT64)
            return Long(*(self._uniform(Apply("cast", (x,), t), t) for x, t in ((expr, UINT32), (upper, INT32))))
        value = integers.splat(self._argument(expr), expr.dtype)
        if is_integer(source) and is_integer(expr.dtype) and holds(expr.dtype, span_of_type(source)):
            integers.spans[value] = span_of_type(source)
        return value
