"""Ordering pushes and waits.

Everything that can be pushed is. Only then is there a wait, and only for a task that the dataflow shows can
finish with what has been pushed so far. One such task always exists if the launch has no deadlock.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from iron.check.causality import Causality
from iron.check.deadlock import Deadlock
from iron.check.launch import LiveLaunch
from iron.check.network import HostWait
from iron.device.tiles import QUEUE_DEPTH, Direction
from iron.ir.diagnostics import listed
from iron.ir.runs import PARAMETER_SENDER
from iron.lowering.control.subsumption import HostDescriptor, Task
from iron.lowering.control.tasks import ChannelTasks


class Push(Struct):
    """Start a task, after writing its descriptors unless they are there already."""

    shim: ChannelTasks
    task: Task
    bds: tuple[int, ...]
    resident: bool
    """Whether the descriptors already hold this chain."""
    token: bool = False
    """Whether it reports when it is done, for an `Await`."""


class Await(NamedTuple):
    """Wait for the next token of a channel."""

    shim: ChannelTasks


class Send(NamedTuple):
    """Hand the parameters to the cores."""

    cores: Sequence[str]


Event = Push | Await | Send


class _Queue:
    """What the control code knows of one channel."""

    def __init__(self, shim: ChannelTasks, reuse: bool) -> None:
        self.shim, self.reuse = shim, reuse
        self.ends = list(accumulate((task.words for task in shim.tasks), initial=0))
        """`ends[n]` words have moved once n tasks have."""
        self.pushes: list[Push] = []
        self.finished = 0
        """Tasks that this channel's own tokens show to be over. Only those free a queue slot or a descriptor."""
        self.moved = 0
        """Tasks whose words are known to have moved, which another channel's token can also show."""
        self.waits = list(reversed(shim.host.waits))
        self.free = list(shim.bds)
        self.written: dict[object, tuple[tuple[int, ...], int]] = {}
        """For each chain in the descriptors: its ids, and the count of tasks after which it is idle."""

    @property
    def pending(self) -> bool:
        return len(self.pushes) < len(self.shim.tasks)

    @property
    def pushed_words(self) -> int:
        return self.ends[len(self.pushes)]

    def push(self) -> Push | None:
        """The next task's push, or None if the queue is full or too few descriptors are idle."""
        number = len(self.pushes)
        task = self.shim.tasks[number]
        key: tuple[HostDescriptor, ...] | int = task.chain if self.reuse else number
        resident = key in self.written
        idle = [] if resident else [chain for chain, (_, until) in self.written.items() if until <= self.finished]
        spare = len(self.free) + sum(len(self.written[chain][0]) for chain in idle)
        if number - self.finished == QUEUE_DEPTH or (not resident and spare < len(task.chain)):
            return None
        if resident:
            bds = self.written.pop(key)[0]
        else:
            while len(self.free) < len(task.chain):
                self.free += self.written.pop(idle.pop(0))[0]
            self.free.sort()
            bds, self.free = tuple(self.free[: len(task.chain)]), self.free[len(task.chain) :]
        self.written[key] = bds, number + 1
        self.pushes.append(Push(self.shim, task, bds, resident))
        return self.pushes[-1]


def schedule(live: LiveLaunch, shims: Sequence[ChannelTasks], reuse: bool) -> list[Event]:
    """The order in which the control code starts tasks and waits for them."""
    return _Scheduler(live, shims, reuse).run()


class _Scheduler:
    def __init__(self, live: LiveLaunch, shims: Sequence[ChannelTasks], reuse: bool) -> None:
        self.live, self.network = live, live.network
        self.queues = {shim.host: _Queue(shim, reuse) for shim in shims}
        self.by_semaphore = {host.offered: queue for host, queue in self.queues.items()}
        self.sender = self.network.channels.get(PARAMETER_SENDER)
        self.gates = set(self.network.gates.values())
        self.events: list[Event] = []
        self.needs: Causality | None = None
        self.proofs = Causality(self.network, data_only=True)
        self.needed: dict[int, int] = {}
        self.proved: dict[int, int] = {}
        self.unsafe: dict[tuple[_Queue, int], tuple[_Queue | None, int]] = {}
        """Why a wait was found unsafe: the channel that had to be pushed further, and how far."""

    def run(self) -> list[Event]:
        while self._push_all():
            queue, count = next(option for option in self._options() if self._is_safe(*option))
            self._await([(queue, count)])
        for direction in Direction:
            last = [(q, len(q.pushes)) for q in self.queues.values() if q.shim.channel.direction is direction]
            self._await([(queue, count) for queue, count in last if queue.moved < count])
        return self.events

    def _blocker(self, waits: list[HostWait], position: int) -> tuple[_Queue, int] | None:
        """The tasks of another channel that must finish before this position may be pushed."""
        while waits and waits[-1].start <= position:
            other = self.queues[waits[-1].other]
            if other.moved < (count := bisect_left(other.ends, waits[-1].until)):
                return other, count
            waits.pop()
        return None

    def _push(self, queue: _Queue) -> bool:
        """Returns whether the channel's next task could be pushed."""
        if not queue.pending or self._blocker(queue.waits, queue.pushed_words) or (push := queue.push()) is None:
            return False
        self.events.append(push)
        return True

    def _start_channels(self) -> None:
        """The array is idle, and a descriptor takes microseconds. So channels start in the order of their first use.

        A fill of only a few tasks, such as weights and then their bias, is pushed whole before the next drain.
        """
        short_fills: list[_Queue] = []
        queues = sorted(self.queues.values(), key=lambda queue: min(queue.shim.host.order))
        for queue in queues:
            if queue.shim.channel.direction is Direction.S2MM:
                for fill in short_fills * QUEUE_DEPTH:
                    self._push(fill)
                short_fills.clear()
            elif len(queue.shim.tasks) < QUEUE_DEPTH:
                short_fills.append(queue)
            self._push(queue)
        # Then each gets its second task before any gets its third.
        for queue in queues:
            self._push(queue)

    def _push_all(self) -> bool:
        """Returns whether anything is left."""
        start = len(self.events)
        if not start:
            self._start_channels()
        for queue in self.queues.values():
            while self._push(queue):
                pass
        if self.sender and not self._blocker(list(reversed(self.sender.waits)), 0):
            position = start if self.live.launch.sends_first else len(self.events)
            self.events.insert(position, Send(self.live.launch.gated))
            self.sender = None
        return bool(self.sender) or any(queue.pending for queue in self.queues.values())

    def _options(self) -> Iterator[tuple[_Queue, int]]:
        """Waits that would let something be pushed: the earliest first, by share of the channel's words."""
        preferred, fallback = [], []
        blockers = [self._blocker(list(reversed(self.sender.waits)), 0)] if self.sender else []
        for queue in (queue for queue in self.queues.values() if queue.pending):
            blockers.append(self._blocker(queue.waits, queue.pushed_words))
            if not blockers[-1]:
                # Leaving the last task running keeps the channel busy while the others are replaced.
                preferred.append((queue, max(queue.finished + 1, len(queue.pushes) - 1)))
                fallback.append((queue, queue.finished + 1))
        preferred += [(queue, count) for queue, count in filter(None, blockers) if count <= len(queue.pushes)]
        for options in (preferred, fallback):
            yield from sorted(options, key=lambda option: option[0].ends[option[1]] / option[0].ends[-1])
        # Only a launch that the deadlock check gave up on can come here.
        stuck = [name for queue in self.queues.values() if queue.pending for name in queue.shim.fifos]
        raise Deadlock(
            f"deadlock: the host's transfers on {listed(stuck)} can never all start",
            self.live.launch.shape.sequence.loc,
        )

    def _is_safe(self, queue: _Queue, count: int) -> bool:
        """Whether a channel's first `count` tasks can finish with what has been pushed so far."""
        if cause := self.unsafe.get((queue, count)):
            other, words = cause
            still_missing = other.pushed_words < words if other else self.sender is not None
            if still_missing:
                return False
        self.needs = self.needs or Causality(self.network, data_only=False)
        needed = self.needs.closure({queue.shim.host.ready: queue.ends[count]}, self.needed)
        for semaphore, units in needed.items():
            other = self.by_semaphore.get(semaphore)
            if (other and other.pushed_words < units) or (self.sender and semaphore in self.gates):
                self.unsafe[queue, count] = other, units
                return False
        self.needed |= needed
        return True

    def _await(self, targets: Sequence[tuple[_Queue, int]]) -> None:
        """A finished drain also proves that the fills it needed have finished."""
        drained = {}
        for queue, count in targets:
            queue.pushes[count - 1].token = True
            queue.finished = count
            queue.moved = max(count, queue.moved)
            self.events.append(Await(queue.shim))
            if queue.shim.channel.direction is Direction.S2MM:
                drained[queue.shim.host.ready] = queue.ends[count]
        proved = self.proofs.closure(drained, self.proved)
        self.proved |= proved
        for semaphore, words in proved.items():
            if (fill := self.by_semaphore.get(semaphore)) and fill.shim.channel.direction is Direction.MM2S:
                fill.moved = max(fill.moved, bisect_right(fill.ends, words) - 1)


def unconfirmed_cores(live: LiveLaunch) -> list[str]:
    """Cores that a launch starts, and whose start none of its outputs proves."""
    network = live.network
    if not network.gates:
        return []
    drains = {host.ready: host.words for host in network.host_channels if host.terminal and not host.terminal.sends}
    proved = Causality(network, data_only=True).closure(drains, {})
    unproved = [name for name, gate in network.gates.items() if gate not in proved]
    # A core without FIFOs has no effect that anyone could see.
    return [name for name in unproved if network.graph.ends_of(name)]
