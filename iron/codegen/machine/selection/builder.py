"""Writing machine code: constants, and getting the pieces of a vector into one register.

A vector is a tuple of chunks of 32 bytes, so that to split, join or reinterpret one costs nothing until an
instruction needs it whole. Even then, a chunk is usually written in its final place to begin with.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from iron.codegen.machine.code import ACCUMULATOR, VECTOR, Code, Item, Operand, Register, Repeat, Slice
from iron.codegen.machine.symbols import LinkValue
from iron.codegen.machine.target import Target
from iron.ir.dtypes import as_int32

Scalar = Slice | LinkValue | int
_SHORT_ADDENDS = range(-64, 64)


class Splat(NamedTuple):
    """A chunk with the low bits of a scalar in every lane."""

    scalar: Scalar
    bits: int


Chunk = Slice | Splat | None
"""None is undefined."""
Chunks = tuple[Chunk, ...]
ZERO = Splat(0, 32)


def chunks_of(register: Slice) -> Chunks:
    """Each part of a register, the lowest first."""
    return tuple(register.part(n) for n in range(register.size))


def pieces(chunks: Chunks, size: int) -> Iterator[Chunks]:
    """Some chunks in groups of `size`."""
    return (chunks[start : start + size] for start in range(0, len(chunks), size))


class CodeBuilder:
    """Adds code to one list: a function's top level, a loop's set-up, or the body of a loop or a conditional."""

    def __init__(
        self, target: Target, items: list[Item], parent: CodeBuilder | None = None, loop: Repeat | None = None
    ) -> None:
        self.target, self.items = target, items
        self.pipelined = loop is not None and loop.pipelined
        self.depth: int = parent.depth if parent else 0
        """The number of loops around the code."""
        self.makers: dict[Register, CodeBuilder] = parent.makers if parent else {}
        self.setup: CodeBuilder | None = None
        if loop:
            self.depth += 1
            self.setup = CodeBuilder(target, loop.setup, parent)
        self.known: dict[Hashable, Slice] = {}
        """What has been made since the last loop or call, and need not be made again."""

    def register(self, file: str, size: int = 1, starts: Sequence[int] | None = None) -> Slice:
        register = Register(file, size, starts)
        self.makers[register] = self
        return register.whole

    def pinned(self, name: str) -> Slice:
        """A new virtual register that must be this physical one."""
        file, start = self.target.place_of(name)
        return self.register(file, len(self.target.isa.registers.parts[name]), (start,))

    def emit(self, family: str, *operands: Operand, modes: Mapping[str, int] | None = None) -> Code:
        """`modes` are the values that the instruction needs in control registers. A later pass sets them."""
        code = self.target.code(family, *operands)
        code.modes = modes
        self.items.append(code)
        return code

    def make(
        self, family: str, file: str, size: int, *operands: Operand, modes: Mapping[str, int] | None = None
    ) -> Slice:
        """Emit an instruction whose first operand is a new register, and give that."""
        result = self.register(file, size)
        self.emit(family, result, *operands, modes=modes)
        return result

    def move(self, to: Slice, source: Scalar) -> None:
        if isinstance(source, Slice):
            self.items.append(self.target.move(to, source))
        else:
            self.emit("mov", to, as_int32(source) if isinstance(source, int) else source)

    def varies(self, inputs: Iterable[Chunk | Scalar]) -> bool:
        """Whether any of these may change from one trip of this builder's loop to the next."""
        for each in inputs:
            value = each.scalar if isinstance(each, Splat) else each
            if isinstance(value, Slice) and self.makers[value.register].depth >= self.depth:
                return True
        return False

    def once(self, key: Hashable, inputs: Iterable[Chunk | Scalar], make: Callable[[CodeBuilder], Slice]) -> Slice:
        """Made before a pipelined loop if its inputs allow, and only the first time that it is asked for."""
        builder = self
        if self.setup and self.pipelined and not self.varies(inputs):
            builder = self.setup
        if key not in builder.known:
            builder.known[key] = make(builder)
        return builder.known[key]

    def scalar(self, value: Scalar, file: str = "r", starts: range | None = None) -> Slice:
        """In a register of that file, at one of `starts`. A step of 2 there asks for the low half of a pair."""
        size = starts.step if starts else 1
        if isinstance(value, Slice) and (register := value.resolved().register).file == file:
            if starts is None:
                return value
            if register.size == size and set(self.target.starts(register)) <= set(starts):
                return register.whole

        def make(builder: CodeBuilder) -> Slice:
            result = builder.register(file, size, starts)
            builder.move(result.part(0), value)
            return result

        return self.once((value, file, starts), [value], make)

    def arithmetic(self, family: str, *operands: Scalar) -> Slice:
        """The result of a scalar instruction that reads its operands from registers."""

        def make(builder: CodeBuilder) -> Slice:
            return builder.make(family, "r", 1, *map(builder.scalar, operands))

        return self.once((family, operands), operands, make)

    def add(self, a: Scalar, b: Scalar) -> Scalar:
        if isinstance(a, int):
            a, b = b, a
        if b == 0:
            return a
        if isinstance(a, int) and isinstance(b, int):
            return as_int32(a + b)
        if isinstance(a, LinkValue) and isinstance(b, int):
            return LinkValue(a.kind, a.name, a.offset + b)

        def make(builder: CodeBuilder) -> Slice:
            return builder.make("add", "r", 1, builder.scalar(a), builder.addend(b))

        return self.once(("add", a, b), [a, b], make)

    def addend(self, value: Scalar) -> Scalar:
        """As the last operand of an addition."""
        return value if isinstance(value, int) and value in _SHORT_ADDENDS else self.scalar(value)

    def gather(self, chunks: Chunks, file: str, size: int = 0) -> Slice:
        """The chunks side by side in one register of that file, with undefined ones after them up to `size`."""
        missing = max(size, self.target.grain(file)) - len(chunks)
        chunks = (*chunks, *[None] * missing)
        if (found := side_by_side(chunks)) and (found.register.file == file or found.register.undecided):
            found.register.file, found.register.undecided = file, False
            return found
        if file == ACCUMULATOR and set(chunks) <= {ZERO, None} and not self.pipelined:
            return self._assemble(chunks, file)  # A second clear is cheaper than a copy.
        return self.once((chunks, file), chunks, lambda builder: builder._assemble(chunks, file, builder is not self))

    def _assemble(self, chunks: Chunks, file: str, hoisted: bool = False) -> Slice:
        first = chunks[0]
        uniform = isinstance(first, Splat) and set(chunks) <= {first, None}
        if uniform and isinstance(first, Splat) and file == VECTOR and len(chunks) <= 2:
            if len(chunks) == 1:
                return self.gather((first, first), file).part(0)
            return self.make(f"vbcst.{first.bits}", file, 2, self.scalar(first.scalar))
        result = self.register(file, len(chunks))
        if uniform and first == ZERO and self.target.slots("vclr", result):
            self.emit("vclr", result)
            return result
        if file == VECTOR and chunks[1:] == (ZERO,):
            if self.pipelined:
                result.register.zero_top, chunks = True, chunks[:1]
            result.register.padded = hoisted
        done = 0
        while done < len(chunks):
            done += self._fill(result.part(done, len(chunks) - done), chunks[done:])
        return result

    def _fill(self, room: Slice, chunks: Chunks) -> int:
        """Put the first few chunks at the start of `room`, and say how many."""
        grain = self.target.grain(room.register.file)
        if not any(chunks[:grain]):
            return grain
        source = self._leading(room, chunks)
        register = source.register
        fits = register is not room.register and (register.undecided or register.file == room.register.file)
        own = self.makers[register].depth == self.depth and not (register.carried or register.zero_top)
        register.undecided = False
        if fits and own and source.is_whole and not room.register.padded and not isinstance(chunks[0], Splat):
            register.merged = room.part(0, source.size)
        else:
            self.move(room.part(0, source.size), source)
        return source.size

    def _leading(self, room: Slice, chunks: Chunks) -> Slice:
        """As many of the first chunks as one copy can take to the start of `room`."""
        first, grain = chunks[0], self.target.grain(room.register.file)
        sizes = [size for size in (4, 2, 1) if grain <= size <= room.size and room.start % size == 0]
        if isinstance(first, Splat) and 2 in sizes and chunks[1] == first:
            return self.gather((first, first), VECTOR)
        for size in sizes:
            found = side_by_side(chunks[:size])
            if found and size >= self.target.grain(found.register.file):
                return found
        if grain > 1:
            return self.gather(chunks[:grain], VECTOR)
        if isinstance(first, Splat):
            return self.gather((first, first), VECTOR).part(0)
        # Half of the smallest accumulator, which has no name until it is in a vector.
        assert first is not None
        half = first.resolved()
        return self.gather(chunks_of(half.part(-(half.start % 2), 2)), VECTOR).part(half.start % 2)


def side_by_side(chunks: Chunks) -> Slice | None:
    """The piece of a register that holds the chunks already, if there is one."""
    if not isinstance(chunks[0], Slice):
        return None
    whole = chunks[0].resolved().part(0, len(chunks))
    if whole.start % whole.size or whole.start + whole.size > whole.register.size:
        return None
    for n, chunk in enumerate(chunks):
        if chunk is not None and not (isinstance(chunk, Slice) and chunk.resolved() == whole.part(n)):
            return None
    return whole
