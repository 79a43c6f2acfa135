"""Values given at every launch."""

from __future__ import annotations

from typing import Generic

from iron.dsl.arguments import as_dtype, as_int, as_name, refuse
from iron.dsl.core_tracer import in_core
from iron.dsl.generics import T_co
from iron.dsl.index import Index
from iron.dsl.tile import Tile
from iron.dsl.traced import Integer
from iron.dsl.tracer import active, require_open
from iron.dsl.values import named
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import here
from iron.ir.dtypes import is_integer, limits_of
from iron.ir.graph import ParameterDecl
from iron.ir.intervals import within
from iron.ir.kernel import Scalar


class Parameter(Index, Generic[T_co]):
    """A scalar given at every launch: read in a core, or an offset, size or trip count.

    `bounds` are its least and its greatest value, which it needs for any use but being read.
    """

    __slots__ = ("_decl", "_design")

    def __init__(self, name: str, dtype: type[T_co], bounds: tuple[int, int] | None = None) -> None:
        self._design = active("a Parameter").design
        element = as_dtype(dtype, f"parameter {as_name(name, 'a Parameter')!r}")
        if bounds is not None:
            if not is_integer(element) or len(bounds) != 2:
                raise refuse(f"bounds are (low, high) of an integer parameter, not {bounds} of {element}")
            bounds = as_int(bounds[0], "a bound"), as_int(bounds[1], "a bound")
            if bounds[0] > bounds[1] or not within(bounds, limits_of(element)):
                raise refuse(f"bounds {bounds} of {name!r} are not a range of {element} values")
        self._decl = ParameterDecl(name, element, bounds, here())
        self._design.declare(self._decl)
        super().__init__(Integer(Affine.of(PARAMETER + name)))

    @property
    def name(self) -> str:
        return self._decl.name

    def _integer(self) -> Integer:
        if not is_integer(dtype := self._scalar().dtype):
            raise refuse(f"parameter {self.name!r} is {dtype}, so it cannot count or index")
        return self._exact

    def _scalar(self) -> Scalar:
        require_open(self._design, f"parameter {self.name!r}")
        return Scalar(PARAMETER + self.name, self._decl.dtype)

    def __repr__(self) -> str:
        return f"<parameter {self.name!r}>"

    def __abs__(self) -> Index:
        return super().__abs__() if is_integer(self._decl.dtype) else abs(self.read())  # type: ignore[return-value]

    def read(self) -> Tile[T_co, tuple[()]]:
        """This launch's value, in a core."""
        in_core(f"{self.name}.read()")
        return Tile(named(self._scalar()))
