"""Native code for one access of a core to data memory: its checks, and the stall if it meets another in a bank."""

import numpy as np

from iron.sim.host_memory import POISON
from iron.sim.vliw.native.lanes import (
    Lanes,
    from_scalar,
    get_field,
    load,
    pointer,
    scalar,
    set_field,
    store,
    where,
)
from iron.sim.vliw.native.stages import Stage
from iron.sim.vliw.native.state import WINDOW, Stop

ADDRESS_MASK = (1 << 20) - 1
BANK_BYTES = 1 << 14
_WORD = 4


def read(stage: Stage, address: Lanes, nbytes: int, strict: bool) -> Lanes:
    """Pipelined loops read past their data, so unless `strict` a load from no memory gives zeros."""
    window, offset, inside = _locate(stage, address, nbytes)
    if strict:
        stage.stop_if(scalar(stage, ~inside), Stop.STRAY, address, address.constant(nbytes))
    nothing = from_scalar(stage, stage.compute(f"ptrtoint ptr {stage.state_field('nothing')} to i64"))
    host = where(inside, _of_window(stage, "memories", window) + offset, nothing)
    return load(stage, pointer(stage, host), np.uint8, nbytes)


def write(stage: Stage, address: Lanes, data: Lanes, strict: bool) -> None:
    """Write the code of a store. It stops the core if the address is outside the memory that it reaches."""
    window, offset, inside = _locate(stage, address, data.nbytes)
    stage.stop_if(scalar(stage, ~inside), Stop.STRAY, address, address.constant(data.nbytes))
    store(stage, pointer(stage, _of_window(stage, "memories", window) + offset), data)
    if strict:
        flags = data.constant(np.ones(data.nbytes // _WORD), np.uint8)
        store(stage, pointer(stage, _of_window(stage, "written", window) + (offset >> 2)), flags)


def check_written(stage: Stage, address: Lanes, word: Lanes) -> None:
    """Stop if a word that was loaded looks like fresh memory, and no core has stored it. A DMA still may have."""
    window, offset = _split(address.moved_to(stage))
    flag = load(stage, pointer(stage, _of_window(stage, "written", window) + (offset >> 2)), np.uint8)
    fresh = word.view(np.uint32).equals(POISON) & flag.equals(0)
    stage.stop_if(scalar(stage, fresh), Stop.UNWRITTEN, address)


def count_access(stage: Stage, address: Lanes) -> None:
    """A bank serves one access in a cycle, so the core stalls until the busiest bank has served all of its own."""
    cycle = from_scalar(stage, stage.issue_cycle()) + stage.moment.cycle
    bank = cycle.constant(1) << (address.moved_to(stage).astype(np.int64) >> BANK_BYTES.bit_length() - 1)
    same_cycle = cycle.equals(get_field(stage, "access_cycle"))
    used = where(same_cycle, get_field(stage, "banks_used"), 0)
    shared = where(same_cycle, get_field(stage, "banks_shared"), 0)
    first_pair = (used & bank).differs(0) & shared.equals(0)
    third = (shared & bank).differs(0)
    set_field(stage, "stalls", get_field(stage, "stalls") + (first_pair | third).astype(np.int64))
    set_field(stage, "access_cycle", cycle)
    set_field(stage, "banks_used", used | bank)
    set_field(stage, "banks_shared", shared | used & bank)


def _locate(stage: Stage, address: Lanes, nbytes: int) -> tuple[Lanes, Lanes, Lanes]:
    """The window, the offset in it, and whether there is memory. Hardware ignores the low bits of an address."""
    window, offset = _split(address.moved_to(stage) & -nbytes)
    return window, offset, offset + nbytes <= _of_window(stage, "memory_sizes", window)


def check_aligned(stage: Stage, address: Lanes, nbytes: int) -> None:
    """Write code that stops the core unless an address is a multiple of `nbytes`."""
    misaligned = (address.moved_to(stage) & nbytes - 1).differs(0)
    stage.stop_if(scalar(stage, misaligned), Stop.MISALIGNED, address, address.constant(nbytes))


def _split(address: Lanes) -> tuple[Lanes, Lanes]:
    wide = (address & ADDRESS_MASK).astype(np.int64)
    return wide >> WINDOW.bit_length() - 1, wide & WINDOW - 1


def _of_window(stage: Stage, table: str, window: Lanes) -> Lanes:
    return load(stage, stage.offset(stage.state_field(table), scalar(stage, window * 8)), np.int64)
