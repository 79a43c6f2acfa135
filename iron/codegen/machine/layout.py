"""From cycles to bytes: widen bundles with fillers until labels and loops lie where the hardware needs them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from msgspec import Struct, field

from iron.codegen.machine.cycles import BlockingOperation, Called, Region
from iron.codegen.machine.scheduling.pipelining import LOOP_REGISTERS
from iron.codegen.machine.symbols import Fixup, LinkValue
from iron.codegen.machine.target import Target
from iron.device.isa import Instruction
from iron.device.isa.bundles import WIDEST


class Cycle(Struct):
    """What issues in one cycle."""

    instructions: list[Instruction] = field(default_factory=list)
    symbols: list[tuple[str, int, LinkValue]] = field(default_factory=list)
    """Each with the slot of its instruction and its position among the operands."""
    labels: list[str] = field(default_factory=list)
    """A bundle that has any starts at a multiple of 16."""
    ends_loop: bool = False
    steps: list[BlockingOperation | Called] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    """Of the accesses that reach memory together with a plain load that issues in this cycle."""


def bundle_addresses(cycles: Sequence[Cycle], target: Target) -> list[int]:
    """Of each bundle, and then of the end, which is a multiple of 16 too."""
    options = [[WIDEST] if cycle.ends_loop else sorted(target.formats_for(cycle.instructions)) for cycle in cycles]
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
    """Widen some of the last bundles of a stretch, by as little as makes it a multiple of 16 bytes long."""
    missing = -sum(sizes[stretch.start : stretch.stop]) % WIDEST
    ways: dict[int, dict[int, int]] = {0: {}}
    """For each number of bytes that can be added, new sizes that add it."""
    for n in reversed(stretch):
        if missing in ways:
            break
        for added, changes in list(ways.items()):
            for size in options[n]:
                if size > sizes[n] and added + size - sizes[n] <= missing + WIDEST:
                    ways.setdefault(added + size - sizes[n], changes | {n: size})
    all_widest = dict.fromkeys(stretch, WIDEST)
    for n, size in ways.get(missing, ways.get(missing + WIDEST, all_widest)).items():
        sizes[n] = size


def encode(cycles: Sequence[Cycle], addresses: Sequence[int], target: Target) -> tuple[bytes, list[Fixup]]:
    """The bytes, with 0 for every symbol, and where those are."""
    fillers = {slot: Instruction(opcode) for slot, opcode in target.isa.fillers.items()}
    encoded, relocations = [], []
    for cycle, (address, following) in zip(cycles, pairwise(addresses), strict=True):
        format = target.formats_for(cycle.instructions)[following - address]
        bundle = {slot: fillers[slot] for slot in format.starts}
        bundle.update((each.opcode.slot, each) for each in cycle.instructions)
        for slot, position, symbol in cycle.symbols:
            opcode, operands = bundle[slot]
            bundle[slot] = Instruction(opcode, (*operands[:position], 0, *operands[position + 1 :]))
            runs = tuple((format.starts[slot] + start, length) for start, length in opcode.fields[position].runs)
            relocations.append(Fixup(symbol, address, format.size, slot, runs))
        encoded.append(target.isa.encode(bundle.values()))
    return b"".join(encoded), relocations
