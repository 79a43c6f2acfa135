"""A convolution on the whole array, as a matrix product.

Each core owns a tile of the result: some rows of a strip, and some output channels. It lays each row of the image out
as a matrix with a row for each window, padded to the matrix unit. One row of the kernel is then one product.
"""

from functools import partial
from itertools import product
from typing import Any, cast

from numpy.lib.stride_tricks import sliding_window_view

import iron
from iron import Design, Index, ObjectFifo, Tensor, Tile, runtime_sequence
from iron.library.conv_tiles import Convolution, ConvTiling
from iron.library.gemm_tiles import BLOCK
from iron.library.replicas import Fifo, Replicas
from iron.library.sizes import itemsize, wide


def convolve_on_array(
    x: Tensor, w: Tensor, y: Tensor, vectors: dict[str, Tensor], conv: Convolution, plan: ConvTiling
) -> None:
    """`y = epilogue(conv(x, w))`."""
    down, across, strips, windows, team = plan.down, plan.across, plan.strips, conv.windows, Design.current().rows
    chunks, (kh, kw) = windows.channels // plan.chunk, windows.kernel
    rows: list[Fifo] = [ObjectFifo(f"x{lane}", (strips.read_width, plan.chunk), x.dtype) for lane in range(down.lanes)]
    teams = [range(first, min(first + team, down.lanes)) for first in range(0, down.lanes, team)]
    objects = 1 if plan.repeat == 1 else chunks * kh + min(1, len(vectors))
    cores, panels = Replicas("convolve"), []
    results: list[tuple[int, range, Fifo]] = []
    for group, width in enumerate(across.widths):
        panels.append(ObjectFifo(f"w{group}", (objects * plan.depth, across.tile), w.dtype))
        weights = panels[-1].forward(plan.repeat, shape=(plan.depth, across.tile), tile=(group * len(teams), 1))
        weights.set_depth(panels[-1], 2 if plan.repeat == 1 else 1)
        for number, lanes in enumerate(teams):
            col = group * len(teams) + number
            parts = [ObjectFifo(f"y{group}_{lane}", (down.tile, strips.width, width), y.dtype, 1) for lane in lanes]
            for lane, out in zip(lanes, parts, strict=True):
                program = partial(_convolve, conv=conv, plan=plan, lane=lane)
                cores.add((lane, width), program, [rows[lane], weights, out], (col, 2 + lane % team))
            results.append((group, lanes, ObjectFifo.join(parts, depth=2, tile=(col, 1), name=f"y{col}")))

    def move_channels(first: Index) -> None:
        for group, panel in enumerate(panels):
            own = across.read(first, group)
            for _ in iron.range(strips.number * down.steps // plan.repeat):
                conv.epilogue.send(panel, vectors, own, plan.depth * across.tile * itemsize(w.dtype))
                panel.fill(w.reshape(kh, kw, chunks, plan.chunk, -1).transpose(2, 0, 1, 3, 4)[..., own])
        for strip, step in product(range(strips.number), range(down.steps)):
            for lane, fifo in enumerate(rows):
                block = x[windows.real_rows(plan.top(step, lane), down.tile), strips.read(strip)]
                fifo.fill(block.tiles((*block.shape[:2], plan.chunk)))
            for group, lanes, fifo in results:
                for top in (plan.top(step, lane) for lane in lanes):
                    fifo.drain(y[top : top + down.tile, strips.written(strip), across.lane(first, group)])

    with runtime_sequence():
        for span in across.spans:
            for first in iron.range(*span):
                move_channels(first)


def _convolve(rows: Fifo, weights: Fifo, out: Fifo, conv: Convolution, plan: ConvTiling, lane: int) -> None:
    """The program of the cores in one lane."""
    windows, down, pitch, width = conv.windows, plan.down, plan.pitch, plan.across.tile
    stride, (kh, _) = windows.stride, windows.kernel
    line = iron.local((windows.columns_under(pitch), plan.chunk), windows.dtype)
    taps, sums = iron.local(plan.taps_shape, windows.dtype), iron.local(plan.sums_shape, wide(windows.dtype))
    whole_blocks = plan.depth % BLOCK == 0 and width % BLOCK == 0
    padded = None if whole_blocks else iron.local((taps.shape[1], sums.shape[1]), windows.dtype)

    def slot(row: Index) -> Index:
        return (row % stride * plan.slots + row // stride) * pitch

    def lay_out(top: Index, strip: Index) -> None:
        for r in iron.range(windows.rows_under(down.tile)):
            y = top * stride + r - windows.padding
            with iron.when((y >= 0) & (y < windows.height)), rows.consume() as row:
                plan.strips.place(line, row, strip, 0)
            if windows.padding:
                with iron.when((y < 0) | (y >= windows.height)):
                    line[:] = 0
            with iron.when(r % stride < kh):
                taps[slot(r) : slot(r) + pitch, : plan.depth] = _windows(line, plan.depth, stride)

    def one_tile(top: Index, strip: Index) -> None:
        channels = conv.epilogue.receive(weights, width)
        sums[:, :width] = 0
        for _ in iron.range(windows.channels // plan.chunk):
            lay_out(top, strip)
            for dy in iron.range(kh):
                with weights.consume() as w:
                    if padded is not None:
                        padded[: plan.depth, :width] = w
                    left, right = taps[slot(dy) : slot(dy) + len(sums)], w if padded is None else padded
                    sums[:] = iron.matmul(left, right, acc=sums, precision=conv.precision)
        with out.produce() as z:
            for r in iron.range(down.tile):
                finished: Tile = conv.epilogue.apply(sums[r * pitch : (r + 1) * pitch, :width], channels)
                z[r] = finished[: plan.strips.width, width - z.shape[2] :]

    for _ in iron.range(plan.across.steps):
        for strip in iron.range(plan.strips.number):
            for start in iron.range(lane * down.tile, down.steps * down.step, down.step):
                # The least of `start` and the last place where a tile fits.
                last = down.size - down.tile
                one_tile((start + last - abs(start - last)) // 2 if down.overlap else start, strip)


def _windows(line: Tile, length: int, stride: int) -> Tile:
    """A view of a row of pixels as a matrix, with a row for each window."""
    return cast(Tile, sliding_window_view(cast(Any, line.reshape(-1)), length))[:: stride * line.shape[1]]
