"""The program of a core in a convolution. `CoreTile` says how it stores the image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple, cast

from numpy.lib.stride_tricks import sliding_window_view

import iron
from iron import Index, Tile
from iron.library.conv_tiles import Convolution, ConvTiling
from iron.library.replicas import Fifo, skip
from iron.library.sizes import BLOCK, Cover, rounded_up, wide

_MOST_STATEMENTS = 12


class CoreVariant(NamedTuple):
    """All in which the cores' programs differ."""

    down: Cover
    """The rows of its team."""
    lane: int
    above: int
    below: int
    """The rows of padding that its team reaches."""
    width: int
    group: int
    """It matters only for a residual."""

    @staticmethod
    def of(conv: Convolution, top: int, down: Cover, lane: int, group: int, width: int) -> "CoreVariant":
        windows = conv.windows
        first, real = top * windows.strides[0] - windows.padding, windows.real_rows(top, down.size)
        below = first + windows.rows_under(down.size) - real.stop
        return CoreVariant(down, lane, real.start - first, below, width, group if conv.epilogue.residual else 0)


def convolve_tiles(
    rows: Fifo, weights: Fifo, out: Fifo, conv: Convolution, plan: ConvTiling, role: CoreVariant
) -> None:
    """All of a core's tiles in one launch."""
    program = _Unrolled if plan.tile.unrolled else _Shifted
    convolver = program(rows, weights, conv, plan, role)
    for _ in iron.range(plan.across.steps):
        convolver.some_channels(out)


class _Convolver(ABC):
    """`top` is the first row of the result in a step of the team, counted from that of its band."""

    def __init__(self, rows: Fifo, weights: Fifo, conv: Convolution, plan: ConvTiling, role: CoreVariant) -> None:
        self.rows, self.weights, self.conv, self.plan, self.role = rows, weights, conv, plan, role
        self.tile, self.team_rows = plan.tile, sum(role.down.widths)

    @abstractmethod
    def some_channels(self, out: Fifo) -> None:
        """One step along the output channels."""

    def each_tile(self, strip: Index, work: Callable[[Index, Index], None]) -> None:
        """Call `work(top, strip)` for each step down a strip."""
        down = self.role.down
        for start in iron.range(0, down.size, down.step):
            work(iron.minimum(start, down.size - self.team_rows), strip)

    def take_rows(self, top: Index, store: Callable[[Index, Tile | None], None]) -> None:
        """Let the team's rows pass, and `store` each row under the core's own tile. Padding comes as None."""
        tile, role, windows = self.tile, self.role, self.conv.windows
        (stride, _), (kh, _) = windows.strides, windows.kernel
        own, count = role.lane * tile.rows * stride, windows.rows_under(tile.rows)
        end = windows.rows_under(role.down.size) - role.below
        for r in iron.range(-own, windows.rows_under(self.team_rows) - own):
            y = top * stride + own + r
            is_real, is_own = (y >= role.above) & (y < end), (r >= 0) & (r < count) & (r % stride < kh)
            with iron.when(is_real), self.rows.consume() as row, iron.when(is_own):
                store(r, row)
            if role.above or role.below:
                with iron.when(~is_real & is_own):
                    store(r, None)


class _Shifted(_Convolver):
    """Pixels are stored as they are, and each tap of the kernel is a product that starts at another row."""

    def __init__(self, rows: Fifo, weights: Fifo, conv: Convolution, plan: ConvTiling, role: CoreVariant) -> None:
        super().__init__(rows, weights, conv, plan, role)
        tile, (height, depth), plane = plan.tile, plan.tile.stored_shape, rows.shape[-1]
        self.matrix = iron.local((height, depth), conv.windows.dtype, layout=iron.tiled(height, plane))
        pixels = self.matrix[tile.margin : height - tile.margin]
        self.slots = pixels.reshape(tile.chunk // depth, *tile.phases, tile.slots, tile.pitch, depth // plane, plane)

    def some_channels(self, out: Fifo) -> None:
        for strip in iron.range(self.tile.strips.number):
            # The last team may have fewer steps than those with which it shares the weights.
            skip(self.weights, (self.plan.steps - self.role.down.steps) * self.conv.weight_objects(self.tile))
            self.each_tile(strip, partial(self._one_tile, out))

    def _one_tile(self, out: Fifo, top: Index, strip: Index) -> None:
        tile, windows = self.tile, self.conv.windows
        (before, after), pixels = tile.sum_margins, tile.rows * tile.pitch
        height = before + pixels + after
        layout = iron.tiled(height, BLOCK) if tile.moves_sums else None
        sums = iron.local((height, tile.outputs), wide(windows.dtype), layout=layout)
        for _ in iron.range(windows.channels // tile.chunk):
            self.take_rows(top, self._store)
            self._add_products(sums, strip)
        vectors = self.conv.epilogue.receive(self.weights, tile.outputs)
        image = sums[before : before + pixels].reshape(tile.rows, tile.pitch, -1)
        with out.produce() as z:
            self._finish(z, image[:, : tile.strips.width], vectors, strip)

    def _store(self, r: Index, row: Tile | None) -> None:
        stride = self.conv.windows.strides[0]
        slot = self.slots[:, r % stride, :, r // stride if self.tile.slots > 1 else 0]
        slot[:] = 0 if row is None else row.reshape(len(slot), -1, *row.shape[1:]).transpose(0, 2, 3, 1, 4)

    def _add_products(self, sums: Tile, strip: Index) -> None:
        tile = self.tile
        (kh, kw), (down, across), shift = tile.windows.kernel, tile.windows.strides, tile.strips.shift(strip)
        for dy in iron.range(kh):
            for dx in iron.range(kw):
                column = dx + shift if kw > 1 else 0
                for part in iron.range(len(self.slots)):
                    phase = (part * tile.phases[0] + dy % down) * tile.phases[1] + column % across
                    first = tile.margin + (phase * tile.slots + dy // down) * tile.pitch
                    self._add_product(sums, first, column // across)

    def _add_product(self, sums: Tile, first: Index, sideways: Index | int) -> None:
        """Row `first + sideways + i` of the matrix, times the next weights, is added to the sums of pixel `i`."""
        tile = self.tile
        if tile.moves_sums:
            start = tile.sum_margins[0] - sideways
            sums = sums[start : start + tile.multiplied]
        else:
            first += sideways
        with self.weights.consume() as w:
            pixels = self.matrix[first : first + tile.multiplied]
            sums[:] = iron.matmul(pixels, w, acc=sums, precision=self.conv.precision)

    def _finish(self, z: Tile, sums: Tile, vectors: Mapping[str, Tile], strip: Index) -> None:
        """A residual comes as the image does, chunk by chunk and row by row."""
        tile, role, epilogue = self.tile, self.role, self.conv.epilogue
        if not epilogue.residual:
            for r in iron.range(len(z)):
                z[r] = epilogue.apply_to_last(role.width, sums[r], vectors)
            return
        chunk, first = divmod(role.group * tile.outputs, tile.chunk)
        before, start = chunk * self.team_rows + role.lane * tile.rows, tile.strips.shift(strip) + tile.windows.padding
        skip(self.rows, before)
        for r in iron.range(len(z)):
            with self.rows.consume() as row:
                plane = row.shape[-1]
                planes = row[first // plane : (first + tile.outputs) // plane, 0, start : start + tile.strips.width]
                residual = planes.transpose(1, 0, 2).reshape(sums.shape[1:])
                z[r] = epilogue.apply_to_last(role.width, sums[r], vectors, residual)
        skip(self.rows, self.plan.across.step // tile.chunk * self.team_rows - before - len(z))


class _Unrolled(_Convolver):
    """The matrix has a row for each window of a row of results, so that this row is one product."""

    def __init__(self, rows: Fifo, weights: Fifo, conv: Convolution, plan: ConvTiling, role: CoreVariant) -> None:
        super().__init__(rows, weights, conv, plan, role)
        tile, dtype = plan.tile, conv.windows.dtype
        self.matrix = iron.local(tile.stored_shape, dtype)
        self.sums = iron.local((rounded_up(tile.strips.width, BLOCK), tile.outputs), wide(dtype))

    def some_channels(self, out: Fifo) -> None:
        tile = self.tile
        kernel = iron.local((tile.products * tile.span, tile.outputs), tile.windows.dtype)
        # The rows in between stay zeros, since a span runs on past its window.
        for first in iron.range(0, len(kernel), tile.span):
            with self.weights.consume() as w:
                kernel[first : first + tile.depth] = w
        vectors = self.conv.epilogue.receive(self.weights, tile.outputs)
        for strip in iron.range(tile.strips.number):
            self.each_tile(strip, partial(self._one_tile, out, kernel, vectors))

    def _one_tile(self, out: Fifo, kernel: Tile, vectors: Mapping[str, Tile], top: Index, strip: Index) -> None:
        tile, windows = self.tile, self.conv.windows
        lines = iron.local(tile.lines_shape, windows.dtype)

        def store(r: Index, row: Tile | None) -> None:
            if row is not None:
                tile.strips.place(lines[r], row, strip, None)

        self.take_rows(top, store)
        self._lay_out(lines)
        matrix, sums = self.matrix[: len(self.sums)], self.sums
        with out.produce() as z:
            for r in iron.range(len(z)):
                first = r * windows.strides[0] * tile.span
                pixels = matrix[:, first : first + len(kernel)]
                sums[:] = iron.matmul(pixels, kernel, precision=self.conv.precision)
                z[r] = self.conv.epilogue.apply_to_last(self.role.width, sums[: tile.strips.width], vectors)

    def _lay_out(self, lines: Tile) -> None:
        """A statement whose windows all start at the same place in a vector is several times as fast."""
        tile, step = self.tile, self.tile.windows.strides[1] * self.tile.chunk
        spans = cast(Tile, sliding_window_view(cast(Any, lines.reshape(len(lines), -1)), tile.span, axis=1))
        windows = spans[:, ::step][:, : tile.pitch].transpose(1, 0, 2)
        shape = (-1, tile.period, BLOCK, len(lines), tile.span)
        source, target = windows.reshape(shape), self.matrix.reshape(shape)
        parts = list(product(range(tile.period), range(0, tile.span, BLOCK)))
        if len(parts) > _MOST_STATEMENTS:
            target[:] = source
            return
        for turn, first in parts:
            target[:, turn, ..., first : first + BLOCK] = source[:, turn, ..., first : first + BLOCK]
