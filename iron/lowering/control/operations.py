"""From scheduled pushes and waits to the operations of a control program."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from iron.device.descriptor import Descriptor, Iteration
from iron.device.registers import BD, CHANNEL_CONTROL, QUEUE, address_of, register_address
from iron.device.switch import TOKEN_PACKET_ID
from iron.device.tiles import DDR_WINDOW, SHIM, TRANSLATED_ARGUMENTS, WORD, Channel
from iron.formats import txn
from iron.ir.affine import PARAMETER
from iron.ir.control import ChannelSummary, ControlProgram, ParameterPlan, Patch
from iron.ir.diagnostics import DesignError, listed
from iron.ir.graph import SEQUENCE_NUMBER
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.ir.runs import Run
from iron.ir.sequence import RuntimeSequence
from iron.lowering.control.tasks import ChannelTasks
from iron.lowering.control.waits import Await, Event, Push, Send
from iron.lowering.graph.parameters import WORDS_PER_UPDATE

_PDI = 1
"""The id that aiecc gives a module's only device."""
_ADDRESS_WORD = BD[SHIM]["address"].word


def control_program(
    design: PhysicalDesign,
    plan: ParameterPlan,
    sequence: RuntimeSequence,
    lanes: Sequence[ChannelTasks],
    events: Sequence[Event],
    optimize: bool,
) -> ControlProgram:
    writer = _Writer(design, plan)
    if plan.scratchpad:
        writer.add(txn.LoadPdi(_PDI), "firmware skips this if the design is already loaded")
        if plan.slots:
            writer.add(txn.CreateScratchpad(len(plan.slots) * WORD))

    def batch(item: tuple[int, Event]) -> object:
        at, event = item
        return at if not optimize else event.lane.channel.tile if isinstance(event, Push) else type(event)

    for _, items in groupby(enumerate(events), batch):
        group = [event for _, event in items]
        writer.pushes([event for event in group if isinstance(event, Push)])
        writer.syncs([event.lane for event in group if isinstance(event, Await)])
        for name in (name for event in group if isinstance(event, Send) for name in event.cores):
            writer.start_core(design.cores[name], sequence.number)
    pushes = [event for event in events if isinstance(event, Push)]
    written, pushed, awaited = (
        Counter[ChannelTasks](),
        Counter(p.lane for p in pushes),
        Counter(p.lane for p in pushes if p.token),
    )
    for push in pushes:
        written[push.lane] += 0 if push.resident else len(push.bds)
    summaries = [
        ChannelSummary(
            l.channel, _fifos(l), sum(t.words for t in l.tasks), written[l], pushed[l], awaited[l], l.remarks
        )
        for l in lanes  # noqa: E741
    ]
    return ControlProgram(
        tuple(writer.ops), writer.comments, tuple(writer.patches), tuple(summaries), writer.window_from
    )


def _fifos(lane: ChannelTasks) -> tuple[str, ...]:
    return tuple(lane.host.terminal.fifos) if lane.host.terminal else ()


def core_slots(plan: ParameterPlan, parameter: str | None) -> list[int]:
    return [i for i, slot in enumerate(plan.slots) if slot.use == "core" and slot.parameter.name == parameter]


def address_slots(plan: ParameterPlan, run: Run) -> tuple[int, int, list[tuple[int, int]]]:
    """A run's lowest byte offset, how far parameters can move it, and the (slot, multiplier) that do."""
    offset, reach, moves = run.offset * WORD, 0, []
    for term, step in run.shift.terms:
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


class _Writer:
    def __init__(self, design: PhysicalDesign, plan: ParameterPlan) -> None:
        self.graph, self.plan = design.graph, plan
        self.window_from = None if plan.scratchpad else TRANSLATED_ARGUMENTS
        self.ops: list[txn.Op] = []
        self.comments: dict[int, str] = {}
        self.patches: list[Patch] = []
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
        fresh = sorted(
            (bd, following, link, push.lane.channel.tile)
            for push in pushes
            if not push.resident
            for bd, following, link in zip(push.bds, (*push.bds[1:], None), push.task.links, strict=True)
        )
        for _, adjacent in groupby(enumerate(fresh), lambda item: item[1][0] - item[0]):
            block, words = [entry for _, entry in adjacent], []
            for _, following, (run, dims, wrap, step), _ in block:
                packet = None if run.packet is None else (run.packet, 0)
                descriptor = Descriptor(0, run.words, dims, (), Iteration(wrap, step), following, packet=packet)
                words += descriptor.encode(SHIM, self.graph.device.generation)
            self.add(txn.BlockWrite(register_address(block[0][3], "bd", block[0][0]), tuple(words)))
            for bd, _, link, tile in block:
                self._address(register_address(tile, "bd", bd) + _ADDRESS_WORD * WORD, link.run)
        for push in pushes:
            tile, direction, number = channel = push.lane.channel
            bank = direction.name.lower()
            if push.token and channel not in self._reporting:
                self._reporting.add(channel)
                field = CHANNEL_CONTROL["controller_id"]
                self.add(
                    txn.MaskWrite(
                        register_address(tile, f"{bank}_control", number), field.encode(TOKEN_PACKET_ID), field.mask
                    )
                )
            value = QUEUE.word(token=push.token, repeat=push.task.repeat, bd=push.bds[0])
            verb = "fill" if direction else "drain"
            self.add(
                txn.Write(register_address(tile, f"{bank}_queue", number), value), f"{verb} {listed(_fifos(push.lane))}"
            )

    def _address(self, register: int, run: Run) -> None:
        offset, reach, moves = address_slots(self.plan, run)
        tensor = self.graph.tensors[run.tensor]
        limit = (1 << 32) - DDR_WINDOW * (self.window_from is not None and run.tensor >= self.window_from)
        if offset + reach >= limit:
            raise DesignError(
                f"a transfer would start {offset + reach} bytes into {tensor.name!r}, "
                f"but control code can say offsets below {limit >> 30} GiB only",
                run.loc,
                hint="a single transfer may run on past that point; otherwise cut the tensor in two",
            )
        self.add(txn.AddressPatch(register, run.tensor, offset), repr(tensor.name))
        for index, multiplier in moves:
            self._add_slot(register, index, multiplier)

    def syncs(self, lanes: Sequence[ChannelTasks]) -> None:
        """One wait covers the same channel of adjacent columns."""
        ordered = sorted(lanes, key=lambda lane: (*lane.channel[1:], lane.channel.tile))
        for _, adjacent in groupby(
            enumerate(ordered), lambda item: (item[1].channel[1:], item[1].channel.tile.col - item[0])
        ):
            group = [lane for _, lane in adjacent]
            tile, direction, number = group[0].channel
            names = listed(name for lane in group for name in _fifos(lane))
            self.add(txn.Sync(tile.col, tile.row, direction, number, len(group)), f"wait for {names}")
