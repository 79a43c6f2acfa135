"""The register writes that set the array up once. Core programs are not among them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from iron.device import registers, switch
from iron.device.descriptor import Descriptor
from iron.device.registers import address_of, channel_register, register_address
from iron.device.tiles import WORD, Coord, Direction, dma_window
from iron.formats.txn import BlockWrite, MaskWrite, Op, Write
from iron.ir.physical import CoreImage, DmaProgram, DmaStep, Hop, Lock, PhysicalDesign
from iron.ir.trace import PacketMerge

_WHOLE_ID = registers.RULE["mask"].largest


def configuration_ops(design: PhysicalDesign) -> Iterator[Op]:
    """Hold the cores, set locks, constants, descriptors and switches, and then start the cores."""
    reset, enable = (registers.CORE_CONTROL[name].mask for name in ("reset", "enable"))
    controls = [register_address(core.tile, "core_control") for core in design.cores.values()]
    for control in controls:
        yield from (MaskWrite(control, reset, reset), MaskWrite(control, 0, reset))
    for lock in design.locks:
        yield Write(register_address(lock.tile, "lock", lock.number), registers.LOCK.word(value=lock.initial))
    for storage in design.storage:
        if storage.init:
            yield BlockWrite(
                address_of(storage.tile, storage.address), tuple(np.frombuffer(storage.init, "<u4").tolist())
            )
    for program in design.programs:
        yield from _dma(design, program)
    for hop in design.hops:
        yield from _hop(hop)
    for merge in design.merges:
        yield from _merge(merge)
    yield from _muxes(design)
    for core in (core for core in design.cores.values() if any(core.cascade)):
        from_west, to_east = cascade_directions(core)
        yield Write(
            register_address(core.tile, "cascade"), registers.CASCADE.word(from_west=from_west, to_east=to_east)
        )
    yield from (MaskWrite(control, enable, enable) for control in controls)


def cascade_directions(core: CoreImage) -> tuple[bool, bool]:
    """Whether the input comes from the west, and whether the output goes east."""
    source, sink = (other is not None and other.row == core.tile.row for other in core.cascade)
    return source, sink


def descriptor_of(tile: Coord, step: DmaStep) -> Descriptor:
    """One step of a DMA program, as the channel of that tile addresses it."""

    def lock_id(lock: Lock) -> int:
        return dma_window(tile, lock.tile) * tile.kind.locks + lock.number

    return Descriptor(
        address=(dma_window(tile, step.storage.tile) * tile.kind.memory + step.storage.address) // WORD + step.offset,
        length=step.length,
        dims=step.dims,
        pad=step.pad,
        iteration=step.iteration,
        next=step.next,
        acquire=(lock_id(step.acquire), -step.units),
        release=(lock_id(step.release), step.units),
        packet=None if step.packet is None else (step.packet, 0),
    )


def _dma(design: PhysicalDesign, program: DmaProgram) -> Iterator[Op]:
    tile, _, number = program.channel
    for step in program.steps:
        words = descriptor_of(tile, step).encode(tile.kind, design.graph.device.generation)
        yield BlockWrite(register_address(tile, "bd", step.id), tuple(words))
    if program.pad_word:
        yield Write(register_address(tile, "pad_value", number), program.pad_word)
    yield Write(channel_register(program.channel, "queue"), registers.QUEUE.word(bd=program.steps[0].id))
    yield Write(channel_register(program.channel, "control"), registers.CHANNEL_CONTROL.word(enable=1))


def _hop(hop: Hop) -> Iterator[Op]:
    tile, slave = hop.tile, switch.SLAVES[hop.tile.kind].index(hop.slave)
    for i, master in enumerate(hop.masters):
        if hop.arbiter is None:
            value = registers.CIRCUIT_MASTER.word(enable=1, slave=slave)
        else:
            msels = sum(1 << hop.rules.index(packet) for packet in hop.packets[i])
            value = registers.PACKET_MASTER.word(
                enable=1, packet=1, drop_header=master in hop.drops, msels=msels, arbiter=hop.arbiter
            )
        yield Write(register_address(tile, "master", switch.MASTERS[tile.kind].index(master)), value)
    yield Write(register_address(tile, "slave", slave), registers.SLAVE.word(enable=1, packet=hop.arbiter is not None))
    for msel, packet in enumerate(hop.rules):
        rule = registers.RULE.word(id=packet, mask=_WHOLE_ID, enable=1, msel=msel, arbiter=hop.arbiter or 0)
        yield Write(register_address(tile, "rule", slave * switch.RULES_PER_SLAVE + msel), rule)


def _merge(merge: PacketMerge) -> Iterator[Op]:
    """A rule with an empty mask takes every id."""
    tile, arbiter = merge.tile, merge.arbiter
    master = registers.PACKET_MASTER.word(enable=1, packet=1, msels=1, arbiter=arbiter)
    yield Write(register_address(tile, "master", switch.MASTERS[tile.kind].index(merge.master)), master)
    for slave in map(switch.SLAVES[tile.kind].index, merge.slaves):
        yield Write(register_address(tile, "slave", slave), registers.SLAVE.word(enable=1, packet=1))
        rule = registers.RULE.word(enable=1, arbiter=arbiter)
        yield Write(register_address(tile, "rule", slave * switch.RULES_PER_SLAVE), rule)


def _muxes(design: PhysicalDesign) -> Iterator[Op]:
    fields = defaultdict(list)
    for channel in design.host_channels:
        bank, layout = ("mux", registers.MUX) if channel.direction is Direction.MM2S else ("demux", registers.DEMUX)
        fields[register_address(channel.tile, bank)].append(layout[f"south{switch.dma_port(channel).number}"])
    for address, chosen in fields.items():
        yield MaskWrite(address, sum(f.encode(registers.MUX_DMA) for f in chosen), sum(f.mask for f in chosen))
