"""The interpreter. It knows only the bytes, and nothing in it waits for a result: a read too early gets the old value.

A write in cycle W of an instruction can be read from W + 1, or in W itself over a bypass. Two instructions that need
one port in one cycle, a stray or misaligned access, and a loop or a branch that breaks the rules are faults.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

import numpy as np

from iron.codegen.machine.code import AIE2, PART
from iron.codegen.machine.layout import SETUP_BYTES
from iron.codegen.machine.pipelining import LOOP_REGISTERS, SETUP_DISTANCE
from iron.device.isa import Instruction
from iron.device.isa.bundles import DELAY_SLOTS, WIDEST
from iron.ir.dtypes import Array
from iron.sim.vliw.semantics import Meaning, meaning_of

WINDOW = 1 << 16
"""Memory n is at the addresses from (n + 1) times this."""
_CALLER = 0xFFFF0
_ADDRESS_MASK, _WORD_MASK = (1 << 20) - 1, (1 << 32) - 1


class Fault(Exception):
    """The code did what the hardware would not do as meant."""


class _Port(NamedTuple):
    """An operand, and when and how it is read or written."""

    position: int
    parts: tuple[str, ...]
    cycle: int
    bypass: str | None


class _Decoded(NamedTuple):
    instruction: Instruction
    units: Sequence[tuple[str, int]]
    inputs: Sequence[Any]
    """With the immediates in place."""
    reads: Sequence[_Port]
    """In order of time."""
    writes: Sequence[_Port]
    address: int | None
    """Where among the inputs the pointer is. Its offset or step follows it."""
    meaning: Meaning | None


def _prepared(instruction: Instruction) -> _Decoded:
    opcode, timing = instruction.opcode, instruction.opcode.timing
    inputs: list[Any] = []
    reads: list[_Port] = []
    writes: list[_Port] = []
    address = None
    modes = ("crsat", "crrnd") if {"crsat", "crrnd"} & set(timing.reads) else ()
    named = list(zip((field.letter for field in opcode.fields), instruction.operands, strict=True))
    for letter, operand in named + [("mode", mode) for mode in modes]:
        if isinstance(operand, str) and letter in ("d", "e"):
            writes.append(
                _Port(len(writes), AIE2.registers.parts[operand], timing.write, opcode.bypass(operand, letter))
            )
            continue
        if isinstance(operand, str):
            reads.append(
                _Port(
                    len(inputs),
                    AIE2.registers.parts[operand],
                    timing.late.get(letter, 1),
                    opcode.bypass(operand, letter),
                )
            )
        address = len(inputs) if letter == "p" else address
        inputs.append(operand)
    meaning = None if opcode.branches or opcode.alias == "padd" else meaning_of(opcode)
    reads.sort(key=lambda port: port.cycle)
    return _Decoded(instruction, instruction.effects.units, inputs, reads, writes, address, meaning)


@lru_cache(maxsize=256)
def _program(code: bytes) -> dict[int, tuple[int, list[_Decoded]]]:
    """Each bundle's address to its size and its instructions."""
    return {
        address: (size, [_prepared(i) for i in bundle if i.opcode not in AIE2.fillers.values()])
        for address, size, bundle in AIE2.decode(code)
    }


def _rubbish() -> dict[str, Any]:
    random = Random(0)
    parts = sorted({part for parts in AIE2.registers.parts.values() for part in parts})
    wide = ("vector", "accumulator")
    registers = {
        p: random.randbytes(PART) if AIE2.registers.file_of.get(p) in wide else random.getrandbits(20) for p in parts
    }
    return registers | {"lc": 0, "crsat": 3, "crrnd": 13}


_RUBBISH = _rubbish()


class Core:
    """For one call of code that sits at address 0. `memories` are arrays of bytes, changed in place."""

    def __init__(self, code: bytes, memories: Sequence[Array], stack: int = 0) -> None:
        self.program = _program(code)
        self.memories = [*memories, np.full(stack, 0xA5, np.uint8)]
        self.registers = _RUBBISH | {"sp": len(self.memories) * WINDOW, "lr": _CALLER}
        self.now = 0
        self._agenda: dict[int, list[Iterator[int]]] = defaultdict(list)
        self._landing: dict[int, dict[str, tuple[Any, str | None]]] = defaultdict(dict)
        self._storing: dict[int, list[tuple[Array, bytes]]] = defaultdict(list)
        self._held: dict[int, set[str]] = defaultdict(set)
        self._branch: tuple[int, int | None] | None = None
        """The cycle of its last delay slot, and its target if it is taken."""
        self._setup = (0, 0)
        """The cycle and the address of the last write to a loop register."""
        self._pc = 0

    def call(self, scalars: Sequence[int] = (), most_cycles: int = 1 << 30) -> int:
        """Run until the code returns, and give the cycles that it took. Pointer n is the start of memory n."""
        self.registers.update((f"p{n}", (n + 1) * WINDOW) for n in range(len(self.memories) - 1))
        self.registers.update((f"r{n}", value & _WORD_MASK) for n, value in enumerate(scalars))
        expected = {name: self.registers[name] for name in (*AIE2.convention.preserved, "sp", "crsat", "crrnd")}
        with np.errstate(all="ignore"):
            while self._pc != _CALLER:
                if self.now >= most_cycles:
                    raise Fault(f"the code has not returned after {most_cycles} cycles")
                self._cycle(self._issue())
            cycles = self.now
            changed = [name for name, value in expected.items() if self.registers[name] != value]
            if changed or any(self._landing.values()):
                raise Fault(f"the code returns with {', '.join(changed) or 'a register still to be'} changed")
            while self._agenda or self._storing:
                self._cycle([])
        return cycles

    def _issue(self) -> list[Iterator[int]]:
        if self._pc not in self.program:
            raise Fault(f"no bundle starts at {self._pc:#x}")
        for decoded in self.program[self._pc][1]:
            for unit, cycle in decoded.units:
                if unit in self._held[self.now + cycle - 1]:
                    raise Fault(f"at {self._pc:#x}, {decoded.instruction.text()} finds {unit} in use")
                self._held[self.now + cycle - 1].add(unit)
        return [self._execute(decoded) for decoded in self.program[self._pc][1]]

    def _cycle(self, issued: list[Iterator[int]]) -> None:
        for execution in (*self._agenda.pop(self.now, ()), *issued):
            if (resumes := next(execution, None)) is not None:
                self._agenda[resumes].append(execution)
        if self._pc != _CALLER:
            self._advance()
        for part, (value, _) in self._landing.pop(self.now, {}).items():
            self.registers[part] = value
        for memory, data in self._storing.pop(self.now, ()):
            memory[:] = np.frombuffer(data, np.uint8, len(memory))
        self._held.pop(self.now, None)
        self.now += 1

    def _advance(self) -> None:
        here, registers = self._pc, self.registers
        size, bundle = self.program[here]
        self._pc += size
        if here == registers["le"] and registers["lc"]:
            cycle, address = self._setup
            if self._branch or size != WIDEST or here % WIDEST or registers["ls"] % WIDEST:
                raise Fault(f"the loop that ends at {here:#x} is misaligned, or ends in a delay slot")
            if self.now - cycle < SETUP_DISTANCE or here - address < SETUP_BYTES:
                raise Fault(f"the loop that ends at {here:#x} is too close to its set-up")
            if any(decoded.instruction.opcode.mnemonic.startswith("st.") for decoded in bundle):
                raise Fault(f"the loop that ends at {here:#x} has a part-word store in its last bundle")
            registers["lc"] -= 1
            self._pc = registers["ls"] if registers["lc"] else self._pc
        if self._branch and self._branch[0] == self.now:
            self._pc, self._branch = self._pc if self._branch[1] is None else self._branch[1], None

    def _read(self, port: _Port) -> Any:
        landing = self._landing.get(self.now, {}) if port.bypass else {}
        values: list[Any] = [
            landing[part][0] if part in landing and landing[part][1] == port.bypass else self.registers[part]
            for part in port.parts
        ]
        if len(values) == 1:
            return values[0]
        return b"".join(values) if isinstance(values[0], bytes) else values[0] | values[1] << 32

    def _write(self, port: _Port, value: Any, start: int) -> None:
        landing = self._landing[start + port.cycle]
        for n, part in enumerate(port.parts):
            if part in landing:
                raise Fault(f"near {self._pc:#x}, two instructions write {part} in one cycle")
            if isinstance(value, bytes):
                landing[part] = value[n * PART : (n + 1) * PART], port.bypass
            else:
                landing[part] = value >> 32 * n & (_WORD_MASK if part[0] == "r" else _ADDRESS_MASK), None
            if part in LOOP_REGISTERS:
                self._setup = self.now, self._pc

    def _memory(self, address: int, size: int) -> Array:
        number, offset = divmod(address - WINDOW, WINDOW)
        if not 0 <= number < len(self.memories) or offset % size or offset + size > len(self.memories[number]):
            raise Fault(f"near {self._pc:#x}, an access of {size} bytes at {address:#x} is stray or misaligned")
        return self.memories[number][offset : offset + size]

    def _execute(self, decoded: _Decoded) -> Iterator[int]:
        """Yields each later cycle in which it has something to read."""
        opcode, start = decoded.instruction.opcode, self.now - 1
        timing, inputs = opcode.timing, list(decoded.inputs)
        for port in decoded.reads:
            if port.cycle == 1:
                inputs[port.position] = self._read(port)
        if opcode.branches:
            target = inputs[-1] if inputs[0] else None
            if self._branch or (target or 0) % WIDEST:
                raise Fault(f"the branch at {self._pc:#x} is in a delay slot, or its target is misaligned")
            self._branch = self.now + DELAY_SLOTS, target
        loaded = []
        if (at := decoded.address) is not None:
            moved = inputs[at] + inputs[at + 1] & _ADDRESS_MASK
            if opcode.steps:
                self._write(_Port(0, (decoded.inputs[at],), 1, None), moved, start)
            if timing.memory:
                memory = self._memory(inputs[at] if opcode.steps else moved, opcode.size)
            if timing.memory == "load":
                yield start + timing.memory_cycles[0]
                loaded.append(memory.tobytes())
        for port in decoded.reads:
            if port.cycle > 1:
                if self.now < start + port.cycle:
                    yield start + port.cycle
                inputs[port.position] = self._read(port)
        if not decoded.meaning:
            return
        try:
            result = decoded.meaning(*loaded, *(inputs if at is None else inputs[:at] + inputs[at + 2 :]))
        except ValueError as error:
            raise Fault(f"in {decoded.instruction.text()}, {error}") from None
        if timing.memory == "store":
            self._storing[start + timing.memory_cycles[1]].append((memory, result))
        for port in decoded.writes:
            self._write(port, result[port.position] if isinstance(result, tuple) else result, start)
