"""Indices in a core stay in range. Those that depend on data are left for the simulator to watch."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from iron.check.static import Context, Iterations
from iron.ir.affine import PARAMETER
from iron.ir.diagnostics import DesignError, raise_together
from iron.ir.graph import ParameterDecl
from iron.ir.kernel import Kernel, Loop, Require, Stmt, When, variables, walk


def check_indices(kernel: Kernel, parameters: Mapping[str, ParameterDecl]) -> Kernel:
    """Drop each `Require` that always holds, and refuse those that can be shown not to."""
    if not any(isinstance(stmt, Require) for stmt in walk(kernel.body)):
        return kernel
    iterations, errors = Iterations(kernel, parameters), []

    def holds(stmt: Require, context: Context) -> bool:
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
            at = int(np.argmax(np.where(faulty, np.maximum(-1.0 * first, 1.0 * first + length - stmt.size), -1)))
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
