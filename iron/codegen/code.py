"""Straight-line MLIR operations with structured control flow, ready for a template to lay out."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from iron.ir.dtypes import BF16, BOOL, F32, DType


class Instruction(NamedTuple):
    form: str
    """Which line of `templates/core.mlir.j2` prints it."""
    depth: int
    result: str
    name: str
    operands: tuple[str, ...]
    types: tuple[str, ...]


def register_type(dtype: DType) -> str:
    """A bfloat16 is held as its bits, so that no back end rounds it in a mode of its own."""
    return "f32" if dtype == F32 else "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def element_type(dtype: DType) -> str:
    return "bf16" if dtype == BF16 else "i8" if dtype == BOOL else register_type(dtype)


def memref_type(nbytes: int, dtype: DType) -> str:
    return f"memref<{nbytes // dtype.itemsize}x{element_type(dtype)}>"


class Code:
    def __init__(self) -> None:
        self._prologue: list[Instruction] = []
        self._body: list[Instruction] = []
        self._constants: dict[tuple[object, str], str] = {}
        self._numbers, self._depth = count(), 0

    @property
    def instructions(self) -> list[Instruction]:
        return self._prologue + self._body

    def fresh(self) -> str:
        return f"%{next(self._numbers)}"

    def do(self, form: str, name: str, operands: tuple[str, ...], *types: str) -> None:
        self._body.append(Instruction(form, self._depth, "", name, operands, types))

    def value(self, form: str, name: str, operands: tuple[str, ...], *types: str) -> str:
        self._body.append(Instruction(form, self._depth, self.fresh(), name, operands, types))
        return self._body[-1].result

    def op(self, name: str, kind: str, *operands: str) -> str:
        return self.value("op", name, operands, kind)

    def convert(self, name: str, operand: str, source: str, target: str) -> str:
        return self.value("convert", name, (operand,), source, target)

    def compare(self, predicate: str, kind: str, a: str, b: str) -> str:
        return self.value("op", f"arith.cmp{kind[0]} {predicate},", (a, b), kind)

    def select(self, kind: str, condition: str, a: str, b: str) -> str:
        return self.op("arith.select", kind, condition, a, b)

    def constant(self, bits: int, kind: str) -> str:
        """Integers are taken modulo their width. Floats are given by their bits."""
        if (bits, kind) not in self._constants:
            half = 1 << (32 if kind == "index" else int(kind[1:])) - 1
            text = (
                f"0x{bits:08X}" if kind == "f32" else str(bits if kind == "i1" else (bits + half) % (2 * half) - half)
            )
            self._prologue.append(Instruction("op", 0, self.fresh(), "arith.constant", (text,), (kind,)))
            self._constants[bits, kind] = self._prologue[-1].result
        return self._constants[bits, kind]

    def variable(self, kind: str) -> str:
        """A cell on the stack, which LLVM keeps in a register."""
        self._prologue.append(Instruction("variable", 0, self.fresh(), "", (), (f"memref<{kind}>",)))
        return self._prologue[-1].result

    def get(self, variable: str, kind: str) -> str:
        return self.value("load", "", (variable, ""), f"memref<{kind}>")

    def set(self, variable: str, kind: str, value: str) -> None:
        self.do("store", "", (value, variable, ""), f"memref<{kind}>")

    @contextmanager
    def region(self, form: str, *operands: str, closer: str = "end") -> Iterator[None]:
        self.do(form, "", operands)
        self._depth += 1
        yield
        self._depth -= 1
        self.do(closer, "", ())

    @contextmanager
    def loop(self, trips: str | int) -> Iterator[str]:
        """Counts in i32, from 0."""
        if trips == 1:
            yield self.constant(0, "i32")
            return
        counter, stop = self.fresh(), self.constant(trips, "i32") if isinstance(trips, int) else trips
        with self.region("for", counter, self.constant(0, "i32"), stop, self.constant(1, "i32")):
            yield counter
