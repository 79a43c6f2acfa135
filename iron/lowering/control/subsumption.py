"""The cheapest descriptors for a run: three dimensions, then iteration, then repeat, then more descriptors."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from iron.device.descriptor import LIMITS, MAX_REPEAT
from iron.device.tiles import SHIM
from iron.ir import limits, pattern
from iron.ir.diagnostics import DesignError
from iron.ir.pattern import Dims
from iron.ir.repetition import best_repetition, times_equal, times_evenly_spaced
from iron.ir.runs import Run

_SHIM = LIMITS[SHIM]


class Link(NamedTuple):
    """One descriptor: a run whose dimensions fit it, and that moves on by `step` for `wrap` loads."""

    run: Run
    dims: Dims
    wrap: int = 1
    step: int = 1


class Task(NamedTuple):
    """One push: a chain of descriptors, run `repeat` times."""

    links: tuple[Link, ...]
    repeat: int = 1
    alone: bool = False
    """Its descriptor keeps count between pushes, so it cannot become part of a chain."""

    @property
    def words(self) -> int:
        return self.repeat * sum(link.run.words for link in self.links)


class Encoding(NamedTuple):
    """How the dimensions of a run are shared out, innermost first."""

    inner: Dims
    chain: tuple[int, int]
    """Unrolled into the links of a chain."""
    iteration: tuple[int, int]
    """If there are more trips than a descriptor counts, it is cut into several."""
    repeat: int
    outer: Dims
    """Unrolled into separate tasks."""

    @property
    def descriptors(self) -> int:
        return pattern.count(self.outer) * self.chain[0] * -(-self.iteration[0] // _SHIM.iterations)

    @property
    def pushes(self) -> int:
        wrap = min(self.iteration[0], _SHIM.iterations)
        return self.descriptors // self.chain[0] * -(-self.repeat // (MAX_REPEAT // wrap))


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
    if slots:
        divisors = [f for f in range(2, min(size, _SHIM.wrap) + 1) if size % f == 0] if size > _SHIM.wrap else [size]
        for factor in {*divisors[-1:], *[f for f in divisors if _is_step(f * stride)][-1:]}:
            left = rest if factor == size else (*rest, (size // factor, stride * factor))
            yield from (((*above, (factor, stride)), others) for above, others in _inner_parts(left, slots - 1))


def _encodings(dims: Dims, longest_chain: int) -> Iterator[Encoding]:
    for inner, above in _inner_parts(dims, _SHIM.dims - 1):
        if pattern.count(inner) > _SHIM.length:
            continue
        chains = [((1, 0), above)]
        if len(above) > 1 and above[-1][0] <= longest_chain:
            chains.append((above[-1], above[:-1]))
        for chain, rest in chains:
            iteration, repeat = (1, 1), 1
            if rest and _is_step(rest[-1][1]):
                iteration, rest = rest[-1], rest[:-1]
            if rest and rest[-1][1] == 0 and iteration[0] <= _SHIM.iterations:
                repeat, rest = rest[-1][0], rest[:-1]
            yield Encoding(inner, chain, iteration, repeat, rest)


@lru_cache(maxsize=4096)
def best_encoding(dims: Dims, longest_chain: int) -> Encoding:
    """With `longest_chain` over 1, chains of iterating descriptors may be repeated."""
    return min(_encodings(dims, longest_chain), key=lambda e: (4 * e.descriptors + e.pushes, len(e.inner)))


def _fields(inner: Dims) -> Dims:
    """A descriptor's dimensions. A size that is too large for its field moves up to the top one."""
    if not inner or (len(inner) == 1 and inner[0][1] == 1):
        return ()
    filler = ((1, 1),) * (_SHIM.dims - len(inner)) if inner[0][0] > _SHIM.wrap else ()
    return (inner[0], *filler, *inner[1:])


def tasks_for(run: Run, longest_chain: int = 1) -> list[Task]:
    encoding = best_encoding(run.dims, longest_chain)
    if max(encoding.descriptors, encoding.pushes) > limits.TRANSFERS:
        raise DesignError(
            f"this transfer would take {max(encoding.descriptors, encoding.pushes)} separate DMA tasks, "
            f"over the limit of {limits.TRANSFERS}: {why_unrolled(encoding) or 'a task repeats at most 256 times'}",
            run.loc,
            hint="move larger contiguous pieces, and rearrange them in a memory tile or a core",
        )
    (trips, step), (links, distance), fields = encoding.iteration, encoding.chain, _fields(encoding.inner)
    tasks = []
    for base in pattern.addresses(encoding.outer, run.offset).tolist() if encoding.outer else [run.offset]:
        for first in range(0, trips, _SHIM.iterations):
            wrap = min(_SHIM.iterations, trips - first)
            starts = (base + first * step + link * distance for link in range(links))
            chain = tuple(
                Link(run.at(start, encoding.inner), fields, wrap, step if wrap > 1 else 1) for start in starts
            )
            tasks += _pushes(chain, wrap, encoding.repeat)
    return tasks


def _pushes(chain: tuple[Link, ...], wrap: int, rounds: int) -> list[Task]:
    """Each push runs whole rounds of the iteration, so that the next finds its counter at 0."""
    most = MAX_REPEAT // wrap
    return [Task(chain, wrap * min(most, rounds - done)) for done in range(0, rounds, most)]


def roll_loops(tasks: Sequence[Task], longest: int, repeat_chains: bool) -> list[Task]:
    """Give a loop over several plain descriptors one iterating descriptor for each.

    With `repeat_chains` they are chained and pushed once. Otherwise each stays resident and is pushed on every
    trip, which costs a quarter of writing it anew.
    """
    # Tasks that one descriptor could stand for have equal shapes. Any other has a shape that equals nothing.
    runs = [task.links[0].run for task in tasks]
    shapes = [
        (run.tensor, run.packet, run.shift, run.dims) if len(task.links) == task.repeat == 1 else object()
        for task, run in zip(tasks, runs, strict=True)
    ]
    trips_of = partial(_trips, shapes, [run.offset for run in runs])
    rolled, first = [], 0
    while first < len(tasks):
        _, period, trips = best_repetition(first, range(2, longest + 1), trips_of)
        chain = tuple(
            _iterating(tasks[at], tasks[at + period], trips) for at in range(first, first + period) if trips > 1
        )
        if chain and repeat_chains:
            rolled.append(Task(chain, trips))
        # Equal descriptors would be taken for one, and share its counter.
        elif trips > 2 and len(set(chain)) == period:
            rolled += [Task((link,), alone=True) for link in chain] * trips
        else:
            trips = period = 1
            rolled.append(tasks[first])
        first += trips * period
    return rolled


def _trips(shapes: Sequence[object], offsets: Sequence[int], first: int, period: int) -> int:
    """How often the `period` descriptors from `first` come again, each moved on by a step of its own."""
    trips = min(_SHIM.iterations, (len(offsets) - first) // period)
    for at in range(first, first + period):
        if trips < 2 or not ((step := offsets[at + period] - offsets[at]) == 0 or _is_step(step)):
            return 1
        trips = times_evenly_spaced(offsets, at, period, most=trips)
    return times_equal(shapes[first : first + trips * period], 0, period)


def _iterating(task: Task, following: Task, trips: int) -> Link:
    step = following.links[0].run.offset - task.links[0].run.offset
    return task.links[0]._replace(wrap=trips, step=step) if step else task.links[0]


def why_unrolled(encoding: Encoding) -> str | None:
    """What stops the innermost dimension that is not folded."""
    if encoding.iteration[0] > _SHIM.iterations:
        return f"a loop of {encoding.iteration[0]} is over the {_SHIM.iterations} that iteration counts"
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
    parts = [" x ".join(str(size) for size, _ in encoding.inner or [(1, 1)]) + " words"]
    parts += [f"a chain of {encoding.chain[0]}"] * (encoding.chain[0] > 1)
    parts += [f"iteration {encoding.iteration[0]}"] * (encoding.iteration[0] > 1)
    parts += [f"repeat {encoding.repeat}"] * (encoding.repeat > 1)
    reason = why_unrolled(encoding)
    return "folded " + ", ".join(parts) + (f"; unrolled because {reason}" if reason else "")
