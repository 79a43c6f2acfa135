"""A launch with a new offset derives nothing, and touches only its own tensors."""

import shutil
import subprocess

import fake_driver
import numpy as np
import pytest
from peer import assert_conforms, needs_aiecc
from support import I32

import iron
from iron import Design, ObjectFifo, Parameter, runtime_sequence
from iron.library import Stream

TABLE = np.arange(8 * 16 * 4, dtype=I32).reshape(8, 16, 4)


def paged(flow=None):
    """Copies a row from pages of 16 into a ring of 5 rows."""
    with Design("paged") as design:
        position, rows = Parameter("position", I32, bounds=(-40, 87)), ObjectFifo("rows", (4,), I32)
        with runtime_sequence():
            rows.fill(design.input("table", TABLE.shape, I32)[(position + 40) // 16, (position + 40) % 16])
            rows.drain(design.output("ring", (5, 4), I32)[position % 5])
    return iron.compile(design, flow=flow)


@pytest.mark.parametrize("flow", ["xclbin", "elf"])
def test_offsets_that_are_not_linear_are_patched_too(flow):
    program = paged(flow)
    for position in (-40, -3, 0, 23, 87):
        expected = np.zeros((5, 4), I32)
        expected[position % 5] = TABLE.reshape(-1, 4)[position + 40]
        np.testing.assert_array_equal(program.run(table=TABLE, position=position)["ring"], expected)
    assert program.sequence().derive.cache_info().misses == 1
    assert list(program.sequence().required) == ["table", "position"]


def test_terms_that_cancel_are_one_offset():
    with Design("within a page") as design:
        position, rows = Parameter("position", I32, bounds=(0, 1000)), ObjectFifo("rows", (4,), I32)
        with runtime_sequence():
            rows.fill(design.input("page", (16, 4), I32)[position - position // 16 * 16])
            rows.drain(design.output("row", (4,), I32))
    program = iron.compile(design)
    for position in (0, 31, 1000):
        np.testing.assert_array_equal(program.run(page=TABLE[0], position=position)["row"], TABLE[0, position % 16])
    assert program.sequence().sizes == []
    assert "position = 1000" in str(program.profile())


def test_halves_that_never_meet_still_stream_into_each_other():
    with Design("ping pong") as design:
        step, rows = Parameter("step", I32, bounds=(0, 1000)), ObjectFifo("rows", (4,), I32, depth=2)
        halves, out = design.inout("halves", (2, 64, 4), I32), rows.forward()
        with runtime_sequence():
            rows.fill(halves[step % 2])
            out.drain(halves[(step + 1) % 2])
    given = TABLE.reshape(2, 64, 4)
    np.testing.assert_array_equal(iron.compile(design).run(halves=given, step=7)["halves"], given[[1, 1]])


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not on PATH")
def test_the_header_works_out_the_same_offsets(tmp_path):
    program = paged()
    (tmp_path / "parameters.h").write_bytes(program.files()["parameters.h"])
    (tmp_path / "host.cpp").write_text("""
        #include <cstdio>
        #include "parameters.h"
        int main() {
          static std::uint32_t code[9999];
          auto words = fread(code, 4, 9999, stdin);
          iron_paged::patch_main(code, {-13});
          fwrite(code, 4, words, stdout);
        }""")
    subprocess.run(["g++", "-std=c++17", "host.cpp", "-o", "host"], cwd=tmp_path, check=True)
    code = subprocess.check_output([tmp_path / "host"], input=program.control_code)
    assert code == program.sequence().control_code_for(position=-13)


@needs_aiecc
def test_aiecc_derives_the_same_binaries(tmp_path):
    assert_conforms(paged("elf"), tmp_path)


def test_a_launch_flushes_only_the_tensors_of_its_sequence(tmp_path, monkeypatch):
    driver = fake_driver.Driver(tmp_path, monkeypatch)
    with Design("two") as design:
        rows, kept = ObjectFifo("rows", (4,), I32), design.scratch("kept", (4,), I32)
        with runtime_sequence("store"):
            rows.fill(design.input("x", (4,), I32))
            rows.drain(kept)
        with runtime_sequence("fetch"):
            rows.fill(kept)
            rows.drain(design.output("y", (4,), I32))
    with iron.compile(design).load("npu") as session:
        session.launch("store", {"x": TABLE[1, 1]})
        session.launch("fetch", {})
        before = driver.flushes
        np.testing.assert_array_equal(session.launch("fetch", {})["y"], TABLE[1, 1])
        assert driver.flushes - before == 2  # `y`, once zeroed and once written.


def test_a_formula_reaches_a_narrow_parameter_of_a_step_with_either_sign():
    with Design("add") as add:
        bias = Parameter("bias", np.int8)
        Stream.whole(add.input("x", (4,), I32)).map(lambda x: x + bias.read()).store(add.output("y", (4,), I32))
    with Design("model") as model:
        position = Parameter("position", I32, bounds=(0, 227))
        model.call(add, x=model.input("x", (4,), I32), y=model.output("y", (4,), I32), bias=position - 100)
    program = iron.compile(model)
    for position in (0, 3, 227):
        np.testing.assert_array_equal(program.run(x=TABLE[0, 0], position=position)["y"], TABLE[0, 0] + position - 100)
