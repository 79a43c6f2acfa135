"""When each part of the array is busy."""

from collections import defaultdict
from itertools import groupby
from math import floor, log10
from types import SimpleNamespace as Row

import numpy as np

from iron.ir.dtypes import Array
from iron.report.colours import fifo_colours
from iron.report.markup import markup
from iron.report.measurement import Measurement, Signal
from iron.report.quantities import percent, shortened, si
from iron.sim.timing import Estimate
from iron.sim.timing.parts import TimedPart

_BINS, _BIN, _LEVELS = 300, 3, 10
_LEFT, _TOP, _RIGHT, _PITCH = 170, 24, 48, 13


def timeline_svg(estimate: Estimate, measured: Measurement | None = None) -> str:
    """A lane for the control code, each core and each stream, darker where it is busier, above what was measured."""
    design, colours = estimate.design, fifo_colours(estimate.design.graph)
    routes = {route.source: route for route in design.routes}
    cores = sorted((core.part for core in estimate.cores), key=lambda part: design.cores[part.name].tile)
    streams = {stream.part: routes[stream.part.channels[0]].fifos for stream in estimate.streams}
    order = list(dict.fromkeys(colours.values()))
    lanes = [
        (estimate.host.control, "control code", "#7a4a12"),
        *((part, f"core {part.name}", "#3c4450") for part in cores),
        *sorted(
            ((part, ", ".join(fifos), colours[fifos[0]]) for part, fifos in streams.items()),
            key=lambda lane: order.index(lane[2]),
        ),
    ]
    signals: dict[TimedPart, Signal] = {}
    if measured:
        signals |= {part: measured.cores[part.name].busy for part in cores if part.name in measured.cores}
        signals |= {
            part: measured.streams[part.channels[0]] for part in streams if part.channels[0] in measured.streams
        }
    cycles = max(1, estimate.record.cycles, measured.cycles if measured else 0)
    rows: list[Row] = []
    for part, label, colour in lanes:
        rows.append(_estimated_lane(estimate, part, label, colour, cycles))
        if part in signals:
            rows.append(_measured_lane(signals[part], label, colour, cycles))
    return markup(
        "timeline.svg.j2",
        title="Estimated and measured timeline" if measured else "Estimated timeline",
        left=_LEFT,
        right=_LEFT + _BINS * _BIN,
        width=_LEFT + _BINS * _BIN + _RIGHT,
        height=_TOP + _PITCH * len(rows) + 4,
        ticks=_ticks(estimate.costs.seconds(cycles)),
        lanes=[(_TOP + _PITCH * i, row) for i, row in enumerate(rows)],
    )


def _estimated_lane(estimate: Estimate, part: TimedPart, label: str, colour: str, horizon: int) -> Row:
    """The whole width stands for `horizon` cycles."""
    record, cycles = estimate.record, max(1, estimate.record.cycles)
    shares = [f"{activity}: {percent(n / cycles)}" for activity, n in record.activities(part).items()]
    return Row(
        label=shortened(label, 25),
        about="\n".join([f"{label}, estimated", *shares]),
        colour=colour,
        paths=_paths(record.busy_shares(part, max(1, round(_BINS * cycles / horizon)))),
        busy=f"~{percent(record.busy(part) / cycles)}",
    )


def _measured_lane(signal: Signal, label: str, colour: str, horizon: int) -> Row:
    edges = np.rint(np.linspace(0, horizon, _BINS + 1)).astype(np.int64)
    paths = _paths(np.diff(signal.held_before(edges)) / np.maximum(1, np.diff(edges)))
    return Row(label="measured", about=f"{label}, measured", colour=colour, paths=paths, busy=percent(signal.share))


def _paths(shares: Array) -> dict[float, list[tuple[int, int]]]:
    """For each opacity, where its stretches start and how wide they are."""
    paths, at = defaultdict(list), _LEFT
    # Rounding up keeps the shortest bursts visible.
    for level, bins in groupby(np.ceil(shares * _LEVELS - 1e-6).tolist()):
        width = _BIN * len(list(bins))
        if level > 0:
            paths[level / _LEVELS].append((at, width))
        at += width
    return paths


def _ticks(seconds: float) -> list[tuple[int, str]]:
    if not seconds:
        return []
    unit = 10.0 ** floor(log10(seconds / 10))
    step = next(unit * n for n in (1, 2, 5, 10) if seconds / (unit * n) <= 10)
    return [(round(_LEFT + _BINS * _BIN * time / seconds), si(time, "s")) for time in np.arange(0, seconds, step)]
