"""The simulator as a back end that runs the image itself, every instruction of every core."""

import numpy as np

from iron.formats import image
from iron.ir.physical import PhysicalDesign
from iron.runtime.backend import Job
from iron.sim.images import ImageMachine
from iron.sim.machine import Progress
from iron.sim.memory import HostMemory


class ImageBackend:
    def __init__(self, design: PhysicalDesign, pdi: bytes, seed: int | None) -> None:
        device, tensors = design.graph.device, design.graph.tensors
        self.buffers = [np.zeros(tensor.shape, tensor.dtype) for tensor in tensors]
        self._host = HostMemory(self.buffers, [tensor.name for tensor in tensors])
        loaded = image.read(pdi)._replace(columns=device.columns)
        self._machine = ImageMachine(loaded, device.generation, design, seed, strict=True, most_cycles=None)

    def launch(self, job: Job, progress: Progress | None) -> None:
        self._machine.progress = progress
        self._machine.launch(job.code.patched(job.slots), self._host, job.slots)
        self._machine.settle()
