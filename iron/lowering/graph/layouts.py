"""Choosing the storage order that the hardware multiply needs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace

from iron.codegen.vector.multipliers import method_for
from iron.codegen.vector.vectorise import TARGETS
from iron.device.tiles import CORE, Generation
from iron.ir.graph import Graph
from iron.ir.kernel import Call, Kernel, MatMul, Operand, Ref, Role, Store, walk
from iron.ir.layout import Tiled
from iron.ir.units import per_word


def choose_layouts(graph: Graph, for_fifos: bool) -> Graph:
    """Tile the operands of matrix products wherever all users agree, and tell each kernel its layouts."""
    wishes = cache(lambda kernel: _wishes(kernel, graph.device.generation))
    wanted: dict[str, set[Tiled | None]] = defaultdict(set)
    for end in graph.ends if for_fifos else ():
        if end.kind is CORE:
            kernel = graph.cores[end.owner].kernel
            wanted[end.fifo].update(wish for n, wish in wishes(kernel) if kernel.buffers[n].port == end.port)
    fifos = dict(graph.fifos)
    for name, layouts in wanted.items():
        layout = _agreed(layouts)
        if layout and not fifos[name].layout and layout.cols % per_word(fifos[name].dtype) == 0:
            fifos[name] = replace(fifos[name], layout=layout)

    @cache
    def with_layouts(kernel: Kernel, ports: tuple[Tiled | None, ...]) -> Kernel:
        buffers = list(kernel.buffers)
        for number, buffer in enumerate(buffers):
            layout = None
            if buffer.port is not None:
                layout = ports[buffer.port]
            elif buffer.role is not Role.TEMPORARY and not buffer.layout:
                layout = _agreed({wish for n, wish in wishes(kernel) if n == number})
            if layout:
                buffers[number] = replace(buffer, layout=layout)
        return replace(kernel, buffers=tuple(buffers))

    cores = {
        name: replace(core, kernel=with_layouts(core.kernel, tuple(fifos[e.fifo].layout for e in graph.ends_of(name))))
        for name, core in graph.cores.items()
    }
    return replace(graph, fifos=fifos, cores=cores)


def _agreed(wishes: set[Tiled | None]) -> Tiled | None:
    return next(iter(wishes)) if len(wishes) == 1 else None


def _wishes(kernel: Kernel, generation: Generation) -> set[tuple[int, Tiled | None]]:
    """(buffer, layout) for each use that cares. None asks for row-major."""
    wishes: set[tuple[int, Tiled | None]] = set()
    for stmt in walk(kernel.body):
        if isinstance(stmt, Call):
            wishes.update((arg.ref.buffer, None) for arg in stmt.args if isinstance(arg, Operand))
        elif isinstance(stmt, Store) and isinstance(stmt.value, MatMul):
            for ref, rows, cols in _operands(stmt.dest, stmt.value, generation):
                buffer = kernel.buffers[ref.buffer]
                if len(buffer.shape) >= 2 and ref.strides in ((buffer.shape[-1], 1), (1, buffer.shape[-1])):
                    layout = Tiled(rows, cols) if ref.strides[1] == 1 else Tiled(cols, rows)
                    if layout.divides(buffer.shape):
                        wishes.add((ref.buffer, layout))
    return wishes


def _operands(dest: Ref, product: MatMul, generation: Generation) -> Iterator[tuple[Ref, int, int]]:
    method = method_for(TARGETS[generation], product)
    if not method or product.a.ref.shape[1] % method.shape[1]:
        return
    left, right, result = method.tiles
    yield from ((product.a.ref, *left), (product.b.ref, *right), (dest, *result))
    if product.acc:
        yield product.acc.ref, *result
