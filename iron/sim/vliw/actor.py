"""A core in the simulated array: its neighbours' memory and locks, the cascade and its streams."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from iron.device import registers, switch
from iron.device.isa import InstructionSet
from iron.device.tiles import CORE, CORE_DATA_BASE, CORE_NEIGHBOURS, ROWS, WORD, Channel, Coord, Direction
from iron.ir import pattern
from iron.sim.array import ArrayState
from iron.sim.core_ports import CoreInput, CoreOutput
from iron.sim.scheduler import Actor, LockState
from iron.sim.vliw.core import TURN, VliwCore
from iron.sim.vliw.errors import CoreFault, Fault
from iron.sim.vliw.surroundings import Surroundings

CASCADE_DEPTH = 4


class CascadeLink:
    """The values on their way from one core to the next, and whichever of the two waits."""

    def __init__(self) -> None:
        self.values: deque[bytes] = deque()
        self.waiter: Actor | None = None


class CoreActor(Actor, Surroundings):
    """Runs a tile's program memory from when it is enabled until it is reset."""

    def __init__(
        self,
        array: ArrayState,
        tile: Coord,
        isa: InstructionSet,
        strict: bool,
        links: dict[tuple[Coord, Coord], CascadeLink],
        ran: Callable[[CoreActor, int], None],
    ) -> None:
        """`ran` is told the cycles of each of its turns."""
        self.array, self.tile, self.links, self._ran = array, tile, links, ran
        self.core = VliwCore(isa, bytes(array.tile(tile).program), self, strict)
        self.enabled = True
        self.obstacle: object = None
        """What it last waited for."""
        self._neighbours = [
            self._core_tile(Coord(tile.col + east, tile.row + north)) for east, north in CORE_NEIGHBOURS
        ]
        self._locks: dict[int, LockState] = {}
        for number, neighbour in enumerate(self._neighbours):
            if neighbour:
                state = array.tile(neighbour)
                self.core.attach(CORE_DATA_BASE + number * CORE.memory, state.memory, state.written)
        self.core["core_id"] = tile.col << 16 | tile.row

    def step(self) -> None:
        if not self.enabled or self.core.is_done:
            return
        before = self.core.issued
        try:
            self.core.run(TURN)
        except Fault as fault:
            address = self.core.pc if fault.address is None else fault.address
            raise CoreFault(f"in {self}, {fault}", self.tile, address) from None
        self.array.scheduler.core_steps += 1
        self._ran(self, self.core.issued - before)

    def __str__(self) -> str:
        return self.array.names.get(self.tile) or f"the core of tile {self.tile}"

    def situation(self) -> str:
        """For the report of a hang."""
        if self.core.is_done:
            return f"{self} has finished"
        if not self.enabled:
            return f"{self} is disabled"
        if not self.core.is_waiting:
            return f"{self} is running, at {self.core.pc:#x}"
        lock = self.obstacle
        what = f"{lock.name}, which is {lock.value}" if isinstance(lock, LockState) else lock
        return f"{self} waits at {self.core.pc:#x} for {what}"

    # What the core asks for.

    def acquire(self, lock: int, value: int) -> bool:
        self.obstacle = found = self._locks.get(lock) or self._find_lock(lock)
        return found.acquire(value, self)

    def release(self, lock: int, value: int) -> None:
        (self._locks.get(lock) or self._find_lock(lock)).add(value)

    def read_cascade(self) -> bytes | None:
        col, row = self.tile
        source = Coord(col - 1, row) if self._cascade_setting("from_west") else Coord(col, row + 1)
        link = self._link(source, self.tile)
        if not link.values:
            link.waiter, self.obstacle = self, f"the cascade from tile {source}"
            return None
        self._wake(link)
        return link.values.popleft()

    def write_cascade(self, data: bytes) -> bool:
        col, row = self.tile
        sink = Coord(col + 1, row) if self._cascade_setting("to_east") else Coord(col, row - 1)
        link = self._link(self.tile, sink)
        if len(link.values) == CASCADE_DEPTH:
            link.waiter, self.obstacle = self, f"room in the cascade to tile {sink}"
            return False
        self._wake(link)
        link.values.append(data)
        return True

    def read_stream(self) -> tuple[int, bool] | None:
        port = self.obstacle = self.array.channel(Channel(self.tile, Direction.S2MM, switch.CORE_STREAM))
        assert isinstance(port, CoreInput)
        return port.get(self)

    def write_stream(self, word: int, last: bool) -> bool:
        port = self.obstacle = self.array.channel(Channel(self.tile, Direction.MM2S, switch.CORE_STREAM))
        assert isinstance(port, CoreOutput)
        return port.put(self, word, last)

    def read_register(self, address: int) -> int:
        return self.array.peek(self._register_address(address))

    def write_register(self, address: int, word: int) -> None:
        self.array.write(self._register_address(address), [word])

    def was_delivered(self, address: int) -> bool:
        window, offset = divmod(address - CORE_DATA_BASE, CORE.memory)
        home = self._neighbours[window]
        assert home
        receivers = (each for each in self.array.channels.values() if each.id.tile == home and not each.sends)
        blocks = (block for each in receivers for loaded in each.cache.values() for block in loaded.payloads.values())
        return any(0 <= offset // WORD - block.offset <= pattern.extent(block.dims)[1] for block in blocks)

    def _core_tile(self, tile: Coord) -> Coord | None:
        exists = 0 <= tile.col < self.array.columns and 0 <= tile.row < ROWS
        return tile if exists and tile.kind is CORE else None

    def _find_lock(self, number: int) -> LockState:
        window, own = divmod(number, CORE.locks)
        if not (home := self._neighbours[window]):
            raise Fault(f"uses lock {number}, of a neighbour that is not there")
        self._locks[number] = self.array.lock(home, own)
        return self._locks[number]

    def _cascade_setting(self, name: str) -> int:
        return registers.CASCADE[name].decode(self.array.read(self.tile, "cascade"))

    def _link(self, source: Coord, sink: Coord) -> CascadeLink:
        if (source, sink) not in self.links:
            self.links[source, sink] = CascadeLink()
        return self.links[source, sink]

    def _wake(self, link: CascadeLink) -> None:
        if link.waiter:
            self.array.scheduler.wake(link.waiter)
            link.waiter = None

    def _register_address(self, address: int) -> int:
        """The processor bus shows the tile's own registers from address 0x80000."""
        return registers.address_of(self.tile, address % 0x80000)
