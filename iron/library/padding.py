"""Tensors whose sizes do not suit a DMA, which moves whole words.

Such a tensor is stored with a little more room. The host copies it in or out at each launch in any case, so that
costs nothing. Sizes that suit are never padded.
"""

from typing import NamedTuple

from iron import Design, Tensor
from iron.library.sizes import DType, require_counts, rounded_up


class Padded(NamedTuple):
    """The length of an axis."""

    given: int
    stored: int

    @staticmethod
    def of(given: int, unit: int, better: int | None = None) -> "Padded":
        """As it is if `unit` divides it. Otherwise it is rounded up to that, or to `better` if there is one."""
        require_counts(**{"each size": given})
        return Padded(given, given if given % unit == 0 else rounded_up(given, better or unit))


def padded_input(name: str, dtype: DType, *axes: int | Padded) -> Tensor:
    """An input that is stored with padding on its `Padded` axes. The caller does not see the padding."""
    given, stored = _shapes(axes)
    return Design.current().input(name, given, dtype, pad_to=stored)


def padded_output(name: str, dtype: DType, *axes: int | Padded) -> Tensor:
    """An output that is stored with padding on its `Padded` axes. The caller does not see the padding."""
    given, stored = _shapes(axes)
    return Design.current().output(name, given, dtype, pad_to=stored)


def _shapes(axes: tuple[int | Padded, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    both = [axis if isinstance(axis, Padded) else Padded(axis, axis) for axis in axes]
    return tuple(axis.given for axis in both), tuple(axis.stored for axis in both)
