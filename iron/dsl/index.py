"""`Index`: a traced integer with the operators of a Python int. Loop variables and parameters are these."""

from __future__ import annotations

from typing import Any, NoReturn, TypeVar, overload

import numpy as np

from iron.dsl import elementwise, integers
from iron.dsl.arguments import refuse
from iron.dsl.core_tracer import CoreTracer
from iron.dsl.tile import AnyTile, Operand, Tile, as_tile
from iron.dsl.traced import NUMPY_FUNCTIONS, IndexLike, Integer, Traced, TracedInteger
from iron.dsl.tracer import active, current
from iron.ir.affine import Affine
from iron.ir.arithmetic import OPERATIONS, Gives, Takes
from iron.ir.dtypes import is_integer, limits_of
from iron.ir.intervals import within

_T = TypeVar("_T", bound=np.generic)
_S = TypeVar("_S", bound=tuple[int, ...])
_LINEAR_IN_PARAMETERS = ("add", "subtract", "multiply", "minimum", "maximum")


class _Method:
    """A binary operator, bound to an index."""

    def __init__(self, name: str, index: Index, reflected: bool) -> None:
        self._name, self._index, self._reflected = name, index, reflected

    @overload
    def __call__(self, other: IndexLike, /) -> Index: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, other: Tile[_T, _S], /) -> Tile[_T, _S]: ...
    @overload
    def __call__(self, other: float, /) -> Tile[np.float32, tuple[()]]: ...
    @overload
    def __call__(self, other: Operand, /) -> AnyTile: ...
    def __call__(self, other: Operand, /) -> object:
        if isinstance(other, list | tuple):
            raise refuse(
                f"Python needs the value of this index to combine it with a {type(other).__name__}",
                "use Python's range(), or a NumPy array for arithmetic on each element",
            )
        operands = (other, self._index) if self._reflected else (self._index, other)
        return NUMPY_FUNCTIONS[self._name](*operands)


class _Operator:
    def __init__(self, name: str, *, reflected: bool = False) -> None:
        self._name, self._reflected = name, reflected

    def __get__(self, index: Index, owner: object) -> _Method:
        return _Method(self._name, index, self._reflected)


def _both_ways(name: str) -> tuple[_Operator, _Operator]:
    return _Operator(name), _Operator(name, reflected=True)


class _Comparer:
    """A comparison, bound to an index."""

    def __init__(self, name: str, index: Index) -> None:
        self._name, self._index = name, index

    @overload
    def __call__(self, other: float | TracedInteger | np.generic, /) -> Tile[np.bool_, tuple[()]]: ...
    @overload
    def __call__(self, other: Tile[np.generic, _S], /) -> Tile[np.bool_, _S]: ...
    @overload
    def __call__(self, other: Operand, /) -> Tile[np.bool_]: ...
    def __call__(self, other: Operand, /) -> object:
        return Tile(elementwise.apply(self._name, self._index, other))


class _Comparison:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, index: Index, owner: object) -> _Comparer:
        return _Comparer(self._name, index)


class Index(TracedInteger):
    """An integer that is known at launch, or on each trip of a loop.

    It acts like a Python int: its arithmetic never wraps, and it takes the type of a tile that it meets.
    """

    __slots__ = ("_exact",)

    def __init__(self, exact: Integer) -> None:
        self._exact = exact

    def _integer(self) -> Integer:
        if self._exact.block:
            active("a loop variable").require_in_scope(self._exact.block)
        return self._exact

    def __repr__(self) -> str:
        return "<traced index>"

    @property
    def bounds(self) -> tuple[int, int]:
        """Values that it is never below and never above."""
        return active("an index").bounds(self._integer().affine)

    def astype(self, dtype: type[_T]) -> Tile[_T, tuple[()]]:
        """The integer as a scalar of a core. It wraps if it does not fit."""
        scalar: Tile[Any, tuple[()]] = as_tile(self)
        return scalar.astype(dtype)

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __rpow__ = _Operator("power", reflected=True)
    __lt__, __le__ = _Comparison("less"), _Comparison("less_equal")
    __gt__, __ge__ = _Comparison("greater"), _Comparison("greater_equal")
    __eq__, __ne__ = _Comparison("equal"), _Comparison("not_equal")  # type: ignore[assignment]
    __hash__ = Traced.__hash__

    def __pow__(self, exponent: IndexLike, modulus: IndexLike | None = None) -> Index:
        power = _Method("power", self, reflected=False)(exponent)
        return power if modulus is None else power % modulus

    @overload
    def __truediv__(self, other: float | TracedInteger) -> Tile[np.float32, tuple[()]]: ...
    @overload
    def __truediv__(self, other: Tile[_T, _S]) -> Tile[_T, _S]: ...
    def __truediv__(self, other: Operand) -> object:
        return Tile(elementwise.apply("divide", self, other))

    def __rtruediv__(self, other: float) -> Tile[np.float32, tuple[()]]:
        return Tile(elementwise.apply("divide", other, self))

    def __divmod__(self, other: IndexLike) -> tuple[Index, Index]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[Index, Index]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __neg__(self) -> Index:
        return self * -1

    def __pos__(self) -> Index:
        return self

    def __invert__(self) -> Index:
        return -self - 1

    def __abs__(self) -> Index:
        return Index(integers.absolute(self._integer()))

    def __round__(self, ndigits: int | None = None) -> Index:
        if ndigits is not None and ndigits < 0:
            raise refuse("an index cannot be rounded to tens or hundreds", "write (i + 5) // 10 * 10")
        return Index(self._integer())

    __floor__ = __ceil__ = __trunc__ = __round__

    def __getitem__(self, key: object) -> NoReturn:
        raise refuse("an index is one integer, and has no elements")

    __iter__ = None


def exact_operands(*given: object) -> list[Integer] | None:
    """The integers, if arithmetic on these operands is Python's. None if one has a type, which makes it NumPy's."""
    operands = []
    for each in given:
        if isinstance(each, int) or (isinstance(each, np.integer) and not isinstance(current(), CoreTracer)):
            operands.append(Integer(Affine(int(each))))
        elif isinstance(each, TracedInteger) and ((scalar := each._scalar()) is None or is_integer(scalar.dtype)):
            operands.append(each._integer())
        else:
            return None
    return operands


def combine(op: str, left: object, right: object) -> Index | AnyTile:
    """A binary operation of `iron.ir.arithmetic` on any operands: an `Index` for two integers, and otherwise a tile."""
    operation = OPERATIONS[op]
    if operation.gives is Gives.SAME and operation.takes is not Takes.FLOATS:
        if (operands := exact_operands(left, right)) and not _reads_a_parameter(op, left, right):
            result = integers.combine(op, *operands)
            _require_no_wrap(result, left, right)
            return Index(result)
        if all(isinstance(each, np.integer | TracedInteger) for each in (left, right)):
            return Tile(elementwise.with_numpy_integer(op, left, right))
    return Tile(elementwise.apply(op, left, right))


def _reads_a_parameter(op: str, left: object, right: object) -> bool:
    """Whether a core works on a parameter as the scalar that it is, since the result could be no offset or size."""
    if op in _LINEAR_IN_PARAMETERS or not isinstance(current(), CoreTracer):
        return False
    if OPERATIONS[op].takes is Takes.INTEGERS and isinstance(right, int):
        return False
    return any(isinstance(each, TracedInteger) and each._scalar() for each in (left, right))


def _require_no_wrap(result: Integer, *operands: object) -> None:
    """Outside a core a NumPy integer acts as a Python one, which is right as long as NumPy would not wrap."""
    for number in (each for each in operands if isinstance(each, np.integer)):
        if not within(active("an index").bounds(result.affine), limits_of(number.dtype)):
            raise refuse(f"this may not fit {number.dtype}, where NumPy would wrap", f"write int({number}) for it")
