"""The AIE2 instructions that the back end uses."""

from collections.abc import Iterator

from msgspec.structs import replace

from iron.device.isa.opcodes import Row, Timing

_MODES = {"crsat": 1, "crrnd": 1}


def _scalar() -> Iterator[Row]:
    alu = Timing(units="R_WX@1")
    for name, bits in {
        "add": "00001",
        "sub": "00011",
        "and": "01001",
        "or": "01011",
        "xor": "01101",
        "ashl": "11101",
        "mul": "11111",
    }.items():
        timing = Timing(2, "R_WX@2") if name == "mul" else alu
        yield Row("alu", name + " {d:r}, {a:r}, {b:r}", f"aaaaa ddddd bbbbb {bits}", timing)
    yield Row("alu", "add {d:r}, {a:r}, {i:#}", "aaaaa ddddd iiiiiii 110", alu)
    move = Timing(units="MV_WRITE@1")
    yield Row("mv", "add.nc {d:movable}, {a:r}, {i:#}", "ddddddd aaaaa iiii 11 ii 11", move, "add")
    yield Row("alu", "movx {d:r}, {i:#}", "iiiii ddddd 0 iiiiii 010", alu, "mov")
    yield Row("lda", "mova {d:mova}, {i:#}", "iiiiiiiiiii 00 ddddddd 1", Timing(units="LDA_WRITE@1"), "mov")
    yield Row("mv", "mov {d:movable}, {i:#}", "ddddddd iiiiiiiii 11 i 100", move)
    yield Row("lng", "movxm {d:movable}, {i:#}", f"{'i' * 20} ddddddd {'i' * 12} 001", move, "mov")
    yield Row("mv", "mov {d:movable}, {a:movable}", "ddddddd aaaaaaa 10110010", Timing(units="P_RM@1 MV_WRITE@1"))
    yield Row("lng", "jnz {a:r}, {i:#address}", f"aaaaa {'i' * 20} 1 0000000000000 110", control="jump")
    yield Row("alu", "ret {a:lr}", "00000000000000 110000", control="return")
    for slot, syntax, bits in (
        ("ldb", "paddb [{p:p}], {i:#4}", "ppp iiiiii 11 iii 10"),
        ("st", "padds [{p:p}], {i:#4}", "ppp iiiiiiiiii 1100 1101"),
        ("lda", "padda [{p:p}], {i:#4}", "ppp iiiiiiiiii 1100 1110"),
        ("ldb", "paddb [{p:p}], {i:m}", "ppp iii 01011 000 01"),
        ("st", "padds [{p:p}], {i:m}", "ppp iii 010 0000 1100 0101"),
        ("lda", "padda [{p:p}], {i:m}", "ppp iii 010 0000 1100 0110"),
        ("ldb", "paddb [{p:sp}], {i:#32}", "iiiiiiiii 11 iii 00"),
    ):
        yield Row(slot, syntax, bits, Timing(), "padd")


def _plain_access(slot: str, head: str, tail: str, scale: int, timing: Timing, alias: str) -> Iterator[Row]:
    """Loads and stores that change nothing have the longest immediates, and can address the stack."""
    for address, bits in (
        (f"[{{p:p}}, {{i:#{scale}}}]", "ppp iiiiii 1010"),
        (f"[{{p:p}}], {{i:#{scale}}}", "ppp iiiiiii 110"),
        ("[{p:p}], {i:m}", "ppp iii 0100010"),
        (f"[{{p:sp}}, {{i:#-{scale}}}]", "iiiiiiiiiiii 1"),
    ):
        yield Row(slot, f"{head}, {address}", f"{bits} {tail}", timing, alias, scale)


def _short_access(slot: str, head: str, tail: str, scale: str, timing: Timing, alias: str = "") -> Iterator[Row]:
    size = 32 if scale == "#32" else 2 if "16" in head else 1
    for address, bits in (
        (f"[{{p:p}}, {{i:{scale}}}]", "ppp iii 011"),
        (f"[{{p:p}}], {{i:{scale}}}", "ppp iiii 01"),
        ("[{p:p}], {i:m}", "ppp iii 010"),
    ):
        yield Row(slot, f"{head}, {address}", f"{bits} {tail}", timing, alias, size)


def _memory() -> Iterator[Row]:
    def load(port: str) -> Timing:
        return Timing(7, f"LOAD_A@2 {port}@7", memory="load")

    def store(units: str) -> Timing:
        return Timing(units=f"{units} STORE@2", memory="store")

    yield from _short_access("ldb", "vldb {d:w}", "ddddd 01", "#32", Timing(7, memory="load"), "load")
    yield from _plain_access("lda", "vlda {d:w}", "ddddd 111", 32, load("W_WA"), "load")
    yield from _plain_access("lda", "vlda {d:am}", "dddddd 10", 32, load("CM_WM"), "load")
    yield from _plain_access("lda", "lda {d:loadable}", "ddddddd 1", 4, load("LDA_WRITE"), "load")
    yield from _plain_access("st", "vst {a:w}", "aaaaa 111", 32, store("W_RS@1"), "store")
    yield from _plain_access("st", "vst {a:am}", "aaaaaa 01", 32, store("CM_RM@1"), "store")
    yield from _plain_access("st", "st {a:loadable}", "aaaaaaa 0", 4, store("R_RV@1 P_RM@1"), "store")
    part_word = Timing(1, "LOAD_A@2 R_WA@7 R_RV@7 STORE@8", {"a": 7}, memory="store", memory_cycles=(5, 11))
    for width, bit in ((8, 0), (16, 1)):
        yield from _short_access("lda", f"lda.u{width} {{d:r}}", f"{bit}100 ddddd 111", "#", load("R_WA"))
        yield from _short_access("lda", f"st.s{width} {{a:r}}", f"{bit}100 aaaaa 000", "#", part_word)
    yield from _short_access("lda", "vlda.conv.fp32.bf16 {d:bm}", "0010 ddddd 000", "#32", load("CM_WM"))
    converting = replace(store("CM_RM@1"), memory_cycles=(7, 7), reads=_MODES)
    yield from _short_access("st", "vst.conv.bf16.fp32 {a:bm}", "0100 aaaaa 111", "#32", converting)


def _conversions() -> Iterator[Row]:
    """In a type, s is signed, and d takes its sign from a control register that Peano's code leaves at 0."""
    ups = Timing(3, "UPS@1 CM_WM@3", reads=_MODES)
    srs = Timing(4, "CM_RM@1 SRS@1 W_WA@4", reads=_MODES)
    load_ups = Timing(9, "LOAD_A@2 UPS@7 CM_WM@9", {"s": 7}, memory="load", reads=_MODES)
    store_srs = Timing(1, "CM_RM@1 SRS@1 STORE@4", memory="store", memory_cycles=(7, 7), reads=_MODES)
    for sign, s in (("d", 0), ("s", 1)):
        for wide, narrow, w in (("s32", f"{sign}16", 0), ("s64", f"{sign}32", 1)):
            up, down = f"ups.{wide}.{narrow}", f"srs.{narrow}.{wide}"
            yield Row("mv", f"v{up} {{d:bm}}, {{a:w.mv}}, {{s:s}}", f"ddddd ss {w}{s}01 aaaaa 111110", ups)
            yield Row("mv", f"v{up} {{d:cm}}, {{a:x}}, {{s:s}}", f"dddd0 ss {w}{s}10 0aaaa 111110", ups)
            yield Row("st", f"v{down} {{d:w}}, {{a:bm}}, {{s:s}}", f"ddddd 0111 ss {w}{s} aaaaa 110", srs)
            yield Row("st", f"v{down} {{d:x}}, {{a:cm}}, {{s:s}}", f"dddd0 1111 ss {w}{s} aaaa 0010", srs)
            yield from _short_access("lda", f"vlda.{up} {{d:bm}}, {{s:s}}", f"ss {w}{s} ddddd 100", "#32", load_ups)
            yield from _short_access("st", f"vst.{down} {{a:bm}}, {{s:s}}", f"ss {w}{s} aaaaa 110", "#32", store_srs)
        up, down = f"ups.s32.{sign}8", f"srs.{sign}8.s32"
        yield Row("mv", f"v{up} {{d:cm}}, {{a:w.mv}}, {{s:s}}", f"dddd0 ss 0{s}11 aaaaa 111110", ups)
        yield Row("st", f"v{down} {{d:w}}, {{a:cm}}, {{s:s}}", f"ddddd 0111 ss 0{s} aaaa 0010", srs)
        yield from _short_access("lda", f"vlda.{up} {{d:cm}}, {{s:s}}", f"ss 01 dddd {s}000", "#32", load_ups)
        yield from _short_access("st", f"vst.{down} {{a:cm}}, {{s:s}}", f"ss 0{s} aaaa 0010", "#32", store_srs)
        unpack = Timing(7, "W_RS@7", {"a": 7})
        yield Row("ldb", f"vunpack.{sign}16.{sign}8 {{d:x}}, {{a:w}}", f"aaaaa 0100 dddd {s}10", unpack)
    widen, narrow_float = Timing(2, "CM_WM@2", bypass="mov"), Timing(2, "CM_RM@1 W_WA@2", reads=_MODES)
    yield Row("mv", "vconv.fp32.bf16 {d:bm}, {a:w.mv}", "ddddd 000000 aaaaa 111110", widen)
    yield Row("st", "vconv.bf16.fp32 {d:w}, {a:bm}", "ddddd 00000000 aaaaa 111", narrow_float)


def _lanes() -> Iterator[Row]:
    def mv(syntax: str, bits: str, units: str = "W_WM@2") -> Row:
        return Row("mv", syntax, bits, Timing(2, units, bypass="mov"))

    pair = "{a:x}, {b:x}"
    for width, size, mask in ((8, "00", "mask64"), (16, "01", "mask"), (32, "10", "mask")):
        tail = f"aaaa bbbb {size}"
        yield mv(f"vadd.{width} {{d:x}}, {pair}", f"dddd 000 00000 {tail}")
        yield mv(f"vsub.{width} {{d:x}}, {pair}", f"dddd 000 00010 {tail}")
        yield mv(f"vsel.{width} {{d:x}}, {pair}, {{c:{mask}}}", f"dddd ccc 00100 {tail}")
        yield mv(f"vbcst.{width} {{d:x}}, {{a:r}}", f"dddd {size}0 aaaaa 0000 111101")
        for sign, s in (("d", 0), ("s", 1)):
            lane, both = f"{sign}{width}", "W_WM@2 RS_WM@2"
            yield mv(f"vmin_ge.{lane} {{d:x}}, {{e:{mask}}}, {pair}", f"dddd eee 1000{s} {tail}", both)
            yield mv(f"vmax_lt.{lane} {{d:x}}, {{e:{mask}}}, {pair}", f"dddd eee 1010{s} {tail}", both)
            yield mv(f"vlt.{lane} {{d:{mask}}}, {pair}", f"0000 ddd 1100{s} {tail}", "RS_WM@2")
            yield mv(f"vextract.{lane} {{d:r}}, {{a:x}}, {{b:index}}", f"ddddd00 {size}{s} bb aaaa 110101", "RS_WM@2")
    yield mv(f"vband {{d:x}}, {pair}", "dddd 000 10011 aaaa bbbb 10")
    yield mv(f"vbor {{d:x}}, {pair}", "dddd 000 10111 aaaa bbbb 10")
    yield mv(f"vshift {{d:x}}, {pair}, {{c:r}}", "dddd 010 ccccc aaaa bbbb 11")
    yield mv(f"vshuffle {{d:x}}, {pair}, {{c:r}}", "dddd 000 ccccc aaaa bbbb 11", "W_WM@2 CM_WM@2")
    for vector, accumulator, bits in (("w", "am", "ddddddd aaaaaaaaa 111010"), ("x", "bm", "dddddd0 aaaaaaaaa 110110")):
        for to, write_port in ((vector, "W_WM@2"), (accumulator, "CM_WM@2")):
            for source, read_port in ((vector, ""), (accumulator, "CM_RM@1")):
                yield mv(f"vmov {{d:{to}.to}}, {{a:{source}.from}}", bits, f"{read_port} {write_port}")
    yield mv("vmov {d:cm}, {a:cm}", "dddd 001 aaaa 00000 110110", "CM_RM@1 CM_WM@2")


def _multiplier() -> Iterator[Row]:
    """The register k holds the configuration word, which gives types and shape."""
    integer = Timing(5, "R_RV@1 CM_WA@5", {"c": 3}, "vec")
    real = Timing(6, "R_RV@1 CM_WA@6", {"c": 3})
    factors = "{a:x}, {b:x}, {k:r}"
    yield Row("vec", f"vmul {{d:cm}}, {factors}", "kkkkk 1111 0 aaaa bbbb dddd 0000", integer)
    yield Row("vec", f"vmul.f {{d:bm}}, {factors}", "kkkkk 11111 aaaa bbbb ddddd 001", real)
    for product, total, minus in (("vmac", "vadd", 0), ("vmsc", "vsub", 1)):
        yield Row("vec", f"{product} {{d:cm}}, {{c:cm}}, {factors}", f"kkkkk cccc 0 aaaa bbbb dddd {minus}000", integer)
        yield Row("vec", f"{product}.f {{d:bm}}, {{c:bm}}, {factors}", f"kkkkk ccccc aaaa bbbb ddddd {minus}01", real)
        for suffix, file, bits, timing in (
            ("", "cm", f"cccc 01110 bbbb dddd {minus}000", integer),
            (".f", "bm", f"ccccc 000 bbbbb ddddd {minus}10", real),
        ):
            syntax = f"{total}{suffix} {{d:{file}}}, {{c:{file}}}, {{b:{file}}}, {{k:r}}"
            timing = replace(timing, units=f"{timing.units} CM_RM@3", late={"c": 3, "b": 3})
            yield Row("vec", syntax, f"kkkkk {bits}", timing)
    yield Row("vec", "vclr {d:cm}", "0000000000 1111 0000 dddd 1000", Timing(5, "CM_WA@5", bypass="vec"))
    yield Row("vec", "vclr {d:bm}", "00000 111111111 0000 ddddd 001", Timing(6, "CM_WA@6"))


def rows() -> list[Row]:
    return [*_scalar(), *_memory(), *_conversions(), *_lanes(), *_multiplier()]
