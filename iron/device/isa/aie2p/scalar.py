"""The scalar instructions of AIE2P: arithmetic, moves, branches, locks and events."""

from collections.abc import Iterator
from itertools import product

from iron.device.isa.opcodes import Control, Row, Timing

_CARRIES = Timing(writes={"srcarry": 1})
_WITH_CARRY = Timing(reads={"srcarry": 1}, writes={"srcarry": 1})
_ADDRESS = "i" * 20


def _arithmetic() -> Iterator[Row]:
    timings = {"add": _CARRIES, "sub": _CARRIES, "adc": _WITH_CARRY, "sbc": _WITH_CARRY, "mul": Timing(2, "R_WA@2")}
    binary = "add sub adc sbc and or xor eq ne ge lt geu ltu lshl ashl mul"
    for code, name in enumerate(binary.split()):
        yield Row("alu", name + " {d:r}, {a:r}, {b:r}", f"aaaaa ddddd bbbbb {code:04b}1", timings.get(name, Timing()))
    unary = "clb clz extend.s8 extend.s16 extend.u8 extend.u16 eqz nez abs popcount"
    for code, name in enumerate(unary.split()):
        timing = _CARRIES if name == "abs" else Timing()
        yield Row("alu", name + " {d:r}, {a:r}", f"aaaaa ddddd {code:04b}1 00000", timing)
    yield Row("alu", "add {d:r}, {a:r}, {i:#}", "aaaaa ddddd iiiiiii 110", _CARRIES)
    for bit, (fused, select) in enumerate((("mac", "sel.eqz"), ("msc", "sel.nez"))):
        accumulating = Timing(2, "R_WA@2", late={"u": 2})
        yield Row("alu", fused + " {u:r}, {u}, {a:r}, {b:r}", f"aaaaa uuuuu bbbbb {bit}1100", accumulating)
        selecting = Timing(units="L_RM@1")
        yield Row("alu", select + " {d:r}, {a:r}, {b:r}, {c:r27}", f"aaaaa ddddd bbbbb {bit}0100", selecting)
    yield Row("alu", "divs {d:r}, {u:r31}, {a:r}, {b:r}", "aaaaa ddddd bbbbb 11000", Timing(units="L_RM@1 L_WM@1"))

    units = "L_RM@1 TRACE@1 MV_WRITE@1"
    yield Row("mv", "add.nc {d:movable}, {a:r}, {i:#}", "ddddddd aaaaa iiiiiiii 00", Timing(units=units), "add")
    two_registers = Timing(units=f"{units} R_RS@1")
    yield Row("mv", "add.nc {d:movable}, {a:r}, {b:r}", "ddddddd aaaaa bbbbb 01010", two_registers, "add")


def _floats() -> Iterator[Row]:
    """fx2flt makes a float of a fixed-point operand, and flt2fx does the reverse to the result."""
    for (code, function), to_fixed, from_fixed in product(enumerate(("sqrt", "invsqrt", "inv")), (0, 1), (0, 1)):
        result = "{d:r}.flt2fx, {t:s3}" if to_fixed else "{d:r}"
        source = "{a:r}.fx2flt, {s:s2}" if from_fixed else "{a:r}"
        name = function + (".fx2flt" if from_fixed else "") + (".flt2fx" if to_fixed else "")
        timing = Timing(4, "CONVERT@4 R_WA@4", late={"t": 4}) if to_fixed else Timing(4, "R_WA@4")
        bits = f"aaaaa ddddd {code:02b}{to_fixed}{from_fixed}0 01000"
        yield Row("alu", f"{function} {result}, {source}", bits, timing, name=name)
    for name, operands, bits, units in (
        ("mov.flt2fx", "{a:r}.flt2fx, {t:s3}", "00001", "CONVERT@1 R_WA@2"),
        ("mov.fx2flt", "{a:r}.fx2flt, {s:s2}", "00011", "R_WA@2"),
    ):
        yield Row("alu", "mov {d:r}, " + operands, f"aaaaa ddddd {bits} 01000", Timing(2, units), name=name)


def _moves() -> Iterator[Row]:
    move, to_control = Timing(units="MV_WRITE@1"), Timing(units="MOVX_WRITE@1")
    yield Row("alu", "movx {d:movx}, {i:#}", "iiiii dddddd iiiiii 010", Timing(), "mov")
    yield Row("alu", "movx {d:control}, {i:#unsigned}", "iiiii 011 ddddd 0000000", to_control, "mov")
    yield Row("alu", "movx {d:control}, {a:r}", "aaaaa 111 ddddd 0000000", to_control, "mov")
    yield Row("lda", "mova {d:mova}, {i:#}", "iiiiiiiiiii ddddddd 00", Timing(units="LDA_WRITE@1"), "mov")
    yield Row("mv", "mov {d:movable}, {i:#}", "ddddddd iiiiiiiiiii 0101", move)
    yield Row("lng", "movxm {d:movable}, {i:#}", f"{'i' * 20} ddddddd {'i' * 12} 001", move, "mov")
    copy = Timing(units="COL@1 TRACE@1 MV_READ:a@1 MV_WRITE@1")
    yield Row("mv", "mov {d:movable}, {a:movable.from}", "ddddddd aaaaaaa 00000111", copy)
    to_address = Timing(units="MOVS_READ:a@1 MOVS_WRITE@1")
    yield Row("st", "movs {d:movs}, {a:movs.from}", "dddddd aaaaaaa 0010110", to_address, "mov")
    for delay in range(1, 7):
        high, low = divmod(delay - 1, 2)
        delayed = Timing(1 + delay, f"COL@1 MV_READ:a@1 L_WM@{1 + delay}")
        bits = f"ddddd {high:02b} aaaaaaa {low}0101011"
        yield Row("mv", f"mov.d{delay} {{d:r}}, {{a:movable.from}}", bits, delayed)
    clock = Timing(units="L_WM@1")
    yield Row("mv", "mov {d:pair}, cntr", "dddd 000000 101001010111", clock, name="counter")

    destinations = {"el": "dddd 00", "eh": "dddd 10", "r": "ddddd 1"}
    sources = {"el": "aaaa 0000", "eh": "aaaa 1000", "r": "aaaaa 100"}
    for to, source in product(destinations, sources):
        if (to, source) != ("r", "r"):
            units = ""
            if to == "r":
                units = "L_WM@2"
            elif source == "r":
                units = "L_RM@1"
            bits = f"{destinations[to]} {sources[source]} 11100111"
            yield Row("mv", f"mov {{d:{to}}}, {{a:{source}}}", bits, Timing(2, units, bypass="mov"), "mov.exponent")


def _branches() -> Iterator[Row]:
    traced, indirect, link = Timing(units="TRACE@1"), "AGU_RM@1 TRACE@1", {"lr": 4}
    yield Row("lng", "j {i:#address}", f"00000 {_ADDRESS} 0 0000000000000 010", control="jump")
    yield Row("lng", "jl {i:#address}", f"00000 {_ADDRESS} 0 0000000000000 100", Timing(writes=link), control="call")
    for bit, name in enumerate(("jz", "jnz")):
        bits = f"aaaaa {_ADDRESS} {bit} 0000000000000 110"
        yield Row("lng", name + " {a:r}, {i:#address}", bits, traced, control="jump")
    yield Row("alu", "j {a:p}", "00000 100 00 aaa 0000000", Timing(units=indirect), control="jump")
    yield Row("alu", "jl {a:p}", "00000 110 00 aaa 0000000", Timing(units=indirect, writes=link), control="call")
    yield Row("alu", "ret {a:lr}", "00000 101 00 000 0000000", traced, control="return")
    counting = Timing(units=indirect, writes=_CARRIES.writes)
    yield Row("alu", "jnzd {d:r}, {a:r}, {b:p}", "aaaaa ddddd bbb 1000000", counting, control="jump")


def _signals() -> Iterator[Row]:
    request = "LOCK@1 LOCK@2 LOCK@3 LOCK@4"
    actions: tuple[tuple[str, Control], ...] = (("rel", "release"), ("acq", "acquire"))
    for bit, (name, control) in enumerate(actions):
        for lock, lock_bits in (("{i:#unsigned}", "iiiiii 00"), ("{a:r}", "aaaaa0 10")):
            always, conditional = f"{name} {lock}, {{b:r}}", f"{name}.cond {lock}, {{b:r}}, {{c:r26}}"
            yield Row("alu", always, f"{lock_bits} 0{bit} bbbbb 10000", Timing(units=request), control=control)
            timing = Timing(units=f"L_RM@1 {request}")
            yield Row("alu", conditional, f"{lock_bits} 1{bit} bbbbb 10000", timing, control=control)
    yield Row("alu", "done", "00000 001 000000000000", Timing(units="DONE@4 DONE@5 DONE@6"), control="done")
    yield Row("alu", "event {i:#unsigned}", "0i000 010 000000000000", control="event")
    yield Row("alu", "event.warning", "10000 010 000000000000", control="event")
    yield Row("alu", "event.error", "11000 010 000000000000", control="event")


def rows() -> list[Row]:
    """Every scalar instruction, with branches and locks."""
    return [*_arithmetic(), *_floats(), *_moves(), *_branches(), *_signals()]
