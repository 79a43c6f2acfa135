"""Rounding up and divisors agree with their definitions."""

from fractions import Fraction
from math import ceil

from hypothesis import given
from hypothesis import strategies as st

from iron.ir.whole_numbers import divided_up, divisors, rounded_up


@given(st.integers(), st.integers(min_value=1))
def test_rounding_up_is_exact_at_any_size(number, unit):
    assert divided_up(number, unit) == ceil(Fraction(number, unit))
    assert rounded_up(number, unit) % unit == 0
    assert 0 <= rounded_up(number, unit) - number < unit


@given(st.integers(1, 1000), st.integers(0, 1100))
def test_divisors_are_those_that_trial_finds(number, most):
    found = [each for each in range(1, number + 1) if number % each == 0]
    assert divisors(number) == found
    assert divisors(number, most) == [each for each in found if each <= most]
