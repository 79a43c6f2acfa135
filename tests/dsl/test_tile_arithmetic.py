"""Tile arithmetic against NumPy. Each body runs twice: traced on the simulator, and as it stands on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import I32, one_core, refused

import iron

RNG = np.random.default_rng(0)
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]
FLOATS = [iron.bfloat16, np.float32]


def sample(dtype, shape=(4, 8)):
    if dtype in FLOATS:
        return RNG.standard_normal(shape).astype(dtype)
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def agrees(body, x):
    expected = np.zeros_like(x)
    with np.errstate(all="ignore"):
        body(x.copy(), expected)
    np.testing.assert_array_equal(one_core(body, x).astype(float), expected.astype(float))


COMMON = [
    "y[:] = x * 3 + x[::-1] - 1",
    "y[:] = np.maximum(x, x[0]) - np.minimum(x[:, :1], 5)",
    "y[:] = abs(-x)",
    "y[:] = x.T.reshape(4, 8)",
    "y[:] = x; y[1:] = y[:-1]",
    "y[:] = x; y[:, ::-1] += y",
    "y[:] = x; y[:4, :4] = y[:4, :4].T + 1",
    "y[:] = x; y -= y[0]",
    "y[:] = x; y[2, 3] += x[-1, -2]; y[..., 0] *= 2",
    "y[:] = x - x.max(axis=1, keepdims=True) + x.min(0)",
    "y[:] = x.max()",
    "t = x + 1; u = t * t; t += 2; y[:] = u - t",
    "y[:] = (x > x[1]) & ~(x == 3) | (x[0, 0] <= x)",
    "y[:] = x[None, :, 2:3]",
    "y[:] = x + np.arange(8).astype(x.dtype)",
    "y[:] = x.dtype(2) * x if callable(x.dtype) else x * 2",
]
INTEGER = [
    "y[:] = (x >> 2) ^ (x << 3) & 85 | ~x",
    "y[:] = x // 7 + x % 5 + x // x[::-1]",
    "y[:] = x.sum(axis=0)",
    "y[:] = x.sum() >> 3",
    "y[:] = (x.astype(np.int32) * 1000).astype(np.int8)",
    "y[:] = x ** 3",
    "y[:] = x < 100000",
]
FLOAT = [
    "y[:] = x / (x * x + 1)",
    "y[:] = np.exp(x) * np.tanh(x) + np.sqrt(abs(x))",
    "y[:] = (x * 9).astype(np.int16)",
]


@pytest.mark.parametrize(
    ("dtype", "source"),
    [(d, s) for d in (np.int8, np.uint16, I32) for s in COMMON + INTEGER]
    + [(d, s) for d in FLOATS for s in COMMON + FLOAT],
)
def test_statement_means_what_it_does_in_numpy(dtype, source):
    agrees(lambda x, y: exec(source, {"np": np, "x": x, "y": y}), sample(dtype))


VIEWS = ["[:]", "[::-1]", "[:, ::-1]", ".T", "[0]", "[:, 1:2]", "[2, 3]"]
NAMES = st.sampled_from("xyab")
TERMS = st.builds(str.__add__, NAMES, st.sampled_from(VIEWS))
EXPRESSIONS = st.recursive(TERMS, lambda e: st.builds("({} {} {})".format, e, st.sampled_from("+-*^"), e), max_leaves=4)
STATEMENTS = st.one_of(
    st.builds(
        "{}{} {}= {}".format,
        st.sampled_from("yab"),
        st.sampled_from(VIEWS[:3]),
        st.sampled_from(["", "+"]),
        EXPRESSIONS,
    ),
    st.builds("{} = x + {}".format, st.sampled_from("ab"), EXPRESSIONS),
    st.builds("{}[:] = {} @ {}".format, st.sampled_from("yab"), NAMES, NAMES),
    st.builds("{}[:] += {} @ {}".format, st.sampled_from("yab"), NAMES, NAMES),
    st.builds("{}[:] = {}.max(axis=1)".format, st.sampled_from("yab"), NAMES),
)


@given(st.lists(STATEMENTS, min_size=1, max_size=6))
def test_fusion_keeps_the_meaning_of_any_program(statements):
    source = "\n".join(["y[:] = x", "a = x + 1", "b = x * 2", *statements, "y += a - b"])
    agrees(lambda x, y: exec(source, {"x": x, "y": y}), np.arange(16, dtype=I32).reshape(4, 4) * 7919)


def test_scalar_loops_and_branches():
    x = RNG.integers(0, 8, 16, dtype=I32)

    def body(x, y):
        counts, best = iron.local((8,), I32), iron.local((), I32, init=-1)
        for i in iron.range(16):
            counts[x[i]] += 1
            with iron.when(x[i] > best):
                best[...] = x[i]
        y[:8], y[8:] = counts, best
        for i in iron.range(15, 8, -2):
            y[i] = iron.constant(np.arange(16, dtype=I32) ** 2)[i] + i % 3 + iron.minimum(i, 12)

    expected = np.concatenate([np.bincount(x, minlength=8), [x.max()] * 8])
    expected[15:8:-2] = [i * i + i % 3 + min(i, 12) for i in range(15, 8, -2)]
    np.testing.assert_array_equal(one_core(body, x), expected)


@pytest.mark.parametrize("device", ["npu1", "npu2"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, I32, *FLOATS])
@pytest.mark.parametrize("form", ["assigned", "bare", "added", "transposed"])
def test_matmul_accumulates_wide(dtype, form, device):
    x, wide = sample(dtype, (2, 16, 16)), np.float32 if dtype in FLOATS else I32

    def body(x, y):
        y[:] = 5
        if form == "bare":
            iron.matmul(x[0], x[1], acc=y)
        elif form == "added":
            y += iron.matmul(x[0], x[1])
        else:
            y[:] = iron.matmul(x[0], x[1].T if form == "transposed" else x[1], acc=y)

    expected = x[0].astype(wide) @ (x[1].T if form == "transposed" else x[1]).astype(wide) + wide(5)
    np.testing.assert_allclose(one_core(body, x, (16, 16), wide, device), expected, atol=1e-5, rtol=0)


def test_bfloat16_sums_in_float32():
    def body(x, y):
        y[:] = x.sum()

    assert one_core(body, np.ones(1000, iron.bfloat16), (1,), np.float32) == 1000


@pytest.mark.parametrize("dtype", INTEGERS[:4])
def test_saturation_and_rounding_shift(dtype):
    x = np.concatenate([sample(I32, 60) >> RNG.integers(0, 30, 60, I32), np.array([-(2**31), 2**31 - 1, 24, -24], I32)])

    def body(x, y):
        y[:] = iron.saturate(iron.round_shift(x, 4), dtype)

    expected = np.clip((x.astype(np.int64) + 8) >> 4, np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(one_core(body, x, out_dtype=dtype), expected)


@pytest.mark.parametrize(
    ("dtype", "source", "words"),
    [
        (np.int8, "y[:] = x[:, :4] @ x", ["iron.matmul"]),
        (np.int8, "y[:] = x + 300", ["300", "int8"]),
        (np.int8, "y[:] = 300", ["300", "int8"]),
        (I32, "y[:] = x / 2", ["astype"]),
        (I32, "y[:] = x * 0.5", ["float64"]),
        (I32, "y[:] = x + x.T", ["(4, 8)", "(8, 4)"]),
        (I32, "y[0] = x", ["(4, 8)", "(8,)"]),
        (I32, "y[:] = x[4]", ["index 4", "size 4"]),
        (I32, "y[:] = x[:, 1:9]", ["ends at 9", "size 8"]),
        (I32, "y[:] = x[0, 0, 0]", ["too many indices"]),
        (I32, "y[:] = x.reshape(5, -1)", ["32 elements"]),
        (I32, "y[:] = 'text'", ["'text'"]),
        (np.float32, "y[:] = x >> 1", ["integers"]),
    ],
)
def test_bad_arithmetic_is_refused(dtype, source, words):
    with pytest.raises(iron.DesignError) as caught:
        one_core(lambda x, y: exec(source, {"x": x, "y": y}), sample(dtype))
    assert all(word in str(caught.value) for word in ["<string>:1", *words]), caught.value


def test_an_index_from_data_is_checked_by_the_simulator():
    def body(x, y):
        y[:] = x[x[0]]  # here

    assert one_core(body, np.array([3, 5, 6, 7], I32)).tolist() == [7] * 4
    for index in (4, -1):
        with refused(f"index {index}", "size 4", kind=iron.SimulationError):
            one_core(body, np.full(4, index, I32))
