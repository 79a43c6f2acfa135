"""Adding the hardware trace to a design that is already fitted.

The packets take only wires, arbiters and shim channels that the design has left free. So what is measured is the very
placement, routing and code that ships, tracing cannot spoil a fit, and a full trace buffer cannot hold up any data.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from operator import itemgetter

from msgspec.structs import replace

from iron.device import switch, trace
from iron.device.switch import FIFO, OPPOSITE, Port
from iron.device.tiles import DEVICES, SHIM, WORD, Channel, Coord, Direction
from iron.device.trace import Stall
from iron.ir.arguments import ALIGNMENT
from iron.ir.diagnostics import FitError
from iron.ir.dtypes import UINT32
from iron.ir.graph import TensorDecl
from iron.ir.physical import PhysicalDesign
from iron.ir.trace import TRACE, Collector, PacketMerge, Probe, TracePlan, TraceUnit
from iron.ir.whole_numbers import rounded_up
from iron.lowering.fit.route import token_hop

Master = tuple[Coord, Port]
Way = list[tuple[Coord, Port, Port]]
"""The tile, the slave and the master of each switch that a unit's packets cross."""

_PACKET_IDS = range(1, switch.PACKET_HEADER["id"].largest + 1)


def add_trace(design: PhysicalDesign, nbytes: int) -> PhysicalDesign:
    """The design with a trace of every tile from which a free shim channel can be reached, into `nbytes` of buffer.

    A design for part of the array gets one more column, if that lets more be traced.
    """
    device, options = design.graph.device, []
    wider = [
        each for each in DEVICES.values() if (each.generation, each.columns) == (device.generation, device.columns + 1)
    ]
    for each in (device, *wider):
        if traced := _traced(replace(design, graph=replace(design.graph, device=each)), nbytes):
            assert traced.trace
            options.append((len(traced.trace.left_out), traced))
            if not traced.trace.left_out:
                break
    if not options:
        raise FitError(
            f"the trace needs a channel to the host, and the drains take all that {device.name} has",
            design.graph.loc,
            hint="join two outputs into one FIFO, or build the design for fewer columns",
        )
    return min(options, key=itemgetter(0))[1]


def _traced(design: PhysicalDesign, nbytes: int) -> PhysicalDesign | None:
    """None if no shim channel is free."""
    probes, network = _probes(design), _Network(design)
    if not (free := _free_channels(design, list(probes))):
        return None
    left, channels = list(probes), list[Channel]()
    while left and free:
        channel, ways = _best_collector(network, free, left)
        if not ways:
            break
        left = [tile for tile in left if tile not in ways or not network.claim(ways[tile])]
        free = [other for other in free if other.tile != channel.tile]
        channels.append(channel)

    share = rounded_up(nbytes // max(1, len(channels)), ALIGNMENT)
    collectors = tuple(Collector(channel, number * share, share) for number, channel in enumerate(channels))
    units = tuple(_units({tile: probes[tile] for tile in probes if tile not in left}))
    words = share * max(1, len(channels)) // WORD
    tensor = TensorDecl(TRACE, "output", (words,), UINT32, design.graph.loc, is_added=True)
    reporting = {hop.tile for hop in design.token_hops} | {channel.tile for channel in channels}
    return replace(
        design,
        graph=replace(design.graph, tensors=(*design.graph.tensors, tensor)),
        token_hops=tuple(map(token_hop, sorted(reporting))),
        trace=TracePlan(units, network.merges(), collectors, tuple(left)),
    )


def _probes(design: PhysicalDesign) -> dict[Coord, tuple[Probe, ...]]:
    """What each tile records. A memory tile with more channels than slots prefers streams that no core sees.

    Bank conflicts are left out, since they can change in every cycle, which would overrun the packets' stream.
    """
    probes: dict[Coord, list[Probe]] = defaultdict(list)
    for core in design.cores.values():
        probes[core.tile].append(Stall.LOCK)
        if any(core.cascade):
            probes[core.tile].append(Stall.CASCADE)
        if not core.loops:
            probes[core.tile].append(Stall.DISABLED)
    core_tiles = set(probes)
    streams = [route.channels for route in design.routes]
    for channels in sorted(streams, key=lambda ends: any(end.tile in core_tiles for end in ends)):
        for channel in channels:
            if channel.tile.kind is not SHIM:
                probes[channel.tile].append(channel)
    return {tile: tuple(probes[tile][: trace.SLOTS]) for tile in sorted(probes)}


def _units(probes: Mapping[Coord, tuple[Probe, ...]]) -> Iterator[TraceUnit]:
    """Ids count up as aiecc's do. Where they run out they start again, but never repeat within a row."""
    ids, taken = cycle(_PACKET_IDS), set[tuple[int, int]]()
    for tile, own in probes.items():
        packet = next(packet for packet in ids if (packet, tile.row) not in taken)
        taken.add((packet, tile.row))
        yield TraceUnit(tile, packet, own)


def _free_channels(design: PhysicalDesign, tiles: Sequence[Coord]) -> list[Channel]:
    """One of each shim that has any. Idle shims come first, since they have descriptors to spare; then the nearest."""
    used = set(design.shims.values())
    busy = {channel.tile for channel in used}
    free = []
    for shim in design.graph.device.tiles(SHIM):
        channels = (Channel(shim, Direction.S2MM, number) for number in range(SHIM.channels))
        free += [channel for channel in channels if channel not in used][-1:]
    return sorted(free, key=lambda each: (each.tile in busy, sum(abs(tile.col - each.tile.col) for tile in tiles)))


def _best_collector(
    network: "_Network", channels: Sequence[Channel], tiles: Sequence[Coord]
) -> tuple[Channel, dict[Coord, Way]]:
    """The first channel that all the tiles can reach, or else the one that most can."""
    options = []
    for channel in channels:
        options.append((channel, network.ways_to(channel, tiles)))
        if len(options[-1][1]) == len(tiles):
            break
    return max(options, key=lambda option: len(option[1]))


class _Network:
    """What is free in the switches, and what the trace has taken of that."""

    def __init__(self, design: PhysicalDesign) -> None:
        self._device = design.graph.device
        self._in_use = {(hop.tile, master) for hop in design.hops for master in hop.masters}
        self._arbiters: dict[Coord, list[int]] = defaultdict(lambda: list(range(switch.ARBITERS)))
        for hop in {*design.hops, *map(token_hop, self._device.tiles(SHIM))}:
            if hop.arbiter is not None:
                self._arbiters[hop.tile].remove(hop.arbiter)
        self._merges: dict[Master, PacketMerge] = {}

    def merges(self) -> tuple[PacketMerge, ...]:
        return tuple(sorted(self._merges.values()))

    def ways_to(self, channel: Channel, tiles: Sequence[Coord]) -> dict[Coord, Way]:
        """The shortest way from each unit that has one. Ways that meet go on together."""
        onward = self._search((channel.tile, switch.dma_port(channel)))
        ways: dict[Coord, Way] = {}
        for tile, master in onward:
            if tile in tiles and switch.can_connect(tile.kind, trace.PORT, master):
                way = [(tile, trace.PORT, master)]
                while step := onward[way[-1][0], way[-1][2]]:
                    way.append(step)
                # A unit reaches only its southward wires. If those are full, the switch's FIFO leads to the others.
                if tile not in ways or (ways[tile][0][2] == FIFO and master != FIFO):
                    ways[tile] = way
        return ways

    def _search(self, goal: Master) -> dict[Master, tuple[Coord, Port, Port] | None]:
        """Breadth first, backwards: for each free master that leads to the goal, the next crossing on the way."""
        onward: dict[Master, tuple[Coord, Port, Port] | None] = {goal: None}
        pending = deque([goal])
        while pending:
            tile, master = pending.popleft()
            for slave in switch.SLAVES[tile.kind]:
                feeder = self._feeder(tile, slave)
                if feeder and feeder not in onward and switch.can_connect(tile.kind, slave, master):
                    onward[feeder] = tile, slave, master
                    pending.append(feeder)
        return onward

    def _feeder(self, tile: Coord, slave: Port) -> Master | None:
        """The master whose output comes to a slave, if it is free and its switch has an arbiter for it."""
        if slave == FIFO:
            feeder = tile, FIFO
        elif slave.bundle in OPPOSITE and self._device.has(other := switch.neighbour(tile, slave.bundle)):
            feeder = other, Port(OPPOSITE[slave.bundle], slave.number)
        else:
            return None
        is_free = feeder not in self._in_use and feeder not in self._merges
        return feeder if is_free and self._arbiters[feeder[0]] else None

    def claim(self, way: Way) -> bool:
        """Take a way, unless a switch on it has too few arbiters left."""
        new = [tile for tile, _, master in way if (tile, master) not in self._merges]
        if any(new.count(tile) > len(self._arbiters[tile]) for tile in new):
            return False
        for tile, slave, master in way:
            merge = self._merges.get((tile, master)) or PacketMerge(tile, (), master, self._arbiters[tile].pop(0))
            self._merges[tile, master] = merge._replace(slaves=tuple(sorted({*merge.slaves, slave})))
        return True
