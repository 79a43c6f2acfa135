"""The three units in which data is measured. Users count elements, DMAs words, and memories bytes.

Arithmetic on these types gives plain `int`, so every change of unit goes through a function here.
"""

from typing import NewType

from iron.device.tiles import WORD
from iron.ir.dtypes import DType

Elements = NewType("Elements", int)
Words = NewType("Words", int)
Bytes = NewType("Bytes", int)


def per_word(dtype: DType) -> int:
    """How many elements one word holds."""
    return WORD // dtype.itemsize


def bytes_of(elements: Elements, dtype: DType) -> Bytes:
    """The size of so many elements."""
    return Bytes(elements * dtype.itemsize)


def words_of(nbytes: Bytes) -> Words:
    """For a size that is known to be whole words."""
    assert nbytes % WORD == 0, f"{nbytes} bytes are not whole words"
    return Words(nbytes // WORD)


def bytes_in(words: Words) -> Bytes:
    """The size of so many words."""
    return Bytes(words * WORD)
