"""The engine: it runs a network of processes until none can go on, skipping ahead wherever the run is periodic.

This is a discrete-event simulation. With a `Clock`, time counts cycles and a record says where they went.
Without one, time only counts rounds: a process that is woken runs in the next. Whether a network finishes does
not depend on timing, so both ways agree on that.
"""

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
    Flattener,
    Halt,
    SemaphoreState,
    SendWords,
    StartTask,
    Thread,
    Up,
    WordsSent,
)
from iron.dataflow.periods import PeriodFinder, Recurrence, Snapshot, Timers
from iron.dataflow.record import Record
from iron.dataflow.script import Activity, Key, Process
from iron.ir.diagnostics import Loc

_TRIPS_PER_TURN = 32
"""A process that never blocks makes way for the others after so many trips of its loops."""
_SNAPSHOT_STEPS = 20
"""What a snapshot counts for against the budget, besides one step for every few semaphores."""


class Clock(NamedTuple):
    """What the engine must know of streams to time a `Send`."""

    cycles_per_word: float
    hand_over: int
    """The cycles between two sends that follow each other directly."""


class Stall(Struct, Generic[Key], frozen=True):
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
    """One run. At any time a process is on the agenda, blocked on a semaphore, or being served by host memory."""

    def __init__(
        self, processes: Sequence[Process[Key]], initial: Mapping[Key, int], clock: Clock | None = None
    ) -> None:
        """Semaphores that are not in `initial` start at 0."""
        flattener = Flattener(initial)
        self._threads = [flattener.thread(number, process) for number, process in enumerate(processes)]
        self._semaphores, self._counters = list(flattener.semaphores.values()), flattener.counters
        self._clock, self._wake_delay = clock, 0 if clock else 1
        self._agenda = [(0, thread.number) for thread in self._threads]
        """A heap of (time, process)."""
        self._memory = SharedBandwidth()
        self._steps = 0
        self.record = Record(flattener.accounts)
        """Filled only if there is a clock."""

    def run(self, budget: int, exact_turns: float = 0) -> dict[int, Stall[Key]]:
        """Run until nothing can move, and return the processes that have not finished, by number.

        Each turn of a process and each give is a step of the `budget`. Nothing is skipped in the first
        `exact_turns` turns, so that the record has them in full.
        """
        agenda, memory, threads, record = self._agenda, self._memory, self._threads, self.record
        periods, timed = PeriodFinder(), self._clock is not None
        now = turns = leader = last_look = 0
        while agenda or memory.transfers:
            if not agenda or memory.next_end <= agenda[0][0]:
                end, number = memory.finish_next()
                threads[number].due = max(threads[number].due, end)
                heappush(agenda, (threads[number].due, number))
                continue
            now, number = heappop(agenda)
            thread = threads[number]
            if timed and now > thread.since:
                record.spent[thread.account] += now - thread.since
                record.spans.extend((thread.account, thread.since, now))
            looped = self._turn(thread, now)
            turns += 1
            if turns + self._steps > budget:
                raise TooLong
            # States are compared whenever the leader, the first process that still loops, has begun a new trip.
            if looped and turns > exact_turns and (number <= leader or turns - last_look > 8 * len(threads)):
                leader, last_look = number, turns
                snapshot = self._snapshot(now)
                if recurrence := periods.find(snapshot):
                    self._skip(snapshot, recurrence)
        if timed:
            self._close_spans(now)
            record.cycles = now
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
                    semaphore.waiter, thread.account = thread.number, op.account
                    position -= 1
                    break
                semaphore.value -= op.units
                semaphore.taken += op.units
            elif type(op) is Up:
                gives += 1
                op.semaphore.value += op.units
                if op.semaphore.waiter is not None:
                    self._wake(op.semaphore, now)
            elif type(op) is EndOfTrip:
                op.counter.left -= 1
                if op.counter.left:
                    position = op.top
                    trips += 1
                    if trips == _TRIPS_PER_TURN:
                        heappush(self._agenda, (now + self._wake_delay, thread.number))
                        break
            elif type(op) is Delay:
                thread.due, thread.account = now + op.cycles, op.account
                heappush(self._agenda, (thread.due, thread.number))
                break
            elif type(op) is SendWords:
                self._send(thread, op, now)
                break
            elif type(op) is WordsSent:
                if op.shim.words.left:
                    op.shim.running.value += 1
                else:
                    op.shim.finished.value += 1
                    self._wake(op.shim.finished, now)
                if thread.unsent:
                    position = op.top
            elif type(op) is EnterLoop:
                op.counter.left = op.trips
                op.counter.entries += 1
            elif type(op) is StartTask:
                op.shim.words.left, op.shim.load = op.words, op.load
                op.shim.words.entries += 1
            else:
                assert type(op) is Halt
                thread.account = op.account
                position -= 1
                break
        thread.position, thread.since = position, now
        thread.turns += 1
        self._steps += gives
        return trips > 0

    def _wake(self, semaphore: SemaphoreState, now: int) -> None:
        assert semaphore.waiter is not None
        heappush(self._agenda, (now + self._wake_delay, semaphore.waiter))
        semaphore.waiter = None

    def _send(self, thread: Thread, op: SendWords, now: int) -> None:
        assert self._clock
        cycles_per_word, hand_over = self._clock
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
        thread.due = start + ceil(words * cycles_per_word)
        self._memory.start(now, thread.number, words * op.shim.load)

    def _snapshot(self, now: int) -> Snapshot:
        self._steps += _SNAPSHOT_STEPS + len(self._semaphores) // 8
        state = [thread.position for thread in self._threads]
        values = [semaphore.value for semaphore in self._semaphores]
        timers = self._timers(now) if self._clock else None
        if timers:
            state += [*values, *[thread.unsent for thread in self._threads], *sorted(timers.owed)]
        return Snapshot(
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
            [number for _, number in self._agenda],
            self._memory.served,
            self._memory.owed(),
            spent,
        )

    def _skip(self, now: Snapshot, recurrence: Recurrence) -> None:
        """Let what happened since an earlier snapshot happen again, so many times."""
        then, times = recurrence
        cycles = times * (now.time - then.time)
        for index, counter in enumerate(self._counters):
            counter.left += times * (now.left[index] - then.left[index])
            counter.entries += times * (now.entries[index] - then.entries[index])
        for index, semaphore in enumerate(self._semaphores):
            gained = times * (now.values[index] - then.values[index])
            semaphore.value += gained
            semaphore.taken += times * (now.taken[index] - then.taken[index])
            if gained and semaphore.waiter is not None:
                self._wake(semaphore, now.time)
        periodic = set(range(len(self._threads)))
        if now.timers and then.timers:
            periodic = {number for number in periodic if now.timers.turns[number] != then.timers.turns[number]}
            self._memory.skip(cycles, times * (now.timers.served - then.timers.served), periodic)
            self._close_spans(now.time)
            spent = [
                times * (after - before) for after, before in zip(now.timers.spent, then.timers.spent, strict=True)
            ]
            self.record.skip(now.time, cycles, times, spent)
        for thread in self._threads:
            thread.since = now.time + cycles
            if thread.number in periodic:
                thread.due += cycles
        self._agenda[:] = [(time + cycles if number in periodic else time, number) for time, number in self._agenda]
        heapify(self._agenda)

    def _close_spans(self, now: int) -> None:
        for thread in self._threads:
            if now > thread.since:
                self.record.spent[thread.account] += now - thread.since
                self.record.spans.extend((thread.account, thread.since, now))

    def _stalls(self) -> dict[int, Stall[Key]]:
        stalls = {}
        for thread in self._threads:
            if isinstance(op := thread.code[thread.position], Down):
                activity = self.record.accounts[op.account].activity
                stalls[thread.number] = Stall(op.semaphore.key, op.units, op.semaphore.taken, activity, op.loc)
        return stalls
