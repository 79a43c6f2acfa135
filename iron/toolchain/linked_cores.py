"""Checking the programs that Peano linked against a core's memories, which nothing in AMD's tools does by name.

Their linker script allows eight times the program memory that there is, and no tool looks at the stack, which lies
directly below a core's buffers. So both are read here from each linked ELF file: the size from its sections, and the
stack from the machine code of its functions.
"""

import warnings
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from iron.device.isa import InstructionSet, instruction_set
from iron.device.isa.bundles import DecodeError
from iron.device.tiles import PROGRAM_BYTES
from iron.formats import core_elf, elf_file
from iron.ir.diagnostics import FitError, Note
from iron.ir.physical import CoreImage

_LARGEST = 5


class Function(NamedTuple):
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

    chain: tuple[Function, ...]
    doubt: str | None = None

    @property
    def nbytes(self) -> int:
        return sum(function.frame for function in self.chain)


def check_linked_core(core: CoreImage, data: bytes) -> None:
    """Refuse a program that overflows the core's program memory or its stack. Warn if the stack has no bound."""
    file = elf_file.read(data)
    texts = core_elf.texts(file)
    size = max((text.address + len(text.code) for text in texts), default=0)
    if size > PROGRAM_BYTES:
        symbols = sorted((symbol for text in texts for symbol in text.functions), key=lambda symbol: -symbol.size)
        raise FitError(
            f"core {core.name!r} has {size} bytes of program as Peano compiles it, and a core holds {PROGRAM_BYTES}",
            core.loc,
            [(None, f"{symbol.size} for {symbol.name}") for symbol in symbols[:_LARGEST] if symbol.size],
            "use iron.range() for loops, or spread the work over more cores",
        )
    use = stack_use(file)
    if use.nbytes > core.stack:
        notes: list[Note] = [(None, f"{function.frame} for {function.name}") for function in use.chain]
        raise FitError(
            f"core {core.name!r} needs {use.nbytes} bytes of stack as Peano compiles it, and has {core.stack}",
            core.loc,
            notes,
            f"give it @core(stack={use.nbytes})",
        )
    if use.doubt:
        message = f"the stack of core {core.name!r} cannot be checked, since {use.doubt}"
        warnings.warn_explicit(message, UserWarning, core.loc.file, core.loc.line)


def stack_use(file: elf_file.ElfFile) -> StackUse:
    """The most stack that a linked program needs. Where it has a doubt, that is only a lower bound."""
    isa = instruction_set(core_elf.architecture(file))
    functions = {
        symbol.value: _read_function(isa, text, symbol)
        for text in core_elf.texts(file)
        for symbol in text.functions
        if symbol.size
    }
    callees = {address: (function.calls | function.jumps) & functions.keys() for address, function in functions.items()}
    try:
        order = list(TopologicalSorter(callees).static_order())
    except CycleError as cycle:
        return StackUse((), f"{functions[cycle.args[1][0]].name} is recursive")
    deepest: dict[int, StackUse] = {}
    for address in order:
        deepest[address] = _deepest(functions[address], deepest)
    return deepest.get(0, StackUse((), "its ELF file names no function at address 0"))


def _deepest(function: Function, callees: Mapping[int, StackUse]) -> StackUse:
    unnamed = StackUse((), f"{function.name} goes to code that has no name")
    called = [callees.get(address, unnamed) for address in sorted(function.calls)]
    uses = [
        StackUse((function,), function.doubt),
        *(StackUse((function, *use.chain), use.doubt) for use in called),
        *(callees.get(address, unnamed) for address in sorted(function.jumps)),
    ]
    doubt = next((use.doubt for use in uses if use.doubt), None)
    return StackUse(max(uses, key=lambda use: use.nbytes).chain, doubt)


def _read_function(isa: InstructionSet, text: core_elf.Text, symbol: elf_file.Symbol) -> Function:
    start = symbol.value - text.address
    try:
        instructions = [
            each for bundle in isa.decode(text.code[start : start + symbol.size]) for each in bundle.instructions
        ]
    except DecodeError:
        return Function(symbol.name, 0, frozenset(), frozenset(), f"{symbol.name} has an unknown instruction")
    frame, calls, jumps, doubt = 0, set(), set(), None
    for instruction in instructions:
        control = instruction.opcode.control
        number = next((operand for operand in instruction.operands if isinstance(operand, int)), None)
        if any(access.register == "sp" for access in instruction.effects.writes):
            if number is None:
                doubt = f"{symbol.name} moves the stack pointer by an amount that is known only at run time"
            elif (
                instruction.opcode.steps
            ):  # The stack grows upwards. Start-up code sets the pointer, and does not step.
                frame += max(number, 0)
        elif control == "call" and number is None:
            doubt = f"{symbol.name} calls through a pointer"
        elif control == "call" and number is not None:
            calls.add(number)
        elif control == "jump" and number is not None and not 0 <= number - symbol.value < symbol.size:
            jumps.add(number)
    return Function(symbol.name, frame, frozenset(calls), frozenset(jumps), doubt)
