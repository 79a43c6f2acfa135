"""Where the arguments of a function go. This is Peano's convention, so that its functions and ours can call each other.

Pointers go in p0 to p5. Results come back in r0 and r1, and scalars go in the rest of r0 to r7. Arguments that find no
register lie just below the caller's sp, the first at the top.
"""

from collections.abc import Sequence
from typing import Literal

from iron.codegen.machine.code import WORD, StackSlot
from iron.device.isa.bundles import Convention

Kind = Literal["pointer", "word", "two words"]


def argument_places(
    convention: Convention, kinds: Sequence[Kind], results: int, role: Literal["incoming", "outgoing"]
) -> list[str | StackSlot]:
    """A register or a stack slot for each word of the arguments, the low word of a pair first."""
    pointers, scalars = list(convention.pointer_arguments), list(convention.scalar_arguments[results:])
    places: list[str | StackSlot] = []
    on_stack = 0
    for kind in kinds:
        free = pointers if kind == "pointer" else scalars
        words = 2 if kind == "two words" else 1
        if len(free) >= words:
            places += [free.pop(0) for _ in range(words)]
        else:  # A pair is never split, and its low word has the lower address.
            places += [StackSlot(WORD, role, on_stack + n) for n in reversed(range(words))]
            on_stack += words
    return places
