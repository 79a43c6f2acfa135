"""What follows the sums of a product: a bias, a scale for each channel, and an activation.

A core that multiplies has no channel to spare, so the bias and the scales travel on the FIFO of its weights.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

import iron
from iron import Design, ObjectFifo, Tensor, Tile
from iron.library.sizes import DType, itemsize, wide

T = TypeVar("T", bound=np.generic)
Activation = Callable[..., Tile]
"""Applied in the core to each tile of sums, which are int32 or float32, before they are cast to the result.

Where the design has a `scale`, the scales of the tile's channels are its second argument.
"""


class Epilogue(NamedTuple):
    """`activation(sums + bias, scale)`. The bias and the scale are given by their element types."""

    bias: DType | None = None
    scale: DType | None = None
    activation: Activation | None = None

    @property
    def vectors(self) -> dict[str, DType]:
        """The types of the inputs that it needs, by name."""
        return {name: dtype for name, dtype in (("bias", self.bias), ("scale", self.scale)) if dtype is not None}

    def inputs(self, channels: int, dtype: DType) -> list[Tensor]:
        """Declare those inputs, for products of `dtype`."""
        tensors: list[Tensor] = [Design.current().input(name, (channels,), each) for name, each in self.vectors.items()]
        check_bias(None if self.bias is None else tensors[0], channels, dtype)
        return tensors

    def fits(self, depth: int, dtype: DType) -> bool:
        """Whether an object with `depth` weights for each channel can hold the vectors."""
        return all(len(self.vectors) * itemsize(each) <= depth * itemsize(dtype) for each in self.vectors.values())

    def send(self, fifo: ObjectFifo[T], vectors: list[Tensor], nbytes: int) -> None:
        """In a runtime sequence: one object of `nbytes`, of which each vector has an equal part."""
        for vector in vectors:
            _fill_with_copies(fifo, vector, nbytes // len(vectors))

    def receive(self, fifo: ObjectFifo[T], channels: int) -> dict[str, Tile]:
        """In a core: what `send` sent."""
        vectors: dict[str, Tile] = {name: iron.local((channels,), dtype) for name, dtype in self.vectors.items()}
        if vectors:
            with fifo.consume() as x:
                for vector, part in zip(vectors.values(), x.reshape(len(vectors), -1), strict=True):
                    vector[:] = part[: channels * itemsize(vector.dtype) // itemsize(x.dtype)].view(vector.dtype)
        return vectors

    def apply(self, sums: Tile, vectors: dict[str, Tile]) -> Tile:
        """The result for sums that began as the bias."""
        if "scale" not in vectors:
            return self.activation(sums) if self.activation else sums
        return (
            self.activation(sums, vectors["scale"]) if self.activation else sums.astype(np.float32) * vectors["scale"]
        )


def check_bias(bias: Tensor | ObjectFifo[T] | None, length: int, dtype: DType) -> None:
    """Refuse a bias that cannot be added to `length` sums of products of `dtype`."""
    if bias is None:
        return
    if bias.shape != (length,):
        raise Design.current().error(f"the bias must have shape ({length},), but {bias.name!r} has {bias.shape}")
    if wide(bias.dtype) is not wide(dtype):
        kinds = f"{np.dtype(bias.dtype)} cannot be added to sums of {np.dtype(wide(dtype))}"
        raise Design.current().error(f"a bias of {kinds}", "give integers an integer bias, and floats a float one")


def _fill_with_copies(fifo: ObjectFifo[T], vector: Tensor, nbytes: int) -> None:
    copies, rest = divmod(nbytes // itemsize(vector.dtype), vector.size)
    fifo.fill_bytes(vector.broadcast_to((copies, vector.size)))
    if rest:
        fifo.fill_bytes(vector[:rest])


def send_bias(fifo: ObjectFifo[T], bias: Tensor) -> None:
    """In a runtime sequence: a bias of any length, and then more of the same up to the end of an object."""
    nbytes = bias.size * itemsize(bias.dtype)
    _fill_with_copies(fifo, bias, nbytes + -nbytes % (prod(fifo.shape) * itemsize(fifo.dtype)))


def receive_bias(fifo: ObjectFifo[T], length: int, dtype: DType) -> Tile:
    """In a core: what `send_bias` sent."""
    bias, piece = iron.local((length,), dtype), prod(fifo.shape) * itemsize(fifo.dtype) // itemsize(dtype)
    for start in range(0, length, piece):
        count = min(piece, length - start)
        with fifo.consume() as x:
            bias[start : start + count] = x.reshape(-1)[: count * itemsize(dtype) // itemsize(x.dtype)].view(dtype)
    return bias
