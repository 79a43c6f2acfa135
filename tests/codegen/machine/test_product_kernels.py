"""Matrix products, from the language through the image, against NumPy."""

import os
from functools import partial

import numpy as np
import pytest
from kernels import assigning, design_of
from random_products import random_product

import iron
from iron import bfloat16
from iron.codegen.plan import plan
from iron.ir.block_floats import to_block_floats

SEEDS = int(os.environ.get("IRON_KERNEL_SEEDS", "12"))


@pytest.mark.parametrize("seed", [*range(SEEDS), 236])
def test_random_products(seed, generation):
    design, inputs, expected = random_product(seed, generation.name)
    np.testing.assert_array_equal(iron.compile(design).run(backend="vliw", **inputs)["y"], expected)


def product_of(m, k, n, device="npu2", batch=(), **options):
    """A program, and factors that block floats must round."""
    specs = [((*batch, m, n), np.float32), ((*batch, m, k), bfloat16), ((*batch, k, n), bfloat16)]
    program = iron.compile(design_of(assigning(partial(iron.matmul, **options)), *specs, device=device))
    rng = np.random.default_rng(0)
    return program, {f"x{i}": rng.normal(size=(1, *shape)).astype(bfloat16) for i, (shape, _) in enumerate(specs[1:])}


@pytest.mark.parametrize(
    ("device", "shape", "rounds"),
    [
        ("npu2", (16, 64, 24), True),
        ("npu2", (4, 64, 32), False),
        ("npu2", (8, 12, 8), False),
        ("npu1", (8, 64, 8), False),
    ],
)
def test_the_simulator_rounds_to_block_floats_just_where_the_machine_code_does(device, shape, rounds):
    program, inputs = product_of(*shape, device, precision="block")
    simulated, executed = (program.run(backend=backend, **inputs)["y"] for backend in ("sim", "vliw"))
    np.testing.assert_allclose(simulated, executed, atol=1e-5)
    error = abs(executed - inputs["x0"].astype(float) @ inputs["x1"].astype(float)).max()
    assert 0.01 < error < 0.4 if rounds else error < 1e-5


def test_block_floats_keep_seven_bits_of_the_largest_of_eight():
    values = np.array([1.9921875, -1.9921875, 1.0078125, 1.0234375, 0.0078125, 0.01, 0, -0.5, 0.01], np.float32)
    assert (to_block_floats(values) * 64).tolist() == [127, -128, 64, 66, 0, 1, 0, -32, 82 / 128]


def test_an_unknown_precision_is_refused():
    with pytest.raises(iron.DesignError, match=r"kernels.py:\d+: precision is 'fast', but must be 'exact' or 'block'"):
        product_of(8, 8, 8, precision="fast")


def requantised(a, b):
    return iron.saturate(iron.round_shift(iron.matmul(a, b), 7), np.int8)


@pytest.mark.parametrize(("function", "result"), [(iron.matmul, np.int32), (requantised, np.int8)])
@pytest.mark.parametrize("batch", [(), (2,), (1, 2)])
def test_a_stack_of_products_and_its_rescaling_multiply_in_nearly_all_their_cycles(function, result, batch, generation):
    specs = [((*batch, 32, 64), result), ((*batch, 32, 64), np.int8), ((*batch, 64, 64), np.int8)]
    program = iron.compile(design_of(assigning(function), *specs, device=generation.name))
    (core,) = program.lowered.cores.values()
    (routine,) = (routine for name, routine in core.code.routines.items() if name != "main")
    assert sum(loop.multiplies * loop.trips for loop in routine.loops) >= 0.85 * routine.cycles
    inputs = program.sequence().sample_arguments(0, {})
    sums = inputs["x0"].astype(np.int32) @ inputs["x1"]
    expected = sums if result is np.int32 else ((sums + 64) >> 7).clip(-128, 127)
    for backend in ("sim", "vliw"):
        np.testing.assert_array_equal(program.run(backend=backend, **inputs)["y"], expected)


@pytest.mark.parametrize("shape", [(1, 3), (5, 36)])
@pytest.mark.parametrize("is_scalar", [False, True])
def test_a_product_that_no_multiply_shape_suits_is_rescaled_too(shape, is_scalar, monkeypatch):
    if is_scalar:
        scalar_plan = partial(plan, objection=lambda function: "the test asks for scalar code")
        monkeypatch.setattr("iron.codegen.cores.plan", lambda kernel, target, *_: scalar_plan(kernel, target))
    m, n = shape
    specs = [((4, m, n), np.int8), ((4, m, 12), np.int8), ((4, 12, n), np.int8)]
    program = iron.compile(design_of(assigning(requantised), *specs))
    inputs = program.sequence().sample_arguments(0, {})
    expected = ((inputs["x0"].astype(np.int32) @ inputs["x1"] + 64) >> 7).clip(-128, 127)
    np.testing.assert_array_equal(program.run(backend="vliw", **inputs)["y"], expected)


def test_a_rescaled_product_does_not_overwrite_a_factor_that_it_still_needs():
    def body(y, a, b):
        y[:] = a
        y[:] = requantised(y, b)

    program = iron.compile(design_of(body, *[((32, 32), np.int8)] * 3))
    inputs = program.sequence().sample_arguments(0, {})
    expected = ((inputs["x0"].astype(np.int32) @ inputs["x1"] + 64) >> 7).clip(-128, 127)
    np.testing.assert_array_equal(program.run(backend="vliw", **inputs)["y"], expected)


def test_a_core_that_is_short_of_program_memory_keeps_its_busiest_loop_fast(monkeypatch):
    def body(y, a, b):
        y[:] = 0
        for _ in iron.range(9):
            y[:] = iron.matmul(a, b, acc=y)
        y[:] = iron.maximum(y, 5) * 3

    def compiled():
        program = iron.compile(design_of(body, ((32, 32), np.int32), *[((32, 32), np.int8)] * 2))
        (core,) = program.lowered.cores.values()
        return program, core.code

    _, roomy = compiled()
    monkeypatch.setattr("iron.codegen.cores.PROGRAM_BYTES", roomy.size - 16)
    program, crowded = compiled()
    assert crowded.size < roomy.size
    assert crowded.routines["vector.1"].cycles == roomy.routines["vector.1"].cycles
    inputs = program.sequence().sample_arguments(0, {})
    np.testing.assert_array_equal(program.run(backend="vliw", **inputs)["y"], program.run(**inputs)["y"])
