"""One core. It knows only its program's bytes, and nothing in it waits for a result: an early read gets the old one.

A `strict` core holds code to the rules that a compiler must keep, and starts with rubbish in its registers. Otherwise
it goes on wherever hardware would.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Mapping, Sequence

import numpy as np

from iron.device.isa import InstructionSet
from iron.device.tiles import PROGRAM_BYTES
from iron.ir.dtypes import Array
from iron.sim.vliw.blocks import TranslatedBlock, program_of
from iron.sim.vliw.errors import Fault, NotModelled
from iron.sim.vliw.forms import SPECIALISATIONS
from iron.sim.vliw.native.jit import driver
from iron.sim.vliw.native.state import WINDOW, MicroOperation, Stop, new_state
from iron.sim.vliw.operation import HALTED, NO_JUMP
from iron.sim.vliw.registers import layout_of, registers_at_reset
from iron.sim.vliw.surroundings import CASCADE_BYTES, Surroundings

TURN = 50_000
"""The cycles for which a core that never waits runs before other cores, or a key press, get their turn."""
CALLER = 0xFFFF0
"""The address that a function returns to when it is run by itself."""
_ONE_AT_A_TIME = threading.RLock()
"""All the cores of a process share their translations and their compiler."""


class VliwCore:
    """Runs a program from address 0. Read and set its registers by name, as in `core["r0"]`."""

    def __init__(
        self, isa: InstructionSet, code: bytes, surroundings: Surroundings | None = None, strict: bool = True
    ) -> None:
        self.isa, self.surroundings = isa, surroundings or Surroundings()
        self.is_done = False
        self.is_waiting = False
        """For a lock, the cascade or a stream."""
        with _ONE_AT_A_TIME:
            self._program, self._run = program_of(isa, bytes(code), strict), driver()
        self._runs = layout_of(isa).runs
        self._state = state = new_state()
        self._registers = memoryview(state.registers).cast("B")
        self._registers[:] = registers_at_reset(isa, rubbish=strict)
        self._mail = memoryview(state.mailbox).cast("B")
        self._words = self._mail.cast("i")
        self._kept: list[Array | TranslatedBlock] = []
        state.links, state.jump, state.stop = self._program.table_address, NO_JUMP, Stop.TRANSLATE
        state.access_cycle = -1

    def attach(self, address: int, memory: Array, written: Array | None = None) -> None:
        """Put a contiguous array at a multiple of 64 KiB. `written` has a byte for each word, which stores set."""
        assert address % WINDOW == 0 and memory.flags.c_contiguous and memory.nbytes <= WINDOW
        written = np.ones(WINDOW // 4, np.uint8) if written is None else written
        window, state = address // WINDOW, self._state
        state.memories[window], state.memory_sizes[window] = memory.ctypes.data, memory.nbytes
        state.written[window] = written.ctypes.data
        self._kept += memory, written

    def __getitem__(self, register: str) -> int:
        return int.from_bytes(self.bytes_of(register), "little")

    def __setitem__(self, register: str, value: int | bytes) -> None:
        """A number wraps to the register's bits."""
        number = value if isinstance(value, int) else int.from_bytes(value, "little")
        for offset, nbytes, bits in self._runs[register]:
            self._registers[offset : offset + nbytes] = (number % (1 << bits)).to_bytes(nbytes, "little")
            number >>= 8 * nbytes

    def bytes_of(self, register: str) -> bytes:
        return b"".join(self._registers[offset : offset + nbytes] for offset, nbytes, _ in self._runs[register])

    @property
    def issued(self) -> int:
        """The bundles so far. While it waits, the last is the one that waits."""
        return int(self._state.now + (self._stopped.issue + 1 if self.is_waiting else 0))

    @property
    def cycles(self) -> int:
        """The bundles so far, and the stalls of accesses that met in a bank. Waits are left out."""
        return int(self.issued + self._state.stalls)

    @property
    def pc(self) -> int:
        """The address of the bundle that waits, of the `done` that stopped it, or else of the next bundle."""
        if self._state.pc == HALTED:
            return int(self._state.halted_at)
        return int(self._stopped.address if self.is_waiting else self._state.pc)

    def start_at(self, address: int) -> None:
        self._state.pc = address

    def run(self, cycles: int) -> None:
        """Go on until it is done or must wait, or for about so many cycles."""
        state, address = self._state, ctypes.addressof(self._state)
        state.pause_at = state.now + cycles
        with _ONE_AT_A_TIME:
            while not self.is_done:
                self.is_waiting = not self._serve(state.stop)
                if self.is_waiting:
                    return
                self._run(address)
                self.is_done = state.stop == Stop.DRAINED
                if state.stop == Stop.PAUSE:
                    return

    def finish(self, most_cycles: int = 1 << 30) -> int:
        """Run until the code is done or returns, and give the bundles that it issued."""
        self.is_waiting = False
        while not self.is_done and not self.is_waiting and self.issued <= most_cycles:
            self.run(min(TURN, most_cycles + 1 - self.issued))
        if self.is_waiting:
            raise Fault("the core waits for ever", self.pc)
        if not self.is_done:
            raise Fault(f"the code has not returned after {most_cycles} cycles")
        return self.issued

    def late_writes(self) -> list[str]:
        """The registers that were still to be written when it returned."""
        return [
            write.register
            for bundle, _, issue in self._program.translator.pipelines[self._state.pipeline]
            for translation in bundle.translations
            for write in translation.instruction.effects.writes
            if issue + write.cycle > 0 and not write.register.startswith("sr")
        ]

    @property
    def _stopped(self) -> MicroOperation:
        return MicroOperation.from_address(self._state.stopped_at)

    def _serve(self, stop: int) -> bool:
        """Do what native code stopped for. Returns whether it can go on."""
        match stop:
            case Stop.TRANSLATE:
                self._enter_block()
            case Stop.SPECIALISE:
                self._specialise()
            case Stop.PAUSE:
                pass
            case _:
                try:
                    return self._ask_surroundings(stop)
                except Fault as fault:
                    raise self._fault(str(fault)) from None
        return True

    def _ask_surroundings(self, stop: int) -> bool:
        words, surroundings = self._words, self.surroundings
        match stop:
            case Stop.ACQUIRE:
                return surroundings.acquire(words[0], words[1])
            case Stop.RELEASE:
                surroundings.release(words[0], words[1])
            case Stop.CASCADE_IN:
                return self._deliver(surroundings.read_cascade())
            case Stop.CASCADE_OUT:
                return surroundings.write_cascade(bytes(self._mail[:CASCADE_BYTES]))
            case Stop.STREAM_IN:
                word = surroundings.read_stream()
                if word is None and words[0]:
                    return False
                value, last = word or (0, False)
                self._deliver(np.array([value, word is not None, last], np.uint32).tobytes())
            case Stop.STREAM_OUT:
                sent = surroundings.write_stream(words[1] % (1 << 32), bool(words[2]))
                if not sent and words[0]:
                    return False
                self._deliver(sent.to_bytes(4, "little"))
            case Stop.READ_REGISTER:
                self._deliver(surroundings.read_register(words[0]).to_bytes(4, "little"))
            case Stop.WRITE_REGISTER:
                surroundings.write_register(words[0], words[1] % (1 << 32))
            case Stop.UNWRITTEN if surroundings.was_delivered(words[0]):
                pass
            case _:
                raise Fault(self._complaint(Stop(stop)))
        return True

    def _deliver(self, reply: bytes | None) -> bool:
        if reply is not None:
            ctypes.memmove(self._state.replies[self._state.stop], reply, len(reply))
        return reply is not None

    def _enter_block(self) -> None:
        state, program = self._state, self._program
        if state.pc in (CALLER, HALTED):
            block = program.translator.drain(state.pipeline)
            self._kept.append(block)
        elif state.pc >= PROGRAM_BYTES:
            raise Fault(f"the core jumps to {state.pc:#x}, which is past its program memory")
        else:
            block = program.link(state.pc, state.pipeline, self["le"])
        state.cursor = block.address

    def _specialise(self) -> None:
        table = int.from_bytes(self._mail[:8], "little")
        row, *modes = self._mail[8:28].cast("I")
        try:
            SPECIALISATIONS[table].add(row, modes)
        except NotModelled as error:
            raise self._fault(f"uses {error}, which is not modelled") from None

    def _complaint(self, stop: Stop) -> str:
        address, nbytes = self._words[:2]
        return {
            Stop.UNWRITTEN: f"reads the word at {address:#x}, which was never written",
            Stop.STRAY: f"accesses {nbytes} bytes at {address:#x}, where there is no memory",
            Stop.MISALIGNED: f"accesses {nbytes} bytes at {address:#x}, which is misaligned",
            Stop.MISALIGNED_TARGET: f"goes to {address:#x}, which is no multiple of 16",
            Stop.MISSHAPEN_LOOP: "ends a loop that is misaligned, or ends in a delay slot or with a part-word store",
            Stop.HASTY_LOOP: "ends a loop too close to its set-up",
        }[stop]

    def _fault(self, complaint: str) -> Fault:
        stopped = self._stopped
        bundle = self._program.translator.bundle(self._program.code, stopped.address)
        culprits = [each for each in bundle.translations if each.operands.buffer_info()[0] == stopped.operands]
        text = culprits[0].instruction.text() if culprits else bundle.text()
        return Fault(f"`{text}` {complaint}", stopped.address)


def call(
    isa: InstructionSet,
    code: bytes,
    memories: Sequence[Array] = (),
    scalars: Sequence[int] = (),
    *,
    stack: int = 0,
    entry: int = 0,
    registers: Mapping[str, int | bytes] | None = None,
    most_cycles: int = 1 << 30,
) -> VliwCore:
    """Run one function strictly, by Peano's calling convention, and give the core as the function leaves it.

    Pointer n is the start of memory n, which is changed in place. Each memory has a window of addresses to itself, so
    an access past its end is a fault. The rounding and saturation modes start as rubbish, unless `registers` sets them.
    """
    core = VliwCore(isa, code)
    for number, memory in enumerate([*memories, np.full(stack, 0xA5, np.uint8)], start=1):
        core.attach(number * WINDOW, memory)
    start: dict[str, int | bytes] = {"sp": (len(memories) + 1) * WINDOW, "lr": CALLER, "crsat": 3, "crrnd": 13}
    start |= {f"p{n}": (n + 1) * WINDOW for n in range(len(memories))}
    start |= {f"r{n}": int(value) for n, value in enumerate(scalars)}
    for name, value in (start | dict(registers or {})).items():
        core[name] = value
    expected = {name: core[name] for name in (*isa.convention.preserved, "sp", "crsat", "crrnd")}
    core.start_at(entry)
    core.finish(most_cycles)
    if changed := [name for name, value in expected.items() if core[name] != value]:
        raise Fault(f"the code returns with {', '.join(changed)} changed")
    if late := core.late_writes():
        raise Fault(f"the code returns with {', '.join(late)} still to be written")
    return core
