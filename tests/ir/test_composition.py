"""Patterns over a strided view, against NumPy's indexing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from iron.ir import pattern
from iron.ir.affine import Affine
from iron.ir.composition import moving_through, through

VIEWS = st.lists(st.tuples(st.integers(2, 6), st.integers(-50, 50)), min_size=1, max_size=3).map(tuple)


@st.composite
def patterns_in_views(draw):
    """A view, and an offset and dimensions that stay inside it."""
    view, dims = draw(VIEWS), []
    room = pattern.count(view) - 1
    for _ in range(draw(st.integers(1, 3))):
        stride = draw(st.integers(0, room))
        size = draw(st.integers(1, room // stride + 1 if stride else 3))
        room -= (size - 1) * stride
        dims.append((size, stride))
    return view, draw(st.integers(0, room)), tuple(draw(st.permutations(dims)))


@given(patterns_in_views())
def test_the_pieces_give_the_same_addresses_in_the_same_order(case):
    view, offset, dims = case
    pieces = [pattern.addresses(each, start) for start, each in through(offset, dims, view)]
    assert np.array_equal(np.concatenate(pieces), pattern.addresses(view)[pattern.addresses(dims, offset)])


@given(patterns_in_views())
def test_a_moving_pattern_gives_the_same_addresses_at_every_position(case):
    view, offset, ((trips, stride), *dims) = case
    moved = moving_through(Affine.of("i") * stride + offset, tuple(dims), view, {"i": (Affine(), Affine(trips - 1))})
    for i in range(trips if moved else 0):
        expected = pattern.addresses(view)[pattern.addresses(tuple(dims), offset + i * stride)]
        assert np.array_equal(pattern.addresses(moved[1], moved[0].evaluate({"i": i})), expected)
