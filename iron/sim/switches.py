"""Following a stream through the switches, by what their registers say."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from iron.device import registers, switch
from iron.device.switch import Port
from iron.device.tiles import ROWS, SHIM, Channel, Coord, Direction, TileKind
from iron.ir.diagnostics import SimulationError
from iron.sim.address_space import AddressSpace, fields_of


class Path(NamedTuple):
    """Where a stream goes."""

    sinks: list[tuple[Channel, bool]]
    """Each receiving channel, and whether a packet's header reaches it."""
    arbiters: list[tuple[Coord, int]]
    dead_ends: list[str]
    """Where the stream stops without a receiver. Any of these blocks it all."""
    reaches_controller: bool


def trace(array: AddressSpace, tile: Coord, slave: Port, packet: int | None) -> Path:
    """Follow what enters a switch by a slave port, with the header of a `packet` or with none."""
    path, tokens = Path([], [], [], False), False
    pending, seen = [(tile, slave, packet)], set()
    while pending:
        tile, slave, packet = pending.pop(0)
        masters = [] if (tile, slave) in seen else _cross(array, tile, slave, packet, path.arbiters)
        seen.add((tile, slave))
        if not masters:
            path.dead_ends.append(f"port {slave} of the switch of tile {tile} leads nowhere")
        for master, header in masters:
            if channel := _channel_behind(array, tile, master, Direction.S2MM):
                path.sinks.append((channel, header is not None))
            elif tile.kind is SHIM and master == switch.TOKEN_MASTER:
                tokens = True
            elif master == switch.FIFO:
                pending.append((tile, switch.FIFO, header))
            elif master.bundle in switch.STEPS and _exists(
                other := switch.neighbour(tile, master.bundle), array.columns
            ):
                pending.append((other, Port(switch.OPPOSITE[master.bundle], master.number), header))
            else:
                path.dead_ends.append(f"nothing listens on port {master} of tile {tile}")
    return path._replace(reaches_controller=tokens)


def trace_channel(array: AddressSpace, channel: Channel, packet: int | None) -> Path:
    """Follow what a DMA channel sends."""
    port = switch.dma_port(channel)
    if _channel_behind(array, channel.tile, port, Direction.MM2S) != channel:
        return Path([], [], [f"the mux of shim {channel.tile} does not select it"], False)
    return trace(array, channel.tile, port, packet)


def _exists(tile: Coord, columns: int) -> bool:
    return 0 <= tile.col < columns and 0 <= tile.row < ROWS


@cache
def _channel_numbers(row: int, direction: Direction) -> dict[Port, int]:
    tile = Coord(0, row)
    return {switch.dma_port(Channel(tile, direction, number)): number for number in range(tile.kind.channels)}


def _channel_behind(array: AddressSpace, tile: Coord, port: Port, direction: Direction) -> Channel | None:
    if port.bundle == "Core":
        return Channel(tile, direction, switch.CORE_STREAM)
    number = _channel_numbers(tile.row, direction).get(port)
    channel = None if number is None else Channel(tile, direction, number)
    if channel and tile.kind is SHIM:
        bank, layout = ("mux", registers.MUX) if direction is Direction.MM2S else ("demux", registers.DEMUX)
        return channel if layout[f"south{port.number}"].decode(array.read(tile, bank, 0)) == registers.MUX_DMA else None
    return channel


def _cross(
    array: AddressSpace, tile: Coord, slave: Port, packet: int | None, arbiters: list[tuple[Coord, int]]
) -> list[tuple[Port, int | None]]:
    """The masters that a stream leaves one switch by, each with the id of the header that it still has."""
    kind = tile.kind
    number, connected = _slave_numbers(kind)[slave]
    mode = fields_of(registers.SLAVE, array.read(tile, "slave", number))
    masters = zip(switch.MASTERS[kind], array.tile(tile).bank("master"), strict=True)
    found: list[tuple[Port, int | None]] = []
    if mode["enable"] and not mode["packet"]:
        found = [(port, packet) for port, word in masters if word == connected]
    elif mode["enable"]:
        if packet is None:
            raise SimulationError(
                f"data with no packet header comes to port {slave} of tile {tile}, which routes packets"
            )
        if rule := _matching_rule(array, tile, number, packet):
            arbiters.append((tile, rule["arbiter"]))
            for port, word in masters:
                if word and _is_selected(master := fields_of(registers.PACKET_MASTER, word), rule):
                    found.append((port, None if master["drop_header"] else packet))
    for port, _ in found:
        if not switch.can_connect(kind, slave, port):
            raise SimulationError(f"the switch of tile {tile} cannot connect {slave} to {port}")
    return found


@cache
def _slave_numbers(kind: TileKind) -> dict[Port, tuple[int, int]]:
    """The number of each slave, and what the register of a master says if a circuit joins it to that one."""
    slaves = enumerate(switch.SLAVES[kind])
    return {port: (number, registers.CIRCUIT_MASTER.word(enable=1, slave=number)) for number, port in slaves}


def _matching_rule(array: AddressSpace, tile: Coord, slave: int, packet: int) -> Mapping[str, int] | None:
    """The first of a slave port's rules that a packet's id agrees with, in the bits of the rule's mask."""
    for number in range(slave * switch.RULES_PER_SLAVE, (slave + 1) * switch.RULES_PER_SLAVE):
        rule = fields_of(registers.RULE, array.read(tile, "rule", number))
        if rule["enable"] and rule["id"] & rule["mask"] == packet & rule["mask"]:
            return rule
    return None


def _is_selected(master: Mapping[str, int], rule: Mapping[str, int]) -> bool:
    """A master listens to one arbiter, and has a bit for each master select that it takes from there."""
    listens = master["enable"] and master["packet"] and master["arbiter"] == rule["arbiter"]
    return bool(listens and master["msels"] & (1 << rule["msel"]))
