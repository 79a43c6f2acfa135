"""A core's own ends of the stream switch, which it reads and writes a word at a time.

To the rest of the array each is one more channel of the core's tile, which has no descriptors.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from iron.device import registers, switch
from iron.device.tiles import Channel
from iron.ir.dtypes import UINT32
from iron.sim.copies import Payload
from iron.sim.dma import STREAM_WORDS, Burst, Receiver, Sender
from iron.sim.scheduler import Actor

if TYPE_CHECKING:
    from iron.sim.array import ArrayState


def _one_word(word: int) -> Payload:
    return Payload(np.array([word], UINT32), 0, ((1, 1),), 1)


class CoreInput(Receiver):
    """The stream into a core, which holds a few words until the core reads them."""

    def __init__(self, array: ArrayState, channel: Channel) -> None:
        super().__init__(array, channel)
        self._words: deque[tuple[int, bool]] = deque()
        self._reader: Actor | None = None
        self.payload = _one_word(0)
        self.begin()

    def __str__(self) -> str:
        return f"the stream into the core of tile {self.id.tile}"

    def get(self, reader: Actor) -> tuple[int, bool] | None:
        """A word and whether it ends a packet, or None until the reader is woken."""
        self._reader = reader
        if not self._words:
            return None
        self.scheduler.wake(self)
        return self._words.popleft()

    def begin(self) -> bool:
        self.moving = len(self._words) < STREAM_WORDS
        return self.moving

    def finish(self) -> None:
        assert self.payload
        self._words.append((int(self.payload.memory[0]), self.at_packet_end))
        self.moving, self.position = False, 0
        if self._reader:
            self.scheduler.wake(self._reader)


class CoreOutput(Sender):
    """The stream out of a core, which holds a few words until its receivers take them."""

    def __init__(self, array: ArrayState, channel: Channel) -> None:
        super().__init__(array, channel)
        self._writer: Actor | None = None

    def __str__(self) -> str:
        return f"the stream out of the core of tile {self.id.tile}"

    def put(self, writer: Actor, word: int, last: bool) -> bool:
        """Returns whether there was room. Where the switch routes packets, a packet's first word is its header."""
        if len(self.bursts) >= STREAM_WORDS:
            self._writer = writer
            return False
        is_header = self.open_packet is None and self._routes_packets()
        packet = switch.PACKET_HEADER["id"].decode(word) if is_header else self.open_packet
        route = self.routes.get(packet) or self.array.route(self, packet)
        self.open_packet = None if last else packet
        self.bursts.append(
            Burst(_one_word(word), route, route.header_receivers if is_header else route.receivers, last)
        )
        self.scheduler.wake(self)
        return True

    def step(self) -> None:
        while self.bursts and self._deliver(self.bursts[0]):
            self.bursts.popleft()
        if self._writer and len(self.bursts) < STREAM_WORDS:
            self.scheduler.wake(self._writer)
            self._writer = None

    def _routes_packets(self) -> bool:
        number = switch.SLAVES[self.id.tile.kind].index(switch.dma_port(self.id))
        return bool(registers.SLAVE["packet"].decode(self.array.read(self.id.tile, "slave", number)))
