"""Values given at every launch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic

import numpy as np

from iron.dsl.arguments import as_dtype, as_int, as_name, refuse
from iron.dsl.core_tracer import in_core
from iron.dsl.index import NOT_INTEGER, Index
from iron.dsl.tensor import T_co
from iron.dsl.tracer import active, require_open
from iron.ir.affine import PARAMETER, Affine
from iron.ir.diagnostics import here
from iron.ir.dtypes import is_integer
from iron.ir.graph import ParameterDecl
from iron.ir.kernel import Scalar

if TYPE_CHECKING:
    from iron.dsl.tile import Tile


class Parameter(Index, Generic[T_co]):
    """A scalar given at every launch: read in a core, or an offset, size or trip count."""

    __slots__ = ("_decl", "_design")

    def __init__(self, name: str, dtype: type[T_co], bounds: tuple[int, int] | None = None) -> None:
        self._design = active("a Parameter").design
        element = as_dtype(dtype, f"parameter {as_name(name, 'a Parameter')!r}")
        if bounds is not None:
            if not is_integer(element) or len(bounds) != 2:
                raise refuse(f"bounds are (low, high) of an integer parameter, not {bounds} of {element}")
            bounds = as_int(bounds[0], "a bound"), as_int(bounds[1], "a bound")
            if not np.iinfo(element).min <= bounds[0] <= bounds[1] <= np.iinfo(element).max:
                raise refuse(f"bounds {bounds} of {name!r} are not a range of {element} values")
        self._decl = ParameterDecl(name, element, bounds, here())
        self._design.declare(self._decl)
        super().__init__(Affine.of(PARAMETER + name) if is_integer(element) else NOT_INTEGER)

    @property
    def name(self) -> str:
        return self._decl.name

    @property
    def affine(self) -> Affine:
        require_open(self._design, f"parameter {self.name!r}")
        if self._affine is NOT_INTEGER:
            raise refuse(f"parameter {self.name!r} is {self._decl.dtype}, so it cannot count or index")
        return self._affine

    def __repr__(self) -> str:
        return f"<parameter {self.name!r}>"

    def read(self) -> Tile[T_co, tuple[()]]:
        """This launch's value, in a core."""
        from iron.dsl.tile import Immediate, Tile

        in_core(f"{self.name}.read()")
        require_open(self._design, f"parameter {self.name!r}")
        dtype = self._decl.dtype
        affine = self._affine if is_integer(dtype) else None
        return Tile(dtype, Immediate(Scalar(PARAMETER + self.name, dtype), None, affine))
