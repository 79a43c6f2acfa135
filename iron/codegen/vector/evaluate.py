"""What vector loops mean, in NumPy. Undefined lanes hold rubbish, and a misaligned or stray access is an error.

Float sums follow the AIE2 adder, which has no guard bits: each term is first rounded to the last place of the
largest. It also flushes subnormal results.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, assert_never

import numpy as np

from iron.ir.dtypes import BF16, F32, INT32, INT64, Array, DType, as_int32, is_float
from iron.ir.program import (
    CHUNK,
    CONVERSIONS,
    REGISTER,
    Address,
    Function,
    Instruction,
    Load,
    Loop,
    Mode,
    Multiply,
    Op,
    Store,
)

BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "multiply": operator.mul,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
_TINY = 2.0**-126


def run(function: Function, pointers: Sequence[tuple[Array, int]], scalars: Sequence[int]) -> None:
    """Each pointer is a buffer of bytes, padded to whole chunks, and an offset into it."""
    values: dict[str, Any] = {s.name: as_int32(bits) for s, bits in zip(function.scalars, scalars, strict=True)}

    def memory(address: Address, size: int) -> Array:
        buffer, start = pointers[address.pointer]
        start += address.offset.evaluate(values)
        assert start % min(size, CHUNK) == 0 and 0 <= start <= len(buffer) - size, f"{size} bytes at {start}"
        return buffer[start : start + size]

    def block(body: Sequence[Instruction]) -> None:
        for step in body:
            match step:
                case Op(result, name, args):
                    operands = [arg if isinstance(arg, int) else values[arg.name] for arg in args]
                    value = values[result.name] = operate(name, operands, result.dtype, result.lanes, function.mode)
                    assert result.lanes == 1 or (value.dtype, len(value)) == (result.dtype, result.lanes), step
                case Multiply(result, a, b, acc, shape, subtracts):
                    total = values[acc.name] if acc else np.zeros(result.lanes, result.dtype)
                    values[result.name] = multiply(values[a.name], values[b.name], total, shape, subtracts)
                case Load(result, address, size):
                    data = memory(address, size).copy()
                    scalar = result.lanes == 1
                    values[result.name] = as_int32(int(data.view(f"u{size}")[0])) if scalar else data.view(result.dtype)
                case Store(value, address, size):
                    memory(address, size)[:] = np.atleast_1d(values[value.name]).view(np.uint8)[:size]
                case Loop(counter, trips, carries, inner):
                    carried = [values[carry.first.name] for carry in carries]
                    for trip in range(trips):
                        values[counter.name] = trip
                        values.update(zip((carry.inside.name for carry in carries), carried, strict=True))
                        block(inner)
                        carried = [values[carry.next.name] for carry in carries]
                    values.update(zip((carry.after.name for carry in carries), carried, strict=True))
                case _:
                    assert_never(step)

    with np.errstate(all="ignore"):
        block(function.body)


def operate(name: str, args: Sequence[Any], dtype: DType, lanes: int, mode: Mode) -> Any:
    """The value of an `Op` whose result has that type. Scalars are Python integers."""
    x = args[0]
    if name in BINARY and lanes == 1:
        return as_int32(BINARY[name](*args))
    if name in BINARY and dtype == F32:
        terms = np.stack([x, args[1] if name == "add" else -args[1]]).astype(np.float64)
        return _float_sum(terms, _exponents(terms))
    if name in ("widen", "narrow"):
        return _convert(x, args[1], dtype, mode)
    match name:
        case "view":
            return x.view(dtype)
        case "part":
            return x[args[1] * lanes :][:lanes]
        case "join":
            return np.concatenate(args)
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
        case "unzip":
            return np.concatenate(args[:2])[args[2] :: 2].copy()
        case "zip":
            return np.stack(args[:2], axis=1).reshape(2, -1)[args[2]]
    return BINARY[name](*args)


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


def _exponents(x: Array) -> Array:
    return np.where(x == 0, -400, np.frexp(x)[1] - 1)


def _float_sum(terms: Array, exponents: Array) -> Array:
    unit = np.ldexp(1.0, exponents.max(axis=0) - 23)
    total: Array = (np.rint(terms / unit).sum(axis=0) * unit + 0.0).astype(F32)
    total[abs(total) < _TINY] *= 0
    return total
