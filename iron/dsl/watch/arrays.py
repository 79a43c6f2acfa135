"""Keeping NumPy arrays as they are during a block, at a cost that does not grow with their size."""

import re
from collections.abc import Iterable
from contextlib import suppress
from types import TracebackType

import numpy as np

from iron.ir.diagnostics import Loc, is_on_the_way
from iron.ir.dtypes import Array

_SMALL_BYTES = 4096
_NOT_WRITEABLE = "read-?only|read-write|writ(e)?able|output array is not acceptable"
LAYOUT = frozenset({"shape", "dtype", "strides"})
GETS_ROUND_READ_ONLY = frozenset(
    {"at", "ctypes", "flags", "require", "resize", "setflags", "writeable", "__array_interface__", "__setstate__"}
)
"""Attributes through which code can write to an array that is read-only, or can tell that it is."""


def is_large(array: Array) -> bool:
    """Whether an array is better made read-only than copied and compared."""
    return array.nbytes > _SMALL_BYTES and not array.dtype.hasobject


def array_state(array: Array) -> list[object]:
    """All of an array, copied."""
    plain = np.asarray(array)
    elements = list(plain.flat) if plain.dtype == object else [plain.tobytes()]
    return [*array_layout(array), *elements]


def array_layout(array: Array) -> list[object]:
    """What can be changed about an array even while it is read-only."""
    return [array.dtype, *array.shape, *array.strides]


class FrozenArrays:
    """Arrays that are read-only until they are thawed."""

    def __init__(self) -> None:
        self._arrays: list[Array] = []

    def __bool__(self) -> bool:
        return bool(self._arrays)

    def freeze(self, arrays: Iterable[Array]) -> list[Array]:
        """Make arrays read-only, and return those that are left as they are since NumPy would not undo it."""
        left = []
        for array in (array for array in arrays if array.flags.writeable):
            try:
                array.setflags(write=True)
                self._arrays.append(array)
            except ValueError:
                left.append(array)
        for array in self._arrays:
            array.setflags(write=False)
        return left

    def thaw(self, variables: Iterable[object] = ()) -> None:
        """Undo it, also for those `variables` that are views made since, which were born read-only."""
        if not self._arrays:
            return
        owners = {id(array if array.base is None else array.base) for array in self._arrays}
        # A view can be writeable only while the owner of its memory is.
        for array in sorted(self._arrays, key=lambda array: isinstance(array.base, np.ndarray)):
            array.setflags(write=True)
        for view in variables:
            if type(view) is np.ndarray and id(view.base) in owners and 0 not in view.strides:
                with suppress(ValueError):
                    view.setflags(write=True)
        self._arrays.clear()


def place_of_write(error: BaseException | None, traceback: TracebackType | None) -> Loc | None:
    """The user's line at which NumPy refused to write to a read-only array, if that is what the error is."""
    if not (isinstance(error, ValueError | TypeError) and re.search(_NOT_WRITEABLE, str(error))):
        return None
    from traceback import walk_tb

    places = [Loc(frame.f_code.co_filename, line) for frame, line in walk_tb(traceback)]
    return next((place for place in reversed(places) if not is_on_the_way(place.file)), None)
