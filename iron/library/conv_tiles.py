"""The ways to tile a convolution as a matrix product, and what each asks of the device."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from iron.library.choice import CALL_CYCLES, MEMORY_TILE, Demands, Hardware
from iron.library.epilogue import Epilogue
from iron.library.gemm_tiles import BLOCK, MOST_REPEATS, Precision
from iron.library.sizes import WORD, Cover, DType, divisors, itemsize, largest_divisor, per_word, rounded_up
from iron.library.windows import Strips, Windows, strip_choices

_WIDEST, _MOST_PIXELS, _DEEPEST = 128, 512, 512
_SPARE_BYTES = 1024
"""For aligning the buffers."""


class Convolution(NamedTuple):
    windows: Windows
    outputs: int
    out_dtype: DType
    epilogue: Epilogue
    precision: Precision


class ConvTiling(NamedTuple):
    down: Cover
    """The rows of the result, over lanes of cores that share those rows of the image."""
    strips: Strips
    chunk: int
    """Input channels that are multiplied at once."""
    across: Cover
    """The output channels, over lanes of cores that share their weights."""
    repeat: int
    """For how many tiles a memory tile keeps the weights. With 1, they stream through."""

    @property
    def pitch(self) -> int:
        """The rows of the product for each row of a tile: its pixels, padded to the matrix unit."""
        return rounded_up(self.strips.width, BLOCK)

    @property
    def depth(self) -> int:
        """The length of the sum for one row of the kernel."""
        return self.strips.windows.kernel[1] * self.chunk

    @property
    def slots(self) -> int:
        """A core sorts the rows under a tile by their remainder modulo the stride. It keeps so many of each."""
        windows = self.strips.windows
        return -(-windows.rows_under(self.down.tile) // windows.stride)

    @property
    def taps_shape(self) -> tuple[int, int]:
        windows = self.strips.windows
        return min(windows.stride, windows.kernel[0]) * self.slots * self.pitch, rounded_up(self.depth, BLOCK)

    @property
    def sums_shape(self) -> tuple[int, int]:
        return self.down.tile * self.pitch, rounded_up(self.across.tile, BLOCK)

    def top(self, step: int, lane: int) -> int:
        """The first row of a tile. One that would stick out moves back."""
        return min(step * self.down.step + lane * self.down.tile, self.down.size - self.down.tile)


def conv_tilings(conv: Convolution, hardware: Hardware) -> Iterator[tuple[float, ConvTiling]]:
    """Those that seem to fit, with their least times. For each shape of the result's tiles, only the best is given."""
    windows = conv.windows
    chunks = divisors(windows.channels, BLOCK if windows.channels % BLOCK == 0 else per_word(windows.dtype))
    chunks = [chunk for chunk in chunks if chunk * windows.kernel[1] <= _DEEPEST] or chunks[:1]
    chunks = [chunk for chunk in chunks if conv.epilogue.fits(chunk * windows.kernel[1], windows.dtype)]
    strips = strip_choices(windows, BLOCK)
    strips = [each for each in strips if each.width <= _MOST_PIXELS][:4]
    for across, strip in product(_channel_covers(conv.outputs, hardware), strips):
        for down in _row_covers(windows.out_height, _MOST_PIXELS // strip.width, across.lanes, hardware):
            plain = (ConvTiling(down, strip, chunk, across, 1) for chunk in reversed(chunks))
            if tiling := next((each for each in plain if _core_bytes(conv, each) <= hardware.core_memory), None):
                tiling = tiling._replace(repeat=_repeat(conv, tiling))
                yield hardware.seconds(_demands(conv, tiling, hardware)), tiling


def _channel_covers(outputs: int, hardware: Hardware) -> list[Cover]:
    tiles = {min(outputs, tile) for tile in (BLOCK, 16, 32, 48, 64, 96, _WIDEST)}
    counts = {hardware.columns, -(-hardware.columns // 2), -(-hardware.columns // 4), 1}
    return sorted({Cover.spread(outputs, tile, most) for tile in tiles for most in counts})


def _row_covers(height: int, tallest: int, groups: int, hardware: Hardware) -> list[Cover]:
    """Each lane takes a channel from the host, and so does each group of output channels."""
    most = min(hardware.rows * (hardware.columns // groups), 2 * hardware.columns - groups)
    counts = {min(most, lanes) for lanes in (1, 2, 4, 8, 12)}
    found = {}
    for tile, lanes in product(range(min(height, max(1, tallest)), 0, -1), counts):
        cover = Cover.spread(height, tile, lanes)
        # Tiles that move back must leave through the same memory tile as the rows that they overlap.
        last_team = (cover.lanes - 1) % hardware.rows + 1
        if cover.tiles - height // tile < last_team or cover.lanes <= hardware.rows:
            found[cover.steps, cover.lanes] = cover
    covers = list(found.values())
    return [cover for cover in covers if 4 * cover.tile >= min(tallest, -(-height // cover.lanes), 16)]


def _core_bytes(conv: Convolution, tiling: ConvTiling) -> int:
    windows, (pixels, width), (rows, depth) = conv.windows, tiling.sums_shape, tiling.taps_shape
    padded = 0 if (depth, width) == (tiling.depth, tiling.across.tile) else 1
    lines = 2 * tiling.strips.read_width + windows.columns_under(tiling.pitch) + BLOCK
    operands = (rows + (2 + padded) * width) * depth + lines * tiling.chunk
    results = tiling.down.tile * tiling.strips.width * itemsize(conv.out_dtype)
    return operands * itemsize(windows.dtype) + ((pixels + 2) * WORD + results) * width + _SPARE_BYTES


def _panel_bytes(conv: Convolution, tiling: ConvTiling) -> int:
    windows = conv.windows
    objects = windows.channels // tiling.chunk * windows.kernel[0] + min(1, len(conv.epilogue.vectors))
    return objects * tiling.depth * tiling.across.tile * itemsize(windows.dtype)


def _repeat(conv: Convolution, tiling: ConvTiling) -> int:
    if _panel_bytes(conv, tiling) > MEMORY_TILE // 2:
        return 1
    return largest_divisor(tiling.down.steps * tiling.strips.number, MOST_REPEATS)


def _demands(conv: Convolution, tiling: ConvTiling, hardware: Hardware) -> Demands:
    windows, down, across, strips, costs = conv.windows, tiling.down, tiling.across, tiling.strips, hardware.costs
    (pixels, width), depth, chunks = tiling.sums_shape, tiling.taps_shape[1], windows.channels // tiling.chunk
    operand, result, rows = itemsize(windows.dtype), itemsize(conv.out_dtype), windows.rows_under(down.tile)
    tiles, panel = across.steps * strips.number * down.steps, _panel_bytes(conv, tiling)

    sums = pixels * width * WORD / costs.memory_port
    multiplying = pixels * depth * width / hardware.macs(windows.dtype, conv.precision)
    if pixels % (2 * BLOCK) or width % (2 * BLOCK):
        multiplying *= 1.25
    # A row is copied twice, and shuffled into blocks on the way.
    copying = 4 * tiling.pitch * depth * operand / costs.memory_port + 3 * CALL_CYCLES
    cycles = chunks * (rows * copying + windows.kernel[0] * (multiplying + sums / 2 + CALL_CYCLES)) + 4 * sums

    image = rows * strips.read_width * windows.channels * operand
    image_run = (strips.read_width * windows.channels if chunks == 1 else tiling.chunk) * operand
    results = down.tile * strips.width * across.tile * result
    # Lanes that move the channels beside each other's make one run of them.
    whole = across.lanes == 1 and across.steps == 1
    host = tiles * down.lanes * hardware.charged(image, image_run)
    host += tiles // tiling.repeat * hardware.charged(across.lanes * panel, panel if whole else across.step * operand)
    host += tiles * hardware.charged(down.lanes * across.lanes * results, results if whole else across.step * result)

    sweeps = across.steps * strips.number
    edges = min(down.steps - 1, 2) if windows.padding or down.overlap else 0
    image_tasks = down.lanes * (1 if strips.number == 1 else sweeps) + edges * sweeps
    vectors = len(conv.epilogue.vectors)
    weight_tasks = tiles // tiling.repeat * (1 + vectors) if vectors else across.steps
    teams = -(-down.lanes // hardware.rows)
    result_tasks = sweeps * (teams + down.tiles - down.size // down.tile)
    leaving = min(down.lanes, hardware.rows) * results
    return Demands(
        core_cycles=tiles * max(cycles, panel / costs.stream),
        stream_bytes=max(tiles * image, tiles // tiling.repeat * panel, tiles * leaving),
        host_bytes=host,
        descriptors=image_tasks + across.lanes * (weight_tasks + result_tasks),
        early_descriptors=down.lanes + across.lanes,
        lead_bytes=2 * leaving + (panel if tiling.repeat > 1 else 0),
    )
