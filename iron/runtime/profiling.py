"""From one launch to its profile. The timing model and the report are slow to import, so they load only with this."""

from collections.abc import Mapping

from iron.check.launch import Launch
from iron.emit.control_code import ControlCode
from iron.ir.collector import collecting_rarely
from iron.ir.diagnostics import LaunchError, here
from iron.ir.physical import PhysicalDesign
from iron.ir.trace import TracePlan
from iron.lowering.pipeline import Lowered
from iron.report.launch_profile import Profile
from iron.report.measurement import Measurement
from iron.sim.timing import Costs, estimate
from iron.sim.timing.costs import costs_for


@collecting_rarely()
def profile(
    lowered: Lowered, launch: Launch, code: ControlCode, values: Mapping[str, float], machine: str | Costs | None
) -> Profile:
    """`values` are those of the parameters, and `machine` is a measured computer's name or a table of costs."""
    costs = costs_for(lowered.design.graph.device.generation, machine)
    label = machine if isinstance(machine, str) else None
    if untraced := code.program.untraced:
        code = ControlCode(lowered.design.graph.device, untraced)
    return Profile(estimate(lowered, launch, code.data, values, costs), launch, values, label)


def with_trace(estimated: Profile, data: bytes, origin: str) -> Profile:
    """A profile with the contents of a trace buffer."""
    if not isinstance(data, bytes | bytearray | memoryview):
        hint = "Path(...).read_bytes() and array.tobytes() give them"
        raise LaunchError(f"the trace must be bytes, not {type(data).__name__}", here(), hint=hint)
    design = estimated.estimate.design
    measured = Measurement(design, trace_plan(design), bytes(data), origin)
    return Profile(estimated.estimate, estimated.launch, estimated.parameters, estimated.machine, measured)


def trace_plan(design: PhysicalDesign) -> TracePlan:
    """That of a design which has something to measure."""
    if design.trace is None:
        raise LaunchError("the program has no hardware trace", here(), hint="compile it with trace=True")
    if not design.trace.units:
        reason = "has a free wire to the host" if design.trace.left_out else "but the shims is in use"
        hint = "build the design for fewer columns than the device has"
        raise LaunchError(
            f"nothing can be traced, since no tile {reason}", here(), hint=hint if design.trace.left_out else None
        )
    return design.trace
