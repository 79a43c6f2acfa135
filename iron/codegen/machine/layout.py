"""From cycles to bytes: widen bundles with fillers until labels and loops lie where the hardware needs them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from msgspec import Struct, field

from iron.codegen.machine.cycles import Called, Region, Wait
from iron.codegen.machine.scheduling.pipelining import LOOP_REGISTERS
from iron.codegen.machine.symbols import Relocation, Symbol
from iron.codegen.machine.target import Target
from iron.device.isa import Instruction
from iron.device.isa.bundles import WIDEST
from iron.device.isa.opcodes import Field


class Cycle(Struct):
    """What issues in one cycle."""

    instructions: list[Instruction] = field(default_factory=list)
    symbols: list[tuple[str, int, Symbol]] = field(default_factory=list)
    """Each with the slot of its instruction and its position among the operands."""
    labels: list[str] = field(default_factory=list)
    """A bundle that has any starts at a multiple of 16."""
    ends_loop: bool = False
    steps: list[Wait | Called] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    """Of the accesses that reach memory together with a plain load that issues in this cycle."""


def bundle_addresses(cycles: Sequence[Cycle], target: Target) -> list[int]:
    """Of each bundle, and then of the end, which is a multiple of 16 too."""
    options = [[WIDEST] if cycle.ends_loop else target.isa.sizes(cycle.instructions) for cycle in cycles]
    sizes = [choices[0] for choices in options]
    for end, cycle in enumerate(cycles):
        if cycle.ends_loop:
            setup = next(n for n in range(end, -1, -1) if _sets_up_loop(cycles[n]))
            missing = target.rules.setup_bytes - sum(sizes[setup:end])
            for n in range(setup, end):
                if missing > 0:
                    wider = next((size for size in options[n] if size >= sizes[n] + missing), WIDEST)
                    missing -= wider - sizes[n]
                    sizes[n] = wider
    aligned = [0, *(n for n, cycle in enumerate(cycles) if cycle.labels), len(cycles)]
    for start, stop in pairwise(aligned):
        _pad(sizes, options, range(start, stop))
    return [0, *accumulate(sizes)]


def _sets_up_loop(cycle: Cycle) -> bool:
    return any(each.operands and each.operands[0] in LOOP_REGISTERS for each in cycle.instructions)


def _pad(sizes: list[int], options: Sequence[Sequence[int]], stretch: range) -> None:
    """Widen the last bundles of a stretch until it is a multiple of 16 bytes long."""
    missing = -sum(sizes[stretch.start : stretch.stop]) % WIDEST
    for n in reversed(stretch):
        if not missing:
            return
        wider = max(size for size in options[n] if size <= sizes[n] + missing)
        missing -= wider - sizes[n]
        sizes[n] = wider
    if missing:  # The formats left a gap.
        sizes[stretch.start : stretch.stop] = [WIDEST] * len(stretch)


def encode(cycles: Sequence[Cycle], addresses: Sequence[int], target: Target) -> tuple[bytes, list[Relocation]]:
    isa = target.isa
    encoded, relocations = [], []
    for cycle, (address, following) in zip(cycles, pairwise(addresses), strict=True):
        bundle = {each.opcode.slot: each for each in isa.filled(cycle.instructions, following - address)}
        for slot, position, symbol in cycle.symbols:
            opcode, operands = bundle[slot]
            bundle[slot] = Instruction(opcode, (*operands[:position], 0, *operands[position + 1 :]))
            start = isa.format_of(bundle.values()).starts[slot]
            relocations.append(
                Relocation(symbol, address, following - address, slot, _runs(opcode.fields[position], start))
            )
        encoded.append(isa.encode(bundle.values()))
    return b"".join(encoded), relocations


def _runs(field: Field, start: int) -> tuple[tuple[int, int], ...]:
    return tuple((start + position, length) for position, length in field.runs)
