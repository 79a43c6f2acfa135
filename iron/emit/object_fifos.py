"""Which FIFOs an `aie.objectfifo` can say.

aiecc gives each end a plain ring and a channel of its own, and allows a FIFO one link. FIFOs that need more,
or that would not fit their tiles that way, keep the buffers, locks and descriptors that iron gave them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from iron.codegen.vector.vectorise import TARGETS
from iron.device.tiles import CORE, MEM, SHIM, WORD, Channel, Coord
from iron.ir import pattern, units
from iron.ir.connection import Terminal
from iron.ir.dtypes import INT32
from iron.ir.graph import End, Graph
from iron.ir.kernel import Acquire, Kernel, Loop, Release, walk
from iron.ir.pattern import Dims
from iron.ir.physical import Binding, PhysicalDesign, Storage
from iron.ir.whole_numbers import rounded_up
from iron.lowering.fit.loads import LARGEST_SIZE, Loads, loads_of, uses_relay
from iron.lowering.fit.rings import ring_program

Margins = tuple[tuple[int, int], ...]
"""The padding before and after each dimension."""

_LARGEST_STRIDE = (1 << 19) - 1
"""What aiecc takes in a dimension of an on-chip descriptor, in elements."""
_CORE_ALIGNMENT = 32


def in_elements(dims: Dims, per_word: int) -> Dims:
    """A pattern of words as one of narrower elements."""
    *outer, (size, step) = dims
    scaled = [(n, stride * per_word) for n, stride in outer]
    if step == 1:
        return (*scaled, (size * per_word, 1))
    if per_word == 1:
        return (*scaled, (size, step))
    return (*scaled, (size, step * per_word), (per_word, 1))


def stream_order(graph: Graph, end: End) -> tuple[Dims, Margins] | None:
    """The dimensions and padding of an end, in its FIFO's elements. None if they cannot be said so."""
    loads = loads_of(graph, end)
    assert isinstance(loads, Loads)
    axes, *others = {load.axes for load in loads.loads}
    if others:
        return None
    if not axes:
        return (), ()
    per_word = units.per_word(graph.fifos[end.fifo].dtype)
    dims = tuple((axis.size, axis.stride) for axis in axes)
    pad = tuple((axis.before, axis.after) for axis in axes) if any(axis.padded for axis in axes) else ()
    order = in_elements(dims, per_word)
    if len(order) > (len(dims) if pad else 4) or any(n > LARGEST_SIZE or s > _LARGEST_STRIDE for n, s in order):
        return None
    return order, pad and (*pad[:-1], (pad[-1][0] * per_word, pad[-1][1] * per_word))


class Split(NamedTuple):
    """A design in two levels."""

    fifos: dict[str, Coord | None]
    """Those that are object FIFOs. One in shared memory has the tile that holds it."""
    rest: PhysicalDesign
    """Everything else. The cores' ports on object FIFOs have no buffers or locks."""
    channels: dict[End, Channel]
    floating: set[Storage]
    """The buffers of the rest that leave their addresses to aiecc."""
    crowded: set[Coord]
    """Memory tiles whose descriptors fit only with our choice of channels."""


def split_levels(design: PhysicalDesign) -> Split:
    """Divide a design into the FIFOs that become object FIFOs, and the rest."""
    return _Splitter(design).run()


def _releases_without_acquiring(kernel: Kernel, port: int) -> bool:
    """aiecc refuses a loop that lets go of more objects than it asks for."""
    for loop in (stmt for stmt in walk(kernel.body) if isinstance(stmt, Loop)):
        traffic = [s for s in walk(loop.body) if isinstance(s, Acquire | Release) and s.port == port]
        if sum(stmt.count if isinstance(stmt, Release) else -stmt.count for stmt in traffic) > 0:
            return True
    return False


class _Splitter:
    def __init__(self, design: PhysicalDesign) -> None:
        self.design, self.graph = design, design.graph
        self.bundled = {name for bundle in self.graph.bundles for name in bundle.order}
        self.programs = {program.channel: program for program in design.programs}
        self.channels: dict[End, Channel] = {}
        for route in (route for route in design.routes if len(route.fifos) == 1):
            self.channels.update(zip(self.graph.ends_on(*route.fifos), route.channels, strict=True))

    def run(self) -> Split:
        """Start from all that can be said, and give up one group at a time until every tile has room."""
        graph = self.graph
        groups = [[end.fifo for end in graph.ends_of(link)] for link in graph.links if self._link_is_plain(link)]
        groups += [[name] for name in graph.fifos if all(end.kind is not MEM for end in self.graph.ends_on(name))]
        groups = [group for group in groups if all(map(self._fifo_is_plain, group))]
        while True:
            split, overfull = self._split([name for group in groups for name in group])
            culprit = next((group for group in reversed(groups) if overfull.intersection(self._tiles(group))), None)
            if not culprit:
                return split
            groups.remove(culprit)

    def _link_is_plain(self, name: str) -> bool:
        """Whether every end moves each object with one descriptor, and the link sends each buffer whole."""
        graph, link = self.graph, self.graph.links[name]
        if link.contents or any(uses_relay(graph, e) or not stream_order(graph, e) for e in graph.ends_of(name)):
            return False
        if graph.part_count(name) > 1:
            return all(len(graph.access(end).axes) <= 1 for end in graph.ends_of(name))
        (source,), (output,) = graph.inputs(name), graph.outputs(name)
        once, loads = graph.access(output).without_repeat()[1], loads_of(graph, output)
        return (
            graph.objects_per_buffer(source) == 1
            and isinstance(loads, Loads)
            and len(set(loads.loads)) == 1
            and (once.offset, pattern.count(once.dims), once.length) == (0, link.size, graph.fifos[output.fifo].size)
        )

    def _fifo_is_plain(self, name: str) -> bool:
        fifo, ends = self.graph.fifos[name], self.graph.ends_on(name)
        cores = [end for end in ends if end.kind is CORE]
        return not (
            name in self.bundled
            or fifo.via in ("cascade", "packet")
            or fifo.init
            or fifo.size != fifo.padded_size
            or sum(end.kind is MEM for end in ends) > 1
            or len({end.owner for end in cores}) < len(cores)
            or any(end.address is not None for end in ends)
            or any(_releases_without_acquiring(self.graph.cores[end.owner].kernel, end.port) for end in cores)
        )

    def _port(self, end: End) -> Binding:
        return self.design.cores[end.owner].ports[end.port]

    def _home(self, fifo: str) -> Coord | None:
        producer = self.graph.producer(fifo)
        return None if producer in self.channels else self._port(producer).slots[0].tile

    def _tiles(self, fifos: Sequence[str]) -> Iterator[Coord]:
        for name in fifos:
            home = self._home(name)
            yield from [home] if home else (self.channels[end].tile for end in self.graph.ends_on(name))

    def _rest(self, fifos: Sequence[str]) -> PhysicalDesign:
        design, chosen = self.design, set(fifos)
        gone = {channel for end, channel in self.channels.items() if end.fifo in chosen}
        programs = tuple(program for program in design.programs if program.channel not in gone)
        cores = {
            name: replace(c, ports=tuple(Binding(p.fifo, (), None, None) if p.fifo in chosen else p for p in c.ports))
            for name, c in design.cores.items()
        }
        steps = [step for program in programs for step in program.steps]
        ports = [port for core in cores.values() for port in core.ports]
        locks = {lock for port in ports for lock in (port.acquire, port.release)} | {c.gate for c in cores.values()}
        locks.update(lock for step in steps for lock in (step.acquire, step.release))
        kept = {slot for port in ports for slot in port.slots} | {s for c in cores.values() for s in c.storage.values()}
        # An iterating descriptor names only the first of its buffers, and a view may leave some segments out.
        staying = {name for name in self.graph.links if self.graph.ends_of(name)[0].fifo not in chosen}
        kept |= {storage for storage in design.storage if storage.link in staying}
        return replace(
            design,
            storage=tuple(s for s in design.storage if s in kept),
            locks=tuple(lock for lock in design.locks if lock in locks),
            programs=programs,
            routes=tuple(route for route in design.routes if chosen.isdisjoint(route.fifos)),
            cores=cores,
        )

    def _split(self, fifos: Sequence[str]) -> tuple[Split, set[Coord]]:
        """Also gives the tiles that would run out of descriptors, locks or memory."""
        graph, rest = self.graph, self._rest(fifos)
        bds = Counter({program.channel: len(program.steps) for program in rest.programs})
        locks, sizes = Counter(lock.tile for lock in rest.locks), defaultdict[Coord, list[int]](list)
        rings = {}
        for name in fifos:
            home = self._home(name)
            for end in (end for end in self.graph.ends_on(name) if end.kind is not SHIM):
                rings[end.ring] = end, home or self.channels[end].tile
                if not home:
                    bds[self.channels[end]] = len(ring_program(graph, Terminal((end,))).plain)
        for end, tile in rings.values():
            sizes[tile] += [graph.ring_bytes(end)] * graph.depths[end.ring].count
            if end.kind is MEM:
                locks[tile] += 2 * graph.part_count(end.owner)
            else:  # In shared memory the two ends have one pair between them.
                locks[tile] += 2 if end in self.channels else 1
        pools, totals = Counter[tuple[Coord, int]](), Counter[Coord]()
        for (tile, _, number), count in bds.items():
            pools[tile, number % tile.kind.bd_pools] += count
            totals[tile] += count
        fixed = self._fixed(rest)
        overfull = {tile for (tile, _), count in pools.items() if count > len(tile.kind.bds_of(0))}
        overfull |= {tile for tile, count in locks.items() if count > tile.kind.locks}
        floating, spacers = {s for s in rest.storage if s.tile in sizes and s.tile not in fixed}, list[Storage]()
        for tile, ring_sizes in sizes.items():
            others = [storage for storage in rest.storage if storage.tile == tile]
            loose = ring_sizes + [storage.nbytes for storage in others if storage in floating]
            needed = self._spacers(tile, loose, [storage for storage in others if storage not in floating])
            if needed is None:
                overfull.add(tile)
            else:
                spacers += needed
        rest = replace(rest, storage=(*rest.storage, *spacers))
        crowded = {tile for tile, count in totals.items() if count > len(tile.kind.bds_of(0))}
        return Split({name: self._home(name) for name in fifos}, rest, self.channels, floating, crowded), overfull

    def _fixed(self, rest: PhysicalDesign) -> set[Coord]:
        """Tiles on which something depends on an address."""
        cores, steps = rest.cores.values(), [step for program in rest.programs for step in program.steps]
        pinned = {end.owner for end in self.graph.ends if end.address is not None}
        return {
            *(step.storage.tile for step in steps if step.iteration.wrap > 1),
            *(s.tile for core in cores for n, s in core.storage.items() if core.kernel.buffers[n].address is not None),
            *(rest.cores[owner].tile if owner in rest.cores else rest.links[owner] for owner in pinned),
        }

    def _spacers(self, tile: Coord, sizes: list[int], obstacles: list[Storage]) -> list[Storage] | None:
        """aiecc lays buffers without an address end to end, largest first, stepping over the others.

        It aligns them less than our kernels need on npu2, so this gives unused buffers for it to step over as
        well. None if the tile has no room.
        """
        unit, needed, spacers = WORD, WORD, []
        if tile.kind is CORE:
            unit, needed = _CORE_ALIGNMENT, TARGETS[self.graph.device.generation].alignment
        address = next((core.stack for core in self.design.cores.values() if core.tile == tile), 0)
        for size in sorted(sizes, reverse=True):
            while True:
                address = rounded_up(address, unit)
                if obstacles and address + size > obstacles[0].address:
                    address = obstacles[0].address + obstacles.pop(0).nbytes
                elif size > unit and address % needed:
                    spacers.append(Storage("spacer", tile, address, unit, INT32))
                    address += unit
                else:
                    break
            address += size
        return spacers if address <= tile.kind.memory else None
