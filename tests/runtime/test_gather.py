"""Index tensors and run-time strides in a runtime sequence move what NumPy's indexing gives."""

import shutil
import subprocess

import fake_driver
import numpy as np
import pytest
from peer import assert_conforms, needs_aiecc
from support import I32, refused

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence

TABLE = np.arange(5 * 6 * 4, dtype=I32).reshape(5, 6, 4)
devices = pytest.mark.parametrize("device", ["npu1", "npu2"])


def copying(view, size, device="npu2", **options):
    """Copies `view(table, ids)` to the output."""
    with Design("gather", device=device) as design:
        table, ids = design.input("table", TABLE.shape, I32), design.input("ids", (2, 3), np.int16)
        xs = ObjectFifo("xs", (1,), I32)
        ys = xs.forward()
        with runtime_sequence():
            xs.fill(view(table, ids))  # here
            ys.drain(design.output("y", (size,), I32))
    return iron.compile(design, **options)


VIEWS = {
    "rows": lambda t, i: t[i],
    "one": lambda t, i: t[i[1, 2]],
    "inner axis": lambda t, i: t[1:3, i[0]],
    "two together": lambda t, i: t[i[0], i[1]],
    "one and many": lambda t, i: t[i[0, 0], i[1]],
    "twice": lambda t, i: t[i[0]][:, i[1]],
    "apart from an integer": lambda t, i: t.transpose(2, 0, 1)[1, :, i[0]],
    "with an ellipsis": lambda t, i: t.transpose(2, 0, 1)[None, ..., i.T],
    "reversed": lambda t, i: t[::-1][i[:, ::-1]],
    "sliced afterwards": lambda t, i: t[i].reshape(6, 24)[1::2, 4:12].T,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_gather_is_numpys(view):
    samples = np.random.default_rng(0).integers(5, size=(3, 2, 3)).astype(np.int16)
    program = copying(view, view(TABLE, samples[0]).size)
    for ids in samples:
        np.testing.assert_array_equal(program.run(table=TABLE, ids=ids)["y"], view(TABLE, ids).ravel())


def experts(device="npu2", **options):
    """Each of the first `n` rows is multiplied by the expert that `ids` names, and goes to the row that `to` names."""
    with Design("experts", device=device) as design:
        n = Parameter("n", I32, bounds=(1, 40))
        ws, xs, ys = (ObjectFifo(name, (8,), I32) for name in ("ws", "xs", "ys"))

        @core
        def multiply():
            for _ in iron.range(n):
                with ws.consume() as w, xs.consume() as x, ys.produce() as y:
                    y[:] = w * x

        ids, to = design.input("ids", (40,), I32), design.input("to", (40,), np.uint8)
        weights = design.input("weights", (7, 8), I32)
        with runtime_sequence():
            for i in iron.range(n):
                ws.fill(weights[ids[i]])  # here
            xs.fill(design.input("x", (40, 8), I32)[:n])
            ys.drain(design.output("y", (50, 8), I32)[to[:n]])
    return iron.compile(design, **options)


@devices
@pytest.mark.parametrize("backend", ["sim", "vliw", "npu"])
def test_experts_are_gathered_and_results_scattered(device, backend, tmp_path, monkeypatch):
    fake_driver.Driver(tmp_path, monkeypatch, "RyzenAI-npu1" if device == "npu1" else "NPU Strix")
    with experts(device) as program:
        for seed, n in enumerate((40, 3, 3)):
            given = program.sequence().sample_arguments(seed, {"n": n})
            given["ids"][n:] = -1
            expected = np.zeros((50, 8), I32)
            expected[given["to"][:n]] = given["weights"][given["ids"][:n]] * given["x"][:n]
            np.testing.assert_array_equal(program.run(**given, backend=backend)["y"], expected)


def test_a_gather_waits_for_a_scatter_that_it_may_overlap():
    with Design("pages") as design:
        new, old = ObjectFifo("new", (4,), I32), ObjectFifo("old", (4,), I32)
        stored, fetched = new.forward(), old.forward()
        pages, ids = design.scratch("pages", (8, 4), I32), design.input("ids", (3,), I32)
        with runtime_sequence():
            new.fill(design.input("x", (4,), I32))
            stored.drain(pages[ids[0]])
            old.fill(pages[ids[1:]])
            fetched.drain(design.output("y", (2, 4), I32))
    program = iron.compile(design)
    for seed in range(4):
        session = program.load(seed=seed)
        assert session.run(x=np.full(4, 7, I32), ids=np.array([5, 5, 2], I32))["y"][:, 0].tolist() == [7, 0]
        assert session.run(x=np.full(4, 9, I32), ids=np.array([2, 5, 2], I32))["y"][:, 0].tolist() == [7, 9]


@pytest.mark.parametrize("value", [5, -1])
def test_an_index_out_of_range_is_refused_before_the_launch(value):
    program, ids = copying(VIEWS["rows"], 144), np.zeros((2, 3), np.int16)
    ids[1, 2] = value
    with refused(f"ids[1, 2] is {value}", "axis of size 5", "it is used here", kind=iron.LaunchError):
        program.run(table=TABLE, ids=ids)  # here


def test_gathers_that_cannot_work_are_refused():
    with pytest.raises(iron.DesignError, match="144"):
        copying(VIEWS["rows"], 143)
    with refused("ELF flow", "flow='xclbin'"):
        experts(flow="elf")
    assert experts(kernels="peano").flow == "xclbin"
    with Design("wrong") as design, runtime_sequence():
        table, xs = design.input("table", (4, 6), np.int8), ObjectFifo("xs", (4,), np.int8)
        with refused("must know the indices before the launch"):
            table[design.scratch("made", (2,), I32)]  # here
        with refused("holds float32"):
            table[design.input("floats", (2,), np.float32)]  # here
        xs.fill(table[design.input("ids", (2,), I32), :4])  # here
        xs.drain(design.output("y", (8,), np.int8))
    with refused("indexed in steps of 6 bytes"):
        iron.compile(design)


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not on PATH")
def test_the_header_patches_indices_as_python_does(tmp_path):
    program = copying(VIEWS["reversed"], 144)
    (tmp_path / "parameters.h").write_bytes(program.files()["parameters.h"])
    (tmp_path / "host.cpp").write_text("""
        #include <cstdio>
        #include "parameters.h"
        int main() {
          static std::uint32_t code[9999];
          const std::int16_t ids[] = {4, 0, 3, 1, 1, 2};
          auto words = fread(code, 4, 9999, stdin);
          iron_gather::patch_main(code, {}, ids);
          fwrite(code, 4, words, stdout);
        }""")
    subprocess.run(["g++", "-std=c++17", "host.cpp", "-o", "host"], cwd=tmp_path, check=True)
    code = subprocess.check_output([tmp_path / "host"], input=program.control_code)
    assert code == program.sequence().control_code_for(ids=np.array([[4, 0, 3], [1, 1, 2]], np.int16))


def turning(view, device="npu2"):
    with Design("turn", device=device) as design:
        r, c = Parameter("r", I32, bounds=(1, 12)), Parameter("c", I32, bounds=(1, 12))
        xs = ObjectFifo("xs", (1,), I32)
        ys = xs.forward()
        with runtime_sequence():
            xs.fill(view(design.input("x", (144,), I32), r, c))
            ys.drain(design.output("y", (144,), I32)[: r * c])
    return iron.compile(design)


TURNS = {
    "strided": lambda x, r, c: x.strided(0, (c, r), (1, c)),
    "reshaped": lambda x, r, c: x[: c * r].reshape(r, c).T,
}


@devices
@pytest.mark.parametrize("view", TURNS.values(), ids=TURNS)
def test_a_packed_matrix_of_any_size_is_transposed(view, device):
    program, x = turning(view, device), np.arange(144, dtype=I32)
    for r, c in ((12, 12), (5, 7), (11, 2), (1, 1)):
        np.testing.assert_array_equal(program.run(x=x, r=r, c=c)["y"][: r * c], x[: r * c].reshape(r, c).T.ravel())


STEPS = {
    "to the end": lambda x, n, step: x[::step],
    "between constants": lambda x, n, step: x[2, 1:-2:step],
    "so many steps": lambda x, n, step: x[1 : 1 + n * step : step],
    "last axis": lambda x, n, step: x[None, ..., : 3 * step : step].transpose(2, 0, 1),
    "two axes": lambda x, n, step: x[::step, 3::n],
}


@pytest.mark.parametrize("view", STEPS.values(), ids=STEPS)
def test_the_step_of_a_slice_may_be_a_parameter(view):
    x = np.arange(120, dtype=I32).reshape(10, 12)
    with Design("stepping") as design:
        n, step = Parameter("n", I32, bounds=(1, 3)), Parameter("step", I32, bounds=(1, 4))
        xs, copy = ObjectFifo("xs", (1,), I32), design.output("y", x.shape, I32)
        with runtime_sequence():
            xs.fill(view(design.input("x", x.shape, I32), n, step))
            xs.drain(view(copy, n, step))
    program = iron.compile(design)
    for n, step in ((1, 1), (3, 4), (2, 3)):
        expected = np.zeros_like(x)
        view(expected, n, step)[...] = view(x, n, step)
        np.testing.assert_array_equal(program.run(x=x, n=n, step=step)["y"], expected)


def test_a_stride_of_either_sign_is_checked_at_each_launch():
    with Design("step") as design:
        step, xs = Parameter("step", I32, bounds=(-4, 9)), ObjectFifo("xs", (3,), I32)
        with runtime_sequence():
            xs.fill(design.input("x", (32,), I32).strided(12, (4,), (step,))[1:])  # here
            xs.drain(design.output("y", (3,), I32))
    program, x = iron.compile(design), np.arange(32, dtype=I32)
    for value in (-4, 0, 1, 6):
        assert program.run(x=x, step=value)["y"].tolist() == [12 + value, 12 + 2 * value, 12 + 3 * value]
    with refused("out of bounds", "step = 7"):
        program.run(x=x, step=7)


@needs_aiecc
@devices
def test_aiecc_derives_the_same_binaries(device, tmp_path):
    for program in (experts(device), turning(TURNS["strided"], device)):
        assert_conforms(program, tmp_path)
