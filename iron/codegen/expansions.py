"""The lowering of each operation that is made of others.

An expansion is written once, on `Term`s, and serves scalar and vector code on every target. So a new operation is a
row in `iron.ir.arithmetic` and an entry here. The operations without an entry are the few that each kind of code
makes from instructions.
"""

from collections.abc import Callable, Mapping

from iron.codegen import elementary, fixed_point, float_bits
from iron.codegen.terms import Term

LONG: Mapping[str, Callable[..., Term]] = elementary.FUNCTIONS | fixed_point.FUNCTIONS
"""Those that take so many instructions that a core may share one routine for each."""
EXPANSIONS: Mapping[str, Callable[..., Term]] = {
    **LONG,
    "rint": float_bits.rint,
    "copysign": float_bits.copysign,
}
