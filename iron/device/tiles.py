"""The devices, their grid of tiles, and what each kind of tile holds."""

from enum import IntEnum
from typing import Literal, NamedTuple

from msgspec import Struct

WORD = 4
"""Bytes in the unit that every DMA moves."""
ROWS = 6
LOCK_MAX = 63
QUEUE_DEPTH = 4
"""Tasks outstanding on one channel. The running one is counted, since no source says it need not be."""
PROGRAM_BYTES = 16 * 1024
STACK_BYTES = 1024
CASCADE_BYTES = 64
SCRATCHPAD_SLOTS = 32
DDR_WINDOW = 0x8000_0000
"""The array sees host memory this far above its host address."""
TRANSLATED_ARGUMENTS = 5
"""The kernel arguments that every driver takes. Beside an xclbin, firmware adds `DDR_WINDOW` for these only."""
NEIGHBOUR_CHANNELS = 4
"""Memory-tile channels below this number reach the adjacent memory tiles."""


class Direction(IntEnum):
    """Which way a DMA channel moves data, numbered as in control code."""

    S2MM = 0
    MM2S = 1


class TileKind(Struct, frozen=True, eq=False):
    """The resources of a shim, a memory tile or a core tile."""

    name: str
    memory: int
    banks: int
    locks: int
    channels: int
    """DMA channels in each direction."""
    bds: int
    bd_pools: int = 1
    """Channel c may only use the BDs of pool c % bd_pools."""

    def bds_of(self, channel: int) -> range:
        size = self.bds // self.bd_pools
        first = channel % self.bd_pools * size
        return range(first, first + size)


SHIM = TileKind("shim", memory=0, banks=0, locks=16, channels=2, bds=16)
MEM = TileKind("memory tile", memory=512 * 1024, banks=8, locks=64, channels=6, bds=48, bd_pools=2)
CORE = TileKind("core tile", memory=64 * 1024, banks=4, locks=16, channels=2, bds=16)
KIND_OF_ROW = (SHIM, MEM, CORE, CORE, CORE, CORE)


class Coord(NamedTuple):
    """A tile's place in the array. Its row says which kind of tile it is."""

    col: int
    row: int

    @property
    def kind(self) -> TileKind:
        return KIND_OF_ROW[self.row]

    def __str__(self) -> str:
        return f"({self.col}, {self.row})"


CORE_NEIGHBOURS = ((0, -1), (-1, 0), (0, 1), (0, 0))
"""The tiles that a core reaches, as steps of (column, row), in the order of its addresses and its lock numbers."""
CORE_DATA_BASE = 0x40000


def core_address(core: Coord, home: Coord, address: int) -> int:
    """An address in the data memory of `home`, as a core that reaches it must give it."""
    return CORE_DATA_BASE + _reach(core, home) * CORE.memory + address


def core_lock(core: Coord, home: Coord, number: int) -> int:
    """The number of one of the locks of `home`, as a core that reaches it must give it."""
    return _reach(core, home) * CORE.locks + number


def _reach(core: Coord, home: Coord) -> int:
    return CORE_NEIGHBOURS.index((home.col - core.col, home.row - core.row))


class Channel(NamedTuple):
    """One DMA channel of a tile."""

    tile: Coord
    direction: Direction
    number: int

    def __str__(self) -> str:
        return f"{self.tile.kind.name} {self.tile} {self.direction.name} {self.number}"


Architecture = Literal["aie2", "aie2p"]


class Generation(Struct, frozen=True):
    """All that differs between npu1 and npu2."""

    name: str
    architecture: Architecture
    """Which instruction set its cores have."""
    code: int
    """The device generation in a TXN header."""
    columns: int
    burst_code: int
    """The longest shim burst."""
    has_pad_value: bool
    has_scratchpad: bool
    bank_line: int
    """Bytes of a core's data memory after which the other memory of a bank takes over."""
    multiply_shapes: tuple[tuple[str, tuple[int, int, int]], ...]
    """M x K x N of one multiply instruction, by operand type. npu2 has no exact one for bfloat16."""


NPU1 = Generation(
    "npu1", "aie2", 3, 4, 2, False, False, 16, (("int8", (4, 8, 8)), ("int16", (4, 2, 8)), ("bfloat16", (4, 8, 4)))
)
NPU2 = Generation("npu2", "aie2p", 4, 8, 3, True, True, 32, (("int8", (8, 8, 8)), ("int16", (8, 2, 8))))


class Device(Struct, frozen=True):
    """The columns of one generation that a design may use."""

    name: str
    generation: Generation
    columns: int

    def has(self, tile: Coord) -> bool:
        return 0 <= tile.col < self.columns and 0 <= tile.row < ROWS

    def tiles(self, kind: TileKind) -> list[Coord]:
        rows = [row for row in range(ROWS) if KIND_OF_ROW[row] is kind]
        return [Coord(col, row) for col in range(self.columns) for row in rows]

    def memories(self, tile: Coord) -> list[Coord]:
        """The tiles whose memory and locks a core, or a memory tile's DMA, can use: its own first."""
        steps = ((0, 0), (0, -1), (0, 1), (-1, 0)) if tile.kind is CORE else ((0, 0), (-1, 0), (1, 0))
        near = [Coord(tile.col + dc, tile.row + dr) for dc, dr in steps]
        return [other for other in near if self.has(other) and other.kind is tile.kind]


DEVICES = {
    device.name: device
    for gen in (NPU1, NPU2)
    for device in (
        Device(gen.name, gen, gen.columns),
        *(Device(f"{gen.name}_{columns}col", gen, columns) for columns in range(1, gen.columns)),
    )
}


def dma_window(dma: Coord, owner: Coord) -> int:
    """Which multiple of its memory size, and of its lock count, a DMA adds to reach `owner`."""
    return 1 + owner.col - dma.col if dma.kind is MEM else 0


def cascades_to(source: Coord, sink: Coord) -> bool:
    """The cascade runs east or south, between adjacent cores."""
    return sink in ((source.col + 1, source.row), (source.col, source.row - 1))
