"""Filling the array with cores, of which only a few kinds are traced."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import iron
from iron import Core, ObjectFifo, core
from iron.library.sizes import divided_up

Fifo = ObjectFifo[Any, Any]
MOST_JOINED = 5
"""A memory tile has six channels each way."""


class Replicas:
    """Makes cores of one name. The first of each kind is traced, and the rest are copies of it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.traced: dict[Hashable, tuple[Core, list[Fifo]]] = {}

    def add(
        self, kind: Hashable, program: Callable[..., None], fifos: list[Fifo], tile: tuple[int, int] | None = None
    ) -> None:
        """A core that runs `program(*fifos)`."""
        if kind in self.traced:
            first, theirs = self.traced[kind]
            first.replicate(dict(zip(theirs, fifos, strict=True)), tile=tile)
        else:
            self.traced[kind] = core(name=self.name, tile=tile)(lambda: program(*fifos)), fifos


def joined(parts: Sequence[Fifo], name: str, axis: int = 0) -> Fifo:
    """One FIFO with an object of each part side by side, however many parts there are."""
    if len(parts) == 1:
        return parts[0]
    if len(parts) <= MOST_JOINED:
        return ObjectFifo.join(parts, axis, depth=2, name=name)
    size = divided_up(len(parts), divided_up(len(parts), MOST_JOINED))
    groups = [joined(parts[at : at + size], f"{name}_{at}", axis) for at in range(0, len(parts), size)]
    return joined(groups, name, axis)


def skip(fifo: Fifo, count: int) -> None:
    """In a core: let objects pass that are meant for other cores."""
    if count:
        for _ in iron.range(count):
            with fifo.consume():
                pass
