"""What orders the host's transfers: explicit waits, and accesses that overlap in host memory.

The user writes transfers in program order, but channels run side by side. Where two transfers on different
channels touch the same words and one of them writes, the later must wait. The result is a list of `Dependence`s,
which the deadlock check and the control code both honour.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from iron.check.transfers import Move, Step
from iron.device.tiles import WORD
from iron.ir import pattern
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import Loc
from iron.ir.graph import HOST, Graph
from iron.ir.runs import PARAMETER_SENDER, Dependence, Run
from iron.ir.sequence import IndexElement, Wait

Lead = Callable[[int, int, int, int, int, bool], bool]
"""`lead(fill, start, drain, start, words, word_by_word)`: does the dataflow already put reads before writes?"""


class _Placed(NamedTuple):
    move: Move
    order: int
    start: int
    """The words that its placeholder has moved before it."""
    end: int


class Unordered(Exception):
    """Two runs swept out of one loop overlap, so the loop must be unrolled to order them."""

    def __init__(self, tensor: int) -> None:
        self.tensor = tensor


def find_dependences(graph: Graph, steps: Sequence[Step], lead: Lead) -> list[tuple[int, Dependence]]:
    """The waits that a launch's transfers need, leaving out any that an earlier one implies.

    Each comes with the position of its waiter among the steps, and they are in that order.
    """
    placed, found = [], []
    moved: Counter[int] = Counter()
    latest: dict[int, _Placed] = {}
    awaited: dict[int, tuple[int, Loc]] = {}
    honoured: dict[tuple[int, int], int] = {}
    for order, step in enumerate(steps):
        if isinstance(step, Wait):
            if target := latest.get(step.transfer):
                so_far, _ = awaited.get(target.move.placeholder, (0, None))
                if target.end > so_far:
                    awaited[target.move.placeholder] = target.end, step.loc
            continue
        waiter = step.placeholder if isinstance(step, Move) else PARAMETER_SENDER
        loc = step.run.loc if isinstance(step, Move) else step.loc
        for other, (until, cause) in awaited.items():
            if other != waiter and honoured.get((waiter, other)) != until:
                honoured[waiter, other] = until
                found.append((order, Dependence(waiter, moved[waiter], other, until, loc, cause, explicit=True)))
        if isinstance(step, Move):
            placed.append(_Placed(step, order, moved[waiter], moved[waiter] + step.run.words))
            moved[waiter] = placed[-1].end
            latest.update(dict.fromkeys(step.covers, placed[-1]))
    drains = {end.port for end in graph.ends_of(HOST) if not end.produces}
    by_tensor = defaultdict(list)
    for each in placed:
        by_tensor[each.move.run.tensor].append(each)
    for tensor in sorted({each.move.run.tensor for each in placed if each.move.placeholder in drains}):
        accesses = by_tensor[tensor]
        if len({each.move.placeholder for each in accesses}) > 1:
            found += _conflicts(graph, accesses, drains, lead)
    return _essential(sorted(found, key=lambda item: item[0]))


def _essential(found: list[tuple[int, Dependence]]) -> list[tuple[int, Dependence]]:
    """Those that ask for more than an earlier one between the same two placeholders."""
    kept = []
    reached: Counter[tuple[int, int]] = Counter()
    for order, dependence in found:
        if dependence.until > reached[dependence.waiter, dependence.other]:
            reached[dependence.waiter, dependence.other] = dependence.until
            kept.append((order, dependence))
    return kept


def coarsen(steps: Sequence[Step], found: Sequence[tuple[int, Dependence]]) -> list[Dependence]:
    """Wait once for all that later transfers will need too, as far as program order has started it."""
    furthest = {(d.waiter, d.other): d.until for _, d in found}
    moved: Counter[int] = Counter()
    raised, done = [], 0
    for order, dependence in found:
        for step in steps[done:order]:
            if isinstance(step, Move):
                moved[step.placeholder] += step.run.words
        done = order
        until = min(moved[dependence.other], furthest[dependence.waiter, dependence.other])
        raised.append((order, dependence if dependence.explicit else dependence._replace(until=until)))
    return [dependence for _, dependence in _essential(raised)]


def _conflicts(graph: Graph, accesses: list[_Placed], drains: set[int], lead: Lead) -> Iterator[tuple[int, Dependence]]:
    """For each access, the latest one on each other placeholder that it must follow."""
    spans = [_span(graph, each.move.run) for each in accesses]
    # Accesses are compared only within buckets of addresses, each about as wide as an average access.
    width = sum(high - low for low, high in spans) // len(spans) + 1
    buckets: dict[int, dict[int, list[_Placed]]] = defaultdict(lambda: defaultdict(list))
    reached: Counter[tuple[int, int]] = Counter()
    for later, (low, high) in zip(accesses, spans, strict=True):
        waiter = later.move.placeholder
        for bucket in (buckets[number] for number in range(low // width, high // width + 1)):
            for other, candidates in bucket.items():
                if other == waiter or not (other in drains or waiter in drains):
                    continue
                for earlier in reversed(candidates):
                    same_loop = earlier.move.loop and earlier.move.loop == later.move.loop
                    if earlier.end <= reached[waiter, other] and not same_loop:
                        break
                    if not _overlap(graph, earlier.move.run, later.move.run):
                        continue
                    if other not in drains and _read_first(earlier, later, lead):
                        break
                    if same_loop:
                        raise Unordered(later.move.run.tensor)
                    reached[waiter, other] = earlier.end
                    locs = later.move.run.loc, earlier.move.run.loc
                    yield later.order, Dependence(waiter, later.start, other, earlier.end, *locs, explicit=False)
                    break
            bucket[waiter].append(later)


def _read_first(fill: _Placed, drain: _Placed, lead: Lead) -> bool:
    """Whether a drain cannot overwrite what a fill has yet to read, as in an update in place."""
    a, b = fill.move, drain.move
    in_step = a.run == b.run and pattern.is_injective(a.run.dims)
    if a.loop and a.loop == b.loop:
        if not (in_step and a.transfer and b.transfer):
            return False
        if (a.transfer.sizes, a.transfer.offset) != (b.transfer.sizes, b.transfer.offset):
            return False
    return lead(a.placeholder, fill.start, b.placeholder, drain.start, a.run.words, in_step)


def _span(graph: Graph, run: Run) -> tuple[int, int]:
    """The lowest and the highest word that a run can touch."""
    offset, dims = _footprint(graph, run, run.shift)
    low, high = pattern.extent(dims)
    return offset + low, offset + high


def _footprint(graph: Graph, run: Run, shift: Affine) -> tuple[int, pattern.Dims]:
    """Every word that a run can touch, over all values of the parameters and indices in a shift."""
    offset, dims = run.offset, list(run.dims)
    for name, step in shift.terms:
        assert isinstance(name, str)
        if isinstance(name, IndexElement):
            low, high = 0, name.length - 1
        else:
            low, high = graph.parameters[name.removeprefix(PARAMETER)].bounds or (0, 0)
        first, last = sorted((low * step, high * step))
        stride = 1 if step % WORD else abs(step) // WORD
        offset += first // WORD
        dims.append(((last // WORD - first // WORD) // stride + 1, stride))
    return offset, tuple(dims)


def _overlap(graph: Graph, first: Run, second: Run) -> bool:
    offset, dims = _footprint(graph, second, second.shift - first.shift)
    return _cached_overlap(first.dims, dims, offset - first.offset)


_cached_overlap = lru_cache(maxsize=4096)(pattern.overlaps)
