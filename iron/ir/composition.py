"""An access pattern over the elements of a strided view, as patterns over the memory behind the view.

A position in a view is a number in mixed radix, with a digit for each axis. A pattern stays one pattern as long as
no digit carries into the next. Where one would, its dimensions are split at the axes, or else it is cut into pieces.
"""

from collections.abc import Iterator

from iron.ir import pattern
from iron.ir.affine import Affine, Ranges
from iron.ir.pattern import Dims

Piece = tuple[int, Dims]
"""An offset and dimensions."""


def address_in(position: int, view: Dims) -> int:
    """Where one element of a view lies, counted from its first."""
    return _address(_digits(position, view), view)


def without_carries(offset: int, dims: Dims, view: Dims) -> Piece | None:
    """The same dimensions with strides in memory. None if a digit would carry."""
    first = _digits(offset, view)
    lowest, highest, mapped = list(first), list(first), []
    for size, stride in dims:
        steps = _digits(stride, view)
        for axis, step in enumerate(steps):
            lowest[axis] += min(0, (size - 1) * step)
            highest[axis] += max(0, (size - 1) * step)
        mapped.append((size, _address(steps, view)))
    if any(low < 0 or high >= size for low, high, (size, _) in zip(lowest, highest, view, strict=True)):
        return None
    return _address(first, view), tuple(mapped)


def split_at_axes(dims: Dims, view: Dims) -> Dims:
    """The same addresses, with each dimension that runs evenly over whole axes of the view split at them."""
    split = []
    for size, stride in dims:
        for block in _blocks(view):
            inner = block // abs(stride) if stride and block % stride == 0 else 0
            if 1 < inner < size and size % inner == 0:
                split.append((size // inner, stride * inner))
                size = inner
        split.append((size, stride))
    return tuple(split)


def through(offset: int, dims: Dims, view: Dims) -> Iterator[Piece]:
    """Patterns that give, one after another, the address in memory of each position of a pattern over a view."""
    if not dims:
        yield address_in(offset, view), ()
        return
    (left, stride), inner = dims[0], dims[1:]
    while left:
        for trips in _promising_trips(offset, left, stride, view):
            if piece := without_carries(offset, split_at_axes(((trips, stride), *inner), view), view):
                yield piece[0], pattern.normalise(piece[1])
                break
        else:
            trips = 1
            yield from through(offset, inner, view)
        offset, left = offset + trips * stride, left - trips


def _promising_trips(offset: int, left: int, stride: int, view: Dims) -> list[int]:
    """All the trips, those that fill whole blocks, and those up to the end of a block; the most first."""
    counts = {left}
    for block in _blocks(view):
        if 0 < abs(stride) <= block:
            room = block - 1 - offset % block if stride > 0 else offset % block
            counts |= {left - left % (block // abs(stride)), room // abs(stride) + 1}
    return sorted((count for count in counts if 0 < count <= left), reverse=True)


def _blocks(view: Dims) -> tuple[int, ...]:
    """The positions in one step of each axis but the last, outermost first."""
    return pattern.row_major([size for size, _ in view])[:-1]


def _digits(number: int, view: Dims) -> list[int]:
    """Each has the sign of the number."""
    sign, rest, digits = -1 if number < 0 else 1, abs(number), []
    for block in pattern.row_major([size for size, _ in view]):
        digit, rest = divmod(rest, block)
        digits.append(sign * digit)
    return digits


def _address(digits: list[int], view: Dims) -> int:
    return sum(digit * stride for digit, (_, stride) in zip(digits, view, strict=True))


def moving_through(offset: Affine, dims: Dims, view: Dims, ranges: Ranges) -> tuple[Affine, Dims] | None:
    """One pattern in memory for a pattern whose offset has variables in these ranges. None if there is none."""
    bounds = [Affine.of(term).bounds(ranges) for term, _ in offset.terms]
    first = offset.const + sum(low * step for (low, _), (_, step) in zip(bounds, offset.terms, strict=True))
    moves = tuple((high - low + 1, step) for (low, high), (_, step) in zip(bounds, offset.terms, strict=True))
    piece = without_carries(first, (*moves, *split_at_axes(dims, view)), view)
    if piece is None:
        return None
    address, mapped = Affine(piece[0]), piece[1]
    for (term, _), (low, _), (_, step) in zip(offset.terms, bounds, mapped, strict=False):
        address += (Affine.of(term) - low) * step
    return address, pattern.normalise(mapped[len(moves) :])
