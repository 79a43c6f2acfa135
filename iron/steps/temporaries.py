"""Host memory for the tensors that steps hand to one another. Those that are not alive together share it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from iron.device.tiles import WORD
from iron.ir.affine import PARAMETER
from iron.ir.arguments import ALIGNMENT, RECEIPTS, TensorDecl
from iron.ir.diagnostics import DesignError
from iron.ir.dtypes import INT32
from iron.ir.graph import HOST
from iron.ir.model import Model, Step, whole_view
from iron.ir.sequence import HostLoop, HostStmt, HostTransfer, transfers_in, walk_host
from iron.ir.whole_numbers import rounded_up
from iron.steps.parts import Part

TEMPORARIES = "iron.temporaries"


class HostLayout(NamedTuple):
    """Where the tensors of a model lie in host memory."""

    tensors: tuple[TensorDecl, ...]
    """Those of the whole launch. One of them holds all the temporaries that share memory."""
    homes: Mapping[str, tuple[int, int]]
    """For each tensor of the model, which of `tensors` holds it, and the byte at which it starts there."""


class _Lifetime(NamedTuple):
    sequence: str
    first: int
    last: int


def lay_out(model: Model, parts: Mapping[str, Sequence[Part]]) -> HostLayout:
    """An output starts as zeros. So one that its step may not overwrite whole gets memory that each launch clears."""
    overwrites = cache(_overwrites)
    lifetimes = _lifetimes(model)
    shared, apart = [], []
    for tensor in model.host.tensors:
        if tensor.role != "temporary":
            apart.append(tensor)
        elif life := lifetimes.get(tensor.name):
            step, part = model.sequences[life.sequence].steps[life.first], parts[life.sequence][life.first]
            if any(overwrites(part, step.sequence, number) for number in _bound_whole(step, tensor)):
                shared.append(tensor)
            else:
                apart.append(replace(tensor, role="output"))
    offsets = _first_fit(shared, lifetimes)
    tensors = [tensor for tensor in apart if not tensor.is_added]
    homes = {name: (len(tensors), offset) for name, offset in offsets.items()}
    if shared:
        nbytes = max(offsets[tensor.name] + rounded_up(tensor.nbytes, WORD) for tensor in shared)
        tensors.append(TensorDecl(TEMPORARIES, "temporary", (nbytes // WORD,), INT32, model.host.loc, is_added=True))
    # The last of these share the fifth argument, so those that a launch clears come first.
    tensors += sorted((tensor for tensor in apart if tensor.is_added), key=lambda tensor: tensor.role != "output")
    added = [each for order in parts.values() for part in dict.fromkeys(order) for each in part.added_tensors.values()]
    # All parts share one tensor of receipts, which is the largest of theirs.
    tensors += {
        each.name: each for each in sorted(added, key=lambda each: (each.name == RECEIPTS, each.nbytes))
    }.values()
    return HostLayout(tuple(tensors), homes | {tensor.name: (number, 0) for number, tensor in enumerate(tensors)})


def _lifetimes(model: Model) -> dict[str, _Lifetime]:
    temporaries = {tensor.name: tensor for tensor in model.host.tensors if tensor.role == "temporary"}
    lifetimes: dict[str, _Lifetime] = {}
    for sequence, steps in model.sequences.items():
        for number, step in enumerate(steps.steps):
            for name in {view.tensor for view in step.views.values()} & temporaries.keys():
                life = lifetimes.get(name, _Lifetime(sequence, number, number))
                if life.sequence != sequence:
                    raise DesignError(
                        f"runtime sequence {sequence!r} uses {name!r}, a temporary of {life.sequence!r}",
                        step.loc,
                        [(temporaries[name].loc, "this call makes it")],
                        "a temporary lasts for one launch; bind that output to a design.scratch()",
                    )
                lifetimes[name] = life._replace(last=number)
    return lifetimes


def _bound_whole(step: Step, tensor: TensorDecl) -> list[int]:
    return [number for number, view in step.views.items() if view == whole_view(tensor)]


def _overwrites(part: Part, sequence: str, tensor: int) -> bool:
    """Whether every launch of a part writes all of a tensor, and reads none of it."""
    graph, launch = part.lowered.design.graph, part.lowered.launches[sequence].launch
    if _has_run_time_size(launch.shape.sequence.body, tensor):
        return False
    written = np.zeros(rounded_up(graph.tensors[tensor].nbytes, WORD) // WORD, bool)
    for end in graph.ends_of(HOST):
        for run in (run for run in launch.streams.get(end.port, ()) if run.tensor == tensor):
            if end.produces or run.shift.terms:
                return False
            sizes, strides = [size for size, _ in run.dims], [stride for _, stride in run.dims]
            np.ndarray(sizes, bool, written.data, run.offset, strides)[...] = True
    return bool(written.all())


def _has_run_time_size(body: Sequence[HostStmt], tensor: int) -> bool:
    """Whether parameters decide what the transfers on a tensor move."""
    for stmt in walk_host(body):
        if isinstance(stmt, HostLoop):
            moves_it = any(each.tensor == tensor for each in transfers_in(stmt.body))
            indices = [stmt.trips] if moves_it else []
        else:
            indices = (
                [stmt.offset, *stmt.sizes, *stmt.strides]
                if isinstance(stmt, HostTransfer) and stmt.tensor == tensor
                else []
            )
        if any(name.startswith(PARAMETER) for index in indices for name in index.variables()):
            return True
    return False


def _first_fit(tensors: Sequence[TensorDecl], lifetimes: Mapping[str, _Lifetime]) -> dict[str, int]:
    """Largest first, each at the lowest offset that is free for all its life."""
    offsets = {}
    taken: dict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
    for tensor in sorted(tensors, key=lambda tensor: -tensor.nbytes):
        life, size, offset = lifetimes[tensor.name], rounded_up(tensor.nbytes, ALIGNMENT), 0
        moments = [taken[life.sequence, step] for step in range(life.first, life.last + 1)]
        for start, stop in sorted({span for spans in moments for span in spans}):
            if start < offset + size:
                offset = max(offset, stop)
        offsets[tensor.name] = offset
        for spans in moments:
            spans.append((offset, offset + size))
    return offsets
