"""Assignments to tiles as loops over their elements, in a main function or in a function of their own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, assert_never

from iron.codegen.scalar import integers
from iron.codegen.scalar.arithmetic import Element, ScalarArithmetic, from_bits
from iron.codegen.scalar.pairs import Pair
from iron.codegen.scalar.words import Word, WordWriter
from iron.codegen.terms import Span
from iron.ir import program as ir
from iron.ir.affine import Affine
from iron.ir.arithmetic import identity
from iron.ir.dtypes import INT32, INT64, UINT32, DType, bits_of
from iron.ir.interleaving import apart
from iron.ir.kernel import SUMS, Apply, Buffer, Const, Expr, IndexValue, Load, MatMul, Reduce, Ref, Scalar, Store, nodes

Position = Sequence[Word]
"""A counter for each axis."""


class Start(NamedTuple):
    """Where a reference's first element lies: at a pointer, plus a sum of words with their coefficients."""

    pointer: int
    constant: int
    terms: Sequence[tuple[Word, int]]


def byte_offset(terms: Sequence[tuple[Word, int]], constant: int) -> Affine:
    """A sum of words as the offset of an `Address`, whose linear terms the back ends turn into stepping pointers."""
    offset = Affine(constant)
    for word, coefficient in terms:
        operand = word.operand
        offset += operand * coefficient if isinstance(operand, int) else Affine.of(operand.name) * coefficient
    return offset


class ElementWriter(ABC):
    """Writes expressions and assignments. A subclass says how its function gets at buffers and outer scalars."""

    _sums: Element
    """Of the product whose result is being written."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self.buffers, self.writer = buffers, WordWriter()
        self.arithmetic = ScalarArithmetic(self.writer)

    @abstractmethod
    def start(self, ref: Ref) -> Start:
        """In elements of the buffer's row-major order."""

    @abstractmethod
    def outer_value(self, expr: Scalar | IndexValue) -> Element: ...

    def value(self, expr: Expr, at: Position = ()) -> Element:
        match expr:
            case Const(bits, dtype):
                return self.arithmetic.constant(bits, dtype)
            case Scalar() | IndexValue():
                return self.outer_value(expr)
            case Load(ref) if ref == SUMS:
                return self._sums
            case Load(ref):
                return self._load(ref, at)
            case Apply("look_up", (Load(table), index)):
                (position,), line = words_of(self.value(index, at)), self.buffers[table.buffer].shape[-1]
                return self._load(Ref(table.buffer, table.offset, (1,), (1,)), [position + (position & -line)])
            case Apply(op, args, dtype):
                return self.arithmetic.apply(op, [self.value(arg, at) for arg in args], args[-1].dtype, dtype)
            case Reduce():
                return self._reduce(expr, at)
            case MatMul():
                return self._dot(expr, *at)
            case _:
                assert_never(expr)

    def assign(self, stmt: Store) -> None:
        if parts := apart(stmt):
            for part in parts:
                self.assign(part)
            return

        def one_element(at: Position, carried: Sequence[Word]) -> Sequence[Word]:
            self._store(stmt.dest, at, self.value(stmt.value, at))
            return carried

        self._loops(stmt.dest.shape, one_element)

    def _address(self, ref: Ref, at: Position) -> ir.Address:
        buffer, start = self.buffers[ref.buffer], self.start(ref)
        terms, constant = [*start.terms, *zip(at, ref.strides, strict=True)], start.constant
        if buffer.layout:
            rest = sum((word * coefficient for word, coefficient in terms), self.writer.word(constant))
            rest, terms, constant = rest.within(Span(0, buffer.size - 1)), [], 0
            for size, stride in reversed(buffer.layout.logical_order(buffer.shape)):
                rest, digit = integers.divide(rest, rest.like(size), signed=True)
                terms.append((digit, stride))
        return ir.Address(start.pointer, byte_offset(terms, constant) * buffer.dtype.itemsize)

    def _load(self, ref: Ref, at: Position) -> Element:
        address, dtype = self._address(ref, at), self.buffers[ref.buffer].dtype

        def load(distance: int, size: int) -> Word:
            result = self.writer.fresh()
            self.writer.emit(ir.Load(result, ir.Address(address.pointer, address.offset + distance), size))
            return Word(self.writer, result)

        return Pair(load(0, 4), load(4, 4)) if dtype == INT64 else from_bits(load(0, dtype.itemsize), dtype)

    def _store(self, ref: Ref, at: Position, element: Element) -> None:
        address, size = self._address(ref, at), min(self.buffers[ref.buffer].dtype.itemsize, 4)
        for n, word in enumerate(words_of(element)):
            part = ir.Address(address.pointer, address.offset + 4 * n)
            self.writer.emit(ir.Store(self.writer.value(word), part, size))

    def _loops(
        self,
        shape: Sequence[int],
        body: Callable[[Position, Sequence[Word]], Sequence[Word]],
        carried: Sequence[Word] = (),
        outer: Position = (),
    ) -> Sequence[Word]:
        if not shape:
            return body(outer, carried)
        return self.writer.loop(shape[0], lambda i, words: self._loops(shape[1:], body, words, (*outer, i)), carried)

    def _fold(self, op: str, dtype: DType, shape: Sequence[int], term: Callable[[Position], Element]) -> Element:
        def step(at: Position, carried: Sequence[Word]) -> Sequence[Word]:
            return words_of(self.arithmetic.apply(op, [_element_of(carried), term(at)], dtype, dtype))

        first = self.arithmetic.constant(bits_of(identity(op, dtype), dtype), dtype)
        return _element_of(self._loops(shape, step, words_of(first)))

    def _reduce(self, reduce: Reduce, at: Position) -> Element:
        def term(inner: Position) -> Element:
            kept, folded = iter(at), iter(inner)
            position = [next(folded if axis in reduce.axes else kept) for axis in range(len(reduce.shape))]
            return self.value(reduce.arg, position)

        return self._fold(reduce.op, reduce.dtype, [reduce.shape[axis] for axis in reduce.axes], term)

    def _dot(self, product: MatMul, row: Word, column: Word) -> Element:
        arithmetic, wide = self.arithmetic, product.wide

        def widened(load: Load, *at: Word) -> Element:
            return arithmetic.cast(self._load(load.ref, at), load.dtype, wide)

        def term(depth: Position) -> Element:
            factors = [widened(product.a, row, *depth), widened(product.b, *depth, column)]
            return arithmetic.apply("multiply", factors, wide, wide)

        total = self._fold("add", wide, product.a.ref.shape[1:], term)
        if product.acc:
            total = arithmetic.apply("add", [widened(product.acc, row, column), total], wide, wide)
        self._sums = total
        return self.value(product.result)


def words_of(element: Element) -> list[Word]:
    """The one or two words of an element, the low one first."""
    return [element.low, element.high] if isinstance(element, Pair) else [element]


def _element_of(words: Sequence[Word]) -> Element:
    return Pair(*words) if len(words) == 2 else words[0]


class _Outlined(ElementWriter):
    """The caller computes whatever is the same for every element, so that like statements share a function."""

    def __init__(self, store: Store, buffers: Sequence[Buffer]) -> None:
        super().__init__(buffers)
        self.origins: dict[int, Affine] = {}
        """For each buffer, in the order of the pointers, the element that its pointer points to."""
        self.arguments: dict[Expr, ir.Value] = {}
        self.start(store.dest)
        self.assign(store)

    def start(self, ref: Ref) -> Start:
        origin = self.origins.setdefault(ref.buffer, Affine() if self.buffers[ref.buffer].layout else ref.offset)
        pointer, rest = list(self.origins).index(ref.buffer), ref.offset - origin
        if not rest.terms:
            return Start(pointer, rest.const, ())
        return Start(pointer, 0, [(self._argument(IndexValue(rest)), 1)])

    def _argument(self, expr: Expr) -> Word:
        if expr not in self.arguments:
            self.arguments[expr] = self.writer.fresh()
        return from_bits(Word(self.writer, self.arguments[expr]), expr.dtype)

    def outer_value(self, expr: Expr) -> Element:
        if expr.dtype != INT64:
            return self._argument(expr)
        upper = Apply("right_shift", (expr, Const(32, INT64)), INT64)
        return Pair(self._argument(Apply("cast", (expr,), UINT32)), self._argument(Apply("cast", (upper,), INT32)))

    def value(self, expr: Expr, at: Position = ()) -> Element:
        if isinstance(expr, Apply) and not any(isinstance(node, Load) for node in nodes(expr)):
            return self.outer_value(expr)
        return super().value(expr, at)


def outline(store: Store, buffers: Sequence[Buffer]) -> ir.Invocation:
    """An assignment as a scalar function. Any assignment can be one."""
    outlined = _Outlined(store, buffers)
    pointers = tuple(ir.Pointer(number, at * buffers[number].dtype.itemsize) for number, at in outlined.origins.items())
    function = ir.Function(len(pointers), tuple(outlined.arguments.values()), None, outlined.writer.finish(), True)
    return ir.Invocation(function, pointers, tuple(outlined.arguments))
