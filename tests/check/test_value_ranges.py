"""An index that comes from data is proved when no data can take it out of range, and never otherwise."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import I32, one_core

import iron

TABLE = np.arange(100, 116, dtype=I32)
X = np.array([-(2**31), -7, 0, 3, 15, 16, 1000, 2**31 - 1], I32)


def is_proved(body):
    """Whether the compiler gives no warning. If so, the launch must also find every index in range."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", iron.UncheckedWarning)
        try:
            one_core(body, X)
        except iron.UncheckedWarning:
            return False
    return True


@pytest.mark.parametrize(
    "indices",
    [
        lambda x: x & 15,
        lambda x: x.view(np.uint32) >> 28,
        lambda x: x.clip(0, 15),
        lambda x: (x % 8 * 2 + (x > 0))[::-1],
        lambda x: np.where(x > 0, x % 16, 3),
        lambda x: np.concatenate([x[:4] & 7, (x[4:] >> 28) + 8]),
        lambda x: np.stack([x, -x]).argmax(0),
        lambda x: (np.stack([x, -x]) > 0).sum(0),
        lambda x: iron.constant(np.arange(8, dtype=I32) * 2),
    ],
)
def test_a_tile_of_indices_that_arithmetic_bounds_needs_no_test(indices):
    def body(x, y):
        y[:] = iron.constant(TABLE)[indices(x)]

    assert is_proved(body)


def test_a_position_that_is_kept_in_a_local_needs_no_test():
    def body(x, y):
        position = iron.local((), I32, persistent=True)
        for i in iron.range(8):
            y[i] = iron.constant(TABLE)[position]
            position[...] = (position + x[i]) & 15

    assert is_proved(body)


@pytest.mark.parametrize(
    "change",
    [lambda t, x: t.fill(x), lambda t, x: t.__iadd__(1), lambda t, x: t.view(np.uint32)[:1].fill(2**31)],
)
def test_a_tile_that_is_written_after_its_use_in_a_loop_is_not_proved(change):
    def body(x, y):
        indices = x & 15
        for _ in iron.range(2):
            y[:] = iron.constant(TABLE)[indices]
            change(indices, x)

    assert not is_proved(body)


OPERATIONS = [np.add, np.subtract, np.multiply, np.floor_divide, np.remainder, np.minimum, np.maximum]
OPERATIONS += [np.left_shift, np.right_shift, np.bitwise_and, np.bitwise_or, np.bitwise_xor]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.sampled_from([-16, -1, 0, 1, 7, 16, 28, 40])), max_size=3))
def test_what_is_proved_is_in_range(steps):
    def indices(x):
        x = x % 17
        for operation, constant in steps:
            x = operation(x, constant)
        return x

    def body(x, y):
        y[:] = iron.constant(TABLE)[indices(x)]

    with np.errstate(all="ignore"):
        every_value = indices(np.arange(17, dtype=I32))
    if every_value.min() < 0 or every_value.max() > 15:
        assert not is_proved(body)
