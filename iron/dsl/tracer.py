"""What is being traced: the open design, and in it the open blocks of a core or a runtime sequence."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import count
from types import FrameType
from typing import Any

from msgspec import Struct, field

from iron.dsl.arguments import refuse
from iron.dsl.bytecode import Skips, listing_of, position_of
from iron.dsl.declarations import Declarations
from iron.ir import limits
from iron.ir.affine import Affine, Ranges
from iron.ir.diagnostics import DesignError, Loc, caller_frame, here, is_users
from iron.ir.kernel import Require

NO_ENDLESS_LOOP = (
    "a core's body runs once in each launch, and the compiler adds the endless loop; "
    "write iron.range(n) with the number of trips in one launch"
)
_SUSPICIOUSLY_MANY = 1000


class Block(Struct, eq=False):
    """The body of a design, core, sequence, loop or branch. Traced values do not outlive theirs."""

    what: str
    loc: Loc
    depth: int = 0
    stmts: list[Any] = field(default_factory=list)


class FrameHistory(Struct):
    """What the blocks that have ended in one call of a function mean for its variables."""

    branches: Skips = frozenset()
    uncertain: dict[tuple[str, int], DesignError] = field(default_factory=dict)
    """Each variable that a block changed although it may not run, with the block's end, and the error for a read."""


class Tracer:
    """Collects statements. This base stands for the top level of a design, which has none."""

    def __init__(self, design: Declarations, what: str) -> None:
        self.design = design
        self.blocks = [Block(what, here())]
        self.loops: Ranges = {}
        self.scalars: Ranges = {}
        self.fault: DesignError | None = None
        """An error that could not be raised, or that leaves the program incomplete. The next operation raises it."""
        self.on_exit = ExitStack()
        """What must be undone when tracing ends, however it ends."""
        self.histories: dict[FrameType, FrameHistory] = {}
        self.on_exit.callback(self.histories.clear)
        self._numbers = count()
        self._statements = 0

    @property
    def block(self) -> Block:
        return self.blocks[-1]

    def fresh(self, prefix: str) -> str:
        """A name for a variable of the program that no other has."""
        return f"{prefix}{next(self._numbers)}"

    def emit(self, stmt: object) -> None:
        """Add a statement to the innermost open block."""
        if self.fault:
            raise self.fault
        self._statements += 1
        if self._statements == _SUSPICIOUSLY_MANY:
            _refuse_endless_loop()
        if self._statements > limits.STATEMENTS:
            raise refuse(
                f"this {self.blocks[0].what} has over {limits.STATEMENTS} operations",
                "Python's range() and `while` copy their body for every trip; iron.range(n) keeps it a loop, "
                "and an endless one is never needed: the body runs once in each launch",
            )
        self.block.stmts.append(stmt)

    def open(self, what: str) -> Block:
        """Start a block, which takes the statements until it is closed. `what` names it in messages."""
        if len(self.blocks) > limits.NESTING:
            raise refuse(f"iron.range and iron.when are nested over {limits.NESTING} deep")
        self.blocks.append(Block(what, here(), len(self.blocks)))
        return self.block

    def close(self, block: Block) -> tuple[Any, ...]:
        """End the innermost block, and return its statements."""
        if self.fault:
            raise self.fault
        if self.block is not block:
            raise DesignError(f"this {self.block.what} was left before its end", self.block.loc)
        return tuple(self.blocks.pop().stmts)

    @contextmanager
    def keeping_faults(self) -> Iterator[None]:
        """For the checks of a block that has been closed. If the user's code catches their error, the block is lost."""
        try:
            yield
        except DesignError as error:
            self.fault = error
            raise

    def require_in_scope(self, block: Block | None) -> None:
        """Refuse a value whose block has ended."""
        if block is not None and block not in self.blocks:
            raise DesignError(
                f"this uses a value outside the {block.what} that made it",
                here(),
                [(block.loc, f"the {block.what} starts here")],
                "carry it out in an iron.local() declared before the block, or in a FIFO between cores",
            )

    def bounds(self, index: Affine) -> tuple[int, int]:
        """Inclusive bounds of an index, over every trip of the open loops and every value of the parameters."""
        return index.bounds(self._ranges(index)) if index.terms else (index.const, index.const)

    def _ranges(self, index: Affine) -> Ranges:
        names = index.variables().union(*(last.variables() for _, last in self.loops.values()))
        fixed = {name: self.scalars.get(name) or self.design.range_of(name) for name in names - self.loops.keys()}
        return fixed | self.loops

    def is_exact(self, index: Affine) -> bool:
        """Whether the widest arithmetic of a core is sure to get an index right."""
        return not index.terms or index.fits(self._ranges(index), 64)

    def require_exact(self, index: Affine) -> None:
        """Refuse an index that the widest arithmetic of a core might get wrong."""
        if not self.is_exact(index):
            raise refuse(
                "a step in working out this integer may not fit 64 bits, the most that a core computes with",
                "take a remainder sooner, give the parameters in it narrower bounds, or, "
                "to wrap as NumPy does, compute with a scalar such as i.astype(np.uint32)",
            )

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

    def require_within(self, value: Affine, low: int, high: int, fault: str, hint: str) -> None:
        """A value must lie from `low` to `high`. `fault` follows the value in the message, as in "does not fit"."""
        least, greatest = self.bounds(value)
        if low <= least and greatest <= high:
            return
        if not value.terms:
            raise refuse(f"{value.const} {fault}", hint)
        self.require_exact(value - low)
        self.emit(Require(value - low, Affine(1), high - low + 1, fault, here(), low, hint))

    def can_defer(self, index: Affine) -> bool:
        """Whether the bounds of an index may be too wide, so that a later check must decide."""
        return False


def _refuse_endless_loop() -> None:
    """Refuse AMD's `for _ in range(sys.maxsize)` long before it reaches the limit on operations."""
    frame: FrameType | None = caller_frame()
    while frame:
        if is_users(frame.f_code.co_filename) and (
            loc := listing_of(frame.f_code).endless_loop_around(position_of(frame))
        ):
            raise DesignError("Python would copy the body of this loop for ever", loc, hint=NO_ENDLESS_LOOP)
        frame = frame.f_back


_ACTIVE: ContextVar[Tracer | None] = ContextVar("iron.tracer", default=None)


@contextmanager
def tracing(tracer: Tracer | None) -> Iterator[None]:
    """Send what the user's code does to this tracer, or to none, for the length of a `with`."""
    token = _ACTIVE.set(tracer)
    try:
        with tracer.on_exit if tracer else ExitStack():
            yield
    finally:
        _ACTIVE.reset(token)


def current() -> Tracer | None:
    """The tracer in use, if a design is open."""
    return _ACTIVE.get()


def active(what: str) -> Tracer:
    """The tracer in use. `what` names the operation that needs one, for the error outside any design."""
    tracer = _ACTIVE.get()
    if tracer is None:
        raise refuse(f"{what} belongs inside `with Design(...)`")
    return tracer


def require_open(design: Declarations, what: str) -> None:
    """Refuse `what`, which belongs to `design`, unless that is the design being traced."""
    if (other := active(what).design) is not design:
        raise refuse(f"{what} belongs to design {design.name!r}, not to {other.name!r}")
