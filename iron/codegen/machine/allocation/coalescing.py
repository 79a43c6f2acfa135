"""Removing copies, by putting both their ends in one virtual register."""

from collections import defaultdict

from iron.codegen.machine.allocation.liveness import Liveness
from iron.codegen.machine.code import (
    ACCUMULATOR,
    Code,
    Item,
    Register,
    Slice,
    blocks,
    codes,
    resolve_merges,
)
from iron.codegen.machine.target import Target

_ACCUMULATING = ("vmac", "vmsc", "vadd", "vsub")


def coalesce(items: list[Item], target: Target) -> None:
    """Merge the two ends of a copy, and a carried accumulator with its next value, wherever their lives are apart.

    The copies that remain are cut into pieces that one instruction can move.
    """
    merger, program = _Merger(Liveness(items)), codes(items)
    for code in program:
        if code.family.name.split(".")[0] in _ACCUMULATING and code.writes[0].register.file == ACCUMULATOR:
            result, addend = code.writes[0].resolved(), code.reads[0].resolved()
            if addend.register.carried:
                merger.merge(result, addend)
    for code in program:
        if copy := code.copy:
            to, source = copy[0].resolved(), copy[1].resolved()
            if not merger.merge(to, source):
                merger.merge(source, to)
    resolve_merges(items)
    for block in blocks(items):
        kept: list[Item] = []
        for item in block:
            if not isinstance(item, Code):
                kept.append(item)
            elif not (item.copy and item.writes == item.reads):
                kept += target.narrowed(item)
        block[:] = kept


class _Merger:
    def __init__(self, live: Liveness) -> None:
        self.masks, self.calls = live.masks, live.calls
        self.pinned: dict[tuple[str, int], int] = defaultdict(int)
        """For each physical register, the points at which a virtual one is live that can be nowhere else."""
        for register in live.uses:
            if register.pinned:
                self.pinned[_only_place(register)] |= self.masks[register.parts[0]]

    def merge(self, piece: Slice, into: Slice) -> bool:
        """Have the register of `piece` become part of that of `into`, if it can."""
        gone, kept = piece.register, into.register
        home = Slice(kept, into.start - piece.start, gone.size)
        if (
            gone is kept
            or gone.file != kept.file
            or home.start % home.size
            or not 0 <= home.start <= kept.size - home.size
        ):
            return False
        if gone.zero_top or gone.padded or kept.zero_top or kept.padded:
            return False
        if gone.starts and (gone.starts != kept.starts or gone.size != kept.size):
            return False
        pairs = list(zip(gone.parts, home.parts, strict=True))
        if any(self.masks[ours] & self.masks[theirs] for ours, theirs in pairs):
            return False
        if kept.starts and not gone.starts:
            life = self.masks[gone.parts[0]]
            if kept.pinned and kept.size > 1:  # For those, the colouring's hints must do.
                return False
            if life & self.calls or (kept.pinned and life & self.pinned[_only_place(kept)]):
                return False
            if kept.pinned:
                self.pinned[_only_place(kept)] |= life
        for ours, theirs in pairs:
            self.masks[theirs] |= self.masks[ours]
        gone.merged, kept.carried = home, gone.carried or kept.carried
        return True


def _only_place(register: Register) -> tuple[str, int]:
    assert register.starts
    return register.file, register.starts[0]
