"""Addresses: pointer registers that step through memory, and running sums in place of multiplied counters."""

from __future__ import annotations

from msgspec import Struct, field

from iron.codegen.machine.builder import Block, Scalar
from iron.codegen.machine.code import Code, Extent, Operand, Slice, move
from iron.ir.program import Address

Terms = tuple[tuple[str, int], ...]


class _Stream(Struct):
    """A pointer register, `position` bytes from where its terms point."""

    register: Slice
    position: int
    start: int
    stride: int | None
    """How far it goes in one trip, if it steps with every access of a hardware loop."""
    last: Code | None = None


class _Counter(Struct):
    name: str
    block: Block
    sums: dict[tuple[int | None, Terms], tuple[Slice, int]] = field(default_factory=dict)
    """Each running sum, with its step."""


class Addressing:
    def __init__(self, pointers: list[Slice], scalars: dict[str, Scalar], ordered: bool) -> None:
        self.pointers, self.scalars, self.ordered = pointers, scalars, ordered
        self.counters: list[_Counter] = []
        self.streams: dict[tuple[int, Terms, bool], _Stream] = {}

    def enter(self, counter: str, body: Block) -> None:
        self.streams = {}
        self.counters.append(_Counter(counter, body))

    def leave(self) -> None:
        """Step everything on to the next trip."""
        counter = self.counters.pop()
        for stream in self.streams.values():
            if stream.stride is not None:
                self._step(counter.block, stream, stream.start + stream.stride)
        for register, step in counter.sums.values():
            counter.block.emit("add", register, register, counter.block.addend(step))
        self.streams = {}

    def _is_fixed(self, terms: Terms, counter: _Counter) -> bool:
        """Whether, but for that counter, nothing in the terms changes inside its loop."""
        return not counter.block.varies(self.scalars[name] for name, _ in terms if name in self.scalars)

    def sum(self, block: Block, pointer: int | None, terms: Terms) -> Scalar:
        """A pointer argument, or 0, plus multiples of counters and scalars."""
        factors = dict(terms)
        counter = next((counter for counter in reversed(self.counters) if counter.name in factors), None)
        if counter and counter.block.setup and self._is_fixed(terms, counter):
            if (pointer, terms) not in counter.sums:
                start = self.sum(counter.block.setup, pointer, _without(terms, counter.name))
                register = counter.block.register("r")
                register.register.carried = True
                counter.block.setup.emit("mov", register, start)
                counter.sums[pointer, terms] = register, factors[counter.name]
            return counter.sums[pointer, terms][0]
        if not terms:
            return 0 if pointer is None else self.pointers[pointer]
        name = max((name for name in factors if name in self.scalars), key=lambda n: block.varies([self.scalars[n]]))
        term = self.scalars[name] if factors[name] == 1 else block.arithmetic("mul", self.scalars[name], factors[name])
        return block.arithmetic("add", term, self.sum(block, pointer, _without(terms, name)))

    def access(self, block: Block, family: str, operands: list[Operand], address: Address, size: int) -> None:
        """Add a load or a store whose last two operands are still to come."""
        terms = tuple((str(name), factor) for name, factor in address.offset.terms)
        offset = address.offset.const
        # Loads and stores have pointers of their own, so that they can be any number of stages apart.
        key = (address.pointer, terms, family.startswith(("st", "vst")))
        if key not in self.streams:
            self.streams[key] = self._open(block, address.pointer, terms, offset)
        stream = self.streams[key]
        name = f"pointer {address.pointer}"
        extent = Extent(name, name, terms, range(offset, offset + size), self.ordered)
        code = Code(family, [*operands, stream.register, offset - stream.position], extent)
        if stream.stride is not None:
            self._step(block, stream, offset)
        elif not code.forms({}):
            _advance(block, stream, offset)
        code.operands[-1] = offset - stream.position
        block.items.append(code)
        stream.last = code

    def _open(self, block: Block, pointer: int, terms: Terms, offset: int) -> _Stream:
        register, stride = block.register("p"), None
        register.register.carried = True
        if block.setup and block.loop and block.loop.hardware and self._is_fixed(terms, self.counters[-1]):
            name = self.counters[-1].name
            block, stride, terms = block.setup, dict(terms).get(name, 0), _without(terms, name)
        base = self.sum(block, pointer, terms)
        assert isinstance(base, Slice)
        block.items.append(move(register, base))
        stream = _Stream(register, 0, offset, stride)
        if stride is not None:
            _advance(block, stream, offset)
        return stream

    def _step(self, block: Block, stream: _Stream, position: int) -> None:
        """Have the last access leave the pointer at `position`."""
        if stream.last and position != stream.position:
            code, step = stream.last, position - stream.position
            code.family += "+"
            code.operands[-1] = step
            slots = {form.opcode.slot for form in code.forms({})}
            code.operands[-1] = 0
            # A long step goes in a register also where an immediate would rule out one of the load slots.
            fits = slots == {form.opcode.slot for form in code.forms({})}
            code.operands[-1] = step if fits else block.scalar(step, "m")
        stream.position = position


def _advance(block: Block, stream: _Stream, position: int) -> None:
    if step := position - stream.position:
        short = Code("padd+", [stream.register, step]).forms({})
        block.emit("padd+", stream.register, step if short else block.scalar(step, "m"))
    stream.position = position


def _without(terms: Terms, name: str) -> Terms:
    return tuple(term for term in terms if term[0] != name)
