"""A produced object is written whole, and not read before it is written."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from iron.check.static import Context, Iterations, in_context
from iron.ir import limits, pattern
from iron.ir.diagnostics import DesignError, Loc, raise_together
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
    plain_loops = uses and all(isinstance(s, Loop) and not s.trips.terms for s in uses[0].context[len(scope) :])
    if plain_loops and not uses[0].writes:
        raise DesignError(
            f"this reads a produced object of {fifo!r} before anything is written to it",
            uses[0].loc,
            hint="a produced object starts undefined; begin with y[:] = 0",
        )
    stores = [use for use in uses if use.writes]
    roots = [iterations.scalars.roots(store.ref.offset.variables()) for store in stores]
    if not all(map(iterations.is_decidable, roots)):
        return False
    inner = {s.variable for store in stores for s in store.context[len(scope) :] if isinstance(s, Loop)}
    outer = set().union(*roots, *(iterations.control_roots(store.context) for store in stores)) - inner
    rounds = iterations.grid(scope, outer)
    if not outer <= rounds.values.keys():
        return False
    # One row of `written` for each time that the object is produced.
    shape = np.broadcast_shapes(rounds.reached.shape, *(value.shape for value in rounds.values.values()))
    width = 1 if all(_fills(store.ref, buffer) for store in stores) else buffer.size
    if prod(shape) * width > _CELLS:
        return False
    written, certain = np.zeros((prod(shape), width), bool), rounds.complete
    for store, needs in zip(stores, roots, strict=True):
        grid = iterations.grid(store.context, outer | needs)
        alike = all(np.array_equal(grid.values.get(name, ()), value) for name, value in rounds.values.items())
        if not alike or grid.complete != rounds.complete or not needs <= grid.values.keys():
            return False
        offsets = iterations.scalars.index(store.ref.offset, grid.values)
        reached, rows, offsets = np.broadcast_arrays(grid.reached, np.arange(prod(shape)).reshape(shape), offsets)
        if reached.size * prod(store.ref.shape) > 4 * _CELLS and width > 1:
            return False
        cells = offsets[reached][:, None] + pattern.addresses(store.ref.dims) if width > 1 else 0
        written[rows[reached][:, None], np.clip(cells, 0, width - 1)] = True
        certain &= grid.certain
    missing = ~written[np.broadcast_to(rounds.reached, shape).ravel()]
    if missing.any() and rounds.certain:
        row = missing[np.argmax(missing.any(axis=1))]
        raise DesignError(
            unwritten_message(fifo, buffer, int(row.sum()) * buffer.size // width, int(np.argmax(row))),
            buffer.loc,
            [(store.loc, "it is written here") for store in stores[:3]],
            "a produced object starts undefined; write all of it, or begin with y[:] = 0",
        )
    return certain and not missing.any() and len(stores) == len(uses)


def unwritten_message(fifo: str, buffer: Buffer, count: int, first: int) -> str:
    """What the checker and the simulator both say of an object whose first unwritten element is `first`."""
    index = ", ".join(map(str, np.unravel_index(first, buffer.shape)))
    return f"an object of {fifo!r} is released with {count} of its {buffer.size} elements unwritten, from [{index}]"
