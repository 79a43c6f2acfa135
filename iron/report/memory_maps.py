"""Each tile's memory map, and how much of its other resources is in use."""

from collections import Counter, defaultdict
from types import SimpleNamespace as Row

from iron.device.tiles import Coord, Direction
from iron.ir.physical import PhysicalDesign
from iron.report.colours import GREY, fifo_colours

WIDTH = 420


def tile_budgets(design: PhysicalDesign, shim_bds: Counter[Coord]) -> list[Row]:
    """`shim_bds` counts the descriptors that the control code uses."""
    colours = fifo_colours(design.graph)
    carried = {channel: route.fifos[0] for route in design.routes for channel in route.channels}
    fifos = {step.storage: carried[program.channel] for program in design.programs for step in program.steps}
    fifos |= {slot: port.fifo for core in design.cores.values() for port in core.ports for slot in port.slots}
    # A descriptor that iterates names only the first buffer of a link.
    for storage in design.storage:
        if storage.link and storage not in fifos:
            fifos[storage] = design.graph.ends_of(storage.link)[0].fifo
    blocks = defaultdict(list)
    for core in design.cores.values():
        blocks[core.tile].append(_block(core.tile, "the stack", 0, core.stack, "#3c4450"))
    for s in design.storage:
        blocks[s.tile].append(_block(s.tile, s.name, s.address, s.nbytes, colours[fifos[s]] if s in fifos else GREY))
    locks = Counter(lock.tile for lock in design.locks)
    bds = shim_bds + Counter(program.channel.tile for program in design.programs for _ in program.steps)
    channels = Counter(channel[:2] for channel in carried)
    return [
        Row(
            tile=tile,
            blocks=blocks[tile],
            banks=[WIDTH * bank // tile.kind.banks for bank in range(1, tile.kind.banks)],
            budget=[
                (sum(block.nbytes for block in blocks[tile]), tile.kind.memory),
                (locks[tile], tile.kind.locks),
                (bds[tile], tile.kind.bds),
                *((channels[tile, direction], tile.kind.channels) for direction in Direction),
            ],
        )
        for tile in sorted({*blocks, *locks, *(channel.tile for channel in carried)}, key=lambda t: (-min(t.row, 2), t))
    ]


def _block(tile: Coord, name: str, address: int, nbytes: int, colour: str) -> Row:
    scale = WIDTH / tile.kind.memory
    about = f"{name}: {nbytes} bytes at {address:#x}"
    return Row(
        x=round(address * scale, 1), width=round(max(1, nbytes * scale), 1), nbytes=nbytes, about=about, colour=colour
    )
