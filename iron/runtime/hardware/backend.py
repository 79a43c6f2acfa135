"""A program on an NPU: its buffers, its context and its launches, however the device is reached."""

from __future__ import annotations

import gc
import math
import os
import time
from typing import TYPE_CHECKING

from iron.ir.diagnostics import Hang, IronError, LaunchError, here
from iron.ir.dtypes import Array
from iron.runtime.backend import Job, Loadable
from iron.runtime.hardware import open_npu
from iron.runtime.hardware.interface import (
    WATCHDOG_SECONDS,
    CommandState,
    Context,
    DeviceError,
    Outcome,
    SharedBuffer,
    generation_of,
)
from iron.runtime.hardware.status import explain

if TYPE_CHECKING:
    from iron.sim.machine import Progress

_DEFAULT_SECONDS = "10"
"""Longer than the driver's watchdog, so that it matters only where that is off."""
_LONGEST_SECONDS = (1 << 32) // 1000
"""XRT counts a time-out in 32 bits of milliseconds."""


def _timeout_seconds() -> float:
    text = os.environ.get("IRON_TIMEOUT") or _DEFAULT_SECONDS
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < _LONGEST_SECONDS:
        raise LaunchError(f"IRON_TIMEOUT must be a positive number of seconds, not {text!r}")
    return seconds


class HardwareBackend:
    """Making one opens the NPU, allocates a buffer for each tensor and loads the image."""

    def __init__(self, program: Loadable, backend: str) -> None:
        self._program, self._timeout = program, _timeout_seconds()
        self._context: Context | None = None
        self._arguments: list[SharedBuffer] = []
        self.buffers: list[Array] = []
        self._npu = open_npu(backend)
        try:
            self._require_generation()
            self._npu.require_flow(program)
            self._allocate()
            self._context = self._load()
        except BaseException:
            self.close()
            raise

    def _require_generation(self) -> None:
        graph, generation = self._program.design.graph, generation_of(self._npu.name)
        if generation and generation != graph.device.generation:
            raise LaunchError(
                f"the design is for {graph.device.name}, but this machine's {self._npu.name} is an {generation.name}",
                graph.loc,
                hint=f"build it with device={generation.name!r}",
            )

    def _allocate(self) -> None:
        arguments = self._program.design.graph.arguments
        for number, size in enumerate(arguments.sizes):
            self._arguments.append(self._npu.allocate(size, arguments.describe(number)))
            self._arguments[-1].memory.fill(0)
        memories = [buffer.memory for buffer in self._arguments]
        arguments.write_constants(memories)
        self.buffers = list(arguments.views(memories).values())
        for buffer in self._arguments:
            buffer.upload()

    def _load(self) -> Context:
        try:
            return self._npu.load(self._program, self._arguments)
        except DeviceError:
            # The device has few contexts, and a program that was dropped holds its own until it is collected.
            gc.collect()
        return self._npu.load(self._program, self._arguments)

    def launch(self, job: Job, progress: Progress | None) -> None:
        """After a failure or an interruption the array is in no useful state, and is configured afresh."""
        context = self._context = self._context or self._load()
        try:
            for number in job.uploads:
                self._arguments[number].upload()
            start = time.monotonic()
            outcome = context.run(job, self._timeout)
            if outcome.state is not CommandState.COMPLETED:
                raise self._failure(job, outcome, time.monotonic() - start)
            for number in job.downloads:
                self._arguments[number].download()
        except BaseException:
            self.reset()
            raise

    def _failure(self, job: Job, outcome: Outcome, seconds: float) -> IronError:
        # Older drivers mark a launch that their watchdog stopped as aborted.
        if outcome.state is not CommandState.TIMEOUT and not (
            outcome.state is CommandState.ABORT and seconds >= WATCHDOG_SECONDS
        ):
            message = f"the launch ended in state {outcome.state.name} on the NPU"
            return DeviceError(message, here(), hint="`sudo dmesg` may have the driver's reason")
        if seconds >= self._timeout:
            message = f"the launch did not end within {self._timeout:g} s on the NPU"
            remedy = "IRON_TIMEOUT sets the seconds to wait"
        else:
            message = f"the driver's watchdog stopped the launch after {seconds:.1f} s"
            remedy = "split it, or load the amdxdna module with a larger tdr_timeout_ms"
        notes = explain(self._program.design, job.code, outcome)
        return Hang(message, here(), notes, f"backend='sim' shows what a hang waits for; if it is only long, {remedy}")

    def reset(self) -> None:
        context, self._context = self._context, None
        if context:
            context.close()

    def close(self) -> None:
        try:
            self.reset()
        finally:
            self._arguments, self.buffers = [], []
            self._npu.close()
