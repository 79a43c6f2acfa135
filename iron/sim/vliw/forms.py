"""From an instruction to its micro-operations in the host's machine code.

Instructions that differ only in which registers and immediates they name have one form, which is traced and compiled
once. Most programs use a few dozen forms.
"""

from collections.abc import Hashable
from typing import NamedTuple

from iron.device.isa import Instruction, InstructionSet
from iron.sim.vliw.meanings import trace
from iron.sim.vliw.native.jit import NativeFunction, declare
from iron.sim.vliw.native.specialising import Specialisation
from iron.sim.vliw.native.stages import Moment
from iron.sim.vliw.operation import TracedInstruction
from iron.sim.vliw.registers import LOOP_REGISTERS, layout_of


class TranslatedForm(NamedTuple):
    """One form of an instruction, as native code for each stage of the pipeline."""

    stages: list[tuple[Moment, NativeFunction]]
    """When each micro-operation runs, and its code."""
    tables: list[int]
    """The addresses that follow an instruction's own operand words."""
    ends_block: int | None


_FORMS: dict[Hashable, TranslatedForm] = {}
SPECIALISATIONS: dict[int, Specialisation] = {}
"""By the address of their tables."""


def form_of(isa: InstructionSet, instruction: Instruction, strict: bool) -> TranslatedForm:
    """Raises `NotModelled` if the instruction has no meaning."""
    key = (instruction.opcode, strict, *_operand_shapes(isa, instruction))
    if key not in _FORMS:
        operation = TracedInstruction(isa, instruction, strict)
        trace(operation)
        stages = [(stage.moment, declare(stage.text())) for stage in operation.module.stages()]
        SPECIALISATIONS.update((each.address, each) for each in operation.specialisations)
        _FORMS[key] = TranslatedForm(stages, [each.address for each in operation.specialisations], operation.ends_block)
    return _FORMS[key]


def _operand_shapes(isa: InstructionSet, instruction: Instruction) -> list[Hashable]:
    """All that tracing can tell of each register: its pieces, its bypass, and whether it sets a loop up."""
    runs, opcode = layout_of(isa).runs, instruction.opcode
    return [
        (
            tuple(run.bits for run in runs[register]),
            opcode.bypass(register, field.letter),
            register if register in LOOP_REGISTERS else None,
        )
        for field, register in zip(opcode.fields, instruction.operands, strict=True)
        if isinstance(register, str)
    ]
