"""Whole cores: what Python and NumPy compute, the simulator, the typed program and the machine code compute too."""

import os
import re

import numpy as np
import pytest
from host_cores import evaluate_core
from kernels import DEVICES, FLOATS, assert_same, design_of, random_design, sample
from random_cores import random_core
from support import host, refused

import iron
from iron import Design, ObjectFifo, core
from iron.device.tiles import PROGRAM_BYTES

SEEDS = int(os.environ.get("IRON_KERNEL_SEEDS", "40"))
devices = pytest.mark.parametrize("device", DEVICES)


def assert_all_agree(design, inputs, expected):
    program = iron.compile(design)
    objects = {name.replace("x", "in"): array for name, array in inputs.items()}
    assert_same(program.run(**inputs)["y"], expected)
    assert_same(evaluate_core(program, objects)["out"], expected)
    assert_same(program.run(backend="vliw", **inputs)["y"], expected)
    return program


def by_numpy(body, output, *arrays):
    expected = np.zeros((len(arrays[0]), *output[0]), output[1])
    with np.errstate(all="ignore"):
        for y, *xs in zip(expected, *arrays, strict=True):
            body(y, *xs)
    return expected


def check_against_numpy(body, output, *specs, device, **options):
    arrays = [sample(np.random.default_rng(n), (2, *shape), dtype, False) for n, (shape, dtype) in enumerate(specs)]
    design = design_of(body, output, *specs, device=device, objects=2, **options)
    return assert_all_agree(design, {f"x{n}": x for n, x in enumerate(arrays)}, by_numpy(body, output, *arrays))


def code_of(program):
    (compiled,) = program.lowered.cores.values()
    return compiled.code


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_cores_with_branches_and_indices_from_data(seed):
    assert_all_agree(*random_core(seed, DEVICES[seed % 2]))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_statements_on_tiles(seed):
    design, inputs = random_design(seed, DEVICES[seed % 2], objects=3)
    program = iron.compile(design, hardware_loops=seed % 8 < 6)
    assert_same(program.run(backend="vliw", **inputs)["y"], program.run(**inputs)["y"])


@devices
def test_an_index_that_passes_32_bits_on_the_way(device):
    table = np.arange(100, dtype=np.int32) * 3

    def body(y, x):
        entries = iron.constant(table)
        y[0], y[1] = entries[x[0] % 61], entries[x.sum() % 61]
        for i in iron.range(2, 40):
            y[i] = entries[(i * 1103515245 + 12345) // 65536 % 100]
            with iron.when((i * 1103515245 + 12345) // 65536 % 100 < 50):
                y[i] = -1

    x = np.full((1, 8), 0xFEDC_BA98, np.uint32)
    drawn = [(i * 1103515245 + 12345) // 65536 % 100 for i in range(2, 40)]
    expected = [table[0xFEDC_BA98 % 61], table[8 * 0xFEDC_BA98 % 61], *(-1 if n < 50 else table[n] for n in drawn)]
    design = design_of(body, ((40,), np.int32), ((8,), np.uint32), device=device)
    assert_all_agree(design, {"x0": x}, np.array([expected], np.int32))


@pytest.mark.parametrize("backend", ["sim", "vliw"])
@pytest.mark.parametrize("wild", [-1, 33, 2**31 - 1])
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_an_index_from_data_that_leaves_its_buffer_stops_the_core(in_a_loop, wild, backend):
    def body(y, x):
        y[:] = 0
        start = x[0]
        if in_a_loop:
            for i in iron.range(32):
                y[i + start] = 7  # here
        else:
            y[start : start + 32] = 7  # here

    program = iron.compile(design_of(body, ((64,), np.int32), ((4,), np.int32)))
    with refused("out of bounds", kind=iron.SimulationError):
        program.run(backend=backend, x0=np.full((1, 4), wild, np.int32))
    assert program.run(backend=backend, x0=np.full((1, 4), 32, np.int32))["y"].tolist() == [[0] * 32 + [7] * 32]


@devices
def test_a_sliding_window_over_several_launches(device):
    with Design("window", device=device) as design:
        rows, sums = ObjectFifo("rows", (40,), np.int16, depth=5), ObjectFifo("sums", (40,), np.int16, depth=3)

        @core
        def smooth():
            for i in iron.range(5):
                above, middle, below = rows.acquire(3)
                with sums.produce() as total:
                    total[:] = above + 2 * middle - below
                with iron.when(i % 2 == 0):
                    rows.release(1)
            rows.acquire(4)
            rows.release(4)

        host(design, {rows: 7}, {sums: 5})
    program, tops = iron.compile(design), np.array([0, 1, 1, 2, 2])
    for x in sample(np.random.default_rng(2), (4, 7, 40), np.int16):
        assert_same(program.run(backend="vliw", rows=x)["sums"], x[tops] + 2 * x[tops + 1] - x[tops + 2])


@devices
def test_statements_that_differ_in_their_constants_share_a_function_when_space_is_short(device):
    def body(y, x):
        for k in range(60):
            y[k] = np.minimum(x * (k + 2) + 3 * k, 10**6 - k)

    program = check_against_numpy(body, ((60, 64), np.int32), ((64,), np.int32), device=device)
    assert code_of(program).size <= PROGRAM_BYTES and len(code_of(program).routines) < 10


@devices
def test_long_functions_are_shared_when_space_is_short(device):
    def body(y, x):
        y[:] = 0
        for k in range(5):
            y[k, : 32 * (k + 1)] = np.tanh(np.log(x[: 32 * (k + 1)] + k))

    x = np.random.default_rng(0).uniform(1, 9, (1, 160)).astype(np.float32)
    program = iron.compile(design_of(body, ((5, 160), np.float32), ((160,), np.float32), device=device))
    expected = by_numpy(body, ((5, 160), np.float32), x)
    np.testing.assert_allclose(program.run(backend="vliw", x0=x)["y"], expected, atol=1e-6)
    assert code_of(program).size <= PROGRAM_BYTES and "not vectorised" not in program.explain()


def test_a_core_that_cannot_be_made_to_fit_is_refused_with_its_largest_statements():
    with Design("long") as design:
        xs, ys = ObjectFifo("xs", (200,), np.int32), ObjectFifo("ys", (200,), np.int32)

        @core  # here
        def unrolled():
            with xs.consume() as x, ys.produce() as y:
                y[:] = 0
                for k in range(60):
                    y[k : 80 + 2 * k] += x[: 80 + k] * x[k : 80 + 2 * k]

        host(design, {xs: 1}, {ys: 1})
    with refused("core 'unrolled'", f"bytes of {PROGRAM_BYTES}", "bytes for this statement"):
        iron.compile(design)


@devices
def test_a_long_filter_gets_the_stack_that_its_vector_code_needs(device):
    def body(y, x):
        y[:] = (sum(x[:, k : k + 1024 : 4].astype(np.int32) * (k * k - 99) for k in range(32)) >> 15).astype(np.int16)

    program = check_against_numpy(body, ((2, 256), np.int16), ((2, 1056), np.int16), device=device)
    assert "not vectorised" not in program.explain()


def test_a_core_whose_memory_is_full_reserves_only_the_stack_that_it_uses():
    def body(y, x):
        y[:] = x[:16] + 1

    program = check_against_numpy(body, ((16,), np.int32), ((8128,), np.int32), device="npu2")
    (image,) = program.design.cores.values()
    assert code_of(program).stack <= image.stack < 512
    assert 'For Peano, compile with kernels="peano"' in program.mlir


def test_a_stack_that_the_user_sets_is_kept_to():
    def body(y, x):
        y[:] = iron.tanh(x) * iron.log(abs(x) + 1)

    design = design_of(body, ((64,), np.float32), ((64,), np.float32), stack=4096)
    assert code_of(iron.compile(design)).stack <= 4096
    with pytest.raises(iron.DesignError, match=r"core 'compute' needs \d+ bytes of stack, but it has 32"):
        iron.compile(design_of(body, ((64,), np.float32), ((64,), np.float32), stack=32))


def test_the_explanation_gives_the_size_and_the_stack_of_the_code_in_the_image():
    program = iron.compile(random_core(3, "npu1")[0])
    size, stack = map(int, re.search(r"(\d+) of 16384 bytes of code, (\d+) of stack", program.explain()).groups())
    assert (size, stack) == (code_of(program).size, code_of(program).stack)
    assert size < len(program.pdi) < size + 4096


@devices
@pytest.mark.parametrize("dtype", FLOATS)
def test_an_operation_that_is_only_a_row_and_an_expansion(dtype, device):
    def body(y, a, b):
        y[:] = np.copysign(a, b)
        y[0] = np.copysign(a[1], b[2])

    program = check_against_numpy(body, *[((64,), dtype)] * 3, device=device)
    assert "not vectorised" not in program.explain()
