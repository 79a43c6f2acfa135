"""One-core designs around a random matrix product, and what NumPy makes of them."""

import random

import numpy as np
from kernels import design_of, sample

import iron
from iron import bfloat16

_TYPES = [
    (np.int8, np.int8, np.int32),
    (np.int8, np.int8, np.int32),
    (np.uint8, np.int8, np.int32),
    (np.int8, np.uint8, np.int16),
    (np.int16, np.int16, np.int32),
    (bfloat16, bfloat16, np.float32),
    (bfloat16, bfloat16, np.float32),
    (bfloat16, bfloat16, bfloat16),
]


def _values(rng, shape, dtype):
    """Floats are so short that neither block floats nor sums round them."""
    return rng.integers(-7, 8, shape).astype(dtype) if dtype is bfloat16 else sample(rng, shape, dtype)


def random_product(seed, device):
    """Gives the design, its inputs and its result. Operands may be transposed, or windows of larger buffers."""
    rng = random.Random(seed)
    left, right, result = rng.choice(_TYPES)
    m, n = (rng.choice([4, 8, 8, 16, 16, 24, 32, 32, 40, 64]) for _ in "mn")
    k = rng.choice([8, 8, 16, 24, 32, 64, 72, 88])
    top, start, side = (rng.choice([0, 0, 0, 0, 0, 4, 8, 8]) for _ in "mkn")
    turns_a, turns_b, accumulates, rescales = (rng.random() < chance for chance in (0.15, 0.3, 0.4, 0.4))
    accumulates &= np.dtype(result).itemsize == 4
    rescales &= result is np.int32 and not accumulates
    least = rng.choice([-128, -128, 0])
    precision = rng.choice(["exact", "block"])
    depth = start + k + rng.choice([0, 0, 0, 4])
    k -= rng.choice([0, 0, 0, 0, 2])
    a_shape, b_shape = (top + m, depth), (depth, side + n)
    specs = [(a_shape[:: -1 if turns_a else 1], left), (b_shape[:: -1 if turns_b else 1], right)]

    def factors(x, y):
        return (x.T if turns_a else x)[top:, start : start + k], (y.T if turns_b else y)[start : start + k, side:]

    def body(z, x, y):
        a, b = factors(x, y)
        if accumulates:
            z[:] = 3
            z[:] = iron.matmul(a, b, acc=z, precision=precision)
        elif rescales:
            scaled = iron.round_shift(iron.matmul(a, b), 7)
            z[:] = iron.saturate(scaled if least else iron.maximum(scaled, 0), np.int8)
        else:
            z[:] = iron.matmul(a, b, dtype=result, precision=precision)

    data = np.random.default_rng(seed)
    x, y = (_values(data, *spec) for spec in specs)
    a, b = (each.astype(np.float32 if left is bfloat16 else np.int32) for each in factors(x, y))
    expected = a @ b + 3 if accumulates else a @ b
    if rescales:
        expected, result = ((expected.astype(np.int64) + 64) >> 7).clip(least, 127), np.int8
    design = design_of(body, ((m, n), result), *specs, device=device)
    return design, {"x0": x[None], "x1": y[None]}, expected.astype(result)[None]
