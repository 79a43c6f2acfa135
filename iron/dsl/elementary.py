"""Element-wise functions that are made of the operations in `iron.ir.arithmetic`, so that no back end knows of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from iron.dsl import integers
from iron.dsl.arguments import refuse
from iron.dsl.core_tracer import in_core
from iron.dsl.functions import clip, constant, exp, local, log, minimum, rint, rsqrt, sqrt, where
from iron.dsl.index import Index, combine, exact_operands
from iron.dsl.shaping import ones_like
from iron.dsl.tile import AnyTile, Condition, Tile, as_tile
from iron.dsl.traced import Integer, implements
from iron.ir.dtypes import is_float

T = TypeVar("T", bound=np.generic)
S = TypeVar("S", bound=tuple[int, ...])
Floats: TypeAlias = "Tile[np.float32, tuple[int, ...]]"

# The polynomials interpolate at Chebyshev points, lowest power first, and are within 2e-8 of their functions.
_SINE = (-0.166666667, 0.00833333268, -0.000198410654, 2.753489e-06, -2.40444338e-08)
"""(sin(r) / r - 1) / r**2 in terms of r**2, for r up to 1.6."""
_ERF = (1.12837917, -0.376126267, 0.112835947, -0.026854212, 0.00518908742, -0.000801686429, 7.87587508e-05)
"""erf(x) / x in terms of x**2, for x up to 1."""
_LOG_ERFC = (
    *(-1.84960551, -2.6389677, -0.843104742, -0.0415757404, 0.010077808),
    *(-0.00205430096, 0.000320239568, -3.29608318e-05, 1.63715145e-06),
)
"""log(1 - erf(x)) in terms of x - 1, for x from 1 to 4. Beyond that, erf rounds to 1."""

_PI_PARTS = (3.140625, 0.0009613037109375, 6.3478946685791016e-06, 1.984187159194406e-09)
"""They add up to pi. All but the last have at most 11 bits, so their products with a 13-bit number are exact."""
_LARGE_ANGLE = 8192
"""Up to here, the number of half turns in an angle has 13 bits."""
_TURNS_PER_RADIAN = "28b e60 db9 391 054 a7f 09d 5f4 7d4 d37 703 6d8 a56 64f"
"""The hexadecimal digits of 1 / (2 * pi), as many as the largest float32 needs."""


def _has_floats(x: AnyTile) -> bool:
    return is_float(x._value.dtype)


@implements("round", "around")
def _round(a: object, decimals: int = 0) -> AnyTile:
    if decimals != 0:
        raise refuse("a core rounds to whole numbers only", f"write np.rint(x * 1e{decimals}) / 1e{decimals}")
    x = as_tile(a)
    return rint(x) if _has_floats(x) else x.copy()


@implements("floor")
def floor(x: Tile[T, S]) -> Tile[T, S]:
    """The greatest whole number that is not above each element."""
    x = as_tile(x)
    if not _has_floats(x):
        return x.copy()
    nearest = rint(x)
    return where(nearest > x, nearest - 1, nearest)


@implements("ceil")
def ceil(x: Tile[T, S]) -> Tile[T, S]:
    """The least whole number that is not below each element."""
    x = as_tile(x)
    return -floor(-x) if _has_floats(x) else x.copy()


@implements("trunc", "fix")
def _trunc(x: AnyTile) -> AnyTile:
    x = as_tile(x)
    if not _has_floats(x):
        return x.copy()
    magnitude = floor(abs(x))
    return where(x < 0, -magnitude, magnitude)


@implements("sign")
def sign(x: Tile[T, S]) -> Tile[T, S]:
    """-1, 0 or 1 for each element. A NaN stays one."""
    x = as_tile(x)
    return where(x > 0, 1, where(x < 0, -1, x)) if _has_floats(x) else clip(x, -1, 1)


@implements("positive")
def _positive(x: AnyTile) -> AnyTile:
    return +x


@implements("fabs")
def _fabs(x: AnyTile) -> AnyTile:
    return abs(x * 1.0)


@implements("square")
def _square(x: AnyTile) -> AnyTile:
    return x * x


@implements("reciprocal")
def _reciprocal(x: AnyTile) -> AnyTile:
    return 1 / x


@implements("divmod")
def _divmod(a: object, b: object) -> tuple[object, object]:
    return combine("floor_divide", a, b), combine("remainder", a, b)


@implements("isnan")
def _isnan(x: AnyTile) -> Condition:
    return x != x


@implements("isinf")
def _isinf(x: AnyTile) -> Condition:
    return abs(as_tile(x).astype(np.float32)) == math.inf


@implements("isfinite")
def _isfinite(x: AnyTile) -> Condition:
    return abs(as_tile(x).astype(np.float32)) < math.inf


def _truth(x: object) -> Condition:
    return as_tile(x).astype(np.bool_)


implements("logical_not")(lambda x: ~_truth(x))
implements("logical_and")(lambda a, b: _truth(a) & _truth(b))
implements("logical_or")(lambda a, b: _truth(a) | _truth(b))
implements("logical_xor")(lambda a, b: _truth(a) ^ _truth(b))


@implements("power")
def _power(base: Any, exponent: Any) -> object:
    if operands := exact_operands(base, exponent):
        return Index(integers.power(*operands))
    if isinstance(exponent, np.generic) and not isinstance(exponent, float):
        base, exponent = combine("multiply", base, type(exponent)(1)), exponent.item()
    if not isinstance(exponent, int | float):
        raise refuse(
            "the exponent of a tile or a float must be a number that is known while the design is built",
            "for positive floats write np.exp(exponent * np.log(base)); for powers of two, 1 << exponent",
        )
    x: AnyTile = as_tile(base)
    if isinstance(exponent, float) and not _has_floats(x):
        x = as_tile(base * 1.0)
    if exponent in (0.5, -0.5):
        return sqrt(x) if exponent > 0 else rsqrt(x)
    if not math.isfinite(exponent) or exponent != int(exponent):
        hint = f"for positive floats write np.exp({exponent} * np.log(x))"
        raise refuse(f"a core has whole powers and square roots, but not the power {exponent}", hint)
    if exponent >= 0:
        return _whole_power(x, int(exponent))
    if not _has_floats(x):
        raise refuse("integers have no negative powers", "cast with .astype(np.float32) first")
    return _whole_power(1 / x, -int(exponent))


def _whole_power(x: AnyTile, exponent: int) -> AnyTile:
    if exponent == 0:
        return ones_like(x) if x.shape else as_tile(x.dtype(1))
    if exponent == 1:
        return x.copy()
    half = x if exponent < 4 else _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _widened(x: object, function: str) -> tuple[Floats, type[Any]]:
    """An argument as float32, and the type of the function's result."""
    if isinstance(x, Index):
        x = x * 1.0
    tile = as_tile(x)
    if not _has_floats(tile):
        hint = "cast with .astype(np.float32) first"
        raise refuse(f"{function} of {tile._value.dtype} gives a float type that a core lacks", hint)
    return tile if tile.dtype is np.float32 else tile.astype(np.float32), tile.dtype


def _polynomial(x: Floats, coefficients: Sequence[float]) -> Floats:
    *lower, highest = coefficients
    total = x * highest
    for coefficient in reversed(lower[1:]):
        total = (total + coefficient) * x
    return total + lower[0]


@implements("log2")
def _log2(x: object) -> AnyTile:
    wide, dtype = _widened(x, "log2")
    # Taking out the nearest power of two first makes the logarithm of one exact.
    rough = log(wide) * (1 / math.log(2))
    whole = rint(rough)
    power_of_two = ((clip(whole, -126, 127).astype(np.int32) + 127) << 23).view(np.float32)
    return where(wide == power_of_two, whole, rough).astype(dtype)


@implements("sin")
def sin(x: Tile[T, S]) -> Tile[T, S]:
    """The sine of each float, in radians."""
    wide, dtype = _widened(x, "sin")
    angle = _without_whole_turns(wide)
    half_turns = rint(angle * (1 / math.pi))
    return Tile(_sine_of_rest(angle, half_turns, _is_odd(half_turns)).astype(dtype)._value)


@implements("cos")
def cos(x: Tile[T, S]) -> Tile[T, S]:
    """The cosine of each float, in radians."""
    wide, dtype = _widened(x, "cos")
    angle = _without_whole_turns(wide)
    half_turns = rint(angle * (1 / math.pi) + 0.5)
    return Tile(_sine_of_rest(angle, half_turns - 0.5, _is_odd(half_turns)).astype(dtype)._value)


def _is_odd(whole: Floats) -> Condition:
    half = whole * 0.5
    return half != rint(half)


def _sine_of_rest(angle: Floats, half_turns: Floats, negated: Condition) -> Floats:
    """The sine of `angle - half_turns * pi`, which is at most a quarter turn, or its negative."""
    for part in _PI_PARTS:
        angle = angle - half_turns * part
    square = angle * angle
    sine = clip(angle + angle * square * _polynomial(square, _SINE), -1, 1)
    return Tile(where(negated, -sine, sine)._value)


def _without_whole_turns(x: Floats) -> Floats:
    """Angles with the same sine and cosine, none of them large. The slow way runs only if some angle needs it.

    Each product of 12 bits of an angle and 12 bits of 1 / (2 * pi) is exact, and so is its fraction of a turn.
    The fractions are added up as integers, whose wrapping drops the whole turns.
    """
    tracer, angle = in_core("sin and cos"), local(x.shape, np.float32, init=x)
    is_large = (abs(x) > _LARGE_ANGLE) & (abs(x) < math.inf)
    # Scaling the two factors in opposite ways keeps the last digits within the range of float32.
    digits = [int(group, 16) * 2.0 ** (64 - 12 * n) for n, group in enumerate(_TURNS_PER_RADIAN.split(), 1)]
    with tracer.branch(is_large.any()._value.expr(())):
        scaled = where(is_large, x * 2.0**-64, 0)
        high = (scaled.view(np.uint32) & 0xFFFFF000).view(np.float32)
        low, phase = scaled - high, local(x.shape, np.int32)
        with tracer.loop(len(digits)) as n:
            factor = constant(np.array(digits, np.float32))[Index(Integer(n, tracer.block))]
            for part in (high, low):
                turns = part * factor
                phase += rint((turns - rint(turns)) * 2.0**31).astype(np.int32)
        angle[...] = where(is_large, (phase << 1).astype(np.float32) * (math.pi / 2**31), x)
    return angle if x.shape else angle[()]


@implements("erf")
def erf(x: Tile[T, S]) -> Tile[T, S]:
    """The error function of each float."""
    wide, dtype = _widened(x, "erf")
    magnitude = minimum(abs(wide), 4)
    near = magnitude * _polynomial(magnitude * magnitude, _ERF)
    far = 1 - exp(_polynomial(magnitude - 1, _LOG_ERFC))
    result = where(magnitude < 1, near, far)
    return Tile(where(wide < 0, -result, result).astype(dtype)._value)
