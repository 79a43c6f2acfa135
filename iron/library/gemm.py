"""Matrix multiplication on the whole array.

Each core owns a tile of the result. A row of cores shares the rows of `a` that stream past from the host, and a
column of cores shares a panel of `b`, which its memory tile keeps and sends again for each step down `a`.
"""

import iron
from iron import Index, ObjectFifo, Tensor, runtime_sequence
from iron.library.gemm_feeds import drain_tiles, fill_panel, fill_rows, left_feeds, right_feed
from iron.library.gemm_tiles import Product, Tiling
from iron.library.replicas import Fifo, Replicas
from iron.library.sizes import wide


def gemm(a: Tensor, b: Tensor, c: Tensor, vectors: list[Tensor], product: Product, tiling: Tiling) -> None:
    """`c = epilogue(a @ b)` for each matrix along the first axis of the three."""
    down, inner, across, epilogue = tiling.down, tiling.inner, tiling.across, product.epilogue
    feeds, lefts = left_feeds(product, tiling)

    def multiply(left: Fifo, right: Fifo, out: Fifo) -> None:
        shape, kept = (down.tile, across.tile), slice(across.tile - out.shape[1], None)
        sums = None if product.sums_in_result and out.shape == shape else iron.local(shape, wide(a.dtype))
        for _ in iron.range(len(a) * across.steps):
            for _ in product.steps(down):
                channels = epilogue.receive(right, across.tile)
                if sums is None:
                    with out.produce() as z:
                        add_products(z, left, right, channels.get("bias", 0))
                else:
                    add_products(sums, left, right, channels.get("bias", 0))
                    with out.produce() as z:
                        for i in iron.range(0, down.tile, tiling.strip):
                            z[i : i + tiling.strip] = epilogue.apply(sums[i : i + tiling.strip], channels)[:, kept]

    def add_products(total: iron.Tile, left: Fifo, right: Fifo, start: iron.Tile | int) -> None:
        total[:] = start
        for steps, depth in inner.parts:
            for _ in iron.range(steps):
                with right.consume() as y:
                    for i in iron.range(0, down.tile, tiling.strip):
                        with left.consume() as x:
                            rows, w = total[i : i + tiling.strip], y.T if product.transposed else y
                            rows[:] = iron.matmul(x[:, :depth], w[:depth], acc=rows, **product.options)

    cores, panels, results = Replicas("multiply"), [], []
    for col, width in enumerate(across.widths):
        panel, right = right_feed(product, tiling, col)
        parts = [ObjectFifo(f"c{col}_{row}", (down.tile, width), c.dtype, tiling.buffers) for row in range(down.lanes)]
        for row, out in enumerate(parts):
            cores.add(width, multiply, [lefts[row], right, out], (col, 2 + row))
        panels.append(panel)
        results.append(ObjectFifo.join(parts, depth=tiling.joined, tile=(col, 1), name=f"c{col}"))

    def move_panel(h: Index, j: Index) -> None:
        for col, panel in enumerate(panels):
            fill_panel(panel, b[h], vectors, across.read(j, col), product, tiling)
        fill_rows(feeds, a[h], product, tiling)
        for col, result in enumerate(results):
            drain_tiles(result, c[h, :, across.lane(j, col)], product, tiling.fed)

    with runtime_sequence():
        for h in iron.range(len(a)):
            for span in across.spans:
                for j in iron.range(*span):
                    move_panel(h, j)
