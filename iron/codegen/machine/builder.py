"""Writing machine code: constants, and getting the pieces of a vector into one register.

A vector is a tuple of chunks of 32 bytes, so that to split, join or reinterpret one costs nothing until an
instruction needs it whole. Even then, a chunk is usually written in its final place to begin with.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from iron.codegen.machine.code import AIE2, Code, Item, Operand, Register, Repeat, Slice, move
from iron.ir.dtypes import as_int32

Scalar = Slice | int


class Splat(NamedTuple):
    """A chunk with the low bits of a scalar in every lane."""

    scalar: Scalar
    bits: int


Chunk = Slice | Splat | None
"""None is undefined."""
Chunks = tuple[Chunk, ...]
ZERO = Splat(0, 32)


def chunks_of(register: Slice) -> Chunks:
    return tuple(register.part(n) for n in range(register.size))


class Block:
    """Where code is being added: a function's top level, a loop's set-up, or a loop's body."""

    def __init__(self, items: list[Item], parent: Block | None = None, loop: Repeat | None = None) -> None:
        self.items, self.loop = items, loop
        self.depth: int = parent.depth + (loop is not None) if parent else 0
        self.makers: dict[Register, Block] = parent.makers if parent else {}
        self.setup = Block(loop.setup, parent) if loop else None
        self.known: dict[Hashable, Slice] = {}
        """What has been made since the last loop, and need not be made again."""

    def register(self, file: str | None, size: int = 1, starts: Sequence[int] | None = None) -> Slice:
        register = Register(file, size, starts)
        self.makers[register] = self
        return register.whole

    def emit(self, family: str, *operands: Operand) -> Code:
        assert family in AIE2.families, family
        code = Code(family, list(operands))
        self.items.append(code)
        return code

    def make(self, family: str, file: str, size: int, *operands: Operand) -> Slice:
        result = self.register(file, size)
        self.emit(family, result, *operands)
        return result

    def varies(self, inputs: Iterable[Chunk | Scalar]) -> bool:
        """Whether any of these changes from one trip of this block's loop to the next."""
        values = (value.scalar if isinstance(value, Splat) else value for value in inputs)
        return any(self.makers[v.register].depth >= self.depth for v in values if isinstance(v, Slice))

    def once(self, key: Hashable, inputs: Iterable[Chunk | Scalar], make: Callable[[Block], Slice]) -> Slice:
        """Made before a hardware loop if its inputs allow, and only the first time that it is asked for."""
        outside = self.setup if self.loop and self.loop.hardware and not self.varies(inputs) else None
        block = outside or self
        if key not in block.known:
            block.known[key] = make(block)
        return block.known[key]

    def scalar(self, value: Scalar, file: str = "r", starts: range | None = None) -> Slice:
        """In a register of that file, at one of `starts`. A step of 2 there asks for the low half of a pair."""
        size = starts.step if starts else 1
        if isinstance(value, Slice):
            register = value.resolved().register
            if register.file == file and starts is None:
                return value
            if register.file == file and register.size == size and set(register.choices) <= set(starts or ()):
                return register.whole

        def make(block: Block) -> Slice:
            result = block.register(file, size, starts)
            block.emit("mov", result.part(0), as_int32(value) if isinstance(value, int) else value)
            return result

        return self.once((value, file, starts), [value], make)

    def arithmetic(self, family: str, a: Scalar, b: Scalar) -> Slice:
        def make(block: Block) -> Slice:
            return block.make(family, "r", 1, block.scalar(a), block.addend(b) if family == "add" else block.scalar(b))

        return self.once((family, a, b), [a, b], make)

    def addend(self, value: Scalar) -> Scalar:
        return value if isinstance(value, int) and -64 <= value < 64 else self.scalar(value)

    def gather(self, chunks: Chunks, file: str, size: int = 0) -> Slice:
        """The chunks side by side in one register, with undefined ones after them up to `size`."""
        chunks = (*chunks, *[None] * (size - len(chunks)))
        if (found := _side_by_side(chunks)) and found.register.file in (file, None):
            found.register.file = file
            return found
        if file == "accumulator" and set(chunks) <= {ZERO, None} and not (self.loop and self.loop.hardware):
            return self._assemble(chunks, file)  # A second clear is cheaper than a copy.
        return self.once((chunks, file), chunks, lambda block: block._assemble(chunks, file, block is not self))

    def _assemble(self, chunks: Chunks, file: str, hoisted: bool = False) -> Slice:
        first = chunks[0]
        if isinstance(first, Splat) and set(chunks) <= {first, None}:
            if file == "accumulator" and first == ZERO:
                return self.make("vclr", file, max(len(chunks), 2)).part(0, len(chunks))
            if file == "vector" and len(chunks) == 1:
                return self.gather((first, first), file).part(0)
            if file == "vector":
                return self.make(f"vbcst.{first.bits}", file, 2, self.scalar(first.scalar))
        result = self.register(file, len(chunks))
        if file == "vector" and chunks[1:] == (ZERO,):
            if self.loop and self.loop.hardware:
                result.register.zero_top, chunks = True, chunks[:1]
            result.register.padded = hoisted
        done = 0
        while done < len(chunks):
            done += self._fill(result.part(done, len(chunks) - done), chunks[done:])
        return result

    def _fill(self, room: Slice, chunks: Chunks) -> int:
        """Put the first chunk or two at the start of `room`, and say how many."""
        first = chunks[0]
        pair = room.start % 2 == 0 and room.size >= 2
        if first is None:
            return 1
        if isinstance(first, Splat):
            size = 2 if pair and chunks[1] == first else 1
            source = self.gather((first, first), "vector").part(0, size)
        else:
            source = (pair and _side_by_side(chunks[:2])) or first.resolved()
            register = source.register
            own = self.makers[register].depth == self.depth and not (register.carried or register.zero_top)
            fits = register.file in (room.register.file, None) and register is not room.register
            if own and fits and not room.register.padded and source == register.whole:
                register.merged = room.part(0, source.size)
                return source.size
            register.file = register.bank
        self.items.append(move(room.part(0, source.size), source))
        return source.size


def _side_by_side(chunks: Chunks) -> Slice | None:
    if not isinstance(chunks[0], Slice):
        return None
    whole = chunks[0].resolved().part(0, len(chunks))
    if whole.start % whole.size or whole.start + whole.size > whole.register.size:
        return None
    placed = (c is None or (isinstance(c, Slice) and c.resolved() == whole.part(n)) for n, c in enumerate(chunks))
    return whole if all(placed) else None
