"""Immediates whose values are known only when a core is linked: addresses, and the numbers of locks."""

from typing import Literal

from msgspec import Struct


class LinkValue(Struct, frozen=True):
    """An immediate that is filled in when the code is linked. A label belongs to the function that names it."""

    kind: Literal["label", "function", "external", "buffer", "lock"]
    name: str
    offset: int = 0


class Fixup(Struct, frozen=True):
    """An immediate that is 0 until a symbol's value is known."""

    symbol: LinkValue
    bundle: int
    """The offset of its bundle in the routine."""
    size: int
    """Of its bundle."""
    slot: str
    runs: tuple[tuple[int, int], ...]
    """The stretches of the bundle's bits that hold it, lowest first, each as (start, length)."""

    def apply(self, code: bytearray, start: int, value: int) -> None:
        """In a program that has the routine at `start`."""
        value += self.symbol.offset
        width = sum(length for _, length in self.runs)
        # The constant part of an address may lie below 0, which a whole word holds as a negative number.
        lowest = -(1 << 31) if width == 32 else 0
        if not lowest <= value < lowest + (1 << width):
            raise ValueError(f"{value} does not fit the {width} bits for the {self.symbol.kind} {self.symbol.name!r}")
        address = start + self.bundle
        bits = int.from_bytes(code[address : address + self.size], "little")
        for position, length in self.runs:
            value, piece = divmod(value, 1 << length)
            bits |= piece << position
        code[address : address + self.size] = bits.to_bytes(self.size, "little")
