"""What comes of compiling a design."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from iron.codegen.cores import Kernels
from iron.device.tiles import Coord
from iron.emit.configuration import configuration_ops
from iron.emit.control_code import ControlCode
from iron.formats import txn
from iron.ir.arguments import KernelArguments
from iron.ir.collector import collecting_rarely
from iron.ir.control import Flow
from iron.ir.diagnostics import LaunchError, here, listed
from iron.ir.kernel import externals
from iron.lowering.pipeline import Lowered
from iron.runtime.arguments import Outputs
from iron.runtime.backend import Backend
from iron.runtime.codes import Codes, DesignCodes
from iron.runtime.entry import Entry, choose_entry
from iron.runtime.hardware import HARDWARE_BACKENDS
from iron.runtime.session import Session, Timings

if TYPE_CHECKING:
    from iron.emit.core_texts import CoreTexts
    from iron.report.launch_profile import Profile
    from iron.sim.timing import Costs

BACKENDS = ("sim", "vliw", *HARDWARE_BACKENDS)


class Program:
    """A compiled design: its artefacts, and a way to launch it."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered, self.design = lowered, lowered.design
        self.name, self.device = self.design.graph.name, self.design.graph.device.name
        names = (sequence.name for sequence in self.design.graph.sequences)
        self.sequences: Mapping[str, Entry] = {name: Entry(lowered, self._codes(name), self._launch) for name in names}
        self._sessions: dict[str, Session] = {}
        self.without_hardware_loops: Callable[[], Program] | None = None
        """Compiles the design again, for an NPU whose hardware loops fail the self-test."""

    def _codes(self, sequence: str) -> Codes:
        return DesignCodes(self.lowered, self.lowered.launches[sequence])

    def __repr__(self) -> str:
        return f"<program {self.name!r} for {self.device}>"

    @property
    def flow(self) -> Flow:
        """How the program is to be loaded."""
        assert self.lowered.options.flow
        return self.lowered.options.flow

    @property
    def kernels(self) -> Kernels:
        """Whose machine code the image holds."""
        return self.lowered.options.kernels

    @property
    def arguments(self) -> KernelArguments:
        """Where each tensor lies in the kernel's buffers. `pack` and `views` convert, for `replay` or another host."""
        return self.design.graph.arguments

    def sequence(self, name: str | None = None) -> Entry:
        """A runtime sequence by name; without one, the only sequence or "main"."""
        return choose_entry(self.sequences, name)

    # Artefacts.

    @property
    def control_code(self) -> bytes:
        """The TXN stream that runs on every launch."""
        return self.sequence().control_code

    @property
    def control_codes(self) -> dict[str, bytes]:
        """That of each runtime sequence, by name."""
        return {name: entry.control_code for name, entry in self.sequences.items()}

    @property
    def _largest_codes(self) -> dict[str, ControlCode]:
        return {name: entry.code for name, entry in self.sequences.items()}

    @cached_property
    def configuration(self) -> bytes:
        """The TXN stream that sets the array up once. It holds no core programs."""
        return txn.encode(self.design.graph.device, configuration_ops(self.design))

    @cached_property
    def configuration_cdo(self) -> bytes:
        """The same writes as a CDO."""
        from iron.emit.image import image_cdo

        return image_cdo(self.design, {})

    @cached_property
    @collecting_rarely()
    def xclbin(self) -> bytes:
        """The image that XRT loads, with every core's program. Its kernel takes the buffers of `arguments`."""
        from iron.emit.image import image_xclbin

        if self.lowered.plan.scratchpad:
            hint = "leave flow= out, or use flow='xclbin'"
            raise LaunchError("the control code of the ELF flow does not run with an xclbin", here(), hint=hint)
        if self.kernels == "peano":
            from iron.toolchain.images import build_xclbin

            return build_xclbin(self.design, self.aiecc_inputs).read_bytes()
        return image_xclbin(self.design, self._core_programs)

    @cached_property
    def pdi(self) -> bytes:
        """The device image inside the xclbin, which is what the Linux driver takes."""
        from iron.emit.image import image_pdi

        if self.kernels == "peano":
            from iron.toolchain.images import build_pdi

            return build_pdi(self.design, self.aiecc_inputs).read_bytes()
        return image_pdi(self.design, self._core_programs)

    @cached_property
    def _core_programs(self) -> dict[Coord, bytes]:
        from iron.emit.machine_code import linked_programs

        return linked_programs(self.design, self.lowered.cores)

    @cached_property
    def mlir(self) -> str:
        """The design for aiecc, fully placed and routed."""
        from iron.emit.mlir import physical_mlir

        sequences = {name: entry.code.program for name, entry in self.sequences.items()}
        return physical_mlir(self.design, self._core_texts, sequences)

    @cached_property
    def aiecc_inputs(self) -> dict[str, bytes]:
        """The MLIR, and the LLVM IR that it links with, by file name."""
        return {"aie.mlir": self.mlir.encode()} | self._core_texts.kernel_files(self.design.graph.device.generation)

    @cached_property
    def _core_texts(self) -> CoreTexts:
        from iron.emit.core_texts import CoreTexts

        return CoreTexts(self.lowered.cores)

    @cached_property
    def logical_mlir(self) -> str:
        """The design for aiecc, placed, and at the `aie.objectfifo` level wherever that level can say it."""
        from iron.emit.logical import logical_mlir

        return logical_mlir(self.lowered)

    @cached_property
    def report(self) -> str:
        """What was placed where, what it uses, and what could not be checked."""
        from iron.emit.report import build_report

        return build_report(self.lowered, self._largest_codes)

    @cached_property
    def unchecked(self) -> list[str]:
        """Whatever the compiler could not prove, and has left to the simulator or to the user."""
        from iron.emit.report import unchecked

        return unchecked(self.lowered)

    def explain(self) -> str:
        """What was folded on each host channel, what stays scalar, and each core's size, stack and loops."""
        from iron.emit.machine_code import explain_cores, scalar_statements
        from iron.emit.report import explanation

        cores, codes = self.lowered.cores, self._largest_codes
        return explanation(codes, scalar_statements(cores)) + explain_cores(self.design, cores, self.kernels == "aie2")

    def files(self, parameters: Mapping[str, object] | None = None) -> dict[str, bytes]:
        """What `iron build` writes, by file name. Given parameters, the control code is that launch's."""
        from iron.emit.machine_code import LISTING_FILE
        from iron.emit.parameters import cpp_header, params_txt
        from iron.emit.text import Identifiers

        files, names = self.aiecc_inputs | {"config.bin": self.configuration}, Identifiers()
        if self.kernels == "aie2" and not self.lowered.plan.scratchpad:
            files["aie.xclbin"] = self.xclbin
        if self.kernels == "aie2" and (listing := self._listing()):
            files[LISTING_FILE] = listing.encode()
        codes, sizes = {}, {}
        for name, entry in self.sequences.items():
            sizes[name] = entry.sizes_of(parameters)
            codes[name] = entry.derive(tuple(sizes[name].values())).code
            only = len(self.sequences) == 1 or name == "main"
            file = "insts.bin" if only else f"insts_{names.new(name)}.bin"
            files[file] = entry.control_code if parameters is None else entry.job(parameters).patched_code()
        plan, graph = self.lowered.plan, self.design.graph
        if graph.given_parameters:
            files["params.txt"] = params_txt(plan).encode()
        if "params.txt" in files or any(code.program.indices for code in codes.values()):
            files["parameters.h"] = cpp_header(graph, plan, codes, sizes).encode()
        return files

    def _listing(self) -> str:
        from iron.emit.machine_code import listing

        return listing(self.design, self.lowered.cores) if self.design.cores else ""

    def profile(self, machine: str | Costs | None = None, /, **parameters: object) -> Profile:
        """An estimate of where the time of a launch goes. Parameters with bounds default to the upper one.

        `machine` names a measured computer, such as "ryzen-8700g", whose clock and bandwidth replace the defaults.
        """
        return self.sequence().profile(machine, **parameters)

    def measure(
        self,
        sequence: str | None = None,
        machine: str | Costs | None = None,
        /,
        *,
        backend: object = "npu",
        **arguments: object,
    ) -> Profile:
        """The profile of one launch on an NPU, with what its hardware trace measured beside each estimate.

        The program must be compiled with `trace=True`. It is loaded afresh, and inputs that are missing are random.
        """
        from iron.runtime.profiling import trace_plan, with_trace

        trace_plan(self.design)
        if backend not in HARDWARE_BACKENDS:
            hint = f"choose from {listed(HARDWARE_BACKENDS)}, or take the estimate of profile()"
            raise LaunchError(f"only an NPU can measure a launch, and back end {backend!r} is none", here(), hint=hint)
        program = self._runnable_on(backend)
        entry = program.sequence(sequence)
        parameters = {name: value for name, value in arguments.items() if name in self.design.graph.parameters}
        estimated = entry.profile(machine, **parameters)
        with program.load(str(backend)) as session:
            data = session.trace_of(entry.name, entry.sample_arguments(0, {**estimated.parameters, **arguments}))
        return with_trace(estimated, data, "the NPU's trace of a first launch")

    def decode_trace(self, data: bytes, machine: str | Costs | None = None, /, **parameters: object) -> Profile:
        """Like `measure`, given the trace buffer of a first launch that another host made with these parameters."""
        return self.sequence().decode_trace(data, machine, **parameters)

    def _repr_html_(self) -> str:
        from iron.report.page import program_html

        return program_html(self.design)

    # Launching.

    def load(self, backend: str = "sim", *, seed: int | None = None) -> Session:
        """Configure a fresh array. With a seed, the simulator runs its parts in a random order."""
        program = self._runnable_on(backend)
        start = time.perf_counter()
        loaded = program._backend(backend, seed)
        return Session(program.lowered, program.sequences, loaded, backend, time.perf_counter() - start)

    def _runnable_on(self, backend: object) -> Program:
        """This program, unless the self-test refuses our machine code on an NPU, or only its hardware loops."""
        if backend not in HARDWARE_BACKENDS or self.kernels == "peano" or not self._has_cores():
            return self
        from iron.runtime.hardware.self_test.guard import hardware_loop_faults

        faults = hardware_loop_faults(str(backend), self.design.graph.device.generation)
        if not (faults and self.without_hardware_loops):
            return self
        message = f"in this NPU's self-test, {faults}; so design {self.name!r} runs with hardware_loops=False"
        warnings.warn_explicit(message, RuntimeWarning, *self.design.graph.loc)
        return self.without_hardware_loops()

    def _has_cores(self) -> bool:
        return bool(self.design.cores)

    def _backend(self, name: str, seed: int | None) -> Backend:
        if name not in BACKENDS:
            raise LaunchError(f"there is no back end {name!r}", here(), hint=f"choose from {listed(BACKENDS)}")
        if name in HARDWARE_BACKENDS:
            from iron.runtime.hardware.backend import HardwareBackend

            return HardwareBackend(self, name)
        return self._simulator(name == "vliw", seed)

    def _simulator(self, on_instructions: bool, seed: int | None) -> Backend:
        cores = list(self.design.cores.values())
        if not on_instructions:
            cores = [core for core in cores if any(f.object_file and not f.twin for f in externals(core.kernel))]
        if on_instructions or cores:
            from iron.runtime.image_simulator import ImageBackend

            return ImageBackend(self.design, self.lowered.cores, cores, seed)
        from iron.runtime.simulator import SimulatorBackend

        return SimulatorBackend(self.design, self.configuration, seed)

    def session(self, backend: str = "sim") -> Session:
        """The array that `run` uses, loaded at its first use."""
        if backend not in self._sessions or self._sessions[backend].closed:
            self._sessions[backend] = self.load(backend)
        return self._sessions[backend]

    def run(self, /, *, backend: object = "sim", **arguments: object) -> Outputs:
        """One launch, with every input and parameter by name. Returns the outputs by name."""
        return self._launch(str(backend), None, arguments)

    def _launch(self, backend: str, sequence: str | None, arguments: Mapping[str, object]) -> Outputs:
        return self.session(backend).launch(sequence, arguments)

    def benchmark(self, /, runs: int = 10, *, backend: object = "sim", **arguments: object) -> Timings:
        """Time configuration, the first launch and later ones, on a fresh array. Missing inputs are random."""
        with self.load(str(backend)) as session:
            return session.benchmark(runs, None, self.sequence().sample_arguments(0, arguments))[0]

    def close(self) -> None:
        """Close the sessions that `run` opened. The next `run` starts on a fresh array."""
        for session in self._sessions.values():
            session.close()

    def __enter__(self) -> Program:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
