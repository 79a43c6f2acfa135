"""`Lanes`, the value that meanings compute with. It reads like a one-dimensional NumPy array, and emits LLVM.

Both operands of an operator have one type, and integers wrap. A number or a NumPy array takes the other operand's
type, and a single lane is broadcast. A scalar is one lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from iron.sim.vliw.native.stages import ISSUE, Stage, StagedValue

Operand: TypeAlias = "Lanes | int | float | NDArray[Any]"

_BOOL = np.dtype(np.bool_)
_FLOATS = {4: "float", 8: "double"}


def llvm_type(dtype: np.dtype[Any], count: int) -> str:
    """LLVM's name for a vector of so many lanes."""
    if dtype == _BOOL:
        return f"<{count} x i1>"
    return f"<{count} x {_FLOATS[dtype.itemsize] if dtype.kind == 'f' else f'i{8 * dtype.itemsize}'}>"


class Lanes(StagedValue):
    """A vector of integers, floats or booleans that is known only when the instruction runs."""

    __array_ufunc__ = None

    def __init__(self, stage: Stage, dtype: DTypeLike, count: int, text: str) -> None:
        self.dtype, self.count = np.dtype(dtype), count
        super().__init__(stage, llvm_type(self.dtype, count), text, self.dtype.itemsize * count)

    def __len__(self) -> int:
        return self.count

    def __bool__(self) -> bool:
        raise TypeError("lanes have no value until the instruction runs: use `where`, or specialise on them")

    @property
    def bits(self) -> int:
        """Of one lane."""
        return 8 * self.dtype.itemsize

    def constant(self, values: float | NDArray[Any], dtype: DTypeLike | None = None) -> Lanes:
        """Lanes of known values, of this type unless another is given."""
        array = np.atleast_1d(values).astype(dtype or self.dtype)
        lane = llvm_type(array.dtype, 1).removeprefix("<1 x ").removesuffix(">")
        if array.dtype.kind == "f":
            texts = [f"{lane} 0x{bits:016X}" for bits in array.astype(np.float64).view(np.uint64).tolist()]
        else:
            texts = [f"{lane} {int(value)}" for value in array.tolist()]
        return Lanes(self.stage.module.at(ISSUE), array.dtype, len(array), f"<{', '.join(texts)}>")

    def moved_to(self, stage: Stage) -> Lanes:
        """The same value, such that what is computed from it is computed in a later stage."""
        return Lanes(stage, self.dtype, self.count, stage.use(self).removeprefix(f"{self.type} "))

    # Types.

    def view(self, dtype: DTypeLike) -> Lanes:
        """The same bytes as other lanes."""
        if self.dtype == dtype:
            return self
        count = self.nbytes // np.dtype(dtype).itemsize
        return _emit(dtype, count, f"bitcast {{}} to {llvm_type(np.dtype(dtype), count)}", self)

    def astype(self, dtype: DTypeLike) -> Lanes:
        """Integers wrap or extend by their own sign. Floats are cut towards zero, and saturate."""
        to = np.dtype(dtype)
        target = llvm_type(to, self.count)
        if to == self.dtype:
            return self
        if self.dtype.kind == "f" and to.kind == "f":
            cast = "fpext" if to.itemsize > self.dtype.itemsize else "fptrunc"
        elif self.dtype.kind == "f":
            return _emit(to, self.count, f"call {target} @llvm.fpto{'s' if to.kind == 'i' else 'u'}i.sat({{}})", self)
        elif to.kind == "f":
            cast = "sitofp" if self.dtype.kind == "i" else "uitofp"
        elif self.dtype == _BOOL or to.itemsize > self.dtype.itemsize:
            cast = "sext" if self.dtype.kind == "i" else "zext"
        else:
            cast = "trunc" if to.itemsize < self.dtype.itemsize else "bitcast"
        return _emit(to, self.count, f"{cast} {{}} to {target}", self)

    def nearest_integers(self) -> Lanes:
        """Of floats that fit in int32, with ties to even."""
        to = llvm_type(np.dtype(np.int32), self.count)
        return _emit(np.int32, self.count, f"fptosi {{}} to {to}", self.apply("roundeven"))

    def signed(self) -> Lanes:
        return self.view(f"i{self.dtype.itemsize}")

    def unsigned(self) -> Lanes:
        return self.view(f"u{self.dtype.itemsize}")

    def resized(self, nbytes: int) -> Lanes:
        """Its first bytes, with zeros after them if there are too few."""
        if nbytes == self.nbytes:
            return self
        if self.count == 1 and self.dtype.kind == "u" and nbytes in (1, 2, 4, 8):
            return self.astype(f"u{nbytes}")
        data = self.view(np.uint8)
        if nbytes < self.nbytes:
            return data[:nbytes]
        return concatenate([data, data.constant(np.zeros(nbytes - self.nbytes))])

    def packbits(self) -> Lanes:
        """Booleans as the bits of one unsigned integer, with the first lane lowest."""
        return _emit(f"u{self.count // 8}", 1, f"bitcast {{}} to <1 x i{self.count}>", self)

    def unpackbits(self, count: int) -> Lanes:
        """Its lowest bits as booleans."""
        return _emit(_BOOL, count, f"bitcast {{}} to <{count} x i1>", self.resized(count // 8))

    # Lanes.

    def __getitem__(self, index: int | slice | NDArray[Any]) -> Lanes:
        chosen = np.arange(self.count)[index].reshape(-1)
        if np.array_equal(chosen, np.arange(self.count)):
            return self
        return _emit(self.dtype, len(chosen), f"shufflevector {{}}, {self.type} poison, {_indices(chosen)}", self)

    def tile(self, count: int) -> Lanes:
        """Repeated, until there are `count` lanes."""
        return self if count == self.count else self[np.arange(count) % self.count]

    def window(self, start: Lanes, count: int) -> Lanes:
        """`count` lanes from one that is chosen at run time. They must all exist."""
        first = start.astype(np.int64) * self.dtype.itemsize
        stage = latest([self, first])
        scratch = stage.scratch(self.type)
        stage.do(f"store {stage.use(self)}, ptr {scratch}, align 1")
        return load(stage, stage.offset(scratch, scalar(stage, first)), self.dtype, count)

    # Arithmetic.

    def apply(self, intrinsic: str, *flags: str) -> Lanes:
        """One of LLVM's functions of a single operand, such as ctpop or sqrt."""
        return _emit(self.dtype, self.count, f"call {self.type} @llvm.{intrinsic}({', '.join(['{}', *flags])})", self)

    def _binary(self, other: Operand, signed: str, unsigned: str = "", floating: str = "") -> Lanes:
        a, b = _matched(self, other)
        name = {"i": signed, "f": floating}.get(self.dtype.kind, unsigned or signed)
        stage = latest([a, b])
        text = stage.compute(f"{name} {stage.use(a)}, {stage.use(b).removeprefix(b.type)}")
        return Lanes(stage, _BOOL if "cmp" in name else self.dtype, a.count, text)

    def __add__(self, other: Operand) -> Lanes:
        return self._binary(other, "add", floating="fadd")

    def __sub__(self, other: Operand) -> Lanes:
        return self._binary(other, "sub", floating="fsub")

    def __rsub__(self, other: float | NDArray[Any]) -> Lanes:
        return self.constant(other) - self

    def __neg__(self) -> Lanes:
        return 0 - self

    def __mul__(self, other: Operand) -> Lanes:
        return self._binary(other, "mul", floating="fmul")

    def __truediv__(self, other: Operand) -> Lanes:
        return self._binary(other, "", floating="fdiv")

    def __mod__(self, other: int) -> Lanes:
        return self.unsigned()._binary(other, "urem").view(self.dtype)

    def __and__(self, other: Operand) -> Lanes:
        return self._binary(other, "and")

    def __or__(self, other: Operand) -> Lanes:
        return self._binary(other, "or")

    def __xor__(self, other: Operand) -> Lanes:
        return self._binary(other, "xor")

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __lshift__(self, amount: Operand) -> Lanes:
        """The amount must be less than the bits of a lane, here and to the right."""
        return self._binary(amount, "shl")

    def __rshift__(self, amount: Operand) -> Lanes:
        return self._binary(amount, "ashr", "lshr")

    def equals(self, other: Operand) -> Lanes:
        return self._binary(other, "icmp eq", floating="fcmp oeq")

    def differs(self, other: Operand) -> Lanes:
        return self._binary(other, "icmp ne", floating="fcmp une")

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self._binary(other, "icmp slt", "icmp ult", "fcmp olt")

    def __le__(self, other: Lanes | float) -> Lanes:
        return self._binary(other, "icmp sle", "icmp ule", "fcmp ole")

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self._binary(other, "icmp sgt", "icmp ugt", "fcmp ogt")

    def __ge__(self, other: Lanes | float) -> Lanes:
        return self._binary(other, "icmp sge", "icmp uge", "fcmp oge")

    def bit(self, position: int) -> Lanes:
        return (self & 1 << position).differs(0)


def where(condition: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    """At least one of the alternatives must be lanes."""
    if isinstance(chosen, Lanes):
        a, b = _matched(chosen, otherwise)
    else:
        assert isinstance(otherwise, Lanes)
        b, a = _matched(otherwise, chosen)
    count = max(condition.count, a.count)
    return _emit(a.dtype, count, "select {}, {}, {}", condition.tile(count), a.tile(count), b.tile(count))


def minimum(a: Lanes, b: Lanes | float) -> Lanes:
    """The lesser in each lane."""
    return where(a < b, a, b)


def maximum(a: Lanes, b: Lanes | float) -> Lanes:
    """The greater in each lane."""
    return where(a > b, a, b)


def concatenate(pieces: Sequence[Lanes]) -> Lanes:
    """The lanes of several vectors, one after another."""
    whole = pieces[0]
    for piece in pieces[1:]:
        width = max(whole.count, piece.count)
        chosen = np.concatenate([np.arange(whole.count), width + np.arange(piece.count)])
        shuffle = f"shufflevector {{}}, {{}}, {_indices(chosen)}"
        whole = _emit(whole.dtype, len(chosen), shuffle, whole.tile(width), piece.tile(width))
    return whole


def latest(values: Sequence[StagedValue]) -> Stage:
    """The first stage in which all of them are known."""
    return max((value.stage for value in values), key=lambda stage: stage.moment)


def scalar(stage: Stage, value: Lanes) -> str:
    """The name of a single lane as an LLVM scalar."""
    return stage.compute(f"extractelement {stage.use(value)}, i32 0")


def pointer(stage: Stage, address: Lanes) -> str:
    """The name of an int64 as a pointer to the host's memory."""
    return stage.compute(f"inttoptr i64 {scalar(stage, address)} to ptr")


def from_scalar(stage: Stage, name: str) -> Lanes:
    """An LLVM i64 as one lane."""
    return Lanes(stage, np.int64, 1, stage.compute(f"bitcast i64 {name} to <1 x i64>"))


def load(stage: Stage, address: str, dtype: DTypeLike, count: int = 1) -> Lanes:
    """Write code that reads lanes from an address of the host."""
    return Lanes(
        stage, dtype, count, stage.compute(f"load {llvm_type(np.dtype(dtype), count)}, ptr {address}, align 1")
    )


def store(stage: Stage, address: str, value: Lanes) -> None:
    """Write code that writes lanes to an address of the host."""
    stage.do(f"store {stage.use(value)}, ptr {address}, align 1")


def get_field(stage: Stage, name: str) -> Lanes:
    """A 64-bit field of the core's state."""
    return load(stage, stage.state_field(name), np.int64)


def set_field(stage: Stage, name: str, value: Lanes) -> None:
    """Write code that sets a field of the core's state."""
    store(stage, stage.state_field(name), value.astype(np.int64))


def get_operand(stage: Stage, index: int) -> Lanes:
    """One of the words that the micro-operation's `operands` points to."""
    words = stage.compute(f"inttoptr i64 {stage.own_field('operands')} to ptr")
    return load(stage, stage.offset(words, 8 * index), np.int64)


def _emit(dtype: DTypeLike, count: int, template: str, *operands: Lanes) -> Lanes:
    stage = latest(operands)
    return Lanes(stage, dtype, count, stage.compute(template.format(*map(stage.use, operands))))


def _matched(a: Lanes, b: Operand) -> tuple[Lanes, Lanes]:
    if not isinstance(b, Lanes):
        b = a.constant(b if np.ndim(b) else np.full(a.count, b))
    assert a.dtype == b.dtype, f"{a.dtype} meets {b.dtype}"
    assert a.count == b.count or 1 in (a.count, b.count), f"{a.count} lanes meet {b.count}"
    count = max(a.count, b.count)
    return a.tile(count), b.tile(count)


def _indices(chosen: NDArray[Any]) -> str:
    return f"<{len(chosen)} x i32> <{', '.join(f'i32 {index}' for index in chosen.tolist())}>"
