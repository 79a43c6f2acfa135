"""Attention, for many tokens and for one, from the image against NumPy in float64."""

import numpy as np
import pytest
from support import refused

import iron
from iron import bfloat16, library


def attention(q, k, v, causal=False):
    k, v = (np.repeat(each.astype(np.float64), q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = np.einsum("qhd,khd->hqk", q.astype(np.float64), k) / np.sqrt(q.shape[2])
    if causal:
        scores = np.where(np.tri(len(q), dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v)


def operands(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(bfloat16) for shape in shapes]


def assert_near(got, exact):
    assert np.linalg.norm(got.astype(np.float64) - exact) < 0.008 * np.linalg.norm(exact)


@pytest.mark.parametrize(("device", "causal"), [("npu1_1col", True), ("npu2_1col", False)])
def test_grouped_heads_of_a_ragged_length(device, causal):
    q, k, v = operands((37, 2, 32), (37, 1, 32), (37, 1, 32))
    design = library.attention(37, 2, 32, kv_heads=1, causal=causal, variable_length=True, device=device)
    program = iron.compile(design)
    assert_near(program.run(q=q, k=k, v=v, length=37, backend="vliw")["y"], attention(q, k, v, causal))
    assert_near(program.run(q=q, k=k, v=v, length=5)["y"][:5], attention(q[:5], k[:5], v[:5], causal))


def test_columns_share_causal_heads_that_do_not_divide_evenly():
    q, k, v = operands(*[(40, 3, 16)] * 3)
    program = iron.compile(library.attention(40, 3, 16, causal=True, device="npu1_2col"))
    assert_near(program.run(q=q, k=k, v=v, backend="vliw")["y"], attention(q, k, v, causal=True))


@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_one_token_sees_the_start_of_its_cache(device):
    q, k, v = operands((6, 32), (192, 2, 32), (192, 2, 32))
    # A late key that outweighs all before it by far makes the sums so far vanish.
    k[150] = 40 * q[::3]
    program = iron.compile(library.decode_attention(192, 6, 32, kv_heads=2, variable_blocks=True, device=device))
    for length, blocks in ((1, 1), (70, 2), (192, 3)):
        y = program.run(q=q, k=k, v=v, length=length, blocks=blocks, backend="vliw")["y"]
        assert np.allclose(y.astype(np.float64), attention(q[None], k[:length], v[:length])[0], atol=0.05)


def test_heads_must_share_evenly():
    with refused("3 heads cannot share 2"):
        library.attention(8, 3, 8, kv_heads=2)  # here
