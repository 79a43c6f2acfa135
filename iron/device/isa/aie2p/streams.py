"""The AIE2P instructions that read and write the cascade (scd, mcd) and the core's streams (ss, ms)."""

from collections.abc import Iterator
from itertools import product

from iron.device.isa.opcodes import Row, Timing


def _cascade() -> Iterator[Row]:
    """A transfer is 512 bits. In a wider destination, the mnemonic or r31 says which part it goes to."""

    def get(name: str, syntax: str, bits: str, units: str = "ACC_WM@7") -> Row:
        timing = Timing(7, f"{units} CASCADE@7", {"r": 5, "v": 5}, reads={"crscden": 5}, written={"v": 5})
        return Row("lda", syntax, f"000000 {bits} 111011", timing, control="stream", name=name)

    yield get("cascade.get", "vmov {d:x}, scd", "100 dddd0", "W_WA@7")
    yield get("cascade.get", "vmov {d:bm}, scd", "000 ddddd")
    for half in range(2):
        yield get(f"cascade.get.{half}", f"vmov.{half} {{d:cm}}, scd", f"010 dddd{half}")
    for quarter in range(4):
        yield get(f"cascade.get.{quarter}", f"vmov.{quarter} {{d:dm}}, scd", f"110 ddd{quarter:02b}")
    yield get("cascade.get.at", "vmov {d:dm}, scd, {r:r31}", "001 ddd00", "L_RM@5 CASCADE_STEP@5 ACC_WM@7")
    yield get("cascade.get.step", "vmov {d:dm}, scd, {v:r31}++", "101 ddd00", "L_WM@5 CASCADE_STEP@5 ACC_WM@7")
    for kind, bits, units in (("x", "111 000 aaaa0", "W_RS@1"), ("bm", "110 000 aaaaa", "")):
        timing, name = Timing(units=units, reads={"crmcden": 1}), "cascade.put"
        yield Row("st", f"vmov mcd, {{a:{kind}}}", f"000 {bits} 000100", timing, control="stream", name=name)


def _streams() -> Iterator[Row]:
    """With .nb they do not wait, and a status register says whether they succeeded."""
    for bit, waiting in enumerate(("", ".nb")):
        timing, name = Timing(7, "R_WA@7", writes={"srss0": 8}), f"get{waiting}"
        yield Row(
            "lda", f"mov{waiting} {{d:r}}, ss", f"{bit}00000000 ddddd 000111", timing, control="stream", name=name
        )
    words = (
        ("mov", "{a:streamed}", "101 000 aaaaaaa 0100", "ST_READ:a@1"),
        ("mov.ph", "{a:r}, {i:#unsigned}", "100 iii aaaaa 000100", "COL@1 R_RS@1"),
        ("mov.cph", "{b:m}, {n:#unsigned}, {o:#unsigned}, {a:r}", "0oo bbb aaaaa nn 0100", "R_RS@1"),
    )
    # A packet ends never, always, or if r28 says so.
    endings = (("", "", "00", ""), (".tlast", "", "01", ""), ("", ", {c:r28}", "10", "L_RM@1"))
    for (stem, operands, bits, units), (bit, waiting), ending in product(words, enumerate(("", ".nb")), endings):
        suffix, condition, ending_bits, port = ending
        mnemonic, timing = stem + waiting + suffix, Timing(units=f"{units} {port}", writes={"srms0": 3})
        name = mnemonic.replace("mov", "put") + (".cond" if condition else "")
        syntax = f"{mnemonic} ms, {operands}{condition}"
        yield Row("st", syntax, f"{bit}{ending_bits} {bits}", timing, control="stream", name=name)


def rows() -> list[Row]:
    """Every instruction that reads or writes the cascade or a stream."""
    return [*_cascade(), *_streams()]
