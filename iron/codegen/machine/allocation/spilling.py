"""Taking values out of registers: constants are made afresh where they are read, and the rest go to the stack."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from iron.codegen.machine.allocation.frame import stack_access
from iron.codegen.machine.code import (
    WIDE_FILES,
    WORD,
    Code,
    Item,
    Register,
    Slice,
    StackOffset,
    StackSlot,
    blocks,
    codes,
)
from iron.codegen.machine.symbols import LinkValue
from iron.codegen.machine.target import Target
from iron.ir.program import CHUNK


def writers_of(items: Sequence[Item]) -> dict[Register, list[Code]]:
    """The instructions that write each register, or any part of it."""
    writers = defaultdict(list)
    for code in codes(items):
        for written in code.writes:
            writers[written.register].append(code)
    return writers


def recipe(register: Register, writers: Sequence[Code]) -> Code | None:
    """The one cheap instruction that makes the register, from nothing or from a scalar."""
    if len(writers) != 1 or register.carried:
        return None
    return writers[0] if _is_cheap(writers[0]) else None


def _is_cheap(code: Code) -> bool:
    family, result = code.family.name, code.writes[0]
    if family == "mov":  # A shift register cannot be loaded, but is only ever a copy of a scalar.
        return result.register.file == "s" or isinstance(code.operands[1], int | LinkValue)
    return family.startswith(("vbcst", "vclr")) and result.is_whole


def spill(items: list[Item], victims: Collection[Register], target: Target) -> None:
    """Give each instruction that names a victim a short-lived register in its place."""
    spiller = _Spiller(items, victims, target)
    for block in list(blocks(items)):
        rewritten: list[Item] = []
        spiller.fresh = {}
        for item in block:
            if isinstance(item, Code):
                rewritten += spiller.rewritten(item)
            else:
                rewritten.append(item)
                spiller.fresh = {}
        block[:] = rewritten


class _Spiller:
    def __init__(self, items: list[Item], victims: Collection[Register], target: Target) -> None:
        self.target = target
        writers = writers_of(items)
        self.recipes = {}
        for victim in victims:
            if code := recipe(victim, writers[victim]):
                self.recipes[victim] = code.with_operands(code.operands)
        # A recipe's ingredient must last longer now. If it is a victim too, it waits for the next round.
        ingredients = {source.register for code in self.recipes.values() for source in code.reads}
        for register in ingredients:
            register.spillable = True
        self.victims = set(victims) - ingredients
        self.fresh: dict[Slice, Slice] = {}
        """The stand-ins of the last instruction. The next may use them again, which takes no more registers."""
        self.slots: dict[Register, StackSlot] = {}
        self.stored = {part for victim in victims for code in writers[victim] for s in code.writes for part in s.parts}
        """The parts that are ever written. The others are padding."""

    def rewritten(self, code: Code) -> list[Code]:
        """The instruction, after the loads of what it reads and before the stores of what it writes."""
        reads = [piece for piece in code.reads if piece.register in self.victims]
        writes = [piece for piece in code.writes if piece.register in self.victims]
        if not (reads or writes):
            if not _is_spill_code(code):
                self.fresh = {}
            return [code]
        if any(old.register in self.recipes or (old.register.padded and old.start) for old in writes):
            self.fresh = {}
            return []
        new = {old: _stand_in(old) for old in (*reads, *writes)}
        result = []
        for old in dict.fromkeys(reads):
            if old in self.fresh:
                new[old] = self.fresh[old]
            elif making := self.recipes.get(old.register):
                whole = _stand_in(old.register.whole)
                new[old] = whole.part(old.start, old.size)
                result.append(making.with_operands([whole.part(0, making.writes[0].size), *making.operands[1:]]))
            else:
                result += self._transfers("load", old, new[old])
        code.change([new.get(operand, operand) if isinstance(operand, Slice) else operand for operand in code.operands])
        result.append(code)
        for old in writes:
            result += self._transfers("store", old, new[old])
        changed = {old.register for old in writes}
        self.fresh = {old: new[old] for old in new if old in writes or old.register not in changed}
        return result

    def _transfers(self, family: str, old: Slice, new: Slice) -> Iterator[Code]:
        register = old.register
        part_bytes = CHUNK if register.file in WIDE_FILES else WORD
        # Of a padded register only the lower half is kept. Its stand-in has zeros in the upper.
        # Nor is there room for an upper half that nothing writes.
        last = max((n for n, part in enumerate(register.parts) if part in self.stored), default=0)
        kept = 1 if register.padded or register.zero_top else 1 << last.bit_length()
        if register not in self.slots:
            self.slots[register] = StackSlot(kept * part_bytes)
        count = min(old.size, kept - old.start)
        size = min(count, self.target.rules.access_chunks) if register.file in WIDE_FILES else 1
        for start in range(0, count, max(size, 1)):
            if not self.stored.isdisjoint(old.part(start, size).parts):
                offset = (old.start + start) * part_bytes
                yield stack_access(self.target, family, new.part(start, size), self.slots[register], offset)


def _is_spill_code(code: Code) -> bool:
    """From an earlier round: whether it loads, stores or makes a stand-in."""
    if code.operands and isinstance(code.operands[-1], StackOffset):
        return not all(piece.register.spillable for piece in (*code.writes, *code.reads))
    return len(code.writes) == 1 and not code.writes[0].register.spillable and _is_cheap(code)


def _stand_in(old: Slice) -> Slice:
    register = old.register
    starts = register.starts
    if starts and not old.is_whole:
        starts = [start + old.start for start in starts]
    zero_top = old.is_whole and (register.zero_top or register.padded)
    return Register(register.file, old.size, starts, zero_top=zero_top, spillable=False).whole
