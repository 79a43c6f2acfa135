"""The loop nests of element-wise statements."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import prod

from iron.codegen.terms import Term
from iron.codegen.vector import shuffles
from iron.codegen.vector.axes import LoopAxis, pattern, strips
from iron.codegen.vector.folds import Fold
from iron.codegen.vector.frame import Place, moved
from iron.codegen.vector.idioms import Pieces, match_pieces, replaced
from iron.codegen.vector.nests import FEWEST_ELEMENTS, Nest, NestWriter, Order
from iron.ir.dtypes import BOOL, INT64
from iron.ir.kernel import Load, Ref
from iron.ir.program import CHUNK, REGISTER, Unsupported, Value

_SHORT_LOOP = 16
"""A loop with fewer trips spends much of its time filling and draining its pipeline."""


def orders(fold: Fold, compact: bool) -> Iterator[Order]:
    """The plainest comes first."""
    shape = fold.dest.shape
    yield lambda nest: _MapWriter(nest).element_wise(by_columns=False)
    if not compact and prod(shape) > REGISTER:
        yield lambda nest: _MapWriter(nest).realigning()
    if sum(size > 1 for size in shape) > 1:
        yield lambda nest: _MapWriter(nest).element_wise(by_columns=True)
        yield lambda nest: _MapWriter(nest).row_by_row()
    if len(fold.terms) == 1 and sum(size >= FEWEST_ELEMENTS for size in shape) > 1:
        yield lambda nest: _MapWriter(nest).transposing()


class _MapWriter(NestWriter):
    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        is_run = len(self.fold.terms) > 1 and self.fold.spacing == 1 and self.dtype not in (BOOL, INT64)
        self.pieces = match_pieces(self.fold.terms) if is_run else None

    def _rows(self) -> tuple[list[LoopAxis], LoopAxis]:
        """The outer axes, and the innermost."""
        if not self.kept:
            raise Unsupported("it has too few elements")
        return self.kept[:-1], self.kept[-1]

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
        outer, row = self._rows()
        if not outer or not 1 < row.size <= self.frame.lanes // 2:
            raise Unsupported("its rows are not short")
        self.frame.loops(outer, self.frame.origin, partial(self._store_body, [row]))

    def realigning(self) -> None:
        """For long rows whose alignment is known only at run time.

        The vectors at both ends of a row are merged into memory. Those between them start at a chunk, and so overlap
        the ends, which are computed twice.
        """
        frame, (outer, row) = self.frame, self._rows()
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

    def _store_body(self, within: Sequence[LoopAxis], place: Place, _: Sequence[Value]) -> Sequence[Value]:
        self._store_terms(place, within)
        return ()

    def _store_terms(self, place: Place, within: Sequence[LoopAxis]) -> None:
        if self.pieces:
            self._store_pieces(self.pieces, place, within)
            return
        parts = [self._evaluate(term, place, within).astype(self.dtype) for term in self.fold.terms]
        if self.fold.spacing == 1:
            self.frame.store_in_turns(parts, place, within)
            return
        for turn, part in enumerate(parts):
            self.frame.store_in_turns([part], place, within, turn)

    def _store_pieces(self, pieces: Pieces, place: Place, within: Sequence[LoopAxis]) -> None:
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
        frame, (outer, columns) = self.frame, self._rows()
        turned = next((n for n, stride in enumerate(columns.strides) if abs(stride) > 1), 0)
        rows = next((axis for axis in outer if axis.strides[turned] == 1), None)
        dtype = frame.dtypes[turned]
        if not turned or not rows or dtype in (BOOL, INT64) or frame.is_counting(turned):
            raise Unsupported("it transposes nothing")
        outer.remove(rows)
        side = CHUNK // dtype.itemsize

        def block(place: Place, down: LoopAxis, along: LoopAxis) -> None:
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
