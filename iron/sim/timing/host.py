"""The command processor and the shim channels, as the bytes of the control code drive them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import ceil
from typing import NamedTuple

from iron.device.descriptor import Descriptor
from iron.device.registers import BD, QUEUE, Register, registers_of, split_address
from iron.device.tiles import SHIM, WORD, Channel, Coord, Direction
from iron.formats import txn
from iron.ir import pattern
from iron.ir.diagnostics import listed
from iron.ir.physical import PhysicalDesign
from iron.sim.timing.costs import Costs
from iron.sim.timing.plan import Activity, Give, Party, Serve, Spend, Step, Take, rolled

_START_UP = Activity("start a task")
_IDLE = Activity("wait for a push", busy=False)
_NAMES: Mapping[type, str] = {
    txn.BlockWrite: "write descriptors",
    txn.AddressPatch: "patch an address",
    txn.UpdateFromScratchpad: "apply a parameter",
    txn.Sync: "take a token",
}


class Link(NamedTuple):
    """One descriptor of a task's chain."""

    descriptor: Descriptor
    tensor: int
    offset: int
    """In bytes."""


class Task(NamedTuple):
    links: tuple[Link, ...]
    repeat: int
    token: bool

    @property
    def words(self) -> int:
        return self.repeat * sum(link.descriptor.length for link in self.links)


def nanoseconds(op: txn.Op, costs: Costs) -> float:
    match op:
        case txn.BlockWrite(data=data):
            return costs.write + costs.block_word * len(data)
        case txn.AddressPatch():
            return costs.address_patch
        case txn.MaskWrite() | txn.MaskPoll() | txn.UpdateFromScratchpad():
            return costs.masked_write
        case txn.Sync(columns=columns, rows=rows):
            return costs.write * columns * rows
        case _:
            return costs.write


def loading_nanoseconds(configuration: Iterable[txn.Op], cores: int, costs: Costs) -> float:
    """Setting the array up. The configuration holds no core programs, so those get an assumed size."""
    return sum(nanoseconds(op, costs) for op in configuration) + cores * costs.program / WORD * costs.block_word


class Host:
    """Reads a control code into its tasks and the steps of the command processor."""

    def __init__(self, design: PhysicalDesign, control_code: bytes, costs: Costs) -> None:
        self._design, self._costs = design, costs
        self._fifos = {c: listed(route.fifos) for route in design.routes for c in (route.source, *route.sinks)}
        self._bds: dict[tuple[Coord, int], list[int]] = defaultdict(lambda: [0] * BD[SHIM].words)
        self._addresses: dict[tuple[Coord, int], tuple[int, int]] = {}
        self._decoded: dict[tuple[int, ...], Descriptor | None] = {}
        self.tasks: dict[Channel, list[Task]] = defaultdict(list)
        self.ops = txn.decode(control_code).ops
        self.control = Party(
            "control", "the control code", rolled([step for op in self.ops for step in self._steps(op)])
        )
        self.charges = _charges(self.tasks, costs)
        self.descriptors = Counter(tile for tile, _ in self._bds)
        """How many each shim uses."""

    def _steps(self, op: txn.Op) -> Iterator[Step]:
        if isinstance(op, txn.Sync):
            for tile in (Coord(op.col + c, op.row + r) for c in range(op.columns) for r in range(op.rows)):
                channel = Channel(tile, Direction(op.direction), op.channel)
                yield Take((channel, "tokens"), 1, Activity("wait for", self._fifos[channel], busy=False))
        yield Spend(
            self._costs.cycles(nanoseconds(op, self._costs)), Activity(_NAMES.get(type(op), "write a register"))
        )
        if isinstance(op, txn.AddressPatch):
            for tile, register, _ in _registers(op.address, [0]):
                self._addresses[tile, register.number] = op.argument, op.offset
        elif isinstance(op, txn.Write | txn.BlockWrite):
            words = op.data if isinstance(op, txn.BlockWrite) else [op.value]
            for tile, (bank, number, word), value in _registers(op.address, words):
                if bank.name == "bd":
                    self._bds[tile, number][word] = value
                elif bank.name == "lock":
                    yield Give((tile, number), value)
                elif bank.name.endswith("_queue"):
                    channel = Channel(tile, Direction[bank.name[:4].upper()], number)
                    self.tasks[channel].append(self._task(tile, QUEUE.unpack([value])))
                    yield Give((channel, "pushed"))

    def _task(self, tile: Coord, push: Mapping[str, int]) -> Task:
        links = []
        number: int | None = push["bd"]
        while number is not None:
            if (words := tuple(self._bds[tile, number])) not in self._decoded:
                self._decoded[words] = Descriptor.decode(SHIM, words)
            descriptor = self._decoded[words]
            assert descriptor
            links.append(Link(descriptor, *self._addresses[tile, number]))
            number = descriptor.next
        return Task(tuple(links), push["repeat"], bool(push["token"]))

    def shims(self, untimed: Collection[Channel]) -> Iterator[Party]:
        """The tasks of `untimed` channels run as if the array were always ready for them."""
        costs, tensors = self._costs, self._design.graph.tensors
        for channel, tasks in sorted(self.tasks.items()):
            reads = channel.direction is Direction.MM2S
            first, later = (costs.first_read, costs.next_read) if reads else (costs.first_write, costs.next_write)
            steps: list[Step] = []
            for task, charge in zip(tasks, self.charges[channel], strict=True):
                names = dict.fromkeys(tensors[link.tensor].name for link in task.links)
                activity = Activity("read" if reads else "write", listed(names))
                load = charge / task.words / costs.bandwidth * costs.clock / 1000
                steps += [
                    Take((channel, "pushed"), 1, _IDLE),
                    Spend(costs.cycles(later if steps else first), _START_UP),
                    Spend(ceil(task.words * max(load, WORD / costs.stream)), activity)
                    if channel in untimed
                    else Serve(channel, task.words, load, activity),
                    *[Give((channel, "tokens"))] * task.token,
                ]
            yield Party(
                "shim", f"the host's {'fill' if reads else 'drain'} of {self._fifos[channel]}", rolled(steps), [channel]
            )


def _registers(address: int, words: Sequence[int]) -> Iterator[tuple[Coord, Register, int]]:
    tile, offset = split_address(address)
    known = registers_of(tile.kind)
    return ((tile, register, word) for i, word in enumerate(words) if (register := known.get(offset + i * WORD)))


def _charges(tasks: Mapping[Channel, Sequence[Task]], costs: Costs) -> dict[Channel, list[float]]:
    """The bytes of host memory's bandwidth that each task takes. Short runs take more than they move.

    Channels that walk a tensor side by side, as the columns of a matrix product do, make one longer run.
    """
    starts: dict[object, set[int]] = defaultdict(set)

    def beside(channel: Channel, turn: int, link: Link) -> set[int]:
        return starts[channel.direction, turn, link.tensor, link.descriptor.dims]

    def charge(channel: Channel, turn: int, link: Link) -> float:
        dims = pattern.normalise(link.descriptor.dims) or ((1, 1),)
        run = WORD * (min(link.descriptor.length, dims[-1][0]) if dims[-1][1] == 1 else 1)
        low, high, others = link.offset, link.offset + run, beside(channel, turn, link)
        while low - run in others:
            low -= run
        while high in others:
            high += run
        return link.descriptor.length * WORD * max(1, costs.shortest_run / (high - low))

    for channel, queue in tasks.items():
        for turn, task in enumerate(queue):
            for link in task.links:
                beside(channel, turn, link).add(link.offset)
    return {
        channel: [t.repeat * sum(charge(channel, turn, link) for link in t.links) for turn, t in enumerate(queue)]
        for channel, queue in tasks.items()
    }
