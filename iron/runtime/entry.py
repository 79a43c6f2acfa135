"""One runtime sequence of a compiled program."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from iron.check.launch import Launch, LiveLaunch, shape_of, shaping_parameters
from iron.emit.control_code import ControlCode
from iron.ir.affine import PARAMETER
from iron.ir.diagnostics import DesignError, LaunchError, here
from iron.ir.graph import SEQUENCE_NUMBER, ParameterDecl, TensorDecl
from iron.ir.sequence import Transfer, walk_host
from iron.lowering.pipeline import Lowered
from iron.runtime.arguments import as_parameter, check_names
from iron.runtime.backend import Job
from iron.runtime.session import Outputs, random_tensor

if TYPE_CHECKING:
    from iron.report.launch_profile import Profile
    from iron.runtime.program import Program
    from iron.sim.timing import Costs

_CACHED_SIZES = 4096


class Entry:
    """A runtime sequence: what it takes and gives, and its control code."""

    def __init__(self, program: Program, lowered: Lowered, live: LiveLaunch) -> None:
        self._program, self._lowered, self.live = program, lowered, live
        graph, self._sequence = lowered.design.graph, live.launch.shape.sequence
        self.name = self._sequence.name
        self.code = ControlCode(graph.device, lowered.control(live))
        self.sizes = [name.removeprefix(PARAMETER) for name in shaping_parameters(graph, self._sequence)]
        """The parameters that the control code is derived from."""
        self.derive = lru_cache(_CACHED_SIZES)(self._derive_anew)
        """The control code and the launch for values of `sizes`."""
        transfers = [stmt for stmt in walk_host(self._sequence.body) if isinstance(stmt, Transfer)]
        touched = {graph.tensors[stmt.tensor].name for stmt in transfers}
        tensors = [tensor for tensor in graph.tensors if len(graph.sequences) == 1 or tensor.name in touched]
        parameters = {name: decl for name, decl in graph.parameters.items() if name != SEQUENCE_NUMBER}
        self.known: dict[str, TensorDecl | ParameterDecl] = {t.name: t for t in graph.tensors} | parameters
        self.required = {t.name: self.known[t.name] for t in tensors if t.role in ("input", "inout")} | parameters
        self.results = [tensor.name for tensor in tensors if tensor.role in ("output", "inout")]

    @property
    def control_code(self) -> bytes:
        """With run-time sizes at their upper bounds, and with patched parameters not yet patched."""
        return self.code.data

    def control_code_for(self, /, **parameters: object) -> bytes:
        """The very bytes of a launch with these parameters."""
        check_names(parameters, {n: d for n, d in self.required.items() if isinstance(d, ParameterDecl)}, self.known)
        job = self.job(parameters)
        return job.code.patched(job.slots)

    def sizes_of(self, parameters: Mapping[str, object] | None = None) -> dict[str, int]:
        """The run-time sizes of a launch with these parameters, or else those of `control_code`."""
        if parameters is None:
            return {name: self.live.launch.shape.values[PARAMETER + name] for name in self.sizes}
        values = self._values(parameters)
        return {name: int(values[name]) for name in self.sizes}

    def _values(self, arguments: Mapping[str, object]) -> dict[str, float]:
        declared = {name: decl for name, decl in self.required.items() if isinstance(decl, ParameterDecl)}
        check_names({name: value for name, value in arguments.items() if name in declared}, declared, self.known)
        granules = self._lowered.plan.granules
        return {name: as_parameter(decl, arguments[name], granules.get(name, 1)) for name, decl in declared.items()}

    def run(self, /, *, backend: object = "sim", **arguments: object) -> Outputs:
        return self._program.session(str(backend)).launch(self.name, arguments)

    def profile(self, machine: str | Costs | None = None, /, **parameters: object) -> Profile:
        from iron.runtime.profiling import profile

        return profile(self._lowered, self, machine, parameters)

    def job(self, arguments: Mapping[str, object]) -> Job:
        plan, values = self._lowered.plan, self._values(arguments)
        code, launch = self.derive(tuple(int(values[name]) for name in self.sizes))
        slots = [slot.word(values[slot.parameter.name]) for slot in plan.slots]
        moves = tuple(word for word, slot in zip(slots, plan.slots, strict=True) if slot.use == "addr")
        return Job(self.name, code, slots, moves, None not in launch.counts.values())

    def _derive_anew(self, sizes: tuple[int, ...]) -> tuple[ControlCode, Launch]:
        shape = shape_of(self._sequence, {PARAMETER + name: n for name, n in zip(self.sizes, sizes, strict=True)})
        live, code = self.live, self.code
        if shape.values != live.launch.shape.values:
            try:
                live = self._lowered.check(shape)
                code = ControlCode(self._lowered.design.graph.device, self._lowered.control(live))
            except DesignError as error:
                raise SizeError(
                    error.message, error.at, (*error.notes, (here(), "it is launched here")), error.hint
                ) from None
        return code, live.launch

    def sample_arguments(self, seed: int, given: Mapping[str, object]) -> dict[str, object]:
        """Seeded random inputs, wherever none is given."""
        rng = np.random.default_rng(seed)
        tensors = [decl for decl in self.required.values() if isinstance(decl, TensorDecl)]
        return {t.name: random_tensor(rng, t.shape, t.dtype) for t in tensors if t.name not in given} | dict(given)


class SizeError(LaunchError, DesignError):
    """The design does not work at the run-time sizes given to a launch."""
