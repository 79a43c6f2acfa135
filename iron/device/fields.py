"""Bit fields in runs of 32-bit words."""

from collections.abc import Mapping, Sequence


class Field:
    """Bits `high` down to `low` of one word. It stores its value minus `bias`."""

    __slots__ = ("bias", "largest", "low", "mask", "name", "smallest", "word")

    def __init__(self, name: str, word: int, high: int, low: int, bias: int = 0, signed: bool = False) -> None:
        self.name, self.word, self.low, self.bias = name, word, low, bias
        self.mask = (1 << high + 1) - (1 << low)
        self.smallest = -(1 << high - low) if signed else bias
        self.largest = self.smallest + (self.mask >> low)

    def encode(self, value: int) -> int:
        """The value in its place. Passes keep values in range, so one that is not is a compiler bug."""
        if not self.smallest <= value <= self.largest:
            raise OverflowError(f"{self.name} = {value} is outside {self.smallest}..{self.largest}")
        return (value - self.bias << self.low) & self.mask

    def decode(self, word: int) -> int:
        value = ((word & self.mask) >> self.low) + self.bias
        return value if value <= self.largest else value - (self.mask >> self.low) - 1


class Layout:
    """The fields of one register, descriptor or operation."""

    def __init__(self, *fields: Field, words: int = 1) -> None:
        self.fields = {field.name: field for field in fields}
        self.words = max([words, *(field.word + 1 for field in fields)])
        self._places = [(field.name, field.word, field.mask, field.low, field.bias) for field in fields]
        self._signed = [field for field in fields if field.smallest < 0]

    def __getitem__(self, name: str) -> Field:
        return self.fields[name]

    def pack(self, values: Mapping[str, int]) -> list[int]:
        """Fields left out hold zero bits."""
        words = [0] * self.words
        for name, value in values.items():
            field = self.fields[name]
            words[field.word] |= field.encode(value)
        return words

    def word(self, **values: int) -> int:
        (word,) = self.pack(values)
        return word

    def unpack(self, words: Sequence[int]) -> dict[str, int]:
        values = {name: ((words[word] & mask) >> low) + bias for name, word, mask, low, bias in self._places}
        for field in self._signed:
            values[field.name] = field.decode(words[field.word])
        return values
