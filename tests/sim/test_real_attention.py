"""Two flash attention images that Peano built for npu2. They judge the block floats, FIFO accesses and `vexp2`.

Their authors test them on smooth data. Random data also shows a row that is given another row's maximum.
"""

import numpy as np
from containers import needs_binaries, real
from ml_dtypes import bfloat16

import iron

pytestmark = needs_binaries


def replay(folder, buffers):
    """Gives the number of cores that ran."""
    (image,), (instructions,) = real(f"{folder}/final.xclbin"), real(f"{folder}/insts.bin")
    return len(iron.sim.replay(image.read_bytes(), instructions.read_bytes(), buffers).cycles)


def error_of_attention(result, q, k, v):
    """Relative, and leaving out its mean: an image that rounds down takes about 0.01 from every result."""
    scores = q.astype(float) @ k.astype(float)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    expected = weights / weights.sum(axis=-1, keepdims=True) @ v.astype(float)
    return np.std(result.astype(float) - expected) / np.std(expected)


def test_attention_on_12_cores():
    random = np.random.default_rng(0)
    q, k, v = (random.normal(0, 1, shape).astype(bfloat16) for shape in ((64, 64), (64, 12288), (12288, 64)))
    q, mask, y = (q / 4).astype(bfloat16), np.zeros_like(k), np.zeros_like(q)
    assert replay("flash_attention_build", [q, k, v, mask, y]) == 12
    assert error_of_attention(y, q, k, v) < 0.12


def test_attention_on_32_cores():
    q, k, v = np.random.default_rng(0).normal(0, 1, (3, 2, 512, 64)).astype(bfloat16)
    y = np.zeros_like(q)
    assert replay("flash_attention_kernel_fusion_build", [q, k, v, y]) == 32
    assert error_of_attention(y, q, k.swapaxes(1, 2).astype(float) / 8, v) < 0.06
