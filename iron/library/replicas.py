"""Filling the array with cores, of which only a few kinds are traced."""

from collections.abc import Callable, Hashable
from typing import Any

from iron import Core, ObjectFifo, core

Fifo = ObjectFifo[Any, Any]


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
