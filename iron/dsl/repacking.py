"""Copying between views whose rows end inside a word, which takes a core, since a DMA moves only whole words.

Such a view is of one of two kinds. Either each row starts a word of its own, as in a tensor with padding, or the
view is contiguous, and a few rows together are whole words.
"""

from __future__ import annotations

from math import gcd, prod
from typing import Any, NamedTuple

from msgspec.structs import replace

from iron.device.tiles import WORD
from iron.dsl import copies
from iron.dsl.arguments import refuse
from iron.dsl.core_tracer import in_core
from iron.dsl.cores import core
from iron.dsl.fifo import ObjectFifo
from iron.dsl.tensor import Tensor
from iron.dsl.tracer import Tracer, tracing
from iron.ir import pattern, units
from iron.ir.whole_numbers import rounded_up

_LONGEST_ROW = 8000
"""A core holds up to eight rows of bytes, or four of wider elements."""


class _Blocks(NamedTuple):
    """Objects that hold `height` rows each, one directly after another."""

    fifo: ObjectFifo[Any, Any]
    number: int
    height: int
    words: Tensor[Any, Any]
    """All of them in host memory, up to the end of the last word."""


def can_read(view: Tensor[Any, Any]) -> bool:
    """Whether a view is of one of the two kinds, and lies in a tensor that is whole words or can be made so."""
    decl = view._decl
    has_room = decl.nbytes % WORD == 0 or (decl.role in ("input", "output") and decl.unpadded is None)
    starts_a_word = view._window.offset.const % units.per_word(view._decl.dtype) == 0
    return has_room and starts_a_word and not view._terms and (_is_contiguous(view) or _has_aligned_rows(view))


def can_write(view: Tensor[Any, Any]) -> bool:
    """Whether a view can be read, and shares no word with other elements of its tensor."""
    offset = view._window.offset
    is_last = not offset.terms and offset.const + view.size == prod(view._decl.shape)
    return can_read(view) and _is_contiguous(view) and (is_last or view.size % units.per_word(view._decl.dtype) == 0)


def repack(source: Tensor[Any, Any], target: Tensor[Any, Any]) -> None:
    """Add the core and the transfers. Whatever else the target's words hold becomes zeros."""
    source, target = _in_whole_words(source), _in_whole_words(target)
    if _is_contiguous(source) and _is_contiguous(target):
        source, target = source.reshape(-1), target.reshape(-1)
    if _has_aligned_rows(source) and _has_aligned_rows(target):
        # Only the last word of each row needs the core.
        whole = source.shape[-1] - source.shape[-1] % units.per_word(source._decl.dtype)
        if whole:
            copies.copy(source[..., :whole], target[..., :whole])
        source, target = source[..., whole:], target[..., whole:]
    inputs, outputs, length = _blocks(source), _blocks(target), source.shape[-1]
    if length > _LONGEST_ROW:
        raise refuse(
            f"rows of {length} elements are not whole words, and a core can copy such rows only up to {_LONGEST_ROW}",
            f"make the rows of {source.name!r} a multiple of {units.per_word(source._decl.dtype)} long",
        )
    # A call may be inside a runtime sequence, where the user could declare no core.
    with tracing(Tracer(source._design, "design")):

        @core
        def repacking() -> None:
            if _has_aligned_rows(target):
                _spread(inputs, outputs[0].fifo, length)
            else:
                _gather(inputs[0].fifo, outputs, length)

    with copies.in_a_sequence():
        for blocks in inputs:
            blocks.fifo.fill(blocks.words)
        for blocks in outputs:
            blocks.fifo.drain(blocks.words)


def _spread(inputs: list[_Blocks], rows: ObjectFifo[Any, Any], length: int) -> None:
    for blocks in inputs:
        with in_core("a copy").loop(blocks.number):
            with blocks.fifo.consume() as block:
                for start in range(0, blocks.height * length, length):
                    with rows.produce() as row:
                        row[:length] = block[start : start + length]
                        if length < len(row):
                            row[length:] = 0


def _gather(rows: ObjectFifo[Any, Any], outputs: list[_Blocks], length: int) -> None:
    for blocks in outputs:
        with in_core("a copy").loop(blocks.number):
            with blocks.fifo.produce() as block:
                for start in range(0, blocks.height * length, length):
                    with rows.consume() as row:
                        block[start : start + length] = row[:length]
                if blocks.height * length < len(block):
                    block[blocks.height * length :] = 0


def _blocks(view: Tensor[Any, Any]) -> list[_Blocks]:
    """Single rows if those are aligned. Otherwise as few rows as make whole words, and then the rows that are left."""
    length, per_word = view.shape[-1], units.per_word(view._decl.dtype)
    rows, depth = view.size // length, 1 if length > _LONGEST_ROW // 2 else None

    def blocks(number: int, height: int, part: Tensor[Any, Any]) -> _Blocks:
        window, name = part._window, f"copy of {view.name}"
        window = window.with_axes((*part.shape[:-1], rounded_up(part.shape[-1], per_word)), (*window.strides[:-1], 1))
        fifo = ObjectFifo(name, (rounded_up(height * length, per_word),), view.dtype, depth)
        return _Blocks(fifo, number, height, Tensor(view._design, view._decl, window))

    if _has_aligned_rows(view):
        return [blocks(rows, 1, view)]
    height, flat, found = per_word // gcd(length, per_word), view.reshape(-1), []
    number, left = divmod(rows, height)
    if number:
        found.append(blocks(number, height, flat[: number * height * length]))
    if left:
        found.append(blocks(1, left, flat[number * height * length :]))
    return found


def _in_whole_words(view: Tensor[Any, Any]) -> Tensor[Any, Any]:
    """The same view, once its tensor is stored with room up to the end of its last word."""
    decl = view._decl
    if decl.nbytes % WORD:
        decl = replace(
            decl, shape=(rounded_up(prod(decl.shape), units.per_word(view._decl.dtype)),), unpadded=decl.shape
        )
        view._design.tensors[decl.name] = decl
    return Tensor(view._design, decl, view._window)


def _is_contiguous(view: Tensor[Any, Any]) -> bool:
    dims = pattern.normalise(zip(view.shape, view._window.strides, strict=True))
    return dims in ((), ((view.size, 1),))


def _has_aligned_rows(view: Tensor[Any, Any]) -> bool:
    *outer, (length, step) = zip(view.shape, view._window.strides, strict=True)
    return (length == 1 or step == 1) and all(
        size == 1 or stride % units.per_word(view._decl.dtype) == 0 for size, stride in outer
    )
