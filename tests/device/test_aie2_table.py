"""The AIE2 table, row by row, against Peano's generated decoder and its scheduling model."""

import json
import random
import re
from collections import defaultdict
from functools import cache

from evidence import PEANO, needs_peano, some_instruction
from peer import CASES, needs_cases

from iron.device.isa import instruction_set

AIE2 = instruction_set("aie2")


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


@cache
def peano_opcodes():
    slots = json.loads((PEANO / "aie2-isa.json").read_text())
    return {opcode["name"]: opcode for slot in slots.values() for opcode in slot}


def outline(syntax):
    return re.sub(r"\$\w+|\{.*?\}|\b(sp|lr|r\d+)\b", "_", " ".join(syntax.split()))


def peano_names(instruction):
    """Peano's opcodes that these bits match, and whose syntax and fields are ours."""
    opcode = instruction.opcode
    table = opcode.slot.title() + ("48" if opcode.slot == "lng" else "32")
    ours = {field.positions for field in opcode.fields if field.width}
    return [
        name
        for name, theirs in peano_decodings(table, instruction.word())
        if outline(peano_opcodes()[name]["asm_string"]) == outline(opcode.syntax)
        # Peano's table leaves out the fields of a walk, and the target of a jump.
        and (set(theirs) == ours or opcode.addressing in ("2d", "3d") or opcode.control == "jump")
    ]


@cache
def rows_by_name():
    """For each of Peano's names, an instruction of each of our rows that it stands for."""
    rng = random.Random(1)
    rows = defaultdict(list)
    for opcode in (*AIE2.opcodes, *(filler for slot, filler in AIE2.fillers.items() if slot != "nop")):
        samples = [some_instruction(opcode, rng) for _ in range(4)]
        names = set.intersection(*(set(peano_names(sample)) for sample in samples))
        assert names, opcode
        for name in names:
            rows[name].append(samples[0])
    return rows


@needs_peano
def test_the_rows_are_the_opcodes_of_peano_with_their_syntax_and_fields():
    assert rows_by_name().keys() == peano_opcodes().keys()


@needs_peano
def test_the_formats_are_those_of_peano():
    names = set()
    for format in AIE2.formats[1:]:
        ((name, operands),) = peano_decodings(f"Formats{8 * format.size}", format.tag)
        ours = {tuple(range(start, start + AIE2.slots[slot].bits)) for slot, start in format.starts.items()}
        assert ours == set(operands)
        assert all(slot.upper() in name for slot in format.starts)
        names.add(name)
    tables, _ = peano_tables()
    theirs = {
        re.search(r"Opcode: (\w+)", comment)[1]
        for table, entries in tables.items()
        for _, kind, _, comment in entries
        if table.startswith("Formats") and kind.endswith("Decode")
    }
    assert names == theirs - {"I16_NOP"}


@needs_peano
def test_results_are_written_when_peano_says():
    latencies = json.loads((PEANO / "aie2-sched-latencies.json").read_text())
    checked = 0
    for name, instructions in rows_by_name().items():
        for instruction in instructions:
            opcode = instruction.opcode
            # The figure is that of the first result, which for a decompressing load is the pointer.
            if "{d:" in opcode.syntax and "dp" not in opcode.timing.reads:
                assert opcode.timing.write == latencies[peano_opcodes()[name]["sched_class"]], name
                checked += 1
    assert checked > 300


@needs_peano
@needs_cases
def test_operand_cycles_bypasses_and_units_are_those_of_peano():
    cases = json.loads((CASES / "pipelining.json").read_text())["opcodes"]
    named = cases.keys() & rows_by_name().keys()
    assert len(named) > 90
    for name in named:
        theirs = cases[name]
        for instruction in rows_by_name()[name]:
            if name == "VSHUFFLE":  # Peano has a bypass on its result, which means nothing for an accumulator.
                instruction = instruction._replace(operands=("x0", *instruction.operands[1:]))
            timing, effects = instruction.opcode.timing, instruction.effects
            assert set(timing.units.split()) == {f"{unit}@{cycle}" for unit, cycle in theirs["resources"]}, name
            assert (timing.memory, timing.memory_cycles[0]) == (theirs.get("memory"), theirs.get("memory_cycle", 5))
            for accesses, kind in ((effects.writes, "def"), (effects.reads, "use")):
                cycles = theirs[f"{kind}_cycles"]
                bypasses = theirs.get(f"{kind}_bypass", [None] * len(cycles))
                ours = [(access.cycle, access.bypass) for access in accesses if access.operand is not None]
                assert sorted(ours, key=str) == sorted(zip(cycles, bypasses, strict=True), key=str), name
