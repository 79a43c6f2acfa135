"""Evaluating a core's scalars before it runs, for many loop iterations at once.

A scalar's *roots* are what it finally depends on: loop variables, parameters, and `DATA` for anything read from
memory. Given NumPy arrays for its roots, a scalar that does not depend on data is evaluated for all of them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from msgspec import Struct

from iron.ir import limits
from iron.ir.affine import PARAMETER, Affine
from iron.ir.arithmetic import evaluate
from iron.ir.dtypes import Array, is_integer
from iron.ir.graph import ParameterDecl
from iron.ir.kernel import Kernel, Let, Loop, Stmt, When, reads, variables, walk

DATA = "<data>"
"""The root of whatever is read from memory."""
Context = tuple[Loop | When, ...]
"""The loops and branches around a statement, outermost first."""
_MOST_SAMPLES = 4096


class _Control(Struct, frozen=True):
    """A loop or a branch, with all that its trips or its condition depend on."""

    stmt: Loop | When
    roots: frozenset[str]
    lets: Sequence[Let]
    outcomes: dict[tuple[object, ...], Any]
    """Those found so far, by the values of the roots."""

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        known = _with_lets(values, self.lets)
        return self.stmt.trips.evaluate(known) if isinstance(self.stmt, Loop) else evaluate(self.stmt.condition, known)


def _with_lets(values: Mapping[str, Any], lets: Sequence[Let]) -> dict[str, Any]:
    known = dict(values)
    for let in lets:
        value = evaluate(let.value, known)
        known[let.name] = value.astype(np.int64) if is_integer(value.dtype) else value
    return known


class Scalars:
    """The `Let`s of a kernel, and the loop variables, parameters and data that each depends on."""

    def __init__(self, kernel: Kernel) -> None:
        self.lets: dict[str, Let] = {}
        self._roots: dict[str, frozenset[str]] = {}
        self._order: dict[str, int] = {}
        self._operands: dict[str, set[str]] = {}
        self._controls: dict[int, _Control] = {}
        for stmt in walk(kernel.body):
            if isinstance(stmt, Let) and not stmt.name.startswith(PARAMETER):
                self.lets[stmt.name], self._order[stmt.name] = stmt, len(self._order)
                self._operands[stmt.name] = variables(stmt)
                self._roots[stmt.name] = self.roots(self._operands[stmt.name]) | ({DATA} if reads(stmt) else set())

    def roots(self, names: Iterable[str]) -> frozenset[str]:
        """All the roots of some variables."""
        return frozenset().union(*(self._roots.get(name, (name,)) for name in names))

    def control_roots(self, stmt: Loop | When) -> frozenset[str]:
        """What a loop's trips or a branch's condition depends on."""
        return self._control(stmt).roots

    def _control(self, stmt: Loop | When) -> _Control:
        # Hashing a statement would walk its whole body. Keeping it keeps its id from being used again.
        if id(stmt) not in self._controls:
            names = variables(stmt)
            self._controls[id(stmt)] = _Control(stmt, self.roots(names), self._needed(names), {})
        return self._controls[id(stmt)]

    def _needed(self, names: Iterable[str]) -> list[Let]:
        """The `Let`s behind some variables, in the order of the kernel."""
        needed, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) in self.lets and name not in needed:
                needed.add(name)
                pending += self._operands[name]
        return [self.lets[name] for name in sorted(needed, key=self._order.__getitem__)]

    def extend(self, values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        """Add the named scalars to values for their roots."""
        return _with_lets(values, self._needed(names))

    def value(self, stmt: Loop | When, values: Mapping[str, Any]) -> Any:
        """A loop's trips or a branch's condition."""
        control = self._control(stmt)
        point = tuple([values.get(root) for root in control.roots])
        if not all(type(each) is int for each in point):
            return control.evaluate(values)
        if point not in control.outcomes:
            control.outcomes[point] = control.evaluate(values)
        return control.outcomes[point]

    def index(self, index: Affine, values: Mapping[str, Any]) -> Any:
        """The value of an index expression, given values for its roots."""
        return index.evaluate(self.extend(values, index.variables()))


def in_context(body: Sequence[Stmt], context: Context = ()) -> Iterator[tuple[Stmt, Context]]:
    """Every statement, with the loops and branches around it."""
    for stmt in body:
        yield stmt, context
        if isinstance(stmt, Loop | When):
            yield from in_context(stmt.body, (*context, stmt))


def is_fixed_loop(control: Loop | When) -> bool:
    """Whether a statement is a loop with a constant number of trips, so that its body is sure to run."""
    return isinstance(control, Loop) and not control.trips.terms


class Grid(Struct, frozen=True):
    """Iterations, as one array axis for each variable that matters."""

    values: dict[str, Array]
    reached: Array
    """Where no decidable condition stops the statement from running."""
    certain: bool
    """Whether every condition was decidable."""
    complete: bool
    """False if long ranges were only sampled."""


class Iterations:
    """Enumerates the iterations in which a statement runs, over all values of the bounded parameters."""

    def __init__(self, kernel: Kernel, parameters: Mapping[str, ParameterDecl]) -> None:
        self.scalars = Scalars(kernel)
        self._bounds = {PARAMETER + name: decl.bounds for name, decl in parameters.items()}

    def is_decidable(self, roots: Iterable[str]) -> bool:
        """Whether all the values of these roots can be listed: none is data, or a parameter without bounds."""
        return all(root != DATA and self._bounds.get(root, True) for root in roots)

    def control_roots(self, context: Context) -> set[str]:
        """What the loops and branches depend on, leaving out those that cannot be decided."""
        roots = map(self.scalars.control_roots, context)
        return set().union(*(each for each in roots if self.is_decidable(each)))

    def grid(self, context: Context, roots: Iterable[str]) -> Grid:
        """The iterations of a statement in `context`, with an axis for each of `roots`. Too many are sampled."""
        wanted = self.control_roots(context) | set(roots)
        whole = self._grid(context, wanted, limits.POINTS)
        if prod(value.size for value in whole.values.values()) <= limits.POINTS and whole.complete:
            return whole
        return self._grid(context, wanted, max(2, int((limits.POINTS >> 6) ** (1 / len(wanted)))))

    def _grid(self, context: Context, wanted: set[str], most: int) -> Grid:
        values: dict[str, Array] = {}
        reached, certain, complete = np.array(True), True, True

        def add_axis(name: str, low: int, high: int) -> None:
            nonlocal complete
            if high - low < most:
                points = np.arange(low, high + 1)
            else:  # Faults lie mostly at the two ends.
                complete, half = False, min(most, _MOST_SAMPLES) // 2
                points = np.concatenate([np.arange(low, low + half), np.arange(high + 1 - half, high + 1)])
            values[name] = points.reshape(-1, *[1] * len(values))

        for name in sorted(wanted & self._bounds.keys()):
            add_axis(name, *self._bounds[name] or (0, 0))
        for stmt in context:
            if prod(value.size for value in values.values()) > limits.POINTS:
                return Grid(values, reached, certain, complete=False)
            roots = self.scalars.control_roots(stmt)
            if not (self.is_decidable(roots) and roots <= values.keys()):
                certain = False
                continue
            value = self.scalars.value(stmt, values)
            if isinstance(stmt, Loop) and stmt.variable in wanted:
                add_axis(stmt.variable, 0, max(0, int(np.max(value)) - 1))
                if stmt.trips.terms and prod(each.size for each in values.values()) <= limits.POINTS:
                    reached = reached & (values[stmt.variable] < value)
            else:
                reached = reached & (value > 0)
        return Grid(values, reached, certain, complete)
