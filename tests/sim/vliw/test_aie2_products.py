"""AIE2's sparse, complex and two-channel products against NumPy."""

import numpy as np
import pytest
from assembling import gap, run

from iron.ir.dtypes import BF16
from iron.sim.vliw.errors import Fault

SIGNED = 0b11 << 8
ACC32, ACC64, FLOAT = range(3)


def word(amode, bmode, variant, mask=0):
    return amode << 1 | bmode << 3 | variant << 5 | SIGNED | mask << 16


def product(text, result, dtype, **registers):
    return np.frombuffer(run([text, *gap(7)], **registers).bytes_of(result), dtype)


def compressed(dense, keeps):
    """The register for a matrix, of which `keeps` marks two in every four adjacent numbers of a column."""
    kept = dense.T[keeps.T].reshape(dense.shape[1], -1).T
    return kept.tobytes() + np.packbits(keeps.T.repeat(dense.itemsize), bitorder="little").tobytes()


@pytest.mark.parametrize(
    ("text", "mode", "types", "shape"),
    [
        ("vmul cm0, x4, qx1, r0", (ACC32, 1, 5), ("i1", "i1", "i4"), (4, 16, 8)),
        ("vmul cm0, x4, qx1, r0", (ACC64, 2, 2), ("i2", "i1", "i8"), (2, 16, 8)),
        ("vmul cm0, x4, qx1, r0", (ACC64, 3, 5), ("i2", "i2", "i8"), (2, 8, 8)),
        ("vmul.f bml0, y2, qx1, r0", (FLOAT, 3, 2), (BF16, BF16, "f4"), (4, 16, 4)),
    ],
)
def test_a_sparse_product_is_that_of_the_whole_matrices(text, mode, types, shape):
    rng = np.random.default_rng(0)
    (left_type, right_type, result_type), (rows, inner, columns) = types, shape
    keeps = rng.permuted(np.tile([True, True, False, False], (columns, inner // 4, 1)), axis=2).reshape(columns, -1).T
    a, b = rng.integers(-100, 100, (rows, inner)), np.where(keeps, rng.integers(-100, 100, (inner, columns)), 0)
    result, left = (operand.strip(",") for operand in text.split()[1:3])
    factors = {left: a.astype(left_type).tobytes().ljust(64, b"\0"), "qx1": compressed(b.astype(right_type), keeps)}
    assert product(text, result, result_type, r0=word(*mode), **factors).tolist() == (a @ b).ravel().tolist()


def popping(width):
    """What aie_api's sparse stream does to get its first vector into qx1."""
    lines = [f"vldb.sparse.{action}.{width} [p0]" for action in ("reset", "fill", "fill", "fill")]
    return [*lines, f"vldb.sparse.pop.{width} qwl1, [p0]", f"vldb.sparse.pop.{width} qwh1, [p0]", *gap(8)]


def test_sparse_loads_read_the_example_of_aie_api():
    memory = np.zeros(64, np.uint8)
    memory[:24] = [3, 0, 16, 0, 0, 0, 0, 0, 1, 2, 3, 0, 17, 1, 0, 0, 0, 0, 0, 128, 4, 5, 6, 7]
    core = run(popping(8), memory)
    kept = np.frombuffer(core.bytes_of("x1"), np.uint8)
    assert {int(at): int(kept[at]) for at in np.flatnonzero(kept)} == {0: 1, 1: 2, 10: 3, 32: 4, 34: 5, 36: 6, 63: 7}
    assert bytes(core.bytes_of("q1")) == memory[:8].tobytes() + memory[12:20].tobytes()


@pytest.mark.parametrize(
    ("mode", "dtype", "result_type", "shape", "transposition"),
    [((ACC32, 1, 5), "i1", "i4", (4, 16, 8), 35), ((ACC64, 3, 5), "i2", "i8", (2, 8, 8), 28)],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_sparse_matrix_in_memory_is_multiplied_as_aie_api_does_it(
    mode, dtype, result_type, shape, transposition, seed
):
    rng, (rows, inner, columns) = np.random.default_rng(seed), shape
    keeps = rng.permuted(np.tile([True, True, False, False], (columns, inner // 4, 1)), axis=2).reshape(columns, -1)
    keeps &= rng.random(keeps.shape) < 0.8
    a, b = rng.integers(-100, 100, (rows, inner)), np.where(keeps, rng.integers(-100, 100, keeps.shape), 0)
    records = b""
    for half, kept in zip(np.split(b.astype(dtype), 2), np.split(keeps, 2), strict=True):
        records += np.packbits(kept.repeat(half.itemsize), bitorder="little").tobytes() + half[kept].tobytes()
        records += bytes(-len(records) % 4)
    lines = [
        *popping(8 * np.dtype(dtype).itemsize),
        "vshuffle x1, x1, x1, r1",
        *gap(3),
        "vmul cm0, x4, qx1, r0",
        *gap(7),
    ]
    memory, left = np.frombuffer(records.ljust(128, b"\0"), np.uint8).copy(), a.astype(dtype).tobytes().ljust(64, b"\0")
    core = run(lines, memory, r0=word(*mode), r1=transposition, x4=left)
    assert np.frombuffer(core.bytes_of("cm0"), result_type).tolist() == (a @ b.T).ravel().tolist()


@pytest.mark.parametrize(("mode", "left_type", "terms"), [((ACC64, 3, 4), "i2", 2), ((ACC64, 0, 1), "i4", 1)])
@pytest.mark.parametrize(("mask", "conjugated"), [(0x0A, ""), (0xA0, "a"), (0x50, "b"), (0xFA, "ab")])
def test_the_mask_conjugates_complex_factors(mode, left_type, terms, mask, conjugated):
    rng = np.random.default_rng(1)
    a, b = rng.integers(-30000, 30000, 16 * terms), rng.integers(-30000, 30000, 32)
    x, y = (parts[: 16 * terms].astype(float).view(complex).reshape(terms, 8) for parts in (a, b))
    expected = ((x.conj() if "a" in conjugated else x) * (y.conj() if "b" in conjugated else y)).sum(axis=0)
    factors = {"x0": a.astype(left_type).tobytes(), "x1": b.astype("i2").tobytes()}
    got = product("vmul cm0, x0, x1, r0", "cm0", "i8", r0=word(*mode, mask), **factors)
    assert got.tolist() == expected.view(float).tolist()


def test_two_channels_are_multiplied_side_by_side():
    rng = np.random.default_rng(2)
    a, b = rng.integers(-30000, 30000, (4, 4, 2)), rng.integers(-128, 128, (4, 4, 2))
    factors = {"x0": a.astype("i2").tobytes(), "x1": b.astype("i1").tobytes() + bytes(32)}
    got = product("vmul cm0, x0, x1, r0", "cm0", "i4", r0=word(ACC32, 2, 1), **factors)
    assert got.tolist() == np.einsum("ikc,kjc->ijc", a, b).ravel().tolist()


@pytest.mark.parametrize(
    ("text", "configuration"),
    [
        ("vmul cm0, x0, x1, r0", word(ACC32, 1, 5)),
        ("vmul cm0, x0, qx1, r0", word(ACC32, 1, 0)),
        ("vmul cm0, x0, x1, r0", word(ACC32, 1, 0, mask=0x0A)),
        ("vmul cm0, x0, x1, r0", word(ACC64, 0, 1, mask=0xC6)),
    ],
)
def test_a_word_that_does_not_suit_the_factors_is_one_error(text, configuration):
    with pytest.raises(Fault, match=f"configuration {configuration:#x}"):
        run([text, *gap(7)], r0=configuration)
