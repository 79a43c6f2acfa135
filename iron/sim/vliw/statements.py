"""Running a core's statements as machine code, in place of NumPy."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from iron.codegen.machine.code import AIE2, PART
from iron.codegen.machine.routine import Routine
from iron.codegen.machine.statements import routine_of
from iron.codegen.vector.plan import plan
from iron.codegen.vector.vectorise import TARGETS
from iron.device.tiles import NPU1
from iron.ir.diagnostics import LaunchError, Loc, SimulationError, here
from iron.ir.dtypes import Array
from iron.ir.kernel import Kernel, Stmt
from iron.ir.physical import PhysicalDesign
from iron.sim.codegen import Replacement, Replacer
from iron.sim.vliw.core import call
from iron.sim.vliw.errors import Fault


def run(routine: Routine, pointers: Sequence[tuple[Array, int]], scalars: Sequence[int]) -> int:
    """Each pointer is a flat buffer and an offset in bytes. Gives the cycles that the call took."""
    buffers = [buffer.view(np.uint8) for buffer, _ in pointers]
    # In a tile, the space up to the next whole vector belongs to the buffer.
    memories = [np.pad(buffer, (0, -len(buffer) % PART), constant_values=0xA5) for buffer in buffers]
    arguments = [*(offset for _, offset in pointers), *scalars]
    cycles = call(AIE2, routine.code, memories, arguments, stack=routine.stack, most_cycles=routine.cycles).issued
    for buffer, memory in reversed(list(zip(buffers, memories, strict=True))):
        buffer[:] = memory[: len(buffer)]
    return cycles


def _run_statement(routine: Routine, loc: Loc, pointers: Sequence[tuple[Array, int]], values: Sequence[Array]) -> None:
    try:
        run(routine, pointers, [int.from_bytes(value.tobytes(), "little") for value in values])
    except Fault as fault:
        hint = "this is a fault of the compiler's own AIE2 back end; the default back end does not use that code"
        raise SimulationError(f"the machine code of this statement failed: {fault}", loc, hint=hint) from None


class _MachineCode(Struct, frozen=True):
    interleave: bool

    def __call__(self, kernel: Kernel) -> Mapping[Stmt, Replacement]:
        return {
            stmt: Replacement(partial(_run_statement, routine, stmt.loc), invocation.pointers, invocation.scalars)
            for stmt, invocation in plan(kernel, TARGETS[NPU1]).calls.items()
            if (routine := routine_of(kernel, stmt, self.interleave))
        }


def machine_code(design: PhysicalDesign) -> Replacer:
    """Whatever the AIE2 back end leaves to Peano still runs in NumPy."""
    if (device := design.graph.device).generation is not NPU1:
        raise LaunchError(
            f"the 'vliw' back end is an npu1 core, and this design is for {device.name}",
            here(),
            hint='compile it with device="npu1", or use the "sim" back end',
        )
    return _MachineCode(design.interleave)
