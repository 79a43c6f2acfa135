"""Buffer descriptors (BDs): one value type for the three kinds of tile, and its codec."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from iron.device.registers import BD, QUEUE
from iron.device.tiles import SHIM, Generation, TileKind

MAX_REPEAT = QUEUE["repeat"].largest
_AXCACHE = 2
_HIGH_SHIFT = BD[SHIM]["address"].largest.bit_length()


class Limits(NamedTuple):
    """What one descriptor can say, in words."""

    dims: int
    wrap: int
    """The largest size of every dimension but the top one, which only `length` bounds."""
    step: int
    length: int
    iterations: int
    pads: tuple[int, ...]
    """The most padding on each side, innermost dimension first."""


LIMITS = {
    kind: Limits(
        dims=sum(f"d{d}_step" in bd.fields for d in range(4)),
        wrap=bd["d0_wrap"].largest,
        step=bd["d0_step"].largest,
        length=bd["length"].largest,
        iterations=bd["iteration_wrap"].largest,
        pads=tuple(bd[f"d{d}_before"].largest for d in range(3) if f"d{d}_before" in bd.fields),
    )
    for kind, bd in BD.items()
}


class Iteration(NamedTuple):
    """Each load of the descriptor adds `current * step` to its address, then counts `current` round."""

    wrap: int = 1
    step: int = 1
    current: int = 0


class Descriptor(Struct, frozen=True):
    """A DMA's buffer descriptor: which words it moves, under which locks, and which descriptor follows."""

    address: int
    length: int
    """Words on the stream, padding included."""
    dims: tuple[tuple[int, int], ...] = ()
    """(size, step), outermost first. Empty for a linear run."""
    pad: tuple[tuple[int, int], ...] = ()
    """(before, after), one for each of `dims`, or empty."""
    iteration: Iteration = Iteration()
    next: int | None = None
    acquire: tuple[int, int] | None = None
    """(lock, operand). A negative operand waits for at least that much and subtracts it."""
    release: tuple[int, int] | None = None
    packet: tuple[int, int] | None = None
    """(id, type) of the header to send first."""
    ends_packet: bool = True
    compressed: bool = False
    """Whether it asks for compression, which takes effect if its channel has that switched on too."""

    def encode(self, kind: TileKind, generation: Generation) -> list[int]:
        values = {"valid": 1, "length": self.length, "no_tlast": int(not self.ends_packet)}
        if kind is SHIM:
            values["address_high"], values["address"] = divmod(self.address, 1 << _HIGH_SHIFT)
            values.update(burst=generation.burst_code, axcache=_AXCACHE)
        else:
            values["address"] = self.address
        for d, (size, step) in enumerate(reversed(self.dims)):
            values[f"d{d}_step"] = step
            if d < LIMITS[kind].dims - 1:
                values[f"d{d}_wrap"] = size
        for d, (before, after) in enumerate(reversed(self.pad)):
            if before or after:
                values[f"d{d}_before"], values[f"d{d}_after"] = before, after
        values["iteration_wrap"], values["iteration_step"], values["iteration_current"] = self.iteration
        if self.next is not None:
            values.update(use_next=1, next=self.next)
        if self.acquire:
            values.update(acquire=1, acquire_id=self.acquire[0], acquire_value=self.acquire[1])
        if self.release:
            values.update(release_id=self.release[0], release_value=self.release[1])
        if self.compressed:
            values["compress"] = 1
        if self.packet:
            values.update(packet=1, packet_id=self.packet[0], packet_type=self.packet[1])
        return BD[kind].pack(values)

    @staticmethod
    def decode(kind: TileKind, words: Sequence[int]) -> "Descriptor | None":
        """None where the valid bit is clear. The top dimension gets the size that covers the length."""
        bd = BD[kind].unpack(words)
        if not bd["valid"]:
            return None
        dims, pad, covered = [], [], 1
        for d in range(LIMITS[kind].dims):
            wrap = bd.get(f"d{d}_wrap", 0)
            before, after = (bd.get(f"d{d}_before", 0), bd.get(f"d{d}_after", 0)) if wrap else (0, 0)
            dims.append((wrap or -(-bd["length"] // covered), bd[f"d{d}_step"]))
            pad.append((before, after))
            covered *= before + wrap + after
            if not wrap:
                break
        return Descriptor(
            address=bd["address"] + (bd.get("address_high", 0) << _HIGH_SHIFT),
            length=bd["length"],
            dims=tuple(reversed(dims)),
            pad=tuple(reversed(pad)) if any(map(any, pad)) else (),
            iteration=Iteration(bd["iteration_wrap"], bd["iteration_step"], bd["iteration_current"]),
            next=bd["next"] if bd["use_next"] else None,
            acquire=(bd["acquire_id"], bd["acquire_value"]) if bd["acquire"] else None,
            release=(bd["release_id"], bd["release_value"]) if bd["release_value"] else None,
            packet=(bd["packet_id"], bd["packet_type"]) if bd["packet"] else None,
            ends_packet=not bd["no_tlast"],
            compressed=bool(bd.get("compress")),
        )
