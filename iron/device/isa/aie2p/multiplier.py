"""The instructions of AIE2P's vec slot, which multiply and add in whole 2048-bit accumulators.

The register k holds the configuration word, which gives types and shape. A float result is not on the bypass.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from iron.device.isa.opcodes import Row, Timing

_FACTORS = {
    "": {
        ("x", "x"): "aaaa bbbb 000",
        ("x", "y"): "aaaa bbb0 010",
        ("y", "x"): "aaa0 bbbb 110",
        ("y", "y"): "aaa0 bbb0 101",
        ("x", "qx"): "aaaa bb00 100",
        ("x", "qy"): "aaaa b001 010",
        ("y", "qx"): "aaa1 bb00 110",
        ("y", "qy"): "aaa0 b001 101",
    },
    ".f": {
        ("x", "x"): "aaaa bbbb 000",
        ("y", "y"): "aaa0 bbb0 100",
        ("ex", "ex"): "aaaa bbbb 010",
        ("ex", "ey"): "aaaa bbb0 001",
        ("ex", "qey"): "aaaa b000 101",
        ("ey", "qex"): "aaa0 bb00 110",
    },
}
"""For integers and for floats, the registers that the two factors can be in."""


class _Addend(NamedTuple):
    """Where a second term comes from. From the cascade, r31 says which lanes arrive."""

    suffix: str
    syntax: str
    bits: str
    units: str


_CASCADE = "L_RM@2 CASCADE_STEP@2 CASCADE@4"
_ADDENDS = (
    _Addend("", "{f:dm}", "fff", "ACC_RM@4"),
    _Addend(".cascade", "scd[{r:r31}]", "110", _CASCADE),
    _Addend(".cascade.step", "scd[{v:r31}++]", "111", f"{_CASCADE} L_WM@2"),
)
_INTEGER = Timing(6, late={"c": 4, "f": 4, "u": 4, "r": 2, "v": 2}, bypass="vec", written={"v": 2})
_TIMINGS = {"": _INTEGER, ".f": replace(_INTEGER, off_bypass="du")}


def _summing(stem: str, suffix: str, operands: str, bits: str, addend: _Addend) -> Row:
    timing, name = replace(_TIMINGS[suffix], units=addend.units), stem + suffix + addend.suffix
    return Row(
        "vec", f"{stem}{suffix} {operands}", bits, timing, control="stream" if addend.suffix else None, name=name
    )


def _products(floats: int, suffix: str) -> Iterator[Row]:
    timing = _TIMINGS[suffix]
    for (a, b), shape in _FACTORS[suffix].items():
        factors = f"{{a:{a}}}, {{b:{b}}}, {{k:r}}"
        for minus, (alone, onto, onto_two) in enumerate((("vmul", "vmac", "vaddmac"), ("vnegmul", "vmsc", "vaddmsc"))):
            tail = f"{shape} {minus}10{floats}"
            yield Row("vec", f"{alone}{suffix} {{d:dm}}, {factors}", f"kkkkk ddd 111 {tail}", timing)
            yield Row("vec", f"{onto}{suffix} {{d:dm}}, {{c:dm}}, {factors}", f"kkkkk ddd ccc {tail}", timing)
            for addend in _ADDENDS:
                terms = f"{addend.bits} uuu" if floats else f"uuu {addend.bits}"
                operands = f"{{u:dm}}, {{u}}, {addend.syntax}, {factors}"
                yield _summing(onto_two, suffix, operands, f"kkkkk {terms} {shape} {minus}00{floats}", addend)


def _sums(floats: int, suffix: str) -> Iterator[Row]:
    for minus, stem in enumerate(("vadd", "vsub")):
        for addend in _ADDENDS:
            bits = f"kkkkk ddd ccc {addend.bits} 00001 111 {minus}10{floats}"
            yield _summing(stem, suffix, f"{{d:dm}}, {{c:dm}}, {addend.syntax}, {{k:r}}", bits, addend)
    syntax = f"vneg{suffix} {{d:dm}}, {{c:dm}}, {{k:r}}"
    yield Row("vec", syntax, f"kkkkk ddd ccc 00000000 111 110{floats}", _TIMINGS[suffix])


def rows() -> list[Row]:
    """Every instruction of the multiplier and its adder."""
    return [
        *(row for family in (_products, _sums) for kind in enumerate(_TIMINGS) for row in family(*kind)),
        Row("vec", "vclr {d:dm}", "00000 ddd 111 00000000 111 0100", _INTEGER),
        Row("vec", "vmov.d {d:dm}, {c:dm}", "00000 ddd ccc 00000000 111 0100", _INTEGER, "vmov"),
    ]
