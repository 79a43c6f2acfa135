"""The program of a core in a convolution. `CoreTile` says how it stores the image."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from numpy.lib.stride_tricks import sliding_window_view

import iron
from iron import Index, Tile
from iron.library.conv_tiles import Convolution, ConvTiling, CoreTile
from iron.library.replicas import Fifo, skip
from iron.library.sizes import Cover, wide


class Role(NamedTuple):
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
    def of(conv: Convolution, top: int, down: Cover, lane: int, group: int, width: int) -> "Role":
        windows = conv.windows
        first, real = top * windows.strides[0] - windows.padding, windows.real_rows(top, down.size)
        below = first + windows.rows_under(down.size) - real.stop
        return Role(down, lane, real.start - first, below, width, group if conv.epilogue.residual else 0)


class _Shifted:
    """Pixels as they are, so that each tap of the kernel is a product that starts at another row."""

    def __init__(self, tile: CoreTile, plane: int) -> None:
        self.tile, (rows, depth) = tile, tile.stored_shape
        self.matrix = iron.local((rows, depth), tile.windows.dtype, layout=iron.tiled(rows, plane))
        pixels = self.matrix[tile.margin : rows - tile.margin]
        self.slots = pixels.reshape(tile.chunk // depth, *tile.phases, tile.slots, tile.pitch, depth // plane, plane)

    def store(self, r: Index, row: Tile | None, strip: Index) -> None:
        """Row `r` under the tile. With None, it is padding."""
        stride = self.tile.windows.strides[0]
        slot = self.slots[:, r % stride, :, r // stride]
        slot[:] = 0 if row is None else row.reshape(len(slot), -1, *row.shape[1:]).transpose(0, 2, 3, 1, 4)

    def multiply(self, weights: Fifo, strip: Index, add_product: Callable[[Tile, Tile], None]) -> None:
        tile = self.tile
        (kh, kw), (down, across), shift = tile.windows.kernel, tile.windows.strides, tile.strips.shift(strip)
        for dy in iron.range(kh):
            for dx in iron.range(kw):
                column = dx + shift if kw > 1 else 0
                for part in iron.range(len(self.slots)):
                    phase = (part * tile.phases[0] + dy % down) * tile.phases[1] + column % across
                    first = tile.margin + (phase * tile.slots + dy // down) * tile.pitch + column // across
                    with weights.consume() as w:
                        add_product(self.matrix[first : first + tile.rows * tile.pitch], w)


class _Unrolled:
    """A row of the matrix for each window, so that each row of the kernel is one product."""

    def __init__(self, tile: CoreTile) -> None:
        self.tile, dtype, depth = tile, tile.windows.dtype, tile.stored_shape[1]
        self.matrix = iron.local(tile.stored_shape, dtype)
        self.line = iron.local((tile.windows.columns_under(tile.pitch) + -(-depth // tile.chunk), tile.chunk), dtype)
        self.weights = iron.local((depth, tile.outputs), dtype)
        """Its last rows stay zeros, since a row of the matrix runs on past its window."""

    def _first(self, r: Index) -> Index:
        stride = self.tile.windows.strides[0]
        return (r % stride * self.tile.slots + r // stride) * self.tile.pitch

    def store(self, r: Index, row: Tile | None, strip: Index) -> None:
        tile, first = self.tile, self._first(r)
        slot = self.matrix[first : first + tile.pitch]
        if row is None:
            slot[:] = 0
            return
        tile.strips.place(self.line, row, strip, 0)
        windows = cast(Tile, sliding_window_view(cast(Any, self.line.reshape(-1)), slot.shape[1]))
        slot[:] = windows[:: tile.windows.strides[1] * tile.chunk][: tile.pitch]

    def multiply(self, weights: Fifo, strip: Index, add_product: Callable[[Tile, Tile], None]) -> None:
        tile = self.tile
        for dy in iron.range(tile.windows.kernel[0]):
            with weights.consume() as w:
                self.weights[: tile.depth] = w
            add_product(self.matrix[self._first(dy) : self._first(dy) + tile.rows * tile.pitch], self.weights)


def convolve_tiles(rows: Fifo, weights: Fifo, out: Fifo, conv: Convolution, plan: ConvTiling, role: Role) -> None:
    """All of a core's tiles in one launch."""
    tile, windows, down, epilogue = plan.tile, conv.windows, role.down, conv.epilogue
    (stride, _), chunks, team_rows = windows.strides, windows.channels // tile.chunk, sum(down.widths)
    image = _Unrolled(tile) if tile.unrolled else _Shifted(tile, rows.shape[-1])
    sums = iron.local((tile.rows * tile.pitch, tile.outputs), wide(windows.dtype))

    def take_rows(top: Index, strip: Index) -> None:
        """The rows of the padded image count from the first under the team's band."""
        own, count = role.lane * tile.rows * stride, windows.rows_under(tile.rows)
        end = windows.rows_under(down.size) - role.below
        for r in iron.range(-own, windows.rows_under(team_rows) - own):
            y = top * stride + own + r
            is_real, is_own = (y >= role.above) & (y < end), (r >= 0) & (r < count) & (r % stride < tile.phases[0])
            with iron.when(is_real), rows.consume() as row, iron.when(is_own):
                image.store(r, row, strip)
            if role.above or role.below:
                with iron.when(~is_real & is_own):
                    image.store(r, None, strip)

    def add_product(pixels: Tile, w: Tile) -> None:
        sums[:] = iron.matmul(pixels, w, acc=sums, precision=conv.precision)

    def finish(z: Tile, strip: Index) -> None:
        vectors, columns = epilogue.receive(weights, tile.outputs), tile.strips.width
        chunk, first = divmod(role.group * tile.outputs, tile.chunk)
        before = chunk * team_rows + role.lane * tile.rows
        if epilogue.residual:
            skip(rows, before)
        for r in iron.range(len(z)):
            own = sums[r * tile.pitch : r * tile.pitch + columns]
            if epilogue.residual:
                with rows.consume() as row:
                    plane, start = row.shape[-1], tile.strips.shift(strip) + windows.padding
                    planes = row[first // plane : (first + tile.outputs) // plane, 0, start : start + columns]
                    residual = planes.transpose(1, 0, 2).reshape(own.shape)
                    z[r] = epilogue.apply_to_last(role.width, own, vectors, residual)
            else:
                z[r] = epilogue.apply_to_last(role.width, own, vectors)
        if epilogue.residual:
            skip(rows, plan.across.step // tile.chunk * team_rows - before - len(z))

    for _ in iron.range(plan.across.steps):
        for strip in iron.range(tile.strips.number):
            # The last team may have fewer steps than those with which it shares the weights.
            skip(weights, (plan.steps - down.steps) * (chunks * tile.products + min(1, len(epilogue.vectors))))
            for start in iron.range(0, down.size, down.step):
                sums[:] = 0
                for _ in iron.range(chunks):
                    take_rows(iron.minimum(start, down.size - team_rows), strip)
                    image.multiply(weights, strip, add_product)
                with out.produce() as z:
                    finish(z, strip)
