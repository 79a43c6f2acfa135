"""From a placement to a physical design: buffers, locks, channels, descriptors and routes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from iron.device.descriptor import Iteration
from iron.device.tiles import CORE, MEM, SHIM, WORD, Coord
from iron.ir import pattern
from iron.ir.connection import Connection, Terminal
from iron.ir.diagnostics import FitError
from iron.ir.dtypes import INT32, DType
from iron.ir.graph import End, RingId
from iron.ir.layout import Tiled
from iron.ir.physical import Binding, CoreImage, DmaProgram, Lock, PhysicalDesign, Step, Storage
from iron.lowering.effort import Effort
from iron.lowering.fit.budget import Claim, aligned, core_memory_error, over_budget, private_buffers
from iron.lowering.fit.channels import Assignment, assign_channels
from iron.lowering.fit.floorplan import Placement
from iron.lowering.fit.memory import Request, choose_addresses, choose_tiles
from iron.lowering.fit.netlist import Netlist
from iron.lowering.fit.rings import accesses, slot_bytes
from iron.lowering.fit.route import route, token_hop
from iron.lowering.stages import CorePrograms

_Key = RingId | tuple[str, str, int]


class _Buffer(NamedTuple):
    name: str
    nbytes: int
    dtype: DType
    init: bytes | None


class _Locks(NamedTuple):
    full: Lock
    free: Lock


def allocate(netlist: Netlist, places: Placement, cores: CorePrograms, effort: Effort) -> PhysicalDesign:
    """Where memory allows, each core gets a stack that Peano's code would fit as well as ours."""
    effort.spend(len(netlist.graph.ends))
    allocator = _Allocator(netlist, places, cores)
    try:
        assignments = allocator.channels_and_memory({name: core.peano_stack for name, core in cores.items()})
    except FitError:
        assignments = allocator.channels_and_memory({name: core.stack for name, core in cores.items()})
    return allocator.design(assignments, effort)


def in_storage_order(data: bytes, dtype: DType, shape: tuple[int, ...], layout: Tiled | None) -> bytes:
    return np.frombuffer(data, dtype)[pattern.addresses(layout.storage_order(shape))].tobytes() if layout else data


class _Allocator:
    def __init__(self, netlist: Netlist, places: Placement, cores: CorePrograms) -> None:
        self.netlist, self.graph, self.cores = netlist, netlist.graph, cores
        self.tile_of = {owner: places[node] for owner, node in netlist.by_owner.items()}
        nets = [(net.connection, netlist.shares_memory(net, places)) for net in netlist.nets if net.connection]
        self.streams = [connection for connection, shared in nets if not shared]
        self.shared = [connection for connection, shared in nets if shared]
        self.terminal_tiles = {terminal: places[node] for terminal, node in netlist.by_terminal.items()}
        self.rings = {end.ring: end for end in self.graph.ends if end.kind is not SHIM}
        self.stacks: dict[Coord, int] = {}
        self.locks: dict[Coord, list[Lock]] = defaultdict(list)
        self.storage: dict[_Key, list[Storage]] = defaultdict(list)
        """The slots of each ring, and under (core, "buffer", number) each private buffer."""

    def design(self, assignments: Mapping[Terminal, Assignment], effort: Effort) -> PhysicalDesign:
        graph = self.graph
        channels = {terminal: assignment.channel for terminal, assignment in assignments.items()}
        routes = route(graph.device, self.streams, channels, effort)
        packets = {name: c.fifos.index(name) for c in self.streams if c.bundle.packets for name in c.fifos}
        locks = self._ring_locks()
        programs = [
            self._program(terminal, a, locks, packets)
            for terminal, a in assignments.items()
            if terminal.kind is not SHIM
        ]
        cores = {name: self._core(name, locks) for name in graph.cores}
        shims = {end.port: channel for t, channel in channels.items() if t.kind is SHIM for end in t.ends}
        return PhysicalDesign(
            graph,
            tuple(sorted((s for slots in self.storage.values() for s in slots), key=lambda s: (s.tile, s.address))),
            tuple(lock for tile in sorted(self.locks) for lock in self.locks[tile]),
            tuple(sorted(programs, key=lambda program: program.channel)),
            routes,
            tuple(token_hop(tile) for tile in sorted({channel.tile for channel in shims.values()})),
            cores,
            {name: self.tile_of[name] for name in graph.links},
            shims,
            packets,
        )

    # Memory.

    def channels_and_memory(self, stacks: Mapping[str, int]) -> dict[Terminal, Assignment]:
        """Channels decide which rings must be contiguous, and spills restrict the channels: go round."""
        self.stacks = {self.tile_of[name]: aligned(nbytes) for name, nbytes in stacks.items()}
        spilled: set[str] = set()
        while True:
            assignments = assign_channels(self.streams, self.terminal_tiles, self.netlist.programs, spilled)
            contiguous = {t.ends[v.end].ring for t, a in assignments.items() for v in a.visits if v.wrap > 1}
            requests = self._requests(contiguous)
            tiles = choose_tiles(list(requests), self.stacks, self._memory_error)
            moved = {
                key[0]
                for request, (key, _) in requests.items()
                if tiles[request].kind is MEM and tiles[request] != request.tiles[0]
            }
            if moved <= spilled:
                break
            spilled |= moved
        by_tile = defaultdict(list)
        for request, tile in tiles.items():
            by_tile[tile].append(request)
        addresses: dict[Request, int] = {}
        for tile, tenants in by_tile.items():
            addresses.update(zip(tenants, choose_addresses(tile, tenants, self.stacks.get(tile, 0)), strict=True))
        for request, (key, buffers) in requests.items():
            for i, buffer in enumerate(buffers):
                address = addresses[request] + i * request.nbytes // len(buffers)
                self.storage[key].append(Storage(buffer.name, tiles[request], address, *buffer[1:]))
        return assignments

    def _requests(self, contiguous: set[RingId]) -> dict[Request, tuple[_Key, list[_Buffer]]]:
        graph, requests = self.graph, dict[Request, tuple[_Key, list[_Buffer]]]()
        partners = {a.ring: b for c in self.shared for a, b in (_ends(c), _ends(c)[::-1])}
        for ring, end in self.rings.items():
            home, fifo = self.tile_of[end.owner], graph.fifos[end.fifo]
            tiles = graph.device.memories(home) if end.kind is MEM or fifo.via == "cascade" else [home]
            if partner := partners.get(ring):
                common = graph.device.memories(self.tile_of[partner.owner])
                tiles = [tile for tile in graph.device.memories(home) if tile in common]
            address = next(
                (e.address for e in graph.ends_of(end.owner) if e.ring == ring and e.address is not None), None
            )
            slots = self._slots(end)
            for group in [slots] if ring in contiguous or address is not None else [[slot] for slot in slots]:
                request = Request(f"FIFO {fifo.name!r}", fifo.loc, len(group) * slot_bytes(graph, end), tiles, address)
                requests[request] = ring, group
        for name, core in graph.cores.items():
            for number in private_buffers(core.kernel):
                buffer, tiles = core.kernel.buffers[number], graph.device.memories(self.tile_of[name])
                label = f"{name}.{buffer.parameter or f'{buffer.role.name.lower()}{number}'}"
                init = buffer.init and in_storage_order(buffer.init, buffer.dtype, buffer.shape, buffer.layout)
                request = Request(f"the {buffer.role.value}", buffer.loc, aligned(buffer.nbytes), tiles, buffer.address)
                whole_words = aligned(buffer.nbytes, WORD)
                stored = _Buffer(label, whole_words, buffer.dtype, init and init.ljust(whole_words, b"\0"))
                requests[request] = (name, "buffer", number), [stored]
        return requests

    def _slots(self, end: End) -> list[_Buffer]:
        graph, fifo = self.graph, self.graph.fifos[end.fifo]
        sources = [
            graph.fifos[e.fifo] for e in (graph.inputs(end.owner) if end.kind is MEM else [end]) if not e.produces
        ]
        slots = []
        for slot in range(graph.depths[end.ring].count):
            init = None
            if any(slot < len(source.init) for source in sources):
                init = b"".join(s.init[slot] if slot < len(s.init) else bytes(s.nbytes) for s in sources)
            if end.kind is MEM:
                slots.append(_Buffer(f"{end.owner}.{slot}", graph.ring_bytes(end), INT32, init))
            else:
                init = init and in_storage_order(init, fifo.dtype, fifo.shape, fifo.layout)
                slots.append(_Buffer(f"{end.owner}.{fifo.name}.{slot}", fifo.nbytes, fifo.dtype, init))
        return slots

    def _memory_error(self, tile: Coord) -> FitError:
        owners = [owner for owner, place in self.tile_of.items() if place == tile]
        if tile.kind is CORE:
            return core_memory_error(self.graph, self.graph.cores[owners[0]], self.stacks[tile])
        nodes = dict.fromkeys(self.netlist.by_owner[owner] for owner in owners)
        claims = [claim for node in nodes for claim in self.netlist.link_claims(node)]
        hint = "its neighbours have no room either; use smaller objects or depths, or a wider device"
        return over_budget(f"memory tile {tile}", "bytes of memory", claims, MEM.memory, claims[0].loc, hint)

    # Locks.

    def _new_locks(self, owner: str, tiles: Sequence[Coord], values: Mapping[str, int]) -> list[Lock]:
        """Locks on the first of some tiles that has enough left."""
        tile = next((t for t in tiles if len(self.locks[t]) + len(values) <= t.kind.locks), tiles[0])
        locks = self.locks[tile]
        locks += [Lock(name, tile, len(locks) + i, value) for i, (name, value) in enumerate(values.items())]
        if len(locks) > tile.kind.locks:
            claims = [Claim(repr(lock.name), 1) for lock in locks]
            at = (self.graph.cores.get(owner) or self.graph.links[owner]).loc
            raise over_budget(
                f"tile {tile} of {owner!r}", "locks", claims, tile.kind.locks, at, "each FIFO takes two; use fewer"
            )
        return locks[-len(values) :]

    def _ring_locks(self) -> dict[tuple[RingId, int], _Locks]:
        graph, locks = self.graph, {}
        elsewhere = {end.ring for connection in self.shared for end in _ends(connection)}

        def pair(name: str, owner: str, tiles: Sequence[Coord], full: int, total: int) -> _Locks:
            return _Locks(*self._new_locks(owner, tiles, {f"{name}.full": full, f"{name}.free": total - full}))

        for ring, end in self.rings.items():
            depth, tiles = graph.depths[ring].count, [self.tile_of[end.owner]]
            if end.kind is MEM:
                inputs, repeat = graph.inputs(end.owner), graph.links[end.owner].repeat
                for part in range(len(graph.parts(end.owner))):
                    held = len(graph.fifos[inputs[part % len(inputs)].fifo].init)
                    locks[ring, part] = pair(f"{end.owner}.{part}", end.owner, tiles, held * repeat, depth * repeat)
            elif ring not in elsewhere and graph.fifos[end.fifo].via != "cascade":
                held = 0 if end.produces else len(graph.fifos[end.fifo].init)
                locks[ring, 0] = pair(f"{end.owner}.{end.fifo}", end.owner, tiles, held, depth)
        for source, sink in map(_ends, self.shared):
            reach = [graph.device.memories(self.tile_of[end.owner]) for end in (source, sink)]
            total = sum(graph.depths[end.ring].count for end in (source, sink))
            shared = pair(
                sink.fifo, sink.owner, [t for t in reach[0] if t in reach[1]], len(graph.fifos[sink.fifo].init), total
            )
            locks[source.ring, 0] = locks[sink.ring, 0] = shared
        return locks

    # Programs.

    def _program(
        self,
        terminal: Terminal,
        assignment: Assignment,
        locks: Mapping[tuple[RingId, int], _Locks],
        packets: Mapping[str, int],
    ) -> DmaProgram:
        graph, steps, pad_words = self.graph, [], set()
        moves = [accesses(graph, end) for end in terminal.ends]
        for i, visit in enumerate(assignment.visits):
            end = terminal.ends[visit.end]
            link, (full, free) = graph.links.get(end.owner), locks[end.ring, visit.part]
            offset, length, dims, pad = moves[visit.end][visit.part]
            pad_words |= {link.pad_word} if link and pad else set()
            step = visit.step * slot_bytes(graph, end) // WORD if visit.wrap > 1 else 1
            steps.append(
                Step(
                    id=assignment.first_bd + i,
                    next=assignment.first_bd + (i + 1) % len(assignment.visits),
                    storage=self.storage[end.ring][visit.slot],
                    offset=offset,
                    length=length,
                    dims=dims,
                    pad=pad,
                    iteration=Iteration(visit.wrap, step, visit.current),
                    acquire=full if end.produces else free,
                    release=free if end.produces else full,
                    units=link.repeat if link and not end.produces else 1,
                    packet=packets.get(end.fifo) if end.produces else None,
                )
            )
        if len(pad_words) > 1:
            raise FitError("FIFOs with different pad values would have to share a channel", terminal.order[0].loc)
        return DmaProgram(assignment.channel, tuple(steps), max(pad_words, default=0))

    def _core(self, name: str, locks: Mapping[tuple[RingId, int], _Locks]) -> CoreImage:
        graph, core, tile = self.graph, self.graph.cores[name], self.tile_of[name]
        shared = {end.ring: _ends(connection) for connection in self.shared for end in _ends(connection)}
        signature = self.cores[name].signature
        ports, cascade = [], dict[bool, Coord]()
        for end in graph.ends_of(name):
            slots, first = self.storage[end.ring], signature.rings[end.port].first
            if end.ring in shared:
                # The consumer's buffers come first, since they may start full.
                source, sink = shared[end.ring]
                slots = self.storage[sink.ring] + self.storage[source.ring]
            full, free = locks.get((end.ring, 0), (None, None))
            if not full:
                other = graph.consumers(end.fifo)[0] if end.produces else graph.producer(end.fifo)
                cascade[end.produces] = self.tile_of[other.owner]
            ports.append(Binding(end.fifo, tuple(slots), *((free, full) if end.produces else (full, free)), first))
        gates = {f"{name}.launch": 0} if signature.gated else {}
        return CoreImage(
            name,
            core.loc,
            tile,
            core.kernel,
            tuple(ports),
            {number: self.storage[name, "buffer", number][0] for number in private_buffers(core.kernel)},
            self._new_locks(name, graph.device.memories(tile), gates)[0] if gates else None,
            self.stacks[tile],
            signature.loops,
            (cascade.get(False), cascade.get(True)),
        )


def _ends(connection: Connection) -> tuple[End, End]:
    return connection.source.order[0], connection.sinks[0].order[0]
