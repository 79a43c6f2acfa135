"""The size and the stack of programs that Peano linked, read from their ELF files."""

import pytest
from containers import assembled, linked_core, needs_binaries, padded, real, start_up
from hardware_designs import running_sum
from msgspec.structs import replace

import iron
from iron.formats import elf_file
from iron.toolchain.linked_cores import check_linked_core, stack_use

both = pytest.mark.parametrize("architecture", ["aie2", "aie2p"])
MAIN, HELPER, LEAF = 32, 96, 160


def function(architecture, frame, *lines):
    """64 bytes of code."""
    step = {"aie2": "paddb [{p:sp}]", "aie2p": "paddxm [{p:sp}], {i:#"}[architecture]
    code = assembled(architecture, (step, "sp", frame), *lines, (step, "sp", -frame), ("ret", "lr"))
    return padded(architecture, code, 64)


def linked(architecture, main, helper=(), extra=0):
    functions = {
        "__start": start_up(architecture),
        "main": function(architecture, 128, *main),
        "helper": function(architecture, 256, *helper),
        "leaf": function(architecture, 1024) + bytes(extra),
    }
    return linked_core(architecture, functions)


def core(stack):
    (only,) = iron.compile(running_sum()).design.cores.values()
    return replace(only, stack=stack)


@both
@pytest.mark.parametrize(
    ("main", "helper", "needed"),
    [
        ([], [], 128),
        ([("jl {i", HELPER), ("jl {i", LEAF)], [], 128 + 1024),
        ([("jl {i", HELPER)], [("jl {i", LEAF), ("j {i", HELPER + 16)], 128 + 256 + 1024),
        ([("jl {i", HELPER)], [("j {i", LEAF)], 128 + 1024),
    ],
    ids=["no call", "the deeper of two", "nested, with a loop", "a tail call"],
)
def test_the_stack_is_that_of_the_deepest_chain_of_calls(architecture, main, helper, needed):
    data = linked(architecture, main, helper)
    check_linked_core(core(needed), data)
    words = rf"(?s)hardware_designs.py:\d+: core 'add' needs {needed} bytes.*128 for main.*stack={needed}"
    with pytest.raises(iron.DesignError, match=words):
        check_linked_core(core(needed - 32), data)


@both
@pytest.mark.parametrize(
    ("helper", "doubt"),
    [
        ([("jl {a", "p0")], "helper calls through a pointer"),
        ([("jl {i", HELPER)], "helper is recursive"),
        ([("jl {i", LEAF + 16)], "helper goes to code that has no name"),
    ],
)
def test_a_stack_that_has_no_bound_is_a_warning(architecture, helper, doubt):
    with pytest.warns(UserWarning, match=f"core 'add' cannot be checked, since {doubt}"):
        check_linked_core(core(1024), linked(architecture, [("jl {i", HELPER)], helper))


def test_a_program_over_16_kib_is_refused_with_its_largest_functions():
    check_linked_core(core(1024), linked("aie2", [], extra=16384 - 224))
    with pytest.raises(iron.DesignError, match=r"(?s)'add' has 16400 bytes.*holds 16384.*16240 for leaf"):
        check_linked_core(core(1024), linked("aie2", [], extra=16400 - 224))


@needs_binaries
def test_frames_of_real_programs_are_those_that_peano_recorded():
    """Only its start-up library was compiled with a section of stack sizes: an address, and one byte of size."""
    for path in real("*_core_0_2.elf"):
        file = elf_file.read(path.read_bytes())
        recorded = next(section.data for section in file.sections if section.name == ".stack_sizes")
        use = stack_use(file)
        assert use.doubt is None and use.nbytes <= 1024
        assert (use.chain[1].name, use.chain[1].frame) == ("_main_init", recorded[4])
