"""The element-wise operations of a kernel, on one element of any type."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from iron.codegen import float_bits
from iron.codegen.expansions import EXPANSIONS, LONG
from iron.codegen.scalar import integers, routines, soft_float
from iron.codegen.scalar.pairs import Pair
from iron.codegen.scalar.words import Word, WordWriter
from iron.codegen.terms import FORMATS, Term, span_of_type, unsigned
from iron.codegen.vector.builder import Builder
from iron.codegen.vector.lanes import SHARED, lanes_for, shared_name, shared_routine
from iron.ir.dtypes import BF16, BOOL, F32, INT32, INT64, DType, is_float
from iron.ir.program import Function, VectorUnit

Element = Word | Pair
"""An int64 is a pair. A float is its bits, and any other type is extended to a word as its sign says."""


def from_bits(word: Word, dtype: DType) -> Word:
    """The element whose bits these are, extended by zeros."""
    if dtype.itemsize == 4:
        return word
    word = word.within(span_of_type(BOOL if dtype == BOOL else unsigned(dtype)))
    return word if is_float(dtype) else integers.wrap(word, dtype)


def to_bits(word: Word, dtype: DType) -> Word:
    """An element's bits, extended by zeros."""
    return integers.wrap(word, unsigned(dtype))


class ScalarArithmetic:
    """What `Term` and the kernel's expressions ask of scalar code."""

    def __init__(self, writer: WordWriter) -> None:
        self.writer = writer

    def constant(self, bits: int, dtype: DType) -> Element:
        word = self.writer.word(bits)
        return Pair(word, word.like(bits >> 32)) if dtype == INT64 else from_bits(word, dtype)

    def apply(self, op: str, args: Sequence[Any], source: DType, result: DType) -> Element:
        """`source` is the type of the last operand."""
        if op == "cast" or (op == "bitcast" and source == result):
            return self.cast(args[0], source, result)
        if op == "bitcast":
            return from_bits(to_bits(args[0], source), result)
        if op == "where":
            condition, chosen, other = args
            merged: Element = other.unless(condition, chosen)
            return merged
        if op in EXPANSIONS and op not in LONG:
            expanded: Element = EXPANSIONS[op](*(Term(self, arg, source) for arg in args)).value
            return expanded
        if not is_float(source):
            return integers.apply(op, args, source)
        if op in float_bits.OPERATIONS:
            element: Element = float_bits.apply(op, Term(self, args[0], source), Term(self, args[-1], source)).value
            return element
        if op in _ON_VECTOR_UNIT:
            return from_bits(self.writer.call(f"{op}_{source}", args)[0], source)
        a, b = (self._as_float32(arg, source) for arg in args)
        if op == "subtract":
            op, b = "add", b ^ FORMATS[F32].sign
        return self.cast(_SOFT_FLOAT[op](a, b)[0], F32, result)

    def compare(self, op: str, a: Element, b: Element, dtype: DType) -> Word:
        return integers.low_word(self.apply(op, [a, b], dtype, BOOL))

    def _as_float32(self, x: Element, source: DType) -> Word:
        if source == BOOL and isinstance(x, Word):
            return x.like(0).unless(x, FORMATS[F32].one)
        if not is_float(source):
            return soft_float.from_integer(x, source.kind == "i")
        assert isinstance(x, Word)
        return x << 16 if source == BF16 else x

    def cast(self, x: Element, source: DType, target: DType) -> Element:
        if source == target:
            return x
        if not (is_float(source) or is_float(target)):
            return integers.cast(x, source, target)
        if target == BOOL:
            return (x & FORMATS[source].magnitude).differs(0)
        single = self._as_float32(x, source)
        if is_float(target):
            return single if target == F32 else soft_float.to_bfloat16(single)
        return integers.cast(Pair(*soft_float.float_to_pair(single)), INT64, target)


_SOFT_FLOAT = {"add": soft_float.float_add, "multiply": soft_float.float_multiply, "divide": soft_float.float_divide}
_ON_VECTOR_UNIT = [name for name in LONG if name not in _SOFT_FLOAT]
"""A whole vector of these is far quicker than one in soft floats, and has the same bits as a tile."""


def _on_vector_unit(op: str, dtype: DType, target: VectorUnit) -> Function:
    builder = Builder()
    argument = builder.fresh(INT32, 1)
    lanes = builder.splat(argument, dtype, lanes_for(op, dtype, target))
    computed = builder.view(builder.call(shared_name(op, dtype), [lanes], lanes), unsigned(dtype))
    result = builder.op("first", INT32, 1, builder.registers(computed)[0])
    return Function(0, (argument,), None, builder.finish([result]), ordered=False, results=(result,))


for _dtype in FORMATS:
    routines.MAKERS |= {f"{op}_{_dtype}": partial(_on_vector_unit, op, _dtype) for op in _ON_VECTOR_UNIT}
routines.MAKERS |= {shared_name(op, dtype): partial(shared_routine, op, dtype) for op, dtype in SHARED}
