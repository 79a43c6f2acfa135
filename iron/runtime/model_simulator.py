"""The simulator as a back end for a model.

A model's control code rewrites the whole array, so a tape cannot end by putting the array into another state, as it
does for one design. But a launch that repeats the one before mostly leaves the array as it found it. Such a launch is
taped, and the tape is played for as long as that launch is repeated, with whatever data.
"""

from collections.abc import Sequence
from typing import NamedTuple

from iron.runtime.backend import Job
from iron.runtime.simulation import Simulation, play
from iron.sim.scheduler import Action
from iron.sim.steps import NumpySteps, Stepping
from iron.steps.launches import ModelCode


class _Launched(NamedTuple):
    """The last launch."""

    code: ModelCode
    slots: Sequence[int]
    tape: Sequence[Action] | None = None
    words: int = 0


class ModelSimulation(Simulation):
    """Launches on one of the machines of `iron.sim.steps`, and tells it which step each operation belongs to."""

    def _load(self) -> None:
        super()._load()
        self._last: _Launched | None = None

    def _launch(self, job: Job) -> None:
        machine, last = self._machine, self._last
        assert isinstance(machine, Stepping) and isinstance(job.code, ModelCode)
        machine.spans, self._last = job.code.spans, _Launched(job.code, job.slots)
        repeats = last is not None and last.code is job.code and last.slots == job.slots
        if last and repeats and last.tape is not None:
            play(last.tape, last.words, machine.progress)
            self._last = last
        elif repeats and job.predictable and self._seed is None and isinstance(machine, NumpySteps):
            scheduler, before = machine.array.scheduler, machine.standing()
            scheduler.tape = []
            super()._launch(job)
            if machine.standing() == before:
                self._last = _Launched(job.code, job.slots, scheduler.tape, scheduler.host_words)
            scheduler.tape = None
        else:
            super()._launch(job)
