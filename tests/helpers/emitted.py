"""The instruction forms that the back end may emit. A form is one row of an instruction table.

The back end's tests hold all their code to this list, and test_emitted_forms.py holds the list to outside evidence.
"""

import re
from functools import cache

from iron.codegen.machine.target import target_of
from iron.device.isa.registers import RegisterClass

_CONVERSIONS = {
    "aie2": r"v(lda\.)?ups\.s\d+\.[sd]\d+|v(st\.)?srs\.[sd]\d+\.s\d+|vunpack\.[sd]16\.[sd]8",
    "aie2p": r"v(lda\.)?ups\.[24]x\.[sd]|v(st\.)?srs\.[24]x\.[sd]|vunpack\.[sd]",
}
GROUPS = {
    "Scalar arithmetic and moves": r"mov|add|sub|and|or|xor|mul|[al]shl|eq|ne|ltu?|eqz|nez|clz|sel\.nez",
    "Branches, locks and the cascade": r"j|jl|jz|jnz|ret|done|acq|rel|cascade\.(get|put)",
    "Loads, stores and pointer steps": r"load|store|padd|lda\.u(8|16)|st\.s(8|16)",
    "Conversions": r"v(lda\.|st\.)?conv\.(fp32\.bf16|bf16\.fp32)|CONVERSIONS",
    "Lane-wise operations": r"v(add|sub|sel|bcst)\.(8|16|32)|v(lt|min_ge|max_lt|extract)\.[sd](8|16|32)|vband|vbor",
    "Vector moves and shuffles": r"vmov|vshift|vshuffle",
    "Products and float sums": r"v(mul|negmul|mac|msc)(\.f)?|v(add|sub)\.f|vclr",
}
"""The families, with or without a step of the pointer."""
_FOR_BFLOAT16_PRODUCTS = {
    "aie2": (),
    "aie2p": (
        *(f"vextbcst.{bits} {{d:x}}, {{a:x}}, {{i:#unsigned}}" for bits in (16, 64, 128)),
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


def _can_name(opcode, kind):
    """Whether the back end has anything that an operand of this class could be."""
    if not isinstance(kind, RegisterClass):
        return True
    registers = opcode.registers
    return any(
        {registers.file_of[part] for part in registers.parts[name]} <= _FILES and not name.startswith("y")
        for name in kind.codes
    )


@cache
def forms(isa):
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


@cache
def _allowed(isa):
    return {*isa.fillers.values(), *(opcode for group in forms(isa).values() for opcode in group)}


def assert_only_listed_forms(isa, code):
    used = {instruction.opcode for bundle in isa.decode(code) for instruction in bundle.instructions}
    assert used <= _allowed(isa), f"list {used - _allowed(isa)} in emitted.py, so that evidence is asked for them"
    assert formats_in(isa, [code]) <= {frozenset(format.starts) for format in target_of(isa.name).formats}


def formats_in(isa, programs):
    """Each by its slots."""
    bundles = (bundle for code in programs for bundle in isa.decode(code))
    return {frozenset(instruction.opcode.slot for instruction in bundle.instructions) for bundle in bundles}
