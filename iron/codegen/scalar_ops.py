"""NumPy's element-wise operations as scalar MLIR, in forms whose meaning aiecc leaves alone.

aiecc turns `arith.shrsi` and bfloat16 arithmetic into instructions that round in the core's current mode.
Here both are spelled with plain integer operations instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

from iron.codegen import elementary, float_bits
from iron.codegen.code import Code, register_type
from iron.codegen.terms import Term
from iron.ir.dtypes import BF16, BOOL, F32, DType, is_float

_PREDICATES = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}
_FLOAT = {"add": "arith.addf", "subtract": "arith.subf", "multiply": "arith.mulf"}
_INTEGER = {
    "add": "arith.addi",
    "subtract": "arith.subi",
    "multiply": "arith.muli",
    "bitwise_and": "arith.andi",
    "bitwise_or": "arith.ori",
    "bitwise_xor": "arith.xori",
}


def apply(code: Code, op: str, args: Sequence[str], source: DType, result: DType) -> str:
    """`source` is the type of the operands; for `where`, of the last two."""
    if op == "cast":
        return cast(code, args[0], source, result)
    if op == "bitcast":
        kinds = register_type(source), register_type(result)
        return args[0] if kinds[0] == kinds[1] else code.convert("arith.bitcast", args[0], *kinds)
    if op == "where":
        return code.select(register_type(result), *args)
    if not is_float(source):
        return _integer(code, op, args, source)
    if op in _FLOAT:
        return cast(code, code.op(_FLOAT[op], "f32", *(cast(code, arg, source, F32) for arg in args)), F32, result)
    if (op, source) == ("negative", F32):
        # LLVM would turn a flip of the sign bit into `fneg`, for which Peano's legaliser has no rule.
        return code.op("arith.subf", "f32", code.constant(0, "f32"), args[0])
    if op == "divide":
        # aiecc would approximate a float32 division on npu2. LLVM narrows this one back, since it rounds alike.
        wide = [code.convert("arith.extf", cast(code, arg, source, F32), "f32", "f64") for arg in args]
        return cast(code, code.convert("arith.truncf", code.op("arith.divf", "f64", *wide), "f64", "f32"), F32, result)
    terms = [Term(_Arithmetic(code), arg, source) for arg in args]
    if op in float_bits.OPERATIONS:
        return str(float_bits.apply(op, terms[0], terms[-1]).value)
    if op in elementary.FUNCTIONS:
        return str(elementary.FUNCTIONS[op](*terms).value)
    product = terms[1].astype(F32) * terms[2].astype(F32)
    return code.op(_FLOAT[op.removeprefix("multiply_")], "f32", args[0], product.value)


class _Arithmetic(NamedTuple):
    code: Code

    def constant(self, bits: int, dtype: DType) -> str:
        return self.code.constant(bits, register_type(dtype))

    def apply(self, op: str, args: Sequence[str], source: DType, result: DType) -> str:
        return apply(self.code, op, args, source, result)


def _integer(code: Code, op: str, args: Sequence[str], dtype: DType) -> str:
    kind, sign, a = register_type(dtype), "s" if dtype.kind == "i" else "u", args[0]
    if op in _INTEGER:
        return code.op(_INTEGER[op], kind, *args)
    if op in _PREDICATES:
        return code.compare(sign * (op not in ("equal", "not_equal")) + _PREDICATES[op], kind, *args)
    if op in ("minimum", "maximum"):
        return code.select(kind, code.compare(sign + ("lt" if op == "minimum" else "gt"), kind, *args), *args)
    zero, ones = code.constant(0, kind), code.constant(1 if dtype == BOOL else -1, kind)
    if op == "invert":
        return code.op("arith.xori", kind, a, ones)
    if op == "negative":
        return code.op("arith.subi", kind, zero, a)
    if op == "absolute":
        return code.select(kind, code.compare(sign + "lt", kind, a, zero), code.op("arith.subi", kind, zero, a), a)
    if op in ("left_shift", "right_shift"):
        # NumPy shifts everything out when the count is negative or too large.
        fits = code.compare("ult", kind, args[1], code.constant(8 * dtype.itemsize, kind))
        if op == "left_shift":
            return code.select(kind, fits, code.op("arith.shli", kind, *args), zero)
        flip = code.select(kind, code.compare(sign + "lt", kind, a, zero), ones, zero)
        shifted = code.op("arith.shrui", kind, code.op("arith.xori", kind, a, flip), args[1])
        return code.op("arith.xori", kind, code.select(kind, fits, shifted, zero), flip)
    return _divide(code, op, a, args[1], kind, sign)


def _divide(code: Code, op: str, a: str, b: str, kind: str, sign: str) -> str:
    """Rounds down. As in NumPy, a divisor of 0 gives 0, and the most negative number over -1 wraps."""
    zero, one = code.constant(0, kind), code.constant(1, kind)
    by_zero = code.compare("eq", kind, b, zero)
    negates = code.compare("eq", kind, b, code.constant(-1, kind)) if sign == "s" else by_zero
    divisor = code.select(kind, code.op("arith.ori", "i1", by_zero, negates), one, b)
    rest = code.op(f"arith.rem{sign}i", kind, a, divisor)
    opposed = code.compare(sign + "lt", kind, code.op("arith.xori", kind, rest, divisor), zero)
    inexact = code.op("arith.andi", "i1", opposed, code.compare("ne", kind, rest, zero))
    if op == "remainder":
        return code.op("arith.addi", kind, rest, code.select(kind, inexact, divisor, zero))
    quotient = code.op(
        "arith.subi", kind, code.op(f"arith.div{sign}i", kind, a, divisor), code.select(kind, inexact, one, zero)
    )
    return code.select(kind, by_zero, zero, code.select(kind, negates, code.op("arith.subi", kind, zero, a), quotient))


def cast(code: Code, value: str, source: DType, target: DType) -> str:
    have, want = register_type(source), register_type(target)
    if source == target:
        return value
    if source == BF16:
        bits = code.op("arith.shli", "i32", code.convert("arith.extui", value, "i16", "i32"), code.constant(16, "i32"))
        return cast(code, code.convert("arith.bitcast", bits, "i32", "f32"), F32, target)
    if target == BF16:
        return _round_to_bfloat16(code, cast(code, value, source, F32))
    if target == BOOL:
        return code.compare("une" if source == F32 else "ne", have, value, code.constant(0, have))
    if target == F32:
        return code.convert("arith.sitofp" if source.kind == "i" else "arith.uitofp", value, have, want)
    if source == F32:
        have = "i32" if target.itemsize < 4 or (target.kind, want) == ("i", "i32") else "i64"
        value = code.convert("arith.fptosi", value, "f32", have)
    if int(have[1:]) < int(want[1:]):
        return code.convert("arith.extsi" if source.kind == "i" else "arith.extui", value, have, want)
    return value if have == want else code.convert("arith.trunci", value, have, want)


def _round_to_bfloat16(code: Code, value: str) -> str:
    """To nearest, ties to even."""
    bits, sixteen = code.convert("arith.bitcast", value, "f32", "i32"), code.constant(16, "i32")
    odd = code.op("arith.andi", "i32", code.op("arith.shrui", "i32", bits, sixteen), code.constant(1, "i32"))
    rounded = code.op("arith.addi", "i32", bits, code.op("arith.addi", "i32", odd, code.constant(0x7FFF, "i32")))
    quiet = code.op("arith.ori", "i32", bits, code.constant(0x400000, "i32"))
    size = code.op("arith.andi", "i32", bits, code.constant(0x7FFF_FFFF, "i32"))
    chosen = code.select("i32", code.compare("ugt", "i32", size, code.constant(0x7F80_0000, "i32")), quiet, rounded)
    return code.convert("arith.trunci", code.op("arith.shrui", "i32", chosen, sixteen), "i32", "i16")
