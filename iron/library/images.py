"""Whole designs on images, which are stored (height, width, channels)."""

from collections.abc import Sequence
from math import inf, prod
from operator import add

import numpy as np

import iron
from iron import Design, Tile
from iron.library.choice import Hardware, Precision, fastest
from iron.library.conv_array import convolve_on_array
from iron.library.conv_tiles import DEEP, LONGEST_UNROLLED, SHALLOW, Convolution, ConvTiling, conv_tilings
from iron.library.epilogue import Activation, Epilogue
from iron.library.padding import Padded, padded_input
from iron.library.sizes import BLOCK, DType, largest_divisor, per_word, refusal, require_counts, wide
from iron.library.stencils import Stencil, StencilTiling, stencil_on_array, stencil_tilings
from iron.library.windows import Windows

Sides = int | tuple[int, int]


def conv2d(
    height: int,
    width: int,
    channels: int,
    out_channels: int,
    kernel: Sides = 3,
    *,
    dtype: DType,
    out_dtype: DType,
    stride: Sides = 1,
    padding: int = 0,
    bias: DType | None = None,
    scale: DType | None = None,
    activation: Activation | None = None,
    residual: bool = False,
    precision: Precision = "exact",
    device: str = "npu2",
) -> Design:
    """`y = activation(conv(x, w) + bias)`, for `x` (height, width, channels) and `w` (*kernel, channels, out).

    The other options are those of `matmul`.
    """
    windows = Windows(height, width, channels, dtype, _sides(kernel), _sides(stride), padding)
    windows.check()
    require_counts(out_channels=out_channels)
    if residual and (windows.strides, windows.out_height, windows.out_width) != ((1, 1), height, width):
        raise refusal("a residual needs a stride of 1, and padding that keeps the size of the image")
    epilogue = Epilogue(bias, scale, activation, residual)
    outputs = Padded.of(out_channels, max(per_word(dtype), epilogue.unit(dtype, out_dtype)), BLOCK)
    if residual or out_channels < BLOCK:
        outputs = Padded.of(out_channels, BLOCK)
    inputs = Padded.of(channels, BLOCK)
    if channels > DEEP and largest_divisor(inputs.stored, DEEP, BLOCK) < SHALLOW:
        inputs = Padded.of(channels, SHALLOW)
    if not residual and windows.kernel[1] * channels <= LONGEST_UNROLLED:
        inputs = Padded.of(channels, 1 if width * channels % per_word(dtype) == 0 else per_word(dtype))
    windows = windows._replace(channels=inputs.stored)
    conv = Convolution(windows, outputs.stored, out_dtype, epilogue, precision)
    step = windows.strides[0] if windows.kernel[0] == 1 else 1
    if step > 1:
        # The rows that no window touches are not sent.
        conv = conv._replace(windows=windows._replace(height=windows.out_height, strides=(1, windows.strides[1])))

    def build(plan: ConvTiling) -> Design:
        with Design("conv2d", device=device) as design:
            x = padded_input("x", dtype, height, width, inputs)
            w = padded_input("w", dtype, *windows.kernel, inputs, outputs)
            y, others = epilogue.declare("y", (windows.out_height, windows.out_width), outputs, dtype, out_dtype)
            convolve_on_array(x[::step], w, y, others, conv, plan, plane)
        return design

    hardware = Hardware(device)
    _, plane, _ = hardware.multiply_shape(dtype) or (0, BLOCK, 0)
    return fastest(build, conv_tilings(conv, hardware), hardware)


def depthwise_conv2d(
    height: int,
    width: int,
    channels: int,
    kernel: Sides = 3,
    *,
    dtype: DType,
    out_dtype: DType,
    stride: Sides = 1,
    padding: int = 0,
    bias: DType | None = None,
    scale: DType | None = None,
    activation: Activation | None = None,
    device: str = "npu2",
) -> Design:
    """As `conv2d`, but each channel has a kernel of its own: `w` is (*kernel, channels)."""
    windows = Windows(height, width, channels, dtype, _sides(kernel), _sides(stride), padding)
    stencil = Stencil(windows, out_dtype, wide(dtype), 0, add, True, Epilogue(bias, scale, activation))
    return _by_channels("depthwise_conv2d", stencil, device)


def max_pool2d(
    height: int,
    width: int,
    channels: int,
    kernel: Sides = 2,
    *,
    dtype: DType,
    stride: Sides | None = None,
    padding: int = 0,
    device: str = "npu2",
) -> Design:
    """`y` is the largest element of each window of `x`. By default the windows do not overlap."""
    windows = _pooled(height, width, channels, dtype, kernel, stride, padding)
    lowest = np.iinfo(dtype).min if issubclass(dtype, np.integer) else -inf
    return _by_channels("max_pool2d", Stencil(windows, dtype, dtype, lowest, iron.maximum, False, Epilogue()), device)


def average_pool2d(
    height: int,
    width: int,
    channels: int,
    kernel: Sides = 2,
    *,
    dtype: DType,
    out_dtype: DType | None = None,
    stride: Sides | None = None,
    padding: int = 0,
    device: str = "npu2",
) -> Design:
    """`y` is the mean of each window of `x`, in which padding counts as zeros. An integer is the nearest one."""
    windows = _pooled(height, width, channels, dtype, kernel, stride, padding)
    result = out_dtype or dtype

    def mean(sums: Tile) -> Tile:
        quotient = sums.astype(np.float32) * (1 / prod(windows.kernel))
        return iron.rint(quotient) if issubclass(result, np.integer) else quotient

    stencil = Stencil(windows, result, wide(dtype), 0, add, False, Epilogue(activation=mean))
    return _by_channels("average_pool2d", stencil, device)


def _pooled(
    height: int, width: int, channels: int, dtype: DType, kernel: Sides, stride: Sides | None, padding: int
) -> Windows:
    """Without a stride, they do not overlap."""
    steps = _sides(kernel if stride is None else stride)
    return Windows(height, width, channels, dtype, _sides(kernel), steps, padding)


def _sides(kernel: Sides) -> tuple[int, int]:
    height, width = kernel if isinstance(kernel, Sequence) else (kernel, kernel)
    return height, width


def _by_channels(name: str, stencil: Stencil, device: str) -> Design:
    windows, epilogue, dtype = stencil.windows, stencil.epilogue, stencil.windows.dtype
    windows.check()
    unit = max(per_word(dtype), epilogue.unit(dtype, stencil.out_dtype))
    channels = Padded.of(windows.channels, unit)
    stencil = stencil._replace(windows=windows._replace(channels=channels.stored))

    def build(plan: StencilTiling) -> Design:
        with Design(name, device=device) as design:
            x = padded_input("x", dtype, windows.height, windows.width, channels)
            kernel = {"w": padded_input("w", dtype, *windows.kernel, channels)} if stencil.weighted else {}
            plane = windows.out_height, windows.out_width
            y, others = epilogue.declare("y", plane, channels, dtype, stencil.out_dtype)
            stencil_on_array(x, y, kernel | others, stencil, plan)
        return design

    hardware = Hardware(device)
    return fastest(build, stencil_tilings(stencil, hardware), hardware)
