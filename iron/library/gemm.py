"""Matrix multiplication on the whole array.

Each core owns a tile of the result. A row of cores shares the rows of `a` that stream past from the host, and a
column of cores shares a panel of `b`, which its memory tile keeps and sends again for each step down `a`.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import iron
from iron import Index, ObjectFifo, Tensor, Tile, runtime_sequence
from iron.library.gemm_feeds import MatrixColumns, drain_tiles, fill_panel, fill_rows, left_feeds, right_feed
from iron.library.gemm_tiles import Product, Tiling
from iron.library.replicas import Fifo, Replicas, skip
from iron.library.sizes import wide


def gemm(a: Tensor, b: Tensor, c: Tensor, others: Mapping[str, Tensor], product: Product, tiling: Tiling) -> None:
    """`c = epilogue(a @ b)` for each matrix along the first axis of the three. `others` are the epilogue's inputs."""
    down, across, epilogue = tiling.down, tiling.across, product.epilogue
    feeds, lefts = left_feeds(product, tiling)
    cores, panels, results = Replicas("multiply"), [], []
    for col, width in enumerate(across.widths):
        panel, right = right_feed(product, tiling, col)
        shape = down.tile, epilogue.results(width)
        layout = _result_layout(product, tiling, width)
        parts = [
            ObjectFifo(f"c{col}_{row}", shape, c.dtype, tiling.buffers, layout=layout) for row in range(down.lanes)
        ]
        program = partial(_multiply, product=product, tiling=tiling, column=col)
        for row, out in enumerate(parts):
            kind = col if epilogue.residual else (width, col < tiling.resting)
            cores.add(kind, program, [lefts[row], right, out], (col, 2 + row))
        panels.append(panel)
        results.append(ObjectFifo.join(parts, tile=(col, 1), name=f"c{col}"))
        results[-1].set_depth(parts[0], tiling.joined)

    def move_panel(h: Index, first_result: Index, resting: int) -> None:
        j = first_result * epilogue.sums_per_result
        for col, panel in enumerate(panels[resting:], resting):
            fill_panel(panel, b[h], others, across.read(j, col), product, tiling)
        residual = (
            MatrixColumns(others["residual"].reshape(c.shape)[h], j, sum(across.widths)) if epilogue.residual else None
        )
        fill_rows(feeds, a[h], residual, product, tiling)
        for col, result in enumerate(results[resting:], resting):
            drain_tiles(result, c[h, :, written.lane(first_result, col)], product, tiling.fed)

    written = across.in_units_of(epilogue.sums_per_result)
    with runtime_sequence():
        for h in iron.range(len(a)):
            for span, resting in zip(written.spans, (0, tiling.resting), strict=False):
                for first_result in iron.range(*span):
                    move_panel(h, first_result, resting)


def _result_layout(product: Product, tiling: Tiling, width: int) -> Any:
    """Results that stay in the blocks of their sums need no shuffling in the core, since a DMA puts them in order."""
    if not product.sum_block or product.sums_in_result or product.epilogue.gated or width < tiling.across.tile:
        return None
    rows, columns = product.sum_block
    return None if tiling.strip % rows or width % columns else iron.tiled(rows, columns)


def _multiply(left: Fifo, right: Fifo, out: Fifo, product: Product, tiling: Tiling, column: int) -> None:
    """The program of the cores in one column."""
    down, across, epilogue = tiling.down, tiling.across, product.epilogue
    shape, width = (down.tile, across.tile), across.widths[column]
    sums = None if product.sums_in_result and out.shape == shape else iron.local(shape, wide(product.dtype))

    def add_products(total: Tile) -> dict[str, Tile]:
        """Returns the vectors of the epilogue, which follow the weights."""
        total[:] = 0
        for steps, depth in tiling.inner.parts:
            for _ in iron.range(steps):
                with right.consume() as y:
                    for i in iron.range(0, down.tile, tiling.strip):
                        with left.consume() as x:
                            rows, w = total[i : i + tiling.strip], y.T if product.transposed else y
                            rows[:] = iron.matmul(x[:, :depth], w[:depth], acc=rows, precision=product.precision)
        return epilogue.receive(right, across.tile)

    def finish(z: Tile, total: Tile, vectors: dict[str, Tile]) -> None:
        strips = down.tile // tiling.strip
        block, first = divmod(column * across.tile, tiling.inner.tile)
        if epilogue.residual:
            skip(left, block * strips)
        for i in iron.range(0, down.tile, tiling.strip):
            rows = slice(i, i + tiling.strip)
            if epilogue.residual:
                with left.consume() as x:
                    z[rows] = epilogue.apply_to_last(width, total[rows], vectors, x[:, first : first + width])
            else:
                z[rows] = epilogue.apply_to_last(width, total[rows], vectors)
        if epilogue.residual:
            skip(left, (tiling.residual_blocks * tiling.run - block - 1) * strips)

    def one_tile() -> None:
        if sums is None:
            with out.produce() as z:
                z[:] = epilogue.apply(z, add_products(z))
        else:
            vectors = add_products(sums)
            with out.produce() as z:
                finish(z, sums, vectors)

    rests = column < tiling.resting
    blocks = tiling.inner.steps + (tiling.residual_blocks * tiling.run if epilogue.residual else 0)
    for _ in iron.range(product.batch):
        for _ in iron.range(across.steps - 1 if rests else across.steps):
            for _ in product.steps(down):
                one_tile()
        if rests:
            skip(left, down.steps * blocks * (down.tile // tiling.strip))
