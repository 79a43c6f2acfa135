"""Translates a program, a block at a time, into lists of micro-operations in the order of the pipeline.

A block is a run of bundles that ends where the core may go elsewhere: after a branch's delay slots, or at the end of
the hardware loop. It is translated for the instructions that are in flight when it starts, and holds whatever of
theirs and its own falls within its cycles. So nothing is left to decide about timing when it runs, and the use of
ports is checked here, once. Programs that have the same bytes in the same place share the block.
"""

from __future__ import annotations

from array import array
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from iron.device.isa import Instruction, InstructionSet
from iron.device.isa.bundles import DELAY_SLOTS, WIDEST, DecodeError
from iron.device.tiles import PROGRAM_BYTES
from iron.sim.vliw import sequencing
from iron.sim.vliw.bundles import PHASES, IssuedBundle, Translation
from iron.sim.vliw.claims import BRANCH, Reservations
from iron.sim.vliw.errors import Fault
from iron.sim.vliw.native.jit import compile_waiting
from iron.sim.vliw.native.state import Stop

_LONGEST_BLOCK = 256
_MOST_BUNDLES = 100_000
"""A translator that holds more is let go with the last core that uses it."""


class InFlight(NamedTuple):
    """A bundle that has issued, and whose effects are not all over."""

    bundle: IssuedBundle
    address: int
    issue: int
    """Its cycle of issue, counted from the start of the block."""


Pipeline = tuple[InFlight, ...]


class TranslatedBlock:
    """Its micro-operations, and the addresses of its first and last bundles."""

    def __init__(self, code: bytes, first: int, last: int, issued: list[InFlight], cycles: int, ending: array[int]):
        self.code, self.first, self.last = code, first, last
        """`code` is all the bytes that it depends on."""
        self._kept = issued, ending
        compile_waiting()
        timed = [
            (time + issue * PHASES, function.address, operands, issue, address)
            for bundle, address, issue in issued
            for time, function, operands in bundle.stages
            if 0 <= time + issue * PHASES < cycles * PHASES
        ]
        timed.sort(key=itemgetter(0))
        self._words = array("q", chain.from_iterable(row[1:] for row in timed)) + ending[: sequencing.WORDS]
        self.address = self._words.buffer_info()[0]


class Translator:
    """Remembers the translations for one instruction set. Only a `strict` one holds code to a compiler's rules."""

    def __init__(self, isa: InstructionSet, strict: bool) -> None:
        self.isa, self.strict = isa, strict
        self.pipelines: list[Pipeline] = [()]
        """By the numbers that native code knows them by."""
        self._numbers: dict[Pipeline, int] = {(): 0}
        self._sizes: dict[int, int] = {}
        self._instructions: dict[tuple[Instruction, int], Translation] = {}
        self._bundles: dict[tuple[bytes, int], IssuedBundle] = {}
        self._blocks: dict[tuple[int, int], list[TranslatedBlock]] = {}

    @property
    def is_full(self) -> bool:
        return len(self._bundles) + len(self.pipelines) > _MOST_BUNDLES

    def block(self, code: bytes, pc: int, pipeline: int, loop_end: int) -> TranslatedBlock:
        """The block that starts at `pc`, and does not run past the end of the loop."""
        known = self._blocks.setdefault((pc, pipeline), [])
        for block in known:
            if code.startswith(block.code, pc) and not block.first <= loop_end < block.last:
                return block
        known.insert(0, self._translate(code, pc, self.pipelines[pipeline], loop_end))
        del known[32:]
        return known[0]

    def drain(self, pipeline: int) -> TranslatedBlock:
        """What is left to do of the instructions in flight, when no more issue."""
        issued = list(self.pipelines[pipeline])
        cycles = max((issue + bundle.span for bundle, _, issue in issued), default=0)
        return TranslatedBlock(b"", 0, 0, issued, cycles, sequencing.stopping(Stop.DRAINED))

    def bundle(self, code: bytes, address: int) -> IssuedBundle:
        data = code[address : address + self._size(code, address)]
        bundle = self._bundles.get((data, 0)) or self._decode(code, address, data, 0)
        if bundle.calls:
            back = self._after_delay_slots(code, address)
            return self._bundles.get((data, back)) or self._decode(code, address, data, back)
        return bundle

    def _translate(self, code: bytes, first: int, pipeline: Pipeline, loop_end: int) -> TranslatedBlock:
        """A bundle that is at fault starts a block of its own, since the core may never get there."""
        issued, reservations = list(pipeline), Reservations()
        for entry in pipeline:
            reservations.add(entry.bundle.claims, entry.issue)
        ends = (issue + cycle for bundle, _, issue in pipeline for cycle in bundle.ends_block)
        limit = min((end for end in ends if end > 0), default=_LONGEST_BLOCK)
        address = needed = first
        cycles = 0
        while cycles < limit:
            try:
                entry = InFlight(self.bundle(code, address), address, cycles)
                if conflict := reservations.add(entry.bundle.claims, cycles):
                    raise Fault(f"`{entry.bundle.text()}` {conflict}")
            except Fault as fault:
                if cycles:
                    break
                raise Fault(str(fault), address) from None
            issued.append(entry)
            if entry.bundle.ends_block:
                limit = min(limit, cycles + entry.bundle.ends_block[0])
            if entry.bundle.calls:
                needed = self._after_delay_slots(code, address)
            cycles += 1
            address += entry.bundle.size
            if entry.address == loop_end:
                break
        left = tuple(
            InFlight(bundle, at, issue - cycles) for bundle, at, issue in issued if issue + bundle.span > cycles
        )
        last = issued[-1]
        may_end_loop = _may_end_loop(last) and (BRANCH, cycles) not in reservations.held
        ending = sequencing.leaving(
            self.isa, self.strict, cycles, last.address, address, self._number(left), may_end_loop
        )
        return TranslatedBlock(code[first : max(address, needed)], first, last.address, issued, cycles, ending)

    def _number(self, pipeline: Pipeline) -> int:
        if pipeline not in self._numbers:
            self._numbers[pipeline] = len(self.pipelines)
            self.pipelines.append(pipeline)
        return self._numbers[pipeline]

    def _size(self, code: bytes, address: int) -> int:
        """A bundle's first byte tells its size."""
        if address >= len(code):
            raise Fault(f"the core runs past the end of its program, which has {len(code)} bytes")
        if code[address] not in self._sizes:
            try:
                self._sizes[code[address]] = self.isa.format_at(code, address).size
            except DecodeError:
                raise Fault(f"the bytes are no bundle of {self.isa.name.upper()}") from None
        return self._sizes[code[address]]

    def _after_delay_slots(self, code: bytes, address: int) -> int:
        for _ in range(1 + DELAY_SLOTS):
            address += self._size(code, address)
        return address

    def _decode(self, code: bytes, address: int, data: bytes, return_address: int) -> IssuedBundle:
        try:
            instructions = self.isa.bundle_at(code, address).instructions
        except DecodeError as error:
            raise Fault(str(error).removeprefix(f"at {address:#x}, ")) from None
        translations = []
        for instruction in instructions:
            if not self.isa.is_filler(instruction):
                key = instruction, return_address
                if key not in self._instructions:
                    self._instructions[key] = Translation(self.isa, instruction, self.strict, return_address)
                translations.append(self._instructions[key])
        bundle = self._bundles[data, return_address] = IssuedBundle(len(data), translations)
        return bundle


def _may_end_loop(entry: InFlight) -> bool:
    """Silicon has been seen to drop a part-word store in the last bundle of a loop."""
    opcodes = (each.instruction.opcode for each in entry.bundle.translations)
    stores_part = any(opcode.timing.memory == "store" and 0 < opcode.size < 4 for opcode in opcodes)
    return entry.bundle.size == WIDEST and entry.address % WIDEST == 0 and not stores_part


class ProgramMemory:
    """The bytes of a program memory, and a table from each address to the blocks that have started there."""

    def __init__(self, translator: Translator, code: bytes) -> None:
        self.translator, self.code = translator, code
        self._missing = sequencing.stopping(Stop.TRANSLATE)
        self._table = np.full(PROGRAM_BYTES // 2 + 1, self._missing.buffer_info()[0], np.int64)
        self.table_address = self._table.ctypes.data
        self._kept: list[tuple[TranslatedBlock, array[int]]] = []

    def link(self, pc: int, pipeline: int, loop_end: int) -> TranslatedBlock:
        """Find or translate a block, and let native code find it from now on."""
        block = self.translator.block(self.code, pc, pipeline, loop_end)
        link = sequencing.linking(
            self.translator.isa, pipeline, block.first, block.last, block.address, int(self._table[pc // 2])
        )
        self._kept.append((block, link))
        self._table[pc // 2] = link.buffer_info()[0]
        return block


_TRANSLATORS: dict[tuple[InstructionSet, bool], Translator] = {}
_program = lru_cache(maxsize=64)(ProgramMemory)


def program_of(isa: InstructionSet, code: bytes, strict: bool) -> ProgramMemory:
    """Some machine code, ready to run. Programs of one instruction set share their translations."""
    if (isa, strict) not in _TRANSLATORS or _TRANSLATORS[isa, strict].is_full:
        _TRANSLATORS[isa, strict] = Translator(isa, strict)
    return _program(_TRANSLATORS[isa, strict], code)
