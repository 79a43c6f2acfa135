"""The physical design as MLIR that leaves aiecc no choice."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby
from types import SimpleNamespace as Row

from iron.codegen.mlir.types import memref_type
from iron.device import switch
from iron.device.switch import Port
from iron.device.tiles import CORE, SHIM, Coord, Direction
from iron.emit.configuration import cascade_directions
from iron.emit.core_texts import KERNELS_FILE, CoreTexts, functions_of
from iron.emit.text import Identifiers, one_line, render
from iron.formats import txn
from iron.ir import units
from iron.ir.arguments import KernelArguments
from iron.ir.control import ControlProgram
from iron.ir.dtypes import INT32, as_int32
from iron.ir.physical import CoreImage, DmaProgram, DmaStep, Hop, PhysicalDesign

_SHIM_ATTRIBUTES = f" {{controller_id = #aie.packet_info<pkt_type = 0, pkt_id = {switch.TOKEN_PACKET_ID}>}}"
_MEMORY_ATTRIBUTES = ' {allocation_scheme = "basic-sequential"}'


def tile_name(tile: Coord) -> str:
    """The name of a tile's value in the MLIR."""
    return f"%tile_{tile.col}_{tile.row}"


def module_names(design: PhysicalDesign) -> tuple[Identifiers, dict[str, str]]:
    """The names that are taken before any buffer has one, and the symbol of each runtime sequence."""
    functions, sequences = functions_of(core.kernel for core in design.cores.values()), design.graph.sequences
    names = Identifiers("main", *(f.name for f in functions), *(tile_name(tile)[1:] for tile in design.tiles))
    return names, {s.name: names.new(s.name if len(sequences) > 1 else "sequence") for s in sequences}


def physical_mlir(design: PhysicalDesign, cores: CoreTexts, sequences: Mapping[str, ControlProgram]) -> str:
    """The text of the module, with a runtime sequence for each control program."""
    graph, (names, symbols) = design.graph, module_names(design)
    return render(
        "physical.mlir.j2",
        title=one_line(f"Design {graph.name!r}, placed and routed by iron."),
        **tile_contents(design, cores, design.tiles, names, {}),
        switches=_switches(design),
        arguments=_arguments(graph.arguments, names),
        sequences=[_sequence(symbols[name], program, names) for name, program in sequences.items()],
    )


def _arguments(arguments: KernelArguments, names: Identifiers) -> list[Row]:
    """One that holds several tensors is words, and is named after the first."""
    rows = []
    for size, (first, *others) in zip(arguments.sizes, arguments.members, strict=True):
        tensor = arguments.tensors[first]
        type = memref_type(size, INT32) if others else memref_type(tensor.nbytes, tensor.dtype)
        rows.append(Row(name=names.new(f"arg_{tensor.name}"), type=type))
    return rows


def tile_contents(
    design: PhysicalDesign, cores: CoreTexts, tiles: list[Coord], names: Identifiers, symbols: dict[object, Row]
) -> dict[str, object]:
    """The tiles with their buffers, locks, cores and DMAs. Adds each buffer and lock to `symbols`."""
    # The prefixes keep these apart from the names that the templates make up.
    symbols |= {
        s: Row(
            name=names.new(f"buf_{s.name}"),
            tile=tile_name(s.tile),
            address=s.address,
            type=memref_type(s.nbytes, s.dtype),
            init=s.init and s.init.hex().upper(),
        )
        for s in design.storage
    }
    for lock in design.locks:
        symbols[lock] = Row(
            name=names.new(f"lock_{lock.name}"), tile=tile_name(lock.tile), number=lock.number, initial=lock.initial
        )

    def name_of(thing: object) -> str:
        return f"{'@' if isinstance(thing, str) else '%'}{symbols[thing].name}"

    return {
        "device": design.graph.device.name,
        "tiles": [
            (Row(name=tile_name(t), col=t.col, row=t.row), _SHIM_ATTRIBUTES if t.kind is SHIM else _MEMORY_ATTRIBUTES)
            for t in tiles
        ],
        "buffers": [symbols[storage] for storage in design.storage],
        "locks": [symbols[lock] for lock in design.locks],
        "functions": functions_of(core.kernel for core in design.cores.values()),
        "linked_functions": cores.functions,
        "kernels_file": KERNELS_FILE,
        "cores": [
            Row(
                title=one_line(f"Core {core.name!r}"),
                tile=tile_name(core.tile),
                body=cores.body(core, name_of),
                is_tight=cores.is_tight(core),
                stack=core.stack,
                cascade=_cascade_sides(core),
            )
            for core in design.cores.values()
        ],
        "dmas": [
            _dma(tile, list(programs), symbols) for tile, programs in groupby(design.programs, lambda p: p.channel.tile)
        ],
    }


def _cascade_sides(core: CoreImage) -> tuple[str, str] | None:
    """Those of its input and its output, if it has either."""
    if not any(core.cascade):
        return None
    from_west, to_east = cascade_directions(core)
    return "West" if from_west else "North", "East" if to_east else "South"


def _dma(tile: Coord, programs: list[DmaProgram], symbols: Mapping[object, Row]) -> Row:
    def step_row(step: DmaStep) -> Row:
        per_word, (wrap, stride, current) = units.per_word(step.storage.dtype), step.iteration
        return Row(
            id=step.id,
            next=step.next,
            buffer=symbols[step.storage],
            offset=step.offset * per_word,
            length=step.length * per_word,
            # Only memory tiles use dimensions, and their buffers are declared as words.
            sizes=[size for size, _ in step.dims],
            strides=[stride for _, stride in step.dims],
            pad=step.pad,
            iteration=wrap > 1 and (wrap, stride * per_word, current),
            packet=step.packet,
            acquire=symbols[step.acquire].name,
            release=symbols[step.release].name,
            units=step.units,
        )

    return Row(
        op="mem" if tile.kind is CORE else "memtile_dma",
        tile=tile_name(tile),
        units=sorted({step.units for program in programs for step in program.steps}),
        programs=[
            Row(
                direction=p.channel.direction.name,
                number=p.channel.number,
                pad_value=as_int32(p.pad_word),
                steps=list(map(step_row, p.steps)),
            )
            for p in programs
        ],
    )


def _switches(design: PhysicalDesign) -> list[Row]:
    """aiecc refuses two `aie.connect` with one source, so a fan-out is written as flows within the tile."""
    hops: dict[Coord, list[Hop]] = defaultdict(list)
    for hop in design.hops:
        hops[hop.tile].append(hop)
    rows = []
    for tile in sorted({*hops, *(merge.tile for merge in design.merges)}):
        channels = [channel for channel in design.host_channels if channel.tile == tile]
        dmas = {(switch.dma_port(c), c.direction): Port("DMA", c.number) for c in channels}
        circuits, fans, routed = [], [], set()
        for hop in (hop for hop in hops[tile] if hop.arbiter is None):
            if len(hop.masters) == 1:
                circuits.append((hop.slave, hop.masters[0]))
                continue
            # A flow names a shim's DMA directly, and aiecc then sets the mux itself.
            ends = [(hop.slave, Direction.MM2S), *((master, Direction.S2MM) for master in hop.masters)]
            source, *sinks = [dmas.get(end, end[0]) for end in ends]
            fans += [(source, sink) for sink in sinks]
            routed.update(ends)
        mux = []
        for (port, direction), dma in dmas.items():
            if (port, direction) not in routed:
                north = Port("North", port.number)
                mux.append((dma, north) if direction is Direction.MM2S else (north, dma))
        packet_hops = [hop for hop in hops[tile] if hop.arbiter is not None]
        merges = [merge for merge in design.merges if merge.tile == tile]
        rows.append(
            Row(tile=tile_name(tile), circuits=circuits, fans=fans, mux=mux, packet_hops=packet_hops, merges=merges)
        )
    return rows


_OPERANDS = {
    txn.Write: ("address", "value"),
    txn.MaskWrite: ("address", "value", "mask"),
    txn.AddressPatch: ("offset",),
    txn.Sync: ("col", "row", "direction", "channel", "columns", "rows"),
}


def _sequence(name: str, program: ControlProgram, names: Identifiers) -> Row:
    blocks = {
        op.data: Row(name=names.new(f"descriptors_{at}"), words=list(map(as_int32, op.data)))
        for at, op in enumerate(program.ops)
        if isinstance(op, txn.BlockWrite)
    }
    return Row(
        name=name,
        blocks=blocks.values(),
        constants=sorted({int(getattr(op, field)) for op in program.ops for field in _OPERANDS.get(type(op), ())}),
        ops=[
            (
                type(op).__name__,
                op,
                isinstance(op, txn.BlockWrite) and blocks[op.data],
                one_line(program.comments.get(at, "")),
            )
            for at, op in enumerate(program.ops)
        ],
    )
