"""The host's part of a design."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from types import TracebackType
from typing import ClassVar

from iron.dsl.arguments import as_name, refuse
from iron.dsl.declarations import Declarations
from iron.dsl.spellings import WithHints, explains_arguments
from iron.dsl.tracer import Block, Tracer, active, tracing
from iron.ir.affine import Affine
from iron.ir.diagnostics import here
from iron.ir.sequence import HostLoop, HostStmt, RuntimeSequence, SendParameters, Wait, walk_host

DEFAULT_SEQUENCE = "main"


class SequenceTracer(Tracer):
    """Collects the transfers, waits and loops of one runtime sequence."""

    def __init__(self, design: Declarations, name: str) -> None:
        super().__init__(design, "runtime sequence")
        self.name = name

    def can_defer(self, index: Affine) -> bool:
        """Bounds are exact for a linear index in loops of fixed length. Any other is checked in each launch."""
        varying_trips = any(last.terms for _, last in self.loops.values())
        return bool(index.terms) and (varying_trips or bool(index.nonlinear_variables()))


def in_sequence(what: str) -> SequenceTracer:
    """The sequence being traced. `what` names the operation that needs one, for the error anywhere else."""
    tracer = active(what)
    if not isinstance(tracer, SequenceTracer):
        raise refuse(f"{what} belongs inside `with runtime_sequence()`")
    return tracer


class Transfer(WithHints):
    """A fill or a drain that has been started."""

    _instead: ClassVar[Mapping[str, str]] = {
        "await_": "write .wait(), or leave it out: the compiler adds the waits that are needed",
        "free": "leave it out: the compiler reuses descriptors",
    }

    def __init__(self, number: int, sequence: Block) -> None:
        self._number, self._block = number, sequence

    def wait(self) -> None:
        """Hold back everything after this until the transfer is over. Correctness never needs it."""
        tracer = in_sequence("wait()")
        tracer.require_in_scope(self._block)
        tracer.emit(Wait(self._number, here()))


class runtime_sequence:
    """What the host does in a launch. A design may have several, with different names."""

    @explains_arguments
    def __init__(self, name: str = DEFAULT_SEQUENCE) -> None:
        self._name = as_name(name, "a runtime sequence")

    def __enter__(self) -> None:
        outer = active("runtime_sequence()")
        if type(outer) is not Tracer:
            raise refuse(f"a runtime sequence cannot be inside a {outer.blocks[0].what}")
        self._tracer = SequenceTracer(outer.design, self._name)
        self._scope: AbstractContextManager[None] = tracing(self._tracer)
        self._scope.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._scope.__exit__(kind, error, traceback)
        if error:
            return
        tracer, loc = self._tracer, self._tracer.blocks[0].loc
        body: tuple[HostStmt, ...] = tracer.close(tracer.blocks[0])
        for loop in (stmt for stmt in walk_host(body) if isinstance(stmt, HostLoop)):
            tracer.design.require_bounds(loop.trips, "a trip count", loop.loc)
        tracer.design.add_sequence(RuntimeSequence(self._name, body, loc))


def send_parameters() -> None:
    """Hand this launch's parameters to the cores here, rather than before everything else."""
    tracer = in_sequence("iron.send_parameters()")
    if len(tracer.blocks) > 1:
        raise refuse("parameters are sent once in a launch, so not inside a loop")
    tracer.emit(SendParameters(here()))
