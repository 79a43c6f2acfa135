"""`iron disasm`."""

from pathlib import Path

import pytest
from containers import assembled, linked_core, needs_binaries, padded, real, start_up
from hardware_designs import many_arguments

import iron
from iron.cli import main
from iron.device.tiles import Coord
from iron.emit.disassembly import disassemble
from iron.emit.image import image_cdo, image_pdi, image_xclbin

SCALE = str(Path(__file__).parents[2] / "programming_examples/scale.py")


def test_iron_disasm_reads_what_iron_build_writes(tmp_path, capsys):
    def listing(name):
        capsys.readouterr()
        assert main(["disasm", str(tmp_path / name)]) == 0
        return [line[6:].strip() for line in capsys.readouterr().out.splitlines()[1:]]

    assert main(["build", SCALE, "--cdo", "--insts-elf", "-P", "gain=3", "-o", str(tmp_path)]) == 0
    assert listing("config.cdo") == [line for line in listing("config.bin") if "_control[" not in line]
    relocations = [line for line in listing("insts.elf") if line.startswith("relocation")]
    assert [line for line in listing("insts.elf") if line not in relocations] == listing("insts.bin")
    assert len(relocations) == 2


@pytest.mark.parametrize(("device", "architecture"), [("npu1", "aie2"), ("npu2_1col", "aie2p")])
@pytest.mark.parametrize("write", [image_cdo, image_pdi, image_xclbin])
def test_an_image_is_listed_with_its_cores_assembly_though_it_names_no_device(device, architecture, write):
    design = iron.compile(many_arguments(device, 2)).design
    code = start_up(architecture) + bytes(80) + padded(architecture, b"", 14) + start_up(architecture)[:2]
    text = disassemble(write(design, {Coord(0, 2): code, Coord(0, 3): code}))
    assert "blockwrite     (0, 3) program 0x0, 128 bytes" in text
    assert f"; program of (0, 2), (0, 3): {architecture.upper()}, 128 bytes\n000000  jl #32\n" in text
    assert "000006  movxm sp, #458752" in text and " times)\n" in text and "00007e  unknown " in text


def test_a_core_elf_is_listed_by_function():
    text = disassemble(linked_core("aie2", {"__start": start_up("aie2"), "main": assembled("aie2", ("ret", "lr"))}))
    assert text.startswith("; .text: AIE2, 36 bytes\n__start:\n000000  jl #32\n")
    assert text.endswith("main:\n000020  ret lr\n")


@needs_binaries
def test_real_files_of_every_kind_are_listed_with_every_bundle_known():
    patterns = ["gemv-288.xclbin", "color_threshold_v1_720p.xclbin", "air.xclbin", "sub_kernel_0.pdi", "aie.elf"]
    for path in (path for pattern in [*patterns, "add_two_core_0_2.elf", "attn.o"] for path in real(pattern)):
        text = disassemble(path.read_bytes())
        architecture = "AIE2" if {"tibrezus", "AMDResearch"} & set(path.parts) else "AIE2P"
        assert f": {architecture}, " in text and "  unknown " not in text, path
