"""iron.library.matmul and matvec, against NumPy."""

import ast
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import refused

import iron
from iron import bfloat16, library
from iron.device.tiles import DEVICES
from iron.library import kernels, matmul, matvec

F32, I8, I16, I32 = np.float32, np.int8, np.int16, np.int32


def operands(dtype, *shapes):
    """Integers small enough that every sum is exact in float32, and large enough to overflow 8 and 16 bits."""
    rng = np.random.default_rng(0)
    return [rng.integers(-100, 101, shape).astype(dtype) for shape in shapes]


def product(a, b):
    exact = a.astype(np.float64) @ b.astype(np.float64)
    return exact.astype(F32 if a.dtype in (bfloat16, F32) else I32)


def check(m, k, n, dtype, out_dtype, **options):
    design = matmul(m, k, n, dtype=dtype, out_dtype=out_dtype, **options)
    a, b = operands(dtype, (m, k), (k, n))
    c = iron.compile(design).run(a=a, b=b)["c"]
    assert c.dtype == out_dtype
    assert np.array_equal(c, product(a, b).astype(out_dtype))
    assert list(design.tensors) == ["a", "b", "c"]
    return design


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "device", "cores"), [(I8, I32, "npu1", 16), (bfloat16, F32, "npu2", 32)]
)
def test_1024_cubed_runs_on_every_core(dtype, out_dtype, device, cores):
    assert len(check(1024, 1024, 1024, dtype, out_dtype, device=device).cores) == cores


@pytest.mark.parametrize(("dtype", "out_dtype"), [(I8, I8), (I8, I16), (I16, I16), (bfloat16, bfloat16), (F32, F32)])
def test_narrow_results_are_summed_wide(dtype, out_dtype):
    check(64, 512, 64, dtype, out_dtype, tile=(16, 32, 32))


@pytest.mark.parametrize("device", ["npu1_1col", "npu1_3col", "npu2_2col", "npu2_5col"])
def test_column_variants(device):
    columns = DEVICES[device].columns
    assert len(check(128, 64, 32 * columns, I16, I32, tile=(16, 32, 16), device=device).cores) == 4 * columns


@pytest.mark.parametrize("device", ["npu1", "npu2"])
@pytest.mark.parametrize("sizes", [(197, 768, 1000), (1, 2048, 512), (1, 2, 2), (331, 202, 514)])
def test_awkward_sizes(sizes, device):
    check(*sizes, bfloat16, F32, device=device)


@settings(max_examples=10)
@given(st.data())
def test_any_sizes_and_options(data):
    dtype, wide = data.draw(st.sampled_from([(I8, I32), (I16, I32), (bfloat16, F32)]))
    unit = 4 // np.dtype(dtype).itemsize
    m, k, n = data.draw(st.integers(1, 150)), *(data.draw(st.integers(1, 80)) * unit for _ in range(2))
    transposed, bias_type = data.draw(st.booleans()), data.draw(st.sampled_from([None, dtype, wide]))
    activation, out_dtype = data.draw(st.sampled_from([None, kernels.relu])), data.draw(st.sampled_from([dtype, wide]))
    device = data.draw(st.sampled_from(["npu1_1col", "npu1_2col", "npu2_3col", "npu1"]))
    options = {"transposed_b": transposed, "bias": bias_type, "activation": activation, "device": device}
    program = iron.compile(matmul(m, k, n, dtype=dtype, out_dtype=out_dtype, **options))
    a, b = operands(dtype, (m, k), (k, n))
    extra = {"bias": operands(bias_type, n)[0]} if bias_type else {}
    expected = product(a, b) + extra.get("bias", wide(0)).astype(wide)
    expected = (np.maximum(expected, 0) if activation else expected).astype(out_dtype)
    for _ in range(2):
        assert np.array_equal(program.run(a=a, b=b.T if transposed else b, **extra)["c"], expected)


def test_a_quantised_layer_with_a_full_width_bias():
    def activation(sums):
        return kernels.requantize(kernels.relu(sums), 24, I8)

    design = matmul(197, 256, 200, dtype=I8, out_dtype=I8, bias=I32, transposed_b=True, activation=activation)
    a, b = operands(I8, (197, 256), (200, 256))
    bias = np.random.default_rng(1).integers(-(2**30), 2**30, 200, dtype=I32)
    expected = (np.maximum(product(a, b.T) + bias, 0) + 2**23) >> 24
    assert np.array_equal(iron.compile(design).run(a=a, b=b, bias=bias)["c"], expected)


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_matvec(device):
    a, x, bias = operands(bfloat16, (1001, 512), 512, 1001)
    program = iron.compile(matvec(1001, 512, dtype=bfloat16, out_dtype=F32, bias=F32, device=device))
    assert np.array_equal(program.run(a=a, x=x, bias=bias.astype(F32))["y"], product(a, x) + bias.astype(F32))


def test_a_residual_is_added_and_gates_are_applied():
    a, b, residual = operands(I8, (37, 48), (48, 100), (37, 100))
    design = matmul(37, 48, 100, dtype=I8, out_dtype=I32, residual=True, device="npu1_2col")
    assert np.array_equal(iron.compile(design).run(a=a, b=b, residual=residual)["c"], product(a, b) + residual)
    options = {"gated": True, "activation": lambda gate, up: gate - up, "device": "npu2_2col"}
    expected = product(a, b[:, 0::2]) - product(a, b[:, 1::2])
    c = iron.compile(matmul(37, 48, 100, dtype=I8, out_dtype=I32, **options)).run(a=a, b=b, backend="vliw")["c"]
    assert np.array_equal(c, expected)
    y = iron.compile(matvec(100, 48, dtype=I8, out_dtype=I32, **options)).run(a=b.T, x=a[0])["y"]
    assert np.array_equal(y, expected[0])


def test_a_column_sits_out_a_last_step_that_would_only_repeat_results():
    a, b = operands(I8, (128, 64), (64, 296))
    program = iron.compile(matmul(128, 64, 296, dtype=I8, out_dtype=I32, tile=(8, 32, 16), device="npu1"))
    assert np.array_equal(program.run(a=a, b=b)["c"], product(a, b))
    assert f"'c0': {4 * 128 * 16} words" in program.explain()


def test_batches_with_a_number_of_rows_that_each_launch_gives():
    a, b = operands(I16, (2, 64, 32), (2, 32, 16))
    program = iron.compile(matmul(64, 32, 16, dtype=I16, out_dtype=I32, batch=2, variable_rows=True, device="npu1"))
    for rows in (1, 64):
        assert np.array_equal(program.run(a=a, b=b, rows=rows)["c"][:, :rows], product(a, b)[:, :rows])


@pytest.mark.parametrize(("size", "most"), [(2048, 8392), (4096, 16776), (8192, 65536)])
def test_control_code_stays_small(size, most):
    """The first two limits are half of what mlir-aie emits. It refuses the third size."""
    design = matmul(size, size, size, dtype=bfloat16, out_dtype=F32, tile=(64, 64, 32))
    assert len(iron.compile(design).control_code) <= most


def test_mistakes_are_reported_at_the_callers_line():
    with refused("pairs its sums", "7"):
        matmul(8, 8, 7, dtype=bfloat16, out_dtype=F32, gated=True)  # here
    with refused("the tile's m is 64", "at most m = 8"):
        matmul(8, 8, 8, dtype=I16, out_dtype=I32, tile=(64, 8, 8))  # here
    with refused("the tile's k is 3", "multiple of 2"):
        matmul(8, 8, 8, dtype=I16, out_dtype=I32, tile=(8, 3, 8))  # here
    with refused("a bias of float32", "int32"):
        matmul(8, 8, 8, dtype=I16, out_dtype=I32, bias=F32)  # here
    with refused("at least 1"):
        matmul(0, 8, 8, dtype=I16, out_dtype=I32)  # here
    with refused("bytes of memory"):
        iron.compile(matmul(512, 512, 512, dtype=I16, out_dtype=I32, tile=(128, 128, 128)))  # here


PUBLIC = ("iron.library", "iron.sim.timing")
SOURCES = sorted(Path(library.__file__).parent.glob("*.py"))


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_the_library_uses_the_public_api_alone(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("iron") and not node.module.startswith(PUBLIC):
            assert node.module == "iron" and {name.name for name in node.names} <= set(iron.__all__)
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            assert node.attr == "_replace" or ast.unparse(node.value) in ("self", "super()")


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({"gated": True}, "gate, value"),
        ({"residual": True}, "sums, residual"),
        ({"scale": np.float32, "residual": True}, "sums, scale, residual"),
    ],
)
def test_an_activation_with_too_few_arguments_is_told_which_it_gets(options, arguments):
    with pytest.raises(iron.DesignError, match=rf"test_products.py:\d+: .* is called with \({arguments}\)"):
        library.matmul(64, 64, 64, dtype=iron.bfloat16, out_dtype=iron.bfloat16, activation=iron.silu, **options)
