"""The state of the array, and what writing to its registers does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from iron.device import registers, switch
from iron.device.registers import registers_of, split_address
from iron.device.tiles import CORE, MEM, NPU1, SHIM, WORD, Channel, Coord, Direction
from iron.ir.diagnostics import SimulationError
from iron.ir.dtypes import Array
from iron.sim import switches
from iron.sim.address_space import AddressSpace
from iron.sim.core_ports import CoreInput, CoreOutput
from iron.sim.dma import DmaChannel, Receiver, Sender, may_reach_neighbours
from iron.sim.host_memory import HostMemory
from iron.sim.races import Races
from iron.sim.scheduler import Actor, LockState, Scheduler


class Arbiter:
    """Passes one packet at a time."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self.waiters = scheduler, list[Actor]()
        self.owner: Actor | None = None

    def claim(self, sender: Actor) -> bool:
        self.owner = self.owner or sender
        if self.owner is not sender:
            self.waiters.append(sender)
        return self.owner is sender

    def free(self) -> None:
        self.owner = None
        while self.waiters:
            self.scheduler.wake(self.waiters.pop())


class TracedRoute:
    """A path through the switches, with the channels and arbiters on it."""

    def __init__(self, array: ArrayState, path: switches.Path) -> None:
        self.receivers = [array.receiver(channel) for channel, _ in path.sinks]
        self.header_receivers = [array.receiver(channel) for channel, header in path.sinks if header]
        self.arbiters = [array.arbiters.setdefault(key, Arbiter(array.scheduler)) for key in path.arbiters]
        self.dead_end = next(iter(path.dead_ends), None if path.sinks else "it reaches no DMA")


class ArrayState(AddressSpace):
    """The registers and memories, with the locks, DMA channels and routes that they describe."""

    def __init__(
        self, columns: int, generation: int, seed: int | None, names: Mapping[object, str], races: Races
    ) -> None:
        """`names` gives the user's words for a `Channel`, or for a lock by (tile, number)."""
        super().__init__(columns)
        self.names, self.scheduler = names, Scheduler(seed)
        self.host, self.races = HostMemory(), races
        self._mirrors_west = races.tolerated and generation == NPU1.code
        self.locks: dict[tuple[Coord, int], LockState] = {}
        self.channels: dict[Channel, DmaChannel] = {}
        self.arbiters: dict[tuple[Coord, int], Arbiter] = {}
        self._channels_of: dict[Coord, list[DmaChannel]] = defaultdict(list)
        self._routed: list[Sender] = []
        self._token_faults: dict[tuple[Coord, int], str | None] = {}
        self.control_core: Callable[[Coord, Mapping[str, int]], None] | None = None
        """Told of each write to a core's control register."""
        self.tapes_stores = False
        """Whether the control code's writes to memory go on the tape, which then serves only these values."""
        self.collectors: dict[Channel, int | None] = {}
        """The channels that trace packets go to, each with the descriptor of its first task.

        With no clock there is no trace. Their tasks are not meant to finish, and are not run.
        """

    def reset(self) -> None:
        """As before any configuration, but for what the data memories hold."""
        for state in self.tiles.values():
            for part in (state.registers, state.iterations, state.program):
                part.clear()
        for table in (
            self.locks,
            self.channels,
            self.arbiters,
            self.collectors,
            self._channels_of,
            self.scheduler.ready,
        ):
            table.clear()
        self.on_switch_write()

    def lock(self, tile: Coord, number: int) -> LockState:
        if (tile, number) not in self.locks:
            name = self.names.get((tile, number)) or f"lock {number} of {tile.kind.name} {tile}"
            self.locks[tile, number] = LockState(self.scheduler, name)
        return self.locks[tile, number]

    def channel(self, channel: Channel) -> DmaChannel:
        if channel not in self.channels:
            tile = self.tile(channel.tile)
            sends = channel.direction is Direction.MM2S
            if tile.kind is CORE and channel.number == switch.CORE_STREAM:
                self.channels[channel] = (CoreOutput if sends else CoreInput)(self, channel)
            elif channel.number < tile.kind.channels:
                self.channels[channel] = (Sender if sends else Receiver)(self, channel)
            else:
                raise SimulationError(f"there is no {channel}")
            self._channels_of[channel.tile].append(self.channels[channel])
        return self.channels[channel]

    def receiver(self, channel: Channel) -> Receiver:
        receiver = self.channel(channel)
        assert isinstance(receiver, Receiver)
        return receiver

    def senders(self) -> Iterator[Sender]:
        return (channel for channel in list(self.channels.values()) if isinstance(channel, Sender))

    def standing(self) -> list[object]:
        """All but the data memories, as values. Two arrays that stand alike move the same words in a launch."""
        tiles = {
            tile: (state.registers.copy(), state.iterations.copy(), bytes(state.program))
            for tile, state in self.tiles.items()
        }
        locks = {key: lock.value for key, lock in self.locks.items()}
        return [tiles, locks, {key: channel.standing() for key, channel in self.channels.items()}]

    # What the DMAs ask.

    def reached(self, channel: Channel, window: int) -> Coord:
        """The tile whose memory or locks a channel finds in one window of its address space."""
        tile = channel.tile
        other = Coord(tile.col + window - 1, tile.row) if tile.kind is MEM else tile
        if other != tile and not (may_reach_neighbours(channel) and window <= 2 and 0 <= other.col < self.columns):
            raise SimulationError(f"{self.channel(channel)} cannot reach the memory or locks of tile {other}")
        return other

    def locate(self, channel: Channel, address: int) -> tuple[Array, int, str]:
        if channel.tile.kind is SHIM:
            if not (found := self.host.find(address)):
                raise SimulationError(
                    f"{self.channel(channel)} uses address {address * WORD:#x}, which is in no host buffer"
                )
            return found
        window, offset = divmod(address, channel.tile.kind.memory // WORD) if channel.tile.kind is MEM else (0, address)
        # On npu1, aiecc leaves the base out of descriptors that control code writes. Where that addresses a west
        # neighbour that is not there, a board uses the tile's own memory.
        has_west = channel.tile.col > 0 and may_reach_neighbours(channel)
        tile = channel.tile if window == 0 and self._mirrors_west and not has_west else self.reached(channel, window)
        return self.tile(tile).memory, offset, f"the memory of tile {tile}"

    def route(self, sender: Sender, packet: int | None) -> TracedRoute:
        self._routed.append(sender)
        sender.routes[packet] = TracedRoute(self, switches.trace_channel(self, sender.id, packet))
        return sender.routes[packet]

    def token_fault(self, channel: Channel) -> str | None:
        """Why a channel's token would not come to the command processor."""
        control = self.read(channel.tile, f"{channel.direction.name.lower()}_control", channel.number)
        key = channel.tile, registers.CHANNEL_CONTROL["controller_id"].decode(control)
        if key not in self._token_faults:
            arrives = switches.trace(self, key[0], switch.TOKEN_SLAVE, key[1]).reaches_controller
            self._token_faults[key] = (
                None if arrives else f"no packet route carries controller id {key[1]} from tile {key[0]}"
            )
        return self._token_faults[key]

    # What the command processor does.

    def peek(self, address: int) -> int:
        tile, offset = split_address(address)
        word = super().peek(address)
        register = registers_of(tile.kind).get(offset)
        return self.lock(tile, register.number).value if register and register.bank.name == "lock" else word

    def store(self, memory: Array, words: Sequence[int]) -> None:
        if self.tapes_stores:
            self.scheduler.do(np.copyto, memory, np.array(words, memory.dtype))
        else:
            super().store(memory, words)

    def on_descriptor_write(self, tile: Coord, number: int) -> None:
        for channel in self._channels_of[tile]:
            if number in channel.cache:
                channel.forget(number)

    def on_lock_write(self, tile: Coord, number: int, value: int) -> None:
        lock = self.lock(tile, number)
        lock.add(value - lock.value)

    def on_push(self, channel: Channel, first: int, repeat: int, token: bool) -> None:
        if channel not in self.collectors:
            self.channel(channel).push(first, repeat, token)
        elif self.collectors[channel] is None:
            self.collectors[channel] = first

    def on_trace_setup(self, tile: Coord, port: switch.Port, packet: int) -> None:
        for channel, _ in switches.trace(self, tile, port, packet).sinks:
            if channel.tile.kind is SHIM:
                self.collectors.setdefault(channel, None)

    def on_channel_control(self, channel: Channel, fields: Mapping[str, int]) -> None:
        if fields["out_of_order"] or fields["finish_on_tlast"]:
            raise SimulationError(
                f"{channel} uses out-of-order descriptors or finish-on-TLAST, which are not simulated"
            )
        # A shim has no reset and no compression. Its bit 1 only pauses the channel.
        if channel.tile.kind is not SHIM:
            self.channel(channel).compresses = bool(fields["compress"])
            if fields["reset"]:
                self.channel(channel).reset()

    def on_core_control(self, tile: Coord, fields: Mapping[str, int]) -> None:
        if self.control_core:
            self.control_core(tile, fields)

    def on_switch_write(self) -> None:
        while self._routed:
            self._routed.pop().routes.clear()
        self._token_faults.clear()
