"""From scheduled pushes and waits to the operations of a control program."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from iron.device.descriptor import Descriptor, Iteration
from iron.device.registers import BD, CHANNEL_CONTROL, QUEUE, address_of, channel_register, register_address
from iron.device.switch import TOKEN_PACKET_ID
from iron.device.tiles import SHIM, WORD, Channel, Direction
from iron.formats import txn
from iron.ir.affine import PARAMETER
from iron.ir.arguments import KernelArguments
from iron.ir.control import ChannelSummary, ControlProgram, ParameterPlan, Patch
from iron.ir.diagnostics import DesignError, Loc, listed
from iron.ir.graph import SEQUENCE_NUMBER
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.ir.runs import Run
from iron.ir.sequence import IndexElement, RuntimeSequence
from iron.lowering.control.subsumption import HostDescriptor
from iron.lowering.control.tasks import ChannelTasks
from iron.lowering.control.waits import Await, Event, Push, Send
from iron.lowering.graph.parameters import WORDS_PER_UPDATE

_T = TypeVar("_T")

_PDI = 1
"""The id that aiecc gives a module's only device."""
_OFFSET_LIMIT = 1 << 32
_ADDRESS_WORD = BD[SHIM]["address"].word


def control_program(
    design: PhysicalDesign,
    plan: ParameterPlan,
    sequence: RuntimeSequence,
    shims: Sequence[ChannelTasks],
    events: Sequence[Event],
    optimize: bool,
) -> ControlProgram:
    """The register writes and waits of one launch, and where its parameters are patched in."""
    writer = _Writer(design, plan)
    if plan.scratchpad:
        writer.add(txn.LoadPdi(_PDI), "firmware skips this if the design is already loaded")
        if plan.slots:
            writer.add(txn.CreateScratchpad(len(plan.slots) * WORD))
    for batch in _batches(events, optimize):
        writer.pushes([event for event in batch if isinstance(event, Push)])
        writer.syncs([event.shim for event in batch if isinstance(event, Await)])
        for event in batch:
            for name in event.cores if isinstance(event, Send) else ():
                writer.start_core(design.cores[name], sequence.number)
    summaries = _summaries(shims, [event for event in events if isinstance(event, Push)])
    return ControlProgram(tuple(writer.ops), writer.comments, tuple(writer.patches), summaries, tuple(writer.indices))


def _batches(events: Sequence[Event], optimize: bool) -> list[list[Event]]:
    """Neighbouring events that can share operations: pushes on one shim, or waits."""

    def kind(event: Event) -> object:
        return event.shim.channel.tile if isinstance(event, Push) else type(event)

    if not optimize:
        return [[event] for event in events]
    return [list(batch) for _, batch in groupby(events, kind)]


def _summaries(shims: Sequence[ChannelTasks], pushes: Sequence[Push]) -> tuple[ChannelSummary, ...]:
    by_shim = defaultdict(list)
    for push in pushes:
        by_shim[push.shim].append(push)
    summaries = []
    for shim in shims:
        own = by_shim[shim]
        words = sum(task.words for task in shim.tasks)
        written = sum(len(push.bds) for push in own if not push.resident)
        awaited = sum(push.token for push in own)
        summaries.append(ChannelSummary(shim.channel, shim.fifos, words, written, len(own), awaited, shim.remarks))
    return tuple(summaries)


def _consecutive(items: Iterable[_T], number: Callable[[_T], int]) -> list[list[_T]]:
    """Cut a sequence wherever an item's number is not one more than that of the item before."""
    runs: list[list[_T]] = []
    for item in items:
        if runs and number(item) == number(runs[-1][-1]) + 1:
            runs[-1].append(item)
        else:
            runs.append([item])
    return runs


def core_slots(plan: ParameterPlan, parameter: str | None) -> list[int]:
    """The slots through which cores are given a parameter."""
    return [i for i, slot in enumerate(plan.slots) if slot.use == "core" and slot.parameter.name == parameter]


def address_slots(plan: ParameterPlan, run: Run) -> tuple[int, int, list[tuple[int, int]]]:
    """A run's lowest byte offset, how far parameters can move it, and the (slot, multiplier) that do."""
    offset, reach, moves = run.offset * WORD, 0, []
    for term, step in run.shift.terms:
        if isinstance(term, IndexElement):
            continue
        index, slot = next(
            (i, s)
            for i, s in enumerate(plan.slots)
            if s.use == "addr" and PARAMETER + s.parameter.name == term and s.sign * step > 0
        )
        assert slot.parameter.bounds
        offset += slot.origin * step
        reach += max(map(slot.word, slot.parameter.bounds)) * abs(step)
        moves.append((index, abs(step)))
    return offset, reach, moves


def address_patch(
    arguments: KernelArguments, register: int, tensor: int, offset: int, reach: int, loc: Loc | None
) -> txn.AddressPatch:
    """Points a descriptor at a byte of a tensor. Parameters may move it on by up to `reach` bytes."""
    argument, start = arguments.places[tensor]
    if start + offset + reach >= _OFFSET_LIMIT:
        raise DesignError(
            f"a transfer would start {start + offset + reach} bytes into {arguments.describe(argument)}, "
            f"but control code can say offsets below {_OFFSET_LIMIT >> 30} GiB only",
            loc,
            hint="a single transfer may run on past that point; otherwise use smaller tensors, or five at most",
        )
    return txn.AddressPatch(register, argument, start + offset)


def reporting_tokens(channel: Channel) -> txn.MaskWrite:
    """Gives a shim channel the id by which its tokens find the command processor."""
    control = channel_register(channel, "control")
    field = CHANNEL_CONTROL["controller_id"]
    return txn.MaskWrite(control, field.encode(TOKEN_PACKET_ID), field.mask)


class _Writer:
    def __init__(self, design: PhysicalDesign, plan: ParameterPlan) -> None:
        self.graph, self.plan = design.graph, plan
        self.ops: list[txn.Op] = []
        self.comments: dict[int, str] = {}
        self.patches: list[Patch] = []
        self.indices: list[tuple[IndexElement, Loc | None]] = []
        self._index_slots: dict[IndexElement, int] = {}
        self._reporting: set[Channel] = set()

    def add(self, op: txn.Op, comment: str | None = None) -> None:
        if comment:
            self.comments[len(self.ops)] = comment
        self.ops.append(op)

    def _add_slot(self, address: int, slot: int, multiplier: int) -> None:
        """Add a slot to what the last operation wrote: on the device, or by patching that operation."""
        if self.plan.scratchpad:
            by_value = self.plan.slots[slot].use == "core"
            function, operand = (txn.Update.ADD, 0) if by_value else (txn.Update.MULTIPLY, multiplier)
            self.add(txn.UpdateFromScratchpad(address, slot, function, operand))
        else:
            self.patches.append(Patch(len(self.ops) - 1, slot, multiplier))

    def start_core(self, core: CoreImage, sequence: int) -> None:
        for number, storage in core.storage.items():
            name, address = core.kernel.buffers[number].parameter, address_of(storage.tile, storage.address)
            if name == SEQUENCE_NUMBER:
                self.add(txn.Write(address, sequence), f"tell {core.name!r} which sequence this is")
            for part, slot in enumerate(core_slots(self.plan, name)):
                word = address + part * WORDS_PER_UPDATE * WORD
                self.add(txn.Write(word, 0), f"{self.plan.slots[slot].name!r} for {core.name!r}")
                self._add_slot(word, slot, 1)
        assert core.gate
        self.add(txn.Write(register_address(core.gate.tile, "lock", core.gate.number), 1), f"start {core.name!r}")

    def pushes(self, pushes: Sequence[Push]) -> None:
        """Pushes on one shim: its descriptors in as few block writes as may be, their addresses, the pushes."""
        fresh: dict[int, tuple[HostDescriptor, int | None]] = {}
        for push in pushes:
            if not push.resident:
                following = (*push.bds[1:], None)
                fresh.update(zip(push.bds, zip(push.task.chain, following, strict=True), strict=True))
        for block in _consecutive(sorted(fresh), int):
            tile = pushes[0].shim.channel.tile
            words = [word for bd in block for word in self._encoded(*fresh[bd])]
            self.add(txn.BlockWrite(register_address(tile, "bd", block[0]), tuple(words)))
            for bd in block:
                self._address(register_address(tile, "bd", bd) + _ADDRESS_WORD * WORD, fresh[bd][0].run)
        for push in pushes:
            self._start(push)

    def _encoded(self, descriptor: HostDescriptor, following: int | None) -> list[int]:
        """Its address is patched in afterwards."""
        run, iteration = descriptor.run, Iteration(descriptor.wrap, descriptor.step)
        packet = None if run.packet is None else (run.packet, 0)
        fields = Descriptor(0, run.words, descriptor.dims, iteration=iteration, next=following, packet=packet)
        return fields.encode(SHIM, self.graph.device.generation)

    def _start(self, push: Push) -> None:
        channel = push.shim.channel
        if push.token and channel not in self._reporting:
            self._reporting.add(channel)
            self.add(reporting_tokens(channel))
        value = QUEUE.word(token=push.token, repeat=push.task.repeat, bd=push.bds[0])
        verb = "fill" if channel.direction is Direction.MM2S else "drain"
        self.add(txn.Write(channel_register(channel, "queue"), value), f"{verb} {listed(push.shim.fifos)}")

    def _index_slot(self, element: IndexElement, loc: Loc | None) -> int:
        if element not in self._index_slots:
            self._index_slots[element] = len(self.plan.slots) + len(self.indices)
            self.indices.append((element, loc))
        return self._index_slots[element]

    def _address(self, register: int, run: Run) -> None:
        offset, reach, moves = address_slots(self.plan, run)
        for term, step in run.shift.terms:
            if isinstance(term, IndexElement):
                reach += max(0, (term.length - 1) * step)
                moves.append((self._index_slot(term, run.loc), step))
        patch = address_patch(self.graph.arguments, register, run.tensor, offset, reach, run.loc)
        self.add(patch, repr(self.graph.tensors[run.tensor].name))
        for index, multiplier in moves:
            self._add_slot(register, index, multiplier)

    def syncs(self, shims: Sequence[ChannelTasks]) -> None:
        """One wait covers the same channel of adjacent columns."""
        alike = defaultdict(list)
        for shim in sorted(shims, key=lambda shim: shim.channel):
            alike[shim.channel.direction, shim.channel.number].append(shim)
        for (direction, number), same_channel in sorted(alike.items()):
            for group in _consecutive(same_channel, lambda shim: shim.channel.tile.col):
                tile, names = group[0].channel.tile, listed(name for shim in group for name in shim.fifos)
                self.add(txn.Sync(tile.col, tile.row, direction, number, len(group)), f"wait for {names}")
