"""From a runtime sequence and some of its parameters to a profile."""

from collections.abc import Mapping

from iron.ir.affine import PARAMETER
from iron.ir.graph import ParameterDecl
from iron.lowering.pipeline import Lowered
from iron.report.launch_profile import Profile
from iron.runtime.arguments import as_parameter, check_names
from iron.runtime.entry import Entry
from iron.sim.timing import Costs, estimate
from iron.sim.timing.costs import costs_for


def profile(lowered: Lowered, entry: Entry, machine: str | Costs | None, arguments: Mapping[str, object]) -> Profile:
    """Sizes that are not given are those of the largest launch, and other parameters with bounds the upper one."""
    declared = {name: decl for name, decl in entry.required.items() if isinstance(decl, ParameterDecl)}
    check_names(arguments, {}, entry.known)
    values: dict[str, float] = {name: decl.bounds[1] for name, decl in declared.items() if decl.bounds}
    values |= {name: entry.live.launch.shape.values[PARAMETER + name] for name in entry.sizes}
    for name in declared.keys() & arguments.keys():
        values[name] = as_parameter(declared[name], arguments[name], lowered.plan.granules.get(name, 1))
    code, launch = entry.derive(tuple(int(values[name]) for name in entry.sizes))
    costs = costs_for(lowered.design.graph.device.generation, machine)
    label = machine if isinstance(machine, str) else None
    return Profile(estimate(lowered, launch, code.data, values, costs), launch, values, label)
