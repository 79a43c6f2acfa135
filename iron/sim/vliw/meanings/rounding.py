"""The rounding modes of crRnd and the saturation modes of crSat, by the numbers of Peano's headers."""

from enum import IntEnum

from iron.sim.vliw.errors import NotModelled
from iron.sim.vliw.native.lanes import Lanes, maximum, minimum


class Rounding(IntEnum):
    """The first four go one way. The others go to the nearest, and say which way a tie goes."""

    FLOOR = 0
    CEILING = 1
    TOWARDS_ZERO = 2
    AWAY_FROM_ZERO = 3
    TIES_DOWN = 8
    TIES_UP = 9
    TIES_TOWARDS_ZERO = 10
    TIES_AWAY_FROM_ZERO = 11
    TIES_TO_EVEN = 12
    TIES_TO_ODD = 13


def shift_right(value: Lanes, amount: Lanes, rounding: int) -> Lanes:
    """Signed lanes, divided by a power of two that is less than their range."""
    if rounding not in list(Rounding):
        raise NotModelled(f"rounding mode {rounding}")
    mode = Rounding(rounding)
    floor = value >> amount
    if mode is Rounding.FLOOR:
        return floor
    remainder = (value - (floor << amount)).unsigned()
    half = remainder.constant(1) << amount.unsigned() >> 1
    match mode:
        case Rounding.CEILING | Rounding.TIES_UP:
            prefers_up = value.equals(value)
        case Rounding.TOWARDS_ZERO | Rounding.TIES_TOWARDS_ZERO:
            prefers_up = value < 0
        case Rounding.AWAY_FROM_ZERO | Rounding.TIES_AWAY_FROM_ZERO:
            prefers_up = value >= 0
        case Rounding.TIES_TO_EVEN:
            prefers_up = floor.bit(0)
        case Rounding.TIES_TO_ODD:
            prefers_up = ~floor.bit(0)
        case _:
            prefers_up = value.differs(value)
    if mode >= Rounding.TIES_DOWN:
        prefers_up = (remainder > half) | remainder.equals(half) & prefers_up
    return floor + (prefers_up & remainder.differs(0)).astype(value.dtype)


def saturate(value: Lanes, bits: int, signed: bool, saturation: int) -> Lanes:
    """Bit 0 of the mode clamps to a narrower type. Bit 1 then leaves out a signed type's lowest number."""
    if not saturation & 1:
        return value
    highest = (1 << bits - 1) - 1 if signed else (1 << bits) - 1
    if value.dtype.kind == "u":
        return minimum(value, highest)
    lowest = 0
    if signed:
        lowest = -highest if saturation & 2 else -highest - 1
    return maximum(minimum(value, min(highest, (1 << value.bits - 1) - 1)), lowest)
