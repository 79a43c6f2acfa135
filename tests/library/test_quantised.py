"""Packed weights, and the products that take them."""

import numpy as np
import pytest
from support import refused

import iron
from iron import bfloat16, library


def dequantised(integers, scales):
    return integers * np.repeat(scales.astype(np.float64), integers.shape[-1] // scales.shape[-1], -1)


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_are_within_a_step(bits):
    weights = np.random.default_rng(0).normal(size=(2, 5, 64))
    weights[0, 0] = 0
    integers, scales = library.quantize(weights, bits, 16)
    steps = np.repeat(abs(scales.astype(np.float64)), 16, -1)
    assert (abs(dequantised(integers, scales) - weights) <= 1.5 * steps).all()


@pytest.mark.parametrize(("bits", "group", "device"), [(4, 32, "npu1"), (4, 64, "npu2"), (8, 32, "npu2")])
def test_matvec_with_group_scales(bits, group, device):
    rng = np.random.default_rng(0)
    integers, scales = library.quantize(rng.normal(size=(150, 128)), bits, group)
    x, residual = (rng.normal(size=size).astype(bfloat16) for size in (128, 150))
    options = {"bits": bits, "group": group, "residual": True, "device": device}
    program = iron.compile(library.matvec(150, 128, dtype=bfloat16, out_dtype=np.float32, **options))
    y = program.run(a=library.pack_weights(integers, scales, bits), x=x, residual=residual, backend="vliw")["y"]
    np.testing.assert_allclose(y, dequantised(integers, scales) @ x.astype(float) + residual.astype(float), atol=1e-3)
    assert "not vectorised" not in program.explain()


def test_unpacking_gives_the_right_factor_of_a_product():
    integers, scales = library.quantize(np.random.default_rng(0).normal(size=(100, 64)))
    program = iron.compile(library.unpack_weights(100, 64, device="npu2_1col"))
    y = program.run(a=library.pack_weights(integers, scales), backend="vliw")["y"]
    assert np.array_equal(y, dequantised(integers, scales).T.astype(bfloat16))


def test_mistakes_are_reported_at_the_callers_line():
    with refused("from -8 to 7", "to 8"):
        library.pack_weights(np.full((1, 32), 8), np.ones((1, 1)))  # here
    with refused("divide k = 48"):
        library.matvec(32, 48, dtype=bfloat16, out_dtype=bfloat16, bits=4)  # here
