"""The profile of one launch of a model: each step, each switch, and the host."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from iron.emit.text import render
from iron.ir.diagnostics import Loc
from iron.report.findings import Bottleneck, Roofline
from iron.report.launch_profile import Profile
from iron.report.markup import markup
from iron.report.quantities import percent, si
from iron.sim.timing.host import loading_nanoseconds
from iron.sim.timing.steps import StepTime
from iron.steps.pipeline import LoweredModel

_MOST_STEPS_SHOWN = 40


class StepProfile(NamedTuple):
    """One step of a launch."""

    name: str
    loc: Loc
    start: float
    """Of its switch, from the start of the control code."""
    switch_seconds: float
    seconds: float
    program_bytes: int
    """What its switch writes to program memory."""
    alone: Profile
    """Of its design by itself."""


class DesignTime(NamedTuple):
    """All the steps that run one design."""

    name: str
    steps: int
    seconds: float
    switch_seconds: float
    slowest: StepProfile


class HostWork(NamedTuple):
    """What the host does for a launch, besides dispatching it."""

    copied_bytes: int
    patched_words: int


class ModelProfile(Profile):
    """`cores`, `loads` and `estimate` are those of the design that takes the most time."""

    def __init__(
        self,
        model: LoweredModel,
        sequence: str,
        times: Sequence[StepTime],
        host: HostWork,
        parameters: Mapping[str, float],
        machine: str | None,
    ) -> None:
        self.steps = _steps(times, machine)
        self.designs = _by_design(self.steps)
        """The one that takes the most time first."""
        top = self.designs[0]
        super().__init__(top.slowest.alone.estimate, top.slowest.alone.launch, parameters, machine)
        self._model, self.sequence, self.graph, self.host = model, sequence, model.model.host, host
        restoring = model.switches[sequence].at_end.late
        self.restoring_seconds = loading_nanoseconds(restoring, 0, self.estimate.costs) / 1e9
        """After the last step, to put back the programs of a lighter runtime sequence."""
        self.switch_seconds = self.restoring_seconds + sum(step.switch_seconds for step in self.steps)
        self.array_seconds = self.switch_seconds + sum(step.seconds for step in self.steps)
        self.host_seconds = self.estimate.costs.dispatch / 1e9
        self.seconds = self.array_seconds + self.host_seconds
        self.limit, self.bottleneck = self._bottleneck(top)
        rooflines = [step.alone.roofline for step in self.steps]
        operations, nbytes, compute, memory, _ = map(sum, zip(*rooflines, strict=True))
        self.roofline = Roofline(operations, nbytes, compute, memory, max(compute, memory) / self.seconds)
        self.assumptions = list(dict.fromkeys(text for step in self.steps for text in step.alone.assumptions))

    def _bottleneck(self, top: DesignTime) -> Bottleneck:
        if self.switch_seconds > max(top.seconds, self.host_seconds):
            share = percent(self.switch_seconds / self.seconds)
            return Bottleneck("switching", f"Switching takes {share} of the launch, which is more than any design.")
        if self.host_seconds > top.seconds:
            return Bottleneck("dispatch", "Dispatching the launch from the host takes longer than any design.")
        share = percent(top.seconds / self.seconds)
        return Bottleneck(self.limit, f"Design {top.name!r} takes {share} of the launch. {self.bottleneck}")

    @property
    def loading_seconds(self) -> float:
        """Configuring the array, once."""
        return loading_nanoseconds(self._model.loading, 0, self.estimate.costs) / 1e9

    def __str__(self) -> str:
        shown = self.steps if len(self.steps) <= _MOST_STEPS_SHOWN else ()
        return render("profile/steps.txt.j2", profile=self, shown=shown, si=si, percent=percent).rstrip("\n")

    def trace(self) -> str:
        """JSON in the Trace Event format, with a slice for each step and each switch."""
        slices = [("dispatch", 1, 0.0, self.host_seconds)]
        for step in self.steps:
            start = self.host_seconds + step.start
            slices.append((f"switch to {step.name}", 2, start, start + step.switch_seconds))
            slices.append((step.name, 3, start + step.switch_seconds, start + step.switch_seconds + step.seconds))
        events: list[dict[str, object]] = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": f"{name}, estimated"}}
            for track, name in enumerate(("host", "switches", "steps"), 1)
        ]
        for name, track, start, end in slices:
            first, last = round(start * 1e9), round(end * 1e9)
            if last > first:
                events.append(
                    {"ph": "X", "name": name, "pid": 1, "tid": track, "ts": first / 1e3, "dur": (last - first) / 1e3}
                )
        about = {"about": f"{self.title}: estimates from iron's timing model, not measurements"}
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ns", "otherData": about})

    def _repr_html_(self) -> str:
        pages = [design.slowest.alone._repr_html_() for design in self.designs]
        return markup("steps.html.j2", profile=self, pages=pages, si=si, percent=percent)


def _steps(times: Sequence[StepTime], machine: str | None) -> list[StepProfile]:
    by_identity = {id(time.estimate): time for time in times}

    @cache
    def alone(identity: int) -> Profile:
        time = by_identity[identity]
        return Profile(time.estimate, time.span.code.live.launch, time.values, machine)

    steps, start = [], 0.0
    for time in times:
        bound, written = time.span.bound, time.span.switch.program_bytes
        own = alone(id(time.estimate))
        steps.append(
            StepProfile(bound.part.name, bound.step.loc, start, time.switch_seconds, time.seconds, written, own)
        )
        start += time.switch_seconds + time.seconds
    return steps


def _by_design(steps: Sequence[StepProfile]) -> list[DesignTime]:
    groups = defaultdict(list)
    for step in steps:
        groups[step.name].append(step)
    designs = []
    for name, own in groups.items():
        seconds, switching = sum(step.seconds for step in own), sum(step.switch_seconds for step in own)
        designs.append(DesignTime(name, len(own), seconds, switching, max(own, key=lambda step: step.seconds)))
    return sorted(designs, key=lambda design: -design.seconds)
