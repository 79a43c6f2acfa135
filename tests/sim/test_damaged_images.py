"""`iron replay`, given a damaged image or control code, ends with a result or one error, in bounded time and memory."""

import random
import struct

import pytest
from containers import ROUNDS
from damaging import damage, within
from msgspec.structs import replace

import iron
from iron.cli import main
from iron.formats import cdo, image, pdi, txn


def through_a_memory_tile(device):
    with iron.Design("through", device=device) as design:
        xs, ys = (iron.ObjectFifo(name, (8, 8), "int32") for name in ("xs", "ys"))
        turned = xs.forward(axes=(1, 0))

        @iron.core
        def double():
            for _ in iron.range(4):
                with turned.consume() as x, ys.produce() as y:
                    y[:] = x + x

        with iron.runtime_sequence():
            xs.fill(design.input("a", (16, 16), "int32").tiles((8, 8)))
            ys.drain(design.output("b", (16, 16), "int32").tiles((8, 8)))
    return design


def with_a_wrong_word(ops, rng):
    """Damage that no reader can notice."""
    ops = list(ops)
    for _ in range(rng.choice([1, 1, 3])):
        op = ops[at := rng.randrange(len(ops))]
        if isinstance(op, txn.BlockWrite):
            data = damage(struct.pack(f"<{len(op.data)}I", *op.data), rng).ljust(4, b"\0")
            ops[at] = replace(op, data=struct.unpack_from(f"<{len(data) // 4}I", data))
        else:
            field = rng.choice(op.__struct_fields__)
            bits = 8 if isinstance(op, txn.Sync) else 32
            ops[at] = replace(op, **{field: getattr(op, field) ^ 1 << rng.randrange(bits)})
    return ops


def with_a_wrong_program(ops, rng):
    at = next(at for at, op in enumerate(ops) if image.program_place(op))
    return [*ops[:at], *with_a_wrong_word([ops[at]], rng), *ops[at + 1 :]]


@pytest.mark.parametrize("part", ["xclbin", "control code", "configuration", "program", "operations"])
@pytest.mark.parametrize("device", ["npu1_1col", "npu2_1col"])
def test_damage_gives_a_result_or_one_error(tmp_path, capsys, monkeypatch, device, part):
    monkeypatch.setenv("IRON_TRACEBACK", "1")
    program, rng = iron.compile(through_a_memory_tile(device)), random.Random(device + part)
    (commands,) = image.read(program.pdi).configurations.values()
    files = [tmp_path / "image", tmp_path / "code"]
    command = ["replay", *map(str, files), "-b", "random:int32:256", "-b", "zeros:int32:256", "--most-cycles", "200000"]
    failures = 0
    for number in range(1 + ROUNDS // 15):
        loaded, code = program.xclbin, program.control_code
        match part if number else None:
            case "xclbin":
                loaded = damage(loaded, rng)
            case "control code":
                code = damage(code, rng)
            case "configuration":
                loaded = pdi.encode(cdo.encode(with_a_wrong_word(commands.ops, rng)))
            case "program":
                loaded = pdi.encode(cdo.encode(with_a_wrong_program(commands.ops, rng)))
            case "operations":
                code = txn.encode(program.design.graph.device, with_a_wrong_word(txn.decode(code).ops, rng))
        files[0].write_bytes(loaded)
        files[1].write_bytes(code)
        with within(128 << 20, 30):
            try:
                assert main(command) == 0
            except (iron.IronError, txn.FormatError):
                assert number
                failures += 1
        capsys.readouterr()
    assert failures
