"""Matrix products, from the language through the image, against NumPy."""

import os

import numpy as np
import pytest
from random_products import random_product

import iron

SEEDS = int(os.environ.get("IRON_KERNEL_SEEDS", "12"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_products(seed, generation):
    design, inputs, expected = random_product(seed, generation.name)
    np.testing.assert_array_equal(iron.compile(design).run(backend="vliw", **inputs)["y"], expected)
