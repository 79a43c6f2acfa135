"""The command processor and the shim channels as processes, from the bytes of the control code."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from math import ceil
from typing import NamedTuple

from iron.dataflow.script import Activity, Give, Node, PortBinding, Ports, Serve, Spend, Take
from iron.device.tiles import WORD, Channel, Coord, Direction
from iron.formats import txn
from iron.ir import pattern
from iron.ir.diagnostics import listed
from iron.ir.graph import Graph
from iron.ir.physical import PhysicalDesign
from iron.sim.address_space import AddressSpace
from iron.sim.commands import CommandProcessor
from iron.sim.host_memory import HostMemory
from iron.sim.timing.costs import Costs
from iron.sim.timing.parts import TimedPart, rolled

_START_UP = Activity("start a task")
_IDLE = Activity("wait for a push", busy=False)
_WRITING = Activity("write a register")
TAKING_A_TOKEN = Activity("take a token")
_ACTIVITIES: Mapping[type, Activity] = {
    txn.BlockWrite: Activity("write descriptors"),
    txn.AddressPatch: Activity("patch an address"),
    txn.UpdateFromScratchpad: Activity("apply a parameter"),
    txn.Sync: TAKING_A_TOKEN,
}


class HostAccess(NamedTuple):
    """What one descriptor of a task moves. It counts words."""

    tensor: int
    offset: int
    length: int
    dims: pattern.Dims


class ShimTask(NamedTuple):
    """One push to a shim channel: a chain of descriptors, which is run `repeat` times."""

    chain: tuple[HostAccess, ...]
    repeat: int
    token: bool

    @property
    def words(self) -> int:
        return self.repeat * sum(access.length for access in self.chain)


def nanoseconds(op: txn.Op, costs: Costs) -> float:
    """How long the command processor takes for one operation, leaving out what it waits for."""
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


def loading_nanoseconds(configuration: Iterable[txn.Op], program_bytes: int, costs: Costs) -> float:
    """Setting the array up: its configuration, and the programs of all its cores."""
    return sum(nanoseconds(op, costs) for op in configuration) + program_bytes / WORD * costs.block_word


class _Listener(AddressSpace):
    """Stands in for the array while control code runs, and notes what the command processor takes and gives."""

    def __init__(self, graph: Graph, fifos: Mapping[Channel, str]) -> None:
        super().__init__(graph.device.columns)
        self._arguments, self._fifos = graph.arguments, fifos
        self.ports = Ports[Hashable]()
        self.takes: list[Node] = []
        self.gives: list[Node] = []
        self.tasks: dict[Channel, list[ShimTask]] = defaultdict(list)
        self.descriptors: set[tuple[Coord, int]] = set()

    def wait_until(self, done: Callable[[], object], what: str) -> None:
        """A step polls only for its cores to end, and an estimate lasts until they have."""

    def take_token(self, channel: Channel) -> None:
        waiting = Activity("wait for", self._fifos[channel], busy=False)
        self.takes.append(Take(self.ports.number(PortBinding((channel, "tokens"), waiting=waiting))))

    def on_lock_write(self, tile: Coord, number: int, value: int) -> None:
        self.gives.append(Give(self.ports.number(PortBinding(gives=(tile, number))), value))

    def on_push(self, channel: Channel, first: int, repeat: int, token: bool) -> None:
        chain = []
        number: int | None = first
        while number is not None:
            self.descriptors.add((channel.tile, number))
            descriptor = self.tile(channel.tile).descriptor(number)
            assert descriptor
            argument, word = HostMemory.place_of(descriptor.address)
            tensor, byte = self._arguments.tensor_at(argument, word * WORD)
            chain.append(HostAccess(tensor, byte // WORD, descriptor.length, descriptor.dims))
            number = descriptor.next
        self.tasks[channel].append(ShimTask(tuple(chain), repeat, token))
        self.gives.append(Give(self.ports.number(PortBinding(gives=(channel, "pushed")))))


class Host:
    """Reads a control code into its tasks and the steps of the command processor."""

    def __init__(self, design: PhysicalDesign, control_code: bytes, costs: Costs) -> None:
        self._tensors, self._costs = design.graph.tensors, costs
        self._fifos = {end: listed(route.fifos) for route in design.routes for end in route.channels}
        self.ops = txn.decode(control_code).ops
        listener = _Listener(design.graph, self._fifos)
        processor = CommandProcessor(listener, listener, len(self._tensors))
        nodes: list[Node] = []
        for op in self.ops:
            processor.execute(op)
            duration = Spend(costs.cycles(nanoseconds(op, costs)), _ACTIVITIES.get(type(op), _WRITING))
            nodes += [*listener.takes, duration, *listener.gives]
            listener.takes, listener.gives = [], []
        self.control = TimedPart(rolled(nodes), listener.ports.bindings(), "control", "the control code")
        self.tasks = listener.tasks
        self.charges = _charges(self.tasks, costs)
        self.descriptors = Counter(tile for tile, _ in listener.descriptors)
        """How many each shim uses."""

    def shims(self, untimed: Collection[Channel]) -> Iterator[TimedPart]:
        """The tasks of `untimed` channels run as if the array were always ready for them."""
        costs = self._costs
        for channel, tasks in sorted(self.tasks.items()):
            reads = channel.direction is Direction.MM2S
            first, later = (costs.first_read, costs.next_read) if reads else (costs.first_write, costs.next_write)
            nodes: list[Node] = []
            for task, charge in zip(tasks, self.charges[channel], strict=True):
                names = dict.fromkeys(self._tensors[access.tensor].name for access in task.chain)
                activity = Activity("read" if reads else "write", listed(names))
                load = charge / task.words / costs.bandwidth * costs.clock / 1000
                nodes += [Take(0), Spend(costs.cycles(later if nodes else first), _START_UP)]
                if channel in untimed:
                    nodes.append(Spend(ceil(task.words * max(load, costs.cycles_per_host_word)), activity))
                else:
                    nodes.append(Serve(channel, task.words, load, reads, activity))
                if task.token:
                    nodes.append(Give(0))
            queue = PortBinding[Hashable]((channel, "pushed"), (channel, "tokens"), _IDLE)
            name = f"the host's {'fill' if reads else 'drain'} of {self._fifos[channel]}"
            yield TimedPart(rolled(nodes), [queue], "shim", name, [channel])


def _charges(tasks: Mapping[Channel, Sequence[ShimTask]], costs: Costs) -> dict[Channel, list[float]]:
    """The bytes of host memory's bandwidth that each task takes. Short runs take more than they move.

    Channels that walk a tensor side by side, as the columns of a matrix product do, make one longer run.
    """
    starts: dict[object, set[int]] = defaultdict(set)

    def beside(channel: Channel, turn: int, access: HostAccess) -> set[int]:
        return starts[channel.direction, turn, access.tensor, access.dims]

    def charge(channel: Channel, turn: int, access: HostAccess) -> float:
        size, stride = (pattern.normalise(access.dims) or ((1, 1),))[-1]
        run = min(access.length, size) if stride == 1 else 1
        low, high, others = access.offset, access.offset + run, beside(channel, turn, access)
        while low - run in others:
            low -= run
        while high in others:
            high += run
        return access.length * WORD * max(1, costs.shortest_run / ((high - low) * WORD))

    for channel, queue in tasks.items():
        for turn, task in enumerate(queue):
            for access in task.chain:
                beside(channel, turn, access).add(access.offset)
    charges: dict[Channel, list[float]] = defaultdict(list)
    for channel, queue in tasks.items():
        for turn, task in enumerate(queue):
            charges[channel].append(task.repeat * sum(charge(channel, turn, access) for access in task.chain))
    return charges
