"""AIE2's arithmetic against results that xdna-emu publishes, in the folder that `IRON_GOLDENS` names.

The vec_*.json files and shuffles.json were captured on a Phoenix. vector_ops.json has results of AMD's reference model.
products.json has results of xdna-emu's model of the multiplier's crossbars, for random operands in every mode.
"""

import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from assembling import gap, run

GOLDENS = Path(os.environ.get("IRON_GOLDENS", "absent"))
pytestmark = pytest.mark.skipif(not GOLDENS.is_dir(), reason="IRON_GOLDENS names no folder of xdna-emu's results")
BF16_4X8X4 = 28


def golden(name):
    if not (GOLDENS / f"{name}.json").is_file():
        pytest.skip(f"IRON_GOLDENS names no folder with {name}.json")
    return json.loads((GOLDENS / f"{name}.json").read_text())


def execute(text, result, **registers):
    return run([text, *gap(8)], **registers).bytes_of(result)


def lane_by_lane(text, source, lanes, values, result, dtype, **registers):
    """The results of an instruction that converts `lanes` values at a time."""
    padded = np.resize(values, -(-len(values) // lanes) * lanes).reshape(-1, lanes)
    data = b"".join(execute(text, result, **{source: row.tobytes()}, **registers) for row in padded)
    return np.frombuffer(data, dtype)[: len(values)].tolist()


def grouped(cases, *keys):
    groups = defaultdict(list)
    for case in cases:
        groups[tuple(case[key] for key in keys)].append(case)
    return groups.items()


def wrapped(cases, key, bits):
    return np.array([case[key] % (1 << bits) for case in cases], f"u{bits // 8}")


@pytest.mark.parametrize("rounding", [0, 1, 2, 3, 8, 9, 10, 11, 12, 13])
def test_rounding_to_bfloat16_is_silicons(rounding):
    case = golden(f"vec_conv_bf16_edge_r{rounding}")
    values = np.array(case["input"], np.uint32)
    assert lane_by_lane("vconv.bf16.fp32 wl0, bml0", "bml0", 16, values, "wl0", "u2", crrnd=rounding) == case["silicon"]


@pytest.mark.parametrize(
    ("name", "text", "result", "dtype"),
    [
        ("vec_convexp_bf16_denorm", "vconv.fp32.bf16 bml0, wl1", "bml0", "u4"),
        ("vec_vfloor_bf16_denorm", "vfloor.s32.bf16 x0, wl1, s0", "x0", "i4"),
    ],
)
def test_subnormals_convert_as_on_silicon(name, text, result, dtype):
    case = golden(name)
    assert lane_by_lane(text, "wl1", 16, np.array(case["input"], np.uint16), result, dtype, s0=0) == case["silicon"]


def test_products_overflow_as_on_silicon():
    case = golden("vec_mac_bf16_ovf")
    left, right = (np.array(case[key], np.uint16).reshape(-1, 32) for key in ("input_a", "input_b"))
    results = b"".join(
        execute("vmul.f bml0, x0, x1, r0", "bml0", x0=a.tobytes(), x1=b.tobytes(), r0=BF16_4X8X4)
        for a, b in zip(left, right, strict=True)
    )
    assert np.frombuffer(results, np.uint32).tolist() == case["silicon"]


def test_every_shuffle_moves_bytes_as_on_silicon():
    sources = {"x0": bytes(range(64)), "x1": bytes(range(64, 128))}
    routes = [list(execute("vshuffle x2, x0, x1, r0", "x2", r0=mode, **sources)) for mode in range(48)]
    assert routes == golden("shuffles")


def test_every_mode_of_the_multiplier_routes_as_xdna_emu_has_it():
    cases = golden("products")
    assert len({case["word"] & 0xFE for case in cases}) == 24
    for case in cases:
        a, b, mask, first, second = (bytes.fromhex(case[key]) for key in ("a", "b", "mask", "first", "second"))
        result, other = ("bml0", "bml1") if case["mnemonic"].endswith(".f") else ("cm0", "cm1")
        left, right = "y2" if len(a) > 64 else "x4", "qx0" if mask else "x0"
        accumulators = {result: first, other: second} if second else {result: first}
        text = f"{case['mnemonic']} {', '.join([result, *accumulators, left, right])}, r0"
        got = execute(text, result, **accumulators, **{left: a, right: b + mask}, r0=case["word"])
        assert got.hex() == case["result"], f"{text} with {case['word']:#x}"


def test_shifting_rounding_and_saturating_is_the_reference_models():
    keys = "bits_o", "signed", "shift", "sat", "sym_sat", "rnd"
    for (bits, signed, shift, saturates, symmetric, rounding), cases in grouped(golden("vector_ops")["srs"], *keys):
        wide, source, lanes = {8: (32, "cm0", 32), 16: (64, "cm0", 16), 32: (64, "bml0", 8)}[bits]
        cases = [case for case in cases if -(1 << wide - 1) <= case["value"] < 1 << wide - 1]
        text = f"vsrs.{'s' if signed else 'd'}{bits}.s{wide} wl0, {source}, s0"
        modes = {"s0": shift, "crsat": 2 * symmetric + saturates, "crrnd": rounding}
        got = lane_by_lane(text, source, lanes, wrapped(cases, "value", wide), "wl0", f"u{bits // 8}", **modes)
        assert got == wrapped(cases, "expected", bits).tolist(), (text, modes)


def test_shifting_up_is_the_reference_models():
    keys = "bits_in", "bits_out", "signed", "shift", "sat"
    for (bits, wide, signed, shift, saturates), cases in grouped(golden("vector_ops")["ups"], *keys):
        result = "bml0" if wide == 2 * bits else "cm0"
        text = f"vups.s{wide}.{'s' if signed else 'd'}{bits} {result}, wl0, s0"
        modes = {"s0": shift, "crsat": int(saturates)}
        got = lane_by_lane(text, "wl0", 256 // bits, wrapped(cases, "value", bits), result, f"u{wide // 8}", **modes)
        assert got == wrapped(cases, "expected", wide).tolist(), (text, modes)


def test_packing_is_the_reference_models():
    of_bytes = [case for case in golden("vector_ops")["pack"] if (case["bits_i"], case["bits_o"]) == (16, 8)]
    for (signed, saturates, symmetric), cases in grouped(of_bytes, "signed", "sat", "symsat"):
        sign, limits = ("s", np.iinfo(np.int16)) if signed else ("d", np.iinfo(np.uint16))
        cases = [case for case in cases if limits.min <= case["value"] <= limits.max]
        text, saturation = f"vpack.{sign}8.{sign}16 wl0, x1", 2 * symmetric + saturates
        got = lane_by_lane(text, "x1", 32, wrapped(cases, "value", 16), "wl0", "u1", crsat=saturation)
        assert cases and got == wrapped(cases, "expected", 8).tolist(), (text, saturation)
