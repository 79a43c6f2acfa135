"""A simulator of the array that executes the emitted bytes."""

from iron.sim.machine import Machine
from iron.sim.races import RaceWarning
from iron.sim.replaying import Replay, replay

__all__ = ["Machine", "RaceWarning", "Replay", "replay"]
