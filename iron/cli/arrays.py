"""Arrays on the terminal and in .npy files, where bfloat16 is float32 or raw 16-bit values."""

import io
from collections.abc import Mapping

import numpy as np

from iron.ir.diagnostics import IronError
from iron.ir.dtypes import BF16, F32, Array


def read_npy(path: str, as_bfloat16: bool) -> Array:
    """The array in a file, mapped and not read. With `as_bfloat16`, float32 is rounded and 16-bit words are kept."""
    try:
        with np.errstate(over="raise"):
            array: Array = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # NumPy evaluates the header, so a damaged one can raise nearly anything.
        if isinstance(error, OSError) and error.filename:
            raise
        reason = error if isinstance(error, ValueError | EOFError | OSError) else "its header is damaged"
        raise IronError(f"{path} is not a whole .npy file: {reason}", hint="np.save() writes one") from None
    dtype = array.dtype.newbyteorder("=")
    if as_bfloat16 and dtype in (np.dtype("V2"), np.dtype(np.uint16)):
        return array.astype(dtype, copy=False).view(BF16)
    if as_bfloat16 and dtype == F32:
        return array.astype(F32, copy=False).astype(BF16)
    return array


def npy_bytes(array: Array) -> bytes:
    """The contents of a .npy file that holds the array."""
    file = io.BytesIO()
    np.save(file, array.astype(F32) if array.dtype == BF16 else array)
    return file.getvalue()


def print_arrays(arrays: Mapping[str, Array]) -> None:
    """One line for each array, with its type, its shape, and its first and last elements."""
    for name, array in arrays.items():
        values = np.array2string(array.reshape(-1), threshold=8, edgeitems=4, max_line_width=200)
        print(f"{name}: {array.dtype} {array.shape} {values}")
