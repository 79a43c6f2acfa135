"""Searching the arguments of a design for the fastest that fit, by the timing model."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import ExitStack
from functools import partial
from inspect import signature
from itertools import islice, product
from typing import Any, NamedTuple

from msgspec import Struct
from tqdm.auto import tqdm

from iron.design import Design
from iron.emit.text import render
from iron.ir.diagnostics import DesignError, IronError, LaunchError, Loc, SimulationError, here, plural
from iron.report.findings import Limit
from iron.report.quantities import si
from iron.runtime.compiling import compile
from iron.runtime.program import Program
from iron.runtime.unchecked import warn_unchecked, without_unchecked_warnings

MOST_POINTS = 100_000
_REFUSALS = (DesignError, LaunchError, SimulationError, ValueError, AssertionError)
"""How a point says that it is not a design. Anything else is a bug, and stops the search."""

Point = dict[str, Any]
Space = Mapping[str, Iterable[object]] | Iterable[Mapping[str, object]]
Function = Callable[..., Design | Program]


class Trial(NamedTuple):
    """A point of the space that fits, with its estimate."""

    arguments: Point
    seconds: float
    """Estimated, for one launch."""
    limit: Limit
    bottleneck: str
    cores: int
    unchecked: Sequence[str] = ()
    """What the compiler could not prove of this point."""


class Skipped(NamedTuple):
    """A point of the space that was refused, and why."""

    arguments: Point
    reason: str
    at: Loc | None


class Tuning(Struct, frozen=True):
    """What `tune` found."""

    ranked: Sequence[Trial]
    """The fastest first. Equal times keep the order of the space."""
    skipped: Sequence[Skipped]

    @property
    def best(self) -> Trial:
        return self.ranked[0]

    def table(self, top: int = 10) -> str:
        """The best few, by the arguments that vary, and why others were skipped."""
        points = [trial.arguments for trial in self.ranked] + [each.arguments for each in self.skipped]
        names = list(dict.fromkeys(name for point in points for name in point))
        names = [name for name in names if len({_text(point.get(name, "")) for point in points}) > 1]
        rows = [["Rank", "Estimate", "Limit", "Cores", *names]]
        for rank, trial in enumerate(self.ranked[:top], 1):
            arguments = [_text(trial.arguments.get(name, "")) for name in names]
            rows.append([str(rank), si(trial.seconds, "s"), trial.limit, str(trial.cores), *arguments])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return render(
            "profile/tuning.txt.j2",
            tuning=self,
            rows=[[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows],
            reasons=_reasons(self.skipped, names),
        ).rstrip("\n")

    def __repr__(self) -> str:
        return self.table()


def tune(
    function: Function,
    space: Space,
    *,
    executor: Executor | None = None,
    parameters: Mapping[str, object] | None = None,
    sequence: str | None = None,
    progress: bool | None = None,
) -> Tuning:
    """Compile and profile `function(**point)` at every point of a space, and rank the points that fit.

    `space` gives the values of each argument, or lists the points. The function returns a design, or a program if
    it wants to choose the options of `compile`. Without an executor, there is a process for each processor.
    `parameters` and `sequence` say which launch is timed. By default `progress` shows on a terminal or in a notebook.
    Only the best point gets an `UncheckedWarning`.
    """
    points = _points(function, space)
    attempt = partial(_attempt, function, sequence, dict(parameters or {}))
    with ExitStack() as stack:
        executor = executor or stack.enter_context(local_processes())
        futures = {executor.submit(attempt, point): point for point in points}
        stack.callback(lambda: [future.cancel() for future in futures if not future.done()])
        hidden = None if progress is None else not progress
        bar = stack.enter_context(tqdm(total=len(points), desc="tune", unit=" points", leave=False, disable=hidden))
        for future in as_completed(futures):
            if error := future.exception():
                # A fault in the function shows again here, with the traceback that a worker cannot send.
                attempt(futures[future])
                raise error
            bar.update()
    outcomes = [future.result()._replace(arguments=point) for future, point in futures.items()]
    skipped = [outcome for outcome in outcomes if isinstance(outcome, Skipped)]
    if len(skipped) == len(points):
        notes = [(None, reason) for reason in _reasons(skipped, list(points[0]))]
        raise DesignError(f"none of the {plural(len(points), 'point')} of the space fits", here(), notes)
    ranked = sorted((outcome for outcome in outcomes if isinstance(outcome, Trial)), key=lambda trial: trial.seconds)
    warn_unchecked("the best point", ranked[0].unchecked)
    return Tuning(ranked, skipped)


def local_processes(count: int | None = None) -> Executor:
    """Unlike the standard library's, these take functions that were defined in a notebook or inside another."""
    from loky import ProcessPoolExecutor  # type: ignore[import-untyped]

    executor: Executor = ProcessPoolExecutor(count)
    return executor


def _points(function: Function, space: Space) -> list[Point]:
    if not callable(function):
        raise IronError(f"tune() takes a function, not {function!r}", here(), hint="pass it without calling it")
    if isinstance(space, Mapping):
        axes = {}
        for name, values in space.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise IronError(f"the space must list the values of {name!r}", here(), hint=f"write [{values!r}]")
            axes[name] = list(islice(values, MOST_POINTS + 1))
        space = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    points = list(islice(space, MOST_POINTS + 1)) if isinstance(space, Iterable) else [space]
    if not 0 < len(points) <= MOST_POINTS:
        size = "more" if points else "none"
        raise IronError(f"a space must have 1 to {MOST_POINTS} points, and this has {size}", here())
    bind = signature(function).bind
    for point in points:
        if not isinstance(point, Mapping):
            raise IronError(f"each point of a space maps names to values, and {point!r} does not", here())
        try:
            bind(**point)
        except TypeError as error:
            raise IronError(f"the space does not suit the function: {error}", here()) from None
    return [dict(point) for point in points]


@without_unchecked_warnings()
def _attempt(
    function: Function, sequence: str | None, parameters: Mapping[str, object], point: Point
) -> Trial | Skipped:
    try:
        made = function(**point)
        if not isinstance(made, Design | Program):
            raise IronError(f"the function returned {made!r}, not a Design", here(), hint="end it with `return design`")
        program = compile(made) if isinstance(made, Design) else made
        profile = program.sequence(sequence).profile(**parameters)
    except _REFUSALS as error:
        if isinstance(error, IronError):
            return Skipped(point, error.message, error.at)
        return Skipped(point, f"{type(error).__name__}: {error}".removesuffix(": "), None)
    return Trial(point, profile.seconds, profile.limit, profile.bottleneck, len(profile.cores), program.unchecked)


def _text(value: object) -> str:
    """As `-D` takes it."""
    if isinstance(value, tuple):
        return "x".join(map(_text, value))
    return getattr(value, "__name__", str(value))


def _reasons(skipped: Sequence[Skipped], names: Sequence[str]) -> list[str]:
    """One example of each kind. Reasons that differ only in their numbers are of a kind."""
    kinds = ["".join(letter for letter in each.reason if not letter.isdigit()) for each in skipped]
    lines = []
    for kind, count in Counter(kinds).most_common(5):
        first = skipped[kinds.index(kind)]
        point = ", ".join(f"{name}={_text(first.arguments[name])}" for name in names if name in first.arguments)
        lines.append(f"{count} like {point}: {first.reason}")
    return lines
