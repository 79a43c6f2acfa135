"""A convolution on the whole array: its FIFOs and transfers. `conv_core.py` has the cores' program.

A team of cores shares a stream of the image's rows, from which each core copies those that it needs. A group of cores,
one from each lane of each team, shares a stream of weights.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import NamedTuple

import iron
from iron import Index, ObjectFifo, Tensor, runtime_sequence
from iron.library.conv_core import CoreVariant, convolve_tiles
from iron.library.conv_tiles import STAGED_ROWS, Convolution, ConvTiling, CoreTile
from iron.library.replicas import Fifo, Replicas, joined
from iron.library.sizes import Cover, divided_up, itemsize


class _Team(NamedTuple):
    top: int
    down: Cover
    rows: Fifo
    results: list[Fifo]
    """One, or one for each lane."""


def convolve_on_array(
    x: Tensor, w: Tensor, y: Tensor, others: Mapping[str, Tensor], conv: Convolution, plan: ConvTiling, plane: int
) -> None:
    """`y = epilogue(conv(x, w))`. A core stores `plane` channels of a pixel side by side."""
    tile, across, (kh, kw) = plan.tile, plan.across, conv.windows.kernel
    chunks = conv.windows.channels // tile.chunk
    objects = 1 if plan.repeat == 1 else conv.weight_objects(tile)
    panels, weights = [], []
    for group in range(across.lanes):
        panels.append(ObjectFifo(f"w{group}", (objects * tile.depth, across.tile), w.dtype))
        weights.append(panels[-1].forward(plan.repeat, shape=(tile.depth, across.tile)))
        weights[-1].set_depth(panels[-1], 4 if plan.repeat == 1 else 1)

    cores, teams = Replicas("convolve"), []
    for number, (top, down) in enumerate(plan.bands):
        feed, rows = _row_feed(f"x{number}", tile, plane, plan.row_buffers)
        results = []
        for lane, height in enumerate(down.widths):
            parts: list[Fifo] = []
            for group, width in enumerate(across.widths):
                parts.append(ObjectFifo(f"y{number}_{lane}_{group}", (height, tile.strips.width, width), y.dtype, 1))
                role = CoreVariant.of(conv, top, down, lane, group, width)
                program = partial(convolve_tiles, conv=conv, plan=plan, role=role)
                cores.add(role, program, [rows, weights[group], parts[-1]])
            results.append(joined(parts, f"y{number}_{lane}", axis=2))
        teams.append(_Team(top, down, feed, [joined(results, f"y{number}")] if plan.joins_lanes else results))

    def move_channels(first: Index) -> None:
        channels = slice(first, first + sum(across.widths))
        residual = others["residual"][..., channels] if conv.epilogue.residual else None
        for strip in range(tile.strips.number):
            for team in teams:
                _fill_rows(team, x, residual, tile, tile.strips.read(strip))
        for group, panel in enumerate(panels):
            own = across.read(first, group)
            for _ in iron.range(plan.loads):
                panel.fill(w.reshape(kh, kw, chunks, tile.chunk, -1).transpose(2, 0, 1, 3, 4)[..., own])
                conv.epilogue.send(panel, others, own, tile.depth * across.tile * itemsize(w.dtype))
        for strip in range(tile.strips.number):
            for team in teams:
                _drain(team, y[team.top : team.top + team.down.size, tile.strips.written(strip), channels])

    with runtime_sequence():
        for span in across.spans:
            for first in iron.range(*span):
                move_channels(first)


def _row_feed(name: str, tile: CoreTile, plane: int, depth: int) -> tuple[Fifo, Fifo]:
    """The FIFO that the host fills with rows, and the one that the cores take.

    A memory tile turns each row into (planes of channels, phases, pitch, plane), with zeros up to the pitch.
    """
    shape, stride, phases = (tile.strips.read_width, tile.chunk), tile.windows.strides[1], tile.phases[1]
    feed: Fifo = ObjectFifo(name, shape, tile.windows.dtype, depth if tile.unrolled else None)
    if tile.unrolled:
        return feed, feed
    whole = feed.forward(pad=((0, -shape[0] % phases), (0, 0))) if shape[0] % phases else feed

    count = divided_up(shape[0], stride)

    def in_planes(row: Tensor) -> Tensor:
        sizes = tile.chunk // plane, phases, count, plane
        return row.strided(0, sizes, (plane, tile.chunk, stride * tile.chunk, 1))

    rows = whole.forward(view=in_planes, pad=((0, 0), (0, 0), (0, tile.pitch - count), (0, 0)), depth=depth)
    rows.set_depth(whole, STAGED_ROWS)
    return feed, rows


def _fill_rows(team: _Team, x: Tensor, residual: Tensor | None, tile: CoreTile, columns: slice) -> None:
    """For each step of a team, the rows under it chunk by chunk, and then its residual."""
    windows, height = tile.windows, sum(team.down.widths)
    for tops, above, count in _alike_steps(team, tile):
        for top in iron.range(tops.start, tops.stop, tops.step):
            first = top * windows.strides[0] - windows.padding + above
            blocks = [x[first : first + count, columns]]
            if residual is not None:
                blocks.append(residual[top : top + height, columns])
            for block in blocks:
                team.rows.fill(block.tiles((*block.shape[:2], tile.chunk)))


def _alike_steps(team: _Team, tile: CoreTile) -> Iterator[tuple[range, int, int]]:
    """The first rows of evenly spaced steps, the rows of padding above each, and the real rows under it."""
    windows, height = tile.windows, sum(team.down.widths)

    def extent(top: int) -> tuple[int, int]:
        real = windows.real_rows(top, height)
        return real.start - (top * windows.strides[0] - windows.padding), real.stop - real.start

    for start, stop, step in team.down.spans:
        for (above, count), alike in groupby(range(team.top + start, team.top + stop, step), extent):
            tops = list(alike)
            yield range(tops[0], tops[-1] + 1, step), above, count


def _drain(team: _Team, band: Tensor) -> None:
    for span in team.down.spans:
        for first in iron.range(*span):
            if len(team.results) == 1:
                team.results[0].drain(band[first : first + sum(team.down.widths)])
                continue
            for lane, results in enumerate(team.results):
                results.drain(band[team.down.lane(first, lane)])
