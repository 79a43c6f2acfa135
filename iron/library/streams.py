"""Streams: FIFOs that know how many objects they carry in a launch, so that parts can be chained."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import pairwise
from math import prod
from typing import Generic, Protocol, cast, overload

import numpy as np
from typing_extensions import TypeVar

import iron
from iron import Design, Index, ObjectFifo, Tensor, Tile, core, runtime_sequence

T = TypeVar("T", bound="np.generic[object]")
S = TypeVar("S", bound=tuple[int, ...], covariant=True, default=tuple[int, ...])
U = TypeVar("U", bound="np.generic[object]")
R = TypeVar("R", bound=tuple[int, ...])
T2 = TypeVar("T2", bound="np.generic[object]")
S2 = TypeVar("S2", bound=tuple[int, ...])
T3 = TypeVar("T3", bound="np.generic[object]")
S3 = TypeVar("S3", bound=tuple[int, ...])


class Source(Protocol):
    """A stream of any type."""

    @property
    def count(self) -> int: ...

    def consume(self) -> AbstractContextManager[Tile]: ...


class Stream(Generic[T, S]):
    """`count` objects of a FIFO in every launch. Several parts may read one stream."""

    def __init__(self, fifo: ObjectFifo[T, S], count: int | Index) -> None:
        self.fifo = fifo
        self.count = cast(int, count)
        """Where parameters set it, this is an `Index`, which has the operators of an int."""

    @property
    def shape(self) -> S:
        return self.fifo.shape

    @property
    def dtype(self) -> type[T]:
        return self.fifo.dtype

    def __repr__(self) -> str:
        return f"<stream of {self.count} objects in {self.fifo!r}>"

    def consume(self) -> AbstractContextManager[Tile[T, S]]:
        """In a core of your own, `with stream.consume() as x:` holds the next object."""
        return self.fifo.consume()

    @staticmethod
    def load(views: Tensor[U] | Sequence[Tensor[U]], shape: R, depth: int | None = None) -> Stream[U, R]:
        """The elements of a host view, or of several in turn, as objects of a shape. Parameters may cut the views."""
        pieces = [views] if isinstance(views, Tensor) else views
        total, size = sum(view.size_at_launch for view in pieces), max(1, prod(shape))
        if isinstance(total, int) and (total % size or not total):
            raise Design.current().error(f"{total} elements are not a whole number of objects of {shape}")
        count = total // size
        fifo = ObjectFifo(pieces[0].name, shape, pieces[0].dtype, depth or (1 if _most(count) == 1 else None))
        with runtime_sequence():
            for view in pieces:
                fifo.fill(view)
        return Stream(fifo, count)

    @staticmethod
    def whole(view: Tensor[U, R]) -> Stream[U, R]:
        """A host view as one object."""
        return Stream.load(view, view.shape)

    def store(self, views: Tensor[T] | Sequence[Tensor[T]]) -> None:
        """Write the elements to a host view, or to several in turn."""
        with runtime_sequence():
            for view in [views] if isinstance(views, Tensor) else views:
                self.fifo.drain(view)

    def split(self, parts: int, depth: int | None = None) -> list[Stream[T, S]]:
        """Cut each object along axis 0, in a memory tile."""
        return [self] if parts == 1 else [Stream(fifo, self.count) for fifo in self.fifo.split(parts, depth=depth)]

    @staticmethod
    def join(parts: Sequence[Stream[U, R]]) -> Stream[U, R]:
        """Concatenate one object of each stream along axis 0, in a memory tile."""
        return parts[0] if len(parts) == 1 else Stream(ObjectFifo.join([part.fifo for part in parts]), parts[0].count)

    def buffered(self, depth: int) -> Stream[T, S]:
        """Queue so many objects in a memory tile, so that a skip connection does not hold up the stages it skips."""
        queued = self.fifo.forward(name=f"{self.fifo.name} queued")
        queued.set_depth(self.fifo, depth)
        return Stream(queued, self.count)

    def transpose(self) -> Stream[T, S]:
        """Reverse the axes of each object: in a memory tile if its elements are words, and otherwise in a core."""
        if np.dtype(self.dtype).itemsize == 4 and len(self.shape) == 2:
            return Stream(self.fifo.forward(axes=(1, 0)), self.count)
        return self.map(lambda x: x.T, name="transpose")

    @overload
    def map(self, function: Callable[[Tile[T, S]], Tile[U, R]], /, *, name: str | None = None) -> Stream[U, R]: ...
    @overload
    def map(
        self,
        function: Callable[[Tile[T, S], Tile[T2, S2]], Tile[U, R]],
        second: Stream[T2, S2],
        /,
        *,
        name: str | None = None,
    ) -> Stream[U, R]: ...
    @overload
    def map(
        self,
        function: Callable[[Tile[T, S], Tile[T2, S2], Tile[T3, S3]], Tile[U, R]],
        second: Stream[T2, S2],
        third: Stream[T3, S3],
        /,
        *,
        name: str | None = None,
    ) -> Stream[U, R]: ...
    def map(self, function: Callable[..., Tile[U, R]], /, *others: Source, name: str | None = None) -> Stream[U, R]:
        """One core that calls `function` on an object of each stream. See `map_streams`."""
        return map_streams(function, [self, *others], name=name)

    def fold(
        self, function: Callable[[Tile[U, R], Tile[T, S]], Tile[U]], init: np.ndarray[R, np.dtype[U]]
    ) -> Stream[U, R]:
        """One core that takes `total = function(total, x)` over the launch, and gives one object."""
        totals = ObjectFifo(_name_of(function, "fold"), init.shape, init.dtype.type, depth=1)

        @core(name=totals.name)
        def fold() -> None:
            with totals.produce() as total:
                total[:] = init
                for _ in iron.range(self.count):
                    with self.consume() as x:
                        total[:] = function(total, x)

        return Stream(totals, 1)


def map_streams(
    function: Callable[..., Tile[U, R]], sources: Sequence[Source], *, name: str | None = None, depth: int | None = None
) -> Stream[U, R]:
    """One core that calls `function` on an object of each stream, and gives a stream of the results.

    The objects of a shorter stream are each held for several calls, so its count must divide the longer ones'.
    """
    return mapping_core(function, sources, name, depth)[1]


def mapping_core(
    function: Callable[..., Tile[U, R]], sources: Sequence[Source], name: str | None, depth: int | None
) -> tuple[iron.Core, Stream[U, R]]:
    """A core that applies a function to the objects of some sources, and the stream of its results."""
    groups = _by_count(sources)
    counts = [group[0].count for group in groups]
    # Run-time counts are checked at each launch, as the traffic of every FIFO is.
    fixed = [count for count in counts if isinstance(count, int)]
    if any(longer % shorter for shorter, longer in pairwise(fixed)):
        raise Design.current().error(
            f"streams of {' and '.join(map(str, fixed))} objects cannot be taken in step",
            "each count must divide the next larger one",
        )
    label, made = name or _name_of(function, "map"), list[ObjectFifo[U, R]]()

    def hold(level: int, outer: dict[Source, Tile]) -> ObjectFifo[U, R]:
        if level == len(counts):
            result = function(*(outer[source] for source in sources))
            if not isinstance(result, Tile):
                raise Design.current().error(f"function {label!r} must return a tile, not {result!r}")
            results = ObjectFifo(label, result.shape, result.dtype, depth)
            with results.produce() as y:
                y[:] = result
            return results
        for _ in iron.range(_quotient(counts[level], counts[level - 1] if level else 1)):
            with ExitStack() as stack:
                held = {source: stack.enter_context(source.consume()) for source in groups[level]}
                results = hold(level + 1, outer | held)
        return results

    return core(name=label)(lambda: made.append(hold(0, {}))), Stream(made[0], counts[-1])


def _by_count(sources: Sequence[Source]) -> list[list[Source]]:
    """The sources in groups that carry equally many objects, the fewest first."""
    groups: list[list[Source]] = []
    for source in dict.fromkeys(sources):
        alike = [group for group in groups if _most(abs(group[0].count - source.count)) == 0]
        if alike:
            alike[0].append(source)
        else:
            groups.append([source])
    return sorted(groups, key=lambda group: _most(group[0].count))


def _most(count: int | Index) -> int:
    return count.bounds[1] if isinstance(count, Index) else count


def _quotient(longer: int | Index, shorter: int | Index) -> int | Index:
    """A stream may be empty in some launch, and then the loop around this one does not run."""
    return longer // (iron.maximum(shorter, 1) if isinstance(shorter, Index) else shorter)


def _name_of(function: object, default: str) -> str:
    name = str(getattr(function, "__name__", ""))
    return name if name.isidentifier() else default
