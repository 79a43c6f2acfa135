"""What a design has declared so far. The parts of the language add to it, and `graph()` freezes it for the compiler."""

from __future__ import annotations

from itertools import count

from msgspec.structs import replace

from iron.device.tiles import CORE, DEVICES, SHIM
from iron.dsl.arguments import as_name, refuse
from iron.dsl.step_boundaries import StepBoundary, single_steps, split_into_steps, too_many_cores
from iron.ir import limits
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import DesignError, Loc, here
from iron.ir.dtypes import DType, limits_of
from iron.ir.graph import HOST, CoreNode, Depth, End, Fifo, Graph, Link, ParameterDecl, RingId, TensorDecl, unique
from iron.ir.kernel import Kernel
from iron.ir.model import Model
from iron.ir.sequence import RuntimeSequence

_RESERVED = ("backend",)


class Declarations:
    """The tensors, parameters, FIFOs, cores, links and runtime sequences of a design, each by its name."""

    def __init__(self, name: str, device: str) -> None:
        if device not in DEVICES:
            raise refuse(f"there is no device {device!r}", f"choose from {', '.join(DEVICES)}")
        self.name, self.device, self._loc = as_name(name, "a Design"), device, here()
        self.target = DEVICES[device]
        self.tensors: dict[str, TensorDecl] = {}
        self.parameters: dict[str, ParameterDecl] = {}
        self.fifos: dict[str, Fifo] = {}
        self.cores: dict[str, CoreNode] = {}
        self.links: dict[str, Link] = {}
        self.ends: dict[tuple[str, bool, str], End] = {}
        """By FIFO, whether it produces, and owner."""
        self.depths: dict[RingId, Depth] = {}
        self.fifo_depths: dict[str, int | None] = {}
        self.sequences: dict[str, RuntimeSequence] = {}
        self.launched: dict[str, tuple[int, Loc]] = {}
        """The number of each sequence that a core asks about."""
        self.transfer_numbers = count()
        self.boundaries: dict[str, list[StepBoundary]] = {}
        """Where the array changes hands, in each runtime sequence."""
        self.adopted: dict[object, TensorDecl] = {}
        """The tensors that stand for the constants and scratch tensors of called designs, and for copies of views."""
        self.is_open = False
        self._model: Model | None = None
        self._cores_in_step = self._called_steps = 0
        self._placeholders = count()
        self._producers: dict[str, End] = {}
        self._kernels: dict[object, Kernel] = {}

    def declare(self, decl: TensorDecl | ParameterDecl) -> None:
        """Add an argument of a launch."""
        if earlier := self.tensors.get(decl.name) or self.parameters.get(decl.name):
            notes = [(earlier.loc, "it is first declared here")]
            raise DesignError(f"two arguments of a launch are named {decl.name!r}", decl.loc, notes)
        if decl.name in _RESERVED:
            raise refuse(f"{decl.name!r} is an option of run(), so it cannot name a tensor or parameter")
        if isinstance(decl, TensorDecl):
            self.tensors[decl.name] = decl
        elif len(self.parameters) == limits.DECLARATIONS:
            raise refuse(f"a design may have at most {limits.DECLARATIONS} parameters")
        else:
            self.parameters[decl.name] = decl

    def parameter(self, variable: str) -> ParameterDecl:
        """The parameter that a variable of an `Affine` stands for."""
        return self.parameters[variable.removeprefix(PARAMETER)]

    def range_of(self, variable: str) -> tuple[Affine, Affine]:
        """The least and the greatest value of a parameter's variable."""
        decl = self.parameter(variable)
        return (Affine(decl.bounds[0]), Affine(decl.bounds[1])) if decl.bounds else range_of_type(decl.dtype)

    def require_bounds(self, index: Affine, use: str, loc: Loc) -> None:
        """Refuse an index that holds a parameter without bounds. `use` says what the index is for."""
        for decl in (self.parameter(name) for name in sorted(index.variables()) if name.startswith(PARAMETER)):
            if decl.bounds is None:
                raise DesignError(
                    f"parameter {decl.name!r} is used as {use}, so it needs bounds",
                    loc,
                    [(decl.loc, "it is declared here")],
                    f"declare it as Parameter({decl.name!r}, np.{decl.dtype}, bounds=(low, high))",
                )

    def add_fifo(self, fifo: Fifo) -> Fifo:
        """Add a FIFO, and return it under a name that no other has."""
        if len(self.fifos) == limits.DECLARATIONS:
            raise refuse(f"a design may have at most {limits.DECLARATIONS} FIFOs")
        fifo = replace(fifo, name=unique(fifo.name, self.fifos))
        self.fifos[fifo.name] = fifo
        return fifo

    def add_end(self, end: End) -> End:
        """Record that a core, a link or the host uses a FIFO. An end that is known already is kept."""
        key = end.fifo, end.produces, end.owner
        if end.produces and (other := self._producers.setdefault(end.fifo, end)).owner != end.owner:
            raise DesignError(
                f"FIFO {end.fifo!r} has two producers: {other.describe()} and {end.describe()}",
                end.loc,
                [(other.loc, "the first produces it here")],
                "give each its own FIFO, and merge them with ObjectFifo.join()",
            )
        return self.ends.setdefault(key, end)

    def placeholder(self, fifo: str, fills: bool) -> int:
        """The number by which transfers name the host's end of a FIFO, until it has a shim and a channel."""
        known = self.ends.get((fifo, fills, HOST))
        return (known or self.add_end(End(fifo, fills, SHIM, HOST, next(self._placeholders), here()))).port

    def add_core(self, node: CoreNode) -> CoreNode:
        """Add a core, and return it under a name that no other has. Equal programs become one `Kernel`."""
        if self._cores_in_step == len(self.target.tiles(CORE)):
            raise too_many_cores(node, self.target)
        self._cores_in_step += 1
        kernel = node.kernel
        shared = self._kernels.setdefault((kernel.buffers, kernel.body, kernel.produces), kernel)
        node = replace(node, name=unique(node.name, self.cores.keys() | self.links.keys() | {HOST}), kernel=shared)
        self.cores[node.name] = node
        return node

    def add_sequence(self, sequence: RuntimeSequence) -> None:
        """Blocks with one name run one after another, so a library function can bring its own."""
        if earlier := self.sequences.get(sequence.name):
            sequence = replace(earlier, body=earlier.body + sequence.body)
        self.sequences[sequence.name] = sequence

    def add_boundary(self, sequence: str, boundary: StepBoundary) -> None:
        """The cores that are declared from here on may use tiles that earlier ones have used."""
        self._called_steps += len(boundary.called.steps)
        if self._called_steps > limits.CALLS:
            raise refuse(f"a design may have at most {limits.CALLS} steps", "launch a shorter one several times")
        self.boundaries.setdefault(sequence, []).append(boundary)
        self._cores_in_step = 0

    @property
    def needs_steps(self) -> bool:
        """Whether it calls other designs, or has more cores than the array holds at once."""
        calls = any(boundary.called.steps for boundaries in self.boundaries.values() for boundary in boundaries)
        return calls or len(self.cores) > len(self.target.tiles(CORE))

    def model(self) -> Model:
        """The design as steps. It is made once, so that all calls of a design are seen to run the same."""
        if self._model is None or self.is_open:
            graph = self.graph()
            self._model = split_into_steps(graph, self.boundaries) if self.boundaries else single_steps(graph)
        return self._model

    def set_open(self, is_open: bool) -> None:
        """Note that its `with` begins or ends."""
        self.is_open, self._model = is_open, None

    def graph(self) -> Graph:
        """What has been declared so far, frozen for the compiler."""
        for name, (_, loc) in self.launched.items():
            if name not in self.sequences:
                raise DesignError(f"the design has no runtime sequence {name!r}", loc)
        numbers = {name: number for name, (number, _) in self.launched.items()}
        sequences = [replace(sequence, number=numbers.get(name, 0)) for name, sequence in self.sequences.items()]
        return Graph(
            self.name,
            self.target,
            self._loc,
            tuple(self.tensors.values()),
            dict(self.parameters),
            dict(self.fifos),
            dict(self.cores),
            dict(self.links),
            tuple(self.ends.values()),
            dict(self.depths),
            tuple(sequences),
        )


def range_of_type(dtype: DType) -> tuple[Affine, Affine]:
    """The least and the greatest value of an integer type."""
    low, high = limits_of(dtype)
    return Affine(low), Affine(high)
