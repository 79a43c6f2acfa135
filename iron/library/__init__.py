"""Typed, reusable designs and parts of designs, written on the public API alone."""

from importlib import import_module
from typing import TYPE_CHECKING

from iron.library import kernels

if TYPE_CHECKING:
    from iron.library.block_attention import attention
    from iron.library.convolution import convolve
    from iron.library.designs import elementwise, layer_norm, reduce, rms_norm, rope, softmax, swiglu, transpose
    from iron.library.epilogue import Activation
    from iron.library.example import Example, matmul_by_tiles
    from iron.library.images import average_pool2d, conv2d, depthwise_conv2d, max_pool2d
    from iron.library.products import matmul, matvec, unpack_weights
    from iron.library.projection import linear
    from iron.library.quantised import pack_weights, quantize
    from iron.library.rows import map_rows
    from iron.library.streams import Stream, map_streams
    from iron.library.token_attention import decode_attention
else:
    # A design uses few of the operators, so each module loads on first use. None may have the name of an export.
    _EXPORTS = {
        "block_attention": ("attention",),
        "convolution": ("convolve",),
        "token_attention": ("decode_attention",),
        "designs": ("elementwise", "layer_norm", "reduce", "rms_norm", "rope", "softmax", "swiglu", "transpose"),
        "epilogue": ("Activation",),
        "example": ("Example", "matmul_by_tiles"),
        "images": ("average_pool2d", "conv2d", "depthwise_conv2d", "max_pool2d"),
        "products": ("matmul", "matvec", "unpack_weights"),
        "projection": ("linear",),
        "quantised": ("pack_weights", "quantize"),
        "rows": ("map_rows",),
        "streams": ("Stream", "map_streams"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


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
