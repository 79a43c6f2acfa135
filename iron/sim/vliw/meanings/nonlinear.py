"""AIE2P's scalar float unit, and its vector exponential and hyperbolic tangent.

No source gives their bits. The scalar functions and vtanh are computed to the nearest number here, where silicon is
coarser. vexp2 is linear between whole numbers, as users of the hardware describe it, which is up to 6.2% too high.
"""

import numpy as np

from iron.sim.vliw.meanings import floats
from iron.sim.vliw.meanings.rounding import Rounding
from iron.sim.vliw.meanings.table import meaning
from iron.sim.vliw.native.lanes import Lanes, maximum, minimum, where
from iron.sim.vliw.operation import TracedInstruction


@meaning(r"(?P<function>sqrt|invsqrt|inv|mov(?=\.f))(?P<from_fixed>\.fx2flt)?(?P<to_fixed>\.flt2fx)?", by_hand=True)
def scalar_function(op: TracedInstruction, *, function: str, from_fixed: str | None, to_fixed: str | None) -> None:
    """A shift register says how many bits of a fixed-point number come after its point."""
    value = op.read("a").view(np.float32)
    if from_fixed:
        value = (op.read("a").signed().astype(np.float64) / floats.scale(op.read("s"))).astype(np.float32)
    result = value.astype(np.float64)
    if function in ("sqrt", "invsqrt"):
        result = result.apply("sqrt")
    if function in ("inv", "invsqrt"):
        result = result.constant(1) / result
    result = result.astype(np.float32)
    if to_fixed:
        result = (result.astype(np.float64) * floats.scale(op.read("t"))).apply("roundeven").astype(np.int32)
    op.write("d", result)


def _as_bfloat16(values: Lanes, rounding: Rounding) -> Lanes:
    return floats.to_bfloat16(values.astype(np.float32), rounding=rounding)


@meaning(r"vexp2")
def exponential(op: TracedInstruction, data: Lanes) -> Lanes:
    """The whole part of the operand becomes the exponent, and the rest the fraction."""
    x = data.view(np.float32).astype(np.float64)
    clamped = maximum(minimum(x, 128.0), -127.0)
    whole = clamped.apply("floor")
    power = (clamped - whole + 1) * floats.power_of_two(whole)
    return _as_bfloat16(where(x.differs(x), x, where(x < -126.0, 0.0, power)), Rounding.FLOOR)


@meaning(r"vtanh")
def hyperbolic_tangent(op: TracedInstruction, data: Lanes) -> Lanes:
    """By Lambert's continued fraction. Beyond 4 the nearest bfloat16 is 1."""
    x = data.view(np.float32).astype(np.float64)
    clamped = maximum(minimum(x, 4.0), -4.0)
    denominator = clamped.constant(21)
    for odd in range(19, 0, -2):
        denominator = clamped * clamped / denominator + odd
    return _as_bfloat16(where(x.differs(x), x, clamped / denominator), Rounding.TIES_TO_EVEN)
