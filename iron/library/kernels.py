"""Operators on tiles, to call in a core or to hand to `Stream.map`.

The floating-point ones work in float32, and round once to the type of their first argument.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

import iron
from iron import Design, Tile

T = TypeVar("T", bound="np.generic[object]")
S = TypeVar("S", bound=tuple[int, ...])
_LANES, _SHORT_ROW = 32, 256
Lazy = Callable[[], Tile]
"""A value that is written out anew for each use, so that it is never stored."""


def _f32(x: Tile[np.generic, S]) -> Tile[np.float32, S]:
    return x.astype(np.float32)


def scaled(x: Tile, factor: Tile) -> Tile[np.float32]:
    """`x * factor` in float32, to 16 bits, for finite floats. `factor` broadcasts to `x`.

    A core multiplies bfloat16, so a float32 is taken as the sum of a few. That is ten times as fast as `*`.
    """
    return _times(lambda: x, factor, 2)


def _times(x: Lazy, factor: Tile, pieces: int) -> Tile[np.float32]:
    """To 8 bits for each piece of the factor."""
    right = [_piece(lambda: factor, n) for n in range(1 if factor.dtype is iron.bfloat16 else pieces)]
    terms = []
    for n in range(1 if x().dtype is iron.bfloat16 else 2):
        for each in right[: pieces - n]:
            left = _piece(x, n)
            terms.append(_f32(left) * _f32(each.broadcast_to(left.shape)))
    return sum(terms[1:], terms[0])


def _piece(x: Lazy, n: int) -> Tile:
    """The nth of the ever smaller bfloat16 whose sum is `x`."""
    rest = x()
    for earlier in range(n):
        rest = _f32(rest) - _f32(_piece(x, earlier))
    return rest if rest.dtype is iron.bfloat16 else rest.astype(iron.bfloat16)


def relu(x: Tile[T, S]) -> Tile[T, S]:
    """max(x, 0)."""
    return iron.maximum(x, 0)


def _as_floats(x: Tile[np.generic, S]) -> Tile[np.generic, S]:
    return x if x.dtype is iron.bfloat16 else _f32(x)


def sigmoid(x: Tile[T, S]) -> Tile[T, S]:
    """1 / (1 + exp(-x)), in the type of x."""
    return iron.sigmoid(_as_floats(x)).astype(x.dtype)


def silu(x: Tile[T, S]) -> Tile[T, S]:
    """x * sigmoid(x), in the type of x."""
    return iron.silu(_as_floats(x)).astype(x.dtype)


def gelu(x: Tile[T, S]) -> Tile[T, S]:
    """By the tanh formula, which is within 5e-4 of the one with erf."""
    return iron.gelu(_as_floats(x)).astype(x.dtype)


def swiglu(gate: Tile[T, S], up: Tile[T, S]) -> Tile[T, S]:
    """silu(gate) * up, computed in float32."""
    return (iron.silu(_f32(gate)) * _f32(up)).astype(gate.dtype)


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


def rms_norm(
    x: Tile[T, S], gain: Tile[np.generic, tuple[int]], eps: float = 1e-6, length: int | None = None
) -> Tile[T, S]:
    """Along the last axis. If only the first `length` elements are real, the rest take no part in the mean."""
    real = x[..., :length]
    scale = iron.rsqrt((_f32(real) * _f32(real)).mean(-1, keepdims=True) + eps)
    if x.dtype is iron.bfloat16:
        normed: Tile = _times(lambda: _f32(x) * _f32(gain.broadcast_to(x.shape)), scale, 2)
    else:
        normed = _f32(x) * scale * _f32(gain.broadcast_to(x.shape))
    return cast(Tile[T, S], normed.astype(x.dtype))


def layer_norm(
    x: Tile[T, S], gain: Tile[np.generic, tuple[int]], bias: Tile[np.generic, tuple[int]], eps: float = 1e-5
) -> Tile[T, S]:
    """Along the last axis."""
    mean = x.mean(-1, keepdims=True)
    if not x.dtype is gain.dtype is iron.bfloat16:
        return (rms_norm(_f32(x) - mean, gain, eps) + _f32(bias.broadcast_to(x.shape))).astype(x.dtype)

    def deviation(piece: int) -> Tile:
        return _f32(_piece(lambda: _f32(x) - mean, piece))

    squares = [deviation(first) * deviation(second) for first in (0, 1) for second in (0, 1)]
    scale = iron.rsqrt(sum(squares[1:], squares[0]).mean(-1, keepdims=True) + eps)
    # The bias may cancel most of the rest, which therefore keeps all its bits.
    gains = gain.broadcast_to(x.shape)
    centred = _times(lambda: _f32(x) * _f32(gains), scale, 3) - _times(lambda: gains, mean * scale, 3)
    return (centred + _f32(bias.broadcast_to(x.shape))).astype(x.dtype)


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
