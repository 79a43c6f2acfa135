"""What the simulator's two back ends share: the host's buffers, loading, and the checks at the end of a launch."""

from collections.abc import Callable, Sequence

import numpy as np

from iron.ir.collector import collecting_rarely
from iron.ir.diagnostics import SimulationError, listed
from iron.ir.physical import PhysicalDesign
from iron.runtime.backend import Job
from iron.sim.host_memory import HostMemory
from iron.sim.machine import Machine, Progress
from iron.sim.scheduler import Action

_PROGRESS_STEPS = 100


def play(tape: Sequence[Action], words: int, progress: Progress | None) -> None:
    """Make the changes to memory that an earlier launch made, in which the host exchanged so many words."""
    stride = len(tape) // _PROGRESS_STEPS + 1 if progress else len(tape) + 1
    with np.errstate(all="ignore"):
        for start in range(0, len(tape), stride):
            for function, args in tape[start : start + stride]:
                function(*args)
            if progress:
                progress(words * start // len(tape))


class Simulation:
    """A back end that launches on a machine, which `configure` makes."""

    _comes_to_rest = True
    """Whether every launch must leave the locks as the configuration did."""

    def __init__(self, design: PhysicalDesign, configure: Callable[[], Machine], seed: int | None) -> None:
        self._design, self._configure, self._seed = design, configure, seed
        arguments = design.graph.arguments
        packed = arguments.pack()
        self.buffers = list(arguments.views(packed).values())
        self._host = HostMemory(packed, [arguments.describe(number) for number in range(len(packed))])
        self._load()

    def _load(self) -> None:
        with collecting_rarely():
            self._machine = machine = self._configure()
            machine.settle()
        self._locks = [machine.array.lock(lock.tile, lock.number) for lock in self._design.locks]
        self._resting = [lock.value for lock in self._locks]
        self._broken = False

    def reset(self) -> None:
        self._broken = True

    def close(self) -> None:
        """The simulator holds only memory, which goes with it."""

    def launch(self, job: Job, progress: Progress | None) -> None:
        """After an error or an interruption the array is in no useful state, and is configured afresh."""
        if self._broken:
            self._load()
        self._broken, self._machine.progress = True, progress
        with collecting_rarely():
            self._launch(job)
        self._broken = False

    def _launch(self, job: Job) -> None:
        self._machine.launch(job.patched_code(), self._host, job.slots)
        # With a seed, the next launch may begin while this one's cores are still busy, as on hardware.
        if self._seed is None or not job.predictable:
            self._finish()

    def _finish(self) -> None:
        machine = self._machine
        machine.settle()
        busy = machine.unfinished_cores()
        if busy or any(channel.at_host and channel.tasks for channel in machine.array.channels.values()):
            raise machine.hang(f"the launch ends, but {listed(busy) if busy else 'a fill'} can never finish")
        left = [lock.name for lock, value in zip(self._locks, self._resting, strict=True) if lock.value != value]
        if left and self._comes_to_rest:
            raise SimulationError(
                "the launch leaves objects in a FIFO, which the next launch would take as its own",
                notes=[(None, f"{name} is not back at its resting value") for name in left],
                hint="in every launch, each FIFO's consumers must take exactly what its producer gives",
            )
