"""When each part of the array is busy."""

from itertools import groupby
from math import floor, log10
from types import SimpleNamespace as Row

import numpy as np

from iron.report.colours import fifo_colours
from iron.report.markup import markup
from iron.report.quantities import percent, shortened, si
from iron.sim.timing import Estimate
from iron.sim.timing.parts import TimedPart

_BINS, _BIN, _LEVELS = 300, 3, 10
_LEFT, _TOP, _RIGHT, _PITCH = 170, 24, 48, 13


def timeline_svg(estimate: Estimate) -> str:
    """A lane for the control code, each core and each stream, darker where it is busier."""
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
    return markup(
        "timeline.svg.j2",
        left=_LEFT,
        right=_LEFT + _BINS * _BIN,
        width=_LEFT + _BINS * _BIN + _RIGHT,
        height=_TOP + _PITCH * len(lanes) + 4,
        ticks=_ticks(estimate.array_seconds),
        lanes=[_lane(estimate, _TOP + _PITCH * i, *lane) for i, lane in enumerate(lanes)],
    )


def _lane(estimate: Estimate, y: int, part: TimedPart, label: str, colour: str) -> Row:
    record, paths, at = estimate.record, dict[float, str](), _LEFT
    # Rounding up keeps the shortest bursts visible.
    for level, bins in groupby(np.ceil(record.busy_shares(part, _BINS) * _LEVELS - 1e-6).tolist()):
        width = _BIN * len(list(bins))
        if level > 0:
            paths[level / _LEVELS] = paths.get(level / _LEVELS, "") + f"M{at} {y + 5}h{width}"
        at += width
    cycles = max(1, record.cycles)
    shares = [f"{activity}: {percent(n / cycles)}" for activity, n in record.activities(part).items()]
    return Row(
        y=y,
        label=shortened(label, 25),
        about="\n".join([f"{label}, estimated", *shares]),
        colour=colour,
        paths=paths.items(),
        busy=percent(record.busy(part) / cycles),
    )


def _ticks(seconds: float) -> list[tuple[int, str]]:
    if not seconds:
        return []
    unit = 10.0 ** floor(log10(seconds / 10))
    step = next(unit * n for n in (1, 2, 5, 10) if seconds / (unit * n) <= 10)
    return [(round(_LEFT + _BINS * _BIN * time / seconds), si(time, "s")) for time in np.arange(0, seconds, step)]
