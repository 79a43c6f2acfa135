"""The routines for the statements of a core."""

from contextlib import suppress

from iron.codegen.machine.core import Style, compile_function
from iron.codegen.machine.routine import Routine
from iron.codegen.vector.plan import plan
from iron.codegen.vector.vectorise import TARGETS
from iron.device.tiles import NPU1
from iron.ir.kernel import Kernel, Stmt
from iron.ir.program import Unsupported


def routine_of(kernel: Kernel, stmt: Stmt, interleave: bool = True) -> Routine | None:
    """For a store, or a loop that is vectorised whole. None for whatever is left to Peano."""
    with suppress(Unsupported):
        if invocation := plan(kernel, TARGETS[NPU1]).calls.get(stmt):
            return compile_function(invocation.function, NPU1, Style(interleave))
    return None


def statement_cycles(kernel: Kernel, stmt: Stmt) -> int | None:
    """The model cycles of one execution on npu1, without stalls."""
    routine = routine_of(kernel, stmt)
    return routine.cycles if routine else None
