"""A program loaded on one array."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

import numpy as np
from msgspec import Struct

from iron.ir.diagnostics import LaunchError, here
from iron.lowering.pipeline import Lowered
from iron.runtime.arguments import Outputs
from iron.runtime.backend import Backend
from iron.runtime.entry import Entry, choose_entry
from iron.runtime.loaded import LoadedArray
from iron.runtime.state import StateKeeper

if TYPE_CHECKING:
    from iron.sim.machine import Progress


class Timings(Struct, frozen=True):
    """Seconds by the host's clock. On the simulator they time the simulator, not an NPU."""

    backend: str
    configuration: float
    first_launch: float
    steady_launches: tuple[float, ...]

    @property
    def steady(self) -> float:
        """The median of the launches after the first."""
        return float(np.median(self.steady_launches or (self.first_launch,)))

    def __str__(self) -> str:
        parts = [f"configuration {self.configuration * 1e3:.3f} ms", f"first launch {self.first_launch * 1e3:.3f} ms"]
        if self.steady_launches:
            parts.append(f"steady launch {self.steady * 1e3:.3f} ms (median of {len(self.steady_launches)})")
        return f"on {self.backend}: {', '.join(parts)}"


class Session:
    """The array keeps its state from one launch to the next: persistent locals, scratch tensors, FIFOs.

    If the array loses that state, a launch restores it or raises `StateLost`. On an NPU a session holds one of the
    device's few contexts, until it is closed, leaves its `with` or is collected.
    """

    def __init__(
        self, lowered: Lowered, entries: Mapping[str, Entry], backend: Backend, name: str, configuration_seconds: float
    ) -> None:
        self._entries, self._name, self._configuration_seconds = entries, name, configuration_seconds
        self._array: LoadedArray | None = LoadedArray(lowered, backend)
        self._runs_once = next((core for core in lowered.design.cores.values() if not core.loops), None)
        self._has_run = False
        self._keeper = StateKeeper(lowered.state, self._array) if lowered.state else None
        self.progress: Progress | None = None
        """Told now and then how many words a launch on the simulator has moved."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._array is None

    def close(self) -> None:
        """Give the array back, and with it whatever the design keeps there. Closing again does nothing."""
        array, self._array, self._keeper = self._array, None, None
        if array:
            array.close()

    def run(self, /, **arguments: object) -> Outputs:
        """Launch the design's only runtime sequence, or the one named "main"."""
        return self.launch(None, arguments)

    def launch(self, sequence: str | None, arguments: Mapping[str, object]) -> Outputs:
        """Launch a runtime sequence by name."""
        array = self._open_array()
        array.progress = self.progress
        call = choose_entry(self._entries, sequence).call(arguments)
        if self._has_run and (core := self._runs_once):
            raise LaunchError(
                f"core {core.name!r} runs once, and has finished, so a second launch would hang",
                here(),
                [(core.loc, "the core is declared here")],
                "let it loop, which is the default, or start again with program.load()",
            )
        if self._keeper:
            self._keeper.launch(call)
        else:
            array.run(call)
        self._has_run = True
        return array.results(call)

    def trace_of(self, sequence: str | None, arguments: Mapping[str, object]) -> bytes:
        """Launch a program that has a hardware trace, and give that. Only a session's first launch has it whole."""
        self.launch(sequence, arguments)
        return self._open_array().trace()

    def inject_state_loss(self) -> None:
        """Reload the array behind the session's back, as the driver does after a suspend. This is for tests."""
        self._open_array().backend.reset()

    def _open_array(self) -> LoadedArray:
        if self._array is None:
            raise LaunchError("the session is closed", here(), hint="program.load() opens another")
        return self._array

    def benchmark(self, runs: int, sequence: str | None, arguments: Mapping[str, object]) -> tuple[Timings, Outputs]:
        """Time `runs` launches, and give the last one's outputs."""
        if not isinstance(runs, int) or runs < 1:
            raise LaunchError(f"runs must be a whole number of at least 1, not {runs!r}", here())
        seconds = []
        for _ in range(runs):
            start = time.perf_counter()
            outputs = self.launch(sequence, arguments)
            seconds.append(time.perf_counter() - start)
        return Timings(self._name, self._configuration_seconds, seconds[0], tuple(seconds[1:])), outputs
