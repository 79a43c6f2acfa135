"""One runtime sequence of a compiled program: from the arguments of a launch to what a back end runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from iron.emit.control_code import ControlCode
from iron.ir.affine import PARAMETER
from iron.ir.arguments import RECEIPTS
from iron.ir.diagnostics import DesignError, LaunchError, here, listed
from iron.ir.dtypes import Array, limits_of
from iron.ir.graph import ParameterDecl, TensorDecl
from iron.ir.trace import TRACE
from iron.lowering.pipeline import Lowered
from iron.runtime.arguments import Outputs, as_parameter, as_tensor, check_names, random_tensor
from iron.runtime.backend import Job
from iron.runtime.codes import Codes
from iron.runtime.indices import IndexReader
from iron.runtime.slots import Formulas, Requirements, SlotReader, Variables, value_of

if TYPE_CHECKING:
    from iron.report.launch_profile import Profile
    from iron.sim.timing import Costs

_CACHED_SIZES = 4096
_CACHED_BYTES = 1 << 26

Launcher = Callable[[str, str, Mapping[str, object]], Outputs]
"""Runs a launch, given the names of a back end and of a sequence, and the arguments."""


class SizeError(LaunchError, DesignError):
    """The design does not work at the run-time sizes given to a launch."""


class Derived(NamedTuple):
    """What follows from the run-time sizes of a launch. It is worked out once for each set of them."""

    code: ControlCode
    predictable: bool
    indices: IndexReader


class CheckedLaunch(NamedTuple):
    """A launch whose arguments have been checked."""

    entry: Entry
    job: Job
    inputs: Mapping[str, Array]


class Entry:
    """A runtime sequence: what it takes and gives, and its control code."""

    def __init__(self, lowered: Lowered, codes: Codes, launcher: Launcher) -> None:
        self._lowered, self._codes, self._launcher = lowered, codes, launcher
        graph, usage = lowered.design.graph, codes.usage
        self.name = codes.name
        self.sizes = list(codes.largest)
        """The parameters that the control code is derived from."""
        self._largest = self._derived(codes.largest)
        self.code = self._largest.code
        cached = min(_CACHED_SIZES, 1 + _CACHED_BYTES // len(self.code.data))
        self.derive = lru_cache(cached)(self._derive_anew)
        """For values of `sizes`."""

        # The compiler may have unrolled a gather, so that only the control code shows it.
        lengths = [*usage.lookups, *((element.tensor, element.length) for element, _ in self.code.program.indices)]
        self.index_limits = {graph.tensors[tensor].name: length for tensor, length in sorted(lengths, reverse=True)}
        """For each tensor that indexes others, the shortest axis that it indexes."""
        touched = usage.touched | {tensor for tensor, _ in lengths}
        declared = {number: tensor for number, tensor in enumerate(graph.tensors) if not tensor.is_added}
        used = [tensor for number, tensor in declared.items() if len(graph.sequences) == 1 or number in touched]
        scratch = {number for number, tensor in declared.items() if tensor.role == "scratch"}
        self.uses_scratch, self.writes_scratch = bool(scratch & touched), bool(scratch & usage.drained)

        self._parameters = {name: decl for name, decl in graph.given_parameters.items() if name in usage.parameters}
        needed = {name: decl for name, decl in graph.parameters.items() if name in usage.parameters}
        self._formulas = [(decl, decl.formula) for decl in needed.values() if decl.formula]
        self._slots, self._requirements = SlotReader(lowered.plan, needed), Requirements(usage.requirements)
        self._sizes = Formulas([value_of(graph.parameters[name]) for name in self.sizes])
        self._inputs = {tensor.name: tensor for tensor in used if tensor.role in ("input", "inout")}
        self.required: dict[str, TensorDecl | ParameterDecl] = {**self._inputs, **self._parameters}
        self.known: dict[str, TensorDecl | ParameterDecl] = {
            tensor.name: tensor for tensor in graph.tensors
        } | graph.given_parameters
        added = [graph.tensors[number] for number in sorted(touched - declared.keys())]
        self.zeroed = [each.name for each in (*used, *added) if each.role == "output" and each.name != RECEIPTS]
        self.results = [tensor.name for tensor in used if tensor.role in ("output", "inout")]
        self._uploads = self._arguments_of([*self._inputs, *self.zeroed])
        is_marked = lowered.state is not None and lowered.state.marked
        read = [*self.results, RECEIPTS] if is_marked else self.results
        self._downloads = self._arguments_of([*read, TRACE] if lowered.design.trace else read)

    def _arguments_of(self, tensors: Iterable[str]) -> list[int]:
        graph = self._lowered.design.graph
        places = dict(zip((tensor.name for tensor in graph.tensors), graph.arguments.places, strict=True))
        return sorted({places[name].argument for name in tensors})

    @property
    def control_code(self) -> bytes:
        """With run-time sizes at their largest, and with patched parameters not yet patched."""
        return self.code.data

    def control_code_for(self, /, **parameters: object) -> bytes:
        """The very bytes of a launch with these parameters, and with these tensors where any index others."""
        check_names(parameters, self._parameters | {name: self._inputs[name] for name in self.index_limits}, self.known)
        return self.job(parameters).patched_code()

    def sizes_of(self, parameters: Mapping[str, object] | None = None) -> dict[str, int]:
        """The run-time sizes of a launch with these parameters, or else those of `control_code`."""
        if parameters is None:
            return dict(self._codes.largest)
        check_names(parameters, self._parameters, self.known)
        return dict(zip(self.sizes, self._sizes_for(self._variables(self._values(parameters))), strict=True))

    def run(self, /, *, backend: object = "sim", **arguments: object) -> Outputs:
        """One launch, on the array that `Program.run` uses."""
        return self._launcher(str(backend), self.name, arguments)

    def profile(self, machine: str | Costs | None = None, /, **parameters: object) -> Profile:
        """Sizes that are not given are those of the largest launch, and other parameters with bounds the upper one."""
        check_names(parameters, {}, self.known)
        values: dict[str, float] = {name: decl.bounds[1] for name, decl in self._parameters.items() if decl.bounds}
        values |= self.sizes_of()
        given = self._values(parameters)
        values |= given
        variables = {PARAMETER + name: value for name, value in values.items()}
        for decl, formula in self._formulas:
            if decl.name in self.sizes and any(PARAMETER + name in formula.variables() for name in given):
                values[decl.name] = formula.evaluate(variables)
        sizes = {name: int(values[name]) for name in self.sizes}
        known = {name: value for name, value in values.items() if name in self._parameters}
        return self._codes.profile(sizes, self.derive(tuple(sizes.values())).code, known, machine)

    def decode_trace(self, data: bytes, machine: str | Costs | None = None, /, **parameters: object) -> Profile:
        """The profile, with what a trace buffer holds beside each estimate."""
        from iron.runtime.profiling import with_trace

        return with_trace(self.profile(machine, **parameters), data, "a recorded trace")

    def call(self, arguments: Mapping[str, object]) -> CheckedLaunch:
        """Check every argument of a launch. Nothing is copied yet."""
        check_names(arguments, self.required, self.known)
        values, inputs = self._values(arguments), self._tensors(arguments)
        return CheckedLaunch(self, self._job(values, inputs), {name: inputs[name] for name in self._inputs})

    def job(self, arguments: Mapping[str, object]) -> Job:
        """The control code and its patches, given every parameter. Index tensors that are left out count as zeros."""
        return self._job(self._values(arguments), self._tensors(arguments))

    def _job(self, values: Mapping[str, float], inputs: Mapping[str, Array]) -> Job:
        variables = self._variables(values)
        words = self._slots.read(variables)
        derived = self.derive(self._sizes_for(variables))
        indices = derived.indices.read(inputs)
        moves = (*words[self._slots.offset_slots].tolist(), *indices)
        return Job(derived.code, words.tolist() + indices, moves, derived.predictable, self._uploads, self._downloads)

    def _variables(self, values: Mapping[str, float]) -> Variables:
        """Refuses values with which a view would leave its tensor."""
        variables = {PARAMETER + name: value for name, value in values.items()}
        if broken := self._requirements.first_broken(variables):
            bounds, first, end = broken
            raise SizeError(bounds.complaint(first, end), bounds.loc, [(here(), "it is launched here")])
        return variables

    def _sizes_for(self, variables: Variables) -> tuple[int, ...]:
        return tuple(self._sizes.evaluate(variables).tolist()) if self.sizes else ()

    def _tensors(self, arguments: Mapping[str, object]) -> dict[str, Array]:
        """The tensors among some arguments, checked."""
        given = {name: decl for name in arguments if isinstance(decl := self.known[name], TensorDecl)}
        return {name: as_tensor(decl, arguments[name]) for name, decl in given.items()}

    def _values(self, arguments: Mapping[str, object]) -> dict[str, float]:
        """The checked values of the parameters among some arguments."""
        granules = self._lowered.plan.granules
        given = {name: decl for name, decl in self._parameters.items() if name in arguments}
        return {name: as_parameter(decl, arguments[name], granules.get(name, 1)) for name, decl in given.items()}

    def _derive_anew(self, sizes: tuple[int, ...]) -> Derived:
        named = dict(zip(self.sizes, sizes, strict=True))
        try:
            return self._largest if named == self._codes.largest else self._derived(named)
        except DesignError as error:
            notes = (*error.notes, (here(), "it is launched here"))
            raise SizeError(error.message, error.at, notes, error.hint) from None

    def _derived(self, sizes: Mapping[str, int]) -> Derived:
        code, predictable = self._codes.code(sizes)
        return Derived(code, predictable, IndexReader(self._lowered.design.graph.tensors, code.program))

    def sample_arguments(self, seed: int, given: Mapping[str, object]) -> dict[str, object]:
        """Seeded random inputs, wherever none is given. Indices are in range."""
        rng = np.random.default_rng(seed)
        samples: dict[str, object] = {}
        for name, tensor in self._inputs.items():
            if name in given:
                continue
            if name in self.index_limits:
                end = min(self.index_limits[name], limits_of(tensor.dtype)[1] + 1)
                samples[name] = rng.integers(end, size=tensor.shape).astype(tensor.dtype)
            else:
                samples[name] = random_tensor(rng, tensor.given_shape, tensor.dtype)
        return samples | dict(given)


def choose_entry(entries: Mapping[str, Entry], name: str | None) -> Entry:
    """A runtime sequence by name; without one, the only sequence or "main"."""
    default = next(iter(entries)) if len(entries) == 1 else "main"
    if (entry := entries.get(name or default)) is None:
        fault = f"no runtime sequence {name!r}" if name else "several runtime sequences"
        hint = f"choose from {listed(entries)} with program.sequence(name)"
        raise LaunchError(f"the design has {fault}", here(), hint=hint)
    return entry
