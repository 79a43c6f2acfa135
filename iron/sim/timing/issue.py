"""What a core's machine code issues in one launch, as a script.

The back end gives each routine a timeline, which mirrors its control flow. Here the timeline of the main routine
becomes an outline: its loops and branches are those of the kernel, whose trips and conditions the checker can
follow, and all between two lock operations is one piece. Nothing here depends on addresses, so all cores with
the same code share the result.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import assert_never

import numpy as np
from msgspec.structs import replace

from iron.check.outline import Control, Item, ScriptWriter, TooIrregular
from iron.check.static import Scalars
from iron.codegen.cores import CompiledCore
from iron.codegen.machine.core import MAIN
from iron.codegen.machine.cycles import (
    BlockingOperation,
    Called,
    Conditional,
    Region,
    Repeated,
    Step,
    StraightLine,
    walk,
)
from iron.codegen.vector.lifting import as_one_statement
from iron.dataflow.script import Activity, Script, Spend
from iron.device.tiles import CASCADE_BYTES
from iron.ir import kernel
from iron.ir.affine import Affine
from iron.ir.arithmetic import evaluate
from iron.ir.kernel import Acquire, Call, Expr, IndexValue, Loop, Operand, Release, Scalar, Stmt, Store, When, nodes
from iron.ir.physical import CoreImage
from iron.sim.timing.costs import Costs
from iron.sim.timing.work import Work, cycles_at_peak_rates, total, work_of

COMPUTE = Activity("compute")

Accesses = tuple[tuple[str, ...], ...]
"""Accesses that reach memory in one cycle. Each is to one of some buffers, which are given by their symbols."""


class Issue(Spend, frozen=True):
    """Bundles that issue one after another. Its cycles leave out bank conflicts."""

    meetings: tuple[tuple[Accesses, int], ...] = ()
    """Each with the number of cycles in which it happens."""
    work: Work = Work()
    remarks: tuple[tuple[str, int], ...] = ()
    """Those of the plan, each with the cycles of its statement."""

    def times(self, count: int) -> "Issue":
        meetings = tuple((accesses, count * cycles) for accesses, cycles in self.meetings)
        remarks = tuple((remark, count * cycles) for remark, cycles in self.remarks)
        return Issue(count * self.cycles, COMPUTE, meetings, self.work.times(count), remarks)


def joined(pieces: Sequence[Issue]) -> Issue:
    """Pieces of code that issue one after another, as one."""
    meetings: Counter[Accesses] = Counter()
    for piece in pieces:
        for accesses, cycles in piece.meetings:
            meetings[accesses] += cycles
    cycles = sum(piece.cycles for piece in pieces)
    remarks = tuple(remark for piece in pieces for remark in piece.remarks)
    return Issue(cycles, COMPUTE, tuple(meetings.items()), total(piece.work for piece in pieces), remarks)


class IssuedCode:
    """One compiled core in one launch."""

    def __init__(
        self,
        compiled: CompiledCore,
        image: CoreImage,
        ports: Collection[int],
        values: Mapping[str, float],
        costs: Costs,
        external_cycles: Mapping[str, int],
    ) -> None:
        """Only `ports` are waited for. `values` are the parameters that are known, by variable name.

        C++ kernels are timed at the addresses of `image`, one of the cores that run this code.
        """
        self._compiled, self._image = compiled, image
        self._routines, self._signature = compiled.code.routines, compiled.signature
        self._kernel, self._ports, self._costs = compiled.signature.kernel, ports, costs
        self._external_cycles, self._scalars = external_cycles, Scalars(self._kernel)
        self._statements = list(kernel.walk(self._kernel.body))
        # A loop of one trip has no code of its own.
        once = [stmt for stmt in self._statements if isinstance(stmt, Loop) and stmt.trips == Affine(1)]
        self._values = {**values, **{loop.variable: 0 for loop in once}}
        *before, forever = self._routines[MAIN].timeline
        assert isinstance(forever, Repeated) and forever.trips == "forever"
        if self._signature.loops:
            self.start_up, body = self._straight(before, ()), list(forever.body)
        else:
            # What goes on for ever is the halt at the end.
            self.start_up, body = Issue(0, COMPUTE), [*before, *forever.body[:1]]
        self.assumptions: list[str] = []
        self.uses_peak_rates = False
        try:
            self.script = self._write(body, exact=True)
        except TooIrregular:
            self.script = self._write(body, exact=False)

    def _write(self, timeline: Sequence[Step], exact: bool) -> Script:
        """Unless `exact`, loops and branches with no lock operations are timed by the middle trip around them."""
        self._exact, self._cascade_words = exact, Counter[int]()
        self.assumptions.clear()
        return ScriptWriter(self._scalars).script(self._outline(timeline, {}), self._values)

    def _outline(self, timeline: Sequence[Step], loops: Mapping[str, int]) -> list[Item]:
        """`loops` has the middle trip of each loop of the kernel that is around the timeline."""
        items: list[Item] = []
        for step in timeline:
            match step:
                case StraightLine():
                    items.append(self._straight([step], ()))
                case Called():
                    items.append(self._call(step, loops))
                case BlockingOperation():
                    items += self._wait(step)
                case Repeated() | Conditional():
                    items += self._control(step, loops)
                case _:
                    assert_never(step)
        return _with_neighbours_joined(items)

    def _source(self, step: BlockingOperation | Called | Repeated | Conditional) -> Stmt | None:
        return None if step.source is None else self._statements[step.source]

    def _straight(self, timeline: Sequence[Step], pointers: Sequence[Region]) -> Issue:
        """Code with no lock operations and constant loops. `pointers` are the arguments of its routine."""

        def resolved(region: Region) -> tuple[str, ...]:
            return resolved(pointers[region]) if isinstance(region, int) else region

        pieces = []
        for step, times in walk(timeline):
            if isinstance(step, StraightLine):
                meetings = tuple((tuple(map(resolved, each.regions)), each.count) for each in step.meetings)
                pieces.append(Issue(step.cycles, COMPUTE, meetings).times(times))
            elif isinstance(step, Called):
                arguments = [resolved(region) for region in step.pointers]
                pieces.append(self._straight(self._routines[step.function].timeline, arguments).times(times))
        return joined(pieces)

    def _call(self, step: Called, loops: Mapping[str, int]) -> Issue:
        stmt = self._source(step)
        if isinstance(stmt, Call) and step.external:
            return Issue(self._cycles_of_external(stmt, loops), COMPUTE)
        piece = self._remarked(self._straight([step], ()), stmt)
        if isinstance(stmt, Loop):
            stmt = as_one_statement(stmt, self._kernel.buffers)
        return replace(piece, work=work_of(stmt, self._costs)) if isinstance(stmt, Store) else piece

    def _remarked(self, piece: Issue, stmt: Stmt | None) -> Issue:
        remark = self._compiled.program.plan.remarks.get(stmt) if stmt else None
        return replace(piece, remarks=((remark, piece.cycles),)) if remark else piece

    def _cycles_of_external(self, call: Call, loops: Mapping[str, int]) -> int:
        name, loc = call.function.name, call.function.loc
        if name in self._external_cycles:
            return self._external_cycles[name]
        if self._compiled.code.objects:
            from iron.sim.timing.linked_calls import cycles_of_call  # The instruction simulator is slow to import.

            scalars = [self._argument(arg, call, loops) for arg in call.args if not isinstance(arg, Operand)]
            if (cycles := cycles_of_call(self._compiled, self._image, call, scalars)) is not None:
                self.assumptions.append(f"{loc}: kernel {name!r} takes as long on any data as it does on zeros")
                return cycles
        self.uses_peak_rates = True
        self.assumptions.append(f"{loc}: external kernel {name!r} only reads and writes its arguments, once")
        return cycles_at_peak_rates(call, self._costs)

    def _argument(self, expr: Expr, call: Call, loops: Mapping[str, int]) -> np.generic:
        """The value of a scalar argument, on the middle trip of each loop."""
        names = [node.name for node in nodes(expr) if isinstance(node, Scalar)]
        names += [name for node in nodes(expr) if isinstance(node, IndexValue) for name in node.index.variables()]
        try:
            value = evaluate(expr, self._scalars.extend({**self._values, **loops}, names))
        except KeyError:
            self.assumptions.append(f"{call.loc}: an argument that is not known here is taken to be 0")
            value = 0
        scalar: np.generic = expr.dtype.type(value)
        return scalar

    def _wait(self, step: BlockingOperation) -> list[Item]:
        if step.action in ("get", "put"):
            return self._cascade(step.action == "put", words=1)
        stmt = self._source(step)
        return [stmt] if isinstance(stmt, Acquire | Release) and stmt.port in self._ports else []

    def _cascade(self, produces: bool, words: int) -> list[Item]:
        """The code moves an object 64 bytes at a time. The handshake for all of it comes with the first."""
        rings, buffers = self._signature.rings, self._kernel.buffers
        (port,) = (n for n, ring in enumerate(rings) if ring.cascade and self._kernel.produces[n] == produces)
        buffer = next(buffer for buffer in buffers if buffer.port == port)
        is_first = self._cascade_words[port] % (buffer.nbytes // CASCADE_BYTES) == 0
        self._cascade_words[port] += words
        if is_first and port in self._ports:
            return [Acquire(port, 1, (), buffer.loc), Release(port, 1, buffer.loc)]
        return []

    def _control(self, step: Repeated | Conditional, loops: Mapping[str, int]) -> list[Item]:
        stmt = self._source(step)
        if isinstance(stmt, Loop | When):
            return self._steered(step, stmt, loops)
        if isinstance(step, Conditional):
            # The compiler's own branches: an index check is passed, and the guard of a loop or an acquire is taken.
            return [] if _halts(step.body) else self._outline(step.body, loops)
        moves = [times for inner, times in walk([step]) if isinstance(inner, BlockingOperation)]
        handshake = self._cascade(isinstance(stmt, Release), sum(moves)) if moves else []
        return [*handshake, self._straight([step], ())]

    def _steered(self, step: Repeated | Conditional, stmt: Loop | When, loops: Mapping[str, int]) -> list[Item]:
        """A loop or a branch that the user wrote."""
        roots, known = self._scalars.control_roots(stmt), {**self._values, **loops}
        if not roots <= known.keys():
            kind, guess = ("loop", "to run once") if isinstance(stmt, Loop) else ("branch", "to be taken")
            self.assumptions.append(f"{stmt.loc}: this {kind} depends on values not known here, and is assumed {guess}")
            return self._outline(step.body, loops)
        if isinstance(stmt, Loop) and isinstance(step, Repeated):
            stmt = replace(stmt, trips=stmt.trips - step.overlapped)
        runs = max(0, int(self._scalars.value(stmt, known)))
        body = self._outline(step.body, {**loops, stmt.variable: runs // 2} if isinstance(stmt, Loop) else loops)
        pieces = [item for item in body if isinstance(item, Issue)]
        varies = bool(roots & loops.keys())
        if len(pieces) < len(body) or (varies and self._exact):
            return [Control(stmt, roots, body)]
        if varies:
            self.assumptions.append(
                f"{stmt.loc}: this varies too irregularly to follow, and is timed by its middle trip"
            )
        return [self._remarked(joined(pieces).times(runs), self._source(step))]


def _halts(timeline: Sequence[Step]) -> bool:
    """Whether code stops the core, whichever of its branches are taken."""
    return any(isinstance(step, Repeated) and step.trips == "forever" for step in timeline)


def _with_neighbours_joined(items: Iterable[Item]) -> list[Item]:
    result: list[Item] = []
    for item in items:
        if isinstance(item, Issue) and result and isinstance(last := result[-1], Issue):
            result[-1] = joined([last, item])
        else:
            result.append(item)
    return result
