"""The simulator as a back end that runs the image itself, every instruction of every core."""

from collections.abc import Mapping, Sequence
from functools import partial

from iron.codegen.cores import CompiledCore
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.runtime.simulation import Simulation
from iron.sim.own_images import OwnImageMachine


class ImageBackend(Simulation):
    """Loads the PDI that an NPU would be given. The `chosen` cores run their machine code; others run in NumPy."""

    def __init__(
        self, design: PhysicalDesign, cores: Mapping[str, CompiledCore], chosen: Sequence[CoreImage], seed: int | None
    ) -> None:
        # Cores take their first locks before the launch. Those that stop after it do not take them again.
        self._comes_to_rest = all(core.loops for core in design.cores.values())
        super().__init__(design, partial(OwnImageMachine, design, cores, chosen, seed), seed)
