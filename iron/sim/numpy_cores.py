"""Cores: their compiled programs, run against tile memory and locks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from iron.check.coverage import unwritten_message
from iron.dataflow.cascade import handshake
from iron.dataflow.script import Give, Take
from iron.device import registers
from iron.device.tiles import Coord
from iron.ir import pattern
from iron.ir.diagnostics import Loc, SimulationError, plural
from iron.ir.dtypes import Array
from iron.ir.kernel import Call, Operand, Ref, Require
from iron.ir.physical import Binding, CoreImage, Storage
from iron.sim.array import ArrayState
from iron.sim.python_kernels import compile_kernel
from iron.sim.scheduler import Actor, LockState
from iron.sim.tile_views import BufferView


class RingPort:
    """A core's end of a FIFO: its ring of buffers, its two locks, and the objects that it holds."""

    def __init__(self, core: NumpyCore, binding: Binding, views: Sequence[BufferView]) -> None:
        self.core, self.fifo, self._first = core, binding.fifo, binding.first
        self.flats = [core.flat(slot) for slot in binding.slots]
        self.slots = [[view.of(flat) for view in views] for flat in self.flats]
        if binding.acquire and binding.release:
            self.full, self.free = (
                core.array.lock(lock.tile, lock.number) for lock in (binding.acquire, binding.release)
            )

    def start(self) -> None:
        """As when its core starts."""
        self.head, self.holding, self.passed = self._first, 0, 0

    def acquire(self, count: int) -> bool:
        if count > self.holding:
            if not self.full.acquire(self.holding - count, self.core):
                return False
            self.holding = count
        return True

    def held(self, position: int) -> list[Any]:
        return self.slots[(self.head + position) % len(self.slots)]

    def release(self, count: int) -> bool:
        self._let_go(count)
        self.free.add(count)
        return True

    def _let_go(self, count: int) -> None:
        if count > self.holding:
            raise SimulationError(
                f"core {self.core.image.name!r} releases {count} of {self.fifo!r} while it holds {self.holding}",
                self.core.image.loc,
            )
        self.holding -= count
        self.passed += count
        self.head = (self.head + count) % len(self.slots)


class CascadePort(RingPort):
    """One end of a cascade. Two ends meet only if the registers point them at each other."""

    def __init__(self, core: NumpyCore, binding: Binding, views: Sequence[BufferView], produces: bool) -> None:
        super().__init__(core, binding, views)
        self.produces = produces

    def start(self) -> None:
        super().start()
        core, produces = self.core, self.produces
        tile, ways = core.image.tile, registers.CASCADE.unpack([core.array.read(core.image.tile, "cascade")])
        sink = Coord(tile.col + 1, tile.row) if ways["to_east"] else Coord(tile.col, tile.row - 1)
        source = Coord(tile.col - 1, tile.row) if ways["from_west"] else Coord(tile.col, tile.row + 1)
        self.wire = core.cascades.setdefault((tile, sink) if produces else (source, tile), CascadeWire(core.array))
        if produces:
            self.wire.data = self.flats[0]
        self._steps: list[Take | Give] = []
        """What remains of a handshake that has begun."""

    def acquire(self, count: int) -> bool:
        if not self.holding and not self._shake_hands(Take(0)):
            return False
        self.holding = 1
        return True

    def release(self, count: int) -> bool:
        if not self._shake_hands(Give(0)):
            return False
        self._let_go(count)
        return True

    def _shake_hands(self, operation: Take | Give) -> bool:
        """Go on with the handshake for an acquire or a release, and return whether it is over."""
        wire = self.wire
        takes, gives = (wire.taken, wire.offered) if self.produces else (wire.offered, wire.taken)
        self._steps = self._steps or handshake(operation, self.produces)
        while self._steps:
            if isinstance(self._steps[0], Give):
                gives.add(1)
            elif not takes.acquire(-1, self.core):
                return False
            elif not self.produces:
                self.core.do(np.copyto, self.flats[0], wire.data)
            del self._steps[0]
        return True


class CascadeWire:
    """What the two ends of a cascade share."""

    def __init__(self, array: ArrayState) -> None:
        self.offered, self.taken = LockState(array.scheduler, "a cascade"), LockState(array.scheduler, "a cascade")
        self.data: Array | None = None
        """The producer's buffer."""


Cascades = dict[tuple[Coord, Coord], CascadeWire]


class NumpyCore(Actor):
    """Runs its body once for each launch that it is told of."""

    def __init__(self, array: ArrayState, image: CoreImage, cascades: Cascades) -> None:
        self.array, self.image, self.cascades, self.do = array, image, cascades, array.scheduler.do
        self.compiled = compiled = compile_kernel(image.kernel)
        self.views = [view.of(self.flat(image.storage[number])) for number, view in compiled.own_views]
        self.scalars: dict[int, object] = {}
        self.ports = [
            RingPort(self, binding, views) if binding.acquire else CascadePort(self, binding, views, produces)
            for binding, views, produces in zip(image.ports, compiled.port_views, image.kernel.produces, strict=True)
        ]
        self.gate = image.gate and array.lock(image.gate.tile, image.gate.number)
        self._written: dict[int, Array] = {}
        self.start()

    def start(self) -> None:
        """Begin the program anew, as after a reset."""
        for port in self.ports:
            port.start()
        self.enabled = bool(registers.CORE_CONTROL["enable"].decode(self.array.read(self.image.tile, "core_control")))
        self.owed = 0
        """Launches whose body has not started. Gated cores learn of theirs from their lock instead."""
        self.body: Iterator[int] | None = None
        self.site: int | None = None
        self.finished = False
        self.do(self._written.clear)

    def flat(self, storage: Storage) -> Array:
        memory = self.array.tile(storage.tile).memory.view(np.uint8)
        return memory[storage.address : storage.address + storage.nbytes].view(storage.dtype)

    def step(self) -> None:
        self.array.scheduler.core_steps += 1
        if self.body is None:
            if not self.enabled or self.finished or not (self.gate.acquire(-1, self) if self.gate else self.owed):
                return
            if not self.gate:
                self.owed -= 1
            self.body = self.compiled.body(self)
            for port in self.ports:
                port.passed = 0
        self.site = next(self.body, None)
        if self.site is None:
            self.body, self.finished = None, not self.image.loops
            if self.image.done:
                self.array.lock(*self.image.done.key).add(1)
            self.array.scheduler.wake(self)
            for port in (port for port in self.ports if port.holding):
                message = (
                    f"core {self.image.name!r} ends still holding {plural(port.holding, 'object')} of {port.fifo!r}"
                )
                raise SimulationError(message, self.image.loc)

    # What the compiled code calls.

    def out_of_range(self, require: Require, first: int, end: int) -> None:
        raise SimulationError(f"in core {self.image.name!r}, {require.complaint(first, end)}", require.loc)

    def watch(self, number: int) -> None:
        self._written[number] = np.zeros(self.image.kernel.buffers[number].size, bool)

    def mark_written(self, ref: Ref, loc: Loc, offset: int) -> None:
        self._written[ref.buffer][pattern.addresses(ref.dims, offset)] = True

    def check_defined(self, ref: Ref, loc: Loc, offset: int) -> None:
        if not self._written[ref.buffer][pattern.addresses(ref.dims, offset)].all():
            fifo = self.ports[self.image.kernel.buffers[ref.buffer].port or 0].fifo
            raise SimulationError(f"this reads elements of a produced object of {fifo!r} that were never written", loc)

    def check_written(self, port: int) -> None:
        for number in [n for n in self._written if self.image.kernel.buffers[n].port == port]:
            buffer, written = self.image.kernel.buffers[number], self._written.pop(number)
            if not written.all():
                message = unwritten_message(
                    self.ports[port].fifo, buffer, int((~written).sum()), int(np.argmin(written))
                )
                raise SimulationError(message, buffer.loc, hint="write all of it, or begin with y[:] = 0")

    def call(self, call: Call, values: Sequence[Any]) -> None:
        function = call.function
        if function.twin is None:
            raise SimulationError(
                f"external kernel {function.name!r} has no NumPy twin, so the simulator cannot run it",
                call.loc,
                [(function.loc, function.obstacle or "it is declared here")],
                "give it twin=, a Python function with the same arguments that writes its outputs in place",
            )
        pairs = list(zip(call.args, values, strict=True))
        arrays = [np.array(value[...]) if isinstance(arg, Operand) else value for arg, value in pairs]
        for arg, array in zip(call.args, arrays, strict=True):
            if isinstance(arg, Operand):
                array.flags.writeable = arg.writes
        function.twin(*arrays)
        for (arg, value), array in zip(pairs, arrays, strict=True):
            if isinstance(arg, Operand) and arg.writes:
                value[...] = array
