"""What each instruction computes, written once for both generations.

The sources are outside this compiler: Peano's intrinsic headers and its AIE2P interpreter, AMD's aie_api, and what the
xdna-emu and hipfire projects saw on silicon. Nothing here is shared with the code generator.
"""

from iron.sim.vliw.meanings import control, conversions, moves, products, scalars, shuffles, vectors
from iron.sim.vliw.meanings.table import trace

__all__ = ["control", "conversions", "moves", "products", "scalars", "shuffles", "trace", "vectors"]
