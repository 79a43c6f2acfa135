"""Maps and reductions over the whole array."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from math import gcd, prod
from operator import add
from typing import Literal, NamedTuple

import numpy as np

import iron
from iron import Design, ObjectFifo, Tensor, Tile, core
from iron.library.sizes import WORD, deal, divided_up, itemsize, per_word, require_words, wide
from iron.library.streams import Stream, mapping_core

Reduction = Literal["sum", "max", "min"]
_COMBINE: dict[Reduction, Callable[[Tile, Tile], Tile]] = {"sum": add, "max": iron.maximum, "min": iron.minimum}
_SCRATCH_BYTES = 24
"""Room for a function's intermediate values, per element: six float32."""
_BLOCK_OVERHEAD = 1024
"""The bytes that a core could move in the time of the locks and calls for one block."""


class _Plan(NamedTuple):
    """Blocks of rows flow down each lane, and each of the lane's cores works on `height` rows of every block."""

    lanes: list[list[slice]]
    cores: int
    height: int
    depth: int | None

    @property
    def block(self) -> int:
        return self.cores * self.height

    def feed(self, tensors: Sequence[Tensor], runs: Sequence[slice]) -> list[list[Stream[np.generic]]]:
        """Each core's streams. A memory tile has the channels to split one; the cores get the others' whole blocks."""
        first, *others = (
            Stream.load([each[run] for run in runs], (self.block, *each.shape[1:]), self.depth) for each in tensors
        )
        return [[part, *others] for part in first.split(self.cores, self.depth)]

    def own(self, tile: Tile, row: int) -> Tile:
        return tile if len(tile) == self.height else tile[row * self.height : (row + 1) * self.height]


def _plan(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor] = (), whole: Sequence[Tensor] = (), columns: int | None = None
) -> _Plan:
    design, size, tensors = Design.current(), len(inputs[0]), [*inputs, *outputs]
    for each in tensors:
        require_words(f"tensor {each.name!r}", each.size, each.dtype)
    unit = max(per_word(each.dtype) // gcd(per_word(each.dtype), each.size // size) for each in tensors)
    # A column has two channels from the host.
    lanes, cores = (
        max(1, min(columns or design.columns, design.columns, 2 * design.columns // len(inputs))),
        min(design.rows, size // unit),
    )
    row_bytes = (_bytes([inputs[0], *outputs]) + cores * _bytes(inputs[1:])) // size
    room, longest = design.core_memory - _bytes(whole), max(prod(each.shape[1:]) for each in tensors)
    fitting = min(room // (2 * row_bytes + _SCRATCH_BYTES * longest), size // (lanes * cores))

    def cost(height: int) -> int:
        """Of the busiest lane, in bytes. Nothing overlaps with its first block on the way in and its last going out."""
        return (divided_up(size, lanes * cores * height) + 2) * (height * row_bytes + _BLOCK_OVERHEAD)

    height = min((max(unit, 1 << power) for power in range(max(1, fitting).bit_length())), key=cost)
    # Rows that leave no room for one float32 copy beside double buffers get single ones.
    depth = 1 if height * (2 * row_bytes + 4 * longest) + 1024 > room else None
    return _Plan(deal(size, cores * height, lanes), cores, height, depth)


def _bytes(tensors: Sequence[Tensor]) -> int:
    return sum(each.size * itemsize(each.dtype) for each in tensors)


def map_rows(
    function: Callable[..., Tile], operands: Sequence[Tensor], result: Tensor, *, columns: int | None = None
) -> None:
    """`result = function(*operands)` on all cores, or on at most so many `columns`, a few rows at a time.

    Operands of the result's rank are cut along axis 0, as it is. Those of lower rank go whole to every core.
    """
    design = Design.current()
    cut, small = ([each for each in operands if (each.ndim >= result.ndim) is keep] for keep in (True, False))
    if not cut or any((each.ndim, len(each)) != (result.ndim, len(result)) for each in cut):
        shapes = ", ".join(str(each.shape) for each in operands)
        raise design.error(f"operands of shapes {shapes} do not match the rows of {result.name!r}, {result.shape}")
    plan = _plan(cut, [result], small, columns)
    if any(each.name == result.name and each is not result for each in cut):
        hint = "to update it in place, pass the very same view as operand and result"
        raise design.error(f"one view of {result.name!r} would be read while another is written", hint)
    if len(result) % plan.block and result in cut:
        raise design.error(
            f"{result.name!r} cannot be updated in place: its {len(result)} rows do not divide among the cores",
            f"write to another tensor, or make the rows a multiple of {plan.block}",
        )

    def compute(row: int, *tiles: Tile) -> Tile:
        own = {
            each: plan.own(tile, row) if each in cut else tile for each, tile in zip(cut + small, tiles, strict=True)
        }
        value, shape = function(*(own[each] for each in operands)), (plan.height, *result.shape[1:])
        if not isinstance(value, Tile) or value.shape != shape:
            raise design.error(f"the function must give a tile of {shape} for {result.name!r}, not {value!r}")
        return value.astype(result.dtype)

    traced: dict[tuple[int, int], tuple[iron.Core, list[Stream[np.generic]]]] = {}

    def part(row: int, streams: list[Stream[np.generic]]) -> Stream[np.generic]:
        """Cores that take the same rows of equally many blocks share one program."""
        kind = row if len(streams) > 1 else 0, streams[0].count
        if kind not in traced:
            first, results = mapping_core(partial(compute, row), streams + whole, result.name, plan.depth)
            traced[kind] = first, [*streams, results]
            return results
        first, theirs = traced[kind]
        results = Stream(ObjectFifo(result.name, theirs[-1].shape, result.dtype, plan.depth), theirs[-1].count)
        first.replicate({old.fifo: new.fifo for old, new in zip(theirs, [*streams, results], strict=True)})
        return results

    with design.step():
        whole = [Stream.whole(each) for each in small]
        for runs in plan.lanes:
            parts = [part(row, streams) for row, streams in enumerate(plan.feed(cut, runs))]
            Stream.join(parts).store([result[run] for run in runs])


def reduce_all(
    kind: Reduction, function: Callable[..., Tile], operands: Sequence[Tensor], result: Tensor, length: int
) -> None:
    """Reduce the first `length` elements of `function(*operands)`, which are vectors.

    Each core's total passes to the next, and the last is stored.
    """
    if kind not in _COMBINE:
        raise Design.current().error(f"a reduction is 'sum', 'max' or 'min', not {kind!r}")
    if itemsize(result.dtype) != WORD:
        raise Design.current().error(f"the result of a reduction has 32 bits, so it cannot be {np.dtype(result.dtype)}")
    with Design.current().step():
        _reduce_on_array(kind, function, operands, result, len(operands[0]) - length)


def _reduce_on_array(
    kind: Reduction, function: Callable[..., Tile], operands: Sequence[Tensor], result: Tensor, padding: int
) -> None:
    plan, combine = _plan(operands), _COMBINE[kind]
    carries: list[ObjectFifo[np.generic]] = []
    for runs in plan.lanes:
        # The last block may begin with elements that are already counted, since it moved back, and end in padding.
        counted = range(-len(operands[0]) % plan.block, plan.block - padding)
        for row, streams in enumerate(plan.feed(operands, runs)):
            carries.append(ObjectFifo(kind, (1,), result.dtype))
            own = range(max(counted.start - row * plan.height, 0), min(counted.stop - row * plan.height, plan.height))
            cut = 1 if runs is plan.lanes[-1] and len(own) < plan.height else 0

            @core(name=kind)
            def reduce() -> None:
                totals = iron.local((plan.height,), result.dtype, _identity(kind, result.dtype))
                for steps, part in ((streams[0].count - cut, range(plan.height)), (cut, own)):
                    for _ in iron.range(steps):
                        with ExitStack() as stack:
                            tiles = [plan.own(stack.enter_context(stream.consume()), row) for stream in streams]
                            if part:
                                kept = slice(part.start, part.stop)
                                values = _as_terms(function(*(tile[kept] for tile in tiles)), totals[kept])
                                totals[kept] = combine(totals[kept], values)
                with carries[-1].produce() as y:
                    y[:] = totals.sum(dtype=result.dtype) if kind == "sum" else getattr(totals, kind)()
                    for before in carries[-2:-1]:
                        with before.consume() as earlier:
                            y[:] = combine(y, earlier)

    Stream(carries[-1], 1).store(result)


def _as_terms(values: Tile, totals: Tile) -> Tile:
    if not isinstance(values, Tile) or values.shape != totals.shape:
        raise Design.current().error(f"the function must give a tile of {totals.shape}, not {values!r}")
    if wide(values.dtype) is np.float32 and totals.dtype is not np.float32:
        message = (
            f"the function gives {np.dtype(values.dtype)}, which a result of {np.dtype(totals.dtype)} would truncate"
        )
        raise Design.current().error(message, "pass out_dtype=np.float32")
    return values.astype(totals.dtype)


def _identity(kind: Reduction, dtype: type[np.generic]) -> float:
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if issubclass(dtype, np.integer) else (-np.inf, np.inf)
    return {"sum": 0, "max": low, "min": high}[kind]
