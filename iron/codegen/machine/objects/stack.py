"""The stack that Peano's functions need, read from their machine code once it is linked."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from iron.device.isa import InstructionSet
from iron.device.isa.bundles import DecodeError
from iron.formats import core_elf, elf_file


class FunctionFrame(NamedTuple):
    """What one function's machine code does with the stack."""

    name: str
    frame: int
    calls: frozenset[int]
    jumps: frozenset[int]
    """To addresses outside it, once its frame is given back."""
    doubt: str | None
    """Why it may need more than this shows."""


class StackUse(NamedTuple):
    """The chain of calls that needs the most stack, outermost first."""

    chain: tuple[FunctionFrame, ...]
    doubt: str | None = None

    @property
    def nbytes(self) -> int:
        return sum(function.frame for function in self.chain)


def stack_uses(
    isa: InstructionSet, texts: Iterable[core_elf.Text], others: Mapping[int, StackUse]
) -> dict[int, StackUse]:
    """For the function at each address. `others` are those outside the texts that they may call."""
    functions = {
        symbol.value: _read_function(isa, text, symbol) for text in texts for symbol in text.functions if symbol.size
    }
    callees = {address: (function.calls | function.jumps) & functions.keys() for address, function in functions.items()}
    try:
        order = list(TopologicalSorter(callees).static_order())
    except CycleError as cycle:
        return dict.fromkeys(functions, StackUse((), f"{functions[cycle.args[1][0]].name} is recursive"))
    deepest = dict(others)
    for address in order:
        deepest[address] = _deepest(functions[address], deepest)
    return deepest


def _deepest(function: FunctionFrame, callees: Mapping[int, StackUse]) -> StackUse:
    unnamed = StackUse((), f"{function.name} goes to code that has no name")
    called = [callees.get(address, unnamed) for address in sorted(function.calls)]
    uses = [
        StackUse((function,), function.doubt),
        *(StackUse((function, *use.chain), use.doubt) for use in called),
        *(callees.get(address, unnamed) for address in sorted(function.jumps)),
    ]
    doubt = next((use.doubt for use in uses if use.doubt), None)
    return StackUse(max(uses, key=lambda use: use.nbytes).chain, doubt)


def _read_function(isa: InstructionSet, text: core_elf.Text, symbol: elf_file.Symbol) -> FunctionFrame:
    start = symbol.value - text.address
    try:
        instructions = [
            each for bundle in isa.decode(text.code[start : start + symbol.size]) for each in bundle.instructions
        ]
    except DecodeError:
        return FunctionFrame(symbol.name, 0, frozenset(), frozenset(), f"{symbol.name} has an unknown instruction")
    frame, calls, jumps, doubt = 0, set(), set(), None
    for instruction in instructions:
        control = instruction.opcode.control
        number = next((operand for operand in instruction.operands if isinstance(operand, int)), None)
        if any(access.register == "sp" for access in instruction.effects.writes):
            if number is None:
                doubt = f"{symbol.name} moves the stack pointer by an amount that is known only at run time"
            elif instruction.opcode.steps:
                # The stack grows upwards. Start-up code sets the pointer, and does not step.
                frame += max(number, 0)
        elif control == "call" and number is None:
            doubt = f"{symbol.name} calls through a pointer"
        elif control == "call" and number is not None:
            calls.add(number)
        elif control == "jump" and number is not None and not 0 <= number - symbol.value < symbol.size:
            jumps.add(number)
    return FunctionFrame(symbol.name, frame, frozenset(calls), frozenset(jumps), doubt)
