"""Choosing what to spill from the register pressure alone, before any register has a place."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from iron.codegen.machine.allocation.colouring import LiveRange
from iron.codegen.machine.code import Register

_HALF_REGISTERS = range(3, 9)
"""How many of the 12 vector registers a crowded loop may keep with zeros in their upper halves."""

Cost = Callable[[Register], float]
"""What it would cost to spill a register."""
_Levels = list[int]
"""Entry n has the points at which more than n parts of a file are taken."""


def worth(demand: LiveRange, cost: Cost) -> float:
    """What is gained by keeping a value in a register, for each point that it takes up there."""
    if not demand.register.spillable:
        return float("inf")
    return cost(demand.register) / max(demand.times.bit_count(), 1)


def excess(demands: Sequence[LiveRange], capacity: int, preserved: int, calls: int, cost: Cost) -> list[Register]:
    """The least valuable registers of one file at the points where more are live than it can hold."""
    levels = [calls] * (capacity - preserved) + [0] * preserved
    halves_by_loop, others = defaultdict(list), []
    for demand in sorted(demands, key=lambda demand: worth(demand, cost), reverse=True):
        if demand.zeros:
            halves_by_loop[demand.zeros[1]].append(LiveRange(demand.register, demand.values[:1]))
        else:
            others.append(demand)
    victims = []
    for loop, halves in halves_by_loop.items():
        count = _half_registers(halves, [demand for demand in others if demand.times & loop], loop, capacity, cost)
        victims += _admit(halves, [0] * count)
        for _ in range(2 * count):
            _take(levels, loop)
    return victims + _admit(others, levels)


def _half_registers(
    halves: Sequence[LiveRange], others: Sequence[LiveRange], loop: int, capacity: int, cost: Cost
) -> int:
    """How many registers to give to a loop's values with `zero_top`. No other value can be in one all through it."""
    levels = [0] * (capacity // 2)
    _admit(halves, levels)
    needed = sum(1 for points in levels if points)

    def loss(count: int) -> float:
        beside = [loop] * (2 * count) + [0] * (capacity - 2 * count)
        return sum(map(cost, _admit(halves, [0] * count) + _admit(others, beside)))

    if needed <= _HALF_REGISTERS[0] or not loss(needed):
        return needed
    return min((count for count in _HALF_REGISTERS if count <= needed), key=loss)


def _admit(demands: Sequence[LiveRange], levels: _Levels) -> list[Register]:
    """Take room for each in turn, and give those for which there is none."""
    refused = []
    for demand in demands:
        if demand.register.spillable and demand.times & levels[-len(demand.values)]:
            refused.append(demand.register)
        else:
            for points in demand.values:
                _take(levels, points)
    return refused


def _take(levels: _Levels, points: int) -> None:
    for level, taken in enumerate(levels):
        levels[level], points = taken | points, taken & points
        if not points:
            return
