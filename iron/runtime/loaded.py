"""A back end seen in terms of the design, with its tensors by name."""

from typing import TYPE_CHECKING

from iron.ir.arguments import RECEIPTS
from iron.ir.dtypes import UINT32
from iron.ir.trace import TRACE
from iron.lowering.pipeline import Lowered
from iron.runtime.arguments import Outputs
from iron.runtime.backend import Backend
from iron.runtime.entry import CheckedLaunch

if TYPE_CHECKING:
    from iron.sim.machine import Progress


class LoadedArray:
    """Copies a launch's inputs in and its results out. No other tensor is touched."""

    def __init__(self, lowered: Lowered, backend: Backend) -> None:
        self.backend, graph = backend, lowered.design.graph
        self.progress: Progress | None = None
        self._tensors = {tensor.name: buffer for tensor, buffer in zip(graph.tensors, backend.buffers, strict=True)}

    def run(self, call: CheckedLaunch) -> None:
        """Launch, and leave the results in the tensors."""
        for name, array in call.inputs.items():
            self._tensors[name][...] = array
        for name in call.entry.zeroed:
            self._tensors[name].fill(0)
        self.backend.launch(call.job, self.progress)

    def results(self, call: CheckedLaunch) -> Outputs:
        """Copies of what the launch just run gives its caller."""
        return {name: self._tensors[name].copy() for name in call.entry.results}

    def mark(self) -> int:
        """For a design that counts its launches: how many the array had seen before the one just run."""
        return int(self._tensors[RECEIPTS].view(UINT32)[0])

    def trace(self) -> bytes:
        """For a design with a hardware trace: its buffer."""
        return self._tensors[TRACE].tobytes()

    def close(self) -> None:
        self._tensors.clear()
        self.backend.close()
