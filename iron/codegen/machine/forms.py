"""The instruction forms that the back end may emit. A form is one row of an instruction table.

The back end's tests hold all their code to this list, and hold the list to bytes that AMD's own tools wrote. The
self-test runs every form on the list on a machine's NPU before the first launch there.
"""

import re
from functools import cache

from iron.device.isa import InstructionSet, Opcode
from iron.device.isa.registers import OperandClass, RegisterClass

_CONVERSIONS = {
    "aie2": r"v(lda\.)?ups\.s\d+\.[sd]\d+|v(st\.)?srs\.[sd]\d+\.s\d+|vunpack\.[sd]\d+\.[sd]\d",
    "aie2p": r"v(lda\.)?ups\.[24]x\.[sd]|v(st\.)?srs\.[24]x\.[sd]|vunpack\.[sd]",
}
GROUPS = {
    "Scalar arithmetic and moves": r"mov|add|sub|and|or|xor|mul|[al]shl|eq|ne|ltu?|eqz|nez|clz|sel\.nez",
    "Branches, locks and the cascade": r"j|jl|jz|jnz|ret|done|acq|rel|cascade\.(get|put)",
    "Loads, stores and pointer steps": r"load|store|padd|lda\.u(8|16)|st\.s(8|16)|vldb\.4x16\.(lo|hi)",
    "Conversions": r"v(lda\.|st\.)?conv\.(fp32\.bf16|bf16\.fp32)|CONVERSIONS",
    "Lane-wise operations": r"v(add|sub|sel|bcst)\.(8|16|32)|v(lt|min_ge|max_lt|extract)\.[sd](8|16|32)|vband|vbor",
    "Vector moves and shuffles": r"vmov|vshift|vshuffle",
    "Products and float sums": r"v(mul|negmul|mac|msc)(\.f)?|v(add|sub)\.f|vclr",
}
"""The families, with or without a step of the pointer."""
_FOR_BFLOAT16_PRODUCTS: dict[str, tuple[str, ...]] = {
    "aie2": (),
    "aie2p": (
        *(f"vextbcst.{bits} {{d:x}}, {{a:x}}, {{i:#unsigned}}" for bits in (16, 32, 64, 128)),
        "vmul.f {d:dm}, {a:y}, {b:y}, {k:r}",
        "vmac.f {d:dm}, {c:dm}, {a:y}, {b:y}, {k:r}",
        "vmac.f {d:dm}, {c:dm}, {a:ex}, {b:ex}, {k:r}",
        "vconv.bfp16ebs8.fp32 {d:ex}, {a:dm}",
        "vmov {d:ex}, {a:ex}",
    ),
}
"""Single rows, by their syntax. They count among the products."""
_FILES = {"r", "p", "m", "s", "special", "lc", "control", "vector", "accumulator"}
"""Those that the back end has values in."""


def _can_name(opcode: Opcode, kind: OperandClass) -> bool:
    """Whether the back end has anything that an operand of this class could be."""
    if not isinstance(kind, RegisterClass):
        return True
    registers = opcode.registers
    return any(
        {registers.file_of[part] for part in registers.parts[name]} <= _FILES and not name.startswith("y")
        for name in kind.codes
    )


@cache
def forms(isa: InstructionSet) -> dict[str, list[Opcode]]:
    """For each group, every row of its families whose operands the back end could give."""
    found = {
        group: [
            opcode
            for opcode in isa.opcodes
            if re.fullmatch(families.replace("CONVERSIONS", _CONVERSIONS[isa.name]), opcode.family.removesuffix("+"))
            and all(_can_name(opcode, field.kind) for field in opcode.fields)
            and not (opcode.branches and opcode.slot == "alu" and opcode.control != "return")
            and not (opcode.locks and "{a:r}" in opcode.syntax)
        ]
        for group, families in GROUPS.items()
    }
    found["Products and float sums"] += [row for row in isa.opcodes if row.syntax in _FOR_BFLOAT16_PRODUCTS[isa.name]]
    return found


def all_forms(isa: InstructionSet) -> list[Opcode]:
    """Those of every group."""
    return [opcode for group in forms(isa).values() for opcode in group]


def form_name(opcode: Opcode) -> str:
    """Its syntax with the class of each operand, such as `vlda w, [p], #32`."""
    return re.sub(r"\{(?:\w:)?(.*?)\}", r"\1", opcode.syntax)
