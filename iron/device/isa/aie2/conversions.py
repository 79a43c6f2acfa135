"""AIE2's conversions between lane types, by themselves and as part of a load or a store.

A mnemonic ends with the type of the result and that of the source. In a type, s is signed, and d takes its sign from
a control register, which Peano's code leaves at 0 (unsigned) unless the sign is chosen at run time.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from iron.device.isa.addressing import addressed
from iron.device.isa.aie2.addressing import SHORT, by_register
from iron.device.isa.aie2.memory import LOAD_B, load_a, store
from iron.device.isa.opcodes import Row, Timing

SIGNS = (("d", 0), ("s", 1))
"""The letter in a type, and its bit."""


def sign_read(sign: str, register: str, cycle: int = 1) -> dict[str, int]:
    """The control register that an instruction of this sign reads, if any."""
    return {register: cycle} if sign == "d" else {}


def upshifts() -> Iterator[Row]:
    """From a vector to an accumulator, with a shift to the left."""
    for sign, s in SIGNS:
        move = Timing(3, "UPS@1 CM_WM@3", reads={"crsat": 1} | sign_read(sign, "crupssign"))
        reads = {"crsat": 8} | sign_read(sign, "crupssign", 7)
        load = Timing(9, "LOAD_A@2 UPS@7 CM_WM@9", {"s": 7}, memory="load", reads=reads)
        for w, width in enumerate((32, 64)):
            double, quadruple = f"ups.s{width}.{sign}{width // 2}", f"ups.s{width}.{sign}{width // 4}"
            yield Row("mv", f"v{double} {{d:bm}}, {{a:w.mv}}, {{s:s}}", f"ddddd ss {w}{s}01 aaaaa 111110", move)
            yield Row("mv", f"v{double} {{d:cm}}, {{a:x}}, {{s:s}}", f"dddd0 ss {w}{s}10 0aaaa 111110", move)
            yield Row("mv", f"v{quadruple} {{d:cm}}, {{a:w.mv}}, {{s:s}}", f"dddd0 ss {w}{s}11 aaaaa 111110", move)
            for access in (
                Row("lda", f"vlda.{double} {{d:bm}}, {{s:s}}", f"ss {w}{s} ddddd 100", load, size=32),
                Row("lda", f"vlda.{quadruple} {{d:cm}}, {{s:s}}", f"ss {w}1 dddd {s}000", load, size=32),
            ):
                yield from addressed(access, SHORT)


def downshifts() -> Iterator[Row]:
    """From an accumulator to a vector: shift to the right, round and saturate."""
    for sign, s in SIGNS:
        reads = {"crsat": 1, "crrnd": 1} | sign_read(sign, "crsrssign")
        move = Timing(4, "CM_RM@1 SRS@1 W_WA@4", reads=reads)
        in_mv = replace(move, units="CM_RM@1 SRS@1 W_WM@4")
        storing = Timing(1, "CM_RM@1 SRS@1 STORE@4", memory="store", memory_cycles=(7, 7), reads=reads)
        for w, width in enumerate((32, 64)):
            half, quarter = f"{sign}{width // 2}.s{width}", f"{sign}{width // 4}.s{width}"
            yield Row("st", f"vsrs.{half} {{d:w}}, {{a:bm}}, {{s:s}}", f"ddddd 0111 ss {w}{s} aaaaa 110", move)
            yield Row("st", f"vsrs.{half} {{d:x}}, {{a:cm}}, {{s:s}}", f"dddd0 1111 ss {w}{s} aaaa 0010", move)
            yield Row("st", f"vsrs.{quarter} {{d:w}}, {{a:cm}}, {{s:s}}", f"ddddd 0111 ss {w}{s} aaaa 0010", move)
            yield Row("mv", f"vsrsm.{half} {{d:w}}, {{a:bm}}, {{s:s}}", f"ddddd ss aaaaa {w}{s}00 111010", in_mv)
            for access in (
                Row("st", f"vst.srs.{half} {{a:bm}}, {{s:s}}", f"ss {w}{s} aaaaa 110", storing, size=32),
                Row("st", f"vst.srs.{quarter} {{a:cm}}, {{s:s}}", f"ss {w}{s} aaaa 0010", storing, size=32),
            ):
                yield from addressed(access, SHORT)


def packing() -> Iterator[Row]:
    """Between vectors whose lanes differ in width by a factor of two."""
    modes = by_register({"index": "001", "modifier": "011", "2d": "101", "3d": "111"})
    for sign, s in SIGNS:
        unpacks, packs = sign_read(sign, "crunpacksign", 7), {"crsat": 1} | sign_read(sign, "crpacksign")
        unpack, load = Timing(7, "W_RS@7", {"a": 7}, reads=unpacks), replace(LOAD_B, reads=unpacks)
        pack, storing = Timing(2, "W_RS@1 W_WA@2", reads=packs), replace(store("W_RS@1"), reads=packs)
        for w, width in enumerate((4, 8)):
            up, down = f"unpack.{sign}{2 * width}.{sign}{width}", f"pack.{sign}{width}.{sign}{2 * width}"
            yield Row("ldb", f"v{up} {{d:x}}, {{a:w}}", f"aaaaa 0100 dddd {s}{w}0", unpack)
            yield from addressed(Row("ldb", f"vldb.{up} {{d:x}}", f"dddd {s}{w}0", load, size=32), modes)
            yield Row("st", f"v{down} {{d:w}}, {{a:x}}", f"ddddd 1111 {s}{w}00 aaaa 1010", pack)
            yield from addressed(Row("st", f"vst.{down} {{a:x}}", f"{s}{w}00 aaaa 1010", storing, size=32), SHORT)


def floats() -> Iterator[Row]:
    """Conversions between bfloat16, float32 and integers, alone or as part of a load or a store."""
    rounds = {"crrnd": 1}
    widen, narrow = Timing(2, "CM_WM@2", bypass="mov"), Timing(2, "CM_RM@1 W_WA@2", reads=rounds)
    storing = replace(store("CM_RM@1"), memory_cycles=(7, 7), reads=rounds)
    yield Row("mv", "vconv.fp32.bf16 {d:bm}, {a:w.mv}", "ddddd 000000 aaaaa 111110", widen)
    yield Row("st", "vconv.bf16.fp32 {d:w}, {a:bm}", "ddddd 00000000 aaaaa 111", narrow)
    yield from addressed(Row("lda", "vlda.conv.fp32.bf16 {d:bm}", "0010 ddddd 000", load_a("CM_WM@7"), size=32), SHORT)
    yield from addressed(Row("st", "vst.conv.bf16.fp32 {a:bm}", "0100 aaaaa 111", storing, size=32), SHORT)
    yield Row("st", "vfloor.s32.bf16 {d:x}, {a:w}, {s:s}", "dddd0 0000 ss00 aaaaa- 01", Timing(2, "W_RS@1 W_WA@2"))
    yield Row("st", "vfloor.s32.bf16 {d:x}, {a:am}, {s:s}", "dddd1 0000 ss00 aaaaaa 01", Timing(2, "CM_RM@1 W_WA@2"))
