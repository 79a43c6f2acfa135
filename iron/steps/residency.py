"""Sharing program memory and buffer descriptors among the parts of a model, so that few need writing at a switch.

Each part was lowered as if it had the array to itself, with its programs at address 0 and its descriptors numbered
from 0. Here routines move to where they overwrite the least, and descriptors to numbers that the parts before and
after do not use. Those can then stay in place, or at least be written while the step before still runs.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from iron.codegen.machine.core import CoreCode
from iron.device.tiles import PROGRAM_BYTES, Coord
from iron.emit.configuration import descriptor_of
from iron.emit.image import PROGRAM_LINE
from iron.emit.machine_code import symbol_values
from iron.ir.physical import DmaProgram, PhysicalDesign
from iron.steps.parts import Orders, Part, by_weight


class _Piece(NamedTuple):
    """A routine on one tile. Programs that have the very same routine share one copy of it."""

    number: int
    size: int


_Users = frozenset[Part]
_Programs = tuple[tuple[Part, tuple[_Piece, ...]], ...]
"""All that one tile runs, with the main routine of each first."""


def place_routines(orders: Orders) -> dict[tuple[Part, Coord], dict[str, int]]:
    """The address of each routine of each core, by its name."""
    by_tile: dict[Coord, dict[Part, dict[str, _Piece]]] = defaultdict(dict)
    known: dict[Coord, dict[Hashable, _Piece]] = defaultdict(dict)
    for part in by_weight(orders):
        for name, core in part.lowered.design.cores.items():
            code = part.lowered.cores[name].code
            by_tile[core.tile][part] = _pieces(code, symbol_values(core), known[core.tile])
    place, addresses = cache(_Overlays(orders).place), {}
    for tile, programs in by_tile.items():
        placed = place(tuple((part, tuple(pieces.values())) for part, pieces in programs.items()))
        for (part, pieces), starts in zip(programs.items(), placed, strict=True):
            addresses[part, tile] = dict(zip(pieces, starts, strict=True))
    return addresses


def _pieces(code: CoreCode, symbols: Mapping[str, int], known: dict[Hashable, _Piece]) -> dict[str, _Piece]:
    @cache
    def piece(name: str) -> _Piece:
        routine, linked = code.routines[name], list[Hashable]()
        for symbol in (relocation.symbol for relocation in routine.relocations):
            if symbol.kind == "function":
                linked.append(piece(symbol.name))
            else:
                linked.append((symbol.offset, routine.labels.get(symbol.name), symbols.get(symbol.name)))
        return known.setdefault((routine.code, *linked), _Piece(len(known), routine.size))

    return {name: piece(name) for name in code.routines}


class _Overlays:
    """Places the routines of one tile. They overlap only if they do not all fit, and then where it costs least."""

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._reloads = cache(self._count_reloads)

    def place(self, programs: _Programs) -> list[list[int]]:
        """The start of each piece of each program. The first line is left for a jump to the one that is to run."""
        if len({pieces for _, pieces in programs}) == 1:
            return [_in_a_row(0, pieces) for _, pieces in programs]
        users = {
            piece: frozenset(part for part, own in programs if piece in own) for _, each in programs for piece in each
        }
        taken: list[tuple[range, _Users]] = []
        shared: dict[_Piece, int] = {}
        placed = []
        for part, pieces in programs:
            for piece in sorted(set(pieces) - shared.keys(), key=lambda piece: (-piece.size, piece.number)):
                if (start := self._cheapest(piece.size, users[piece], taken)) is not None:
                    shared[piece] = start
                    taken.append((range(start, start + piece.size), users[piece]))
            if shared.keys() >= set(pieces):
                placed.append([shared[piece] for piece in pieces])
                continue
            # The room between its other routines is too scattered, so it gets copies of them all.
            size = sum(piece.size for piece in pieces)
            start = self._cheapest(size, frozenset([part]), [each for each in taken if part not in each[1]]) or 0
            taken.append((range(start, start + size), frozenset([part])))
            placed.append(_in_a_row(start, pieces))
        return placed

    def _cheapest(self, size: int, users: _Users, taken: Sequence[tuple[range, _Users]]) -> int | None:
        """Routines that one program needs together must not overlap."""
        starts = {PROGRAM_LINE, PROGRAM_BYTES - size}
        starts |= {start for span, _ in taken for start in (span.start, span.stop, span.start - size)}
        costs = {}
        for start in sorted(start for start in starts if PROGRAM_LINE <= start <= PROGRAM_BYTES - size):
            others = [(span, owner) for span, owner in taken if span.start < start + size and start < span.stop]
            if not others:
                return start
            if all(users.isdisjoint(owner) for _, owner in others):
                costs[start] = self._cost(range(start, start + size), users, others)
        return min(costs, key=costs.__getitem__, default=None)

    def _cost(self, span: range, users: _Users, others: Sequence[tuple[range, _Users]]) -> int:
        """How many more bytes the launches write if a routine lies here."""
        edges = {edge for other, _ in others for edge in (other.start, other.stop) if edge in span}
        total = 0
        for start, stop in pairwise(sorted({span.start, span.stop, *edges})):
            owners = frozenset(owner for other, owner in others if start in other)
            total += (stop - start) * (self._reloads(owners | {users}) - self._reloads(owners))
        return total

    def _count_reloads(self, owners: frozenset[_Users]) -> int:
        """How often memory that these routines share is written, in one launch of each sequence."""
        if len(owners) < 2:
            return 0
        owner_of = {part: owner for owner in owners for part in owner}
        turns = (groupby(owner_of[part] for part in order if part in owner_of) for order in self._orders)
        return sum(1 for each in turns for _ in each)


def _in_a_row(start: int, pieces: Sequence[_Piece]) -> list[int]:
    return list(accumulate((piece.size for piece in pieces[:-1]), initial=start))


def spread_descriptors(orders: Orders) -> dict[Part, PhysicalDesign]:
    """Each part's design with its on-chip descriptors renumbered. Equal descriptors keep equal numbers."""
    neighbours = Counter(frozenset(pair) for order in orders for pair in pairwise(order))
    users: dict[tuple[Coord, int], list[Part]] = defaultdict(list)
    known: dict[Hashable, dict[int, int]] = {}

    def numbers_for(part: Part, tile: Coord, programs: Sequence[DmaProgram]) -> dict[int, int]:
        def crowding(number: int) -> tuple[int, int]:
            others = users[tile, number]
            return sum(neighbours[frozenset((part, other))] for other in others), len(others)

        pools: dict[range, list[int]] = defaultdict(list)
        for program in programs:
            pools[tile.kind.bds_of(program.channel.number)] += [step.id for step in program.steps]
        return {
            old: new
            for pool, ids in pools.items()
            for old, new in zip(sorted(ids), sorted(sorted(pool, key=crowding)[: len(ids)]), strict=True)
        }

    designs = {}
    for part in by_weight(orders):
        design, renumbered = part.lowered.design, list[DmaProgram]()
        for tile, group in groupby(design.programs, lambda program: program.channel.tile):
            programs = list(group)
            contents = tile, *((step.id, descriptor_of(tile, step)) for each in programs for step in each.steps)
            if contents not in known:
                known[contents] = numbers_for(part, tile, programs)
            for number in known[contents].values():
                users[tile, number].append(part)
            renumbered += [_renumbered(program, known[contents]) for program in programs]
        designs[part] = replace(design, programs=tuple(renumbered))
    return designs


def _renumbered(program: DmaProgram, numbers: Mapping[int, int]) -> DmaProgram:
    steps = tuple(step._replace(id=numbers[step.id], next=numbers[step.next]) for step in program.steps)
    return replace(program, steps=steps)
