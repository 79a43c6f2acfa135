"""The order in which FIFOs take turns on a shared channel."""

from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice
from math import gcd

from iron.check.launch import Launch
from iron.device.tiles import CORE
from iron.ir.graph import End, Graph

LONGEST_ORDER = 14
"""A core has 16 descriptors, and each turn takes at least one."""


class Turns:
    def __init__(self, graph: Graph, launches: Sequence[Launch], own_order: bool) -> None:
        """With `own_order`, follow a core where its order repeats soon. Even turns take fewer descriptors."""
        self.launches, self.own_order = launches, own_order
        self.counts = {name: [launch.counts[name] for launch in launches] for name in graph.fifos}

    def order(self, names: Sequence[str], ends: Sequence[End]) -> tuple[str, ...] | None:
        """One period of turns. None unless the FIFOs keep one small ratio in every launch."""
        launches = list(zip(*(self.counts[name] for name in names), strict=True))
        if any(None in counts for counts in launches):
            return None
        busy = {at: counts for at, counts in enumerate(launches) if any(counts)}
        ratios = {tuple(count // gcd(*counts) for count in counts) for counts in busy.values()}
        if len(ratios) != 1 or not all(ratio := ratios.pop()) or sum(ratio) > LONGEST_ORDER:
            return None
        for core in dict.fromkeys(end.owner for end in ends if end.kind is CORE and self.own_order):
            at_core = {end.fifo: end for end in ends if end.owner == core and end.fifo in names}
            if len(at_core) == len(names):
                turns = list(islice(self._of_core(min(busy), core, list(at_core.values())), LONGEST_ORDER))
                for times in range(1, len(turns) // sum(ratio) + 1):
                    period = turns[: times * sum(ratio)]
                    if Counter(period) == {name: times * n for name, n in zip(names, ratio, strict=True)}:
                        return tuple(period)
        spread = [(Fraction(turn, n), name) for name, n in zip(names, ratio, strict=True) for turn in range(n)]
        return tuple(name for _, name in sorted(spread))

    def _of_core(self, launch: int, core: str, ends: Sequence[End]) -> Iterator[str]:
        """The order in which a core acquires inputs or releases outputs."""
        fifos = {end.port: end.fifo for end in ends}
        inputs, outputs = {end.port for end in ends if not end.produces}, {end.port for end in ends if end.produces}
        for step in self.launches[launch].traffic[core].script.only(takes=inputs, gives=outputs).exchanges():
            yield from [fifos[step.port]] * step.units
