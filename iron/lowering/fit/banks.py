"""Keeping the buffers that a core's code uses in one cycle in different banks of its memory.

Two accesses that meet in a bank stall the core for a cycle. The machine code says which buffers meet and how often, and
that becomes a cost for the choice of addresses.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations, product
from typing import NamedTuple

from iron.codegen.machine.core import MAIN, CoreCode
from iron.codegen.machine.cycles import BlockingOperation, Called, Region, Step, StraightLine, walk
from iron.codegen.main_function import symbols
from iron.device.tiles import CORE
from iron.ir.physical import CoreImage, Storage

BANK_BYTES = CORE.memory // CORE.banks
_Buffers = tuple[str, ...]
"""The symbols of the buffers among which a pointer rotates."""


class RequestBytes(NamedTuple):
    """Some bytes of one of a tile's requests for memory."""

    request: int | None
    """Its position among them. None is the stack."""
    offset: int
    nbytes: int


class Rivalry(NamedTuple):
    """Two pieces of a tile's memory that are better kept in different banks."""

    first: RequestBytes
    second: RequestBytes
    cycles: float
    """In which the code accesses both."""

    def stalls(self, addresses: Mapping[int | None, int]) -> float:
        """Expected, if every byte of each is as likely as any other. None are counted until both have an address."""
        if self.first.request not in addresses or self.second.request not in addresses:
            return 0
        ours, theirs = (bank_shares(addresses[span.request] + span.offset, span.nbytes) for span in self[:2])
        return self.cycles * sum(share * theirs.get(bank, 0) for bank, share in ours.items())


@lru_cache(maxsize=1024)
def bank_shares(start: int, nbytes: int) -> dict[int, float]:
    """The banks that some bytes lie in, each with its share of them."""
    end = start + nbytes
    banks = range(start // BANK_BYTES, (end - 1) // BANK_BYTES + 1)
    return {bank: (min(end, (bank + 1) * BANK_BYTES) - max(start, bank * BANK_BYTES)) / nbytes for bank in banks}


def meeting_cycles(code: CoreCode, core: CoreImage) -> Iterator[tuple[Storage | None, Storage | None, float]]:
    """Pairs of buffers, with about how often one pass of the program uses both in one cycle. None is the stack."""
    named = symbols(core)
    main = code.routines[MAIN].timeline
    releases: Counter[object] = Counter()
    for step, times in walk(main):
        if isinstance(step, BlockingOperation) and step.action == "release" and step.lock:
            releases[named[step.lock]] += times
    turns: dict[Storage | None, int] = {slot: releases[port.release] for port in core.ports for slot in port.slots}
    for symbol_pair, count in _all_meetings(code).items():
        ours, theirs = ([_storage(named.get(symbol)) for symbol in buffers] for buffers in symbol_pair)
        pairs = list(product(ours, theirs))
        # Rings of one depth that turn equally often stay in step, so only their buffers of one number meet.
        if len(ours) == len(theirs) and turns.get(ours[0]) == turns.get(theirs[0]):
            pairs = list(zip(ours, theirs, strict=True))
        yield from ((first, second, count / len(pairs)) for first, second in pairs if first is not second)


def _storage(thing: object) -> Storage | None:
    return thing if isinstance(thing, Storage) else None


@lru_cache(maxsize=256)
def _all_meetings(code: CoreCode) -> Counter[tuple[_Buffers, _Buffers]]:
    cycles: Counter[tuple[_Buffers, _Buffers]] = Counter()
    for ours, theirs, count in _meetings(code, code.routines[MAIN].timeline, ()):
        cycles[ours, theirs] += count
    return cycles


def _meetings(
    code: CoreCode, timeline: Sequence[Step], pointers: Sequence[_Buffers]
) -> Iterator[tuple[_Buffers, _Buffers, int]]:
    def resolved(region: Region) -> _Buffers:
        return pointers[region] if isinstance(region, int) else region

    for step, times in walk(timeline):
        if isinstance(step, StraightLine):
            for meeting in step.meetings:
                for ours, theirs in combinations(map(resolved, meeting.regions), 2):
                    yield ours, theirs, times * meeting.count
        elif isinstance(step, Called) and not step.external:
            arguments = [resolved(region) for region in step.pointers]
            for ours, theirs, count in _meetings(code, code.routines[step.function].timeline, arguments):
                yield ours, theirs, times * count
