"""The engine: it runs a network of processes until none can go on, skipping ahead wherever the run is periodic.

This is a discrete-event simulation. With a `Clock`, time counts cycles and a record says where they went.
Without one, the processes that are ready simply run in turn, and time counts those turns. Whether a network
finishes does not depend on timing, so both ways agree on that.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from heapq import heapify, heappop, heappush
from math import ceil
from typing import Generic, NamedTuple

from msgspec import Struct

from iron.dataflow.bandwidth import SharedBandwidth
from iron.dataflow.instructions import (
    Delay,
    Down,
    EndOfTrip,
    EnterLoop,
    Finish,
    Flattener,
    SemaphoreState,
    StartTask,
    Thread,
    TransmitWords,
    Up,
    WordsSent,
)
from iron.dataflow.periods import PeriodFinder, Recurrence, StateSnapshot, Timers
from iron.dataflow.record import Record
from iron.dataflow.script import Activity, Key, Process
from iron.ir.diagnostics import Loc

_TRIPS_PER_TURN = 32
"""A process that never blocks makes way for the others after so many trips of its loops."""
_LEADERLESS_TURNS = 8
"""Turns for each process after which a leader that has not looped is replaced."""
_SNAPSHOT_STEPS = 20
"""What a snapshot counts for against the budget, besides one step for every few semaphores."""


class Clock(NamedTuple):
    """What the engine must know of streams and host memory to time a `Transmit`."""

    cycles_per_word: float
    cycles_per_host_word: float
    """For a stream with a shim channel at one end."""
    hand_over: int
    """The cycles between two sends that follow each other directly."""
    duplex: float = 1
    """Host memory's bandwidth for reads and writes together, as a multiple of that for either alone."""


class Blockage(Struct, Generic[Key], frozen=True):
    """Where a process is blocked for ever."""

    semaphore: Key
    wants: int
    taken: int
    """All that it took from this semaphore before."""
    activity: Activity
    loc: Loc | None


class TooLong(Exception):
    """The network neither finished nor became periodic within the budget of steps."""


class Engine(Generic[Key]):
    """One run. At any time a process is ready, on the agenda, blocked on a semaphore, or served by host memory."""

    def __init__(
        self, processes: Sequence[Process[Key]], initial: Mapping[Key, int], clock: Clock | None = None
    ) -> None:
        """Semaphores that are not in `initial` start at 0."""
        flattener = Flattener(initial)
        self._threads = [flattener.thread(number, process) for number, process in enumerate(processes)]
        self._semaphores, self._counters = list(flattener.semaphores.values()), flattener.counters
        self._clock = clock
        self._ready = deque(self._threads)
        self._agenda: list[tuple[int, int]] = []
        """A heap of (time, process) for those that wait for time to pass."""
        self._memory = SharedBandwidth(clock.duplex if clock else 1)
        self._steps = 0
        self.record = Record(flattener.accounts)
        """Filled only if there is a clock."""

    def run(self, budget: int, exact_turns: float = 0) -> dict[int, Blockage[Key]]:
        """Run until nothing can move, and return the processes that have not finished, by number.

        Each turn of a process and each give is a step of the `budget`. Nothing is skipped in the first
        `exact_turns` turns, so that the record has them in full.
        """
        ready, agenda, memory, threads = self._ready, self._agenda, self._memory, self._threads
        spent, add_span = self.record.spent, self.record.spans.fromlist
        periods, timed, patience = PeriodFinder(), self._clock is not None, _LEADERLESS_TURNS * len(threads)
        now = turns = leader = last_look = 0
        while ready or agenda or memory.transfers:
            if ready:
                thread = ready.popleft()
            elif agenda and agenda[0][0] < memory.next_end:
                now, number = heappop(agenda)
                thread = threads[number]
            else:
                end, number = memory.finish_next()
                threads[number].due = max(threads[number].due, end)
                heappush(agenda, (threads[number].due, number))
                continue
            if not timed:
                now += 1
            elif now > thread.since:
                spent[thread.account] += now - thread.since
                add_span([thread.account, thread.since, now])
            looped = self._turn(thread, now)
            turns += 1
            if turns + self._steps > budget:
                raise TooLong
            # States are compared whenever the leader, the first process that still loops, has begun a new trip.
            if looped and turns > exact_turns and (thread.number <= leader or turns - last_look > patience):
                leader, last_look = thread.number, turns
                snapshot = self._snapshot(now)
                if recurrence := periods.find(snapshot):
                    now = self._skip(snapshot, recurrence)
        if timed:
            self._close_spans(now)
            self.record.cycles = now
        return self._stalls()

    def _turn(self, thread: Thread, now: int) -> bool:
        """Run a thread until it must wait. Returns whether it began another trip of a loop."""
        code, position, trips, gives = thread.code, thread.position, 0, 0
        while True:
            op = code[position]
            position += 1
            # These tests of the exact type are several times as quick as a `match`.
            if type(op) is Down:
                semaphore = op.semaphore
                if semaphore.value < op.units:
                    semaphore.waiter, thread.account = thread, op.account
                    position -= 1
                    break
                semaphore.value -= op.units
                semaphore.taken += op.units
            elif type(op) is Up:
                gives += 1
                op.semaphore.value += op.units
                if (waiter := op.semaphore.waiter) is not None:
                    op.semaphore.waiter = None
                    self._ready.append(waiter)
            elif type(op) is EndOfTrip:
                op.counter.left -= 1
                if op.counter.left:
                    position = op.top
                    trips += 1
                    if trips == _TRIPS_PER_TURN:
                        self._ready.append(thread)
                        break
            elif type(op) is Delay:
                thread.due, thread.account = now + op.cycles, op.account
                heappush(self._agenda, (thread.due, thread.number))
                break
            elif type(op) is TransmitWords:
                self._send(thread, op, now)
                break
            elif type(op) is WordsSent:
                if op.shim.words.left:
                    op.shim.running.value += 1
                else:
                    op.shim.finished.value += 1
                    self._wake(op.shim.finished)
                if thread.unsent:
                    position = op.top
            elif type(op) is EnterLoop:
                op.counter.left = op.trips
                op.counter.entries += 1
            elif type(op) is StartTask:
                op.shim.words.left, op.shim.load, op.shim.reads = op.task.words, op.task.load, op.task.reads
                op.shim.words.entries += 1
            else:
                assert type(op) is Finish
                thread.account = op.account
                position -= 1
                break
        thread.position, thread.since = position, now
        thread.turns += 1
        self._steps += gives
        return trips > 0

    def _wake(self, semaphore: SemaphoreState) -> None:
        if semaphore.waiter is not None:
            self._ready.append(semaphore.waiter)
            semaphore.waiter = None

    def _send(self, thread: Thread, op: TransmitWords, now: int) -> None:
        assert self._clock
        cycles_per_word, cycles_per_host_word, hand_over, _ = self._clock
        start = now + (hand_over if thread.due == now else op.latency)
        thread.account = op.account
        if op.shim is None:
            thread.due = start + ceil(op.words * cycles_per_word)
            heappush(self._agenda, (thread.due, thread.number))
            return
        wanted = thread.unsent or op.words
        words = min(wanted, op.shim.words.left)
        thread.unsent = wanted - words
        op.shim.words.left -= words
        thread.due = start + ceil(words * cycles_per_host_word)
        self._memory.start(now, thread.number, words * op.shim.load, op.shim.reads)

    def _snapshot(self, now: int) -> StateSnapshot:
        self._steps += _SNAPSHOT_STEPS + len(self._semaphores) // 8
        state = [thread.position for thread in self._threads]
        values = [semaphore.value for semaphore in self._semaphores]
        timers = self._timers(now) if self._clock else None
        if timers:
            state += [*values, *[thread.unsent for thread in self._threads], *sorted(timers.owed)]
        return StateSnapshot(
            tuple(state),
            now,
            [counter.left for counter in self._counters],
            [counter.entries for counter in self._counters],
            values,
            [semaphore.taken for semaphore in self._semaphores],
            timers,
        )

    def _timers(self, now: int) -> Timers:
        self._memory.advance(now)
        spent = self.record.spent.copy()
        for thread in self._threads:
            spent[thread.account] += now - thread.since
        return Timers(
            [thread.turns for thread in self._threads],
            [thread.due - now if thread.due > now else 0 for thread in self._threads],
            [*(number for _, number in self._agenda), *(thread.number for thread in self._ready)],
            self._memory.served,
            self._memory.owed(),
            spent,
        )

    def _skip(self, now: StateSnapshot, recurrence: Recurrence) -> int:
        """Let what happened since an earlier snapshot happen again, so many times. Returns the time after that."""
        then, times = recurrence
        cycles = times * (now.time - then.time)
        for counter, left, entries in zip(self._counters, then.left, then.entries, strict=True):
            counter.left += times * (counter.left - left)
            counter.entries += times * (counter.entries - entries)
        for semaphore, value, taken in zip(self._semaphores, then.values, then.taken, strict=True):
            semaphore.taken += times * (semaphore.taken - taken)
            if semaphore.value != value:
                semaphore.value += times * (semaphore.value - value)
                self._wake(semaphore)
        if now.timers and then.timers:
            self._skip_time(now.time, cycles, times, then.timers, now.timers)
        return now.time + cycles

    def _skip_time(self, start: int, cycles: int, times: int, then: Timers, now: Timers) -> None:
        """Processes that ran in the period are as far into their steps as before. The others get on with theirs."""
        periodic = {number for number, turns in enumerate(now.turns) if turns != then.turns[number]}
        self._close_spans(start)
        spent = [times * (after - before) for after, before in zip(now.spent, then.spent, strict=True)]
        self.record.skip(start, cycles, times, spent)
        self._memory.skip(cycles, times * (now.served - then.served), periodic)
        for thread in self._threads:
            thread.since = start + cycles
            if thread.number in periodic:
                thread.due += cycles
        self._agenda[:] = [(self._threads[number].due, number) for _, number in self._agenda]
        heapify(self._agenda)

    def _close_spans(self, now: int) -> None:
        for thread in self._threads:
            if now > thread.since:
                self.record.spent[thread.account] += now - thread.since
                self.record.spans.extend((thread.account, thread.since, now))

    def _stalls(self) -> dict[int, Blockage[Key]]:
        stalls = {}
        for thread in self._threads:
            if isinstance(op := thread.code[thread.position], Down):
                activity = self.record.accounts[op.account].activity
                stalls[thread.number] = Blockage(op.semaphore.key, op.units, op.semaphore.taken, activity, op.loc)
        return stalls
