"""The machines for a model, whose control code stops cores and starts them on other programs.

They too trust only the bytes. Which core has been started is told from what its program memory holds, and the steps of
the control code serve only to name things in messages.
"""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence

from iron.device.tiles import Coord
from iron.formats import txn
from iron.ir.diagnostics import Hang, Note, SimulationError
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.sim.hangs import core_notes, hang, names_of
from iron.sim.machine import Machine
from iron.sim.numpy_cores import Cascades, NumpyCore
from iron.sim.own_images import OwnImageMachine
from iron.steps.islands import Setup, program_pieces
from iron.steps.launches import StepSpan


class Stepping(Machine):
    """What the two have in common."""

    spans: Sequence[StepSpan] = ()
    """The steps of the control code that is launched next."""

    def _learn(self, setups: Sequence[Setup]) -> None:
        self._names = {setup: names_of(setup.design) for setup in setups}
        self._nearest: Sequence[Setup] = ()
        """The designs of this step and the next."""
        self._programs: dict[Coord, dict[Setup, tuple[CoreImage, list[tuple[int, bytes]]]]] = defaultdict(dict)
        for setup in setups:
            for core in setup.design.cores.values():
                self._programs[core.tile][setup] = core, list(program_pieces(setup.design, setup.cores, core))

    def _started(self, tile: Coord) -> tuple[Setup, CoreImage]:
        """The core whose whole program a tile holds, and would start on."""
        memory, programs = self.array.tile(tile).program, self._programs[tile]
        for setup in (*(each for each in self._nearest if each in programs), *programs):
            core, pieces = programs[setup]
            if all(memory.startswith(piece, start) for start, piece in pieces):
                return setup, core
        raise SimulationError(f"the core of tile {tile} is started on a program that no step has")

    def _execute(self, ops: Sequence[txn.Op], scratchpad: Sequence[int]) -> None:
        if not self.spans:
            super()._execute(ops, scratchpad)
        for number, span in enumerate(self.spans):
            self._nearest = [each.bound.setup for each in self.spans[number : number + 2]]
            self._design, self.array.names = span.bound.setup.design, self._names[span.bound.setup]
            try:
                super()._execute(ops[span.start : span.stop], scratchpad)
            except SimulationError as error:
                error.notes += ((span.bound.step.loc, f"this is in step {number}, {span.bound.part.name!r}"),)
                raise

    def unfinished_cores(self) -> list[str]:
        """None: the last waits of each step show that its cores have finished."""
        return []

    def hang(self, headline: str) -> Hang:
        for key, lock in self.array.locks.items():
            lock.name = self.array.names.get(key, lock.name)
        return hang(headline, self.array, self._core_notes(), self._design)

    def _core_notes(self) -> list[Note]:
        raise NotImplementedError


class NumpySteps(Stepping):
    """Runs the cores' arithmetic in NumPy."""

    def __init__(self, configuration: bytes, setups: Sequence[Setup], seed: int | None) -> None:
        self._learn(setups)
        self._running: dict[Coord, NumpyCore] = {}
        self._known: dict[CoreImage, NumpyCore] = {}
        """Each program has one core, however often it is started, so that a tape always means that one."""
        self._cascades: Cascades = {}
        super().__init__(configuration, None, seed)

    def _start(self, configuration: Sequence[txn.Op]) -> None:
        self.array.control_core, self.array.tapes_stores = self._control_core, True
        super()._start(configuration)

    def _control_core(self, tile: Coord, control: Mapping[str, int]) -> None:
        if control["reset"] and (core := self._running.pop(tile, None)):
            core.enabled, core.body = False, None
            for ends in [ends for ends in self._cascades if tile in ends]:
                del self._cascades[ends]
        elif control["enable"] and tile not in self._running:
            _, image = self._started(tile)
            if image in self._known:
                self._known[image].start()
            else:
                self._known[image] = NumpyCore(self.array, image, self._cascades)
            self._running[tile] = core = self._known[image]
            core.owed = sys.maxsize  # As on the array, only its inputs or its gate hold it back.
            self.array.scheduler.wake(core)

    def standing(self) -> list[object]:
        """Where the array and the cores stand between launches."""
        cores = {
            tile: (core, core.site, core.finished, [(port.head, port.holding, port.passed) for port in core.ports])
            for tile, core in self._running.items()
        }
        cascades = {ends: (wire.offered.value, wire.taken.value) for ends, wire in self._cascades.items()}
        return [*self.array.standing(), cores, cascades]

    def _core_notes(self) -> list[Note]:
        return list(core_notes([core for tile, core in self._running.items() if tile in self.array.names]))


class ImageSteps(Stepping, OwnImageMachine):
    """Runs every instruction of every core."""

    def __init__(self, pdi: bytes, host: PhysicalDesign, setups: Sequence[Setup], seed: int | None) -> None:
        self._learn(setups)
        super().__init__(host, {}, (), seed, pdi)

    def _control_core(self, tile: Coord, control: Mapping[str, int]) -> None:
        if control["enable"] and tile not in self.running:
            setup, core = self._started(tile)
            self._images[tile], self._compiled[tile] = core, setup.cores[core.name]
        super()._control_core(tile, control)

    def _core_notes(self) -> list[Note]:
        return [self._note(actor) for tile, actor in self.running.items() if tile in self.array.names]
