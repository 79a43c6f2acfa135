"""Rounding up and divisors, in exact integer arithmetic."""

from math import isqrt


def divided_up(number: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return -(-number // divisor)


def rounded_up(number: int, unit: int) -> int:
    """The least multiple of `unit` that is at least `number`."""
    return divided_up(number, unit) * unit


def divisors(number: int, most: int | None = None) -> list[int]:
    """Those of a positive number in rising order, up to `most` if that is given."""
    most = number if most is None else most
    small = [divisor for divisor in range(1, min(isqrt(number), most) + 1) if number % divisor == 0]
    large = [number // divisor for divisor in reversed(small) if divisor < number // divisor <= most]
    return small + large
