"""NumPy's view operations, for host tensors and for tiles alike."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import prod
from types import EllipsisType
from typing import Any, Self, SupportsIndex, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from iron.dsl.arguments import as_int, as_shape, refuse
from iron.dsl.traced import Integer, as_integer, distance, innermost
from iron.dsl.tracer import Block, active
from iron.ir import pattern
from iron.ir.affine import Affine

Subscript: TypeAlias = "SupportsIndex | slice | EllipsisType | None"
Key: TypeAlias = "Subscript | tuple[Subscript, ...]"
_ONE = Affine(1)


class Window(Struct, frozen=True, dict=True):
    """Strided elements of a flat array."""

    name: str
    offset: Affine
    sizes: tuple[Affine, ...]
    strides: tuple[int, ...]
    block: Block | None = None
    """The innermost block whose variables it uses."""

    @staticmethod
    def whole(name: str, shape: Sequence[int], block: Block | None = None) -> Window:
        """All of a row-major array, which messages call `name`."""
        return Window(name, Affine(), tuple(map(Affine, shape)), pattern.row_major(shape), block)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        if any(size.terms for size in self.sizes):
            raise refuse(
                f"this needs the shape of a view of {self.name}, whose size is only known at launch",
                "reshape first, and slice to the run-time size last",
            )
        return tuple(size.const for size in self.sizes)

    def with_axes(self, shape: Sequence[int], strides: Sequence[int]) -> Self:
        """Other axes from the same first element."""
        return replace(self, sizes=tuple(map(Affine, shape)), strides=tuple(strides))

    def __getitem__(self, key: object) -> Self:
        if self.sizes and type(key) is slice and key.start is key.stop is key.step is None:
            return self
        items = list(key) if isinstance(key, tuple) else [key]
        used = sum(item is not None and item is not ... for item in items)
        ellipses = [at for at, item in enumerate(items) if item is ...] or [len(items)]
        if used > len(self.sizes) or len(ellipses) > 1:
            raise refuse(f"too many indices for {self.name}, which has {len(self.sizes)} axes here")
        items[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (len(self.sizes) - used)
        offset, block, axes, axis = self.offset, self.block, [], 0
        for item in items:
            if item is None:
                axes.append((_ONE, 0))
                continue
            first, length, step, inner = self._select(axis, item)
            offset += first * self.strides[axis]
            block = innermost(block, inner)
            if isinstance(item, slice):
                axes.append((length, step * self.strides[axis]))
            axis += 1
        sizes, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
        return replace(self, offset=offset, sizes=sizes, strides=strides, block=block)

    def position(self, axis: int, value: object, default: int) -> Integer:
        """An index or a bound of a slice, on an axis of known size. A negative number counts from the end."""
        if value is None:
            return Integer(Affine(default))
        index, size = as_integer(value, f"an index into {self.name}"), self.sizes[axis]
        from_the_end = not index.affine.terms and -size.const <= index.affine.const < 0
        return Integer(index.affine + size) if from_the_end else index

    def _select(self, axis: int, item: Any) -> tuple[Affine, Affine, int, Block | None]:
        """The first index, the length and the step. Unlike NumPy's, a slice past the end is an error."""
        size = self.sizes[axis]
        if isinstance(item, slice) and all(part is None for part in (item.start, item.stop, item.step)):
            return Affine(), size, 1, None
        if size.terms:
            raise refuse(f"axis {axis} of this view of {self.name} has a run-time size, so it cannot be indexed")
        if isinstance(item, bool):
            raise refuse(f"an index into {self.name} must be an integer, not {item}, which NumPy takes as a mask")

        if isinstance(item, slice):
            step = 1 if item.step is None else as_int(item.step, "the step of a slice")
            if step == 0:
                raise refuse("the step of a slice cannot be 0")
            start = self.position(axis, item.start, 0 if step > 0 else size.const - 1)
            stop = self.position(axis, item.stop, size.const if step > 0 else -1)
            reachable = (0, size.const + step - 1) if step > 0 else (step, size.const)
            span = distance(start, stop, reachable) * (1 if step > 0 else -1)
            length, block = (span + (abs(step) - 1)) // abs(step), innermost(start.block, stop.block)
        else:
            start, step, span, length = self.position(axis, item, 0), 1, _ONE, _ONE
            block = start.block
        if not length.terms and length.const <= 0:
            raise refuse(f"this slice of {self.name} is empty: axis {axis} has size {size.const}")
        reach = span if abs(step) == 1 else (length - 1) * abs(step) + 1
        lowest = start.affine if step > 0 else start.affine - reach + 1
        active("a view").require(lowest, reach, size.const, f"axis {axis} of {self.name}")
        return start.affine, length, step, block

    def transpose(self, axes: Sequence[Any]) -> Self:
        """The axes in that order, or reversed if none are given."""
        rank = len(self.sizes)
        order = as_axes(_unpacked(axes), rank) if axes and axes[0] is not None else tuple(reversed(range(rank)))
        if len(order) != rank:
            raise refuse(f"{order} is not an order of the {rank} axes of {self.name}")
        return replace(self, sizes=tuple(self.sizes[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def target_shape(self, sizes: Sequence[Any]) -> tuple[int, ...]:
        """The arguments of `reshape`, with -1 worked out."""
        wanted, total = [as_int(size, "a size") for size in _unpacked(sizes)], prod(self.shape)
        shape = [total // max(1, -prod(wanted)) if size == -1 else size for size in wanted]
        if prod(shape) != total or min(shape, default=1) < 1 or wanted.count(-1) > 1:
            raise refuse(f"cannot reshape {total} elements of {self.name} into {tuple(wanted)}")
        return tuple(shape)

    def reshape(self, shape: Sequence[int]) -> Self | None:
        """None where NumPy would copy."""
        strides = pattern.reshape(tuple(zip(self.shape, self.strides, strict=True)), shape)
        return None if strides is None else self.with_axes(shape, strides)

    def broadcast_to(self, target: object) -> Self:
        """The elements repeated to fill a shape, by strides of 0."""
        shape = as_shape(target, "a broadcast")
        extra = len(shape) - len(self.sizes)
        if extra < 0 or any(have not in (1, want) for have, want in zip(self.shape, shape[extra:], strict=True)):
            raise refuse(f"cannot broadcast shape {self.shape} to {shape}")
        kept = zip(self.shape, shape[extra:], self.strides, strict=True)
        return self.with_axes(shape, [0] * extra + [stride if have == want else 0 for have, want, stride in kept])

    def tiles(self, tile: object) -> Self:
        """The elements cut into tiles: the axes of the grid first, then those of a tile."""
        shape, sizes = self.shape, as_shape(tile, "a tile")
        if len(sizes) != len(shape) or any(whole % part for whole, part in zip(shape, sizes, strict=True)):
            raise refuse(
                f"tiles of {sizes} do not divide {self.name}, which has shape {shape} here",
                "give one size for each axis that divides it, or slice off the remainder first",
            )
        grid = [whole // part for whole, part in zip(shape, sizes, strict=True)]
        steps = [stride * part for stride, part in zip(self.strides, sizes, strict=True)]
        return self.with_axes([*grid, *sizes], [*steps, *self.strides])


def _unpacked(values: Sequence[Any]) -> Sequence[Any]:
    """NumPy takes both `f(2, 3)` and `f((2, 3))`."""
    return values[0] if len(values) == 1 and isinstance(values[0], Sequence) else values


def listed_axes(axis: int | Sequence[int] | None, rank: int) -> Sequence[int]:
    """An `axis` argument of NumPy's as a list. None stands for all the axes."""
    if axis is None:
        return range(rank)
    return axis if isinstance(axis, Sequence) else [axis]


def along(axis: int, *items: Subscript) -> tuple[Subscript, ...]:
    """The key that applies `items` from that axis on, and takes all of the axes before it."""
    return (*[slice(None)] * axis, *items)


def as_axes(axes: Sequence[object], rank: int) -> tuple[int, ...]:
    """Distinct axes of a value of that rank, with negative ones counted from the end."""
    numbers = [as_int(axis, "an axis") for axis in axes]
    if any(not -rank <= n < rank for n in numbers) or len({n % rank for n in numbers}) != len(numbers):
        raise refuse(f"{tuple(numbers)} are not distinct axes of a value with {rank}")
    return tuple(number % rank for number in numbers)
