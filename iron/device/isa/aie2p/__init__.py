"""The instruction set of AIE2P, the core of npu2. Timings are from Peano's scheduling model, and were not measured.

The rows leave out what no result depends on: the sticky flags of overflow and of float exceptions, with their masks.
They also leave out each unit of Peano's model that is only ever held in step with one that they name.
"""

from iron.device.isa.aie2p import conversions, lanes, memory, multiplier, scalar, streams
from iron.device.isa.aie2p.registers import REGISTERS, P, R
from iron.device.isa.bundles import Convention, InstructionSet, Slot, formats

_SLOTS = {
    "lda": Slot(20, "nopa", 0b010_1100_1111),
    "ldb": Slot(17, "nopb", 0b100),
    "st": Slot(20, "nops", 0b010_1011_0110),
    "alu": Slot(20, "nopx"),
    "mv": Slot(22, "nopm", 0b1_1010_0101_0111),
    "lng": Slot(42, "nopxm", replaces=("alu", "mv")),
    "vec": Slot(26, "nopv", 0b111_0000),
}
_LAYOUTS = {
    2: "0",
    4: "8 vec:6, 18 lda:7, 8000018 st:7, 10000018 alu:7, 18000018 mv:5, 38000018 ldb:10",
    6: """4 lng:6, c lda:28 st:8, 14 lda:28 mv:6, 1c ldb:31 alu:8, 24 alu:28 mv:6, 2c lda:28 alu:8, 34 ldb:31 mv:6,
        3c lda:28 ldb:11, 4c ldb:31 st:8, 5c st:28 alu:8""",
    8: """2 st:44 mv:12, 22 ldb:42 vec:6, 100000022 alu:34 vec:6, 200000022 st:44 vec:6, 400000022 lda:44 vec:6,
        600000022 mv:37 vec:6, 12 lda:44 ldb:27 alu:7, 32 lda:44 ldb:27 st:7, 52 st:44 ldb:27 alu:7""",
    10: """1a lng:33 vec:6, 3a ldb:59 lng:12, ba lda:60 lng:12, 13a st:60 lng:12,
        10000000a st:60 ldb:42 vec:6, 20000000a lda:60 mv:37 vec:6, 40000000a st:60 mv:37 vec:6,
        60000000a ldb:59 mv:37 vec:6, 90000000a lda:60 st:39 vec:6, 1d0000000a lda:60 ldb:42 vec:6,
        10000001a alu:55 mv:33 vec:6, 2a lda:60 alu:34 vec:6, 10000002a st:60 alu:34 vec:6,
        20000002a ldb:59 alu:34 vec:6, 7a lda:60 st:39 alu:7, 2ba lda:60 st:39 mv:12, 6ba st:60 ldb:42 mv:12,
        83a ldb:59 alu:34 mv:12, 8ba lda:60 alu:34 mv:12, 93a st:60 alu:34 mv:12, eba lda:60 ldb:42 mv:12""",
    12: """6 lda:76 lng:33 vec:6, 16 st:76 lng:33 vec:6, a00000026 ldb:79 lng:37 vec:6, 36 st:76 ldb:59 lng:12,
        76 lda:76 st:55 lng:12, b6 lda:76 ldb:59 lng:12,
        100000006 lda:76 alu:55 mv:33 vec:6, 100000016 st:76 alu:55 mv:33 vec:6, 26 lda:76 st:55 alu:34 vec:6,
        100000026 st:76 ldb:59 alu:34 vec:6, 200000026 lda:76 ldb:59 mv:37 vec:6, 300000026 lda:76 ldb:59 alu:34 vec:6,
        600000026 st:76 ldb:59 mv:37 vec:6, e00000026 lda:76 ldb:59 st:38 vec:6, 1a00000026 ldb:79 alu:59 mv:37 vec:6,
        f6 lda:76 ldb:59 st:39 mv:12, 136 lda:76 ldb:59 alu:34 st:14, 836 st:76 ldb:59 alu:34 mv:12,
        876 lda:76 st:55 alu:34 mv:12, 8b6 lda:76 ldb:59 alu:34 mv:12""",
    14: """e lda:92 ldb:75 lng:33 vec:6, 1e st:92 ldb:75 lng:33 vec:6, 7e lda:92 ldb:75 lng:33 st:12,
        4000000000002e lda:92 st:72 mv:32 vec:6, 10000000e lda:92 ldb:75 alu:55 mv:33 vec:6,
        10000001e st:92 ldb:75 alu:55 mv:33 vec:6, 2e lda:92 ldb:75 alu:55 st:33 vec:6,
        10000007e lda:92 ldb:75 alu:55 mv:33 st:12""",
    16: "1 lda:108 ldb:91 st:71 lng:28 vec:1, 8000001 lda:108 ldb:91 st:71 alu:50 mv:28 vec:1",
}
_CONVENTION = Convention(P[:6], R[:8], (*R[8:16], *P[6:]), stack_alignment=64)


def build() -> InstructionSet:
    """The instruction set of npu2's cores, from the tables in this package."""
    rows = [row for table in (scalar, memory, conversions, lanes, multiplier, streams) for row in table.rows()]
    return InstructionSet("aie2p", REGISTERS, _SLOTS, formats(_LAYOUTS), rows, _CONVENTION)
