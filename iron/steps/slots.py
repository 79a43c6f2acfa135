"""The words that a launch of a model patches in: its steps' parameters, and the offsets of views, in its own terms.

An expression that a step is given, such as `position + 1`, becomes a parameter of the model with that formula.
"""

from math import gcd, lcm
from typing import NamedTuple

from msgspec.structs import replace

from iron.device.tiles import WORD
from iron.ir.affine import PARAMETER, Affine
from iron.ir.control import ParameterPlan, ParameterSlot
from iron.ir.diagnostics import DesignError, Loc
from iron.ir.dtypes import INT64, limits_of
from iron.ir.graph import Graph, ParameterDecl, unique
from iron.ir.model import Step
from iron.lowering.graph.formulas import formula_text


class Sum(NamedTuple):
    """A constant, plus slots of the model times multipliers."""

    const: int
    moves: tuple[tuple[int, int], ...] = ()
    reach: int = 0
    """The most that the slots add to an offset."""


class SlotTable:
    """Collects the slots of a model, and the formulas that they are made from."""

    def __init__(self, host: Graph) -> None:
        self.parameters = dict(host.parameters)
        self._ranges = {
            PARAMETER + name: (Affine(low), Affine(high))
            for name, decl in host.parameters.items()
            if decl.dtype.kind in "iu"
            for low, high in [decl.bounds or limits_of(decl.dtype)]
        }
        self._by_value = {Affine.of(PARAMETER + name): decl for name, decl in host.parameters.items()}
        self._slots: dict[ParameterSlot, int] = {}
        self._granules: dict[str, int] = {}

    @property
    def plan(self) -> ParameterPlan:
        return ParameterPlan(tuple(self._slots), False, self._granules)

    def of_step(self, step: Step, plan: ParameterPlan) -> tuple[Sum, ...]:
        """The word of each slot of a step's own plan."""
        words = []
        for slot in plan.slots:
            name = slot.parameter.name
            value, granule = step.value_of(slot.parameter), plan.granules.get(name, 1)
            if isinstance(value, Affine) and value.terms:
                decl = replace(self.parameter_for(value, step.loc, granule), dtype=slot.parameter.dtype)
                own = replace(slot, name=decl.name + slot.name.removeprefix(name), parameter=decl)
                reach = max(map(slot.word, slot.parameter.bounds or ())) if slot.use == "addr" else 0
                words.append(Sum(0, ((self._number(own), 1),), reach))
                continue
            number = value.const if isinstance(value, Affine) else value
            if granule > 1 and number % granule:
                message = f"parameter {name!r} is {number}, but must be a multiple of {granule}"
                raise DesignError(f"{message} to keep a transfer at {WORD}-byte alignment", step.loc)
            words.append(Sum(slot.word(number)))
        return tuple(words)

    def of_offset(self, offset: Affine, nbytes: int, loc: Loc) -> Sum:
        """An offset into a tensor of that size, in bytes. As in any design, its slot counts from the lowest address."""
        if offset.const % WORD:
            raise DesignError(f"a view starts at byte {offset.const}, but a DMA moves whole {WORD}-byte words", loc)
        if not offset.terms:
            return Sum(offset.const)
        stride = gcd(*(step for _, step in offset.terms))
        granule = WORD // gcd(WORD, stride)
        decl = self.parameter_for(Affine(0, offset.terms) // stride, loc, granule)
        assert decl.bounds
        # Bounds may be too wide. A launch is then checked for the values that would leave the tensor.
        low, high = (
            max(decl.bounds[0], -(offset.const // stride)),
            min(decl.bounds[1], (nbytes - offset.const) // stride),
        )
        low += -low % granule
        slot = ParameterSlot(f"{decl.name}.offset", decl, "addr", origin=low)
        return Sum(offset.const + low * stride, ((self._number(slot), stride),), (high - low) * stride)

    def parameter_for(self, value: Affine, loc: Loc, granule: int = 1) -> ParameterDecl:
        """The parameter that has this value, which must be a multiple of `granule`."""
        if value not in self._by_value:
            name = unique(formula_text(value, str), self.parameters)
            self._by_value[value] = ParameterDecl(name, INT64, value.bounds(self._ranges), loc, value)
            self.parameters[name] = self._by_value[value]
        decl = self._by_value[value]
        if granule > 1:
            self._granules[decl.name] = lcm(granule, self._granules.get(decl.name, 1))
        return decl

    def _number(self, slot: ParameterSlot) -> int:
        return self._slots.setdefault(slot, len(self._slots))
