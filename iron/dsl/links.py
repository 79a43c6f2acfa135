"""From the arguments of `forward`, `split` and `join` to links, with an access pattern at each end."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from iron.device.tiles import MEM
from iron.dsl.arguments import as_coord, as_int, as_shape, refuse
from iron.dsl.declarations import Declarations
from iron.dsl.tensor import Tensor
from iron.dsl.window import Window, as_axes
from iron.ir.access import Access, Axis
from iron.ir.graph import Depth, Fifo, Link, TensorDecl, unique
from iron.ir.units import per_word

Margins = int | Sequence[int] | Sequence[Sequence[int]]
"""As `np.pad` takes them."""


def viewed(design: Declarations, fifo: Fifo, view: Callable[[Any], object] | None) -> Window:
    """The elements of an object that the user's function picks, in its order."""
    window = Window.whole(f"an object of {fifo.name!r}", fifo.shape)
    if view is None:
        return window
    example = "write for example view=lambda block: block.tiles((32, 32))"
    if not callable(view):
        raise refuse(f"view must be a function, not {view!r}", example)
    decl = TensorDecl(fifo.name, "input", fifo.shape, fifo.dtype, fifo.loc)
    result = view(Tensor(design, decl, window))
    if not isinstance(result, Tensor) or result._decl is not decl:
        raise refuse(f"the function must return a view of the object that it is given, not {result!r}", example)
    if result._terms or any(index.terms for index in (result._window.offset, *result._window.sizes)):
        hint = "a memory tile is set up once; slice the host's tensor by the parameter instead"
        raise refuse(f"the view of {fifo.name!r} depends on a value that is only known at launch", hint)
    if 0 in result.shape:
        raise refuse(f"the view of {fifo.name!r} has shape {result.shape}, so it is empty")
    return result._window


def rearranged(window: Window, axes: Sequence[int] | None, pad: Margins) -> tuple[Access, tuple[int, ...]]:
    """A view, transposed to `axes` and then padded, and the shape of that."""
    rank = len(window.shape)
    order = range(rank) if axes is None else as_axes(axes, rank)
    try:
        margins = np.broadcast_to(np.array(pad, np.uint32), (rank, 2)).tolist()
        walk = [Axis(window.shape[axis], window.strides[axis], *m) for axis, m in zip(order, margins, strict=True)]
    except (TypeError, ValueError, OverflowError):
        raise refuse(f"pad={pad!r} and axes={axes!r} do not suit {window.name}, of shape {window.shape}") from None
    return Access.of(window.offset.const, walk), tuple(axis.steps for axis in walk)


def pad_word(design: Declarations, fifo: Fifo, value: float) -> int:
    """A word full of the value that padding has."""
    try:
        word = int(np.full(per_word(fifo.dtype), value, fifo.dtype).view(np.uint32)[0])
    except (TypeError, ValueError, OverflowError):
        raise refuse(f"pad_value={value!r} does not suit FIFO {fifo.name!r} of {fifo.dtype}") from None
    if word and not design.target.generation.has_pad_value:
        raise refuse(f"{design.device} pads with zeros only, not with {value}")
    return word


def as_axis(axis: int, fifo: Fifo) -> int:
    """One axis of a FIFO's objects, with a negative one counted from the end."""
    rank = len(fifo.shape)
    if not -rank <= as_int(axis, "an axis") < rank:
        raise refuse(f"objects of {fifo.name!r} have shape {fifo.shape}, so there is no axis {axis}")
    return int(axis) % rank


def part_shapes(fifo: Fifo, parts: int | Sequence[int], axis: int) -> list[tuple[int, ...]]:
    """The shapes of so many equal parts of an object, or of parts with the given lengths."""
    length = fifo.shape[axis]
    if isinstance(parts, Sequence):
        lengths = as_shape(parts, "the parts")
    else:
        count = as_int(parts, "the number of parts", least=1)
        lengths = (length // count,) * count if count <= length else ()
    if sum(lengths) != length:
        raise refuse(f"axis {axis} of {fifo.name!r} has size {length}, which does not split into {parts} parts")
    return [(*fifo.shape[:axis], part, *fifo.shape[axis + 1 :]) for part in lengths]


def can_join(a: Fifo, b: Fifo, axis: int) -> bool:
    """Whether two FIFOs differ at most in the length of one axis."""
    if a.dtype != b.dtype or len(a.shape) != len(b.shape):
        return False
    return a.shape[:axis] == b.shape[:axis] and a.shape[axis + 1 :] == b.shape[axis + 1 :]


def add_link(
    design: Declarations,
    link: Link,
    inputs: dict[str, Access],
    outputs: dict[str, Access],
    tile: tuple[int, int] | None,
) -> None:
    """Declare a link and its ends, which are given by the names of their FIFOs."""
    name = unique(link.name, design.links.keys() | design.cores.keys())
    design.links[name] = link = replace(link, name=name, tile=as_coord(tile, MEM, design.target))
    for produces, ends in ((False, inputs), (True, outputs)):
        for port, (fifo, access) in enumerate(ends.items()):
            design.add_end(link.end(fifo, produces, access, port))
    # The link's buffers are an end of every FIFO that it touches.
    depth = max(design.fifo_depths[fifo] or 0 for fifo in (*inputs, *outputs))
    design.depths[name, 0] = Depth(depth, pinned=True) if depth else Depth()
