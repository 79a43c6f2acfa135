"""The cheapest descriptors for a run: three dimensions, then iteration, then repeat, then more descriptors."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from math import ceil
from typing import NamedTuple

from iron.device.descriptor import LIMITS, MAX_REPEAT
from iron.device.tiles import SHIM
from iron.ir import limits, pattern
from iron.ir.diagnostics import DesignError
from iron.ir.pattern import Dims
from iron.ir.repetition import best_repetition, times_equal, times_evenly_spaced
from iron.ir.runs import Run
from iron.ir.whole_numbers import divisors

_SHIM = LIMITS[SHIM]
_PUSHES_PER_DESCRIPTOR = 4
"""Writing a descriptor and its address takes about as many bytes as this many pushes."""


class HostDescriptor(NamedTuple):
    """One descriptor of a shim: a run whose dimensions fit it, and that moves on by `step` for `wrap` loads."""

    run: Run
    dims: Dims
    wrap: int = 1
    step: int = 1


class Task(NamedTuple):
    """One push: a chain of descriptors, run `repeat` times."""

    chain: tuple[HostDescriptor, ...]
    repeat: int = 1
    alone: bool = False
    """Its descriptor keeps count between pushes, so it cannot become part of a chain."""

    @property
    def words(self) -> int:
        return self.repeat * sum(descriptor.run.words for descriptor in self.chain)


class Dim(NamedTuple):
    """One dimension of a run, in words."""

    size: int
    stride: int


class Encoding(NamedTuple):
    """How the dimensions of a run are shared out, innermost first."""

    inner: Dims
    """A descriptor's own."""
    chain: Dim
    """Unrolled into the descriptors of a chain."""
    iteration: Dim
    """If there are more trips than a descriptor counts, it is cut into several."""
    repeat: int
    outer: Dims
    """Unrolled into separate tasks."""

    @property
    def chains(self) -> int:
        return pattern.count(self.outer) * ceil(self.iteration.size / _SHIM.iterations)

    @property
    def descriptors(self) -> int:
        return self.chains * self.chain.size

    @property
    def pushes(self) -> int:
        rounds_per_push = MAX_REPEAT // min(self.iteration.size, _SHIM.iterations)
        return self.chains * ceil(self.repeat / rounds_per_push)

    @property
    def cost(self) -> int:
        """In pushes, for the size of the control code."""
        return _PUSHES_PER_DESCRIPTOR * self.descriptors + self.pushes


def _is_step(stride: int) -> bool:
    return 1 <= stride <= _SHIM.step


def _inner_parts(dims: Dims, slots: int) -> Iterator[tuple[Dims, Dims]]:
    """(what a descriptor's own dimensions could take, what is left), with `slots` wrapping ones to go."""
    if not dims or not _is_step(dims[-1][1]):
        yield (), dims
        return
    (size, stride), rest = dims[-1], dims[:-1]
    # The top dimension has no size field; only the length bounds it.
    yield ((size, stride),), rest
    if size > _SHIM.length:
        yield (), dims
    for factor in _wrap_sizes(size, stride) if slots else ():
        left = rest if factor == size else (*rest, (size // factor, stride * factor))
        for above, others in _inner_parts(left, slots - 1):
            yield (*above, (factor, stride)), others


def _wrap_sizes(size: int, stride: int) -> set[int]:
    """The factors of a dimension worth giving a size field: the largest, and the largest that leaves a legal step."""
    if size <= _SHIM.wrap:
        return {size}
    factors = divisors(size, _SHIM.wrap)[1:]
    stepping = [factor for factor in factors if _is_step(factor * stride)]
    return {*factors[-1:], *stepping[-1:]}


def _encodings(dims: Dims, longest_chain: int) -> Iterator[Encoding]:
    for inner, above in _inner_parts(dims, _SHIM.dims - 1):
        if pattern.count(inner) > _SHIM.length:
            continue
        chains = [(Dim(1, 0), above)]
        if len(above) > 1 and above[-1][0] <= longest_chain:
            chains.append((Dim(*above[-1]), above[:-1]))
        for chain, rest in chains:
            iteration, repeat = Dim(1, 1), 1
            if rest and _is_step(rest[-1][1]):
                iteration, rest = Dim(*rest[-1]), rest[:-1]
            if rest and rest[-1][1] == 0 and iteration.size <= _SHIM.iterations:
                repeat, rest = rest[-1][0], rest[:-1]
            yield Encoding(inner, chain, iteration, repeat, rest)


@lru_cache(maxsize=4096)
def best_encoding(dims: Dims, longest_chain: int) -> Encoding:
    """With `longest_chain` over 1, chains of iterating descriptors may be repeated."""
    if len(dims) == 1 and _is_step(dims[0][1]) and dims[0][0] <= _SHIM.length:
        return Encoding(dims, Dim(1, 0), Dim(1, 1), 1, ())  # Nothing is cheaper, so its factors need not be found.
    # A descriptor that does not iterate yet can still do so for a loop over several.
    return min(_encodings(dims, longest_chain), key=lambda e: (e.cost, e.iteration.size > 1, len(e.inner)))


def _fields(inner: Dims) -> Dims:
    """A descriptor's dimensions. A size that is too large for its field moves up to the top one."""
    if not inner or (len(inner) == 1 and inner[0][1] == 1):
        return ()
    if inner[0][0] <= _SHIM.wrap:
        return inner
    unused = [(1, 1)] * (_SHIM.dims - len(inner))
    return (inner[0], *unused, *inner[1:])


def tasks_for(run: Run, longest_chain: int = 1) -> list[Task]:
    """The pushes that move a run."""
    encoding = best_encoding(run.dims, longest_chain)
    if max(encoding.descriptors, encoding.pushes) > limits.TRANSFERS:
        raise DesignError(
            f"this transfer would take {max(encoding.descriptors, encoding.pushes)} separate DMA tasks, "
            f"over the limit of {limits.TRANSFERS}: {why_unrolled(encoding) or 'a task repeats at most 256 times'}",
            run.loc,
            hint="move larger contiguous pieces, and rearrange them in a memory tile or a core",
        )
    (trips, step), fields = encoding.iteration, _fields(encoding.inner)
    tasks = []
    for base in pattern.addresses(encoding.outer, run.offset).tolist() if encoding.outer else [run.offset]:
        for first in range(0, trips, _SHIM.iterations):
            wrap = min(_SHIM.iterations, trips - first)
            chain = []
            for place in range(encoding.chain.size):
                piece = run.at(base + first * step + place * encoding.chain.stride, encoding.inner)
                chain.append(HostDescriptor(piece, fields, wrap, step if wrap > 1 else 1))
            tasks += _pushes(tuple(chain), wrap, encoding.repeat)
    return tasks


def _pushes(chain: tuple[HostDescriptor, ...], wrap: int, rounds: int) -> list[Task]:
    """Each push runs whole rounds of the iteration, so that the next finds its counter at 0."""
    most = MAX_REPEAT // wrap
    return [Task(chain, wrap * min(most, rounds - done)) for done in range(0, rounds, most)]


def roll_loops(tasks: Sequence[Task], longest: int, repeat_chains: bool) -> list[Task]:
    """Give a loop over several plain descriptors one iterating descriptor for each.

    With `repeat_chains` they are chained and pushed once. Otherwise each stays resident and is pushed on every
    trip, which costs a quarter of writing it anew.
    """
    # Tasks that one descriptor could stand for have equal shapes. Any other has a shape that equals nothing.
    runs = [task.chain[0].run for task in tasks]
    shapes = [
        (run.tensor, run.packet, run.shift, run.dims) if len(task.chain) == task.repeat == 1 else object()
        for task, run in zip(tasks, runs, strict=True)
    ]
    trips_of = partial(_trips, shapes, [run.offset for run in runs])
    rolled, first = [], 0
    while first < len(tasks):
        _, period, trips = best_repetition(first, range(2, longest + 1), trips_of)
        looped = range(first, first + period) if trips > 1 else ()
        chain = tuple(_iterating(tasks[at], tasks[at + period], trips) for at in looped)
        if chain and repeat_chains:
            rolled.append(Task(chain, trips))
        # Equal descriptors would be taken for one, and share its counter.
        elif trips > 2 and len(set(chain)) == period:
            rolled += [Task((descriptor,), alone=True) for descriptor in chain] * trips
        else:
            trips = period = 1
            rolled.append(tasks[first])
        first += trips * period
    return rolled


def _trips(shapes: Sequence[object], offsets: Sequence[int], first: int, period: int) -> int:
    """How often the `period` descriptors from `first` come again, each moved on by a step of its own."""
    trips = min(_SHIM.iterations, (len(offsets) - first) // period)
    if trips < 2 or shapes[first] != shapes[first + period]:
        return 1
    for at in range(first, first + period):
        if trips < 2 or not ((step := offsets[at + period] - offsets[at]) == 0 or _is_step(step)):
            return 1
        trips = times_evenly_spaced(offsets, at, period, most=trips)
    return times_equal(shapes[first : first + trips * period], 0, period)


def _iterating(task: Task, following: Task, trips: int) -> HostDescriptor:
    step = following.chain[0].run.offset - task.chain[0].run.offset
    return task.chain[0]._replace(wrap=trips, step=step) if step else task.chain[0]


def why_unrolled(encoding: Encoding) -> str | None:
    """What stops the innermost dimension that is not folded."""
    if encoding.iteration.size > _SHIM.iterations:
        return f"a loop of {encoding.iteration.size} is over the {_SHIM.iterations} that iteration counts"
    if not encoding.outer:
        return None
    size, stride = encoding.outer[-1]
    if stride < 0:
        return f"a dimension of {size} has a negative stride"
    if stride > _SHIM.step:
        return f"a dimension of {size} has a stride of {stride} words, over {_SHIM.step}"
    if encoding.repeat > 1:
        return f"a dimension of {size} lies outside a repeat"
    return f"a dimension of {size} is beyond a descriptor's {_SHIM.dims} and its iteration"


def describe(encoding: Encoding) -> str:
    """What was folded, and why not more, for `explain()`."""
    parts = [" x ".join(str(size) for size, _ in encoding.inner or [(1, 1)]) + " words"]
    counts = {"a chain of": encoding.chain.size, "iteration": encoding.iteration.size, "repeat": encoding.repeat}
    parts += [f"{what} {count}" for what, count in counts.items() if count > 1]
    text = "folded " + ", ".join(parts)
    if reason := why_unrolled(encoding):
        text += f"; unrolled because {reason}"
    return text
