"""Each design of the library, at sizes that take its different paths. Every one still needs its `device`."""

from functools import partial

import numpy as np

import iron
from iron import library

LIBRARY = {
    "matmul": partial(library.matmul, 512, 512, 512, dtype=iron.bfloat16, out_dtype=np.float32),
    "matmul, ragged": partial(library.matmul, 100, 72, 200, dtype=np.int8, out_dtype=np.int32, bias=np.int32),
    "matmul, deep": partial(library.matmul, 8, 4096, 64, dtype=np.int16, out_dtype=np.int16, transposed_b=True),
    "matvec": partial(library.matvec, 300, 512, dtype=iron.bfloat16, out_dtype=iron.bfloat16),
    "matvec, 4 bits": partial(library.matvec, 320, 512, dtype=iron.bfloat16, out_dtype=np.float32, bits=4, gated=True),
    "unpack_weights": partial(library.unpack_weights, 96, 128),
    "attention": partial(library.attention, 64, 4, 32, kv_heads=2, causal=True),
    "decode_attention": partial(library.decode_attention, 128, 4, 32, kv_heads=2),
    "depthwise_conv2d": partial(library.depthwise_conv2d, 12, 12, 32, dtype=np.int8, out_dtype=np.int32, padding=1),
    "max_pool2d": partial(library.max_pool2d, 12, 12, 32, dtype=np.int8),
    "average_pool2d": partial(library.average_pool2d, 7, 7, 64, 7, dtype=iron.bfloat16),
    "elementwise": partial(library.elementwise, lambda x, z: x * z, 100_000, dtype=np.int16, inputs=("x", "z")),
    "reduce": partial(library.reduce, "max", 70_000, dtype=np.int32),
    "swiglu": partial(library.swiglu, (64, 512)),
    "softmax": partial(library.softmax, 64, 256),
    "softmax, long": partial(library.softmax, 2, 50_000),
    "rms_norm": partial(library.rms_norm, 64, 384),
    "layer_norm": partial(library.layer_norm, 64, 384),
    "rope": partial(library.rope, 32, 4, 64),
    "conv2d": partial(library.conv2d, 16, 16, 16, 32, dtype=np.int8, out_dtype=np.int32, padding=1),
    "transpose": partial(library.transpose, 256, 192, dtype=np.int16),
}
PACKED = {"matvec, 4 bits": (320, 512), "unpack_weights": (96, 128)}
"""The matrices that these take packed, as `a`. Random bytes would hold scales that are not numbers."""
