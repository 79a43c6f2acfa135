"""The physical design: every buffer, lock, descriptor and wire has its place."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from iron.device.descriptor import Iteration
from iron.device.switch import Port
from iron.device.tiles import Channel, Coord
from iron.ir.diagnostics import Loc
from iron.ir.dtypes import DType
from iron.ir.graph import Graph
from iron.ir.kernel import Kernel
from iron.ir.pattern import Dims
from iron.ir.trace import PacketMerge, TracePlan
from iron.ir.units import Words


class Storage(Struct, frozen=True, eq=False):
    """A buffer at its address in a tile."""

    name: str
    tile: Coord
    address: int
    nbytes: int
    dtype: DType
    init: bytes | None = None
    """In storage order."""
    link: str | None = None
    """The link that it belongs to, if it is in a memory tile."""


class Lock(Struct, frozen=True, eq=False):
    """One of a tile's locks, with the value that the configuration gives it."""

    name: str
    tile: Coord
    number: int
    initial: int

    @property
    def key(self) -> tuple[Coord, int]:
        """What the hardware knows it by."""
        return self.tile, self.number


class DmaStep(NamedTuple):
    """One descriptor of an endless DMA program. Dimensions and iteration count words too."""

    id: int
    next: int
    storage: Storage
    offset: Words
    length: Words
    dims: Dims
    pad: tuple[tuple[int, int], ...]
    iteration: Iteration
    acquire: Lock
    release: Lock
    units: int
    packet: int | None


class DmaProgram(Struct, frozen=True):
    """The descriptors that a channel on the chip runs through for ever."""

    channel: Channel
    steps: tuple[DmaStep, ...]
    pad_word: int = 0


class Hop(Struct, frozen=True):
    """A stream's way through one switch."""

    tile: Coord
    slave: Port
    masters: tuple[Port, ...]
    arbiter: int | None = None
    """None for a circuit."""
    packets: tuple[tuple[int, ...], ...] = ()
    """For each master, the packet ids that leave by it."""
    drops: tuple[Port, ...] = ()
    """The masters that take the header off."""

    @property
    def rules(self) -> list[int]:
        """The packet ids that pass. The position of each is its master select."""
        return sorted({packet for packets in self.packets for packet in packets})


class Route(Struct, frozen=True):
    """The way of one connection through the switches."""

    fifos: tuple[str, ...]
    source: Channel
    sinks: tuple[Channel, ...]
    hops: tuple[Hop, ...]

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The source, and then the sinks."""
        return (self.source, *self.sinks)


class PortRing(NamedTuple):
    """What a core's program knows of the buffers behind one of its ports."""

    slots: int
    first: int
    """The slot of the first object."""
    cascade: bool


class CoreSignature(NamedTuple):
    """All that a core's program depends on. Cores with equal signatures run the same code at other addresses."""

    kernel: Kernel
    rings: tuple[PortRing, ...]
    """By port."""
    gated: bool
    """Whether the core waits for the control code to start each launch."""
    loops: bool
    """Whether it runs again after a launch."""


class Binding(Struct, frozen=True):
    """A core's port: its buffers in the order of use, and its locks. A cascade has no locks."""

    fifo: str
    slots: tuple[Storage, ...]
    acquire: Lock | None
    release: Lock | None
    first: int = 0
    """The slot of the first object."""


class CoreImage(Struct, frozen=True, eq=False):
    """A core on its tile, with the buffers and locks that its program uses."""

    name: str
    loc: Loc
    tile: Coord
    kernel: Kernel
    ports: tuple[Binding, ...]
    storage: Mapping[int, Storage]
    """By the number of the kernel's buffer."""
    gate: Lock | None
    """Set by the control code in each launch, and taken by the core before its body."""
    done: Lock | None
    """Released by the core after its body, if its kernel signals that."""
    stack: int
    loops: bool
    cascade: tuple[Coord | None, Coord | None]
    """Where its cascade input comes from, and where its output goes."""


class PhysicalDesign(Struct, frozen=True):
    """A design that fits the device: all that its configuration is made from."""

    graph: Graph
    storage: tuple[Storage, ...]
    locks: tuple[Lock, ...]
    programs: tuple[DmaProgram, ...]
    routes: tuple[Route, ...]
    token_hops: tuple[Hop, ...]
    cores: Mapping[str, CoreImage]
    links: Mapping[str, Coord]
    shims: Mapping[int, Channel]
    """The channel behind each placeholder."""
    packets: Mapping[str, int]
    """The id of each packet-switched FIFO."""
    trace: TracePlan | None = None

    @property
    def host_channels(self) -> list[Channel]:
        """Every shim channel in use."""
        collectors = self.trace.collectors if self.trace else ()
        return sorted({*self.shims.values(), *(collector.channel for collector in collectors)})

    @property
    def merges(self) -> tuple[PacketMerge, ...]:
        return self.trace.merges if self.trace else ()

    @property
    def tiles(self) -> list[Coord]:
        """Every tile in use."""
        holding = {storage.tile for storage in self.storage} | {lock.tile for lock in self.locks}
        switching = {hop.tile for hop in self.hops} | {merge.tile for merge in self.merges}
        return sorted(holding | switching | {core.tile for core in self.cores.values()})

    @property
    def hops(self) -> list[Hop]:
        return [*(hop for route in self.routes for hop in route.hops), *self.token_hops]
