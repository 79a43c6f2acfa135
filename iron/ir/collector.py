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


@contextmanager
def loading_modules() -> Iterator[None]:
    """For imports. What they make lasts as long as the process, so it skips the collector's young generations."""
    with collecting_rarely():
        yield
        # This pair moves all objects to the oldest generation without a visit. It would undo a program's own freeze.
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
