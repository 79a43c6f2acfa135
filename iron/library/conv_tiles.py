"""The ways to tile a convolution as matrix products, and what each asks of the device."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from iron.library.choice import CALL_CYCLES, MEMORY_TILE, Demands, Hardware, Precision
from iron.library.epilogue import Epilogue
from iron.library.gemm_tiles import MOST_REPEATS
from iron.library.sizes import BLOCK, WORD, Cover, DType, divided_up, divisors, itemsize, largest_divisor, rounded_up
from iron.library.windows import Strips, Windows

LONGEST_UNROLLED = 64
"""The most elements under one row of the kernel for which a core may lay out every window."""
SHALLOW, DEEP = 32, 128
"""A product of fewer channels is slow, and one of more takes too much memory."""
STAGED_ROWS = 4
"""Of the image, in a memory tile."""
_WIDEST, _MOST_PIXELS, _LONGEST_ROW = 128, 512, 512
_WEIGHT_BYTES = 4096
"""In an object."""
_ALIGNMENT = 32
"""Bytes."""
_MOST_ROW_BUFFERS = 8
_MEMORY_TILE_CHANNELS = 6
_SPARE_BYTES = 2048
"""For aligning the buffers, and for the activation's intermediate values."""


class Convolution(NamedTuple):
    """What is to be computed, whatever the tiling."""

    windows: Windows
    outputs: int
    out_dtype: DType
    epilogue: Epilogue
    precision: Precision

    def weight_objects(self, tile: "CoreTile") -> int:
        """For one tile, with the one that brings the bias and the scales."""
        return self.windows.channels // tile.chunk * tile.products + min(1, len(self.epilogue.vectors))


class CoreTile(NamedTuple):
    """What a core computes at once, and how it stores the pixels under that.

    The stored pixels are the rows of a matrix, `pitch` for each row of the image. They are sorted by their position
    modulo the strides, so the pixels that one tap of the kernel multiplies are consecutive rows. An image of few
    channels is `unrolled` instead: a row of the matrix has a window's `span` from every row of the image.
    """

    strips: Strips
    rows: int
    outputs: int
    chunk: int
    """The input channels that it holds at once."""
    unrolled: bool
    moves_sums: bool
    """Whether a tap moves the sums sideways, and not the pixels, so that every load of a product is aligned."""

    @property
    def windows(self) -> Windows:
        return self.strips.windows

    @property
    def depth(self) -> int:
        """The rows of weights in an object."""
        if self.unrolled:
            return self.windows.kernel[1] * self.chunk
        most = max(64, _WEIGHT_BYTES // (self.outputs * itemsize(self.windows.dtype)))
        depth = largest_divisor(self.chunk, most, BLOCK)
        return self.chunk if depth < 2 * SHALLOW and self.chunk <= DEEP else depth

    @property
    def products(self) -> int:
        """How many objects of weights there are for a chunk."""
        kh, kw = self.windows.kernel
        return kh * kw * self.chunk // self.depth

    @property
    def phases(self) -> tuple[int, int]:
        """How many remainders of rows, and of columns, it keeps."""
        (kh, kw), (down, across) = self.windows.kernel, self.windows.strides
        return min(kh, down), 1 if self.unrolled or kw == 1 else across

    @property
    def pitch(self) -> int:
        """The zeros at the end of one row are also the padding before the next."""
        if self.unrolled:
            return rounded_up(self.strips.width, BLOCK * self.period)
        stride = self.windows.strides[1]
        columns = divided_up(self.strips.read_width, stride) + divided_up(self.windows.padding, stride)
        return rounded_up(max(columns, self.strips.width), BLOCK)

    @property
    def span(self) -> int:
        """Where it is unrolled: the elements of a window in one row of the image, padded to the matrix unit."""
        return rounded_up(self.depth, BLOCK)

    @property
    def period(self) -> int:
        """Where it is unrolled: after how many blocks of windows one starts at the same place in a vector."""
        step = BLOCK * self.windows.strides[1] * self.chunk * itemsize(self.windows.dtype)
        return _ALIGNMENT // gcd(_ALIGNMENT, step)

    @property
    def lines_shape(self) -> tuple[int, int, int]:
        """Where it is unrolled: the padded rows of the image that it lays out."""
        pixels = self.windows.columns_under(self.pitch) + divided_up(BLOCK, self.chunk)
        return (
            self.windows.rows_under(self.rows),
            rounded_up(pixels, _ALIGNMENT // gcd(_ALIGNMENT, self.chunk)),
            self.chunk,
        )

    @property
    def slots(self) -> int:
        """The rows of the image in each phase."""
        return divided_up(self.windows.rows_under(self.rows), self.windows.strides[0])

    @property
    def margin(self) -> int:
        """The rows of zeros at each end of the matrix."""
        return 0 if self.moves_sums or self.windows.kernel[1] == 1 else rounded_up(2 * self.windows.kernel[1], BLOCK)

    @property
    def sum_margins(self) -> tuple[int, int]:
        """The spare rows of sums before and after those of the tile, for a tap to move into."""
        if not self.moves_sums:
            return 0, 0
        kw, padding = self.windows.kernel[1], self.windows.padding
        before = rounded_up(kw - 1 + padding, BLOCK // 2)
        return before, rounded_up(before + padding, BLOCK) - before

    @property
    def multiplied(self) -> int:
        """The rows of the matrix in a product. The zeros that end the last row of the image add nothing."""
        if not self.moves_sums:
            return self.rows * self.pitch
        columns = divided_up(self.strips.read_width, self.windows.strides[1])
        return (self.rows - 1) * self.pitch + rounded_up(columns, BLOCK)

    @property
    def stored_shape(self) -> tuple[int, int]:
        """Each `depth` channels of the chunk are a further stretch of rows."""
        if self.unrolled:
            return self.pitch, self.windows.rows_under(self.rows) * self.span
        pixels = self.chunk // self.depth * self.phases[0] * self.phases[1] * self.slots * self.pitch
        return pixels + 2 * self.margin, self.depth

    @property
    def row_bytes(self) -> int:
        """Of an object that brings a row of the image."""
        pixels = self.strips.read_width if self.unrolled else self.phases[1] * self.pitch
        return pixels * self.chunk * itemsize(self.windows.dtype)


class ConvTiling(NamedTuple):
    """Teams of cores take bands of rows. In a team, lanes divide the rows of each step, and groups the channels."""

    tile: CoreTile
    lanes: int
    steps: int
    across: Cover
    """The output channels, over the groups."""
    joins_lanes: bool
    """Whether a team's results leave on one stream, and not on one for each lane."""
    repeat: int = 1
    """For how many tiles a memory tile keeps the weights. With 1, they stream through."""
    row_buffers: int = 2

    @property
    def loads(self) -> int:
        """How often the host sends the weights of a step along the channels."""
        return 1 if self.tile.unrolled else self.tile.strips.number * self.steps // self.repeat

    @property
    def bands(self) -> list[tuple[int, Cover]]:
        """For each team, its first row and its rows over its lanes."""
        height, band = self.tile.windows.out_height, self.steps * self.lanes * self.tile.rows
        tops = range(0, height, band)
        return [(top, Cover.spread(min(band, height - top), self.tile.rows, self.lanes)) for top in tops]


def conv_tilings(conv: Convolution, hardware: Hardware) -> Iterator[tuple[float, ConvTiling]]:
    """Those that seem to fit, with their least times."""
    windows, cores = conv.windows, hardware.columns * hardware.rows
    tallest: dict[CoreTile, tuple[int, int]] = {}
    seen: set[ConvTiling] = set()
    unrolled = windows.channels % BLOCK != 0
    moves_sums = not unrolled and _can_move_sums(conv, hardware)
    for across, strips in product(_channel_covers(conv, hardware), _strips(windows, unrolled)):
        chunks = _chunks(conv, across, unrolled)
        tiles = [CoreTile(strips, 1, across.tile, chunk, unrolled, moves_sums) for chunk in chunks]
        tallest |= {tile: _tallest(conv, tile, hardware) for tile in tiles if tile not in tallest}
        plain, reading_ahead = zip(*(tallest[tile] for tile in tiles), strict=True) if tiles else ((), ())
        for tile in dict.fromkeys([*_worth_trying(tiles, plain), *_worth_trying(tiles, reading_ahead)]):
            for teams, lanes in _teams(cores // across.lanes, 2 * hardware.columns - across.lanes):
                steps = divided_up(windows.out_height, teams * lanes * tile.rows)
                rows = divided_up(windows.out_height, teams * lanes * steps)
                tiling = ConvTiling(tile._replace(rows=rows), lanes, steps, across, joins_lanes=True)
                if tiling in seen:
                    continue
                seen.add(tiling)
                if fitted := _in_memory_tiles(conv, tiling, hardware):
                    yield hardware.seconds(_demands(conv, fitted, hardware)), fitted


def _can_move_sums(conv: Convolution, hardware: Hardware) -> bool:
    """Whether there are taps side by side, and each row of a block of sums is one load."""
    block = hardware.sum_block(conv.windows.dtype, conv.precision)
    return conv.windows.kernel[1] > 1 and block is not None and block[1] * WORD == hardware.costs.memory_port


def _channel_covers(conv: Convolution, hardware: Hardware) -> list[Cover]:
    outputs = conv.outputs
    tiles = [tile for tile in (BLOCK, 16, 32, 48, 64, _WIDEST) if tile <= outputs]
    counts = {hardware.columns, divided_up(hardware.columns, 2), divided_up(hardware.columns, 4), 1}
    covers = {Cover.spread(outputs, tile, most) for tile in tiles for most in counts}
    fewest = min(cover.steps for cover in covers)
    return sorted(cover for cover in covers if conv.epilogue.residual or cover.steps <= 4 * fewest)


def _strips(windows: Windows, unrolled: bool) -> list[Strips]:
    """Whole rows, and the widest strips for some pitches."""
    stride, size = windows.strides[1], windows.out_width
    halo = 0 if unrolled else divided_up(windows.kernel[1] - stride, stride) + divided_up(windows.padding, stride)
    counts = {1, *(divided_up(size, pitch - halo) for pitch in (16, 32, 48, 64, 128, 256) if pitch > halo)}
    strips = [Strips(windows, divided_up(size, count)) for count in sorted(counts)]
    return [each for each in strips if each.read_width <= _LONGEST_ROW]


def _chunks(conv: Convolution, across: Cover, unrolled: bool) -> list[int]:
    """The largest first."""
    channels = conv.windows.channels
    chunks = [channels] if unrolled else divisors(channels, BLOCK)[::-1]
    if conv.epilogue.residual:
        # It comes in objects like those of the image, and each core's part must lie in one.
        return [chunk for chunk in chunks if sum(across.widths) % chunk == chunk % across.tile == 0]
    return chunks


def _tallest(conv: Convolution, tile: CoreTile, hardware: Hardware) -> tuple[int, int]:
    """The most rows that fit a core, and the most for which the next chunk can arrive meanwhile. Either may be 0."""
    rows = reading_ahead = 0
    while rows < min(conv.windows.out_height, _MOST_PIXELS // tile.pitch, 32):
        spare = hardware.core_memory - _core_bytes(conv, tile._replace(rows=rows + 1))
        if spare < 0:
            break
        rows += 1
        if conv.windows.rows_under(rows) <= min(2 + spare // tile.row_bytes, _MOST_ROW_BUFFERS):
            reading_ahead = rows
    return rows, reading_ahead


def _worth_trying(tiles: list[CoreTile], heights: Sequence[int]) -> list[CoreTile]:
    """The two largest chunks that fit, at their full heights. The second must allow more rows."""
    found: list[CoreTile] = []
    for tile, rows in zip(tiles, heights, strict=True):
        if rows > (found[-1].rows if found else 0):
            found.append(tile._replace(rows=rows))
    return found[:2]


def _teams(lanes: int, streams: int) -> set[tuple[int, int]]:
    """(teams, lanes in each), for at most so many lanes in all and so many streams of the image."""
    counts = [teams for teams in (1, 2, 4, 8) if teams <= min(lanes, streams)]
    return {(teams, min(8, max(1, lanes // (teams * share)))) for teams in counts for share in (1, 2, 4)}


def _core_bytes(conv: Convolution, tile: CoreTile) -> int:
    operands = prod(tile.stored_shape) + 2 * tile.depth * tile.outputs
    sums = tile.rows * tile.pitch + sum(tile.sum_margins)
    if tile.unrolled:
        operands += prod(tile.lines_shape) + tile.products * tile.span * tile.outputs
        sums = rounded_up(tile.strips.width, BLOCK)
    results = tile.rows * tile.strips.width * itemsize(conv.out_dtype)
    each_output = (sums + 3 * len(conv.epilogue.vectors)) * WORD + results
    return operands * itemsize(conv.windows.dtype) + 2 * tile.row_bytes + each_output * tile.outputs + _SPARE_BYTES


def _panel_bytes(conv: Convolution, tile: CoreTile) -> int:
    return conv.weight_objects(tile) * tile.depth * tile.outputs * itemsize(conv.windows.dtype)


def _in_memory_tiles(conv: Convolution, tiling: ConvTiling, hardware: Hardware) -> ConvTiling | None:
    """The tiling with its buffers and joins, if the memory tiles have the channels for it."""
    tile, groups, bands = tiling.tile, tiling.across.lanes, [cover for _, cover in tiling.bands]
    lanes, most = sum(cover.lanes for cover in bands), _MEMORY_TILE_CHANNELS * hardware.columns
    padded = tile.phases[1] > 1 and tile.strips.read_width % tile.phases[1]
    channels = groups + (0 if tile.unrolled else len(bands) * (2 if padded else 1)) + lanes * groups
    channels += 2 * lanes if groups >= _MEMORY_TILE_CHANNELS else 0
    if groups > 1 and tiling.lanes > 1 and channels + lanes > most - hardware.columns // 2:
        if lanes > 2 * hardware.columns or any(cover.steps > 1 and cover.overlap for cover in bands):
            return None
        tiling = tiling._replace(joins_lanes=False)
    if channels > most:
        return None
    tiles = tiling.steps * tile.strips.number
    keeps = not tile.unrolled and _panel_bytes(conv, tile) <= MEMORY_TILE // 2
    spare = (hardware.core_memory - _core_bytes(conv, tile)) // tile.row_bytes
    row_buffers = min(2 + spare, _MOST_ROW_BUFFERS) if tiles > 1 or tile.chunk < conv.windows.channels else 2
    return tiling._replace(repeat=largest_divisor(tiles, MOST_REPEATS) if keeps else 1, row_buffers=row_buffers)


def _demands(conv: Convolution, tiling: ConvTiling, hardware: Hardware) -> Demands:
    windows, tile, across, costs = conv.windows, tiling.tile, tiling.across, hardware.costs
    bands, strips, chunks = [cover for _, cover in tiling.bands], tile.strips, windows.channels // tile.chunk
    operand, result, panel = itemsize(windows.dtype), itemsize(conv.out_dtype), _panel_bytes(conv, tile)
    sweeps = across.steps * strips.number
    tiles, pixels, rows = sweeps * tiling.steps, tile.rows * tile.pitch, sum(bands[0].widths)

    image_rows = min(windows.rows_under(rows), windows.height) * chunks
    if conv.epilogue.residual:
        image_rows += rows * across.step // tile.chunk
    late_rows = max(0, image_rows - chunks * tiling.row_buffers)
    whole_rows = tile.chunk == windows.channels
    image_row = strips.read_width * tile.chunk * operand
    host_row = len(bands) * hardware.charged(image_row, image_row if whole_rows else tile.chunk * operand)
    # All teams ask for their rows at once, so they share host memory for those that no memory tile holds yet.
    unstaged = max(0, late_rows - chunks * STAGED_ROWS)
    waiting = max(
        late_rows * tile.row_bytes / WORD * costs.cycles_per_host_word, hardware.host_cycles(unstaged * host_row)
    )
    host_panels = hardware.charged(
        across.lanes * panel, panel if across.tile == conv.outputs else across.step * operand
    )
    if tile.unrolled:
        laying_out = waiting + image_rows * CALL_CYCLES + prod(tile.stored_shape) * operand * 0.6
        sizes = rounded_up(strips.width, BLOCK), tile.products * tile.span, tile.outputs
        multiplying = tile.rows * hardware.product_cycles(sizes, windows.dtype, conv.precision)
    else:
        copying = tile.row_bytes / costs.memory_port + 2 * CALL_CYCLES
        laying_out = max(waiting, chunks * windows.rows_under(tile.rows) * copying)
        each = hardware.product_cycles((tile.multiplied, tile.depth, tile.outputs), windows.dtype, conv.precision)
        if windows.kernel[1] > 1 and not tile.moves_sums:
            each *= 1.5  # The loads cannot keep up with windows that start anywhere.
        if windows.kernel[1] > 1 and operand == 1 and tile.depth < 2 * SHALLOW:
            each *= 1.5  # Too few multiplies hide the loads and stores of the sums.
        multiplying = max(chunks * tile.products * each, panel / costs.stream)
        if tiling.repeat == 1:
            multiplying = max(multiplying, hardware.host_cycles(host_panels + (image_rows - unstaged) * host_row))
    finishing = pixels * tile.outputs / 3 + tile.rows * CALL_CYCLES
    loads = across.steps * tiling.loads

    host = tiles * image_rows * host_row + loads * host_panels
    row = strips.width * sum(across.widths) * result
    host += sweeps * windows.out_height * hardware.charged(row, row if across.steps == 1 else across.step * result)

    streams = len(bands) if tiling.joins_lanes else sum(cover.lanes for cover in bands)
    leaving = row * (rows if tiling.joins_lanes else tile.rows)
    vectors = len(conv.epilogue.vectors)
    weight_tasks = loads * (1 + vectors) if vectors else across.steps
    image_tasks = len(bands) * tiling.steps if conv.epilogue.residual or chunks > 1 else len(bands)
    image_tasks += 2 if tiling.steps > 1 else 0
    return Demands(
        core_cycles=tiles * (laying_out + multiplying + finishing),
        stream_bytes=max(tiles * image_rows * image_row, loads * panel, tiles * leaving),
        host_bytes=host,
        descriptors=across.lanes * weight_tasks + (image_tasks + streams) * (strips.number if sweeps > 1 else 1),
        early_descriptors=across.lanes + len(bands),
        lead_bytes=2 * leaving + (panel if tiling.repeat > 1 else 0),
    )
