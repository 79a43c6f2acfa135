"""The stated errors of exp, log, tanh, sqrt, rsqrt and division, on the AIE2's adder and on an IEEE one."""

import os

import numpy as np
import pytest
from kernels import (
    ACTIVATION_ERRORS,
    DEVICES,
    ERRORS,
    FLOATS,
    arguments,
    assigning,
    design_of,
    error_in_ulps,
    without_subnormals,
)

import iron
from iron import bfloat16
from iron.codegen import fixed_point
from iron.codegen.expansions import LONG
from iron.codegen.terms import Term
from iron.codegen.vector import evaluate
from iron.ir import arithmetic
from iron.ir.dtypes import BF16, F32
from iron.ir.kernel import Const
from iron.library.kernels import softmax, swiglu

SAMPLES = int(os.environ.get("IRON_ELEMENTARY_SAMPLES", 1 << 16))


class Ieee:
    """Whole arrays at a time."""

    def constant(self, bits, dtype):
        return np.atleast_1d(arithmetic.value_of(Const(bits, dtype)))

    def apply(self, op, args, source, result):
        if op == "rescale":
            return np.rint(args[0] / 2.0 ** args[1]).astype(np.int64).astype(result)
        if op.startswith("multiply_"):
            return getattr(np, op.removeprefix("multiply_"))(args[0], args[1].astype(result) * args[2].astype(result))
        return arithmetic.function_of(op, result)(*args)


class Aie2(Ieee):
    def apply(self, op, args, source, result):
        args = np.broadcast_arrays(*args) if len(args) > 1 else args
        if op.startswith("multiply_") and source == BF16:
            return evaluate.multiply(args[1], args[2], args[0], None, op == "multiply_subtract")
        if op == "multiply" and source == BF16:
            return evaluate.multiply(*args, np.zeros(len(args[0]), F32), None, False).astype(BF16)
        if op in ("add", "subtract") and source == F32:
            return evaluate.operate(op, args, F32, 16, None)
        return super().apply(op, args, source, result)


def compute(adder, name, a, b):
    terms = [Term(adder(), x, x.dtype) for x in (a, b)]
    with np.errstate(all="ignore"):
        return LONG[name](*terms[: 1 + (name == "divide")]).value


def operands(dtype):
    """Every bfloat16, and in a division every pair of significands; or a sample of float32."""
    if dtype is not bfloat16:
        return [arguments(np.random.default_rng(seed), dtype, SAMPLES) for seed in (0, 1)]
    every = without_subnormals(np.arange(1 << 16, dtype=np.uint16).view(BF16))
    significands = every[0x3F80:0x4000]
    others = np.random.default_rng(0).permutation(every)
    return np.append(every, significands.repeat(128)), np.append(others, np.tile(significands, 128))


@pytest.mark.parametrize("adder", [Aie2, Ieee])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ERRORS)
def test_stated_error(name, dtype, adder):
    a, b = operands(dtype)
    errors = error_in_ulps(name, compute(adder, name, a, b), a, b)
    assert errors.max() <= ERRORS[name][dtype], (a[errors.argmax()], b[errors.argmax()])


@pytest.mark.parametrize("adder", [Aie2, Ieee])
def test_exponentials_of_float32_that_need_few_bits(adder):
    x, _ = operands(np.float32)
    rough, is_normal = compute(adder, "rough_exp", x, x), (x > -87.3) & (x < 88.7)
    assert error_in_ulps("exp", rough, x, x)[is_normal].max() <= 2**14
    assert (rough[x < -87.4] < 2.0**-126).all() and not np.isfinite(rough[~(x < 88.8)]).any()
    with np.errstate(all="ignore"):
        assert error_in_ulps("exp", fixed_point.exp(Term(adder(), x, F32)).value, x, x).max() <= 0.7


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["exp", "tanh", *ACTIVATION_ERRORS])
def test_the_machine_code_keeps_the_bound_for_every_bfloat16(name, device):
    x = without_subnormals(np.arange(1 << 16, dtype=np.uint16).view(BF16)).reshape(16, 4096)
    design = design_of(assigning(getattr(iron, name)), *[((4096,), bfloat16)] * 2, device=device, objects=16)
    program, bound = iron.compile(design), ACTIVATION_ERRORS.get(name) or ERRORS[name][bfloat16]
    for backend in ("vliw", "sim"):
        assert error_in_ulps(name, program.run(x0=x, backend=backend)["y"], x, x).max() <= bound


@pytest.mark.parametrize("device", DEVICES)
def test_swiglu_is_rounded_once(device):
    gate = without_subnormals(np.arange(1 << 16, dtype=np.uint16).view(BF16)).reshape(32, 2048)
    up = np.random.default_rng(0).choice([0, np.inf, np.nan, *np.linspace(-2, 2, 500)], gate.shape).astype(BF16)
    design = design_of(assigning(swiglu), *[((2048,), bfloat16)] * 3, device=device, objects=32)
    result = iron.compile(design).run(x0=gate, x1=up, backend="vliw")["y"]
    with np.errstate(all="ignore"):
        has_normal_silu = ~(gate < -91) & ~(abs(gate) < 2.0**-124)
    assert error_in_ulps("swiglu", result, gate, up)[has_normal_silu].max() <= 0.9


@pytest.mark.parametrize("device", DEVICES)
def test_softmax_is_within_a_unit_in_the_last_place(device):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(8, 8, 256)) * 2.0 ** rng.integers(-3, 6, (8, 8, 1))).astype(BF16)
    # Where many terms are equal, the errors of their roundings would not cancel.
    x[0], x[0, :, 0], x[1, :, 100:] = -rng.random((8, 1)), 0, -np.inf
    design = design_of(assigning(softmax), *[((8, 256), bfloat16)] * 2, device=device, objects=8)
    assert error_in_ulps("softmax", iron.compile(design).run(x0=x, backend="vliw")["y"], x, x).max() <= 1


@pytest.mark.parametrize("adder", [Aie2, Ieee])
def test_results_that_float32_holds_are_exact(adder):
    rng = np.random.default_rng(0)
    a, b = rng.integers(1, 4096, (2, 20_000)).astype(F32)
    x = rng.uniform(0.5, 4, 20_000).astype(F32)
    one, zero = np.ones_like(x), np.zeros_like(x)
    for name, first, second, expected in [
        ("divide", a * b, b, a),
        ("divide", x, one, x),
        ("sqrt", a * a, b, a),
        ("exp", zero, b, one),
        ("log", one, b, zero),
        ("rsqrt", 4 * one, b, one / 2),
    ]:
        np.testing.assert_array_equal(compute(adder, name, first, second), expected, name)
