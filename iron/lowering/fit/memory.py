"""Fitting buffers into the memories of tiles."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import inf
from random import Random

from msgspec import Struct

from iron.device.tiles import CORE, WORD, Coord
from iron.ir.diagnostics import FitError, Loc
from iron.ir.whole_numbers import rounded_up
from iron.lowering.fit.banks import Rivalry
from iron.lowering.fit.budget import ALIGNMENT

_ORDERS_TRIED = 12


class Request(Struct, frozen=True, eq=False):
    """Bytes that must lie together."""

    name: str
    loc: Loc
    nbytes: int
    tiles: Sequence[Coord]
    """Where it may go, its home first."""
    address: int | None = None
    channels: int = 0
    """How many DMA channels of a memory tile use it. Only some channels can reach a neighbour."""


def choose_tiles(
    requests: Sequence[Request], reserved: Mapping[Coord, int], refusal: Callable[[Coord], FitError]
) -> dict[Request, Coord]:
    """Keep everything at home, except that an overfull tile spills to its roomiest neighbours."""
    tiles = {request: request.tiles[0] for request in requests}
    used: dict[Coord, int] = defaultdict(int, reserved)
    for request, tile in tiles.items():
        used[tile] += request.nbytes
    for tile in sorted(used):
        while (excess := used[tile] - tile.kind.memory) > 0:
            moves = [
                (request, other)
                for request in requests
                if tiles[request] == tile and request.address is None
                for other in request.tiles
                if used[other] + request.nbytes <= other.kind.memory
            ]
            if not moves:
                raise refusal(tile)
            fewest = min(request.channels for request, _ in moves)
            moves = [(request, other) for request, other in moves if request.channels == fewest]
            # The smallest that is enough, or else the largest.
            request, other = min(moves, key=lambda m: (m[0].nbytes < excess, abs(m[0].nbytes - excess), used[m[1]]))
            tiles[request] = other
            used[tile] -= request.nbytes
            used[other] += request.nbytes
    return tiles


def choose_addresses(
    tile: Coord, requests: Sequence[Request], reserved: int, rivalries: Sequence[Rivalry] = ()
) -> list[int]:
    """In a core, spread over the banks so that loads, stores and DMAs seldom meet; if that fails, pack.

    While the core's code would still stall, other orders of the requests are tried.
    """
    order = sorted(range(len(requests)), key=lambda number: -requests[number].nbytes)
    best, least, random = None, inf, Random(0)
    # The first try ignores the rivalries, so that they never cost a design its fit.
    for attempt in range(_ORDERS_TRIED if rivalries else 1):
        for banks in (CORE.banks, 1) if tile.kind is CORE else (1,):
            if addresses := _lay_out(tile, requests, order, reserved, banks, rivalries if attempt else ()):
                if (stalls := sum(rivalry.stalls(addresses) for rivalry in rivalries)) < least:
                    best, least = addresses, stalls
                break
        if not least:
            break
        if attempt:
            random.shuffle(order)
    if best:
        return [best[number] for number in range(len(requests))]
    pinned = [request for request in requests if request.address is not None]
    notes = [(request.loc, f"{request.name} is pinned to {request.address}") for request in pinned]
    message = f"the pinned addresses leave no gap large enough for the other buffers of tile {tile}"
    raise FitError(message, pinned[0].loc, notes, "move the pins together, or free them")


def _lay_out(
    tile: Coord,
    requests: Sequence[Request],
    order: Sequence[int],
    reserved: int,
    banks: int,
    rivalries: Sequence[Rivalry],
) -> dict[int | None, int] | None:
    """Addresses by position. Pinned requests go first; then each where it stalls least, and in the emptiest bank."""
    gaps = [(reserved, tile.kind.memory)]
    addresses: dict[int | None, int] = {None: 0}
    unit, bank_bytes = ALIGNMENT if tile.kind is CORE else WORD, tile.kind.memory // banks
    tenants = [0] * banks
    for number in sorted(order, key=lambda number: requests[number].address is None):
        request = requests[number]
        starts: list[int] = []
        if request.address is None:
            for low, high in gaps:
                starts += [low, *range(rounded_up(low, bank_bytes), high, bank_bytes)]
        elif request.address % unit == 0:
            starts = [request.address]
        fits = [(s, low, high) for s in starts for low, high in gaps if low <= s and s + request.nbytes <= high]
        if not fits and request.address is not None:
            raise FitError(
                f"{request.name} cannot have {request.nbytes} bytes at address {request.address} of tile {tile}",
                request.loc,
                hint=f"choose a multiple of {unit} inside the free ranges {', '.join(f'{a}..{b}' for a, b in gaps)}",
            )
        if not fits:
            return None
        own = [rivalry for rivalry in rivalries if number in (rivalry.first.request, rivalry.second.request)]
        stalls = {start: sum(rivalry.stalls(addresses | {number: start}) for rivalry in own) for start, _, _ in fits}
        start, low, high = min(fits, key=lambda fit: (stalls[fit[0]], tenants[fit[0] // bank_bytes]))
        addresses[number], end = start, start + request.nbytes
        for bank in range(start // bank_bytes, (end - 1) // bank_bytes + 1):
            tenants[bank] += 1
        gaps.remove((low, high))
        gaps += [(first, last) for first, last in ((low, start), (end, high)) if first < last]
        gaps.sort()
    return addresses
