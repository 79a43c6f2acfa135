"""Checking the programs that Peano linked against a core's memories, which nothing in AMD's tools does by name.

Their linker script allows eight times the program memory that there is, and no tool looks at the stack, which lies
directly below a core's buffers. So both are read here from each linked ELF file: the size from its sections, and the
stack from the machine code of its functions.
"""

import warnings

from iron.codegen.machine.objects.stack import StackUse, stack_uses
from iron.device.isa import instruction_set
from iron.device.tiles import PROGRAM_BYTES
from iron.formats import core_elf, elf_file
from iron.ir.diagnostics import FitError, Note
from iron.ir.physical import CoreImage

_LARGEST = 5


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
    uses = stack_uses(instruction_set(core_elf.architecture(file)), core_elf.texts(file), {})
    return uses.get(0, StackUse((), "its ELF file names no function at address 0"))
