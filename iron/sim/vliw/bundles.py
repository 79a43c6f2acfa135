"""From the bytes of one bundle to its timed micro-operations, and to the ports and registers that it claims.

The result does not depend on where the bundle lies or on what ran before it, so all programs share it.
"""

from array import array
from collections.abc import Sequence

from iron.device.isa import Instruction, InstructionSet
from iron.sim.vliw.claims import Claims, claims_of
from iron.sim.vliw.errors import Fault, NotModelled
from iron.sim.vliw.forms import form_of
from iron.sim.vliw.native.stages import Phase
from iron.sim.vliw.operation import operand_words
from iron.sim.vliw.registers import layout_of

PHASES = len(Phase)


class Translation:
    """One instruction."""

    __slots__ = ("claims", "ends_block", "instruction", "operands", "stages")

    def __init__(self, isa: InstructionSet, instruction: Instruction, strict: bool, return_address: int) -> None:
        try:
            form = form_of(isa, instruction, strict)
        except NotModelled as error:
            text = instruction.text()
            raise Fault(
                f"in `{text}`, {error} is not modelled" if error.args else f"`{text}` is not modelled"
            ) from None
        self.instruction, self.ends_block = instruction, form.ends_block
        self.operands = array("q", [*operand_words(instruction, layout_of(isa)), return_address, *form.tables])
        words = self.operands.buffer_info()[0]
        self.stages = [((cycle - 1) * PHASES + phase, function, words) for (cycle, phase), function in form.stages]
        """Each micro-operation's time since issue in phases, its code, and its operands."""
        self.claims = claims_of(isa, instruction, strict)


class IssuedBundle:
    """The instructions that issue together, without fillers."""

    __slots__ = ("calls", "claims", "ends_block", "size", "span", "stages", "translations")

    def __init__(self, size: int, translations: Sequence[Translation]) -> None:
        self.size, self.translations = size, translations
        self.stages = [stage for each in translations for stage in each.stages]
        self.claims = Claims.joined(each.claims for each in translations)
        self.calls = any(each.instruction.opcode.control == "call" for each in translations)
        self.ends_block = sorted(each.ends_block for each in translations if each.ends_block)
        """The cycles after which the core may go elsewhere."""
        cycles = [time // PHASES + 1 for time, _, _ in self.stages] + [
            cycle for field in self.claims for _, cycle in field
        ]
        self.span = max(cycles, default=0)
        """For how many cycles it is in flight."""

    def text(self) -> str:
        return "; ".join(each.instruction.text() for each in self.translations) or "nop"
