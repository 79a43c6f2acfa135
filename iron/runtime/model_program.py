"""A compiled model: a program whose designs take the array in turn."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from iron.emit.control_code import ControlCode
from iron.emit.image import xclbin_of
from iron.formats import cdo, pdi, txn
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import DesignError
from iron.ir.kernel import externals
from iron.ir.model import Model, Step
from iron.lowering.pipeline import Options
from iron.runtime.backend import Backend
from iron.runtime.codes import Codes, Usage
from iron.runtime.program import Program
from iron.steps.launches import LaunchWriter, ModelCode
from iron.steps.pipeline import LoweredModel, lower_model
from iron.steps.tours import switches_without_image

if TYPE_CHECKING:
    from iron.report.launch_profile import Profile
    from iron.sim.timing import Costs


def compile_model(model: Model, options: Options) -> ModelProgram:
    """On a terminal, a bar shows the designs that have been compiled."""
    return ModelProgram(lower_model(model, options, _with_bar if sys.stderr.isatty() else iter))


def _with_bar(steps: Sequence[Step]) -> Iterable[Step]:
    from tqdm import tqdm

    return tqdm(steps, desc="compile", unit=" designs", delay=0.5, leave=False)


class ModelCodes:
    """The control code of one runtime sequence of a model."""

    def __init__(self, lowered: LoweredModel, writer: LaunchWriter, name: str) -> None:
        self._lowered, self._writer, self.name = lowered, writer, name
        self.largest: Mapping[str, int] = writer.largest_sizes(name)
        steps, requirements = lowered.steps[name], tuple(dict.fromkeys(lowered.model.sequences[name].requirements))
        sums = [word for bound in steps for word in (*bound.words, *(start for _, start in bound.starts.values()))]
        needed = {lowered.host.plan.slots[slot].parameter.name for each in sums for slot, _ in each.moves}
        needed |= self.largest.keys()
        formulas = [lowered.host.design.graph.parameters[each].formula or Affine() for each in needed]
        formulas += [number for each in requirements for number in (each.first, each.length)]
        needed |= {variable.removeprefix(PARAMETER) for formula in formulas for variable in formula.variables()}
        touched = {home for bound in steps for home, _ in bound.starts.values()}
        # Only a program that keeps state on the array asks what is drained, or is told of look-ups that it skips.
        self.usage = Usage(touched, touched, (), needed, requirements)

    def code(self, sizes: Mapping[str, int]) -> tuple[ControlCode, bool]:
        code = self._writer.code(self.name, sizes, self._lowered.switches[self.name])
        return code, all(None not in span.code.live.launch.counts.values() for span in code.spans)

    def profile(
        self, sizes: Mapping[str, int], code: ControlCode, values: Mapping[str, float], machine: str | Costs | None
    ) -> Profile:
        from iron.runtime.model_profiling import profile_model

        assert isinstance(code, ModelCode)
        return profile_model(self._lowered, self.name, code, values, machine)


class ModelProgram(Program):
    """Its `design` is what the host sees, and has nothing on the array. `model` has each design that takes a turn."""

    def __init__(self, model: LoweredModel) -> None:
        self.model, self._writer = model, LaunchWriter(model)
        super().__init__(model.host)

    def _codes(self, sequence: str) -> Codes:
        return ModelCodes(self.model, self._writer, sequence)

    def _has_cores(self) -> bool:
        return any(part.lowered.design.cores for part in self.model.setups)

    @cached_property
    def configuration(self) -> bytes:
        """The TXN stream that sets the array up once, with the programs that stay on the cores."""
        return txn.encode(self.design.graph.device, self.model.loading)

    @cached_property
    def configuration_cdo(self) -> bytes:
        """The same writes as a CDO."""
        return cdo.encode(self.model.loading)

    @cached_property
    def pdi(self) -> bytes:
        """The device image inside the xclbin, which is what the Linux driver takes."""
        return pdi.encode(self.configuration_cdo)

    @cached_property
    def xclbin(self) -> bytes:
        """The image that XRT loads. Its kernel takes the buffers of `arguments`."""
        return xclbin_of(self.design.graph.device, self.pdi)

    @cached_property
    def mlir(self) -> str:
        """For aiecc: an empty array, and runtime sequences that write all that they need to it."""
        from iron.emit.mlir import physical_mlir

        if self._polling_step:
            raise DesignError(
                f"the step that runs {self._polling_step.graph.name!r} ends by polling its cores, "
                "for which mlir-aie has no operation",
                self._polling_step.loc,
                hint="use program.xclbin, or have each core produce its last object after it has taken its last input",
            )
        switches = switches_without_image(self.model.tours)
        codes = {
            name: self._writer.code(name, entry.sizes_of(), switches[name]) for name, entry in self.sequences.items()
        }
        return physical_mlir(self.design, self._core_texts, {name: code.program for name, code in codes.items()})

    @cached_property
    def aiecc_inputs(self) -> dict[str, bytes]:
        """There are none if the model has no form in MLIR."""
        return {} if self._polling_step else super().aiecc_inputs

    @cached_property
    def _polling_step(self) -> Step | None:
        steps = (bound for sequence in self.model.steps.values() for bound in sequence)
        return next((bound.step for bound in steps if bound.part.is_polled), None)

    @cached_property
    def logical_mlir(self) -> str:
        """A model has no form at the `aie.objectfifo` level."""
        message = f"design {self.name!r} runs in steps, which aie.objectfifo cannot say"
        raise DesignError(message, self.design.graph.loc, hint="compile one of the designs that it calls by itself")

    @cached_property
    def report(self) -> str:
        """Each design and each step, what the switches write, and what could not be checked."""
        from iron.report.model_report import model_report

        return model_report(self.model, self._largest_codes, self.unchecked)

    @cached_property
    def unchecked(self) -> list[str]:
        """Whatever the compiler could not prove of any step."""
        from iron.emit.report import unchecked

        return list(dict.fromkeys(note for part in self.model.setups for note in unchecked(part.lowered)))

    def explain(self) -> str:
        """That of each distinct design."""
        return "\n".join(f"Design {part.name!r}\n{Program(part.lowered).explain()}" for part in self.model.setups)

    def _listing(self) -> str:
        from iron.emit.machine_code import listing

        return "".join(listing(part.lowered.design, part.lowered.cores) for part in self.model.setups)

    def _repr_html_(self) -> str:
        from iron.report.page import program_html

        return "".join(program_html(part.lowered.design) for part in self.model.setups)

    def _simulator(self, on_instructions: bool, seed: int | None) -> Backend:
        from iron.runtime.model_simulator import ModelSimulation
        from iron.sim.steps import ImageSteps, NumpySteps

        setups = list(self.model.setups.values())
        kernels = {core.kernel for setup in setups for core in setup.design.cores.values()}
        if on_instructions or any(not function.twin for kernel in kernels for function in externals(kernel)):
            return ModelSimulation(self.design, partial(ImageSteps, self.pdi, self.design, setups, seed), seed)
        return ModelSimulation(self.design, partial(NumpySteps, self.configuration, setups, seed), seed)
