"""The files that `iron build` writes agree with one another, and it leaves the user's alone."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import I32, refused

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence
from iron.cli import main


def window(low: int = 4, high: int = 32, size: int = 4) -> Design:
    with Design("window", device="npu1") as design:
        first, count = Parameter("first", I32, bounds=(0, 8)), Parameter("count", I32, bounds=(low, high))
        fifo = ObjectFifo("fifo", (size,), I32)
        with runtime_sequence():
            fifo.fill(design.input("a", (high + 8,), I32)[first : first + count])
            fifo.drain(design.output("b", (high,), I32)[:count])
    return design


@pytest.fixture
def build(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(*options):
        assert main(["build", __file__, "-o", "out", *options]) == 0
        return "".join(capsys.readouterr())

    return run


def test_only_unchanged_files_of_the_last_build_are_removed(build):
    build("--insts-elf", "--cdo", "--logical")
    mine = [Path("out", name) for name in ("insts_golden.bin", "aie.elf", "logical.mlir")]
    for path in mine:
        path.write_text("mine")
    text = build()
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not Path("out/insts.elf").exists() and not Path("out/config.cdo").exists()
    assert "removed config.cdo, insts.elf" in text and "kept aie.elf, insts_golden.bin" in text


@pytest.mark.parametrize(("low", "high", "size", "largest"), [(4, 30, 4, 28), (384, 10_000, 384, 9984), (4, 32, 4, 32)])
def test_the_control_code_is_for_the_largest_size_that_suits(build, low, high, size, largest):
    assert f"is for count = {largest}\n" in build("-D", f"low={low}", "-D", f"high={high}", "-D", f"size={size}")
    source, target = np.ones(high + 8, I32), np.zeros(high, I32)
    iron.sim.replay(Path("out/aie.xclbin").read_bytes(), Path("out/insts.bin").read_bytes(), [source, target])
    assert target.sum() == largest


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not on PATH")
def test_the_header_patches_the_code_beside_it_any_number_of_times(build):
    build("-P", "first=3", "-P", "count=8")
    Path("host.cpp").write_text("""
        #include <cstdio>
        #include "out/parameters.h"
        int main() {
          static std::uint32_t code[9999];
          auto words = fread(code, 4, 9999, stdin);
          iron_window::patch_main(code, {7});
          iron_window::patch_main(code, {5});
          fwrite(code, 4, words, stdout);
        }""")
    subprocess.run(["g++", "-std=c++17", "host.cpp", "-o", "host"], check=True)
    code = subprocess.check_output(["./host"], input=Path("out/insts.bin").read_bytes())
    assert code == iron.compile(window()).sequence().control_code_for(first=5, count=8)


def test_a_function_with_two_types_of_element_is_refused_by_compile():
    with Design("widths") as design:
        fifos = [ObjectFifo(name, (4,), dtype) for name, dtype in (("narrow", np.int16), ("wide", I32))]
        for fifo in fifos:
            kernel = iron.ExternalKernel("fill", "fill.cc", [iron.Out(fifo.shape, fifo.dtype)])  # here

            @core
            def work():
                with fifo.produce() as y:
                    kernel(y)

            with runtime_sequence():
                fifo.drain(design.output(fifo.name, fifo.shape, fifo.dtype))
    with refused("'fill' is declared in two different ways"):
        iron.compile(design)
