"""The micro-operations between blocks: leaving one, by the hardware loop or a branch, and finding the next.

Each function gives the words of one micro-operation, followed by its operands.
"""

import ctypes
from array import array
from functools import cache

import numpy as np

from iron.device.isa import InstructionSet
from iron.device.isa.bundles import WIDEST
from iron.device.tiles import PROGRAM_BYTES
from iron.sim.vliw.native.jit import compiled
from iron.sim.vliw.native.lanes import (
    Lanes,
    get_field,
    get_operand,
    load,
    minimum,
    pointer,
    scalar,
    set_field,
    store,
    where,
)
from iron.sim.vliw.native.stages import ISSUE, Module, Stage
from iron.sim.vliw.native.state import MicroOperation, Stop
from iron.sim.vliw.operation import NO_JUMP
from iron.sim.vliw.registers import layout_of

WORDS = ctypes.sizeof(MicroOperation) // 8
SETUP_BUNDLES, SETUP_BYTES = 7, 112
"""The least distance from the last write of a loop register to the last bundle of the loop."""


def leaving(
    isa: InstructionSet, strict: bool, cycles: int, last: int, end: int, pipeline: int, may_end_loop: bool
) -> "array[int]":
    """Ends a block of some cycles, whose last bundle is from `last` to `end`, and which leaves `pipeline` in flight."""
    return _micro_operation(_leave(isa, strict), last, cycles, last, end, pipeline, may_end_loop)


def linking(isa: InstructionSet, pipeline: int, first: int, last: int, block: int, otherwise: int) -> "array[int]":
    """Enters a block if it was translated for what is in flight, and the loop does not end inside it."""
    return _micro_operation(_link(isa), first, pipeline, first, last, block, otherwise)


def stopping(stop: Stop) -> "array[int]":
    """A micro-operation that only hands control back, for the given reason."""
    return _micro_operation(_stop(stop), 0)


def _micro_operation(function: int, address: int, *operands: int) -> "array[int]":
    words = array("q", [function, 0, 0, address, *operands])
    words[1] = words.buffer_info()[0] + ctypes.sizeof(MicroOperation)
    return words


@cache
def _leave(isa: InstructionSet, strict: bool) -> int:
    stage = Module().at(ISSUE)
    cycles, last, end, pipeline, may_end_loop = (get_operand(stage, n) for n in range(5))
    start, finish, count = (_register(stage, isa, name) for name in ("ls", "le", "lc"))
    now = get_field(stage, "now") + cycles
    loop_ends = last.equals(finish) & count.differs(0)
    if strict:
        misshapen = may_end_loop.equals(0) | (start % WIDEST).differs(0)
        stage.stop_if(scalar(stage, loop_ends & misshapen), Stop.MISSHAPEN_LOOP)
        too_soon = now - 1 - get_field(stage, "setup_cycle") < SETUP_BUNDLES
        distance = last - get_field(stage, "setup_address")
        too_near = (distance >= 0) & (distance < SETUP_BYTES)
        stage.stop_if(scalar(stage, loop_ends & (too_soon | too_near)), Stop.HASTY_LOOP)
    count = where(loop_ends, count - 1, count)
    store(stage, _place(stage, isa, "lc"), count.astype(np.uint32))
    jump = get_field(stage, "jump")
    pc = where(jump.differs(NO_JUMP), jump, where(loop_ends & count.differs(0), start, end))
    for name, value in (("now", now), ("pc", pc), ("pipeline", pipeline), ("jump", jump.constant(NO_JUMP))):
        set_field(stage, name, value)
    entry = get_field(stage, "links") + (minimum(pc, PROGRAM_BYTES) >> 1) * 8
    stage.successor = pointer(stage, load(stage, pointer(stage, entry), np.int64))
    stage.stop_if(scalar(stage, now >= get_field(stage, "pause_at")), Stop.PAUSE, resume=stage.successor)
    return compiled(stage.text())


@cache
def _link(isa: InstructionSet) -> int:
    stage = Module().at(ISSUE)
    pipeline, first, last, block, otherwise = (get_operand(stage, n) for n in range(5))
    loop_end = _register(stage, isa, "le")
    fits = pipeline.equals(get_field(stage, "pipeline")) & ~((first <= loop_end) & (loop_end < last))
    stage.successor = pointer(stage, where(fits, block, otherwise))
    return compiled(stage.text())


@cache
def _stop(stop: Stop) -> int:
    stage = Module().at(ISSUE)
    stage.stop_if("true", stop, resume="%self")
    return compiled(stage.text())


def _place(stage: Stage, isa: InstructionSet, register: str) -> str:
    return stage.offset(stage.state_field("registers"), layout_of(isa).runs[register][0].offset)


def _register(stage: Stage, isa: InstructionSet, name: str) -> Lanes:
    return load(stage, _place(stage, isa, name), np.uint32).astype(np.int64)
