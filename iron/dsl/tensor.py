"""Host tensors, and views of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import permutations
from math import prod
from operator import mul
from typing import Any, ClassVar, Generic, NoReturn, TypeAlias, overload

import numpy as np
from msgspec.structs import replace
from typing_extensions import TypeVar

from iron.dsl.addressing import Indices, Term, gather, with_step, with_strides
from iron.dsl.arguments import as_int, refuse
from iron.dsl.declarations import Declarations
from iron.dsl.generics import S_co, T_co
from iron.dsl.index import Index
from iron.dsl.spellings import NotATile, WithHints
from iron.dsl.traced import IndexLike, Integer, Traced, as_integer, innermost
from iron.dsl.tracer import active, require_open
from iron.dsl.window import Key, Subscript, Window
from iron.ir.affine import Affine
from iron.ir.diagnostics import DesignError, here
from iron.ir.dtypes import is_integer
from iron.ir.graph import TensorDecl

_MOST_TRACED_SIZES = 4
_COMPUTE_IN_A_CORE = "send it to a core with fifo.fill(view), and compute there"
_S = TypeVar("_S", bound=tuple[int, ...])


class Tensor(NotATile, WithHints, Generic[T_co, S_co]):
    """A tensor in host memory, or a view of one. It moves in row-major order."""

    __slots__ = ("_decl", "_design", "_terms", "_window")
    _instead: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("astype", "view", "sum", "max", "min", "mean"), _COMPUTE_IN_A_CORE),
        **dict.fromkeys(("flatten", "ravel", "copy"), "send the view as it is: it moves in row-major order"),
    }

    def __init__(
        self, design: Declarations, decl: TensorDecl, window: Window | None = None, terms: Sequence[Term] = ()
    ) -> None:
        self._design, self._decl, self._terms = design, decl, tuple(terms)
        self._window = window or Window.whole(repr(decl.name), decl.shape)

    def _not_a_tile(self) -> DesignError:
        return refuse(f"a core cannot read host tensor {self.name!r}, and the host only moves it", _COMPUTE_IN_A_CORE)

    def _view(self, change: Callable[[Window], Window]) -> Tensor[T_co, Any]:
        window = change(self._window)
        terms = [replace(term, window=change(term.window)) for term in self._terms]
        return Tensor(self._design, self._decl, window, terms)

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

    @property
    def size_at_launch(self) -> int | Index:
        """The same as `size`, but for a view that parameters cut too: it is then an index."""
        total = reduce(mul, self._window.sizes, Affine(1))
        if any(size.has_run_time_divisor for size in self._window.sizes):
            raise refuse(
                f"the size of this view of {self.name!r} is a quotient of parameters, which no core can count on",
                "give the number of steps, as in x[first : first + n * step : step]",
            )
        return Index(Integer(total, self._window.block)) if total.terms else total.const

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
    def __getitem__(self, key: HostKey) -> Tensor[T_co]: ...
    def __getitem__(self, key: HostKey) -> Tensor[T_co]:
        """NumPy's indexing. An input tensor of integers may stand for an array, and is read at each launch."""
        items = key if isinstance(key, tuple) else (key,)
        for at, item in enumerate(items):
            if isinstance(item, slice) and isinstance(item.step, Traced):
                return self._stepped(items, at, item)
        if not any(isinstance(item, Tensor) for item in items):
            return self._view(lambda window: window[key])
        subscript = [item._as_indices(self) if isinstance(item, Tensor) else item for item in items]
        return Tensor(self._design, self._decl, *gather(self._window, self._terms, subscript))

    def _stepped(self, items: tuple[Any, ...], at: int, item: slice) -> Tensor[T_co]:
        """Indexing in which one slice has a step that is only known at launch."""
        step = as_integer(item.step, "the step of a slice")
        self._design.require_bounds(step.affine, "a stride", here())
        if active("a view").bounds(step.affine)[0] < 1:
            raise refuse("a step that is only known at launch must be at least 1", "raise its bound, or use strided()")
        whole = self[(*items[:at], slice(None), *items[at + 1 :])]
        # The axes of the result are counted from whichever end has no ellipsis.
        before, after = (
            sum(each is None or isinstance(each, slice) for each in part) for part in (items[:at], items[at + 1 :])
        )
        axis = whole.ndim - 1 - after if any(each is ... for each in items[:at]) else before
        if any(isinstance(each, Tensor) for each in items) or any(term.window.strides[axis] for term in whole._terms):
            raise refuse(
                "a step that is only known at launch cannot go with an index tensor, or with another such step"
            )
        return Tensor(self._design, self._decl, *with_step(whole._window, whole._terms, axis, item, step))

    def _as_indices(self, table: Tensor[Any, Any]) -> Indices:
        require_open(self._design, f"tensor {self.name!r}")
        if not is_integer(self._decl.dtype):
            raise refuse(f"{self.name!r} holds {self._decl.dtype}, so it cannot index {table.name!r}")
        if self._decl.role != "input":
            raise refuse(
                f"{self.name!r} cannot index {table.name!r}, since the host must know the indices before the launch",
                "declare it with design.input()",
            )
        if self._decl.unpadded is not None:
            raise refuse(f"{self.name!r} is padded, so it cannot index {table.name!r}", "declare it without pad_to")
        if self._terms:
            raise refuse(
                f"this view of {self.name!r} is itself gathered or has a run-time stride, so it cannot be an index",
                "work the indices out on the host, and pass them as one input",
            )
        return Indices(self._decl, self._window)

    def __setitem__(self, key: Key, value: object) -> NoReturn:
        raise refuse(f"host tensor {self.name!r} cannot be assigned to", "write it with fifo.drain(view)")

    @overload
    def reshape(self, shape: _S, /) -> Tensor[T_co, _S]: ...
    @overload
    def reshape(self, length: int, /) -> Tensor[T_co, tuple[int]]: ...
    @overload
    def reshape(self, rows: int, columns: int, /) -> Tensor[T_co, tuple[int, int]]: ...
    @overload
    def reshape(self, *shape: IndexLike | Sequence[IndexLike]) -> Tensor[T_co]: ...
    def reshape(self, *shape: IndexLike | Sequence[IndexLike]) -> Tensor[T_co]:
        """The same elements in another shape. A contiguous run may take sizes that are only known at launch."""
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        if any(isinstance(size, Traced) for size in sizes):
            return self._reshape_at_launch([as_integer(size, "a size") for size in sizes])
        target = self._window.target_shape(shape)

        def reshaped(window: Window) -> Window:
            if result := window.reshape(target):
                return result
            raise refuse(
                f"this view of {self.name!r} cannot be reshaped to {target} without a copy",
                "a view moves in row-major order whatever its shape, so it can be sent as it is",
            )

        return self._view(reshaped)

    def _reshape_at_launch(self, counts: Sequence[Integer]) -> Tensor[T_co]:
        window, sizes = self._window, [count.affine for count in counts]
        is_one_run = window.strides == (1,) and not self._moves_at_launch()
        if not (is_one_run and _is_product(window.sizes[0], sizes)):
            raise refuse(
                f"a run-time shape needs a contiguous 1-D view of {self.name!r} whose length is its product",
                "slice first, as in x[: rows * columns].reshape(rows, columns)",
            )
        strides = [reduce(mul, sizes[axis + 1 :], Affine(1)) for axis in range(len(sizes))]
        return self._pattern(replace(window, block=innermost(window.block, *(n.block for n in counts))), sizes, strides)

    def _moves_at_launch(self) -> bool:
        """Whether the distance between two of its elements depends on the launch."""
        return any(any(term.window.strides) for term in self._terms)

    def _pattern(self, start: Window, sizes: Sequence[Affine], strides: Sequence[Affine]) -> Tensor[T_co]:
        window, terms = with_strides(start, sizes, strides)
        for term in self._terms:
            terms.append(replace(term, window=replace(term.window, sizes=window.sizes, strides=(0,) * len(sizes))))
        return Tensor(self._design, self._decl, window, terms)

    def transpose(self, *axes: int | Sequence[int]) -> Tensor[T_co, S_co]:
        """A view with the axes in that order, or reversed."""
        return self._view(lambda window: window.transpose(axes))

    @property
    def T(self) -> Tensor[T_co, S_co]:
        return self.transpose()

    @overload
    def broadcast_to(self, shape: _S) -> Tensor[T_co, _S]: ...
    @overload
    def broadcast_to(self, shape: Sequence[int]) -> Tensor[T_co]: ...
    def broadcast_to(self, shape: Sequence[int]) -> Tensor[T_co]:
        """A view that repeats the elements to fill a shape, so that a transfer sends them several times."""
        return self._view(lambda window: window.broadcast_to(shape))

    def tiles(self, shape: Sequence[int]) -> Tensor[T_co]:
        """The view cut into tiles: the axes of the grid first, then those of a tile."""
        return self._view(lambda window: window.tiles(shape))

    def strided(self, offset: IndexLike, sizes: Sequence[IndexLike], strides: Sequence[IndexLike]) -> Tensor[T_co]:
        """Any pattern over a contiguous view, in elements, outermost first. Any of the numbers may be a parameter."""
        flat = self._window.reshape([self.size])
        if not flat or (self.size > 1 and (flat.strides != (1,) or self._moves_at_launch())):
            raise refuse(f"strided() needs a contiguous view, and this one of {self.name!r} is not")
        if len(sizes) != len(strides):
            raise refuse(f"strided() got {len(sizes)} sizes and {len(strides)} strides")
        start, counts = as_integer(offset, "an offset"), [as_integer(size, "a size") for size in sizes]
        steps = [as_integer(stride, "a stride") for stride in strides]
        low, reach = start.affine, Affine(1)
        for size, step in zip(counts, steps, strict=True):
            if not size.affine.terms:
                as_int(size.affine.const, "a size", least=1)
            self._design.require_bounds(step.affine, "a stride", here())
            backwards = _negative_part(step.affine)
            low += (size.affine - 1) * backwards
            reach += (size.affine - 1) * (step.affine - backwards * 2)
        active("a view").require(low, reach, self.size, f"the elements of {self.name!r}")
        block = innermost(flat.block, *(number.block for number in (start, *counts, *steps)))
        first = replace(flat, offset=flat.offset + start.affine, block=block)
        return self._pattern(first, [size.affine for size in counts], [step.affine for step in steps])


HostKey: TypeAlias = "Subscript | Tensor[np.integer[Any]] | tuple[Subscript | Tensor[np.integer[Any]], ...]"


def _negative_part(number: Affine) -> Affine:
    """`min(number, 0)`, kept linear where the bounds give the sign."""
    least, greatest = active("a view").bounds(number)
    if least >= 0:
        return Affine()
    return number if greatest <= 0 else number.apply("min", Affine())


def _is_product(total: Affine, factors: Sequence[Affine]) -> bool:
    """Whether `total` is the factors multiplied, in whatever order the traced ones were written."""
    traced = [factor for factor in factors if factor.terms]
    if len(traced) > _MOST_TRACED_SIZES or any(factor.const < 1 for factor in factors if not factor.terms):
        return False
    constant = Affine(prod(factor.const for factor in factors if not factor.terms))
    return any(reduce(mul, order) == total for order in permutations([*traced, constant]))


def not_writable(decl: TensorDecl) -> DesignError:
    """The error for writing to an input or a constant."""
    kind = "an input" if decl.role == "input" else "a constant"
    return refuse(f"{decl.name!r} is {kind}, so it cannot be written", "declare it with design.inout()")
