"""The numbers that select what a vector instruction does. They are the same on both generations."""

from iron.ir.dtypes import BF16
from iron.ir.program import Multiply

ROUNDING_CODES = {"floor": 0, "half_up": 9, "half_even": 12}


def shuffle_mode(name: str, itemsize: int, half: int) -> int:
    """For `zip` and `unzip`."""
    step = 2 * (itemsize.bit_length() - 1)
    return (step if name == "unzip" else 20 - step) + half


def multiply_control(step: Multiply) -> int:
    a, b = step.a.dtype, step.b.dtype
    accumulator, operands = 2 if a == BF16 else 0, 1 if a.itemsize == 1 else 3
    return accumulator << 1 | operands << 3 | (step.shape is None) << 5 | (b.kind == "i") << 8 | (a.kind == "i") << 9
