"""Sizes that are not whole words, which the library pads and trims by itself."""

import numpy as np
from support import refused

import iron
from iron import Design, bfloat16, library

I8, I16, I32 = np.int8, np.int16, np.int32
DEVICE = "npu2_2col"


def launch(design):
    arguments = library.Example(lambda: design, dict).arguments(design)
    (result,) = iron.compile(design).run(**arguments).values()
    return result, *(value.astype(np.float64) for value in arguments.values())


def test_a_transpose_with_odd_sides():
    y, x = launch(library.transpose(37, 50, dtype=I16, device=DEVICE))
    assert np.array_equal(y, x.T)


def test_products_with_odd_sides():
    c, a, b = launch(library.matmul(5, 197, 51, dtype=I8, out_dtype=I32, device=DEVICE))
    assert np.array_equal(c, a @ b)
    y, a, x = launch(library.matvec(33, 197, dtype=I8, out_dtype=I16, device=DEVICE))
    assert np.array_equal(y, (a @ x).astype(I32).astype(I16))


def test_padding_does_not_count_in_a_reduction():
    y, x = launch(library.reduce("sum", (7, 143), dtype=I8, function=lambda x: x.astype(I32) + 1, device=DEVICE))
    assert y == x.sum() + x.size
    y, x = launch(library.elementwise(abs, (3, 7), dtype=bfloat16, device=DEVICE))
    assert np.array_equal(y, abs(x))


def test_rows_of_odd_lengths():
    y, x = launch(library.softmax(3, 5003, device=DEVICE))
    np.testing.assert_allclose(y.astype(np.float64), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=2**-7)
    for length in (33, 8191):
        y, x, gain = launch(library.rms_norm(3, length, device=DEVICE))
        normed = x / np.sqrt((x * x).mean(1, keepdims=True))
        np.testing.assert_allclose(y.astype(np.float64), normed * gain, rtol=2**-7)


def test_a_padded_design_is_called_on_padded_tensors():
    transpose = library.transpose(3, 6, dtype=I16, device=DEVICE)
    with Design("padded", DEVICE) as design:
        x, y = design.input("x", (3, 6), I16, pad_to=(4, 6)), design.output("y", (6, 3), I16, pad_to=(6, 4))
        design.call(transpose, x=x, y=y)
    y, x = launch(design)
    assert np.array_equal(y, x.T)
    with Design("shrunk") as design, refused("cannot be padded to (2, 8)"):
        design.input("x", (3, 6), I16, pad_to=(2, 8))  # here
