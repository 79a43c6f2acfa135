"""One launch, put together from its parts and run."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from math import inf

from msgspec import Struct

from iron.check.launch import Launch
from iron.dataflow.engine import Clock, Engine, TooLong
from iron.dataflow.record import Record
from iron.device.tiles import WORD, Direction
from iron.emit.configuration import configuration_ops
from iron.ir.affine import PARAMETER
from iron.ir.diagnostics import SimulationError, here, listed
from iron.ir.physical import PhysicalDesign
from iron.lowering.pipeline import Lowered
from iron.sim.timing.core_time import TimedCore, timed_cores
from iron.sim.timing.costs import Costs
from iron.sim.timing.host import Host, loading_nanoseconds
from iron.sim.timing.parts import TimedPart
from iron.sim.timing.routes import TimedRoute, timed_routes

STEPS = 12_000_000
"""The most steps of the engine that are run one by one."""
EXACT_TURNS = 5_000
"""Turns of the engine before any period is skipped, so that a short launch is traced in full."""


class Estimate(Struct, frozen=True, dict=True):
    """How one launch goes by the timing model."""

    lowered: Lowered
    costs: Costs
    host: Host
    cores: Sequence[TimedCore]
    streams: Sequence[TimedRoute]
    shims: Sequence[TimedPart]
    record: Record
    """From the first operation of the control code until every part is done."""
    assumptions: Sequence[str]

    @property
    def design(self) -> PhysicalDesign:
        return self.lowered.design

    @cached_property
    def loading_seconds(self) -> float:
        """Configuring the array and loading the cores."""
        program_bytes = sum(core.code.size for core in self.lowered.cores.values())
        return loading_nanoseconds(configuration_ops(self.design), program_bytes, self.costs) / 1e9

    @property
    def reloads(self) -> bool:
        """Whether some core stops after one launch, so that each launch must load the design again."""
        return not all(core.loops for core in self.design.cores.values())

    @property
    def array_seconds(self) -> float:
        return self.costs.seconds(self.record.cycles)

    @property
    def seconds(self) -> float:
        """One of many launches, as the host sees it."""
        return self.costs.dispatch / 1e9 + self.array_seconds + (self.loading_seconds if self.reloads else 0)

    @property
    def host_bytes(self) -> int:
        return sum(task.words for tasks in self.host.tasks.values() for task in tasks) * WORD

    @property
    def charged_bytes(self) -> float:
        """What the transfers take of host memory's bandwidth. Short runs take more than they move."""
        return sum(map(sum, self.host.charges.values()))

    def memory_seconds(self, charged: bool) -> float:
        """The least time that host memory needs for the bytes that are moved, or for those that are `charged`."""
        nbytes = dict.fromkeys(Direction, 0.0)
        for channel, tasks in self.host.tasks.items():
            moved = sum(task.words for task in tasks) * WORD
            nbytes[channel.direction] += sum(self.host.charges[channel]) if charged else moved
        return max(*nbytes.values(), sum(nbytes.values()) / self.costs.duplex) / self.costs.bandwidth / 1e9


def estimate(
    lowered: Lowered,
    launch: Launch,
    control_code: bytes,
    parameters: Mapping[str, float],
    costs: Costs | None = None,
    *,
    external_cycles: Mapping[str, int] | None = None,
    skip: bool = True,
) -> Estimate:
    """Time one launch. `parameters` are those whose values are known.

    `external_cycles` gives, by name, the cycles of a call to those C++ kernels that someone has measured.
    `skip=False` runs every event.
    """
    design = lowered.design
    costs = costs or Costs.of(design.graph.device.generation)
    values = {PARAMETER + name: value for name, value in parameters.items()} | dict(launch.shape.values)
    host = Host(design, control_code, costs)
    running = list(timed_cores(design, lowered.cores, launch, values, costs, external_cycles or {}))
    moving = list(timed_routes(design, launch.counts, costs))
    shims = list(host.shims(host.tasks.keys() - {channel for stream in moving for channel in stream.part.channels}))
    parts = [*(core.part for core in running), *(stream.part for stream in moving), *shims, host.control]
    record = run_parts(parts, {lock.key: lock.initial for lock in design.locks}, costs, skip)
    assumptions = [text for core in running for text in core.assumptions]
    if lowered.options.kernels == "peano" and running:
        assumptions.append("Peano compiles these cores, and iron's own machine code stands in for its code")
    if untimed := [name for name, count in launch.counts.items() if count is None]:
        assumptions.append(f"how much passes through {listed(untimed)} depends on data, so nothing waits for it")
    return Estimate(lowered, costs, host, running, moving, shims, record, list(dict.fromkeys(assumptions)))


def run_parts(parts: Sequence[TimedPart], locks: Mapping[Hashable, int], costs: Costs, skip: bool = True) -> Record:
    """Run parts against the clock, from these values of the locks. `skip=False` runs every event."""
    clock = Clock(WORD / costs.stream, costs.cycles_per_host_word, round(costs.hand_over), costs.duplex)
    engine = Engine(parts, locks, clock)
    try:
        stalls = engine.run(STEPS, EXACT_TURNS if skip else inf)
    except TooLong:
        raise _cannot_be_timed(f"it does not settle into a period within {STEPS} steps") from None
    if stalls:
        number, stall = next(iter(stalls.items()))
        raise _cannot_be_timed(f"{parts[number].name} would {stall.activity} for ever")
    return engine.record


def _cannot_be_timed(reason: str) -> SimulationError:
    hint = "run it on the simulator, or profile a smaller size"
    return SimulationError(f"the launch cannot be timed: {reason}", here(), hint=hint)
