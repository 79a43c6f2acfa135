"""`design.call`: binding another design's tensors and parameters, and adding its steps to this design's."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from msgspec.structs import replace

from iron.device.tiles import WORD
from iron.dsl import copies, repacking
from iron.dsl.arguments import refuse
from iron.dsl.declarations import Declarations
from iron.dsl.parameter import Parameter
from iron.dsl.sequence import DEFAULT_SEQUENCE, SequenceTracer
from iron.dsl.step_boundaries import StepBoundary
from iron.dsl.tensor import Tensor, not_writable
from iron.dsl.traced import Traced, as_integer
from iron.dsl.tracer import Tracer, active, require_open
from iron.ir import pattern
from iron.ir.affine import PARAMETER, Affine
from iron.ir.composition import moving_through
from iron.ir.diagnostics import DesignError, here, listed, most_alike
from iron.ir.dtypes import is_float, limits_of
from iron.ir.graph import ParameterDecl, TensorDecl
from iron.ir.model import Model, Step, Steps, Value, View, whole_view
from iron.ir.sequence import RuntimeSequence, transfers_in


def call(design: Declarations, other: Declarations, arguments: Mapping[str, object]) -> dict[str, Tensor[Any, Any]]:
    """Add the steps of `other` where the open runtime sequence stands, and return its results by name."""
    tracer = _require_top_level(design, "design.call()")
    if other.is_open:
        raise refuse(f"design {other.name!r} cannot be called before its `with` has ended")
    if other.target.generation != design.target.generation or other.target.columns > design.target.columns:
        message = f"design {other.name!r} is for {other.device}, but {design.name!r} is for {design.device}"
        raise refuse(message, "build it with device=design.device, or for fewer columns of the same")
    model = other.model()
    called = _only_sequence(model)
    binder = _Binder(design, other, model, called)
    tensors = binder.tensors(arguments)
    views = {name: _view_of(tensor) for name, tensor in tensors.items()}
    binder.check_overlaps(views)
    values = {decl.name: binder.value(decl, arguments) for decl in model.host.parameters.values()}
    variables = {PARAMETER + name: value for name, value in values.items() if isinstance(value, Affine)}
    steps = tuple(binder.rebound(step, views, values) for step in called.steps)
    requirements = tuple(
        replace(each, first=each.first.substitute(variables), length=each.length.substitute(variables))
        for each in called.requirements
    )
    _add_boundary(design, tracer, Steps(steps, requirements))
    results = (decl for decl in model.host.tensors if decl.role in ("output", "inout") and not decl.is_added)
    return {decl.name: binder.result(decl, tensors[decl.name]) for decl in results if decl.name in tensors}


def add_edge(design: Declarations) -> None:
    """Let the array change hands here."""
    _add_boundary(design, _require_top_level(design, "design.step()"), Steps(()))


def _add_boundary(design: Declarations, tracer: Tracer, called: Steps) -> None:
    """In the open runtime sequence, or else at the end of the default one."""
    name, pending = DEFAULT_SEQUENCE, 0
    if isinstance(tracer, SequenceTracer):
        name, pending = tracer.name, len(tracer.block.stmts)
    elif called.steps:
        design.add_sequence(RuntimeSequence(name, (), here()))
    before = len(design.sequences[name].body) if name in design.sequences else 0
    design.add_boundary(name, StepBoundary(before + pending, called, here()))


def _require_top_level(design: Declarations, what: str) -> Tracer:
    require_open(design, f"this {what}")
    tracer = active(what)
    if type(tracer) not in (Tracer, SequenceTracer):
        raise refuse(f"{what} cannot be inside a {tracer.blocks[0].what}")
    if len(tracer.blocks) > 1:
        raise refuse(f"{what} cannot be inside iron.range", "use Python's range(); a design is compiled only once")
    return tracer


def _only_sequence(model: Model) -> Steps:
    names = list(model.sequences)
    if len(names) != 1 and DEFAULT_SEQUENCE not in names:
        has = f"runtime sequences {listed(names)}" if names else "no runtime sequence"
        raise refuse(f"design {model.host.name!r} has {has}", f"a call runs the only one, or {DEFAULT_SEQUENCE!r}")
    return model.sequences[names[0] if len(names) == 1 else DEFAULT_SEQUENCE]


def _index_tensors(step: Step) -> set[int]:
    (sequence,) = (each for each in step.graph.sequences if each.name == step.sequence)
    transfers = transfers_in(sequence.body)
    return {lookup.tensor for transfer in transfers for lookup in transfer.lookups}


def _view_of(tensor: Tensor[Any, Any]) -> View:
    window = tensor._window
    return View(tensor.name, window.offset, pattern.normalise(zip(window.shape, window.strides, strict=True)))


def _is_fixed_constant(view: Tensor[Any, Any]) -> bool:
    return view._decl.role == "constant" and not view._terms and not view._window.offset.terms


def _copy(design: Declarations, source: Tensor[Any, Any], target: Tensor[Any, Any]) -> None:
    """As a step of its own."""
    add_edge(design)
    if copies.is_whole_words(source) and copies.is_whole_words(target):
        copies.copy(source, target)
    else:
        repacking.repack(source, target)


def _gathered(design: Declarations, view: Tensor[Any, Any]) -> Tensor[Any, Any]:
    """A temporary with the elements of a view that the launch decides."""
    tracer = active("design.call()")
    key = view, tracer.name if isinstance(tracer, SequenceTracer) else DEFAULT_SEQUENCE
    if key not in design.adopted or not view._decl.is_read_only:
        gathered = copies.temporary(design, f"{view.name}.gathered", view.shape, view._decl.dtype)
        design.adopted[key] = gathered._decl
        _copy(design, view, gathered)
    return Tensor(design, design.adopted[key])


class _Binder:
    """Checks one call, in the names of both designs."""

    def __init__(self, design: Declarations, other: Declarations, model: Model, called: Steps) -> None:
        self._design, self._other = design, other
        used = {view.tensor for step in called.steps for view in step.views.values()}
        self._decls = {decl.name: decl for decl in model.host.tensors}
        self._needed = [decl for decl in model.host.tensors if decl.name in used or len(model.sequences) == 1]
        self._parameters = model.host.parameters
        self._padded_outputs: dict[str, Tensor[Any, Any]] = {}
        self._has_steps = len(called.steps) > 1
        self._indices = {step.views[number].tensor for step in called.steps for number in _index_tensors(step)}

    def _refuse(self, decl: TensorDecl | ParameterDecl, fault: str, hint: str | None = None) -> DesignError:
        kind = decl.role if isinstance(decl, TensorDecl) else "parameter"
        message = f"{kind} {decl.name!r} of design {self._other.name!r} {fault}"
        return DesignError(message, here(), [(decl.loc, "it is declared here")], hint)

    # Tensors.

    def tensors(self, arguments: Mapping[str, object]) -> dict[str, Tensor[Any, Any]]:
        """The view that stands for each tensor of the other design."""
        known = [*(name for name, decl in self._decls.items() if not decl.is_added), *self._parameters]
        for name in arguments:
            if name not in known:
                close = most_alike(name, known)
                hint = f"did you mean {close!r}?" if close else f"it has {listed(known)}"
                raise refuse(f"design {self._other.name!r} has no tensor or parameter {name!r}", hint)
        given = {name: self._checked(decl, arguments[name]) for name, decl in self._decls.items() if name in arguments}
        for decl in self._needed:
            if decl.role in ("input", "inout") and decl.name not in given:
                raise self._refuse(decl, "is not bound", f"pass {decl.name}= a view of a tensor of this design")
        return given | {decl.name: self._unbound(decl) for decl in self._needed if decl.name not in given}

    def _checked(self, decl: TensorDecl, tensor: object) -> Tensor[Any, Any]:
        if not isinstance(tensor, Tensor):
            hint = "an array becomes a tensor with design.constant(); the results of a call are taken by name"
            raise self._refuse(decl, f"takes a view of a host tensor, not {type(tensor).__name__}", hint)
        require_open(tensor._design, f"tensor {tensor.name!r}")
        if tensor._decl.dtype != decl.dtype or tensor.shape not in (decl.shape, decl.given_shape):
            given = f"this view of {tensor.name!r} is {tensor._decl.dtype} of shape {tensor.shape}"
            hint = "reshape or slice the view" if tensor._decl.dtype == decl.dtype else "a DMA does not convert"
            raise self._refuse(decl, f"is {decl.dtype} of shape {decl.given_shape}, but {given}", hint)
        if not decl.is_read_only and tensor._decl.is_read_only:
            raise not_writable(tensor._decl)
        if tensor._terms and (not decl.is_read_only or decl.name in self._indices):
            fault = f"is not only read, but this view of {tensor.name!r} is gathered or has a run-time stride"
            raise self._refuse(decl, fault, "pass the whole tensor, and index it in the design that is called")
        if tensor.shape != decl.shape:
            return self._padded(decl, tensor)
        if tensor._terms:
            return _gathered(self._design, tensor)
        view, per_word = _view_of(tensor), WORD // decl.dtype.itemsize
        active("a view").require_in_scope(tensor._window.block)
        self._design.require_bounds(view.offset, "an offset", here())
        is_whole = view.offset.const % per_word == 0 and (view.is_contiguous or pattern.in_words(view.dims, per_word))
        if decl.name not in self._indices and not is_whole:
            if decl.is_read_only and (_is_fixed_constant(tensor) or repacking.can_read(tensor)):
                return self._padded(decl, tensor)
            hint = f"start at a multiple of {per_word} elements, and keep so many adjacent ones together"
            raise self._refuse(decl, f"is bound to a view that splits the {WORD}-byte words that a DMA moves", hint)
        if decl.name in self._indices and (tensor._decl.role != "input" or view.offset.terms):
            fault = "indexes a tensor, so the host must know its elements before the launch"
            raise self._refuse(decl, fault, "bind it to a fixed part of a design.input()")
        if not decl.is_read_only and not pattern.is_injective(view.dims):
            raise self._refuse(decl, f"is written, but this view of {tensor.name!r} overlaps itself")
        return tensor

    def _padded(self, decl: TensorDecl, view: Tensor[Any, Any]) -> Tensor[Any, Any]:
        """A tensor that lies as the other design stores it. The view is copied to it, or from it."""
        if _is_fixed_constant(view):
            key = _view_of(view), decl.shape, decl.unpadded
            if key not in self._design.adopted:
                self._design.adopted[key] = copies.padded_constant(self._design, view, decl)
            return Tensor(self._design, self._design.adopted[key])
        stored = copies.temporary(self._design, f"{view.name}.padded", decl.shape, decl.dtype)
        inside = copies.without_padding(stored, decl)
        can_repack = repacking.can_read(view) if decl.is_read_only else repacking.can_write(view)
        can_copy = copies.is_whole_words(view) and copies.is_whole_words(inside)
        if not can_copy and not (can_repack and repacking.can_read(inside)):
            fault = (
                f"is stored with padding, and this view of {view.name!r} splits the {WORD}-byte words that a DMA moves"
            )
            raise self._refuse(decl, fault, f"bind a whole tensor, or a view of shape {decl.shape} with zeros to spare")
        if decl.is_read_only:
            _copy(self._design, view, inside)
        else:
            self._padded_outputs[decl.name] = view
        return stored

    def result(self, decl: TensorDecl, stored: Tensor[Any, Any]) -> Tensor[Any, Any]:
        """What the call returns for an output, once its steps have been added."""
        if decl.unpadded is None:
            return stored
        inside = copies.without_padding(stored, decl)
        if decl.name in self._padded_outputs:
            _copy(self._design, inside, self._padded_outputs[decl.name])
            add_edge(self._design)
        return self._padded_outputs.get(decl.name, inside)

    def _unbound(self, decl: TensorDecl) -> Tensor[Any, Any]:
        """An output is new in each call. All calls of a design share its constants and its scratch tensors."""
        design, key = self._design, (self._other, decl.name)
        if key in design.adopted:
            return Tensor(design, design.adopted[key])
        is_kept = decl.role in ("constant", "scratch")
        name = copies.free_name(design, f"{self._other.name}.{decl.name}")
        added = replace(decl, name=name, role=decl.role if is_kept else "temporary", loc=here())
        added = replace(added, is_added=True, unpadded=None)
        design.declare(added)
        if is_kept:
            design.adopted[key] = added
        return Tensor(design, added)

    def check_overlaps(self, views: Mapping[str, View]) -> None:
        """The other design was checked on the premise that its tensors are apart."""
        for (first, a), (second, b) in combinations(views.items(), 2):
            written = [name for name in (second, first) if not self._decls[name].is_read_only]
            if a.tensor == b.tensor and written and self._may_overlap(a, b):
                name = first if written[0] == second else second
                fault = f"is written, and its view of {a.tensor!r} overlaps that of {name!r}"
                hint = "leave the output unbound, and use the temporary that the call returns"
                raise self._refuse(self._decls[written[0]], fault, hint)

    def _may_overlap(self, a: View, b: View) -> bool:
        apart, moves = b.offset - a.offset, []
        distance = apart.const
        for term, step in apart.terms:
            low, high = active("a view").bounds(Affine.of(term))
            distance += low * step
            moves.append((high - low + 1, step))
        return pattern.overlaps(a.dims, (*moves, *b.dims), distance)

    # Parameters.

    def value(self, decl: ParameterDecl, arguments: Mapping[str, object]) -> Value:
        """An unbound parameter is this design's of the same name, which is declared if there is none."""
        given = arguments.get(decl.name)
        if decl.name not in arguments:
            if decl.name not in self._design.parameters:
                self._design.declare(replace(decl, loc=here()))
            return self._parameter(decl, self._design.parameters[decl.name])
        if isinstance(given, Parameter):
            require_open(given._design, f"parameter {given.name!r}")
            return self._parameter(decl, given._decl)
        if is_float(decl.dtype):
            return self._number(decl, given)
        if isinstance(given, bool) or not isinstance(given, int | np.integer | Traced):
            raise self._refuse(decl, f"is {decl.dtype}, so it takes an integer or a Parameter, not {given!r}")
        integer = as_integer(given, f"parameter {decl.name!r}")
        active("a parameter").require_in_scope(integer.block)
        return self._within_bounds(decl, integer.affine)

    def _number(self, decl: ParameterDecl, given: Any) -> float:
        if isinstance(given, bool) or not isinstance(given, int | float | np.integer | np.floating | decl.dtype.type):
            raise self._refuse(decl, f"is {decl.dtype}, so it takes a number or a Parameter, not {given!r}")
        with np.errstate(over="ignore"):
            if np.isfinite(float(given)) and not np.isfinite(decl.dtype.type(float(given))):
                raise self._refuse(decl, f"is {decl.dtype}, which cannot hold {given}")
        return float(given)

    def _parameter(self, decl: ParameterDecl, own: ParameterDecl) -> Affine:
        value = Affine.of(PARAMETER + own.name)
        if not is_float(decl.dtype) and not is_float(own.dtype):
            return self._within_bounds(decl, value)
        if own.dtype != decl.dtype:
            raise self._refuse(decl, f"is {decl.dtype}, but parameter {own.name!r} of this design is {own.dtype}")
        return value

    def _within_bounds(self, decl: ParameterDecl, value: Affine) -> Affine:
        (low, high), (least, greatest) = decl.bounds or limits_of(decl.dtype), active("a call").bounds(value)
        if least < low or greatest > high:
            given = f"values from {least} to {greatest}" if least < greatest else str(least)
            raise self._refuse(decl, f"must lie from {low} to {high}, but is given {given}", "narrow the bounds")
        return value

    # Steps.

    def rebound(self, step: Step, views: Mapping[str, View], values: Mapping[str, Value]) -> Step:
        """A step of the other design, on this design's tensors and parameters."""
        variables = {PARAMETER + name: value for name, value in values.items() if isinstance(value, Affine)}
        own_views = {
            number: self._composed(replace(view, offset=view.offset.substitute(variables)), views[view.tensor])
            for number, view in step.views.items()
        }
        own_values: dict[str, Value] = {}
        for name, value in step.values.items():
            if isinstance(value, Affine) and is_float(step.graph.parameters[name].dtype):
                (variable,) = value.variables()
                own_values[name] = values[variable.removeprefix(PARAMETER)]
            else:
                own_values[name] = value.substitute(variables) if isinstance(value, Affine) else value
        return Step(step.graph, step.sequence, own_views, own_values, step.loc if self._has_steps else here())

    def _composed(self, inner: View, outer: View) -> View:
        decl = self._decls[inner.tensor]
        if inner == whole_view(decl):
            return outer
        if outer.is_contiguous:
            return View(outer.tensor, outer.offset + inner.offset, inner.dims)
        ranges = {name: self._design.range_of(name) for name in inner.offset.variables()}
        piece = moving_through(inner.offset, inner.dims, outer.dims, ranges)
        if piece is None:
            fault = f"is cut up across the rows of this view of {outer.tensor!r}"
            raise self._refuse(decl, fault, "bind it to a contiguous view")
        return View(outer.tensor, outer.offset + piece[0], piece[1])
