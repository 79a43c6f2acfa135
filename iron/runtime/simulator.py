"""The simulator as a back end.

Where the order of events cannot depend on the data, a launch from a given state always makes the same copies
and runs the same arithmetic. The first is simulated in full, with every check, and taped; later ones from that
state play the tape.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from iron.ir.physical import PhysicalDesign
from iron.runtime.backend import Job
from iron.runtime.simulation import Simulation, play
from iron.sim.dma import ChannelState
from iron.sim.machine import LONGEST_TAPE, Machine, Progress
from iron.sim.scheduler import Action

_TAPES = 8


class _State(Struct, frozen=True, cache_hash=True):
    """All of the array but its memory, while it rests between launches."""

    locks: tuple[int, ...]
    channels: tuple[ChannelState, ...]
    iterations: tuple[tuple[tuple[int, int], ...], ...]
    heads: tuple[int, ...]


class _Tape(NamedTuple):
    actions: Sequence[Action]
    words: int
    end: _State


class SimulatorBackend(Simulation):
    """Runs the configuration and the control code as bytes, and the cores' arithmetic in NumPy."""

    def __init__(self, design: PhysicalDesign, configuration: bytes, seed: int | None) -> None:
        super().__init__(design, partial(Machine, configuration, design, seed), seed)

    def _load(self) -> None:
        super()._load()
        self._channels = [self._machine.array.channel(program.channel) for program in self._design.programs]
        self._tiles = list(dict.fromkeys(channel.tile for channel in self._channels))
        self._ports = [port for core in self._machine.cores for port in core.ports]
        self._tapes: dict[tuple[object, object, _State | None], _Tape] = {}
        self._resting_in: _State | None = None
        """Where the last launch left the array, if its tape says."""

    def _launch(self, job: Job) -> None:
        machine = self._machine
        tapeable = job.predictable and self._seed is None
        start = (self._resting_in or self._state()) if tapeable else None
        key, self._resting_in = (job.code, job.moves, start), None
        if tape := self._tapes.get(key):
            self._play(tape, job, machine.progress)
            if tape.end is not start:
                self._restore(tape.end)
            self._resting_in = tape.end
            return
        machine.array.scheduler.tape = [] if tapeable else None
        super()._launch(job)
        if (actions := machine.array.scheduler.tape) is not None and all(core.image.loops for core in machine.cores):
            # Equal states are kept as one object, which is then quick to look up.
            end = self._state()
            end = next((each for _, _, each in (key, *self._tapes) if each and each == end), end)
            self._tapes[key], self._resting_in = _Tape(actions, machine.array.scheduler.host_words, end), end
            while len(self._tapes) > _TAPES or sum(len(t.actions) for t in self._tapes.values()) > LONGEST_TAPE:
                del self._tapes[next(iter(self._tapes))]
        machine.array.scheduler.tape = None

    def _state(self) -> _State:
        return _State(
            tuple(lock.value for lock in self._locks),
            tuple(channel.state() for channel in self._channels),
            tuple(tuple(tile.iterations.items()) for tile in self._tiles),
            tuple(port.head for port in self._ports),
        )

    def _restore(self, state: _State) -> None:
        for lock, value in zip(self._locks, state.locks, strict=True):
            lock.value = value
        for channel, saved in zip(self._channels, state.channels, strict=True):
            channel.restore(saved)
        for tile, counters in zip(self._tiles, state.iterations, strict=True):
            tile.iterations.update(counters)
        for port, head in zip(self._ports, state.heads, strict=True):
            port.head = head
        self._machine.settle()

    def _play(self, tape: _Tape, job: Job, progress: Progress | None) -> None:
        self._machine.write_memory(job.patched_code(), job.slots)
        play(tape.actions, tape.words, progress)
