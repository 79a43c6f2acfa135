"""The simulator as a back end for a model."""

from iron.runtime.backend import Job
from iron.runtime.simulation import Simulation
from iron.sim.steps import Stepping
from iron.steps.launches import ModelCode


class ModelSimulation(Simulation):
    """Launches on one of the machines of `iron.sim.steps`, and tells it which step each operation belongs to."""

    def _launch(self, job: Job) -> None:
        assert isinstance(self._machine, Stepping) and isinstance(job.code, ModelCode)
        self._machine.spans = job.code.spans
        super()._launch(job)
