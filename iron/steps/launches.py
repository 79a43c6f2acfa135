"""The control program of one launch of a model: its steps' code, with their tensors' addresses, between the switches.

The command processor is idle while it waits for a step to end. So just before a step's last waits it writes whatever
the next one needs and the running one does not use: idle tiles, on-chip descriptors, and the first ones of the shims.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from iron.check.launch import LiveLaunch, shape_of
from iron.emit.control_code import ControlCode
from iron.formats import txn
from iron.ir import pattern
from iron.ir.composition import address_in
from iron.ir.control import ControlProgram, Patch
from iron.ir.diagnostics import Loc
from iron.ir.sequence import IndexElement
from iron.lowering.control.operations import address_patch
from iron.steps.parts import Part
from iron.steps.pipeline import BoundStep, LoweredModel, in_step
from iron.steps.rest import require_rest
from iron.steps.slots import Sum
from iron.steps.step_code import StepCode, step_code
from iron.steps.switching import Switch
from iron.steps.tours import SwitchPlan

_CACHED_CODES = 1024


class _Shape(NamedTuple):
    """All that the code of a step depends on, before its tensors have their places."""

    part: Part
    sequence: str
    sizes: tuple[tuple[str, int], ...]
    strided: tuple[tuple[int, pattern.Dims], ...]


class StepSpan(NamedTuple):
    """Where a step is in the control program of a launch, with the switch before it."""

    bound: BoundStep
    shape: Hashable
    """Equal for steps that move the same, wherever their tensors lie."""
    code: StepCode
    switch: Switch
    ahead: frozenset[int]
    """Those operations of its code that were moved into the step before."""
    start: int
    stop: int


class ModelCode(ControlCode):
    """Control code that knows its steps."""

    def __init__(self, lowered: LoweredModel, program: ControlProgram, spans: Sequence[StepSpan]) -> None:
        super().__init__(lowered.model.host.device, program)
        self.spans = spans


class LaunchWriter:
    """Makes the launches of one model. It keeps the code of steps, which launches with other sizes mostly share."""

    def __init__(self, lowered: LoweredModel) -> None:
        self._lowered = lowered
        self._live = lru_cache(_CACHED_CODES)(_checked)
        self._code = lru_cache(_CACHED_CODES)(self._new_code)

    def largest_sizes(self, sequence: str) -> dict[str, int]:
        """The model's parameters on which the control code of a sequence depends, at the most that suits its steps."""
        sizes: dict[str, int] = {}
        for bound in self._lowered.steps[sequence]:
            largest = bound.part.lowered.launches[bound.step.sequence].launch.shape.values
            for variable, decl in bound.sizes.items():
                if not isinstance(decl, int):
                    sizes[decl.name] = min(
                        largest[variable], sizes.get(decl.name, max(decl.bounds or [largest[variable]]))
                    )
        return sizes

    def code(self, sequence: str, sizes: Mapping[str, int], plan: SwitchPlan) -> ModelCode:
        """`sizes` has the value of each of those parameters."""
        steps, switches = self._lowered.steps[sequence], plan.before_steps
        shapes, codes = [_shape_of(bound, sizes) for bound in steps], []
        for number, (bound, shape) in enumerate(zip(steps, shapes, strict=True)):
            with in_step(bound.step):
                codes.append(self._code(shape, number % 2 == 1))
        out, spans, ahead = _Output(self._lowered), [], frozenset[int]()
        for number, (bound, code, switch) in enumerate(zip(steps, codes, switches, strict=True)):
            start, next_ahead = len(out.ops), frozenset[int]()
            out.add(switch.late if number else (*switch.early, *switch.late), f"switch to {bound.part.name!r}")
            out.add_step(bound, code, (op for op in range(code.tail) if op not in ahead))
            if number + 1 < len(steps):
                next_ahead = codes[number + 1].ahead_of(code.descriptors)
                out.add(switches[number + 1].early, f"prepare {steps[number + 1].part.name!r}")
                out.add_step(steps[number + 1], codes[number + 1], sorted(next_ahead))
            out.add_step(bound, code, range(code.tail, len(code.program.ops)))
            if number + 1 == len(steps):
                out.add(plan.at_end.late, "put the programs of the lightest sequence back")
            spans.append(StepSpan(bound, shapes[number], code, switch, ahead, start, len(out.ops)))
            ahead = next_ahead
        channels = tuple(channel for code in codes for channel in code.program.channels)
        program = ControlProgram(tuple(out.ops), out.comments, tuple(out.patches), channels, tuple(out.indices))
        return ModelCode(self._lowered, program, spans)

    def _new_code(self, shape: _Shape, from_top: bool) -> StepCode:
        live = self._live(shape.part, shape.sequence, shape.sizes)
        return step_code(shape.part.lowered, live, dict(shape.strided), from_top)


def _shape_of(bound: BoundStep, sizes: Mapping[str, int]) -> _Shape:
    step, moved = bound.step, bound.part.moved[bound.step.sequence]
    own = tuple((name, size if isinstance(size, int) else sizes[size.name]) for name, size in bound.sizes.items())
    strided = tuple(
        (tensor, step.views[tensor].dims) for tensor in sorted(moved) if not step.views[tensor].is_contiguous
    )
    return _Shape(bound.part, step.sequence, own, strided)


def _checked(part: Part, sequence: str, sizes: tuple[tuple[str, int], ...]) -> LiveLaunch:
    largest = part.lowered.launches[sequence]
    shape = shape_of(largest.launch.shape.sequence, dict(sizes))
    if shape.values == largest.launch.shape.values:
        return largest
    live = part.lowered.check(shape)
    require_rest(live, part.reporting)
    return live


class _Output:
    """A control program as it is put together."""

    def __init__(self, lowered: LoweredModel) -> None:
        self._arguments, self._first_index = lowered.host.design.graph.arguments, len(lowered.host.plan.slots)
        self.ops: list[txn.Op] = []
        self.comments: dict[int, str] = {}
        self.patches: list[Patch] = []
        self.indices: list[tuple[IndexElement, Loc | None]] = []
        self._index_slots: dict[IndexElement, int] = {}

    def add(self, ops: Sequence[txn.Op], comment: str) -> None:
        if ops:
            self.comments[len(self.ops)] = comment
        self.ops += ops

    def add_step(self, bound: BoundStep, code: StepCode, numbers: Iterable[int]) -> None:
        """Some operations of a step, with the model's tensors and slots in place of its own."""
        program = code.program
        for number in numbers:
            op, at, added, reach = program.ops[number], len(self.ops), 0, 0
            for _, slot, multiplier in code.patches.get(number, ()):
                word = bound.words[slot] if slot < len(bound.words) else self._index(bound, code, slot)
                added += word.const * multiplier
                reach += max(0, word.reach * multiplier)
                self.patches += [Patch(at, own, times * multiplier) for own, times in word.moves]
            if isinstance(op, txn.AddressPatch):
                tensor, offset = code.lowered.design.graph.arguments.tensor_at(op.argument, op.offset)
                home, start = bound.starts[tensor]
                offset += start.const + added
                op = address_patch(self._arguments, op.address, home, offset, reach + start.reach, bound.step.loc)
                self.patches += [Patch(at, own, times) for own, times in start.moves]
            elif isinstance(op, txn.Write) and added:
                op = replace(op, value=op.value + added)
            if number in program.comments:
                self.comments[at] = program.comments[number]
            self.ops.append(op)

    def _index(self, bound: BoundStep, code: StepCode, slot: int) -> Sum:
        """The slot of the model's input that stands for an element of one of the step's index tensors."""
        own, loc = code.program.indices[slot - len(bound.words)]
        view = bound.step.views[own.tensor]
        position = view.offset.const + address_in(own.position, view.dims)
        element = IndexElement(bound.starts[own.tensor][0], position, own.length)
        if element not in self._index_slots:
            self._index_slots[element] = self._first_index + len(self.indices)
            self.indices.append((element, loc))
        return Sum(0, ((self._index_slots[element], 1),), own.length - 1)
