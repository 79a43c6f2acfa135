"""The register map. AIE2 and AIE2P agree on all of it, except that only AIE2P has pad values."""

from functools import cache, lru_cache
from typing import NamedTuple

from iron.device.fields import Field, Layout
from iron.device.switch import MASTERS, RULES_PER_SLAVE, SLAVES
from iron.device.tiles import CORE, MEM, ROWS, SHIM, WORD, Channel, Coord, TileKind

ADDRESS = Layout(Field("col", 0, 31, 25), Field("row", 0, 24, 20), Field("offset", 0, 19, 0))
_OFFSET_MASK = ADDRESS["offset"].mask
PROGRAM_MEMORY = 0x20000
"""The offset of program memory in a core's tile."""


def _packet_fields(word: int) -> tuple[Field, ...]:
    return (
        Field("packet", word, 30, 30),
        Field("out_of_order_id", word, 29, 24),
        Field("packet_id", word, 23, 19),
        Field("packet_type", word, 18, 16),
    )


def _tail_fields(word: int) -> tuple[Field, ...]:
    return (
        Field("no_tlast", word, 31, 31),
        Field("next", word, 30, 27),
        Field("use_next", word, 26, 26),
        Field("valid", word, 25, 25),
        Field("release_value", word, 24, 18, signed=True),
        Field("release_id", word, 16, 13),
        Field("acquire", word, 12, 12),
        Field("acquire_value", word, 11, 5, signed=True),
        Field("acquire_id", word, 3, 0),
    )


# Addresses, lengths and steps count words.
BD: dict[TileKind, Layout] = {
    SHIM: Layout(
        Field("length", 0, 31, 0),
        Field("address", 1, 31, 2),
        *_packet_fields(2),
        Field("address_high", 2, 15, 0),
        Field("secure", 3, 30, 30),
        Field("d0_wrap", 3, 29, 20),
        Field("d0_step", 3, 19, 0, bias=1),
        Field("burst", 4, 31, 30),
        Field("d1_wrap", 4, 29, 20),
        Field("d1_step", 4, 19, 0, bias=1),
        Field("smid", 5, 31, 28),
        Field("axcache", 5, 27, 24),
        Field("qos", 5, 23, 20),
        Field("d2_step", 5, 19, 0, bias=1),
        Field("iteration_current", 6, 31, 26),
        Field("iteration_wrap", 6, 25, 20, bias=1),
        Field("iteration_step", 6, 19, 0, bias=1),
        *_tail_fields(7),
    ),
    MEM: Layout(
        Field("packet", 0, 31, 31),
        Field("packet_type", 0, 30, 28),
        Field("packet_id", 0, 27, 23),
        Field("out_of_order_id", 0, 22, 17),
        Field("length", 0, 16, 0),
        Field("d0_before", 1, 31, 26),
        Field("next", 1, 25, 20),
        Field("use_next", 1, 19, 19),
        Field("address", 1, 18, 0),
        Field("no_tlast", 2, 31, 31),
        Field("d0_wrap", 2, 26, 17),
        Field("d0_step", 2, 16, 0, bias=1),
        Field("d1_before", 3, 31, 27),
        Field("d1_wrap", 3, 26, 17),
        Field("d1_step", 3, 16, 0, bias=1),
        Field("compress", 4, 31, 31),
        Field("d2_before", 4, 30, 27),
        Field("d2_wrap", 4, 26, 17),
        Field("d2_step", 4, 16, 0, bias=1),
        Field("d2_after", 5, 31, 28),
        Field("d1_after", 5, 27, 23),
        Field("d0_after", 5, 22, 17),
        Field("d3_step", 5, 16, 0, bias=1),
        Field("iteration_current", 6, 28, 23),
        Field("iteration_wrap", 6, 22, 17, bias=1),
        Field("iteration_step", 6, 16, 0, bias=1),
        Field("valid", 7, 31, 31),
        Field("release_value", 7, 30, 24, signed=True),
        Field("release_id", 7, 23, 16),
        Field("acquire", 7, 15, 15),
        Field("acquire_value", 7, 14, 8, signed=True),
        Field("acquire_id", 7, 7, 0),
    ),
    CORE: Layout(
        Field("address", 0, 27, 14),
        Field("length", 0, 13, 0),
        Field("compress", 1, 31, 31),
        *_packet_fields(1),
        Field("d1_step", 2, 25, 13, bias=1),
        Field("d0_step", 2, 12, 0, bias=1),
        Field("d1_wrap", 3, 28, 21),
        Field("d0_wrap", 3, 20, 13),
        Field("d2_step", 3, 12, 0, bias=1),
        Field("iteration_current", 4, 24, 19),
        Field("iteration_wrap", 4, 18, 13, bias=1),
        Field("iteration_step", 4, 12, 0, bias=1),
        *_tail_fields(5),
    ),
}

VALUE = Layout(Field("value", 0, 31, 0))
LOCK = Layout(Field("value", 0, 5, 0))
QUEUE = Layout(Field("token", 0, 31, 31), Field("repeat", 0, 23, 16, bias=1), Field("bd", 0, 5, 0))
CHANNEL_CONTROL = Layout(
    Field("finish_on_tlast", 0, 17, 16),
    Field("controller_id", 0, 12, 8),
    Field("compress", 0, 4, 4),
    Field("out_of_order", 0, 3, 3),
    Field("reset", 0, 1, 1),
    # The hardware starts a channel on a push. aie-rt sets this bit all the same.
    Field("enable", 0, 0, 0),
)
_PORT_MODE = (Field("enable", 0, 31, 31), Field("packet", 0, 30, 30))
SLAVE = Layout(*_PORT_MODE)
CIRCUIT_MASTER = Layout(*_PORT_MODE, Field("slave", 0, 4, 0))
PACKET_MASTER = Layout(*_PORT_MODE, Field("drop_header", 0, 7, 7), Field("msels", 0, 6, 3), Field("arbiter", 0, 2, 0))
RULE = Layout(
    Field("id", 0, 28, 24),
    Field("mask", 0, 20, 16),
    Field("enable", 0, 8, 8),
    Field("msel", 0, 5, 4),
    Field("arbiter", 0, 2, 0),
)
MUX_DMA = 1
"""The value of a mux or demux field that selects the shim's DMA."""
MUX = Layout(Field("south3", 0, 11, 10), Field("south7", 0, 15, 14))
DEMUX = Layout(Field("south2", 0, 5, 4), Field("south3", 0, 7, 6))
CORE_CONTROL = Layout(Field("reset", 0, 1, 1), Field("enable", 0, 0, 0))
CASCADE = Layout(Field("to_east", 0, 1, 1), Field("from_west", 0, 0, 0))
TRACE_WINDOW = Layout(Field("stop", 0, 31, 24), Field("start", 0, 23, 16), Field("mode", 0, 1, 0))
TRACE_PACKET = Layout(Field("type", 0, 14, 12), Field("id", 0, 4, 0))
FOUR_SLOTS = Layout(*(Field(f"slot{slot}", 0, 8 * slot + 7, 8 * slot) for slot in range(4)))
WATCHED_PORT = Layout(Field("master", 0, 5, 5), Field("port", 0, 4, 0))
"""One slot of the ports that a switch raises events for."""
TIMER_CONTROL = Layout(Field("reset_event", 0, 15, 8))
EVENT = Layout(Field("event", 0, 7, 0))


class Bank(NamedTuple):
    """A row of like registers."""

    name: str
    base: int
    layout: Layout
    size: int = 1
    stride: int = WORD


def _banks(
    kind: TileKind, bds: int, channels: int, locks: int, switch: int, events: int, *rest: Bank
) -> dict[str, Bank]:
    mm2s = channels + 8 * kind.channels
    banks = (
        Bank("bd", bds, BD[kind], kind.bds, 0x20),
        Bank("s2mm_control", channels, CHANNEL_CONTROL, kind.channels, 8),
        Bank("s2mm_queue", channels + WORD, QUEUE, kind.channels, 8),
        Bank("mm2s_control", mm2s, CHANNEL_CONTROL, kind.channels, 8),
        Bank("mm2s_queue", mm2s + WORD, QUEUE, kind.channels, 8),
        Bank("lock", locks, LOCK, kind.locks, 0x10),
        Bank("master", switch, CIRCUIT_MASTER, len(MASTERS[kind])),
        Bank("slave", switch + 0x100, SLAVE, len(SLAVES[kind])),
        Bank("rule", switch + 0x200, RULE, len(SLAVES[kind]) * RULES_PER_SLAVE),
        Bank("watched_ports", switch + 0xF00, FOUR_SLOTS, 2),
        Bank("timer_control", events, TIMER_CONTROL),
        Bank("event_generate", events + 0x08, EVENT),
        Bank("event_broadcast", events + 0x10, EVENT, 16),
        Bank("trace_window", events + 0xD0, TRACE_WINDOW),
        Bank("trace_packet", events + 0xD4, TRACE_PACKET),
        Bank("trace_events", events + 0xE0, FOUR_SLOTS, 2),
        *rest,
    )
    return {bank.name: bank for bank in banks}


BANKS: dict[TileKind, dict[str, Bank]] = {
    SHIM: _banks(
        SHIM, 0x1D000, 0x1D200, 0x14000, 0x3F000, 0x34000, Bank("mux", 0x1F000, MUX), Bank("demux", 0x1F004, DEMUX)
    ),
    MEM: _banks(MEM, 0xA0000, 0xA0600, 0xC0000, 0xB0000, 0x94000, Bank("pad_value", 0xA06E0, VALUE, MEM.channels)),
    CORE: _banks(
        CORE,
        0x1D000,
        0x1DE00,
        0x1F000,
        0x3F000,
        0x34000,
        Bank("memory_trace_packet", 0x140D4, TRACE_PACKET),
        Bank("core_control", 0x32000, CORE_CONTROL),
        Bank("cascade", 0x36060, CASCADE),
    ),
}


class TileRegister(NamedTuple):
    """What lies at one offset of a tile: a word of one of a bank's registers."""

    bank: Bank
    number: int
    word: int


def address_of(tile: Coord, offset: int) -> int:
    """The address by which control code reaches an offset of a tile."""
    return ADDRESS.word(col=tile.col, row=tile.row, offset=offset)


@cache
def register_address(tile: Coord, bank: str, number: int = 0) -> int:
    """The address of one register of a tile's bank."""
    row = BANKS[tile.kind][bank]
    assert 0 <= number < row.size
    return address_of(tile, row.base + number * row.stride)


def channel_register(channel: Channel, name: str) -> int:
    """The address of a DMA channel's "control" or "queue" register."""
    return register_address(channel.tile, f"{channel.direction.name.lower()}_{name}", channel.number)


def split_address(address: int) -> tuple[Coord, int]:
    """The tile that an address lies in, and its offset there."""
    offset = address & _OFFSET_MASK
    return _tile_at(address - offset), offset


@lru_cache(maxsize=256)
def _tile_at(address: int) -> Coord:
    return Coord(ADDRESS["col"].decode(address), ADDRESS["row"].decode(address))


@cache
def registers_of(kind: TileKind) -> dict[int, TileRegister]:
    """Every known register word of a tile, by offset."""
    return {
        bank.base + number * bank.stride + word * WORD: TileRegister(bank, number, word)
        for bank in BANKS[kind].values()
        for number in range(bank.size)
        for word in range(bank.layout.words)
    }


def register_at(address: int) -> TileRegister | None:
    """None for an address in memory, or in no tile."""
    tile, offset = split_address(address)
    return registers_of(tile.kind).get(offset) if tile.row < ROWS else None
