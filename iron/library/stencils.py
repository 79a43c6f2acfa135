"""Operators that treat each channel of an image by itself: depthwise convolution and pooling.

They do little arithmetic, so each stream from the host feeds one core. A core takes a band of rows, and keeps those
under the current row of results in a ring.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from itertools import product
from typing import NamedTuple, cast

import iron
from iron import ObjectFifo, Tensor, Tile, runtime_sequence
from iron.library.choice import CALL_CYCLES, Demands, Hardware
from iron.library.epilogue import Epilogue
from iron.library.replicas import Fifo, Replicas
from iron.library.sizes import WORD, DType, deal, divided_up, divisors, itemsize, per_word, rounded_up
from iron.library.windows import Strips, Windows, strip_choices

_LANES = 32
_MOST_TAPS = 9
"""In one statement."""
_SPARE_BYTES = 2048


class Stencil(NamedTuple):
    """An operation on windows in which each channel keeps to itself, whatever the tiling."""

    windows: Windows
    out_dtype: DType
    sum_dtype: DType
    empty: float
    """What a sum starts as, and what the image is padded with."""
    add: Callable[[Tile, Tile], Tile]
    """Takes one more term into a sum."""
    weighted: bool
    epilogue: Epilogue


class StencilTiling(NamedTuple):
    """How an image is cut into strips and chunks of channels, and dealt out to the cores."""

    lanes: int
    strips: Strips
    chunk: int

    @property
    def stored(self) -> int:
        """The room for a pixel in a core, so that every tap is aligned. Memory tiles add it and take it away."""
        return rounded_up(self.chunk, _LANES) if self.chunk > _LANES else 1 << (self.chunk - 1).bit_length()


def stencil_tilings(stencil: Stencil, hardware: Hardware) -> Iterator[tuple[float, StencilTiling]]:
    """Those that seem to fit, with their least times."""
    windows, most = stencil.windows, 2 * hardware.columns - (1 if stencil.weighted else 0)
    (kh, kw), operand, result = windows.kernel, itemsize(windows.dtype), itemsize(stencil.out_dtype)
    unit = per_word(windows.dtype, stencil.out_dtype, *stencil.epilogue.vectors.values())
    for chunk, strips in product(divisors(windows.channels, unit), strip_choices(windows, 8)):
        stored = StencilTiling(1, strips, chunk).stored
        kept = (kh * windows.columns_under(strips.width) + 3 * kh * kw) * operand + (strips.width + 6) * WORD
        needed = stored * (kept + 2 * (strips.read_width * operand + strips.width * result))
        if needed + _SPARE_BYTES > hardware.core_memory:
            continue
        sweeps, whole = windows.channels // chunk * strips.number, chunk == windows.channels
        row_in, row_out = strips.read_width * chunk * operand, strips.width * chunk * result
        # Strips of whole pixels fold into one descriptor, but for those at the edges.
        tasks = min(strips.number, 3) + min(strips.number, 2) if whole else 2 * strips.number
        for lanes in {min(windows.out_height, divided_up(most, share)) for share in (1, 2, 4, most)}:
            height = divided_up(windows.out_height, lanes)
            rows = windows.rows_under(height)
            vectors, copying = strips.width * stored / _LANES, 2
            cycles = height * (
                kh * (kw * vectors * (2 if stencil.weighted else 1) + CALL_CYCLES) + vectors * (2 + copying)
            )
            cycles += rows * (CALL_CYCLES + strips.read_width * stored / _LANES * copying)
            host = rows * hardware.charged(row_in, row_in if whole else chunk * operand)
            host += height * hardware.charged(row_out, row_out if whole else chunk * result)
            stream = max(rows * row_in, height * row_out)
            demands = Demands(sweeps * cycles, sweeps * stream, sweeps * lanes * host, lanes * tasks, lanes)
            yield hardware.seconds(demands), StencilTiling(lanes, strips, chunk)


def stencil_on_array(x: Tensor, y: Tensor, others: Mapping[str, Tensor], stencil: Stencil, plan: StencilTiling) -> None:
    """`others` are the kernel `w`, if there is one, and the inputs of the epilogue."""
    windows, strips, chunk = stencil.windows, plan.strips, plan.chunk
    (kh, kw), cores, bands = windows.kernel, Replicas("stencil"), []
    # An object is at least as long as the vectors, which come first.
    length = max(kh * kw, 2 * WORD // itemsize(x.dtype))
    shared = [ObjectFifo("w", (length, chunk), x.dtype, 1)] if stencil.weighted else []
    for lane, (band,) in enumerate(deal(windows.out_height, 1, plan.lanes)):
        height = band.stop - band.start
        real = windows.real_rows(band.start, height)
        above = real.start - (band.start * windows.strides[0] - windows.padding)
        feed: Fifo = ObjectFifo(f"x{lane}", (strips.read_width, chunk), x.dtype)
        out: Fifo = ObjectFifo(f"y{lane}", (strips.width, plan.stored), y.dtype)
        rows, results = feed, out
        if plan.stored > chunk:
            rows = feed.forward(pad=((0, 0), (0, plan.stored - chunk)))
            results = out.forward(view=lambda pixels: pixels[:, :chunk])
        inside = range(above, above + real.stop - real.start)
        program = partial(_slide, stencil=stencil, plan=plan, height=height, inside=inside)
        cores.add((height, inside), program, [rows, out, *shared])
        bands.append((feed, results, real, band))
    with runtime_sequence():
        for first in iron.range(0, windows.channels, chunk):
            own = slice(first, first + chunk)
            for fifo in shared:
                kernel = others["w"][..., own]
                stencil.epilogue.send(fifo, others, own, length * chunk * itemsize(x.dtype))
                fifo.fill(kernel)
                if length > kh * kw:
                    fifo.fill(kernel[0, 0].broadcast_to((length - kh * kw, chunk)))
            for strip, (rows, out, real, band) in product(range(strips.number), bands):
                rows.fill(x[real, strips.read(strip), own])
                out.drain(y[band, strips.written(strip), own])


def _slide(
    rows: Fifo, out: Fifo, *shared: Fifo, stencil: Stencil, plan: StencilTiling, height: int, inside: range
) -> None:
    """The program of a core. Of the rows of the padded image under its band, those `inside` are sent to it."""
    windows, strips, chunk = stencil.windows, plan.strips, plan.chunk
    (kh, kw), (down, across) = windows.kernel, windows.strides
    lines = iron.local((kh, windows.columns_under(strips.width), plan.stored), windows.dtype)
    total = iron.local((strips.width, plan.stored), stencil.sum_dtype)
    kernel = iron.local((kh, kw, plan.stored), windows.dtype) if shared else None

    def term(top: iron.Index, dy: iron.Index | int, dx: int) -> Tile:
        pixels = lines[(top + dy) % kh, dx : dx + (strips.width - 1) * across + 1 : across].astype(total.dtype)
        return pixels if kernel is None else pixels * kernel[dy, dx].astype(total.dtype)

    def one_row(top: iron.Index, channels: dict[str, Tile]) -> None:
        if kh * kw <= _MOST_TAPS:
            total[:] = reduce(stencil.add, (term(top, dy, dx) for dy in range(kh) for dx in range(kw)))
        else:
            total[:] = stencil.empty
            for dy in iron.range(kh):
                total[:] = reduce(stencil.add, (term(top, dy, dx) for dx in range(kw)), cast(Tile, total))
        with out.produce() as z:
            z[:] = stencil.epilogue.apply(total, channels)

    for _ in iron.range(windows.channels // chunk):
        channels: dict[str, Tile] = {}
        for name, vector in stencil.epilogue.receive(shared[0], chunk).items() if shared else ():
            channels[name] = iron.local((plan.stored,), vector.dtype)
            channels[name][:chunk] = vector
        if kernel is not None:
            with shared[0].consume() as w:
                kernel[..., :chunk] = w[: kh * kw].reshape(kh, kw, chunk)
        for strip in iron.range(strips.number):
            for r in iron.range(windows.rows_under(height)):
                with iron.when((r >= inside.start) & (r < inside.stop)), rows.consume() as row:
                    strips.place(lines[r % kh], row, strip, stencil.empty)
                with iron.when((r < inside.start) | (r >= inside.stop)):
                    lines[r % kh] = stencil.empty
                with iron.when((r >= kh - 1) & ((r - kh + 1) % down == 0)):
                    one_row(r + 1, channels)
