"""Whole designs on the compiler's own AIE2 back end: run on the interpreter, explained, and built for hardware."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from assembling import instruction
from kernels import assert_same, assigning, design_of, random_design
from peer import needs_aiecc, tool
from standins import Tools

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence
from iron.cli import main
from iron.codegen.machine.code import AIE2
from iron.device.isa import Instruction
from iron.emit import assembly
from iron.sim.vliw import statements
from iron.sim.vliw.errors import Fault

ROOT = Path(__file__).parent.parent
SCALE = [str(ROOT / "programming_examples/scale.py"), "-D", "device=npu1"]
TABLE = runpy.run_path(str(ROOT / "benchmarks/interleaving.py"))
TILE = ((256,), np.int16)


@pytest.fixture
def calls(monkeypatch):
    """The cycles of each call that the interpreter runs."""
    run, cycles = statements.run, []
    monkeypatch.setattr(statements, "run", lambda *arguments: cycles.append(run(*arguments)))
    return cycles


def doubling(device="npu1", **options):
    return iron.compile(design_of(assigning(lambda x: x + x), TILE, TILE, device=device), **options)


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_random_designs_give_numpys_result(seed, calls):
    design, inputs = random_design(seed, "npu1", objects=2)
    program = iron.compile(design)
    assert_same(program.run(backend="vliw", **inputs)["y"], program.run(**inputs)["y"])
    assert calls


@pytest.mark.parametrize("name", [name for name in TABLE["KERNELS"] if not re.match("sigmoid|GELU|exp f32|soft", name)])
def test_the_table_of_kernels(name, calls):
    kernel = TABLE["KERNELS"][name]
    apart, merged = (iron.compile(TABLE["design_of"](kernel), interleave=interleave) for interleave in (False, True))
    TABLE["check"](kernel, merged)
    assert calls == [routine.cycles for routine in TABLE["routines"](merged)]
    assert sum(calls) <= sum(routine.cycles for routine in TABLE["routines"](apart))


def test_run_time_trip_counts_and_lifted_loops(calls):
    with Design("rows", device="npu1") as design:
        rows = Parameter("rows", np.int32, bounds=(0, 6))
        xs, ys = ObjectFifo("xs", (6, 64), np.int16), ObjectFifo("ys", (6, 64), np.int16)

        @core
        def compute():
            with xs.consume() as x, ys.produce() as y:
                for i in iron.range(6):
                    for j in iron.range(64):
                        y[i, j] = x[i, j] + 1
                for i in iron.range(rows.read()):
                    y[i] = x[i] * 3

        src, dst = design.input("src", (6, 64), np.int16), design.output("dst", (6, 64), np.int16)
        with runtime_sequence():
            xs.fill(src)
            ys.drain(dst)

    program, data = iron.compile(design), np.arange(384, dtype=np.int16).reshape(6, 64)
    for count in (0, 1, 2, 6, 1):
        calls.clear()
        result = program.run(backend="vliw", src=data, rows=count)["dst"]
        np.testing.assert_array_equal(result, np.concatenate([data[:count] * 3, data[count:] + 1]))
        assert len(calls) == 1 + count


def test_a_fault_names_the_users_line(monkeypatch):
    def fail(*arguments):
        raise Fault("as asked")

    monkeypatch.setattr(statements, "run", fail)
    with pytest.raises(
        iron.SimulationError, match=r"(?s)kernels\.py:\d+.*machine code of this statement failed: as asked"
    ):
        doubling().run(backend="vliw", x0=np.zeros((1, 256), np.int16))


def test_only_npu1():
    with pytest.raises(iron.LaunchError, match="is an npu1 core, and this design is for npu2"):
        doubling("npu2").load("vliw")
    with pytest.raises(iron.DesignError, match="compiles for npu1, not for npu2"):
        doubling("npu2", kernels="aie2")
    with pytest.raises(iron.DesignError, match="kernels must be 'peano' or 'aie2'"):
        doubling(kernels="chess")
    assert "AIE2" not in doubling("npu2").explain()


def test_explain_shows_each_loop(tmp_path, capsys):
    texts = []
    for options in ([], ["--no-interleave"]):
        assert not main(["build", *SCALE, "--explain", "-o", str(tmp_path), *options])
        texts.append(capsys.readouterr().out)
    assert re.search(r"Loop of 32 trips: II 2, lower bound 2, limited by 2 on .*\n.*\n +0  v.*\n +1  v", texts[0])
    merged, apart = (int(re.search(r"scale\.py:\d+: (\d+) cycles", text)[1]) for text in texts)
    assert merged < apart


def test_a_plain_build_never_loads_the_back_end(tmp_path):
    script = f"from iron.cli import main; import sys; main({['build', *SCALE, '-o', str(tmp_path)]}); "
    script += "assert not [name for name in sys.modules if 'aie2' in name or 'vliw' in name]"
    tool(ROOT, sys.executable, "-c", script)
    assert sorted(path.name for path in tmp_path.glob("kernels*")) == ["kernels.ll"]


def test_the_assembly_is_the_code_that_the_interpreter_runs():
    program = iron.compile(TABLE["design_of"](TABLE["KERNELS"]["GEMM int8, 64x64x64"]), kernels="aie2")
    files, (routine,) = program.files(), assembly.own_routines(program.design).values()
    assert "kernels.ll" not in files and 'link_with = "kernels.aie2.o"' in program.mlir
    lines = files["kernels.aie2.s"].decode().partition("iron.vector.0:\n")[2].splitlines()[:-1]
    fillers = {opcode.mnemonic: Instruction(opcode) for opcode in AIE2.fillers.values()}
    labels = {}
    for _ in range(2):  # The first pass finds the labels.
        code = b""
        for line in lines:
            if line.endswith(":"):
                labels[line[:-1]] = len(code)
                continue
            texts = re.sub(r"\.L[\w.]+", lambda label: str(labels.get(label[0], 0)), line.strip()).split("; ")
            code += AIE2.encode([fillers.get(text) or instruction("aie2", text) for text in texts if text != "nop"])
    assert code == routine.code
    assert all(address % 16 == 0 for address in labels.values())


def test_a_statement_with_too_many_arguments_is_left_to_peano():
    with Design("many", device="npu1") as design:
        limits = [Parameter(f"limit{n}", np.int16) for n in range(8)]
        ys = ObjectFifo("ys", *TILE)

        @core
        def compute():
            with ys.produce() as y:
                y[:] = np.arange(256, dtype=np.int16)
                y[:] = sum(iron.maximum(y, limit.read()) for limit in limits)

        dst = design.output("y", *TILE)
        with runtime_sequence():
            ys.drain(dst)

    program = iron.compile(design, kernels="aie2")
    assert {"kernels.ll", "kernels.aie2.s"} <= program.files().keys()
    assert "left to Peano, because its buffers and scalars do not all fit" in program.explain()
    arguments = {f"limit{n}": 30 * n for n in range(8)}
    assert_same(program.run(backend="vliw", **arguments)["y"], program.run(**arguments)["y"])


def test_code_that_does_not_fit_its_core(monkeypatch):
    design = TABLE["design_of"](TABLE["KERNELS"]["exp bf16"])
    with monkeypatch.context() as patch:
        patch.setattr(assembly, "CALLER_STACK", 8192)
        program = iron.compile(design, kernels="aie2")
        assert re.search(r"left to Peano, because it needs @core\(stack=8\d+\)", program.explain())
        assert "kernels.ll" in program.files()
    monkeypatch.setattr(assembly, "PROGRAM_BYTES", 512)
    with pytest.raises(iron.DesignError, match=r"core 'compute' take \d+ bytes, and its program memory holds 512"):
        iron.compile(design, kernels="aie2").files()


@needs_aiecc
def test_aiecc_calls_the_routine_by_its_name_and_with_its_arguments(tmp_path):
    (tmp_path / "aie.mlir").write_text(doubling(kernels="aie2").mlir)
    tool(tmp_path, "aiecc", "--no-progress", "--output-dir=o", "--get=peano-linked_{0}.ll", "aie.mlir")
    (text,) = (path.read_text() for path in tmp_path.glob("o/peano-linked_*.ll"))
    assert "declare void @iron.vector.0(ptr, i32, ptr, i32)" in text and "call void @iron.vector.0(" in text


def test_a_hardware_build_has_peano_assemble_it(tmp_path, monkeypatch):
    tools = Tools(tmp_path / "tools", monkeypatch)
    assert not main(["build", *SCALE, "--kernels", "aie2", "--xclbin", "-o", str(tmp_path / "out")])
    assert tools.calls("clang++", "-c") == [
        ["--target=aie2-none-unknown-elf", "-c", "kernels.aie2.s", "-o", "kernels.aie2.o"]
    ]
    assert (tmp_path / "out/aie.xclbin").exists()


@pytest.mark.parametrize(
    ("name", "shape"), [("sigmoid bf16", (96,)), ("exp f32", (48,)), ("softmax bf16, 8x128", (2, 32))]
)
def test_long_float_kernels_on_small_tiles(name, shape):
    kernel = TABLE["KERNELS"][name]
    kernel = kernel._replace(output=(shape, kernel.output[1]), inputs=[(shape, kernel.output[1])])
    TABLE["check"](kernel, iron.compile(TABLE["design_of"](kernel)))
