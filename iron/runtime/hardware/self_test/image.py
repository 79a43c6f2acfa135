"""The self-test's image, and what the simulator makes of it."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from iron.codegen.machine.probes import suite
from iron.codegen.machine.probes.bench import INPUT, INPUT_BYTES, OUTPUT, OUTPUT_BYTES, ProbeRun
from iron.codegen.machine.probes.suite import CORES, RECEIVER, SENDER, PlacedProbe, Suite
from iron.design import Design
from iron.device.tiles import WORD, Generation, core_address, core_lock
from iron.dsl.cores import core
from iron.dsl.fifo import ObjectFifo
from iron.dsl.sequence import runtime_sequence
from iron.emit.image import image_pdi, xclbin_of
from iron.formats import image
from iron.ir.dtypes import Array
from iron.ir.physical import CoreImage
from iron.lowering.pipeline import Options, lower
from iron.runtime.backend import Job
from iron.runtime.codes import DesignCodes
from iron.sim.host_memory import HostMemory
from iron.sim.image_machine import ImageMachine

_INPUT_WORDS, _OUTPUT_WORDS = INPUT_BYTES // WORD, OUTPUT_BYTES // WORD


def _surroundings(generation: Generation) -> Design:
    """One column, whose cores all get the input. Only its FIFOs matter, since the probes replace the cores' code."""
    with Design("self_test", device=f"{generation.name}_1col") as design:
        inward = ObjectFifo(INPUT.name, (_INPUT_WORDS,), np.int32, depth=1)
        results = [ObjectFifo(f"result{number}", (_OUTPUT_WORDS,), np.int32, depth=1) for number in range(CORES)]
        cascade = ObjectFifo("cascade", (16,), np.int32, via="cascade")
        for number, result in enumerate(results):

            @core(name=f"core{number}")
            def _() -> None:
                with inward.consume() as x, result.produce() as y:
                    y[:] = x[:_OUTPUT_WORDS]
                    if number == SENDER:
                        with cascade.produce() as sent:
                            sent[:] = x[:16]
                    if number == RECEIVER:
                        with cascade.consume() as received:
                            y[:16] = received

        outward = ObjectFifo.join(results, name=OUTPUT.name)
        with runtime_sequence():
            inward.fill(design.input("data", (_INPUT_WORDS,), np.int32))
            outward.drain(design.output("results", (CORES * _OUTPUT_WORDS,), np.int32))
    return design


def _symbols(core: CoreImage) -> dict[str, int]:
    values = {}
    for port in core.ports:
        if port.fifo == "cascade":
            continue
        (slot,) = port.slots
        names = (INPUT, suite.TAKE_INPUT, suite.GIVE_INPUT)
        buffer, take, give = names if port.fifo == INPUT.name else (OUTPUT, suite.TAKE_OUTPUT, suite.GIVE_OUTPUT)
        values[buffer.name] = core_address(core.tile, slot.tile, slot.address)
        for symbol, lock in ((take, port.acquire), (give, port.release)):
            assert lock
            values[symbol.name] = core_lock(core.tile, lock.tile, lock.number)
    return values


class SelfTestImage:
    """A program whose cores run the probes, as far as an NPU needs one."""

    def __init__(self, generation: Generation) -> None:
        self.lowered = lower(_surroundings(generation).graph(), Options())
        self.design, self.name = self.lowered.design, self.lowered.design.graph.name
        cores = [self.design.cores[f"core{number}"] for number in range(CORES)]
        self.suite = Suite(generation, [_symbols(core) for core in cores])
        programs = {core.tile: program for core, program in zip(cores, self.suite.programs, strict=True)}
        self.pdi = image_pdi(self.design, programs)
        self.xclbin = xclbin_of(self.design.graph.device, self.pdi)
        ((sequence, launch),) = self.lowered.launches.items()
        code, predictable = DesignCodes(self.lowered, launch).code({})
        self.control_codes = {sequence: code.data}
        self.job = Job(code, (), (), predictable, uploads=[0], downloads=[1])

    def new_tensors(self) -> list[Array]:
        """The input and the output, each of which is one of the kernel's arguments."""
        return [np.zeros(tensor.shape, tensor.dtype) for tensor in self.design.graph.tensors]

    def give(self, trial: ProbeRun, tensors: Sequence[Array]) -> None:
        """Put a trial's input in the first of the design's two tensors."""
        tensors[0][:] = np.frombuffer(trial.data, np.int32)

    def results(self, probe: PlacedProbe, trial: ProbeRun, tensors: Sequence[Array]) -> bytes:
        """What a trial has defined, once it has run."""
        output = tensors[1].reshape(CORES, -1)[probe.core].tobytes()
        return b"".join(output[place.start : place.stop] for place in trial.results)

    @cached_property
    def expected(self) -> Mapping[bytes, bytes]:
        """The results of these very bytes on the simulator, by each trial's input."""
        machine = ImageMachine(image.read(self.pdi), self.design.graph.device.generation, strict=True)
        tensors, expected = self.new_tensors(), {}
        for probe in self.suite.probes:
            for trial in probe.trials:
                self.give(trial, tensors)
                machine.launch(self.job.code.data, HostMemory(tensors))
                expected[trial.data] = self.results(probe, trial, tensors)
        return expected


@cache
def self_test_image(generation: Generation) -> SelfTestImage:
    """The image that holds every probe for one generation."""
    return SelfTestImage(generation)
