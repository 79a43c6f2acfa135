"""A control program as bytes, and the places in them that a launch patches."""

import struct
from collections.abc import Sequence
from itertools import accumulate

from iron.device.tiles import WORD, Device
from iron.formats import txn
from iron.ir.control import ControlProgram


class ControlCode:
    def __init__(self, device: Device, program: ControlProgram) -> None:
        self.program, ops = program, program.ops
        self.data = txn.encode(device, ops)
        """With every slot at 0."""
        sizes = (len(txn.op_words(op)) for op in ops if program.patches)
        starts = list(accumulate(sizes, initial=txn.HEADER.words))
        self.places = [
            (
                (starts[at] + txn.layout_of(ops[at])["value" if isinstance(ops[at], txn.Write) else "offset"].word)
                * WORD,
                slot,
                times,
            )
            for at, slot, times in program.patches
        ]
        """(byte, slot, multiplier): add that multiple of the slot to the word at that byte."""

    def patched_words(self) -> list[tuple[int, int, list[tuple[int, int]]]]:
        """For each word that a launch patches: its index, its value in `data`, and its (slot, multiplier) pairs."""
        terms: dict[int, list[tuple[int, int]]] = {}
        for byte, slot, multiplier in self.places:
            terms.setdefault(byte, []).append((slot, multiplier))
        return [(byte // WORD, struct.unpack_from("<I", self.data, byte)[0], each) for byte, each in terms.items()]

    def patched(self, slots: Sequence[int]) -> bytes:
        if not self.places:
            return self.data
        data = bytearray(self.data)
        for byte, slot, multiplier in self.places:
            struct.pack_into("<I", data, byte, struct.unpack_from("<I", data, byte)[0] + slots[slot] * multiplier)
        return bytes(data)
