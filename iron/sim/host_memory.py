"""Host memory as the shims' DMAs see it, and what on-chip memory holds before anything is written."""

from collections.abc import Sequence

import numpy as np

from iron.device.tiles import DDR_WINDOW, WORD
from iron.ir.dtypes import UINT32, Array

POISON = 0x7FDD_7FDD
"""Fresh on-chip memory. It is a NaN both as a float32 and as two bfloat16."""
_ARGUMENT_SPACING = 1 << 40


class HostMemory:
    """The kernel arguments of a launch, each far from the others in the address space."""

    def __init__(self, buffers: Sequence[Array] = (), names: Sequence[str] = ()) -> None:
        """The buffers must be contiguous."""
        self.buffers = [
            np.ndarray(buffer.nbytes // WORD, UINT32, buffer.reshape(-1).view(np.uint8).data) for buffer in buffers
        ]
        self.names = list(names) or [f"argument {i}" for i in range(len(buffers))]

    @staticmethod
    def address_of(argument: int) -> int:
        return (argument + 1) * _ARGUMENT_SPACING

    @staticmethod
    def place_of(word_address: int) -> tuple[int, int]:
        """The argument and the word in it, for an address as the array sees it."""
        slot, offset = divmod(word_address * WORD - DDR_WINDOW, _ARGUMENT_SPACING)
        return slot - 1, offset // WORD

    def find(self, word_address: int) -> tuple[Array, int, str] | None:
        """(buffer, word, name) for an address as the array sees it."""
        argument, word = self.place_of(word_address)
        return (self.buffers[argument], word, self.names[argument]) if 0 <= argument < len(self.buffers) else None
