"""Matrix products, from the language through the image, against NumPy."""

import os
from functools import partial

import numpy as np
import pytest
from kernels import assigning, design_of
from random_products import random_product

import iron
from iron import bfloat16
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
