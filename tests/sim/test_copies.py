"""A copy between two descriptors' payloads moves the words that their access patterns name, in order."""

from math import prod

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from iron.ir import pattern
from iron.sim.copies import Payload

PATTERNS = st.lists(st.tuples(st.integers(1, 6), st.integers(1, 20)), min_size=1, max_size=4).map(pattern.normalise)
MEMORY = 500


@settings(max_examples=200)
@given(PATTERNS, PATTERNS, st.sampled_from(["chip", "fill", "drain"]), st.data())
def test_a_copy_in_equal_pieces_moves_each_word_to_its_place(source_dims, target_dims, way, data):
    sizes = [prod(size for size, _ in dims) for dims in (source_dims, target_dims)]
    length = data.draw(st.integers(1, min(sizes)) | st.sampled_from([n for n in (1, 2, 3, 4, 6) if n <= min(sizes)]))
    source, target = np.arange(1, MEMORY + 1, dtype=np.uint32), np.zeros(MEMORY, np.uint32)
    sent, received = Payload(source, 3, source_dims, sizes[0]), Payload(target, 5, target_dims, sizes[1], written=True)
    moved = min(sizes) // length * length
    for start in range(0, moved, length):
        if way == "chip":
            function, args = sent.copy(start, received, start, length)
        elif way == "fill":
            function, args = sent.exchange(start, received, start, length, reads=True)
        else:
            function, args = received.exchange(start, sent, start, length, reads=False)
        function(*args)
    expected = np.zeros(MEMORY, np.uint32)
    for to, at in zip(pattern.addresses(target_dims, 5)[:moved], pattern.addresses(source_dims, 3), strict=False):
        expected[to] = source[at]
    np.testing.assert_array_equal(target, expected)
