"""A produced object is written whole, and not read before it is written."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from iron.check.static import Context, Iterations, in_context, is_fixed_loop
from iron.ir import limits, pattern
from iron.ir.diagnostics import DesignError, Loc, raise_together
from iron.ir.dtypes import Array
from iron.ir.graph import ParameterDecl
from iron.ir.kernel import Acquire, Buffer, Kernel, Loop, Ref, Role, reads, writes

_CELLS = 4 * limits.POINTS


class _Access(NamedTuple):
    ref: Ref
    writes: bool
    context: Context
    loc: Loc


def check_coverage(kernel: Kernel, parameters: Mapping[str, ParameterDecl], fifos: Sequence[str]) -> Kernel:
    """Refuse objects that are certainly left partly unwritten, and mark those that might be."""
    scopes: dict[int, Context] = {}
    accesses: dict[int, list[_Access]] = defaultdict(list)
    for stmt, context in in_context(kernel.body):
        if isinstance(stmt, Acquire) and kernel.produces[stmt.port]:
            scopes.update(dict.fromkeys(stmt.objects, context))
        for written, refs in ((False, reads(stmt)), (True, writes(stmt))):
            for ref in refs:
                accesses[ref.buffer].append(_Access(ref, written, context, stmt.loc))
    unproven, errors, iterations = set(), [], None
    for number, scope in scopes.items():
        buffer, uses = kernel.buffers[number], accesses[number]
        assert buffer.role is Role.OBJECT and buffer.port is not None
        if uses and uses[0].writes and len(uses[0].context) == len(scope) and _fills(uses[0].ref, buffer):
            continue
        iterations = iterations or Iterations(kernel, parameters)
        try:
            if not _is_covered(iterations, buffer, scope, uses, fifos[buffer.port]):
                unproven.add(number)
        except DesignError as error:
            errors.append(error)
    raise_together(errors)
    return replace(kernel, unproven=frozenset(unproven)) if unproven else kernel


def _fills(ref: Ref, buffer: Buffer) -> bool:
    return prod(ref.shape) == buffer.size and not ref.offset.terms and pattern.is_injective(ref.dims)


def _is_covered(iterations: Iterations, buffer: Buffer, scope: Context, uses: list[_Access], fifo: str) -> bool:
    """Whether an object that is produced in `scope` is sure to be written whole. If it is sure not to be, refuse it."""
    if uses and not uses[0].writes and all(map(is_fixed_loop, uses[0].context[len(scope) :])):
        message = f"this reads a produced object of {fifo!r} before anything is written to it"
        raise DesignError(message, uses[0].loc, hint="a produced object starts undefined; begin with y[:] = 0")
    stores = [use for use in uses if use.writes]
    coverage = _coverage(iterations, buffer, scope, stores)
    if coverage is None:
        return False
    if coverage.missing.any() and coverage.surely_produced:
        row = coverage.missing[np.argmax(coverage.missing.any(axis=1))]
        count = int(row.sum()) * buffer.size // len(row)
        raise DesignError(
            unwritten_message(fifo, buffer, count, first=int(np.argmax(row))),
            buffer.loc,
            [(store.loc, "it is written here") for store in stores[:3]],
            "a produced object starts undefined; write all of it, or begin with y[:] = 0",
        )
    is_only_written = len(stores) == len(uses)
    return coverage.is_exact and is_only_written and not coverage.missing.any()


class _Coverage(NamedTuple):
    """What the stores to an object leave unwritten, if every condition that cannot be decided is taken to hold."""

    missing: Array
    """A row for each time that it is produced, and a column for each element, or one for all of them."""
    surely_produced: bool
    """Whether the conditions around the object's `with` could all be decided."""
    is_exact: bool
    """Whether those around the stores could, and no trip was left out."""


def _coverage(iterations: Iterations, buffer: Buffer, scope: Context, stores: list[_Access]) -> _Coverage | None:
    """Carry the stores out on every trip. None if their places depend on data, or there are too many."""
    roots = [iterations.scalars.roots(store.ref.offset.variables()) for store in stores]
    if not all(map(iterations.is_decidable, roots)):
        return None
    inner = {stmt.variable for store in stores for stmt in store.context[len(scope) :] if isinstance(stmt, Loop)}
    outer = set().union(*roots, *(iterations.control_roots(store.context) for store in stores)) - inner
    rounds = iterations.grid(scope, outer)
    if not outer <= rounds.values.keys():
        return None
    shape = np.broadcast_shapes(rounds.reached.shape, *(value.shape for value in rounds.values.values()))
    width = 1 if all(_fills(store.ref, buffer) for store in stores) else buffer.size
    if prod(shape) * width > _CELLS:
        return None
    written, is_exact = np.zeros((prod(shape), width), bool), rounds.complete
    for store, needs in zip(stores, roots, strict=True):
        grid = iterations.grid(store.context, outer | needs)
        has_same_rounds = all(np.array_equal(grid.values.get(name, ()), each) for name, each in rounds.values.items())
        if not has_same_rounds or grid.complete != rounds.complete or not needs <= grid.values.keys():
            return None
        offsets = iterations.scalars.index(store.ref.offset, grid.values)
        reached, rows, offsets = np.broadcast_arrays(grid.reached, np.arange(prod(shape)).reshape(shape), offsets)
        if width == 1:
            written[rows[reached]] = True
        elif reached.size * prod(store.ref.shape) > 4 * _CELLS:
            return None
        else:
            cells = offsets[reached][:, None] + pattern.addresses(store.ref.dims)
            written[rows[reached][:, None], np.clip(cells, 0, width - 1)] = True
        is_exact &= grid.certain
    return _Coverage(~written[np.broadcast_to(rounds.reached, shape).ravel()], rounds.certain, is_exact)


def unwritten_message(fifo: str, buffer: Buffer, count: int, first: int) -> str:
    """What the checker and the simulator both say of an object whose first unwritten element is `first`."""
    index = ", ".join(map(str, np.unravel_index(first, buffer.shape)))
    return f"an object of {fifo!r} is released with {count} of its {buffer.size} elements unwritten, from [{index}]"
