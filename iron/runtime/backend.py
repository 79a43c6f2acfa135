"""What a program asks of whatever runs it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from iron.emit.control_code import ControlCode
from iron.ir.dtypes import Array
from iron.sim.machine import Progress


class Job(NamedTuple):
    """One launch."""

    sequence: str
    code: ControlCode
    slots: Sequence[int]
    """The parameters' words: the scratchpad's contents, or what to patch into the code."""
    moves: tuple[int, ...]
    """Those of the slots that move transfers."""
    predictable: bool
    """Whether the order of events follows from the code alone, whatever the data."""


class Backend(Protocol):
    """An array with one design loaded. Making one configures it."""

    @property
    def buffers(self) -> Sequence[Array]:
        """Host memory for each kernel argument, with its declared shape and type, kept across launches."""

    def launch(self, job: Job, progress: Progress | None) -> None: ...

    def close(self) -> None:
        """Give back whatever it holds. It is not used again."""
