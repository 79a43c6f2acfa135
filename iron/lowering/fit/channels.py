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
    """A terminal's channel, and its descriptors, which have consecutive ids."""

    channel: Channel
    visits: Sequence[Visit]
    first_bd: int


def assign_channels(
    connections: Sequence[Connection],
    tiles: Mapping[Terminal, Coord],
    programs: Mapping[Terminal, RingProgram],
    spilled: Collection[str],
) -> dict[Terminal, Assignment]:
    """A channel for every terminal. `spilled` links have buffers in a neighbouring memory tile, which few reach."""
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
        direction = Direction.MM2S if terminal.sends else Direction.S2MM
        assignments[terminal] = Assignment(Channel(tile, direction, number), visits[terminal], first)
    return assignments


def _search(
    tile: Coord, groups: list[list[Terminal]], sizes: Mapping[Terminal, int], spilled: Collection[str]
) -> dict[Terminal, int] | None:
    """Channel numbers at which every pool has enough descriptors, by backtracking. A group has one number."""
    kind = tile.kind

    def choices(group: list[Terminal]) -> list[int]:
        near = any(end.owner in spilled for terminal in group for end in terminal.ends)
        numbers = range(NEIGHBOUR_CHANNELS if near else kind.channels)
        return [number for number in numbers if all(_pin(terminal) in (None, number) for terminal in group)]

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
            left = list(room)
            left[number % kind.bd_pools] -= sum(sizes[terminal] for terminal in group)
            if not taken.isdisjoint(wanted) or min(left) < 0:
                continue
            if (rest := extend(at + 1, taken | wanted, tuple(left))) is not None:
                return dict.fromkeys(group, number) | rest
        failed.add((at, taken, room))
        return None

    if sum(sizes.values()) > kind.bds:
        return None
    return extend(0, frozenset(), (len(kind.bds_of(0)),) * kind.bd_pools)


def _refusal(tile: Coord, terminals: Sequence[Terminal], visits: Mapping[Terminal, Sequence[Visit]]) -> FitError:
    kind, at = tile.kind, terminals[0].order[0].loc
    claims = {t: Claim(listed(t.fifos), len(visits[t]), t.order[0].loc) for t in terminals}
    pinned = [(t, pin) for t in terminals if (pin := _pin(t)) is not None]
    for parity, name in enumerate(("even", "odd") if kind.bd_pools > 1 else ()):
        own = [claims[terminal] for terminal, pin in pinned if pin % kind.bd_pools == parity]
        if sum(claim.amount for claim in own) > len(kind.bds_of(parity)):
            unit = f"buffer descriptors on its {name} channels, out"
            hint = "pin one FIFO to an even channel and one to an odd, or leave the channels free"
            return over_budget(f"{kind.name} {tile}", unit, own, len(kind.bds_of(parity)), at, hint)
    if sum(claim.amount for claim in claims.values()) > kind.bds:
        return over_budget(
            f"{kind.name} {tile}", "buffer descriptors", list(claims.values()), kind.bds, at, "use smaller depths"
        )
    notes = []
    for terminal, claim in claims.items():
        where = "" if _pin(terminal) is None else f" on channel {_pin(terminal)}"
        notes.append((claim.loc, f"{claim.what} needs {claim.amount} descriptors{where}"))
    message, hint = f"the DMA channels of {kind.name} {tile} cannot be shared out", "free or change the pinned channels"
    if not pinned:
        hint = f"only channels 0 to {NEIGHBOUR_CHANNELS - 1} reach a neighbour's memory; use smaller objects or depths"
    return FitError(message, at, notes, hint)
