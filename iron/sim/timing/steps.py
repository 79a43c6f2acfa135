"""The time of each step of a model, and of the switch before it. They add up to the launch.

A step is timed as a design by itself. What the command processor writes for the next step while it would otherwise wait
costs nothing. What does not fit into that wait counts for the switch or the step that it belongs to.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from iron.formats import txn
from iron.ir.affine import PARAMETER, Affine
from iron.sim.timing.costs import Costs
from iron.sim.timing.estimate import Estimate, estimate
from iron.sim.timing.host import TAKING_A_TOKEN, nanoseconds
from iron.steps.launches import StepSpan
from iron.steps.switching import Switch


class StepTime(NamedTuple):
    """How long one step of a model takes, and the switch before it."""

    span: StepSpan
    estimate: Estimate
    """Of its design alone, with what was moved ahead at the start."""
    values: Mapping[str, float]
    """Those of its design's parameters that are known."""
    switch_seconds: float
    """From the end of the step before, until its own control code begins."""
    seconds: float
    """From then until its end."""


def time_steps(spans: Sequence[StepSpan], values: Mapping[str, float], costs: Costs) -> list[StepTime]:
    """`values` are those of the model's parameters that are known."""

    @cache
    def switch_seconds(switch: Switch) -> tuple[float, float]:
        return _seconds(switch.early, costs), _seconds(switch.late, costs)

    known: dict[Hashable, tuple[Estimate, float, float]] = {}
    times, spare = [], 0.0
    for span in spans:
        own = _own_values(span, values)
        if (key := (span.shape, span.ahead, *own.items())) not in known:
            known[key] = _time_alone(span, own, costs)
        alone, ahead, waiting = known[key]
        early, late = switch_seconds(span.switch)
        hidden = min(ahead, max(0, spare - early))
        times.append(StepTime(span, alone, own, max(0, early - spare) + late, alone.array_seconds - hidden))
        spare = waiting
    return times


def _own_values(span: StepSpan, values: Mapping[str, float]) -> dict[str, float]:
    variables, own = {PARAMETER + name: value for name, value in values.items() if isinstance(value, int)}, {}
    for name, value in span.bound.step.values.items():
        if not isinstance(value, Affine):
            own[name] = value
        elif value.variables() <= variables.keys():
            own[name] = value.evaluate(variables)
    return own


def _time_alone(span: StepSpan, values: Mapping[str, float], costs: Costs) -> tuple[Estimate, float, float]:
    """With the seconds of the operations that were moved ahead, and those for which the step's end is awaited."""
    code, ops = span.code, span.code.program.ops
    ahead = [ops[number] for number in sorted(span.ahead)]
    rest = [op for number, op in enumerate(ops) if number not in span.ahead]
    data = txn.encode(code.lowered.design.graph.device, [*ahead, *rest])
    alone = estimate(code.lowered, code.live.launch, data, values, costs)
    waiting = alone.array_seconds - costs.seconds(_end_of_writing(alone)) - _seconds(ops[code.tail :], costs)
    return alone, _seconds(ahead, costs), max(0, waiting)


def _end_of_writing(alone: Estimate) -> int:
    """The cycle from which the command processor only waits, and takes tokens."""
    record, control = alone.record, alone.host.control
    writing = {number for number, each in record.accounts_of(control).items() if each.busy and each != TAKING_A_TOKEN}
    ends = [end for number, _, end in record.spans_of(control).tolist() if number in writing]
    ends += [skip.end for skip in record.skips if any(skip.spent[number] for number in writing)]
    return max(ends, default=0)


def _seconds(ops: Iterable[txn.Op], costs: Costs) -> float:
    return sum(nanoseconds(op, costs) for op in ops) / 1e9
