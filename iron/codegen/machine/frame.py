"""The stack frame. The stack grows upwards, so a slot is at a negative offset from sp."""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import count

from iron.codegen.machine.code import PART, Code, Extent, Item, Repeat, Slice, codes
from iron.ir.program import Unsupported

WORD = 4
SAVED_BYTES = 64
"""At the top of a frame, for the registers that the caller expects back."""
_LARGEST = 16384
_STACK = "the stack"


def stack_access(family: str, register: Slice | str, slot: int) -> Code:
    """Until `assign_slots` has run, a slot is any number of its own."""
    return Code(family, [register, "sp", slot], Extent(f"slot {slot}", _STACK))


def _lives(items: Sequence[Item]) -> dict[object, range]:
    """A slot that is used both inside a loop and outside it is needed all through the loop."""
    lives: dict[object, range] = {}
    loops, clock = [], count()

    def extend(slot: object, times: range) -> None:
        known = lives.get(slot, times)
        lives[slot] = range(min(known.start, times.start), max(known.stop, times.stop))

    def walk(block: Sequence[Item]) -> None:
        for item in block:
            if isinstance(item, Repeat):
                walk(item.setup)
                start = next(clock)
                walk(item.body)
                loops.append(range(start, next(clock)))
            elif item.touches and item.touches.bank == _STACK:
                now = next(clock)
                extend(item.operands[-1], range(now, now + 1))

    walk(items)
    for times in loops:
        for slot, life in lives.items():
            if (life.start in times) != (life.stop - 1 in times):
                extend(slot, times)
    return lives


def assign_slots(items: Sequence[Item]) -> int:
    """Let slots whose lives are apart share an address, and give the size of the frame."""
    accesses = [code for code in codes(items) if code.touches and code.touches.bank == _STACK]
    widths = {}
    for code in accesses:
        (value,) = (*code.writes, *code.reads)
        widths[code.operands[-1]] = PART if value.register.bank in ("vector", "accumulator") else WORD
    lives, size, offsets = _lives(items), SAVED_BYTES, {}
    for width in (WORD, PART):
        size = -(-size // width) * width
        ending: list[tuple[int, int]] = []
        for slot in sorted((slot for slot in widths if widths[slot] == width), key=lambda slot: lives[slot].start):
            if ending and ending[0][0] <= lives[slot].start:
                offsets[slot] = heappop(ending)[1]
            else:
                size += width
                offsets[slot] = -size
            heappush(ending, (lives[slot].stop, offsets[slot]))
    if size > _LARGEST:
        raise Unsupported(f"it would need {size} bytes of stack")
    for code in accesses:
        code.operands[-1] = offset = offsets[code.operands[-1]]
        code.touches = Extent(f"slot {offset}", _STACK)
    return size if accesses else 0
