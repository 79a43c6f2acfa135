"""Memory as the DMAs see it, and copies between strided pieces of it."""

from collections.abc import Sequence

import numpy as np

from iron.device.tiles import DDR_WINDOW, WORD
from iron.ir import pattern
from iron.ir.dtypes import UINT32, Array
from iron.sim.engine import Action

POISON = 0x7FDD_7FDD
"""Fresh on-chip memory. It is a NaN both as a float32 and as two bfloat16."""
_ARGUMENT_SPACING = 1 << 40


class HostMemory:
    """The kernel arguments of a launch, each far from the others in the address space."""

    def __init__(self, buffers: Sequence[Array] = (), names: Sequence[str] = ()) -> None:
        """The buffers must be contiguous."""
        self.buffers = [
            np.ndarray(buffer.nbytes // WORD, UINT32, buffer.reshape(-1).view(np.uint8).data) for buffer in buffers
        ]
        self.names = [repr(name) for name in names] or [f"argument {i}" for i in range(len(buffers))]

    @staticmethod
    def address_of(argument: int) -> int:
        return (argument + 1) * _ARGUMENT_SPACING

    @staticmethod
    def place_of(word_address: int) -> tuple[int, int]:
        """The argument and the word in it, for an address as the array sees it."""
        slot, offset = divmod(word_address * WORD - DDR_WINDOW, _ARGUMENT_SPACING)
        return slot - 1, offset // WORD

    def find(self, word_address: int) -> tuple[Array, int, str] | None:
        """(buffer, word, name) for an address as the array sees it."""
        argument, word = self.place_of(word_address)
        return (self.buffers[argument], word, self.names[argument]) if 0 <= argument < len(self.buffers) else None


def strided(memory: Array, offset: int, dims: pattern.Dims) -> Array:
    if len(dims) <= 1:
        size, step = dims[0] if dims else (1, 1)
        if step > 0:
            return memory[offset : offset + size * step : step]
    item = memory.itemsize
    return np.ndarray(
        [n for n, _ in dims], memory.dtype, memory.view(np.uint8).data, offset * item, [s * item for _, s in dims]
    )


def copying(targets: Sequence[Array], sources: Sequence[Array]) -> Action:
    """The cheapest action that moves the words of some pieces, in order, into others."""
    if len(targets) == len(sources) == 1:
        (target,), (source,) = targets, sources
        if source.ndim == target.ndim == 1:
            return target.__setitem__, (..., source)
        if source.ndim == 1 or source.shape == target.shape:
            return _assignment(target, source.reshape(target.shape))
        if target.ndim == 1:
            return _assignment(target.reshape(source.shape), source)
    return _scatter, (targets, sources)


def _assignment(target: Array, source: Array) -> Action:
    # NumPy pays for each innermost run, so short contiguous runs go as single wide elements.
    if target.ndim > 1 and target.shape[-1] <= 16 and target.strides[-1] == source.strides[-1] == WORD:
        wide = np.dtype((np.void, target.shape[-1] * WORD))
        target, source = target.view(wide)[..., 0], source.view(wide)[..., 0]
    return target.__setitem__, (..., source)


def _scatter(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    words = np.concatenate([source.reshape(-1) for source in sources])
    for target in targets:
        target[...], words = words[: target.size].reshape(target.shape), words[target.size :]
