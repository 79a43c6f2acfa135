"""What the loop nests of element-wise statements and of reductions have in common."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from iron.codegen.terms import Term
from iron.codegen.vector.axes import LoopAxis, Sweep, merged, sweeps
from iron.codegen.vector.folds import Fold
from iron.codegen.vector.frame import Frame, Place
from iron.ir.dtypes import DType
from iron.ir.kernel import Expr

KEPT, FOLDED = "kept", "folded"
FEWEST_ELEMENTS = 4
"""That are worth a vector."""


class Nest(NamedTuple):
    """A fold to be written into a frame."""

    frame: Frame
    fold: Fold
    axes: Sequence[LoopAxis]
    """With a stride for each of the fold's references."""
    dtype: DType
    """Of the destination."""
    epilogue: Expr | None
    """Of a product."""


Order = Callable[[Nest], None]
"""Writes the loops in one of the ways to arrange them, or raises `Unsupported` if that does not suit them."""


class NestWriter:
    """Writes the loops of one statement, in one of the orders that are possible."""

    def __init__(self, nest: Nest) -> None:
        self.frame, self.fold, self.dtype = nest.frame, nest.fold, nest.dtype
        self.numbers = {ref: n for n, ref in enumerate(nest.fold.refs)}
        self.kept = merged([axis for axis in nest.axes if axis.role == KEPT], by=0)

    def _evaluate(self, expr: Expr, place: Place, within: Sequence[LoopAxis]) -> Term:
        return self.frame.evaluate(expr, lambda ref: self.frame.load(self.numbers[ref], place, within))

    def _kept_sweeps(self) -> tuple[list[LoopAxis], list[Sweep]]:
        return sweeps(self.kept, self.frame.lanes, self.frame.lead(self.kept) if self.kept else 0)
