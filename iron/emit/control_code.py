"""A control program as bytes, and the words in them that a launch patches."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from iron.device.tiles import Device
from iron.formats import txn
from iron.ir.control import ControlProgram
from iron.ir.dtypes import Array

_WORD = np.dtype("<u4")


class ControlCode:
    """The bytes of a control program, and a quick way to patch the values of a launch into them."""

    def __init__(self, device: Device, program: ControlProgram) -> None:
        self.program, ops = program, program.ops
        self.data = txn.encode(device, ops)
        """With every slot at 0."""
        sizes = (len(txn.op_bytes(op)) // _WORD.itemsize for op in ops) if program.patches else ()
        starts = list(accumulate(sizes, initial=txn.HEADER.words))
        # Arrays, so that a launch takes a few calls of NumPy however many patches it has.
        indices = np.array([starts[patch.op] + _patched_word(ops[patch.op]) for patch in program.patches], np.intp)
        self._indices, self._targets = np.unique(indices, return_inverse=True)
        """The words that are patched, and which of those each patch adds to."""
        self._unpatched = np.frombuffer(self.data, _WORD)[self._indices].astype(np.int64)
        self._slots = np.array([patch.slot for patch in program.patches], np.intp)
        self._multipliers = np.array([patch.multiplier for patch in program.patches], np.int64)

    def patched_words(self) -> list[tuple[int, int, list[tuple[int, int]]]]:
        """For each word that a launch patches: its index, its value in `data`, and its (slot, multiplier) pairs."""
        terms: list[list[tuple[int, int]]] = [[] for _ in self._indices]
        for target, patch in zip(self._targets.tolist(), self.program.patches, strict=True):
            terms[target].append((patch.slot, patch.multiplier))
        return list(zip(self._indices.tolist(), self._unpatched.tolist(), terms, strict=True))

    def patch(self, copy: Array, slots: Sequence[int]) -> None:
        """Set the patched words in a copy of `data`, as bytes. Compiling has shown that every sum fits its word."""
        words = self._unpatched.copy()
        np.add.at(words, self._targets, np.array(slots, np.int64)[self._slots] * self._multipliers)
        copy[: len(self.data)].view(_WORD)[self._indices] = words

    def patched(self, slots: Sequence[int]) -> bytes:
        """The code of a launch whose slots have these values."""
        if not self.program.patches:
            return self.data
        copy = np.frombuffer(self.data, np.uint8).copy()
        self.patch(copy, slots)
        return copy.tobytes()


def _patched_word(op: txn.Op) -> int:
    return txn.layout_of(op)["value" if isinstance(op, txn.Write) else "offset"].word
