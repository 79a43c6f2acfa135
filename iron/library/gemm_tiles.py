"""The ways to tile a matrix product, and what each asks of the device."""

from collections.abc import Iterable, Iterator
from itertools import product as combinations
from math import gcd
from typing import NamedTuple

import iron
from iron import Index
from iron.library.choice import CALL_CYCLES, MEMORY_TILE, Demands, Hardware, Precision
from iron.library.epilogue import Epilogue
from iron.library.sizes import (
    BLOCK,
    WORD,
    Cover,
    DType,
    divided_up,
    itemsize,
    largest_divisor,
    per_word,
    refusal,
    require_counts,
    wide,
)

MOST_REPEATS = 63
"""What a lock can count."""
_MOST_REPEATS_IN_TURN = 6
"""Two buffers that take turns need a descriptor for each time that they are sent."""
_LONGEST_SIDE, _DEEPEST = 160, 512
_ROUNDEST, _MANY_STEPS = 64, 5
_SLACK = 1.05
"""Where the tile is pinned, shorter control code is worth so much time."""
_LONGEST_STAGE, _MOST_STAGES, _MOST_SPILLED_TILES = 48 * 1024, 8, 16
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
    sum_block: tuple[int, int] | None
    """In which the matrix unit stores sums."""
    rows: Index | int | None = None
    """How many of the `m` rows a launch asks for."""

    @property
    def sums_in_result(self) -> bool:
        return self.out_dtype is wide(self.dtype) and self.epilogue.only_adds

    def steps(self, down: Cover) -> Iterable[Index]:
        """A loop on the device over the first row of each step."""
        return iron.range(0, down.size if self.rows is None else self.rows, down.step)


class Tiling(NamedTuple):
    """How a product is cut into tiles, and dealt out to the cores."""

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
    stages: int = 2
    """The buffers of `a` in a memory tile. They keep the cores at work while the results take the host's bandwidth."""
    splits: bool = False
    """Whether one stream brings all rows of cores their `a`, since the device has too few columns for one each."""

    @property
    def fed(self) -> Cover:
        """The rows of the result, over the streams from the host."""
        return Cover(self.down.size, self.down.step) if self.splits else self.down

    @property
    def resting(self) -> int:
        """How many columns of cores sit out a last step that moved back, since they would only repeat results.

        They need a program of their own, which pays only in a long product.
        """
        is_long = self.repeat > 1 and self.across.steps >= _MANY_STEPS
        return self.across.overlap // self.across.tile if is_long else 0

    @property
    def block(self) -> int:
        """The width of what leaves the host at once."""
        return self.run * self.inner.tile

    @property
    def residual_blocks(self) -> int:
        """How many such blocks bring the residual of one step."""
        return divided_up(sum(self.across.widths), self.block)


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
            tiling._replace(splits=True, run=1, stages=2) if splits else tiling
            for strip in ([down.tile] if splits else _strips(down.tile))
            for buffers in ((2, 1) if product.sums_in_result else (1,))
            for inner in _deepest(product, inners, down.tile, across, strip, buffers, hardware)
            for tiling in _in_memory_tiles(product, down, inner, across, strip, buffers, hardware)
        ]
        if found:
            yield _best(product, found, hardware, _SLACK if tile else 1)
        elif tile and inners:
            # The compiler knows the exact budget, and has the words for a refusal.
            yield 1, Tiling(down, inners[0], across, down.tile, 1, 1, 2, 1, 1, splits=splits)


def _best(product: Product, found: list[Tiling], hardware: Hardware, slack: float) -> tuple[float, Tiling]:
    """Of those that are within a factor of the quickest, the one with the shortest control code."""
    asked = [demands(product, each, hardware) for each in found]
    timed = [(each.descriptors, hardware.seconds(each), tiling) for each, tiling in zip(asked, found, strict=True)]
    quickest = min(seconds for _, seconds, _ in timed)
    return min(each for each in timed if each[1] <= slack * quickest)[1:]


def covers(size: int, tiles: list[int], lanes: int) -> list[Cover]:
    """The covers of an axis that are worth trying. Few lanes take few descriptors, which suits a small problem."""
    few = len(tiles) > 1 and size < 2 * lanes * _LONGEST_SIDE
    counts = {lanes, divided_up(lanes, 2), divided_up(lanes, 4)} if few else {lanes}
    found = {}
    for tile in sorted(tiles, reverse=True):
        for most in counts:
            cover = Cover.spread(size, tile, most)
            # Round sizes multiply faster, so the smallest tile of each kind stays.
            found[cover.steps, cover.lanes, gcd(tile, _ROUNDEST)] = cover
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
    if product.k % (2 * BLOCK) and itemsize(product.dtype) > 1:
        depths = range(depths.start, depths.stop, BLOCK)  # The sum is ragged anyway, so it may as well be padded less.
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
    product: Product, inners: list[Cover], height: int, across: Cover, strip: int, buffers: int, hardware: Hardware
) -> list[Cover]:
    """The deepest tiles along the sum that fit a core: one with the fewest steps, and one that pads the sum least."""
    width, last, epilogue = across.tile, across.widths[-1], product.epilogue
    results = buffers * itemsize(product.out_dtype) / epilogue.sums_per_result
    if not product.sums_in_result:
        row = (results + WORD) * width
    else:
        row = max(results * width, results * last + WORD * width if last < width else 0)
    copy = strip * WORD * width if last % BLOCK else 0
    room = hardware.core_memory - _SPARE_BYTES - height * row - copy - 3 * WORD * len(epilogue.vectors) * width
    within = [inner for inner in inners if 2 * (strip + width) * inner.tile * itemsize(product.dtype) <= room]
    fewest = [inner for inner in within if inner.steps == within[-1].steps]
    close = [inner for inner in within if not inner.overlap or 2 * inner.tile > within[-1].tile]
    return list({*fewest[:1], *sorted(close, key=lambda inner: (inner.overlap, -inner.tile))[:1]})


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
    stage = run * tile_bytes * down.tile
    room = MEMORY_TILE - 2 * stage - results
    panel = (inner.steps + min(1, len(product.epilogue.vectors))) * tile_bytes * across.tile
    ways = [(1, 2, 2 * tile_bytes * across.tile)]
    for panels, most in ((1, MOST_REPEATS), (2, _MOST_REPEATS_IN_TURN)) if product.rows is None else ():
        repeat = largest_divisor(down.steps, most)
        if repeat > 1 and panels * panel <= room:
            ways.append((repeat, panels, panels * panel))
    for repeat, panels, used in ways:
        joined = 2 if used + results + 2 * stage <= room else 1
        spare = max(0, room - used - (joined - 1) * results)
        stages = 2 + spare // stage
        if hardware.columns >= 2 * down.lanes and panels == 1:
            # As many again can spill into a neighbouring memory tile, though each then takes its own descriptors.
            stages = max(stages, min(2 * stages, _MOST_SPILLED_TILES // run))
        stages = min(stages, _MOST_STAGES if down.steps > 1 else 2)
        yield Tiling(down, inner, across, strip, run, repeat, panels, joined, buffers, stages)


def demands(product: Product, tiling: Tiling, hardware: Hardware) -> Demands:
    """What a tiling asks of the cores, the streams and the host, from which its time is estimated."""
    down, inner, across, costs = tiling.down, tiling.inner, tiling.across, hardware.costs
    operand, result, vectors = itemsize(product.dtype), itemsize(product.out_dtype), len(product.epilogue.vectors)
    passes, area = product.batch * across.steps, down.tile * across.tile
    tiles, loads = passes * down.steps, passes * down.steps // tiling.repeat

    sums = area * WORD / costs.memory_port
    cycles = sums if product.sums_in_result else 3 * sums + down.tile // tiling.strip * CALL_CYCLES
    for steps, depth in inner.parts:
        sizes = tiling.strip, depth, across.tile
        each = hardware.product_cycles(sizes, product.dtype, product.precision, product.transposed)
        if tiling.strip < down.tile:
            each += CALL_CYCLES / 2  # For finding the strip's sums.
        cycles += steps * (down.tile // tiling.strip) * each
    if product.sums_in_result and tiling.buffers == 2 and 2 * area * WORD > hardware.core_memory // 2:
        cycles *= 1.1  # Sums that overflow two of the four banks conflict with the operands.
    a_tile, b_tile = (side * inner.steps * inner.tile * operand for side in (down.tile, across.tile))
    if product.epilogue.residual:
        a_tile += down.tile * tiling.residual_blocks * tiling.block * operand
    b_tile += min(1, vectors) * inner.tile * across.tile * operand
    cycles = max(cycles, a_tile / costs.stream, b_tile / costs.stream)
    if product.sums_in_result and tiling.buffers == 1:
        cycles += area * result / costs.stream

    b_run = inner.tile * operand if product.transposed else across.step * operand
    b_host = hardware.charged(across.lanes * b_tile, b_run)
    a_host = hardware.charged(down.lanes * a_tile, tiling.block * operand)
    c_host = hardware.charged(down.step * across.step * result, across.step * result)
    host = tiles * (a_host + c_host) + loads * b_host
    # While the results of a step leave, `a` gets only its channels' share of the bandwidth, and what was read ahead.
    leaving = hardware.host_cycles(c_host * (1 + down.lanes / across.lanes))
    read_ahead = (tiling.stages - 1) * tiling.block * down.tile * operand
    arrived = c_host * down.lanes / across.lanes / a_host + read_ahead / a_tile
    if tiles > 1:
        cycles = max(cycles, leaving + cycles * max(0, 1 - arrived))
    # The cores wait for the first panel, and for each one if it has a single buffer.
    loading = max(b_tile, hardware.host_cycles(b_host) * WORD / costs.cycles_per_host_word)
    waits = 0
    if tiling.repeat != 1:
        waits = loads if tiling.panels == 1 else 1

    b_pieces = 1 + vectors + min(1, inner.overlap)
    b_tasks = loads * b_pieces
    if b_pieces == 1:
        b_tasks = len(across.spans) if loads == passes else passes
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
