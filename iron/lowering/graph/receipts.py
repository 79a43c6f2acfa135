"""Receipts: single words that cores send the host in every launch, into one more tensor that the compiler adds."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from iron.device.tiles import CORE, SHIM, WORD
from iron.ir.affine import Affine
from iron.ir.arguments import RECEIPTS
from iron.ir.diagnostics import Loc
from iron.ir.dtypes import INT32
from iron.ir.graph import HOST, Depth, End, Fifo, Graph, TensorDecl, unique
from iron.ir.kernel import Acquire, Apply, Buffer, Const, Expr, Kernel, Load, Ref, Release, Role, Stmt, Store
from iron.ir.sequence import HostTransfer


def confirm_parameters(graph: Graph, cores: Sequence[str]) -> Graph:
    """Have some cores send a receipt once they have read their parameters.

    A launch must not end before that, or the next one could overwrite them. Usually an output proves it.
    """
    for core in cores:
        graph = _add_receipt(graph, core, _confirming)
    return graph


def confirm_ends(graph: Graph, cores: Sequence[str]) -> Graph:
    """Have some cores send a receipt at the end of their body, so that the host knows when they have finished."""
    for core in cores:
        graph = _add_receipt(graph, core, _finishing)
    return graph


def count_launches(graph: Graph, core: str) -> Graph:
    """Have a core end each launch by sending the number of launches before it, which the image sets to 0.

    This is the first word of the receipts, so the graph must have none yet.
    """
    assert graph.arguments.receipts is None
    return _add_receipt(graph, core, _counting)


def _confirming(kernel: Kernel, loc: Loc) -> Kernel:
    kernel, send = _sending(kernel, Const(1, INT32), loc)
    return replace(kernel, body=(*send, *kernel.body))


def _finishing(kernel: Kernel, loc: Loc) -> Kernel:
    kernel, send = _sending(kernel, Const(1, INT32), loc)
    return replace(kernel, body=(*kernel.body, *send))


def _counting(kernel: Kernel, loc: Loc) -> Kernel:
    counter = Ref(len(kernel.buffers), Affine(), (), ())
    kernel = replace(kernel, buffers=(*kernel.buffers, Buffer(Role.LOCAL, (1,), INT32, loc, init=bytes(WORD))))
    kernel, send = _sending(kernel, Load(counter, INT32), loc)
    increment = Store(counter, Apply("add", (Load(counter, INT32), Const(1, INT32)), INT32), loc)
    return replace(kernel, body=(*kernel.body, *send, increment))


def _sending(kernel: Kernel, word: Expr, loc: Loc) -> tuple[Kernel, tuple[Stmt, ...]]:
    """The kernel with one more port, and the statements that send a word through it."""
    port, number = len(kernel.produces), len(kernel.buffers)
    send = Acquire(port, 1, (number,), loc), Store(Ref(number, Affine(), (), ()), word, loc), Release(port, 1, loc)
    buffers = (*kernel.buffers, Buffer(Role.OBJECT, (1,), INT32, loc, port))
    return replace(kernel, buffers=buffers, produces=(*kernel.produces, True)), send


def _add_receipt(graph: Graph, name: str, rewrite: Callable[[Kernel, Loc], Kernel]) -> Graph:
    """A FIFO from a core's new port to the next word of the receipts, drained in every runtime sequence."""
    core = graph.cores[name]
    declared = graph.tensors[: graph.arguments.receipts]
    word = sum(tensor.shape[0] for tensor in graph.tensors[len(declared) :])
    fifo = Fifo(unique(f"{name}.receipt", graph.fifos), (1,), INT32, core.loc)
    port, placeholder = len(core.kernel.produces), graph.ends_of(HOST)[-1].port + 1
    ends = End(fifo.name, True, CORE, name, port, core.loc), End(fifo.name, False, SHIM, HOST, placeholder, core.loc)
    drain = HostTransfer(-1, placeholder, len(declared), Affine(word), (), (), core.loc)
    return replace(
        graph,
        tensors=(*declared, TensorDecl(RECEIPTS, "output", (word + 1,), INT32, graph.loc, is_added=True)),
        fifos={**graph.fifos, fifo.name: fifo},
        cores={**graph.cores, name: replace(core, kernel=rewrite(core.kernel, core.loc))},
        ends=(*graph.ends, *ends),
        depths={**graph.depths, (name, port): Depth(1, pinned=True)},
        sequences=tuple(replace(sequence, body=(drain, *sequence.body)) for sequence in graph.sequences),
    )
