"""An NPU as a back end, through pyxrt. None of this has run on one: see docs/hardware.md."""

from __future__ import annotations

import importlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from iron.device.tiles import WORD
from iron.emit.mlir import module_names
from iron.ir.diagnostics import Hang, IronError, LaunchError, here
from iron.ir.dtypes import UINT32
from iron.lowering.control.flows import state_at_risk
from iron.lowering.fit.budget import aligned
from iron.runtime.backend import Job
from iron.sim.machine import Progress
from iron.toolchain import images, tools

if TYPE_CHECKING:
    from iron.runtime.program import Program

_GENERATIONS = {"npu1": ("npu1", "Phoenix"), "npu2": ("npu4", "npu5", "npu6", "Strix", "Krackan")}
"""What the driver's name for each generation contains."""
_RUN_TRANSACTION = 3
"""The opcode that an xclbin's kernel takes first."""
_CODE_ARGUMENT = 1
_DEFAULT_SECONDS = "10"
_KEPT = 32
"""How many control codes stay on the device, whose heap for them is 64 MiB."""


class DeviceError(IronError):
    """XRT or the NPU has failed."""


class StateError(LaunchError):
    """The ELF flow might not keep what the design keeps between launches."""


@contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, IndexError, MemoryError) as error:
        raise DeviceError(f"XRT cannot {what}: {str(error).strip()}", hint="`iron doctor` checks the set-up") from None


def import_pyxrt() -> Any:
    try:
        return importlib.import_module("pyxrt")
    except ImportError as error:
        raise tools.ToolError(f"pyxrt cannot be imported: {error}", hint=tools.SOURCES["pyxrt"]) from None


def has_full_elf(pyxrt: Any) -> bool:
    """The last of the calls that the ELF flow makes came in May 2026."""
    return hasattr(pyxrt.run, "get_ctrl_scratchpad_bo")


class Npu:
    """The first device that XRT knows."""

    def __init__(self) -> None:
        self.xrt = import_pyxrt()
        with _reporting("open an NPU"):
            self.device = self.xrt.device(0)
            self.name: str = self.device.get_info(self.xrt.xrt_info_device.name)
        self.generation = next((g for g, marks in _GENERATIONS.items() if any(m in self.name for m in marks)), None)

    def upload(self, buffer: Any) -> None:
        buffer.sync(self.xrt.xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE)

    def download(self, buffer: Any) -> None:
        buffer.sync(self.xrt.xclBOSyncDirection.XCL_BO_SYNC_BO_FROM_DEVICE)


class _XclbinContext:
    """The control code is a buffer, which any launch may rewrite."""

    def __init__(self, npu: Npu, program: Program, arguments: Sequence[Any]) -> None:
        self._npu, self._arguments, xrt = npu, arguments, npu.xrt
        xclbin = xrt.xclbin(str(images.build_xclbin(program.design, program.files())))
        npu.device.register_xclbin(xclbin)
        self._context = xrt.hw_context(npu.device, xclbin.get_uuid())
        self._kernel = xrt.kernel(self._context, images.XCLBIN_KERNEL)
        group = self._kernel.group_id(_CODE_ARGUMENT)
        self._code_buffer = lru_cache(_KEPT)(lambda size: xrt.bo(npu.device, size, xrt.bo.cacheable, group))
        self._written: bytes | None = None

    def start(self, job: Job) -> Any:
        code = job.code.patched(job.slots)
        buffer = self._code_buffer(len(code))
        if code != self._written:
            buffer.write(code, 0)
            self._npu.upload(buffer)
            self._written = code
        return self._kernel(_RUN_TRANSACTION, buffer, len(code), *self._arguments)


class _ElfContext:
    """The control code is part of the ELF, so each new run-time size adds another ELF to the context."""

    def __init__(self, npu: Npu, program: Program, arguments: Sequence[Any]) -> None:
        self._npu, self._arguments = npu, arguments
        elf, self._pdi = images.build_full_elf(program.design, program.files())
        self._context = npu.xrt.hw_context(npu.device, npu.xrt.elf(str(elf)))
        symbols = module_names(program.design)[1]
        self._kernels = {e.control_code: f"{images.ELF_KERNEL}:{symbols[n]}" for n, e in program.sequences.items()}
        self._runs: dict[bytes, tuple[Any, Any]] = {}

    def _new_run(self, code: bytes, slots: int) -> tuple[Any, Any]:
        """A run with its arguments set, and its scratchpad."""
        xrt = self._npu.xrt
        if code not in self._kernels:
            name = f"sized{len(self._kernels)}"
            elf = images.assemble_full_elf(self._pdi, name, len(self._arguments), {"sequence": code})
            self._context.add_config(xrt.elf(str(elf)))
            self._kernels[code] = f"{name}:sequence"
        run = xrt.run(xrt.ext.kernel(self._context, self._kernels[code]))
        for number, buffer in enumerate(self._arguments):
            run.set_arg(number, buffer)
        return run, run.get_ctrl_scratchpad_bo() if slots else None

    def start(self, job: Job) -> Any:
        code = job.code.data
        latest = self._runs.pop(code) if code in self._runs else self._new_run(code, len(job.slots))
        run, scratchpad = self._runs[code] = latest
        if len(self._runs) > _KEPT:
            del self._runs[next(iter(self._runs))]
        if job.slots:
            np.frombuffer(scratchpad.map(), UINT32)[: len(job.slots)] = job.slots
            self._npu.upload(scratchpad)
        run.start()
        return run


def _require_one_image(program: Program) -> None:
    if stateful := state_at_risk(program.design.graph):
        raise StateError(
            "this is kept between launches, but in the ELF flow a change of sequence or run-time size may reset it",
            stateful[0],
            hint="compile with flow='xclbin'",
        )


def _timeout_ms() -> int:
    text = os.environ.get("IRON_TIMEOUT") or _DEFAULT_SECONDS
    try:
        if 0 < (milliseconds := math.ceil(float(text) * 1000)) < 1 << 32:
            return milliseconds
    except (ValueError, OverflowError):
        pass
    raise LaunchError(f"IRON_TIMEOUT must be a positive number of seconds, not {text!r}")


class XrtBackend:
    def __init__(self, program: Program) -> None:
        self._program, self._timeout, self._npu = program, _timeout_ms(), Npu()
        npu, graph, full_elf = self._npu, program.design.graph, program.lowered.plan.scratchpad
        if npu.generation not in (None, graph.device.generation.name):
            raise LaunchError(
                f"the design is for {program.device}, but this machine's {npu.name} is an {npu.generation}",
                graph.loc,
                hint=f"build it with device={npu.generation!r}",
            )
        if full_elf and not has_full_elf(npu.xrt):
            hint = "update XRT to a build from June 2026 or later, or compile with flow='xclbin'"
            raise tools.ToolError("this pyxrt is too old for the ELF flow", hint=hint)
        if full_elf:
            _require_one_image(program)
        self._flow = _ElfContext if full_elf else _XclbinContext
        self._arguments, self.buffers = [], []
        for tensor in graph.tensors:
            with _reporting(f"allocate {tensor.nbytes} bytes for {tensor.name!r}"):
                buffer = npu.xrt.bo(npu.device, aligned(tensor.nbytes, WORD), npu.xrt.bo.host_only, 0)
                self._arguments.append(buffer)
                self.buffers.append(np.ndarray(tensor.shape, tensor.dtype, buffer.map()))
                self.buffers[-1].fill(0)
                npu.upload(buffer)
        roles = list(zip(self._arguments, (tensor.role for tensor in graph.tensors), strict=True))
        self._sent = [buffer for buffer, role in roles if role != "scratch"]
        self._results = [buffer for buffer, role in roles if role in ("output", "inout")]
        self._context: _ElfContext | _XclbinContext | None = self._load()

    def _load(self) -> _ElfContext | _XclbinContext:
        with _reporting(f"load design {self._program.name!r}"):
            return self._flow(self._npu, self._program, self._arguments)

    def launch(self, job: Job, progress: Progress | None) -> None:
        """After a failure or an interruption the array is in no useful state, and is configured afresh."""
        npu, states = self._npu, self._npu.xrt.ert_cmd_state
        context, self._context = self._context or self._load(), None
        with _reporting(f"launch design {self._program.name!r}"):
            for buffer in self._sent:
                npu.upload(buffer)
            state = context.start(job).wait(self._timeout)
            if state == states.ERT_CMD_STATE_COMPLETED:
                for buffer in self._results:
                    npu.download(buffer)
                self._context = context
                return
        del context
        if state == states.ERT_CMD_STATE_TIMEOUT:
            raise Hang(
                f"the launch timed out on the NPU: after {self._timeout / 1000:g} s, or at the driver's own limit",
                here(),
                hint="backend='sim' shows what a hang waits for; IRON_TIMEOUT sets the seconds to wait",
            )
        raise DeviceError(f"the launch ended in state {state.name}", here(), hint="dmesg may have the driver's reason")
