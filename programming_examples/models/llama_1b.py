"""The design of smollm2.py at the shapes of Llama 3.2 1B, with random 4-bit weights. It is only profiled."""

import sys

import numpy as np
from smollm2 import smollm2
from smollm2_float32 import HEAD, Array

import iron
from iron import Design, bfloat16, library

LAYERS, WIDTH, HIDDEN, KV_HEADS, VOCABULARY, GROUP = 16, 2048, 8192, 8, 128_256, 128


def random_matrix(rows: int, columns: int) -> Array:
    """32 random rows over and over, which take no memory until the program is loaded."""
    values = np.random.default_rng(0).normal(0, columns**-0.5, (32, columns))
    panel = library.pack_weights(*library.quantize(values, 4, GROUP))
    return np.broadcast_to(panel, (rows // 32, *panel.shape[1:]))


def llama_1b(tokens: int = 128, context: int = 1024, device: str = "npu2") -> Design:
    ones = np.ones(WIDTH, bfloat16)
    weights = {"embedding": np.broadcast_to(ones, (VOCABULARY, WIDTH)), "head": random_matrix(VOCABULARY, WIDTH)}
    shapes = {"qkv": (WIDTH + 2 * KV_HEADS * HEAD, WIDTH), "out": (WIDTH, WIDTH), "gate_up": (2 * HIDDEN, WIDTH)}
    for name, shape in (shapes | {"down": (WIDTH, HIDDEN)}).items():
        weights |= dict.fromkeys((f"{layer}.{name}" for layer in range(LAYERS)), random_matrix(*shape))
    weights |= {f"{name}.gain": ones for name in weights if name.endswith(("head", "qkv", "gate_up"))}
    return smollm2(4, tokens, context, device, weights)


if __name__ == "__main__":
    profile = iron.compile(llama_1b(device=sys.argv[1] if sys.argv[1:] else "npu2")).sequence("decode").profile()
    print(f"{profile}\n\nAn estimated {1 / profile.seconds:.1f} tokens a second, with the context full.")
