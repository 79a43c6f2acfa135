"""Which way a program is loaded, where the user does not say."""

from iron.check.launch import shaping_parameters
from iron.ir.control import Flow
from iron.ir.diagnostics import DesignError, Loc
from iron.ir.graph import SEQUENCE_NUMBER, Graph
from iron.ir.kernel import Role
from iron.lowering.graph.parameters import plan_parameters


def state_at_risk(graph: Graph) -> list[Loc]:
    """What must last between launches, if the design has more than one control code.

    XRT gives each control code of the ELF flow its own copy of the image, and firmware may load that anew.
    """
    if len(graph.sequences) == 1 and not shaping_parameters(graph, graph.sequences[0]):
        return []
    buffers = [buffer for core in graph.cores.values() for buffer in core.kernel.buffers if buffer.role is Role.LOCAL]
    return [fifo.loc for fifo in graph.fifos.values() if fifo.init] + [buffer.loc for buffer in buffers if buffer.init]


def default_flow(graph: Graph) -> Flow:
    """The ELF flow, if the design has parameters and that flow can carry them and keep its state."""
    has_parameters = graph.parameters.keys() - {SEQUENCE_NUMBER}
    if not (graph.device.generation.has_scratchpad and has_parameters) or state_at_risk(graph):
        return "xclbin"
    try:
        plan_parameters(graph, scratchpad=True)
    except DesignError:
        return "xclbin"
    return "elf"
