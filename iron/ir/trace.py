"""The hardware trace of a design: what each tile records, and the way from there to the host's buffer."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from iron.device.switch import Port
from iron.device.tiles import SHIM, Channel, Coord
from iron.device.trace import Stall

TRACE = "iron.trace"
"""The tensor that the packets go to. It is the last one."""
TRACE_DESCRIPTOR = SHIM.bds - 1
"""The one that a shim keeps for the packets."""
TRACE_BYTES = 4 << 20
"""The size of the tensor, unless the user gives one."""
MOST_TRACE_BYTES = 1 << 30
_MOST_NAMED = 4

Probe = Stall | Channel
"""What one slot records: that the core is stalled, or that a word passes through a channel."""


class TraceUnit(NamedTuple):
    """The trace unit of one tile, and the events that it records."""

    tile: Coord
    packet: int
    """Its id. A header's column counts from the device's edge and not the design's, so id and row tell units apart."""
    probes: tuple[Probe, ...]
    """By slot."""


class PacketMerge(NamedTuple):
    """Every packet that comes to one of a switch's slaves leaves by one master, with its header."""

    tile: Coord
    slaves: tuple[Port, ...]
    master: Port
    arbiter: int


class Collector(NamedTuple):
    """A shim channel that writes packets to its part of the tensor."""

    channel: Channel
    offset: int
    nbytes: int


class TracePlan(Struct, frozen=True):
    """What is traced, and how its packets reach the host."""

    units: tuple[TraceUnit, ...]
    merges: tuple[PacketMerge, ...]
    collectors: tuple[Collector, ...]
    left_out: tuple[Coord, ...]
    """The tiles in use from which no free wire leads to a collector."""


def tiles_named(tiles: Sequence[Coord]) -> str:
    """Some tiles, for a sentence."""
    if len(tiles) > _MOST_NAMED:
        return f"{len(tiles)} tiles between {min(tiles)} and {max(tiles)}"
    return f"tile{'s' if len(tiles) > 1 else ''} {', '.join(map(str, tiles))}"
