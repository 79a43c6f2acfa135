"""The state of a stuck array as the firmware dumps it, and what that means in the user's names.

The layout of the dump and the meaning of its bits are those that XRT's `info_aie2.cpp` reads.
"""

import struct
from collections.abc import Iterator, Mapping

from iron.device.fields import Field
from iron.device.tiles import LOCK_MAX, SHIM, Channel, Coord, Direction
from iron.emit.control_code import ControlCode
from iron.formats import txn
from iron.ir.diagnostics import Note
from iron.ir.graph import HOST
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.runtime.hardware.amdxdna import AieMetadata, TileMetadata
from iron.runtime.hardware.interface import Outcome, TileStatus
from iron.sim.hangs import names_of
from iron.steps.launches import ModelCode, StepSpan

_MOST_NOTES = 24

# Bits of a core's status.
_ENABLED = 0
_LOCK_STALLS = {6: (0, -1), 7: (-1, 0), 8: (0, 1), 9: (0, 0)}
"""With the step to the tile whose lock the core waits for."""
_CORE_STATES = {
    19: "has halted on an error",
    17: "has halted on a memory (ECC) error",
    20: "has finished",
    14: "waits for its cascade input",
    15: "waits for room in its cascade output",
}
# Bits of a DMA channel's status.
_LOCK_STALL, _STREAM_STALL = 2, 4
_CHANNEL_FAULTS = {
    8: "names a lock that it cannot reach",
    9: "names memory that it cannot reach",
    10: "names a descriptor that it cannot use",
    11: "has an invalid descriptor",
    16: "has an address that the host's memory does not decode",
    17: "was refused by the host's memory",
    18: "was given more tasks than its queue holds",
    5: "cannot send its completion token",
    3: "waits to release a lock that is at its largest value",
}
_DESCRIPTOR = Field("current_bd", 0, 29, 24)


def parse_columns(dump: bytes, metadata: AieMetadata) -> list[dict[int, TileStatus]] | None:
    """Each column of a dump, as its tiles by row. None if the firmware's layout is not the one that we know."""
    kinds = [(metadata.core, True), (metadata.mem, False), (metadata.shim, False)]
    rows = [
        (row, kind, _layout(kind, has_core))
        for kind, has_core in kinds
        for row in range(kind.row_start, kind.row_start + kind.row_count)
    ]
    if not rows or sum(layout.size for _, _, layout in rows) != metadata.col_size:
        return None
    columns, at = [], 0
    for _ in range(len(dump) // metadata.col_size):
        tiles = {}
        for row, kind, layout in rows:
            *words, locks = layout.unpack_from(dump, at)
            keys = [(direction, number) for number in range(kind.dma_channel_count) for direction in Direction]
            channels = dict(zip(keys, words, strict=False))
            tiles[row] = TileStatus(channels, [value & LOCK_MAX for value in locks], *words[len(keys) :])
            at += layout.size
        columns.append(tiles)
    return columns


def _layout(kind: TileMetadata, has_core: bool) -> struct.Struct:
    """Channels, events and locks. A core has events twice, and then its status, program counter, sp and lr."""
    events = f"{4 * kind.event_reg_count}x"
    middle = f"{events}{events}2I8x" if has_core else events
    return struct.Struct(f"<{2 * kind.dma_channel_count}I{middle}{kind.lock_count}s")


def explain(design: PhysicalDesign, code: ControlCode, outcome: Outcome) -> list[Note]:
    """What the control code, each core and each busy DMA channel was doing when a launch was stuck."""
    notes: list[Note] = []
    if isinstance(code, ModelCode):
        if not (span := _stuck_step(code, outcome.operation)):
            return [(None, "the design runs in steps, and this driver does not say which of them it had reached")]
        design, number = span.bound.part.lowered.design, code.spans.index(span) + 1
        step = f"step {number} of {len(code.spans)}, which runs {span.bound.step.graph.name!r}"
        notes.append((span.bound.step.loc, f"the launch is in {step}"))
    names, ops = names_of(design), txn.decode(code.data).ops
    if outcome.operation is not None and outcome.operation < len(ops):
        op = ops[outcome.operation]
        place = f"the control code is at operation {outcome.operation} of {len(ops)}"
        if isinstance(op, txn.Sync):
            channel = Channel(Coord(op.col, op.row), Direction(op.direction), op.channel)
            place += f", which waits for {names.get(channel, channel)}"
        notes.append((None, place))
    if outcome.tiles:
        notes += [(core.loc, _core_state(core, outcome.tiles)) for core in design.cores.values()]
        notes += _channel_notes(design, outcome.tiles, names)
    if len(notes) > _MOST_NOTES:
        return [*notes[:_MOST_NOTES], (None, f"and {len(notes) - _MOST_NOTES} more")]
    return notes


def _stuck_step(code: ModelCode, operation: int | None) -> StepSpan | None:
    if operation is None:
        return code.spans[0] if len(code.spans) == 1 else None
    return next((span for span in code.spans if span.start <= operation < span.stop), None)


def _is_set(word: int, bit: int) -> bool:
    return bool(word >> bit & 1)


def _core_state(core: CoreImage, tiles: Mapping[Coord, TileStatus]) -> str:
    status = tiles[core.tile]
    states = [text for bit, text in _CORE_STATES.items() if _is_set(status.core, bit)]
    for bit, (across, up) in _LOCK_STALLS.items():
        if _is_set(status.core, bit):
            states.append(f"waits for {_awaited(core, Coord(core.tile.col + across, core.tile.row + up), tiles)}")
    states.append("is running" if _is_set(status.core, _ENABLED) else "was never enabled")
    return f"core {core.name!r} {states[0]}, at address {status.program_counter:#x}"


def _awaited(core: CoreImage, owner: Coord, tiles: Mapping[Coord, TileStatus]) -> str:
    """The hardware tells only whose lock a core waits for. Those of that tile's locks that are lowest are suspects."""
    suspects = []
    for port, produces in zip(core.ports, core.kernel.produces, strict=True):
        if port.acquire and port.acquire.tile == owner:
            value = tiles[owner].locks[port.acquire.number]
            if value < len(port.slots):
                suspects.append((value, f"{'room in' if produces else 'an object of'} {port.fifo!r}"))
    lowest = min((value for value, _ in suspects), default=0)
    awaited = [text for value, text in suspects if value == lowest]
    if core.gate and core.gate.tile == owner and not tiles[owner].locks[core.gate.number]:
        awaited.append("the next launch")
    return ", or ".join(awaited) or f"a lock of tile {owner}"


def _channel_notes(
    design: PhysicalDesign, tiles: Mapping[Coord, TileStatus], names: Mapping[object, str]
) -> Iterator[Note]:
    """Faults first, then the host's channels. On-chip channels that only wait for data to receive are left out."""
    lines = {design.shims[end.port]: end.loc for end in design.graph.ends_of(HOST)}
    locks = {(program.channel, step.id): step.acquire for program in design.programs for step in program.steps}
    channels = dict.fromkeys(channel for route in design.routes for channel in route.channels)
    words = {channel: tiles[channel.tile].channels[channel.direction, channel.number] for channel in channels}
    for channel, word in words.items():
        for bit, fault in _CHANNEL_FAULTS.items():
            if _is_set(word, bit):
                yield lines.get(channel), f"{names[channel]} {fault}"
    for channel in sorted(words, key=lambda channel: channel.tile.row):
        word, sends = words[channel], channel.direction is Direction.MM2S
        if _is_set(word, _STREAM_STALL) and sends:
            yield lines.get(channel), f"{names[channel]} has data that nobody takes"
        elif _is_set(word, _STREAM_STALL) and channel.tile.kind is SHIM:
            yield lines.get(channel), f"{names[channel]} waits for data"
        elif _is_set(word, _LOCK_STALL) and (lock := locks.get((channel, _DESCRIPTOR.decode(word)))):
            wanted = "an object to send" if sends else "room"
            value = tiles[lock.tile].locks[lock.number]
            yield None, f"{names[channel]} waits for {wanted}: lock {lock.name!r} is {value}"
