"""The order in which the objects of several FIFOs pass over one shared channel.

A DMA runs a ring of descriptors for ever, so the order must be a short period that suits every launch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from fractions import Fraction
from functools import cache
from itertools import islice
from math import gcd

from iron.check.launch import Launch
from iron.device.tiles import CORE
from iron.ir import limits
from iron.ir.graph import End, Graph

LONGEST_ORDER = 14
"""A core has 16 descriptors, and each object of the period takes at least one."""


class CoreOrders(Enum):
    """The orders in which FIFOs may share a channel of a core."""

    ANY = auto()
    EVEN = auto()
    """Each FIFO has one turn in a period, which takes one descriptor at any depth."""
    NONE = auto()


class Interleaver:
    """Finds the order in which the objects of several FIFOs can take turns on one channel."""

    def __init__(self, graph: Graph, launches: Sequence[Launch], own_order: bool, at_cores: CoreOrders) -> None:
        """With `own_order`, follow a core where its order repeats soon. Even spacing takes fewer descriptors."""
        self.launches, self.own_order = launches, own_order
        self.at_cores = at_cores
        self.counts = {name: [launch.counts[name] for launch in launches] for name in graph.fifos}
        """The objects that each FIFO moves in each launch."""

    def order(self, names: Sequence[str], ends: Sequence[End]) -> tuple[str, ...] | None:
        """The FIFO of each object in one period. None unless the FIFOs keep one small ratio in every launch."""
        ratios: dict[tuple[int, ...], int] = {}
        for launch in range(len(self.launches)):
            counts = [count for name in names if (count := self.counts[name][launch]) is not None]
            if len(counts) < len(names):
                return None
            if common := gcd(*counts):
                ratios.setdefault(tuple(count // common for count in counts), launch)
        if len(ratios) != 1:
            return None
        ratio, first_busy = ratios.popitem()
        orders = self.at_cores if any(end.kind is CORE for end in ends) else CoreOrders.ANY
        longest = {CoreOrders.ANY: LONGEST_ORDER, CoreOrders.EVEN: len(names), CoreOrders.NONE: 0}[orders]
        if not all(ratio) or sum(ratio) > longest:
            return None
        follows_core = self.own_order and orders is CoreOrders.ANY
        if follows_core and (own := self._order_of_a_core(dict(zip(names, ratio, strict=True)), ends, first_busy)):
            return own
        return tuple(names[index] for index in _evenly_spaced(ratio))

    def turns_of_the_host(self, names: Sequence[str]) -> int | None:
        """About how often the host changes FIFO in a launch, if it paces them. None if that is unknown or too often."""
        turns = 0
        for counts in zip(*(self.counts[name] for name in names), strict=True):
            if None in counts:
                return None
            turns = max(turns, 2 * sum(sorted(count or 0 for count in counts)[:-1]))
        return turns if turns < limits.TRANSFERS else None

    def _order_of_a_core(self, ratio: dict[str, int], ends: Sequence[End], launch: int) -> tuple[str, ...] | None:
        """The shortest period in that ratio with which some core that uses all the FIFOs begins."""
        for core in dict.fromkeys(end.owner for end in ends if end.kind is CORE):
            at_core = {end.fifo: end for end in ends if end.owner == core and end.fifo in ratio}
            if len(at_core) < len(ratio):
                continue
            objects = list(islice(self._objects_of(core, list(at_core.values()), launch), LONGEST_ORDER))
            shortest = sum(ratio.values())
            for times in range(1, len(objects) // shortest + 1):
                period = objects[: times * shortest]
                if Counter(period) == {name: times * share for name, share in ratio.items()}:
                    return tuple(period)
        return None

    def _objects_of(self, core: str, ends: Sequence[End], launch: int) -> Iterator[str]:
        """The order in which a core acquires inputs or releases outputs."""
        fifos = {end.port: end.fifo for end in ends}
        inputs, outputs = {end.port for end in ends if not end.produces}, {end.port for end in ends if end.produces}
        for step in self.launches[launch].traffic[core].script.only(takes=inputs, gives=outputs).exchanges():
            yield from [fifos[step.port]] * step.units


@cache
def _evenly_spaced(ratio: tuple[int, ...]) -> list[int]:
    """Each position of `ratio` as often as it says, spread over the period."""
    times = [(Fraction(nth, share), index) for index, share in enumerate(ratio) for nth in range(share)]
    return [index for _, index in sorted(times)]
