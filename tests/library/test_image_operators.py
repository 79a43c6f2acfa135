"""Convolutions and pooling on the whole array, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import refused

import iron
from iron import bfloat16, library
from iron.library import kernels

F32, I8, I16, I32 = np.float32, np.int8, np.int16, np.int32


def launch(design, backend="sim"):
    """The result of a launch on random inputs, and those inputs in 64 bits."""
    arguments = library.Example(lambda: design, dict).arguments(design)
    y = iron.compile(design).run(backend=backend, **arguments)["y"]
    return y, *(value.astype(np.int64 if value.dtype.kind in "iu" else np.float64) for value in arguments.values())


def windows(x, kernel, stride, padding, fill=0):
    padded = np.pad(x, ((padding, padding), (padding, padding), (0, 0)), constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, kernel, (0, 1))[::stride, ::stride]


def convolution(x, w, stride=1, padding=0):
    return np.tensordot(windows(x, w.shape[:2], stride, padding), w, ((3, 4, 2), (0, 1, 2)))


@pytest.mark.parametrize(
    ("sizes", "stride", "padding", "device", "backend"),
    [
        ((14, 14, 32, 32, 3), 1, 1, "npu2_2col", "vliw"),
        ((20, 20, 3, 16, 7), 2, 3, "npu1_1col", "vliw"),
        ((11, 13, 16, 24, 3), 2, 1, "npu1_2col", "vliw"),
        ((3, 59, 48, 20, (2, 5)), 1, 1, "npu1_1col", "vliw"),
        ((5, 40, 40, 12, 4), 3, 3, "npu1_1col", "vliw"),
        ((9, 9, 8, 8, 1), 2, 0, "npu2", "sim"),
        ((3, 1917, 3, 1, (2, 3)), 1, 0, "npu1_1col", "sim"),
    ],
)
def test_conv2d(sizes, stride, padding, device, backend):
    design = library.conv2d(*sizes, dtype=I8, out_dtype=I32, stride=stride, padding=padding, bias=I16, device=device)
    y, x, w, bias = launch(design, backend)
    assert np.array_equal(y, convolution(x, w, stride, padding) + bias)


@settings(max_examples=3)
@given(st.data())
def test_conv2d_of_any_geometry(data):
    kernel, stride = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 3))
    padding, plane = data.draw(st.integers(0, kernel - 1)), [data.draw(st.integers(kernel, 12)) for _ in range(2)]
    channels = [data.draw(st.integers(1, 24)) for _ in range(2)]
    device = data.draw(st.sampled_from(["npu1_1col", "npu2_2col"]))
    options = {"stride": stride, "padding": padding, "activation": kernels.relu, "device": device}
    y, x, w = launch(library.conv2d(*plane, *channels, kernel, dtype=bfloat16, out_dtype=F32, **options))
    np.testing.assert_allclose(y, np.maximum(convolution(x, w, stride, padding), 0), atol=1e-4)


@pytest.mark.parametrize("device", ["npu1_2col", "npu2_2col"])
def test_the_activation_gets_each_channels_scale_and_the_residual(device):
    def activation(sums, scale, residual):
        return kernels.requantize(sums * scale + residual, 16, I8)

    options = {"scale": I8, "residual": True, "activation": activation, "device": device}
    y, x, w, scale, residual = launch(library.conv2d(7, 7, 16, 32, dtype=I8, out_dtype=I8, padding=1, **options))
    assert np.array_equal(y, np.clip((convolution(x, w, 1, 1) * scale + residual + 2**15) >> 16, -128, 127))


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_each_channel_by_itself(device):
    design = library.depthwise_conv2d(9, 10, 30, dtype=I8, out_dtype=I32, padding=1, bias=I32, device=device)
    y, x, w, bias = launch(design, "vliw")
    assert np.array_equal(y, (np.einsum("hwcij,ijc->hwc", windows(x, (3, 3), 1, 1), w) + bias).astype(I32))
    y, x = launch(library.max_pool2d(11, 12, 32, 3, dtype=I8, stride=2, padding=1, device=device), "vliw")
    assert np.array_equal(y, windows(x, (3, 3), 2, 1, -128).max((3, 4)))
    y, x = launch(library.average_pool2d(7, 7, 64, 7, dtype=I8, device=device), "vliw")
    assert np.array_equal(y, np.rint(windows(x, (7, 7), 7, 0).mean((3, 4))))


def test_mistakes_are_reported_at_the_callers_line():
    with refused("kernel of 5 is larger"):
        library.conv2d(3, 8, 4, 4, 5, dtype=I8, out_dtype=I32)  # here
    with refused("a residual needs a stride of 1"):
        library.conv2d(8, 8, 8, 8, stride=2, dtype=I8, out_dtype=I8, residual=True)  # here
    with refused("padding must be from 0 to 1"):
        library.max_pool2d(8, 8, 8, padding=2, dtype=I8)  # here
