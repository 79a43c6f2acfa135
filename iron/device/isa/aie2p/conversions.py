"""The AIE2P instructions that change the width of lanes, by themselves or on the way to or from memory.

An opcode gives the ratio of the widths, and a control register gives the widths: crupsmode and crsrsmode are 0 for
32-bit accumulator lanes and 1 for 64-bit ones, and crunpacksize and crpacksize are 0 for 4-bit lanes and 1 for bytes.
A row's name ends in .s if it reads the sign register that starts as signed, and in .d if it reads the other.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from iron.device.isa.aie2p.memory import accesses, load, store
from iron.device.isa.opcodes import Row, Timing

_BYTES = {"w": 32, "x": 64}


def _widening(sign: int, letter: str) -> Iterator[Row]:
    flag = f"upssign{sign}"
    moved = Timing(3, "ACC_WM@3", reads={"crsat": 1, "crupsmode": 2, flag: 1})
    loaded = Timing(
        9, "AGU_A@1 LOAD_A@2 ACC_WM@9", {"s": 7}, memory="load", reads={"crsat": 7, "crupsmode": 8, flag: 7}
    )
    for ratio, wide, narrow, bits, load_bits in (
        ("2x", "bm", "w", f"ddddd0 aaaaa ss {sign}10000111", f"ddddd ss {sign}001"),
        ("2x", "cm", "x", f"dddd00 aaaa0 ss {sign}11000111", f"dddd ss {sign}0110"),
        ("4x", "cm", "w", f"dddd00 aaaaa ss {sign}01000111", f"dddd ss {sign}1010"),
        ("4x", "dm", "x", f"ddd000 aaaa0 ss {sign}00100111", f"ddd ss {sign}11110"),
    ):
        name = f"vups.{ratio}.{letter}"
        yield Row("mv", f"vups.{ratio} {{d:{wide}}}, {{a:{narrow}}}, {{s:s}}, {flag}", bits, moved, name=name)
        head, name = f"vlda.ups.{ratio} {{d:{wide}}}, {{s:s}}, {flag}", f"vlda.ups.{ratio}.{letter}"
        yield from accesses("lda", head, load_bits, _BYTES[narrow], loaded, name=name)


def _narrowing(sign: int, letter: str) -> Iterator[Row]:
    flag = f"srssign{sign}"
    modes = {"crrnd": 1, "crsat": 1, "crsrsmode": 1, flag: 1}
    moved = Timing(4, "ROUND@1 W_WA@4", reads=modes)
    stored = Timing(1, "ROUND@1 STORE@4", memory="store", memory_cycles=(7, 7), reads=modes)
    for ratio, wide, narrow, bits, store_bits in (
        ("2x", "bm", "w", f"ddddd 0 ss {sign} aaaaa 001100", f"aaaaa ss {sign}001"),
        ("2x", "cm", "x", f"dddd0 1 ss {sign} aaaa1 001100", f"aaaa1 ss {sign}000"),
        ("4x", "cm", "w", f"ddddd 1 ss {sign} aaaa0 001100", f"aaaa0 ss {sign}000"),
        ("4x", "dm", "x", f"dddd1 1 ss {sign} aaa01 001100", f"aaa00 ss {sign}010"),
    ):
        name = f"vsrs.{ratio}.{letter}"
        yield Row("st", f"vsrs.{ratio} {{d:{narrow}}}, {{a:{wide}}}, {{s:s}}, {flag}", bits, moved, name=name)
        head, name = f"vst.srs.{ratio} {{a:{wide}}}, {{s:s}}, {flag}", f"vst.srs.{ratio}.{letter}"
        yield from accesses("st", head, store_bits, _BYTES[narrow], stored, name=name)


def _unpacking(sign: int, letter: str) -> Iterator[Row]:
    flag = f"unpacksign{sign}"
    modes = {"crunpacksize": 7, flag: 7}
    moved, loaded = Timing(7, "W_RS@7 W_WB@7", {"a": 7}, reads=modes), replace(load("ldb", "W_WB"), reads=modes)
    for wide, narrow, bits, load_bits in (
        ("x", "w", f"aaaaa 0010 dddd {sign}100", f"dddd {sign}010"),
        ("y", "x", f"aaaa0 0110 ddd0 {sign}100", f"ddd0 {sign}011"),
    ):
        name = f"vunpack.{letter}"
        yield Row("ldb", f"vunpack {{d:{wide}}}, {{a:{narrow}}}, {flag}", bits, moved, name=name)
        name = f"vldb.unpack.{letter}"
        yield from accesses("ldb", f"vldb.unpack {{d:{wide}}}, {flag}", load_bits, _BYTES[narrow], loaded, name=name)


def _packing(sign: int, letter: str) -> Iterator[Row]:
    flag = f"packsign{sign}"
    modes = {"crpacksize": 1, "crsat": 1, flag: 1}
    moved, stored = Timing(2, "W_RS@1 W_WA@2", reads=modes), replace(store("W_RS@1"), reads=modes)
    for wide, narrow, bits, store_bits in (
        ("x", "w", f"ddddd 0110 aaaa {sign}101100", f"aaaa {sign}000101"),
        ("y", "x", f"dddd0 0001 aaa0 {sign}101100", f"aaa0 {sign}011101"),
    ):
        name = f"vpack.{letter}"
        yield Row("st", f"vpack {{d:{narrow}}}, {{a:{wide}}}, {flag}", bits, moved, name=name)
        name = f"vst.pack.{letter}"
        yield from accesses("st", f"vst.pack {{a:{wide}}}, {flag}", store_bits, _BYTES[narrow], stored, name=name)


def _floats() -> Iterator[Row]:
    rounding = {"crrnd": 1}
    widen, narrow = Timing(2, "ACC_WM@2", bypass="mov"), Timing(2, "ROUND@1 W_WA@2", reads=rounding)
    loaded, stored = load("lda", "ACC_WM"), replace(store("ROUND@1"), reads=rounding)
    yield Row("mv", "vconv.fp32.bf16 {d:bm}, {a:w}", "ddddd0 aaaaa 00110010111", widen)
    yield Row("mv", "vconv.fp32.bf16 {d:cm}, {a:x}", "dddd00 aaaa1 10001010111", widen)
    yield Row("st", "vconv.bf16.fp32 {d:w}, {a:bm}", "ddddd 0000 aaaaa 101100", narrow)
    yield Row("st", "vconv.bf16.fp32 {d:x}, {a:cm}", "dddd0 0100 aaaa0 101100", narrow)
    yield from accesses("lda", "vlda.conv.fp32.bf16 {d:bm}", "ddddd 010011", 32, loaded)
    yield from accesses("lda", "vlda.conv.fp32.bf16 {d:cm}", "dddd1 010111", 64, loaded)
    yield from accesses("st", "vst.conv.bf16.fp32 {a:bm}", "aaaaa 100101", 32, stored)
    yield from accesses("st", "vst.conv.bf16.fp32 {a:cm}", "aaaa1 000110", 64, stored)

    to_blocks = Timing(4, "ROUND@2 W_WA@4", reads={"crrnd": 2})
    yield Row("st", "vconv.bfp16ebs8.fp32 {d:ex}, {a:dm}", "dddd0 0010 aaa01 101100", to_blocks)
    yield Row("st", "vconv.bfp16ebs16.fp32 {d:ex}, {a:dm}", "dddd0 0010 aaa11 101100", to_blocks)
    between_blocks = replace(to_blocks, units=f"W_RS@1 {to_blocks.units}")
    yield Row("st", "vconv.bfp16ebs16.ebs8 {d:ex}, {a:ex}", "dddd0 0010 aaaa0 101100", between_blocks)

    yield Row("st", "vfloor.s32.bf16 {d:x}, {a:w}, {s:s}", "dddd0 1 ss 0 aaaaa 101100", Timing(2, "W_RS@1 W_WA@2"))
    for half in (0, 1):
        syntax, name = f"vfloor.s32.bf16 {{d:x}}, {{a:bm}}[{half}], {{s:s}}", f"vfloor.s32.bf16.{half}"
        yield Row("st", syntax, f"dddd1 1 ss {half} aaaaa 101100", Timing(2, "W_WA@2"), name=name)
    for bit, function in enumerate(("vexp2", "vtanh")):
        yield Row(
            "mv", function + " {d:w}, {a:bm}", f"ddddd aaaaa {bit}11110010111", Timing(2, "ACC_RM@1", bypass="mov")
        )


def rows() -> list[Row]:
    """Every instruction that converts between element types."""
    families = (_widening, _narrowing, _unpacking, _packing)
    integers = [row for family in families for sign, letter in enumerate("ds") for row in family(sign, letter)]
    return [*integers, *_floats()]
