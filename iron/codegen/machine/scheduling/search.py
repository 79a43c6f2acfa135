"""Scheduling as constraint satisfaction, for the schedules that the greedy methods miss.

Whether two operations can both have their places depends only on the distance between them. So the places still open
to all operations are the bits of one integer, and to fix one operation is to AND that with a shifted pattern.
The search keeps arc consistency, halves the domain where it has failed most, and restarts. It is exact unless it
runs out of steps, and repeatable, because it counts steps and not seconds.
"""

from collections.abc import Sequence
from itertools import accumulate, count
from random import Random

from iron.codegen.machine.scheduling.dependences import Choice, Operation, Place
from iron.codegen.machine.scheduling.modulo import Matrix

_FAILURES_PER_RESTART = 15
_RESTARTS_REMEMBERED = 60
_SLOTS_WORTH = 2
"""An open choice of slot is as urgent as this many open cycles."""


def _bits(low: int, high: int) -> int:
    """Bits `low` to `high`, inclusive."""
    return (1 << high + 1) - (1 << low) if low <= high else 0


class Search:
    """The first `once` operations issue once; the rest issue again every `ii` cycles, without end."""

    def __init__(self, ops: Sequence[Operation], once: int, ii: int, paths: Matrix, horizon: int) -> None:
        self.ops, self.horizon, self.paths = ops, horizon, paths
        # Each choice has a field of twice the horizon. The upper half catches what a shift pushes out of range.
        self.field = 2 * horizon
        sizes = [len(op.choices) * self.field for op in ops]
        self.starts = [0, *accumulate(sizes)][:-1]
        self.masks = [(1 << size) - 1 for size in sizes]
        self.weights = [1.0] * len(ops)
        self._one_choice = 1 << horizon
        self.random = Random(0)
        self._supports: list[dict[int, int]] = [{} for _ in ops]
        self._patterns = self._compatibilities(once, ii)

    def _compatibilities(self, once: int, ii: int) -> list[list[int]]:
        """For each choice of each operation, the offsets from it that every other may take, biased by the horizon."""
        horizon, least = self.horizon, self.paths.tolist()
        reach = horizon // ii + 12
        clashes: dict[tuple[Choice, Choice, bool, bool], int] = {}

        def clash(ours: Choice, theirs: Choice, we_repeat: bool, they_repeat: bool) -> int:
            key = (ours, theirs, we_repeat, they_repeat)
            if key not in clashes:
                offsets = {a - b for unit, a in ours.units for other, b in theirs.units if unit == other}
                laps = range(-reach * they_repeat, reach * we_repeat + 1)
                offsets = {offset + lap * ii for offset in offsets for lap in laps}
                clashes[key] = sum(1 << offset + horizon for offset in offsets if abs(offset) < horizon)
            return clashes[key]

        def pattern(i: int, number: int) -> int:
            allowed = 1 << self.starts[i] + number * self.field + horizon
            for j, other in enumerate(self.ops):
                if j != i:
                    window = _bits(max(least[i][j] + horizon, 1), min(horizon - least[j][i], self.field - 1))
                    for k, way in enumerate(other.choices):
                        free = window & ~clash(self.ops[i].choices[number], way, i >= once, j >= once)
                        allowed |= free << self.starts[j] + k * self.field
            return allowed

        return [[pattern(i, number) for number in range(len(op.choices))] for i, op in enumerate(self.ops)]

    def _support(self, i: int, domain: int) -> int:
        """Every place of every operation that goes with some place in this one's domain."""
        known = self._supports[i]
        if domain not in known:
            lowest = domain & -domain
            number, cycle = divmod(lowest.bit_length() - 1, self.field)
            support = self._patterns[i][number] << cycle >> self.horizon
            known[domain] = support if domain == lowest else support | self._support(i, domain ^ lowest)
        return known[domain]

    def _propagate(self, state: int, domains: list[int]) -> int:
        """Narrow `state`, and `domains` to match. Gives 0 at a dead end."""
        before = 0
        while state != before:
            before = state
            for i, (start, mask) in enumerate(zip(self.starts, self.masks, strict=True)):
                domain = state >> start & mask
                if domain != domains[i]:
                    if not domain:
                        self.weights[i] += 1
                        return 0
                    domains[i] = domain
                    state &= self._support(i, domain)
        return state

    def _cycles(self, domain: int) -> int:
        """The cycles that are open to any of an operation's choices."""
        cycles = 0
        while domain:
            cycles, domain = cycles | domain % self._one_choice, domain >> self.field
        return cycles

    def _split(self, domains: Sequence[int], wanted: list[int]) -> tuple[int, int] | None:
        """An operation, and the half of its domain to try first. Its cycle is settled before its slot."""
        open_cycles = [domain if domain < self._one_choice else self._cycles(domain) for domain in domains]
        undecided = [
            ((cycles.bit_count() if cycles & cycles - 1 else _SLOTS_WORTH) / self.weights[i], i)
            for i, (cycles, domain) in enumerate(zip(open_cycles, domains, strict=True))
            if domain & domain - 1
        ]
        if not undecided:
            return None
        i = min(undecided)[1]
        if open_cycles[i].bit_count() == 1:
            return i, domains[i] & -domains[i]
        cycles = [cycle for cycle in range(open_cycles[i].bit_length()) if open_cycles[i] >> cycle & 1]
        wanted[i] = min(cycles, key=lambda cycle: abs(cycle - wanted[i]) + self.random.random())
        middle = cycles[len(cycles) // 2]
        half = range(middle) if wanted[i] < middle else range(middle, self.horizon)
        return i, domains[i] & self._within(i, half)

    def _within(self, i: int, window: range) -> int:
        cycles = _bits(max(window.start, 0), min(window.stop, self.horizon) - 1)
        return sum(cycles << number * self.field for number in range(len(self.ops[i].choices)))

    def solve(self, windows: Sequence[range], steps: int, hint: Sequence[Place] = ()) -> list[Place] | None:
        """A place in its window for each operation, near the hint where there is one."""
        root = [-1] * len(self.ops)
        state = self._propagate(
            sum(self._within(i, window) << self.starts[i] for i, window in enumerate(windows)), root
        )
        for restart in count():
            # Now and then it forgets all, since some lines of search are far longer than others.
            if restart % _RESTARTS_REMEMBERED == 0:
                wanted = [at.cycle for at in hint] or [0] * len(self.ops)
                self.weights = [1 + self.random.random() / 2 for _ in self.ops]
            stack, failures = [(state, root, 0)], _FAILURES_PER_RESTART + restart
            while stack and failures:
                if (steps := steps - 1) < 0:
                    return None
                narrowed, domains, last = stack.pop()
                domains = domains.copy()
                if not (narrowed := self._propagate(narrowed, domains)):
                    self.weights[last] += 1
                    failures -= 1
                elif split := self._split(domains, wanted):
                    i, first = split
                    stack.append((narrowed ^ first << self.starts[i], domains, i))
                    stack.append((narrowed ^ (domains[i] ^ first) << self.starts[i], domains, i))
                else:
                    return [Place(*reversed(divmod(domain.bit_length() - 1, self.field))) for domain in domains]
            if not stack:
                break
        return None
