"""Element-wise statements and reductions as loop nests."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from iron.codegen.terms import Term
from iron.codegen.vector.axes import Axis, Sweep, merged, sweeps
from iron.codegen.vector.frame import Frame, Place, moved
from iron.codegen.vector.integers import Mask
from iron.codegen.vector.longs import Long
from iron.ir.arithmetic import identity
from iron.ir.dtypes import BOOL, F32, INT64, DType, bits_of
from iron.ir.kernel import Apply, Expr, Ref
from iron.ir.program import REGISTER, Value

KEPT, FOLDED = "kept", "folded"


class Nest(NamedTuple):
    """`dest = cast(fold(op, term, initial))` over the folded axes, at each point of the kept ones."""

    axes: Sequence[Axis]
    numbers: dict[Ref, int]
    """Which of the axes' strides belong to each reference."""
    term: Expr
    op: str | None
    initial: Expr | None
    dtype: DType


def _vectors(term: Term) -> list[Value]:
    return list(term.value) if isinstance(term.value, Long) else [term.value]


class NestWriter:
    def __init__(self, frame: Frame, nest: Nest) -> None:
        self.frame, self.nest = frame, nest
        self.kept = merged([axis for axis in nest.axes if axis.role == KEPT], by=0)
        folded = [axis for axis in nest.axes if axis.role == FOLDED]
        # The reference that moves along the most folded axes sets their order.
        by = max(range(len(frame.origin)), key=lambda n: sum(axis.strides[n] != 0 for axis in folded))
        self.folded = merged(folded, by)

    def _evaluate(self, expr: Expr, place: Place, within: Sequence[Axis]) -> Term:
        return self.frame.evaluate(expr, lambda ref: self.frame.load(self.nest.numbers[ref], place, within))

    def _terms(self, vectors: Sequence[Value]) -> list[Term]:
        dtype = self.nest.term.dtype
        values = map(Long, vectors[::2], vectors[1::2]) if dtype == INT64 else vectors
        return [self.frame.term(value, dtype) for value in values]

    def _identity(self) -> Term:
        dtype = self.nest.term.dtype
        bits = bits_of(identity(str(self.nest.op), dtype), dtype)
        return self.frame.term(self.frame.arithmetic.constant(bits, dtype), dtype)

    def _fold(self, total: Term, place: Place, within: Sequence[Axis]) -> Term:
        expr, floats = self.nest.term, self.frame.arithmetic.floats
        if self.nest.op == "add" and expr.dtype == F32 and isinstance(expr, Apply) and expr.op == "multiply":
            a, b = (floats.as_bfloat16(self._evaluate(arg, place, within).value) for arg in expr.args)
            if a and b:
                return self.frame.term(floats.multiply_add(total.value, a, b), F32)
        return total.apply(str(self.nest.op), self._evaluate(expr, place, within))

    def _sweep(
        self,
        sweep: Sweep,
        place: Place,
        body: Callable[[Place, Sequence[Value]], Sequence[Value]],
        carried: Sequence[Value] = (),
    ) -> Sequence[Value]:
        return self.frame.loops([sweep.loop] if sweep.loop else [], moved(place, sweep.start), body, carried)

    def across(self, copies: int = 1) -> None:
        """A lane for each result. `copies` rows are folded together, to share loads and hide latency."""
        frame, nest = self.frame, self.nest
        outer, inner = sweeps(self.kept, frame.lanes, frame.lead(self.kept) if self.kept else 0)
        rows: list[Sequence[int] | None] = [None]
        if outer and (copies := next(n for n in range(copies, 0, -1) if outer[-1].size % n == 0)) > 1:
            outer[-1], row = outer[-1].split(copies)
            rows = [[n * stride for stride in row.strides] for n in range(copies)]

        def compute(place: Place, within: Sequence[Axis]) -> list[Term]:
            if not nest.op:
                return [self._evaluate(nest.term, place, within)]

            def step(at: Place, vectors: Sequence[Value]) -> list[Value]:
                pairs = zip(self._terms(vectors), rows, strict=True)
                return [v for total, row in pairs for v in _vectors(self._fold(total, moved(at, row), within))]

            firsts = [
                self._evaluate(nest.initial, moved(place, row), within) if nest.initial else self._identity()
                for row in rows
            ]
            return self._terms(frame.loops(self.folded, place, step, [v for t in firsts for v in _vectors(t)]))

        def body(place: Place, _: Sequence[Value]) -> Sequence[Value]:
            for sweep in inner:

                def write(at: Place, _: Sequence[Value]) -> Sequence[Value]:
                    for result, row in zip(compute(at, sweep.lanes), rows, strict=True):
                        frame.store(result.astype(nest.dtype), moved(at, row), sweep.lanes)
                    return ()

                self._sweep(sweep, place, write)
            return ()

        frame.loops(outer, frame.origin, body)

    def along(self) -> None:
        """The lanes share the terms of one result, and are folded together at the end."""
        frame, nest = self.frame, self.nest
        outer, inner = sweeps(self.folded, frame.lanes)
        width = prod(axis.size for axis in inner[0].lanes)

        def only(count: int, new: Term, old: Term) -> Term:
            return old.unless(frame.term(Mask(((1 << count) - 1,)), BOOL), new)

        def accumulate(place: Place, vectors: Sequence[Value]) -> Sequence[Value]:
            for sweep in inner:

                def step(at: Place, carried: Sequence[Value]) -> list[Value]:
                    (total,), count = self._terms(carried), prod(axis.size for axis in sweep.lanes)
                    folded = self._fold(total, at, sweep.lanes)
                    return _vectors(folded if count == width else only(count, folded, total))

                vectors = self._sweep(sweep, place, step, vectors)
            return vectors

        def body(place: Place, _: Sequence[Value]) -> Sequence[Value]:
            (total,) = self._terms(frame.loops(outer, place, accumulate, _vectors(self._identity())))
            total = total if width.bit_count() == 1 else only(width, total, self._identity())
            for distance in (1 << n for n in reversed(range((width - 1).bit_length()))):
                (other,) = self._terms([self._slide(vector, distance) for vector in _vectors(total)])
                total = total.apply(str(nest.op), other)
            total = total.apply(str(nest.op), self._evaluate(nest.initial, place, ())) if nest.initial else total
            frame.store(total.astype(nest.dtype), place, ())
            return ()

        frame.loops(self.kept, frame.origin, body)

    def _slide(self, vector: Value, distance: int) -> Value:
        """The first `distance` lanes get those that follow them."""
        builder = self.frame.builder
        registers = builder.registers(vector)
        number, skew = divmod(distance * vector.dtype.itemsize, REGISTER)
        return builder.assemble(
            [builder.window(registers[number], registers[number], skew)] * len(registers), vector.lanes
        )
