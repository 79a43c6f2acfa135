"""Every instruction form that the back end can emit has been seen in bytes that AMD's own tools wrote.

With `pytest -s`, this prints the table in docs/checked.md.
"""

import pytest
from containers import needs_binaries
from emitted import assert_only_listed_forms, forms
from evidence import ARCHITECTURES, published, real_programs

from iron.device.isa import Instruction, instruction_set


def opcodes_in(isa, programs):
    return {
        instruction.opcode for code in programs for bundle in isa.decode(code) for instruction in bundle.instructions
    }


@needs_binaries
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_form_is_in_a_real_binary_or_in_peanos_published_bytes(architecture):
    isa = instruction_set(architecture)
    in_binaries = opcodes_in(isa, real_programs(architecture))
    in_tests = opcodes_in(isa, (code for code, _ in published(architecture)))
    for group, opcodes in forms(isa).items():
        print(
            f"{architecture}, {group}: {len(opcodes)} forms, {len(in_binaries.intersection(opcodes))} in real binaries"
        )
        assert opcodes
        assert set(opcodes) - in_binaries - in_tests == set()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_form_that_is_not_listed_is_noticed(architecture):
    isa = instruction_set(architecture)
    (divide,) = isa.families["divs"]
    with pytest.raises(AssertionError, match="divs"):
        assert_only_listed_forms(isa, isa.encode([Instruction(divide, ("r0", "r31", "r1", "r2"))]))
