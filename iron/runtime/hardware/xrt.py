"""The NPU through XRT, AMD's runtime, and its Python binding pyxrt."""

from __future__ import annotations

import importlib
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np

from iron.emit.image import ELF_KERNEL, full_elf
from iron.emit.mlir import module_names
from iron.formats import xclbin
from iron.ir.diagnostics import LaunchError
from iron.ir.dtypes import UINT32, Array
from iron.lowering.control.flows import state_at_risk
from iron.runtime.backend import Job, Loadable
from iron.runtime.hardware import node
from iron.runtime.hardware.interface import (
    RUN_TRANSACTION,
    CodeBuffers,
    CommandState,
    Context,
    DeviceError,
    Outcome,
    SharedBuffer,
)
from iron.toolchain import tools

_CODE_ARGUMENT = 1
_KEPT = 32
"""How many control codes of the ELF flow stay on the device, whose heap for them is 64 MiB."""
_LOCKED_MEMORY = (
    "XRT locks its buffers in memory, which `ulimit -l` limits; raise memlock in /etc/security/limits.conf, "
    "or use backend='npu', which locks none"
)


class StateError(LaunchError):
    """The ELF flow might not keep what the design keeps between launches."""


@contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, IndexError, MemoryError) as error:
        hint = _LOCKED_MEMORY if "mmap" in str(error) else "`iron doctor` checks the set-up"
        raise DeviceError(f"XRT cannot {what}: {str(error).strip()}", hint=hint) from None


def import_pyxrt() -> Any:
    """XRT's Python module, or else an error that says how to get it."""
    try:
        return importlib.import_module("pyxrt")
    except ImportError as error:
        raise tools.ToolError(f"pyxrt cannot be imported: {error}", hint=tools.SOURCES["pyxrt"]) from None


def has_full_elf(pyxrt: Any) -> bool:
    """The last of the calls that the ELF flow makes came in May 2026."""
    return hasattr(pyxrt.run, "get_ctrl_scratchpad_bo")


class _Buffer:
    def __init__(self, xrt: Any, bo: Any) -> None:
        self._directions, self.bo = xrt.xclBOSyncDirection, bo
        self.memory: Array = np.frombuffer(bo.map(), np.uint8)

    def upload(self) -> None:
        with _reporting("send a buffer"):
            self.bo.sync(self._directions.XCL_BO_SYNC_BO_TO_DEVICE)

    def download(self) -> None:
        with _reporting("fetch a buffer"):
            self.bo.sync(self._directions.XCL_BO_SYNC_BO_FROM_DEVICE)

    def free(self) -> None:
        """pyxrt releases each object with its last reference."""
        del self.memory, self.bo


class XrtNpu:
    """The first device that XRT knows."""

    def __init__(self) -> None:
        self.xrt = import_pyxrt()
        with _reporting("open an NPU"):
            self.device = self.xrt.device(0)
            self.name: str = self.device.get_info(self.xrt.xrt_info_device.name)
        self.firmware = node.firmware_version()

    def require_flow(self, program: Loadable) -> None:
        if not program.lowered.plan.scratchpad:
            return
        if not has_full_elf(self.xrt):
            hint = "update XRT to a build from June 2026 or later, or compile with flow='xclbin'"
            raise tools.ToolError("this pyxrt is too old for the ELF flow", hint=hint)
        if stateful := state_at_risk(program.design.graph):
            raise StateError(
                "this is kept between launches, but in the ELF flow a change of sequence or run-time size may reset it",
                stateful[0],
                hint="compile with flow='xclbin'",
            )

    def allocate(self, nbytes: int, what: str) -> _Buffer:
        with _reporting(f"allocate {nbytes} bytes for {what}"):
            return _Buffer(self.xrt, self.xrt.bo(self.device, nbytes, self.xrt.bo.host_only, 0))

    def load(self, program: Loadable, arguments: Sequence[SharedBuffer]) -> Context:
        flow = _ElfContext if program.lowered.plan.scratchpad else _XclbinContext
        with _reporting(f"load design {program.name!r}"):
            return flow(self, program, [cast(_Buffer, buffer).bo for buffer in arguments])

    def close(self) -> None:
        self.device = None


def open_npu() -> XrtNpu:
    """This machine's NPU, through XRT."""
    return XrtNpu()


def _by_way_of_a_file(read: Callable[[str], Any], data: bytes) -> Any:
    """pyxrt takes a path, and reads the whole file at once."""
    with tempfile.TemporaryDirectory(prefix="iron-") as scratch:
        path = Path(scratch, "image")
        path.write_bytes(data)
        return read(str(path))


def _wait(run: Any, seconds: float) -> Outcome:
    state = run.wait(math.ceil(seconds * 1000))
    return Outcome(CommandState.__members__.get(state.name.removeprefix("ERT_CMD_STATE_"), CommandState.ERROR))


class _XclbinContext:
    """The control code is a buffer, which any launch may rewrite."""

    def __init__(self, npu: XrtNpu, program: Loadable, arguments: Sequence[Any]) -> None:
        self._arguments, xrt = arguments, npu.xrt
        image = _by_way_of_a_file(xrt.xclbin, program.xclbin)
        npu.device.register_xclbin(image)
        self._context = xrt.hw_context(npu.device, image.get_uuid())
        self._kernel = xrt.kernel(self._context, xclbin.KERNEL)
        group = self._kernel.group_id(_CODE_ARGUMENT)
        self._code = CodeBuffers(lambda nbytes: _Buffer(xrt, xrt.bo(npu.device, nbytes, xrt.bo.cacheable, group)))

    def run(self, job: Job, seconds: float) -> Outcome:
        with _reporting("launch"):
            buffer = cast(_Buffer, self._code.holding(job))
            return _wait(self._kernel(RUN_TRANSACTION, buffer.bo, len(job.code.data), *self._arguments), seconds)

    def close(self) -> None:
        self._kernel = self._context = None
        self._code.free()


class _ElfContext:
    """The control code is part of the ELF, so each new run-time size adds another ELF to the context."""

    def __init__(self, npu: XrtNpu, program: Loadable, arguments: Sequence[Any]) -> None:
        self._xrt, self._arguments, self._design, self._pdi = npu.xrt, arguments, program.design, program.pdi
        symbols = module_names(program.design)[1]
        codes = {symbols[name]: code for name, code in program.control_codes.items()}
        self._context = npu.xrt.hw_context(npu.device, self._elf(ELF_KERNEL, codes))
        self._kernels = {code: f"{ELF_KERNEL}:{symbol}" for symbol, code in codes.items()}
        self._runs: dict[bytes, tuple[Any, _Buffer | None]] = {}

    def _elf(self, kernel: str, codes: dict[str, bytes]) -> Any:
        return _by_way_of_a_file(self._xrt.elf, full_elf(self._design, self._pdi, codes, kernel))

    def _new_run(self, code: bytes, slots: int) -> tuple[Any, _Buffer | None]:
        """A run with its arguments set, and its scratchpad."""
        if code not in self._kernels:
            name = f"sized{len(self._kernels)}"
            self._context.add_config(self._elf(name, {"sequence": code}))
            self._kernels[code] = f"{name}:sequence"
        run = self._xrt.run(self._xrt.ext.kernel(self._context, self._kernels[code]))
        for number, buffer in enumerate(self._arguments):
            run.set_arg(number, buffer)
        return run, _Buffer(self._xrt, run.get_ctrl_scratchpad_bo()) if slots else None

    def run(self, job: Job, seconds: float) -> Outcome:
        code = job.code.data
        with _reporting("launch"):
            latest = self._runs.pop(code) if code in self._runs else self._new_run(code, len(job.slots))
            run, scratchpad = self._runs[code] = latest
            if len(self._runs) > _KEPT:
                del self._runs[next(iter(self._runs))]
            if scratchpad:
                scratchpad.memory.view(UINT32)[: len(job.slots)] = job.slots
                scratchpad.upload()
            run.start()
            return _wait(run, seconds)

    def close(self) -> None:
        self._runs.clear()
        self._context = None
