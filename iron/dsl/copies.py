"""Temporaries, and the steps that copy views which a called design cannot take as they lie."""

from collections import ChainMap
from contextlib import AbstractContextManager, nullcontext
from math import gcd, prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from iron.dsl.declarations import Declarations
from iron.dsl.fifo import ObjectFifo
from iron.dsl.sequence import SequenceTracer, runtime_sequence
from iron.dsl.tensor import Tensor
from iron.dsl.tracer import active
from iron.ir import pattern, units
from iron.ir.arguments import Contents
from iron.ir.diagnostics import here
from iron.ir.dtypes import DType
from iron.ir.graph import TensorDecl, unique

_COPIED_ELEMENTS = 1024
"""The most in one object."""


def free_name(design: Declarations, name: str) -> str:
    """For a tensor that a call adds."""
    taken = ChainMap[str, Any](design.tensors, design.parameters)
    return unique(f"{name}#{len(design.tensors)}", taken) if name in taken else name


def temporary(design: Declarations, name: str, shape: tuple[int, ...], dtype: DType) -> Tensor[Any, Any]:
    """A new tensor that lasts for one launch, and starts as zeros."""
    decl = TensorDecl(free_name(design, name), "temporary", shape, dtype, here(), is_added=True)
    design.declare(decl)
    return Tensor(design, decl)


def without_padding(stored: Tensor[Any, Any], like: TensorDecl) -> Tensor[Any, Any]:
    """The part of a tensor that the caller of a design sees, if the design stores it as `like`."""
    if len(like.given_shape) != len(like.shape):
        return stored[: prod(like.given_shape)].reshape(like.given_shape)
    return stored[tuple(slice(size) for size in like.given_shape)]


def is_whole_words(view: Tensor[Any, Any]) -> bool:
    """Whether a DMA can move just its elements, wherever the launch puts them."""
    window, per_word = view._window, units.per_word(view._decl.dtype)
    dims = tuple(zip(window.shape, window.strides, strict=True))
    return window.offset.const % per_word == 0 and pattern.in_words(dims, per_word) is not None


def copy(source: Tensor[Any, Any], target: Tensor[Any, Any]) -> None:
    """Add the transfers, which pass through a memory tile."""
    fifo = ObjectFifo(f"copy of {source.name}", (gcd(source.size, _COPIED_ELEMENTS),), source.dtype)
    with in_a_sequence():
        fifo.fill(source)
        fifo.drain(target)


def in_a_sequence() -> AbstractContextManager[object]:
    """The runtime sequence that is open, or else the default one."""
    return nullcontext() if isinstance(active("a copy"), SequenceTracer) else runtime_sequence()


def padded_constant(design: Declarations, view: Tensor[Any, Any], like: TensorDecl) -> TensorDecl:
    """A new constant with the elements of a fixed view of another, stored as `like` is."""
    assert view._decl.contents
    window, stored = view._window, np.zeros(like.shape, like.dtype)
    elements = view._decl.contents.array.ravel()[window.offset.const :]
    strides = [stride * elements.itemsize for stride in window.strides]
    like.view(stored.view(np.uint8), 0)[...] = as_strided(elements, view.shape, strides, writeable=False)
    name = free_name(design, f"{view.name}.padded")
    decl = TensorDecl(name, "constant", like.shape, like.dtype, here(), Contents(stored), is_added=True)
    design.declare(decl)
    return decl
