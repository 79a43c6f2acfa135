"""The parts of the array as processes for the engine."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Literal

from iron.dataflow.script import Node, Process, Script, Take, repeated
from iron.device.tiles import Channel
from iron.ir.repetition import repetitions

_LONGEST_PERIOD = 64
"""In waits."""


class TimedPart(Process[Hashable], frozen=True, eq=False):
    """A part of the array that has a timeline of its own. A hardware lock's key is (tile, number)."""

    kind: Literal["core", "stream", "shim", "control"]
    name: str
    channels: Sequence[Channel] = ()


def rolled(nodes: Sequence[Node]) -> Script:
    """Straight-line steps with their repetitions as loops, whose periods the engine can then skip."""
    starts = [at for at, node in enumerate(nodes) if at == 0 or isinstance(node, Take)]
    starts.append(len(nodes))
    numbers: dict[Hashable, int] = {}
    pieces = [numbers.setdefault(tuple(nodes[start:stop]), len(numbers)) for start, stop in pairwise(starts)]
    result: list[Node] = []
    for first, period, times in repetitions(pieces, _LONGEST_PERIOD):
        result += repeated(times, nodes[starts[first] : starts[first + period]])
    return Script(result)
