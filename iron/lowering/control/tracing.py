"""The operations that set a hardware trace up and start it before a launch, and stop it afterwards.

They are those that aiecc makes of `aie.trace`, in the same order.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from iron.device import registers, switch, trace
from iron.device.descriptor import Descriptor
from iron.device.registers import BANKS, BD, register_address
from iron.device.tiles import SHIM, WORD, Channel, Coord, Direction
from iron.formats import txn
from iron.ir.control import ControlProgram
from iron.ir.physical import PhysicalDesign
from iron.ir.trace import TRACE, TRACE_DESCRIPTOR, Collector, TracePlan, TraceUnit
from iron.lowering.control.operations import address_patch, reporting_tokens

Commented = tuple[txn.Op, str | None]

_WHOLE_CONTROLLER_ID = 0xFF00
"""Here aiecc writes all eight bits of the field, where for a drain it writes the five that an id has."""


def traced(program: ControlProgram, design: PhysicalDesign, plan: TracePlan) -> ControlProgram:
    """The same launch, between the start and the stop of the trace."""
    if not plan.collectors:
        return program
    shim = plan.collectors[0].channel.tile
    prologue = list(_prologue(design, plan, shim))
    # Loading an image resets the trace units, and so comes first.
    at = sum(isinstance(op, txn.LoadPdi) for op in program.ops[:1])
    own = [(op, program.comments.get(number)) for number, op in enumerate(program.ops)]
    ops = [*own[:at], *prologue, *own[at:], *_broadcast(shim, trace.STOP_BROADCAST, trace.STOP_EVENT, "stop the trace")]
    return replace(
        program,
        ops=tuple(op for op, _ in ops),
        comments={number: comment for number, (_, comment) in enumerate(ops) if comment},
        patches=tuple(patch._replace(op=patch.op + len(prologue)) for patch in program.patches),
        untraced=program,
    )


def _prologue(design: PhysicalDesign, plan: TracePlan, shim: Coord) -> Iterator[Commented]:
    for unit in plan.units:
        first, *rest = _unit(unit)
        yield first, f"what tile {unit.tile} traces"
        yield from ((op, None) for op in rest)
    for unit in plan.units:
        yield _reset_timer(unit.tile, trace.FIRST_BROADCAST[unit.tile.kind] + trace.START_BROADCAST), None
    for collector in plan.collectors:
        yield from _collect(design, collector)
    yield _reset_timer(shim, trace.START_EVENT), None
    yield from _broadcast(shim, trace.START_BROADCAST, trace.START_EVENT, "start the trace")


def _unit(unit: TraceUnit) -> Iterator[txn.Op]:
    tile, kind = unit.tile, unit.tile.kind
    lines = trace.FIRST_BROADCAST[kind]
    window = registers.TRACE_WINDOW.word(start=lines + trace.START_BROADCAST, stop=lines + trace.STOP_BROADCAST)
    yield txn.Write(register_address(tile, "trace_window"), window)
    header = registers.TRACE_PACKET.word(id=unit.packet, type=trace.PACKET_TYPES[kind])
    yield txn.Write(register_address(tile, "trace_packet"), header)
    channels = [probe for probe in unit.probes if isinstance(probe, Channel)]
    yield from _four_to_a_register(tile, "watched_ports", [_watched_port(channel) for channel in channels])
    events = [
        trace.PORT_RUNNING[kind][channels.index(probe)] if isinstance(probe, Channel) else probe.value
        for probe in unit.probes
    ]
    yield from _four_to_a_register(tile, "trace_events", events)


def _watched_port(channel: Channel) -> int:
    is_master = channel.direction is Direction.S2MM
    ports = (switch.MASTERS if is_master else switch.SLAVES)[channel.tile.kind]
    return registers.WATCHED_PORT.word(master=is_master, port=ports.index(switch.dma_port(channel)))


def _four_to_a_register(tile: Coord, bank: str, values: Sequence[int]) -> Iterator[txn.Op]:
    layout = BANKS[tile.kind][bank].layout
    for number, first in enumerate(range(0, len(values), trace.SLOTS_PER_REGISTER)):
        (word,) = layout.pack(dict(zip(layout.fields, values[first:], strict=False)))
        yield txn.Write(register_address(tile, bank, number), word)


def _reset_timer(tile: Coord, event: int) -> txn.Op:
    return txn.Write(register_address(tile, "timer_control"), registers.TIMER_CONTROL.word(reset_event=event))


def _collect(design: PhysicalDesign, collector: Collector) -> Iterator[Commented]:
    """The task never finishes unless the buffer fills. Its bursts are the shortest, so that little is held back."""
    graph, (tile, _, number) = design.graph, collector.channel
    words = Descriptor(0, collector.nbytes // WORD, packet=(0, 0)).encode(SHIM, graph.device.generation)
    burst = BD[SHIM]["burst"]
    words[burst.word] &= ~burst.mask
    descriptor = register_address(tile, "bd", TRACE_DESCRIPTOR)
    yield txn.BlockWrite(descriptor, tuple(words)), None
    register, tensor = descriptor + BD[SHIM]["address"].word * WORD, len(graph.tensors) - 1
    yield address_patch(graph.arguments, register, tensor, collector.offset, 0, graph.loc), repr(TRACE)
    yield replace(reporting_tokens(collector.channel), mask=_WHOLE_CONTROLLER_ID), None
    task = registers.QUEUE.word(token=1, bd=TRACE_DESCRIPTOR)
    yield txn.Write(register_address(tile, "s2mm_queue", number), task), "collect the trace"


def _broadcast(shim: Coord, line: int, event: int, comment: str) -> Iterator[Commented]:
    yield txn.Write(register_address(shim, "event_broadcast", line), event), comment
    yield txn.Write(register_address(shim, "event_generate"), event), None
