"""The profile of one launch."""

import os
from collections.abc import Mapping
from pathlib import Path

from iron.check.launch import Launch
from iron.emit.text import render
from iron.report import findings
from iron.report.markup import markup
from iron.report.measurement import Measurement
from iron.report.quantities import percent, si
from iron.sim.timing import Estimate


class Profile:
    """Where the time of a launch goes. Every figure is an estimate from the timing model, but for `measured`."""

    def __init__(
        self,
        estimate: Estimate,
        launch: Launch,
        parameters: Mapping[str, float],
        machine: str | None,
        measured: Measurement | None = None,
    ) -> None:
        self.estimate, self.launch, self.parameters, self.machine = estimate, launch, parameters, machine
        self.graph, self.sequence = estimate.design.graph, launch.shape.sequence.name
        self.seconds = estimate.seconds
        """One of many launches, as the host sees it."""
        self.array_seconds = estimate.array_seconds
        """The part of that from the start of the control code until the array is done."""
        self.cores = findings.core_times(estimate)
        self.loads = findings.loads(estimate, self.cores)
        self.limit, self.bottleneck = findings.bottleneck(estimate, self.cores, self.loads[0])
        self.roofline = findings.roofline(estimate)
        self.assumptions = estimate.assumptions
        self.measured = measured
        """What an NPU's trace recorded, if the profile was made with one."""
        self.comparisons = findings.comparisons(estimate, self.cores, measured) if measured else []

    @property
    def loading_seconds(self) -> float:
        """Configuring the array. It is part of `seconds` only where cores stop after one launch."""
        return self.estimate.loading_seconds

    @property
    def title(self) -> str:
        parts = [f"{self.graph.name!r} on {self.graph.device.name}"]
        if self.machine:
            parts.append(f"machine {self.machine!r}")
        if len(self.graph.sequences) > 1:
            parts.append(f"sequence {self.sequence!r}")
        parts += [f"{name} = {value}" for name, value in self.parameters.items()]
        return ", ".join(parts)

    def __repr__(self) -> str:
        return f"<profile of {self.title}: an estimated {si(self.seconds, 's')}>"

    def __str__(self) -> str:
        return render("profile/summary.txt.j2", profile=self, si=si, percent=percent).rstrip("\n")

    def trace(self) -> str:
        """JSON in the Trace Event format, which Perfetto opens."""
        from iron.report.trace import trace_json

        return trace_json(self.estimate, self.title, self.measured)

    def html(self) -> str:
        """The report, as one page that needs no other file."""
        return markup("page.html.j2", profile=self, body=self._repr_html_())

    def _repr_html_(self) -> str:
        from iron.report.page import drawings

        pictures = drawings(self.estimate, self.launch, self.cores, self.measured)
        return markup("report.html.j2", profile=self, si=si, percent=percent, **pictures)

    def files(self) -> dict[str, bytes]:
        """What `iron profile` writes, by file name."""
        files = {"trace.json": self.trace().encode(), "report.html": self.html().encode()}
        return {**files, "trace.bin": self.measured.data} if self.measured else files

    def save(self, directory: str | os.PathLike[str]) -> None:
        files = self.files()
        Path(directory).mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            Path(directory, name).write_bytes(data)
