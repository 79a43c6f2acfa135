"""The build report of a model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from types import SimpleNamespace as Row

from iron.device.tiles import PROGRAM_BYTES
from iron.emit.control_code import ControlCode
from iron.emit.text import render
from iron.steps.pipeline import LoweredModel


def model_report(model: LoweredModel, codes: Mapping[str, ControlCode], unchecked: Sequence[str]) -> str:
    """Each design with its share of the array, the kernel's arguments, and each step with its switch."""
    graph = model.host.design.graph
    calls = Counter(bound.part for steps in model.steps.values() for bound in steps)
    designs = [
        Row(
            name=part.name,
            calls=count,
            cores=len(part.lowered.design.cores),
            links=len(part.lowered.design.links),
            largest=max((core.code.size for core in part.lowered.cores.values()), default=0),
            reporting=len(part.reporting),
            is_polled=part.is_polled,
        )
        for part, count in calls.items()
    ]
    sequences = [
        Row(
            name=name,
            bytes=len(code.data),
            steps=list(zip(model.steps[name], model.switches[name].before_steps, strict=True)),
            restored=model.switches[name].at_end.program_bytes,
        )
        for name, code in codes.items()
    ]
    return render(
        "model_report.txt.j2",
        name=graph.name,
        device=graph.device.name,
        designs=designs,
        capacity=PROGRAM_BYTES,
        arguments=graph.arguments,
        sequences=sequences,
        unchecked=unchecked,
    )
