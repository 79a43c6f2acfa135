"""AIE2's scalar instructions: arithmetic, moves, branches and locks."""

from collections.abc import Iterator

from msgspec.structs import replace

from iron.device.isa.opcodes import Control, Row, Timing

_ALU = Timing(units="R_WX@1")
_CARRIES = replace(_ALU, writes={"srcarry": 1})
_WITH_CARRY = replace(_CARRIES, reads={"srcarry": 1})
_MOVE = Timing(units="MV_WRITE@1")

_BINARY = {
    "add": ("0000", _CARRIES),
    "sub": ("0001", _CARRIES),
    "adc": ("0010", _WITH_CARRY),
    "sbc": ("0011", _WITH_CARRY),
    "and": ("0100", _ALU),
    "or": ("0101", _ALU),
    "xor": ("0110", _ALU),
    "eq": ("0111", _ALU),
    "ne": ("1000", _ALU),
    "ge": ("1001", _ALU),
    "lt": ("1010", _ALU),
    "geu": ("1011", _ALU),
    "ltu": ("1100", _ALU),
    "lshl": ("1101", _ALU),
    "ashl": ("1110", _ALU),
    "mul": ("1111", Timing(2, "R_WX@2")),
}
_UNARY = ("clb", "clz", "extend.s8", "extend.s16", "extend.u8", "extend.u16", "eqz", "nez", "abs")
"""In the order of their codes."""


def arithmetic() -> Iterator[Row]:
    """The operations of the scalar unit."""
    for name, (code, timing) in _BINARY.items():
        yield Row("alu", name + " {d:r}, {a:r}, {b:r}", f"aaaaa ddddd bbbbb {code} 1", timing)
    for number, name in enumerate(_UNARY):
        yield Row(
            "alu", name + " {d:r}, {a:r}", f"aaaaa ddddd {number:04b} 111000", _CARRIES if name == "abs" else _ALU
        )
    yield Row("alu", "add {d:r}, {a:r}, {i:#}", "aaaaa ddddd iiiiiii 110", _CARRIES)
    yield Row("mv", "add.nc {d:movable}, {a:r}, {i:#}", "ddddddd aaaaa iiii 11 ii 11", _MOVE, "add")
    yield Row("alu", "sel.eqz {d:r}, {a:r}, {b:r}, {c:r27}", "aaaaa ddddd bbbbb 01100", _ALU)
    yield Row("alu", "sel.nez {d:r}, {a:r}, {b:r}, {c:r27}", "aaaaa ddddd bbbbb 11100", _ALU)
    yield Row("alu", "divs {d:r}, {u:r31}, {a:r}, {b:r}", "aaaaa ddddd bbbbb 10100", _ALU)


def moves() -> Iterator[Row]:
    """Moves of constants and between scalar registers."""
    yield Row("alu", "movx {d:movx}, {i:#}", "iiiii dddddd iiiiii 010", _ALU, "mov")
    yield Row("lda", "mova {d:mova}, {i:#}", "iiiiiiiiiii 00 ddddddd 1", Timing(units="LDA_WRITE@1"), "mov")
    yield Row("mv", "mov {d:movable}, {i:#}", "ddddddd iiiiiiiii 11 i 100", _MOVE)
    yield Row("lng", "movxm {d:movable}, {i:#}", f"{'i' * 20} ddddddd {'i' * 12} 001", _MOVE, "mov")
    yield Row("mv", "mov {d:movable}, {a:movable}", "ddddddd aaaaaaa 10110010", Timing(units="P_RM@1 MV_WRITE@1"))
    yield Row("alu", "movx {d:control}, {a:r}", "aaaaa dddd 00001000000", _ALU, "mov")
    for delay in range(1, 7):
        high, low = divmod(delay - 1, 2)
        timing = Timing(1 + delay, f"P_RM@1 RS_WM@{1 + delay}")
        yield Row("mv", f"mov.d{delay} {{d:r}}, {{a:movable}}", f"ddddd {high:02b} aaaaaaa {low} 1110010", timing)
    yield Row("mv", "mov {d:mask64}, cntr", "0000 ddd 000000100110010", name="counter")


def control() -> Iterator[Row]:
    """Jumps, calls and the other instructions that steer a core."""
    address, links = "i" * 20, Timing(writes={"lr": 4})
    indirect = Timing(units="P_RM@1")
    yield Row("lng", "j {i:#address}", f"00000 {address} 0 0000000000000 010", control="jump")
    yield Row("lng", "jl {i:#address}", f"00000 {address} 0 0000000000000 100", links, control="call")
    yield Row("lng", "jz {a:r}, {i:#address}", f"aaaaa {address} 0 0000000000000 110", control="jump")
    yield Row("lng", "jnz {a:r}, {i:#address}", f"aaaaa {address} 1 0000000000000 110", control="jump")
    yield Row("alu", "j {a:p}", "0000000000 aaa 0001000", indirect, control="jump")
    yield Row("alu", "jl {a:p}", "0000000000 aaa 0101000", replace(links, units="P_RM@1"), control="call")
    counting = replace(indirect, writes={"srcarry": 1})
    yield Row("alu", "jnzd {d:r}, {a:r}, {b:p}", "aaaaa ddddd bbb 0011000", counting, control="jump")
    yield Row("alu", "ret {a:lr}", "0000000000 000 0110000", control="return")
    yield Row("alu", "done", "0000000000 000 0010000", Timing(units="DONE@4 DONE@5 DONE@6"), control="done")
    yield Row("alu", "event {i:#unsigned}", "ii00000000 000 0100000", control="event")


def locks() -> Iterator[Row]:
    """The first operand is the lock, and b is the value. A conditional one does nothing where r26 is 0."""
    timing = Timing(units="LOCK@2 LOCK@3 LOCK@4 LOCK@5")
    kinds: list[tuple[str, Control, int]] = [("rel", "release", 0), ("acq", "acquire", 1)]
    for name, kind, acquires in kinds:
        for suffix, condition, conditional in (("", "", 0), (".cond", ", {c:r26}", 1)):
            for lock, bits in (("{i:#unsigned}", "iiiiii 0"), ("{a:r}", "aaaaa- 1")):
                syntax = f"{name}{suffix} {lock}, {{b:r}}{condition}"
                yield Row("alu", syntax, f"{bits} 0{conditional}{acquires} bbbbb 00100", timing, control=kind)
