"""Windows that slide over an image: which of its pixels a core needs, and how it pads them.

An image is stored (height, width, channels), and comes to a core row by row. A wide one is cut into strips, and a deep
one into chunks of channels.
"""

from itertools import groupby
from math import gcd
from typing import NamedTuple

import iron
from iron import Index, Tile
from iron.library.sizes import DType, divided_up, output_length, per_word, refusal, require_counts, rounded_up


class Windows(NamedTuple):
    """An image, and the windows on it."""

    height: int
    width: int
    channels: int
    dtype: DType
    kernel: tuple[int, int]
    strides: tuple[int, int]
    padding: int

    def check(self) -> None:
        require_counts(height=self.height, width=self.width, channels=self.channels)
        require_counts(kernel=min(self.kernel))
        if not 0 <= self.padding < min(self.kernel):
            most = min(self.kernel) - 1
            raise refusal(f"padding must be from 0 to {most} for this kernel, not {self.padding}")
        for size, kernel, stride in zip((self.height, self.width), self.kernel, self.strides, strict=True):
            output_length(size + 2 * self.padding, kernel, stride)

    @property
    def out_height(self) -> int:
        return (self.height + 2 * self.padding - self.kernel[0]) // self.strides[0] + 1

    @property
    def out_width(self) -> int:
        return (self.width + 2 * self.padding - self.kernel[1]) // self.strides[1] + 1

    def rows_under(self, rows: int) -> int:
        """How many rows of the padded image lie under so many rows of results."""
        return (rows - 1) * self.strides[0] + self.kernel[0]

    def columns_under(self, columns: int) -> int:
        return (columns - 1) * self.strides[1] + self.kernel[1]

    def real_rows(self, top: int, rows: int) -> slice:
        """The rows of the image itself that lie under `rows` rows of results, from `top` on."""
        first = top * self.strides[0] - self.padding
        return slice(max(first, 0), min(first + self.rows_under(rows), self.height))


class Strips(NamedTuple):
    """The columns of the result in strips of one width. The last one moves back if it would stick out."""

    windows: Windows
    width: int

    @property
    def number(self) -> int:
        return divided_up(self.windows.out_width, self.width)

    @property
    def unit(self) -> int:
        """The fewest pixels of the image that are whole words."""
        lanes = per_word(self.windows.dtype)
        return lanes // gcd(lanes, self.windows.channels)

    @property
    def read_width(self) -> int:
        """How many pixels of each row a core is sent."""
        if self.number == 1:
            return self.windows.width
        return min(self.windows.width, rounded_up(self.windows.columns_under(self.width) + self.unit - 1, self.unit))

    def written(self, strip: int) -> slice:
        first = min(strip * self.width, self.windows.out_width - self.width)
        return slice(first, first + self.width)

    def read(self, strip: int) -> slice:
        """The columns of the image that are sent for a strip."""
        wanted = self._first_column(strip)
        first = max(0, min(wanted - wanted % self.unit, self.windows.width - self.read_width))
        return slice(first, first + self.read_width)

    def _first_column(self, strip: int) -> int:
        first: int = self.written(strip).start
        return first * self.windows.strides[1] - self.windows.padding

    def shift(self, strip: Index) -> Index | int:
        """In a core: where a strip's first window starts among the pixels that are sent for it."""
        windows = self.windows
        if self.number == 1:
            return -windows.padding
        wanted = iron.minimum(strip * self.width, windows.out_width - self.width) * windows.strides[1] - windows.padding
        return wanted - iron.maximum(0, iron.minimum(wanted - wanted % self.unit, windows.width - self.read_width))

    def place(self, line: Tile, row: Tile, strip: Index, padding: float | None) -> None:
        """In a core: set `line` to the pixels under a strip, from its `row`. With None, the padding is left alone."""
        shifts = [self.read(each).start - self._first_column(each) for each in range(self.number)]
        first = 0
        for shift, alike in groupby(shifts):
            stop = first + len(list(alike))
            with iron.when((strip >= first) & (strip < stop)):
                low, high = max(0, shift), min(len(line), shift + len(row))
                if low and padding is not None:
                    line[:low] = padding
                if high < len(line) and padding is not None:
                    line[high:] = padding
                line[low:high] = row[low - shift : high - shift]
            first = stop


def strip_choices(windows: Windows, unit: int) -> list[Strips]:
    """Whole rows, and then ever narrower strips, whose widths are multiples of `unit`."""
    size = windows.out_width
    widths = {
        rounded_up(divided_up(size, count), unit) for count in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, size)
    }
    return [Strips(windows, width) for width in (size, *sorted((each for each in widths if each < size), reverse=True))]
