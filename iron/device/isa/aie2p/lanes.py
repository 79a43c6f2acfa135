"""The vector instructions of AIE2P's mv slot: lane-wise arithmetic and comparison, and moving lanes and registers.

Where AIE2 has the sign in the mnemonic, AIE2P names vaddsign0 or vaddsign1. Such rows are named as on AIE2.
"""

from collections.abc import Iterator
from itertools import product

from iron.device.isa.aie2p.registers import WH
from iron.device.isa.opcodes import Row, Timing

_RISING = {8: "00", 16: "01", 32: "10", 64: "11"}
_FALLING = {8: "10", 16: "01", 32: "00"}
"""The two orders in which opcodes number the widths of lanes."""
_PAIR = "{a:x}, {b:x}"


def _row(syntax: str, bits: str, units: str = "", off_bypass: str = "") -> Row:
    return Row("mv", syntax, bits, Timing(2, units, bypass="mov", off_bypass=off_bypass))


def _signed(stem: str, width: int, operands: str, bits: str, units: str) -> Iterator[Row]:
    """A row for each sign register, whose number is the bit S."""
    for sign, letter in enumerate("ds"):
        flag, name = f"vaddsign{sign}", f"{stem}.{letter}{width}"
        timing = Timing(2, units, bypass="mov", reads={flag: 1})
        yield Row("mv", f"{stem}.{width} {operands}, {flag}", bits.replace("S", str(sign)), timing, name=name)


def _arithmetic() -> Iterator[Row]:
    for width, falling in _FALLING.items():
        rising = _RISING[width]
        mask, flags = ("pair", "{e:r17.r16}") if width == 8 else ("mask", "{e:r16}")
        for bit, (total, choice, comparison) in enumerate((("vadd", "vsel", "vlt"), ("vsub", "vaddsub", "vge"))):
            yield _row(f"{total}.{width} {{d:x}}, {_PAIR}", f"dddd aaaa bbbb {bit}{rising} 1101011")
            bits = f"dddd aaaa bbbb cccc {falling}{bit}001"
            yield _row(f"{choice}.{width} {{d:x}}, {_PAIR}, {{c:{mask}}}", bits, "L_RM@1")
            bits = f"dddd aaaa bbbb {bit}S{rising} 010011"
            yield from _signed(comparison, width, f"{{d:{mask}}}, {_PAIR}", bits, "L_WM@2")
        for code, stem in enumerate(("vmaxdiff_lt", "vsub_lt", "vsub_ge", "vmin_ge", "vmax_lt")):
            bits = f"dddd aaaa bbbb {falling} {code:03b} S0010"
            yield from _signed(stem, width, f"{{d:x}}, {flags}, {_PAIR}", bits, "L_WM@2")
        unary = f"{{d:x}}, {flags}, {{a:x}}"
        yield from _signed("vabs_gtz", width, unary, f"dddd aaaa {falling} S10110010111", "L_WM@2")
        yield _row(f"vbneg_ltz.s{width} {unary}", f"dddd aaaa {falling} 000001010111", "L_WM@2")
        yield _row(f"vneg_gtz.{width} {unary}", f"dddd aaaa {falling} 100001010111", "L_WM@2")
        yield _row(f"veqz.{width} {{d:{mask}}}, {{a:x}}", f"dddd aaaa {rising} 001001010111", "L_WM@2")
    for bit, (logic, comparison, extreme) in enumerate((("vband", "vlt", "vmin_ge"), ("vbor", "vge", "vmax_lt"))):
        yield _row(f"{logic} {{d:x}}, {_PAIR}", f"dddd aaaa bbbb {bit}101011011")
        yield _row(f"{comparison}.bf16 {{d:mask}}, {_PAIR}", f"dddd aaaa bbbb {bit}001100111", "L_WM@2")
        yield _row(f"{extreme}.bf16 {{d:x}}, {{e:r16}}, {_PAIR}", f"dddd aaaa bbbb {bit}101100111", "L_WM@2")


def _scalars() -> Iterator[Row]:
    """Between one lane and a scalar, which for 64 bits is a pair of registers."""
    for width, size in _RISING.items():
        kind, c, d = ("pair", "cccc0", "dddd0") if width == 64 else ("r", "ccccc", "ddddd")
        scalar = f"{{c:{kind}}}"
        yield _row(f"vbcst.{width} {{d:x}}, {scalar}", f"dddd {c} {size} 01110010111", "L_RM@1")
        for to, bit, units in (("x", 1, "L_RM@1"), ("bm.shuffled", 0, "L_RM@1 ACC_WM@2")):
            syntax = f"vbcstshfl.{width} {{d:{to}}}, {scalar}, {{k:r29}}"
            yield _row(syntax, f"dddd {c} {size} {bit}1010010111", units)
        for index, bits, units in (("{i:#unsigned}", "iiiiii 1101", ""), ("{k:r}", "kkkkk 00110", "L_RM@1")):
            operands = f"{{d:{kind}}}, {{a:x}}, {index}"
            yield from _signed("vextract", width, operands, f"{d} aaaa {size} S {bits}", f"{units} L_WM@2")
        for bit, index in enumerate(("{i:#unsigned}", "{k:r29}")):  # The immediate has no bits, and so is 0.
            syntax = f"vinsert.{width} {{d:x}}, {{a:x}}, {index}, {scalar}"
            yield _row(syntax, f"dddd aaaa {bit} {c} {size} 001011", "L_RM@1")
        yield _row(f"vpush.hi.{width} {{d:x}}, {{a:x}}, {scalar}", f"dddd aaaa {c} {size} 0111011", "L_RM@1")
        yield _row(f"vpush.lo.{width} {{d:x}}, {scalar}, {{a:x}}", f"dddd {c} aaaa {size} 1111011", "L_RM@1")


def _permutations() -> Iterator[Row]:
    for code, width in enumerate((8, 16, 32, 64, 128)):
        head = f"vextbcst.{width} {{d:x}}, {{a:x}}"
        yield _row(head + ", {i:#unsigned}", f"dddd aaaa {code:03b} iiiiii 11010")
        yield _row(head + ", {k:r}", f"dddd aaaa {code:03b} kkkkk 110011", "L_RM@1")
    for code, width in enumerate((128, 16, 32, 64)):
        syntax = f"vextbcstshfl.{width} {{d:x}}, {{a:x}}, {{k:r}}, {{c:r29}}"
        yield _row(syntax, f"dddd aaaa kkkkk {code:02b} 0011011", "L_RM@1", off_bypass="a")
    yield _row(f"vshift {{d:x}}, {_PAIR}, {{c:r}}", "dddd aaaa bbbb ccccc 10110", "L_RM@1")
    yield _row("vshift.align {d:x}, {a:x}, {s:s}, {b:x}, {c:r30}", "dddd aaaa bbbb ss 10100111", "L_RM@1")
    yield _row(f"vshuffle {{d:x}}, {_PAIR}, {{c:r}}", "dddd aaaa bbbb ccccc 00011", "L_RM@1")
    yield _row(f"vshuffle {{d:bm.shuffled}}, {_PAIR}, {{c:r}}", "dddd aaaa bbbb ccccc 01110", "L_RM@1 ACC_WM@2")
    yield _row("vshuffle {d:ex}, {a:ex}, {b:ex}, {c:r}", "dddd aaaa bbbb ccccc 11110", "L_RM@1")


def _moves() -> Iterator[Row]:
    write_ports = {"x": "", "bm": "ACC_WM@2", "fifo": "FIFO_WRITE@2"}
    read_ports = {"x": "", "bm": "ACC_RM@1", "fifo": "FIFO_READ:a@1"}
    for to, source in product(write_ports, read_ports):
        units = f"{read_ports[source]} {write_ports[to]}"
        yield _row(f"vmov {{d:{to}.moved}}, {{a:{source}.moved}}", "dddddd aaaaaa 0010010111", units)
    # Unlike AIE2's, and unlike the conversions, these have the bypass for a high half too.
    halves = Timing(2, bypass="mov", also_on_bypass=tuple(WH))
    yield Row("mv", "vmov {d:w}, {a:w}", "ddddd 0 aaaaa 00100010111", halves)
    yield Row("mv", "vmov {d:w}, {a:q}", "ddddd 0 00aa 011111100111", halves)
    yield Row("mv", "vmov {d:q}, {a:w}", "00dd 01 aaaaa 01100010111", halves)
    yield _row("vmov {d:cm}, {a:cm}", "dddd 00 aaaa 010001010111", "ACC_RM@1 ACC_WM@2")
    yield _row("vmov {d:ex}, {a:ex}", "dddd 00 aaaa 001011100111")
    yield _row("vmov {d:q}, {a:q}", "00dd 01 00aa 010111100111")
    yield _row("vmov {d:qx}, {a:qx}", "00dd 00 00aa 001000010111")
    yield _row("vmov {d:qex}, {a:qex}", "00dd 00 00aa 000000010111")


def rows() -> list[Row]:
    """Every instruction that works on lanes, or moves them, outside the multiplier."""
    return [*_arithmetic(), *_scalars(), *_permutations(), *_moves()]
