"""Vector loops, run by their NumPy definition, against NumPy's own result for each statement."""

import os
import random

import numpy as np
import pytest
from kernels import (
    DEVICES,
    FLOATS,
    arguments,
    assigning,
    design_of,
    random_design,
    random_interleaving,
    sample,
    scalar_statements,
)
from support import host
from vector_statements import check_statements

import iron
from iron import Design, ObjectFifo, bfloat16, core
from iron.ir import arithmetic
from iron.ir import program as ir

SEEDS = int(os.environ.get("IRON_KERNEL_SEEDS", "60"))


def innermost(function):
    loops = [step for step in ir.walk(function.body) if isinstance(step, ir.Loop)]
    return next(loop for loop in loops if not any(isinstance(step, ir.Loop) for step in loop.body))


def instructions(loop):
    names = [step.name if isinstance(step, ir.Op) else type(step).__name__ for step in loop.body]
    return [name for name in names if name not in ("view", "part", "join", "pad")]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_statements_give_numpys_result(seed):
    assert check_statements(*random_design(seed, DEVICES[seed % 2]))


@pytest.mark.parametrize("seed", range(SEEDS // 6))
def test_random_interleavings_give_numpys_result(seed):
    assert check_statements(*random_interleaving(seed, DEVICES[seed % 2]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("a", "b", "c"),
    [
        (np.int8, np.int8, np.int32),
        (np.uint8, np.int8, np.int16),
        (np.int16, np.uint16, np.int32),
        (np.int16, np.int8, np.int32),
        (np.int32, np.int32, np.int32),
        (bfloat16, bfloat16, np.float32),
        (bfloat16, bfloat16, bfloat16),
        (np.float32, np.float32, np.float32),
    ],
)
@pytest.mark.parametrize(("m", "k", "n"), [(16, 24, 16), (4, 5, 36), (4, 40, 1)])
def test_matrix_products(device, a, b, c, m, k, n):
    def body(z, x, y):
        z[:] = iron.matmul(x, y, dtype=c)
        z[:] = iron.matmul(x, y, acc=z)

    assert len(check_statements(design_of(body, ((m, n), c), ((m, k), a), ((k, n), b), device=device))) == 2


@pytest.mark.parametrize(
    ("device", "dtype", "wide", "shape", "accumulators"),
    [
        ("npu1", np.int8, np.int32, (4, 8, 8), 8),
        ("npu1", np.int16, np.int32, (4, 2, 8), 8),
        ("npu1", bfloat16, np.float32, (4, 8, 4), 8),
        ("npu2", np.int8, np.int32, (8, 8, 8), 4),
        ("npu2", np.int16, np.int32, (8, 2, 8), 4),
    ],
)
def test_products_use_the_multiply_shape_and_share_loads(device, dtype, wide, shape, accumulators):
    """So long a product has a loop along K. A shorter one goes from block to block."""
    k = 896 // np.dtype(dtype).itemsize
    design = design_of(assigning(iron.matmul), ((16, 16), wide), ((16, k), dtype), ((k, 16), dtype), device=device)
    loop = innermost(*check_statements(design))
    assert {step.shape for step in loop.body if isinstance(step, ir.Multiply)} == {shape}
    assert len(loop.carries) == accumulators
    assert instructions(loop).count("Load") <= instructions(loop).count("Multiply")


@pytest.mark.parametrize("device", DEVICES)
def test_windows_on_tiled_buffers(device):
    def body(z, x, y):
        for i in iron.range(2):
            rows = slice(16 * i, 16 * i + 16)
            z[rows] = iron.matmul(x[rows, :16], y[16:])
            z[rows] += iron.matmul(x[rows, 16:], y[:16])
        z[:] = iron.maximum(z + np.arange(32, dtype=np.int32), 0)
        z[:] = z - z.max(axis=1, keepdims=True)
        z[:19] += x[8:27]

    design = design_of(body, ((32, 32), np.int32), ((32, 32), np.int8), ((32, 32), np.int8), device=device)
    assert len(check_statements(design)) == 6


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "wide"), [(np.int8, np.int32), (np.int16, np.int32), (bfloat16, np.float32)])
@pytest.mark.parametrize("narrows", [False, True])
def test_transposed_operands_and_row_major_results(device, dtype, wide, narrows):
    def body(z, x, y):
        z[:] = iron.matmul(x, y.T, dtype=dtype if narrows else wide) * 2
        z[:] = iron.matmul(x.T[:16], y[:16, 8:40], dtype=wide)

    functions = check_statements(design_of(body, ((16, 32), wide), ((16, 48), dtype), ((32, 48), dtype), device=device))
    assert len(functions) == 3


@pytest.mark.parametrize("depths", [(6, 32), (0, 18), (10, 28), (2, 6)])
@pytest.mark.parametrize(
    ("device", "dtype", "wide"),
    [("npu1", np.int8, np.int32), ("npu2", np.int8, np.int32), ("npu1", bfloat16, np.float32)],
)
def test_products_over_part_of_a_tiled_depth(device, dtype, wide, depths):
    part = slice(*depths)

    def body(z, x, y):
        z[:] = iron.matmul(x, y.T)
        z[:] = iron.matmul(x[:, part], y[:, part].T)

    inputs = {name: sample(np.random.default_rng(5), (16, 32), dtype, specials=False) for name in ("x0", "x1")}
    if dtype is bfloat16:
        inputs["x0"][3, 0], inputs["x1"][5, 31] = np.nan, np.inf
    design = design_of(body, ((16, 16), wide), *[((16, 32), dtype)] * 2, device=device)
    assert len(check_statements(design, inputs)) == 2


def test_an_unaligned_destination_costs_nothing_in_the_loop():
    def body(y, x):
        y[:] = 0
        y[3:-2] = x[5:] - x[:-5]

    _, function = check_statements(design_of(body, *[((512,), np.int16)] * 2, device="npu1"))
    assert instructions(innermost(function)).count("Store") == 1 and "select" not in instructions(innermost(function))


@pytest.mark.parametrize("op", ["multiply", "minimum", "maximum", *arithmetic.COMPARISONS])
@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operations_over_the_whole_range(op, dtype):
    a, b = (arguments(np.random.default_rng(seed), dtype, 1024) for seed in (0, 1))
    with np.errstate(all="ignore"):
        b[abs(a.astype(float) * b.astype(float)) < 2.0**-126] = 0
    design = design_of(assigning(getattr(np, op)), *[((1024,), dtype)] * 3)
    assert check_statements(design, {"x0": a, "x1": b})


_LONG = [
    *arithmetic.COMPARISONS,
    *(name for name in arithmetic.UFUNCS if arithmetic.OPERATIONS[name].takes is arithmetic.Takes.BITS),
    *(name for name in arithmetic.UFUNCS if arithmetic.OPERATIONS[name].takes is arithmetic.Takes.NUMBERS),
]


@pytest.mark.parametrize("op", [*_LONG, "left_shift", "right_shift"])
def test_int64(op):
    def body(y, a, b):
        y[...] = 0
        first, second = (a.astype(np.int64) << 29) + b, b.astype(np.int64) * a - 1
        for row, count in enumerate([0, 7, 32, 45, 64, b[0] & 63] if op not in _LONG else [second]):
            result = getattr(np, op)(*(first, count)[: getattr(np, op).nin]).astype(np.int64)
            y[row, 0], y[row, 1] = result, result >> 32

    rng = np.random.default_rng(0)
    inputs = {"x0": sample(rng, 64, np.int32), "x1": sample(rng, 64, np.uint32)}
    design = design_of(body, ((6, 2, 64), np.int32), ((64,), np.int32), ((64,), np.uint32))
    assert check_statements(design, inputs)
    assert scalar_statements(design) == []


def test_requantising_is_one_instruction():
    requantise = assigning(lambda x: iron.saturate(iron.round_shift(x, 9), np.int8))
    (function,) = check_statements(design_of(requantise, ((256,), np.int8), ((256,), np.int32)))
    assert function.mode == ("half_up", True)
    assert instructions(innermost(function)) == ["Load", "Load", "narrow", "Store"]


def test_a_filter_loads_once_and_shifts():
    def fir(x):
        return sum(x[k : k + 128].astype(np.int32) * weight for k, weight in enumerate([3, -5, 7, 11])) >> 4

    (function,) = check_statements(design_of(assigning(fir), ((128,), np.int16), ((132,), np.int16)))
    names = instructions(innermost(function))
    assert [names.count(name) for name in ("Load", "window", "Multiply")] == [2, 3, 4]
    assert len(names) == 11


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_random_windows_between_layouts(seed):
    """Whichever of them vectorise must be right."""
    rng = random.Random(seed)
    layouts = [rng.choice([None, iron.tiled(4, 8), iron.tiled(8, 4), iron.tiled(2, 16)]) for _ in "xy"]
    rows, columns, step = rng.choice([4, 8, 9, 16]), rng.choice([8, 16, 20, 32]), rng.choice([1, 4, 8])
    with Design("layouts", device=DEVICES[seed % 2]) as design:
        xs, ys = (ObjectFifo(n, (32, 48), np.int16, layout=layout) for n, layout in zip("xy", layouts, strict=True))

        @core
        def work():
            with xs.consume() as x, ys.produce() as y:
                y[:] = x
                for i in iron.range(3):
                    window = x[step * i : step * i + rows, 8 * i : 8 * i + columns]
                    y[8 : 8 + rows, 16 : 16 + columns] += window
                    y[i, :columns] = window.sum(axis=0, dtype=np.int16)
                    y[:8, :8] = x[8 * i : 8 * i + 8, :8].T

        host(design, {xs: 1}, {ys: 1})
    assert check_statements(design)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: -a.astype(np.float32),
        lambda a, b: -(a.astype(np.float32) * b.astype(np.float32)),
        lambda a, b: a.astype(np.float32).view(np.int32).astype(np.int16).astype(np.float32),
    ],
)
def test_the_bits_of_a_float_are_not_taken_for_a_widened_integer_or_a_product(function, device):
    short = ((64,), bfloat16)
    assert check_statements(design_of(assigning(function), ((64,), np.float32), short, short, device=device))
