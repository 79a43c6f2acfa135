"""What is being traced: the open design, and in it the open blocks of a core or a runtime sequence."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

from msgspec import Struct, field

from iron.dsl.arguments import refuse
from iron.dsl.declarations import Declarations
from iron.ir import limits
from iron.ir.affine import Affine, Ranges
from iron.ir.diagnostics import DesignError, Loc, here
from iron.ir.kernel import Require


class Block(Struct, eq=False):
    """The body of a design, core, sequence, loop or branch. Traced values do not outlive theirs."""

    what: str
    loc: Loc
    depth: int = 0
    stmts: list[Any] = field(default_factory=list)


class Tracer:
    """Collects statements. This base stands for the top level of a design, which has none."""

    def __init__(self, design: Declarations, what: str) -> None:
        self.design = design
        self.blocks = [Block(what, here())]
        self.loops: Ranges = {}
        self.scalars: Ranges = {}
        self.fault: DesignError | None = None
        """An error found where none can be raised. The next operation raises it."""
        self._numbers = count()
        self._statements = 0

    @property
    def block(self) -> Block:
        return self.blocks[-1]

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def emit(self, stmt: object) -> None:
        if self.fault:
            raise self.fault
        self._statements += 1
        if self._statements > limits.STATEMENTS:
            raise refuse(
                f"this {self.blocks[0].what} has over {limits.STATEMENTS} operations",
                "Python's range() copies its body for every trip; iron.range() keeps it a loop",
            )
        self.block.stmts.append(stmt)

    def open(self, what: str) -> Block:
        if len(self.blocks) > limits.NESTING:
            raise refuse(f"iron.range and iron.when are nested over {limits.NESTING} deep")
        self.blocks.append(Block(what, here(), len(self.blocks)))
        return self.block

    def close(self, block: Block) -> tuple[Any, ...]:
        if self.fault:
            raise self.fault
        if self.block is not block:
            raise DesignError(f"this {self.block.what} was left before its end", self.block.loc)
        return tuple(self.blocks.pop().stmts)

    def see(self, block: Block | None) -> None:
        """Refuse a value whose block has ended."""
        if block is not None and block not in self.blocks:
            raise DesignError(
                f"this uses a value outside the {block.what} that made it",
                here(),
                [(block.loc, f"the {block.what} starts here")],
                "carry it out in an iron.local() declared before the block, or in a FIFO between cores",
            )

    def bounds(self, index: Affine) -> tuple[int, int]:
        if not index.terms:
            return index.const, index.const
        names = index.variables().union(*(last.variables() for _, last in self.loops.values()))
        fixed = {name: self.scalars.get(name) or self.design.range_of(name) for name in names - self.loops.keys()}
        return index.bounds(fixed | self.loops)

    def require(self, first: Affine, length: Affine, size: int, axis: str) -> None:
        """Elements `first` to `first + length` must lie in an axis of the given size."""
        low, end = self.bounds(first)[0], self.bounds(first + length)[1]
        if low >= 0 and end <= size:
            return
        if self.can_defer(first) or self.can_defer(length):
            self.emit(Require(first, length, size, axis, here()))
            return
        self.design.require_bounds(first + length, "an offset or a size", here())
        raise refuse(Require(first, length, size, axis, here()).complaint(low, end))

    def can_defer(self, index: Affine) -> bool:
        """Whether the bounds of an index may be too wide, so that a later check must decide."""
        return False


_ACTIVE: ContextVar[Tracer | None] = ContextVar("iron.tracer", default=None)


@contextmanager
def tracing(tracer: Tracer) -> Iterator[None]:
    token = _ACTIVE.set(tracer)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def active(what: str) -> Tracer:
    tracer = _ACTIVE.get()
    if tracer is None:
        raise refuse(f"{what} belongs inside `with Design(...)`")
    return tracer


def require_open(design: Declarations, what: str) -> None:
    """Refuse `what`, which belongs to `design`, unless that is the design being traced."""
    if (current := active(what).design) is not design:
        raise refuse(f"{what} belongs to design {design.name!r}, not to {current.name!r}")
