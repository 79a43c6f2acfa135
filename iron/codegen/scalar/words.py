"""Writing scalar instructions with Python's operators.

A `Word` is a 32-bit value together with the range that it is known to lie in. The ranges fold constants, drop
operations that change nothing and decide comparisons, so the code above this layer states the general case only.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from itertools import count

from iron.codegen.dead_code import without_dead_code
from iron.codegen.terms import Span
from iron.codegen.vector.evaluate import SCALAR
from iron.ir.dtypes import INT32, as_int32
from iron.ir.program import Call, Carry, Forever, If, Instruction, Loop, Merge, Op, Operand, OpName, Value

ANY_WORD = Span(-(2**31), 2**31 - 1)
TRUTH = Span(0, 1)


def _operator(name: OpName) -> Callable[[Word, Word | int], Word]:
    return lambda a, b: a.writer.op(name, a, b)


class Word:
    """The operators wrap, and `>>` is arithmetic. A shift must be by 0 to 31 places. Comparisons give 1 or 0."""

    BITS = 32

    def __init__(self, writer: WordWriter, operand: Operand, span: Span = ANY_WORD) -> None:
        self.writer, self.operand = writer, operand
        self.span = Span(operand, operand) if isinstance(operand, int) else span
        """Of the word as a signed number."""

    @property
    def constant(self) -> int | None:
        return self.operand if isinstance(self.operand, int) else None

    def like(self, number: Word | int) -> Word:
        return self.writer.word(number)

    def within(self, span: Span) -> Word:
        """The same word, which the caller knows to lie in a range."""
        return Word(self.writer, self.operand, Span(max(span.low, self.span.low), min(span.high, self.span.high)))

    def unless(self, condition: Word, other: Word | int) -> Word:
        return self.writer.op("choose", condition, other, self)

    def leading_zeros(self) -> Word:
        return self.writer.op("leading_zeros", self)

    def minimum(self, other: Word | int) -> Word:
        other = self.like(other)
        return self.unless(other.less(self), other).within(Span(ANY_WORD.low, min(self.span.high, other.span.high)))

    def maximum(self, other: Word | int) -> Word:
        other = self.like(other)
        return self.unless(self.less(other), other).within(Span(max(self.span.low, other.span.low), ANY_WORD.high))

    def __neg__(self) -> Word:
        return self.like(0) - self

    def __rsub__(self, other: int) -> Word:
        return self.like(other) - self

    __add__, __sub__, __mul__ = _operator("add"), _operator("subtract"), _operator("multiply")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    logical_right = _operator("shift_right_logical")
    equals, differs = _operator("is_equal"), _operator("is_unequal")
    less, below = _operator("is_less"), _operator("is_below")


LoopBody = Callable[[Word, Sequence[Word]], Sequence[Word]]
"""Takes the counter and the carried words, and gives the words to carry on."""


class WordWriter:
    """The body of one function. An operation is written once in a block, and reused there and in inner blocks."""

    def __init__(self) -> None:
        self._blocks: list[list[Instruction]] = [[]]
        self._known: ChainMap[object, tuple[Value, ...]] = ChainMap()
        self._numbers = count()

    def finish(self, results: Sequence[Value] = ()) -> tuple[Instruction, ...]:
        return without_dead_code(self._blocks[0], results)

    def emit(self, instruction: Instruction) -> None:
        self._blocks[-1].append(instruction)

    def fresh(self, lanes: int = 1) -> Value:
        return Value(f"w{next(self._numbers)}", INT32, lanes)

    def word(self, number: Word | int) -> Word:
        return number if isinstance(number, Word) else Word(self, as_int32(number))

    def value(self, word: Word) -> Value:
        """The word where the IR takes no constant."""
        if isinstance(word.operand, Value):
            return word.operand
        result = self.fresh()
        self.emit(Op(result, "constant", (word.operand,)))
        return result

    def op(self, name: OpName, *operands: Word | int) -> Word:
        args = [self.word(operand) for operand in operands]
        if name in _COMMUTATIVE and args[0].constant is not None:
            args.reverse()
        if all(arg.constant is not None for arg in args):
            return self.word(SCALAR[name](*(arg.constant for arg in args)))
        if (same := _unchanged_operand(name, args)) is not None:
            return same
        span = _span_of(name, [arg.span for arg in args])
        if span.low == span.high:
            return self.word(span.low)
        key = name, tuple(arg.operand for arg in args)
        if key not in self._known:
            self._known[key] = (self.fresh(),)
            self.emit(Op(self._known[key][0], *key))
        return Word(self, self._known[key][0], span)

    def call(self, routine: str, args: Sequence[Word | int], results: int = 1) -> list[Word]:
        """Calls a routine whose results depend on its arguments alone."""
        operands = tuple(self.word(arg).operand for arg in args)
        key = routine, operands
        if key not in self._known:
            self._known[key] = tuple(self.fresh() for _ in range(results))
            self.emit(Call(self._known[key], routine, (), operands))
        return [Word(self, value) for value in self._known[key]]

    def _nested(self, body: Callable[[], Sequence[Word]]) -> tuple[tuple[Instruction, ...], list[Value]]:
        self._blocks.append([])
        self._known = self._known.new_child()
        results = [self.value(word) for word in body()]
        self._known = self._known.parents
        return tuple(self._blocks.pop()), results

    def when(
        self,
        condition: Word,
        body: Callable[[], Sequence[Word]],
        otherwise: Sequence[Word] = (),
        source: int | None = None,
    ) -> Sequence[Word]:
        """What `body` gives unless the condition is 0, and else `otherwise`."""
        if condition.constant is not None:
            return body() if condition.constant else otherwise
        skipped = [self.value(word) for word in otherwise]
        inner, taken = self._nested(body)
        merges = tuple(Merge(self.fresh(), *pair) for pair in zip(taken, skipped, strict=True))
        self.emit(If(self.value(condition), merges, inner, source))
        return [Word(self, merge.after) for merge in merges]

    def loop(
        self, trips: Word | int, body: LoopBody, firsts: Sequence[Word] = (), source: int | None = None
    ) -> Sequence[Word]:
        """The words that the last trip carries on. A negative number of trips is none."""
        trips = self.word(trips)
        if trips.constant == 1:
            return body(self.word(0), firsts)

        def entered() -> Sequence[Word]:
            counter = self.fresh()
            carries, inner = self._carrying(body, Word(self, counter, Span(0, trips.span.high - 1)), firsts)
            self.emit(Loop(counter, trips.operand, carries, inner, source))
            return [Word(self, carry.after) for carry in carries]

        return self.when(self.word(0).less(trips), entered, firsts)

    def forever(self, body: LoopBody, firsts: Sequence[Word]) -> None:
        self.emit(Forever(*self._carrying(body, self.word(0), firsts)))

    def _carrying(
        self, body: LoopBody, counter: Word, firsts: Sequence[Word]
    ) -> tuple[tuple[Carry, ...], tuple[Instruction, ...]]:
        starts, insides = [self.value(word) for word in firsts], [self.fresh() for _ in firsts]
        inner, nexts = self._nested(lambda: body(counter, [Word(self, inside) for inside in insides]))
        return tuple(Carry(*values, self.fresh()) for values in zip(insides, starts, nexts, strict=True)), inner


_COMMUTATIVE = ("add", "multiply", "and", "or", "xor", "is_equal", "is_unequal")


def _unchanged_operand(name: OpName, args: Sequence[Word]) -> Word | None:
    """The operand that an operation gives back as it is."""
    if name == "choose":
        condition, chosen, other = args
        if condition.constant is not None:
            return chosen if condition.constant else other
        if chosen.operand == other.operand:
            return Word(chosen.writer, chosen.operand, chosen.span.union(other.span))
        return None
    x, number = args[0], args[-1].constant
    if number is None:
        return None
    match name:
        case "add" | "subtract" | "or" | "xor" | "shift_left" | "shift_right" | "shift_right_logical":
            unchanged = number == 0
        case "multiply":
            unchanged = number == 1
        case "and":
            is_low_mask = number >= 0 and number & (number + 1) == 0
            unchanged = number == -1 or (is_low_mask and Span(0, number).holds(x.span))
        case "is_unequal":
            unchanged = number == 0 and TRUTH.holds(x.span)
        case _:
            unchanged = False
    return x if unchanged else None


def _span_of(name: OpName, spans: Sequence[Span]) -> Span:
    """A range for the result, from those of the operands."""
    a, b = spans[0], spans[-1]
    natural = a.low >= 0 and b.low >= 0
    if name.startswith("shift"):
        b = Span(min(max(b.low, 0), 31), min(max(b.high, 0), 31))
    match name:
        case "add" | "subtract" | "multiply" | "shift_left" | "shift_right":
            corners = [SCALAR[name](x, y) for x in a for y in b]
            exact = Span(min(corners), max(corners))
            return exact if ANY_WORD.holds(exact) else ANY_WORD
        case "shift_right_logical" if a.low >= 0:
            return Span(a.low >> b.high, a.high >> b.low)
        case "shift_right_logical" if b.low > 0:
            return Span(0, 0xFFFF_FFFF >> b.low)
        case "and" if a.low >= 0 or b.low >= 0:
            return Span(0, min(span.high for span in spans if span.low >= 0))
        case "and" | "or" | "xor":
            bits = max(max(span.high, ~span.low).bit_length() for span in spans)
            return Span(0 if natural else -(1 << bits), (1 << bits) - 1)
        case "leading_zeros":
            return Span(32 - a.high.bit_length() if a.low >= 0 else 0, 32)
        case "choose":
            return spans[1].union(spans[2])
        case "is_equal" | "is_unequal" if a.high < b.low or b.high < a.low:
            return Span(0, 0) if name == "is_equal" else Span(1, 1)
        case "is_less" | "is_below" if name == "is_less" or natural:
            return Span(int(a.high < b.low), int(a.low < b.high))
        case "is_equal" | "is_unequal" | "is_below":
            return TRUTH
        case _:
            return ANY_WORD
