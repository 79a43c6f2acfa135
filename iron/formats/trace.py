"""The packets of the hardware's trace units in event-time mode, read into which slots were set in which cycles.

A buffer holds packets of eight words from any number of units. A unit's payloads make one stream of frames, most
significant byte first:

    0sss cccc                             slot s is set for one cycle, after c cycles with none
    100s sscc + 1 byte, 101s sscc + 2     the same with 10 and 18 bits of c
    1100 mmmm mmmm cccc                   the slots of mask m; 1101 00.. and 1101 01.. have 10 and 18 bits of c
    1110 nnnn, 1101 10nn + 1 byte         the frame before comes n more times
    1111 0o00 + 7 bytes                   start, with the timer; o says that frames before it were lost
    1101 11.. + 3 bytes                   stop, after 18 bits of cycles with none
    1111 1110, 1111 1111                  filler; 2**18 - 1 cycles with none

Repeats stay folded, so that time and memory follow the size of the buffer and not the length of the launch.
"""

import re
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from iron.device.switch import PACKET_HEADER, packet_header
from iron.device.tiles import WORD, Coord
from iron.device.trace import PACKET_WORDS
from iron.formats.txn import FormatError

_Integers = np.ndarray[Any, np.dtype[np.int64]]

_LONG_BITS = 18
_SYNC_CYCLES = (1 << _LONG_BITS) - 1
_HEXADECIMAL_WORDS = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:[0-9a-fA-F]{8}\s*+)++")


class _Form(NamedTuple):
    """A kind of frame. `number_bits` are its lowest, and above them stand `slot_bits`."""

    kind: str
    nbytes: int
    number_bits: int = 0
    slot_bits: int = 0


_FORMS_BY_PREFIX = {
    "0": _Form("slot", 1, 4, 3),
    "100": _Form("slot", 2, 10, 3),
    "101": _Form("slot", 3, _LONG_BITS, 3),
    "1100": _Form("mask", 2, 4, 8),
    "110100": _Form("mask", 3, 10, 8),
    "110101": _Form("mask", 4, _LONG_BITS, 8),
    "110110": _Form("repeat", 2, 10),
    "1110": _Form("repeat", 1, 4),
    "110111": _Form("stop", 4, _LONG_BITS),
    "11110000": _Form("start", 8, 56),
    "11110100": _Form("restart", 8, 56),
    "11111110": _Form("filler", 1),
    "11111111": _Form("sync", 1),
}
_FORMS = [
    next((form for prefix, form in _FORMS_BY_PREFIX.items() if f"{byte:08b}".startswith(prefix)), None)
    for byte in range(256)
]
"""By a frame's first byte."""


class PacketSource(NamedTuple):
    """What a packet's header says. The column counts from the edge of the device."""

    tile: Coord
    type: int
    packet: int


class Runs(NamedTuple):
    """Run i begins in cycle `starts[i]`. `counts[i]` times, it has `gaps[i]` idle cycles and one with `masks[i]`."""

    starts: _Integers
    masks: _Integers
    gaps: _Integers
    counts: _Integers

    def of(self, mask: int) -> "Runs":
        """Those that set any of some slots."""
        chosen = self.masks & mask != 0
        return Runs(*(column[chosen] for column in self))

    def set_before(self, cycles: _Integers) -> _Integers:
        """In how many cycles, of those before each of `cycles`, a slot is set."""
        if not len(self.starts):
            return np.zeros_like(cycles)
        run = np.maximum(0, np.searchsorted(self.starts, cycles, "right") - 1)
        within = np.clip((cycles - self.starts[run]) // (self.gaps[run] + 1), 0, self.counts[run])
        total: _Integers = (np.cumsum(self.counts) - self.counts)[run] + within
        return total

    def spans(self) -> Iterator[tuple[int, int]]:
        """The first cycle and the end of each stretch in which a slot is set."""
        first = end = 0
        for start, gap, count in zip(self.starts.tolist(), self.gaps.tolist(), self.counts.tolist(), strict=True):
            length = 1 if gap else count
            for at in range(start + gap, start + count * (gap + 1), gap + length):
                if at != end:
                    if end:
                        yield first, end
                    first = at
                end = at + length
        if end:
            yield first, end


class Recording(NamedTuple):
    """What one unit saw in one launch. Cycle 0 is the one in which it was started."""

    runs: Runs
    cycles: int
    stopped: bool
    """Whether its last frame is there. If not, the launch went on after `cycles`."""
    lost: tuple[tuple[int, int], ...]
    """The stretches of which it says nothing, because it had more to send than its stream could take."""


def decode(data: bytes) -> dict[PacketSource, Recording]:
    """The first launch in a trace buffer, which may also be given as hexadecimal words, as mlir-aie writes it."""
    if _HEXADECIMAL_WORDS.fullmatch(data):
        words = np.frombuffer(bytes.fromhex(data.decode("utf-8-sig")), ">u4")
    elif len(data) % WORD:
        raise FormatError(f"a trace is whole words of {WORD} bytes, and this has {len(data)} bytes")
    else:
        words = np.frombuffer(data, "<u4")
    packets = words[: len(words) - len(words) % PACKET_WORDS].reshape(-1, PACKET_WORDS)
    # What the hardware has not written is zeros, which no header is.
    packets = packets[packets[:, 0] != 0]
    packets = packets[np.argsort(packets[:, 0], kind="stable")]
    headers, firsts = np.unique(packets[:, 0], return_index=True)
    recordings = {}
    for header, own in zip(headers.tolist(), np.split(packets, firsts[1:]), strict=False):
        source = _source(header)
        recordings[source] = _recording(own[:, 1:].astype(">u4").tobytes(), source)
    return recordings


def _source(header: int) -> PacketSource:
    fields = PACKET_HEADER.unpack([header])
    source = PacketSource(Coord(fields["col"], fields["row"]), fields["type"], fields["id"])
    if header != packet_header(source.tile, source.packet, source.type):
        raise FormatError(f"{header:#010x} stands where a trace packet's header should, and is none")
    return source


def _frames(stream: bytes, source: PacketSource) -> Iterator[tuple[str, int, int]]:
    """The kind of each frame, its slots, and its number. A frame that the end of the buffer cuts short is left out."""
    at = 0
    while at < len(stream):
        if (form := _FORMS[stream[at]]) is None:
            raise FormatError(f"the trace of tile {source.tile} has byte {stream[at]:#x}, which starts no frame")
        kind, nbytes, number_bits, slot_bits = form
        if at + nbytes > len(stream):
            return
        slots, number = divmod(int.from_bytes(stream[at : at + nbytes], "big"), 1 << number_bits)
        yield kind, slots % (1 << slot_bits), number
        at += nbytes


def _recording(stream: bytes, source: PacketSource) -> Recording:
    frames = _frames(stream, source)
    if next(frames, ("",))[0] != "start":
        raise FormatError(f"the trace of tile {source.tile} does not begin with a start in event-time mode")
    table, lost = array("q"), list[tuple[int, int]]()
    now = mask = gap = 0
    stopped = False
    for kind, slots, number in frames:
        count = 1
        match kind:
            case "slot":
                mask, gap = 1 << slots, number
            case "mask":
                mask, gap = slots, number
            case "sync":
                mask, gap = 0, _SYNC_CYCLES - 1
            case "repeat":
                count = number
            case "filler":
                continue
            case "restart":
                # The event that started the unit also reset its timer.
                lost.append((now, max(now, number)))
                now, mask, gap = max(now, number), 0, 0
                continue
            case "stop":
                now, stopped = now + number, True
                break
            case _:
                break
        if table and (table[-3], table[-2]) == (mask, gap) and table[-4] + table[-1] * (gap + 1) == now:
            table[-1] += count
        elif mask and count:
            table.extend((now, mask, gap, count))
        now += count * (gap + 1)
    return Recording(Runs(*np.frombuffer(table, np.int64).reshape(-1, 4).T), now, stopped, tuple(lost))
