"""From a runtime sequence to runs of words. Loops that are affine become dimensions of the runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from iron.device.tiles import WORD
from iron.ir import limits, pattern, units
from iron.ir.affine import Affine
from iron.ir.diagnostics import DesignError, Loc
from iron.ir.folding import fold
from iron.ir.graph import Graph
from iron.ir.kernel import Require
from iron.ir.runs import Run
from iron.ir.sequence import (
    HostLoop,
    HostStmt,
    HostTransfer,
    IndexElement,
    RuntimeSequence,
    SendParameters,
    Wait,
    walk_host,
)

_SMALL_GAIN = 4


class Move(NamedTuple):
    """A run of host memory that goes through a placeholder, which is the host's end of a FIFO."""

    placeholder: int
    run: Run
    transfer: HostTransfer | None
    """The one statement that all of the run comes from, if there is one."""
    covers: frozenset[int]
    """The transfers whose latest run ends within this move."""
    loop: int = 0
    """Moves swept out of one loop share this number. Their order among placeholders is lost."""


Step = Move | Wait | SendParameters


def shaping_variables(body: Sequence[HostStmt]) -> set[str]:
    """Variables that do more than add to an offset."""
    names: set[str] = set()
    for stmt in walk_host(body):
        if isinstance(stmt, HostLoop):
            names |= stmt.trips.variables()
        elif isinstance(stmt, Require):
            names |= stmt.first.variables() | stmt.length.variables()
        elif isinstance(stmt, HostTransfer):
            names.update(
                stmt.offset.nonlinear_variables(), *(each.variables() for each in (*stmt.sizes, *stmt.strides))
            )
            names.update(*(lookup.offset.variables() for lookup in stmt.lookups))
    return names


class Expansion:
    """The steps of a sequence, once its shaping parameters have values."""

    def __init__(self, graph: Graph, unrolled: Mapping[int, int] | None = None, subsume: bool = True) -> None:
        """`unrolled` says for some tensors how many of the outermost loops around them must keep program order."""
        self._graph, self._unrolled, self._subsume = graph, unrolled or {}, subsume
        self._patterns: dict[object, pattern.Dims] = {}
        self._sweepable: dict[int, bool] = {}
        self._count = self._loops = self._depth = 0

    def steps(self, sequence: RuntimeSequence, values: Mapping[str, int]) -> list[Step]:
        """The moves, waits and sending of parameters of one launch, in program order."""
        return self._block(sequence.body, dict(values))

    def _block(self, body: Sequence[HostStmt], values: dict[str, int]) -> list[Step]:
        steps: list[Step] = []
        for stmt in body:
            if isinstance(stmt, HostTransfer):
                steps += self._transfer(stmt, values)
            elif isinstance(stmt, HostLoop):
                steps += self._loop(stmt, values)
            elif isinstance(stmt, Require):
                first, length = int(stmt.first.evaluate(values)), int(stmt.length.evaluate(values))
                if length > 0 and (first < 0 or first + length > stmt.size):
                    raise DesignError(stmt.complaint(first, first + length), stmt.loc)
            else:
                steps.append(stmt)
        return steps

    def _spend(self, transfers: int, loc: Loc) -> None:
        self._count += transfers
        if self._count > limits.TRANSFERS:
            raise DesignError(
                f"a launch would take over {limits.TRANSFERS} separate transfers",
                loc,
                hint="a loop folds into one transfer if it uses each FIFO once, at offsets linear in the "
                "loop variable, with no wait() and no overlap in host memory",
            )

    def _can_sweep(self, loop: HostLoop) -> bool:
        """Whether a loop may become a dimension of the transfers in it."""
        if id(loop) not in self._sweepable:
            keeps_order = any(map(self._needs_program_order, walk_host(loop.body)))
            self._sweepable[id(loop)] = not keeps_order and loop.variable not in shaping_variables(loop.body)
        return self._subsume and self._sweepable[id(loop)]

    def _needs_program_order(self, stmt: HostStmt) -> bool:
        if isinstance(stmt, HostTransfer):
            return self._depth < self._unrolled.get(stmt.tensor, 0)
        return isinstance(stmt, Wait)

    def _loop(self, loop: HostLoop, values: dict[str, int]) -> list[Step]:
        trips, variable = int(loop.trips.evaluate(values)), loop.variable
        if trips <= 1 or not self._can_sweep(loop):
            self._spend(max(trips, 0), loop.loc)
            self._depth += 1
            unrolled = [step for i in range(trips) for step in self._block(loop.body, values | {variable: i})]
            self._depth -= 1
            return unrolled
        by_placeholder: dict[int, list[Move]] = defaultdict(list)
        for move in self._block(loop.body, values):
            assert isinstance(move, Move)
            self._require_aligned(move.run.shift.coefficient(variable), move.run, "moves on by")
            by_placeholder[move.placeholder].append(move)
        self._loops += 1
        steps: list[Step] = []
        for placeholder, moves in by_placeholder.items():
            runs = fold([move.run for move in moves])
            if len(runs) == 1:
                run, stride = runs[0].with_value(variable, 0), runs[0].shift.coefficient(variable) // WORD
                runs = [run.at(run.offset, ((trips, stride), *run.dims))]
            else:
                # Unless folding gained much, leave it to the whole channel, as it is for a loop written in Python.
                runs = [move.run for move in moves] if len(moves) <= _SMALL_GAIN * len(runs) else runs
                self._spend(trips * len(runs), loop.loc)
                runs = [run.with_value(variable, i) for i in range(trips) for run in runs]
            transfer = moves[0].transfer if len(moves) == 1 else None
            covers = frozenset().union(*(move.covers for move in moves))
            steps += [Move(placeholder, run, transfer, covers, self._loops) for run in runs]
        return steps

    def _transfer(self, stmt: HostTransfer, values: dict[str, int]) -> list[Step]:
        sizes = tuple(int(size.evaluate(values)) for size in stmt.sizes)
        if min(sizes, default=1) <= 0:
            return []
        dims = tuple(zip(sizes, (int(stride.evaluate(values)) for stride in stmt.strides), strict=True))
        offset = stmt.offset.substitute(values)
        if not stmt.lookups:
            return [self._move(stmt, offset, dims)]
        # Each index moves one piece, so the axes are unrolled down to the innermost along which an index changes.
        changing = [axis for each in stmt.lookups for axis, stride in enumerate(each.strides) if stride]
        unrolled = max(changing, default=-1) + 1
        self._spend_on_gather(stmt, prod(sizes[:unrolled]))
        starts = [offset + start for start in pattern.addresses(dims[:unrolled]).tolist()]
        for lookup in stmt.lookups:
            walk = tuple(zip(sizes, lookup.strides, strict=True))[:unrolled]
            for piece, position in enumerate(pattern.addresses(walk, int(lookup.offset.evaluate(values))).tolist()):
                starts[piece] += Affine.of(IndexElement(lookup.tensor, position, lookup.length)) * lookup.step
        return [self._move(stmt, start, dims[unrolled:]) for start in starts]

    def _spend_on_gather(self, stmt: HostTransfer, pieces: int) -> None:
        if pieces > limits.TRANSFERS:
            raise DesignError(
                f"this gather has {pieces} pieces, each a transfer of its own, over the limit of {limits.TRANSFERS}",
                stmt.loc,
                hint="gather fewer, larger pieces, with the indexed axis outermost",
            )
        self._spend(pieces, stmt.loc)

    def _move(self, stmt: HostTransfer, start: Affine, dims: pattern.Dims) -> Move:
        itemsize = self._graph.tensors[stmt.tensor].dtype.itemsize
        key = (stmt.placeholder, itemsize, dims)
        if key not in self._patterns:
            self._patterns[key] = self._in_words(stmt, dims, itemsize)
        offset = start * itemsize
        run = Run(stmt.tensor, offset.const // WORD, self._patterns[key], Affine(0, offset.terms), loc=stmt.loc)
        self._require_aligned(offset.const, run, "starts at an offset of")
        for lookup in (lookup for lookup in stmt.lookups if lookup.length > 1):
            self._require_aligned(lookup.step * itemsize, run, "is indexed in steps of")
        return Move(stmt.placeholder, run, stmt, frozenset([stmt.id]))

    def _require_aligned(self, nbytes: int, run: Run, verb: str) -> None:
        if nbytes % WORD:
            tensor = self._graph.tensors[run.tensor]
            raise DesignError(
                f"this view of {tensor.name!r} {verb} {nbytes} bytes, but a DMA needs {WORD}-byte alignment",
                run.loc,
                hint=f"make the offset a multiple of {units.per_word(tensor.dtype)} elements",
            )

    def _in_words(self, stmt: HostTransfer, dims: pattern.Dims, itemsize: int) -> pattern.Dims:
        tensor = self._graph.tensors[stmt.tensor]
        if (words := pattern.in_words(dims, WORD // itemsize)) is None:
            *outer, (size, stride) = pattern.normalise(dims) or ((1, 1),)
            run = size * itemsize if stride == 1 else itemsize
            apart = next((s * itemsize for _, s in outer if s * itemsize % WORD), 0)
            fault = f"has {run}-byte runs" if run % WORD else f"has runs that start {apart} bytes apart"
            raise DesignError(
                f"this view of {tensor.name!r} {fault}, but a DMA moves whole {WORD}-byte words",
                stmt.loc,
                hint=f"keep {WORD // itemsize} adjacent {tensor.dtype} elements together, and rearrange in a core",
            )
        if not self._graph.placeholders[stmt.placeholder].produces and not pattern.is_injective(words):
            raise DesignError(
                f"this drain overlaps itself: it would write parts of {tensor.name!r} more than once", stmt.loc
            )
        return words
