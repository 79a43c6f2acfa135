"""Offsets that are not linear in the parameters, such as `position % 512` into a ring buffer.

Control code can only be patched by multiples of a parameter, so such an offset would need new code for every value.
Instead its formula becomes a parameter of its own, which the host works out at launch.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import gcd

import numpy as np
from msgspec.structs import replace

from iron.check.transfers import shaping_variables
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import Loc
from iron.ir.graph import Graph, ParameterDecl, unique
from iron.ir.sequence import HostStmt, HostTransfer, map_host, transfers_in


def name_formulas(graph: Graph) -> Graph:
    """Give a parameter to each formula for which that saves deriving control code and loses no proof."""
    body = [stmt for sequence in graph.sequences for stmt in sequence.body]
    formulas = _independent_formulas(graph, body)
    if not formulas:
        return graph
    # A parameter that sets a size anyway has its offsets known exactly, which is better.
    shaping = shaping_variables(_rewritten(body, dict.fromkeys(formulas, Affine())))
    parameters, variables = dict(graph.parameters), {}
    for formula, loc in formulas.items():
        if not formula.variables() <= shaping:
            name = unique(formula_text(formula, str), parameters)
            ranges = {variable: _range_of(graph, variable) for variable in sorted(formula.variables())}
            parameters[name] = ParameterDecl(name, np.dtype(np.int64), formula.bounds(ranges), loc, formula)
            variables[formula] = Affine.of(PARAMETER + name)
    sequences = tuple(replace(sequence, body=_rewritten(sequence.body, variables)) for sequence in graph.sequences)
    return replace(graph, parameters=parameters, sequences=sequences)


def _formula_in(offset: Affine) -> tuple[Affine, int]:
    """The terms that hold only parameters which the offset is not linear in, and their common factor.

    They are kept together because they may cancel, as in `p - 16 * (p // 16)`.
    """
    parameters = {name for name in offset.nonlinear_variables() if name.startswith(PARAMETER)}
    terms = [(term, step) for term, step in offset.terms if Affine.of(term).variables() <= parameters]
    factor = gcd(*(step for _, step in terms))
    return Affine(0, tuple((term, step // factor) for term, step in terms)), factor


def _independent_formulas(graph: Graph, body: Sequence[HostStmt]) -> dict[Affine, Loc]:
    """The formulas of offsets, each with a line that uses it.

    The hazard check takes parameters to vary independently, and so could not see that `p % 2` and `(p + 1) % 2`
    differ. A formula is therefore left out if a tensor that is written has offsets that use its parameters unequally.
    """
    found: dict[Affine, Loc] = {}
    uses: dict[tuple[int, str], set[Affine]] = defaultdict(set)
    for stmt in transfers_in(body):
        formula, _ = _formula_in(stmt.offset)
        if formula.nonlinear_variables():
            found.setdefault(formula, stmt.loc)
        if not graph.tensors[stmt.tensor].is_read_only:
            for name in stmt.offset.variables():
                uses[stmt.tensor, name].add(formula if name in formula.variables() else Affine.of(name))
    correlated = {name for (_, name), ways in uses.items() if len(ways) > 1}
    return {formula: loc for formula, loc in found.items() if correlated.isdisjoint(formula.variables())}


def _range_of(graph: Graph, variable: str) -> tuple[Affine, Affine]:
    bounds = graph.parameters[variable.removeprefix(PARAMETER)].bounds
    assert bounds, "tracing refuses an offset from a parameter without bounds"
    return Affine(bounds[0]), Affine(bounds[1])


def _rewritten(body: Sequence[HostStmt], replacements: Mapping[Affine, Affine]) -> tuple[HostStmt, ...]:
    def rewrite(stmt: HostStmt) -> HostStmt:
        if isinstance(stmt, HostTransfer):
            formula, factor = _formula_in(stmt.offset)
            if formula in replacements:
                return replace(stmt, offset=stmt.offset + (replacements[formula] - formula) * factor)
        return stmt

    return map_host(body, rewrite)


def formula_text(formula: Affine, spell: Callable[[str], str]) -> str:
    """As in `mod(2 * position + 1, 512)`. `spell` gives the text for the name of a parameter."""
    parts = []
    for term, coefficient in formula.terms:
        if isinstance(term, str):
            text = spell(term.removeprefix(PARAMETER))
        else:
            text = f"{term.op}({formula_text(term.left, spell)}, {formula_text(term.right, spell)})"
        parts.append(text if coefficient == 1 else f"{coefficient} * {text}")
    if formula.const or not parts:
        parts.append(str(formula.const))
    return " + ".join(parts)
