"""Bounds on the exact result of an integer operation, from bounds on its operands.

They prove that `table[x & 15]` is in range, and choose how wide a computed integer must be.
"""

from typing import TypeAlias

Interval: TypeAlias = tuple[int, int]
"""The least and the greatest value."""
_WIDEST_SHIFT = 64


def result_interval(op: str, *operands: Interval) -> Interval | None:
    """None if nothing is known. A division by zero counts as giving 0, as it does in NumPy."""
    match op, operands:
        case "cast", [a]:
            return a
        case "absolute", [(low, high)]:
            return max(low, -high, 0), max(high, -low)
        case "negative", [(low, high)]:
            return -high, -low
        case "where", [a, b]:
            return spanning([*a, *b])
        case "add", [a, b]:
            return a[0] + b[0], a[1] + b[1]
        case "subtract", [a, b]:
            return a[0] - b[1], a[1] - b[0]
        case "multiply", [a, b]:
            return spanning([x * y for x in a for y in b])
        case "minimum", [a, b]:
            return min(a[0], b[0]), min(a[1], b[1])
        case "maximum", [a, b]:
            return max(a[0], b[0]), max(a[1], b[1])
        case "floor_divide", [a, (low, high)]:
            divisors = [y for y in (low, -1, 0, 1, high) if low <= y <= high]
            return spanning([x // y if y else 0 for x in a for y in divisors])
        case "remainder", [_, (low, high)]:
            return min(low + 1, 0), max(high - 1, 0)
        case "left_shift", [a, b] if 0 <= b[0] <= b[1] <= _WIDEST_SHIFT:
            return spanning([x << y for x in a for y in b])
        case "right_shift", [a, b] if b[0] >= 0:
            return spanning([x >> y for x in a for y in b])
        case "bitwise_and", [a, b] if a[0] >= 0 or b[0] >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor", [a, b]:
            limit = 1 << max((x if x >= 0 else ~x).bit_length() for x in (*a, *b))
            return 0 if a[0] >= 0 and b[0] >= 0 else -limit, limit - 1
        case _:
            return None


def within(inner: Interval, outer: Interval) -> bool:
    """Whether every value of `inner` is one of `outer`."""
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def spanning(values: list[int]) -> Interval:
    """The narrowest bounds that hold all the values."""
    return min(values), max(values)
