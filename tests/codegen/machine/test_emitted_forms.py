"""Every instruction form that the back end can emit has been seen in bytes that AMD's own tools wrote.

With `pytest -s`, this prints the table in docs/checked.md.
"""

from pathlib import Path

import pytest
from containers import needs_binaries
from emitted import assert_only_listed_forms, formats_in
from evidence import ARCHITECTURES, published, real_programs

import iron
from iron.codegen.machine.forms import forms
from iron.codegen.machine.target import target_of
from iron.device.isa import Instruction, instruction_set
from iron.emit.machine_code import linked_programs
from iron.library import Example

GALLERY = Path(__file__).parents[3] / "programming_examples"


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


@needs_binaries
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_so_is_every_bundle_format_that_the_back_end_uses(architecture):
    programs = [*real_programs(architecture), *(code for code, _ in published(architecture))]
    used = {frozenset(format.starts) for format in target_of(architecture).formats}
    assert used <= formats_in(instruction_set(architecture), programs)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_form_that_is_not_listed_is_noticed(architecture):
    isa = instruction_set(architecture)
    (divide,) = isa.families["divs"]
    with pytest.raises(AssertionError, match="divs"):
        assert_only_listed_forms(isa, isa.encode([Instruction(divide, ("r0", "r31", "r1", "r2"))]))


@pytest.mark.parametrize(("device", "architecture"), [("npu1", "aie2"), ("npu2", "aie2p")])
@pytest.mark.parametrize("name", ["edge_detect", "feed_forward"])
def test_the_cores_of_whole_designs_have_only_listed_forms(name, device, architecture):
    program = iron.compile(Example.load(GALLERY / f"{name}.py").design(device=device))
    for code in set(linked_programs(program.design, program.lowered.cores).values()):
        assert_only_listed_forms(instruction_set(architecture), code)
