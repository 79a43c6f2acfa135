"""Proving that the indices of a core stay in range.

An index made of loop variables and parameters is evaluated on every trip. One that comes from data is bounded by
`value_ranges`. What neither proves stays in the kernel as a test, which the core makes as it runs.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from iron.check.static import Context, Iterations
from iron.check.value_ranges import ValueRanges
from iron.ir.affine import PARAMETER
from iron.ir.diagnostics import DesignError, raise_together
from iron.ir.graph import ParameterDecl
from iron.ir.kernel import Kernel, Loop, Require, Stmt, When, variables, walk


def check_indices(kernel: Kernel, parameters: Mapping[str, ParameterDecl]) -> Kernel:
    """Drop each `Require` that always holds, and refuse those that can be shown not to."""
    if not any(isinstance(stmt, Require) for stmt in walk(kernel.body)):
        return kernel
    iterations, ranges = Iterations(kernel, parameters), ValueRanges(kernel, parameters)
    errors: list[DesignError] = []

    def holds(stmt: Require, context: Context) -> bool:
        if ranges.proves(stmt):
            return True
        roots = iterations.scalars.roots(variables(stmt))
        if not iterations.is_decidable(roots):
            return False
        grid = iterations.grid(context, roots)
        if not roots <= grid.values.keys():
            return False
        first = iterations.scalars.index(stmt.first, grid.values)
        length = iterations.scalars.index(stmt.length, grid.values)
        outside = (first < 0) | (first > stmt.size - length)
        faulty, first, length = np.broadcast_arrays(grid.reached & outside, first, length)
        if faulty.any() and grid.certain:
            start = first.astype(np.float64)  # The end may not fit 64 bits.
            overshoot = np.maximum(-start, start + length - stmt.size)
            at = int(np.argmax(np.where(faulty, overshoot, -1)))
            culprits = [
                f"{name.removeprefix(PARAMETER)} = {np.broadcast_to(grid.values[name], faulty.shape).flat[at]}"
                for name in sorted(roots)
                if name.startswith(PARAMETER)
            ]
            message = stmt.complaint(int(first.flat[at]), int(first.flat[at]) + int(length.flat[at]))
            if culprits:
                message += f" (with {', '.join(culprits)})"
            errors.append(DesignError(message, stmt.loc, hint=stmt.hint))
        return grid.complete and not faulty.any()

    def prune(body: Sequence[Stmt], context: Context) -> tuple[Stmt, ...]:
        return tuple(
            replace(stmt, body=prune(stmt.body, (*context, stmt))) if isinstance(stmt, Loop | When) else stmt
            for stmt in body
            if not (isinstance(stmt, Require) and holds(stmt, context))
        )

    body = prune(kernel.body, ())
    raise_together(errors)
    return replace(kernel, body=body)
