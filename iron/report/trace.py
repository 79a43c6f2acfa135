"""A profile as a trace for Perfetto: a process for each tile, and a track for each core and DMA channel.

What an NPU's trace measured in a tile is another process, next to that of the estimate.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from heapq import merge
from itertools import islice, repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from iron.dataflow.instructions import DONE
from iron.device.tiles import ROWS, SHIM, Channel, Coord
from iron.device.trace import Stall
from iron.ir.diagnostics import listed
from iron.report.measurement import Measurement, Signal
from iron.sim.timing import Estimate
from iron.sim.timing.parts import TimedPart

MOST_SPANS = 100_000
"""Spans that are written out, of the estimate and of a measurement each."""

_BASES = ("estimated", "measured")
_STALLS = {Stall.LOCK: "wait for a lock", Stall.CASCADE: "wait for the cascade", Stall.DISABLED: "done"}

_Event = dict[str, object]
_Span = tuple[_Event, int, int]
"""A label, and the cycles at which it starts and ends."""


class _Track(NamedTuple):
    tile: Coord | None
    basis: str
    name: str
    slices: Sequence[_Event]


def trace_json(estimate: Estimate, title: str, measured: Measurement | None = None) -> str:
    """The whole launch in the Trace Event format."""
    about = f"{title}: estimates from iron's timing model, not measurements"
    tracks = list(_estimated_tracks(estimate))
    if measured:
        about = f"{title}: estimates, and cycles from {measured.origin} at an assumed {estimate.costs.clock:g} MHz"
        tracks += _measured_tracks(estimate, measured)
    trace = {"traceEvents": list(_events(tracks)), "displayTimeUnit": "ns", "otherData": {"about": about}}
    return json.dumps(trace, separators=(",", ":"), check_circular=False)


def _events(tracks: Iterable[_Track]) -> Iterator[_Event]:
    named = set()
    for thread, (tile, basis, name, slices) in enumerate(tracks, 1):
        number = len(_BASES) * (1 + tile.col * ROWS + tile.row) + _BASES.index(basis) if tile else 1
        track: _Event = {"pid": number, "tid": thread}
        if number not in named:
            named.add(number)
            process = f"{tile.kind.name} {tile}" if tile else "command processor"
            yield {"ph": "M", "name": "process_name", **track, "args": {"name": f"{process}, {basis}"}}
        yield {"ph": "M", "name": "thread_name", **track, "args": {"name": name}}
        yield from [event | track for event in slices]


def _estimated_tracks(estimate: Estimate) -> Iterator[_Track]:
    slices = cache(lambda part: _slices(estimate, part))
    yield _Track(None, "estimated", "control code", slices(estimate.host.control))
    for core in estimate.cores:
        name = core.part.name
        yield _Track(estimate.design.cores[name].tile, "estimated", f"core {name!r}", slices(core.part))
    for part in (*estimate.shims, *(stream.part for stream in estimate.streams)):
        for tile, direction, number in part.channels:
            if (part.kind == "shim") == (tile.kind is SHIM):
                yield _Track(tile, "estimated", f"{direction.name} {number}: {part.name}", slices(part))


def _measured_tracks(estimate: Estimate, measured: Measurement) -> Iterator[_Track]:
    design = estimate.design
    tracks: list[tuple[Coord, str, dict[str, Signal]]] = []
    for name, core in measured.cores.items():
        signals = {"run": core.busy} | {_STALLS[stall]: signal for stall, signal in core.stalls.items()}
        tracks.append((design.cores[name].tile, f"core {name!r}", signals))
    for route in design.routes:
        for tile, direction, number in route.channels:
            if signal := measured.channels.get(Channel(tile, direction, number)):
                fifos = listed(route.fifos)
                tracks.append((tile, f"{direction.name} {number}: {fifos}", {f"move {fifos}": signal}))
    most = MOST_SPANS // max(1, len(tracks))
    for tile, name, signals in tracks:
        labelled = [zip(signal.spans(), repeat(label)) for label, signal in signals.items()]
        spans: list[_Span] = [({"name": label}, *span) for span, label in islice(merge(*labelled), most + 1)]
        if len(spans) > most:
            spans[-1] = {"name": "not shown"}, spans[-1][1], measured.cycles
        yield _Track(tile, "measured", name, _timed(spans, estimate.costs.clock))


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
    return _timed(kept, estimate.costs.clock)


def _timed(spans: Sequence[_Span], clock: float) -> list[_Event]:
    """In whole nanoseconds, so that slices which touch do not overlap once a viewer has rounded them."""
    times = np.rint(np.array([each[1:] for each in spans], float).reshape(-1, 2) * 1000 / clock)
    return [
        {"ph": "X", **label, "ts": start / 1000, "dur": (end - start) / 1000}
        for (label, _, _), (start, end) in zip(spans, times.tolist(), strict=True)
    ]
