"""Loops and branches that stay in the program."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import NoReturn, SupportsIndex

from iron.dsl.arguments import as_int, refuse
from iron.dsl.bytecode import listing_of, position_of, result_is_dropped
from iron.dsl.core_tracer import CoreTracer, in_core
from iron.dsl.elementwise import as_value, cast
from iron.dsl.index import Index
from iron.dsl.reductions import reshape
from iron.dsl.sequence import SequenceTracer
from iron.dsl.spellings import explains_arguments
from iron.dsl.tile import Operand
from iron.dsl.traced import Integer, as_integer, distance
from iron.dsl.tracer import NO_ENDLESS_LOOP, Block, active
from iron.dsl.values import define
from iron.dsl.watch.block import Watch
from iron.ir import limits
from iron.ir.affine import Affine
from iron.ir.diagnostics import DesignError, caller_frame, here
from iron.ir.dtypes import BOOL
from iron.ir.kernel import Loop, When
from iron.ir.sequence import HostLoop


def _block_frame(what: str) -> FrameType:
    """The frame whose code holds a block. An ExitStack may stand between."""
    frame = caller_frame()
    while frame.f_back and frame.f_globals.get("__name__") == "contextlib":
        frame = frame.f_back
    if frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise refuse(
            f"{what} cannot be used in a generator or a coroutine, whose caller would run as part of the block",
            "pass the body to the helper as a function instead",
        )
    return frame


class range:
    """A loop on the device, with the arguments of Python's `range`. Bounds may be traced; the step may not."""

    def __init__(self, start: SupportsIndex, stop: SupportsIndex | None = None, step: int = 1, /) -> None:
        first, last = (0, start) if stop is None else (start, stop)
        self._start, self._stop = as_integer(first, "a loop bound"), as_integer(last, "a loop bound")
        self._step = as_int(step, "the step of a loop")
        if self._step == 0:
            raise refuse("the step of a loop cannot be 0")

    def __iter__(self) -> Iterator[Index]:
        frame = _block_frame("iron.range")
        listing, position = listing_of(frame.f_code), position_of(frame)
        head = listing.after(position)
        if not listing.is_for_statement(position):
            raise refuse(
                "iron.range must stand directly in a `for` statement",
                "enumerate, zip, list and comprehensions would see one trip only; use Python's range() there",
            )
        span = distance(self._start, self._stop) * (1 if self._step > 0 else -1)
        trips = (span + (abs(self._step) - 1)) // abs(self._step)
        if not trips.terms and trips.const <= 0:
            return iter(())
        return _Trips(frame, head, self._start.affine, trips, self._step)


class _Trips:
    """Yields once. The second `next` ends the loop's block; being dropped before that means a `break`."""

    def __init__(self, frame: FrameType, head: int, start: Affine, trips: Affine, step: int) -> None:
        self._block: Block | None = None
        self._tracer = tracer = active("iron.range")
        self._frame, self._head, self._start, self._trips, self._step = frame, head, start, trips, step
        if not isinstance(tracer, CoreTracer | SequenceTracer):
            raise refuse("iron.range belongs in a core or a runtime sequence", "here, use Python's range()")
        if isinstance(tracer, CoreTracer) and not trips.terms and trips.const > limits.TRIPS:
            hint = f"{NO_ENDLESS_LOOP}, or nest two loops if it needs that many"
            raise refuse(f"a core cannot count {trips.const} trips; its limit is {limits.TRIPS}", hint)
        self._variable, self._last = tracer.fresh("i"), trips - 1
        tracer.require_exact(trips)
        if isinstance(tracer, CoreTracer) and tracer.bounds(trips)[1] > limits.TRIPS:
            tracer.design.require_bounds(trips, "a trip count", here())
            fault = f"trips are more than the {limits.TRIPS} that a core can count"
            tracer.require_within(trips.apply("max", Affine()), 0, limits.TRIPS, fault, "nest two loops")
            self._last = Affine(limits.TRIPS - 1)

    def __iter__(self) -> _Trips:
        return self

    def __next__(self) -> Index:
        tracer = self._tracer
        if self._block is None:
            self._block = tracer.open("iron.range")
            self._watch = Watch(tracer, self._frame, self._head)
            tracer.loops[self._variable] = Affine(), self._last
            return Index(Integer(self._start + Affine.of(self._variable) * self._step, self._block))
        block, self._block = self._block, None
        body = tracer.close(block)
        del tracer.loops[self._variable]
        end = max(self._watch.listing.successors(self._head))
        with tracer.keeping_faults():
            self._watch.check(end, repeats=True, always_runs=tracer.bounds(self._trips)[0] > 0)
        node = Loop if isinstance(tracer, CoreTracer) else HostLoop
        tracer.emit(node(self._variable, self._trips, body, block.loc))
        raise StopIteration

    def __del__(self) -> None:
        if self._block and not self._tracer.fault:
            self._tracer.fault = DesignError(
                "`break` and `return` cannot leave an iron.range, which always runs all its trips",
                listing_of(self._frame.f_code).leaving_statement(self._head, position_of(self._frame)),
                [(self._block.loc, "the loop starts here")],
                "shorten the range, guard the body with iron.when(), or use Python's range()",
            )


class when:
    """A branch on the device: `with iron.when(condition):`."""

    @explains_arguments
    def __init__(self, condition: Operand) -> None:
        self._tracer = in_core("iron.when")
        if result_is_dropped(caller_frame()):
            raise _needs_with()
        test = as_value(condition)
        if any(size != 1 for size in test.shape):
            raise refuse(f"a condition must be one value, not {test.shape}", "use iron.where(), .any() or .all()")
        self._condition = cast(define((reshape(test, ()) if test.shape else test).expr(()), ()).expr(()), BOOL)

    def __bool__(self) -> NoReturn:
        raise _needs_with()

    def __enter__(self) -> None:
        frame = _block_frame("iron.when")
        self._block = self._tracer.open("iron.when")
        self._watch = Watch(self._tracer, frame, position_of(frame))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error:
            return
        body = self._tracer.close(self._block)
        with self._tracer.keeping_faults():
            self._check()
        self._tracer.emit(When(self._condition, body, self._block.loc))

    def _check(self) -> None:
        watch, end = self._watch, position_of(self._watch.frame)
        if _block_frame("iron.when") is not watch.frame:
            raise DesignError(
                "this iron.when ends in another function than it starts in, so what it guards cannot be checked",
                self._block.loc,
                hint="have the helper return iron.when(condition), and write the `with` in its caller",
            )
        if not watch.listing.leaves_normally(watch.entry, end):
            raise DesignError(
                "`break`, `continue` and `return` cannot leave an iron.when: Python would always take them",
                watch.listing.leaving_statement(watch.entry, end),
                [(self._block.loc, "the iron.when starts here")],
                "put the statements to skip under `with iron.when(~condition):`",
            )
        watch.check(end, repeats=False, always_runs=False)


def _needs_with() -> DesignError:
    return refuse("iron.when guards only the block of a `with`", "write `with iron.when(condition):`")
