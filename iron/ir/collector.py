"""Keeping Python's cycle collector out of the way of the compiler and the simulator."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARE_COLLECTIONS = 100_000
"""New objects between collections. At Python's usual 700, collecting takes a fifth of a short build."""


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """For work that makes many small objects and few cycles. The program's own setting comes back afterwards."""
    threshold, *older = gc.get_threshold()
    if not 0 < threshold < RARE_COLLECTIONS:
        yield
        return
    gc.set_threshold(RARE_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(threshold, *older)
