"""Modulo scheduling as constraint satisfaction, for the schedules that the greedy method misses.

Whether two operations can both have their places depends only on the distance between them. So the places still open
to all operations are the bits of one integer, and to fix one operation is to AND that with a shifted pattern.
The search keeps arc consistency, halves the domain where it has failed most, and restarts. It is exact unless it
runs out of steps, and repeatable, because it counts steps and not seconds.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, count
from random import Random

from iron.codegen.machine.dependences import Choice, Operation, Place
from iron.codegen.machine.scheduling.modulo import Matrix

_FAILURES_PER_RESTART = 4
_RESTARTS_REMEMBERED = 60
_SLOTS_WORTH = 2
"""An open choice of slot is as urgent as this many open cycles."""


def _bits(low: int, high: int) -> int:
    """Bits `low` to `high`, inclusive."""
    return (1 << high + 1) - (1 << low) if low <= high else 0


class Search:
    """For a schedule of one iteration within `horizon` cycles, when another starts every `ii`."""

    def __init__(self, ops: Sequence[Operation], ii: int, paths: Matrix, horizon: int) -> None:
        self.ops, self.horizon = ops, horizon
        self.steps = 0
        """How many it has taken."""
        # Each choice has a field of twice the horizon. The upper half catches what a shift pushes out of range.
        self.field = 2 * horizon
        sizes = [len(op.choices) * self.field for op in ops]
        self.starts = [0, *accumulate(sizes)][:-1]
        self.masks = [(1 << size) - 1 for size in sizes]
        self.weights = [1.0] * len(ops)
        """How often each operation has been at a dead end."""
        self._one_choice = 1 << horizon
        self.random = Random(0)
        self._supports: list[dict[int, int]] = [{} for _ in ops]
        self._runs = [[[pattern] for pattern in patterns] for patterns in self._compatibilities(ii, paths.tolist())]

    def _compatibilities(self, ii: int, least: Sequence[Sequence[int]]) -> list[list[int]]:
        """For each choice of each operation, the offsets from it that every other may take, biased by the horizon."""
        horizon = self.horizon
        every_lap = sum(1 << offset for offset in range(0, self.field, ii))

        @cache
        def apart(ours: Choice, theirs: tuple[Choice, ...]) -> int:
            """For each of their choices, the offsets at which it holds no unit together with ours."""
            allowed = 0
            for number, way in enumerate(theirs):
                free = _bits(0, self.field - 1)
                for offset in {a - b for unit, a in ours.units for other, b in way.units if unit == other}:
                    free &= ~(every_lap << (offset + horizon) % ii)
                allowed |= free << number * self.field
            return allowed

        patterns = []
        for i, op in enumerate(self.ops):
            allowed = [1 << self.starts[i] + number * self.field + horizon for number in range(len(op.choices))]
            for j, other in enumerate(self.ops):
                if j != i:
                    window = _bits(max(least[i][j] + horizon, 1), min(horizon - least[j][i], self.field - 1))
                    windows = self._for_each_choice(j, window)
                    for number, way in enumerate(op.choices):
                        allowed[number] |= (windows & apart(way, other.choices)) << self.starts[j]
            patterns.append(allowed)
        return patterns

    def _for_each_choice(self, i: int, cycles: int) -> int:
        domain = cycles
        for _ in range(1, len(self.ops[i].choices)):
            domain = domain << self.field | cycles
        return domain

    def _support(self, i: int, domain: int) -> int:
        """Every place of every operation that goes with some place in this one's domain."""
        known = self._supports[i]
        if domain not in known:
            lowest = domain & -domain
            rest = domain & domain + lowest
            if rest:  # The first run of consecutive cycles, and then the others.
                known[domain] = self._support(i, domain ^ rest) | self._support(i, rest)
            else:
                number, cycle = divmod(lowest.bit_length() - 1, self.field)
                known[domain] = self._run_pattern(i, number, domain.bit_count()) << cycle >> self.horizon
        return known[domain]

    def _run_pattern(self, i: int, number: int, length: int) -> int:
        """The offsets that go with any of so many consecutive cycles of one choice, from the first of those."""
        runs = self._runs[i][number]
        while len(runs) < length:
            runs.append(runs[-1] << 1 | runs[0])
        return runs[length - 1]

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
        chosen, least = None, float("inf")
        for i, domain in enumerate(domains):
            if domain & domain - 1:
                choices = (domain if domain < self._one_choice else self._cycles(domain)).bit_count()
                freedom = (choices if choices > 1 else _SLOTS_WORTH) / self.weights[i]
                if freedom < least:
                    chosen, least = i, freedom
        if chosen is None:
            return None
        domain, open_cycles = domains[chosen], self._cycles(domains[chosen])
        if open_cycles.bit_count() == 1:
            return chosen, domain & -domain
        cycles = [cycle for cycle in range(open_cycles.bit_length()) if open_cycles >> cycle & 1]
        wanted[chosen] = min(cycles, key=lambda cycle: abs(cycle - wanted[chosen]) + self.random.random())
        middle = cycles[len(cycles) // 2]
        half = _bits(0, middle - 1) if wanted[chosen] < middle else _bits(middle, self.horizon - 1)
        return chosen, domain & self._for_each_choice(chosen, half)

    def solve(self, most_steps: int, hint: Sequence[Place] = ()) -> list[Place] | None:
        """A place for each operation, near the hint where there is one."""
        root = [-1] * len(self.ops)
        anywhere = _bits(0, self.horizon - 1)
        state = sum(self._for_each_choice(i, anywhere) << start for i, start in enumerate(self.starts))
        state = self._propagate(state, root)
        for restart in count():
            # Now and then it forgets all, since some lines of search are far longer than others.
            if restart % _RESTARTS_REMEMBERED == 0:
                wanted = [at.cycle for at in hint] or [0] * len(self.ops)
                self.weights = [1 + self.random.random() / 2 for _ in self.ops]
            stack, failures = [(state, root, 0)], _FAILURES_PER_RESTART + restart
            while stack and failures:
                self.steps += 1
                if self.steps > most_steps:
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
                    return [self._place(domain) for domain in domains]
            if not stack:
                break
        return None

    def _place(self, domain: int) -> Place:
        choice, cycle = divmod(domain.bit_length() - 1, self.field)
        return Place(cycle, choice)
