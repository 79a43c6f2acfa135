"""The stack frame, and the code that opens and closes it.

The stack grows upwards, so all of a frame is at negative offsets from sp. From sp down it has the arguments of the
calls that the function makes, spilled words, spilled vectors, and the registers that it saves for its caller.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush

from iron.codegen.machine.code import (
    WIDE_FILES,
    WORD,
    Assignment,
    Code,
    Extent,
    Item,
    Repeat,
    Slice,
    StackOffset,
    StackSlot,
    blocks,
    codes,
)
from iron.codegen.machine.cycles import STACK, Called
from iron.codegen.machine.target import STACK_BASE, Target
from iron.ir.program import CHUNK

_LONGEST_STEP = 1 << 15
"""Of sp in one instruction, on either generation."""
_REACH = 1 << 10
"""A far slot is brought within so many bytes of sp, which every access can reach."""


def stack_access(target: Target, family: str, register: Slice | str, slot: StackSlot, offset: int = 0) -> Code:
    """A load or a store of a slot of the stack, whose offset is settled later."""
    return target.code(family, register, "sp", StackOffset(slot, offset))


class StackFrame:
    """Laid out in two steps: spills before the loops are pipelined, and the rest once all registers are final."""

    def __init__(self, items: list[Item], target: Target) -> None:
        self.items, self.target = items, target
        self.size = 0

    def place_spills(self) -> None:
        """Spills of one size share an address where their lives are apart."""
        lives = _lives(self.items)
        offsets = {slot: -WORD * (slot.position + 1) for slot in lives if slot.role == "outgoing"}
        self.size = -min(offsets.values(), default=0)
        by_size = defaultdict(list)
        for slot in lives:
            if slot.role == "spill":
                by_size[slot.nbytes].append(slot)
        for nbytes, slots in sorted(by_size.items()):
            ending: list[tuple[int, int]] = []
            for slot in slots:
                if ending and ending[0][0] <= lives[slot].start:
                    offsets[slot] = heappop(ending)[1]
                else:
                    offsets[slot] = self._extend(nbytes)
                heappush(ending, (lives[slot].stop, offsets[slot]))
        self._fill_in(offsets)

    def add_start_up(self) -> None:
        """For a main function, which is the first code that the core runs."""
        self._extend(0, self.target.convention.stack_alignment)
        controls = [self.target.code("mov", name, value) for name, value in self.target.rules.controls.items()]
        self.items[:0] = [self.target.code("mov", "sp", STACK_BASE + self.size), *controls]

    def add_entry_and_exit(self, places: Assignment) -> None:
        """For any other function, whose last instruction is its return."""
        target, items = self.target, self.items
        saves, restores, offsets = [], [], {}
        for name, refuge in _to_save(items, places, target):
            if refuge:
                saves.append(target.code("mov", refuge, name))
                restores.append(target.code("mov", name, refuge))
            else:
                slot = StackSlot(WORD)
                offsets[slot] = self._extend(WORD)
                saves.append(stack_access(target, "store", name, slot))
                restores.append(stack_access(target, "load", name, slot))
        self._extend(0, target.convention.stack_alignment)
        for slot in _lives(items):
            offsets[slot] = -self.size - WORD * (slot.position + 1)
        items[:] = [
            *self._moving_sp(self.size),
            *saves,
            *items[:-1],
            *restores,
            *self._moving_sp(-self.size),
            items[-1],
        ]
        self._fill_in(offsets)

    def _extend(self, nbytes: int, alignment: int | None = None) -> int:
        """Make room at the bottom, and give its offset."""
        self.size += nbytes
        self.size += -self.size % (alignment or min(nbytes, self.target.convention.stack_alignment))
        return -self.size

    def _moving_sp(self, distance: int) -> Iterator[Code]:
        while distance:
            step = max(-_LONGEST_STEP, min(distance, _LONGEST_STEP))
            yield self.target.code("padd+", "sp", step)
            distance -= step

    def _fill_in(self, offsets: dict[StackSlot, int]) -> None:
        for block in blocks(self.items) if offsets else ():
            rewritten: list[Item] = []
            for item in block:
                if isinstance(item, Code) and (where := _stack_offset(item)) and where.slot in offsets:
                    rewritten += self._placed(item, offsets[where.slot], where.offset)
                else:
                    rewritten.append(item)
            block[:] = rewritten

    def _placed(self, code: Code, slot: int, within: int) -> list[Code]:
        """An access with its offset. Nothing interrupts a core, so sp can go to a far slot for a moment."""
        register, offset, nbytes = code.operands[0], slot + within, WORD
        if isinstance(register, Slice) and register.register.file in WIDE_FILES:
            nbytes = register.size * CHUNK
        code.touches = Extent(f"slot {slot}", "the stack", STACK, extent=range(within, within + nbytes))
        detour = 0
        if not self.target.slots(code.family.name, register, "sp", offset):
            detour = (offset // _REACH + 1) * _REACH
        code.change([register, "sp", offset - detour])
        return [*self._moving_sp(detour), code, *self._moving_sp(-detour)]


def _to_save(items: list[Item], places: Assignment, target: Target) -> list[tuple[str, str | None]]:
    """What the caller expects back, each with an idle register to keep it in, if there is one."""
    program, registers, preserved = codes(items), target.isa.registers, target.convention.preserved
    written = {piece for code in program for piece in code.writes}
    used = {part for piece in written for part in registers.parts[target.name(piece, places[piece.register])]}
    saved = [name for name in preserved if name in used]
    if any(isinstance(code.step, Called) for code in program):
        return [(name, None) for name in ("lr", *saved)]
    idle = [name for name in registers.files["r"].parts if name not in used and name not in preserved]
    return [(name, idle.pop() if idle else None) for name in saved]


def _stack_offset(code: Code) -> StackOffset | None:
    return code.operands[-1] if code.operands and isinstance(code.operands[-1], StackOffset) else None


def _lives(items: Sequence[Item]) -> dict[StackSlot, range]:
    """Of the slots without an offset: from the first access to the last, or to the end of a loop around only that."""
    starts: dict[StackSlot, int] = {}
    stops: dict[StackSlot, int] = {}
    now = 0

    def walk(block: Sequence[Item]) -> set[StackSlot]:
        nonlocal now
        seen = set()
        for item in block:
            if isinstance(item, Repeat):
                seen |= walk(item.setup)
                head = now
                inside = walk(item.body)
                stops.update((slot, now) for slot in inside if starts[slot] < head)
                seen |= inside
            elif not isinstance(item, Code):
                seen |= walk(item.body)
            elif where := _stack_offset(item):
                starts.setdefault(where.slot, now)
                now += 1
                stops[where.slot] = now
                seen.add(where.slot)
        return seen

    walk(items)
    return {slot: range(start, stops[slot]) for slot, start in starts.items()}
