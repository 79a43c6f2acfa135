"""The activations of neural networks. In bfloat16 each is one operation, which rounds once."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from iron.dsl.elementwise import apply
from iron.dsl.functions import exp
from iron.dsl.tile import Tile, as_tile
from iron.ir.arithmetic import GELU_CUBIC, GELU_SLOPE
from iron.ir.dtypes import BF16

T = TypeVar("T", bound=np.generic)
S = TypeVar("S", bound=tuple[int, ...])


def sigmoid(x: Tile[T, S]) -> Tile[T, S]:
    """`1 / (1 + exp(-x))` for each float."""
    x = as_tile(x)
    return Tile(apply("sigmoid", x) if x._value.dtype == BF16 else (1 / (1 + exp(-x)))._value)


def silu(x: Tile[T, S]) -> Tile[T, S]:
    """`x * sigmoid(x)` for each float."""
    x = as_tile(x)
    return Tile(apply("silu", x) if x._value.dtype == BF16 else (x / (1 + exp(-x)))._value)


def gelu(x: Tile[T, S]) -> Tile[T, S]:
    """GELU of each float by the tanh formula, which is within 5e-4 of the one with erf."""
    x = as_tile(x)
    if x._value.dtype == BF16:
        return Tile(apply("gelu", x))
    # (1 + tanh(u)) / 2 is sigmoid(2u), which loses nothing to cancellation where x is negative.
    return Tile((x / (1 + exp(x * (x * x * (-GELU_SLOPE * GELU_CUBIC) - GELU_SLOPE))))._value)
