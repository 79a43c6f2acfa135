"""Matrix-vector products, which are as fast as the matrix can be read.

Each lane is a stream from the host and a core that keeps the vector. The lanes' sums are joined, and one more core
finishes them, so a launch needs only one descriptor for each lane and one for each other tensor.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

import iron
from iron import ObjectFifo, Tensor, Tile, bfloat16, core, runtime_sequence
from iron.library import kernels
from iron.library.choice import CALL_CYCLES, Demands, Hardware
from iron.library.epilogue import Epilogue
from iron.library.quantised import PANEL, Packing
from iron.library.replicas import Fifo, Replicas, joined
from iron.library.sizes import (
    WORD,
    Cover,
    DType,
    divided_up,
    divisors,
    itemsize,
    largest_divisor,
    per_word,
    rounded_up,
    wide,
)

_FINISHED_BYTES = 48 * 1024
"""Of the sums and all else that is finished at once."""
_LONGEST_STRIDE = 4 << 20
"""Bytes. Steps that are further apart take a descriptor each."""
_OBJECT_BYTES = 8192
_UNPACKED_BYTES = 18 * 1024
_SPARE_BYTES = 4096
_LANES = 32
"""Of a vector."""


class Norm(NamedTuple):
    """An RMS norm that the vector passes through first."""

    length: int
    """Without padding."""
    eps: float


class MatrixVector(NamedTuple):
    """What is to be multiplied."""

    m: int
    k: int
    dtype: DType
    out_dtype: DType
    epilogue: Epilogue
    packing: Packing | None
    norm: Norm | None

    @property
    def unit(self) -> int:
        """The fewest rows that a lane can take."""
        if self.packing:
            return PANEL
        return self.epilogue.unit(self.dtype, self.out_dtype)

    @property
    def row_bytes(self) -> float:
        if self.packing:
            return self.k // self.packing.group * self.packing.block_bytes / PANEL
        return self.k * itemsize(self.dtype)

    def suits(self, hardware: Hardware) -> bool:
        """Whether one core for each stream keeps up, and has room for the vector and two rows."""
        if self.packing:
            return True
        return itemsize(self.dtype) < WORD and 3 * self.row_bytes + _SPARE_BYTES <= hardware.core_memory


def gemv_tilings(product: MatrixVector, hardware: Hardware) -> Iterator[tuple[float, Cover]]:
    """Covers of the matrix's rows, with their least times."""
    sides = len(product.epilogue.vectors) + (1 if product.epilogue.residual else 0)
    most = min(2 * hardware.columns - 1 - min(1, sides), hardware.columns * hardware.rows - 1)
    # The sums have two buffers, and an activation may keep one more value for each.
    words = 2 + sides + (1 if product.epilogue.activation or product.epilogue.gated else 0)
    longest = _FINISHED_BYTES // (words * WORD + itemsize(product.out_dtype))
    fewest = divided_up(product.m, longest)
    close = max(fewest, ceil(product.m * product.row_bytes / _LONGEST_STRIDE))
    covers = set()
    for lanes in range(1, max(1, most) + 1):
        for steps in {fewest, *range(close, close + min(close, 16))}:
            tile = rounded_up(divided_up(product.m, lanes * steps), product.unit)
            cover = Cover.spread(product.m, tile, lanes)
            if cover.steps == 1 or cover.step <= cover.size:
                covers.add(cover)
    for cover in covers:
        rows = cover.steps * cover.tile
        vectors = product.k / _LANES
        packed_cycles = 1.75 + 2.5 * hardware.costs.vector / hardware.costs.memory_port
        row_cycles = packed_cycles * vectors if product.packing else 4 * vectors + CALL_CYCLES / 2
        tasks = cover.steps if cover.step * product.row_bytes > _LONGEST_STRIDE else len(cover.spans)
        inputs = cover.lanes + (2 if product.norm else 1)
        demands = Demands(
            core_cycles=rows * row_cycles,
            stream_bytes=rows * product.row_bytes,
            host_bytes=rows * product.row_bytes * cover.lanes,
            descriptors=inputs + (sides + 1) * len(cover.spans) + cover.lanes * (tasks - 1),
            early_descriptors=inputs + cover.lanes * (min(tasks, 4) - 1),
            lead_bytes=3 * WORD * cover.step,
        )
        yield hardware.seconds(demands), cover


def gemv(
    a: Tensor, x: Sequence[Tensor], y: Tensor, others: Mapping[str, Tensor], product: MatrixVector, cover: Cover
) -> None:
    """`y = epilogue(a @ x)`. `x` is the vector, and then the gain of its norm."""
    per_result, length = product.epilogue.sums_per_result, sum(cover.widths)
    shape = _object_shape(product, cover)
    vector = ObjectFifo("x", (_piece(product),), product.dtype, depth=1)
    lanes = [ObjectFifo(f"a{lane}", shape, a.dtype) for lane in range(cover.lanes)]
    parts = [ObjectFifo(f"sums{lane}", (width,), wide(product.dtype)) for lane, width in enumerate(cover.widths)]
    cores = Replicas("multiply")
    for rows, out in zip(lanes, parts, strict=True):
        cores.add(out.shape, partial(_multiply, product=product, cover=cover), [vector, rows, out])
    sums, results = joined(parts, "sums"), ObjectFifo("y", (length // per_result,), y.dtype, depth=1)
    sides = {name: ObjectFifo(name, (length,), tensor.dtype, depth=1) for name, tensor in others.items()}

    @core
    def finish() -> None:
        for _ in iron.range(cover.steps):
            with ExitStack() as held:
                given: dict[str, Tile] = {name: held.enter_context(fifo.consume()) for name, fifo in sides.items()}
                with sums.consume() as totals, results.produce() as z:
                    z[:] = product.epilogue.apply(totals, given)

    items, written = cover.in_units_of(PANEL if product.packing else 1), cover.in_units_of(per_result)
    with runtime_sequence():
        for each in x:
            vector.fill(each)
        for span in items.spans:
            for first in iron.range(*span):
                for lane, fifo in enumerate(lanes):
                    fifo.fill(a[items.read(first, lane)])
        for span in written.spans:
            for first in iron.range(*span):
                for name, side in sides.items():
                    side.fill(others[name][first * per_result : first * per_result + length])
                results.drain(y[first : first + length // per_result])


def _piece(product: MatrixVector) -> int:
    """The length of the objects that bring the vector."""
    return largest_divisor(product.k, _OBJECT_BYTES // 4 // itemsize(product.dtype), per_word(product.dtype))


def _object_shape(product: MatrixVector, cover: Cover) -> tuple[int, int]:
    """Some blocks of a packed matrix, or some rows of a plain one."""
    if packing := product.packing:
        most = max(1, _UNPACKED_BYTES // (packing.group * PANEL * itemsize(bfloat16)))
        return largest_divisor(product.k // packing.group, most), packing.block_bytes
    fitting = [rows for rows in divisors(cover.tile) if rows * product.row_bytes <= _OBJECT_BYTES]
    return max(fitting, default=1), product.k


def _multiply(vector: Fifo, rows: Fifo, out: Fifo, product: MatrixVector, cover: Cover) -> None:
    """The program of a lane's core."""
    x, sums = _receive_vector(vector, product), iron.local((cover.tile,), wide(product.dtype))
    for _ in iron.range(cover.steps):
        if product.packing:
            _multiply_packed(sums, rows, x, product.packing)
        else:
            for first in iron.range(0, cover.tile, rows.shape[0]):
                with rows.consume() as a:
                    sums[first : first + len(a)] = iron.matmul(a, x)
        with out.produce() as z:
            z[:] = sums[cover.tile - len(z) :]


def _receive_vector(vector: Fifo, product: MatrixVector) -> Tile:
    (piece,) = vector.shape
    x = iron.local((product.k // piece, piece), product.dtype)
    for n in iron.range(len(x)):
        with vector.consume() as part:
            x[n] = part
    if norm := product.norm:
        scale = iron.rsqrt((x.astype(np.float32) * x.astype(np.float32)).sum() * (1 / norm.length) + norm.eps)
        for n in iron.range(len(x)):
            with vector.consume() as gain:
                x[n] = kernels.scaled(x[n].astype(np.float32) * gain.astype(np.float32), scale)
    return x.reshape(-1)


def _multiply_packed(sums: Tile, rows: Fifo, x: Tile, packing: Packing) -> None:
    """The integers become bfloat16, which holds them exactly. Each group's sum is then scaled in float32."""
    count, groups = rows.shape[0], x.reshape(-1, packing.group, 1)
    weights = iron.local((count, packing.group, PANEL), bfloat16)
    parts, scales = iron.local((count, PANEL), np.float32), iron.local((count, PANEL), bfloat16)
    sums[:] = 0
    for first in iron.range(0, len(sums), PANEL):
        for group in iron.range(0, len(groups), count):
            with rows.consume() as blocks:
                weights[:], scales[:] = packing.unpack(blocks)
            factors = groups[group : group + count].broadcast_to(weights.shape)
            parts[:] = (weights.astype(np.float32) * factors.astype(np.float32)).sum(1)
            sums[first : first + PANEL] += kernels.scaled(parts, scales).sum(0)
