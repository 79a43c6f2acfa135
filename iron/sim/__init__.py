"""A simulator of the array that executes the emitted bytes."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from iron.sim.machine import Machine
    from iron.sim.races import RaceWarning
    from iron.sim.replaying import Replay, replay
else:
    # The library needs only the timing model to choose its tiles, so the rest loads on first use.
    _MODULES = {"Machine": "machine", "RaceWarning": "races", "Replay": "replaying", "replay": "replaying"}

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = ["Machine", "RaceWarning", "Replay", "replay"]
