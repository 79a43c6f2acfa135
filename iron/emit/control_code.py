"""A control program as bytes, and the words in them that a launch patches."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from iron.device.tiles import Device
from iron.formats import txn
from iron.ir.control import ControlProgram

_WORD = np.dtype("<u4")


class ControlCode:
    def __init__(self, device: Device, program: ControlProgram) -> None:
        self.program, ops = program, program.ops
        self.data = txn.encode(device, ops)
        """With every slot at 0."""
        sizes = (len(txn.op_words(op)) for op in ops) if program.patches else ()
        starts = list(accumulate(sizes, initial=txn.HEADER.words))
        # Arrays, so that a launch takes a few calls of NumPy however many patches it has.
        self._indices = np.array(
            [starts[patch.op] + _patched_word(ops[patch.op]) for patch in program.patches], np.intp
        )
        self._slots = np.array([patch.slot for patch in program.patches], np.intp)
        self._multipliers = np.array([patch.multiplier for patch in program.patches], np.int64)

    def patched_words(self) -> list[tuple[int, int, list[tuple[int, int]]]]:
        """For each word that a launch patches: its index, its value in `data`, and its (slot, multiplier) pairs."""
        terms: dict[int, list[tuple[int, int]]] = {}
        for index, patch in zip(self._indices.tolist(), self.program.patches, strict=True):
            terms.setdefault(index, []).append((patch.slot, patch.multiplier))
        words = np.frombuffer(self.data, _WORD)
        return [(index, int(words[index]), each) for index, each in terms.items()]

    def patched(self, slots: Sequence[int]) -> bytes:
        """The code of a launch whose slots have these values. Compiling has shown that every sum fits its word."""
        if not self.program.patches:
            return self.data
        words = np.frombuffer(self.data, _WORD).copy()
        np.add.at(words, self._indices, (np.array(slots, np.int64)[self._slots] * self._multipliers).astype(_WORD))
        return words.tobytes()


def _patched_word(op: txn.Op) -> int:
    return txn.layout_of(op)["value" if isinstance(op, txn.Write) else "offset"].word
