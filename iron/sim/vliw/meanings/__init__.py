"""What each instruction computes, written once for both generations.

The sources are outside this compiler: Peano's intrinsic headers and its AIE2P interpreter, AMD's aie_api, and what the
xdna-emu and hipfire projects saw on silicon. Nothing here is shared with the code generator.
"""

from iron.sim.vliw.meanings import (
    block_floats,
    control,
    conversions,
    fifos,
    moves,
    nonlinear,
    products,
    scalars,
    shuffles,
    sparse_loads,
    vectors,
)
from iron.sim.vliw.meanings.table import trace

__all__ = [
    "block_floats",
    "control",
    "conversions",
    "fifos",
    "moves",
    "nonlinear",
    "products",
    "scalars",
    "shuffles",
    "sparse_loads",
    "trace",
    "vectors",
]
