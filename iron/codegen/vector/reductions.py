"""The loop nests of reductions, and of the products that miss the matrix unit."""

from collections.abc import Callable, Iterator, Sequence
from math import prod

from iron.codegen import float_bits
from iron.codegen.terms import Term, signed
from iron.codegen.vector import shuffles
from iron.codegen.vector.axes import LoopAxis, Sweep, merged, sweeps
from iron.codegen.vector.folds import Fold
from iron.codegen.vector.frame import Place, moved
from iron.codegen.vector.integers import Mask
from iron.codegen.vector.longs import Long
from iron.codegen.vector.nests import FOLDED, Nest, NestWriter, Order
from iron.ir.arithmetic import identity
from iron.ir.dtypes import BOOL, F32, INT64, bits_of, is_float
from iron.ir.kernel import Apply, Expr, Load, nodes
from iron.ir.program import REGISTER, Unsupported, Value, VectorUnit
from iron.ir.whole_numbers import divisors

_MOST_UNROLLED = 9
_ROWS_TOGETHER = 4


def orders(fold: Fold, target: VectorUnit, compact: bool) -> Iterator[Order]:
    """The plainest comes first."""
    terms = prod(fold.dest.shape[axis] for axis in fold.folded)
    results = prod(fold.dest.shape) // terms
    loads = [node for term in fold.terms for node in nodes(term) if isinstance(node, Load)]
    is_short = sum(isinstance(node, Apply) for node in fold.nodes) <= 3 and all(x.dtype.itemsize <= 2 for x in loads)
    if results > 1:
        copies = _ROWS_TOGETHER * target.float_lanes // 32 if is_short and terms > 1 and not compact else 1
        yield lambda nest: _ReductionWriter(nest).across(copies, unrolled=False)
    if terms > 1:
        yield lambda nest: _ReductionWriter(nest).along(unrolled=False)
    if results > 1 and terms > 1 and not compact:
        yield lambda nest: _ReductionWriter(nest).across(1, unrolled=True)
        yield lambda nest: _ReductionWriter(nest).along(unrolled=True)


def _vectors(term: Term) -> list[Value]:
    return list(term.value) if isinstance(term.value, Long) else [term.value]


class _ReductionWriter(NestWriter):
    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        frame, fold, self.epilogue = nest.frame, nest.fold, nest.epilogue
        folded = [axis for axis in nest.axes if axis.role == FOLDED]
        # The reference that moves along the most folded axes sets their order.
        by = max(range(len(frame.origin)), key=lambda n: sum(axis.strides[n] != 0 for axis in folded))
        self.folded = merged(folded, by)
        self.op, self.term_type = str(fold.op), fold.terms[0].dtype
        self.is_ranked = fold.op in ("minimum", "maximum") and is_float(self.term_type)
        """Whether totals are integers that stand for floats, since those take one instruction to compare."""

    # Totals.

    def _as_total(self, term: Term) -> Term:
        return float_bits.to_key(term, self.op) if self.is_ranked else term

    def _result(self, total: Term) -> Term:
        term = float_bits.from_key(total, self.op, self.term_type) if self.is_ranked else total
        return self.frame.evaluate_on(self.epilogue, term) if self.epilogue else term.astype(self.dtype)

    def _totals(self, vectors: Sequence[Value]) -> list[Term]:
        dtype = signed(self.term_type) if self.is_ranked else self.term_type
        values = map(Long, vectors[::2], vectors[1::2]) if dtype == INT64 else vectors
        return [self.frame.term(value, dtype) for value in values]

    def _identity(self) -> Term:
        dtype = self.term_type
        bits = bits_of(identity(self.op, dtype), dtype)
        return self._as_total(self.frame.term(self.frame.arithmetic.constant(bits, dtype), dtype))

    def _initial(self, place: Place, within: Sequence[LoopAxis]) -> Term:
        initial = self.fold.initial
        return self._as_total(self._evaluate(initial, place, within)) if initial else self._identity()

    def _with_terms(self, total: Term, place: Place, within: Sequence[LoopAxis]) -> Term:
        for expr in self.fold.terms:
            total = self._with_term(total, expr, place, within)
        return total

    def _with_term(self, total: Term, expr: Expr, place: Place, within: Sequence[LoopAxis]) -> Term:
        floats = self.frame.arithmetic.floats
        if self.op == "add" and expr.dtype == F32 and isinstance(expr, Apply) and expr.op == "multiply":
            a, b = (floats.as_bfloat16(self._evaluate(arg, place, within).value) for arg in expr.args)
            if a and b:
                return self.frame.term(floats.multiply_add(total.value, a, b), F32)
        return total.apply(self.op, self._as_total(self._evaluate(expr, place, within)))

    # Loops.

    def _sweep(
        self,
        sweep: Sweep,
        place: Place,
        body: Callable[[Place, Sequence[Value]], Sequence[Value]],
        carried: Sequence[Value] = (),
        unrolled: bool = False,
    ) -> Sequence[Value]:
        return self.frame.loops([sweep.loop] if sweep.loop else [], moved(place, sweep.start), body, carried, unrolled)

    def across(self, copies: int, unrolled: bool) -> None:
        """A lane for each result. `copies` rows are folded together, to share loads and hide latency."""
        frame, (outer, inner) = self.frame, self._kept_sweeps()
        if unrolled:
            _require_few(prod(axis.size for axis in self.folded))
        rows: list[Sequence[int] | None] = [None]
        if outer and (copies := max(divisors(outer[-1].size, copies))) > 1:
            outer[-1], row = outer[-1].split(copies)
            rows = [[n * stride for stride in row.strides] for n in range(copies)]

        def compute(place: Place, within: Sequence[LoopAxis]) -> list[Term]:
            def step(at: Place, vectors: Sequence[Value]) -> list[Value]:
                pairs = zip(self._totals(vectors), rows, strict=True)
                return [v for total, row in pairs for v in _vectors(self._with_terms(total, moved(at, row), within))]

            firsts = [vector for row in rows for vector in _vectors(self._initial(moved(place, row), within))]
            return self._totals(frame.loops(self.folded, place, step, firsts, unrolled))

        def body(place: Place, _: Sequence[Value]) -> Sequence[Value]:
            for sweep in inner:

                def write(at: Place, _: Sequence[Value]) -> Sequence[Value]:
                    for total, row in zip(compute(at, sweep.lanes), rows, strict=True):
                        frame.store(self._result(total), moved(at, row), sweep.lanes)
                    return ()

                self._sweep(sweep, place, write)
            return ()

        frame.loops(outer, frame.origin, body)

    def along(self, unrolled: bool) -> None:
        """The lanes share the terms of one result, and are folded together at the end."""
        frame = self.frame
        outer, inner = sweeps(self.folded, frame.lanes)
        width = prod(axis.size for axis in inner[0].lanes)
        if unrolled:
            _require_few(
                prod(axis.size for axis in outer) * max(sweep.loop.size if sweep.loop else 1 for sweep in inner)
            )

        def only(count: int, new: Term, old: Term) -> Term:
            return old.unless(frame.term(Mask(((1 << count) - 1,)), BOOL), new)

        def accumulate(place: Place, vectors: Sequence[Value]) -> Sequence[Value]:
            for sweep in inner:

                def step(at: Place, carried: Sequence[Value]) -> list[Value]:
                    (total,), count = self._totals(carried), prod(axis.size for axis in sweep.lanes)
                    folded = self._with_terms(total, at, sweep.lanes)
                    return _vectors(folded if count == width else only(count, folded, total))

                vectors = self._sweep(sweep, place, step, vectors, unrolled)
            return vectors

        def body(place: Place, _: Sequence[Value]) -> Sequence[Value]:
            (total,) = self._totals(frame.loops(outer, place, accumulate, _vectors(self._identity()), unrolled))
            total = total if width.bit_count() == 1 else only(width, total, self._identity())
            for distance in (1 << n for n in reversed(range((width - 1).bit_length()))):
                (other,) = self._totals([self._slide(vector, distance) for vector in _vectors(total)])
                total = total.apply(self.op, other)
            if self.fold.initial:
                total = total.apply(self.op, self._initial(place, ()))
            frame.store(self._result(total), place, ())
            return ()

        frame.loops(self.kept, frame.origin, body)

    def _slide(self, vector: Value, distance: int) -> Value:
        """The first `distance` lanes get those that follow them."""
        builder = self.frame.builder
        registers = builder.registers(vector)
        number, skew = divmod(distance * vector.dtype.itemsize, REGISTER)
        return shuffles.resized(builder, builder.window(registers[number], registers[number], skew), vector.lanes)


def _require_few(trips: int) -> None:
    if not 1 < trips <= _MOST_UNROLLED:
        raise Unsupported("it is not worth unrolling")
