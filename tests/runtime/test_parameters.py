"""Resident cores, launch parameters and run-time sizes."""

import shutil
import subprocess

import numpy as np
import pytest
from peer import assert_conforms, needs_aiecc
from support import I32, host, refused

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence

TARGETS = pytest.mark.parametrize(("device", "flow"), [("npu1", None), ("npu2", "xclbin"), ("npu2", None)])


def gain_and_offset(device):
    """Two cores share `gain`; `start` is read in a core and also moves two transfers. Three objects a launch."""
    with Design("gain and offset", device=device) as design:
        gain, start = Parameter("gain", I32), Parameter("start", np.int16, bounds=(-8, 100))
        xs, middle, ys = (ObjectFifo(name, (8,), I32) for name in ("xs", "middle", "ys"))
        for source, sink in ((xs, middle), (middle, ys)):

            @core
            def stage():
                for _ in iron.range(3):
                    with source.consume() as x, sink.produce() as y:
                        y[:] = x * gain.read() + start.read()

        a, b = design.input("a", (132,), I32), design.output("b", (240,), I32)
        with runtime_sequence():
            xs.fill(a[start + 8 : start + 32])
            ys.drain(b[200 - 2 * start : 224 - 2 * start])
    return design


@TARGETS
@pytest.mark.parametrize(("seed", "launches"), [(None, 1000), (1, 100)])
def test_many_launches_with_random_values(device, flow, seed, launches):
    rng, session = np.random.default_rng(0), iron.compile(gain_and_offset(device), flow=flow).load(seed=seed)
    for _ in range(launches):
        a, gain = rng.integers(-99, 99, 132, dtype=I32), I32(rng.integers(-(2**31), 2**31))
        start = int(rng.integers(-8, 101))
        expected = np.zeros(240, I32)
        expected[200 - 2 * start :][:24] = (a[start + 8 :][:24] * gain + start) * gain + start
        np.testing.assert_array_equal(session.run(a=a, gain=gain, start=start)["b"], expected)


def test_scratchpad_control_code_is_the_same_for_every_value():
    codes = {
        flow: {
            iron.compile(gain_and_offset("npu2"), flow=flow).sequence().control_code_for(gain=g, start=g)
            for g in (1, 2)
        }
        for flow in ("elf", "xclbin")
    }
    assert (len(codes["elf"]), len(codes["xclbin"])) == (1, 2)


def echo(dtype, device="npu2", bounds=None):
    with Design("echo", device=device) as design:
        value, ys = Parameter("value", dtype, bounds), ObjectFifo("ys", (4,), dtype)

        @core
        def write():
            with ys.produce() as y:
                y[:] = value.read()

        host(design, drains={ys: 1})
    return design


@TARGETS
@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (I32, [-1, -(2**31), 2**31 - 1, 2**30]),
        (np.uint32, [2**32 - 1, 3]),
        (np.int8, [-128, 127]),
        (np.uint16, [65535]),
        (np.float32, [-1.5e38, 1e-40, np.inf, 0.1, 3]),
        (iron.bfloat16, [-0.1, 3e38, iron.bfloat16(7)]),
    ],
)
def test_all_bits_arrive(dtype, values, device, flow):
    program = iron.compile(echo(dtype, device), flow=flow)
    for value in values:
        assert program.run(value=value)["ys"].tobytes() == np.full(4, value, dtype).tobytes()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"gain": 1.5, "start": 0}, ["'gain'", "integer", "1.5"]),
        ({"gain": True, "start": 0}, ["'gain'", "integer"]),
        ({"gain": "3", "start": 0}, ["'gain'", "integer"]),
        ({"gain": 2**31, "start": 0}, ["'gain'", "2147483648", "2147483647"]),
        ({"gain": 1, "start": 101}, ["'start'", "101", "-8 to 100"]),
        ({"gain": 1}, ["missing 'start'"]),
        ({"gain": 1, "start": 0, "gian": 2}, ["'gian'", "did you mean 'gain'"]),
        ({"gain": 1, "start": 0, "b": 2}, ["'b'", "output"]),
        ({"gain": 1, "start": 0, "a": np.zeros(132)}, ["'a'", "int32", "float64"]),
        ({"gain": 1, "start": 0, "a": np.zeros((2, 66), I32)}, ["(132,)", "(2, 66)"]),
    ],
)
def test_bad_arguments_are_refused_before_the_launch(arguments, words):
    program, a = iron.compile(gain_and_offset("npu2")), np.zeros(132, I32)
    with refused(*words, kind=iron.LaunchError):
        program.run(**{"a": a} | arguments)  # here
    assert program.run(a=a, gain=1, start=1)["b"].sum() == 48


def byte_window(bounds, size=64):
    with Design("bytes") as design:
        start, xs = Parameter("start", I32, bounds), ObjectFifo("xs", (8,), np.int8)
        ys, a = xs.forward(), design.input("a", (size,), np.int8)
        with runtime_sequence():
            xs.fill(a[start : start + 8])  # here
            ys.drain(design.output("b", (8,), np.int8))
    return iron.compile(design)


def test_offsets_need_bounds_and_alignment():
    with refused("'start'", "bounds"):
        byte_window(None)
    with refused("ends at 65", "size 64"):
        byte_window((0, 57))
    program, a = byte_window((1, 56)), np.arange(64, dtype=np.int8)
    assert program.run(a=a, start=12)["b"].tolist() == list(range(12, 20))
    with refused("'start'", "multiple of 4", kind=iron.LaunchError):
        program.run(a=a, start=13)  # here


def many_parameters(count, flow=None):
    with Design("many") as design:
        values = [Parameter(f"p{i}", np.int16) for i in range(min(count, 32))]
        values += [Parameter(f"p{i}", np.int16) for i in range(32, count)]  # here
        ys = ObjectFifo("ys", (1,), I32)

        @core
        def add():
            with ys.produce() as y:
                y[0] = sum(value.read() for value in values)

        host(design, drains={ys: 1})
    return iron.compile(design, flow=flow).run(**{f"p{i}": i for i in range(count)})["ys"].item()


def test_a_33rd_slot_lists_the_others():
    assert (many_parameters(32, "elf"), many_parameters(33, "xclbin")) == (496, 528)
    with refused("'p32'", "slot 33 of 32", *(f"'p{i}' takes 1" for i in range(32))):
        many_parameters(33, "elf")


def test_many_parameters_are_patched_where_the_user_names_no_flow():
    with Design("many") as design:
        values, ys = [Parameter(f"p{i}", I32) for i in range(20)], ObjectFifo("ys", (1,), I32)

        @core
        def add():
            with ys.produce() as y:
                y[:] = sum(value.read() for value in values)

        host(design, drains={ys: 1})
    for kernels in ("aie2", "peano"):
        program = iron.compile(design, kernels=kernels)
        assert (program.flow, program.run(**{f"p{i}": i for i in range(20)})["ys"].item()) == ("xclbin", 190)


def test_params_txt_is_in_mlir_aies_format():
    assert iron.compile(echo(iron.bfloat16)).files()["params.txt"] == b"1\nvalue 0 bf16 core\n"
    lines = iron.compile(gain_and_offset("npu2"), flow="elf").files()["params.txt"].decode().splitlines()
    assert lines == [
        "5",
        "gain_lo 0 i32 core",
        "gain_hi 1 i32 core",
        "start 2 i16 core",
        "start_offset 3 i32 addr",
        "start_back 4 i32 addr",
    ]


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not on PATH")
@pytest.mark.parametrize("flow", ["elf", "xclbin"])
def test_the_header_computes_what_python_does(flow, tmp_path):
    program = iron.compile(gain_and_offset("npu2"), flow=flow)
    (tmp_path / "parameters.h").write_bytes(program.files()["parameters.h"])
    job = program.sequence().job({"gain": -123456789, "start": -3})
    body = "auto w = slots(p); fwrite(w.data(), 4, w.size(), stdout);"
    expected = np.array(job.slots, np.uint32).tobytes()
    if flow == "xclbin":
        body = "std::uint32_t c[999]; auto n = fread(c, 4, 999, stdin); patch_main(c, p); fwrite(c, 4, n, stdout);"
        expected = job.code.patched(job.slots)
    source = '#include <cstdio>\n#include "parameters.h"\nusing namespace iron_gain_and_offset;\n'
    (tmp_path / "main.cpp").write_text(f"{source}int main() {{ Parameters p{{-123456789, -3}}; {body} }}")
    subprocess.run(["g++", "-std=c++17", "-Wall", "-Werror", "main.cpp"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], input=program.control_code, capture_output=True).stdout == expected


def prefix_sum(device):
    with Design("prefix sum", device=device) as design:
        rows = Parameter("rows", I32, bounds=(0, 2048))
        xs, ys = ObjectFifo("xs", (8,), I32), ObjectFifo("ys", (8,), I32)

        @core
        def total():
            with ys.produce() as y:
                y[:] = 0
                for _ in iron.range(rows.read()):
                    with xs.consume() as x:
                        y += x

        a = design.input("a", (2048, 8), I32)
        with runtime_sequence():
            for i in iron.range(rows):
                xs.fill(a[i])
            ys.drain(design.output("b", (8,), I32))
    return design


@TARGETS
def test_run_time_sizes_keep_the_configuration(device, flow):
    program, a = iron.compile(prefix_sum(device), flow=flow), np.arange(2048 * 8, dtype=I32).reshape(-1, 8)
    for rows in (1, 2048, 0, 7, 7, 7, 1, 100):
        np.testing.assert_array_equal(program.run(a=a, rows=rows)["b"], a[:rows].sum(0))


def sized(trips, size):
    with Design("sized") as design:
        n = Parameter("n", I32, bounds=(1, 256))
        xs, ys = ObjectFifo("xs", (8,), I32), ObjectFifo("ys", (8,), I32)

        @core
        def copy():
            for _ in iron.range(trips(n)):
                with xs.consume() as x, ys.produce() as y:  # here
                    y[:] = x

        with runtime_sequence():
            xs.fill(design.input("a", (256,), I32)[: size(n)])  # here
            ys.drain(design.output("b", (256,), I32)[: size(n)])
    return iron.compile(design)


def test_a_size_that_does_not_suit_is_refused_at_launch():
    program, a = sized(lambda n: n.read() // 8, lambda n: n), np.arange(256, dtype=I32)
    with refused("n = 20", "4 left over", kind=iron.LaunchError):
        program.run(a=a, n=20)
    assert program.run(a=a, n=16)["b"].tolist() == [*range(16)] + [0] * 240


def test_a_trip_count_that_the_host_ignores_is_refused_at_compile_time():
    with refused("n = 1", "'xs'"):
        sized(lambda n: n // 8, lambda n: 256)


def weights_on_chip(device):
    with Design("weights on chip", device=device) as design:
        ws, xs, ys = (ObjectFifo(name, (16,), I32) for name in ("ws", "xs", "ys"))

        @core
        def apply():
            weights, steps = iron.local((16,), I32, persistent=True), iron.local((), I32, persistent=True)
            with iron.when(iron.launched("load weights")), ws.consume() as w:
                weights[:] = w
            with iron.when(iron.launched("step")), xs.consume() as x, ys.produce() as y:
                steps += 1
                y[:] = x * weights + steps

        with runtime_sequence("load weights"):
            ws.fill(design.input("w", (16,), I32))
        with runtime_sequence("step"):
            xs.fill(design.input("x", (16,), I32))
            ys.drain(design.output("y", (16,), I32))
    return design


@TARGETS
@pytest.mark.parametrize("seed", [None, 1, 2, 3])
def test_weights_stay_on_chip_between_sequences(device, flow, seed):
    session, x, steps = iron.compile(weights_on_chip(device), flow=flow).load(seed=seed), np.arange(16, dtype=I32), 0
    for weight in (2, 3, 5):
        assert session.launch("load weights", {"w": x * weight}) == {}
        for steps in range(steps + 1, steps + weight):  # noqa: B020
            np.testing.assert_array_equal(session.launch("step", {"x": x})["y"], x * x * weight + steps)


def test_several_sequences_must_be_chosen_from():
    program = iron.compile(weights_on_chip("npu2"))
    assert {"insts_load_weights.bin", "insts_step.bin"} < program.files().keys()
    with refused("'load weights' and 'step'", kind=iron.LaunchError):
        program.run()  # here


def hand_placed(first):
    with Design("hand placed") as design:
        k, xs, ys = Parameter("k", I32), ObjectFifo("xs", (4,), I32), ObjectFifo("ys", (4,), I32)

        @core
        def times():
            with xs.consume() as x, ys.produce() as y:
                y[:] = x * k

        with runtime_sequence():
            started = {"fill": xs.fill(design.input("a", (4,), I32)), "drain": ys.drain(design.output("b", (4,), I32))}
            started[first].wait()  # here
            iron.send_parameters()
    return iron.compile(design, flow="elf")


def test_parameters_can_be_sent_by_hand():
    program = hand_placed("fill")
    assert program.run(a=np.ones(4, I32), k=9)["b"].tolist() == [9] * 4
    kinds = [type(op).__name__ for op in program.sequence().code.program.ops]
    assert kinds.index("Sync") < kinds.index("UpdateFromScratchpad")
    with refused("waits for the launch's parameters", "sending the parameters waits"):
        hand_placed("drain")


def test_benchmark_keeps_the_phases_apart():
    timings = iron.compile(gain_and_offset("npu1")).benchmark(runs=5, gain=1, start=0)
    assert len(timings.steady_launches) == 4
    assert min(timings.configuration, timings.first_launch, timings.steady) > 0


@needs_aiecc
@TARGETS
@pytest.mark.parametrize("build", [gain_and_offset, prefix_sum, lambda device: echo(np.float32, device)])
def test_aiecc_derives_the_same_binaries(build, device, flow, tmp_path):
    assert_conforms(iron.compile(build(device), flow=flow), tmp_path)
