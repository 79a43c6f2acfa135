"""Where each register lies in a core's state, and what it holds when the core starts."""

from functools import cache
from random import Random
from typing import NamedTuple

from iron.device.isa import InstructionSet
from iron.sim.vliw.native.state import REGISTER_BYTES

LOOP_REGISTERS = ("ls", "le", "lc")
_SET_AT_RESET = ("crmcden", "crscden")


class ByteRun(NamedTuple):
    """Adjacent bytes of a register. Where it has fewer bits than they hold, the others are zero."""

    offset: int
    nbytes: int
    bits: int


class RegisterStorage:
    """The files lie one after another. A part takes at least a word, so that every scalar reads as 32 bits."""

    def __init__(self, isa: InstructionSet) -> None:
        self._parts: dict[str, ByteRun] = {}
        end = 0
        for file in sorted(isa.registers.files.values(), key=lambda file: -file.part_bits):
            for part in file.parts:
                self._parts[part] = ByteRun(end, max(4, file.part_bytes), file.part_bits)
                end += self._parts[part].nbytes
        assert end <= REGISTER_BYTES
        self.runs = {name: self._joined(parts) for name, parts in isa.registers.parts.items()}
        """Each register's pieces, lowest first."""

    def _joined(self, parts: tuple[str, ...]) -> tuple[ByteRun, ...]:
        runs: list[ByteRun] = []
        for run in (self._parts[part] for part in parts):
            if runs and runs[-1].offset + runs[-1].nbytes == run.offset and runs[-1].bits == 8 * runs[-1].nbytes:
                last = runs.pop()
                run = ByteRun(last.offset, last.nbytes + run.nbytes, last.bits + run.bits)
            runs.append(run)
        return tuple(runs)

    def at_reset(self, rubbish: bool) -> bytes:
        """The loop count and the control and status registers are defined. The others are zero, or rubbish."""
        data, random = bytearray(REGISTER_BYTES), Random(0)
        for name, (offset, nbytes, bits) in self._parts.items():
            if name in _SET_AT_RESET or name.endswith("sign1"):
                value = 1
            elif name == "lc" or name.startswith(("cr", "sr")) or name.endswith("sign0") or not rubbish:
                value = 0
            else:
                value = random.getrandbits(bits)
            data[offset : offset + nbytes] = value.to_bytes(nbytes, "little")
        return bytes(data)


layout_of = cache(RegisterStorage)


@cache
def registers_at_reset(isa: InstructionSet, rubbish: bool) -> bytes:
    """The bytes of all registers at the start. With `rubbish`, code cannot count on zeros in them."""
    return layout_of(isa).at_reset(rubbish)
