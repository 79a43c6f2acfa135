"""From one launch to its profile. The timing model and the report are slow to import, so they load only with this."""

from collections.abc import Mapping

from iron.check.launch import Launch
from iron.emit.control_code import ControlCode
from iron.lowering.pipeline import Lowered
from iron.report.launch_profile import Profile
from iron.sim.timing import Costs, estimate
from iron.sim.timing.costs import costs_for


def profile(
    lowered: Lowered, launch: Launch, code: ControlCode, values: Mapping[str, float], machine: str | Costs | None
) -> Profile:
    """`values` are those of the parameters, and `machine` is a measured computer's name or a table of costs."""
    costs = costs_for(lowered.design.graph.device.generation, machine)
    label = machine if isinstance(machine, str) else None
    return Profile(estimate(lowered, launch, code.data, values, costs), launch, values, label)
