"""A design as MLIR of object FIFOs and DMA tasks, which aiecc lowers and routes in its own way."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from types import SimpleNamespace as Row

from msgspec.structs import replace

from iron.codegen.cores import CompiledCore
from iron.codegen.main_function import core_program
from iron.codegen.mlir.types import memref_type
from iron.codegen.vector.vectorise import TARGETS
from iron.device.descriptor import LIMITS
from iron.device.registers import BD, register_address
from iron.device.switch import TOKEN_PACKET_ID
from iron.device.tiles import CORE, MEM, SHIM, WORD, Channel
from iron.emit.core_texts import CoreTexts
from iron.emit.mlir import module_names, tile_contents, tile_name
from iron.emit.object_fifos import in_elements, split_levels, stream_order
from iron.emit.text import one_line, render
from iron.ir import units
from iron.ir.diagnostics import listed
from iron.ir.dtypes import INT32
from iron.ir.graph import SEQUENCE_NUMBER, End
from iron.ir.physical import CoreImage, PortRing, Route
from iron.ir.sequence import RuntimeSequence
from iron.ir.whole_numbers import rounded_up
from iron.lowering.control.operations import address_slots, core_slots
from iron.lowering.control.subsumption import HostDescriptor, Task
from iron.lowering.control.tasks import plan_tasks
from iron.lowering.control.waits import Await, Event, Push, schedule
from iron.lowering.graph.parameters import WORDS_PER_UPDATE
from iron.lowering.pipeline import Lowered


def logical_mlir(lowered: Lowered) -> str:
    """The text of the module."""
    return _Module(lowered).text()


def _without_resident_counters(tasks: Sequence[Task]) -> Iterator[Task]:
    """Where a descriptor would count from one push to the next, each push gets its own offset."""
    loads = Counter[HostDescriptor]()
    for task in tasks:
        if not task.alone:
            yield task
            continue
        (link,) = task.chain
        offset = link.run.offset + loads[link] % link.wrap * link.step
        loads[link] += 1
        yield Task((HostDescriptor(link.run.at(offset, link.run.dims), link.dims),))


class _Module:
    def __init__(self, lowered: Lowered) -> None:
        self.design, self.graph, self.plan = lowered.design, lowered.design.graph, lowered.plan
        self.split, options = split_levels(self.design), lowered.options
        self.names, self.sequence_names = module_names(self.design)
        self.cores = lowered.cores
        # A task is configured once and started once, so no descriptor is pushed again as it stands.
        self.events: dict[str, list[Event]] = {}
        for name, live in lowered.launches.items():
            shims = plan_tasks(self.design, live, options.optimize, options.repeat_chains)
            shims = [replace(shim, tasks=list(_without_resident_counters(shim.tasks))) for shim in shims]
            self.events[name] = schedule(live, shims, reuse=False)
        # aiecc's router takes packets with one id for one flow, wherever they start.
        self.packets = {name: number % TOKEN_PACKET_ID for number, name in enumerate(self.design.packets)}
        self.symbols: dict[object, Row] = {name: Row(name=self._fifo_symbol(name)) for name in self.split.fifos}
        self.dtypes = [tensor.dtype for tensor in self.graph.tensors]
        for push in (event for events in self.events.values() for event in events if isinstance(event, Push)):
            for link in push.task.chain:
                if len(self._dims(link)) > LIMITS[SHIM].dims:
                    self.dtypes[link.run.tensor] = INT32
        self.arguments = [
            Row(name=self.names.new(f"arg_{tensor.name}"), type=memref_type(rounded_up(tensor.nbytes, WORD), dtype))
            for tensor, dtype in zip(self.graph.tensors, self.dtypes, strict=True)
        ]

    def _program(self, core: CoreImage) -> CompiledCore:
        """The core's program, with the rings of its `aie.objectfifo`s left to aiecc."""
        compiled = self.cores[core.name]
        pairs = zip(compiled.signature.rings, core.ports, strict=True)
        rings = tuple(ring if port.slots else PortRing(slots=0, first=0, cascade=False) for ring, port in pairs)
        signature = compiled.signature._replace(rings=rings)
        program = core_program(signature, compiled.program.plan, TARGETS[self.graph.device.generation])
        return replace(compiled, program=program)

    def text(self) -> str:
        graph, split, rest = self.graph, self.split, self.split.rest
        routes = {channel: route for route in rest.routes for channel in route.channels}
        programs = [
            replace(p, steps=tuple(s._replace(packet=self._packet(routes[p.channel], s.packet)) for s in p.steps))
            for p in rest.programs
        ]
        used = {channel.tile for route in self.design.routes for channel in route.channels}
        used |= {s.tile for s in self.design.storage} | {lock.tile for lock in rest.locks}
        used |= {core.tile for core in rest.cores.values()}
        cores = CoreTexts({name: self._program(core) for name, core in rest.cores.items()})
        rest_in_packets = replace(rest, programs=tuple(programs))
        contents = tile_contents(rest_in_packets, cores, sorted(used), self.names, self.symbols)
        for storage in split.floating:
            self.symbols[storage].address = None
        shims = [channel for channel in routes if channel.tile.kind is SHIM]
        self.symbols |= {c: Row(name=self.names.new(f"host_{routes[c].fifos[0]}")) for c in shims}
        self.symbols |= {c: self.symbols[end.fifo] for end, c in split.channels.items() if end.fifo in split.fifos}
        return render(
            "logical.mlir.j2",
            title=one_line(f"Design {graph.name!r}, placed by iron."),
            **contents,
            fifos=[self._fifo(name) for name in graph.fifos if name in split.fifos],
            links=[self._link(name) for name in graph.links if graph.ends_of(name)[0].fifo in split.fifos],
            flows=[flow for route in rest.routes for flow in self._flows(route)],
            shims=[(self.symbols[channel].name, tile_name(channel.tile), channel) for channel in shims],
            arguments=self.arguments,
            sequences=[
                Row(name=self.sequence_names[s.name], ops=list(self._sequence(s, self.events[s.name])))
                for s in graph.sequences
            ],
        )

    def _fifo_symbol(self, name: str) -> str:
        """aiecc names a FIFO's parts by adding to its symbol, as in `_0_cons`. One ending keeps those all apart."""
        symbol = self.names.new(f"{name}_fifo")
        return symbol if symbol.endswith("_fifo") else self._fifo_symbol(symbol)

    def _packet(self, route: Route, packet: int | None) -> int | None:
        return None if packet is None else self.packets[route.fifos[packet]]

    # Connections.

    def _fifo(self, name: str) -> Row:
        graph, split, fifo = self.graph, self.split, self.graph.fifos[name]
        # aiecc takes the first consumer as the place of a split or a join.
        consumers = sorted(graph.consumers(name), key=lambda end: end.kind is not MEM)
        ends, home = [graph.producer(name), *consumers], split.fifos[name]
        link = graph.links.get(ends[0].owner) if ends[0].kind is MEM else None
        orders = [stream_order(graph, end) or ((), ()) for end in ends]
        tiles = [self.design.cores[end.owner].tile if home else split.channels[end].tile for end in ends]
        depths = [graph.depths[end.ring].count for end in ends if end.kind is not SHIM]
        pins = [
            split.channels[end].number if end.channel is not None or tile in split.crowded else -1
            for end, tile in zip(ends, tiles, strict=True)
        ]
        pad = orders[0][1]
        return Row(
            name=self.symbols[name].name,
            ends=[(tile_name(tile), dims) for tile, (dims, _) in zip(tiles, orders, strict=True)],
            home=home and tile_name(home),
            # A shim has no buffers, but must state a depth.
            depths=sum(depths) if home else [depths[0] if e.kind is SHIM else graph.depths[e.ring].count for e in ends],
            type=memref_type(fifo.nbytes, fifo.dtype),
            via_dma=not home and all(end.kind is CORE for end in ends),
            repeat=graph.objects_per_buffer(ends[0]),
            pad=pad,
            pad_word=link.pad_word if link and pad else 0,
            pins=pins,
        )

    def _link(self, name: str) -> Row:
        def side(ends: Sequence[End]) -> Row:
            starts = accumulate((self.graph.fifos[end.fifo].size for end in ends[:-1]), initial=0)
            return Row(names=[self.symbols[end.fifo].name for end in ends], offsets=list(starts) if ends[1:] else [])

        return Row(inputs=side(self.graph.inputs(name)), outputs=side(self.graph.outputs(name)))

    def _flows(self, route: Route) -> Iterator[Row]:
        def port(channel: Channel) -> tuple[str, int]:
            return tile_name(channel.tile), channel.number

        sinks = iter(route.sinks)
        for name in route.fifos if route.fifos[0] in self.packets else route.fifos[:1]:
            own = [next(sinks) for _ in self.graph.consumers(name)] if name in self.packets else route.sinks
            title = one_line(repr(name) if name in self.packets else listed(route.fifos))
            yield Row(title=title, packet=self.packets.get(name), source=port(route.source), sinks=list(map(port, own)))

    # Runtime sequences.

    def _sequence(self, sequence: RuntimeSequence, events: Sequence[Event]) -> Iterator[Row]:
        if self.plan.scratchpad:
            yield Row(form="load", size=len(self.plan.slots) * WORD)
        live: dict[int, Push] = {}
        for number, event in enumerate(events):
            if isinstance(event, Push):
                tile, bds = event.shim.channel.tile, set(event.bds)
                for old in [n for n, p in live.items() if p.shim.channel.tile == tile and bds.intersection(p.bds)]:
                    del live[old]
                    yield Row(form="free", task=old)
                live[number] = event
                yield from self._task(number, event)
            elif isinstance(event, Await):
                awaited = next(n for n, push in live.items() if push.shim is event.shim and push.token)
                del live[awaited]
                yield Row(form="await", task=awaited)
            else:
                for name in event.cores:
                    yield from self._start_core(self.design.cores[name], sequence.number)

    def _dims(self, link: HostDescriptor) -> tuple[tuple[int, int], ...]:
        per_word = units.per_word(self.dtypes[link.run.tensor])
        return in_elements(link.dims or ((link.run.words, 1),), per_word)

    def _task(self, number: int, push: Push) -> Iterator[Row]:
        channel, descriptors, updates = push.shim.channel, [], []
        route = next(route for route in self.design.routes if channel in route.channels)
        for bd, link in zip(push.bds, push.task.chain, strict=True):
            run, dims = link.run, list(self._dims(link))
            per_word = units.per_word(self.dtypes[run.tensor])
            offset, _, moves = address_slots(self.plan, run)
            # Only the third dimension from the inside is free of a limit on its size, and the fourth is iteration.
            if len(dims) == 1 == dims[0][1]:
                dims = [(1, 0), (1, 0), *dims]
            elif dims[0][0] > LIMITS[SHIM].wrap:
                dims[1:1] = [(1, 0)] * (3 - len(dims))
            if link.wrap > 1:
                dims = [(link.wrap, link.step * per_word), *[(1, 0)] * (3 - len(dims)), *dims]
            descriptors.append(
                Row(
                    id=bd,
                    argument=self.arguments[run.tensor],
                    offset=offset * per_word // WORD,
                    length=run.words * per_word,
                    dims=[] if dims == [(1, 0), (1, 0), (run.words * per_word, 1)] else dims,
                    packet=self._packet(route, run.packet),
                )
            )
            address = register_address(channel.tile, "bd", bd) + BD[SHIM]["address"].word * WORD
            updates += [
                Row(form="update", function="mul", buffer=None, address=address, operand=times, slot=slot)
                for slot, times in moves
            ]
        name = self.symbols[channel].name
        yield Row(
            form="task", task=number, channel=name, bds=descriptors, repeat=push.task.repeat - 1, token=push.token
        )
        yield from updates if self.plan.scratchpad else ()
        yield Row(form="start", task=number)

    def _start_core(self, core: CoreImage, sequence: int) -> Iterator[Row]:
        for number, storage in core.storage.items():
            name, buffer = core.kernel.buffers[number].parameter, self.symbols[storage].name
            if name == SEQUENCE_NUMBER:
                yield Row(form="write", buffer=buffer, word=0, value=sequence)
            for part, slot in enumerate(core_slots(self.plan, name)):
                word = part * WORDS_PER_UPDATE
                yield Row(form="write", buffer=buffer, word=word, value=0)
                if self.plan.scratchpad:
                    yield Row(form="update", function="incr", buffer=buffer, address=word, operand=0, slot=slot)
        yield Row(form="lock", lock=self.symbols[core.gate].name)
