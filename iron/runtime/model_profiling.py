"""From one launch of a model to its profile."""

from collections.abc import Mapping

from iron.ir.arguments import RECEIPTS
from iron.report.model_profile import HostWork, ModelProfile
from iron.sim.timing.costs import Costs, costs_for
from iron.sim.timing.steps import time_steps
from iron.steps.launches import ModelCode
from iron.steps.pipeline import LoweredModel

_COPIES = {"input": 1, "output": 2, "inout": 2}
"""An output is cleared before the launch, and copied after it."""


def profile_model(
    model: LoweredModel, sequence: str, code: ModelCode, values: Mapping[str, float], machine: str | Costs | None
) -> ModelProfile:
    """`values` are those of the parameters, and `machine` is a measured computer's name or a table of costs."""
    graph = model.host.design.graph
    times = time_steps(code.spans, values, costs_for(graph.device.generation, machine))
    homes = {home for bound in model.steps[sequence] for home, _ in bound.starts.values()}
    used = [graph.tensors[home] for home in homes]
    copied = sum(tensor.nbytes * _COPIES.get(tensor.role, 0) for tensor in used if tensor.name != RECEIPTS)
    host = HostWork(copied, len(code.patched_words()))
    return ModelProfile(model, sequence, times, host, values, machine if isinstance(machine, str) else None)
