"""The instructions that only AIE2P has: block floats, FIFOs and non-linear functions."""

import numpy as np
import pytest
from assembling import gap, run

from iron import bfloat16

WAIT = gap(10)


def run_aie2p(lines, *memories, **options):
    return run([*lines, *WAIT], *memories, architecture="aie2p", **options)


def float_bits(value):
    return int(np.float32(value).view(np.uint32))


def loading(accumulator, pointer):
    return [f"vlda bm{quarter}{accumulator}, [{pointer}], #64" for quarter in ("ll", "lh", "hl", "hh")]


def test_blocks_are_those_of_the_example_in_peano():
    values = np.zeros(64, np.float32)
    values[:8] = [1, -1, 2, 0.5, -(1 + 2**-7), 1 + 2**-7, 2**-10, -(2**-10)]
    values[32:36] = [0.5, -0.5, 0.25, -0.25]
    core = run_aie2p([*loading(0, "p0"), *WAIT, "vconv.bfp16ebs8.fp32 ex0, dm0"], values.view(np.uint8), crrnd=0)
    assert bytes(core.bytes_of("wl0")[:8]) == bytes.fromhex("20E04010DF2000FF")
    assert bytes(core.bytes_of("wh0")[:4]) == bytes.fromhex("40C020E0")
    assert (core["el0"], core["eh0"]) == (0x80, 0x7E)


def test_a_product_of_blocks_is_exact_for_small_integers():
    a, b = np.random.default_rng(0).integers(-60, 60, (2, 8, 8)).astype(np.float32)
    lines = [*loading(0, "p0"), *loading(1, "p1"), *WAIT]
    lines += ["vconv.bfp16ebs8.fp32 ex0, dm0", "vconv.bfp16ebs8.fp32 ex1, dm1", *WAIT, "vmul.f dm2, ex0, ex1, r9"]
    core = run_aie2p(lines, a.reshape(-1).view(np.uint8), b.reshape(-1).view(np.uint8), r9=780)
    np.testing.assert_array_equal(np.frombuffer(core.bytes_of("dm2"), np.float32).reshape(8, 8), a @ b.T)


@pytest.mark.parametrize(("bits", "register"), [(512, "x3"), (544, "ex3"), (576, "ex3")])
@pytest.mark.parametrize(("source", "destination"), [(0, 0), (9, 63), (60, 5)])
def test_fifos_copy_between_any_addresses_and_keep_the_bytes_around(bits, register, source, destination):
    data, before = np.random.default_rng(1).integers(0, 256, (2, 320), np.uint8)
    result, nbytes = before.copy(), 3 * bits // 8
    lines = ["padda [p0], m0", "padda [p2], m1", "vldb.fill.512 [p0, lf0, r24]"]
    lines += [f"vldb.pop.{bits} {register}, [p0, lf0, r24]", *WAIT, f"vst.push.{bits} {register}, [p2, sf, r26]"] * 3
    lines += ["vst.flush.512 [p2, sf, r26]"]
    run_aie2p(lines, data, data[:64].copy(), result, m0=source, m1=destination, r24=0, r26=0)
    before[destination : destination + nbytes] = data[source : source + nbytes]
    np.testing.assert_array_equal(result, before)


def test_a_block_in_memory_starts_with_its_exponent_and_a_step_follows_the_pop():
    data = np.arange(256, dtype=np.uint8)
    lines = ["vlda.fill.512 [p0, lf0, r24]", "vlda.pop.576 ex0, [p0, lf0, r24, m0]"]
    lines += ["vlda.fill.512 [p0, lf0, r24]", "vlda.pop.512 x1, [p0, lf0, r24]"]
    core = run_aie2p(lines, data, m0=28, r24=0)
    blocks = data[:72].reshape(8, 9)
    assert bytes(core.bytes_of("ex0")) == blocks[:, 1:].tobytes() + blocks[:, 0].tobytes()
    assert bytes(core.bytes_of("x1")) == data[100:164].tobytes()


@pytest.mark.parametrize("step", [8, 16, 32])
def test_a_window_slides_as_aie_api_moves_it(step):
    data = np.arange(256, dtype=np.uint8)
    lines = [line for n in range(3) for line in (f"vldb.popx.512 x{n}, [p0, lf0, r24]", "padda [p0], m0")]
    core = run_aie2p(lines, data, m0=step - 64 + (1 << 20), r24=0, r30=(step // 16) << 6 | 63)
    assert [bytes(core.bytes_of(f"x{n}")) for n in range(3)] == [data[n * step :][:64].tobytes() for n in range(3)]


def test_scalar_functions_and_their_fixed_point_forms():
    lines = ["inv r2, r8", "sqrt r3, r8", "invsqrt r4, r8", "sqrt r5.flt2fx, s3, r9.fx2flt, s2"]
    core = run_aie2p([*lines, *WAIT, "mov r6, r9.fx2flt, s2"], r8=float_bits(6.25), r9=100, s2=4, s3=8)
    assert [core[f"r{n}"] for n in (2, 3, 4, 6)] == [float_bits(value) for value in (0.16, 2.5, 0.4, 6.25)]
    assert core["r5"] == 2.5 * 256


def test_exp2_is_exact_at_whole_numbers_and_tanh_is_rounded():
    x = np.array([0, 1, -3, 20, -126, -200, -np.inf, 200, 0.5, -0.3, 0.01, 2.75, -1.5, 3.9, -7.1, 1e-6], np.float32)
    core = run_aie2p(["vlda bmll0, [p0, #0]", *WAIT, "vexp2 wl0, bmll0", "vtanh wl1, bmll0"], x.view(np.uint8))
    powers, tangents = (np.frombuffer(core.bytes_of(name), bfloat16) for name in ("wl0", "wl1"))
    np.testing.assert_array_equal(powers[:8].astype(np.float32), [1, 2, 0.125, 2**20, 2.0**-126, 0, 0, np.inf])
    np.testing.assert_allclose(powers[8:].astype(np.float32), np.exp2(x[8:]), rtol=0.062)
    np.testing.assert_array_equal(tangents, np.tanh(x).astype(bfloat16))
