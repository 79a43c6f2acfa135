"""A compiled function, as plain data: its bytes, what is left to link in them, and what it costs."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from iron.codegen.machine.cycles import Step
from iron.codegen.machine.symbols import Fixup
from iron.device.isa import instruction_set
from iron.device.tiles import Architecture


class LoopReport(Struct, frozen=True):
    """An innermost loop. It takes `entry_cycles + (trips - stages + 1) * ii + exit_cycles`."""

    trips: int | Literal["run time", "forever"]
    entries: int
    """How often one call starts the loop, if every branch is taken and loops of unknown length make one trip."""
    ii: int
    bound: int
    """No interval is lower than this."""
    limit: str
    """What kept the interval from being lower."""
    stages: int
    entry_cycles: int
    exit_cycles: int
    multiplies: int
    """How many of the kernel's cycles issue a multiplication."""
    start: int
    """The offset of the kernel's first bundle in the routine."""


class Routine(Struct, frozen=True):
    """The machine code of one function, before its symbols have values."""

    architecture: Architecture
    code: bytes
    """A multiple of 16 bytes, with 0 for every symbol."""
    relocations: tuple[Fixup, ...]
    labels: Mapping[str, int]
    sources: tuple[tuple[int, int | None], ...]
    """The offset of each lock operation, call and stop, in order, with its `source`."""
    loops: tuple[LoopReport, ...]
    timeline: tuple[Step, ...]
    frame: int
    """The bytes of stack that it takes itself."""
    stack: int
    """With those of the routines that it calls."""
    cycles: int
    """Of one call without stalls, as `cycles.total_cycles` counts them."""
    peano_frame: int = 0
    """An estimate of the stack that Peano's code for the same function would take."""

    @property
    def size(self) -> int:
        return len(self.code)

    def kernel(self, loop: LoopReport) -> list[list[str]]:
        """The instructions of each bundle of a loop's kernel in Peano's syntax, without the fillers."""
        isa = instruction_set(self.architecture)
        names = {(each.bundle, each.slot): each.symbol.name for each in self.relocations}
        bundles, address = [], loop.start
        for _ in range(loop.ii):
            bundle = isa.bundle_at(self.code, address)
            shown = [each for each in bundle.instructions if not isa.is_filler(each)]
            bundles.append([each.text(names.get((address, each.opcode.slot))) for each in shown] or ["nop"])
            address += bundle.size
        return bundles
