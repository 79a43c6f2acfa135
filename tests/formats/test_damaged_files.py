"""Every reader, given damaged input, gives a listing or one error, in time and memory that follow the input's size."""

import random
import struct
import warnings
from functools import cache

import numpy as np
import pytest
from containers import ROUNDS, linked_core, programs, start_up
from damaging import damage, within
from fake_trace import frames, packets
from hardware_designs import many_arguments
from object_files import function, object_file

import iron
from iron.device.registers import PROGRAM_MEMORY, address_of
from iron.device.tiles import DEVICES, Coord
from iron.emit.core_listing import core_listing
from iron.emit.disassembly import disassemble
from iron.formats import cdo, elf, elf_file, pdi, txn, xclbin


@cache
def samples():
    code, program = iron.compile(many_arguments(count=2)).control_code, next(programs(1))
    small = txn.decode(program.configuration).ops[::12]
    program_memory = address_of(Coord(0, 2), PROGRAM_MEMORY)
    commands = cdo.encode([*small, txn.BlockWrite(program_memory, struct.unpack("<8I", start_up("aie2p")))])
    for_elf = iron.compile(many_arguments(count=2), flow="elf").control_code
    return {
        "txn": code,
        "configuration": txn.encode(program.design.graph.device, small),
        "cdo": commands,
        "pdi": pdi.encode(commands),
        "xclbin": xclbin.encode(pdi.encode(commands), 4, [0], 5),
        "elf": elf.encode(iron.compile(many_arguments(count=2), flow="xclbin").control_code),
        "full elf": elf.encode_full("main", 3, {"sequence": for_elf}, {1: pdi.encode(commands)}),
        "core elf": linked_core("aie2p", {"__start": start_up("aie2p"), "main": start_up("aie2p")}),
    }


def read_within_limits(data, read=disassemble):
    """Gives whether it was read. A reader may take time and memory in proportion to its input, and no more."""
    with within((1 << 20) + 1000 * len(data), 2 + 1e-4 * len(data)):
        try:
            read(data)
        except txn.FormatError as error:
            assert len(str(error)) < 200 and str(error).isprintable()
            return False
    return True


@pytest.mark.parametrize("name", ["txn", "configuration", "cdo", "pdi", "xclbin", "elf", "full elf", "core elf"])
def test_damaged_input_gives_a_listing_or_one_error(name):
    sample, rng = samples()[name], random.Random(name)
    assert disassemble(sample)
    assert {read_within_limits(damage(sample, rng)) for _ in range(ROUNDS)} == {True, False}


@pytest.mark.parametrize("architecture", ["aie2", "aie2p"])
def test_any_bytes_are_listed_as_bundles(architecture):
    rng = random.Random(architecture)
    core_listing("", architecture, start_up(architecture))
    for _ in range(ROUNDS // 3):
        code = rng.randbytes(rng.randrange(1, 100))
        assert read_within_limits(code, lambda data: core_listing("", architecture, data))


def calling(path, device):
    kernel = iron.ExternalKernel("step", path, [iron.Out((1,), np.int32)])
    with iron.Design("calling", device=device) as design:
        ys = iron.ObjectFifo("ys", (1,), np.int32)

        @iron.core
        def worker():
            with ys.produce() as y:
                kernel(y)

        with iron.runtime_sequence():
            ys.drain(design.output("y", (1,), np.int32))
    return design


@pytest.mark.parametrize(("device", "architecture"), [("npu1", "aie2"), ("npu2", "aie2p")])
def test_a_damaged_object_file_is_linked_or_gives_one_error(tmp_path, monkeypatch, device, architecture):
    monkeypatch.setenv("PATH", "")
    main = function(architecture, "movxm p2, @pointer", "jl @other")
    data = {"table": [7, 8], "pointer": ["@table+4"]}
    sample = object_file(architecture, {"step": main, "other": function(architecture)}, data)
    # Most of the file is code, so half of the damage goes to the tables after it.
    rng, tables, outcomes = random.Random(device), sample.index(b".text.step") - 256, []
    for number in range(1 + ROUNDS // 15):
        start = rng.choice([0, tables])
        (path := tmp_path / f"{number}.o").write_bytes(
            sample[:start] + damage(sample[start:], rng) if number else sample
        )
        with within(64 << 20, 20), warnings.catch_warnings(action="ignore"):
            try:
                outcomes.append(bool(iron.compile(calling(path, device)).xclbin))
            except iron.IronError:
                outcomes.append(False)
    assert outcomes[0] and not all(outcomes)


def test_a_damaged_trace_gives_a_report_or_one_error():
    program, rng = iron.compile(many_arguments(count=2), trace=512), random.Random(0)
    stream = frames([(rng.choice([1, 30, 2000]), rng.randrange(8)) for _ in range(40)])
    units = program.design.trace.units
    sample = b"".join(packets(stream, *unit.tile, 0, unit.packet).tobytes() for unit in units)
    program.decode_trace(sample).files()
    outcomes = set()
    for _ in range(ROUNDS // 5):
        with within(64 << 20, 20):
            try:
                profile = program.decode_trace(damage(sample, rng))
                outcomes.add(bool(str(profile) and profile.files()))
            except iron.LaunchError:
                outcomes.add(False)
    assert outcomes == {True, False}


def test_an_elf_cannot_name_the_same_bytes_many_times():
    data = elf.encode(txn.encode(DEVICES["npu2"], [txn.Write(0, 0)] * 2000))
    table = struct.unpack_from("<I", data, 32)[0]
    bomb = bytearray(data + data[table + 80 : table + 120] * 5000)
    struct.pack_into("<H", bomb, 48, 5004)
    assert not read_within_limits(bytes(bomb))


def test_an_elf_cannot_name_one_long_string_many_times():
    data = bytearray(linked_core("aie2", {"x" * 50_000: bytes(2), **{f"f{n}": bytes(2) for n in range(1000)}}))
    symbols = next(section.data for section in elf_file.read(bytes(data)).sections if section.name == ".symtab")
    for at in range(data.index(symbols), data.index(symbols) + len(symbols), 16):
        struct.pack_into("<I", data, at, 1)
    assert not read_within_limits(bytes(data))
