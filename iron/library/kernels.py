"""Operators on tiles, to call in a core or to hand to `Stream.map`.

The floating-point ones work in float32, and round once to the type of their first argument.
"""

from typing import Any, TypeVar

import numpy as np

import iron
from iron import Design, Tile

T = TypeVar("T", bound="np.generic[object]")
S = TypeVar("S", bound=tuple[int, ...])
_LANES, _SHORT_ROW = 32, 256


def _f32(x: Tile[np.generic, S]) -> Tile[np.float32, S]:
    return x.astype(np.float32)


def scaled(x: Tile, factor: Tile) -> Tile[np.float32]:
    """`x * factor` in float32, to 16 bits, for finite floats.

    A core multiplies bfloat16, so each float32 is taken as the sum of two. That is ten times as fast as `*`.
    """
    (x_high, *x_low), (high, *low) = _halves(x), _halves(factor)
    pairs = [(x_high, high), *((each, high) for each in x_low), *((x_high, each) for each in low)]
    shape = np.broadcast_shapes(x.shape, factor.shape)
    first, *others = (_f32(a.broadcast_to(shape)) * _f32(b.broadcast_to(shape)) for a, b in pairs)
    return sum(others, first)


def _halves(x: Tile) -> list[Tile]:
    """One bfloat16 or two, whose sum is near `x`."""
    if x.dtype is iron.bfloat16:
        return [x]
    high = x.astype(iron.bfloat16)
    return [high, (_f32(x) - _f32(high)).astype(iron.bfloat16)]


def relu(x: Tile[T, S]) -> Tile[T, S]:
    return iron.maximum(x, 0)


def _as_floats(x: Tile[np.generic, S]) -> Tile[np.generic, S]:
    return x if x.dtype is iron.bfloat16 else _f32(x)


def sigmoid(x: Tile[T, S]) -> Tile[T, S]:
    return iron.sigmoid(_as_floats(x)).astype(x.dtype)


def silu(x: Tile[T, S]) -> Tile[T, S]:
    return iron.silu(_as_floats(x)).astype(x.dtype)


def gelu(x: Tile[T, S]) -> Tile[T, S]:
    """By the tanh formula, which is within 5e-4 of the one with erf."""
    return iron.gelu(_as_floats(x)).astype(x.dtype)


def swiglu(gate: Tile[T, S], up: Tile[T, S]) -> Tile[T, S]:
    """In bfloat16, the SiLU is rounded before the product is."""
    return (_f32(iron.silu(_as_floats(gate))) * _f32(up)).astype(gate.dtype)


def softmax(x: Tile[T, S]) -> Tile[T, S]:
    """Along the last axis."""
    peak = x.max(-1, keepdims=True)
    if x.dtype is not iron.bfloat16:
        powers = iron.exp(_f32(x) - _f32(peak))
        return (powers * (1 / powers.sum(-1, dtype=np.float32, keepdims=True))).astype(x.dtype)
    # A second exponential costs less than a product in float32, and needs no memory for the first.
    return iron.exp(_f32(x) - _f32(peak) - iron.log(_sum_of_powers(x, peak))).astype(x.dtype)


def _sum_of_powers(x: Tile, peak: Tile) -> Tile[np.float32, Any]:
    """Of `exp(x - peak)` along the last axis, which is kept."""
    width = x.shape[-1]
    if width % _LANES or not _LANES < width < min(_SHORT_ROW, x.size // width * _LANES):
        return iron.exp(_f32(x) - _f32(peak), rough=True).sum(-1, dtype=np.float32, keepdims=True)
    # Short rows make short loops, so these run down the columns.
    sums = iron.local((*x.shape[:-1], _LANES), np.float32)
    for first in iron.range(0, width, _LANES):
        sums += iron.exp(_f32(x[..., first : first + _LANES]) - _f32(peak), rough=True)
    return sums.sum(-1, keepdims=True)


def rms_norm(x: Tile[T, S], gain: Tile[np.generic, tuple[int]], eps: float = 1e-6) -> Tile[T, S]:
    """Along the last axis."""
    scale = iron.rsqrt((_f32(x) * _f32(x)).mean(-1, keepdims=True) + eps)
    return (_f32(x) * scale * _f32(gain.broadcast_to(x.shape))).astype(x.dtype)


def layer_norm(
    x: Tile[T, S], gain: Tile[np.generic, tuple[int]], bias: Tile[np.generic, tuple[int]], eps: float = 1e-5
) -> Tile[T, S]:
    """Along the last axis."""
    centred = _f32(x) - x.mean(-1, keepdims=True)
    return (rms_norm(centred, gain, eps) + _f32(bias.broadcast_to(x.shape))).astype(x.dtype)


def rope(x: Tile[T, S], cos: Tile, sin: Tile, interleaved: bool = False) -> Tile[T, S]:
    """Turn pairs of the last axis by their angles. A pair is half the axis apart, or adjacent if `interleaved`."""
    half, odd = divmod(x.shape[-1], 2)
    if odd:
        raise Design.current().error(f"RoPE turns pairs, so the last axis cannot have {x.shape[-1]} elements")
    u, v = (x[..., 0::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])
    c, s = _f32(cos), _f32(sin)
    turned = [(_f32(u) * c - _f32(v) * s).astype(x.dtype), (_f32(v) * c + _f32(u) * s).astype(x.dtype)]
    return iron.stack(turned, -1 if interleaved else -2).reshape(x.shape)


def requantize(x: Tile[np.generic, S], shift: int, dtype: type[T]) -> Tile[T, S]:
    """Integers divided by `2**shift`, rounded, and saturated to a narrower type."""
    return iron.saturate(iron.round_shift(x, shift), dtype)
