"""Small improvements to freshly selected code, in which each vector is still written once."""

from collections import defaultdict

from iron.codegen.machine.code import Code, Item, Part, Slice, blocks, codes, hardware_loops


def _users(items: list[Item]) -> tuple[dict[Part, list[Code]], dict[Part, list[Code]]]:
    """The writers and the readers of each part."""
    writers: dict[Part, list[Code]] = defaultdict(list)
    readers: dict[Part, list[Code]] = defaultdict(list)
    for code in codes(items):
        for found, slices in ((writers, code.writes), (readers, code.reads)):
            for part in (part for piece in slices for part in piece.parts):
                found[part].append(code)
    return writers, readers


def _remove(items: list[Item], unwanted: set[Code]) -> None:
    for block in blocks(items):
        block[:] = [item for item in block if item not in unwanted]


def remove_dead_code(items: list[Item]) -> None:
    zeros = {loop.zero for loop in hardware_loops(items)}
    while True:
        _, readers = _users(items)
        dead = {
            code
            for code in codes(items)
            if code.writes and not any(piece in zeros or any(map(readers.get, piece.parts)) for piece in code.writes)
        }
        if not dead:
            return
        _remove(items, dead)


def fuse_conversions(items: list[Item]) -> None:
    """Loads can widen, and stores can narrow, for nothing."""
    writers, readers = _users(items)
    fused = set()
    for block in blocks(items):
        order = {item: n for n, item in enumerate(block)}
        for code in (item for item in block if isinstance(item, Code)):
            widens = code.family.startswith(("vups", "vconv.fp32"))
            if not (widens or code.family.startswith(("vsrs", "vconv.bf16"))):
                continue
            (result,), (source, *shift) = code.writes, code.reads
            narrow, wide = (source, result) if widens else (result, source)
            theirs, ours = (writers, readers) if widens else (readers, writers)
            if not all(len(theirs[part]) == 1 and ours[part] == [code] for part in narrow.parts):
                continue
            accesses = [theirs[part][0] for part in narrow.parts]
            shift_made = max((order.get(writer, -1) for s in shift for writer in writers[s.parts[0]]), default=-1)
            if any(a.family.rstrip("+") not in ("load", "store") or order.get(a, -1) <= shift_made for a in accesses):
                continue
            size, family = wide.size // narrow.size, ("vlda." if widens else "vst.") + code.family[1:]
            replacements = [
                _converting(access, family, [wide.part(n * size, size), *shift]) for n, access in enumerate(accesses)
            ]
            if all(replacement.forms({}) for replacement in replacements):
                for access, replacement in zip(accesses, replacements, strict=True):
                    access.family, access.operands = replacement.family, replacement.operands
                fused.add(code)
    _remove(items, fused)


def _converting(access: Code, family: str, operands: list[Slice]) -> Code:
    return Code(family + "+" * access.family.endswith("+"), [*operands, *access.operands[-2:]])
