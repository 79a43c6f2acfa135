"""Arrays from other libraries, through DLPack."""

import ctypes
from typing import Any

import numpy as np

from iron.ir.dtypes import BF16, Array

_UNSIGNED, _BFLOAT = 1, 4


class _TensorHead(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _VersionedHead(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _TensorHead),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_in(capsule: object) -> _TensorHead:
    """The description of the array inside a DLPack capsule, in place."""
    name = _name_of(capsule)
    address = _pointer_of(capsule, name)
    if name == b"dltensor_versioned":
        address += _VersionedHead.tensor.offset
    return _TensorHead.from_address(address)


class _Relabelled:
    """NumPy refuses bfloat16, so it is shown 16-bit integers."""

    def __init__(self, source: Any) -> None:
        self._source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: object) -> object:
        capsule = self._source.__dlpack__(**options)
        tensor = tensor_in(capsule)
        if (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.is_bfloat16 = _UNSIGNED, True
        return capsule


def from_dlpack(source: object) -> Array:
    """A view of the same memory."""
    relabelled: Any = _Relabelled(source)
    array: Array = np.from_dlpack(relabelled)
    return array.view(BF16) if relabelled.is_bfloat16 else array
