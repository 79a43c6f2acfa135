"""DMA channels. Data moves when a sender and all its receivers are ready, in the largest pieces they allow."""

from __future__ import annotations

from collections import deque
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from iron.device.descriptor import Descriptor
from iron.device.switch import packet_header
from iron.device.tiles import MEM, NEIGHBOUR_CHANNELS, QUEUE_DEPTH, SHIM, Channel
from iron.ir import pattern
from iron.ir.diagnostics import SimulationError
from iron.ir.dtypes import UINT32
from iron.sim.copies import Payload, strided
from iron.sim.scheduler import Actor, LockState

if TYPE_CHECKING:
    from iron.sim.array import ArrayState, TracedRoute

STREAM_WORDS = 6
"""What a stream holds when nothing receives: the FIFO of one switch port."""
_TURN = 8
"""The descriptors of one chain that a sender may run before others have their turn."""
_MOST_PIECES = 32
"""Of one descriptor, likewise. Receivers that take no lock are always ready, and would never end a turn."""


class LoadedDescriptor:
    """A descriptor as one channel reads it, with the locks and the memory that it names."""

    def __init__(self, channel: DmaChannel, number: int, descriptor: Descriptor) -> None:
        self.channel, self.number, self.descriptor = channel, number, descriptor
        self.payloads: dict[int, Payload] = {}
        """By the value of its iteration counter."""
        self.iterations = descriptor.iteration.wrap
        self.acquire = channel.lock(descriptor.acquire[0]) if descriptor.acquire else None
        self.release = channel.lock(descriptor.release[0]) if descriptor.release else None
        self.acquire_operand = descriptor.acquire[1] if descriptor.acquire else 0
        self.release_operand = descriptor.release[1] if descriptor.release else 0

    def payload(self, iteration: int) -> Payload:
        """What it moves at one value of its iteration counter, which must lie within one memory or host buffer."""
        bd, channel = self.descriptor, self.channel
        memory, offset, name = channel.array.locate(channel.id, bd.address + iteration * bd.iteration.step)
        dims, reach = _extent(bd.dims, bd.length, bool(bd.pad))
        end = offset + reach
        if bd.length and end > len(memory):
            raise SimulationError(
                f"{channel} descriptor {self.number} reaches byte {4 * end} of {name}, which has {memory.nbytes}"
            )
        payload = Payload(memory, offset, dims, bd.length, written=not channel.sends)
        if bd.pad and channel.sends:
            shape = [before + size + after for (size, _), (before, after) in zip(dims, bd.pad, strict=True)]
            padded = np.full(shape, channel.array.read(channel.id.tile, "pad_value", channel.id.number), UINT32)
            if padded.size < bd.length:
                raise SimulationError(f"{channel} descriptor {self.number} is longer than its padded pattern")
            inside = tuple(slice(before, before + size) for (size, _), (before, _) in zip(dims, bd.pad, strict=True))
            payload = Payload(padded.reshape(-1), 0, ((padded.size, 1),), bd.length)
            payload.refill = padded.__setitem__, (inside, strided(memory, offset, dims))
        self.payloads[iteration] = payload
        return payload


@lru_cache(maxsize=1024)
def _extent(dims: pattern.Dims, length: int, padded: bool) -> tuple[pattern.Dims, int]:
    """A descriptor's pattern in its simplest form, and one past the highest address that it uses."""
    dims, length = (dims, pattern.count(dims)) if padded else (pattern.normalise(dims), length)
    return dims, max((at + pattern.extent(part)[1] + 1 for at, part in pattern.cut(dims, 0, length)), default=0)


class ChannelState(NamedTuple):
    """Where a channel stands, so that it can be put back there."""

    bd: int | None
    rounds: int
    position: int
    loaded: LoadedDescriptor | None
    payload: Payload | None
    moving: bool
    bursts: tuple[tuple[Payload, TracedRoute, bool], ...] = ()
    """What a sender has begun to send, each with its route and whether it ends a packet."""


class QueuedTask(NamedTuple):
    """A chain of descriptors, which is run `repeat` times."""

    first: int
    repeat: int
    token: bool
    bds: frozenset[int]


class DmaChannel(Actor):
    """Walks its queue. A subclass moves the data while `moving` is set."""

    def __init__(self, array: ArrayState, channel: Channel) -> None:
        self.array, self.scheduler, self.id = array, array.scheduler, channel
        self.sends, self.at_host = bool(channel.direction), channel.tile.kind is SHIM
        self.tile = array.tile(channel.tile)
        self.tasks: deque[QueuedTask] = deque()
        self.cache: dict[int, LoadedDescriptor] = {}
        self._locks: dict[int, LockState] = {}
        self._usable = self.tile.kind.bds_of(channel.number)
        self.compresses = False
        self.tokens = 0
        self.lost_token: str | None = None
        # Where it stands: the descriptor to run, the rounds left of its task, and the words moved.
        self.bd: int | None = None
        self.rounds = self.position = 0
        self.loaded: LoadedDescriptor | None = None
        self.payload: Payload | None = None
        self.moving = False

    def __str__(self) -> str:
        return self.array.names.get(self.id) or str(self.id)

    def lock(self, number: int) -> LockState:
        if number not in self._locks:
            window, own = divmod(number, self.tile.kind.locks)
            self._locks[number] = self.array.lock(self.array.reached(self.id, window), own)
        return self._locks[number]

    def push(self, first: int, repeat: int, token: bool) -> None:
        """Queue the chain of descriptors from `first`, to run `repeat` times."""
        if len(self.tasks) >= QUEUE_DEPTH:
            fault = f"a task is pushed on {self}, whose queue is full with {QUEUE_DEPTH}"
            self.array.races.report(fault, over=lambda: len(self.tasks) < QUEUE_DEPTH)
            # Even if the task that has started is out of the queue, there is no room for this one.
            if len(self.tasks) > QUEUE_DEPTH:
                raise SimulationError(f"{fault} that cannot finish")
        chain: list[int] = []
        following: int | None = first
        while following is not None and following not in chain:
            chain.append(following)
            following = self._load(following).descriptor.next
        self.tasks.append(QueuedTask(first, repeat, token, frozenset(chain)))
        self.scheduler.wake(self)

    def forget(self, number: int) -> None:
        """A descriptor is being rewritten, so the channel must load it afresh."""

        def done_with_it() -> bool:
            return not any(number in task.bds for task in self.tasks)

        if not done_with_it():
            fault = f"descriptor {number} of tile {self.id.tile} is rewritten while {self} still needs it"
            self.array.races.report(fault, over=done_with_it)
        del self.cache[number]

    def reset(self) -> None:
        """Drop the queue and the running descriptor. A lock that it has acquired is not released."""
        self.array.races.catch_up(lambda: not self.tasks)
        if self.is_amid_words and not self.array.races.tolerated:
            raise SimulationError(f"{self} is reset in the middle of a transfer, whose other words stay in the stream")
        self.tasks.clear()
        self.cache.clear()
        self.bd, self.loaded, self.moving = None, None, False
        self.rounds = self.position = 0

    @property
    def is_amid_words(self) -> bool:
        """Whether it has begun to move the words of a descriptor, and not finished."""
        return self.position > 0

    def _load(self, number: int) -> LoadedDescriptor:
        if number not in (usable := self._usable):
            raise SimulationError(f"{self} uses descriptor {number}, outside its {usable[0]}..{usable[-1]}")
        if number not in self.cache:
            if not (descriptor := self.tile.descriptor(number)):
                raise SimulationError(f"{self} uses descriptor {number}, which is not valid")
            self.cache[number] = LoadedDescriptor(self, number, descriptor)
        return self.cache[number]

    def begin(self) -> bool:
        """Load the next descriptor and take its lock. Returns whether data can move."""
        if (loaded := self.loaded) is None:
            if self.bd is None:
                if not self.tasks:
                    return False
                self.bd, self.rounds = self.tasks[0].first, self.rounds or self.tasks[0].repeat
            loaded = self.loaded = self.cache.get(self.bd) or self._load(self.bd)
            iteration = self.tile.iterations[self.bd]
            if iteration or loaded.iterations > 1:
                self.tile.iterations[self.bd] = (iteration + 1) % loaded.iterations
            self.payload = loaded.payloads.get(iteration) or loaded.payload(iteration)
        if loaded.acquire and not loaded.acquire.acquire(loaded.acquire_operand, self):
            return False
        if self.compresses and loaded.descriptor.compressed:
            raise SimulationError(f"{self} has compression on for descriptor {self.bd}, which is not simulated")
        self.moving = True
        return True

    def finish(self) -> None:
        """Release the descriptor's lock, and move on to the next descriptor, round or task."""
        loaded = self.loaded
        assert loaded
        if loaded.release:
            loaded.release.add(loaded.release_operand)
        self.bd, self.loaded, self.moving, self.position = loaded.descriptor.next, None, False, 0
        if self.bd is None:
            self.rounds -= 1
            if not self.rounds and self.tasks.popleft().token:
                self.lost_token = self.array.token_fault(self.id)
                if not self.lost_token:
                    self.tokens += 1

    def standing(self) -> tuple[object, ...]:
        """Like `state`, as values that stay equal when its descriptors are loaded anew."""
        return tuple(self.tasks), self.tokens, self.bd, self.rounds, self.position, self.loaded is None, self.moving

    def state(self) -> ChannelState:
        return ChannelState(self.bd, self.rounds, self.position, self.loaded, self.payload, self.moving)

    def restore(self, state: ChannelState) -> None:
        self.bd, self.rounds, self.position, self.loaded, self.payload, self.moving, _ = state
        self.scheduler.wake(self)


class Receiver(DmaChannel):
    """An S2MM channel. It only gets ready; the sender makes the copy."""

    def __init__(self, array: ArrayState, channel: Channel) -> None:
        super().__init__(array, channel)
        self.senders: list[Sender] = []
        """Those that wait for it."""
        self.at_packet_end = False
        """Whether the last word that it took ended a packet."""

    def step(self) -> None:
        if self.moving or self.begin():
            assert self.payload
            if not self.payload.length:
                self.finish()
                self.scheduler.wake(self)
            while self.senders:
                self.scheduler.wake(self.senders.pop())


class Burst:
    """Words that are on their way: a header, a descriptor's data, or what is left in the stream."""

    __slots__ = ("ends_packet", "payload", "position", "receivers", "route")

    def __init__(self, payload: Payload, route: TracedRoute, receivers: list[Receiver], ends_packet: bool) -> None:
        self.payload, self.route, self.receivers, self.ends_packet = payload, route, receivers, ends_packet
        self.position = 0


class Sender(DmaChannel):
    """An MM2S channel."""

    def __init__(self, array: ArrayState, channel: Channel) -> None:
        super().__init__(array, channel)
        self.bursts: deque[Burst] = deque()
        self.routes: dict[int | None, TracedRoute] = {}
        """By packet id, until a switch is written."""
        self.open_packet: int | None = None
        self.obstacle: object = None
        """What it last stopped for: a receiver, another sender that has an arbiter, or a dead end."""
        # Other compilers let channels share a lock, and rely on their taking it in turn, as on a board.
        self._turn = range(1 if self.scheduler.rng or array.races.tolerated else _TURN)

    def step(self) -> None:
        bursts = self.bursts
        for _ in self._turn:
            if not self.moving and self.begin():
                self._start()
            while bursts and self._deliver(bursts[0]):
                bursts.popleft()
            if bursts or not self.moving:
                return
            self.finish()
            if self.bd is None:
                break
        self.scheduler.wake(self)

    def reset(self) -> None:
        super().reset()
        for burst in self.bursts:
            for arbiter in burst.route.arbiters:
                if arbiter.owner is self:
                    arbiter.free()
        self.bursts.clear()
        self.open_packet = None

    def _start(self) -> None:
        assert self.loaded and self.payload
        descriptor, payload = self.loaded.descriptor, self.payload
        packet = descriptor.packet[0] if descriptor.packet else self.open_packet
        route = self.routes.get(packet) or self.array.route(self, packet)
        self.open_packet = None if descriptor.ends_packet else packet
        if payload.refill:
            self.scheduler.perform(payload.refill)
        if descriptor.packet and route.header_receivers:
            header = np.array([packet_header(self.id.tile, *descriptor.packet)], UINT32)
            self.bursts.append(Burst(Payload(header, 0, (), 1), route, route.header_receivers, False))
        self.bursts.append(Burst(payload, route, route.receivers, descriptor.ends_packet))

    def _deliver(self, burst: Burst) -> bool:
        """Move as much as the receivers take. Returns whether that was all."""
        route, payload, receivers, scheduler = burst.route, burst.payload, burst.receivers, self.scheduler
        if route.dead_end:
            self.obstacle = route.dead_end
            return False
        for arbiter in route.arbiters:
            if not arbiter.claim(self):
                self.obstacle = arbiter.owner
                return False
        pieces = 0
        while left := payload.length - burst.position:
            if pieces == _MOST_PIECES:
                scheduler.wake(self)
                return False
            words, pieces = left, pieces + 1
            for receiver in receivers:
                room = receiver.payload.length - receiver.position if receiver.moving and receiver.payload else 0
                if not room:
                    self.obstacle = receiver
                    if self not in receiver.senders:
                        receiver.senders.append(self)
                    return False
                if room < words:
                    words = room
            for receiver in receivers:
                target = receiver.payload
                assert target
                if self.at_host:
                    action = payload.exchange(burst.position, target, receiver.position, words, True)
                elif receiver.at_host:
                    action = target.exchange(receiver.position, payload, burst.position, words, False)
                else:
                    action = payload.copy(burst.position, target, receiver.position, words)
                scheduler.perform(action)
                receiver.position += words
                receiver.at_packet_end = burst.ends_packet and words == left
                if receiver.at_host:
                    scheduler.host_words += words
                if receiver.position == target.length:
                    receiver.finish()
                    if scheduler.rng:
                        scheduler.wake(receiver)
                    else:
                        receiver.step()
            burst.position += words
            if self.at_host:
                scheduler.host_words += words
        if burst.ends_packet:
            for arbiter in route.arbiters:
                arbiter.free()
        return True

    @property
    def words_in_stream(self) -> int:
        return sum(burst.payload.length - burst.position for burst in self.bursts)

    @property
    def is_amid_words(self) -> bool:
        return self.words_in_stream > 0

    def leave_in_stream(self) -> bool:
        """Finish the descriptor without its receivers, if the rest fits in the stream."""
        if not (self.moving and self.bursts and self.words_in_stream <= STREAM_WORDS):
            return False
        burst = self.bursts[-1]
        pieces = burst.payload.pieces(burst.position, burst.payload.length - burst.position)
        words = np.concatenate([piece.reshape(-1) for piece in pieces] or [np.zeros(0, UINT32)])
        burst.payload, burst.position = Payload(words, 0, ((len(words), 1),), len(words)), 0
        self.finish()
        self.scheduler.wake(self)
        return True

    def standing(self) -> tuple[object, ...]:
        return *super().standing(), self.words_in_stream, self.open_packet

    def state(self) -> ChannelState:
        return (
            super().state()._replace(bursts=tuple((each.payload, each.route, each.ends_packet) for each in self.bursts))
        )

    def restore(self, state: ChannelState) -> None:
        super().restore(state)
        self.bursts = deque(Burst(payload, route, route.receivers, ends) for payload, route, ends in state.bursts)


def may_reach_neighbours(channel: Channel) -> bool:
    """Whether a channel can use the memory and the locks of the memory tiles beside its own."""
    return channel.tile.kind is MEM and channel.number < NEIGHBOUR_CHANNELS
