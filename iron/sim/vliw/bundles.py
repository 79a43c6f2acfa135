"""From the bytes of one bundle to its timed micro-operations, and to the ports and registers that it claims.

The result does not depend on where the bundle lies or on what ran before it, so all programs share it.
"""

from array import array
from collections.abc import Sequence

from iron.device.isa import Instruction, InstructionSet
from iron.device.isa.bundles import DELAY_SLOTS
from iron.sim.vliw.errors import Fault, NotModelled
from iron.sim.vliw.forms import form_of
from iron.sim.vliw.native.stages import Phase
from iron.sim.vliw.operation import operand_words
from iron.sim.vliw.registers import layout_of

PHASES = len(Phase)
BRANCH = "the branch unit"
"""Held by a branch until its last delay slot."""


class Translation:
    """One instruction."""

    __slots__ = ("claims", "ends_block", "instruction", "operands", "stages")

    def __init__(self, isa: InstructionSet, instruction: Instruction, strict: bool, return_address: int) -> None:
        try:
            form = form_of(isa, instruction, strict)
        except NotModelled as error:
            raise Fault(not_modelled(instruction, error)) from None
        self.instruction, self.ends_block = instruction, form.ends_block
        self.operands = array("q", [*operand_words(instruction, layout_of(isa)), return_address, *form.tables])
        words = self.operands.buffer_info()[0]
        self.stages = [((cycle - 1) * PHASES + phase, function, words) for (cycle, phase), function in form.stages]
        """Each micro-operation's time since issue in phases, its code, and its operands."""
        self.claims = _claims(isa, instruction) if strict else []
        """What no other instruction may use, each with its cycle."""
        if instruction.opcode.branches:
            self.claims += [(BRANCH, cycle) for cycle in range(1, DELAY_SLOTS + 2)]


class Bundle:
    """The instructions that issue together, without fillers."""

    __slots__ = ("calls", "claims", "ends_block", "size", "span", "stages", "translations")

    def __init__(self, size: int, translations: Sequence[Translation]) -> None:
        self.size, self.translations = size, translations
        self.stages = [stage for each in translations for stage in each.stages]
        self.claims = [claim for each in translations for claim in each.claims]
        self.calls = any(each.instruction.opcode.control == "call" for each in translations)
        self.ends_block = sorted(each.ends_block for each in translations if each.ends_block)
        """The cycles after which the core may go elsewhere."""
        cycles = [time // PHASES + 1 for time, _, _ in self.stages] + [cycle for _, cycle in self.claims]
        self.span = max(cycles, default=0)
        """For how many cycles it is in flight."""

    def text(self) -> str:
        return "; ".join(each.instruction.text() for each in self.translations) or "nop"


def _claims(isa: InstructionSet, instruction: Instruction) -> list[tuple[str, int]]:
    """Several instructions may set a status register in one cycle, but no other register."""
    effects, parts = instruction.effects, isa.registers.parts
    written = [(part, write.cycle) for write in effects.writes for part in parts[write.register]]
    return [*effects.units, *(claim for claim in dict.fromkeys(written) if not claim[0].startswith("sr"))]


def not_modelled(instruction: Instruction, error: NotModelled) -> str:
    text = instruction.text()
    return f"in `{text}`, {error} is not modelled" if str(error) else f"`{text}` is not modelled"
