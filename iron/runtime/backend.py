"""What a session asks of whatever runs its launches: the simulator, or an NPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from iron.emit.control_code import ControlCode
from iron.ir.dtypes import Array
from iron.ir.physical import PhysicalDesign
from iron.lowering.pipeline import Lowered

if TYPE_CHECKING:
    from iron.sim.machine import Progress


class Job(NamedTuple):
    """One launch, but for the contents of its tensors."""

    code: ControlCode
    slots: Sequence[int]
    """The scratchpad's contents, or what to patch into the code."""
    moves: tuple[int, ...]
    """Those of the slots that move transfers."""
    predictable: bool
    """Whether the order of events follows from the code alone, whatever the data."""
    uploads: Sequence[int]
    """The arguments that the host has written for this launch."""
    downloads: Sequence[int]
    """The arguments that it reads afterwards."""

    def patched_code(self) -> bytes:
        """The very bytes that run."""
        return self.code.patched(self.slots)


class Backend(Protocol):
    """An array with one design loaded. Making one configures it."""

    @property
    def buffers(self) -> Sequence[Array]:
        """Host memory for each tensor, with its declared shape and type, kept across launches."""

    def launch(self, job: Job, progress: Progress | None) -> None:
        """Run a launch to its end. After an error or an interruption, the array is as after `reset`."""

    def reset(self) -> None:
        """Have the next launch find the array freshly configured. The buffers stay as they are."""

    def close(self) -> None:
        """Give back whatever it holds. It is not used again."""


class Loadable(Protocol):
    """What an NPU needs of a program."""

    @property
    def name(self) -> str: ...
    @property
    def lowered(self) -> Lowered: ...
    @property
    def design(self) -> PhysicalDesign: ...
    @property
    def xclbin(self) -> bytes: ...
    @property
    def pdi(self) -> bytes: ...
    @property
    def control_codes(self) -> Mapping[str, bytes]: ...
