"""The instruction tables, against themselves and against what Peano publishes.

IRON_PEANO_BYTES names a directory of outside data: binary-output.txt (lines of bytes and assembly from llvm-aie's
BinaryOutput tests), objdump.txt (a disassembled core), and Peano's generated decoder tables with aie2-isa.json.
"""

import json
import os
import random
import re
from functools import cache
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from peer import CASES, needs_cases

from iron.device.isa import Instruction, instruction_set

AIE2 = instruction_set("aie2")
PEANO = Path(os.environ.get("IRON_PEANO_BYTES", "absent"))
needs_peano = pytest.mark.skipif(not PEANO.is_dir(), reason="IRON_PEANO_BYTES does not name Peano's byte examples")


def some_instruction(opcode, rng):
    while True:
        operands = tuple(field.decode(rng.getrandbits(42)) for field in opcode.fields)
        if None not in operands:
            return Instruction(opcode, operands)


def test_every_row_fills_its_slot_and_decodes_to_itself():
    rng = random.Random(0)
    for opcode in AIE2.opcodes:
        assert len(opcode.bits.replace(" ", "")) == AIE2.slots[opcode.slot].bits, opcode.syntax
        for _ in range(8):
            bundle = [some_instruction(opcode, rng)]
            assert list(AIE2.decode(AIE2.encode(bundle))) == [(0, AIE2.format_of(bundle).size, tuple(bundle))]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(AIE2.opcodes), max_size=6, unique_by=lambda opcode: opcode.slot), st.integers())
def test_any_bundle_round_trips_at_every_size(opcodes, seed):
    long = any(opcode.slot == "lng" for opcode in opcodes)
    bundle = [some_instruction(o, random.Random(seed)) for o in opcodes if not (long and o.slot in ("alu", "mv"))]
    for size in AIE2.sizes(bundle):
        code = AIE2.encode(AIE2.filled(bundle, size))
        assert len(code) == size
        assert list(AIE2.decode(code)) == [(0, size, tuple(AIE2.filled(bundle, size)))]


def test_every_set_of_slots_has_a_full_width_format():
    for count in range(7):
        for slots in combinations(AIE2.slots, count):
            if not ("lng" in slots and {"alu", "mv"} & set(slots)):
                assert AIE2.sizes([Instruction(AIE2.fillers[slot]) for slot in slots])[-1] == 16


def test_operands_out_of_range_and_unknown_bytes_are_refused():
    vldb = next(opcode for opcode in AIE2.opcodes if opcode.mnemonic == "vldb")
    assert Instruction(vldb, ("wl0", "p0", 96)).word() is not None
    for operands in [("wl0", "p0", 128), ("wl0", "p0", 16), ("x0", "p0", 0)]:
        assert Instruction(vldb, operands).word() is None
    with pytest.raises(ValueError, match="no bundle"):
        list(AIE2.decode(b"\x00\x00"))


def text_of(code):
    ((_, _, bundle),) = AIE2.decode(code)
    assert AIE2.encode(bundle) == code
    return "; ".join(instruction.text() for instruction in bundle) or "nop"


@needs_peano
def test_published_byte_examples():
    lines = (PEANO / "binary-output.txt").read_text().splitlines()
    assert len(lines) > 100
    for line in lines:
        code, text = re.fullmatch(r"((?:[0-9a-f]{2} )+)(.*)", line).groups()
        assert text_of(bytes.fromhex(code)) == text


@needs_peano
def test_bundles_of_a_core_that_peano_built():
    known = {opcode.mnemonic for opcode in (*AIE2.opcodes, *AIE2.fillers.values())} | {"nop"}
    checked = 0
    for code, text in re.findall(r"^ *\w+: ((?:\w\w )*\w\w)\s+(.*)", (PEANO / "objdump.txt").read_text(), re.M):
        text = re.sub(r"#(-?0x\w+)", lambda m: f"#{int(m[1], 16)}", " ".join(text.split())).replace(" ;", ";")
        if {part.split()[0] for part in text.split(";")} <= known and not re.search(r"d[jnc]\d|(st|lda) lr", text):
            assert text_of(bytes.fromhex(code)) == text
            checked += 1
    assert checked > 20


@cache
def peano_tables():
    text = (PEANO / "AIE2GenDisassemblerTables.inc").read_text()
    tables = {
        name: re.findall(r"/\* (\d+) \*/\s+MCD::OPC_(\w+),([^/\n]*)(.*)", body)
        for name, body in re.findall(r"DecoderTable(\w+)\[\] = \{(.*?)\};", text, re.S)
    }
    return tables, dict(re.findall(r"  case (\d+):\n(.*?)return S;", text[text.index("decodeToMCInst") :], re.S))


def varints(text):
    value = shift = 0
    for byte in map(int, re.findall(r"\d+", text)):
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


def peano_decodings(table, word):
    """Each opcode whose fixed bits match, with the bit positions of each of its operands, lowest first."""
    tables, decoders = peano_tables()
    field = resume = 0
    for offset, kind, arguments, comment in tables[table]:
        if int(offset) < resume or kind == "Fail":
            continue
        numbers, skip = list(varints(arguments)), re.search(r"kip to: (\d+)", comment)
        if kind == "ExtractField":
            field = word >> numbers[0] & (1 << numbers[1]) - 1
        elif kind == "FilterValue":
            resume = 0 if field == numbers[0] else int(skip[1])
        elif kind == "CheckField":
            resume = 0 if word >> numbers[0] & (1 << numbers[1]) - 1 == numbers[2] else int(skip[1])
        else:
            operands = []
            for operand in decoders[str(numbers[1])].split("Check(S")[:-1]:
                pieces = re.findall(r"insn, (\d+), (\d+)\)(?:(?:,| <<) (\d+))?", operand)
                pieces.sort(key=lambda piece: int(piece[2] or 0))
                operands.append(tuple(int(start) + n for start, width, _ in pieces for n in range(int(width))))
            yield re.search(r"Opcode: (\w+)", comment)[1], [positions for positions in operands if positions]
            if not skip:
                return
            resume = int(skip[1])


@needs_peano
def test_every_row_is_an_opcode_of_peano_with_the_same_syntax_and_fields():
    isa = json.loads((PEANO / "aie2-isa.json").read_text())
    syntax = {opcode["name"]: opcode["asm_string"] for slot in isa.values() for opcode in slot}
    rng = random.Random(1)

    def outline(text):
        return re.sub(r"\$\w+|\{.*?\}|\b(sp|lr)\b", "_", " ".join(text.split()))

    for opcode in (*AIE2.opcodes, *AIE2.fillers.values()):
        table = opcode.slot.title() + ("48" if opcode.slot == "lng" else "32")
        ours = [field.positions for field in opcode.fields if field.positions and opcode.mnemonic != "jnz"]
        for _ in range(3):
            assert any(
                outline(syntax[name]) == outline(opcode.syntax)
                # A few of our fields are the upper bits of one that also names registers we do not use.
                and all(any(field == other[-len(field) :] for other in theirs) for field in ours)
                for name, theirs in peano_decodings(table, some_instruction(opcode, rng).word())
            ), opcode.syntax


@needs_peano
def test_every_format_is_one_of_peano():
    for format in AIE2.formats[1:]:
        ((name, operands),) = peano_decodings(f"Formats{8 * format.size}", format.tag)
        ours = {tuple(range(start, start + AIE2.slots[slot].bits)) for slot, start in format.starts.items()}
        assert ours == set(operands) and all(slot.upper() in name for slot in format.starts)


PEANO_NAMES = {
    "ADD": "add {d:r}, {a:r}, {b",
    "MUL_mul_r_rr": "mul ",
    "MOVA_lda_cg": "mova",
    "MOVXM_lng_cg": "movxm",
    "MOV_mv_scl": "mov {d:movable}, {a",
    "ADD_NC": "add.nc",
    "LDA_dms_lda_idx_imm": "lda ",
    "ST_dms_sts_idx_imm": "st ",
    "VLDA_dmw_lda_w_ag_pstm_nrm": "vlda {d:w}, [{p:p}], {i:m",
    "VLDB_dmw_ldb_ag_idx_imm": "vldb",
    "VLDA_UPS_S32_S8_ag_idx_imm": "vlda.ups.s32.s8",
    "VLDA_CONV_FP32_BF16_pstm_nrm_imm": "vlda.conv.fp32.bf16 {d:bm}, [{p:p}], ",
    "VST_dmw_sts_w_ag_idx_imm": "vst {a:w}",
    "VST_CONV_BF16_FP32_ag_pstm_nrm_imm": "vst.conv.bf16.fp32 {a:bm}, [{p:p}], ",
    "VST_SRS_S16_S32_ag_idx_imm": "vst.srs.s16",
    "VSRS_S8_S32_mv_w_srs": "vsrs.s8",
    "VUPS_S32_S8_mv_ups_w2c": "vups.s32.s8",
    "VCONV_BF16_FP32": "vconv.bf16",
    "VUNPACK_S16_S8": "vunpack.s16",
    "VADD_16": "vadd.16",
    "VBCST_8": "vbcst.8",
    "VMAX_LT_S16": "vmax_lt.s16",
    "VSEL_16": "vsel.16",
    "VSHUFFLE": "vshuffle",
    "VMUL_vmac_cm_core_dense": "vmul ",
    "VMAC_vmac_cm_core_dense": "vmac ",
    "VMUL_F_vmac_bm_core_dense": "vmul.f",
    "VMAC_F_vmac_bm_core_dense": "vmac.f",
}


@needs_cases
@pytest.mark.parametrize("name", PEANO_NAMES)
def test_timings_are_those_of_peano(name):
    theirs = json.loads((CASES / "pipelining.json").read_text())["opcodes"][name]
    opcode = next(opcode for opcode in AIE2.opcodes if opcode.syntax.startswith(PEANO_NAMES[name]))
    timing, operands = opcode.timing, some_instruction(opcode, random.Random(0)).operands
    registers = [(f.letter, r) for f, r in zip(opcode.fields, operands, strict=True) if isinstance(r, str)]
    writes = [(timing.write, opcode.bypass(r, letter)) for letter, r in registers if letter in "de"] + [
        (1, None)
    ] * opcode.steps
    reads = [(timing.late.get(letter, 1), opcode.bypass(r, letter)) for letter, r in registers if letter not in "de"]
    assert opcode.slot == theirs["slot"]
    assert set(timing.units.split()) == {f"{unit}@{cycle}" for unit, cycle in theirs["resources"]}
    assert (timing.memory, timing.memory_cycles[0]) == (theirs.get("memory"), theirs.get("memory_cycle", 5))
    for ours, kind in ((writes, "def"), (reads, "use")):
        assert ours == list(zip(theirs[f"{kind}_cycles"], theirs.get(f"{kind}_bypass", [None] * 9), strict=False))
