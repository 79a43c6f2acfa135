"""Choosing the columns of each part that is narrower than the array.

All columns are alike, so a design can move sideways. Steps that follow each other on different columns are switched
while the other runs, and programs that lie on different cores need not fit together.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby, pairwise
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from iron.device.tiles import PROGRAM_BYTES, SHIM, Coord, Device
from iron.ir.graph import Graph
from iron.ir.kernel import Kernel
from iron.ir.physical import PhysicalDesign
from iron.steps.parts import Orders, Part, by_weight

_RESTART_BYTES = 512
"""Restarting a tile takes about as long as writing so many bytes of a program."""


def spread_over_columns(orders: Orders, device: Device) -> dict[Part, Part]:
    """Each part at the columns where it costs least, given those of the parts that are switched to more often."""
    turns = [[part for part, _ in groupby(order)] for order in orders]
    switches = Counter(part for order in turns for part in order)
    neighbours = Counter(frozenset(pair) for order in turns for pair in pairwise(order))
    placed: dict[Part, Mapping[Coord, int]] = {}
    held, moved = Counter[Coord](), {}

    def cost(part: Part, sizes: Mapping[Coord, int]) -> tuple[int, int]:
        shared = {other: len(sizes.keys() & theirs.keys()) for other, theirs in placed.items()}
        restarts = sum(neighbours[frozenset((part, other))] * tiles for other, tiles in shared.items())
        excess = sum(min(size, max(0, held[tile] + size - PROGRAM_BYTES)) for tile, size in sizes.items())
        return restarts * _RESTART_BYTES + switches[part] * excess, sum(shared.values())

    for part in by_weight(orders):
        own = _program_sizes(part)
        options = {
            shift: {Coord(tile.col + shift, tile.row): size for tile, size in own.items()}
            for shift in _shifts(part.lowered.design, device)
        }
        shift = min(options, key=lambda shift: (cost(part, options[shift]), abs(shift)))
        placed[part] = options[shift]
        held.update(options[shift])
        design = replace(_shifted(part.lowered.design, shift), graph=replace(part.lowered.design.graph, device=device))
        moved[part] = replace(part, lowered=replace(part.lowered, design=design))
    return moved


def _program_sizes(part: Part) -> dict[Coord, int]:
    """For each tile that it must have to itself."""
    design = part.lowered.design
    sizes = {storage.tile: 0 for storage in design.storage if storage.tile.kind is not SHIM}
    return sizes | {core.tile: part.lowered.cores[name].code.size for name, core in design.cores.items()}


def _shifts(design: PhysicalDesign, device: Device) -> range:
    """A design for this very device stays where the user has pinned it."""
    graph, columns = design.graph, [tile.col for tile in design.tiles] or [0]
    pins = [*graph.cores.values(), *graph.links.values(), *graph.ends]
    if graph.device == device and any(getattr(each, "tile", None) for each in pins):
        return range(1)
    return range(-min(columns), device.columns - max(columns))


def _shifted(design: PhysicalDesign, columns: int) -> PhysicalDesign:
    copies: dict[int, Any] = {}

    def copy(thing: Any) -> Any:
        """Buffers and locks are compared by identity, so each is copied once."""
        if id(thing) not in copies:
            match thing:
                case Coord(col, row):
                    return Coord(col + columns, row)
                case Graph() | Kernel():
                    return thing
                case Struct():
                    copies[id(thing)] = type(thing)(*map(copy, astuple(thing)))
                case Mapping():
                    return {key: copy(value) for key, value in thing.items()}
                case tuple():
                    return type(thing)._make(map(copy, thing)) if hasattr(thing, "_make") else tuple(map(copy, thing))
                case _:
                    return thing
        return copies[id(thing)]

    shifted: PhysicalDesign = copy(design) if columns else design
    return shifted
