"""The design graph: cores, links and the host, joined by FIFOs. Nothing in it has a place yet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from functools import cached_property
from itertools import count
from math import prod
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from iron.device.tiles import CORE, MEM, SHIM, WORD, Coord, Device, TileKind
from iron.ir.diagnostics import DesignError, Loc, raise_together
from iron.ir.dtypes import DType
from iron.ir.kernel import Kernel
from iron.ir.layout import Tiled
from iron.ir.sequence import RuntimeSequence

HOST = "host"
SEQUENCE_NUMBER = "iron.sequence"
"""The parameter through which cores learn which runtime sequence was launched."""
DEFAULT_DEPTH = 2

Via = Literal["dma", "cascade", "packet"]


class TensorDecl(Struct, frozen=True):
    name: str
    role: Literal["input", "output", "inout", "scratch"]
    shape: tuple[int, ...]
    dtype: DType
    loc: Loc

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class ParameterDecl(Struct, frozen=True):
    name: str
    dtype: DType
    bounds: tuple[int, int] | None
    loc: Loc


class Fifo(Struct, frozen=True):
    name: str
    shape: tuple[int, ...]
    dtype: DType
    loc: Loc
    layout: Tiled | None = None
    """The order of an object in the cores and on the stream. Links always store it row-major."""
    init: tuple[bytes, ...] = ()
    """Row-major objects that each consumer holds before the first launch."""
    via: Via | None = None
    stands_for: str | None = None
    """For one that the compiler added behind a link: the user's FIFO."""

    @property
    def origin(self) -> str:
        return self.stands_for or self.name

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def words(self) -> int:
        return self.nbytes // WORD


class End(Struct, frozen=True):
    """Where a FIFO meets a core, a link or the host."""

    fifo: str
    produces: bool
    kind: TileKind
    owner: str
    port: int
    """A core's port, a link's part, or the host's placeholder."""
    loc: Loc
    channel: int | None = None
    address: int | None = None
    tile: Coord | None = None
    """The shim of a host end."""

    @property
    def ring(self) -> RingId:
        return (self.owner, self.port if self.kind is CORE else 0)

    def describe(self) -> str:
        if self.kind is SHIM:
            return "the host"
        return f"core {self.owner!r}" if self.kind is CORE else f"the {self.owner}"


RingId = tuple[str, int]
"""The buffers of a core's port, or those that all ends of a link share."""


class Depth(Struct, frozen=True):
    count: int = DEFAULT_DEPTH
    pinned: bool = False


class CoreNode(Struct, frozen=True):
    name: str
    kernel: Kernel
    loc: Loc
    tile: Coord | None = None
    stack: int | None = None
    loops: bool | None = None


class Link(Struct, frozen=True):
    """Buffers in a memory tile. With several outputs it splits each object; with several inputs it joins."""

    name: str
    loc: Loc
    repeat: int = 1
    pad: tuple[tuple[int, int], ...] = ()
    pad_word: int = 0
    axes: tuple[int, ...] = ()
    """The order in which the axes of an object are sent on, if it is transposed."""
    tile: Coord | None = None


class Bundle(Struct, frozen=True):
    """FIFOs that share one sending channel."""

    order: tuple[str, ...]
    """The FIFO of each object in turn. The order repeats for ever."""
    packets: bool = False
    """Whether headers steer each object to its own consumers. Otherwise the receiving channels are shared."""


class Graph(Struct, frozen=True, dict=True):
    name: str
    device: Device
    loc: Loc
    tensors: tuple[TensorDecl, ...]
    parameters: Mapping[str, ParameterDecl]
    fifos: Mapping[str, Fifo]
    cores: Mapping[str, CoreNode]
    links: Mapping[str, Link]
    ends: tuple[End, ...]
    depths: Mapping[RingId, Depth]
    sequences: tuple[RuntimeSequence, ...]
    bundles: tuple[Bundle, ...] = ()

    @cached_property
    def _by_fifo(self) -> Mapping[tuple[str, bool], list[End]]:
        index = defaultdict(list)
        for end in self.ends:
            index[end.fifo, end.produces].append(end)
        return index

    @cached_property
    def _by_owner(self) -> Mapping[str, list[End]]:
        index = defaultdict(list)
        for end in sorted(self.ends, key=lambda end: end.port):
            index[end.owner].append(end)
        return index

    @cached_property
    def _parts(self) -> Mapping[str, list[int]]:
        sides = {link: max(self.inputs(link), self.outputs(link), key=len) for link in self.links}
        return {link: [self.fifos[end.fifo].words for end in side] for link, side in sides.items()}

    def with_kernels(self, change: Callable[[CoreNode], Kernel]) -> Graph:
        """Change each distinct kernel once, given the first core that runs it. Errors are raised together."""
        changed: dict[Kernel, Kernel] = {}
        errors = []
        for core in self.cores.values():
            try:
                changed[core.kernel] = changed.get(core.kernel) or change(core)
            except DesignError as error:
                errors.append(error)
        raise_together(errors)
        return replace(self, cores={n: replace(c, kernel=changed[c.kernel]) for n, c in self.cores.items()})

    def producers(self, fifo: str) -> list[End]:
        return self._by_fifo[fifo, True]

    def producer(self, fifo: str) -> End:
        return self._by_fifo[fifo, True][0]

    def consumers(self, fifo: str) -> list[End]:
        return self._by_fifo[fifo, False]

    def ends_on(self, fifo: str) -> list[End]:
        """The producer, and then the consumers."""
        return self.producers(fifo) + self.consumers(fifo)

    def ends_of(self, owner: str) -> list[End]:
        """In the order of their ports."""
        return self._by_owner[owner]

    def inputs(self, owner: str) -> list[End]:
        return [end for end in self._by_owner[owner] if not end.produces]

    def outputs(self, owner: str) -> list[End]:
        return [end for end in self._by_owner[owner] if end.produces]

    def parts(self, link: str) -> list[int]:
        """The words in each part of a link's buffer. Every part has its own pair of locks."""
        return self._parts[link]

    def parts_at(self, end: End) -> list[tuple[int, int]]:
        """(part, words on the stream) for each step in which an on-chip end moves one object."""
        words = self.fifos[end.fifo].words
        if end.kind is not MEM:
            return [(0, words)]
        parts = self.parts(end.owner)
        side = self.outputs(end.owner) if end.produces else self.inputs(end.owner)
        return [(end.port, words)] if len(side) == len(parts) else list(enumerate(parts))

    def ring_bytes(self, end: End) -> int:
        """The size of one buffer at an on-chip end."""
        return sum(self.parts(end.owner)) * WORD if end.kind is MEM else self.fifos[end.fifo].nbytes


def unique(name: str, taken: Container[str]) -> str:
    """A name, numbered if it is in use."""
    return name if name not in taken else next(f"{name}#{n}" for n in count(2) if f"{name}#{n}" not in taken)
