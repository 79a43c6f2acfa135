"""The registers and memories of every tile, and what a write to one of them means.

This is the array as the command processor addresses it. A subclass says what then happens: the simulator moves
data, and the timing model notes the tasks that were pushed.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import repeat

import numpy as np

from iron.device import registers, trace
from iron.device.descriptor import Descriptor
from iron.device.fields import Layout
from iron.device.registers import BANKS, BD, registers_of, split_address
from iron.device.switch import Port
from iron.device.tiles import CORE, PROGRAM_BYTES, ROWS, WORD, Channel, Coord, Direction, TileKind
from iron.ir.diagnostics import SimulationError
from iron.ir.dtypes import UINT32, Array
from iron.sim.host_memory import POISON

_SWITCH_BANKS = {"master", "slave", "rule", "mux", "demux"}
_QUEUE_BANKS = {"s2mm_queue": Direction.S2MM, "mm2s_queue": Direction.MM2S}
_CONTROL_BANKS = {"s2mm_control": Direction.S2MM, "mm2s_control": Direction.MM2S}
_TRACE_BANKS = {"trace_packet": trace.PORT, "memory_trace_packet": trace.MEMORY_PORT}

# Many tiles hold the same descriptors and settings.
_decoded = lru_cache(maxsize=4096)(Descriptor.decode)


@lru_cache(maxsize=4096)
def fields_of(layout: Layout, word: int) -> Mapping[str, int]:
    """The fields of a register of one word."""
    return layout.unpack([word])


@lru_cache(maxsize=4096)
def _registers_written(kind: TileKind, start: int, count: int) -> list[tuple[int, str, int]]:
    """For a write of `count` words at an offset: the position, bank and number of each register that reacts to it.

    A descriptor reacts once. Its word with the iteration counter also sets that, as the bank "iteration".
    """
    known, found = registers_of(kind), list[tuple[int, str, int]]()
    for position in range(count):
        if register := known.get(start + position * WORD):
            bank, number, word = register
            if word == 0 or position == 0:
                found.append((position, bank.name, number))
            if bank.name == "bd" and word == bank.layout["iteration_current"].word:
                found.append((position, "iteration", number))
    return found


class TileState:
    """What has been written to one tile."""

    def __init__(self, tile: Coord, fresh_word: int) -> None:
        self.kind, self._fresh_word = tile.kind, fresh_word
        self.registers: dict[int, int] = {}
        """By offset."""
        self.iterations: dict[int, int] = defaultdict(int)
        """The iteration counter of each descriptor."""
        self.program = bytearray()
        """A core's program memory, up to the last byte written."""

    @cached_property
    def memory(self) -> Array:
        return np.full(self.kind.memory // WORD, self._fresh_word, UINT32)

    @cached_property
    def written(self) -> Array:
        """For each word of memory, whether a core or the control code has written it."""
        return np.zeros(self.kind.memory // WORD, np.uint8)

    def bank(self, name: str) -> list[int]:
        """The first word of each register of a bank."""
        bank = BANKS[self.kind][name]
        return self._words(range(bank.base, bank.base + bank.size * bank.stride, bank.stride))

    def _words(self, offsets: range) -> list[int]:
        return list(map(self.registers.get, offsets, repeat(0)))

    def descriptor(self, number: int) -> Descriptor | None:
        """None if it is not marked valid."""
        bank = BANKS[self.kind]["bd"]
        first = bank.base + number * bank.stride
        return _decoded(self.kind, tuple(self._words(range(first, first + bank.layout.words * WORD, WORD))))


class AddressSpace:
    """Stores what is written, and calls the `on_` method that a register stands for."""

    def __init__(self, columns: int) -> None:
        self.columns = columns
        self.tiles: dict[Coord, TileState] = {}
        self.fresh_word = POISON
        """What memory holds before it is written."""

    def tile(self, tile: Coord) -> TileState:
        if tile not in self.tiles:
            if not (0 <= tile.col < self.columns and 0 <= tile.row < ROWS):
                raise SimulationError(f"there is no tile {tile} in {self.columns} columns of {ROWS} rows")
            self.tiles[tile] = TileState(tile, self.fresh_word)
        return self.tiles[tile]

    def read(self, tile: Coord, bank: str, number: int = 0) -> int:
        """The last value written to a register of a bank."""
        row = BANKS[tile.kind][bank]
        return self.tile(tile).registers.get(row.base + number * row.stride, 0)

    def peek(self, address: int) -> int:
        """The word at an address of the array."""
        tile, offset = split_address(address)
        state = self.tile(tile)
        if offset < tile.kind.memory:
            return int(state.memory[offset // WORD])
        return state.registers.get(offset, 0)

    def write(self, address: int, words: Sequence[int]) -> None:
        """Write consecutive words from an address of the array on."""
        tile, start = split_address(address)
        state, end = self.tile(tile), start + len(words) * WORD
        if start % WORD:
            raise SimulationError(f"a write to {start:#x} of tile {tile} is not aligned")
        if start < state.kind.memory:
            if end > state.kind.memory:
                raise SimulationError(
                    f"a write of {len(words)} words at {start:#x} runs past the memory of tile {tile}"
                )
            self.store(state.memory[start // WORD : end // WORD], words)
            state.written[start // WORD : end // WORD] = True
            return
        if state.kind is CORE and 0 <= (first := start - registers.PROGRAM_MEMORY) < PROGRAM_BYTES:
            if end > registers.PROGRAM_MEMORY + PROGRAM_BYTES:
                raise SimulationError(f"a write of {len(words)} words runs past the program memory of tile {tile}")
            state.program += bytes(max(0, first - len(state.program)))
            state.program[first : first + end - start] = np.array(words, "<u4").tobytes()
            return
        state.registers.update(zip(range(start, end, WORD), words, strict=True))
        for position, bank, number in _registers_written(state.kind, start, len(words)):
            self._react(tile, state, bank, number, words[position])

    def _react(self, tile: Coord, state: TileState, bank: str, number: int, word: int) -> None:
        if bank in _SWITCH_BANKS:
            self.on_switch_write()
        elif bank == "bd":
            self.on_descriptor_write(tile, number)
        elif bank == "iteration":
            state.iterations[number] = BD[state.kind]["iteration_current"].decode(word)
        elif bank == "lock":
            self.on_lock_write(tile, number, registers.LOCK["value"].decode(word))
        elif bank in _QUEUE_BANKS:
            task = fields_of(registers.QUEUE, word)
            self.on_push(Channel(tile, _QUEUE_BANKS[bank], number), task["bd"], task["repeat"], bool(task["token"]))
        elif bank in _CONTROL_BANKS:
            channel = Channel(tile, _CONTROL_BANKS[bank], number)
            self.on_channel_control(channel, fields_of(registers.CHANNEL_CONTROL, word))
        elif bank == "core_control":
            self.on_core_control(tile, fields_of(registers.CORE_CONTROL, word))
        elif bank in _TRACE_BANKS:
            self.on_trace_setup(tile, _TRACE_BANKS[bank], registers.TRACE_PACKET["id"].decode(word))

    def store(self, memory: Array, words: Sequence[int]) -> None:
        """The command processor writes to some of a tile's memory."""
        memory[:] = words

    def on_descriptor_write(self, tile: Coord, number: int) -> None:
        """A word of a buffer descriptor was written."""

    def on_lock_write(self, tile: Coord, number: int, value: int) -> None:
        """A lock was set to a value."""

    def on_push(self, channel: Channel, first: int, repeat: int, token: bool) -> None:
        """A task was queued: the chain of descriptors from `first`, `repeat` times, perhaps with a token at its end."""

    def on_channel_control(self, channel: Channel, fields: Mapping[str, int]) -> None:
        """A channel's control register was written."""

    def on_core_control(self, tile: Coord, fields: Mapping[str, int]) -> None:
        """A core's control register was written."""

    def on_switch_write(self) -> None:
        """Some route may have changed."""

    def on_trace_setup(self, tile: Coord, port: Port, packet: int) -> None:
        """The trace unit behind a port of a switch was given the id of its packets."""
