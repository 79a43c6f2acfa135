"""The interpreter, on hand-written bundles: what an exposed pipeline does, and what it refuses."""

import numpy as np
import pytest
from assembling import RETURN, assemble, gap, run

from iron.device.isa import instruction_set
from iron.sim.vliw.core import CALLER, VliwCore
from iron.sim.vliw.errors import Fault


@pytest.mark.parametrize(("distance", "expected"), [(1, 5), (6, 5), (7, 42)])
def test_a_load_read_too_early_gives_the_old_value(distance, expected):
    core = run(["lda r0, [p0, #0]", *gap(distance), "add r1, r0, #0"], np.array([42], np.int32), scalars=[5])
    assert core["r1"] == expected


def test_seven_loads_to_one_register_are_in_flight_at_once():
    source, copy = np.arange(7, dtype=np.int32) + 10, np.zeros(7, np.int32)
    run(["lda r0, [p0], #4"] * 7 + ["st r0, [p1], #4"] * 7, source, copy)
    np.testing.assert_array_equal(copy, source)


@pytest.mark.parametrize(
    ("reader", "distance", "expected"), [("vmov wl1, wl0", 1, 2), ("vmov wl1, wh0", 1, 1), ("vmov wl1, wh0", 2, 2)]
)
def test_the_move_bypass_serves_only_its_own_operands(reader, distance, expected):
    core = run(["vbcst.8 x0, r0", "", "vbcst.8 x0, r1", *gap(distance), reader], scalars=[1, 2])
    assert core.bytes_of("wl1") == bytes([expected]) * 32


@pytest.mark.parametrize(("distance", "products"), [(1, 1), (2, 2)])
def test_an_integer_accumulator_takes_a_product_every_other_cycle(distance, products):
    mac = "vmac cm0, cm0, x0, x0, r1"
    core = run(["vbcst.16 x0, r0; vclr cm0", *gap(5), mac, *gap(distance), mac], scalars=[3, 0x338])
    assert set(np.frombuffer(core.bytes_of("amhh0"), np.int32)) == {9 * products}


@pytest.mark.parametrize(("distance", "products"), [(3, 1), (4, 2)])
def test_a_float_accumulator_takes_a_product_every_fourth_cycle(distance, products):
    mac = "vmac.f bml0, bml0, x0, x0, r1"
    core = run(["vbcst.16 x0, r0; vclr bml0", *gap(6), mac, *gap(distance), mac], scalars=[0x4040, 60])
    assert set(np.frombuffer(core.bytes_of("amll0"), np.float32)) == {18 * products}


@pytest.mark.parametrize(("distance", "expected"), [(6, 0), (7, 9)])
def test_a_byte_store_lands_late(distance, expected):
    memory = np.zeros(4, np.uint8)
    lines = ["st.s8 r0, [p0, #0]", *gap(distance), "lda.u8 r1, [p0, #0]", *gap(7)]
    if expected:
        assert run(lines, memory, scalars=[9])["r1"] == expected
    else:
        with pytest.raises(Fault, match="lda access in use"):
            run(lines, memory, scalars=[9])


def test_delay_slots_run_and_a_hardware_loop_costs_nothing():
    setup = ["movxm ls, #160", "movxm le, #160", "mov lc, #5", *gap(8)]
    core = run([*setup, "add r0, r0, #2"], scalars=[1])
    assert (core["r0"], core.issued) == (11, 10 + 5 + 6)
    core = run(["add r0, r0, #-1", "jnz r0, #0", *["add r1, r1, #1"] * 5], scalars=[3, 0])
    assert (core["r1"], core.issued) == (15, 3 * 7 + 6)


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["st r0, [p0, #0]; vmac cm0, cm0, x0, x0, r1"], "R_RV in use"),
        (["vst.srs.s8.s32 cm0, s0, [p0, #0]", "", "vst wl0, [p0, #32]"], "STORE in use|st access in use"),
        (["vlda wl0, [p0, #0]", "", "", "vsrs.s8.s32 wl1, cm0, s0"], "W_WA in use"),
        (["vlda.ups.s32.s8 cm0, s0, [p0, #0]", *gap(7), "vshuffle x0, x1, x2, r0"], "CM_WM in use"),
        (["vlda wl0, [p0, #64]"], "32 bytes at 0x10040, where there is no memory"),
        (
            ["padda [p0], #4", "vlda wl0, [p0, #0]"],
            "at 0x10, `vlda wl0, .p0, #0.` accesses 32 bytes at 0x10004, which is misaligned",
        ),
        (["movxm ls, #48", "movxm le, #48", "mov lc, #2", ""], "too close to its set-up"),
        (["acq #48, r0", "", "", "lda r1, [p0, #0]"], "lock operation and an access to memory too close"),
        (["st r0, [p0, #0]", "", "", "rel #48, r0"], "lock operation and an access to memory too close"),
        (["lda r3, [p0, #0]", *gap(6), "movx r3, #1"], "r3 in use"),
        (["movxm p1, #8", "j p1", *gap(6)], "goes to 0x8, which is no multiple of 16"),
        (["movxm p1, #65536", "j p1", *gap(6)], "past its program memory"),
        (["movxm ls, #160", "movxm le, #160", "mov lc, #2", *gap(8), "st.s8 r0, [p0, #0]"], "part-word store"),
        (["lda r1, [p0, #0]; ret lr", *gap(6)], "r1 still to be written"),
        (["vldb.compr.fill [p0]"], r"at 0x0, `vldb.compr.fill .p0.` is not modelled"),
        (["movx r16, #1"], "returns with r16 changed"),
        (["jnz r1, #0"], "in a delay slot"),
        (["jnz r1, #0", *gap(6)], "has not returned"),
        (["vmul cm0, x0, x0, r2"], "configuration 0xfe, which is not modelled"),
    ],
)
def test_faults(lines, complaint):
    with pytest.raises(Fault, match=complaint):
        run(lines, np.zeros(64, np.uint8), scalars=[0, 0x338, 0xFE], most_cycles=100, s0=0, crsat=0, crrnd=0)


@pytest.mark.parametrize("architecture", ["aie2", "aie2p"])
@pytest.mark.parametrize("taken", [0, 1])
def test_a_result_in_flight_crosses_a_branch(architecture, taken):
    """The load lands after the first bundle of either path."""
    probes = ["add r2, r0, #0", "add r3, r0, #0"]
    lines = ["lda r0, [p0, #0]; jnz r1, #224", *gap(6), *probes, *RETURN, *probes]
    core = run(lines, np.array([42], np.int32), scalars=[5, taken], architecture=architecture)
    assert (core["r2"], core["r3"]) == (5, 42)


@pytest.mark.parametrize("architecture", ["aie2", "aie2p"])
@pytest.mark.parametrize("trips", [1, 6, 7, 8, 30])
def test_results_in_flight_cross_the_end_of_a_loop(architecture, trips):
    data = np.arange(1, 31, dtype=np.int32)
    setup = ["movxm ls, #160", "movxm le, #160", f"mov lc, #{trips}", *gap(8)]
    lines = [*setup, "lda r0, [p0], #4; add r1, r1, r0", *["add r1, r1, r0"] * 7]
    assert run(lines, data, scalars=[0, 0], architecture=architecture)["r1"] == data[:trips].sum()


def test_code_that_was_run_straight_through_can_later_be_a_loop():
    setup = ["movxm ls, #256", "movxm le, #256", "mov lc, #3"]
    once = ["mov r7, lr", "jl #256", *gap(6)]
    lines = [*once, *setup, "mov lr, r7", *gap(6), "add r0, r0, #1"]
    assert run(lines, scalars=[0])["r0"] == 1 + 3


@pytest.mark.parametrize("architecture", ["aie2", "aie2p"])
def test_a_call_returns_after_its_delay_slots_and_links_in_the_fourth_cycle(architecture):
    lines = ["jl #224", "", "", "mov r1, lr", "mov r2, lr", "", "mov lr, r1", "", *RETURN, "add r0, r0, #1"]
    core = run(lines, scalars=[0], architecture=architecture)
    assert (core["r0"], core["r1"], core["r2"]) == (1, CALLER, 96)


@pytest.mark.parametrize(("offsets", "stalls"), [((0, 32, 64), 2), ((0, 32, 1 << 14), 1), ((0, 1 << 14, 1 << 15), 0)])
def test_accesses_that_meet_in_a_bank_stall_the_core(offsets, stalls):
    pointers = {f"p{n}": 0x10000 + offset for n, offset in enumerate(offsets)}
    lines = ["vldb wl1, [p1, #0]; vlda wl0, [p0, #0]; vst wl2, [p2, #0]", ""]
    core = run(lines, np.zeros(1 << 16, np.uint8), **pointers)
    assert (core.issued, core.cycles) == (8, 8 + stalls)


def test_programs_that_differ_in_an_immediate_do_not_share_it():
    assert [run(["movx r0, #1", f"add r0, r0, #{n}"])["r0"] for n in (1, 2, 1)] == [2, 3, 2]


def test_registers_start_as_rubbish_only_for_our_own_code():
    isa, code = instruction_set("aie2"), assemble(["done"])
    strict, lenient = VliwCore(isa, code), VliwCore(isa, code, strict=False)
    assert strict["r5"] and strict["x3"] and not lenient["r5"]
    assert strict["lc"] == strict["crsat"] == strict["crrnd"] == 0


def test_other_compilers_code_goes_on_where_hardware_would():
    memory = np.arange(64, dtype=np.uint8)
    misaligned, past_the_end = "vlda wl0, [p0, #0]", "vldb wl1, [p0, #64]"
    code = assemble(["movxm p0, #65571", f"{past_the_end}; {misaligned}", "", "", "vsrs.s8.s32 wl2, cm0, s0", "done"])
    core = VliwCore(instruction_set("aie2"), code, strict=False)
    core.attach(0x10000, memory)
    core.finish()
    assert (core.bytes_of("wl0"), core["wl1"]) == (memory[32:].tobytes(), 0)
