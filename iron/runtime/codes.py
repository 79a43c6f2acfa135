"""Where a runtime sequence gets its control code from: one design, or the steps of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import TYPE_CHECKING, NamedTuple, Protocol

from iron.check.launch import LiveLaunch, shape_of, shaping_parameters
from iron.emit.control_code import ControlCode
from iron.ir.affine import PARAMETER
from iron.ir.graph import HOST
from iron.ir.kernel import Require
from iron.ir.sequence import transfers_in
from iron.lowering.pipeline import Lowered

if TYPE_CHECKING:
    from iron.report.launch_profile import Profile
    from iron.sim.timing import Costs


class Usage(NamedTuple):
    """What a sequence uses. Tensors go by number."""

    touched: Set[int]
    drained: Set[int]
    lookups: Sequence[tuple[int, int]]
    """Each tensor that indexes another, with the length of the axis."""
    parameters: Set[str]
    requirements: Sequence[Require] = ()
    """Bounds that each launch must check, since no control code is derived for them."""


class Codes(Protocol):
    """The control code of one runtime sequence, for any run-time sizes. Those go by the names of their parameters."""

    name: str
    largest: Mapping[str, int]
    usage: Usage

    def code(self, sizes: Mapping[str, int]) -> tuple[ControlCode, bool]:
        """Also says whether the order of events follows from the code alone. Raises `DesignError`."""

    def profile(
        self, sizes: Mapping[str, int], code: ControlCode, values: Mapping[str, float], machine: str | Costs | None
    ) -> Profile:
        """`values` are those of the parameters that are known."""


class DesignCodes:
    """Those of a design that has the array to itself."""

    def __init__(self, lowered: Lowered, live: LiveLaunch) -> None:
        self._lowered, self._live = lowered, live
        graph, shape = lowered.design.graph, live.launch.shape
        self.name = shape.sequence.name
        variables = shaping_parameters(graph, shape.sequence)
        self.largest: Mapping[str, int] = {name.removeprefix(PARAMETER): shape.values[name] for name in variables}
        transfers = transfers_in(shape.sequence.body)
        drains = {end.port for end in graph.inputs(HOST)}
        self.usage = Usage(
            {tensor for transfer in transfers for tensor in transfer.tensors},
            {transfer.tensor for transfer in transfers if transfer.placeholder in drains},
            [(lookup.tensor, lookup.length) for transfer in transfers for lookup in transfer.lookups],
            graph.parameters.keys(),
        )

    def code(self, sizes: Mapping[str, int]) -> tuple[ControlCode, bool]:
        live = self._checked(sizes)
        code = ControlCode(self._lowered.design.graph.device, self._lowered.control(live))
        return code, None not in live.launch.counts.values()

    def profile(
        self, sizes: Mapping[str, int], code: ControlCode, values: Mapping[str, float], machine: str | Costs | None
    ) -> Profile:
        from iron.runtime.profiling import profile

        return profile(self._lowered, self._checked(sizes).launch, code, values, machine)

    def _checked(self, sizes: Mapping[str, int]) -> LiveLaunch:
        if sizes == self.largest:
            return self._live
        values = {PARAMETER + name: size for name, size in sizes.items()}
        return self._lowered.check(shape_of(self._live.launch.shape.sequence, values))
