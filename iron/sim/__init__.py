"""A simulator of the array that executes the emitted bytes."""

from iron.sim.machine import Machine, replay
from iron.sim.races import RaceWarning

__all__ = ["Machine", "RaceWarning", "replay"]
