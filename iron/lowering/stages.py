"""What each stage of the pipeline hands to the next. Each type stands for a guarantee that the one before lacks."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from iron.check.launch import Launch, LiveLaunch
from iron.codegen.cores import CompiledCore
from iron.ir.graph import Graph
from iron.ir.physical import PhysicalDesign


class Balanced(Struct, frozen=True):
    """A design whose kernels are sound, and whose FIFOs are given as many objects as are taken from them."""

    graph: Graph
    launches: tuple[Launch, ...]
    """For each runtime sequence, the launches at the bounds of its parameters, largest first."""


class Live(Struct, frozen=True):
    """A design whose launches all finish, with the depths that its graph now has."""

    graph: Graph
    launches: tuple[LiveLaunch, ...]

    @property
    def balanced(self) -> Balanced:
        return Balanced(self.graph, tuple(live.launch for live in self.launches))


class Prepared(Struct, frozen=True):
    """A design whose cores read their parameters, and whose links each ask no more than a memory tile can do."""

    design: Balanced
    proof: Live
    """The design before it was prepared. A form that has only gained room since needs no new proof."""


class Form(Struct, frozen=True):
    """One way to run a design. It cannot hang, and its kernels, layouts, depths and shared channels are final."""

    graph: Graph
    launches: tuple[LiveLaunch, ...]


CorePrograms = Mapping[str, CompiledCore]
"""By the name of the core."""


class Fitted(NamedTuple):
    """A form whose cores are compiled, and whose every buffer, lock, descriptor and wire has its place."""

    form: Form
    cores: CorePrograms
    design: PhysicalDesign
