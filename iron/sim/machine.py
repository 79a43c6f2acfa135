"""The whole simulated machine: the array, its cores and the command processor.

It is as hostile as hardware may be: the array moves only while the control code waits, and no further than
that wait needs. A push or a rewrite that is safe only if the DMAs are quick is therefore an error.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np

from iron.device.registers import split_address
from iron.device.tiles import Channel
from iron.formats import txn
from iron.ir.diagnostics import Hang, LaunchError
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.sim.array import ArrayState
from iron.sim.commands import CommandProcessor
from iron.sim.hangs import core_notes, hang, names_of
from iron.sim.host_memory import HostMemory
from iron.sim.numpy_cores import Cascades, NumpyCore
from iron.sim.races import Races, ToleratedRaces

Progress = Callable[[int], object]
"""Told now and then how many words the host has exchanged with the array in this launch."""

_BATCH = 2_000
_IDLE_STEPS = 400_000
"""After so many turns and copies with no word for the host and no core running, the DMAs must be going in circles."""
LONGEST_TAPE = 1 << 21


@lru_cache(maxsize=16)
def decode_stream(data: bytes, what: str) -> txn.Transaction:
    """The operations of a TXN stream. `what` names it in the error if it is damaged."""
    try:
        return txn.decode(data)
    except txn.FormatError as error:
        raise LaunchError(f"the {what} cannot be read: {error}") from None


@lru_cache(maxsize=16)
def _memory_ops(control_code: bytes) -> list[txn.Op]:
    def in_memory(address: int) -> bool:
        tile, offset = split_address(address)
        return offset < tile.kind.memory

    ops = decode_stream(control_code, "control code").ops
    writes = (txn.Write, txn.UpdateFromScratchpad)
    return [
        op for op in ops if isinstance(op, txn.CreateScratchpad) or (isinstance(op, writes) and in_memory(op.address))
    ]


class Machine:
    """A configured array. It keeps its state from one launch to the next."""

    def __init__(
        self,
        configuration: bytes | txn.Transaction,
        design: PhysicalDesign | None = None,
        seed: int | None = None,
        foreign: bool = False,
    ) -> None:
        """The design gives only the cores' programs, and names for messages. A seed shuffles the actors.

        The binaries of a `foreign` compiler may rely on a board's timing, as `iron.sim.races` describes.
        """
        stream = configuration
        if not isinstance(stream, txn.Transaction):
            stream = decode_stream(bytes(stream), "configuration")
        self.generation, self._design = stream.generation, design
        names = names_of(design) if design else {}
        races = ToleratedRaces(self._run_until) if foreign else Races()
        self.array = ArrayState(stream.columns, stream.generation, seed, names, races)
        self.cores: list[NumpyCore] = []
        self.progress: Progress | None = None
        self._start(stream.ops)

    def _start(self, configuration: Sequence[txn.Op]) -> None:
        self._execute(configuration, ())
        self._run_in_numpy(self._design.cores.values() if self._design else ())

    def _run_in_numpy(self, images: Iterable[CoreImage]) -> None:
        cascades: Cascades = {}
        self.cores = [NumpyCore(self.array, image, cascades) for image in images]

    def unfinished_cores(self) -> list[str]:
        """The names of those that have not come to the end of their body for every launch so far."""
        return [core.image.name for core in self.cores if core.body or core.owed]

    def launch(self, control_code: bytes, host: HostMemory, scratchpad: Sequence[int] = ()) -> None:
        """Run the control code to its end. The array may still be busy afterwards."""
        stream, array = decode_stream(bytes(control_code), "control code"), self.array
        if stream.generation != self.generation:
            raise LaunchError("the control code and the configuration are for different devices")
        array.host, array.scheduler.host_words = host, 0
        for core in self.cores:
            if not core.gate:
                core.owed += 1
            array.scheduler.wake(core)
        with np.errstate(all="ignore"):
            self._execute(stream.ops, scratchpad)
        for channel in list(array.channels.values()):
            if channel.at_host and channel.tasks and not channel.sends:
                self.settle()
                if channel.tasks:
                    raise self.hang(f"the control code ends, and {channel} never finishes")
                fault = f"the control code ends without waiting for {channel}, so the host may read too early"
                array.races.report(fault, over=lambda: True)

    def write_memory(self, control_code: bytes, scratchpad: Sequence[int]) -> None:
        """Run only those operations of the control code that write to tile memory."""
        self._execute(_memory_ops(control_code), scratchpad)

    def hang(self, headline: str) -> Hang:
        return hang(headline, self.array, list(core_notes(self.cores)), self._design)

    def settle(self) -> None:
        """Let the array run until nothing can move."""
        with np.errstate(all="ignore"):
            self._run_until(lambda: False)

    def _run_until(self, done: Callable[[], object]) -> bool:
        scheduler, idle = self.array.scheduler, 0
        while not done() and scheduler.ready and idle < _IDLE_STEPS:
            before, copies = (scheduler.host_words, scheduler.core_steps), scheduler.copies
            scheduler.run(_BATCH, done)
            is_idle = before == (scheduler.host_words, scheduler.core_steps)
            idle = idle + _BATCH + scheduler.copies - copies if is_idle else 0
            if scheduler.tape and len(scheduler.tape) > LONGEST_TAPE:
                scheduler.tape = None
            self._count_words(scheduler.host_words)
        return bool(done())

    def _count_words(self, words: int) -> None:
        """Told now and then how many the host has exchanged with the array in this launch."""
        if self.progress:
            self.progress(words)

    def wait_until(self, done: Callable[[], object], what: str) -> None:
        """Run the array just as far as a wait of the control code needs."""
        while not self._run_until(done):
            if self.array.scheduler.ready or not self._leave_words_in_streams():
                raise self.hang(f"the control code waits for {what}, and nothing can move")
            self.array.scheduler.tape = None

    def _leave_words_in_streams(self) -> bool:
        """As a last resort, let every sender finish whose remaining words fit its stream. Returns whether any did."""
        finished = [sender for sender in self.array.senders() if sender.leave_in_stream()]
        return bool(finished)

    def take_token(self, channel: Channel) -> None:
        """Run the array until a channel has a task-completion token, and use that up."""
        dma, what = self.array.channel(channel), str(self.array.channel(channel))
        if not (dma.tokens or dma.lost_token or any(task.token for task in dma.tasks)):
            what += ", where no task asks for a token"
        self.wait_until(lambda: dma.tokens, what)
        dma.tokens -= 1

    def _execute(self, ops: Sequence[txn.Op], scratchpad: Sequence[int]) -> None:
        processor = CommandProcessor(self.array, self, len(self.array.host.buffers), scratchpad)
        for op in ops:
            processor.execute(op)
            if isinstance(op, txn.LoadPdi):
                self._load_pdi(op.id)

    def _load_pdi(self, number: int) -> None:
        """A machine that is made from one configuration has it loaded already."""
