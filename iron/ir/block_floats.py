"""npu2's block floats, which `iron.matmul(..., precision="block")` rounds its factors to.

Eight neighbours along the sum share the exponent of the largest, and each keeps a signed mantissa of 8 bits.
"""

import numpy as np

from iron.ir.dtypes import F32, Array
from iron.ir.whole_numbers import rounded_up

BLOCK = 8
BLOCK_FLOAT = np.dtype("V1")
"""The type of a register of them. Its size is that of a mantissa, since the exponents have registers of their own."""
_EXPONENT_BITS = 0x7F80_0000
_LEAST_POWER = 2.0**-126
_ONE, _LARGEST = 64, 127
"""As mantissas."""


def to_block_floats(x: Array) -> Array:
    """The float32 values of the nearest block floats, with blocks along the last axis. Halves go to even."""
    length = x.shape[-1]
    padded = np.zeros((*x.shape[:-1], rounded_up(length, BLOCK)), F32)
    padded[..., :length] = x
    blocks = padded.reshape(-1, BLOCK)
    powers = np.maximum.reduce(list((blocks.view(np.int32) & _EXPONENT_BITS).T)).view(F32)
    units = np.maximum(powers, _LEAST_POWER)[:, None] / _ONE
    rounded: Array = np.minimum(np.rint(blocks / units), _LARGEST) * units
    return rounded.reshape(padded.shape)[..., :length]
