"""The library's other operators, as whole designs and as parts, against NumPy in float64."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import one_core, refused

import iron
from iron import Design, ObjectFifo, bfloat16, core, library
from iron.library import Stream, convolve, kernels, linear

F32, I8, I16, I32 = np.float32, np.int8, np.int16, np.int32
SMALL_DEVICES = st.sampled_from(["npu1_1col", "npu2_2col", "npu1_3col"])
both_devices = pytest.mark.parametrize("device", ["npu1", "npu2"])


def launch(design, **given):
    """The result `y` of a launch on random inputs, and those inputs in 64 bits."""
    arguments = library.Example(lambda: design, dict).arguments(design) | given
    y = iron.compile(design).run(**arguments)["y"]
    return y, *(value.astype(np.int64 if value.dtype.kind in "iu" else np.float64) for value in arguments.values())


def assert_rounded(got, exact):
    """Within one step of bf16."""
    assert got.dtype == bfloat16
    np.testing.assert_allclose(got.astype(np.float64), exact, rtol=2**-7, atol=1e-6, equal_nan=False)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def convolution(x, w, stride=1, padding=0):
    padded = np.pad(x, ((padding, padding), (padding, padding), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[:2], (0, 1))[::stride, ::stride]
    return np.tensordot(windows, w, ((3, 4, 2), (0, 1, 2)))


@pytest.mark.parametrize(("device", "cores"), [("npu1", 16), ("npu2", 32)])
def test_map_and_reduce_use_every_core(device, cores):
    design = library.elementwise(lambda a, b: a * b + 1, (250, 402), dtype=I16, inputs=("a", "b"), device=device)
    y, a, b = launch(design)
    assert len(design.cores) == cores and np.array_equal(y, (a * b + 1).astype(I16))
    design = library.reduce("sum", 100_004, dtype=I8, device=device)
    y, x = launch(design)
    assert len(design.cores) == cores and y == x.sum()


@settings(max_examples=15)
@given(st.integers(1, 20_000), st.sampled_from([I8, I16, np.uint32, bfloat16]), st.integers(1, 3), SMALL_DEVICES)
def test_map_of_any_length(words, dtype, count, device):
    shape, names = words * 4 // np.dtype(dtype).itemsize, ["a", "b", "c"][:count]
    design = library.elementwise(
        lambda *xs: iron.maximum(*xs[:1], xs[-1]), shape, dtype=dtype, inputs=names, device=device
    )
    y, *xs = launch(design)
    assert np.array_equal(y, np.maximum(xs[0], xs[-1]))


@settings(max_examples=20)
@given(
    st.integers(1, 20_000),
    st.sampled_from([I8, I16, np.uint32, bfloat16]),
    st.sampled_from(["sum", "max", "min"]),
    SMALL_DEVICES,
)
def test_reduce_of_any_length(words, dtype, kind, device):
    y, x = launch(library.reduce(kind, words * 4 // np.dtype(dtype).itemsize, dtype=dtype, device=device))
    np.testing.assert_allclose(y, [getattr(x, kind)().astype(y.dtype)], rtol=0, atol=1e-3 * (dtype is bfloat16))


def test_reduce_into_another_type():
    y, x = launch(library.reduce("min", 1000, dtype=I16, out_dtype=F32, function=lambda x: x.astype(F32) / 2))
    assert y == x.min() / 2


@both_devices
@pytest.mark.parametrize("shape", [(197, 384), (5, 4096), (3, 32000), (6, 7)])
def test_softmax(shape, device):
    x = np.random.default_rng(0).normal(100, 4, shape).astype(bfloat16)
    x[0, :-1] = -np.inf
    y, x = launch(library.softmax(*shape, device=device), x=x)
    assert_rounded(y, softmax(x))


@pytest.mark.parametrize(("shape", "device"), [((197, 384), "npu2"), ((70, 768), "npu1"), ((9, 4096), "npu1_1col")])
def test_norms(shape, device):
    y, x, gain = launch(library.rms_norm(*shape, device=device))
    assert_rounded(y, x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * gain)
    y, x, gain, bias = launch(library.layer_norm(*shape, device=device))
    assert_rounded(y, (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias)


@pytest.mark.parametrize(("interleaved", "device"), [(False, "npu2"), (True, "npu1")])
def test_rope_is_a_complex_product(interleaved, device):
    y, x, angles = launch(library.rope(77, 8, 64, interleaved=interleaved, device=device))
    real, imaginary = (np.s_[..., 0::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :32], np.s_[..., 32:])
    turned = (x[real] + 1j * x[imaginary]) * (angles[:, :1] + 1j * angles[:, 1:])
    assert_rounded(y[real], turned.real)
    assert_rounded(y[imaginary], turned.imag)


@both_devices
def test_swiglu(device):
    y, gate, up = launch(library.swiglu((64, 1000), device=device))
    assert_rounded(y, gate / (1 + np.exp(-gate)) * up)


def test_activations_hold_over_the_whole_range():
    x = np.concatenate([np.linspace(-12, 12, 508), [-3e38, -100, 100, 3e38]]).astype(F32)
    exact = x.astype(np.float64)
    with np.errstate(over="ignore"):
        sigmoid = 1 / (1 + np.exp(-exact))
    gelu = exact * (1 + np.vectorize(math.erf)(exact / math.sqrt(2))) / 2
    for kernel, expected, slack in (
        (kernels.sigmoid, sigmoid, 0),
        (kernels.silu, exact * sigmoid, 0),
        (kernels.gelu, gelu, 5e-4),
    ):
        y = one_core(lambda a, b: b.__setitem__(..., kernel(a)), x)
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=slack + 1e-30)


@settings(max_examples=20)
@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([I8, bfloat16, F32]), SMALL_DEVICES | st.just("npu2"))
def test_transpose(height, width, dtype, device):
    unit = 4 // np.dtype(dtype).itemsize
    y, x = launch(library.transpose(height * unit, width * unit, dtype=dtype, device=device))
    assert np.array_equal(y, x.T)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("k", "depth", "n", "width"),
    [(96, 96, 80, 40), (96, 32, 80, 80), (512, 64, 24, 12), (6, 2, 6, 6), (8, 8, 4000, 40)],
)
def test_linear_in_each_of_its_forms(k, depth, n, width, transposed):
    with Design("linear") as design:
        x = Stream.load(design.input("x", (24, k), I16).tiles((8, depth)), (8, depth))
        weight, bias = design.input("w", (n, k) if transposed else (k, n), I16), design.input("bias", (n,), I32)
        tiles = linear(x, weight, bias, transposed=transposed, width=width, out_dtype=I32, activation=kernels.relu)
        tiles.store(design.output("y", (24, n), I32).tiles((8, width)))
    y, x, w, bias = launch(design)
    assert np.array_equal(y, np.maximum((x @ (w.T if transposed else w) + bias).astype(I32), 0))


@both_devices
def test_parts_chain_without_host_memory(device):
    """Convolve, normalise on two cores, project, turn, pass through a core of the user's own, and sum."""
    with Design("chain", device=device) as design:
        rows = Stream.load(design.input("x", (6, 16, 8), bfloat16), (16, 8))
        rows = convolve(rows, Stream.whole(design.input("w", (3, 3, 8, 32), bfloat16)), out_dtype=bfloat16, padding=1)
        gain = Stream.whole(design.input("gain", (32,), bfloat16))
        rows = Stream.join([half.map(kernels.rms_norm, gain) for half in rows.split(2)])
        turned = linear(rows, design.input("p", (32, 24), bfloat16), out_dtype=F32).transpose()
        doubled = ObjectFifo("doubled", turned.shape, F32)

        @core
        def own():
            for _ in iron.range(turned.count):
                with turned.consume() as a, doubled.produce() as b:
                    b[:] = a * 2

        total = Stream(doubled, turned.count).fold(lambda total, a: total + a, np.ones((24, 16), F32))
        total.store(design.output("y", (24, 16), F32))
    y, x, w, gain, p = launch(design)
    hidden = convolution(x, w, padding=1)
    expected = 1 + 2 * (hidden / np.sqrt((hidden**2).mean(-1, keepdims=True)) * gain @ p).sum(0).T
    assert np.linalg.norm(y - expected) < 0.01 * np.linalg.norm(expected)


def test_a_shorter_stream_is_held():
    with Design("held") as design:
        xs, rows, once = (Stream.load(design.input(f"x{count}", (count, 4), I32), (4,)) for count in (12, 3, 1))
        library.map_streams(lambda a, b, c, again: a + b * c - again // 2, [xs, rows, once, xs]).store(
            design.output("y", (12, 4), I32)
        )
    y, x, rows, once = launch(design)
    assert np.array_equal(y, (x + rows.repeat(4, 0) * once - x // 2).astype(I32))


def test_rows_may_be_updated_in_place_unless_work_would_be_repeated():
    with Design("in place", device="npu1") as design:
        y = design.inout("y", (512, 64), I32)
        library.map_rows(lambda a: a + 1, [y], y)
    y, before = launch(design)
    assert np.array_equal(y, (before + 1).astype(I32))
    with Design("ragged") as design, refused("'y' cannot be updated in place", "513 rows"):
        y = design.inout("y", (513, 64), I32)
        library.map_rows(lambda a: a + 1, [y], y)  # here


def test_mistakes_are_reported_at_the_callers_line():
    with refused("must give a tile of"):
        library.elementwise(lambda x: x.sum(), 4096, dtype=I8)  # here
    with refused("'sum', 'max' or 'min'"):
        library.reduce("mean", 64, dtype=I8)  # here
    with refused("gives float32", "out_dtype=np.float32"):
        library.reduce("sum", 64, dtype=I8, function=lambda x: x.astype(F32) / 2)  # here
    with refused("at least one tensor"):
        library.reduce("sum", 64, dtype=I8, inputs=())  # here
    with refused("pairs", "7 elements"):
        library.rope(8, 2, 7)  # here
    with Design("parts") as design:
        x = design.input("x", (24, 8), I16)
        with refused("streams of 2 and 3 objects"):
            Stream.load(x, (12, 8)).map(lambda a, b: a, Stream.load(x, (8, 8)))  # here
        with refused("not whole rows of the 24 inputs"):
            linear(Stream.load(x, (12, 8)), x)  # here
        with refused("axes (rows, inputs)", "(8,)"):
            linear(Stream.load(x, (8,)), x)  # here
        with refused("axes (height, width, input channels, output channels)"):
            convolve(Stream.load(x, (4, 8)), Stream.whole(x), out_dtype=I32)  # here
        with refused("one view of 'x' would be read while another is written"):
            library.map_rows(abs, [x[:-1]], x[1:])  # here
        with refused("a width of 3"):
            linear(Stream.load(x, (4, 8)), x, width=3)  # here
        with refused("192 elements", "objects of (5, 8)"):
            Stream.load(x, (5, 8))  # here
