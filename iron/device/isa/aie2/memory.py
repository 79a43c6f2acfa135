"""AIE2's loads and stores that convert nothing, its pointer arithmetic, and its streams."""

from collections.abc import Iterator

from msgspec.structs import replace

from iron.device.isa.addressing import addressed
from iron.device.isa.aie2.addressing import LONG, SHORT, by_register
from iron.device.isa.opcodes import Row, Timing

LOAD_B = Timing(7, memory="load")


def load_a(ports: str) -> Timing:
    """The timing of a load on the first load unit, which also holds `ports`."""
    return Timing(7, f"LOAD_A@2 {ports}", memory="load")


def store(ports: str) -> Timing:
    """The timing of a store, which also holds `ports`."""
    return Timing(units=f"{ports} STORE@2", memory="store")


def pointers() -> Iterator[Row]:
    """Instructions that only step a pointer."""
    yield Row("ldb", "paddb [{p:p}], {i:#4}", "ppp iiiiii 11 iii 10", alias="padd")
    yield Row("st", "padds [{p:p}], {i:#4}", "ppp iiiiiiiiii 11--11 01", alias="padd")
    yield Row("lda", "padda [{p:p}], {i:#4}", "ppp iiiiiiiiii 11--11 10", alias="padd")
    modes = by_register({"modifier": "010", "2d": "100", "3d": "110"})
    yield from addressed(Row("ldb", "paddb", "11--- 01", alias="padd"), modes)
    modes = by_register({"modifier": "010", "2d": "110", "3d": "000"})
    yield from addressed(Row("st", "padds", "---- 11--01 01", alias="padd"), modes)
    yield from addressed(Row("lda", "padda", "---- 11--01 10", alias="padd"), modes)
    yield Row("ldb", "paddb [{p:sp}], {i:#32}", "iiiiiiiii 11 iii 00", alias="padd")
    yield Row("lda", "padda [{p:sp}], {i:#32}", "iiiiiiiiiiiii 11--10 10", alias="padd")


def whole_registers() -> Iterator[Row]:
    """Loads and stores that move a whole register."""
    yield from addressed(Row("ldb", "vldb {d:w}", "ddddd 01", LOAD_B, "load", 32), SHORT)
    for access in (
        Row("lda", "vlda {d:w}", "ddddd 111", load_a("W_WA@7"), "load", 32),
        Row("lda", "vlda {d:am}", "dddddd 10", load_a("CM_WM@7"), "load", 32),
        Row("lda", "lda {d:loadable}", "ddddddd 1", load_a("LDA_WRITE@7"), "load", 4),
        Row("lda", "lda {d:q}", "dd 000011", load_a(""), "load", 16),
        Row("st", "vst {a:w}", "aaaaa 111", store("W_RS@1"), "store", 32),
        Row("st", "vst {a:am}", "aaaaaa 01", store("CM_RM@1"), "store", 32),
        Row("st", "st {a:loadable}", "aaaaaaa 0", store("R_RV@1 P_RM@1"), "store", 4),
        Row("st", "st {a:q}", "aa 101010", store(""), "store", 16),
    ):
        yield from addressed(access, LONG)


def parts_of_registers() -> Iterator[Row]:
    """Loads and stores that move less than a whole register."""
    rewriting = Timing(1, "LOAD_A@2 R_WA@7 R_RV@7 STORE@8", {"a": 7}, memory="store", memory_cycles=(5, 11))
    for size, wide in ((1, 0), (2, 1)):
        width = 8 * size
        for access in (
            Row("lda", f"lda.s{width} {{d:r}}", f"{wide}000 ddddd 111", load_a("R_WA@7"), size=size),
            Row("lda", f"lda.u{width} {{d:r}}", f"{wide}100 ddddd 111", load_a("R_WA@7"), size=size),
            Row("lda", f"st.s{width} {{a:r}}", f"{wide}100 aaaaa 000", rewriting, size=size),
        ):
            yield from addressed(access, SHORT, scale=1)
    yield Row("lda", "vlda.128 {d:w}, [{p:p}]", "ppp 1000000000 ddddd 111", load_a("W_WA@7"), size=16)
    modes = by_register({"index": "000", "modifier": "010", "2d": "100", "3d": "110"})
    yield from addressed(Row("ldb", "vldb.128 {d:w}", "ddddd 11", LOAD_B, size=16), modes)
    yield from addressed(Row("st", "vst.128 {a:w}", "aaaaa 011", store("W_RS@1"), size=16), LONG, scale=32)


def tile_registers() -> Iterator[Row]:
    """These reach the tile's own configuration registers over the processor bus, and not data memory."""
    yield Row("lda", "lda.tm {d:r}, [{p:p}]", "ppp 0000001110 ddddd 000", load_a("BUS@1 R_WA@7"), size=4)
    yield Row("st", "st.tm {a:loadable}, [{p:p}]", "ppp 1001111000 aaaaaaa 0", store("BUS@1 R_RV@1 P_RM@1"), size=4)


def look_ups() -> Iterator[Row]:
    """Four loads of 64 bits, from the addresses in the low or the high half of a."""
    timing = replace(LOAD_B, units="W_RS@1 LOAD_A@2")
    for code, width in enumerate((16, 32, 64)):
        for high, half in enumerate(("lo", "hi")):
            syntax = f"vldb.4x{width}.{half} {{d:w}}, {{a:w}}"
            yield Row("ldb", syntax, f"aaaaa {high}{code:02b}1 ddddd 11", timing, size=32)


def decompression() -> Iterator[Row]:
    """Loads that expand compressed or sparse data through a buffer. dp is their place in it, and they step u."""
    looks = replace(LOAD_B, reads={"dp": 6}, written={"u": 1})
    advances = replace(looks, writes={"dp": 6})
    formats = [("compr", "", "{d:w}", "ddddd")]
    formats += [("sparse", f".{width}", "{d:qw}", "00ddd") for width in (4, 8, 16)]
    for code, (kind, width, result, bits) in enumerate(formats):
        for action, timing, high in (("fill", looks, 0), ("reset", advances, 1)):
            syntax = f"vldb.{kind}.{action}{width} [{{u:p}}]"
            yield Row("ldb", syntax, f"uuu {high}0{code:02b}10 00000 00", timing, size=32)
        for action, timing, high in (("pop", advances, 0), ("peek", looks, 1)):
            syntax = f"vldb.{kind}.{action}{width} {result}, [{{u:p}}]"
            yield Row("ldb", syntax, f"uuu {high}1{code:02b}10 {bits} 00", timing, size=32)


def streams() -> Iterator[Row]:
    """A word from or to the tile's stream port. With .nb it does not wait, and a status register says how it went."""
    get = Timing(7, "R_WA@7", writes={"srss0": 8}, no_lock=(1, 7))
    for suffix, nb in (("", 0), (".nb", 1)):
        syntax = f"mov{suffix} {{d:r}}, SS"
        yield Row("lda", syntax, f"{nb}00 0000000110 ddddd 000", get, control="stream", name=f"get{suffix}")
        status = {"srms0": 3} if nb else {}
        for kind, operands, bits, units, last in (
            ("", "{a:loadable}", "000 1111000 aaaaaaa 0", "R_RV@1 P_RM@1", 3),
            (".ph", "{a:r}, {i:#unsigned}", "000 iii 0100 aaaaa 100", "R_RV@1", 6),
            (".cph", "{b:m}, {i:#unsigned}, {j:#unsigned}, {a:r}", "bbb jj ii 100 aaaaa 000", "R_RV@1 P_RM@1", 6),
        ):
            put = Timing(units=units, writes=status, no_lock=(2, last))
            for ending, condition, code in (("", "", "00"), (".tlast", "", "01"), ("", ", {c:r28}", "10")):
                variant = kind + suffix + ending
                syntax = f"mov{variant} ms, {operands}{condition}"
                name = f"put{variant}.cond" if condition else f"put{variant}"
                yield Row("st", syntax, f"{nb}{code} {bits}", put, control="stream", name=name)


def cascade() -> Iterator[Row]:
    """512 bits from or to a neighbour. With .lo or .hi, they fill that half of d and clear the other."""
    get = Timing(7, "W_WA@7 CM_WM@7", reads={"crscden": 5}, no_lock=(2, 7))
    put = Timing(units="W_RS@1", reads={"crmcden": 1}, no_lock=(2, 7))
    yield Row("lda", "vmov {d:cascade}, SCD", "0000000000000 dddddd 10", get, control="stream", name="cascade.get")
    for high, half in enumerate(("lo", "hi")):
        syntax, bits = f"vmov.{half} {{d:cm}}, SCD", f"0000001110000 dddd {high}100"
        yield Row("lda", syntax, bits, get, control="stream", name=f"cascade.get.{half}")
    yield Row("st", "vmov MCD, {a:cascade}", "0000111110000 aaaaaa 10", put, control="stream", name="cascade.put")
