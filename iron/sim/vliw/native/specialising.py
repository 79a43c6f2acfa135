"""Functions that are compiled for each value of a few registers, such as a rounding mode or a product's shape.

Those values rarely change, and they decide what kind of thing is computed. A specialised function gets them as Python
integers, so it can index tables with them and refuse those that it does not know.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from iron.sim.vliw.native.jit import compiled
from iron.sim.vliw.native.lanes import Lanes, concatenate, latest, load, pointer, scalar, store
from iron.sim.vliw.native.stages import ISSUE, Module, Phase, Stage
from iron.sim.vliw.native.state import Stop

_MOST_MODES = 4
_ROWS = 509
_HASH_FACTORS = (1, 61, 67, 71)


class _Row(ctypes.Structure):
    _fields_ = (("modes", ctypes.c_uint32 * _MOST_MODES), ("function", ctypes.c_int64))


class Specialisation:
    """One call of such a function in one instruction, and a hash table of the versions that it has needed."""

    def __init__(
        self, function: Callable[..., Lanes], inputs: Sequence[Lanes], modes: Mapping[str, Lanes], nbytes: int
    ) -> None:
        assert len(modes) <= _MOST_MODES
        self._function, self._inputs, self._modes, self._nbytes = function, inputs, modes, nbytes
        self._table = (_Row * _ROWS)()
        self.address = ctypes.addressof(self._table)
        self.stage = _calling_stage([*inputs, *modes.values()])
        self._input_offsets = [self.stage.module.latched(value) for value in inputs]
        self._result_offset = self.stage.module.reserve(nbytes)

    def call(self, table: Lanes) -> Lanes:
        """The result as bytes. `table` is `address` as the instruction finds it among its operands."""
        stage = self.stage
        modes = [mode.moved_to(stage) for mode in self._key()]
        code = modes[0]
        for mode, factor in zip(modes[1:], _HASH_FACTORS[1:], strict=True):
            code = code + mode * factor
        number = code % _ROWS
        row = pointer(stage, table + number.astype(np.int64) * ctypes.sizeof(_Row))
        key = concatenate(modes)
        difference = (load(stage, row, np.uint32, _MOST_MODES) ^ key).view(np.int64)
        function = load(stage, stage.offset(row, _Row.function.offset), np.int64)
        missing = (difference[0] | difference[1]).differs(0) | function.equals(0)
        stage.stop_if(scalar(stage, missing), Stop.SPECIALISE, table, number, key, resume="%self")
        stage.do(f"call ptr {pointer(stage, function)}(ptr %state, ptr %self)")
        return load(stage, stage.latch(self._result_offset), np.uint8, self._nbytes)

    def add(self, number: int, key: Sequence[int]) -> None:
        """Fill a row of the table with the version for these modes."""
        stage = Module(self.stage.module.slot).at(ISSUE)
        inputs = [
            load(stage, stage.latch(offset), value.dtype, value.count)
            for value, offset in zip(self._inputs, self._input_offsets, strict=True)
        ]
        result = self._function(*inputs, **dict(zip(self._modes, key, strict=False)))
        store(stage, stage.latch(self._result_offset), result.resized(self._nbytes))
        self._table[number] = _Row(tuple(key[:_MOST_MODES]), compiled(stage.text()))

    def _key(self) -> list[Lanes]:
        modes = [mode.astype(np.uint32) for mode in self._modes.values()]
        return modes + [modes[0].constant(0)] * (_MOST_MODES - len(modes))


def _calling_stage(values: Sequence[Lanes]) -> Stage:
    """A stage that lacks its version runs a second time, so it must not be one that counts an access to memory."""
    stage = latest(values)
    if stage.moment.phase is Phase.LOAD:
        return stage.module.at(stage.moment._replace(phase=Phase.LOADED))
    return stage
