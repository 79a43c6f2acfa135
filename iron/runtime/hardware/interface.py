"""What the hardware back end asks of the driver or of XRT."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol

from iron.device.tiles import NPU1, NPU2, Coord, Direction, Generation
from iron.ir.diagnostics import IronError

if TYPE_CHECKING:
    from iron.ir.dtypes import Array
    from iron.runtime.backend import Job, Loadable

RUN_TRANSACTION = 3
"""The first argument of a launch beside a PDI, which tells the firmware that the control code is a TXN stream."""
WATCHDOG_SECONDS = 2
"""How long the Linux driver lets a launch run, unless its module was loaded with another `tdr_timeout_ms`."""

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


class State(IntEnum):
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

    state: State
    tiles: Mapping[Coord, TileStatus] | None = None
    """The design's tiles while the launch was stuck."""
    operation: int | None = None
    """The index of the operation of the control code that the firmware had reached."""


class Buffer(Protocol):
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

    def require_flow(self, program: Loadable) -> None:
        """Refuse a program whose flow cannot be launched this way."""

    def allocate(self, nbytes: int, what: str) -> Buffer:
        """A buffer for a tensor. `what` names it in an error."""

    def load(self, program: Loadable, arguments: Sequence[Buffer]) -> Context:
        """The arguments are buffers that `allocate` gave."""

    def close(self) -> None: ...


class CodeBuffer:
    """The control code on the device. It is uploaded only when it changes, and its buffer grows to the longest."""

    def __init__(self, allocate: Callable[[int], Buffer]) -> None:
        self._allocate = allocate
        self._buffer: Buffer | None = None
        self._code: bytes | None = None

    def holding(self, code: bytes) -> Buffer:
        if self._buffer is None or len(self._buffer.memory) < len(code):
            self.free()
            self._buffer = self._allocate(len(code))
        if code != self._code:
            self._buffer.memory.data[: len(code)] = code
            self._buffer.upload()
            self._code = code
        return self._buffer

    def free(self) -> None:
        if self._buffer is not None:
            self._buffer.free()
        self._buffer = self._code = None
