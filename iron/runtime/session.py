"""A program loaded on one array."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

import numpy as np
import numpy.typing as npt
from msgspec import Struct

from iron.ir.diagnostics import LaunchError, here
from iron.ir.dtypes import Array, is_float
from iron.runtime.arguments import as_tensor, check_names
from iron.runtime.backend import Backend
from iron.sim.machine import Progress

if TYPE_CHECKING:
    from iron.runtime.program import Program

Outputs = dict[str, npt.NDArray[np.generic]]


class Timings(Struct, frozen=True):
    """Wall-clock seconds on one back end. On the simulator they measure the simulator, not an NPU."""

    backend: str
    configuration: float
    first_launch: float
    steady_launches: tuple[float, ...]

    @property
    def steady(self) -> float:
        """The median of the launches after the first."""
        return statistics.median(self.steady_launches or (self.first_launch,))

    def __str__(self) -> str:
        steady = f", steady launch {self.steady * 1e3:.3f} ms (median of {len(self.steady_launches)})"
        return (
            f"on {self.backend}: configuration {self.configuration * 1e3:.3f} ms, "
            f"first launch {self.first_launch * 1e3:.3f} ms" + steady * bool(self.steady_launches)
        )


class Session:
    """The array keeps its state from one launch to the next: persistent locals, scratch tensors, FIFOs.

    On an NPU a session holds one of the device's few contexts, until it is closed, leaves its `with` or is collected.
    """

    def __init__(self, program: Program, backend: Backend, name: str, configuration_seconds: float) -> None:
        self._program, self._name = program, name
        self._backend: Backend | None = backend
        self._configuration_seconds, self._launches = configuration_seconds, 0
        self.progress: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._backend is None

    def close(self) -> None:
        """Give the array back, and with it whatever the design keeps there. Closing again does nothing."""
        backend, self._backend = self._backend, None
        if backend:
            backend.close()

    def run(self, /, **arguments: object) -> Outputs:
        """Launch the design's only runtime sequence, or the one named "main"."""
        return self.launch(None, arguments)

    def launch(self, sequence: str | None, arguments: Mapping[str, object]) -> Outputs:
        """Launch a runtime sequence by name."""
        if self._backend is None:
            raise LaunchError("the session is closed", here(), hint="program.load() opens another")
        entry, graph = self._program.sequence(sequence), self._program.design.graph
        check_names(arguments, entry.required, entry.known)
        job = entry.job(arguments)
        given = {t.name: as_tensor(t, arguments[t.name]) for t in graph.tensors if t.name in arguments}
        for core in self._program.design.cores.values() if self._launches else ():
            if not core.loops:
                raise LaunchError(
                    f"core {core.name!r} runs once, and has finished, so a second launch would hang",
                    here(),
                    [(core.loc, "the core is declared here")],
                    "let it loop, which is the default, or start again with program.load()",
                )
        buffers = list(zip(graph.tensors, self._backend.buffers, strict=True))
        for tensor, buffer in buffers:
            if tensor.name in given:
                buffer[...] = given[tensor.name]
            elif tensor.role == "output":
                buffer.fill(0)
        self._backend.launch(job, self.progress)
        self._launches += 1
        return {tensor.name: buffer.copy() for tensor, buffer in buffers if tensor.name in entry.results}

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


def random_tensor(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """Standard normal floats, or integers over the type's whole range."""
    if is_float(dtype):
        return rng.standard_normal(shape, np.float32).astype(dtype)
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()
