"""Giving each terminal a DMA channel, and each endless program its descriptors."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from iron.device.tiles import NEIGHBOUR_CHANNELS, SHIM, Channel, Coord, Direction
from iron.ir.connection import Connection, Terminal
from iron.ir.diagnostics import FitError, listed
from iron.lowering.fit.budget import Claim, over_budget
from iron.lowering.fit.rings import RingProgram, Visit


class Assignment(NamedTuple):
    channel: Channel
    visits: Sequence[Visit]
    first_bd: int


def assign_channels(
    connections: Sequence[Connection],
    tiles: Mapping[Terminal, Coord],
    programs: Mapping[Terminal, RingProgram],
    spilled: Collection[str],
) -> dict[Terminal, Assignment]:
    """`spilled` links have buffers in a neighbouring memory tile, which only some channels reach."""
    # A switch joins two channels of its own DMA only if they have the same number.
    groups: dict[Coord, list[list[Terminal]]] = defaultdict(list)
    for connection in connections:
        home = tiles[connection.source]
        looped = [sink for sink in connection.sinks if tiles[sink] == home and home.kind is not SHIM][:1]
        groups[home].append([connection.source, *looped])
        for sink in (sink for sink in connection.sinks if sink not in looped):
            groups[tiles[sink]].append([sink])
    assignments: dict[Terminal, Assignment] = {}
    for tile, members in groups.items():
        assignments |= _assign_tile(tile, members, programs, spilled)
    return assignments


def _pin(terminal: Terminal) -> int | None:
    return next((end.channel for end in terminal.ends if end.channel is not None), None)


def _assign_tile(
    tile: Coord, groups: list[list[Terminal]], programs: Mapping[Terminal, RingProgram], spilled: Collection[str]
) -> dict[Terminal, Assignment]:
    kind, terminals = tile.kind, [terminal for group in groups for terminal in group]
    pool = len(kind.bds_of(0))
    visits = {t: programs[t].plain if t in programs else [] for t in terminals}
    # Iteration ties a ring's buffers together in memory, so it is used only as far as descriptors run short.
    foldable = sorted((t for t in terminals if t in programs), key=lambda t: len(programs[t].folded) - len(visits[t]))
    while not (numbers := _search(tile, groups, {t: len(v) for t, v in visits.items()}, spilled)):
        short = sum(map(len, visits.values())) > kind.bds
        terminal = next((t for t in foldable if short or _pin(t) is None or len(visits[t]) > pool), None)
        if terminal is None:
            raise _refusal(tile, terminals, visits)
        foldable.remove(terminal)
        visits[terminal] = programs[terminal].folded
    assignments, used = {}, [0] * kind.bd_pools
    for terminal, number in sorted(numbers.items(), key=lambda item: (item[0].sends, item[1])):
        first = kind.bds_of(number)[0] + used[number % kind.bd_pools]
        used[number % kind.bd_pools] += len(visits[terminal])
        assignments[terminal] = Assignment(Channel(tile, Direction(terminal.sends), number), visits[terminal], first)
    return assignments


def _search(
    tile: Coord, groups: list[list[Terminal]], sizes: Mapping[Terminal, int], spilled: Collection[str]
) -> dict[Terminal, int] | None:
    kind = tile.kind

    def choices(group: list[Terminal]) -> list[int]:
        near = any(end.owner in spilled for terminal in group for end in terminal.ends)
        return [
            n for n in range(NEIGHBOUR_CHANNELS if near else kind.channels) if all(_pin(t) in (None, n) for t in group)
        ]

    options = sorted(((choices(group), group) for group in groups), key=lambda o: (len(o[0]), -len(o[1])))
    failed: set[object] = set()

    def extend(at: int, taken: frozenset[tuple[bool, int]], room: tuple[int, ...]) -> dict[Terminal, int] | None:
        if at == len(options):
            return {}
        if (at, taken, room) in failed:
            return None
        numbers, group = options[at]
        for number in numbers:
            wanted = {(terminal.sends, number) for terminal in group}
            left = tuple(r - sum(sizes[t] for t in group) * (p == number % kind.bd_pools) for p, r in enumerate(room))
            if (
                taken.isdisjoint(wanted)
                and min(left) >= 0
                and (rest := extend(at + 1, taken | wanted, left)) is not None
            ):
                return dict.fromkeys(group, number) | rest
        failed.add((at, taken, room))
        return None

    return extend(0, frozenset(), (len(kind.bds_of(0)),) * kind.bd_pools) if sum(sizes.values()) <= kind.bds else None


def _refusal(tile: Coord, terminals: Sequence[Terminal], visits: Mapping[Terminal, Sequence[Visit]]) -> FitError:
    kind, at = tile.kind, terminals[0].order[0].loc
    claims = {t: Claim(listed(t.fifos), len(visits[t]), t.order[0].loc) for t in terminals}
    pinned = [(t, pin) for t in terminals if (pin := _pin(t)) is not None]
    for parity, name in enumerate(("even", "odd")[: kind.bd_pools * (kind.bd_pools > 1)]):
        own = [claims[terminal] for terminal, pin in pinned if pin % kind.bd_pools == parity]
        if sum(claim.amount for claim in own) > len(kind.bds_of(parity)):
            unit = f"buffer descriptors on its {name} channels, out"
            hint = "pin one FIFO to an even channel and one to an odd, or leave the channels free"
            return over_budget(f"{kind.name} {tile}", unit, own, len(kind.bds_of(parity)), at, hint)
    if sum(claim.amount for claim in claims.values()) > kind.bds:
        return over_budget(
            f"{kind.name} {tile}", "buffer descriptors", list(claims.values()), kind.bds, at, "use smaller depths"
        )
    notes = [
        (claim.loc, f"{claim.what} needs {claim.amount} descriptors" + f" on channel {_pin(t)}" * (_pin(t) is not None))
        for t, claim in claims.items()
    ]
    return FitError(
        f"the DMA channels of {kind.name} {tile} cannot be shared out", at, notes, "free or change the pinned channels"
    )
