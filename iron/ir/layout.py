"""Storage orders other than row-major."""

from math import prod

from msgspec import Struct

from iron.ir.pattern import Dims


class Tiled(Struct, frozen=True):
    """The last two axes are stored as `rows` x `cols` blocks: blocks row-major, and each block too."""

    rows: int
    cols: int

    def divides(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of that shape consists of whole blocks."""
        return len(shape) >= 2 and shape[-2] % self.rows == 0 and shape[-1] % self.cols == 0

    def storage_order(self, shape: tuple[int, ...]) -> Dims:
        """The row-major position of each element, in the order they are stored."""
        height, width = prod(shape[:-1]), shape[-1]
        return (
            (height // self.rows, self.rows * width),
            (width // self.cols, self.cols),
            (self.rows, width),
            (self.cols, 1),
        )

    def logical_order(self, shape: tuple[int, ...]) -> Dims:
        """The stored position of each element, in row-major order."""
        height, width = prod(shape[:-1]), shape[-1]
        return (
            (height // self.rows, self.rows * width),
            (self.rows, self.cols),
            (width // self.cols, self.rows * self.cols),
            (self.cols, 1),
        )
