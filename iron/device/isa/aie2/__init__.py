"""The instruction set of AIE2, the core of npu1. Timings are from Peano's scheduling model, and were not measured."""

from iron.device.isa.aie2 import conversions, lanes, memory, multiplier, scalar
from iron.device.isa.aie2.registers import REGISTERS, P, R
from iron.device.isa.bundles import Convention, InstructionSet, Slot, formats

_SLOTS = {
    "ldb": Slot(16, "nopb"),
    "lda": Slot(21, "nopa"),
    "st": Slot(21, "nops"),
    "alu": Slot(20, "nopx"),
    "mv": Slot(22, "nopm", 0b111000),
    "lng": Slot(42, "nopxm", replaces=("alu", "mv")),
    "vec": Slot(26, "nopv", 0b111100000),
    "nop": Slot(1, "nop"),  # It holds nothing else, and makes a format of 8 bytes for the lng slot.
}
_LAYOUTS = {
    2: "1",
    4: "9 vec:6, 19 lda:6, 8000019 st:6, 10000019 alu:7, 18000019 mv:5, 38000019 ldb:11",
    6: """15 lng:6, 5 ldb:27 mv:5, 80000000005 ldb:27 st:6, 100000000005 ldb:27 alu:7, d lda:27 mv:5,
        35 lda:27 st:6, 1d lda:27 alu:7, 3d st:27 alu:7, 7d lda:27 ldb:11""",
    8: """3 st:43 mv:12, 843 alu:34 mv:12, 23 ldb:43 vec:6, 400000023 lda:43 vec:6, 100000023 alu:34 vec:6,
        200000023 st:43 vec:6, 600000023 mv:37 vec:6,
        13 lda:43 ldb:27 alu:7, 53 st:43 ldb:27 alu:7, 33 lda:43 ldb:27 st:6, 43 nop:63 lng:12""",
    10: """1b lng:33 vec:6, 3b ldb:59 lng:12, bb lda:59 lng:12, 13b st:59 lng:12,
        10000000b st:59 ldb:43 vec:6, 20000000b lda:59 mv:37 vec:6, 40000000b st:59 mv:37 vec:6,
        60000000b ldb:59 mv:37 vec:6, 90000000b lda:59 st:38 vec:6, 1d0000000b lda:59 ldb:43 vec:6,
        10000001b alu:55 mv:33 vec:6, 2b lda:59 alu:34 vec:6, 10000002b st:59 alu:34 vec:6,
        20000002b ldb:59 alu:34 vec:6, 2bb lda:59 st:38 mv:12, 6bb st:59 ldb:43 mv:12, 83b ldb:59 alu:34 mv:12,
        8bb lda:59 alu:34 mv:12, 93b st:59 alu:34 mv:12, ebb lda:59 ldb:43 mv:12, 7b lda:59 st:38 alu:7""",
    12: """7 lda:75 lng:33 vec:6, 17 st:75 lng:33 vec:6, a00000027 ldb:80 lng:37 vec:6, 37 st:75 ldb:59 lng:12,
        77 lda:75 st:54 lng:12, b7 lda:75 ldb:59 lng:12,
        100000007 lda:75 alu:55 mv:33 vec:6, 100000017 st:75 alu:55 mv:33 vec:6, 27 lda:75 st:54 alu:34 vec:6,
        100000027 st:75 ldb:59 alu:34 vec:6, 200000027 lda:75 ldb:59 mv:37 vec:6, 600000027 st:75 ldb:59 mv:37 vec:6,
        e00000027 lda:75 ldb:59 st:38 vec:6, 1a00000027 ldb:80 alu:59 mv:37 vec:6, 300000027 lda:75 ldb:59 alu:34 vec:6,
        f7 lda:75 ldb:59 st:38 mv:12, 137 lda:75 ldb:59 alu:34 st:13, 837 st:75 ldb:59 alu:34 mv:12,
        877 lda:75 st:54 alu:34 mv:12, 8b7 lda:75 ldb:59 alu:34 mv:12""",
    14: """f lda:91 ldb:75 lng:33 vec:6, 1f st:91 ldb:75 lng:33 vec:6, 7f lda:91 ldb:75 lng:33 st:11,
        4000000000002f lda:91 st:70 mv:32 vec:6, 10000000f lda:91 ldb:75 alu:55 mv:33 vec:6,
        10000001f st:91 ldb:75 alu:55 mv:33 vec:6, 2f lda:91 ldb:75 alu:55 st:32 vec:6,
        10000007f lda:91 ldb:75 alu:55 mv:33 st:11""",
    16: "0 ldb:112 lda:91 st:70 lng:28 vec:1, 8000000 ldb:112 lda:91 st:70 alu:50 mv:28 vec:1",
}
_CONVENTION = Convention(P[:6], R[:8], (*R[16:24], *P[6:]), stack_alignment=32)
_GROUPS = (
    *(scalar.arithmetic, scalar.moves, scalar.control, scalar.locks),
    *(memory.pointers, memory.whole_registers, memory.parts_of_registers, memory.tile_registers),
    *(memory.look_ups, memory.decompression, memory.streams, memory.cascade),
    *(conversions.upshifts, conversions.downshifts, conversions.packing, conversions.floats),
    *(lanes.arithmetic, lanes.elements, lanes.rearrangements, lanes.moves),
    *(multiplier.products, multiplier.sums),
)


def build() -> InstructionSet:
    """The instruction set of npu1's cores, from the tables in this package."""
    rows = [row for group in _GROUPS for row in group()]
    return InstructionSet("aie2", REGISTERS, _SLOTS, formats(_LAYOUTS), rows, _CONVENTION)
