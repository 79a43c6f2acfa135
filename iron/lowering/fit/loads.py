"""What an on-chip DMA does to move one buffer: the descriptors that it loads, in order, and the locks of each.

A core's DMA moves a buffer with one load. A link's end follows its access pattern, which takes more where the
pattern has over four dimensions, repeats or steps back, where the buffer has parts with their own locks, and where
it is too large for one memory tile. `rings.py` then folds the loads into few descriptors.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from math import ceil, gcd, prod
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from iron.device.descriptor import LIMITS
from iron.device.tiles import LOCK_MAX, MEM, WORD
from iron.ir import pattern
from iron.ir.access import Access, Axis
from iron.ir.graph import End, Graph, PartSpan
from iron.ir.units import Words, per_word
from iron.ir.whole_numbers import divisors

LARGEST_SIZE = 512
"""aiecc refuses more in any dimension of a descriptor that is written in MLIR."""
CHANNEL_DESCRIPTORS = len(MEM.bds_of(0))
"""All that one channel of a memory tile can reach."""
_LIMITS = LIMITS[MEM]
_MOST_LOADS = _LIMITS.iterations * CHANNEL_DESCRIPTORS
_TILE_WORDS = MEM.memory // WORD
_SEGMENT_WORDS = _TILE_WORDS // 2
"""Any two segments of this size fit one tile, so little is lost in packing them."""
MEMORY_REACH = 3
"""The memory tiles that a DMA reaches: its own, and one on each side."""


class DescriptorRun(Struct, frozen=True):
    """One run of a descriptor, in words.

    A descriptor takes one lock and gives one. A load that has no part to take or to give uses the end's relay, a
    lock that only hands on from one of its loads to a later one.
    """

    segment: int
    offset: Words
    """From the start of its segment."""
    length: Words
    """On the stream, padding included."""
    axes: tuple[Axis, ...]
    """Empty if it is linear."""
    takes: int | None
    """The part whose lock it waits for."""
    gives: int | None


class Loads(NamedTuple):
    """All the loads of one buffer."""

    loads: tuple[DescriptorRun, ...]
    rounds: int = 1
    """How often they take and give the buffer's lock. The other side of the link counts that much at once."""


class Obstacle(NamedTuple):
    """Why a DMA cannot follow a pattern. `reason` goes on from the link's name."""

    reason: str
    hint: str


TOO_MANY_DESCRIPTORS = Obstacle(
    f"needs more than the {CHANNEL_DESCRIPTORS} buffer descriptors that a channel of a memory tile has",
    f"a descriptor walks forwards in {_LIMITS.dims} dimensions of at most {LARGEST_SIZE}, and can be moved on "
    f"{_LIMITS.iterations} times; use a simpler view, smaller objects, or two forward() steps",
)


def segments(graph: Graph, link: str) -> tuple[range, ...]:
    """The words of a link's buffer, in pieces that each lie in one memory tile. Most buffers are one piece."""
    words = graph.links[link].words
    if words <= _TILE_WORDS:
        return (range(words),)
    size = graph.links[link].segment_words or segment_sizes(graph, link)[0]
    return tuple(range(start, min(start + size, words)) for start in range(0, words, size))


def segment_sizes(graph: Graph, link: str) -> list[int]:
    """Sizes for the pieces of a buffer that is larger than a memory tile, those that pack most easily first."""
    words, lanes = graph.links[link].words, per_word(graph.links[link].dtype)
    if words <= _TILE_WORDS:
        return []
    strides = {axis.stride // lanes for end in graph.ends_of(link) for axis in graph.access(end).axes}
    sizes = []
    for most in (_SEGMENT_WORDS, _TILE_WORDS):
        # A cut between two steps of an outer axis leaves the inner ones whole.
        for unit in sorted({1} | {stride for stride in strides if 0 < stride <= most}, reverse=True):
            steps = ceil(words / unit)
            sizes.append(ceil(steps / ceil(steps / (most // unit))) * unit)
    packable = [size for size in dict.fromkeys(sizes) if words <= MEMORY_REACH * (_TILE_WORDS // size) * size]
    return packable or sizes


def loads_of(graph: Graph, end: End) -> Loads | Obstacle:
    """The loads with which an on-chip end moves one buffer."""
    fifo = graph.fifos[end.fifo]
    if end.kind is not MEM:
        return Loads((DescriptorRun(0, Words(0), fifo.words, (), takes=0, gives=0),))
    link, access, spans = graph.links[end.owner], graph.access(end), tuple(graph.spans(end))
    if len(link.contents) == 1 and (once := access.without_repeat()[1]).length % fifo.size == 0:
        # It is sent again and again in any case.
        access = once
    if fifo.layout:
        block_row = fifo.layout.rows * fifo.shape[-1] // per_word(fifo.dtype)
        tiled = access.tiled(fifo.layout, fifo.shape[-1])
        if tiled is None or (len(spans) > 1 and not _apart_at_multiples(spans, block_row)):
            return Obstacle("cannot also arrange its objects in blocks", "give the layout to another forward()")
        access = tiled
    if (in_words := access.in_words(per_word(fifo.dtype))) is None:
        return split_words(per_word(fifo.dtype))
    if len(spans) > 1:
        return _loads_of_parts(in_words, spans, segments(graph, link.name))
    most_rounds = 1
    if link.contents:
        most_rounds = _MOST_LOADS
    elif end.produces and graph.part_count(link.name) == 1:
        most_rounds = max(1, LOCK_MAX // graph.depths[end.ring].count)
    return _loads_of_one_part(in_words, spans[0].part, most_rounds, segments(graph, link.name))


def lock_rounds(graph: Graph, link: str) -> int:
    """The units that a link's locks count for each buffer."""
    loads = loads_of(graph, graph.outputs(link)[0])
    assert isinstance(loads, Loads)
    return loads.rounds


def uses_relay(graph: Graph, end: End) -> bool:
    """Whether an end needs a lock of its own, to hand on from one descriptor to the next."""
    loads = loads_of(graph, end)
    return isinstance(loads, Loads) and any(load.takes is None for load in loads.loads)


def split_words(lanes: int) -> Obstacle:
    """The obstacle of a pattern that moves parts of words, each of which holds `lanes` elements."""
    return Obstacle(
        f"would split {WORD}-byte words, which a DMA cannot",
        f"keep the last axis last, with its start, size and padding multiples of {lanes} elements",
    )


def moves_by_object(graph: Graph, end: End) -> bool:
    """Whether every object of an end starts a new load, so that other FIFOs could take turns with it."""
    if graph.objects_per_buffer(end) == 1:
        return True
    loads = loads_of(graph, end)
    return isinstance(loads, Loads) and by_object(loads.loads, graph.fifos[end.fifo].words) is not None


def by_object(loads: Sequence[DescriptorRun], object_words: int) -> tuple[tuple[DescriptorRun, ...], ...] | None:
    """The loads of each object. None if a load moves parts of two."""
    objects: list[tuple[DescriptorRun, ...]] = []
    first, moved = 0, 0
    for index, load in enumerate(loads):
        moved += load.length
        if moved > object_words:
            return None
        if moved == object_words:
            objects.append(tuple(loads[first : index + 1]))
            first, moved = index + 1, 0
    return tuple(objects)


def _apart_at_multiples(spans: Sequence[PartSpan], words: int) -> bool:
    return all(before.stop == after.start and after.start % words == 0 for before, after in pairwise(spans))


@lru_cache(maxsize=1024)
def _loads_of_parts(access: Access, spans: tuple[PartSpan, ...], segments: tuple[range, ...]) -> Loads | Obstacle:
    """The whole side of a split or a join takes each part before its first word, and gives it after its last."""
    starting, stopping = {span.start: span.part for span in spans}, {span.stop: span.part for span in spans}
    loads: list[DescriptorRun] = []
    for start, stop in pairwise(sorted(starting.keys() | stopping.keys())):
        run: list[DescriptorRun] = []
        for offset, dims in pattern.cut(access.dims, start, stop - start):
            steps = _steps(Access.of(offset, (Axis(*dim) for dim in dims)), segments)
            if isinstance(steps, Obstacle):
                return steps
            run += [load for step in steps for load in step]
        loads += _with_locks(run, starting.get(start), stopping.get(stop))
    return Loads(tuple(loads))


@lru_cache(maxsize=1024)
def _loads_of_one_part(access: Access, part: int, most_rounds: int, segments: tuple[range, ...]) -> Loads | Obstacle:
    """Each step takes and gives the lock, so that all are alike. If a lock cannot count them, they go in groups."""
    steps = _steps(access, segments)
    if isinstance(steps, Obstacle):
        return steps
    rounds = max(divisors(len(steps), most_rounds))
    group = len(steps) // rounds
    loads: list[DescriptorRun] = []
    for first in range(0, len(steps), group):
        loads += _with_locks([load for step in steps[first : first + group] for load in step], part, part)
    return Loads(tuple(loads), rounds)


def _with_locks(run: list[DescriptorRun], takes: int | None, gives: int | None) -> list[DescriptorRun]:
    run[0] = replace(run[0], takes=takes)
    run[-1] = replace(run[-1], gives=gives)
    return run


def _steps(access: Access, segments: Sequence[range]) -> list[list[DescriptorRun]] | Obstacle:
    """For each step of the axes that a descriptor cannot walk, the loads of those that it can."""
    outer, inner = _divide_axes(access.axes)
    # A column of a matrix that spans tiles takes a load in each, so the columns are steps of their own.
    while len(inner) > 1 and Access(0, inner[1:]).stop > len(segments[0]):
        outer, inner = (*outer, inner[0]), inner[1:]
    if obstacle := _padding_obstacle(outer, inner):
        return obstacle
    if prod(axis.size for axis in outer) > _MOST_LOADS:
        return TOO_MANY_DESCRIPTORS
    steps, count = [], 0
    for offset in pattern.addresses(Access(0, outer).dims, access.offset).tolist():
        step = list(islice(_pieces(offset, inner, segments), _MOST_LOADS + 1))
        if len(step) > 1 and any(axis.padded for axis in inner):
            return Obstacle("pads more than one descriptor can move", "use smaller objects, or two forward() steps")
        count += len(step)
        if count > _MOST_LOADS:
            return TOO_MANY_DESCRIPTORS
        steps.append(step)
    return steps


def _divide_axes(axes: Sequence[Axis]) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    """The outer axes, and as many inner ones as a descriptor walks. The outermost of those may be too long."""
    factored = [factor for axis in axes for factor in _factored(axis)]
    first = len(factored)
    while first and len(factored) - first < _LIMITS.dims and 0 < factored[first - 1].stride <= _LIMITS.step:
        first -= 1
        if factored[first].size > LARGEST_SIZE:
            break
    inner = tuple(factored[first:])
    if axes and _is_linear(axes[-1:]) and Access(0, inner).length <= axes[-1].size:
        return tuple(axes[:-1]), (axes[-1],)
    return tuple(factored[:first]), inner


def _factored(axis: Axis) -> list[Axis]:
    """An axis that is too long as several, if its size and its padding have a common factor."""
    if axis.size <= LARGEST_SIZE:
        return [axis]
    size, stride, before, after = axis
    inner = max(divisors(gcd(size, before, after), LARGEST_SIZE))
    if inner == 1:
        return [axis]
    return [*_factored(Axis(size // inner, stride * inner, before // inner, after // inner)), Axis(inner, stride)]


def _is_linear(axes: Sequence[Axis]) -> bool:
    return len(axes) <= 1 and all(axis.stride == 1 and not axis.padded for axis in axes)


def _padding_obstacle(outer: Sequence[Axis], inner: Sequence[Axis]) -> Obstacle | None:
    hint = "the innermost dimension counts 4-byte words; use smaller objects, or two forward() steps"
    for depth, axis in enumerate(reversed((*outer, *inner))):
        if axis.padded and axis.size > LARGEST_SIZE:
            return Obstacle(f"needs a dimension of {axis.size}, and the most is {LARGEST_SIZE}", hint)
        most = _LIMITS.pads[depth] if depth < min(len(inner), len(_LIMITS.pads)) else 0
        if (margin := max(axis.before, axis.after)) > most:
            reason = f"needs padding of {margin} in dimension {depth} from the inside, and the most there is {most}"
            return Obstacle(reason, hint)
    return None


def _pieces(offset: int, axes: tuple[Axis, ...], segments: Sequence[range]) -> Iterator[DescriptorRun]:
    """Cut a walk along its outermost axis, into loads that stay in one segment and within a descriptor's limits."""
    (size, stride, before, after), *inner = axes or (Axis(1, 1),)
    one_step = Access(0, tuple(inner))
    longest = _LIMITS.length // one_step.length - before - after
    if not _is_linear(axes):
        longest = min(longest, LARGEST_SIZE)
    while size:
        number, segment = next((n, segment) for n, segment in enumerate(segments) if offset in segment)
        in_segment = (segment.stop - offset - one_step.stop) // stride + 1
        count = min(size, longest, in_segment)
        if count > 0:
            piece = Access(0, (Axis(count, stride, before, after), *inner))
            walked = () if _is_linear(piece.axes) else piece.axes
            yield DescriptorRun(
                number, Words(offset - segment.start), Words(piece.length), walked, takes=None, gives=None
            )
        else:
            count = 1
            yield from _pieces(offset, tuple(inner), segments)
        offset, size = offset + count * stride, size - count
