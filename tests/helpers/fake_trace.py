"""A stand-in for the hardware's trace units, which the simulator does not have.

It goes by the registers alone, at addresses and with event numbers of its own, and sends its packets through the
simulated switches. Its timeline is made up: only the totals are true, which are the cycles that each core ran and the
words that each channel moved.
"""

from collections import Counter
from itertools import pairwise
from unittest import mock

import numpy as np

from iron.device import switch
from iron.device.registers import split_address
from iron.formats import txn
from iron.sim import switches
from iron.sim.dma import DmaChannel

LOCK_STALL, IDLE_CYCLES = 26, 100
KINDS = {"core tile": (0x34000, 0x3FF00, 107, 75), "memory tile": (0x94000, 0xB0F00, 142, 80)}
"""Where the event registers and the port selection are, and the events of broadcast line 0 and of port 0 running."""


def frames(masks):
    """One unit's stream, given (cycles, mask) for each stretch. It uses the shortest frames, as the hardware does."""
    data, idle = bytearray(b"\xf0" + (324219).to_bytes(7, "big")), 0
    for cycles, mask in (stretch for stretch in masks if stretch[0]):
        if not mask:
            syncs, idle = divmod(idle + cycles, 0x3FFFF)
            data += b"\xff" * syncs
            continue
        data += _event(mask, idle)
        left = cycles - 1
        if idle and left:
            data += _event(mask, 0)
            left -= 1
        idle = 0
        while left:
            repeats = min(left, 1023)
            data += bytes([0xE0 | repeats]) if repeats < 16 else (0xD800 | repeats).to_bytes(2, "big")
            left -= repeats
    return bytes(data + (0xDC000000 | idle).to_bytes(4, "big"))


def _event(mask, idle):
    size = 0 if idle < 16 else 1 if idle < 1024 else 2
    bits = (4, 10, 18)[size]
    if mask.bit_count() == 1:
        return ((0b0, 0b100, 0b101)[size] << 3 + bits | mask.bit_length() - 1 << bits | idle).to_bytes(size + 1, "big")
    return ((0b1100, 0b110100, 0b110101)[size] << 8 + bits | mask << bits | idle).to_bytes(size + 2, "big")


def packets(stream, col, row, kind, packet):
    """As rows of eight words."""
    header = col << 21 | row << 16 | kind << 12 | packet
    header |= (1 - header.bit_count() % 2) << 31
    payloads = np.frombuffer(stream + b"\xfe" * (-len(stream) % 28), ">u4").reshape(-1, 7)
    return np.insert(payloads.astype(np.uint32), 0, header, axis=1)


class TraceUnits:
    """Watches one launch, and writes its trace afterwards."""

    def __init__(self, machine, code, first_column):
        self.machine, self.array, self.code, self.first_column = machine, machine.array, code, first_column
        self.words, self.before = Counter(), machine.cycles
        finish = DmaChannel.finish

        def counting(channel):
            self.words[channel.id.tile, channel.sends, switch.dma_port(channel.id)] += channel.payload.length
            finish(channel)

        self.counting = mock.patch.object(DmaChannel, "finish", counting)

    def __enter__(self):
        self.counting.start()

    def __exit__(self, failure, *_):
        self.counting.stop()
        if not failure and self.array.collectors:
            self.send()

    def lines_raised(self):
        """The broadcast lines on which a shim sent an event that the control code raised, in order."""
        registers = {}
        for op in txn.decode(self.code).ops:
            if isinstance(op, txn.Write) and split_address(op.address)[0].row == 0:
                registers[op.address] = op.value
                if split_address(op.address)[1] == 0x34008:
                    yield from (line for line in range(16) if registers.get(op.address + 8 + 4 * line) == op.value)

    def amounts(self, tile):
        """For each slot of a tile's unit that has an event: its cycles, or None for the lock stall."""
        events, ports, _, running = KINDS[tile.kind.name]
        registers, amounts = self.array.tile(tile).registers, {}
        for slot in range(8):
            event = registers.get(events + 0xE0 + slot // 4 * 4, 0) >> slot % 4 * 8 & 0xFF
            if event == LOCK_STALL and tile.row > 1:
                amounts[slot] = None
            elif event in range(running, running + 32, 4):
                number = (event - running) // 4
                master, port = divmod(registers[ports + number // 4 * 4] >> number % 4 * 8 & 0x3F, 32)
                amounts[slot] = self.words[tile, not master, (switch.SLAVES, switch.MASTERS)[master][tile.kind][port]]
        return amounts

    def send(self):
        ran = Counter(self.machine.cycles) - Counter(self.before)
        end = IDLE_CYCLES + max([*ran.values(), *self.words.values()])
        lines, arriving = list(self.lines_raised()), {channel: [] for channel in self.array.collectors}
        for tile, state in sorted(self.array.tiles.items()):
            events, _, line_0, _ = KINDS.get(tile.kind.name, (0, 0, 0, 0))
            window, header = (state.registers.get(events + at, 0) for at in (0xD0, 0xD4))
            if not tile.row or [(window >> 16 & 0xFF) - line_0, (window >> 24) - line_0] != lines:
                continue
            # Everything ends together, so each slot changes once.
            amounts = self.amounts(tile)
            edges = {slot: end - (ran[tile] if cycles is None else cycles) for slot, cycles in amounts.items()}
            times = sorted({0, end, *edges.values()})
            masks = [
                (stop - at, sum(1 << slot for slot in edges if (at >= edges[slot]) != (amounts[slot] is None)))
                for at, stop in pairwise(times)
            ]
            path = switches.trace(self.array, tile, switch.Port("Trace", 0), header & 31)
            ((channel, keeps_header),) = path.sinks
            assert keeps_header and not path.dead_ends
            own = packets(frames(masks), tile.col + self.first_column, tile.row, header >> 12, header & 31)
            arriving[channel] += enumerate(own.tolist())
        for channel, sent in arriving.items():
            descriptor = self.array.tile(channel.tile).descriptor(self.array.collectors[channel])
            memory, offset, _ = self.array.locate(channel, descriptor.address)
            assert offset + descriptor.length <= len(memory)
            words = [word for _, packet in sorted(sent) for word in packet][: descriptor.length]
            memory[offset : offset + len(words)] = words
