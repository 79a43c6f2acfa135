"""How the operands of a matrix product get from the host to the cores, and its result back.

Where the sum does not divide into tiles, the last object is filled up with whatever lies nearby, and the cores leave
that part out. Where the rows do not, a tile that would stick out moves back.
"""

from collections.abc import Mapping
from itertools import product as combinations
from typing import NamedTuple

import iron
from iron import Design, Index, ObjectFifo, Tensor
from iron.library.gemm_tiles import Product, Tiling
from iron.library.replicas import Fifo
from iron.library.sizes import Cover, divided_up, itemsize


class MatrixColumns(NamedTuple):
    """Some columns of a matrix, to be sent block by block from left to right."""

    matrix: Tensor
    first: Index | int
    length: int

    def fill(self, fifo: Fifo, row: Index | int, block: tuple[int, ...]) -> None:
        """The rows from `row` on. The last block runs on into whatever follows."""
        pitch, count = self.matrix.shape[1], divided_up(self.length, block[1])
        fifo.fill(self.matrix.strided(row * pitch + self.first, (count, *block), (block[1], pitch, 1)))

    def fill_last(self, fifo: Fifo, block: tuple[int, ...]) -> None:
        """The same for the last rows of the matrix."""
        (rows, pitch), (height, width), (matrix, first, length) = self.matrix.shape, block, self
        whole = length - length % width
        if whole:
            fifo.fill(matrix[rows - height :, first : first + whole].tiles(block))
        if whole < length:
            if height > 1:
                fifo.fill(matrix.strided((rows - height) * pitch + first + whole, (height - 1, width), (pitch, 1)))
            fifo.fill(matrix[-1, first + whole : first + length])
            fifo.fill(matrix[-1, : whole + width - length])


def left_feeds(product: Product, tiling: Tiling) -> tuple[list[Fifo], list[Fifo]]:
    """For each row of cores, the FIFO that the host fills with long runs of `a`, and the one that the cores take."""
    down, depth, columns = tiling.down, tiling.inner.tile, Design.current().columns
    if tiling.splits:
        feed = ObjectFifo("a", (down.step, depth), product.dtype)
        return [feed], feed.split(down.lanes)
    feeds = [ObjectFifo(f"a{row}", (down.tile, tiling.block), product.dtype) for row in range(down.lanes)]
    lefts = [
        feed.forward(
            view=lambda block: block.tiles((down.tile, depth)),
            shape=(tiling.strip, depth),
            tile=(row * columns // down.lanes, 1),
        )
        for row, feed in enumerate(feeds)
    ]
    for feed, left in zip(feeds, lefts, strict=True):
        left.set_depth(feed, tiling.stages)
    return feeds, lefts


def right_feed(product: Product, tiling: Tiling, column: int) -> tuple[Fifo, Fifo]:
    """For a column of cores, the FIFO that the host fills with panels of `b`, and the one that the cores take."""
    block = (tiling.across.tile, tiling.inner.tile) if product.transposed else (tiling.inner.tile, tiling.across.tile)
    objects = 1 if tiling.repeat == 1 else tiling.inner.steps + min(1, len(product.epilogue.vectors))
    panel = ObjectFifo(f"b{column}", (objects * block[0], block[1]), product.dtype)
    right = panel.forward(repeat=tiling.repeat, shape=block, tile=(column, 1))
    right.set_depth(panel, tiling.panels)
    return panel, right


def fill_rows(feeds: list[Fifo], a: Tensor, residual: MatrixColumns | None, product: Product, tiling: Tiling) -> None:
    """All of `a`, a tile of rows to each feed in turn. The same rows of the residual follow each tile."""
    down, parts = tiling.fed, [MatrixColumns(a, 0, product.k)]
    if residual:
        parts.append(residual)
    if product.rows is not None:
        for i in product.steps(down):
            for (row, feed), part in combinations(enumerate(feeds), parts):
                part.fill(feed, i + row * down.tile, feed.shape)
        return
    # The last row has nothing after it to fill up with.
    runs_on = any(part.length % tiling.block for part in parts)
    regular = (down.size - 1 if runs_on else down.size) // down.tile
    for row, feed in enumerate(feeds):
        for tile in iron.range(row, regular, down.lanes):
            for part in parts:
                part.fill(feed, tile * down.tile, feed.shape)
        for _ in range(row + len(range(row, regular, down.lanes)) * down.lanes, down.tiles, down.lanes):
            for part in parts:
                part.fill_last(feed, feed.shape)


def fill_panel(
    panel: Fifo, b: Tensor, others: Mapping[str, Tensor], columns: slice, product: Product, tiling: Tiling
) -> None:
    """Some columns of `b` with their bias and scales, as often as the memory tile needs them."""
    inner, width = tiling.inner, tiling.across.tile
    for _ in product.steps(tiling.down) if tiling.repeat == 1 else iron.range(tiling.down.steps // tiling.repeat):
        if not product.transposed:
            panel.fill(b[:, columns])
            if inner.overlap:
                panel.fill(b[: inner.overlap, :width])
        elif inner.overlap and panel.name == f"b{tiling.across.lanes - 1}":
            MatrixColumns(b[columns], 0, product.k).fill_last(panel, (width, inner.tile))
        else:
            MatrixColumns(b, 0, product.k).fill(panel, columns.start, (width, inner.tile))
        product.epilogue.send(panel, others, columns, inner.tile * width * itemsize(b.dtype))


def drain_tiles(result: Fifo, c: Tensor, product: Product, down: Cover) -> None:
    """Some columns of the result, from top to bottom."""
    if product.rows is not None:
        for i in product.steps(down):
            result.drain(c[i : i + down.step])
        return
    whole = down.size // down.tile
    result.drain(c[: whole * down.tile])
    for _ in range(whole, down.tiles):
        result.drain(c[down.size - down.tile :])
