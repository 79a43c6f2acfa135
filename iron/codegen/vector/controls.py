"""The numbers that select what a vector instruction does. They are the same on both generations."""

from iron.ir.block_floats import BLOCK_FLOAT
from iron.ir.dtypes import BF16
from iron.ir.program import Multiply

ROUNDING_CODES = {"floor": 0, "half_up": 9, "half_even": 12}
TRANSPOSES = {(1, 8, 8): 35, (1, 8, 4): 46, (2, 8, 4): 28, (2, 4, 8): 29, (2, 8, 2): 42, (2, 8, 8): 52}
"""The shuffle for a matrix, by its bytes in an element, rows and columns. The last is npu2's, and has two halves."""
FLIPS = {1: 55, 2: 38, 4: 54}
"""The shuffle for "flip", by the bytes in a lane. The first and the last are npu2's."""
_BLOCK_PRODUCT = 780


def shuffle_mode(name: str, itemsize: int, half: int) -> int:
    """For `zip` and `unzip`."""
    step = 2 * (itemsize.bit_length() - 1)
    return (step if name == "unzip" else 20 - step) + half


def multiply_control(step: Multiply) -> int:
    """The configuration word that gives the multiplier the types, signs and shape of a product."""
    a, b = step.a.dtype, step.b.dtype
    if a == BLOCK_FLOAT:
        return _BLOCK_PRODUCT
    accumulator, operands = 2 if a == BF16 else 0, 1 if a.itemsize == 1 else 3
    return accumulator << 1 | operands << 3 | (step.shape is None) << 5 | (b.kind == "i") << 8 | (a.kind == "i") << 9
