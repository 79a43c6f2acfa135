"""An estimate as a trace for Perfetto: a process for each tile, and a track for each core and DMA channel."""

import json
from collections.abc import Iterator
from functools import cache
from operator import itemgetter

import numpy as np

from iron.dataflow.instructions import DONE
from iron.device.tiles import ROWS, SHIM, Coord
from iron.sim.timing import Estimate
from iron.sim.timing.parts import TimedPart

MOST_SPANS = 100_000
"""Spans of the record that are written out."""

_Event = dict[str, object]


def trace_json(estimate: Estimate, title: str) -> str:
    """The whole launch in the Trace Event format."""
    about = {"about": f"{title}: estimates from iron's timing model, not measurements"}
    trace = {"traceEvents": list(_events(estimate)), "displayTimeUnit": "ns", "otherData": about}
    return json.dumps(trace, separators=(",", ":"), check_circular=False)


def _events(estimate: Estimate) -> Iterator[_Event]:
    named, slices = set(), cache(lambda part: _slices(estimate, part))
    for thread, (tile, name, part) in enumerate(_tracks(estimate), 1):
        track: _Event = {"pid": 2 + tile.col * ROWS + tile.row if tile else 1, "tid": thread}
        if tile not in named:
            named.add(tile)
            process = f"{tile.kind.name} {tile}" if tile else "command processor"
            yield {"ph": "M", "name": "process_name", **track, "args": {"name": f"{process}, estimated"}}
        yield {"ph": "M", "name": "thread_name", **track, "args": {"name": name}}
        yield from [event | track for event in slices(part)]


def _tracks(estimate: Estimate) -> Iterator[tuple[Coord | None, str, TimedPart]]:
    yield None, "control code", estimate.host.control
    for core in estimate.cores:
        yield estimate.design.cores[core.part.name].tile, f"core {core.part.name!r}", core.part
    for part in (*estimate.shims, *(stream.part for stream in estimate.streams)):
        for tile, direction, number in part.channels:
            if (part.kind == "shim") == (tile.kind is SHIM):
                yield tile, f"{direction.name} {number}: {part.name}", part


def _slices(estimate: Estimate, part: TimedPart) -> list[_Event]:
    """Cores and the control code also show what they wait for. An idle channel is a gap."""
    record, stalls = estimate.record, part.kind in ("core", "control")
    horizon = record.spans[3 * MOST_SPANS - 1] if len(record.spans) > 3 * MOST_SPANS else record.cycles
    labels: dict[int, _Event] = {
        number: {"name": str(activity)}
        for number, activity in record.accounts_of(part).items()
        if activity.busy or (stalls and activity != DONE)
    }
    spans = [(labels[number], start, end) for number, start, end in record.spans_of(part).tolist() if number in labels]
    for skip in record.skips:
        if (cycles := record.activities(part, skip)).keys() != {DONE}:
            shares = {str(activity): round(n / (skip.end - skip.start), 4) for activity, n in cycles.items()}
            spans.append(({"name": f"as before, {skip.periods} more times", "args": shares}, skip.start, skip.end))
    kept = sorted(((label, at, min(end, horizon)) for label, at, end in spans if at < horizon), key=itemgetter(1))
    if horizon < record.cycles:
        kept.append(({"name": "not traced"}, horizon, record.cycles))
    # Whole nanoseconds, so that slices which touch do not overlap once a viewer has rounded them.
    times = np.rint(np.array([each[1:] for each in kept]).reshape(-1, 2) * 1000 / estimate.costs.clock)
    return [
        {"ph": "X", **label, "ts": start / 1000, "dur": (end - start) / 1000}
        for (label, _, _), (start, end) in zip(kept, times.tolist(), strict=True)
    ]
