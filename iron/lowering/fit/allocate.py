"""From a wired design and its cores' programs to a physical design: addresses, and the descriptors that use them."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from iron.device.tiles import MEM, SHIM, Coord, core_address
from iron.ir.connection import Terminal
from iron.ir.diagnostics import FitError
from iron.ir.graph import End
from iron.ir.kernel import own_buffers
from iron.ir.physical import Binding, CoreImage, CoreSignature, DmaProgram, DmaStep, Lock, PhysicalDesign, Storage
from iron.lowering.fit.banks import meeting_cycles
from iron.lowering.fit.budget import aligned
from iron.lowering.fit.channels import Assignment
from iron.lowering.fit.loads import lock_rounds
from iron.lowering.fit.locks import Locks
from iron.lowering.fit.netlist import Placed
from iron.lowering.fit.route import token_hop
from iron.lowering.fit.storage import BufferMeeting, BufferSlot, Memory, Private, plan_memory
from iron.lowering.fit.wiring import Wired
from iron.lowering.stages import CorePrograms


def allocate(wired: Wired, cores: CorePrograms) -> PhysicalDesign:
    """Give every buffer its address. Raises `FitError` if a core's stack leaves too little room for them."""
    placed, graph, streams, assignments = wired.placed, wired.placed.graph, wired.placed.streams, wired.assignments
    # Where memory allows, each core gets a stack that Peano's code would fit as well as ours.
    stacks = {name: aligned(core.peano_stack) for name, core in cores.items()}
    try:
        plan = plan_memory(placed, stacks, wired.contiguous)
        memory = plan.with_addresses()
    except FitError:
        stacks = {name: aligned(core.stack) for name, core in cores.items()}
        plan = plan_memory(placed, stacks, wired.contiguous)
        memory = plan.with_addresses()

    packets = {name: c.fifos.index(name) for c in streams if c.bundle.packets for name in c.fifos}
    shims = {end.port: a.channel for t, a in assignments.items() if t.kind is SHIM for end in t.ends}
    # A first layout tells which buffer each symbol of the code is. The second keeps those that meet in different banks.
    memory = plan.with_addresses(_Binder(placed, memory, wired.locks, packets).meetings(cores))
    memory = {**memory, **dict(_static_data(placed, cores, memory))}
    binder = _Binder(placed, memory, wired.locks, packets)
    programs = [binder.dma_program(t, assignment) for t, assignment in assignments.items() if t.kind is not SHIM]
    return PhysicalDesign(
        graph=graph,
        storage=tuple(sorted(memory.values(), key=lambda storage: (storage.tile, storage.address))),
        locks=wired.locks.all(),
        programs=tuple(sorted(programs, key=lambda program: program.channel)),
        routes=wired.routes,
        token_hops=tuple(map(token_hop, sorted({channel.tile for channel in shims.values()}))),
        cores={name: binder.core(name, cores[name].signature, stacks[name]) for name in graph.cores},
        links={name: placed.tile_of(name) for name in graph.links},
        shims=shims,
        packets=packets,
    )


def _static_data(placed: Placed, cores: CorePrograms, memory: Memory) -> Iterator[tuple[Private, Storage]]:
    """The data of C++ kernels may hold addresses, which are known only now."""
    for name, core in cores.items():
        if (number := core.signature.kernel.statics) is not None:
            storage = memory[Private(name, number)]
            data = core.code.static_data(core_address(placed.tile_of(name), storage.tile, storage.address))
            yield Private(name, number), replace(storage, init=data.ljust(storage.nbytes, b"\0"))


class _Binder:
    """Puts the buffers and locks that were chosen into the programs of DMAs and cores."""

    def __init__(self, placed: Placed, memory: Memory, locks: Locks, packets: Mapping[str, int]) -> None:
        self.placed, self.graph, self.memory, self.locks, self.packets = placed, placed.graph, memory, locks, packets

    def dma_program(self, terminal: Terminal, assignment: Assignment) -> DmaProgram:
        graph, steps, pad_words = self.graph, [], set()
        for i, visit in enumerate(assignment.visits):
            end, load = terminal.ends[visit.end], visit.load
            padded = any(axis.padded for axis in load.axes)
            if padded:
                pad_words.add(graph.links[end.owner].pad_word)
            step = DmaStep(
                id=assignment.first_bd + i,
                next=assignment.first_bd + (i + 1) % len(assignment.visits),
                storage=self.memory[BufferSlot(end.ring, visit.slot, load.segment)],
                offset=load.offset,
                length=load.length,
                dims=tuple((axis.size, axis.stride) for axis in load.axes),
                pad=tuple((axis.before, axis.after) for axis in load.axes) if padded else (),
                iteration=visit.iteration,
                acquire=self._lock(end, load.takes, full=end.produces),
                release=self._lock(end, load.gives, full=not end.produces),
                units=lock_rounds(graph, end.owner) if end.kind is MEM and not end.produces else 1,
                packet=self.packets.get(end.fifo) if end.produces else None,
            )
            steps.append(step)
        if len(pad_words) > 1:
            raise FitError("FIFOs with different pad values would have to share a channel", terminal.order[0].loc)
        return DmaProgram(assignment.channel, tuple(steps), max(pad_words, default=0))

    def _lock(self, end: End, part: int | None, full: bool) -> Lock:
        if part is None:
            return self.locks.relays[end]
        locks = self.locks.rings[end.ring, part]
        return locks.full if full else locks.free

    def core(self, name: str, signature: CoreSignature, stack: int) -> CoreImage:
        graph, core = self.graph, self.graph.cores[name]
        cascades = [end for end in graph.ends_of(name) if signature.rings[end.port].cascade]
        source = next((graph.producer(end.fifo) for end in cascades if not end.produces), None)
        sink = next((graph.consumers(end.fifo)[0] for end in cascades if end.produces), None)
        return CoreImage(
            name=name,
            loc=core.loc,
            tile=self.placed.tile_of(name),
            kernel=core.kernel,
            ports=tuple(self._port(end, signature) for end in graph.ends_of(name)),
            storage={number: self.memory[Private(name, number)] for number in own_buffers(core.kernel)},
            gate=self.locks.gates.get(name),
            done=self.locks.done.get(name),
            stack=stack,
            loops=signature.loops,
            cascade=(self._tile(source), self._tile(sink)),
        )

    def meetings(self, cores: CorePrograms) -> Iterator[BufferMeeting]:
        keys = {storage: key for key, storage in self.memory.items()}
        for name, compiled in cores.items():
            core = self.core(name, compiled.signature, compiled.stack)
            for first, second, cycles in meeting_cycles(compiled.code, core):
                yield BufferMeeting(keys[first] if first else core.tile, keys[second] if second else core.tile, cycles)

    def _tile(self, end: End | None) -> Coord | None:
        return self.placed.tile_of(end.owner) if end else None

    def _port(self, end: End, signature: CoreSignature) -> Binding:
        ring, slots = signature.rings[end.port], self._slots(end)
        if ring.cascade:
            return Binding(end.fifo, slots, None, None)
        if end.fifo in self.placed.in_shared_memory:
            # The consumer's buffers come first, since they may start full.
            source, sink = self.graph.ends_on(end.fifo)
            slots = self._slots(sink) + self._slots(source)
        acquire, release = self._lock(end, 0, full=not end.produces), self._lock(end, 0, full=end.produces)
        return Binding(end.fifo, slots, acquire, release, ring.first)

    def _slots(self, end: End) -> tuple[Storage, ...]:
        return tuple(self.memory[BufferSlot(end.ring, slot)] for slot in range(self.graph.depths[end.ring].count))
