"""Peano's names, types and control words for the vector instructions of each generation."""

from collections.abc import Mapping
from typing import NamedTuple

from iron.device.tiles import NPU1, NPU2, Generation


class Type(NamedTuple):
    """An LLVM vector, or without lanes a scalar."""

    element: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def bits(self) -> int:
        return self.lanes * ({"float": 32, "bfloat": 16}.get(self.element) or int(self.element[1:]))


I1, I32, POINTER, VOID = Type("i1"), Type("i32"), Type("ptr"), Type("void")
WORDS = Type("i32", 16)
LONG_MASK = Type("i32", 2)
"""The mask of 64 lanes."""


class MultiplierNames(NamedTuple):
    """Peano's names for one mode of the multiplier."""

    fresh: str
    """With `mul` or `negmul` for {}."""
    accumulating: str
    """With `mac` or `msc` for {}."""
    a: Type
    b: Type
    acc: Type


WIDE_FLOAT_MULTIPLIER = MultiplierNames(
    "I1024.I1024.ACC2048.bf.{}.conf",
    "I1024.I1024.ACC2048.bf.{}.conf",
    Type("bfloat", 64),
    Type("bfloat", 64),
    Type("float", 64),
)
"""npu2's, on pairs of registers."""
BLOCK_FLOATS = Type("i8", 64), Type("i8", 8)
"""The mantissas and the exponents."""


class Intrinsics(NamedTuple):
    """Peano's names and conventions for one architecture."""

    prefix: str
    rounding_register: int
    saturation_register: int
    moves_by_intrinsic: bool
    """Whether pieces and lanes are moved by intrinsics, as against by LLVM's own shuffles. Both follow aiecc."""
    accumulator_elements: Mapping[str, str]
    """How accumulators of each element type are spelled, where that differs."""
    integer_multiplier: MultiplierNames
    float_multiplier: MultiplierNames
    float_adder: tuple[str, Type, int]
    """Its name with `add` or `sub` for {}, its operands, and its control word."""
    unpack: str
    """With the bits of the wide and of the narrow lanes for the two {}."""


_BF16 = Type("bfloat", 32)
INTRINSICS: Mapping[Generation, Intrinsics] = {
    NPU1: Intrinsics(
        prefix="llvm.aie2.",
        rounding_register=6,
        saturation_register=9,
        moves_by_intrinsic=True,
        accumulator_elements={"i32": "i64", "float": "i64"},
        integer_multiplier=MultiplierNames(
            "I512.I512.acc32.{}.conf", "I512.I512.ACC1024.acc32.{}.conf", Type("i8", 64), WORDS, Type("i64", 16)
        ),
        float_multiplier=MultiplierNames("bf.{}16.conf", "bf.{}16.conf", _BF16, _BF16, Type("i64", 8)),
        float_adder=("{}.accfloat", Type("i64", 8), 28),
        unpack="unpack.I{}.I{}",
    ),
    NPU2: Intrinsics(
        prefix="llvm.aie2p.",
        rounding_register=1,
        saturation_register=0,
        moves_by_intrinsic=False,
        accumulator_elements={},
        integer_multiplier=MultiplierNames(
            "I512.I512.ACC2048.{}.conf", "I512.I512.ACC2048.{}.conf", WORDS, Type("i16", 32), Type("i64", 32)
        ),
        float_multiplier=MultiplierNames(
            "I512.I512.ACC1024.bf.{}.conf", "I512.I512.ACC1024.bf.{}.conf", _BF16, _BF16, Type("float", 32)
        ),
        float_adder=("ACC2048.accfloat.{}.conf", Type("float", 64), 60),
        unpack="unpack.I512.I{}.I{}",
    ),
}
