"""Both instruction sets, against themselves, against real binaries and against the bytes that Peano publishes."""

import random
from collections import Counter
from itertools import combinations

import pytest
from containers import needs_binaries
from evidence import ARCHITECTURES, published, real_programs, some_instruction
from hypothesis import given
from hypothesis import strategies as st

from iron.device.isa import Instruction, OperandTiming, instruction_set
from iron.device.isa.bundles import DELAY_SLOTS, WIDEST, Bundle, DecodeError
from iron.device.isa.matching import Matcher, Pattern

AIE2 = instruction_set("aie2")


@pytest.fixture(params=ARCHITECTURES, scope="module")
def isa(request):
    return instruction_set(request.param)


def fit_together(isa, slots):
    return not any(other in slots for slot in slots for other in isa.slots[slot].replaces)


def test_every_row_fills_its_slot_and_decodes_to_itself(isa):
    rng = random.Random(0)
    for opcode in isa.opcodes:
        assert len(opcode.bits.replace(" ", "")) == isa.slots[opcode.slot].bits, opcode
        assert set(opcode.bits) <= {*"01- ", *(field.letter for field in opcode.fields)}, opcode
        for _ in range(8):
            instruction = some_instruction(opcode, rng)
            assert isa.bundle_at(isa.encode([instruction]), 0).instructions == (instruction,)
            assert all(access.register in isa.registers.parts for side in instruction.effects[:2] for access in side)


@given(st.integers())
def test_any_bundle_round_trips_at_every_size(isa, seed):
    rng = random.Random(seed)
    bundle = {}
    for opcode in rng.sample(isa.opcodes, rng.randrange(20)):
        if fit_together(isa, {*bundle, opcode.slot}):
            bundle[opcode.slot] = some_instruction(opcode, rng)
    for size in isa.sizes(bundle.values()):
        filled = isa.filled(bundle.values(), size)
        assert list(isa.decode(isa.encode(filled))) == [Bundle(0, size, tuple(filled))]


def test_every_set_of_slots_has_a_full_width_format(isa):
    working = sorted({opcode.slot for opcode in isa.opcodes})
    for count in range(len(working)):
        for slots in combinations(working, count):
            if fit_together(isa, slots):
                assert isa.sizes([Instruction(isa.fillers[slot]) for slot in slots])[-1] == WIDEST


@given(st.binary(min_size=1, max_size=WIDEST))
def test_any_bytes_are_a_bundle_or_one_error(isa, code):
    try:
        bundle = isa.bundle_at(code, 0)
    except DecodeError as error:
        assert "0x0" in str(error)
    else:
        assert isa.bundle_at(isa.encode(bundle.instructions), 0) == bundle


def test_a_family_agrees_on_what_it_writes(isa):
    """So a scheduler may take any of its rows that fits the operands."""
    for family, opcodes in isa.families.items():
        roles = {tuple(opcode.writes(field.letter) for field in opcode.fields) for opcode in opcodes}
        assert len(roles) == len({len(role) for role in roles}), family


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(0, 255)), max_size=12), st.integers(0, 255))
def test_the_decision_tree_finds_what_a_search_finds(pairs, word):
    patterns = [Pattern(mask, value & mask, n) for n, (mask, value) in enumerate(pairs)]
    assert Matcher(patterns).matches(word) == [p.meaning for p in patterns if word & p.mask == p.value]


def test_an_operand_that_does_not_fit_has_no_encoding():
    vldb = next(opcode for opcode in AIE2.opcodes if opcode.mnemonic == "vldb")
    assert Instruction(vldb, ("wl0", "p0", 96)).word() is not None
    for operands in [("wl0", "p0", 128), ("wl0", "p0", 16), ("x0", "p0", 0), ("wl0", "p0", "m0")]:
        assert Instruction(vldb, operands).word() is None


def test_a_walk_writes_its_pointer_and_its_counters_at_issue():
    (opcode,) = AIE2.families["vlda.ups.s32.d8.3d"]
    instruction = Instruction(opcode, ("cm1", "s2", "p3", "d1_3d"))
    assert instruction.text() == "vlda.3d.ups.s32.d8 cm1, s2, [p3], d1"
    written = {access.register: access.cycle for access in instruction.effects.writes}
    assert written == {"cm1": 9, "p3": 1, "dc1": 1, "dc5": 1}
    assert OperandTiming("crupssign", 7) in instruction.effects.reads


def test_published_bytes_decode_to_their_text_and_encode_back(isa):
    examples = published(isa.name)
    assert len(examples) > 100
    for code, text in examples:
        (bundle,) = isa.decode(code)
        assert bundle.text().lower().replace(" ", "") == text.lower().replace(" ", "")
        assert isa.encode(bundle.instructions) == code


@needs_binaries
def test_real_programs_decode_and_encode_back(isa):
    programs = real_programs(isa.name)
    assert len(programs) > 20
    for code in programs:
        assert b"".join(isa.encode(bundle.instructions) for bundle in isa.decode(code)) == code


@needs_binaries
def test_peanos_programs_never_hold_one_unit_twice_in_a_cycle(isa):
    """So the tables ask no more of a schedule than Peano does. Chess knows of ports that Peano only keeps free."""
    for code in real_programs(isa.name, chess=False):
        held, last_delay_slot = Counter(), None
        for now, bundle in enumerate(isa.decode(code)):
            for instruction in bundle.instructions:
                claimed = [(unit, now + cycle) for unit, cycle in instruction.effects.units]
                held.update(claimed)
                assert all(held[claim] == 1 for claim in claimed), f"{bundle.address:#x}: {bundle.text()}"
                if instruction.opcode.mnemonic in ("j", "jl", "ret"):
                    last_delay_slot = now + DELAY_SLOTS
            if now == last_delay_slot:  # The next bundle in memory is not the next to run.
                held.clear()
