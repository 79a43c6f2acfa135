"""Arrays in .npy files, where bfloat16 is float32 or raw 16-bit values."""

import io

import numpy as np

from iron.ir.diagnostics import IronError
from iron.ir.dtypes import BF16, F32, Array


def read_npy(path: str, as_bfloat16: bool) -> Array:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise IronError(f"{path} is not a whole .npy file: {error}") from None
    if as_bfloat16 and array.dtype in (np.dtype("V2"), np.dtype(np.uint16)):
        return array.view(BF16)
    return array.astype(BF16) if as_bfloat16 and array.dtype == F32 else array


def npy_bytes(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array.astype(F32) if array.dtype == BF16 else array)
    return file.getvalue()
