"""MLIR's names for element types and buffers."""

from iron.device.tiles import WORD
from iron.ir.dtypes import BF16, F32, INT32, INT64, DType
from iron.ir.whole_numbers import rounded_up


def element_type(dtype: DType) -> str:
    """MLIR's name for an element type. Its integers have no sign."""
    return {BF16: "bf16", F32: "f32"}.get(dtype) or f"i{8 * dtype.itemsize}"


def stored_as(dtype: DType) -> DType:
    """A core's program reaches an int64 as two words."""
    return INT32 if dtype == INT64 else dtype


def memref_type(nbytes: int, dtype: DType) -> str:
    """The type of a flat buffer."""
    element = stored_as(dtype)
    return f"memref<{nbytes // element.itemsize}x{element_type(element)}>"


def buffer_type(nbytes: int, dtype: DType) -> str:
    """Of a buffer in a core, which is padded to whole words."""
    return memref_type(rounded_up(nbytes, WORD), dtype)
