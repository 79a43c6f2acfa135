"""What a core's program means, in NumPy. Undefined lanes hold rubbish, and a misaligned or stray access is an error.

Float sums follow the AIE2 adder, which has no guard bits: each term is first rounded to the last place of the
largest. It also flushes subnormal results.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from msgspec.structs import replace

from iron.ir.block_floats import BLOCK, BLOCK_FLOAT, to_block_floats
from iron.ir.dtypes import BF16, F32, INT32, INT64, Array, DType, as_int32, is_float
from iron.ir.program import (
    CHUNK,
    CONVERSIONS,
    REGISTER,
    Address,
    Call,
    CascadeGet,
    CascadePut,
    Forever,
    Function,
    Halt,
    If,
    Instruction,
    Load,
    LockOperation,
    Loop,
    Mode,
    Multiply,
    Op,
    Operand,
    Point,
    Store,
    Value,
    VendorInstruction,
)

LANEWISE: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "and": operator.and_,
    "or": operator.or_,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
_UNSIGNED = 0xFFFF_FFFF
SCALAR: dict[str, Callable[..., int]] = {
    "constant": int,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "shift_right_logical": lambda x, places: (x & _UNSIGNED) >> places,
    "leading_zeros": lambda x: 32 - (x & _UNSIGNED).bit_length(),
    "is_equal": operator.eq,
    "is_unequal": operator.ne,
    "is_less": operator.lt,
    "is_below": lambda a, b: a & _UNSIGNED < b & _UNSIGNED,
    "choose": lambda condition, a, b: a if condition else b,
}
"""On Python integers in the range of int32. The result is yet to be wrapped."""
_TINY = 2.0**-126
Location = tuple[Array, int]
"""A buffer of bytes, padded to whole chunks, and an offset into it."""


class ProgramEnvironment:
    """What a program meets outside itself. Whoever runs a main function overrides what it needs."""

    def __init__(self, functions: Mapping[str, Function] | None = None) -> None:
        self.functions = functions or {}

    def buffer(self, symbol: str) -> Array:
        raise NotImplementedError

    def perform(self, instruction: LockOperation | Halt | VendorInstruction) -> None:
        """A lock's count arrives as a constant. Raising an exception stops the program."""
        raise NotImplementedError

    def cascade(self, outgoing: Array | None) -> Array | None:
        """Puts a vector on the cascade, or without one gets the next."""
        raise NotImplementedError


def run(
    function: Function, pointers: Sequence[Location], scalars: Sequence[Any], outside: ProgramEnvironment | None = None
) -> list[Any]:
    """Runs a function, and returns its results."""
    frame = _Frame(function.mode, dict(enumerate(pointers)), outside or ProgramEnvironment())
    frame.assign(function.scalars, [each if isinstance(each, np.ndarray) else as_int32(each) for each in scalars])
    with np.errstate(all="ignore"):
        frame.block(function.body)
    return [frame.get(result) for result in function.results]


class _Frame:
    def __init__(self, mode: Mode | None, pointers: dict[int, Location], outside: ProgramEnvironment) -> None:
        self.mode, self.pointers, self.outside = mode, pointers, outside
        self.values: dict[str, Any] = {}

    def get(self, operand: Operand) -> Any:
        return operand if isinstance(operand, int) else self.values[operand.name]

    def assign(self, names: Iterable[Value], values: Iterable[Any]) -> None:
        self.values.update(zip((value.name for value in names), values, strict=True))

    def locate(self, address: Address) -> Location:
        buffer, start = self.pointers[address.pointer]
        return buffer, as_int32(start + address.offset.evaluate(self.values))

    def memory(self, address: Address, size: int) -> Array:
        buffer, start = self.locate(address)
        assert start % min(size, CHUNK) == 0 and 0 <= start <= len(buffer) - size, f"{size} bytes at {start}"
        return buffer[start : start + size]

    def block(self, body: Sequence[Instruction]) -> None:
        get, values = self.get, self.values
        for step in body:
            match step:
                case Op(result, "to_blocks", (source,)):
                    values[result.name] = to_block_floats(get(source))
                case Multiply(result, a, b, acc) if a.dtype == BLOCK_FLOAT:
                    assert acc
                    values[result.name] = multiply_blocks(get(a), get(b), get(acc))
                case Op(result, "address", (pointer,)):
                    values[result.name] = self.pointers[get(pointer)][1]
                case Op(result, "gather", args):
                    addresses, half, line, pointer = map(get, args)
                    found = gather(self.pointers[pointer][0], addresses[4 * half :][:4], line)
                    values[result.name] = found.view(result.dtype)
                case Op(result, name, args):
                    value = operate(name, [get(arg) for arg in args], result.dtype, result.lanes, self.mode)
                    assert result.lanes == 1 or (value.dtype, len(value)) == (result.dtype, result.lanes), step
                    values[result.name] = value
                case Multiply(result, a, b, acc, shape, subtracts):
                    total = get(acc) if acc else np.zeros(result.lanes, result.dtype)
                    values[result.name] = multiply(get(a), get(b), total, shape, subtracts)
                case Load(result, address, size):
                    data = self.memory(address, size).copy()
                    scalar = result.lanes == 1
                    values[result.name] = as_int32(int(data.view(f"u{size}")[0])) if scalar else data.view(result.dtype)
                case Store(value, address, size):
                    self.memory(address, size)[:] = np.atleast_1d(get(value)).view(np.uint8)[:size]
                case Loop() | Forever():
                    self.loop(step)
                case If(condition, merges, inner):
                    if taken := get(condition):
                        self.block(inner)
                    merged = [get(merge.taken if taken else merge.skipped) for merge in merges]
                    self.assign((merge.after for merge in merges), merged)
                case Call(results, name, pointers, scalars):
                    arguments = [self.locate(address) for address in pointers], [get(scalar) for scalar in scalars]
                    self.assign(results, run(self.outside.functions[name], *arguments, self.outside))
                case Point(pointer, buffers, index):
                    self.pointers[pointer] = self.outside.buffer(buffers[get(index)]), 0
                case CascadeGet(result):
                    values[result.name] = self.outside.cascade(None)
                case CascadePut(value):
                    self.outside.cascade(get(value))
                case LockOperation(count=units):
                    self.outside.perform(replace(step, count=get(units)))
                case _:
                    self.outside.perform(step)

    def loop(self, loop: Loop | Forever) -> None:
        assert isinstance(loop, Forever) or self.get(loop.trips) >= 1
        carried = [self.get(carry.first) for carry in loop.carries]
        for trip in range(self.get(loop.trips)) if isinstance(loop, Loop) else count():
            if isinstance(loop, Loop):
                self.values[loop.counter.name] = trip
            self.assign((carry.inside for carry in loop.carries), carried)
            self.block(loop.body)
            carried = [self.get(carry.next) for carry in loop.carries]
        self.assign((carry.after for carry in loop.carries), carried)


def operate(name: str, args: Sequence[Any], dtype: DType, lanes: int, mode: Mode | None) -> Any:
    """The value of an `Op` whose result has that type. Scalars are Python integers."""
    x = args[0]
    if name in SCALAR and lanes == 1:
        assert not name.startswith("shift") or 0 <= args[1] < 32, f"{name} by {args[1]}"
        return as_int32(SCALAR[name](*args))
    if name in LANEWISE and dtype == F32:
        terms = np.stack([x, args[1] if name == "add" else -args[1]]).astype(np.float64)
        return _float_sum(terms, _exponents(terms))
    if name in ("widen", "narrow"):
        assert mode
        return _convert(x, args[1], dtype, mode)
    match name:
        case "view":
            return x.view(dtype)
        case "part":
            return x[args[1] * lanes :][:lanes]
        case "join":
            return np.concatenate(args)
        case "nibbles":
            return np.stack([x << 4 >> 4, x >> 4], axis=1).reshape(-1)
        case "pad":
            return np.concatenate([x, (x.view(np.uint8) ^ 0xA5).view(dtype)])
    assert all(arg.nbytes == REGISTER for arg in args if isinstance(arg, np.ndarray)), name
    match name:
        case "less":
            bits = np.append(x < args[1], np.arange(32) % 3 == 0)[:32]
            return int(np.packbits(bits, bitorder="little").view(INT32)[0])
        case "select":
            chosen = np.where(x >> np.arange(lanes) & 1, args[1], args[2])
            return np.append(chosen[:32], ~chosen[32:])
        case "splat":
            return np.full(lanes, x).astype(f"u{dtype.itemsize}").view(dtype)
        case "first":
            return as_int32(int(x[0]))
        case "window":
            assert 0 <= args[2] < REGISTER
            return np.concatenate(args[:2]).view(np.uint8)[args[2] :][:REGISTER].view(dtype)
        case "flip":
            return x.reshape(-1, 4 // dtype.itemsize if dtype.itemsize < 4 else lanes)[:, ::-1].flatten()
        case "repeat":
            return np.resize(x[args[1] * args[2] :][: args[2]], lanes)
        case "transpose":
            matrices = np.concatenate(args[:2]).reshape(-1, args[2], args[3])
            return matrices.transpose(0, 2, 1).reshape(2, lanes)[args[4]]
        case "unzip":
            return np.concatenate(args[:2])[args[2] :: 2].copy()
        case "zip":
            return np.stack(args[:2], axis=1).reshape(2, -1)[args[2]]
    return LANEWISE[name](*args)


def gather(memory: Array, addresses: Array, line: int) -> Array:
    """Four look-ups of 16 bits. An address counts both copies of a line, and may read either."""
    found = np.full((4, 8), 0xA5, np.uint8)
    for n, address in enumerate(addresses.tolist()):
        lines, within = divmod(address, 2 * line)
        start = (2 * lines + n % 2) * line + within // 2
        assert within % 4 == 0 and 0 <= start < len(memory), address
        found[n, :2] = memory[start : start + 2]
    return found.reshape(-1)


def _convert(x: Array, shift: int, dtype: DType, mode: Mode) -> Array:
    if is_float(dtype):
        assert not shift and (dtype == F32 or mode == Mode("half_even", False))
        return x.astype(dtype)
    pair = (*sorted((8 * x.itemsize, 8 * dtype.itemsize)), len(x))
    assert pair in CONVERSIONS or (pair, shift, x.itemsize) == ((8, 16, 32), 0, 1), pair
    wide, limits = x.astype(INT64), np.iinfo(dtype)
    if dtype.itemsize > x.itemsize:
        assert dtype.kind == "i" and ((wide << shift).astype(dtype) >> shift == wide).all()
        return (wide << shift).astype(dtype)
    assert x.dtype.kind == "i" and 0 <= shift < 8 * x.itemsize
    result, rest, half = wide >> shift, wide & (1 << shift) - 1, 1 << shift >> 1
    if shift and mode.rounding != "floor":
        result += (rest > half) | (rest == half) & (True if mode.rounding == "half_up" else result % 2 == 1)
    narrowed: Array = (result.clip(limits.min, limits.max) if mode.saturates else result).astype(dtype)
    return narrowed


def multiply(a: Array, b: Array, acc: Array, shape: tuple[int, int, int] | None, subtracts: bool) -> Array:
    """The value of a `Multiply`."""
    floats = a.dtype == BF16
    left, right = (x.astype(np.float64 if floats else INT64)[None] for x in (a, b))
    if shape:
        m, k, n = shape
        left = left[0, : m * k].reshape(m, k).T.repeat(n, axis=1)
        right = np.tile(right[0, : k * n].reshape(k, n), m)
    left = -left if subtracts else left
    if not floats:
        total: Array = (acc + (left * right).sum(axis=0)).astype(INT32)
        return total
    left, right, addend = (np.where(np.abs(x) < _TINY, 0, x) for x in (left, right, acc.astype(np.float64)[None]))
    exponents = np.concatenate([_exponents(left) + _exponents(right) + 1, _exponents(addend)])
    return _float_sum(np.concatenate([left * right, addend]), exponents)


def multiply_blocks(a: Array, b: Array, acc: Array) -> Array:
    """The value of a `Multiply` of block floats, which are given as float32."""
    left, right = (x.reshape(-1, BLOCK).astype(np.float64) for x in (a, b))
    sums = (left @ right.T).ravel()
    exponents = np.add.outer(*(_exponents(x).max(axis=1) for x in (left, right))).ravel()
    return _float_sum(np.stack([sums, acc]), np.stack([np.where(sums, exponents, _exponents(sums)), _exponents(acc)]))


def _exponents(x: Array) -> Array:
    return np.where(x == 0, -400, np.frexp(x)[1] - 1)


def _float_sum(terms: Array, exponents: Array) -> Array:
    unit = np.ldexp(1.0, exponents.max(axis=0) - 23)
    total: Array = (np.rint(terms / unit).sum(axis=0) * unit + 0.0).astype(F32)
    total[abs(total) < _TINY] *= 0
    return total
