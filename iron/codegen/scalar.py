"""Tile arithmetic as scalar loops over flat buffers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import assert_never

from iron.codegen import scalar_ops
from iron.codegen.code import Code, element_type, memref_type, register_type
from iron.device.tiles import WORD
from iron.ir.affine import Affine, Nonlinear
from iron.ir.arithmetic import identity
from iron.ir.dtypes import BF16, BOOL, INT32, DType, bits_of
from iron.ir.kernel import Apply, Buffer, Const, Expr, IndexValue, Load, MatMul, Reduce, Ref, Scalar, Store

_NONLINEAR = {"mul": "multiply", "floordiv": "floor_divide", "mod": "remainder", "min": "minimum", "max": "maximum"}
Position = Sequence[str]
"""An i32 counter for each axis."""


def buffer_type(buffer: Buffer) -> str:
    return memref_type(-(-buffer.nbytes // WORD) * WORD, buffer.dtype)


class ScalarLoops:
    def __init__(self, code: Code, buffers: Sequence[Buffer], memrefs: Mapping[int, str]) -> None:
        """`memrefs` has the value that stands for each buffer at the moment."""
        self.code, self.buffers, self.memrefs = code, buffers, memrefs
        self.scalars: dict[str, tuple[str, DType]] = {}

    def index(self, index: Affine, dtype: DType = INT32) -> str:
        code, kind = self.code, register_type(dtype)
        terms = []
        for term, coefficient in index.terms:
            if isinstance(term, Nonlinear):
                operands = [self.index(side, dtype) for side in (term.left, term.right)]
                value = scalar_ops.apply(code, _NONLINEAR[term.op], operands, dtype, dtype)
            else:
                value = scalar_ops.cast(code, *self.scalars[term], dtype)
            terms.append((value, coefficient))
        return self._sum(terms, index.const, kind)

    def _sum(self, terms: Sequence[tuple[str, int]], const: int = 0, kind: str = "i32") -> str:
        code = self.code
        parts = [v if c == 1 else code.op("arith.muli", kind, v, code.constant(c, kind)) for v, c in terms if c]
        total, *rest = parts + [code.constant(const, kind)] * bool(const or not parts)
        for part in rest:
            total = code.op("arith.addi", kind, total, part)
        return total

    def address(self, ref: Ref, at: Position) -> str:
        """The stored position of an element."""
        code, buffer = self.code, self.buffers[ref.buffer]
        start = [(self.index(ref.offset), 1)] * (ref.offset != Affine())
        flat = self._sum([*start, *zip(at, ref.strides, strict=True)])
        if buffer.layout:
            digits = []
            for size, stride in reversed(buffer.layout.logical_order(buffer.shape)):
                radix = code.constant(size, "i32")
                digits.append((code.op("arith.remui", "i32", flat, radix), stride))
                flat = code.op("arith.divui", "i32", flat, radix)
            flat = self._sum(digits)
        return code.convert("arith.index_cast", flat, "i32", "index")

    def load(self, ref: Ref, at: Position) -> str:
        buffer = self.buffers[ref.buffer]
        value = self.code.value("load", "", (self.memrefs[ref.buffer], self.address(ref, at)), buffer_type(buffer))
        return self.change_form(value, buffer.dtype, to_memory=False)

    def save(self, ref: Ref, at: Position, value: str) -> None:
        buffer = self.buffers[ref.buffer]
        operands = (
            self.change_form(value, buffer.dtype, to_memory=True),
            self.memrefs[ref.buffer],
            self.address(ref, at),
        )
        self.code.do("store", "", operands, buffer_type(buffer))

    def change_form(self, value: str, dtype: DType, to_memory: bool) -> str:
        """Between an element's type in a register and its type in memory or in a call."""
        if dtype not in (BF16, BOOL):
            return value
        name = "arith.bitcast" if dtype == BF16 else "arith.extui" if to_memory else "arith.trunci"
        return self.code.convert(name, value, *(register_type(dtype), element_type(dtype))[:: 1 if to_memory else -1])

    def value(self, expr: Expr, at: Position = ()) -> str:
        match expr:
            case Const(bits, dtype):
                return self.code.constant(bits, register_type(dtype))
            case Scalar(name):
                return self.scalars[name][0]
            case IndexValue(index, dtype):
                return self.index(index, dtype)
            case Load(ref):
                return self.load(ref, at)
            case Apply(op, args, dtype):
                return scalar_ops.apply(self.code, op, [self.value(arg, at) for arg in args], args[-1].dtype, dtype)
            case Reduce(op, arg, shape, axes, dtype):
                with self._accumulate(op, dtype, [shape[axis] for axis in axes]) as (inner, terms):
                    counters = (iter(at), iter(inner))
                    terms.append(self.value(arg, [next(counters[axis in axes]) for axis in range(len(shape))]))
                return terms[-1]
            case MatMul():
                return self._dot(expr, *at)
            case _:
                assert_never(expr)

    def word(self, expr: Expr) -> str:
        """The bits of a scalar, extended to an i32 by zeros."""
        value, kind = self.value(expr), register_type(expr.dtype)
        name = "arith.bitcast" if kind == "f32" else "arith.extui"
        return value if kind == "i32" else self.code.convert(name, value, kind, "i32")

    def _dot(self, product: MatMul, row: str, column: str) -> str:
        code, wide = self.code, product.wide

        def widened(load: Load, *at: str) -> str:
            return scalar_ops.cast(code, self.load(load.ref, at), load.dtype, wide)

        with self._accumulate("add", wide, product.a.ref.shape[1:]) as ((k,), terms):
            factors = [widened(product.a, row, k), widened(product.b, k, column)]
            terms.append(scalar_ops.apply(code, "multiply", factors, wide, wide))
        total = terms[-1]
        if product.acc:
            total = scalar_ops.apply(code, "add", [widened(product.acc, row, column), total], wide, wide)
        return scalar_ops.cast(code, total, wide, product.dtype)

    @contextmanager
    def _accumulate(self, op: str, dtype: DType, shape: Sequence[int]) -> Iterator[tuple[Position, list[str]]]:
        """Folds the term that the body appends, and then appends the result."""
        code, kind, terms = self.code, register_type(dtype), list[str]()
        cell = code.variable(kind)
        code.set(cell, kind, code.constant(bits_of(identity(op, dtype), dtype), kind))
        with self._loops(shape) as at:
            yield at, terms
            code.set(cell, kind, scalar_ops.apply(code, op, [code.get(cell, kind), terms[0]], dtype, dtype))
        terms.append(code.get(cell, kind))

    @contextmanager
    def _loops(self, shape: Sequence[int]) -> Iterator[Position]:
        with ExitStack() as stack:
            yield [stack.enter_context(self.code.loop(size)) for size in shape]

    def store(self, stmt: Store) -> None:
        with self._loops(stmt.dest.shape) as at:
            self.save(stmt.dest, at, self.value(stmt.value, at))
