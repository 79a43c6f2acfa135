"""What an estimate says: how busy each part is, what limits the launch, and how far that is from the roofline."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from iron.dataflow.instructions import DONE
from iron.device.tiles import CORE, Coord
from iron.ir.physical import PhysicalDesign
from iron.report.measurement import Measurement
from iron.report.quantities import percent, si
from iron.sim.timing import Estimate
from iron.sim.timing.work import total

Limit = Literal["compute", "stream", "host memory", "control code", "latency", "dispatch", "loading", "switching"]

_SATURATED = 0.75
"""A part that is busy for less of the time does not explain it."""
_NOTABLE_EXCESS = 1.1
_NOTABLE_SHARE = 0.2


class CoreTime(NamedTuple):
    """Shares of the time on the array. For the rest of it, the core is done."""

    name: str
    tile: Coord
    busy: float
    stalled: float
    waits_for: str | None
    """What it is stalled on longest, such as "data of 'xs'"."""
    basis: str
    """Where its cycles come from: "machine code", and for C++ that is not compiled also "peak rates"."""
    cycles: int
    """For which it is busy, as `iron.sim.replay` counts them: until it waits for the next launch."""
    conflicts: int
    """The part of those that it loses to bank conflicts."""


class Utilisation(NamedTuple):
    """The share of the time for which one part is busy, and the limit that it would stand for."""

    limit: Limit
    name: str
    share: float


class Bottleneck(NamedTuple):
    """What limits a launch, as a word and as a sentence."""

    limit: Limit
    sentence: str


class Roofline(NamedTuple):
    """The least time that the arithmetic and the transfers of a launch could take."""

    operations: float
    host_bytes: int
    compute_seconds: float
    """The arithmetic alone, at peak rate on every core of the device."""
    memory_seconds: float
    """The host's transfers alone, at full bandwidth."""
    reached: float
    """The longer of the two, as a share of the launch."""

    @property
    def roof(self) -> str:
        return "compute" if self.compute_seconds > self.memory_seconds else "host memory"


class Comparison(NamedTuple):
    """For how many cycles one part is busy."""

    name: str
    estimated: int
    measured: int | None
    """None if the part was not traced."""

    @property
    def error(self) -> str:
        """Of the estimate."""
        return f"{self.estimated / self.measured - 1:+.0%}" if self.measured else ""


def comparisons(estimate: Estimate, cores: Sequence[CoreTime], measured: Measurement) -> list[Comparison]:
    """The launch, then each core's running, then each stream's moving."""
    rows = [Comparison("the launch on the array", estimate.record.cycles, measured.cycles)]
    for core in cores:
        traced = measured.cores.get(core.name)
        rows.append(Comparison(f"core {core.name!r}", core.cycles, traced.busy.cycles if traced else None))
    for stream in estimate.streams:
        moving = measured.streams.get(stream.part.channels[0])
        rows.append(
            Comparison(f"the stream of {stream.part.name}", round(stream.cycles), moving.cycles if moving else None)
        )
    return rows


def core_times(estimate: Estimate) -> list[CoreTime]:
    """How each core spends the launch, in the order of their tiles."""
    record, times = estimate.record, []
    for core in estimate.cores:
        part, basis = core.part, "machine code, peak rates" if core.uses_peak_rates else "machine code"
        stalls = Counter({a: n for a, n in record.activities(part).items() if not a.busy and a != DONE})
        longest = next((str(activity).removeprefix("wait for ") for activity, _ in stalls.most_common(1)), None)
        ahead = min(core.ahead, record.activities(part).get(DONE, 0))
        busy, stalled = (cycles / max(1, record.cycles) for cycles in (record.busy(part) + ahead, stalls.total()))
        tile = estimate.design.cores[part.name].tile
        times.append(
            CoreTime(part.name, tile, busy, stalled, longest, basis, record.busy(part) + core.ahead, core.conflicts)
        )
    return sorted(times, key=lambda time: time.tile)


def loads(estimate: Estimate, cores: Sequence[CoreTime]) -> list[Utilisation]:
    """The busiest part of each kind."""
    costs, cycles = estimate.costs, max(1, estimate.record.cycles)
    found = [Utilisation("compute", f"core {core.name!r}", core.busy) for core in cores]
    found += [
        Utilisation("stream", f"the stream of {route.part.name}", route.cycles / cycles) for route in estimate.streams
    ]
    found.append(
        Utilisation("host memory", "host memory", estimate.memory_seconds(charged=True) / costs.seconds(cycles))
    )
    found.append(
        Utilisation("control code", "the command processor", estimate.record.busy(estimate.host.control) / cycles)
    )
    busiest: dict[Limit, Utilisation] = {}
    for load in sorted(found, key=lambda load: -load.share):
        busiest.setdefault(load.limit, load)
    return list(busiest.values())


def bottleneck(estimate: Estimate, cores: Sequence[CoreTime], top: Utilisation) -> Bottleneck:
    """What limits the launch, given its busiest part, as a word and as a sentence."""
    dispatch, busy = estimate.costs.dispatch / 1e9, percent(top.share)
    if estimate.reloads and estimate.loading_seconds > max(dispatch, estimate.array_seconds):
        share = percent(estimate.loading_seconds / estimate.seconds)
        return Bottleneck("loading", f"The cores stop after each launch, and loading them again is {share} of it.")
    if dispatch > estimate.array_seconds:
        share = percent(dispatch / estimate.seconds)
        return Bottleneck("dispatch", f"The launch is so short that dispatching it from the host is {share} of it.")
    if top.share < _SATURATED:
        stall = _stall(estimate.design, cores)
        return Bottleneck(
            "latency", f"The parts take turns: even {top.name} is busy for only {busy} of the time{stall}."
        )
    if top.limit == "host memory":
        excess = estimate.charged_bytes / estimate.host_bytes
        detail = f"it is busy for {busy} of the time with {si(estimate.host_bytes, 'B')}"
        if excess >= _NOTABLE_EXCESS:
            detail += f", at {excess:.1f} times the cost since its runs are under {estimate.costs.shortest_run:g} bytes"
        return Bottleneck(top.limit, f"Host memory is the limit: {detail}.")
    if top.limit == "control code":
        detail = f"its {len(estimate.host.ops)} operations keep the command processor busy for {busy} of the time"
        return Bottleneck(top.limit, f"The control code is the limit: {detail}.")
    what = "Arithmetic" if top.limit == "compute" else "One stream"
    sentence = f"{what} is the limit: {top.name} is busy for {busy} of the time."
    return Bottleneck(top.limit, sentence + _slow_statement(estimate, cores) if top.limit == "compute" else sentence)


def _slow_statement(estimate: Estimate, cores: Sequence[CoreTime]) -> str:
    """A sentence on what keeps the busiest core slow, if it stays scalar or misses the matrix unit."""
    busiest = max(cores, key=lambda core: core.busy)
    remarks = next(core.remarks for core in estimate.cores if core.part.name == busiest.name)
    for remark, cycles in remarks.most_common(1):
        if (share := cycles / busiest.cycles) >= _NOTABLE_SHARE:
            return f" It spends {percent(share)} of that on {remark}."
    return ""


def _stall(design: PhysicalDesign, cores: Sequence[CoreTime]) -> str:
    """What holds up the busiest core."""
    core = max((core for core in cores if core.waits_for), key=lambda core: core.busy, default=None)
    if not (core and core.waits_for):
        return ""
    ports = design.cores[core.name].ports
    single = any(core.waits_for.endswith(repr(port.fifo)) and port.acquire and len(port.slots) == 1 for port in ports)
    depth = ", which has one buffer there" if single else ""
    return f", and core {core.name!r} is stalled for {percent(core.stalled)}, mostly on {core.waits_for}{depth}"


def roofline(estimate: Estimate) -> Roofline:
    """How the launch compares with the least time that its arithmetic and its transfers could take."""
    work, costs = total(core.work for core in estimate.cores), estimate.costs
    compute = costs.seconds(work.at_peak / len(estimate.design.graph.device.tiles(CORE)))
    memory = estimate.memory_seconds(charged=False)
    return Roofline(work.operations, estimate.host_bytes, compute, memory, max(compute, memory) / estimate.seconds)
