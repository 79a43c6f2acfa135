"""Where the arguments of a function go. This is Peano's convention, so that its functions and ours can call each other.

Pointers go in p0 to p5. Results come back in r0 and r1, and scalars go in the rest of r0 to r7. Vectors go in x0, x2
and so on, results first again. Words that find no register lie just below the caller's sp, the first at the top.
"""

from collections.abc import Sequence
from typing import Literal

from iron.codegen.machine.code import WORD, StackSlot
from iron.device.isa.bundles import Convention
from iron.ir.program import Operand, Value

Kind = Literal["pointer", "word", "two words", "vector"]
_VECTORS = [f"x{number}" for first in (0, 1) for number in range(first, 12, 2)]


def kinds_of(pointers: int, values: Sequence[Operand]) -> list[Kind]:
    """Our own functions take their pointers first."""
    kinds: list[Kind] = ["pointer"] * pointers
    return kinds + ["vector" if isinstance(value, Value) and value.lanes > 1 else "word" for value in values]


def result_places(convention: Convention, kinds: Sequence[Kind]) -> list[str]:
    """The register in which a function returns each of its results."""
    scalars, vectors = iter(convention.scalar_arguments), iter(_VECTORS)
    return [next(vectors if kind == "vector" else scalars) for kind in kinds]


def argument_places(
    convention: Convention, kinds: Sequence[Kind], results: Sequence[str], role: Literal["incoming", "outgoing"]
) -> list[str | StackSlot]:
    """A register or a stack slot for each word of the arguments, the low word of a pair first."""
    scalars = [name for name in convention.scalar_arguments if name not in results]
    vectors = [name for name in _VECTORS if name not in results]
    registers = {
        "pointer": list(convention.pointer_arguments),
        "word": scalars,
        "two words": scalars,
        "vector": vectors,
    }
    places: list[str | StackSlot] = []
    on_stack = 0
    for kind in kinds:
        free = registers[kind]
        words = 2 if kind == "two words" else 1
        if len(free) >= words:
            places += [free.pop(0) for _ in range(words)]
        else:  # A pair is never split, and its low word has the lower address.
            assert kind != "vector", "the core program passes few enough vectors"
            places += [StackSlot(WORD, role, on_stack + n) for n in reversed(range(words))]
            on_stack += words
    return places
