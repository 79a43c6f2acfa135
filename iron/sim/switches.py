"""Following a stream through the switches, by what their registers say."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from iron.device import registers, switch
from iron.device.switch import Port
from iron.device.tiles import ROWS, SHIM, Channel, Coord, Direction
from iron.ir.diagnostics import SimulationError

Reader = Callable[[Coord, str, int], int]
"""The value of register (tile, bank, number)."""


class Path(NamedTuple):
    sinks: list[tuple[Channel, bool]]
    """Each receiving channel, and whether a packet's header reaches it."""
    arbiters: list[tuple[Coord, int]]
    dead_ends: list[str]
    """Where the stream stops without a receiver. Any of these blocks it all."""
    reaches_controller: bool


def trace(read: Reader, columns: int, tile: Coord, slave: Port, packet: int | None) -> Path:
    path, tokens = Path([], [], [], False), False
    pending, seen = [(tile, slave, packet)], set()
    while pending:
        tile, slave, packet = pending.pop(0)
        masters = [] if (tile, slave) in seen else _cross(read, tile, slave, packet, path.arbiters)
        seen.add((tile, slave))
        if not masters:
            path.dead_ends.append(f"port {slave} of the switch of tile {tile} leads nowhere")
        for master, header in masters:
            if channel := _channel_behind(read, tile, master, Direction.S2MM):
                path.sinks.append((channel, header is not None))
            elif tile.kind is SHIM and master == switch.TOKEN_MASTER:
                tokens = True
            elif master.bundle in switch.STEPS and _exists(other := switch.neighbour(tile, master.bundle), columns):
                pending.append((other, Port(switch.OPPOSITE[master.bundle], master.number), header))
            else:
                path.dead_ends.append(f"nothing listens on port {master} of tile {tile}")
    return path._replace(reaches_controller=tokens)


def trace_channel(read: Reader, columns: int, channel: Channel, packet: int | None) -> Path:
    port = switch.dma_port(channel)
    if _channel_behind(read, channel.tile, port, Direction.MM2S) != channel:
        return Path([], [], [f"the mux of shim {channel.tile} does not select it"], False)
    return trace(read, columns, channel.tile, port, packet)


def _exists(tile: Coord, columns: int) -> bool:
    return 0 <= tile.col < columns and 0 <= tile.row < ROWS


def _channel_behind(read: Reader, tile: Coord, port: Port, direction: Direction) -> Channel | None:
    if port.bundle == "Core":
        return Channel(tile, direction, switch.CORE_STREAM)
    channels = (Channel(tile, direction, number) for number in range(tile.kind.channels))
    channel = next((channel for channel in channels if switch.dma_port(channel) == port), None)
    if channel and tile.kind is SHIM:
        bank, layout = ("mux", registers.MUX) if direction is Direction.MM2S else ("demux", registers.DEMUX)
        return channel if layout[f"south{port.number}"].decode(read(tile, bank, 0)) == registers.MUX_DMA else None
    return channel


def _cross(
    read: Reader, tile: Coord, slave: Port, packet: int | None, arbiters: list[tuple[Coord, int]]
) -> list[tuple[Port, int | None]]:
    """The masters that a stream leaves one switch by, each with the id of the header that it still has."""
    number = switch.SLAVES[tile.kind].index(slave)
    mode = registers.SLAVE.unpack([read(tile, "slave", number)])
    words = [(port, word) for i, port in enumerate(switch.MASTERS[tile.kind]) if (word := read(tile, "master", i))]
    found: list[tuple[Port, int | None]] = []
    if mode["enable"] and not mode["packet"]:
        found = [
            (port, packet) for port, word in words if word == registers.CIRCUIT_MASTER.word(enable=1, slave=number)
        ]
    elif mode["enable"]:
        if packet is None:
            raise SimulationError(
                f"data with no packet header comes to port {slave} of tile {tile}, which routes packets"
            )
        first = number * switch.RULES_PER_SLAVE
        rules = (registers.RULE.unpack([read(tile, "rule", first + i)]) for i in range(switch.RULES_PER_SLAVE))
        if rule := next((r for r in rules if r["enable"] and not (r["id"] ^ packet) & r["mask"]), None):
            arbiters.append((tile, rule["arbiter"]))
            for port, word in words:
                m = registers.PACKET_MASTER.unpack([word])
                if m["enable"] and m["packet"] and m["arbiter"] == rule["arbiter"] and m["msels"] >> rule["msel"] & 1:
                    found.append((port, None if m["drop_header"] else packet))
    for port, _ in found:
        if not switch.can_connect(tile.kind, slave, port):
            raise SimulationError(f"the switch of tile {tile} cannot connect {slave} to {port}")
    return found
