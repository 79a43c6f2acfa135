"""What a design keeps on the chip from one launch to the next, and the mark that shows whether it is still there.

The driver loads the image afresh, and says nothing, after it has suspended the NPU or given the array to another
context. So one core counts launches, and sends the count to the host in each. A count that has started again means that
everything else has too. `iron.runtime.state` acts on that.
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from math import prod

from msgspec import Struct
from msgspec.structs import replace

from iron.check.static import Context, Scalars, in_context
from iron.device.tiles import CORE
from iron.ir import pattern
from iron.ir.affine import PARAMETER
from iron.ir.diagnostics import Note
from iron.ir.graph import SEQUENCE_NUMBER, CoreNode, Graph, unique
from iron.ir.kernel import Kernel, Role, reads, walk, writes
from iron.lowering.graph.receipts import count_launches


class Effect(Enum):
    """What a launch does to the state."""

    KEEPS = auto()
    REPLACES = auto()
    """It writes the same whole locals every time and reads none, so of several in a row only the last matters."""
    UPDATES = auto()


class OnChipState(Struct, frozen=True):
    """What a design keeps on the array between launches, and what each sequence does to it."""

    holders: tuple[Note, ...]
    """Where the user declared each part."""
    effects: Mapping[str, Effect]
    """By the name of the runtime sequence."""
    marked: bool = False
    """Whether the first word of the receipts counts the launches."""


def find_state(graph: Graph, loop_cores: bool) -> OnChipState | None:
    """None if every launch starts as the first does, or if there is no second launch."""
    if not all(loop_cores if core.loops is None else core.loops for core in graph.cores.values()):
        return None
    queued: list[Note] = [
        (fifo.loc, f"FIFO {fifo.origin!r} holds objects between launches") for fifo in graph.fifos.values() if fifo.init
    ]
    kernels = dict.fromkeys(core.kernel for core in graph.cores.values())
    kept = {kernel: numbers for kernel in kernels if (numbers := _changing_locals(kernel))}
    stored: list[Note] = [
        (kernel.buffers[number].loc, "this local is persistent") for kernel in kept for number in sorted(kept[kernel])
    ]
    statics = [kernel.buffers[kernel.statics] for kernel in kernels if kernel.statics is not None]
    linked: list[Note] = [
        (buffer.loc, "this kernel's core has static variables") for buffer in statics if buffer.role is Role.LOCAL
    ]
    if not (queued or stored or linked):
        return None
    effects = {
        sequence.name: Effect.UPDATES if queued or linked else _effect(kept, sequence.number)
        for sequence in graph.sequences
    }
    return OnChipState(tuple(dict.fromkeys(queued + stored + linked)), effects)


def _changing_locals(kernel: Kernel) -> set[int]:
    """The persistent locals that are written and read. The image restores any other as it was."""
    stmts = list(walk(kernel.body))
    written = {ref.buffer for stmt in stmts for ref in writes(stmt) if kernel.buffers[ref.buffer].init}
    return written & {ref.buffer for stmt in stmts for ref in reads(stmt)}


def _effect(kept: Mapping[Kernel, set[int]], sequence: int) -> Effect:
    is_read, is_written, is_whole = False, False, True
    for kernel, numbers in kept.items():
        scalars = Scalars(kernel)
        for stmt, context in in_context(kernel.body):
            loads = [ref for ref in reads(stmt) if ref.buffer in numbers]
            stores = [ref for ref in writes(stmt) if ref.buffer in numbers]
            if not (loads or stores) or (runs := _runs(scalars, context, sequence)) is False:
                continue
            is_read |= bool(loads)
            is_written |= bool(stores)
            for ref in stores:
                fills = prod(ref.shape) == kernel.buffers[ref.buffer].size and pattern.is_injective(ref.dims)
                is_whole &= fills and runs is True
    if not is_written:
        return Effect.KEEPS
    return Effect.REPLACES if is_whole and not is_read else Effect.UPDATES


def _runs(scalars: Scalars, context: Context, sequence: int) -> bool | None:
    """Whether a statement runs in a launch of a sequence. None if that depends on anything else."""
    known = {PARAMETER + SEQUENCE_NUMBER: sequence}
    decided = [control for control in context if scalars.control_roots(control) <= known.keys()]
    if any(scalars.value(control, known) <= 0 for control in decided):
        return False
    return True if len(decided) == len(context) else None


def marked_graphs(graph: Graph) -> Iterator[Graph]:
    """The ways to count launches: in the core that has the fewest outputs, or in a core that does nothing else."""
    if graph.cores:
        yield count_launches(graph, min(graph.cores, key=lambda name: len(graph.outputs(name))))
    if len(graph.cores) < len(graph.device.tiles(CORE)):
        name = unique("iron.counter", graph.cores.keys() | graph.links.keys())
        counter = CoreNode(name, Kernel((), (), (), ()), graph.loc)
        yield count_launches(replace(graph, cores={**graph.cores, name: counter}), name)
