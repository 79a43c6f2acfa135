"""The PDI and the xclbin, against bootgen, xclbinutil and other people's files."""

import json
import random
import shutil
from xml.etree import ElementTree

import pytest
from containers import ROUNDS, needs_binaries, programs, real
from hardware_designs import many_arguments
from peer import tool

import iron
from iron.device.tiles import NPU2, Coord
from iron.emit.image import image_cdo, image_pdi, image_xclbin
from iron.formats import cdo, elf_file, image, pdi, txn, xclbin
from iron.formats.xclbin import Kind


def noise(design):
    """Bytes in place of each core's program, some long enough for the CDO's long form of command."""
    rng = random.Random(0)
    return {core.tile: rng.randbytes(16 * rng.choice([1, 63, 64, 1024])) for core in design.cores.values()}


@pytest.mark.parametrize("write", [image_cdo, image_pdi, image_xclbin])
def test_every_container_gives_back_the_programs_and_the_writes(write):
    for program in programs(3):
        design, code = program.design, noise(program.design)
        (commands,) = image.read(write(design, code)).configurations.values()
        assert image.core_programs(commands.ops) == code
        assert commands == cdo.decode(image_cdo(design, code))
        assert write(design, code) == write(design, dict(reversed(code.items())))


def test_different_images_have_different_uuids():
    first, second = (xclbin.encode(pdi.encode(cdo.encode([txn.Write(0, value)])), 4, [0], 5) for value in (1, 2))
    assert first[416:432] != second[416:432]


@pytest.mark.skipif(not shutil.which("bootgen"), reason="bootgen is not on PATH")
def test_the_pdi_is_bootgens_byte_for_byte(tmp_path):
    (tmp_path / "image.bif").write_text(
        "all: { id_code = 0x14ca8093\n extended_id_code = 0x01\n"
        "image { name=aie_image, id=0x1c000000 { type=cdo\n file=config.cdo } } }\n"
    )
    for program in programs(ROUNDS // 15):
        code = noise(program.design)
        (tmp_path / "config.cdo").write_bytes(image_cdo(program.design, code))
        tool(tmp_path, "bootgen", "-arch", "versal", "-image", "image.bif", "-o", "aie.pdi", "-w")
        assert image_pdi(program.design, code) == (tmp_path / "aie.pdi").read_bytes()


@pytest.mark.skipif(not shutil.which("xclbinutil"), reason="xclbinutil is not on PATH")
@pytest.mark.parametrize(("device", "tensors", "starts"), [("npu2", 3, 1), ("npu1_2col", 8, 3)])
def test_xclbinutil_reads_the_xclbin(device, tensors, starts, tmp_path):
    design = iron.compile(many_arguments(device, tensors), flow="xclbin").design
    (tmp_path / "aie.xclbin").write_bytes(image_xclbin(design, noise(design)))
    dumps = ["--dump-section", "AIE_PARTITION:JSON:partition.json", "--dump-section", "CONNECTIVITY:JSON:banks.json"]
    tool(tmp_path, "xclbinutil", "--input", "aie.xclbin", *dumps)
    partition = json.loads((tmp_path / "partition.json").read_text())["aie_partition"]
    assert int(partition["partition"]["column_width"]) == design.graph.device.columns
    assert len(partition["partition"]["start_columns"]) == starts
    assert (tmp_path / partition["PDIs"][0]["file_name"]).read_bytes() == image_pdi(design, noise(design))
    connections = json.loads((tmp_path / "banks.json").read_text())["connectivity"]["m_connection"]
    assert [int(each["arg_index"]) for each in connections] == [1, 3, 4, 5, 6, 7]  # The code, and five buffers.


@needs_binaries
def test_real_pdis_are_rebuilt_from_their_cdos():
    images = [path.read_bytes() for path in real("*.pdi")]
    images += [each for path in real("*.xclbin") for each in xclbin.decode(path.read_bytes()).pdis]
    for data in images:
        (commands,) = pdi.decode(data)
        assert pdi.encode(commands) == data


def elements(xml):
    def value(text):
        return int(text, 16) if text.startswith("0x") else text

    return [(each.tag, {k: value(v) for k, v in each.items()}) for each in ElementTree.fromstring(xml).iter()]


@needs_binaries
def test_the_sections_of_real_xclbins_are_rebuilt_from_their_pdis():
    made_by_aiecc = [path for path in real("*.xclbin") if "AMDResearch" not in path.parts]
    for path in made_by_aiecc:
        columns, starts, (device_image,) = xclbin.decode(path.read_bytes())
        theirs, ours = (
            xclbin.sections(path.read_bytes()),
            xclbin.sections(xclbin.encode(device_image, columns, starts, 5)),
        )
        assert list(ours) == list(theirs)
        assert elements(ours.pop(Kind.METADATA)) == elements(theirs.pop(Kind.METADATA))
        for sections in (ours, theirs):
            partition = sections[Kind.AIE_PARTITION]
            sections[Kind.AIE_PARTITION] = partition[:-96] + partition[-80:]  # Without the PDI's uuid, which is random.
        assert ours == theirs


@needs_binaries
def test_programs_are_loaded_as_in_a_real_image():
    (path,) = real("loadpdi/aie.elf")
    theirs = image.read(path.read_bytes())
    (commands,) = theirs.configurations.values()
    linked = elf_file.read((path.parent / "aie.mlir.prj/add_two_core_0_2.elf").read_bytes())
    code = {Coord(0, 2): next(section.data for section in linked.sections if section.name == ".text")}
    assert (theirs.generation, image.core_programs(commands.ops)) == (NPU2, code)
    ours = cdo.decode(image_cdo(iron.compile(many_arguments(count=2)).design, code))
    assert ours.ops[:10] == commands.ops[:10]
