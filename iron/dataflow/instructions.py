"""Scripts flattened into the instructions that the engine steps through.

A process's place in a flat list is one number, which is what lets the engine compare whole states cheaply.
Instructions refer directly to the mutable semaphores and counters of one run. Those are dataclasses, whose
fields are quicker to set than a `Struct`'s.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, assert_never, final

from msgspec import Struct

from iron.dataflow.record import Account
from iron.dataflow.script import Activity, CountedLoop, Give, Process, Script, Serve, Spend, Take, Transmit
from iron.ir.diagnostics import Loc

DONE = Activity("done", busy=False)
_NO_TASK = Activity("wait for a host task", busy=False)


@dataclass(slots=True, eq=False)
class SemaphoreState:
    """A counting semaphore during a run, and the thread that waits for it."""

    key: Any
    value: int = 0
    taken: int = 0
    waiter: Thread | None = None
    """The one that is blocked on it."""


@dataclass(slots=True, eq=False)
class Countdown:
    """The trips that remain of a loop, or the words that remain of a shim's task."""

    left: int = 0
    entries: int = 0
    """How often it has been started."""


@dataclass(slots=True, eq=False)
class ShimState:
    """Where a shim's `Serve` and a stream's `Transmit`s meet."""

    words: Countdown
    running: SemaphoreState
    finished: SemaphoreState
    load: float = 0
    reads: bool = False
    """These two are those of the present task."""


@final
class Down(Struct):
    """Waits for units of a semaphore and takes them. The wait is booked to `account`."""

    semaphore: SemaphoreState
    units: int
    account: int
    loc: Loc | None = None


@final
class Up(Struct):
    """Gives units to a semaphore."""

    semaphore: SemaphoreState
    units: int


@final
class Delay(Struct):
    """Spends cycles, which are booked to `account`."""

    cycles: int
    account: int


@final
class EnterLoop(Struct):
    """Sets a loop's counter."""

    counter: Countdown
    trips: int


@final
class EndOfTrip(Struct):
    """Counts a trip, and goes back to the top unless it was the last."""

    counter: Countdown
    top: int
    """The position of the loop's first instruction."""


@final
class TransmitWords(Struct):
    """Transmit all the words or, with a shim, as many as its task has left."""

    words: int
    latency: int
    shim: ShimState | None
    account: int


@final
class WordsSent(Struct):
    """Tell a shim whether its task is over, and go back to `top` if there are words left for the next."""

    shim: ShimState
    top: int


@final
class StartTask(Struct):
    """Has a shim channel begin its next task."""

    shim: ShimState
    task: Serve


@final
class Finish(Struct):
    """Ends a thread."""

    account: int


Opcode = Down | Up | Delay | EnterLoop | EndOfTrip | TransmitWords | WordsSent | StartTask | Finish


@dataclass(slots=True, eq=False)
class Thread:
    """A process while it runs."""

    number: int
    code: list[Opcode] = field(default_factory=list)
    position: int = 0
    turns: int = 0
    """How often it has run."""
    due: int = 0
    """When its latest timed step ends."""
    unsent: int = 0
    """The words of a `Transmit` that had to be left for a later task of the shim."""
    account: int = 0
    since: int = 0
    """What it has been doing, and from when."""


class Flattener:
    """Turns the processes of one network into threads, and collects the state that they share."""

    def __init__(self, initial: Mapping[Any, int]) -> None:
        self._initial = initial
        self._shims: dict[Hashable, ShimState] = {}
        self._accounts: dict[Process[Any], dict[Activity, int]] = defaultdict(dict)
        self._loop_counters: dict[tuple[Process[Any], int], Countdown] = defaultdict(self._counter)
        """Loops of a process that are equally deep never run at once. Sharing a counter keeps snapshots small."""
        self.semaphores: dict[Hashable, SemaphoreState] = {}
        self.counters: list[Countdown] = []
        self.accounts: list[Account] = []

    def thread(self, number: int, process: Process[Any]) -> Thread:
        thread = Thread(number)
        self._flatten(process, process.script, thread.code, depth=0)
        thread.code.append(Finish(self._account(process, DONE)))
        return thread

    def _flatten(self, process: Process[Any], script: Script, code: list[Opcode], depth: int) -> None:
        for node in script.nodes:
            match node:
                case Take():
                    waiting = self._account(process, process.ports[node.port].waiting)
                    code.append(Down(self._semaphore(process.source(node.port)), node.units, waiting, node.loc))
                case Give():
                    code.append(Up(self._semaphore(process.target(node.port)), node.units))
                case CountedLoop():
                    counter = self._loop_counters[process, depth]
                    code.append(EnterLoop(counter, node.trips))
                    top = len(code)
                    self._flatten(process, node.body, code, depth + 1)
                    code.append(EndOfTrip(counter, top))
                case Spend():
                    code.append(Delay(node.cycles, self._account(process, node.activity)))
                case Transmit(shim=None):
                    code.append(TransmitWords(node.words, node.latency, None, self._account(process, node.activity)))
                case Transmit():
                    shim, top = self._shim(node.shim), len(code)
                    code.append(Down(shim.running, 1, self._account(process, _NO_TASK)))
                    code.append(TransmitWords(node.words, node.latency, shim, self._account(process, node.activity)))
                    code.append(WordsSent(shim, top))
                case Serve():
                    shim = self._shim(node.shim)
                    code.append(StartTask(shim, node))
                    code.append(Up(shim.running, 1))
                    code.append(Down(shim.finished, 1, self._account(process, node.activity)))
                case _:
                    assert_never(node)

    def _semaphore(self, key: Hashable) -> SemaphoreState:
        if key not in self.semaphores:
            self.semaphores[key] = SemaphoreState(key, self._initial.get(key, 0))
        return self.semaphores[key]

    def _counter(self) -> Countdown:
        self.counters.append(Countdown())
        return self.counters[-1]

    def _shim(self, key: Hashable) -> ShimState:
        if key not in self._shims:
            running, finished = self._semaphore((key, "running")), self._semaphore((key, "finished"))
            self._shims[key] = ShimState(self._counter(), running, finished)
        return self._shims[key]

    def _account(self, process: Process[Any], activity: Activity) -> int:
        own = self._accounts[process]
        if activity not in own:
            own[activity] = len(self.accounts)
            self.accounts.append(Account(process, activity))
        return own[activity]
