"""From cycles to addresses: widen bundles with fillers until labels and loops lie where the hardware needs them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec import Struct, field

from iron.codegen.machine.code import AIE2
from iron.codegen.machine.pipelining import LOOP_REGISTERS, SETUP_DISTANCE
from iron.device.isa import Instruction
from iron.device.isa.bundles import WIDEST

SETUP_BYTES = SETUP_DISTANCE * WIDEST
"""From the start of a loop's last set-up bundle to the start of its own last bundle."""


class Cycle(Struct):
    """What issues in one cycle. An instruction's immediate may be the address of a label."""

    instructions: list[Instruction] = field(default_factory=list)
    targets: dict[str, str] = field(default_factory=dict)
    """Slot to label."""
    labels: list[str] = field(default_factory=list)
    ends_loop: bool = False


class Bundle(NamedTuple):
    address: int
    labels: Sequence[str]
    instructions: Sequence[Instruction]
    """With fillers, and with the function at address 0."""
    targets: dict[str, str]

    @property
    def code(self) -> bytes:
        return AIE2.encode(self.instructions)

    def texts(self, prefix: str = "", fillers: bool = True) -> list[str]:
        """Each instruction in Peano's syntax, with `prefix` before any label."""
        shown = (i for i in self.instructions if fillers or i.opcode not in AIE2.fillers.values())
        labels = {slot: prefix + label for slot, label in self.targets.items()}
        return [instruction.text(labels.get(instruction.opcode.slot)) for instruction in shown] or ["nop"]


def _sets_up_loop(cycle: Cycle) -> bool:
    return any(i.operands[0] in LOOP_REGISTERS for i in cycle.instructions)


def _aligning(options: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """One size from each list, with the least sum that is a multiple of the widest bundle."""
    best = {0: (0, 0)}
    trail = []
    for choices in options:
        steps = sorted(((total + size, size) for total, _ in best.values() for size in choices), reverse=True)
        best = {total % WIDEST: (total, size) for total, size in steps}
        trail.append(best)
    chosen, residue = [], 0
    for best in reversed(trail):
        chosen.append(best[residue][1])
        residue = (residue - chosen[-1]) % WIDEST
    return tuple(reversed(chosen))


def lay_out(cycles: Sequence[Cycle]) -> list[Bundle]:
    options = [[WIDEST] if cycle.ends_loop else AIE2.sizes(cycle.instructions) for cycle in cycles]
    for end in (n for n, cycle in enumerate(cycles) if cycle.ends_loop):
        setup = next(n for n in range(end, -1, -1) if _sets_up_loop(cycles[n]))
        for n in range(setup, end):
            if sum(choices[0] for choices in options[setup:end]) < SETUP_BYTES:
                options[n] = [WIDEST]
    aligned = [0, *(n for n, cycle in enumerate(cycles) if cycle.labels), len(cycles)]
    widths = [size for start, stop in pairwise(aligned) for size in _aligning(options[start:stop])]
    addresses = [0, *accumulate(widths)]
    where = {label: address for cycle, address in zip(cycles, addresses, strict=False) for label in cycle.labels}

    def linked(cycle: Cycle, instruction: Instruction) -> Instruction:
        label = cycle.targets.get(instruction.opcode.slot)
        return Instruction(instruction.opcode, (*instruction.operands[:-1], where[label])) if label else instruction

    return [
        Bundle(address, cycle.labels, AIE2.filled([linked(cycle, i) for i in cycle.instructions], width), cycle.targets)
        for cycle, address, width in zip(cycles, addresses, widths, strict=False)
    ]
