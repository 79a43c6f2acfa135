"""What follows the sums of a product: a bias, a scale for each channel, a residual, and an activation.

A core that multiplies has no channel to spare, so the bias and the scales follow the weights on their FIFO. Coming
last, their descriptors are written while the core works.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

import iron
from iron import Design, ObjectFifo, Tensor, Tile
from iron.library import kernels
from iron.library.padding import Padded, padded_input, padded_output
from iron.library.sizes import BLOCK, DType, itemsize, per_word, refusal, wide

T = TypeVar("T", bound=np.generic)
Activation = Callable[..., Tile]
"""Applied in the core to each tile of sums, which are int32 or float32, before they are cast to the result.

Where the design has a `scale` or a `residual`, their parts for the tile are further arguments, in that order.
"""


class Epilogue(NamedTuple):
    """`activation(sums + bias, scale, residual)`. The bias and the scale are given by their element types."""

    bias: DType | None = None
    scale: DType | None = None
    activation: Activation | None = None
    residual: bool = False
    gated: bool = False
    """Whether the sums come in pairs of a gate and a value, which give one result."""

    @property
    def vectors(self) -> dict[str, DType]:
        """The types of the inputs that have an element for each channel, by name."""
        return {name: dtype for name, dtype in (("bias", self.bias), ("scale", self.scale)) if dtype is not None}

    @property
    def sums_per_result(self) -> int:
        return 2 if self.gated else 1

    @property
    def only_adds(self) -> bool:
        """Whether the result is the sums and perhaps a bias."""
        return not (self.scale or self.activation or self.residual or self.gated)

    def unit(self, dtype: DType, out_dtype: DType) -> int:
        """The fewest sums for which the results and the other inputs are whole words."""
        inputs = per_word(out_dtype, *self.vectors.values(), *([dtype] if self.residual else []))
        return max(inputs, per_word(out_dtype) * self.sums_per_result)

    def results(self, sums: int) -> int:
        """How many results so many sums give."""
        if sums % self.sums_per_result:
            raise refusal(f"a gated product pairs its sums, so it cannot have {sums} in a row")
        return sums // self.sums_per_result

    def declare(
        self, name: str, axes: Sequence[int], channels: Padded, dtype: DType, out_dtype: DType
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The result for sums of shape (*axes, channels), and the inputs that it needs besides products of `dtype`."""
        if self.gated and self.residual:
            raise refusal("a gated product cannot also take a residual", "add it in the product that follows")
        self._check_activation()
        result = padded_output(name, out_dtype, *axes, Padded(*map(self.results, channels)))
        tensors = {each: padded_input(each, kind, channels) for each, kind in self.vectors.items()}
        check_bias(tensors.get("bias"), channels.stored, dtype)
        if self.residual:
            tensors["residual"] = padded_input("residual", dtype, *axes, channels)
        return result, tensors

    def _check_activation(self) -> None:
        """Refuse a function that cannot take the arguments that `apply` gives it."""
        if not inspect.isfunction(self.activation):
            return
        others = [name for name, is_given in (("scale", self.scale), ("residual", self.residual)) if is_given]
        arguments = ["gate", "value"] if self.gated else ["sums", *others]
        signature = inspect.signature(self.activation)
        try:
            signature.bind(*arguments)
        except TypeError:
            spelled = ", ".join(arguments)
            raise refusal(
                f"the activation takes ({', '.join(signature.parameters)}), but is called with ({spelled})",
                f"write `activation=lambda {spelled}: ...`",
            ) from None

    def fits(self, depth: int, dtype: DType) -> bool:
        """Whether an object with `depth` weights for each channel can hold the vectors."""
        return all(len(self.vectors) * itemsize(each) <= depth * itemsize(dtype) for each in self.vectors.values())

    def send(self, fifo: ObjectFifo[T], tensors: Mapping[str, Tensor], channels: slice, nbytes: int) -> None:
        """In a runtime sequence: one object of `nbytes`, of which each vector has an equal part."""
        for name in self.vectors:
            _fill_with_copies(fifo, tensors[name][channels], nbytes // len(self.vectors))

    def receive(self, fifo: ObjectFifo[T], channels: int) -> dict[str, Tile]:
        """In a core: what `send` sent."""
        vectors: dict[str, Tile] = {}
        if self.vectors:
            with fifo.consume() as x:
                for (name, dtype), part in zip(self.vectors.items(), x.reshape(len(self.vectors), -1), strict=True):
                    # The object may be stored in blocks. A copy is not, so it can be viewed with vector code.
                    count = channels * itemsize(dtype) // itemsize(x.dtype)
                    vectors[name] = iron.local(
                        (channels,), dtype, iron.local((count,), x.dtype, part[:count]).view(dtype)
                    )
        return vectors

    def apply(self, sums: Tile, given: Mapping[str, Tile]) -> Tile:
        """The results for a tile of sums. `given` has the matching parts of the other inputs."""
        parts = {name: part.broadcast_to(sums.shape) for name, part in given.items()}
        if "bias" in parts:
            sums = sums + parts["bias"].astype(sums.dtype)
        if self.activation and not self.gated:
            return self.activation(sums, *(parts[name] for name in ("scale", "residual") if name in parts))
        if "scale" in parts:
            sums = sums.astype(np.float32) * parts["scale"]
        if "residual" in parts:
            sums = sums + parts["residual"].astype(sums.dtype)
        if self.gated:
            return (self.activation or _swiglu)(sums[..., 0::2], sums[..., 1::2])
        return sums

    def apply_to_last(self, count: int, sums: Tile, vectors: Mapping[str, Tile], residual: Tile | None = None) -> Tile:
        """The results for the last `count` channels of some sums, which is all that a lane that is cut short gives."""
        kept = slice(sums.shape[-1] - count, None)
        given = {name: vector[kept] for name, vector in vectors.items()}
        if residual is not None:
            given["residual"] = residual
        if kept.start % BLOCK:
            # The sums are stored in blocks, and vector code cannot start inside one.
            sums = iron.local(sums.shape, sums.dtype, sums)
        return self.apply(sums[..., kept], given)


def _swiglu(gate: Tile, up: Tile) -> Tile:
    return kernels.swiglu(gate.astype(iron.bfloat16), up.astype(iron.bfloat16))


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
