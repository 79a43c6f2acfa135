"""Stream switches: their ports, the wires between them, and the connections they can make."""

from functools import cache
from typing import NamedTuple

from iron.device.fields import Field, Layout
from iron.device.tiles import CORE, MEM, SHIM, Channel, Coord, Direction, TileKind

ARBITERS = 6
RULES_PER_SLAVE = 4
TOKEN_PACKET_ID = 15
"""The controller id that shims put on task-completion tokens."""

PACKET_HEADER = Layout(
    Field("parity", 0, 31, 31),
    Field("col", 0, 27, 21),
    Field("row", 0, 20, 16),
    Field("type", 0, 14, 12),
    Field("id", 0, 4, 0),
)


class Port(NamedTuple):
    """One input or output of a tile's stream switch, such as North 2 or DMA 0."""

    bundle: str
    number: int

    def __str__(self) -> str:
        return f"{self.bundle} {self.number}"


def _ports(**counts: int) -> tuple[Port, ...]:
    return tuple(Port(bundle, number) for bundle, count in counts.items() for number in range(count))


# A slave is an input and a master an output. Both are listed in the order of their registers.
SLAVES: dict[TileKind, tuple[Port, ...]] = {
    CORE: _ports(Core=1, DMA=2, TileControl=1, FIFO=1, South=6, West=4, North=4, East=4, Trace=2),
    MEM: _ports(DMA=6, TileControl=1, South=6, North=4, Trace=1),
    SHIM: _ports(TileControl=1, FIFO=1, South=8, West=4, North=4, East=4, Trace=1),
}
MASTERS: dict[TileKind, tuple[Port, ...]] = {
    CORE: _ports(Core=1, DMA=2, TileControl=1, FIFO=1, South=4, West=4, North=6, East=4),
    MEM: _ports(DMA=6, TileControl=1, South=4, North=6),
    SHIM: _ports(TileControl=1, FIFO=1, South=6, West=4, North=6, East=4),
}

STEPS = {"North": (0, 1), "South": (0, -1), "East": (1, 0), "West": (-1, 0)}
OPPOSITE = {"North": "South", "South": "North", "East": "West", "West": "East"}

FIFO = Port("FIFO", 0)
"""A master whose words come back to the slave of the same name."""
TOKEN_SLAVE = Port("TileControl", 0)
TOKEN_MASTER = Port("South", 0)
_SHIM_DMA_PORTS = {Direction.MM2S: (3, 7), Direction.S2MM: (2, 3)}
_ALSO_FROM_TRACE = {CORE: (Port("DMA", 0),), MEM: (Port("DMA", 5),), SHIM: (Port("West", 0), Port("East", 0))}
CORE_STREAM = CORE.channels
"""The channel number that stands for a core's own stream ports. It comes after those of the tile's DMA."""


def dma_port(channel: Channel) -> Port:
    """Where a channel meets its switch. A shim's DMA sits behind a mux on the South ports."""
    if channel.tile.kind is SHIM:
        return Port("South", _SHIM_DMA_PORTS[channel.direction][channel.number])
    if channel.tile.kind is CORE and channel.number == CORE_STREAM:
        return Port("Core", 0)
    return Port("DMA", channel.number)


def neighbour(tile: Coord, bundle: str) -> Coord:
    """The tile at the other end of the wires that leave in a direction."""
    dc, dr = STEPS[bundle]
    return Coord(tile.col + dc, tile.row + dr)


@cache
def wires(kind: TileKind, bundle: str) -> int:
    """How many streams can leave a tile in one direction."""
    return sum(port.bundle == bundle for port in MASTERS[kind])


def can_connect(kind: TileKind, slave: Port, master: Port) -> bool:
    """Whether a switch can pass data between two of its DMA, compass, FIFO or trace ports."""
    if slave.bundle == "Trace":
        return master.bundle in ("South", "FIFO") or master in _ALSO_FROM_TRACE[kind]
    if kind is SHIM and slave.bundle == "South":
        return True
    through_memory_tile = kind is MEM and slave.bundle in STEPS and master.bundle in STEPS
    return slave.number == master.number or not (slave.bundle == master.bundle or through_memory_tile)


def packet_header(source: Coord, packet_id: int, packet_type: int) -> int:
    """The word that a DMA sends ahead of a packet, with its parity bit."""
    fields = {"col": source.col, "row": source.row, "type": packet_type, "id": packet_id}
    return PACKET_HEADER.word(**fields, parity=1 - PACKET_HEADER.word(**fields).bit_count() % 2)
