"""Host tensors, and views of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Generic, NoReturn, TypeAlias, overload

import numpy as np
from msgspec.structs import replace
from typing_extensions import TypeVar

from iron.dsl.arguments import as_int, refuse
from iron.dsl.declarations import Declarations
from iron.dsl.traced import IndexLike, as_integer, innermost
from iron.dsl.tracer import active
from iron.dsl.window import Key, Window
from iron.ir.affine import Affine
from iron.ir.diagnostics import DesignError
from iron.ir.graph import TensorDecl

if TYPE_CHECKING:
    # A bare np.generic has Any as its argument, which makes mypy give up on choosing between overloads.
    Element: TypeAlias = np.generic[object]
else:
    Element = np.generic

_S = TypeVar("_S", bound=tuple[int, ...])
T_co = TypeVar("T_co", bound=np.generic, covariant=True, default=Element)
S_co = TypeVar("S_co", bound=tuple[int, ...], covariant=True, default=tuple[int, ...])


class Tensor(Generic[T_co, S_co]):
    """A tensor in host memory, or a view of one. It moves in row-major order."""

    __slots__ = ("_decl", "_design", "_window")

    def __init__(self, design: Declarations, decl: TensorDecl, window: Window | None = None) -> None:
        self._design, self._decl = design, decl
        self._window = window or Window.whole(repr(decl.name), decl.shape)

    def _view(self, window: Window) -> Tensor[T_co]:
        return Tensor(self._design, self._decl, window)

    @property
    def name(self) -> str:
        return self._decl.name

    @property
    def shape(self) -> S_co:
        return self._window.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> type[T_co]:
        return self._decl.dtype.type

    @property
    def ndim(self) -> int:
        return len(self._window.sizes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor[T_co]]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"<view of {self._decl.role} {self.name!r}>"

    @overload
    def __getitem__(self, key: slice | tuple[slice, ...]) -> Tensor[T_co, S_co]: ...
    @overload
    def __getitem__(self: Tensor[T_co, tuple[int, int]], key: IndexLike) -> Tensor[T_co, tuple[int]]: ...
    @overload
    def __getitem__(self: Tensor[T_co, tuple[int, int, int]], key: IndexLike) -> Tensor[T_co, tuple[int, int]]: ...
    @overload
    def __getitem__(self, key: Key) -> Tensor[T_co]: ...
    def __getitem__(self, key: Key) -> Tensor[T_co]:
        return self._view(self._window[key])

    def __setitem__(self, key: Key, value: object) -> NoReturn:
        raise refuse(f"host tensor {self.name!r} cannot be assigned to", "write it with fifo.drain(view)")

    @overload
    def reshape(self, shape: _S, /) -> Tensor[T_co, _S]: ...
    @overload
    def reshape(self, length: int, /) -> Tensor[T_co, tuple[int]]: ...
    @overload
    def reshape(self, rows: int, columns: int, /) -> Tensor[T_co, tuple[int, int]]: ...
    @overload
    def reshape(self, *shape: int | Sequence[int]) -> Tensor[T_co]: ...
    def reshape(self, *shape: int | Sequence[int]) -> Tensor[T_co]:
        """A view with another shape. It is refused where NumPy would have to copy."""
        target = self._window.target_shape(shape)
        if not (window := self._window.reshape(target)):
            raise refuse(
                f"this view of {self.name!r} cannot be reshaped to {target} without a copy",
                "a view moves in row-major order whatever its shape, so it can be sent as it is",
            )
        return self._view(window)

    def transpose(self, *axes: int | Sequence[int]) -> Tensor[T_co, S_co]:
        """A view with the axes in that order, or reversed."""
        return Tensor(self._design, self._decl, self._window.transpose(axes))

    @property
    def T(self) -> Tensor[T_co, S_co]:
        return self.transpose()

    @overload
    def broadcast_to(self, shape: _S) -> Tensor[T_co, _S]: ...
    @overload
    def broadcast_to(self, shape: Sequence[int]) -> Tensor[T_co]: ...
    def broadcast_to(self, shape: Sequence[int]) -> Tensor[T_co]:
        """A view that repeats the elements to fill a shape, so that a transfer sends them several times."""
        return self._view(self._window.broadcast_to(shape))

    def tiles(self, shape: Sequence[int]) -> Tensor[T_co]:
        """The view cut into tiles: the axes of the grid first, then those of a tile."""
        return self._view(self._window.tiles(shape))

    def strided(self, offset: IndexLike, sizes: Sequence[IndexLike], strides: Sequence[int]) -> Tensor[T_co]:
        """Any pattern over a contiguous view, in elements, outermost first."""
        flat = self._window.reshape([self.size])
        if not flat or (self.size > 1 and flat.strides != (1,)):
            raise refuse(f"strided() needs a contiguous view, and this one of {self.name!r} is not")
        if len(sizes) != len(strides):
            raise refuse(f"strided() got {len(sizes)} sizes and {len(strides)} strides")
        start, counts = as_integer(offset, "an offset"), [as_integer(size, "a size") for size in sizes]
        steps = tuple(as_int(stride, "a stride") for stride in strides)
        low, reach = start.affine, Affine(1)
        for size, step in zip(counts, steps, strict=True):
            if not size.affine.terms:
                as_int(size.affine.const, "a size", least=1)
            low += (size.affine - 1) * min(step, 0)
            reach += (size.affine - 1) * abs(step)
        active("a view").require(low, reach, self.size, f"the elements of {self.name!r}")
        block = innermost(flat.block, start.block, *(size.block for size in counts))
        lengths = tuple(size.affine for size in counts)
        return self._view(replace(flat, offset=flat.offset + start.affine, sizes=lengths, strides=steps, block=block))


def not_writable(decl: TensorDecl) -> DesignError:
    """The error for writing to an input or a constant."""
    kind = "an input" if decl.role == "input" else "a constant"
    return refuse(f"{decl.name!r} is {kind}, so it cannot be written", "declare it with design.inout()")
