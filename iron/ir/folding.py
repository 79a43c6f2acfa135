"""Combining consecutive runs into fewer, deeper ones with the same addresses in the same order."""

from collections.abc import Sequence
from itertools import groupby

from iron.device.descriptor import LIMITS
from iron.device.tiles import SHIM
from iron.ir.pattern import Dims
from iron.ir.repetition import times_evenly_spaced
from iron.ir.runs import Run


def fold(runs: Sequence[Run]) -> list[Run]:
    """Recover the loop nests that a list of runs came from, whether or not they were written as loops."""
    folded = list(runs)
    while len(folded) > 1:
        before = len(folded)
        groups = groupby(folded, key=lambda run: (run.tensor, run.shift, run.packet, run.dims))
        folded = [run for _, alike in groups for run in _stack(list(alike))]
        if len(folded) == before:
            folded = _extend(folded)
        if len(folded) == before:
            break
    return folded


def _stack(runs: list[Run]) -> list[Run]:
    """Give evenly spaced runs of one shape a new outer dimension."""
    if len(runs) == 1:
        return runs
    offsets = [run.offset for run in runs]
    step, longest = offsets[1] - offsets[0], times_evenly_spaced(offsets, 0)
    # In a whole nest the first progression may run on, by chance, into the next trip of the outer loop.
    for size in (longest, longest // 2):
        rows = size > 1 and len(runs) % size == 0
        if rows and all(offset == offsets[i - i % size] + i % size * step for i, offset in enumerate(offsets)):
            return [run.at(run.offset, ((size, step), *run.dims)) for run in runs[::size]]
    stacked, first = [], 0
    while first < len(runs):
        run, size = runs[first], times_evenly_spaced(offsets, first)
        step = offsets[first + 1] - offsets[first] if size > 1 else 0
        # Any two runs are evenly spaced; pair them only if that helps, and spoils nothing longer.
        if size == 2 and (not 0 <= step <= LIMITS[SHIM].step or times_evenly_spaced(offsets, first + 1) > 2):
            size = 1
        stacked.append(run.at(run.offset, ((size, step), *run.dims)))
        first += size
    return stacked


def _extend(runs: list[Run]) -> list[Run]:
    """Join runs where one carries on the outer dimension of the other."""
    joined = runs[:1]
    for run in runs[1:]:
        if joined[-1].like(run) and (both := _continuation(joined[-1], run)):
            joined[-1] = both
        else:
            joined.append(run)
    return joined


def _steps_of(dims: Dims, stride: int, inner: Dims) -> int:
    """How many times a pattern is `inner`, moved on by `stride`. 0 if it is something else."""
    if dims == inner:
        return 1
    if dims and dims[0][1] == stride and dims[1:] == inner:
        return dims[0][0]
    return 0


def _continuation(first: Run, second: Run) -> Run | None:
    for model in (first.dims, second.dims):
        if not model:
            continue
        stride, inner = model[0][1], model[1:]
        sizes = [_steps_of(run.dims, stride, inner) for run in (first, second)]
        if all(sizes) and second.offset == first.offset + sizes[0] * stride:
            return first.at(first.offset, ((sum(sizes), stride), *inner))
    return None
