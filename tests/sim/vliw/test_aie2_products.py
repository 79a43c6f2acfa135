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
