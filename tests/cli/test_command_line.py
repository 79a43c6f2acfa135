"""The `iron` command, as a user meets it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from iron.cli import main

DESIGN = """
from __future__ import annotations
from typing import Literal
import numpy as np
import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence

def größe(shape: tuple[int, int] = (2, 8), dtype: type[np.generic] = np.int16, negate: bool = False,
          device: Literal["npu1", "npu2"] = "npu2", extra: int | None = None) -> Design:
    with Design('a "quoted" \\\\ design\\n}', device=device) as design:
        gain = Parameter("gain", dtype)
        xs, ys = ObjectFifo('x" }\\n%é', shape, dtype), ObjectFifo("y @$0", shape, dtype)

        @core
        def multiply() -> None:
            with xs.consume() as x, ys.produce() as y:
                y[:] = (-x if negate else x) * gain.read()

        with runtime_sequence():
            xs.fill(design.input("src", shape, dtype)[: shape[0] + (extra or 0)])
            ys.drain(design.output("dst", shape, dtype))
    return design
"""


@pytest.fixture
def iron(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with a design saved as Windows would, and gives (status, output)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my désign.py").write_bytes(DESIGN.replace("\n", "\r\n").encode("utf-8-sig"))

    def run(command, *options, file="my désign.py"):
        status = main([command, file, *options])
        return status, "".join(capsys.readouterr())

    return run


def test_build_writes_the_artefacts_and_disasm_reads_them(iron):
    assert iron("build", "--flow", "elf", "-o", "out dir")[0] == 0
    assert {"aie.mlir", "insts.bin", "config.bin", "params.txt"} <= {path.name for path in Path("out dir").iterdir()}
    status, text = iron("disasm", file="out dir/insts.bin")
    assert status == 0
    assert all(words in text for words in ("npu2", "bd[0] length=8", "s2mm_queue[0] token=1", "create_scratchpad"))
    assert "master[DMA 0] enable=1 packet=0 slave=South" in iron("disasm", file="out dir/config.bin")[1]


def test_run_reads_and_writes_npy(iron):
    np.save("in.npy", np.arange(12, dtype=np.float32).reshape(3, 4))
    defines = ["-D", "shape=3x4", "-D", "dtype=bf16", "-D", "negate=true", "-D", "device=npu1", "-D", "extra=None"]
    status, text = iron("run", *defines, "-P", "gain=0.5", "-i", "src=in.npy", "-o", "out", "--repeat", "3")
    assert (status, "steady launch" in text) == (0, True)
    np.testing.assert_array_equal(np.load("out/dst.npy"), np.load("in.npy") * -0.5)


def test_random_inputs_follow_the_seed(iron):
    texts = [iron("run", "-P", "gain=1", "--seed", seed, file="my désign.py:größe")[1] for seed in "112"]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "-D", "extra=1"], ["my désign.py:20: ", "ends at 3"]),
        (["build", "-D", "shape=(128,128)", "-o", "out"], ["my désign.py:14: ", "65536"]),
        (["build", "-D", "shape=1,1", "-o", "out"], ["my désign.py:12: ", "2 bytes"]),
        (["check", "-D", "shape=4"], ["-D shape", "'4'"]),
        (["check", "-D", "device=npu3"], ["'npu3'", "npu1"]),
        (["check", "-D", "dtype=float64"], ["int8"]),
        (["check", "-D", "size=4"], ["no argument 'size'"]),
        (["check", "-D", "size"], ["NAME=VALUE"]),
        (["run"], ["'gain'", "-P gain=VALUE"]),
        (["run", "-P", "gain=1e9"], ["-P gain", "int"]),
        (["run", "-P", "gain=99999"], ["99999", "32767"]),
        (["run", "-P", "gain=1", "-i", "src=missing.npy"], ["missing.npy", "No such file"]),
        (["run", "-P", "gain=1", "-i", "src=my désign.py"], ["not a whole .npy"]),
        (["run", "-P", "gain=1", "--repeat", "0"], ["at least 1"]),
        (["build", "-o", "my désign.py"], ["my désign.py"]),
        (["disasm"], ["not a"]),
    ],
)
def test_bad_input_gets_one_error_and_leaves_nothing(iron, arguments, words):
    status, text = iron(*arguments)
    assert (status, text.count("error: "), "Traceback" in text) == (1, 1, False)
    assert all(word in text for word in words), text
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(:\n", "bad.py:1: SyntaxError"),
        ("\nimport nothing_like_this\n", "bad.py:2: ModuleNotFoundError"),
        ("from iron import Design\ndef f() -> Design:\n    return 1 // 0\n", "bad.py:3: ZeroDivisionError"),
        ("from iron import Design\ndef f() -> Design: pass\n", "returned None"),
        ("from iron import Design\ndef f() -> Design: pass\ndef g() -> Design: pass\n", "several, 'f' and 'g'"),
        ("", "has none"),
        ("import sys\nsys.exit(0)\n", "exits while it is being loaded"),
        ("\0", "not Python source"),
    ],
)
def test_a_broken_file_gets_its_line(iron, source, words):
    Path("bad.py").write_text(source)
    status, text = iron("check", file="bad.py")
    assert (status, words in text) == (1, True), text


def test_a_cut_off_binary_is_refused(iron):
    iron("build", "-o", ".")
    Path("cut.bin").write_bytes(Path("insts.bin").read_bytes()[:100])
    status, text = iron("disasm", file="cut.bin")
    assert (status, "cut.bin: cut off" in text) == (1, True)


def test_the_bytes_do_not_depend_on_the_process(tmp_path):
    script = "import iron, random_designs as r; print(iron.compile(r.random_design(21, 'npu1').design).files())"
    root = Path(__file__).parents[2]
    path = os.pathsep.join([str(root), str(root / "tests" / "helpers")])
    environments = [os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": path} for seed in "12"]
    first, second = (subprocess.check_output([sys.executable, "-c", script], env=env) for env in environments)
    assert first == second


@pytest.mark.parametrize(
    "header",
    [b"(2, 8, , }", b"(99999999999999999999999,), }", b"(4294967296, 4294967296), }", b"(-2, 8), }", b"(2, 8), []: 1}"],
)
def test_a_damaged_npy_file_is_named(iron, header):
    np.save("in.npy", np.zeros((2, 8), np.int16))
    whole = b"(2, 8), }".ljust(40)
    Path("in.npy").write_bytes(Path("in.npy").read_bytes().replace(whole, header.ljust(40)))
    status, text = iron("run", "-P", "gain=1", "-i", "src=in.npy")
    assert (status, text.startswith("error: in.npy is not a whole .npy file")) == (1, True), text


def test_big_endian_floats_stand_for_bfloat16(iron):
    np.save("in.npy", np.arange(16, dtype=">f4").reshape(2, 8))
    assert iron("run", "-D", "dtype=bf16", "-P", "gain=2", "-i", "src=in.npy", "-o", "out")[0] == 0
    np.testing.assert_array_equal(np.load("out/dst.npy"), np.load("in.npy") * 2)


def test_an_annotation_that_only_a_type_checker_knows_is_no_fault(iron):
    Path("typed.py").write_text(DESIGN.replace("negate: bool", "negate: Flag"), encoding="utf-8")
    assert iron("check", "-D", "negate=true", "-D", "extra=0", file="typed.py")[0] == 0
