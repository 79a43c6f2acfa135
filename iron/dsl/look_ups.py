"""`table[x]` for a tile of indices."""

from __future__ import annotations

from contextlib import ExitStack
from math import prod
from typing import Any

import numpy as np

from iron.dsl.arguments import refuse
from iron.dsl.core_tracer import in_core
from iron.dsl.index import Index
from iron.dsl.tile import AnyTile, Tile
from iron.dsl.traced import Integer
from iron.dsl.values import Stored, allocate, table, temporary
from iron.dsl.window import along
from iron.ir import pattern
from iron.ir.affine import Affine
from iron.ir.dtypes import UINT32, DType, is_integer
from iron.ir.kernel import Apply, Expr, Load, Ref, Role
from iron.ir.whole_numbers import divided_up

_UINT16 = np.dtype(np.uint16)
_MOST_TABLE_BYTES = 8192
"""Of a table that is looked up by vector code, which needs a copy of twice that size."""
_MOST_PER_INDEX = 4
"""If an index picks more elements, they are copied as a row."""
_FEWEST_INDICES, _ENTRIES_PER_INDEX = 8, 32
"""What it takes for the copy to pay."""


def look_up(x: AnyTile, indices: AnyTile, axis: int) -> AnyTile:
    """`np.take(x, indices, axis)`."""
    if not is_integer(indices._value.dtype):
        raise refuse(
            f"a tile of {indices._value.dtype} cannot index another: the shape of a result is fixed in advance",
            "for a mask write np.where(mask, x, 0); convert other values with .astype(np.int32)",
        )
    dtype, before, after = x._value.dtype, x.shape[:axis], x.shape[axis + 1 :]
    is_small = dtype.itemsize <= 4 and x.size * max(dtype.itemsize, _UINT16.itemsize) <= _MOST_TABLE_BYTES
    pays = indices.size >= max(_FEWEST_INDICES, x.shape[axis] // _ENTRIES_PER_INDEX)
    if not (is_small and pays and prod((*before, *after)) <= _MOST_PER_INDEX):
        return _in_a_loop(x, indices, axis)
    for extreme in (indices.min(), indices.max()):
        x[along(axis, extreme)]  # Taking the view is what checks the index.
    entries = _doubled(x.reshape(-1))
    if not before and not after:
        return _elements(entries, indices.astype(np.uint16), dtype)
    result: AnyTile = Tile(allocate(Role.TEMPORARY, (*before, *indices.shape, *after), dtype))
    for row, outer in enumerate(np.ndindex(before)):
        for column, inner in enumerate(np.ndindex(after)):
            positions = (indices.astype(np.uint16) + row * x.shape[axis]) * prod(after) + column
            result[(*outer, ..., *inner)] = _elements(entries, positions, dtype)
    return result


def _doubled(x: AnyTile) -> Stored:
    """A copy in the form of `iron.ir.look_ups`. That of a constant is made now, and any other by the core.

    An element of one byte takes a whole entry, and one of four bytes takes two.
    """
    tracer, value = in_core("a look-up"), x._value
    line = tracer.design.target.generation.bank_line // _UINT16.itemsize
    assert isinstance(value, Stored)
    ref = value.ref()
    if (buffer := tracer.buffers[ref.buffer]).role is Role.CONSTANT and buffer.init and not ref.offset.terms:
        contents = _as_entries(np.frombuffer(buffer.init, value.dtype)[pattern.addresses(ref.dims, ref.offset.const)])
        return table(np.resize(contents, (divided_up(len(contents), line), 1, line)).repeat(2, axis=1))
    entries = _as_entries(x)
    whole, rest = divmod(entries.size, line)
    copy = allocate(Role.LOCAL, (divided_up(entries.size, line), 2, line), _UINT16)
    lines: AnyTile = Tile(copy)
    if rest:
        lines[whole] = 0
        lines[whole, :, :rest] = entries[-rest:]
    if whole:
        lines[:whole] = entries[: whole * line].reshape(whole, 1, line)
    return copy


def _as_entries(x: Any) -> Any:
    """Of a tile or an array."""
    return x.astype(np.uint16) if np.dtype(x.dtype).itemsize == 1 else x.view(np.uint16)


def _elements(entries: Stored, positions: AnyTile, dtype: DType) -> AnyTile:
    shape = positions.shape
    first = Load(Ref(entries.buffer, Affine(), shape, (0,) * len(shape)), _UINT16)

    def entry(position: AnyTile) -> Expr:
        return Apply("look_up", (first, position._value.expr(shape)), _UINT16)

    if dtype.itemsize == 4:
        bits = Apply("join_bits", (entry(positions + positions), entry(positions + positions + 1)), UINT32)
        return Tile(temporary(bits, shape)).view(dtype.type)
    found: AnyTile = Tile(temporary(entry(positions), shape))
    return found.astype(dtype.type) if dtype.itemsize == 1 else found.view(dtype.type)


def _in_a_loop(x: AnyTile, indices: AnyTile, axis: int) -> AnyTile:
    """Copy one element, or one row, for each index."""
    tracer = in_core("a look-up")
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    result: AnyTile = Tile(allocate(Role.TEMPORARY, shape, x._value.dtype))
    with ExitStack() as loops:
        at = tuple(Index(Integer(loops.enter_context(tracer.loop(size)), tracer.block)) for size in indices.shape)
        result[along(axis, *at)] = x[along(axis, indices[at])]
    return result
