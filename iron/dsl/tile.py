"""`Tile`: a value of a core, with the interface of a NumPy array.

A method that is one operation records it through the modules beneath this one. A method that is made of several, such
as `argmax`, is handed to the code that `@implements` NumPy's function of the same name.
"""

# Each list of overloads ends in one for an unknown rank, and mypy cannot bound `*_Rest` to integers.
# What NumPy's functions give back has the type that each method declares.
# mypy: disable-error-code="overload-overlap, type-var, no-any-return"

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import prod
from types import EllipsisType
from typing import Any, Generic, Literal, Never, NoReturn, SupportsIndex, TypeAlias, TypeVarTuple, cast, overload

import numpy as np
import numpy.typing as npt
from typing_extensions import TypeVar

from iron.dsl import conversions, elementwise, reductions, values
from iron.dsl.arguments import as_value_dtype, refuse
from iron.dsl.generics import Element, S_co, T_co
from iron.dsl.reductions import Axis
from iron.dsl.spellings import explains_arguments
from iron.dsl.traced import NUMPY_FUNCTIONS, Integer, Traced, TracedInteger, call_numpy_function
from iron.dsl.values import RegisterScalar, Stored, TracedValue
from iron.dsl.window import Key, Window
from iron.ir.dtypes import BF16, F32, bfloat16, int4, is_float, uint4

_T = TypeVar("_T", bound=np.generic)
_S = TypeVar("_S", bound=tuple[int, ...])
_N = TypeVar("_N", bound=np.generic)
_N_co = TypeVar("_N_co", bound=np.generic, covariant=True, default=np.bool_)
_F = TypeVar("_F", default=object)
_Rest = TypeVarTuple("_Rest")
AnyTile: TypeAlias = "Tile[Element, tuple[int, ...]]"
Unranked: TypeAlias = "Tile[_T, tuple[Any, ...]]"
"""A result whose rank a type checker cannot work out. It is accepted where any rank is wanted."""
Condition: TypeAlias = "Tile[np.bool_, tuple[int, ...]]"
Matrix: TypeAlias = "Tile[_T, tuple[int, int]]"
Weak: TypeAlias = "float | TracedInteger"
"""Operands that take on the type of the tile they meet."""
Plain: TypeAlias = "np.generic | npt.NDArray[np.generic]"
Operand: TypeAlias = "AnyTile | Weak | Plain"
_Axes: TypeAlias = slice | EllipsisType
_OneIndex: TypeAlias = tuple[_Axes, SupportsIndex] | tuple[SupportsIndex, _Axes] | tuple[slice, slice, SupportsIndex]
_Unsigned: TypeAlias = np.bool_ | np.uint8
_Bytes: TypeAlias = _Unsigned | np.int8
_Halves: TypeAlias = _Bytes | np.int16 | np.uint16


class _Method(Generic[T_co, S_co, _N_co, _F]):
    """For a type checker: a binary operator of a tile whose element type holds every value of the types `_N_co`.

    `_F` is what else it takes. Only a reflected operator takes any tile, so that of a wider tile is asked in turn.
    """

    @overload
    def __call__(self, other: Weak | T_co | _N_co | Tile[T_co | _N_co, S_co | tuple[()]], /) -> Tile[T_co, S_co]: ...
    @overload
    def __call__(self: _Method[_T, tuple[()], _N, _F], other: Tile[_T | _N, _S], /) -> Tile[_T, _S]: ...
    @overload
    def __call__(
        self, other: Tile[T_co | _N_co, tuple[int]] | np.ndarray[tuple[int, ...], np.dtype[T_co | _N_co]], /
    ) -> Tile[T_co, S_co]: ...
    @overload
    def __call__(self: _Method[_T, tuple[int], _N, _F], other: Tile[_T | _N, _S], /) -> Tile[_T, _S]: ...
    @overload
    def __call__(self, other: Tile[T_co | _N_co], /) -> Unranked[T_co]: ...
    @overload
    def __call__(self, other: _F, /) -> AnyTile: ...
    def __call__(self, other: object, /) -> AnyTile:
        raise NotImplementedError


class _Operator(Generic[_F]):
    """A binary operator, which is the NumPy function of that name. Its overloads spell out NumPy's promotion."""

    def __init__(self, name: str, *, reflected: bool = False) -> None:
        self._name, self._reflected = name, reflected

    @overload
    def __get__(self, tile: Tile[np.int16, _S], owner: object) -> _Method[np.int16, _S, _Bytes, _F]: ...
    @overload
    def __get__(self, tile: Tile[np.uint16, _S], owner: object) -> _Method[np.uint16, _S, _Unsigned, _F]: ...
    @overload
    def __get__(self, tile: Tile[np.int32, _S], owner: object) -> _Method[np.int32, _S, _Halves, _F]: ...
    @overload
    def __get__(
        self, tile: Tile[np.uint32, _S], owner: object
    ) -> _Method[np.uint32, _S, _Unsigned | np.uint16, _F]: ...
    @overload
    def __get__(self, tile: Tile[np.int64, _S], owner: object) -> _Method[np.int64, _S, np.integer, _F]: ...
    @overload
    def __get__(self, tile: Tile[bfloat16, _S], owner: object) -> _Method[bfloat16, _S, _Bytes, _F]: ...
    @overload
    def __get__(self, tile: Tile[np.float32, _S], owner: object) -> _Method[np.float32, _S, _Halves | bfloat16, _F]: ...
    @overload
    def __get__(self, tile: Tile[_T, _S], owner: object) -> _Method[_T, _S, np.bool_, _F]: ...
    def __get__(self, tile: AnyTile, owner: object) -> Callable[[Any], object]:
        if self._reflected:
            return lambda other: NUMPY_FUNCTIONS[self._name](other, tile)
        return lambda other: NUMPY_FUNCTIONS[self._name](tile, other)


class _InPlace:
    """An operator such as `+=`. Storage changes in place, and a scalar gives a new value, as NumPy's do."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tile: Tile[_T, _S], owner: object) -> Callable[[Operand], Tile[_T, _S]]:
        def update(other: Operand) -> Tile[_T, _S]:
            result: Tile[_T, _S] = NUMPY_FUNCTIONS[self._name](tile, other)
            if isinstance(tile._value, RegisterScalar):
                return result
            old, new = tile._value.dtype, result._value.dtype
            if is_float(new) and not is_float(old):
                raise refuse(f"cannot update {old} in place with {new}", "cast with .astype()")
            elementwise.assign(tile._value, result)
            return tile

        return update


def _three_forms(name: str) -> tuple[_Operator[Plain], _Operator[Operand], _InPlace]:
    return _Operator(name), _Operator(name, reflected=True), _InPlace(name)


class _Comparer(Generic[S_co]):
    """For a type checker: a comparison of a tile with something else."""

    @overload
    def __call__(self, other: Weak | np.generic | Tile[Element, S_co | tuple[()]], /) -> Tile[np.bool_, S_co]: ...
    @overload
    def __call__(self, other: Operand, /) -> Condition: ...
    def __call__(self, other: Operand, /) -> Condition:
        raise NotImplementedError


class _Comparison:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tile: Tile[Element, _S], owner: object) -> _Comparer[_S]:
        return lambda other: Tile(elementwise.apply(self._name, tile, other))  # type: ignore[return-value]


class _Reducer(Generic[T_co, S_co]):
    """For a type checker: a reduction of a tile of shape `S_co`, whose result has elements of `T_co` unless told."""

    @overload
    def __call__(self, axis: Axis = None, *, keepdims: Literal[True]) -> Tile[T_co, S_co]: ...
    @overload
    def __call__(self, axis: None = None, *, keepdims: Literal[False] = False) -> Tile[T_co, tuple[()]]: ...
    @overload
    def __call__(
        self: _Reducer[_T, tuple[int, *_Rest]],
        axis: int,
        *,
        keepdims: Literal[False] = False,
    ) -> Tile[_T, tuple[*_Rest]]: ...
    @overload
    def __call__(self, axis: Axis = None, *, keepdims: bool = False) -> Unranked[T_co]: ...
    @overload
    def __call__(self, axis: Axis = None, *, dtype: type[_T], keepdims: Literal[True]) -> Tile[_T, S_co]: ...
    @overload
    def __call__(
        self, axis: None = None, *, dtype: type[_T], keepdims: Literal[False] = False
    ) -> Tile[_T, tuple[()]]: ...
    @overload
    def __call__(
        self: _Reducer[Element, tuple[int, *_Rest]],
        axis: int,
        *,
        dtype: type[_T],
        keepdims: Literal[False] = False,
    ) -> Tile[_T, tuple[*_Rest]]: ...
    @overload
    def __call__(self, axis: Axis = None, *, dtype: type[_T], keepdims: bool = False) -> Unranked[_T]: ...
    def __call__(self, axis: Axis = None, *, dtype: object = None, keepdims: bool = False) -> object:
        raise NotImplementedError


class _NumPyMethod:
    """A method that is NumPy's function of the same name. Its subclasses differ only in the types that they give."""

    def __set_name__(self, owner: object, name: str) -> None:
        self._name = name

    def _bind(self, tile: object) -> Any:
        return lambda *args, **options: call_numpy_function(self._name, (tile, *args), options)


class _Alike(_NumPyMethod):
    def __get__(self, tile: Tile[_T, _S], owner: object) -> Callable[..., Tile[_T, _S]]:
        return self._bind(tile)


class _OfAnyRank(_NumPyMethod):
    def __get__(self, tile: Tile[_T, _S], owner: object) -> Callable[..., Unranked[_T]]:
        return self._bind(tile)


class _Extreme(_NumPyMethod):
    def __get__(self, tile: Tile[_T, _S], owner: object) -> _Reducer[_T, _S]:
        return self._bind(tile)


class _ReductionTo(_NumPyMethod, Generic[_N]):
    def __get__(self, tile: Tile[Element, _S], owner: object) -> _Reducer[_N, _S]:
        return self._bind(tile)


class _Sum(_NumPyMethod):
    @overload
    def __get__(self, tile: Tile[np.floating, _S], owner: object) -> _Reducer[np.float32, _S]: ...
    @overload
    def __get__(self, tile: Tile[np.integer | np.bool_, _S], owner: object) -> _Reducer[np.int64, _S]: ...
    @overload
    def __get__(self, tile: Tile[Element, _S], owner: object) -> _Reducer[Element, _S]: ...
    def __get__(self, tile: AnyTile, owner: object) -> object:
        return self._bind(tile)


class Tile(TracedValue, Generic[T_co, S_co]):
    """An array in a core's memory, a view of one, or a scalar. Operations on it record the core's program."""

    __slots__ = ()

    @property
    def dtype(self) -> type[T_co]:
        return self._value.dtype.type

    @property
    def shape(self) -> S_co:
        return self._value.shape  # type: ignore[return-value]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self._value.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __repr__(self) -> str:
        return f"<traced {self._value.dtype} tile {self.shape}>"

    def __len__(self) -> int:
        if not self.shape:
            raise refuse("a scalar has no length")
        return self.shape[0]

    @overload
    def __iter__(self: Tile[_T, tuple[int, *_Rest]]) -> Iterator[Tile[_T, tuple[*_Rest]]]: ...
    @overload
    def __iter__(self) -> Iterator[Tile[T_co]]: ...
    def __iter__(self) -> Iterator[object]:
        return (self[i] for i in range(len(self)))

    def _integer(self) -> Integer:
        return values.integer_of(self._value)

    # Views.

    def _viewed(self, change: Callable[[Window], Window]) -> Tile[T_co, Any]:
        source = values.stored(self._value)
        return Tile(source.view(change(source.window)))

    @overload
    def __getitem__(self, key: slice | EllipsisType | tuple[slice | EllipsisType, ...]) -> Tile[T_co, S_co]: ...
    @overload
    def __getitem__(self: Tile[_T, tuple[int]], key: Tile[np.integer, _S]) -> Tile[_T, _S]: ...
    @overload
    def __getitem__(self, key: Tile[np.integer, tuple[int, *_Rest]]) -> Unranked[T_co]: ...
    @overload
    def __getitem__(
        self: Tile[_T, tuple[int, *_Rest]],
        key: SupportsIndex | _OneIndex,
    ) -> Tile[_T, tuple[*_Rest]]: ...
    @overload
    def __getitem__(
        self: Tile[_T, tuple[int, int, *_Rest]],
        key: tuple[SupportsIndex, SupportsIndex],
    ) -> Tile[_T, tuple[*_Rest]]: ...
    @overload
    def __getitem__(
        self: Tile[_T, tuple[*_Rest]],
        key: tuple[_Axes, None] | tuple[None, _Axes] | None,
    ) -> Tile[_T, tuple[int, *_Rest]]: ...
    @overload
    def __getitem__(self, key: Key | Sequence[int] | npt.NDArray[np.integer]) -> Unranked[T_co]: ...
    def __getitem__(self, key: Any) -> object:
        items = key if isinstance(key, tuple) else (key,)
        if any(map(values.is_index_array, items)):
            return self._call("ndarray.__getitem__", items)
        view = self._selected(key)
        # As in NumPy, picking one element reads it now, unless an ellipsis asks for a view of it.
        if view.shape or any(item is ... for item in items):
            return Tile(view)
        return Tile(values.define(view.expr(()), ()))

    def _selected(self, key: Key) -> Stored:
        source = values.stored(self._value)
        return source if not self.shape and isinstance(key, slice) else source.view(source.window[key])

    def __setitem__(self, key: Key | Condition | npt.NDArray[np.bool_], value: Operand | Sequence[float]) -> None:
        if isinstance(self._value, RegisterScalar):
            raise refuse("a scalar value cannot be assigned to", "keep it in an iron.local((), dtype)")
        items = key if isinstance(key, tuple) else (key,)
        if any(map(values.is_index_array, items)):
            self._call("ndarray.__setitem__", items, value)
        else:
            elementwise.assign(self._selected(cast(Key, key)), value)

    def __delitem__(self, key: Never) -> NoReturn:
        raise refuse("elements cannot be deleted from a tile", "take a slice of those to keep")

    @explains_arguments
    def fill(self, value: Operand) -> None:
        """Set every element."""
        self[...] = value

    @overload
    def reshape(self, shape: _S, /) -> Tile[T_co, _S]: ...
    @overload
    def reshape(self, length: int, /) -> Tile[T_co, tuple[int]]: ...
    @overload
    def reshape(self, rows: int, columns: int, /) -> Tile[T_co, tuple[int, int]]: ...
    @overload
    def reshape(self, planes: int, rows: int, columns: int, /) -> Tile[T_co, tuple[int, int, int]]: ...
    @overload
    def reshape(self, *shape: int | Sequence[int]) -> Unranked[T_co]: ...
    @explains_arguments
    def reshape(self, *shape: int | Sequence[int]) -> Tile[T_co]:
        """The elements in another shape: a view where NumPy gives one, and otherwise a copy."""
        source = values.stored(self._value)
        return Tile(reductions.reshape(source, source.window.target_shape(shape)))

    @explains_arguments
    def ravel(self) -> Tile[T_co, tuple[int]]:
        """The elements along one axis: a view if they are contiguous, and otherwise a copy."""
        flat = self.reshape(-1)
        return flat if values.stored(flat._value).window.strides == (1,) else flat.copy()

    @explains_arguments
    def flatten(self) -> Tile[T_co, tuple[int]]:
        """A copy of the elements along one axis."""
        return self.copy().reshape(-1)

    def transpose(self, *axes: int | Sequence[int]) -> Tile[T_co, S_co]:
        """A view with the axes in that order, or reversed."""
        return self._viewed(lambda window: window.transpose(axes))

    @property
    def T(self) -> Tile[T_co, S_co]:
        return self.transpose()

    @property
    def mT(self) -> Tile[T_co, S_co]:
        """A view with the last two axes exchanged."""
        return self.swapaxes(-1, -2)

    @explains_arguments
    def squeeze(self, axis: Axis = None) -> Unranked[T_co]:
        """A view without the axes of size 1, or without those named."""
        return self._call("squeeze", axis)

    @overload
    def broadcast_to(self, shape: _S) -> Tile[T_co, _S]: ...
    @overload
    def broadcast_to(self, shape: Sequence[int]) -> Unranked[T_co]: ...
    def broadcast_to(self, shape: Sequence[int]) -> Tile[T_co]:
        """A read-only view that repeats the elements to fill a shape."""
        return self._viewed(lambda window: window.broadcast_to(shape))

    def tiles(self, shape: Sequence[int]) -> Unranked[T_co]:
        """A view cut into tiles of that shape: the axes of the grid first, then those of a tile."""
        return self._viewed(lambda window: window.tiles(shape))

    @explains_arguments
    def copy(self) -> Tile[T_co, S_co]:
        """The values as they are now."""
        return Tile(elementwise.convert(self._value, self._value.dtype))

    __copy__ = __pos__ = copy

    def __deepcopy__(self, memo: object) -> Tile[T_co, S_co]:
        return self.copy()

    @explains_arguments
    def astype(
        self, dtype: type[_T], *, copy: bool = True, rounding: Literal["nearest", "floor"] = "nearest"
    ) -> Tile[_T, S_co]:
        """A copy in another type. Integers wrap, floats truncate to integers, and floats narrow to nearest even.

        From float32 to bfloat16, `rounding="floor"` rounds down instead.
        """
        old, new = self._value.dtype, as_value_dtype(dtype)
        if old == new and not copy:
            return Tile(self._value)
        if rounding == "nearest":
            return Tile(elementwise.convert(self._value, new))
        if (rounding, old, new) != ("floor", F32, BF16):
            raise refuse(f"rounding={rounding!r} is not offered from {old} to {new}", "floor is for f32 to bf16")
        return Tile(conversions.floor_to_bfloat16(self._value))

    @overload
    def view(self, dtype: type[int4]) -> Tile[np.int8, S_co]: ...
    @overload
    def view(self, dtype: type[uint4]) -> Tile[np.uint8, S_co]: ...
    @overload
    def view(self, dtype: type[_T]) -> Tile[_T, S_co]: ...
    @explains_arguments
    def view(self, dtype: object) -> object:
        """The same bytes as another type. As in NumPy, the last axis grows or shrinks to suit.

        `iron.int4` and `iron.uint4` give the halves of each byte, the low one first, as int8 or uint8.
        """
        return Tile(conversions.view(self._value, dtype))

    # Arithmetic.

    def _call(self, name: str, *args: object) -> Tile[Any, Any]:
        return NUMPY_FUNCTIONS[name](self, *args)

    sum = _Sum()
    """Integers sum to int64, as in NumPy, and floats to float32, unless `dtype` says otherwise."""
    swapaxes, round, clip = _Alike(), _Alike(), _Alike()
    take, repeat, dot = _OfAnyRank(), _OfAnyRank(), _OfAnyRank()
    max, min = _Extreme(), _Extreme()
    mean, var, std = _ReductionTo[np.float32](), _ReductionTo[np.float32](), _ReductionTo[np.float32]()
    any, all = _ReductionTo[np.bool_](), _ReductionTo[np.bool_]()
    argmax, argmin = _ReductionTo[np.int64](), _ReductionTo[np.int64]()

    @overload
    def cumsum(self, axis: int, *, dtype: type[_T]) -> Tile[_T, S_co]: ...
    @overload
    def cumsum(self: Tile[np.floating, _S], axis: int) -> Tile[np.float32, _S]: ...
    @overload
    def cumsum(self, axis: int) -> Tile[np.int64, S_co]: ...
    @overload
    def cumsum(self, axis: None = None, *, dtype: type[_T]) -> Tile[_T, tuple[int]]: ...
    @overload
    def cumsum(self: Tile[np.floating], axis: None = None) -> Tile[np.float32, tuple[int]]: ...
    @overload
    def cumsum(self, axis: None = None) -> Tile[np.int64, tuple[int]]: ...
    def cumsum(self, *args: object, **options: object) -> object:
        """Running sums along an axis, of the type that `sum` gives."""
        return call_numpy_function("cumsum", (self, *args), options)

    def __round__(self, ndigits: int | None = None) -> NoReturn:
        raise refuse("Python cannot round a number that is only known on the device", "use np.rint() or np.trunc()")

    __trunc__ = __round__

    __add__, __radd__, __iadd__ = _three_forms("add")
    __sub__, __rsub__, __isub__ = _three_forms("subtract")
    __mul__, __rmul__, __imul__ = _three_forms("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _three_forms("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _three_forms("floor_divide")
    __mod__, __rmod__, __imod__ = _three_forms("remainder")
    __lshift__, __rlshift__, __ilshift__ = _three_forms("left_shift")
    __rshift__, __rrshift__, __irshift__ = _three_forms("right_shift")
    __and__, __rand__, __iand__ = _three_forms("bitwise_and")
    __or__, __ror__, __ior__ = _three_forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _three_forms("bitwise_xor")
    __ipow__, __imatmul__ = _InPlace("power"), _InPlace("matmul")
    __lt__, __le__ = _Comparison("less"), _Comparison("less_equal")
    __gt__, __ge__ = _Comparison("greater"), _Comparison("greater_equal")
    __eq__, __ne__ = _Comparison("equal"), _Comparison("not_equal")  # type: ignore[assignment]
    __hash__ = Traced.__hash__

    def __neg__(self) -> Tile[T_co, S_co]:
        return self._call("negative")

    def __abs__(self) -> Tile[T_co, S_co]:
        return self._call("absolute")

    def __invert__(self) -> Tile[T_co, S_co]:
        return self._call("invert")

    def __pow__(self, exponent: float) -> Tile[T_co, S_co]:
        return self._call("power", exponent)

    def __rpow__(self, base: float) -> Tile[T_co, S_co]:
        return NUMPY_FUNCTIONS["power"](base, self)

    def __divmod__(self, other: Weak | Tile[T_co]) -> tuple[Tile[T_co, S_co], Tile[T_co, S_co]]:
        return self._call("floor_divide", other), self._call("remainder", other)

    def __rdivmod__(self, other: Weak) -> tuple[Tile[T_co, S_co], Tile[T_co, S_co]]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    @overload
    def __matmul__(self: Matrix[np.floating], other: Matrix[np.floating]) -> Matrix[np.float32]: ...
    @overload
    def __matmul__(self: Matrix[_T], other: Matrix[_T]) -> Matrix[_T]: ...
    @overload
    def __matmul__(self: Tile[bfloat16], other: AnyTile | npt.NDArray[np.generic]) -> Unranked[np.float32]: ...
    @overload
    def __matmul__(self, other: AnyTile | npt.NDArray[np.generic]) -> Unranked[T_co]: ...
    def __matmul__(self, other: object) -> object:
        return self._call("matmul", other)

    def __rmatmul__(self, other: Sequence[float]) -> AnyTile:
        return NUMPY_FUNCTIONS["matmul"](other, self)


def as_tile(given: object) -> Tile[Any, Any]:
    """A tile for whatever the user gave as an operand."""
    return given if isinstance(given, Tile) else Tile(elementwise.as_value(given))
