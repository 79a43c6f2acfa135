"""LLVM instructions and loops, ready for a template to lay out."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from msgspec import Struct, field

from iron.codegen.llvm.intrinsics import I32, VOID, WORDS, Type

Result = Type | tuple[Type, ...]
"""A tuple is a structure."""


class Typed(NamedTuple):
    """An LLVM operand: its type and its text."""

    type: Result
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


class LlvmLine(NamedTuple):
    """One LLVM instruction."""

    form: str
    """Which line of `templates/kernels.ll.j2` prints it."""
    result: Typed
    name: str
    operands: tuple[object, ...]


class Phi(NamedTuple):
    """A value that a loop carries, with what it is on the first trip and on the next."""

    result: Typed
    first: Typed
    next: Typed


class LlvmBlock(Struct):
    """A function's body, a loop that is entered at least once, or a branch."""

    label: str
    trips: Typed | None = None
    """Of a loop."""
    condition: Typed | None = None
    """Of a branch, whose `phis` stand after it."""
    entered_from: str = ""
    phis: list[Phi] = field(default_factory=list)
    lines: list[LlvmLine | LlvmBlock] = field(default_factory=list)

    @property
    def last_label(self) -> str:
        """Of the basic block in which the lines so far end."""
        return next((f"{line.label}.done" for line in reversed(self.lines) if isinstance(line, LlvmBlock)), self.label)


def word(number: int) -> Typed:
    """A constant of type i32."""
    return Typed(I32, str(number))


class LlvmWriter:
    """Collects the instructions of one function, and the intrinsics that it must declare."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self.blocks = prefix, [LlvmBlock("entry")]
        self.declarations: dict[str, tuple[Result, tuple[Result, ...]]] = {}
        self.from_accumulators: set[Typed] = set()
        """Values that are no more than casts or pieces of one with an accumulator's type."""
        self._numbers = count()

    def fresh(self, kind: Result) -> Typed:
        return Typed(kind, "" if kind == VOID else f"%t{next(self._numbers)}")

    def emit(self, form: str, kind: Result, name: str, *operands: object, depth: int = -1) -> Typed:
        line = LlvmLine(form, self.fresh(kind), name, operands)
        self.blocks[depth].lines.append(line)
        if form in ("convert", "shuffle") and any(map(self._is_accumulator, operands[:2])):
            self.from_accumulators.add(line.result)
        return line.result

    def _is_accumulator(self, x: object) -> bool:
        assert isinstance(x, Typed) and isinstance(x.type, Type)
        return x in self.from_accumulators or x.type.element == "i64" or (x.type.lanes > 0 and x.type.bits > WORDS.bits)

    def call(self, name: str, kind: Result, *args: Typed) -> Typed:
        """Calls one of the generation's intrinsics."""
        return self.call_declared(self.prefix + name, kind, *args)

    def call_declared(self, name: str, kind: Result, *args: Typed) -> Typed:
        self.declarations[name] = kind, tuple(arg.type for arg in args)
        return self.emit("call", kind, name, *args)

    def convert(self, name: str, x: Typed, kind: Type) -> Typed:
        return x if x.type == kind else self.emit("convert", kind, name, x)

    def shuffle(self, a: Typed, b: Typed, lanes: Sequence[int | str]) -> Typed:
        assert isinstance(a.type, Type)
        return self.emit("shuffle", Type(a.type.element, len(lanes)), "", a, b, lanes)
