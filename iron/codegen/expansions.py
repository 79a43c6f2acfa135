"""The lowering of each operation that is made of others.

An expansion is written once, on `Term`s, and serves scalar and vector code on every target. So a new operation is a
row in `iron.ir.arithmetic` and an entry here. The operations without an entry are the few that each kind of code
makes from instructions.
"""

from collections.abc import Callable, Mapping

import numpy as np

from iron.codegen import elementary, fixed_point, float_bits
from iron.codegen.terms import Term
from iron.ir.dtypes import INT64


def join_bits(*parts: Term) -> Term:
    """One integer from the bits of unsigned parts, the lowest first."""
    size = parts[0].dtype.itemsize
    wide = INT64 if size * len(parts) == INT64.itemsize else np.dtype(f"u{size * len(parts)}")
    joined = parts[0].astype(wide)
    for n, part in enumerate(parts[1:], 1):
        joined |= part.astype(wide) << 8 * size * n
    return joined


LONG: Mapping[str, Callable[..., Term]] = elementary.FUNCTIONS | fixed_point.FUNCTIONS
"""Those that take so many instructions that a core may share one routine for each."""
EXPANSIONS: Mapping[str, Callable[..., Term]] = {
    **LONG,
    "rint": float_bits.rint,
    "copysign": float_bits.copysign,
    "join_bits": join_bits,
}
