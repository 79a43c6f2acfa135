"""AIE2's vec slot: products, and sums of accumulators. The register k holds the word that gives types and shape."""

from collections.abc import Iterator

from msgspec.structs import replace

from iron.device.isa.opcodes import Row, Timing

_INTEGER = Timing(5, "R_RV@1 CM_WA@5", {"c": 3}, "vec")
_FLOAT = Timing(6, "R_RV@1 CM_WA@6", {"c": 3})

_FACTORS = {"{a:x}, {b:x}": "aaaa bbbb", "{a:x}, {b:qx}": "aaaa 11bb", "{a:y}, {b:qx}": "11aa 11bb"}
"""Both dense, then a sparse second factor with a first of 512 and of 1024 bits."""


def _two_accumulators(timing: Timing) -> Timing:
    return replace(timing, units=f"{timing.units} CM_RM@3", late={"c": 3, "u": 3, "f": 3})


def products() -> Iterator[Row]:
    """The multiplier's products, which start a sum or go on with one."""
    for factors, bits in _FACTORS.items():
        inputs = factors + ", {k:r}"
        for name, code in (("vmul", "00"), ("vnegmul", "10")):
            yield Row("vec", f"{name} {{d:cm}}, {inputs}", f"kkkkk 1111 0 {bits} dddd {code}00", _INTEGER)
        for name, code in (("vmac", "00"), ("vnegmsc", "01"), ("vmsc", "10"), ("vnegmac", "11")):
            yield Row("vec", f"{name} {{d:cm}}, {{c:cm}}, {inputs}", f"kkkkk cccc 0 {bits} dddd {code}00", _INTEGER)
        for name, code in (("vaddmac", "00"), ("vaddmsc", "01"), ("vsubmac", "10"), ("vsubmsc", "11")):
            syntax = f"{name} {{u:cm}}, {{u}}, {{f:cm}}, {inputs}"
            yield Row("vec", syntax, f"kkkkk uuuu 1 {bits} ffff {code}00", _two_accumulators(_INTEGER))
        for minus, (alone, onto, onto_two) in enumerate((("vmul", "vmac", "vaddmac"), ("vnegmul", "vmsc", "vaddmsc"))):
            yield Row("vec", f"{alone}.f {{d:bm}}, {inputs}", f"kkkkk 11111 {bits} ddddd {minus}01", _FLOAT)
            yield Row("vec", f"{onto}.f {{d:bm}}, {{c:bm}}, {inputs}", f"kkkkk ccccc {bits} ddddd {minus}01", _FLOAT)
            syntax = f"{onto_two}.f {{u:bm}}, {{u}}, {{f:bm}}, {inputs}"
            yield Row("vec", syntax, f"kkkkk uuuuu {bits} fffff {minus}11", _two_accumulators(_FLOAT))


def sums() -> Iterator[Row]:
    """The two bits of a code negate the second term, and the first."""
    integer, real = _two_accumulators(_INTEGER), _two_accumulators(_FLOAT)
    for name, (second, first) in {"vadd": (0, 0), "vnegsub": (0, 1), "vsub": (1, 0), "vnegadd": (1, 1)}.items():
        syntax = name + " {d:cm}, {c:cm}, {f:cm}, {k:r}"
        yield Row("vec", syntax, f"kkkkk cccc 01110 ffff dddd {second}{first}00", integer)
        syntax = name + ".f {d:bm}, {c:bm}, {f:bm}, {k:r}"
        yield Row("vec", syntax, f"kkkkk ccccc {first}00 fffff ddddd {second}10", real)
    yield Row("vec", "vneg {d:cm}, {c:cm}, {k:r}", "kkkkk cccc 1 1111 0000 dddd 0100", _INTEGER)
    yield Row("vec", "vneg.f {d:bm}, {c:bm}, {k:r}", "kkkkk ccccc 1111 0000 ddddd 001", _FLOAT)
    yield Row("vec", "vclr {d:cm}", "00000 0000 0 1111 0000 dddd 1000", Timing(5, "CM_WA@5", bypass="vec"))
    yield Row("vec", "vclr {d:bm}", "00000 11111 1111 0000 ddddd 001", Timing(6, "CM_WA@6"))
    copying = Timing(5, "CM_WA@5", {"c": 3}, "vec", off_bypass="c")
    yield Row("vec", "vmov.d {d:cm}, {c:cm}", "00000 cccc 0 1111 0000 dddd 0000", copying)
