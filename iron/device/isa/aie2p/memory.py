"""The loads, stores and pointer steps of AIE2P that leave the data as it is, and the FIFOs for unaligned data.

An access starts with its pointer and six bits for the way it addresses memory, which are the same in all three slots.
"""

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from iron.device.isa.addressing import addressed
from iron.device.isa.opcodes import Row, Timing

_STEPS = {"step": "ppp iiii 11", "modifier": "ppp iii 010", "2d": "ppp iii 100", "3d": "ppp 0ii 110"}
_MODES = {"offset": "ppp iiii 01", "index": "ppp iii 000", **_STEPS}


def load(slot: str, port: str) -> Timing:
    """Of a load whose result takes that write port."""
    return Timing(7, f"AGU_A@1 LOAD_A@2 {port}@7" if slot == "lda" else f"{port}@7", memory="load")


def store(units: str) -> Timing:
    """The timing of a store, which also holds `units`."""
    return Timing(units=f"{units} STORE@2", memory="store")


def accesses(slot: str, head: str, tail: str, size: int, timing: Timing, alias: str = "", name: str = "") -> list[Row]:
    """One row for each way to address memory. `head` is the syntax before the address, and `tail` the bits after it."""
    return list(addressed(Row(slot, head, tail, timing, alias, size, name=name), _MODES))


def _plain() -> Iterator[Row]:
    """Those that move a whole register. All but ldb's can also address the stack, with other low bits."""
    yield from accesses("ldb", "vldb {d:w}", "ddddd 001", 32, load("ldb", "W_WB"), "load")
    yield from accesses("ldb", "vldb {d:x}", "dddd 1101", 64, load("ldb", "W_WB"), "load")
    yield from accesses("ldb", "vldb.128 {d:w}", "ddddd 000", 16, load("ldb", "W_WB"))
    for slot, head, tail, stack_tail, size, timing in (
        ("lda", "lda {d:loadable}", "ddddddd 1101", "ddddddd 0010", 4, load("lda", "LDA_WRITE")),
        ("lda", "lda {d:q}", "dd 001001111", "dd 101001111", 16, load("lda", "W_WA")),
        ("lda", "vlda.128 {d:w}", "ddddd 000011", "ddddd 100011", 16, load("lda", "W_WA")),
        ("lda", "vlda {d:w}", "ddddd 110011", "ddddd 001011", 32, load("lda", "W_WA")),
        ("lda", "vlda {d:x}", "dddd 0110111", "dddd 1110111", 64, load("lda", "W_WA")),
        ("lda", "vlda {d:bm}", "ddddd 101011", "ddddd 011011", 64, load("lda", "ACC_WM")),
        ("lda", "vlda {d:fifo}", "ddd 00001111", "ddd 10001111", 64, load("lda", "FIFO_WRITE")),
        ("st", "st {a:loadable}", "aaaaaaa 0011", "aaaaaaa 1011", 4, store("ST_READ@1")),
        ("st", "st {a:q}", "aa 000110110", "aa 100110110", 16, store("W_RS@1")),
        ("st", "vst.128 {a:w}", "aaaaa 011100", "aaaaa 111100", 16, store("W_RS@1")),
        ("st", "vst {a:w}", "aaaaa 010101", "aaaaa 110101", 32, store("W_RS@1")),
        ("st", "vst {a:x}", "aaaa 0100110", "aaaa 1100110", 64, store("W_RS@1")),
        ("st", "vst {a:bm}", "aaaaa 001101", "aaaaa 101101", 64, store("")),
        ("st", "vst {a:fifo}", "aaa 01010110", "aaa 11010110", 64, store("FIFO_READ@1")),
    ):
        alias = "" if ".128" in head else str(timing.memory)
        yield from accesses(slot, head, tail, size, timing, alias)
        yield from addressed(Row(slot, head, stack_tail, timing, alias, size), {"stack": "iiiiiiiii"})


def _part_words() -> Iterator[Row]:
    merging = Timing(1, "AGU_A@1 LOAD_A@2 R_RS@7 STORE@8", {"a": 7}, memory="store", memory_cycles=(5, 11))
    for wide, size in enumerate((1, 2)):
        for unsigned, sign in enumerate("su"):
            head = f"lda.{sign}{8 * size} {{d:r}}"
            yield from accesses("lda", head, f"ddddd {wide}{unsigned}0101", size, load("lda", "R_WA"))
        yield from accesses("lda", f"st.s{8 * size} {{a:r}}", f"aaaaa {wide}01110", size, merging)


def _tile_registers() -> Iterator[Row]:
    """These address the registers of the core's own tile, not data memory."""
    reading = Timing(7, "AGU_A@1 LOAD_A@2 TILE@2 R_WA@7", memory="load", memory_cycles=(4, 4))
    writing = replace(store("R_RS@1 TILE@2"), memory_cycles=(4, 4))
    loads = accesses("lda", "lda.tm {d:r}", "ddddd 100111", 4, reading)
    for row in (*loads, *accesses("st", "st.tm {a:r}", "aaaaa 111101", 4, writing)):
        yield replace(row, syntax=re.sub(r"(\.[23]d)\.tm", r".tm\1", row.syntax))  # Here the walk comes last.


def _gathers() -> Iterator[Row]:
    """Four addresses from one half of a vector."""
    timing = Timing(7, "W_RS@1 LOAD_A@2 W_WB@7", memory="load")
    for (code, width), (high, half) in product(enumerate((16, 32, 64)), enumerate(("lo", "hi"))):
        yield Row(
            "ldb", f"vldb.4x{width}.{half} {{d:w}}, {{a:w}}", f"aaaaa {high}{code:02b}1 ddddd 100", timing, size=32
        )


def _pointer_steps() -> Iterator[Row]:
    unit_a = Timing(units="AGU_A@1")
    for slot, stem, tail, timing in (
        ("ldb", "paddb", "11100100", Timing()),
        ("st", "padds", "00010110110", Timing()),
        ("lda", "padda", "00011001111", unit_a),
    ):
        yield from addressed(Row(slot, stem, tail, timing, "padd"), _STEPS, scale=64)
    yield Row("lng", "paddxm [{p:sp}], {i:#64}", f"{'i' * 13} 0 {'0' * 25} 111", unit_a, "padd")
    yield Row("lng", "paddxm [{p:sp}], {i:m}", f"iii {'0' * 10} 1 {'0' * 25} 111", unit_a, "padd")


# A FIFO's instructions step its pointer (w) by themselves. They keep the bytes between memory and the program in a
# register (u), and their number in another (v). A further step is taken after the last access of a row.


class _Further(NamedTuple):
    suffix: str
    syntax: str
    bits: str


_FURTHER_STEPS = (
    _Further("", "", "000"),
    _Further("", ", {i:m}", "iii"),
    _Further(".2d", ", {i:2d}", "iii"),
    _Further(".3d", ", {i:3d}", "0ii"),
)
_POPPED = {512: ("x", "dddd"), 544: ("ex", "dddd"), 576: ("ex", "dddd"), 640: ("qx", "dd00"), 704: ("qex", "dd00")}
_POP_CODES = {
    "lda": {
        512: ("00 000", "10 010", "01 100", "11 000"),
        544: ("01 000", "11 010", "00 010", "10 100"),
        576: ("10 000", "01 010", "11 100", "00 100"),
        640: ("00 110", "01 001", "00 001", "01 110"),
        704: ("10 110", "11 001", "10 001", "11 110"),
    },
    "ldb": {
        512: ("00 000", "01 010", "11 100", "00 100"),
        544: ("11 000", "00 110", "10 010", "01 100"),
        576: ("01 000", "11 010", "00 010", "10 100"),
        640: ("10 110", "11 001", "10 001", "11 110"),
        704: ("01 110", "00 101", "01 001", "00 001"),
    },
}
"""By slot and the bits popped, for each further step: the bits before the FIFO's number, and those after the step."""


def _load_fifo(slot: str, fifo: int) -> Iterator[Row]:
    state = f"{{w:p{fifo}}}, {{u:lf{fifo}}}, {{v:r{24 + fifo}}}"
    units = "AGU_A@1 LOAD_A@2 LF_RA@7 LF_WA@7" if slot == "lda" else ""
    fill = Timing(8, units, late={"u": 7}, memory="load", written={"w": 1, "u": 7, "v": 1})
    pop = replace(fill, units=f"{units} {'W_WA' if slot == 'lda' else 'W_WB'}@8")

    def row(syntax: str, code: str, step: str, result: str, timing: Timing) -> Row:
        before, after = code.split()
        tail = "0010111" if slot == "lda" else "0101"
        return Row(slot, f"v{slot}.{syntax}", f"{before} {fifo} {step} {after} {result} {tail}", timing, size=64)

    yield row(f"fill.512 [{state}]", "00 101" if slot == "lda" else "10 101", "000", "0000", fill)
    for width, (kind, result) in _POPPED.items():
        for mode, code in zip(_FURTHER_STEPS, _POP_CODES[slot][width], strict=True):
            yield row(f"pop.{width}{mode.suffix} {{d:{kind}}}, [{state}{mode.syntax}]", code, mode.bits, result, pop)
    if slot == "ldb":
        # These read r30 in cycle 7 as well.
        fill, pop = (replace(timing, reads={"r30": 1, "lfe": 7}, writes={"lfe": 7}) for timing in (fill, pop))
        yield row(f"fillx.512 [{state}]", "01 101", "000", "0000", fill)
        yield row(f"popx.512 {{d:x}}, [{state}]", "10 000", "000", "dddd", pop)


def _store_fifo() -> Iterator[Row]:
    state = "{w:p2}, {u:sf}, {v:r26}"

    def timing(converts: bool, units: str = "") -> Timing:
        """A conversion holds the data back for two cycles."""
        cycle = 4 if converts else 2
        units = f"L_RM@1 L_WM@1 {units} STORE@{cycle + 1}"
        return Timing(1, units, {"u": cycle}, memory="store", memory_cycles=(cycle + 4,) * 2, written={"u": cycle})

    for mode, code in zip(_FURTHER_STEPS, ("00", "11", "01", "10"), strict=True):
        for bit, conv in enumerate(("", ".conv")):
            syntax = f"vst.flush.512{conv}{mode.suffix} [{state}{mode.syntax}]"
            yield Row("st", syntax, f"{code}{bit} {mode.bits} 00000000000 110", timing(bool(conv)), size=64)
    rounding = {"crrnd": 2}
    for name, kind, bits, when in (
        ("512", "x", "100100 000 aaaa", timing(False, "W_RS@1")),
        ("544", "ex", "100101 000 aaaa", timing(False, "W_RS@1")),
        ("576", "ex", "100110 000 aaaa", timing(False, "W_RS@1")),
        ("576.conv.bfp16ebs8.fp32", "dm", "101100 000 aaa0", replace(timing(True, "ROUND@2"), reads=rounding)),
        ("544.conv.bfp16ebs16.ebs8", "ex", "101101 000 aaaa", replace(timing(True, "W_RS@1 ROUND@2"), reads=rounding)),
        ("544.conv.bfp16ebs16.fp32", "dm", "101110 000 aaa0", replace(timing(True, "ROUND@2"), reads=rounding)),
    ):
        yield Row("st", f"vst.push.{name} {{a:{kind}}}, [{state}]", f"{bits} 0000110", when, size=64)


def rows() -> list[Row]:
    """Every load, store and pointer step."""
    load_fifos = [row for slot, fifo in product(("lda", "ldb"), (0, 1)) for row in _load_fifo(slot, fifo)]
    return [*_plain(), *_part_words(), *_tile_registers(), *_gathers(), *_pointer_steps(), *load_fifos, *_store_fifo()]
