"""Whole designs on images, which are stored (height, width, channels)."""

from collections.abc import Sequence
from math import inf, prod
from operator import add

import numpy as np

import iron
from iron import Design, Tensor, Tile
from iron.library.choice import Hardware, fastest
from iron.library.conv_array import convolve_on_array
from iron.library.conv_tiles import Convolution, ConvTiling, conv_tilings
from iron.library.epilogue import Activation, Epilogue
from iron.library.gemm_tiles import Precision
from iron.library.sizes import DType, wide
from iron.library.stencils import Stencil, StencilTiling, stencil_on_array, stencil_tilings
from iron.library.windows import Windows

Kernel = int | tuple[int, int]


def conv2d(
    height: int,
    width: int,
    channels: int,
    out_channels: int,
    kernel: Kernel = 3,
    *,
    dtype: DType,
    out_dtype: DType,
    stride: int = 1,
    padding: int = 0,
    bias: DType | None = None,
    scale: DType | None = None,
    activation: Activation | None = None,
    precision: Precision = "exact",
    device: str = "npu2",
) -> Design:
    """`y = activation(conv(x, w) + bias)`, for `x` (height, width, channels) and `w` (*kernel, channels, out)."""
    windows = Windows(height, width, channels, dtype, _sides(kernel), stride, padding)
    conv = Convolution(windows, out_channels, out_dtype, Epilogue(bias, scale, activation), precision)

    def build(plan: ConvTiling | None) -> Design:
        with Design("conv2d", device=device) as design:
            x = design.input("x", (height, width, channels), dtype)
            w = design.input("w", (*windows.kernel, channels, out_channels), dtype)
            windows.check()
            y = design.output("y", (windows.out_height, windows.out_width, out_channels), out_dtype)
            vectors = conv.epilogue.inputs(out_channels, y, dtype)
            if plan:
                convolve_on_array(x, w, y, vectors, conv, plan)
        return design

    build(None)
    hardware = Hardware(device)
    return fastest(build, conv_tilings(conv, hardware), hardware)


def depthwise_conv2d(
    height: int,
    width: int,
    channels: int,
    kernel: Kernel = 3,
    *,
    dtype: DType,
    out_dtype: DType,
    stride: int = 1,
    padding: int = 0,
    bias: DType | None = None,
    scale: DType | None = None,
    activation: Activation | None = None,
    device: str = "npu2",
) -> Design:
    """As `conv2d`, but each channel has a kernel of its own: `w` is (*kernel, channels)."""
    windows = Windows(height, width, channels, dtype, _sides(kernel), stride, padding)
    stencil = Stencil(windows, out_dtype, wide(dtype), 0, add, True, Epilogue(bias, scale, activation))
    return _by_channels("depthwise_conv2d", stencil, device)


def max_pool2d(
    height: int,
    width: int,
    channels: int,
    kernel: Kernel = 2,
    *,
    dtype: DType,
    stride: int | None = None,
    padding: int = 0,
    device: str = "npu2",
) -> Design:
    """`y` is the largest element of each window of `x`. By default the stride is the kernel's height."""
    windows = Windows(height, width, channels, dtype, _sides(kernel), stride or _sides(kernel)[0], padding)
    lowest = np.iinfo(dtype).min if issubclass(dtype, np.integer) else -inf
    return _by_channels("max_pool2d", Stencil(windows, dtype, dtype, lowest, iron.maximum, False, Epilogue()), device)


def average_pool2d(
    height: int,
    width: int,
    channels: int,
    kernel: Kernel = 2,
    *,
    dtype: DType,
    out_dtype: DType | None = None,
    stride: int | None = None,
    padding: int = 0,
    device: str = "npu2",
) -> Design:
    """`y` is the mean of each window of `x`, in which padding counts as zeros. An integer is the nearest one."""
    windows = Windows(height, width, channels, dtype, _sides(kernel), stride or _sides(kernel)[0], padding)
    result = out_dtype or dtype

    def mean(sums: Tile) -> Tile:
        quotient = sums.astype(np.float32) * (1 / prod(windows.kernel))
        return iron.rint(quotient) if issubclass(result, np.integer) else quotient

    stencil = Stencil(windows, result, wide(dtype), 0, add, False, Epilogue(activation=mean))
    return _by_channels("average_pool2d", stencil, device)


def _sides(kernel: Kernel) -> tuple[int, int]:
    height, width = kernel if isinstance(kernel, Sequence) else (kernel, kernel)
    return height, width


def _by_channels(name: str, stencil: Stencil, device: str) -> Design:
    windows = stencil.windows

    def build(plan: StencilTiling | None) -> Design:
        with Design(name, device=device) as design:
            x = design.input("x", (windows.height, windows.width, windows.channels), windows.dtype)
            others: dict[str, Tensor] = {}
            if stencil.weighted:
                others["w"] = design.input("w", (*windows.kernel, windows.channels), windows.dtype)
            windows.check()
            y = design.output("y", (windows.out_height, windows.out_width, windows.channels), stencil.out_dtype)
            others |= stencil.epilogue.inputs(windows.channels, y, windows.dtype)
            if plan:
                stencil_on_array(x, y, others, stencil, plan)
        return design

    build(None)
    hardware = Hardware(device)
    return fastest(build, stencil_tilings(stencil, hardware), hardware)
