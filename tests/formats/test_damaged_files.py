"""Every reader, given damaged input, gives a listing or one error, in time and memory that follow the input's size."""

import random
import struct
import time
import tracemalloc
from functools import cache

import pytest
from containers import ROUNDS, linked_core, programs, start_up
from hardware_designs import many_arguments

import iron
from iron.device.registers import PROGRAM_MEMORY, address_of
from iron.device.tiles import DEVICES, Coord
from iron.emit.disassembly import disassemble
from iron.formats import cdo, elf, elf_file, pdi, txn, xclbin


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


@pytest.mark.parametrize("name", ["txn", "configuration", "cdo", "pdi", "xclbin", "elf", "full elf", "core elf"])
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


def test_an_elf_cannot_name_one_long_string_many_times():
    data = bytearray(linked_core("aie2", {"x" * 50_000: bytes(2), **{f"f{n}": bytes(2) for n in range(1000)}}))
    symbols = next(section.data for section in elf_file.read(bytes(data)).sections if section.name == ".symtab")
    for at in range(data.index(symbols), data.index(symbols) + len(symbols), 16):
        struct.pack_into("<I", data, at, 1)
    assert not read_within_limits(bytes(data))
