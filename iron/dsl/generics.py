"""The type variables that tiles, tensors and parameters share: an element type and a shape."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from typing_extensions import TypeVar

if TYPE_CHECKING:
    # A bare np.generic has Any as its argument, which makes mypy give up on choosing between overloads.
    Element: TypeAlias = np.generic[object]
else:
    Element = np.generic

T_co = TypeVar("T_co", bound=np.generic, covariant=True, default=Element)
S_co = TypeVar("S_co", bound=tuple[int, ...], covariant=True, default=tuple[int, ...])
