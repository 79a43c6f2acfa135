"""The register writes that hand the array from one design to the next.

The compiler keeps track of what the array holds (`Holdings`), and a switch writes only what the next design needs
and does not find. Its order is that of AMD's own reconfiguration by control code: stop the cores, hold the DMA channels
in reset, write programs, descriptors, locks and routes, then start the channels and the cores.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from iron.device import registers
from iron.device.registers import channel_register, register_address, register_at
from iron.device.switch import RULES_PER_SLAVE
from iron.device.tiles import CORE, WORD, Channel, Coord, Direction
from iron.emit.image import PROGRAM_LINE
from iron.formats.txn import BlockWrite, Op, Write
from iron.steps.islands import Island, Setup, Words, tile_at

_V = TypeVar("_V")
_GAP_WORDS = 7
"""Writing so many words again takes less time than starting another operation."""


class Holdings(Struct, frozen=True):
    """What the array is known to hold between two steps."""

    current: Setup | None = None
    """The design of the step before."""
    ready: frozenset[Island] = frozenset()
    """Those that are running, and wait for their next launch."""
    running: frozenset[Island] = frozenset()
    """All that may be running. Every other core and on-chip channel of the model is held in reset."""
    lines: Mapping[int, bytes] = {}
    tables: Mapping[int, Words] = {}
    registers: Mapping[int, int] = {}
    routes: Mapping[int, int | None] = {}
    """Those that are missing are 0, and None is unknown."""


class Switch(Struct, frozen=True, eq=False):
    """From one design to another."""

    early: tuple[Op, ...]
    """What the running design does not use, which may be written before it has finished."""
    late: tuple[Op, ...]
    program_bytes: int
    """How much of all that is program memory."""


class Transition(NamedTuple):
    """A switch to another design, and what the array then holds."""

    switch: Switch
    after: Holdings
    """Once the new design has run."""


def unknown_array(setups: Iterable[Setup]) -> Holdings:
    """A fresh array, on which nothing that these designs use is held in reset yet."""
    islands = [island for setup in setups for island in setup.islands]
    cores = sorted({tile for island in islands for tile in island.cores})
    channels = [channel for island in islands for channel in island.channels]
    # AMD's loader holds all of a tile's channels in reset while it writes the program.
    channels += [Channel(tile, way, number) for tile in cores for way in Direction for number in range(CORE.channels)]
    tiles = frozenset(tile for island in islands for tile in island.tiles)
    return Holdings(running=frozenset([Island(tiles, cores, dict.fromkeys(channels, 0))]))


def common(holdings: Sequence[Holdings]) -> Holdings:
    """What is known if the array may be in any of these states."""

    def agreed(a: Mapping[int, _V], b: Mapping[int, _V]) -> dict[int, _V]:
        return {key: value for key, value in a.items() if b.get(key) == value}

    def both(a: Holdings, b: Holdings) -> Holdings:
        routes = {
            address: a.routes.get(address, 0) if a.routes.get(address, 0) == b.routes.get(address, 0) else None
            for address in a.routes.keys() | b.routes.keys()
        }
        return Holdings(
            a.current if a.current is b.current else None,
            a.ready & b.ready,
            a.running | b.running,
            agreed(a.lines, b.lines),
            agreed(a.tables, b.tables),
            agreed(a.registers, b.registers),
            routes,
        )

    return reduce(both, holdings)


def switch_to(before: Holdings, setup: Setup) -> Transition:
    """Islands on tiles that the design before does not use are started while it still runs."""
    missing = [island for island in setup.islands if island not in before.ready]
    busy = [island.tiles for island in before.current.islands] if before.current else []
    apart = [island for island in missing if before.current and all(map(island.tiles.isdisjoint, busy))]
    others = [island for island in missing if island not in apart]
    routes = dict.fromkeys(_in_the_way(before.routes, setup.routes), 0) | dict(setup.routes)
    started, state = _install(before, apart, {})
    descriptors, state = _write_idle_descriptors(state, others)
    ports, state = _write_idle_routes(state, routes)
    late, state = _install(state, others, routes)
    lines = sum(len(_missing(island.lines, before.lines)) for island in missing)
    return Transition(
        Switch((*started, *descriptors, *ports), tuple(late), lines * PROGRAM_LINE), replace(state, current=setup)
    )


def restoring(before: Holdings, lines: Mapping[int, bytes]) -> Transition:
    """Put these lines back into program memory, and leave the tiles that this touches stopped."""
    missing = _missing(lines, before.lines)
    tiles = {tile_at(address) for address in missing}
    evicted = {island for island in before.running if not tiles.isdisjoint(island.tiles)}
    switch = Switch((), (*_stop(evicted), *_program_writes(missing)), len(missing) * PROGRAM_LINE)
    ready, running = before.ready - evicted, before.running - evicted
    return Transition(switch, replace(before, ready=ready, running=running, lines={**before.lines, **missing}))


def loading(fresh: Holdings, wanted: Holdings) -> list[Op]:
    """What an image writes, so that a fresh array holds all that `wanted` says."""
    routes = {address: word for address, word in wanted.routes.items() if word}
    start, _ = _install(
        replace(wanted, running=frozenset()), sorted(wanted.ready, key=lambda each: min(each.tiles)), {}
    )
    return [
        *_stop(fresh.running),
        *_program_writes(wanted.lines),
        *(BlockWrite(address, words) for address, words in wanted.tables.items()),
        *_writes({**wanted.registers, **routes}, {}),
        *start,
    ]


def _install(before: Holdings, islands: Sequence[Island], routes: Mapping[int, int]) -> tuple[list[Op], Holdings]:
    """Stop whatever runs on the tiles of these islands, and start them."""
    tiles = {tile for island in islands for tile in island.tiles}
    evicted = {island for island in before.running if not tiles.isdisjoint(island.tiles)}
    lines = _missing(_merged(island.lines for island in islands), before.lines)
    tables = _merged(island.tables for island in islands)
    descriptors = _merged(island.descriptors for island in islands)
    settings = _merged(island.settings for island in islands)
    new_routes = {**before.routes, **routes}
    ops = [
        *_stop(evicted),
        *_program_writes(lines),
        *(BlockWrite(address, words) for address, words in _missing(tables, before.tables).items()),
        *_writes(_missing(descriptors, before.registers), descriptors),
        *_writes(_missing(settings, before.registers), {}),
        *_writes(_missing(routes, before.routes), _known_routes(new_routes) if routes else {}),
        *_start(islands),
    ]
    spent = {address for island in islands for address in island.spent}
    kept = {address: words for address, words in before.tables.items() if not _overwrite(islands, address, words)}
    after = Holdings(
        before.current,
        (before.ready - evicted).union(islands),
        (before.running - evicted).union(islands),
        {**before.lines, **lines} if lines else before.lines,
        {address: words for address, words in (kept | tables).items() if address not in spent},
        {
            address: word
            for address, word in {**before.registers, **descriptors, **settings}.items()
            if address not in spent
        },
        new_routes,
    )
    return ops, after


def _write_idle_descriptors(before: Holdings, islands: Sequence[Island]) -> tuple[list[Op], Holdings]:
    """Those descriptors of the islands that no running channel can load."""
    in_use = _merged(island.descriptors for island in before.running)
    wanted = _merged(island.descriptors for island in islands)
    idle = {address: word for address, word in wanted.items() if address not in in_use}
    ops = list(_writes(_missing(idle, before.registers), idle))
    return ops, replace(before, registers={**before.registers, **idle})


def _write_idle_routes(before: Holdings, routes: Mapping[int, int]) -> tuple[list[Op], Holdings]:
    """Those registers that neither carry the streams of the running design nor would catch their words."""
    if not before.current:
        return [], before
    in_use = {*before.current.routes, *_in_the_way(routes, before.current.routes)}
    idle = {address: word for address, word in routes.items() if address not in in_use}
    after = {**before.routes, **idle}
    fillers = {address: word for address, word in _known_routes(after).items() if address not in in_use}
    return list(_writes(_missing(idle, before.routes), fillers)), replace(before, routes=after)


def _merged(mappings: Iterable[Mapping[int, _V]]) -> dict[int, _V]:
    merged: dict[int, _V] = {}
    for mapping in mappings:
        merged.update(mapping)
    return merged


def _missing(wanted: Mapping[int, _V], held: Mapping[int, object]) -> dict[int, _V]:
    return {address: value for address, value in wanted.items() if held.get(address) != value}


def _overwrite(islands: Sequence[Island], address: int, words: Words) -> bool:
    spans = (span for island in islands if tile_at(address) in island.tiles for span in island.occupied)
    return any(span.start < address + len(words) * WORD and address < span.stop for span in spans)


def _in_the_way(held: Mapping[int, int | None], wanted: Mapping[int, int]) -> Iterator[int]:
    """Registers of earlier routes that would catch words of the new ones. All others may stay for later steps."""
    slaves, arbiters = set(), set()
    for address, word in wanted.items():
        register, tile = register_at(address), tile_at(address)
        if register and register.bank.name == "slave":
            slaves.add((tile, register.number))
        elif register and register.bank.name == "rule":
            arbiters.add((tile, registers.RULE["arbiter"].decode(word)))
    for address, old in held.items():
        if old == 0 or address in wanted or not (register := register_at(address)):
            continue
        bank, tile = register.bank.name, tile_at(address)
        if bank == "master" and old is not None and registers.PACKET_MASTER["packet"].decode(old):
            catches = (tile, registers.PACKET_MASTER["arbiter"].decode(old)) in arbiters
        elif bank == "master":
            catches = old is None or (tile, registers.CIRCUIT_MASTER["slave"].decode(old)) in slaves
        else:
            catches = bank == "rule" and (tile, register.number // RULES_PER_SLAVE) in slaves
        if catches:
            yield address


def _known_routes(routes: Mapping[int, int | None]) -> dict[int, int]:
    """With the ports that are still 0, so that one block can pass over them."""
    unused = {address: 0 for tile in {tile_at(address) for address in routes} for address in _ports_of(tile)}
    return {address: word for address, word in {**unused, **routes}.items() if word is not None}


def _stop(islands: Iterable[Island]) -> Iterator[Op]:
    islands = list(islands)
    for tile in sorted({tile for island in islands for tile in island.cores}):
        yield Write(register_address(tile, "core_control"), registers.CORE_CONTROL.word(reset=1))
    for channel in sorted({channel for island in islands for channel in island.channels}):
        yield Write(channel_register(channel, "control"), registers.CHANNEL_CONTROL.word(reset=1))


def _start(islands: Sequence[Island]) -> Iterator[Op]:
    """A channel's queue follows its control register, so one block lets it out of reset and then pushes its task."""
    words = {}
    for channel, first in (each for island in islands for each in island.channels.items()):
        words[channel_register(channel, "control")] = 0
        words[channel_register(channel, "queue")] = registers.QUEUE.word(bd=first)
    yield from _writes(words, {})
    controls = [register_address(tile, "core_control") for island in islands for tile in island.cores]
    yield from (Write(control, 0) for control in controls)
    yield from (Write(control, registers.CORE_CONTROL.word(enable=1)) for control in controls)


def _program_writes(lines: Mapping[int, bytes]) -> Iterator[Op]:
    runs: list[list[int]] = []
    for address in sorted(lines):
        if runs and address == runs[-1][-1] + PROGRAM_LINE:
            runs[-1].append(address)
        else:
            runs.append([address])
    for run in runs:
        data = b"".join(lines[address] for address in run)
        yield BlockWrite(run[0], struct.unpack(f"<{len(data) // WORD}I", data))


def _writes(words: Mapping[int, int], fillers: Mapping[int, int]) -> Iterator[Op]:
    """Few operations for these words. A short gap between two is bridged if `fillers` has what it should hold."""
    runs: list[tuple[int, list[int]]] = []
    end = 0
    for address in sorted(words):
        gap = range(end, address, WORD)
        if runs and len(gap) <= _GAP_WORDS and all(between in fillers for between in gap):
            runs[-1][1].extend([*(fillers[between] for between in gap), words[address]])
        else:
            runs.append((address, [words[address]]))
        end = address + WORD
    for address, run in runs:
        yield Write(address, run[0]) if len(run) == 1 else BlockWrite(address, tuple(run))


@cache
def _ports_of(tile: Coord) -> list[int]:
    banks = registers.BANKS[tile.kind]
    return [register_address(tile, bank, number) for bank in ("master", "slave") for number in range(banks[bank].size)]
