"""Element types."""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    # ml_dtypes gives its type as Any, which would switch off checking wherever it is used.
    class bfloat16(np.floating[Any]): ...

    class int4(np.signedinteger[Any]): ...

    class uint4(np.unsignedinteger[Any]): ...

else:
    from ml_dtypes import bfloat16, int4, uint4

__all__ = ["Array", "DType", "bfloat16", "int4", "uint4"]

DType = np.dtype[Any]
Array = npt.NDArray[Any]

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT32 = np.dtype(np.uint32)
BF16 = np.dtype(bfloat16)
F32 = np.dtype(np.float32)

STREAMED: tuple[DType, ...] = (*map(np.dtype, ("i1", "u1", "i2", "u2", "i4", "u4")), BF16, F32)
"""What tensors, FIFOs and parameters hold."""
COMPUTED: tuple[DType, ...] = (*STREAMED, BOOL, INT64)
"""What values in a core can be."""


def is_float(dtype: DType) -> bool:
    """Whether a type is bfloat16 or float32."""
    return dtype in (BF16, F32)


def is_integer(dtype: DType) -> bool:
    """Whether a type is an integer one, which bool is not."""
    return dtype.kind in "iu"


@cache
def limits_of(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def bits_of(value: object, dtype: DType) -> int:
    """The unsigned bit pattern of a scalar."""
    return int.from_bytes(np.array(value, dtype).tobytes(), "little")


def as_int32(value: int) -> int:
    """The low 32 bits, as a signed number."""
    return (value + 2**31) % 2**32 - 2**31
