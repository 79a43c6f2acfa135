"""Dropping the instructions whose results nothing uses, so that whoever writes code need not look ahead."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from iron.ir.program import Call, Forever, If, Instruction, Load, Loop, Multiply, Op, Value, definitions, uses


def without_dead_code(body: Sequence[Instruction], results: Iterable[Value] = ()) -> tuple[Instruction, ...]:
    """The instructions that have an effect or that `results` depend on."""
    return _prune(body, {result.name for result in results})


def _only_computes(step: Instruction) -> bool:
    return isinstance(step, (Op, Multiply, Load)) or (isinstance(step, Call) and not step.pointers)


def _prune(body: Sequence[Instruction], live: set[str]) -> tuple[Instruction, ...]:
    kept = []
    for step in reversed(body):
        if _only_computes(step) and live.isdisjoint([value.name for value in definitions(step)]):
            continue
        live |= uses(step)
        if isinstance(step, (Loop, Forever, If)):
            step = replace(step, body=_prune(step.body, live))
        kept.append(step)
    return tuple(reversed(kept))
