"""ELF files with control code, against pyelftools, aiebu-asm and real files."""

import io
import shutil
import struct

import pytest
from containers import ROUNDS, needs_binaries, programs, real
from elftools.elf.elffile import ELFFile
from hardware_designs import many_arguments, two_sequences
from peer import tool

import iron
from iron.device.tiles import DEVICES
from iron.emit.image import full_elf, image_pdi
from iron.formats import elf, elf_file, txn
from iron.ir.arguments import ALIGNMENT


def codes_of(data):
    return elf.decode(elf_file.read(data)).codes


def test_pyelftools_reads_the_code_and_a_relocation_for_each_patch():
    code = iron.compile(many_arguments(), flow="xclbin").sequence().control_code_for(gain=1, start=4)
    file = ELFFile(io.BytesIO(data := elf.encode(code)))
    assert (file.elfclass, file["e_type"], file["e_ident"]["EI_OSABI"]) == (32, "ET_EXEC", 0x45)
    assert file.get_section_by_name(".ctrltext").data() == next(file.iter_segments("PT_LOAD")).data() == code
    assert next(file.get_section_by_name(".note.xrt.UID").iter_notes())["n_name"] == "XRT"
    symbols, found = file.get_section_by_name(".dynsym"), []
    for entry in file.get_section_by_name(".rela.dyn").iter_relocations():
        symbol = symbols.get_symbol(entry["r_info_sym"])
        found.append((entry["r_offset"], entry["r_info_type"], symbol.name, symbol["st_size"], entry["r_addend"]))
        assert struct.unpack_from("<2I", code, entry["r_offset"]) == (symbol["st_size"] // 4, 0)
    assert sorted((int(name), kind, size, addend) for _, kind, name, size, addend in found) == [
        *((3, 5, 64, i * ALIGNMENT + 16) for i in range(7)),
        (4, 5, 7 * 64, 0),
    ]
    assert codes_of(data) == [(".ctrltext", code, found, None)]


@pytest.mark.skipif(not shutil.which("aiebu-asm"), reason="aiebu-asm is not on PATH")
def test_the_elf_is_aiebus_byte_for_byte(tmp_path):
    codes = [program.control_code for program in programs(ROUNDS // 10)] + [txn.encode(DEVICES["npu2"], [])]
    for code in codes:
        (tmp_path / "insts.bin").write_bytes(code)
        tool(tmp_path, "aiebu-asm", "-t", "aie2txn", "-c", "insts.bin", "-o", "insts.elf")
        assert elf.encode(code) == (tmp_path / "insts.elf").read_bytes()


@needs_binaries
def test_a_full_elf_holds_the_files_that_it_was_made_of():
    (path,) = real("reconfigure_loadpdi/aie.elf")
    parts = path.parent / "aie.mlir.prj"
    codes, pdis, columns = elf.decode(elf_file.read(path.read_bytes()))
    assert columns == 8
    assert [code.sequence for code in codes] == [
        "main:sequence",
        "add_two:add_two_sequence",
        "add_three:add_three_sequence",
    ]
    assert codes[0].data == (parts / "main_sequence.bin").read_bytes()
    assert pdis == {
        n: (parts / f"{name}.pdi").read_bytes() for n, name in enumerate(["main", "add_two", "add_three"], 1)
    }
    assert [each.symbol for each in codes[0].relocations if each.kind == 8] == [".pdi.2", ".pdi.3"]


@needs_binaries
def test_a_real_full_elf_is_rebuilt_byte_for_byte():
    (path,) = real("loadpdi/aie.elf")
    (code,), pdis, _ = elf.decode(elf_file.read(path.read_bytes()))
    assert elf.encode_full("add_two", 1, {"sequence": code.data}, pdis) == path.read_bytes()


@needs_binaries
def test_the_relocations_of_real_full_elfs_are_derived_from_their_code():
    for path in real("aie.elf"):
        codes, pdis, _ = elf.decode(elf_file.read(path.read_bytes()))
        rebuilt = codes_of(elf.encode_full("main", 8, {f"code{n}": code.data for n, code in enumerate(codes)}, pdis))
        assert [code.relocations for code in rebuilt] == [code.relocations for code in codes]


def test_a_full_elf_names_each_sequence_with_its_image_and_its_scratchpad():
    program = iron.compile(two_sequences(), flow="elf")
    codes = {f"run{number}": entry.control_code for number, entry in enumerate(program.sequences.values())}
    device_image = image_pdi(program.design, {})
    contents = elf.decode(elf_file.read(full_elf(program.design, device_image, codes)))
    assert (contents.pdis, contents.columns) == ({1: device_image}, 8)
    assert {code.sequence: code.data for code in contents.codes} == {f"main:{name}": c for name, c in codes.items()}
    for code in contents.codes:
        scratchpad_bytes = 4 * len(program.lowered.plan.slots)
        assert code.relocations[:2] == [(24, 8, ".pdi.1", 0, 0), (40, 8, "scratch-pad-ctrl", scratchpad_bytes, 0)]
