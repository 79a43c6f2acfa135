"""What instructions compute on both generations, against Python's integers and NumPy."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from assembling import gap, run
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from iron.device.isa import Instruction, instruction_set
from iron.device.isa.registers import RegisterClass
from iron.sim.vliw.errors import NotModelled
from iron.sim.vliw.meanings import trace
from iron.sim.vliw.operation import TracedInstruction

both = pytest.mark.parametrize("architecture", ["aie2", "aie2p"])
WORDS = st.integers(-(2**31), 2**31 - 1) | st.sampled_from([0, 1, -1, 2**31 - 1, -(2**31)])
WITHOUT_A_SOURCE = ("vldb.compr", "pop.640", "pop.704")


def unsigned(word):
    return word % 2**32


def after(line, architecture, **registers):
    return run([line, *gap(8)], architecture=architecture, **registers)


@both
def test_every_instruction_has_a_meaning(architecture):
    isa, missing = instruction_set(architecture), set()
    for opcode in {(each.operation, len(each.fields)): each for each in isa.opcodes}.values():
        operands = (list(f.kind.codes)[-1] if isinstance(f.kind, RegisterClass) else 0 for f in opcode.fields)
        try:
            trace(TracedInstruction(isa, Instruction(opcode, tuple(operands)), strict=True))
        except NotModelled:
            missing.add(opcode.operation)
    assert not {name for name in missing if not any(part in name for part in WITHOUT_A_SOURCE)}


SCALAR = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "ge": operator.ge,
    "ltu": lambda a, b: unsigned(a) < unsigned(b),
    "geu": lambda a, b: unsigned(a) >= unsigned(b),
}


@both
@given(WORDS, WORDS, st.integers(0, 31))
def test_scalar_arithmetic(architecture, a, b, amount):
    expected = {f"{name} r4, r0, r1": function(a, b) for name, function in SCALAR.items()}
    expected |= {
        "ashl r4, r0, r3": a >> amount,
        "lshl r4, r0, r3": unsigned(a) >> amount,
        "lshl r4, r0, r2": a << amount,
    }
    expected |= {"clz r4, r0": 32 - unsigned(a).bit_length(), "extend.s8 r4, r0": (a + 128) % 256 - 128}
    lines = [line for each in expected for line in (each, "", "st r4, [p0], #4")]
    results = np.zeros(len(expected), np.uint32)
    run(lines, results, scalars=[a, b, amount, -amount], architecture=architecture)
    assert results.tolist() == [unsigned(value) for value in expected.values()]


@both
@given(WORDS, WORDS, WORDS, WORDS)
def test_the_carry_joins_two_words(architecture, a_low, a_high, b_low, b_high):
    lines = ["add r4, r0, r2", "adc r5, r1, r3", "sub r6, r0, r2", "sbc r7, r1, r3"]
    core = run(lines, scalars=[a_low, a_high, b_low, b_high], architecture=architecture)
    a, b = (a_high << 32) + unsigned(a_low), (b_high << 32) + unsigned(b_low)
    assert (core["r5:r4"], core["r7:r6"]) == ((a + b) % 2**64, (a - b) % 2**64)


@both
@given(st.integers(0, 2**32 - 1), st.integers(1, 2**31))
def test_32_division_steps_divide(architecture, dividend, divisor):
    core = run(["divs r0, r31, r0, r1"] * 32, scalars=[0, divisor], architecture=architecture, r31=dividend)
    assert (core["r31"], core["r0"]) == divmod(dividend, divisor)


@both
def test_walks_in_two_and_three_dimensions(architecture):
    data = np.arange(24, dtype=np.int32).reshape(2, 3, 4)

    def walked(load, **walk):
        copy = np.zeros(24, np.int32)
        run(
            [line for _ in range(24) for line in (load, *gap(7), "st r0, [p1], #4")],
            data,
            copy,
            architecture=architecture,
            **walk,
        )
        return copy.tolist()

    columns = walked("lda.2d r0, [p0], d0", dn0=5, dj0=16, m0=4 - 5 * 16, dc0=0)
    assert columns == data.reshape(6, 4).T.reshape(-1).tolist()
    reversed_axes = walked("lda.3d r0, [p0], d0", dn0=1, dj0=48, dn4=2, dj4=16 - 48, m0=4 - 80, dc0=0, dc4=0)
    assert reversed_axes == data.T.reshape(-1).tolist()


@both
@pytest.mark.parametrize("lane", ["s16", "d16", "s32", "d32"])
def test_lane_wise_minimum_and_its_mask(architecture, lane):
    dtype = np.dtype(f"{'i' if lane[0] == 's' else 'u'}{int(lane[1:]) // 8}")
    a, b = np.frombuffer(np.random.default_rng(0).bytes(128), dtype).reshape(2, -1)
    (opcode,) = instruction_set(architecture).families[f"vmin_ge.{lane}"]
    line = Instruction(opcode, ("x2", "r16", "x0", "x1")).text()
    core = run(
        ["mov r0, r16", line, "", "mov r1, r16", "mov r16, r0"],
        architecture=architecture,
        x0=a.tobytes(),
        x1=b.tobytes(),
    )
    assert core.bytes_of("x2") == np.minimum(a, b).tobytes()
    assert core["r1"] == sum(1 << n for n in np.flatnonzero(a >= b).tolist())


@pytest.mark.parametrize(
    ("architecture", "line", "shape", "word"),
    [("aie2", "vmac cm0, cm1, x0, x1, r0", (4, 8, 8), 776), ("aie2p", "vmac dm0, dm1, x0, x1, r0", (8, 8, 8), 776)],
)
def test_products_of_bytes(architecture, line, shape, word):
    (rows, inner, columns), random, register = shape, np.random.default_rng(0), line.split()[1][:2]
    a, b = random.integers(-128, 128, (2, 8, 8), np.int8)
    c = random.integers(-(2**30), 2**30, (rows, columns), np.int32)
    core = after(line, architecture, r0=word, x0=a.tobytes(), x1=b.tobytes(), **{f"{register}1": c.tobytes()})
    assert core.bytes_of(f"{register}0") == (c + a[:rows, :inner].astype(np.int32) @ b).tobytes()


def exact(array):
    return np.array([Fraction(float(value)) for value in array.reshape(-1)]).reshape(array.shape)


@given(st.integers(0, 2**32))
def test_a_float_sum_is_within_its_roundings_of_the_exact_one(seed):
    """Each of the nine terms is rounded to 23 bits below the largest exponent, and the sum to 24 bits."""
    random = np.random.default_rng(seed)
    a, b = (np.ldexp(random.normal(size=32), random.integers(-8, 8, 32)).astype(bfloat16) for _ in range(2))
    c = random.normal(size=16).astype(np.float32)
    core = after("vmac.f bml0, bml1, x0, x1, r0", "aie2", r0=28, x0=a.tobytes(), x1=b.tobytes(), bml1=c.tobytes())
    products = exact(a).reshape(4, 8, 1) * exact(b).reshape(1, 8, 4)
    total = products.sum(axis=1).reshape(-1) + exact(c)
    largest = np.maximum(abs(products).max(axis=1).reshape(-1), abs(exact(c)))
    error = abs(exact(np.frombuffer(core.bytes_of("bml0"), np.float32)) - total)
    assert (error <= (9 * largest + 2 * abs(total)) / 2**24).all()


@pytest.mark.parametrize(
    ("word", "dtype", "wide", "taps", "channels"),
    [
        (0x388, np.int8, np.int32, 8, 1),
        (0x348, np.int8, np.int32, 8, 8),
        (0x37A, np.int16, np.int64, 4, 1),
        (0x33A, np.int16, np.int64, 4, 8),
    ],
)
def test_aie2p_convolves_two_vectors_with_a_third(word, dtype, wide, taps, channels):
    data = np.random.default_rng(0).bytes(192)
    core = after("vmul dm0, y0, x2, r0", "aie2p", r0=word, y0=data[:128], x2=data[128:])
    result = np.frombuffer(core.bytes_of("dm0"), wide).reshape(-1, channels)
    samples, weights = (
        np.frombuffer(part, dtype).astype(wide).reshape(-1, channels) for part in (data[:128], data[128:])
    )
    for channel in range(channels):
        expected = np.correlate(samples[:, channel], weights[:taps, channel])
        np.testing.assert_array_equal(result[:, channel], expected[: len(result)])
