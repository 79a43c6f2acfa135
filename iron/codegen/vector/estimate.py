"""A guess at the cycles of vector code before it is scheduled, to choose among the ways to write a statement."""

from collections import Counter
from collections.abc import Sequence

from iron.ir.dtypes import is_float
from iron.ir.program import Instruction, Load, Loop, Multiply, Op, Store, is_renaming

_LOOP_ENTRY = 20
"""Cycles to set a loop up. Filling its pipeline takes about a cycle more for each instruction of a trip."""
_LONGEST_PIPELINED = 200
"""In instructions. A longer body runs out of registers, and then issues little more than one in a cycle."""
_GAPS = 0.15
"""The cycles that each instruction of a pipelined loop adds, whichever unit is the busiest."""


def estimated_cycles(body: Sequence[Instruction]) -> float:
    """Outside the innermost loops, an instruction takes a cycle."""
    total = 0.0
    for step in body:
        if isinstance(step, Loop):
            assert isinstance(step.trips, int)
            is_innermost = not any(isinstance(inner, Loop) for inner in step.body)
            total += _of_innermost(step.body, step.trips) if is_innermost else step.trips * estimated_cycles(step.body)
        elif not is_renaming(step):
            total += 1
    return total


def _of_innermost(body: Sequence[Instruction], trips: int) -> float:
    uses = Counter(_unit(step) for step in body if not is_renaming(step))
    count = uses.total()
    busiest = max((times / 2 if unit == "load" else times for unit, times in uses.items()), default=1)
    interval = busiest + _GAPS * count if count <= _LONGEST_PIPELINED else 1.5 * count
    return _LOOP_ENTRY + count + trips * interval


def _unit(step: Instruction) -> str:
    """A core has two for loads, and one of each other kind."""
    match step:
        case Load() | Op(name="gather" | "nibbles"):
            return "load"
        case Store() | Op(name="narrow"):
            return "store"
        case Multiply():
            return "multiply"
        case Op(result, "add" | "subtract") if is_float(result.dtype):
            return "multiply"
        case Op(result, name) if result.lanes == 1 and name not in ("less", "first"):
            return "scalar"
    return "move"
