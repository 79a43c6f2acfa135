"""The endless programs of on-chip DMAs: which part of which buffer each descriptor moves, and how."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import gcd, lcm
from typing import NamedTuple

from iron.device.descriptor import LIMITS
from iron.device.tiles import MEM, WORD
from iron.ir import pattern
from iron.ir.connection import Terminal
from iron.ir.diagnostics import DesignError
from iron.ir.graph import End, Graph, Link
from iron.ir.repetition import whole_periods
from iron.lowering.fit.budget import aligned

Margins = tuple[tuple[int, int], ...]
LARGEST_SIZE = 512
"""aiecc refuses more in any dimension of a descriptor that is written in MLIR."""


class Visit(NamedTuple):
    """A descriptor. On its n-th load it moves buffer `slot + (n + current) % wrap * step`."""

    end: int
    """Which of the terminal's ends."""
    part: int
    slot: int
    wrap: int = 1
    step: int = 1
    current: int = 0


class RingProgram(NamedTuple):
    plain: Sequence[Visit]
    """A descriptor for every buffer and turn, which lets the buffers lie anywhere."""
    folded: Sequence[Visit]
    """As few as iteration allows, if each ring's buffers are evenly spaced."""


class _Ring(NamedTuple):
    depth: int
    copies: int
    """How often each object is sent."""
    first: int
    parts: tuple[int, ...]
    longest_step: int
    """In buffers."""


def slot_bytes(graph: Graph, end: End) -> int:
    return graph.ring_bytes(end) if end.kind is MEM else aligned(graph.ring_bytes(end))


def ring_program(graph: Graph, terminal: Terminal) -> RingProgram:
    rings = tuple(
        _Ring(
            graph.depths[end.ring].count,
            graph.links[end.owner].repeat if end.kind is MEM and end.produces else 1,
            0 if end.produces else len(graph.fifos[end.fifo].init),
            tuple(part for part, _ in graph.parts_at(end)),
            LIMITS[end.kind].step * WORD // slot_bytes(graph, end),
        )
        for end in terminal.ends
    )
    return _program(rings, tuple(map(terminal.ends.index, terminal.order)))


@lru_cache(maxsize=1024)
def _program(rings: tuple[_Ring, ...], order: tuple[int, ...]) -> RingProgram:
    cycles, sent = [ring.depth * ring.copies for ring in rings], [ring.first for ring in rings]
    visits = []
    for end in order * lcm(*(cycle // gcd(cycle, order.count(end)) for end, cycle in enumerate(cycles))):
        visits += [Visit(end, part, sent[end] % cycles[end] // rings[end].copies) for part in rings[end].parts]
        sent[end] += 1
    for period in whole_periods([(visit.end, visit.part) for visit in visits]):
        folded = []
        for first in range(period):
            if not (visit := _as_iteration(visits[first::period], rings[visits[first].end].longest_step)):
                break
            folded.append(visit)
        else:
            return RingProgram(visits if any(visit.wrap > 1 for visit in folded) else folded, folded)
    return RingProgram(visits, visits)


def _as_iteration(visits: Sequence[Visit], longest_step: int) -> Visit | None:
    end, part, first = visits[0][:3]
    slots = sorted({visit.slot for visit in visits})
    wrap, step, current = len(slots), slots[1] - slots[0] if slots[1:] else 1, slots.index(first)
    if wrap > 1 and (len(visits) % wrap or step > longest_step):
        return None
    if any(visit[:3] != (end, part, slots[0] + (n + current) % wrap * step) for n, visit in enumerate(visits)):
        return None
    return Visit(end, part, slots[0], wrap, step, current)


class Access(NamedTuple):
    """How a descriptor walks one part of a buffer, in words. With no dimensions it is linear."""

    offset: int
    length: int
    dims: pattern.Dims
    pad: Margins


def accesses(graph: Graph, end: End) -> dict[int, Access]:
    """By part."""
    offsets = list(accumulate(graph.parts(end.owner), initial=0)) if end.kind is MEM else [0]
    return {part: Access(offsets[part], words, *_walk(graph, end, words)) for part, words in graph.parts_at(end)}


def _walk(graph: Graph, end: End, words: int) -> tuple[pattern.Dims, Margins]:
    if end.kind is not MEM:
        return (), ()
    fifo, link = graph.fifos[end.fifo], graph.links[end.owner]
    per_word = WORD // fifo.dtype.itemsize
    if end.produces and (link.pad or link.axes):
        return _rearranged(link, graph.fifos[graph.inputs(link.name)[0].fifo].shape, per_word)
    if not fifo.layout:
        return (), ()
    order = pattern.in_words(fifo.layout.storage_order((words * per_word // fifo.shape[-1], fifo.shape[-1])), per_word)
    assert order is not None
    return ((), ()) if len(order) <= 1 else _legal(link, [(size, step, 0, 0) for size, step in order])


def _rearranged(link: Link, shape: tuple[int, ...], per_word: int) -> tuple[pattern.Dims, Margins]:
    strides, margins = pattern.row_major(shape), link.pad or [(0, 0)] * len(shape)
    axes: list[tuple[int, int, int, int]] = []
    for axis, (before, after) in zip(link.axes or range(len(shape)), margins, strict=True):
        size, stride = shape[axis], strides[axis]
        if axes and axes[-1][1:] == (size * stride, 0, 0) and not (before or after):
            size *= axes.pop()[0]
        if size > 1 or before or after:
            axes.append((size, stride, before, after))
    *outer, (size, stride, before, after) = axes or [(1, 1, 0, 0)]
    if per_word > 1 and (stride != 1 or any(n % per_word for n in (size, before, after, *(axis[1] for axis in outer)))):
        raise DesignError(
            f"the {link.name} would split {WORD}-byte words, which a DMA cannot",
            link.loc,
            hint=f"keep the last axis last, with its size and padding multiples of {per_word} elements",
        )
    inner = (size // per_word, stride, before // per_word, after // per_word)
    return _legal(link, [*((n, step // per_word, b, a) for n, step, b, a in outer), inner])


def _legal(link: Link, axes: list[tuple[int, int, int, int]]) -> tuple[pattern.Dims, Margins]:
    """Factor the sizes that are too large, and hold the result to a memory tile's limits."""
    limits, legal = LIMITS[MEM], []
    for size, step, before, after in axes:
        inner = next(f for f in range(min(size, LARGEST_SIZE), 0, -1) if size % f == 0)
        if inner < size and before % inner == after % inner == 0 and size // inner <= LARGEST_SIZE:
            legal += [(size // inner, step * inner, before // inner, after // inner), (inner, step, 0, 0)]
        else:
            legal.append((size, step, before, after))
    most = (*limits.pads, 0)
    faults = [f"{len(legal)} dimensions, and a memory tile has {limits.dims}"] * (len(legal) > limits.dims)
    faults += [f"a dimension of {n}, and the most is {LARGEST_SIZE}" for n, *_ in legal if n > LARGEST_SIZE]
    faults += [
        f"padding of {max(margin)} in dimension {d} from the inside, and the most there is {limit}"
        for d, ((_, _, *margin), limit) in enumerate(zip(reversed(legal), most, strict=False))
        if max(margin) > limit
    ]
    if faults:
        hint = "the innermost dimension counts 4-byte words; use smaller objects, or two forward() steps"
        raise DesignError(f"the {link.name} needs {faults[0]}", link.loc, hint=hint)
    pad = tuple((before, after) for _, _, before, after in legal)
    return tuple((n, step) for n, step, _, _ in legal), pad if any(map(any, pad)) else ()
