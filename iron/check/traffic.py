"""What a core does to its FIFOs in one launch, as a script: an acquire is a take, and a release a give."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from iron.check.outline import Control, Item, Outline, ReleasedTooMany, ScriptWriter, TooIrregular, items_of
from iron.check.static import DATA, Scalars, in_context, is_fixed_loop
from iron.dataflow.script import Script
from iron.ir.affine import PARAMETER
from iron.ir.diagnostics import DesignError, Loc, plural
from iron.ir.graph import ParameterDecl
from iron.ir.kernel import Acquire, Kernel, Loop, Release, Stmt, When


class Traffic(Struct, frozen=True):
    """The acquires and releases of one core in one launch."""

    script: Script
    undecided: Mapping[int, Loc]
    """Ports left out of the script, each with the loop or branch that could not be decided."""

    def objects(self, port: int) -> int | None:
        """How many pass through a port, if that is decided before the launch."""
        return None if port in self.undecided else self.script.taken.get(port, 0)


class TrafficModel:
    """The loops and branches that steer a kernel's FIFO operations."""

    def __init__(self, kernel: Kernel, parameters: Mapping[str, ParameterDecl]) -> None:
        self._kernel, self._scalars = kernel, Scalars(kernel)
        self.undecided: dict[int, Loc] = {}
        self.always_blocks = False
        """Whether some acquire runs in every launch."""
        unknowable = {DATA} | {PARAMETER + name for name, decl in parameters.items() if not decl.bounds}
        for stmt, context in in_context(kernel.body):
            if isinstance(stmt, Acquire | Release):
                self.always_blocks |= all(map(is_fixed_loop, context))
                for control in context:
                    if self._scalars.control_roots(control) & unknowable:
                        self.undecided.setdefault(stmt.port, control.loc)
        self._outline = self._outline_of(kernel.body)
        roots = {root for item in items_of(self._outline) if isinstance(item, Control) for root in item.roots}
        self.parameters = {root for root in roots if root.startswith(PARAMETER)}
        """Those that the traffic depends on, by variable name."""

    def _outline_of(self, body: Sequence[Stmt]) -> Outline:
        kept: list[Item] = []
        for stmt in body:
            if isinstance(stmt, Loop | When) and (inner := self._outline_of(stmt.body)):
                kept.append(Control(stmt, self._scalars.control_roots(stmt), inner))
            elif isinstance(stmt, Acquire | Release) and stmt.port not in self.undecided:
                kept.append(stmt)
        return kept

    def traffic(self, values: Mapping[str, int], core: str, fifos: Sequence[str]) -> Traffic:
        """The traffic with these parameter values. `core` and `fifos`, by port, are names for errors."""
        writer = ScriptWriter(self._scalars)
        try:
            script = writer.script(self._outline, values)
        except TooIrregular as irregular:
            for item in items_of(irregular.loop.body):
                if isinstance(item, Acquire | Release):
                    self.undecided[item.port] = irregular.loop.stmt.loc
            self._outline = self._outline_of(self._kernel.body)
            return self.traffic(values, core, fifos)
        except ReleasedTooMany as fault:
            release = fault.release
            message = f"core {core!r} releases {release.count} of {fifos[release.port]!r} while it holds {fault.held}"
            raise DesignError(message, release.loc, hint="acquire objects before releasing them") from None
        for port, loc in writer.acquired_at.items():
            if count := writer.held.get(port):
                raise DesignError(
                    f"core {core!r} ends still holding {plural(count, 'object')} of {fifos[port]!r}, "
                    "which would be carried into the next launch",
                    loc,
                    hint=f"call release({count}) after the last use",
                )
        return Traffic(script, dict(self.undecided))
