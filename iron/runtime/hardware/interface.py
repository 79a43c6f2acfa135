"""What the hardware back end asks of the driver or of XRT."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol

from iron.device.tiles import NPU1, NPU2, Coord, Direction, Generation
from iron.ir.diagnostics import IronError

if TYPE_CHECKING:
    from iron.emit.control_code import ControlCode
    from iron.ir.dtypes import Array
    from iron.runtime.backend import Job, Loadable

RUN_TRANSACTION = 3
"""The first argument of a launch beside a PDI, which tells the firmware that the control code is a TXN stream."""
WATCHDOG_SECONDS = 2
"""How long the Linux driver lets a launch run, unless its module was loaded with another `tdr_timeout_ms`."""
_KEPT_CODES, _KEPT_BYTES = 8, 16 << 20
"""The most control code that stays in the device's heap of 64 MiB, which also holds the image."""

_NAMES = (
    (NPU1, r"RyzenAI-npu1|NPU Phoenix.*"),
    (NPU2, r"RyzenAI-npu[2456]|NPU (Strix|Krackan|Gorgon Point).*"),
)
_LATER_NAMES = r"RyzenAI-npu(3|9|10|11)(-[pv]f)?"


class DeviceError(IronError):
    """The NPU, its driver or XRT is missing, or has failed."""


def generation_of(name: str) -> Generation | None:
    """From the name that the driver gives the device. None for a name that is newer than this table."""
    if re.fullmatch(_LATER_NAMES, name):
        raise DeviceError(f"this machine's {name} has AIE4 cores, and iron compiles for npu1 and npu2 only")
    return next((generation for generation, pattern in _NAMES if re.fullmatch(pattern, name)), None)


class CommandState(IntEnum):
    """The state of a command, as the driver and XRT number it."""

    NEW = 1
    QUEUED = 2
    RUNNING = 3
    COMPLETED = 4
    ERROR = 5
    ABORT = 6
    SUBMITTED = 7
    TIMEOUT = 8
    NORESPONSE = 9


class TileStatus(NamedTuple):
    """One tile's status registers."""

    channels: Mapping[tuple[Direction, int], int]
    locks: Sequence[int]
    core: int = 0
    program_counter: int = 0


class Outcome(NamedTuple):
    """How a launch ended, and whatever is known of why."""

    state: CommandState
    tiles: Mapping[Coord, TileStatus] | None = None
    """The design's tiles while the launch was stuck."""
    operation: int | None = None
    """The index of the operation of the control code that the firmware had reached."""


class SharedBuffer(Protocol):
    """Host memory that the device can reach. The device does not see the host's caches."""

    @property
    def memory(self) -> Array:
        """Its bytes."""

    def upload(self) -> None:
        """Let the device see what the host wrote."""

    def download(self) -> None:
        """Let the host see what the device wrote."""

    def free(self) -> None: ...


class Context(Protocol):
    """Columns of the array, with one program loaded and its arguments bound."""

    def run(self, job: Job, seconds: float) -> Outcome:
        """Launch, and wait no longer than that for the end."""

    def close(self) -> None: ...


class Npu(Protocol):
    """An open device."""

    @property
    def name(self) -> str: ...
    @property
    def firmware(self) -> str: ...

    def require_flow(self, program: Loadable) -> None:
        """Refuse a program whose flow cannot be launched this way."""

    def allocate(self, nbytes: int, what: str) -> SharedBuffer:
        """A buffer for a tensor. `what` names it in an error."""

    def load(self, program: Loadable, arguments: Sequence[SharedBuffer]) -> Context:
        """The arguments are buffers that `allocate` gave."""

    def close(self) -> None: ...


class CodeBuffers:
    """The control codes that were launched last, on the device. A launch rewrites only the words that it patches."""

    def __init__(self, allocate: Callable[[int], SharedBuffer]) -> None:
        self._allocate = allocate
        self._held: dict[ControlCode, tuple[SharedBuffer, Sequence[int] | None]] = {}
        """Each with the slots that it is patched for. The one that was used last comes last."""

    def holding(self, job: Job) -> SharedBuffer:
        buffer, slots = self._held.pop(job.code) if job.code in self._held else (self._new_copy(job.code.data), None)
        self._held[job.code] = buffer, None
        if slots != job.slots:
            job.code.patch(buffer.memory, job.slots)
            buffer.upload()
        self._held[job.code] = buffer, job.slots
        return buffer

    def _new_copy(self, code: bytes) -> SharedBuffer:
        while self._held and (len(self._held) == _KEPT_CODES or self._held_bytes() + len(code) > _KEPT_BYTES):
            self._free_oldest()
        buffer = self._allocate(len(code))
        buffer.memory.data[: len(code)] = code
        return buffer

    def _held_bytes(self) -> int:
        return sum(len(code.data) for code in self._held)

    def _free_oldest(self) -> None:
        buffer, _ = self._held.pop(next(iter(self._held)))
        buffer.free()

    def free(self) -> None:
        while self._held:
            self._free_oldest()
