"""Host tensors, and where each lies in the arguments of the kernel that a driver launches.

Every driver takes five buffers. Up to five tensors are those buffers, in the order of their declaration. More are
packed by role, so that a launch flushes only the buffers that it changes.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from iron.device.tiles import TRANSLATED_ARGUMENTS, WORD
from iron.ir.diagnostics import Loc, listed
from iron.ir.dtypes import Array, DType
from iron.ir.whole_numbers import rounded_up

TensorRole = Literal["input", "output", "inout", "scratch", "constant", "temporary"]
RECEIPTS = "iron.receipts"
"""The tensor to which cores send words for the runtime. The compiler adds it if they must."""
ALIGNMENT = 512
"""Of tensors that share a buffer: the longest burst of a shim."""
_SHARED_BY: Mapping[TensorRole, str] = {
    "input": "the inputs",
    "output": "the outputs",
    "inout": "the outputs",
    "scratch": "the scratch tensors",
    "constant": "the constants",
    "temporary": "the temporaries",
}


class Contents(Struct, frozen=True, eq=False):
    """The values of a constant. Compared by identity, since they may be gigabytes."""

    array: Array


class TensorDecl(Struct, frozen=True):
    """A tensor in host memory. The host never reads or writes a temporary."""

    name: str
    role: TensorRole
    shape: tuple[int, ...]
    dtype: DType
    loc: Loc
    contents: Contents | None = None
    is_added: bool = False
    """Whether the compiler declared it, and not the user."""
    unpadded: tuple[int, ...] | None = None
    """The shape that the caller sees, if the tensor is stored with padding."""

    @property
    def given_shape(self) -> tuple[int, ...]:
        return self.shape if self.unpadded is None else self.unpadded

    def view(self, buffer: Array, offset: int) -> Array:
        """The elements that the caller sees, in a buffer of bytes."""
        if len(self.given_shape) != len(self.shape):
            return np.ndarray(self.given_shape, self.dtype, buffer, offset)
        stored: Array = np.ndarray(self.shape, self.dtype, buffer, offset)
        return stored if self.unpadded is None else stored[tuple(slice(size) for size in self.unpadded)]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_read_only(self) -> bool:
        return self.role in ("input", "constant")


class ArgumentPlace(NamedTuple):
    """Where a tensor starts: in which kernel argument, and at which byte of it."""

    argument: int
    offset: int


class KernelArguments:
    """The buffers of a launch, and the place of each tensor in them."""

    def __init__(self, tensors: Sequence[TensorDecl]) -> None:
        self.tensors = tensors
        self.places: list[ArgumentPlace] = []
        """In the order of the tensors."""
        numbers = _argument_numbers(tensors)
        self.sizes = [0] * len(set(numbers))
        """The bytes of each argument, in whole words."""
        self.members: list[list[int]] = [[] for _ in self.sizes]
        """The numbers of the tensors in each argument, by rising offset."""
        for number, (tensor, argument) in enumerate(zip(tensors, numbers, strict=True)):
            offset = rounded_up(self.sizes[argument], ALIGNMENT)
            self.places.append(ArgumentPlace(argument, offset))
            self.sizes[argument] = offset + rounded_up(tensor.nbytes, WORD)
            self.members[argument].append(number)

    @cached_property
    def receipts(self) -> int | None:
        """The number of the tensor `RECEIPTS`, if there is one."""
        return next((number for number, tensor in enumerate(self.tensors) if tensor.name == RECEIPTS), None)

    def describe(self, argument: int) -> str:
        """An argument in the user's names."""
        members = [self.tensors[number] for number in self.members[argument]]
        if len(members) <= 2:
            return listed(tensor.name for tensor in members)
        return " and ".join(dict.fromkeys(_SHARED_BY[tensor.role] for tensor in members))

    def tensor_at(self, argument: int, offset: int) -> tuple[int, int]:
        """The number of the tensor that holds a byte of an argument, and the byte's offset in that tensor."""
        members = self.members[argument]
        number = members[bisect_right(members, offset, key=lambda each: self.places[each].offset) - 1]
        return number, offset - self.places[number].offset

    def views(self, buffers: Sequence[Array]) -> dict[str, Array]:
        """Each tensor by name, as a view of the kernel's arguments."""
        return {
            tensor.name: tensor.view(buffers[argument].reshape(-1).view(np.uint8), offset)
            for tensor, (argument, offset) in zip(self.tensors, self.places, strict=True)
        }

    def write_constants(self, buffers: Sequence[Array]) -> None:
        """Copy each constant tensor to its place in the buffers."""
        for tensor, view in zip(self.tensors, self.views(buffers).values(), strict=True):
            if tensor.contents:
                view[...] = tensor.contents.array

    def pack(self, given: Mapping[str, object] | None = None) -> list[Array]:
        """New buffers of bytes that hold the constants and the tensors given by name. All else is zeros."""
        buffers: list[Array] = [np.zeros(size, np.uint8) for size in self.sizes]
        self.write_constants(buffers)
        for name, view in self.views(buffers).items():
            if given and name in given:
                view[...] = given[name]
        return buffers


def _argument_numbers(tensors: Sequence[TensorDecl]) -> list[int]:
    """The compiler's own tensors come last, and never move the user's."""
    if sum(not tensor.is_added for tensor in tensors) <= TRANSLATED_ARGUMENTS:
        return [min(number, TRANSLATED_ARGUMENTS - 1) for number in range(len(tensors))]
    present = {_SHARED_BY[tensor.role] for tensor in tensors}
    groups = [group for group in dict.fromkeys(_SHARED_BY.values()) if group in present]
    return [groups.index(_SHARED_BY[tensor.role]) for tensor in tensors]
