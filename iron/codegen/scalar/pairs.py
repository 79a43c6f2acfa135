"""64-bit integers as pairs of words, with the operators of a word."""

from __future__ import annotations

from iron.codegen.scalar.words import Word, WordWriter


def high_product(a: Word, b: Word) -> Word:
    """The upper 32 bits of the product of two unsigned words. The multiplier gives only the lower."""
    a_low, a_high, b_low, b_high = a & 0xFFFF, a.logical_right(16), b & 0xFFFF, b.logical_right(16)
    first = a_high * b_low + (a_low * b_low).logical_right(16)
    second = a_low * b_high + (first & 0xFFFF)
    return a_high * b_high + first.logical_right(16) + second.logical_right(16)


class Pair:
    """A shift must be by 0 to 63 places."""

    BITS = 64

    def __init__(self, low: Word, high: Word) -> None:
        self.low, self.high = low, high

    @staticmethod
    def of(word: Word, signed: bool) -> Pair:
        return Pair(word, word >> 31 if signed else word.like(0))

    @property
    def writer(self) -> WordWriter:
        return self.low.writer

    @property
    def constant(self) -> int | None:
        if self.low.constant is None or self.high.constant is None:
            return None
        return self.high.constant << 32 | self.low.constant % 2**32

    def like(self, number: Pair | int) -> Pair:
        return number if isinstance(number, Pair) else Pair(self.low.like(number), self.low.like(number >> 32))

    def unless(self, condition: Word, other: Pair | int) -> Pair:
        other = self.like(other)
        return Pair(self.low.unless(condition, other.low), self.high.unless(condition, other.high))

    def leading_zeros(self) -> Word:
        return self.high.leading_zeros().unless(self.high.equals(0), self.low.leading_zeros() + 32)

    def minimum(self, other: Pair) -> Pair:
        return self.unless(other.less(self), other)

    def maximum(self, other: Pair) -> Pair:
        return self.unless(self.less(other), other)

    def __add__(self, other: Pair | int) -> Pair:
        other = self.like(other)
        low = self.low + other.low
        return Pair(low, self.high + other.high + low.below(self.low))

    def __sub__(self, other: Pair | int) -> Pair:
        other = self.like(other)
        return Pair(self.low - other.low, self.high - other.high - self.low.below(other.low))

    def __neg__(self) -> Pair:
        return self.like(0) - self

    def __mul__(self, other: Pair | int) -> Pair:
        other = self.like(other)
        crossed = self.low * other.high + self.high * other.low
        return Pair(self.low * other.low, high_product(self.low, other.low) + crossed)

    def __and__(self, other: Pair | int) -> Pair:
        other = self.like(other)
        return Pair(self.low & other.low, self.high & other.high)

    def __or__(self, other: Pair | int) -> Pair:
        other = self.like(other)
        return Pair(self.low | other.low, self.high | other.high)

    def __xor__(self, other: Pair | int) -> Pair:
        other = self.like(other)
        return Pair(self.low ^ other.low, self.high ^ other.high)

    def __lshift__(self, places: Word | int) -> Pair:
        places = self.low.like(places)
        rest = places & 31
        # In two steps, since one would be by 32 places when nothing crosses.
        crossing = self.low.logical_right(1).logical_right(31 - rest)
        low = self.low << rest
        return Pair(low, self.high << rest | crossing).unless(places & 32, Pair(low.like(0), low))

    def __rshift__(self, places: Word | int) -> Pair:
        places = self.low.like(places)
        return self._shift_right(places, self.high >> (places & 31), self.high >> 31)

    def logical_right(self, places: Word | int) -> Pair:
        places = self.low.like(places)
        return self._shift_right(places, self.high.logical_right(places & 31), places.like(0))

    def _shift_right(self, places: Word, high: Word, fill: Word) -> Pair:
        rest = places & 31
        crossing = self.high << 1 << (31 - rest)
        return Pair(self.low.logical_right(rest) | crossing, high).unless(places & 32, Pair(high, fill))

    def equals(self, other: Pair | int) -> Word:
        difference = self ^ other
        return (difference.low | difference.high).equals(0)

    def differs(self, other: Pair | int) -> Word:
        difference = self ^ other
        return (difference.low | difference.high).differs(0)

    def less(self, other: Pair | int) -> Word:
        other = self.like(other)
        return self.high.less(other.high) | self.high.equals(other.high) & self.low.below(other.low)

    def below(self, other: Pair | int) -> Word:
        other = self.like(other)
        return self.high.below(other.high) | self.high.equals(other.high) & self.low.below(other.low)
