"""A probe for each instruction form that computes or moves something, and for each bundle format.

They are made from the list of forms and from the instruction tables, so a new form has one without further ado.
"""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from iron.codegen.machine.code import WIDE_FILES
from iron.codegen.machine.forms import all_forms, form_name
from iron.codegen.machine.probes.bench import INPUT, RESERVED, SLOT, Bench, Operand, Probe, ProbeRun, at
from iron.codegen.machine.probes.values import defined_bytes, mode_choices, scalar_choices, vector_data
from iron.codegen.machine.target import Target
from iron.device.isa import Opcode
from iron.device.isa.bundles import WIDEST
from iron.device.isa.opcodes import OperandField
from iron.device.isa.registers import Immediate
from iron.device.tiles import WORD, Generation

_PREFERRED_FILES = ("r", "vector", "accumulator", "p", "m", "s")
_FURTHEST = 4096
"""Of an offset or a step, so that a pointer stays near data memory."""
_LONGEST_LATENCY = 8
_EMPTY_BUNDLE_BYTES = 2


def instruction_probes(target: Target, generation: Generation) -> Iterator[Probe]:
    """For all forms but those of `control_probes`."""
    for opcode in all_forms(target.isa):
        if opcode.control:
            continue
        if opcode.timing.memory and not opcode.addressing:
            yield _look_up_probe(opcode, target, generation.bank_line)
            continue
        yield _FormProbe(opcode, target, generation).probe()
        if opcode.timing.bypass or opcode.timing.late:
            chained = _FormProbe(opcode, target, generation, " straight after itself")
            if chained.can_be_fed():
                yield chained.probe(fed=True)


class _FormProbe:
    """Load every operand, run the instruction, spoil its operands, and store all that it writes."""

    def __init__(self, opcode: Opcode, target: Target, generation: Generation, how: str = "") -> None:
        self.opcode, self.generation, self.registers = opcode, generation, target.isa.registers
        self.bench = Bench(f"`{form_name(opcode)}`{how}", target)
        self.operands: dict[str, str | int] = {}
        for field in opcode.fields:
            self.operands[field.letter] = self._operand(field)
        self.sources = {
            letter: name
            for letter, name in self.operands.items()
            if isinstance(name, str) and opcode.reads(letter) and letter != "p"
        }

    def _operand(self, field: OperandField) -> str | int:
        random = self.bench.random
        if isinstance(field.kind, Immediate):
            if field.kind.sign == "unsigned":  # The number of a lane or of a mode.
                return 3
            values = field.kind.values(field.width)
            if self.opcode.addressing:
                values = range(max(values.start, -_FURTHEST), min(values.stop, _FURTHEST), values.step)
            return values[random.integers(len(values))] or values[0]
        parts, file_of = self.registers.parts, self.registers.file_of
        used = RESERVED.union(*(parts[name] for name in self.operands.values() if isinstance(name, str)))
        fixed = {part for each in self.opcode.fields if not each.width for part in self._only_register(each)}
        free = [name for name in field.kind.codes if (used | fixed).isdisjoint(parts[name]) or not field.width]
        for file in _PREFERRED_FILES:
            if names := [name for name in free if file_of[name] == file]:
                return names[random.integers(len(names))]
        return "crrnd" if "crrnd" in free else free[0]

    def _only_register(self, field: OperandField) -> tuple[str, ...]:
        assert not isinstance(field.kind, Immediate)
        return self.registers.parts[next(iter(field.kind.codes))]

    def can_be_fed(self) -> bool:
        return not self.opcode.timing.memory and self._fed_letter() is not None

    def _fed_letter(self) -> str | None:
        """The first operand that can be the instruction's own result."""
        result = self.operands.get("d")
        if not isinstance(result, str) or self.registers.file_of[result] not in WIDE_FILES:
            return None
        fitting = (field.letter for field in self.opcode.fields if field.encode(result) is not None)
        return next((letter for letter in fitting if letter in self.sources), None)

    def probe(self, fed: bool = False) -> Probe:
        """If `fed`, the instruction runs a second time on its own result, which takes the bypass."""
        bench, opcode = self.bench, self.opcode
        if opcode.addressing:
            self._point()
        for register in (*mode_choices(opcode), *self.sources.values()):
            bench.load(register)
        bench.add(opcode, *self.operands.values())
        if fed and (letter := self._fed_letter()):
            bench.add(opcode, *{**self.operands, letter: self.operands["d"]}.values())
        for letter, register in self.sources.items():
            if not opcode.writes(letter) and self.registers.file_of[register] in ("r", *WIDE_FILES):
                bench.spoil(register)
        for letter, name in self.operands.items():
            if opcode.writes(letter):
                bench.store(str(name))
        # The operation's plain form has all the settings. The last of them saturates, so that signs matter.
        settings = self._settings()[-1:] if fed or opcode.addressing else self._settings()
        trials = [self._trial(setting) for setting in settings]
        return Probe(bench.name, bench.finish(), trials, subject=None if fed else opcode)

    def _point(self) -> None:
        """Set the pointer, so that the access is to a slot of one of the buffers."""
        bench, opcode, size = self.bench, self.opcode, self.opcode.size
        address = INPUT
        if opcode.timing.memory == "load":
            address = bench.input_memory("memory", max(size, WORD))
        elif opcode.timing.memory == "store":
            address = bench.output_memory(max(size, WORD))
        if 0 < size < WORD:  # Of a word, whose other bytes must stay as they are.
            if opcode.timing.memory == "store":
                bench.load("r0")
                bench.add("mov", "p0", address)
                bench.add("store", "r0", "p0", 0)
                bench.settle()
            address = at(address, size)
        offset = self.operands["i"] if opcode.addressing == "offset" else 0
        assert isinstance(offset, int)
        bench.add("mov", self.operands["p"], at(address, -offset))

    def _settings(self) -> list[dict[str, int]]:
        """Every combination of the modes and of the scalar operands that are worth varying."""
        choices = mode_choices(self.opcode)
        for letter, register in self.sources.items():
            is_scalar = self.registers.file_of[register] not in WIDE_FILES
            if is_scalar and (values := scalar_choices(self.opcode, letter, register, self.generation)):
                choices[register] = values
        return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]

    def _trial(self, setting: Mapping[str, int]) -> ProbeRun:
        opcode, random = self.opcode, self.bench.random
        values: dict[str, bytes | int] = dict(setting)
        for register in self.sources.values():
            if (file := self.registers.file_of[register]) in WIDE_FILES:
                values[register] = vector_data(opcode, file, self.registers.bits(register) // 8, random)
        if opcode.timing.memory == "load" and opcode.size > WORD:
            values["memory"] = vector_data(opcode, "memory", opcode.size, random)
        return self.bench.trial(values, defined_bytes(opcode, setting.get(self.sources.get("k", ""))))


def _look_up_probe(opcode: Opcode, target: Target, line_bytes: int) -> Probe:
    """For a load of four table entries, whose addresses are in a vector. Each lands at the start of 8 bytes."""
    bench = Bench(f"`{form_name(opcode)}`", target)
    entry_bytes = int(opcode.mnemonic.split(".")[1].removeprefix("4x")) // 8
    bench.add("mov", "r0", bench.input_memory("table", SLOT))
    bench.add("vbcst.32", "x1", "r0")
    bench.load("x2")
    bench.add("vadd.32", "x2", "x2", "x1")
    bench.add(opcode, "wl3", "wl2")
    bench.store("wl3")
    # A table has each line twice over, and an address counts both copies.
    table = b"".join(2 * bench.random.bytes(line_bytes) for _ in range(SLOT // (2 * line_bytes)))
    entries = np.resize(bench.random.permutation(SLOT // (2 * entry_bytes)), SLOT // WORD)
    trial = bench.trial({"table": table, "x2": (2 * entry_bytes * entries).astype(np.int32).tobytes()})
    (result,) = trial.results
    trial = trial._replace(results=[range(start, start + entry_bytes) for start in result[::8]])
    return Probe(bench.name, bench.finish(), [trial], subject=opcode)


def format_probes(target: Target) -> Iterator[Probe]:
    """In each, one bundle has an instruction in every slot of a format."""
    accumulator = {"aie2": "cm1", "aie2p": "dm1"}[target.architecture]
    occupants: Mapping[str, tuple[str, str, *tuple[Operand, ...]]] = {
        "lda": ("mov", "r1", -77),
        "ldb": ("padd+", "p0", 192),
        "st": ("padd+", "p1", -128),
        "alu": ("xor", "r2", "r2", "r5"),
        "mv": ("mov", "r3", "r5"),
        "lng": ("mov", "r4", 0x5A3C_96E1),
        "vec": ("vclr", accumulator),
    }
    for format in target.formats:
        slots = [slot for slot in format.starts if slot in occupants]
        if not slots:
            continue
        bench = Bench(f"a bundle of {format.size} bytes with the slots {', '.join(sorted(slots))}", target)
        written = [target.isa.registers.parts[occupants[slot][1]][0] for slot in slots]
        for register in (*written, "r5"):
            bench.load(register)
        # Between two labels, the bundle is widened to just this format.
        bench.label("before")
        bench.idle((WIDEST - format.size) // _EMPTY_BUNDLE_BYTES)
        bench.bundle(*(occupants[slot] for slot in slots), slots=slots)
        bench.label("after")
        bench.idle(_LONGEST_LATENCY)
        for register in written:
            bench.store(register)
        yield bench.probe([{name: 0x1000 for name in written if name.startswith("p")}])
