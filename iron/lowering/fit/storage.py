"""Giving every buffer of a placed design its tile, its address and its initial contents."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from iron.device.tiles import CORE, MEM, WORD, Coord
from iron.ir import pattern
from iron.ir.diagnostics import FitError
from iron.ir.dtypes import INT32, DType
from iron.ir.graph import End, RingId
from iron.ir.kernel import own_buffers
from iron.ir.layout import Tiled
from iron.ir.physical import Storage
from iron.ir.units import Bytes, Words, bytes_in
from iron.ir.whole_numbers import rounded_up
from iron.lowering.fit.banks import RequestBytes, Rivalry
from iron.lowering.fit.budget import aligned, core_memory_error, over_budget
from iron.lowering.fit.loads import segments
from iron.lowering.fit.memory import Request, choose_addresses, choose_tiles
from iron.lowering.fit.netlist import Placed
from iron.lowering.fit.rings import slot_bytes


class BufferSlot(NamedTuple):
    """One buffer of a ring, or one segment of it."""

    ring: RingId
    number: int
    segment: int = 0


class Private(NamedTuple):
    """A buffer of a core's kernel that is not a FIFO's."""

    core: str
    buffer: int


Memory = Mapping[BufferSlot | Private, Storage]


class BufferMeeting(NamedTuple):
    """Two buffers that a core accesses together in so many cycles. A tile stands for its stack."""

    first: BufferSlot | Private | Coord
    second: BufferSlot | Private | Coord
    cycles: float


class _Buffer(NamedTuple):
    key: BufferSlot | Private
    name: str
    nbytes: int
    dtype: DType
    init: bytes | None


class MemoryPlan(Struct, frozen=True):
    """Every buffer has its tile, but no address yet."""

    buffers: Mapping[Request, list[_Buffer]]
    tiles: Mapping[Request, Coord]
    stacks: Mapping[Coord, int]

    @property
    def spilled(self) -> set[str]:
        """The links that have a buffer in another memory tile than their own."""
        moved = [request for request, tile in self.tiles.items() if tile.kind is MEM and tile != request.tiles[0]]
        return {key.ring[0] for request in moved if isinstance(key := self.buffers[request][0].key, BufferSlot)}

    def with_addresses(self, meetings: Iterable[BufferMeeting] = ()) -> Memory:
        tenants = defaultdict(list)
        for request, tile in self.tiles.items():
            tenants[tile].append(request)
        rivalries = self._rivalries(tenants, meetings)
        memory = {}
        chosen: dict[Hashable, list[int]] = {}
        for tile, requests in tenants.items():
            stack = self.stacks.get(tile, 0)
            # Most cores of an array have the same problem to solve.
            problem = (tile.kind.memory, stack, *rivalries[tile], *((r.nbytes, r.address) for r in requests))
            if problem not in chosen:
                chosen[problem] = choose_addresses(tile, requests, stack, rivalries[tile])
            for request, start in zip(requests, chosen[problem], strict=True):
                spacing = request.nbytes // len(self.buffers[request])
                for i, (key, name, nbytes, dtype, init) in enumerate(self.buffers[request]):
                    link = key.ring[0] if isinstance(key, BufferSlot) and tile.kind is MEM else None
                    memory[key] = Storage(name, tile, start + i * spacing, nbytes, dtype, init, link)
        return memory

    def _rivalries(
        self, tenants: Mapping[Coord, list[Request]], meetings: Iterable[BufferMeeting]
    ) -> dict[Coord, list[Rivalry]]:
        """The meetings within each tile, in terms of its requests."""
        spans: dict[BufferSlot | Private | Coord, tuple[Coord, RequestBytes]] = {}
        for tile, requests in tenants.items():
            for number, request in enumerate(requests):
                spacing = request.nbytes // len(self.buffers[request])
                for i, buffer in enumerate(self.buffers[request]):
                    spans[buffer.key] = tile, RequestBytes(number, i * spacing, buffer.nbytes)
        for tile, nbytes in self.stacks.items():
            spans[tile] = tile, RequestBytes(None, 0, nbytes)
        rivalries = defaultdict(list)
        for first, second, cycles in meetings:
            (tile, ours), (other_tile, theirs) = spans[first], spans[second]
            if tile == other_tile:
                rivalries[tile].append(Rivalry(ours, theirs, cycles))
        return rivalries


def plan_memory(placed: Placed, core_stacks: Mapping[str, int], contiguous: Set[RingId]) -> MemoryPlan:
    """Choose a tile for every buffer. Those of a `contiguous` ring lie one after another."""
    stacks = {placed.tile_of(core): aligned(nbytes) for core, nbytes in core_stacks.items()}
    buffers = dict(_ring_requests(placed, contiguous)) | dict(_private_requests(placed))
    tiles = choose_tiles(list(buffers), stacks, lambda tile: _memory_error(placed, tile, stacks))
    return MemoryPlan(buffers, tiles, stacks)


def in_storage_order(data: bytes, dtype: DType, shape: tuple[int, ...], layout: Tiled | None) -> bytes:
    """Row-major data, as a buffer with a layout holds it."""
    if layout is None:
        return data
    return np.frombuffer(data, dtype)[pattern.addresses(layout.storage_order(shape))].tobytes()


def _ring_requests(placed: Placed, contiguous: Set[RingId]) -> Iterator[tuple[Request, list[_Buffer]]]:
    graph = placed.graph
    for ring, end in graph.rings.items():
        fifo, tiles = graph.fifos[end.fifo], _tiles_for(placed, end)
        pins = [each.address for each in graph.ends_of(end.owner) if each.ring == ring and each.address is not None]
        buffers = _link_buffers(placed, end) if end.kind is MEM else _port_buffers(placed, end)
        if ring in contiguous or pins:
            nbytes = graph.depths[ring].count * slot_bytes(graph, end)
            yield Request(f"FIFO {fifo.name!r}", fifo.loc, nbytes, tiles, pins[0] if pins else None), buffers
            continue
        for buffer in buffers:
            nbytes = Bytes(buffer.nbytes) if end.kind is MEM else slot_bytes(graph, end)
            channels = len(graph.ends_of(end.owner)) if end.kind is MEM else 0
            yield Request(f"FIFO {fifo.name!r}", fifo.loc, nbytes, tiles, channels=channels), [buffer]


def _tiles_for(placed: Placed, end: End) -> list[Coord]:
    """Where the buffers of an end may lie. A core's DMA reaches only its own tile."""
    if end.fifo in placed.in_shared_memory:
        return placed.common_memories(end.fifo, near=end.owner)
    home = placed.tile_of(end.owner)
    if end.kind is MEM or placed.graph.fifos[end.fifo].via == "cascade":
        return placed.graph.device.memories(home)
    return [home]


def _port_buffers(placed: Placed, end: End) -> list[_Buffer]:
    fifo, nbytes, buffers = placed.graph.fifos[end.fifo], placed.graph.ring_bytes(end), []
    for slot in range(placed.graph.depths[end.ring].count):
        init = None
        if slot < len(fifo.init) and not end.produces:
            init = in_storage_order(fifo.init[slot], fifo.dtype, fifo.shape, fifo.layout).ljust(nbytes, b"\0")
        buffers.append(_Buffer(BufferSlot(end.ring, slot), f"{end.owner}.{fifo.name}.{slot}", nbytes, fifo.dtype, init))
    return buffers


def _link_buffers(placed: Placed, end: End) -> list[_Buffer]:
    pieces, buffers = segments(placed.graph, end.owner), []
    for slot in range(placed.graph.depths[end.ring].count):
        contents = _link_contents(placed, end.owner, slot)
        for number, words in enumerate(pieces):
            name = f"{end.owner}.{slot}" if len(pieces) == 1 else f"{end.owner}.{slot}-{number}"
            start, stop = bytes_in(Words(words.start)), bytes_in(Words(words.stop))
            init = contents[start:stop] if contents else None
            buffers.append(_Buffer(BufferSlot(end.ring, slot, number), name, stop - start, INT32, init))
    return buffers


def _link_contents(placed: Placed, name: str, slot: int) -> bytes | None:
    """What one buffer of a link holds before the first launch."""
    graph, link = placed.graph, placed.graph.links[name]
    if link.contents:
        return link.contents[slot]
    filled = [end for end in graph.inputs(name) if slot < len(graph.fifos[end.fifo].init)]
    if not filled:
        return None
    contents = np.zeros(link.size, link.dtype)
    for end in filled:
        access = graph.access(end)
        elements = np.frombuffer(graph.fifos[end.fifo].init[slot], link.dtype)
        contents[pattern.addresses(access.dims, access.offset)[: elements.size]] = elements
    return contents.tobytes()


def _private_requests(placed: Placed) -> Iterator[tuple[Request, list[_Buffer]]]:
    for name, core in placed.graph.cores.items():
        tiles = placed.graph.device.memories(placed.tile_of(name))
        for number in own_buffers(core.kernel):
            buffer = core.kernel.buffers[number]
            label = buffer.parameter or f"{buffer.role.name.lower()}{number}"
            whole_words, init = rounded_up(buffer.nbytes, WORD), None
            if buffer.init:
                stored = in_storage_order(buffer.init, buffer.dtype, buffer.shape, buffer.layout)
                init = stored.ljust(whole_words, b"\0")
            request = Request(f"the {buffer.role.value}", buffer.loc, aligned(buffer.nbytes), tiles, buffer.address)
            yield request, [_Buffer(Private(name, number), f"{name}.{label}", whole_words, buffer.dtype, init)]


def _memory_error(placed: Placed, tile: Coord, stacks: Mapping[Coord, int]) -> FitError:
    nodes = [node for node, place in placed.places.items() if place == tile]
    if tile.kind is CORE:
        return core_memory_error(placed.graph, placed.graph.cores[nodes[0].owners[0]], stacks[tile])
    claims = [claim for node in nodes for claim in placed.netlist.link_claims(node)]
    hint = "its neighbours have no room either; use smaller objects or depths, or a wider device"
    return over_budget(f"memory tile {tile}", "bytes of memory", claims, MEM.memory, claims[0].loc, hint)
