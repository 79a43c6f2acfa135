"""What a design needs the array to hold, cut into islands that can be stopped and started by themselves.

An island is a group of tiles that share memory, locks or a cascade. Only streams lead out of it, and between steps
those are empty. So an island that the next designs leave alone can wait, running, until its own design comes back.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from functools import cache

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from iron.codegen.machine.core import MAIN, jump_to
from iron.codegen.main_function import symbols
from iron.device.registers import (
    BD,
    PROGRAM_MEMORY,
    address_of,
    register_address,
    register_at,
    split_address,
)
from iron.device.tiles import WORD, Channel, Coord, core_address
from iron.emit.configuration import configuration_ops
from iron.emit.image import PROGRAM_LINE
from iron.emit.machine_code import symbol_values
from iron.formats.txn import BlockWrite, MaskWrite, Write
from iron.ir.kernel import Role
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.lowering.stages import CorePrograms

_ROUTE_BANKS = ("master", "slave", "rule", "mux", "demux")
"""These are 0 after a reset, and a design relies on that."""

Words = tuple[int, ...]


class Island(Struct, frozen=True, eq=False):
    """The mappings are by address. Designs that have equal islands have the same object."""

    tiles: frozenset[Coord]
    cores: Sequence[Coord]
    channels: Mapping[Channel, int]
    """The descriptor at which each starts."""
    lines: Mapping[int, bytes] = {}
    """Of program memory."""
    tables: Mapping[int, Words] = {}
    """What data memory must start with."""
    descriptors: Mapping[int, int] = {}
    settings: Mapping[int, int] = {}
    """Locks, cascades and pad values."""
    spent: Set[int] = frozenset()
    """The registers and tables whose values are not known once it has run."""
    occupied: Sequence[range] = ()
    """All its data memory."""


class Setup(Struct, frozen=True, eq=False):
    """A design as it lies among the others."""

    design: PhysicalDesign
    cores: CorePrograms
    """With their routines at the addresses that they have there."""
    islands: Sequence[Island]
    routes: Mapping[int, int]


def setup_of(design: PhysicalDesign, cores: CorePrograms, known: dict[Hashable, Island]) -> Setup:
    """Sort a design's configuration by island, and by how it is switched.

    `known` collects the model's islands.
    """
    tables: dict[int, Words] = {}
    banks: dict[str, dict[int, int]] = defaultdict(dict)
    for op in configuration_ops(design):
        assert isinstance(op, Write | BlockWrite | MaskWrite)
        words = op.data if isinstance(op, BlockWrite) else (op.value,)
        if register := register_at(op.address):
            banks[register.bank.name].update((op.address + at * WORD, word) for at, word in enumerate(words))
        else:
            tables[op.address] = words
    tables.update(_static_data(design, cores))
    settings, spent, islands = banks["lock"] | banks["cascade"] | _pad_values(design), _spent(design), []
    for tiles in _groups(design):
        own = [core for core in design.cores.values() if core.tile in tiles]
        island = Island(
            tiles,
            sorted(core.tile for core in own),
            {each.channel: each.steps[0].id for each in design.programs if each.channel.tile in tiles},
            {address: line for core in own for address, line in _lines(design, cores, core)},
            {address: words for address, words in tables.items() if tile_at(address) in tiles},
            {address: word for address, word in banks["bd"].items() if tile_at(address) in tiles},
            {address: word for address, word in settings.items() if tile_at(address) in tiles},
            frozenset(address for address in spent if tile_at(address) in tiles),
            _occupied(design, tiles),
        )
        parts = island.channels, island.lines, island.tables, island.descriptors, island.settings
        islands.append(known.setdefault((tiles, island.spent, *(frozenset(each.items()) for each in parts)), island))
    routes = {address: word for bank in _ROUTE_BANKS for address, word in banks[bank].items()}
    return Setup(design, cores, islands, routes)


def relocated(
    design: PhysicalDesign, cores: CorePrograms, addresses: Mapping[Coord, Mapping[str, int]]
) -> CorePrograms:
    """The programs with their routines at these addresses. Cores that still have equal ones share them."""
    moved = {}
    programs = {}
    for name, core in design.cores.items():
        key = cores[name], *addresses[core.tile].values()
        if key not in moved:
            moved[key] = replace(cores[name], code=cores[name].code.moved(addresses[core.tile]))
        programs[name] = moved[key]
    return programs


def program_pieces(design: PhysicalDesign, cores: CorePrograms, core: CoreImage) -> Iterator[tuple[int, bytes]]:
    """Each routine at its address. A core starts at 0, so if its main routine lies elsewhere, that line jumps there."""
    code = cores[core.name].code
    if code.addresses[MAIN]:
        yield 0, jump_to(code.addresses[MAIN], design.graph.device.generation.architecture)
    program = code.link(symbol_values(core))
    for name, start in code.addresses.items():
        yield start, program[start : start + code.routines[name].size]


def _lines(design: PhysicalDesign, cores: CorePrograms, core: CoreImage) -> Iterator[tuple[int, bytes]]:
    for start, piece in program_pieces(design, cores, core):
        address = address_of(core.tile, PROGRAM_MEMORY + start)
        yield from ((address + at, piece[at : at + PROGRAM_LINE]) for at in range(0, len(piece), PROGRAM_LINE))


def _pad_values(design: PhysicalDesign) -> dict[int, int]:
    """With those that are 0, which another design may have changed."""
    if not design.graph.device.generation.has_pad_value:
        return {}
    padding = (program for program in design.programs if any(step.pad for step in program.steps))
    return {register_address(each.channel.tile, "pad_value", each.channel.number): each.pad_word for each in padding}


def _static_data(design: PhysicalDesign, cores: CorePrograms) -> Iterator[tuple[int, Words]]:
    """That of C++ kernels may hold addresses of functions, which have moved."""
    for name, core in design.cores.items():
        if core.kernel.statics is not None:
            storage = core.storage[core.kernel.statics]
            data = cores[name].code.static_data(core_address(core.tile, storage.tile, storage.address))
            words = np.frombuffer(data.ljust(storage.nbytes, b"\0"), "<u4")
            yield address_of(storage.tile, storage.address), tuple(words.tolist())


def _groups(design: PhysicalDesign) -> list[frozenset[Coord]]:
    reaches = [
        {program.channel.tile, step.storage.tile, step.acquire.tile, step.release.tile}
        for program in design.programs
        for step in program.steps
    ]
    for core in design.cores.values():
        things = (thing for thing in symbols(core).values() if not isinstance(thing, str))
        reaches.append({core.tile, *filter(None, core.cascade), *(thing.tile for thing in things)})
    groups: dict[Coord, frozenset[Coord]] = {}
    for tiles in reaches:
        joined = frozenset(tiles).union(*(groups.get(tile, ()) for tile in tiles))
        groups.update(dict.fromkeys(joined, joined))
    return sorted(set(groups.values()), key=min)


def _occupied(design: PhysicalDesign, tiles: Set[Coord]) -> list[range]:
    spans = [(core.tile, 0, core.stack) for core in design.cores.values()]
    spans += [(storage.tile, storage.address, storage.nbytes) for storage in design.storage]
    starts = ((address_of(tile, start), nbytes) for tile, start, nbytes in spans if tile in tiles)
    return [range(start, start + nbytes) for start, nbytes in starts]


def _spent(design: PhysicalDesign) -> set[int]:
    """Channels and cores take free buffers ahead of time, descriptors count iterations, and cores write their locals.

    A lock that starts at 0 counts objects or hands a buffer on, and a step ends only when all that is over. Only a
    descriptor that moves nothing may still be about to give one.
    """
    unsure = {core.gate for core in design.cores.values()}
    locks = [lock for lock in design.locks if lock.initial or lock in unsure]
    spent = set()
    for program in design.programs:
        tile = program.channel.tile
        counter = BD[tile.kind]["iteration_current"].word * WORD
        for step in program.steps:
            if step.iteration.wrap > 1:
                spent.add(register_address(tile, "bd", step.id) + counter)
            if not step.length:
                locks += [step.acquire, step.release]
    for core in design.cores.values():
        for number, storage in core.storage.items():
            if core.kernel.buffers[number].role is not Role.CONSTANT:
                spent.add(address_of(storage.tile, storage.address))
    return spent | {register_address(lock.tile, "lock", lock.number) for lock in locks}


@cache
def tile_at(address: int) -> Coord:
    """The tile that an address of the array lies in."""
    return split_address(address)[0]
