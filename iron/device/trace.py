"""The trace units: the events that they can record, and the packets that they send.

A unit watches eight events, one in each slot. The numbers are those of aie-rt, and are the same on both generations.
"""

from enum import Enum

from iron.device.switch import Port
from iron.device.tiles import CORE, MEM, SHIM

SLOTS = 8
SLOTS_PER_REGISTER = 4
PACKET_WORDS = 8
"""A header, and seven words of frames."""
PACKET_TYPES = {CORE: 0, SHIM: 2, MEM: 3}
"""What the headers of each kind of tile say. Type 1 is that of the second unit of a core's tile, in its memory."""
PORT = Port("Trace", 0)
MEMORY_PORT = Port("Trace", 1)


class Stall(Enum):
    """Events that hold for as long as a core runs no instruction."""

    LOCK = 26
    CASCADE = 25
    DISABLED = 29


_FIRST_PORT_RUNNING = {CORE: 75, MEM: 80}
_EVENTS_PER_PORT = 4
PORT_RUNNING = {
    kind: range(first, first + SLOTS * _EVENTS_PER_PORT, _EVENTS_PER_PORT)
    for kind, first in _FIRST_PORT_RUNNING.items()
}
"""For each port that a switch is told to watch, the event that a word passes through it in this cycle."""

START_BROADCAST, STOP_BROADCAST = 15, 14
"""The lines of the event network on which a shim tells every tile to start and to stop."""
FIRST_BROADCAST = {CORE: 107, MEM: 142}
"""The event that line 0 raises in a tile. Those of the other lines follow."""
START_EVENT, STOP_EVENT = 127, 126
"""A shim's two user events, which control code can raise."""
