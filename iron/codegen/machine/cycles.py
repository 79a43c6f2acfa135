"""Where a routine's cycles go, read from its scheduled code.

A timeline mirrors a function's control flow. Whoever knows the trip counts and the branches can add it up to the exact
number of bundles that the core issues. Stalls are left out: those on locks and cascades have steps of their own, and
those on memory banks follow from the meetings once addresses are known.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

Region = int | tuple[str, ...]
"""What an access touches: a function's pointer argument by its number, or one of some buffers by their symbols."""
STACK = ("the stack",)


class Meeting(Struct, frozen=True):
    """Two or three accesses that reach memory in one cycle, in `count` cycles of a run."""

    regions: tuple[Region, ...]
    count: int


class StraightLine(Struct, frozen=True, tag=True):
    """Bundles that issue one after another. A branch and its delay slots cost the same whether it is taken or not."""

    cycles: int
    meetings: tuple[Meeting, ...] = ()


class BlockingOperation(Struct, frozen=True, tag=True):
    """An operation on a lock or the cascade. It issues in the first cycle of the next run."""

    action: Literal["acquire", "release", "get", "put", "halt"]
    lock: str | None = None
    source: int | None = None


class Called(Struct, frozen=True, tag=True):
    """Another routine runs. The jump to it and the delay slots belong to the run before."""

    function: str
    pointers: tuple[Region, ...]
    source: int | None = None
    external: bool = False
    """Whether it is a C++ function, of which nothing is known here."""


class Repeated(Struct, frozen=True, tag=True):
    """A loop, whose body runs `trips - overlapped` times."""

    body: tuple[Step, ...]
    trips: int | Literal["run time", "forever"]
    overlapped: int = 0
    """The trips that a pipelined loop's prologue and epilogue do between them. Those are in the runs on either side."""
    source: int | None = None


class Conditional(Struct, frozen=True, tag=True):
    """The body of an `If`."""

    body: tuple[Step, ...]
    source: int | None = None


Step = StraightLine | BlockingOperation | Called | Repeated | Conditional


def walk(timeline: Sequence[Step], times: int = 1) -> Iterator[tuple[Step, int]]:
    """Each step, and how often it happens if every branch is taken and loops of unknown length make one trip."""
    for step in timeline:
        yield step, times
        if isinstance(step, Conditional):
            yield from walk(step.body, times)
        elif isinstance(step, Repeated):
            passes = step.trips - step.overlapped if isinstance(step.trips, int) else 1
            yield from walk(step.body, times * passes)


def total_cycles(timeline: Sequence[Step], callees: Mapping[str, int]) -> int:
    """The cycles of the path that `walk` takes. `callees` gives those of each routine that is called."""
    total = 0
    for step, times in walk(timeline):
        if isinstance(step, StraightLine):
            total += times * step.cycles
        elif isinstance(step, Called) and not step.external:
            total += times * callees[step.function]
    return total
