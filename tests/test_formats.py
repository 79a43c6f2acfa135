"""The CDO and the instruction ELF, against the real tools and pyelftools; and every reader against damaged input."""

import io
import os
import random
import shutil
import struct
import time
import tracemalloc
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from hardware_designs import many_arguments
from hypothesis import given
from hypothesis import strategies as st
from peer import needs_aiecc, register_state, tool
from random_designs import random_design

import iron
from iron.cli import main
from iron.device.tiles import DDR_WINDOW, DEVICES, TRANSLATED_ARGUMENTS
from iron.emit.configuration_cdo import configuration_cdo
from iron.emit.disassembly import disassemble
from iron.formats import cdo, elf, txn

ROUNDS = int(os.environ.get("IRON_FUZZ", 250))
SCALE = str(Path(__file__).parents[1] / "programming_examples/scale.py")
words = st.integers(0, 2**32 - 1)
blocks = st.builds(lambda n, word: (word,) * n, st.integers(0, 5) | st.integers(250, 258), words)
writes = st.builds(txn.Write, words, words) | st.builds(txn.MaskWrite, words, words, words)


def programs(count, **options):
    for seed in range(count):
        try:
            yield iron.compile(random_design(seed, **options).design)
        except iron.DesignError:
            continue


def state_after(data):
    return register_state(txn.encode(DEVICES["npu2"], cdo.decode(data).ops))


@given(st.lists(writes | st.builds(txn.BlockWrite, words, blocks), max_size=12))
def test_a_cdo_round_trips_with_its_data_aligned(ops):
    commands = cdo.decode(cdo.encode(ops))
    assert list(commands.ops) == ops
    for op, offset in zip(ops, commands.offsets, strict=True):
        assert not isinstance(op, txn.BlockWrite) or (offset + 12 + 4 * (len(op.data) >= 253)) % 16 == 0


def test_pyelftools_reads_the_code_and_a_relocation_for_each_patch():
    code = iron.compile(many_arguments(), flow="xclbin").sequence().control_code_for(gain=1, start=4)
    file = ELFFile(io.BytesIO(data := elf.encode(code, TRANSLATED_ARGUMENTS)))
    assert (file.elfclass, file["e_type"], file["e_ident"]["EI_OSABI"]) == (32, "ET_EXEC", 0x45)
    assert file.get_section_by_name(".ctrltext").data() == next(file.iter_segments("PT_LOAD")).data() == code
    assert next(file.get_section_by_name(".note.xrt.UID").iter_notes())["n_name"] == "XRT"
    symbols, found = file.get_section_by_name(".dynsym"), []
    for entry in file.get_section_by_name(".rela.dyn").iter_relocations():
        symbol = symbols.get_symbol(entry["r_info_sym"])
        found.append((entry["r_offset"], entry["r_info_type"], symbol.name, symbol["st_size"], entry["r_addend"]))
        assert struct.unpack_from("<2I", code, entry["r_offset"]) == (symbol["st_size"] // 4, 0)
    assert sorted((int(name), kind, size, addend) for _, kind, name, size, addend in found) == [
        *((3 + i, 5, 64, 16) for i in range(7)),
        (10, 5, 7 * 64, 0),
    ]
    assert elf.decode(data) == [(".ctrltext", code, found)]


@pytest.mark.skipif(not shutil.which("aiebu-asm"), reason="aiebu-asm is not on PATH")
def test_the_elf_is_aiebus_byte_for_byte(tmp_path):
    codes = [program.control_code for program in programs(ROUNDS // 10)] + [txn.encode(DEVICES["npu2"], [])]
    for code in codes:
        (tmp_path / "insts.bin").write_bytes(code)
        tool(tmp_path, "aiebu-asm", "-t", "aie2txn", "-c", "insts.bin", "-o", "insts.elf")
        assert elf.encode(code) == (tmp_path / "insts.elf").read_bytes()
        (theirs,), (ours,) = elf.decode(elf.encode(code)), elf.decode(elf.encode(code, TRANSLATED_ARGUMENTS))
        assert ours.relocations == [each._replace(addend=each.addend % DDR_WINDOW) for each in theirs.relocations]


@needs_aiecc
def test_the_cdo_is_aieccs_as_register_state_and_in_its_encoding(tmp_path):
    for program in programs(ROUNDS // 50, cores=False):
        (tmp_path / "aie.mlir").write_text(program.mlir)
        tool(tmp_path, "aiecc", "--no-progress", "--get-cdo", "aie.mlir")
        theirs = (tmp_path / "cdo_main/main_aie_cdo_init.bin").read_bytes()
        assert cdo.encode(cdo.decode(theirs).ops) == theirs
        assert state_after(theirs) == state_after(configuration_cdo(program.design))


@pytest.mark.skipif(not shutil.which("bootgen"), reason="bootgen is not on PATH")
def test_bootgen_packs_our_cdo_and_we_read_what_it_makes_of_it(tmp_path):
    (tmp_path / "image.bif").write_text(
        "all: { id_code = 0x14ca8093\n extended_id_code = 0x01\n"
        "image { name=aie_image, id=0x1c000000 { type=cdo\n file=config.cdo } } }\n"
    )
    for program in programs(ROUNDS // 50):
        (tmp_path / "config.cdo").write_bytes(ours := configuration_cdo(program.design))
        tool(tmp_path, "bootgen", "-arch", "versal", "-image", "image.bif", "-o", "aie.pdi", "-w")
        image = (tmp_path / "aie.pdi").read_bytes()
        packed = image[image.index(cdo.MAGIC) :]
        assert state_after(packed[: 20 + 4 * struct.unpack_from("<I", packed, 12)[0]]) == state_after(ours)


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


def damage(data, rng):
    """Changes that get past a reader's first checks more often than noise would."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data)) if rng.random() < 0.7 else rng.choice([1, -1]) * rng.randrange(64) % len(data)
        match rng.randrange(6):
            case 0 | 1:
                data[at] = rng.randrange(256)
            case 2 | 3:
                word = rng.choice([0, 1, 255, 0xFF0105, 2**31, 2**32 - 1, len(data), rng.getrandbits(32)])
                data[at & ~3 : (at & ~3) + 4] = struct.pack("<I", word)
            case 4:
                start = rng.randrange(len(data)) & ~3
                data[at & ~3 : (at & ~3) + 32] = data[start : start + 32]
            case 5:
                del data[at + 1 :]
    return bytes(data)


def samples():
    code, program = iron.compile(many_arguments(count=2)).control_code, next(programs(1))
    small = txn.decode(program.configuration).ops[::6]
    return {
        "txn": code,
        "configuration": txn.encode(program.design.graph.device, small),
        "cdo": cdo.encode(small),
        "elf": elf.encode(iron.compile(many_arguments(count=2), flow="xclbin").control_code),
    }


def read_within_limits(data):
    """Gives whether it was read. A reader may take time and memory in proportion to its input, and no more."""
    tracemalloc.start()
    start = time.process_time()
    try:
        return bool(disassemble(data))
    except txn.FormatError as error:
        assert len(str(error)) < 200 and str(error).isprintable()
        return False
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < (1 << 20) + 1000 * len(data) and time.process_time() - start < 2 + 1e-4 * len(data)


@pytest.mark.parametrize("name", ["txn", "configuration", "cdo", "elf"])
def test_damaged_input_gives_a_listing_or_one_error(name):
    sample, rng = samples()[name], random.Random(name)
    assert disassemble(sample)
    assert {read_within_limits(damage(sample, rng)) for _ in range(ROUNDS)} == {True, False}


def test_an_elf_cannot_name_the_same_bytes_many_times():
    data = elf.encode(txn.encode(DEVICES["npu2"], [txn.Write(0, 0)] * 2000))
    table = struct.unpack_from("<I", data, 32)[0]
    bomb = bytearray(data + data[table + 80 : table + 120] * 5000)
    struct.pack_into("<H", bomb, 48, 5004)
    assert not read_within_limits(bytes(bomb))
