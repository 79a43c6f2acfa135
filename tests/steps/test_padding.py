"""Calls of designs that store their tensors with padding, on views whose rows end inside a word."""

from contextlib import nullcontext
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import iron
from iron import Design, ObjectFifo, bfloat16, library, runtime_sequence


def showing_its_padding(shape, dtype, pad_to):
    """Returns its input with all that it sees as "seen", and again as "y", whose padding it fills with ones."""
    with Design("padded", device="npu1") as design:
        x, y = design.input("x", shape, dtype, pad_to=pad_to), design.output("y", shape, dtype, pad_to=pad_to)
        xs, ys, seen = (ObjectFifo(name, (prod(pad_to),), dtype) for name in ("xs", "ys", "seen"))

        @iron.core
        def copy():
            with xs.consume() as a, ys.produce() as b, seen.produce() as c:
                b[:], c[:] = np.maximum(a, 1), a

        with runtime_sequence():
            xs.fill(x)
            ys.drain(y)
            seen.drain(design.output("seen", pad_to, dtype))
    return design


def padded(array, pad_to):
    array = array.ravel() if len(pad_to) == 1 else array
    return np.pad(array, [(0, room - size) for size, room in zip(array.shape, pad_to, strict=True)])


def paddings(shape):
    def room(size):
        return st.sampled_from([size + -size % 4, size + -size % 16])

    return st.tuples(room(prod(shape))) | st.tuples(*map(room, shape))


@settings(max_examples=25)
@given(st.data(), st.lists(st.integers(1, 7), min_size=1, max_size=3).map(tuple), st.sampled_from([np.int8, np.int16]))
def test_each_design_sees_zeros_as_padding_whatever_the_last_one_left_there(data, shape, dtype):
    first, second = data.draw(paddings(shape)), data.draw(paddings(shape))
    x = (np.arange(prod(shape)) % 100 + 1).astype(dtype).reshape(shape)
    is_constant, in_sequence, is_nested = (data.draw(st.booleans()) for _ in range(3))
    with Design("model", device="npu1") as design:
        source = design.constant("x", x) if is_constant else design.input("x", shape, dtype)
        seen = design.output("first", first, dtype), design.output("second", second, dtype)
        with runtime_sequence() if in_sequence else nullcontext():
            middle = design.call(showing_its_padding(shape, dtype, first), x=source, seen=seen[0])["y"]
            y = design.output("y", shape, dtype)
            design.call(showing_its_padding(shape, dtype, second), x=middle, y=y, seen=seen[1])
    if is_nested:
        inner, shapes = design, {"y": shape, "first": first, "second": second}
        with Design("outer", device="npu1") as design:
            outputs = {name: design.output(name, each, dtype) for name, each in shapes.items()}
            design.call(inner, x=None if is_constant else design.input("x", shape, dtype), **outputs)
    results = iron.compile(design).run(**({} if is_constant else {"x": x}))
    assert np.array_equal(results["y"], x)
    assert np.array_equal(results["first"], padded(x, first))
    assert np.array_equal(results["second"], padded(x, second))


def test_operators_of_awkward_sizes_follow_one_another():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-2, 3, shape).astype(bfloat16) for shape in ((38, 21), (51, 21)))
    with Design("awkward") as design:
        product = library.matmul(38, 21, 51, dtype=bfloat16, out_dtype=bfloat16)
        sums = design.call(product, a=design.input("x", x.shape, bfloat16), b=design.constant("w", w).T)["c"]
        negating = library.elementwise(lambda x: -x, (38, 51), dtype=bfloat16)
        design.call(negating, x=sums, y=design.output("y", (38, 51), bfloat16))
    assert np.array_equal(iron.compile(design).run(x=x, backend="vliw")["y"], -(x @ w.T))


def test_an_output_may_not_share_a_word_with_other_elements():
    with pytest.raises(iron.DesignError, match="splits the 4-byte words"), Design("model", device="npu1") as design:
        x, y = design.input("x", (3,), np.int8), design.output("y", (2, 3), np.int8)
        design.call(showing_its_padding((3,), np.int8, (4,)), x=x, y=y[0])
