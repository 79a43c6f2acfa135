"""NumPy's operators and functions on tiles. Each text runs twice: traced on the simulator, and as it is on arrays."""

import copy
import math

import numpy as np
import pytest
from support import I32, one_core, refused

import iron
from iron import bfloat16

F32 = np.float32
INTS = np.random.default_rng(0).integers(-9, 10, (4, 6)).astype(I32)
FLOATS = (np.random.default_rng(1).standard_normal((4, 6)) * 3).astype(F32)
FLOATS[0, :4] = 0, 2.5, -0.5, -3

ON_ANY = """
np.sum(x); np.sum(x, axis=1, keepdims=True); np.max(x, 0); np.amin(x); np.ptp(x, 1); np.add.reduce(x); np.mean(x, 1)
np.maximum.reduce(x, 1); np.minimum.reduce(x); np.any(x > 2, 1); np.all(x, 0); np.count_nonzero(x); x.var(1); np.std(x)
np.argmax(x); x.argmax(0); np.argmin(x, axis=-1, keepdims=True); x.T.argmin(); np.cumsum(x); x.cumsum(0); np.diff(x, 2)
np.stack([x, -x], axis=-1); np.concatenate((x, x[:1])); np.concatenate([x, x], None); np.hstack([x, x])
np.vstack([x[0], x]); np.where(x > 0, x, 1); np.clip(x, -1, 2); np.clip(x, None, 2); x.clip(0); np.clip(x, max=1)
np.floor(x); np.ceil(x); np.trunc(x); np.sign(x); np.round(x); np.square(x); +x; x ** 0; x ** 3; np.power(x, 2)
np.logical_xor(x, x > 1); np.logical_not(x); np.isfinite(x); np.isnan(x); np.roll(x, 2); np.roll(x, -1, 1)
np.roll(x, (1, 6), (0, 1)); np.flip(x, 1); np.roll(x, x[1].argmax(), 1); np.pad(x, 1)
np.pad(x, ((0, 2), (1, 0)), constant_values=((1, 2), (3, 4))); np.pad(x, 2, 'edge'); np.pad(x, (3, 5), 'reflect')
np.pad(x[0], 7, 'wrap'); np.pad(x, 1, mode='symmetric'); np.repeat(x, 2, 0); np.tile(x, (2, 1, 2))
np.reshape(x, (3, 8)); np.transpose(x); x.swapaxes(0, 1); np.moveaxis(x[None], 0, -1); np.expand_dims(x, 1)
x[:1].squeeze(); x.T.ravel(); x.flatten(); np.broadcast_to(x[0], (2, 6)); np.split(x, 3, 1)[1]; np.zeros_like(x)
np.full_like(x, 7); np.copy(x); x[[2, 0, 0, -1]]; x[:, np.array([[5, 1], [0, 3]])]; x[..., x.argmin(1)]
np.take(x, np.arange(60) ** 2 % 23); x[0][(x > 0).sum(0)]; np.outer(x[0], x[1]); np.dot(x, x[0])
x.reshape(2, 2, 6) @ x.T; x.reshape(2, 3, 4) @ x.reshape(2, 4, 3); x[0, :3] @ x.reshape(2, 3, 4)
np.matmul(x.reshape(2, 1, 3, 4), x.reshape(3, 4, 2)); copy.copy(x); np.add(x, 1, out=x.copy())
x * np.size(x, 0) * np.ndim(x); np.lib.stride_tricks.sliding_window_view(x, (2, 3))
np.lib.stride_tricks.sliding_window_view(x, 3, -1)[:, ::2].sum(2)
np.fliplr(x) + np.flipud(x); np.rot90(x); np.rot90(x, -2); x.mT; np.array_split(x, 4, 1)[2]; np.hsplit(x, [1, 3])[1]
np.vsplit(x, 2)[1]; np.unstack(x, axis=1)[2]; np.atleast_2d(x[0, 0]); np.column_stack([x[:, 0], x]); np.dstack([x, -x])
np.dstack([x[0], x[1]]); np.concatenate(x); np.tril(x); np.triu(x, 1); np.triu(x[0]); x.take([1, 2], 1); x.repeat(2, 1)
x.dot(x.T); np.inner(x, x[:2]); np.add.accumulate(x); np.average(x, 1); np.logical_or.reduce(x > 4); x.clip(min=0)
np.roll(x, (1, 2), 1); x.astype(np.result_type(x), copy=False); x.var(0, np.float32); x.cumsum(1, out=x.copy())
x[1, [5, 0]]; x[[0, -1], [2, 3]]; x[x.argmax(0), np.arange(6)]; x[(x > 0) * 3, (x > 2) * 5]; x[None, :, [1, 1]]
x[np.ix_([3, 1], [0, 2, 5])]; x.reshape(2, 3, 4)[1, :, [0, 3]]; x.reshape(2, 3, 4)[[1, 0], ..., [0, 3]]
x.reshape(2, 3, 4)[..., [2, 0], [0, 3]]; x.reshape(2, 3, 4)[:, 1, [3, 0, 1]]; x.reshape(2, 3, 4)[:, [1], ..., 2]
x.__setitem__(x < 0, 2.5) or x; x.__setitem__(x[:, 1] > 0, x[2]) or x
x[::2].__setitem__(np.eye(2, 6) > 0, x.max()) or x; x[..., (2, 1, 0)]; x[range(4), x.argmax(1)]
"""
ON_INTEGERS = """
divmod(x, 4)[0]; divmod(7, x | 1)[1]; np.divmod(x, -3)[1]; x.astype(np.int8) ** np.int32(3)
x.astype(np.uint8).clip(-5, 300); np.multiply(x.astype(np.int8), 100, dtype=np.int16); [1, 2, 3, 4] @ x
"""
ON_FLOATS = """
abs(x) ** 0.5; x[1:] ** -2; x ** 2.0; np.reciprocal(x[1:]); np.sin(x); np.cos(x[0, 1]); np.log2(abs(x[1:])); np.fabs(x)
"""


def texts(table):
    return [text.strip() for text in table.replace("\n", ";").split(";") if text.strip()]


def evaluate(text, x):
    return eval(text, {"np": np, "copy": copy, "math": math, "iron": iron, "x": x})


@pytest.mark.parametrize(
    ("text", "x"),
    [(text, INTS) for text in texts(ON_ANY + ON_INTEGERS)] + [(text, FLOATS) for text in texts(ON_ANY + ON_FLOATS)],
    ids=lambda value: value if isinstance(value, str) else str(value.dtype),
)
def test_functions_are_numpys(text, x):
    expected = np.asarray(evaluate(text, x.copy()))

    def body(x, y):
        result = evaluate(text, x)
        assert result.shape == expected.shape
        assert result.dtype == (F32 if expected.dtype == np.float64 else expected.dtype)
        y[:] = result.reshape(-1)

    np.testing.assert_allclose(one_core(body, x, (expected.size,), F32), expected.ravel(), rtol=2e-6, atol=4e-6)


@pytest.mark.parametrize("dtype", [F32, bfloat16])
@pytest.mark.parametrize(
    "text", ["np.floor(x)", "np.ceil(x)", "np.trunc(x)", "np.sign(x)", "np.isinf(x)", "x.argmax()"]
)
def test_special_floats_give_numpys_results(text, dtype):
    x = np.array([np.inf, -np.inf, np.nan, -0.0, 1e-30, -1e-30, 127.5, -8388607.5, 3e38, 0.49999997], dtype)

    def body(x, y):
        y[:] = evaluate(text, x)

    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(one_core(body, x, out_dtype=F32), np.asarray(evaluate(text, x)).astype(F32))


@pytest.mark.parametrize(
    ("function", "true", "exponents", "error"),
    [
        (iron.sin, math.sin, (-20, 13), 2.5e-7),
        (iron.cos, math.cos, (-20, 13), 2.5e-7),
        (iron.sin, math.sin, (10, 127.9), 6e-7),
        (iron.cos, math.cos, (10, 127.9), 6e-7),
        (iron.erf, math.erf, (-6, 3), 2.5e-7),
    ],
)
def test_composed_functions_are_accurate_over_all_of_float32(function, true, exponents, error):
    rng = np.random.default_rng(0)
    x = (2 ** rng.uniform(*exponents, 512) * rng.choice([-1, 1], 512)).astype(F32)
    x[:2] = 0, np.nan

    def body(x, y):
        y[:] = function(x)

    np.testing.assert_allclose(one_core(body, x), [true(value) for value in x.tolist()], rtol=0, atol=error)


WRITES = """
y.view(np.uint32)[:] &= 0xFF
v = y.view(np.float32); v[1] = 1.5; v[2] *= -1
v = y.view(np.uint32); y[0] = -1; y[1] = v[0] >> 4
v = y[1, 1, ...]; v += 5; v *= 2
v = y[..., 2, 3]; y[2] = 9; y[0] = v
v = y[1]; v **= 2
v = y[:2, :2]; v @= y[2:, :2]
y.ravel()[3] = 77; y.T.ravel()[4] = 78; y[0, ::2].ravel()[0] = 79; y.flatten()[5] = 80
c = copy.deepcopy(y); c[:] = 0; np.flip(y)[0].fill(3); np.split(y, 2)[0][1] = 4
b = y[:2].view(np.int8); y[2:] = b[:, :6]; y[3] += b[0, :6]
np.copyto(y[0], y[1]); np.rot90(y)[0, 1] = 3; y.astype(np.int32, copy=False)[2] = 4; y[3].clip(0, 1, out=y[3])
y[:] = (y.view(np.uint8) + 1).view(np.int32)
y[:, :4] = y.view(np.uint32).view(np.int32) @ y.view(np.float32).view(np.int32).T
"""


@pytest.mark.parametrize("text", WRITES.strip().splitlines())
def test_writes_through_views_reach_their_source(text):
    def body(x, y):
        y[:] = x
        exec(text, {"np": np, "copy": copy, "y": y})

    expected = np.empty_like(INTS)
    body(INTS, expected)
    np.testing.assert_array_equal(one_core(body, INTS), expected)


def test_a_produced_object_can_be_written_through_a_view_alone():
    def body(x, y):
        y.view(I32)[:] = x

    np.testing.assert_array_equal(one_core(body, INTS, out_dtype=F32).view(I32), INTS)


def test_a_view_of_another_width_is_not_used_after_its_source_changes():
    def straight(x, y):
        y[:] = x
        halves = y.view(np.int16)
        y[0] = 1
        y[1] = halves[0, :6]  # here

    def looping(x, y):
        y[:] = x
        halves = y.view(np.int16)
        for _ in iron.range(2):
            total = halves.sum()  # here
            y[0] = total

    for body in (straight, looping):
        with refused("after its source was written", ".copy()"):
            one_core(body, INTS)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint16])
@pytest.mark.parametrize("nibble", [iron.int4, iron.uint4])
def test_nibbles_come_low_one_first(dtype, nibble):
    data = np.arange(256, dtype=np.uint8)
    expected = np.stack([data % 16, data // 16], axis=1).ravel().astype(int)
    if nibble is iron.int4:
        expected[expected > 7] -= 16

    def body(x, y):
        y[:] = x.view(nibble)

    assert one_core(body, data.view(dtype), (512,), np.int16).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "text",
    texts("""
        np.tan(x); np.sinh(x); np.cosh(x); np.exp2(x); np.log10(x); np.expm1(x); np.log1p(x); np.hypot(a, b); a % b
        a // b; np.linalg.norm(x, axis=axis); np.array_equal(a, b); np.round(x, 1)
    """),
)
def test_what_a_hint_says_to_write_gives_numpys_answer(text):
    values = np.linspace(0.12, 1.4, 8, dtype=F32)

    def run(text, x):
        return eval(text, {"np": np, "math": math, "x": x, "a": x, "b": x[::-1], "axis": 0})

    def body(x, y):
        with pytest.raises(iron.DesignError) as caught:
            run(text, x)
        y[:] = run(caught.value.hint.removeprefix("write ").partition(", which")[0], x)

    np.testing.assert_allclose(one_core(body, values), run(text, values), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("np.sort(x)", "np.sort does not exist"),
        ("np.arctan(x)", "ExternalKernel"),
        ("np.linalg.norm(x)", "np.sqrt((x * x).sum(axis))"),
        ("np.fft.fft(x)", "np.fft.fft does not exist"),
        ("np.sum(x, initial=3)", "'initial'"),
        ("np.add(x, x, where=True)", "'where'"),
        ("np.add(np.zeros(6, np.int32), x[0], out=np.zeros(6, np.int32))", "iron.local"),
        ("np.take(np.arange(9), x)", "iron.constant"),
        ("np.array([x[0], x[1]])", "np.stack"),
        ("np.pad(x, 1, 'mean')", "edge"),
        ("x.tolist()", "program.run()"),
        ("x.flip()", "np.flip()"),
        ("x.resahpe(-1)", ".reshape?"),
        ("x.reshape(6, 4, order='F')", "'order'"),
        ("np.pad(x, 1.5)", "must be an integer"),
        ("x[x > 0]", "np.where"),
        ("x[True]", "mask"),
        ("x[[0, 1], [0, 1, 2]]", "do not broadcast"),
        ("x[[0, 1], [0, 6]]", "index 6 is out of bounds"),
        ("x[[0, 4]]", "index 4 is out of bounds"),
        ("x.__setitem__(x > 0, x[0])", "np.where"),
        ("x.__setitem__(x[0] > 0, 0)", "does not match"),
        ("x.__setitem__([0, 1], 0)", "one element at a time"),
        ("x.__setitem__(0, [2**40] * 6)", "not values of int32"),
        ("x.view(np.int8).fill(0)", "another width"),
        ("2 ** x", "1 << exponent"),
        ("x ** -1", "negative powers"),
        ("x.astype(np.float32) ** 1.5", "np.exp(1.5 * np.log(x))"),
        ("round(x[0, 0])", "np.rint"),
        ("math.sqrt(x[0, 0])", "NumPy's functions"),
        ("3 in x[0]", "only known on the device"),
        ("np.sin(x)", ".astype(np.float32)"),
    ],
)
def test_what_does_not_exist_is_refused_at_the_users_line(text, words):
    with pytest.raises(iron.DesignError) as caught:
        one_core(lambda x, y: evaluate(text, x), INTS)
    assert words in str(caught.value)
    assert caught.value.at == ("<string>", 1)
