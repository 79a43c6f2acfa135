"""How a meaning reads, writes and waits. `TracedInstruction` puts each of these into the cycle of the table."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from iron.device.isa import Instruction, InstructionSet, OperandTiming
from iron.device.isa.bundles import DELAY_SLOTS, WIDEST
from iron.sim.vliw import memory
from iron.sim.vliw.errors import NotModelled
from iron.sim.vliw.native import lanes
from iron.sim.vliw.native.lanes import Lanes, concatenate, from_scalar, get_operand, scalar, set_field, where
from iron.sim.vliw.native.specialising import Specialisation
from iron.sim.vliw.native.stages import ISSUE, Module, Moment, Phase, Stage
from iron.sim.vliw.native.state import REPLY_BYTES, Stop
from iron.sim.vliw.registers import LOOP_REGISTERS, RegisterStorage, layout_of

NO_JUMP = -1
HALTED = 0xFFFE0
"""Where `done` goes. Like the address that `VliwCore.call` returns to, it is past program memory."""

_BYPASS_PHASES = {
    "mov": (Phase.MOVE_BYPASS_WRITE, Phase.MOVE_BYPASS_READ),
    "vec": (Phase.MULTIPLIER_BYPASS_WRITE, Phase.MULTIPLIER_BYPASS_READ),
}


class TracedInstruction:
    """An instruction while its meaning is traced.

    What is traced serves all instructions of the same form, whichever registers and immediates they name. It finds
    those at run time in a list of words: `operand_words`, the return address, and each specialisation's table.
    """

    def __init__(self, isa: InstructionSet, instruction: Instruction, strict: bool) -> None:
        self.architecture = isa.name
        self.opcode = instruction.opcode
        self.name = instruction.opcode.operation
        """Mostly the mnemonic, without .2d or .3d."""
        self.module = Module(list(isa.slots).index(self.opcode.slot))
        self.specialisations: list[Specialisation] = []
        self.ends_block: int | None = None
        """The cycle after which it may change where the core goes."""
        self._instruction, self._layout, self._strict = instruction, layout_of(isa), strict
        self._letters = [field.letter for field in self.opcode.fields]
        self._word_count = len(operand_words(instruction, self._layout))

    def constant(self, value: int) -> Lanes:
        """A 32-bit scalar."""
        return Lanes(self.module.at(ISSUE), np.uint32, 1, f"<i32 {value}>")

    def zeros(self, nbytes: int) -> Lanes:
        return self.constant(0).resized(nbytes)

    # Registers. An operand goes by its letter in the table, and one that the syntax leaves out by its name.

    def inputs(self) -> list[str]:
        """The letters of the operands that it computes from, which leaves out an address."""
        address = ("p", "i") if self.opcode.addressing else ()
        return [letter for letter in self._letters if self.opcode.reads(letter) and letter not in address]

    def outputs(self) -> list[str]:
        return [letter for letter in self._letters if self.opcode.writes(letter) and letter != "p"]

    def has(self, operand: str) -> bool:
        return operand in self._letters or operand in self.opcode.timing.reads

    def nbytes(self, operand: str) -> int:
        return sum(run.nbytes for run in self._layout.runs[self._register(operand)])

    @property
    def result_bytes(self) -> int:
        """What a store moves, or what the first register that it writes holds."""
        return self.opcode.size if self.opcode.timing.memory == "store" else self.nbytes(self.outputs()[0])

    def read(self, operand: str) -> Lanes:
        """A scalar or an immediate is one uint32, and anything wider is bytes."""
        if operand in self._letters and isinstance(self._instruction.operand(operand), int):
            return get_operand(self.module.at(ISSUE), self._first_word(operand)).astype(np.uint32)
        access = self._access(operand, self._instruction.effects.reads)
        phase = _BYPASS_PHASES[access.bypass][1] if access.bypass else Phase.READ
        stage = self.module.at(Moment(access.cycle, phase))
        runs = self._layout.runs[access.register]
        if runs[0].nbytes == 4 and len(runs) == 1:
            return lanes.load(stage, self._place(stage, operand, 0), np.uint32)
        pieces = [lanes.load(stage, self._place(stage, operand, n), np.uint8, run.nbytes) for n, run in enumerate(runs)]
        return concatenate(pieces)

    def write(self, operand: str, value: Lanes) -> None:
        """The register takes as many bits as it has, and zeros if the value is narrower."""
        access = self._access(operand, self._instruction.effects.writes)
        phase = _BYPASS_PHASES[access.bypass][0] if access.bypass else Phase.WRITE
        stage = self.module.at(Moment(access.cycle, phase))
        data = value.resized(self.nbytes(operand)).moved_to(stage).view(np.uint8)
        start = 0
        for n, run in enumerate(self._layout.runs[access.register]):
            piece = data[start : start + run.nbytes]
            if run.bits < 32:
                piece = piece.view(np.uint32) & (1 << run.bits) - 1
            lanes.store(stage, self._place(stage, operand, n), piece)
            start += run.nbytes
        if access.register == "le":
            self.ends_block = access.cycle
        if access.register in LOOP_REGISTERS and self._strict:
            set_field(stage, "setup_cycle", from_scalar(stage, stage.issue_cycle()) + (access.cycle - 1))
            set_field(stage, "setup_address", from_scalar(stage, stage.own_field("address")))

    def is_signed(self, lane_type: str = "d") -> Lanes:
        """A type such as s16 is signed. Any other takes its sign from the selector that the instruction reads."""
        selectors = [name for name in self.opcode.timing.reads if "sign" in name]
        if lane_type.startswith("s") or not selectors:
            return self.constant(int(lane_type.startswith("s"))).bit(0)
        return self.read(selectors[0]).bit(0)

    def specialise(self, function: Callable[..., Lanes], nbytes: int, *inputs: Lanes, **modes: Lanes) -> Lanes:
        """`function(*inputs, **modes)` as `nbytes` bytes, where the function gets each mode as a Python integer."""
        specialisation = Specialisation(function, inputs, modes, nbytes)
        self.specialisations.append(specialisation)
        return specialisation.call(get_operand(specialisation.stage, self._word_count + len(self.specialisations)))

    # Memory.

    def address(self) -> Lanes:
        """Where it accesses memory. If it steps its pointer, this does that too."""
        pointer = self.read("p")
        if self.opcode.steps:
            self.write("p", pointer + self.step())
            return pointer
        return pointer + self.step() & memory.ADDRESS_MASK

    def step(self) -> Lanes:
        """What follows the pointer in the syntax: an offset, a step, or a walk, whose counters this advances."""
        if "i" not in self._letters:
            return self.constant(0)
        if (step := self.read("i")).nbytes == 4:
            return step
        # Each dimension is the registers m, dn, dj and dc. The first m is the step at the end of the whole walk.
        walk, stage = step.view(np.uint32), self.module.at(Moment(1, Phase.WRITE))
        step, inner_wrap = walk[0], self.constant(1).bit(0)
        for first in range(0, len(walk), 4):
            last, stride, count = walk[first + 1], walk[first + 2], walk[first + 3]
            wraps = count >= last
            step = where(inner_wrap & ~wraps, stride, step)
            count = where(inner_wrap, where(wraps, 0, count + 1 & memory.ADDRESS_MASK), count)
            lanes.store(stage, self._place(stage, "i", first + 3), count)
            inner_wrap = inner_wrap & wraps
        return step

    def load(self, address: Lanes, nbytes: int, *, aligned: bool = True, counts: bool = True) -> Lanes:
        """The bytes at a multiple of `nbytes`. If `aligned`, an address that is none is a mistake."""
        stage = self.module.at(Moment(self.opcode.timing.memory_cycles[0], Phase.LOAD))
        if aligned and self._strict:
            memory.check_aligned(stage, address, nbytes)
        if counts:
            memory.count_access(stage, address)
        data = memory.read(stage, address, nbytes, self._strict)
        if self._strict and nbytes == 4 and aligned:
            memory.check_written(stage, address, data)
        return data

    def load_when_known(self, address: Lanes, nbytes: int) -> Lanes:
        """Like `load`, for an address that is only known late. It may read ahead, and takes no bank's time."""
        return memory.read(address.stage, address, nbytes, strict=False)

    def store(self, address: Lanes, data: Lanes, *, aligned: bool = True, counts: bool = True) -> None:
        stage = self.module.at(Moment(self.opcode.timing.memory_cycles[1], Phase.WRITE))
        if aligned and self._strict:
            memory.check_aligned(stage, address, data.nbytes)
        if data.nbytes < 4:
            # Part of a word is stored by loading the word, and storing it again some cycles later.
            word = self.load(address, 4, aligned=False)
            position = (address & 4 - data.nbytes).astype(np.uint8)
            replaced = word.constant(np.arange(4) // data.nbytes * data.nbytes).equals(position)
            data = where(replaced, data.view(np.uint8).tile(4), word)
        if counts:
            memory.count_access(stage, address)
        memory.write(stage, address, data, self._strict)

    # Control.

    def jump(self, target: Lanes, taken: Lanes | None = None) -> None:
        """Go on at `target` after the delay slots."""
        destination = (target & memory.ADDRESS_MASK).astype(np.int64)
        misaligned = (destination % WIDEST).differs(0)
        if taken is not None:
            destination, misaligned = where(taken, destination, NO_JUMP), misaligned & taken
        misaligned.stage.stop_if(scalar(misaligned.stage, misaligned), Stop.MISALIGNED_TARGET, target)
        self._go_to(destination, 1 + DELAY_SLOTS)

    def halt(self) -> None:
        stage = self.module.at(Moment(1, Phase.WRITE))
        set_field(stage, "halted_at", from_scalar(stage, stage.own_field("address")))
        self._go_to(self.constant(HALTED), 1)

    def core_id(self) -> Lanes:
        """Its column times 65536, plus its row."""
        stage = self.module.at(ISSUE)
        return lanes.load(stage, self._place(stage, "core_id", 0), np.uint32)

    def cycle_count(self) -> Lanes:
        """The bundles that the core has issued before this one."""
        stage = self.module.at(ISSUE)
        return from_scalar(stage, stage.issue_cycle())

    def return_address(self) -> Lanes:
        return get_operand(self.module.at(ISSUE), self._word_count).astype(np.uint32)

    def request(self, stop: Stop, cycle: int, mail: Sequence[Lanes], when: Lanes | None = None) -> None:
        """Hold the whole pipeline in this cycle, until what is around the core has done something for it."""
        stage = self.module.at(Moment(cycle, Phase.REQUEST))
        stage.stop_if("true" if when is None else scalar(stage, when), stop, *mail)

    def reply(self, stop: Stop, cycle: int, nbytes: int) -> Lanes:
        """What a request of this cycle was answered with."""
        stage = self.module.at(Moment(cycle, Phase.REPLY))
        return lanes.load(stage, stage.offset(stage.state_field("replies"), stop * REPLY_BYTES), np.uint8, nbytes)

    def _go_to(self, destination: Lanes, cycle: int) -> None:
        set_field(self.module.at(Moment(cycle, Phase.WRITE)), "jump", destination)
        self.ends_block = cycle

    def _register(self, operand: str) -> str:
        return str(self._instruction.operand(operand)) if operand in self._letters else operand

    def _access(self, operand: str, accesses: Sequence[OperandTiming]) -> OperandTiming:
        position = self._letters.index(operand) if operand in self._letters else None
        for access in accesses:
            if (access.register, access.operand) == (self._register(operand), position):
                return access
        raise NotModelled(f"its use of {operand}")

    def _first_word(self, letter: str) -> int:
        before = self._instruction.operands[: self._letters.index(letter)]
        return len(operand_words(self._instruction._replace(operands=before), self._layout))

    def _place(self, stage: Stage, operand: str, run: int) -> str:
        """The address of one run of a register."""
        registers = stage.state_field("registers")
        if operand in self._letters:
            return stage.offset(registers, scalar(stage, get_operand(stage, self._first_word(operand) + run)))
        return stage.offset(registers, self._layout.runs[operand][run].offset)


def operand_words(instruction: Instruction, layout: RegisterStorage) -> list[int]:
    """Each immediate, and the offset of each run of each register."""
    words: list[int] = []
    for operand in instruction.operands:
        if isinstance(operand, int):
            words.append(operand)
        else:
            words += [run.offset for run in layout.runs[operand]]
    return words
