"""Element-wise statements and reductions as loop nests."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import prod

from iron.codegen import float_bits
from iron.codegen.terms import Term, signed
from iron.codegen.vector import shuffles
from iron.codegen.vector.axes import Axis, Sweep, merged, pattern, strips, sweeps
from iron.codegen.vector.folds import Fold
from iron.codegen.vector.frame import Frame, Place, moved
from iron.codegen.vector.idioms import Pieces, match_pieces, replaced
from iron.codegen.vector.integers import Mask
from iron.codegen.vector.longs import Long
from iron.ir.arithmetic import identity
from iron.ir.dtypes import BOOL, F32, INT64, DType, bits_of, is_float
from iron.ir.kernel import Apply, Expr, Load, Ref
from iron.ir.program import CHUNK, REGISTER, Unsupported, Value

KEPT, FOLDED = "kept", "folded"
_SHORT_LOOP = 16
"""A loop with fewer trips spends much of its time filling and draining its pipeline."""
_MOST_UNROLLED = 9


def _vectors(term: Term) -> list[Value]:
    return list(term.value) if isinstance(term.value, Long) else [term.value]


class NestWriter:
    def __init__(self, frame: Frame, fold: Fold, axes: Sequence[Axis], dtype: DType, epilogue: Expr | None) -> None:
        """The axes have a stride for each of the fold's references.

        `dtype` is that of the destination, and `epilogue` that of a product.
        """
        self.frame, self.fold, self.dtype, self.epilogue = frame, fold, dtype, epilogue
        self.numbers = {ref: n for n, ref in enumerate(fold.refs)}
        self.kept = merged([axis for axis in axes if axis.role == KEPT], by=0)
        folded = [axis for axis in axes if axis.role == FOLDED]
        # The reference that moves along the most folded axes sets their order.
        by = max(range(len(frame.origin)), key=lambda n: sum(axis.strides[n] != 0 for axis in folded))
        self.folded = merged(folded, by)
        self.op, self.term_type = str(fold.op), fold.terms[0].dtype
        self.is_ranked = fold.op in ("minimum", "maximum") and is_float(self.term_type)
        """Whether totals are integers that stand for floats, since those take one instruction to compare."""
        is_run = not fold.op and len(fold.terms) > 1 and fold.spacing == 1 and dtype not in (BOOL, INT64)
        self.pieces = match_pieces(fold.terms) if is_run else None

    def _evaluate(self, expr: Expr, place: Place, within: Sequence[Axis]) -> Term:
        return self.frame.evaluate(expr, lambda ref: self.frame.load(self.numbers[ref], place, within))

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

    def _initial(self, place: Place, within: Sequence[Axis]) -> Term:
        initial = self.fold.initial
        return self._as_total(self._evaluate(initial, place, within)) if initial else self._identity()

    def _with_terms(self, total: Term, place: Place, within: Sequence[Axis]) -> Term:
        for expr in self.fold.terms:
            total = self._with_term(total, expr, place, within)
        return total

    def _with_term(self, total: Term, expr: Expr, place: Place, within: Sequence[Axis]) -> Term:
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

    def _kept_sweeps(self) -> tuple[list[Axis], list[Sweep]]:
        return sweeps(self.kept, self.frame.lanes, self.frame.lead(self.kept) if self.kept else 0)

    def element_wise(self, by_columns: bool) -> None:
        """With `by_columns`, the innermost loop goes from row to row, which suits short rows."""
        frame, (outer, inner) = self.frame, self._kept_sweeps()
        rows = [outer.pop()] if by_columns and outer else []
        trips = max((sweep.loop.size for sweep in inner if sweep.loop), default=0)
        if by_columns and not (rows and 1 < trips < min(_SHORT_LOOP, rows[0].size)):
            raise Unsupported("its rows are not short")

        def body(place: Place, _: Sequence[Value]) -> Sequence[Value]:
            for sweep in inner:
                loops = [sweep.loop, *rows] if sweep.loop else rows
                frame.loops(loops, moved(place, sweep.start), partial(self._store_body, sweep.lanes))
            return ()

        frame.loops(outer, frame.origin, body)
        if by_columns and frame.memory.ordered:
            raise Unsupported("its rows are not aligned")

    def row_by_row(self) -> None:
        """For rows so short that several would fit one vector, but that lie too far apart to be gathered into one."""
        *outer, row = self.kept
        if not outer or not 1 < row.size <= self.frame.lanes // 2:
            raise Unsupported("its rows are not short")
        self.frame.loops(outer, self.frame.origin, partial(self._store_body, [row]))

    def realigning(self) -> None:
        """For long rows whose alignment is known only at run time.

        The vectors at both ends of a row are merged into memory. Those between them start at a chunk, and so overlap
        the ends, which are computed twice.
        """
        frame, (*outer, row) = self.frame, self.kept
        per_chunk, lanes = CHUNK // self.dtype.itemsize, self.frame.lanes
        trips = (row.size - per_chunk + 1) // lanes
        reads_itself = any(
            isinstance(node, Load) and node.ref.buffer == self.fold.dest.buffer for node in self.fold.nodes
        )
        if trips < 2 or row.strides[0] != 1 or len(self.fold.terms) > 1 or reads_itself or self.dtype == INT64:
            raise Unsupported("its rows cannot be realigned")

        def body(place: Place, _: Sequence[Value]) -> Sequence[Value]:
            self._store_terms(place, [row._replace(size=min(per_chunk, lanes))])
            loop, within = row._replace(size=trips * lanes).split(lanes)
            frame.loops([loop], frame.at_next_chunk(place, row.strides), partial(self._store_body, [within]))
            for start in range(trips * lanes, row.size, lanes):
                self._store_terms(moved(place, row.strides, start), [row._replace(size=min(row.size - start, lanes))])
            return ()

        frame.loops(outer, frame.origin, body)

    def _store_body(self, within: Sequence[Axis], place: Place, _: Sequence[Value]) -> Sequence[Value]:
        self._store_terms(place, within)
        return ()

    def _store_terms(self, place: Place, within: Sequence[Axis]) -> None:
        if self.pieces:
            self._store_pieces(self.pieces, place, within)
            return
        parts = [self._evaluate(term, place, within).astype(self.dtype) for term in self.fold.terms]
        if self.fold.spacing == 1:
            self.frame.store_in_turns(parts, place, within)
            return
        for turn, part in enumerate(parts):
            self.frame.store_in_turns([part], place, within, turn)

    def _store_pieces(self, pieces: Pieces, place: Place, within: Sequence[Axis]) -> None:
        """The parts of a register's elements are in the order in which they are stored, so they need no shuffle."""
        frame, builder, dtype = self.frame, self.frame.builder, pieces.first.dtype
        if dtype.itemsize * frame.lanes < CHUNK:
            raise Unsupported("bytes need 32 lanes")
        whole = self._evaluate(pieces.source, place, within).value
        run = builder.op("nibbles", dtype, REGISTER, whole) if pieces.are_nibbles else builder.view(whole, dtype)
        frame.arithmetic.integers.unpacks_nibbles = pieces.are_nibbles
        offsets = [offset + turn for offset in pattern(within, 0) for turn in range(len(self.fold.terms))]
        term = replaced(pieces.term, pieces.first, Load(self.fold.dest, dtype))
        for start in range(0, len(offsets), frame.lanes):
            part = frame.term(builder.part(run, start // frame.lanes, frame.lanes), dtype)
            result = frame.evaluate(term, lambda _: part)
            frame.memory.scatter(result.value, frame.address(0, place), offsets[start : start + frame.lanes])

    def transposing(self) -> None:
        """For a statement that reads along another axis than it writes. It goes by square blocks of whole chunks."""
        frame, (*outer, columns) = self.frame, self.kept
        turned = next((n for n, stride in enumerate(columns.strides) if abs(stride) > 1), 0)
        rows = next((axis for axis in outer if axis.strides[turned] == 1), None)
        dtype = frame.dtypes[turned]
        if not turned or not rows or dtype in (BOOL, INT64) or frame.is_counting(turned):
            raise Unsupported("it transposes nothing")
        outer.remove(rows)
        side = CHUNK // dtype.itemsize

        def block(place: Place, down: Axis, along: Axis) -> None:
            starts = [frame.address(turned, moved(place, along.strides, n)) for n in range(along.size)]
            chunks = [frame.memory.gather(start, range(down.size), dtype, side) for start in starts]
            for n, chunk in enumerate(shuffles.transpose(frame.builder, chunks)[: down.size]):
                at = moved(place, down.strides, n)
                line = frame.term(shuffles.resized(frame.builder, chunk, frame.lanes), dtype)

                def load(ref: Ref) -> Term:
                    return line if self.numbers[ref] == turned else frame.load(self.numbers[ref], at, [along])

                frame.store(frame.evaluate(self.fold.terms[0], load).astype(self.dtype), at, [along])

        for down, along in product(strips(rows, 0, side, ()), strips(columns, 0, side, ())):

            def body(place: Place, _: Sequence[Value]) -> Sequence[Value]:
                block(place, *down.lanes, *along.lanes)
                return ()

            loops = [sweep.loop for sweep in (down, along) if sweep.loop]
            frame.loops([*outer, *loops], moved(moved(frame.origin, down.start), along.start), body)

    def across(self, copies: int, unrolled: bool) -> None:
        """A lane for each result. `copies` rows are folded together, to share loads and hide latency."""
        frame, (outer, inner) = self.frame, self._kept_sweeps()
        if unrolled:
            _require_few(prod(axis.size for axis in self.folded))
        rows: list[Sequence[int] | None] = [None]
        if outer and (copies := next(n for n in range(copies, 0, -1) if outer[-1].size % n == 0)) > 1:
            outer[-1], row = outer[-1].split(copies)
            rows = [[n * stride for stride in row.strides] for n in range(copies)]

        def compute(place: Place, within: Sequence[Axis]) -> list[Term]:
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
