"""Reading the index tensors of a launch, such as `ids` in `table[ids]`, into the slots that patch its addresses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from iron.ir.control import ControlProgram
from iron.ir.diagnostics import LaunchError, here
from iron.ir.dtypes import Array
from iron.ir.graph import TensorDecl


class _Source(NamedTuple):
    """What one control program needs of one tensor. The arrays have an entry for each element."""

    decl: TensorDecl
    slots: Array
    positions: Array
    lengths: Array


class IndexReader:
    """Only the elements that a control program uses are read and checked, so the others may hold anything."""

    def __init__(self, tensors: Sequence[TensorDecl], program: ControlProgram) -> None:
        self._indices = program.indices
        rows = defaultdict(list)
        for slot, (element, _) in enumerate(program.indices):
            rows[element.tensor].append((slot, element.position, element.length))
        self._sources = [_Source(tensors[tensor], *np.array(each, np.intp).T.copy()) for tensor, each in rows.items()]

    def read(self, inputs: Mapping[str, Array]) -> list[int]:
        """The value of each slot. A tensor that is not among the inputs counts as zeros."""
        if not self._sources:
            return []
        values = np.zeros(len(self._indices), np.int64)
        for source in self._sources:
            if source.decl.name not in inputs:
                continue
            found = inputs[source.decl.name].reshape(-1)[source.positions].astype(np.int64)
            outside = (found < 0) | (found >= source.lengths)
            if outside.any():
                first = int(outside.argmax())
                raise self._out_of_range(source.decl, int(source.slots[first]), int(found[first]))
            values[source.slots] = found
        slots: list[int] = values.tolist()
        return slots

    def _out_of_range(self, decl: TensorDecl, slot: int, value: int) -> LaunchError:
        element, loc = self._indices[slot]
        index = ", ".join(map(str, np.unravel_index(element.position, decl.shape)))
        return LaunchError(
            f"{decl.name}[{index}] is {value}, but it indexes an axis of size {element.length}",
            here(),
            [(loc, "it is used here")],
            f"indices run from 0 to {element.length - 1}, and do not count from the end",
        )
