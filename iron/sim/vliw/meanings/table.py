"""The table from mnemonics to meanings, and what all meanings share: reading operands and writing results."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from iron.sim.vliw.errors import NotModelled
from iron.sim.vliw.native.lanes import Lanes
from iron.sim.vliw.operation import TracedInstruction

Meaning = Callable[..., Lanes | Sequence[Lanes] | None]
M = TypeVar("M", bound=Meaning)


class _Entry(NamedTuple):
    pattern: re.Pattern[str]
    function: Meaning
    by_hand: bool


_TABLE: list[_Entry] = []


def meaning(pattern: str, *, by_hand: bool = False) -> Callable[[M], M]:
    """Make a function the meaning of the instructions whose `Opcode.operation` matches.

    It gets the instruction, then what a load has loaded, then the operands that are read in the order of the syntax,
    and the pattern's named groups as keywords. It gives what a store stores, or a value for each operand that is
    written. If `by_hand`, it gets no operands, and does all its reading and writing through the `TracedInstruction`.
    """

    def register(function: M) -> M:
        _TABLE.append(_Entry(re.compile(pattern), function, by_hand))
        return function

    return register


def trace(op: TracedInstruction) -> None:
    """Run an instruction's meaning on symbolic operands, which leaves its stages in `op.module`."""
    found = [(entry, match) for entry in _TABLE if (match := entry.pattern.fullmatch(op.name))]
    if not found:
        raise NotModelled
    ((entry, match),) = found
    if entry.by_hand:
        entry.function(op, **match.groupdict())
        return
    inputs = [op.read(letter) for letter in op.inputs()]
    address = op.address() if op.opcode.addressing else None
    if address is not None and op.opcode.timing.memory == "load":
        inputs.insert(0, op.load(address, op.opcode.size))
    result = entry.function(op, *inputs, **match.groupdict())
    results = [result] if isinstance(result, Lanes) else result or []
    if address is not None and op.opcode.timing.memory == "store":
        op.store(address, results[0].resized(op.opcode.size))
    else:
        for letter, value in zip(op.outputs(), results, strict=True):
            op.write(letter, value)


def as_lanes(data: Lanes, lane_type: str) -> Lanes:
    """Bytes as unsigned lanes of the width of a type such as 16, s16, d16 or bf16."""
    return data.view(np.dtype(f"u{bits_of(lane_type) // 8}"))


def bits_of(lane_type: str) -> int:
    """The width of a lane type as a mnemonic spells it, such as 16 for "bf16"."""
    return int(lane_type.lstrip("sdubfp"))
