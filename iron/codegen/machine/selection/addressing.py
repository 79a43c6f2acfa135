"""Addresses: pointer registers that step through memory, and running sums in place of multiplied counters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from iron.codegen.machine.code import Code, Extent, Slice
from iron.codegen.machine.cycles import Region
from iron.codegen.machine.selection.builder import CodeBuilder, Scalar
from iron.codegen.machine.symbols import LinkValue
from iron.ir.program import Address

Terms = tuple[tuple[str, int], ...]
"""The names of counters and scalars, each with its factor."""

_MOST_RUNNING_SUMS = 12
_MOST_STREAMS = 6
"""Outside pipelined loops. Each holds one of the eight pointer registers."""


class BufferStart(NamedTuple):
    """The start of a buffer that a function accesses."""

    start: Scalar
    object: str
    """Pointers into different objects never alias."""
    region: Region


class _Stream(Struct):
    """A pointer register, `position` bytes from where its terms point."""

    register: Slice
    position: int
    start: int
    stride: int | None
    """How far it goes in one trip, if it goes on from trip to trip of a pipelined loop."""
    last: Code | None = None


class _Counter(Struct):
    name: str
    body: CodeBuilder
    most_sums: int
    sums: dict[tuple[Scalar, Terms], tuple[Slice, int]] = field(default_factory=dict)
    """Each running sum, with its step."""


class Addressing:
    """Turns the addresses of one function, and the counters of its loops, into registers."""

    def __init__(self, scalars: Mapping[str, Scalar], ordered: bool) -> None:
        self.scalars, self.ordered = scalars, ordered
        self.pointers: dict[int, BufferStart] = {}
        self._counters: list[_Counter] = []
        self._streams: dict[tuple[Scalar, Terms, bool], _Stream] = {}

    def forget(self) -> None:
        """Give up the pointer registers, since control flow follows."""
        self._streams = {}

    def enter(self, counter: str, body: CodeBuilder, calls: bool) -> None:
        """Start a loop. Few registers outlast a call, so a loop with `calls` keeps no sum but its counter."""
        self.forget()
        self._counters.append(_Counter(counter, body, 0 if calls else _MOST_RUNNING_SUMS))

    def leave(self) -> None:
        """Step everything on to the next trip."""
        counter = self._counters.pop()
        for stream in self._streams.values():
            if stream.stride is not None:
                _step(counter.body, stream, stream.start + stream.stride)
        for register, step in counter.sums.values():
            counter.body.emit("add", register, register, counter.body.addend(step))
        self.forget()

    def value(self, builder: CodeBuilder, name: str) -> Scalar:
        """Of a scalar or a counter."""
        if name in self.scalars:
            return self.scalars[name]
        counter = next(counter for counter in reversed(self._counters) if counter.name == name)
        return self._running_sum(counter, 0, ((name, 1),))

    def address(self, builder: CodeBuilder, address: Address) -> Scalar:
        start, terms = self.pointers[address.pointer].start, _terms(address)
        if isinstance(start, LinkValue):
            return self._sum(builder, builder.add(start, address.offset.const), terms)
        return builder.add(self._sum(builder, start, terms), address.offset.const)

    def access(self, builder: CodeBuilder, family: str, value: Slice, address: Address, size: int) -> None:
        """Add a load or a store of `size` bytes."""
        pointer, terms, offset = self.pointers[address.pointer], _terms(address), address.offset.const
        # Loads and stores have pointers of their own, so that they can be any number of stages apart.
        key = (pointer.start, terms, family.startswith("st"))
        stream = self._streams.pop(key, None) or self._open(builder, pointer.start, terms, offset)
        self._streams[key] = stream
        if not builder.pipelined and len(self._streams) > _MOST_STREAMS:
            del self._streams[next(iter(self._streams))]
        if builder.pipelined:  # Each access leaves the pointer at the next, so none needs an offset.
            _step(builder, stream, offset)
        elif not builder.target.slots(family, value, stream.register, offset - stream.position):
            _advance(builder, stream, offset)
        stream.last = builder.emit(family, value, stream.register, offset - stream.position)
        extent = range(offset, offset + size)
        stream.last.touches = Extent(pointer.object, pointer.object, pointer.region, key[:2], extent, self.ordered)

    def _is_fixed(self, start: Scalar, terms: Terms, counter: _Counter) -> bool:
        """Whether, but for that counter, nothing in the sum changes inside its loop."""
        return not counter.body.varies([start, *(self.scalars[name] for name, _ in terms if name in self.scalars)])

    def _sum(self, builder: CodeBuilder, start: Scalar, terms: Terms) -> Scalar:
        if not terms:
            return start
        factors = dict(terms)
        counter = next((counter for counter in reversed(self._counters) if counter.name in factors), None)
        if counter and counter.body.varies([start]):
            return builder.add(self._sum(builder, 0, terms), start)
        if counter and self._is_fixed(start, terms, counter):
            has_room = len(counter.sums) < counter.most_sums
            if has_room or (start, terms) in counter.sums:
                return self._running_sum(counter, start, terms)
        # What varies is added last, so that the rest can be made before the loop or kept as a running sum.
        name = max(factors, key=lambda name: (name in self.scalars, builder.varies([self.scalars.get(name)])))
        term = self.value(builder, name)
        if factors[name] != 1:
            term = builder.arithmetic("mul", term, factors[name])
        return builder.add(term, self._sum(builder, start, _without(terms, name)))

    def _running_sum(self, counter: _Counter, start: Scalar, terms: Terms) -> Slice:
        if (start, terms) not in counter.sums:
            setup = counter.body.setup
            assert setup
            register = counter.body.register("r")
            register.register.carried = True
            setup.move(register, self._sum(setup, start, _without(terms, counter.name)))
            counter.sums[start, terms] = register, dict(terms)[counter.name]
        return counter.sums[start, terms][0]

    def _open(self, builder: CodeBuilder, start: Scalar, terms: Terms, offset: int) -> _Stream:
        register, stride, position = builder.register("p"), None, 0
        steps = builder.pipelined
        register.register.carried = True
        if builder.setup and builder.pipelined and self._is_fixed(start, terms, self._counters[-1]):
            counter = self._counters[-1].name
            builder, stride, terms = builder.setup, dict(terms).get(counter, 0), _without(terms, counter)
        if isinstance(start, LinkValue):
            start, position = builder.add(start, offset), offset
        builder.move(register, self._sum(builder, start, terms))
        stream = _Stream(register, position, offset, stride)
        if steps:
            _advance(builder, stream, offset)
        return stream


def _step(builder: CodeBuilder, stream: _Stream, position: int) -> None:
    """Have the stream's last access leave the pointer at `position`."""
    if stream.last and position != stream.position:
        target, code = builder.target, stream.last
        family, operands = f"{code.family.name}+", code.operands[:-1]
        step: Scalar = position - stream.position
        # A long step goes in a register also where an immediate would rule out one of the load slots.
        if target.slots(family, *operands, step) != target.slots(family, *operands, 0):
            step = builder.scalar(step, "m")
        code.change([*operands, step], target.family(family, len(code.operands)))
    stream.position = position


def _advance(builder: CodeBuilder, stream: _Stream, position: int) -> None:
    if step := position - stream.position:
        fits = builder.target.slots("padd+", stream.register, step)
        builder.emit("padd+", stream.register, step if fits else builder.scalar(step, "m"))
    stream.position = position


def _terms(address: Address) -> Terms:
    return tuple((str(name), factor) for name, factor in address.offset.terms)


def _without(terms: Sequence[tuple[str, int]], name: str) -> Terms:
    return tuple(term for term in terms if term[0] != name)
