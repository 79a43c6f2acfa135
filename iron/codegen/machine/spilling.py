"""Taking values out of registers: constants are made afresh where they are read, and the rest go to the stack."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from iron.codegen.machine.code import Code, Item, Register, Slice, blocks, codes
from iron.codegen.machine.frame import stack_access


def writers_of(items: Sequence[Item]) -> dict[Register, list[Code]]:
    writers = defaultdict(list)
    for code in codes(items):
        for written in code.writes:
            writers[written.register].append(code)
    return writers


def recipe(register: Register, writers: Sequence[Code]) -> Code | None:
    """The one cheap instruction that makes the register, from nothing or from a scalar."""
    if len(writers) != 1 or register.carried:
        return None
    (code,) = writers
    # A shift register cannot be loaded, but is only ever a copy of a scalar.
    constant = code.family == "mov" and (register.file == "s" or isinstance(code.operands[1], int))
    filled = code.family.startswith(("vbcst", "vclr")) and code.writes == [register.whole]
    return code if constant or filled else None


def spill(items: list[Item], victims: Collection[Register], numbers: Iterator[int]) -> None:
    """Give each instruction that names a victim a short-lived register in its place. `numbers` name new slots."""
    writers = writers_of(items)
    recipes = {victim: code for victim in victims if (code := recipe(victim, writers[victim]))}
    # A recipe's ingredient must last longer now. If it is a victim too, it waits for the next round.
    ingredients = {source.register for code in recipes.values() for source in code.reads}
    for register in ingredients:
        register.spillable = True
    makings = {victim: Code(code.family, list(code.operands)) for victim, code in recipes.items()}
    victims = dict.fromkeys(victim for victim in victims if victim not in ingredients)
    slots = {
        part: next(numbers)
        for victim in victims
        if victim not in recipes
        for part in dict.fromkeys(p for code in writers[victim] for s in code.writes for p in s.parts)
        if part[0] is victim and not (victim.padded and part[1])
    }

    def transfers(family: str, old: Slice, new: Slice) -> Iterator[Code]:
        return (stack_access(family, new.part(n), slots[part]) for n, part in enumerate(old.parts) if part in slots)

    def rewritten(code: Code) -> Iterator[Code]:
        reads, writes = ([s for s in dict.fromkeys(ss) if s.register in victims] for ss in (code.reads, code.writes))
        if any(old.register in recipes or (old.register.padded and old.start) for old in writes):
            return
        new = {old: _stand_in(old) for old in (*reads, *writes)}
        for old in reads:
            if making := makings.get(old.register):
                whole = _stand_in(old.register.whole)
                new[old] = whole.part(old.start, old.size)
                yield Code(making.family, [whole.part(0, making.writes[0].size), *making.operands[1:]])
            else:
                yield from transfers("load", old, new[old])
        if new:
            code.operands = [new.get(o.resolved(), o) if isinstance(o, Slice) else o for o in code.operands]
        yield code
        for old in writes:
            yield from transfers("store", old, new[old])

    for block in list(blocks(items)):
        block[:] = [new for item in block for new in (rewritten(item) if isinstance(item, Code) else [item])]


def _stand_in(old: Slice) -> Slice:
    register, whole = old.register, old == old.register.whole
    starts = register.starts if whole else [start + old.start for start in register.starts or ()]
    zero_top = whole and (register.zero_top or register.padded)
    return Register(register.bank, old.size, starts, zero_top=zero_top, spillable=False).whole
