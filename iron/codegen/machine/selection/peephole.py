"""Small improvements to freshly selected code, in which each vector is still written once."""

from collections import defaultdict

from iron.codegen.machine.code import Code, Item, RegisterPart, Slice, blocks, codes, remove
from iron.codegen.machine.target import Target

_WIDENING, _NARROWING = ("vups", "vconv.fp32"), ("vsrs", "vconv.bf16")
"""How the families' names start. Their loads and stores are named vlda.ups, vst.srs and so on."""

_Users = dict[RegisterPart, list[Code]]


def _users(program: list[Code], writing: bool) -> _Users:
    """The instructions that write each part, or those that read it."""
    users: _Users = defaultdict(list)
    for code in program:
        for piece in code.writes if writing else code.reads:
            for part in piece.parts:
                users[part].append(code)
    return users


def _has_effect(code: Code) -> bool:
    """Whether it does more than give registers their values."""
    if not code.writes or not code.family.opcodes or code.step:
        return True
    return code.family.opcodes[0].timing.memory == "store"


def remove_dead_code(items: list[Item]) -> None:
    """Take out the instructions that nothing with an effect depends on."""
    program = codes(items)
    writers = _users(program, writing=True)
    pending = [code for code in program if _has_effect(code)]
    needed = set(pending)
    while pending:
        for piece in pending.pop().reads:
            for part in piece.parts:
                for writer in writers.pop(part, ()):
                    if writer not in needed:
                        needed.add(writer)
                        pending.append(writer)
    remove(items, set(program) - needed)


def fuse_conversions(items: list[Item], target: Target) -> None:
    """Loads can widen, and stores can narrow, for nothing."""
    program = codes(items)
    if not any(code.family.name.startswith(_WIDENING + _NARROWING) for code in program):
        return
    writers, readers = _users(program, writing=True), _users(program, writing=False)
    fused = set()
    for block in blocks(items):
        order = {item: position for position, item in enumerate(block)}
        for code in block:
            if isinstance(code, Code) and code.family.name.startswith(_WIDENING + _NARROWING):
                accesses = _partners(code, writers, readers, order)
                if accesses and _fuse(code, accesses, target):
                    fused.add(code)
    remove(items, fused)


def _sides(conversion: Code) -> tuple[Slice, Slice]:
    """Its narrow operand and its wide one."""
    result, source = conversion.writes[0], conversion.reads[0]
    return (source, result) if conversion.family.name.startswith(_WIDENING) else (result, source)


def _partners(conversion: Code, writers: _Users, readers: _Users, order: dict[Item, int]) -> list[Code]:
    """The loads that feed only this conversion, or the stores that alone take its result. Empty if there are others."""
    narrow, _ = _sides(conversion)
    widens = conversion.family.name.startswith(_WIDENING)
    theirs, ours = (writers, readers) if widens else (readers, writers)
    if not all(len(theirs[part]) == 1 and ours[part] == [conversion] for part in narrow.parts):
        return []
    accesses = list(dict.fromkeys(theirs[part][0] for part in narrow.parts))
    shifts = conversion.reads[1:]
    shift_made = max((order.get(writer, -1) for shift in shifts for writer in writers[shift.parts[0]]), default=-1)
    for access in accesses:
        if access.family.name.rstrip("+") not in ("load", "store") or order.get(access, -1) <= shift_made:
            return []
        moved = access.operands[0]
        if not isinstance(moved, Slice) or not set(moved.parts) <= set(narrow.parts):
            return []
    return accesses


def _fuse(conversion: Code, accesses: list[Code], target: Target) -> bool:
    """Have the accesses convert, if there are such instructions."""
    narrow, wide = _sides(conversion)
    ratio, name = wide.size // narrow.size, conversion.family.name
    stem = ("vlda." if name.startswith(_WIDENING) else "vst.") + name.removeprefix("v")
    changes = []
    for access in accesses:
        moved, pointer, offset = access.operands
        assert isinstance(moved, Slice)
        family = f"{stem}+" if access.family.name.endswith("+") else stem
        piece = wide.part((moved.start - narrow.start) * ratio, moved.size * ratio)
        operands = [piece, *conversion.operands[2:], pointer, offset]
        if not target.slots(family, *operands):
            return False
        changes.append((operands, target.family(family, len(operands))))
    for access, change in zip(accesses, changes, strict=True):
        access.change(*change)
        access.modes = conversion.modes
    return True
