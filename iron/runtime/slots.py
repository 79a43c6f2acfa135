"""From the parameters of a launch to its sizes and the words of its slots.

A model may give each of hundreds of steps another formula of one position, so all are worked out together in NumPy.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from iron.ir.affine import PARAMETER, Affine
from iron.ir.control import ParameterPlan
from iron.ir.dtypes import Array, is_float
from iron.ir.graph import ParameterDecl
from iron.ir.kernel import Require
from iron.runtime.arguments import as_parameter

Variables = Mapping[str, float]
"""The checked values of the user's parameters, by variable name."""


class Formulas:
    """Integer expressions, as a matrix that multiplies the few terms that they have between them."""

    def __init__(self, formulas: Sequence[Affine]) -> None:
        terms = list(dict.fromkeys(term for formula in formulas for term, _ in formula.terms))
        self._terms = [Affine.of(term) for term in terms]
        self._constants = np.array([formula.const for formula in formulas], np.int64)
        self._matrix = np.zeros((len(formulas), len(terms)), np.int64)
        columns = {term: column for column, term in enumerate(terms)}
        for row, formula in enumerate(formulas):
            for term, coefficient in formula.terms:
                self._matrix[row, columns[term]] = coefficient

    def evaluate(self, variables: Variables) -> Array:
        terms = np.array([term.evaluate(variables) for term in self._terms], np.int64)
        values: Array = self._constants + self._matrix @ terms
        return values


def value_of(decl: ParameterDecl) -> Affine:
    """An integer parameter in terms of the user's."""
    return decl.formula or Affine.of(PARAMETER + decl.name)


class Requirements:
    """Views that tracing could not prove to stay inside their tensors."""

    def __init__(self, requirements: Sequence[Require]) -> None:
        self._requirements = requirements
        self._firsts = Formulas([each.first for each in requirements])
        self._lengths = Formulas([each.length for each in requirements])
        self._sizes = np.array([each.size for each in requirements], np.int64)

    def first_broken(self, variables: Variables) -> tuple[Require, int, int] | None:
        """With the first element of the view, and the one after its last."""
        if not self._requirements:
            return None
        firsts, lengths = self._firsts.evaluate(variables), self._lengths.evaluate(variables)
        broken = (lengths > 0) & ((firsts < 0) | (firsts > self._sizes - lengths))
        if not broken.any():
            return None
        at = int(broken.argmax())
        return self._requirements[at], int(firsts[at]), int(firsts[at]) + int(lengths[at])


class SlotReader:
    """The slots of the parameters that one runtime sequence needs. Those of other sequences are 0."""

    def __init__(self, plan: ParameterPlan, needed: Mapping[str, ParameterDecl]) -> None:
        self._count = len(plan.slots)
        own = {number: slot for number, slot in enumerate(plan.slots) if slot.parameter.name in needed}
        self._floats = {number: slot for number, slot in own.items() if is_float(slot.parameter.dtype)}
        offsets = {number: slot for number, slot in own.items() if slot.use == "addr"}
        self.offset_slots = np.array(list(offsets), np.intp)
        self._offsets = Formulas([(value_of(s.parameter) - s.origin) * s.sign for s in offsets.values()])
        integers = {number: slot for number, slot in own.items() if slot.use == "core" and number not in self._floats}
        self._integer_slots = np.array(list(integers), np.intp)
        self._integers = Formulas([value_of(slot.parameter) for slot in integers.values()])
        fields = [(s.low, min(s.bits, 8 * s.parameter.dtype.itemsize - s.low), s.up) for s in integers.values()]
        self._lows, bits, self._ups = np.array(fields, np.int64).reshape(-1, 3).T
        self._masks = (1 << bits) - 1
        self._aligned = [decl for name, decl in needed.items() if decl.formula and name in plan.granules]
        self._aligned_values = Formulas([value_of(decl) for decl in self._aligned])
        self._granules = np.array([plan.granules[decl.name] for decl in self._aligned], np.int64)

    def read(self, variables: Variables) -> Array:
        """The word of each slot, as `ParameterSlot.word` gives it."""
        if self._aligned:
            self._require_aligned(self._aligned_values.evaluate(variables))
        words = np.zeros(self._count, np.int64)
        if self.offset_slots.size:
            words[self.offset_slots] = self._offsets.evaluate(variables)
        if self._integer_slots.size:
            words[self._integer_slots] = (self._integers.evaluate(variables) >> self._lows & self._masks) << self._ups
        for number, slot in self._floats.items():
            formula = slot.parameter.formula
            value = formula.evaluate(variables) if formula else variables[PARAMETER + slot.parameter.name]
            words[number] = slot.word(value)
        return words

    def _require_aligned(self, values: Array) -> None:
        for at in np.flatnonzero(values % self._granules).tolist():
            as_parameter(self._aligned[at], int(values[at]), int(self._granules[at]))
