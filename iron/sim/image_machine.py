"""An array that is loaded from any compiler's image, and whose cores run their program memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from iron.device.isa import instruction_set
from iron.device.tiles import Coord, Generation
from iron.formats import txn
from iron.formats.image import Image
from iron.ir.diagnostics import Hang, LaunchError, Note, SimulationError
from iron.ir.physical import PhysicalDesign
from iron.sim.hangs import hang
from iron.sim.host_memory import HostMemory
from iron.sim.machine import Machine
from iron.sim.vliw.errors import CoreFault

if TYPE_CHECKING:
    from iron.sim.vliw.actor import CascadeLink, CoreActor

MOST_CYCLES = 1_000_000_000
"""By default, what all the cores together may run in one launch; and the words that the host's channels may move."""
_IDLING_CYCLES, _STRICT_IDLING_CYCLES = 200_000, 200_000_000
"""How long a core runs on while nothing waits for it. Other compilers' cores may well spin for ever."""
_CORE_STATUS, _CORE_DONE = 0x32004, 1 << 20


class ImageMachine(Machine):
    """It keeps its state from one launch to the next.

    If `strict`, the cores hold their code to the rules that a compiler must keep. Otherwise they go on wherever
    hardware would. A design gives only the names for messages, and a seed shuffles the actors.
    """

    def __init__(
        self,
        image: Image,
        generation: Generation,
        design: PhysicalDesign | None = None,
        seed: int | None = None,
        *,
        strict: bool = False,
        most_cycles: int | None = MOST_CYCLES,
    ) -> None:
        self.running: dict[Coord, CoreActor] = {}
        """The cores that have been enabled since their last reset."""
        self._image, self._architecture = image, generation.architecture
        self._strict, self._most_cycles = strict, most_cycles
        self._links: dict[tuple[Coord, Coord], CascadeLink] = {}
        self._paused: list[CoreActor] = []
        """Those that have used up a turn. They go on only when nothing else can, so spinning costs little."""
        self._earlier_cycles: Counter[Coord] = Counter()
        self._spent = 0
        self._loaded: int | None = None
        blank = txn.Transaction((0, 1), generation.code, image.columns, (), ())
        super().__init__(blank, design, seed, foreign=not strict)

    def _start(self, configuration: Sequence[txn.Op]) -> None:
        self.array.control_core = self._control_core
        if self._image.kind != "TXN" and not self._strict:
            self.array.fresh_word = 0  # Firmware clears a partition's memories between contexts.
        if not self._image.codes:
            self._configure(0)

    @property
    def cycles(self) -> dict[Coord, int]:
        """What each core has run since the image was loaded, with stalls in banks and without waits."""
        now = Counter({tile: actor.core.cycles for tile, actor in self.running.items()})
        return dict(sorted((self._earlier_cycles + now).items()))

    def launch(self, control_code: bytes, host: HostMemory, scratchpad: Sequence[int] = ()) -> None:
        self._spent = 0
        super().launch(control_code, host, scratchpad)

    def settle(self) -> None:
        """Let the array run until nothing can move, or only cores that seem to spin."""
        idle_at = self._spent + len(self.running) * (_STRICT_IDLING_CYCLES if self._strict else _IDLING_CYCLES)
        with np.errstate(all="ignore"):
            self._run_until(lambda: self._spent > idle_at and self._paused)

    def hang(self, headline: str) -> Hang:
        return hang(headline, self.array, self._core_notes(), self._design)

    def _core_notes(self) -> list[Note]:
        return [(None, actor.situation()) for _, actor in sorted(self.running.items())]

    def _run_until(self, done: Callable[[], object]) -> bool:
        try:
            while not super()._run_until(done):
                if not self._paused:
                    return False
                while self._paused:
                    self.array.scheduler.wake(self._paused.pop(0))
        except CoreFault as fault:
            raise self._explain(fault) from None
        return True

    def _explain(self, fault: CoreFault) -> SimulationError:
        return SimulationError(str(fault))

    def _configure(self, number: int) -> None:
        self._loaded = number
        self._execute(self._image.configurations[number].ops, ())
        if self.running:
            self.settle()

    def _load_pdi(self, number: int) -> None:
        """Firmware skips the PDI that is loaded. For another it resets all but the memories."""
        if not self._image.codes or number == self._loaded:
            return
        if number not in self._image.configurations:
            raise LaunchError(f"the control code loads PDI {number}, which the image does not hold")
        self.settle()
        for tile in list(self.running):
            self._reset_core(tile)
        self._links.clear()
        self.array.reset()
        self._configure(number)

    def _control_core(self, tile: Coord, control: Mapping[str, int]) -> None:
        if control["reset"]:
            self._reset_core(tile)
        elif tile in self.running:
            self.running[tile].enabled = bool(control["enable"])
            self.array.scheduler.wake(self.running[tile])
        elif control["enable"] and self.array.tile(tile).program:
            from iron.sim.vliw.actor import CoreActor

            isa = instruction_set(self._architecture)
            self.running[tile] = CoreActor(self.array, tile, isa, self._is_strict(tile), self._links, self._count_turn)
            self.array.scheduler.wake(self.running[tile])

    def _is_strict(self, tile: Coord) -> bool:
        return self._strict

    def _reset_core(self, tile: Coord) -> None:
        if actor := self.running.pop(tile, None):
            actor.enabled = False
            self._earlier_cycles[tile] += actor.core.cycles
            self.array.tile(tile).registers[_CORE_STATUS] = 0

    def _count_turn(self, actor: CoreActor, cycles: int) -> None:
        self._spent += cycles
        if actor.core.is_done:
            self.array.tile(actor.tile).registers[_CORE_STATUS] = _CORE_DONE
        elif not actor.core.is_waiting:
            self._paused.append(actor)
        self._limit(self._spent, "cycles of all its cores together")

    def _count_words(self, words: int) -> None:
        super()._count_words(words)
        self._limit(words, "words to and from the host")

    def _limit(self, count: int, what: str) -> None:
        if self._most_cycles is not None and count > self._most_cycles:
            raise Hang(
                f"the launch has not finished after {self._most_cycles:,} {what}",
                notes=self._core_notes(),
                hint="if it needs more, raise the limit with most_cycles= or --most-cycles",
            )
