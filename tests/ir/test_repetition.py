"""Loops that are found in a sequence stand for exactly its items."""

from hypothesis import given
from hypothesis import strategies as st

from iron.ir.repetition import repetitions, times_equal, times_evenly_spaced, whole_periods

LOOPS = st.lists(st.tuples(st.text("abc", min_size=1, max_size=4), st.integers(1, 40)), max_size=5)


@given(LOOPS)
def test_unrolling_what_was_found_gives_the_sequence_back(loops):
    text = "".join(body * trips for body, trips in loops)
    found = list(repetitions(text, 4))
    assert "".join(text[first : first + period] * times for first, period, times in found) == text
    assert sum(each.period for each in found) <= 16 * len(loops)


@given(st.text("ab", min_size=1, max_size=5), st.integers(1, 70))
def test_a_loop_is_followed_to_its_last_trip(body, trips):
    assert times_equal(f"x{body * trips}{body[:-1]}y", 1, len(body)) == trips


def test_progressions_are_followed_in_one_lane():
    values = [0, 50, 3, 40, 6, 30, 9, 0]
    assert [times_evenly_spaced(values, first, 2) for first in (0, 1, 7)] == [4, 3, 1]
    assert times_evenly_spaced(values, 0, 2, most=3) == 3


def test_whole_periods_divide_the_length():
    assert (list(whole_periods("abababab")), list(whole_periods("ababa"))) == ([2, 4], [])
