"""AIE2's vector instructions of the mv slot: lane-wise arithmetic, comparisons, rearrangements and moves."""

from collections.abc import Iterator, Mapping

from iron.device.isa.aie2.conversions import SIGNS, sign_read
from iron.device.isa.opcodes import Row, Timing

_VECTOR, _MASK, _BOTH = "W_WM@2", "RS_WM@2", "W_WM@2 RS_WM@2"
_EITHER_FILE = "W_WM@2 CM_WM@2"
_PAIR = "{a:x}, {b:x}"

_WITH_MASK = {"vmaxdiff_lt": "0100", "vsub_lt": "0101", "vsub_ge": "0110", "vmin_ge": "1000", "vmax_lt": "1010"}
"""These write a vector, and a bit for each lane from the comparison that ends their name."""
_COMPARISONS = {"vlt": "1100", "vge": "1110"}


def _row(syntax: str, bits: str, units: str = _VECTOR, reads: Mapping[str, int] | None = None) -> Row:
    return Row("mv", syntax, bits, Timing(2, units, bypass="mov", reads=reads or {}))


def arithmetic() -> Iterator[Row]:
    """Lane-wise integer arithmetic, logic and comparisons."""
    for width, size, mask in ((8, "00", "mask64"), (16, "01", "mask"), (32, "10", "mask")):
        two, one, results = f"aaaa bbbb {size}", f"0000 aaaa {size}", f"{{d:x}}, {{e:{mask}}}"
        yield _row(f"vadd.{width} {{d:x}}, {_PAIR}", f"dddd 000 00000 {two}")
        yield _row(f"vsub.{width} {{d:x}}, {_PAIR}", f"dddd 000 00010 {two}")
        yield _row(f"vsel.{width} {{d:x}}, {_PAIR}, {{c:{mask}}}", f"dddd ccc 00100 {two}")
        yield _row(f"vaddsub.{width} {{d:x}}, {_PAIR}, {{c:{mask}}}", f"dddd ccc 00101 {two}")
        yield _row(f"vbneg_ltz.s{width} {results}, {{a:x}}", f"dddd eee 01110 {one}", _BOTH)
        yield _row(f"vneg_gtz{width} {results}, {{a:x}}", f"dddd eee 11011 {one}", _BOTH)
        yield _row(f"veqz.{width} {{d:{mask}}}, {{a:x}}", f"0000 ddd 01111 {one}", _MASK)
        for sign, s in SIGNS:
            lane, reads = f"{sign}{width}", sign_read(sign, "crvaddsign")
            yield _row(f"vabs_gtz.{lane} {results}, {{a:x}}", f"dddd eee 0011{s} {one}", _BOTH, reads)
            for name, code in _WITH_MASK.items():
                yield _row(f"{name}.{lane} {results}, {_PAIR}", f"dddd eee {code}{s} {two}", _BOTH, reads)
            for name, code in _COMPARISONS.items():
                yield _row(f"{name}.{lane} {{d:{mask}}}, {_PAIR}", f"0000 ddd {code}{s} {two}", _MASK, reads)
    for name, code in (("vmin_ge", "10010"), ("vmax_lt", "10110")):
        yield _row(f"{name}.bf16 {{d:x}}, {{e:mask}}, {_PAIR}", f"dddd eee {code} aaaa bbbb 01", _BOTH)
    for name, code in (("vlt", "11010"), ("vge", "11110")):
        yield _row(f"{name}.bf16 {{d:mask}}, {_PAIR}", f"0000 ddd {code} aaaa bbbb 01", _MASK)
    yield _row(f"vband {{d:x}}, {_PAIR}", "dddd 000 10011 aaaa bbbb 10")
    yield _row(f"vbor {{d:x}}, {_PAIR}", "dddd 000 10111 aaaa bbbb 10")


def elements() -> Iterator[Row]:
    """Between one lane and a scalar, which for 64 bits is a pair of registers."""
    for width, size in ((8, "00"), (16, "01"), (32, "10"), (64, "11")):
        scalar, c = ("{c:mask64}", "ccc--") if width == 64 else ("{c:r}", "ccccc")
        yield _row(f"vbcst.{width} {{d:x}}, {scalar}", f"dddd {size}0 {c} 0000 111101")
        syntax = f"vbcstshfl.{width} {{d:shuffled}}, {scalar}, {{k:r29}}"
        yield _row(syntax, f"dddd {size}0 {c} d100 111101", _EITHER_FILE)
        yield _row(f"vextbcst.{width} {{d:x}}, {{a:x}}, {{k:r}}", f"dddd {size}0 kkkkk aaaa 111001")
        yield _row(f"vextbcst.{width} {{d:x}}, {{a:x}}, {{i:#unsigned}}", f"dddd {size}1 iiiii aaaa 111001")
        yield _row(f"vinsert.{width} {{d:x}}, {{a:x}}, {{k:r29}}, {scalar}", f"dddd {size}0 {c} aaaa 110001")
        yield _row(f"vpush.hi.{width} {{d:x}}, {{a:x}}, {scalar}", f"dddd {size}1 {c} aaaa 111101")
        yield _row(f"vpush.lo.{width} {{d:x}}, {scalar}, {{a:x}}", f"dddd {size}- {c} 11-- aaaa 11")
        result, d = ("{d:mask64}", "ddd----") if width == 64 else ("{d:movable}", "ddddddd")
        for sign, s in SIGNS:
            syntax = f"vextract.{sign}{width} {result}, {{a:x}}, {{k:index}}"
            yield _row(syntax, f"{d} {size}{s} kk aaaa 110101", "MV_WRITE@2", sign_read(sign, "crvaddsign"))


def rearrangements() -> Iterator[Row]:
    """Instructions that move lanes: shifts, shuffles, broadcasts, insertions and extractions."""
    yield _row(f"vshift {{d:x}}, {_PAIR}, {{c:r}}", "dddd 010 ccccc aaaa bbbb 11")
    yield _row("vshift.align {d:x}, {a:x}, {s:s}, {b:x}, {c:r}", "dddd ss1 ccccc aaaa bbbb 11")
    yield _row(f"vshuffle {{d:shuffled}}, {_PAIR}, {{c:r}}", "ddddd 00 ccccc aaaa bbbb 11", _EITHER_FILE)


def moves() -> Iterator[Row]:
    """A row for each pair of files, since those decide the ports."""
    for kinds, bits in ((("w", "am", "q"), "ddddddd aaaaaaaaa 111010"), (("x", "bm"), "dddddd0 aaaaaaaaa 110110")):
        for to in kinds:
            for source in kinds:
                read = "CM_RM@1" if source in ("am", "bm") else ""
                write = "CM_WM@2" if to in ("am", "bm") else "W_WM@2"
                yield _row(f"vmov {{d:{to}.to}}, {{a:{source}.from}}", bits, f"{read} {write}")
    yield _row("vmov {d:cm}, {a:cm}", "dddd 001 aaaa 00000 110110", "CM_RM@1 CM_WM@2")
