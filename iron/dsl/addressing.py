"""The parts of a host view's addresses that are only known at launch: run-time strides, and index tensors.

The address of an element is that in the view's `Window`, plus one amount for each `Term`. A term has a window of the
same shape, so indexing, transposing or reshaping a view is the same operation on all of its windows.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from iron.dsl.arguments import refuse
from iron.dsl.declarations import Declarations
from iron.dsl.traced import Integer, innermost
from iron.dsl.tracer import active
from iron.dsl.window import Window
from iron.ir.affine import Affine, Nonlinear
from iron.ir.graph import TensorDecl
from iron.ir.sequence import Lookup


class Scaled(Struct, frozen=True):
    """Adds `stride` times the address in its window."""

    window: Window
    stride: Affine


class LookedUp(Struct, frozen=True):
    """Adds `step` times the element of `indices` at the address in its window, which must be less than `length`."""

    window: Window
    indices: TensorDecl
    length: int
    step: int


Term = Scaled | LookedUp


class Addresses(NamedTuple):
    """A view, as a transfer states it."""

    offset: Affine
    strides: tuple[Affine, ...]
    lookups: tuple[Lookup, ...]


def addresses_of(design: Declarations, window: Window, terms: Sequence[Term]) -> Addresses:
    """Add the run-time strides to the window's own, and number the index tensors."""
    offset, strides, lookups = window.offset, [Affine(stride) for stride in window.strides], []
    for term in terms:
        if isinstance(term, Scaled):
            offset += term.stride * term.window.offset
            strides = [stride + term.stride * times for stride, times in zip(strides, term.window.strides, strict=True)]
        else:
            tensor = list(design.tensors).index(term.indices.name)
            lookups.append(Lookup(tensor, term.window.offset, term.window.strides, term.length, term.step))
    return Addresses(offset, tuple(strides), tuple(lookups))


def with_step(
    window: Window, terms: Sequence[Term], axis: int, item: slice, step: Integer
) -> tuple[Window, list[Term]]:
    """Slice an axis along which no term moves, with a positive step that is only known at launch."""
    size, stride = window.sizes[axis], window.strides[axis]
    if size.terms:
        raise refuse(f"axis {axis} of this view of {window.name} has a run-time size, so it cannot be indexed")
    start, stop = window.position(axis, item.start, 0), window.position(axis, item.stop, size.const)
    span = stop.affine - start.affine
    if (steps := _exact_quotient(span, step.affine)) is not None:
        reach = (steps - 1) * step.affine + 1
    else:
        steps, reach = (span + step.affine - 1).apply("floordiv", step.affine), span
    active("a view").require(start.affine, reach, size.const, f"axis {axis} of {window.name}")
    sizes = (*window.sizes[:axis], steps, *window.sizes[axis + 1 :])
    along_axis = tuple(stride if other == axis else 0 for other in range(len(sizes)))
    sliced = replace(
        window,
        offset=window.offset + start.affine * stride,
        sizes=sizes,
        strides=(*window.strides[:axis], 0, *window.strides[axis + 1 :]),
        block=innermost(window.block, start.block, stop.block, step.block),
    )
    resized = [replace(term, window=replace(term.window, sizes=sizes)) for term in terms]
    return sliced, [*resized, Scaled(replace(sliced, offset=Affine(), strides=along_axis), step.affine)]


def _exact_quotient(span: Affine, step: Affine) -> Affine | None:
    """The `n` of a span that was written as `n * step`."""
    for term, coefficient in span.terms:
        factors = (term.left, term.right) if isinstance(term, Nonlinear) else ()
        scale = coefficient // step.terms[0][1] if step.terms else 0
        for steps in (Affine(scale), *(factor * coefficient for factor in factors)):
            if span in (steps * step, step * steps):
                return steps
    return None


def with_strides(base: Window, sizes: Sequence[Affine], strides: Sequence[Affine]) -> tuple[Window, list[Term]]:
    """A pattern that starts where `base` does. Each stride that is not a constant becomes a term."""
    window = replace(base, sizes=tuple(sizes), strides=tuple(0 if each.terms else each.const for each in strides))
    terms: list[Term] = []
    for axis, stride in enumerate(strides):
        if stride.terms:
            along_axis = tuple(int(other == axis) for other in range(len(strides)))
            terms.append(Scaled(replace(window, offset=Affine(), strides=along_axis), stride))
    return window, terms


class Indices(NamedTuple):
    """A view of an index tensor, where it stands in a subscript."""

    decl: TensorDecl
    window: Window


def gather(window: Window, terms: Sequence[Term], key: Sequence[object]) -> tuple[Window, list[Term]]:
    """NumPy's advanced indexing, for a subscript in which some items are `Indices`."""
    at_zero = tuple(0 if isinstance(item, Indices) else item for item in key)
    rest = window[at_zero]  # This also refuses a subscript that is wrong in any other way.
    given = [item for item in key if isinstance(item, Indices)]
    shapes = {each.window.sizes for each in given if each.window.sizes}
    if len(shapes) > 1:
        raise refuse(f"the tensors that index {window.name} together must have one shape", "use .broadcast_to()")
    sizes = shapes.pop() if shapes else ()
    items = _without_ellipsis(key, len(window.sizes))
    at = _place_of_new_axes(key, items)
    block = innermost(rest.block, *(each.window.block for each in given))

    def widened(narrow: Window, strides: Sequence[int] = ()) -> Window:
        return replace(
            narrow,
            sizes=(*narrow.sizes[:at], *sizes, *narrow.sizes[at:]),
            strides=(*narrow.strides[:at], *(strides or [0] * len(sizes)), *narrow.strides[at:]),
            block=block,
        )

    gathered: list[Term] = [replace(term, window=widened(term.window[at_zero])) for term in terms]
    for axis, item in enumerate(each for each in items if each is not None):
        if not isinstance(item, Indices):
            continue
        if any(term.window.strides[axis] for term in terms):
            raise refuse(
                f"axis {axis} of this view of {window.name} is only known at launch, so no tensor can index it"
            )
        still = replace(rest, offset=item.window.offset, strides=(0,) * len(rest.sizes))
        length, step = window.sizes[axis].const, window.strides[axis]
        gathered.append(LookedUp(widened(still, item.window.strides), item.decl, length, step))
    return widened(rest), gathered


def _without_ellipsis(key: Sequence[object], rank: int) -> list[object]:
    used = sum(item is not None and item is not ... for item in key)
    items: list[object] = []
    for item in key:
        items += [slice(None)] * (rank - used) if item is ... else [item]
    return items


def _place_of_new_axes(key: Sequence[object], items: Sequence[object]) -> int:
    """As in NumPy: where the tensors and integers of a subscript stand if they are adjacent, and otherwise first."""

    def picking(subscript: Sequence[object]) -> list[int]:
        return [at for at, item in enumerate(subscript) if not (item is None or item is ... or isinstance(item, slice))]

    written = picking(key)
    return picking(items)[0] if written[-1] - written[0] == len(written) - 1 else 0
