"""A hardware trace in terms of the design: when each core ran and each stream moved, in cycles."""

from collections.abc import Iterator, Mapping
from heapq import merge
from typing import NamedTuple

import numpy as np

from iron.device.tiles import Channel, Coord
from iron.device.trace import Stall
from iron.formats import trace
from iron.formats.txn import FormatError
from iron.ir.diagnostics import LaunchError, here
from iron.ir.dtypes import Array
from iron.ir.physical import PhysicalDesign
from iron.ir.trace import TracePlan, TraceUnit, tiles_named


class Signal:
    """One condition over the cycles that its tile has recorded."""

    def __init__(self, recording: trace.Recording, slots: int, inverted: bool = False) -> None:
        """It holds while any of some slots is set or, if `inverted`, while none is."""
        self._runs, self._inverted = recording.runs.of(slots), inverted
        self._lost = np.array(recording.lost, np.int64).reshape(-1, 2)
        self.end = recording.cycles
        self.cycles = int(self.held_before(np.array([self.end]))[0])
        """For how many it holds."""
        self.share = self.cycles / max(1, self.end - int(np.diff(self._lost).sum()))
        """Of the cycles that were recorded."""

    def held_before(self, cycles: Array) -> Array:
        """For how many cycles it has held, before each of `cycles`."""
        cycles = np.minimum(cycles, self.end)
        held: Array = self._runs.set_before(cycles)
        if not self._inverted:
            return held
        starts, ends = self._lost.T
        lost = trace.Runs(starts, np.ones_like(starts), np.zeros_like(starts), ends - starts)
        recorded: Array = cycles - lost.set_before(cycles)
        return recorded - held

    def spans(self) -> Iterator[tuple[int, int]]:
        """The first cycle and the end of each stretch in which it holds."""
        if not self._inverted:
            yield from self._runs.spans()
            return
        at = 0
        for start, end in merge(self._runs.spans(), map(tuple, self._lost.tolist()), [(self.end, self.end)]):
            if start > at:
                yield at, start
            at = end


class MeasuredCore(NamedTuple):
    """When a core ran, and when it was stalled for each reason."""

    busy: Signal
    stalls: Mapping[Stall, Signal]


class Measurement:
    """What the trace units recorded in one launch. Cycle 0 is where the launch's own control code starts."""

    def __init__(self, design: PhysicalDesign, plan: TracePlan, data: bytes, origin: str) -> None:
        """`data` is the trace buffer, and `origin` says in a few words where it came from."""
        self.data, self.origin = data, origin
        recordings = _recordings(plan, data)
        self.cycles = max(recording.cycles for recording in recordings.values())
        """Until the control code ended, or as far as the trace goes."""
        self.channels: dict[Channel, Signal] = {}
        """When data passes through each."""
        stalls: dict[Coord, MeasuredCore] = {}
        for unit, recording in recordings.items():
            slots = {probe: 1 << slot for slot, probe in enumerate(unit.probes)}
            self.channels |= {probe: Signal(recording, slots[probe]) for probe in slots if isinstance(probe, Channel)}
            own = {probe: bit for probe, bit in slots.items() if isinstance(probe, Stall)}
            busy = Signal(recording, sum(own.values()), inverted=True)
            stalls[unit.tile] = MeasuredCore(busy, {stall: Signal(recording, bit) for stall, bit in own.items()})
        self.cores = {name: stalls[core.tile] for name, core in design.cores.items() if core.tile in stalls}
        self.streams: dict[Channel, Signal] = {}
        """By their sending channels. A receiver stands for its stream only if it gets every word."""
        for route in design.routes:
            ends = [route.source] if route.fifos[0] in design.packets else route.channels
            if seen := [self.channels[end] for end in ends if end in self.channels]:
                self.streams[route.source] = seen[0]
        self.gaps = list(_gaps(plan, recordings))
        """What the trace does not show, as sentences."""


def _recordings(plan: TracePlan, data: bytes) -> dict[TraceUnit, trace.Recording]:
    try:
        decoded = trace.decode(data)
    except FormatError as error:
        raise LaunchError(f"the trace cannot be read: {error}", here()) from None
    if not decoded:
        hint = "only an NPU writes them; a simulator leaves the buffer as it was"
        raise LaunchError("the trace buffer holds no packets", here(), hint=hint)
    units = {(unit.packet, unit.tile.row): unit for unit in plan.units}
    recordings = {}
    for source, recording in decoded.items():
        unit = units.get((source.packet, source.tile.row))
        if unit is None or unit in recordings:
            raise LaunchError(
                f"the trace has packets with id {source.packet} from tile {source.tile}, and this program sends none",
                here(),
                hint="decode it with the design and the options that it was recorded with",
            )
        recordings[unit] = recording
    return dict(sorted(recordings.items(), key=lambda item: item[0].tile))


def _gaps(plan: TracePlan, recordings: Mapping[TraceUnit, trace.Recording]) -> Iterator[str]:
    if plan.left_out:
        yield f"{tiles_named(plan.left_out)} had no free wire to the host"
    if silent := [unit.tile for unit in plan.units if unit not in recordings]:
        yield f"no packet came from {tiles_named(silent)}"
    if cut := {unit.tile: each.cycles for unit, each in recordings.items() if not each.stopped}:
        yield (
            f"the trace of {tiles_named(list(cut))} ends early, the first after {min(cut.values()):,} cycles; "
            "if the buffer was full, give trace= more bytes"
        )
    if overrun := [unit.tile for unit, each in recordings.items() if each.lost]:
        yield f"{tiles_named(overrun)} had more to send than the stream could take, so stretches are missing"
