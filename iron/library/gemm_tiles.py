"""The ways to tile a matrix product, and what each asks of the device."""

from collections.abc import Iterable, Iterator
from itertools import product as combinations
from typing import NamedTuple

import iron
from iron import Index
from iron.library.choice import CALL_CYCLES, MEMORY_TILE, Demands, Hardware, Precision
from iron.library.epilogue import Epilogue
from iron.library.sizes import WORD, Cover, DType, itemsize, largest_divisor, per_word, refusal, require_counts, wide

BLOCK = 8
"""Every shape of the hardware multiply divides 8 x 8 x 8."""
MOST_REPEATS = 63
"""What a lock can count."""
_LONGEST_SIDE, _DEEPEST = 160, 512
_LONGEST_STAGE = 48 * 1024
_SPARE_BYTES = 512
"""For aligning the buffers."""


class Product(NamedTuple):
    """What is to be multiplied."""

    batch: int
    m: int
    k: int
    n: int
    dtype: DType
    out_dtype: DType
    transposed: bool
    """Whether `b` is stored with its rows along the sum."""
    epilogue: Epilogue
    precision: Precision
    rows: Index | int | None = None
    """How many of the `m` rows a launch asks for."""

    @property
    def sums_in_result(self) -> bool:
        return self.out_dtype is wide(self.dtype) and self.epilogue.only_adds

    def steps(self, down: Cover) -> Iterable[Index]:
        """A loop on the device over the first row of each step."""
        return iron.range(0, down.size if self.rows is None else self.rows, down.step)


class Tiling(NamedTuple):
    down: Cover
    """The rows of the result, over rows of cores."""
    inner: Cover
    across: Cover
    """The columns of the result, over columns of cores."""
    strip: int
    """The rows of `a` in an object. A core holds a tile of `b` while several pass."""
    run: int
    """How many tiles of `a` along the sum leave the host as one block."""
    repeat: int
    """For how many steps down a panel of `b` is kept. With 1, it streams through."""
    panels: int
    joined: int
    buffers: int
    """The buffers of a panel and of a column's results in the memory tile, and of a core's result."""
    splits: bool = False
    """Whether one stream brings all rows of cores their `a`, since the device has too few columns for one each."""

    @property
    def fed(self) -> Cover:
        """The rows of the result, over the streams from the host."""
        return Cover(self.down.size, self.down.step) if self.splits else self.down

    @property
    def block(self) -> int:
        """The width of what leaves the host at once."""
        return self.run * self.inner.tile

    @property
    def residual_blocks(self) -> int:
        """How many such blocks bring the residual of one step."""
        return -(-sum(self.across.widths) // self.block)


def tilings(product: Product, tile: tuple[int, int, int] | None, hardware: Hardware) -> Iterator[tuple[float, Tiling]]:
    """Those that seem to fit, with their least times. For each shape of the result's tiles, only the best is given."""
    downs = covers(product.m, _sides(product.m, tile and tile[0], BLOCK), hardware.rows)
    downs = [down for down in downs if down.lanes <= hardware.columns or down.step <= down.size] or [
        downs[0]._replace(lanes=1)
    ]
    if product.rows is not None:
        downs = [down for down in downs if not down.overlap] or [Cover(product.m, 1)]
    acrosses = covers(product.n, _sides(product.n, tile and tile[2], BLOCK), hardware.columns)
    inners = _inners(product, tile and tile[1])
    for down, across in combinations(downs, acrosses):
        splits = down.lanes > hardware.columns
        if product.epilogue.residual:
            inners = _inners_for_residual(product, across)
        found = [
            tiling._replace(splits=True, run=1) if splits else tiling
            for strip in ([down.tile] if splits else _strips(down.tile))
            for buffers in ((2, 1) if product.sums_in_result else (1,))
            for inner in _deepest(product, inners, down.tile, across.tile, strip, buffers, hardware)
            for tiling in _in_memory_tiles(product, down, inner, across, strip, buffers, hardware)
        ]
        if found:
            yield min((hardware.seconds(demands(product, each, hardware)), each) for each in found)
        elif tile and inners:
            # The compiler knows the exact budget, and has the words for a refusal.
            yield 1, Tiling(down, inners[0], across, down.tile, 1, 1, 2, 1, 1, splits)


def covers(size: int, tiles: list[int], lanes: int) -> list[Cover]:
    """The covers of an axis that are worth trying. Few lanes take few descriptors, which suits a small problem."""
    few = len(tiles) > 1 and size < 2 * lanes * _LONGEST_SIDE
    counts = {lanes, -(-lanes // 2), -(-lanes // 4)} if few else {lanes}
    found = {}
    for tile in sorted(tiles, reverse=True):
        for most in counts:
            cover = Cover.spread(size, tile, most)
            # Pairs of blocks multiply faster than single ones, so the smallest tile of each kind stays.
            found[cover.steps, cover.lanes, tile % (2 * BLOCK)] = cover
    return list(found.values())


def _sides(size: int, pinned: int | None, unit: int) -> list[int]:
    if pinned:
        return [pinned]
    least = 4 * unit if size >= 8 * _LONGEST_SIDE else unit
    return list(range(least, min(size, _LONGEST_SIDE) + 1, unit)) or [size]


def _inners(product: Product, pinned: int | None) -> list[Cover]:
    """From the shallowest tile to the deepest."""
    # An object of `b` must have room for the bias and the scales.
    least = 2 * WORD // itemsize(product.dtype)
    depths = range(2 * BLOCK, min(product.k + 2 * BLOCK - 1, _DEEPEST) + 1, 2 * BLOCK)
    usable = [pinned] if pinned else [each for each in depths if each <= 2 * product.k] or [max(product.k, least)]
    inners = [Cover(product.k, depth) for depth in usable]
    return (
        inners
        if product.rows is None
        else [each for each in inners if not each.overlap] or [Cover(product.k, per_word(product.dtype))]
    )


def _inners_for_residual(product: Product, across: Cover) -> list[Cover]:
    """A residual follows `a` in objects of the same shape, and each core's part must lie in one of them."""
    length = sum(across.widths)
    inners = [Cover(product.k, depth) for depth in range(across.tile, min(2 * length, _DEEPEST) + 1, across.tile)]
    inners = [each for each in inners if each.tile <= 2 * product.k and product.epilogue.fits(each.tile, product.dtype)]
    return [each for each in inners if product.rows is None or not (each.overlap or length % each.tile)]


def _strips(height: int) -> list[int]:
    return sorted({height, *(largest_divisor(height, most, 2 * BLOCK) for most in (32, 16))}, reverse=True)


def _deepest(
    product: Product, inners: list[Cover], height: int, width: int, strip: int, buffers: int, hardware: Hardware
) -> list[Cover]:
    """The deepest tiles along the sum that fit a core: one with the fewest steps, and one that divides the sum."""
    each = buffers * itemsize(product.out_dtype) + (0 if product.sums_in_result else WORD)
    room = hardware.core_memory - _SPARE_BYTES - (height * each + WORD * len(product.epilogue.vectors)) * width
    within = [inner for inner in inners if 2 * (strip + width) * inner.tile * itemsize(product.dtype) <= room]
    fewest = [inner for inner in within if inner.steps == within[-1].steps]
    return list({*fewest[:1], *[inner for inner in within if not inner.overlap][-1:]})


def _in_memory_tiles(
    product: Product, down: Cover, inner: Cover, across: Cover, strip: int, buffers: int, hardware: Hardware
) -> Iterator[Tiling]:
    """With `b` streaming through, and if there is room with its panel kept."""
    tile_bytes = inner.tile * itemsize(product.dtype)
    runs = [n for n in range(1, 17) if inner.steps % n == 0 and n * tile_bytes * down.tile <= _LONGEST_STAGE] or [1]
    if product.epilogue.residual:
        runs = [n for n in runs if n == 1 or sum(across.widths) % (n * inner.tile) == 0]
    run = next((n for n in runs if n * tile_bytes >= hardware.costs.shortest_run), runs[-1])
    results = down.step * across.tile * itemsize(product.out_dtype) // product.epilogue.sums_per_result
    room = MEMORY_TILE - 2 * run * tile_bytes * down.tile - results
    panel = (inner.steps + min(1, len(product.epilogue.vectors))) * tile_bytes * across.tile
    repeat = largest_divisor(down.steps, 2 * MOST_REPEATS if down.steps % 2 == 0 else MOST_REPEATS)
    if repeat > MOST_REPEATS and repeat % 2:
        repeat = largest_divisor(down.steps, MOST_REPEATS)
    if repeat > 1 and panel <= room and product.rows is None:
        panels = 2 if 2 * panel <= room and repeat <= MOST_REPEATS else 1
        joined = 2 if panels * panel + results <= room else 1
        yield Tiling(down, inner, across, strip, run, repeat, panels, joined, buffers)
    yield Tiling(down, inner, across, strip, run, 1, 2, 2 if 2 * results <= room else 1, buffers)


def demands(product: Product, tiling: Tiling, hardware: Hardware) -> Demands:
    down, inner, across, costs = tiling.down, tiling.inner, tiling.across, hardware.costs
    operand, result, vectors = itemsize(product.dtype), itemsize(product.out_dtype), len(product.epilogue.vectors)
    passes, area = product.batch * across.steps, down.tile * across.tile
    tiles, loads = passes * down.steps, passes * down.steps // tiling.repeat

    sums = area * WORD / costs.memory_port
    multiplying = area * product.k / hardware.macs(product.dtype, product.precision)
    if tiling.strip % (2 * BLOCK) or across.tile % (2 * BLOCK):
        multiplying *= 1.25
    cycles = multiplying + inner.steps * (sums / 2 + down.tile // tiling.strip * CALL_CYCLES) + 2 * sums
    a_tile, b_tile = (side * inner.steps * inner.tile * operand for side in (down.tile, across.tile))
    if product.epilogue.residual:
        a_tile += down.tile * tiling.residual_blocks * tiling.block * operand
    b_tile += min(1, vectors) * inner.tile * across.tile * operand
    cycles = max(cycles, a_tile / costs.stream, b_tile / costs.stream)
    if product.sums_in_result and tiling.buffers == 1:
        cycles += area * result / costs.stream

    b_run = inner.tile * operand if product.transposed else across.step * operand
    b_host = hardware.charged(across.lanes * b_tile, b_run)
    host = tiles * hardware.charged(down.lanes * a_tile, tiling.run * inner.tile * operand) + loads * b_host
    host += tiles * hardware.charged(down.step * across.step * result, across.step * result)
    # The cores wait for the first panel, and for each one if it has a single buffer.
    loading = max(b_tile, b_host / costs.bandwidth * costs.clock / 1000 * WORD / costs.cycles_per_host_word)
    waits = 0 if tiling.repeat == 1 else loads if tiling.panels == 1 else 1

    b_pieces = 1 + vectors + min(1, inner.overlap)
    b_tasks = len(across.spans) if b_pieces == 1 and loads == passes else passes if b_pieces == 1 else loads * b_pieces
    ragged = down.tiles - down.size // down.tile
    a_tasks = down.lanes + (4 if inner.overlap else ragged)
    if product.epilogue.residual:
        a_tasks += passes * down.lanes
    c_tasks = passes * (1 + ragged) if ragged else len(across.spans)
    return Demands(
        core_cycles=tiles * cycles,
        stream_bytes=max(
            tiles * a_tile * down.lanes // tiling.fed.lanes, loads * b_tile, tiles * down.step * across.tile * result
        ),
        host_bytes=host,
        descriptors=across.lanes * (b_tasks + c_tasks) + a_tasks * product.batch,
        early_descriptors=across.lanes + tiling.fed.lanes,
        lead_bytes=waits * loading + down.step * across.tile * result,
    )


def check_tile(product: Product, tile: tuple[int, int, int]) -> None:
    """Refuse a tile that the user has pinned, if it cannot cover the product."""
    sizes = product.m, product.k, product.n
    if not isinstance(tile, tuple | list) or len(tile) != len(sizes):
        raise refusal(f"a tile is (m, k, n), not {tile!r}")
    along_rows = [
        product.out_dtype,
        *product.epilogue.vectors.values(),
        *([] if product.transposed else [product.dtype]),
    ]
    for axis, size, part, unit in zip(
        "mkn", sizes, tile, (1, per_word(product.dtype), per_word(*along_rows)), strict=True
    ):
        require_counts(**{f"the tile's {axis}": part})
        if part > size or part % unit:
            rule = f"at most {axis} = {size}" if part > size else f"a multiple of {unit}, so that rows are whole words"
            raise refusal(f"the tile's {axis} is {part}, but must be {rule}", "leave the tile to the library")
