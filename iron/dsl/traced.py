"""What all traced values have in common: they are only known on the device, and integers among them can index.

Python and NumPy reach a traced value through its special methods. Those that need its value refuse, and NumPy's
functions are looked up in `NUMPY_FUNCTIONS`, which the modules that define them fill in with `@implements`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

import numpy as np
from msgspec import Struct

from iron.dsl.arguments import as_int, refuse
from iron.dsl.spellings import call, no_attribute, no_numpy_function
from iron.dsl.tracer import Block, active
from iron.ir.affine import Affine
from iron.ir.dtypes import BOOL, DType, limits_of
from iron.ir.kernel import Scalar

_Function = TypeVar("_Function", bound=Callable[..., object])

NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""What stands in for each function of NumPy that works on traced values, by its name, such as "sum" or "add.reduce"."""


def implements(*names: str) -> Callable[[_Function], _Function]:
    """Have NumPy's functions of these names call the decorated one when they are given a traced value."""

    def register(function: _Function) -> _Function:
        NUMPY_FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


class Integer(Struct, frozen=True):
    """The exact value of a traced integer."""

    affine: Affine
    block: Block | None = None
    """The innermost block whose variables it uses."""
    dtype: DType | None = None
    """The type of the scalar that it is the value of. None for a Python int or an `Index`."""
    unwrapped: Affine | None = None
    """What that scalar would be if its arithmetic never wrapped. The two agree in all the bits of `dtype`."""


class Traced:
    """A value that is only known on the device, and so refuses to act as a Python one."""

    __slots__ = ()

    def _integer(self) -> Integer:
        """This value as an index or a count."""
        raise NotImplementedError

    def __bool__(self) -> NoReturn:
        raise refuse(
            "Python's if, while, and, or, not, in, min and max need a value that is only known on the device",
            "use `with iron.when(condition):` or iron.where(); & | ~; iron.minimum() and iron.maximum()",
        )

    def __index__(self) -> int:
        raise refuse(
            "Python needs an integer here, but this one is only known on the device",
            "for a loop write iron.range(); to index a Python list or array, use Python's range() "
            "or make the array an iron.constant()",
        )

    def __float__(self) -> float:
        raise refuse(
            "Python needs a number here, but this one is only known on the device",
            "use .astype(np.float32), and NumPy's functions in place of those of math",
        )

    def __hash__(self) -> int:
        return self.__index__()

    def __str__(self) -> str:
        return repr(self)

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise refuse(
            "NumPy needs the value of this, which is only known on the device",
            "convert it with .astype(); join several with np.stack(); to index an array, make that an iron.constant()",
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> object:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if method == "__call__" and options.get("dtype") is not None and np.dtype(options["dtype"]) != BOOL:
            dtype = options.pop("dtype")
            inputs = tuple(_converted(each, dtype) for each in inputs)
        return call_numpy_function(name, inputs, options)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], options: Mapping[str, object]
    ) -> object:
        return call_numpy_function(f"{function.__module__}.{function.__name__}".removeprefix("numpy."), args, options)

    if not TYPE_CHECKING:  # A type checker would take this to mean that every attribute exists.

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(name)
            raise no_attribute(self, name, NUMPY_FUNCTIONS)


class TracedInteger(Traced):
    """The base of `Index`, for the modules beneath it."""

    __slots__ = ()

    def _scalar(self) -> Scalar | None:
        """The typed scalar that this is in tile arithmetic. None if it takes the type of what it meets."""
        return None


IndexLike: TypeAlias = "TracedInteger | int"


def call_numpy_function(name: str, args: Sequence[object], given: Mapping[str, Any]) -> Any:
    """What NumPy's function of that name gives for these arguments, among which is a traced value."""
    if (function := NUMPY_FUNCTIONS.get(name)) is None:
        raise no_numpy_function(name)
    options = dict(given)
    out = options.pop("out", None)
    if out is None:
        return call(f"np.{name}", function, args, options)
    target: Any = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if not isinstance(target, Traced):
        raise refuse(
            f"np.{name} cannot put a result that is only known on the device into a NumPy array",
            "keep it in an iron.local(shape, dtype)",
        )
    target[...] = call(f"np.{name}", function, args, options)  # type: ignore[index]
    return target


def _converted(operand: Any, dtype: Any) -> object:
    """An operand of a ufunc that was given a `dtype`. A Python number takes that type by itself."""
    return operand.astype(dtype) if isinstance(operand, Traced | np.ndarray | np.generic) else operand  # type: ignore[union-attr]


def as_integer(value: object, what: str = "an index") -> Integer:
    """A Python or traced integer that is about to become part of the program."""
    if not isinstance(value, Traced):
        return Integer(Affine(as_int(value, what)))
    integer = value._integer()
    active(what).require_exact(integer.affine)
    return integer


def distance(start: Integer, stop: Integer, reachable: tuple[int, int] | None = None) -> Affine:
    """`stop - start`, as a constant where it can be one.

    From a scalar `k` to `k + 4` is 4, provided that the sum does not wrap. That is made a requirement, unless the
    caller requires more already: that `start + 4` is within `reachable`.
    """
    exact = stop.affine - start.affine
    if not exact.terms or stop.dtype is None or (start.unwrapped is not None and start.dtype != stop.dtype):
        return exact
    span = (stop.unwrapped or stop.affine) - (start.unwrapped or start.affine)
    if span.terms:
        return exact
    low, high = limits_of(stop.dtype)
    if reachable is None or not low <= reachable[0] <= reachable[1] <= high:
        fault, hint = f"does not fit {stop.dtype}, so the end of this range wraps", "widen it with .astype() first"
        active("a range").require_within(start.affine + span, low, high, fault, hint)
    return span


def innermost(*blocks: Block | None) -> Block | None:
    """The block that ends first, out of some that are open."""
    return max(filter(None, blocks), key=lambda block: block.depth, default=None)
