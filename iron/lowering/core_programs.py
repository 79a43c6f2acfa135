"""The stage that makes each core's program, before memory is allocated.

A program depends on its `CoreSignature` alone, and not on addresses or lock numbers. One fact in that is left to
placement: a FIFO between two cores has one ring for both if they can share memory, and a ring at each end if not.
"""

from collections.abc import Set

from iron.check.launch import needs_gate
from iron.codegen.cores import LEAST_STACK, CoreOptions, compile_core_of
from iron.device.tiles import STACK_BYTES
from iron.ir.graph import CoreNode, End, Graph
from iron.ir.physical import CoreSignature, PortRing
from iron.lowering.stages import CorePrograms, Form


def core_programs(form: Form, in_shared_memory: Set[str], loop_cores: bool, backend: CoreOptions) -> CorePrograms:
    """The program of every core, if the named FIFOs lie in memory that both of their cores reach."""
    programs = {}
    for name, core in form.graph.cores.items():
        signature = _signature(form.graph, core, in_shared_memory, loop_cores)
        programs[name] = compile_core_of(core, signature, backend)
    return programs


def least_stacks(form: Form, backend: CoreOptions) -> dict[str, int]:
    """What each core's stack is at least, known without compiling it."""
    least = STACK_BYTES if backend.kernels == "peano" else LEAST_STACK
    return {name: core.stack or least for name, core in form.graph.cores.items()}


def _signature(graph: Graph, core: CoreNode, in_shared_memory: Set[str], loop_cores: bool) -> CoreSignature:
    rings = tuple(_ring(graph, end, end.fifo in in_shared_memory) for end in graph.ends_of(core.name))
    loops = loop_cores if core.loops is None else core.loops
    return CoreSignature(core.kernel, rings, needs_gate(graph, core.kernel), loops)


def _ring(graph: Graph, end: End, in_shared_memory: bool) -> PortRing:
    fifo = graph.fifos[end.fifo]
    if not in_shared_memory:
        return PortRing(graph.depths[end.ring].count, first=0, cascade=fifo.via == "cascade")
    slots = sum(graph.depths[each.ring].count for each in graph.ends_on(end.fifo))
    # The initial objects fill the first slots, so the producer starts after them.
    return PortRing(slots, first=len(fifo.init) if end.produces else 0, cascade=False)
