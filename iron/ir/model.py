"""A model: designs that take the array in turn, and hand tensors on through host memory."""

from collections.abc import Callable, Mapping
from math import prod

from msgspec import Struct
from msgspec.structs import replace

from iron.ir import pattern
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import Loc
from iron.ir.graph import Graph, ParameterDecl, TensorDecl
from iron.ir.kernel import Require

Value = Affine | float
"""What a step is given for a parameter: an expression in the model's parameters, or a number."""


class View(Struct, frozen=True):
    """The elements of a model's tensor that stand, in row-major order, for a tensor of a step."""

    tensor: str
    offset: Affine
    dims: pattern.Dims
    """Normalised."""

    @property
    def is_contiguous(self) -> bool:
        return not self.dims or (len(self.dims) == 1 and self.dims[0][1] == 1)


def whole_view(tensor: TensorDecl) -> View:
    """All of a tensor."""
    return View(tensor.name, Affine(), pattern.normalise([(prod(tensor.shape), 1)]))


class Step(Struct, frozen=True):
    """One launch of a design that has the array to itself."""

    graph: Graph
    sequence: str
    views: Mapping[int, View]
    """By the number of the graph's tensor, for those that the sequence takes or gives."""
    values: Mapping[str, Value]
    """By the name of the graph's parameter."""
    loc: Loc

    def value_of(self, parameter: ParameterDecl) -> Value:
        """Also for a parameter that the compiler has added to the graph."""
        if parameter.formula is None:
            return self.values[parameter.name]
        given = {PARAMETER + name: value for name, value in self.values.items() if isinstance(value, Affine)}
        return parameter.formula.substitute(given)


class Steps(Struct, frozen=True):
    """What one runtime sequence of a model does."""

    steps: tuple[Step, ...]
    requirements: tuple[Require, ...] = ()
    """Bounds of views that can only be checked once the parameters have values."""


class Model(Struct, frozen=True):
    """The steps of each runtime sequence."""

    host: Graph
    """The model's name, device, tensors and parameters. It has nothing on the array."""
    sequences: Mapping[str, Steps]

    def with_graphs(self, change: Callable[[Graph], Graph]) -> "Model":
        """Change each distinct graph of the steps once."""
        graphs = {id(step.graph): step.graph for each in self.sequences.values() for step in each.steps}
        changed = {number: change(graph) for number, graph in graphs.items()}
        sequences = {
            name: replace(each, steps=tuple(replace(step, graph=changed[id(step.graph)]) for step in each.steps))
            for name, each in self.sequences.items()
        }
        return Model(self.host, sequences)

    @property
    def takes_turns(self) -> bool:
        """Whether the array changes hands within some launch."""
        return any(len(sequence.steps) > 1 for sequence in self.sequences.values())
