"""The control program: what the command processor runs in one launch."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from iron.device.tiles import Channel
from iron.formats.txn import Op
from iron.ir.diagnostics import Loc
from iron.ir.dtypes import bits_of
from iron.ir.graph import ParameterDecl
from iron.ir.sequence import IndexElement

Flow = Literal["xclbin", "elf"]


class ParameterSlot(Struct, frozen=True):
    """One word that the host works out from a parameter for each launch."""

    name: str
    parameter: ParameterDecl
    use: Literal["core", "addr"]
    low: int = 0
    bits: int = 32
    up: int = 0
    """A core is sent `bits` bits of the value from bit `low` on, shifted up by this much."""
    origin: int = 0
    sign: int = 1
    """An address moves by a multiple of `sign * (value - origin)`, which is never negative."""

    def word(self, value: float) -> int:
        """The word for this value of the parameter."""
        if self.use == "addr":
            return self.sign * (int(value) - self.origin)
        return (bits_of(value, self.parameter.dtype) >> self.low) % (1 << self.bits) << self.up


class ParameterPlan(Struct, frozen=True):
    """How the parameters of a launch reach the cores and the addresses."""

    slots: tuple[ParameterSlot, ...]
    scratchpad: bool
    """Whether the slots are a table that the control code reads, or are patched into it."""
    granules: Mapping[str, int]
    """Parameters that must be a multiple of something, so that addresses stay aligned."""


class Patch(NamedTuple):
    """Add `multiplier` times a slot to the value or the offset of an operation."""

    op: int
    slot: int
    multiplier: int


class ChannelSummary(NamedTuple):
    """What the control code does on one shim channel, for reports."""

    channel: Channel
    fifos: tuple[str, ...]
    words: int
    descriptors: int
    pushes: int
    waits: int
    remarks: tuple[str, ...]
    """What was folded, and what stopped the rest."""


class ControlProgram(Struct, frozen=True):
    """The operations of one launch, with the places that parameters change."""

    ops: tuple[Op, ...]
    comments: Mapping[int, str]
    patches: tuple[Patch, ...]
    channels: tuple[ChannelSummary, ...]
    indices: tuple[tuple[IndexElement, Loc | None], ...] = ()
    """The elements of index tensors that it needs, with a line that uses each. Their slots follow those of the plan."""
    untraced: "ControlProgram | None" = None
    """If it starts and stops a hardware trace, the launch in between."""
