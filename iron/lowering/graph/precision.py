"""Settling which products use block floats, so that the simulator rounds exactly those that the machine code does."""

from collections.abc import Sequence

from msgspec.structs import replace

from iron.codegen.plan import plan
from iron.codegen.vector.vectorise import TARGETS
from iron.ir import program as ir
from iron.ir.graph import Graph
from iron.ir.kernel import Kernel, Stmt, Store, map_statements, uses_block_floats, walk


def settle_precision(graph: Graph) -> Graph:
    """A product that may use block floats becomes exact where the device, its shape or its layouts rule them out."""
    target = TARGETS[graph.device.generation]

    def settled(kernel: Kernel) -> Kernel:
        allowed = [stmt for stmt in walk(kernel.body) if uses_block_floats(stmt)]
        exact = {
            stmt for stmt in allowed if not _rounds_to_blocks(plan(kernel, target, False, None).calls[stmt].function)
        }
        return replace(kernel, body=_made_exact(kernel.body, exact)) if exact else kernel

    return graph.with_kernels(lambda core: settled(core.kernel))


def _rounds_to_blocks(function: ir.Function) -> bool:
    return any(isinstance(step, ir.Op) and step.name == "to_blocks" for step in ir.walk(function.body))


def _made_exact(body: Sequence[Stmt], products: set[Stmt]) -> tuple[Stmt, ...]:
    def make_exact(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Store) and stmt in products:
            return replace(stmt, value=replace(stmt.value, precision="exact"))
        return stmt

    return map_statements(body, make_exact)
