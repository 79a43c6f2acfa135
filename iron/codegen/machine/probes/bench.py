"""Writing one probe: its code on physical registers, the places of its operands and results, and its inputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np

from iron.codegen.machine.code import WIDE_FILES, Code, OpcodeFamily
from iron.codegen.machine.layout import Cycle, bundle_addresses, encode
from iron.codegen.machine.scheduling.blocks import close_block
from iron.codegen.machine.symbols import LinkValue
from iron.codegen.machine.target import Target
from iron.device.isa import Instruction, Opcode
from iron.device.isa.bundles import DELAY_SLOTS
from iron.device.tiles import WORD

Operand = LinkValue | str | int

SLOT = 64
"""The first so many bytes of a buffer hold scalars. After them, each piece of a vector has a slot of this size."""
INPUT_BYTES, OUTPUT_BYTES = 20 * SLOT, 6 * SLOT
HEADER_BYTES = 4 * WORD
"""The input starts with the address at which each core is to go on."""
INPUT, OUTPUT = LinkValue("buffer", "input"), LinkValue("buffer", "output")
FINISH = LinkValue("function", "finish")
"""Where the loop that runs the probes takes over again."""

SCALARS_IN, VECTORS_IN, SCALARS_OUT, VECTORS_OUT = "p4", "p5", "p6", "p7"
"""These walk through the buffers. A probe finds each at its first place."""
_GO_BETWEEN = "r15"
"""For the registers that cannot be loaded or stored."""
RESERVED = frozenset((SCALARS_IN, VECTORS_IN, SCALARS_OUT, VECTORS_OUT, _GO_BETWEEN))


def at(buffer: LinkValue, offset: int) -> LinkValue:
    """The address of a byte of a buffer."""
    return LinkValue(buffer.kind, buffer.name, buffer.offset + offset)


class ProbeRun(NamedTuple):
    """One run of a probe."""

    data: bytes
    """The whole input, but for its header, which is still noise."""
    results: Sequence[range]
    """The bytes of the output that the probe defines."""


class Probe(NamedTuple):
    """A short piece of machine code whose result shows whether a core behaves as the compiler expects."""

    name: str
    """What it is about, in words for the user."""
    cycles: Sequence[Cycle]
    trials: Sequence[ProbeRun]
    sender: Sequence[Cycle] = ()
    """What the core before it on the cascade runs meanwhile."""
    subject: Opcode | None = None
    """The form that it is the plain probe of, if any."""


def link(cycles: Sequence[Cycle], target: Target, start: int, symbols: Mapping[str, int]) -> bytes:
    """The bytes of some code that lies at `start`."""
    addresses = bundle_addresses(cycles, target)
    unlinked, relocations = encode(cycles, addresses, target)
    values = {**symbols, **labels_of(cycles, addresses, start)}
    code = bytearray(unlinked)
    for relocation in relocations:
        relocation.apply(code, 0, values[relocation.symbol.name])
    return bytes(code)


def labels_of(cycles: Sequence[Cycle], addresses: Sequence[int], start: int = 0) -> dict[str, int]:
    """The address of each label, for code that is loaded at `start`."""
    return {label: start + address for cycle, address in zip(cycles, addresses, strict=False) for label in cycle.labels}


class Bench:
    """Code is added in two ways.

    `add` leaves it to the back end's scheduler, which puts each instruction as early as the tables allow. So a result
    that comes later than they say, or an operand that is read later, shows. `bundle` gives one cycle as it stands.
    """

    def __init__(self, name: str, target: Target) -> None:
        self.name, self.target = name, target
        self.random = np.random.default_rng(crc32(name.encode()))
        self.cycles: list[Cycle] = []
        self._block: list[Code] = []
        self._labels: list[str] = []
        self._inputs: dict[str, list[range]] = {}
        self._results: list[range] = []
        self._next = {SCALARS_IN: HEADER_BYTES, VECTORS_IN: SLOT, SCALARS_OUT: 0, VECTORS_OUT: SLOT}
        """The offset that each pointer has reached."""

    # Code.

    def add(self, family: str | Opcode, *operands: Operand) -> None:
        """An instruction of a family, in whichever slot is free; or of just that opcode."""
        if isinstance(family, str):
            self._block.append(self.target.code(family, *operands))
        else:
            self._block.append(Code(OpcodeFamily(family.family, [family], (), ()), operands))

    def bundle(self, *instructions: tuple[str, *tuple[Operand, ...]], slots: Sequence[str] = ()) -> None:
        """Each instruction is its family and its operands. It takes its entry in `slots`, or else a free slot."""
        cycle = self._grow(1)[0]
        for number, (family, *operands) in enumerate(instructions):
            taken = {each.opcode.slot for each in cycle.instructions}
            wanted = {slots[number]} if slots else self.target.isa.slots.keys() - taken
            code = self.target.code(family, *operands)
            count = len(self.target.operation(code, {}).choices)
            choices = (self.target.form(code, {}, choice) for choice in range(count))
            _put(cycle, code, next(each for each in choices if each.opcode.slot in wanted))

    def idle(self, cycles: int) -> None:
        self._grow(cycles)

    def label(self, name: str) -> LinkValue:
        """For the next cycle."""
        self.settle()
        self._labels.append(name)
        return LinkValue("label", name)

    def settle(self) -> None:
        """Schedule what has been added, and wait for all its results."""
        block, self._block = self._block, []
        if not block:
            return
        operations = [self.target.operation(code, {}) for code in block]
        places, length = close_block(operations, [0] * len(block), set(), 1)
        cycles = self._grow(length)
        for code, place in zip(block, places, strict=True):
            _put(cycles[place.cycle], code, self.target.form(code, {}, place.choice))

    def jump(self, to: LinkValue) -> None:
        self.bundle(("j", to))
        self.idle(DELAY_SLOTS)

    def _grow(self, length: int) -> list[Cycle]:
        self.settle()
        cycles = [Cycle() for _ in range(length)]
        if cycles:
            cycles[0].labels, self._labels = self._labels, []
        self.cycles += cycles
        return cycles

    # Operands and results.

    def load(self, register: str) -> None:
        """Fill a register from the input. A trial gives the value under the register's name."""
        self._inputs[register] = [self._load_piece(piece) for piece in self._pieces(register)]

    def spoil(self, register: str) -> None:
        """Put noise in the start of a register, as soon as the tables say that it has been read."""
        self._load_piece(self._pieces(register)[0])

    def store(self, register: str) -> None:
        """Make a register one of the results."""
        for piece in self._pieces(register):
            pointer, step = (VECTORS_OUT, SLOT) if self._is_wide(piece) else (SCALARS_OUT, WORD)
            source = piece
            if not self.target.slots("store+", piece, pointer, step):
                self.add("mov", _GO_BETWEEN, piece)
                source = _GO_BETWEEN
            self.add("store+", source, pointer, step)
            self._results.append(self._take(pointer, step, self._nbytes(piece)))

    def input_memory(self, name: str, nbytes: int) -> LinkValue:
        """The address of the last slot of the input. A trial gives its contents under that name."""
        self._inputs[name] = [range(INPUT_BYTES - SLOT, INPUT_BYTES - SLOT + nbytes)]
        return at(INPUT, INPUT_BYTES - SLOT)

    def output_memory(self, nbytes: int) -> LinkValue:
        """The address of the last slot of the output, of which so many bytes count as a result."""
        self._results.append(range(OUTPUT_BYTES - SLOT, OUTPUT_BYTES - SLOT + nbytes))
        return at(OUTPUT, OUTPUT_BYTES - SLOT)

    def _load_piece(self, piece: str) -> range:
        pointer, step = (VECTORS_IN, SLOT) if self._is_wide(piece) else (SCALARS_IN, WORD)
        if self.target.slots("load+", piece, pointer, step):
            self.add("load+", piece, pointer, step)
        else:
            self.add("load+", _GO_BETWEEN, pointer, step)
            self.add("mov", piece, _GO_BETWEEN)
        return self._take(pointer, step, self._nbytes(piece))

    def _take(self, pointer: str, step: int, nbytes: int) -> range:
        start = self._next[pointer]
        self._next[pointer] += step
        limits = {VECTORS_IN: INPUT_BYTES - SLOT, VECTORS_OUT: OUTPUT_BYTES - SLOT}
        assert self._next[pointer] <= limits.get(pointer, SLOT), f"the buffers are too small for {self.name}"
        return range(start, start + nbytes)

    def _pieces(self, register: str) -> list[str]:
        """What is loaded and stored at once, lowest first."""
        parts = self.target.isa.registers.parts
        if self._is_wide(register) and self.target.slots("store+", register, VECTORS_OUT, SLOT):
            return [register]
        return list(parts[register])

    def _is_wide(self, register: str) -> bool:
        return self.target.isa.registers.file_of[register] in WIDE_FILES

    def _nbytes(self, piece: str) -> int:
        return self.target.isa.registers.bits(piece) // 8 if self._is_wide(piece) else WORD

    # The outcome.

    def trial(self, values: Mapping[str, bytes | int], defined_bytes: int | None = None) -> ProbeRun:
        """All else in the input is noise. Of the results, only the first `defined_bytes` count."""
        data = bytearray(self.random.bytes(INPUT_BYTES))
        for name, value in values.items():
            contents = value if isinstance(value, bytes) else np.int32(value).tobytes()
            for place in self._inputs[name]:
                data[place.start : place.stop], contents = contents[: len(place)], contents[len(place) :]
        assert len(data) == INPUT_BYTES, "each value fills its register"
        return ProbeRun(bytes(data), list(_first_bytes(self._results, defined_bytes or OUTPUT_BYTES)))

    def finish(self) -> list[Cycle]:
        """The code, which ends by handing back to the loop that runs the probes."""
        self.jump(FINISH)
        return self.cycles

    def probe(self, trials: Sequence[Mapping[str, bytes | int]] = ({},)) -> Probe:
        return Probe(self.name, self.finish(), [self.trial(values) for values in trials])


def _put(cycle: Cycle, code: Code, instruction: Instruction) -> None:
    cycle.instructions.append(instruction)
    for position, operand in enumerate(code.operands):
        if isinstance(operand, LinkValue):
            cycle.symbols.append((instruction.opcode.slot, position, operand))


def _first_bytes(places: Sequence[range], nbytes: int) -> Iterator[range]:
    for place in places:
        if nbytes > 0:
            yield place[:nbytes]
        nbytes -= len(place)
