"""A view of a buffer that is stored in blocks reads the elements that it would in a row-major one."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from iron.ir import pattern
from iron.ir.layout import Tiled
from iron.sim.tile_views import BufferView

SHAPE = (8, 24)


@given(st.integers(1, 4), st.sampled_from([1, 3, 4, 8, 12]), st.sampled_from([1, 2]), st.booleans(), st.data())
def test_a_part_is_read_as_from_a_row_major_buffer(rows, columns, step, fixed, data):
    layout, plain = Tiled(2, 4), np.arange(8 * 24, dtype=np.int16)
    stored = np.empty_like(plain)
    stored[pattern.addresses(layout.logical_order(SHAPE))] = plain
    dims = ((rows, SHAPE[1]), (columns, step))
    offset = data.draw(st.sampled_from([0, 1, 4, 8, 24, 28]))
    blocked = BufferView(offset if fixed else None, dims, SHAPE, layout).of(stored)
    for _ in range(2):
        np.testing.assert_array_equal(
            blocked[... if fixed else offset], pattern.addresses(dims, offset).reshape(rows, -1)
        )
