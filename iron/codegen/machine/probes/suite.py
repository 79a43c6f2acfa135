"""All the probes of a generation, spread over the program memories of a column's cores.

Each core starts with the same loop. It takes an input and an output, and goes to the address that the input's header
has for it. A probe ends by jumping back, and the loop then gives both buffers up. So a launch runs just one probe,
and a launch that never ends names it.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from iron.codegen.machine.layout import Cycle, bundle_addresses
from iron.codegen.machine.probes.bench import (
    FINISH,
    HEADER_BYTES,
    INPUT,
    OUTPUT,
    SCALARS_IN,
    SCALARS_OUT,
    SLOT,
    VECTORS_IN,
    VECTORS_OUT,
    Bench,
    Probe,
    ProbeRun,
    at,
    labels_of,
    link,
)
from iron.codegen.machine.probes.control import control_probes, hardware_loop_probes
from iron.codegen.machine.probes.instructions import format_probes, instruction_probes
from iron.codegen.machine.rules import DONE_TO_BRANCH, LOAD_TO_LOCK
from iron.codegen.machine.symbols import LinkValue
from iron.codegen.machine.target import Target, target_of
from iron.device.isa import Opcode
from iron.device.isa.bundles import DELAY_SLOTS
from iron.device.tiles import PROGRAM_BYTES, WORD, Generation

CORES = HEADER_BYTES // WORD
SENDER, RECEIVER = 0, 1
"""The cores that a cascade must join."""
TAKE_INPUT, GIVE_INPUT, TAKE_OUTPUT, GIVE_OUTPUT = (
    LinkValue("lock", f"{action} {buffer.name}") for buffer in (INPUT, OUTPUT) for action in ("take", "give")
)


class PlacedProbe(NamedTuple):
    """A probe in the image."""

    name: str
    subject: Opcode | None
    forms: frozenset[Opcode]
    """All that run in its launches, besides those of the cores' own loop."""
    core: int
    code: range
    """Its bytes in that core's program memory."""
    trials: Sequence[ProbeRun]
    """With their headers."""
    has_hardware_loop: bool


class Suite:
    """`symbols` has, for each core, the addresses of its two buffers and the numbers of their locks."""

    def __init__(self, generation: Generation, symbols: Sequence[Mapping[str, int]]) -> None:
        self._target = target = target_of(generation.architecture)
        loops = [_main_loop(target, core) for core in range(CORES)]
        self._finish = labels_of(loops[0], bundle_addresses(loops[0], target))[FINISH.name]
        self._symbols = [{**each, FINISH.name: self._finish} for each in symbols]
        self.programs = [link(loop, target, 0, each) for loop, each in zip(loops, self._symbols, strict=True)]
        """What each core's program memory holds."""
        nothing = Bench("the loop around the self-test's probes", target).probe()
        self.probes = [self._place(nothing)._replace(forms=_forms_in(loops[0]))]
        """In the order in which to run them. The first has only the loop, and the last stops its core for good."""
        for probe in (*instruction_probes(target, generation), *format_probes(target), *control_probes(target)):
            self.probes.append(self._place(probe))
        self.probes += [self._place(probe, has_hardware_loop=True) for probe in hardware_loop_probes(target)]
        self.probes.append(self._place(_stopping(target)))

    def listing(self, probe: PlacedProbe) -> list[str]:
        """The address, the bytes and the assembly of each of its bundles."""
        code, lines = self.programs[probe.core][probe.code.start : probe.code.stop], []
        for bundle in self._target.isa.decode(code):
            encoded = code[bundle.address : bundle.address + bundle.size].hex()
            lines.append(f"{probe.code.start + bundle.address:04x}  {encoded:32}  {bundle.text()}")
        return lines

    def _place(self, probe: Probe, has_hardware_loop: bool = False) -> PlacedProbe:
        addresses = [self._finish] * CORES
        if probe.sender:
            core, addresses[SENDER] = RECEIVER, self._append(SENDER, probe.sender)
        else:
            core = min(range(CORES), key=lambda core: len(self.programs[core]))
        addresses[core] = self._append(core, probe.cycles)
        header = struct.pack(f"<{CORES}I", *addresses)
        trials = [trial._replace(data=header + trial.data[HEADER_BYTES:]) for trial in probe.trials]
        forms, code = _forms_in([*probe.cycles, *probe.sender]), range(addresses[core], len(self.programs[core]))
        return PlacedProbe(probe.name, probe.subject, forms, core, code, trials, has_hardware_loop)

    def _append(self, core: int, cycles: Sequence[Cycle]) -> int:
        start = len(self.programs[core])
        self.programs[core] += link(cycles, self._target, start, self._symbols[core])
        assert len(self.programs[core]) <= PROGRAM_BYTES, "the probes fit the cores"
        return start


def _forms_in(cycles: Sequence[Cycle]) -> frozenset[Opcode]:
    return frozenset(instruction.opcode for cycle in cycles for instruction in cycle.instructions)


def _main_loop(target: Target, core: int) -> list[Cycle]:
    bench = Bench("main", target)
    for name, value in target.rules.controls.items():
        bench.add("mov", name, value)
    start = bench.label("start")
    _change_locks(bench, "acq", -1, TAKE_INPUT, TAKE_OUTPUT)
    bench.add("mov", SCALARS_IN, at(INPUT, HEADER_BYTES))
    bench.add("mov", VECTORS_IN, at(INPUT, SLOT))
    bench.add("mov", SCALARS_OUT, OUTPUT)
    bench.add("mov", VECTORS_OUT, at(OUTPUT, SLOT))
    bench.add("load", "lr", SCALARS_IN, WORD * core - HEADER_BYTES)
    bench.bundle(("ret", "lr"))
    bench.idle(DELAY_SLOTS)
    bench.label(FINISH.name)
    _change_locks(bench, "rel", 1, GIVE_INPUT, GIVE_OUTPUT)
    bench.jump(start)
    return bench.cycles


def _change_locks(bench: Bench, family: str, amount: int, *locks: LinkValue) -> None:
    bench.add("mov", "r0", amount)
    for lock in locks:
        bench.add(family, lock, "r0")
    bench.idle(LOAD_TO_LOCK)


def _stopping(target: Target) -> Probe:
    """A core that goes on after `done` spoils its result before the DMA has got to it."""
    bench = Bench("`done`", target)
    bench.load("r1")
    bench.add("mov", "p0", bench.output_memory(WORD))
    bench.add("store", "r1", "p0", 0)
    bench.idle(LOAD_TO_LOCK)
    _change_locks(bench, "rel", 1, GIVE_INPUT, GIVE_OUTPUT)
    bench.bundle(("done",))
    bench.idle(DONE_TO_BRANCH)
    bench.add("store", "r0", "p0", 0)
    bench.jump(bench.label("end"))
    return Probe(bench.name, bench.cycles, [bench.trial({})])
