"""Constant FIFOs in a step. By itself a design has a memory tile send them without end, which would leave words in
the streams for the next step to take. So here the host sends them, exactly as often as they are needed.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from iron.check.launch import Launch
from iron.device.tiles import SHIM
from iron.ir.affine import Affine
from iron.ir.arguments import Contents, TensorDecl
from iron.ir.diagnostics import DesignError
from iron.ir.graph import HOST, End, Fifo, Graph
from iron.ir.sequence import HostTransfer
from iron.lowering.checking import check_design
from iron.lowering.graph.links import is_constant


def send_constants(name: str, graph: Graph, optimize: bool) -> Graph:
    """Each becomes a constant tensor, which is added after the design's own and named after the part."""
    constants = [fifo for fifo in graph.fifos.values() if is_constant(graph, fifo)]
    launches = check_design(graph, optimize).launches if constants else ()
    for fifo in constants:
        values = np.frombuffer(b"".join(fifo.init), fifo.dtype)
        tensor = TensorDecl(
            f"iron.{name}.{fifo.name}", "constant", values.shape, fifo.dtype, fifo.loc, Contents(values), True
        )
        placeholder = max((end.port for end in graph.ends_of(HOST)), default=0) + 1
        sequences = []
        for sequence in graph.sequences:
            rounds = _rounds(graph, fifo, [each for each in launches if each.shape.sequence.name == sequence.name])
            sizes, strides = (Affine(rounds), Affine(values.size)), (Affine(0), Affine(1))
            fill = HostTransfer(-1, placeholder, len(graph.tensors), Affine(), sizes, strides, fifo.loc)
            sequences.append(replace(sequence, body=(fill, *sequence.body)))
        graph = replace(
            graph,
            tensors=(*graph.tensors, tensor),
            fifos={**graph.fifos, fifo.name: replace(fifo, init=())},
            ends=(*graph.ends, End(fifo.name, True, SHIM, HOST, placeholder, fifo.loc)),
            sequences=tuple(sequences),
        )
    return graph


def _rounds(graph: Graph, fifo: Fifo, launches: Sequence[Launch]) -> int:
    """How often a launch takes all the objects of a constant."""
    rounds = set()
    for output in (graph.outputs(end.owner)[0] for end in graph.consumers(fifo.name)):
        for count in (launch.counts[output.fifo] for launch in launches):
            elements = -1 if count is None else count * graph.fifos[output.fifo].padded_size
            rounds.add(divmod(elements, graph.access(output).length * len(fifo.init)))
    whole, rest = rounds.pop()
    if rounds or rest or whole < 0:
        raise DesignError(
            f"design {graph.name!r} cannot be a step, because its launches take varying or partial rounds of the "
            f"constant FIFO {fifo.name!r}",
            fifo.loc,
            hint="fill that FIFO from a design.constant()",
        )
    return whole
