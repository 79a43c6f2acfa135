"""What each instruction computes. Scalars are unsigned integers, and vectors are bytes."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np

from iron.codegen.vector import evaluate
from iron.device.isa import Opcode, configuration
from iron.ir.dtypes import BF16, F32, INT32, INT64, Array, DType, as_int32
from iron.ir.program import REGISTER, Mode

Meaning = Callable[..., Any]
"""From the inputs in the order of the syntax, then crsat and crrnd where they matter, to the result or results."""

_SCALAR = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_A_SIGNED, _B_SIGNED = 1 << 9, 1 << 8
_PRODUCTS = {
    # (floating, amode, bmode, variant) to the bytes in a lane of each factor, and the shape. None is lane by lane.
    (False, 0, 1, 0): (1, (4, 8, 8)),
    (False, 0, 3, 0): (2, (4, 2, 8)),
    (False, 0, 3, 1): (2, None),
    (True, 2, 3, 0): (2, (4, 8, 4)),
    (True, 2, 3, 1): (2, None),
}
_SHUFFLES = {
    mode + half: (name, size, half)
    for name, modes in (("unzip", {0: 1, 2: 2, 4: 4, 6: 8}), ("zip", {14: 8, 16: 4, 18: 2, 20: 1}))
    for mode, size in modes.items()
    for half in (0, 1)
}
_ROUNDINGS: dict[int, Literal["floor", "half_up", "half_even"]] = {0: "floor", 9: "half_up", 12: "half_even"}
_ANY_MODE = Mode("floor", False)


def _type(name: str) -> DType:
    """Of a suffix such as s16, d8, 32 or bf16."""
    floats = {"bf16": BF16, "fp32": F32}
    return floats.get(name) or np.dtype(f"{'i' if name[0] == 's' else 'u'}{int(name.lstrip('sd')) // 8}")


def _mask(lanes: Array) -> int:
    return int.from_bytes(np.packbits(lanes, bitorder="little").tobytes(), "little")


def _shift(value: int, amount: int) -> int:
    value, amount = as_int32(value), as_int32(amount)
    return value << min(amount, 32) if amount >= 0 else value >> -amount


def _conversion(to: DType, source: DType) -> Meaning:
    def convert(data: bytes, *rest: int) -> bytes:
        x, shift = np.frombuffer(data, source), rest[0] if len(rest) == 3 else 0
        if to.itemsize > source.itemsize:
            return (x.astype(to) if to == F32 else (x.astype(INT64) << shift).astype(to)).tobytes()
        rounding = _ROUNDINGS.get(rest[-1])
        if rounding is None or rest[-2] > 1 or (to == BF16 and rounding != "half_even") or shift >= 8 * x.itemsize:
            raise ValueError(f"a shift of {shift} with crsat {rest[-2]} and crrnd {rest[-1]} is not modelled")
        mode = Mode(rounding, bool(rest[-2]) and to != BF16)
        # A narrowing store takes 8 lanes of 64 bits, and the vector IR defines no fewer than 16.
        lanes = np.resize(x, max(len(x), 16))
        return bytes(evaluate.operate("narrow", [lanes, shift], to, len(lanes), mode)[: len(x)].tobytes())

    return convert


def _product(floating: bool, subtracts: bool) -> Meaning:
    def multiply(*inputs: Any) -> bytes:
        *addend, a, b, word = inputs
        mode = word & ~(_A_SIGNED | _B_SIGNED | configuration.NEGATED)
        product = _PRODUCTS.get((floating, mode >> 1 & 3, mode >> 3 & 3, mode >> 5))
        if product is None or word & 1:
            raise ValueError(f"the multiplier's configuration {word:#x} is not modelled")
        size, shape = product
        left, right = (
            np.frombuffer(data, BF16 if floating else f"{'i' if word & signed else 'u'}{size}")
            for data, signed in ((a, _A_SIGNED), (b, _B_SIGNED))
        )
        total = np.frombuffer(addend[0] if addend else bytes(64 if floating else 128), F32 if floating else INT32)
        minus = subtracts != bool(word & configuration.NEGATED)
        if floating and not shape:
            total = evaluate.multiply(left[:16], right[:16], total, None, minus)
            left, right = left[16:], right[16:]
            if not any(a[32:] + b[32:]):
                return total.tobytes()
        return evaluate.multiply(left, right, total, shape, minus).tobytes()

    return multiply


def _sum(name: str, dtype: DType) -> Meaning:
    """Of two vectors, or with a configuration word of two accumulators."""

    def total(a: bytes, b: bytes, word: int | None = None) -> bytes:
        if word not in (None, configuration.FLOAT_SUM if dtype == F32 else configuration.INTEGER_SUM):
            raise ValueError(f"the adder's configuration {word:#x} is not modelled")
        x, y = np.frombuffer(a, dtype), np.frombuffer(b, dtype)
        result = evaluate.operate(name, [x, y], dtype, 16, _ANY_MODE) if dtype == F32 else evaluate.LANEWISE[name](x, y)
        return bytes(result.tobytes())

    return total


def _shuffle(a: bytes, b: bytes, mode: int) -> bytes:
    if mode not in _SHUFFLES:
        raise ValueError(f"shuffle mode {mode} is not modelled")
    name, size, half = _SHUFFLES[mode]
    lanes = np.frombuffer(a + b, f"V{size}")
    return (lanes[half::2] if name == "unzip" else lanes.reshape(2, -1).T.reshape(2, -1)[half]).tobytes()


def _window(a: bytes, b: bytes, start: int) -> bytes:
    if start >= REGISTER:
        raise ValueError(f"a vector shift of {start} bytes is not modelled")
    return (a + b)[start : start + REGISTER]


def _lanewise(name: str, dtype: DType) -> Meaning:
    def lanes(data: bytes) -> Array:
        return np.frombuffer(data, dtype)

    def chosen(mask: int) -> Array:
        bits = np.unpackbits(np.frombuffer(mask.to_bytes(8, "little"), np.uint8), bitorder="little")
        return bits[: REGISTER // dtype.itemsize]

    meanings: dict[str, Meaning] = {
        "vband": lambda a, b: (lanes(a) & lanes(b)).tobytes(),
        "vbor": lambda a, b: (lanes(a) | lanes(b)).tobytes(),
        "vmin_ge": lambda a, b: (np.minimum(lanes(a), lanes(b)).tobytes(), _mask(lanes(a) >= lanes(b))),
        "vmax_lt": lambda a, b: (np.maximum(lanes(a), lanes(b)).tobytes(), _mask(lanes(a) < lanes(b))),
        "vlt": lambda a, b: _mask(lanes(a) < lanes(b)),
        "vsel": lambda a, b, mask: np.where(chosen(mask), lanes(b), lanes(a)).tobytes(),
        "vbcst": lambda a: a.to_bytes(4, "little")[: dtype.itemsize] * (REGISTER // dtype.itemsize),
        "vextract": lambda a, index: int(lanes(a)[index % len(lanes(a))]),
    }
    return meanings[name]


@cache
def meaning_of(opcode: Opcode) -> Meaning:
    """A load's first input is the bytes that it read, and a store's result is those that it writes."""
    name, *suffixes = opcode.mnemonic.split(".")
    if name in _SCALAR:
        return _SCALAR[name]
    if len(suffixes) >= 2:
        return _conversion(*map(_type, suffixes[-2:]))
    match name:
        case "ashl":
            return _shift
        case "mov" | "mova" | "movx" | "movxm" | "vmov" | "vlda" | "vldb" | "vst":
            return lambda value: value
        case "lda":
            return lambda data: int.from_bytes(data, "little")
        case "st":
            return lambda value: value.to_bytes(4, "little")
        case "vclr":
            return lambda: bytes(128)
        case "vmul" | "vmac" | "vmsc":
            return _product(bool(suffixes), name == "vmsc")
        case "vadd" | "vsub":
            dtype = F32 if suffixes == ["f"] else _type(suffixes[0]) if suffixes else INT32
            return _sum("add" if name == "vadd" else "subtract", dtype)
        case "vshuffle":
            return _shuffle
        case "vshift":
            return _window
        case _:
            return _lanewise(name, _type(suffixes[0] if suffixes else "32"))
