"""The design graph: cores, links and the host, joined by FIFOs. Nothing in it has a place yet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property
from itertools import count
from math import prod
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from iron.device.tiles import CORE, MEM, SHIM, Coord, Device, TileKind
from iron.ir.access import Access
from iron.ir.affine import Affine
from iron.ir.arguments import KernelArguments
from iron.ir.arguments import TensorDecl as TensorDecl
from iron.ir.diagnostics import DesignError, Loc, raise_together
from iron.ir.dtypes import DType
from iron.ir.kernel import External, Kernel, externals
from iron.ir.layout import Tiled
from iron.ir.sequence import RuntimeSequence
from iron.ir.units import Bytes, Elements, Words, bytes_in, bytes_of, per_word, words_of
from iron.ir.whole_numbers import rounded_up

HOST = "host"
SEQUENCE_NUMBER = "iron.sequence"
"""The parameter through which cores learn which runtime sequence was launched."""
DEFAULT_DEPTH = 2

Via = Literal["dma", "cascade", "packet"]


class ParameterDecl(Struct, frozen=True):
    """A scalar that each launch gives."""

    name: str
    dtype: DType
    bounds: tuple[int, int] | None
    loc: Loc
    formula: Affine | None = None
    """For one that the compiler added: how the host works it out from the user's."""


class Fifo(Struct, frozen=True):
    """A queue of equal objects. Its producer and consumers are among the graph's ends."""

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
    def size(self) -> Elements:
        return Elements(prod(self.shape))

    @property
    def nbytes(self) -> Bytes:
        return bytes_of(self.size, self.dtype)

    @property
    def padded_size(self) -> Elements:
        """Between cores an object may end inside a word. Its buffers and its DMAs then take that word whole."""
        return Elements(rounded_up(self.size, per_word(self.dtype)))

    @property
    def words(self) -> Words:
        return words_of(bytes_of(self.padded_size, self.dtype))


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
    access: Access | None = None
    """For the end of a link: how it walks each buffer."""

    @property
    def ring(self) -> RingId:
        return (self.owner, self.port if self.kind is CORE else 0)

    def describe(self) -> str:
        """Its owner, as a message names it."""
        if self.kind is SHIM:
            return "the host"
        return f"core {self.owner!r}" if self.kind is CORE else f"the {self.owner}"


RingId = tuple[str, int]
"""The buffers of a core's port, or those that all ends of a link share."""


class Depth(Struct, frozen=True):
    """The number of buffers in a ring. The compiler may change one that is not pinned."""

    count: int = DEFAULT_DEPTH
    pinned: bool = False


class CoreNode(Struct, frozen=True):
    """A core, with whatever the user has pinned."""

    name: str
    kernel: Kernel
    loc: Loc
    tile: Coord | None = None
    stack: int | None = None
    loops: bool | None = None
    relays_for: str | None = None
    """For one that the compiler added: the core to which it lends its DMA channels."""


class Link(Struct, frozen=True):
    """A ring of buffers in a memory tile. Each of its ends walks a buffer in an access pattern of its own.

    With several outputs it is a split, and with several inputs a join. Each of those ends has a part of the buffer
    to itself, and every part has its own pair of locks. Otherwise the whole buffer is one part.
    """

    name: str
    loc: Loc
    shape: tuple[int, ...]
    """Of a buffer, which is stored row-major."""
    dtype: DType
    axis: int = 0
    """Along which the parts lie."""
    pad_word: int = 0
    tile: Coord | None = None
    contents: tuple[bytes, ...] = ()
    """For a link without inputs: what its buffers hold for good. It sends them in turn, without end."""
    segment_words: int | None = None
    """For a buffer that is larger than a memory tile: the size of its pieces, once that has been chosen."""

    @property
    def size(self) -> Elements:
        return Elements(prod(self.shape))

    @property
    def nbytes(self) -> Bytes:
        return bytes_of(self.size, self.dtype)

    @property
    def words(self) -> Words:
        return words_of(self.nbytes)

    def end(self, fifo: str, produces: bool, access: Access, port: int = 0, loc: Loc | None = None) -> End:
        """A new end of this link."""
        return End(fifo, produces, MEM, self.name, port, loc or self.loc, access=access)


class PartSpan(NamedTuple):
    """The words of an object during which an end holds one part of its buffer."""

    part: int
    start: Words
    stop: Words


class FifoBundle(Struct, frozen=True):
    """FIFOs that share one sending channel."""

    order: tuple[str, ...]
    """The FIFO of each object in turn. The order repeats for ever."""
    packets: bool = False
    """Whether headers steer each object to its own consumers. Otherwise the receiving channels are shared."""
    paced_by_host: bool = False
    """Packets from the host need no period, so `order` names each FIFO once, and each launch has its own turns."""


class Graph(Struct, frozen=True, dict=True):
    """A whole design. Passes make a changed copy."""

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
    bundles: tuple[FifoBundle, ...] = ()

    @property
    def given_parameters(self) -> dict[str, ParameterDecl]:
        """Those that the caller of a launch gives."""
        return {name: decl for name, decl in self.parameters.items() if name != SEQUENCE_NUMBER and not decl.formula}

    @cached_property
    def arguments(self) -> KernelArguments:
        return KernelArguments(self.tensors)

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
    def placeholders(self) -> Mapping[int, End]:
        """The host's ends, by their numbers."""
        return {end.port: end for end in self.ends_of(HOST)}

    @property
    def rings(self) -> dict[RingId, End]:
        """Each ring of buffers on the chip, with one of its ends."""
        return {end.ring: end for end in self.ends if end.kind is not SHIM}

    @property
    def externals(self) -> list[External]:
        """The C++ functions that its cores call."""
        return list(dict.fromkeys(function for core in self.cores.values() for function in externals(core.kernel)))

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
        """The end that produces a FIFO, or none before the graph has been checked."""
        return self._by_fifo[fifo, True]

    def producer(self, fifo: str) -> End:
        """The one end that produces a FIFO."""
        return self._by_fifo[fifo, True][0]

    def consumers(self, fifo: str) -> list[End]:
        """The ends that consume a FIFO. Several make it a broadcast."""
        return self._by_fifo[fifo, False]

    def ends_on(self, fifo: str) -> list[End]:
        """The producer, and then the consumers."""
        return self.producers(fifo) + self.consumers(fifo)

    def ends_of(self, owner: str) -> list[End]:
        """In the order of their ports."""
        return self._by_owner[owner]

    def inputs(self, owner: str) -> list[End]:
        """The ends at which a core, a link or the host consumes."""
        return [end for end in self._by_owner[owner] if not end.produces]

    def outputs(self, owner: str) -> list[End]:
        """The ends at which a core, a link or the host produces."""
        return [end for end in self._by_owner[owner] if end.produces]

    # Links.

    def access(self, end: End) -> Access:
        """How the end of a link walks each buffer, in elements."""
        assert end.access
        return end.access

    def linked_fifos(self, fifos: Iterable[str]) -> set[str]:
        """Some FIFOs, and all that links join them to."""
        found, pending = set(), list(fifos)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                for link in (end.owner for end in self.ends_on(name) if end.kind is MEM):
                    pending += [end.fifo for end in self.ends_of(link)]
        return found

    def part_ends(self, link: str) -> list[End]:
        """The ends that each have a part of a link's buffer."""
        return max(self.outputs(link), self.inputs(link), key=len)

    def part_count(self, link: str) -> int:
        """How many parts a link's buffer has, each with its own locks."""
        return len(self.part_ends(link))

    def objects_per_buffer(self, end: End) -> int:
        """How many of its FIFO's objects an end moves for each buffer."""
        return end.access.length // self.fifos[end.fifo].padded_size if end.access else 1

    def initial_buffers(self, link: str, part: int) -> int:
        """In how many of a link's buffers a part is full before the first launch."""
        inputs = self.inputs(link)
        return len(self.fifos[inputs[part if len(inputs) > 1 else 0].fifo].init)

    def least_link_depth(self, link: str) -> int:
        """The fewest buffers that hold a link's initial objects."""
        return max([1, *(len(self.fifos[end.fifo].init) for end in self.inputs(link))])

    def spans(self, end: End) -> list[PartSpan]:
        """When an on-chip end holds which part, while one object passes.

        The whole side of a split or a join holds each part from its first word to its last. Along any axis but the
        first, those spans overlap.
        """
        fifo, parts = self.fifos[end.fifo], self.part_ends(end.owner) if end.kind is MEM else [end]
        if len(parts) == 1:
            return [PartSpan(0, Words(0), fifo.words)]
        if end.produces == parts[0].produces:
            return [PartSpan(end.port, Words(0), fifo.words)]

        def word(element: int) -> Words:
            return words_of(bytes_of(Elements(element), fifo.dtype))

        return [PartSpan(part.port, word(self.access(part).offset), word(self.access(part).stop)) for part in parts]

    def ring_bytes(self, end: End) -> Bytes:
        """The size of one buffer at an on-chip end."""
        return self.links[end.owner].nbytes if end.kind is MEM else bytes_in(self.fifos[end.fifo].words)


def unique(name: str, taken: Container[str]) -> str:
    """A name, numbered if it is in use."""
    return name if name not in taken else next(f"{name}#{n}" for n in count(2) if f"{name}#{n}" not in taken)
