"""Typed, reusable designs and parts of designs, written on the public API alone."""

from iron.library import kernels
from iron.library.attention import attention
from iron.library.convolution import convolve
from iron.library.decode_attention import decode_attention
from iron.library.designs import (
    elementwise,
    layer_norm,
    reduce,
    rms_norm,
    rope,
    softmax,
    swiglu,
    transpose,
)
from iron.library.epilogue import Activation
from iron.library.example import Example, matmul_by_tiles
from iron.library.images import average_pool2d, conv2d, depthwise_conv2d, max_pool2d
from iron.library.products import matmul, matvec, unpack_weights
from iron.library.projection import linear
from iron.library.quantised import pack_weights, quantize
from iron.library.rows import map_rows
from iron.library.streams import Stream, map_streams

__all__ = [
    "Activation",
    "Example",
    "Stream",
    "attention",
    "average_pool2d",
    "conv2d",
    "convolve",
    "decode_attention",
    "depthwise_conv2d",
    "elementwise",
    "kernels",
    "layer_norm",
    "linear",
    "map_rows",
    "map_streams",
    "matmul",
    "matmul_by_tiles",
    "matvec",
    "max_pool2d",
    "pack_weights",
    "quantize",
    "reduce",
    "rms_norm",
    "rope",
    "softmax",
    "swiglu",
    "transpose",
    "unpack_weights",
]
